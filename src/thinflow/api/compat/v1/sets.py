"""`tf.compat.v1.sets`."""

from thinflow.api.compat.v1._inheriting import inherit

_RENAMED = {
    f"set_{name}": f"sets.{name}" for name in ("difference", "intersection", "size", "union")
}

__getattr__, __dir__ = inherit(__name__, "thinflow.api.sets", renamed=_RENAMED)
