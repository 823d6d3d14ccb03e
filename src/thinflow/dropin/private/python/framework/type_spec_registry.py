"""The names under which old Keras files hold type specs."""

from thinflow.core.type_spec import get_name, lookup, register

__all__ = ["get_name", "lookup", "register"]
