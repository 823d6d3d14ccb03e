"""`tf.compat.v1.errors`."""

from __future__ import annotations

from thinflow.api import errors as _errors
from thinflow.api.compat.v1._inheriting import inherit
from thinflow.core.errors import OpError

__getattr__, __dir__ = inherit(__name__, "thinflow.api.errors")

_CODES = {
    kind: kind(None, None, "").error_code
    for kind in vars(_errors).values()
    if isinstance(kind, type) and issubclass(kind, OpError) and kind is not OpError
}


def error_code_from_exception_type(cls: type[OpError]) -> int:
    """The number of an error class, or that of `UnknownError` for any other."""
    return _CODES.get(cls, _errors.UNKNOWN)


def exception_type_from_error_code(error_code: int) -> type[OpError]:
    """The error class with this number."""
    return {code: kind for kind, code in _CODES.items()}[error_code]
