"""`tf.__internal__.smart_cond`."""

from thinflow.tracing.branches import smart_cond, smart_constant_value

__all__ = ["smart_cond", "smart_constant_value"]
