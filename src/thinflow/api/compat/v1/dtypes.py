"""`tf.compat.v1.dtypes`."""

from thinflow.api.compat.v1._inheriting import inherit

__getattr__, __dir__ = inherit(__name__, "thinflow.api.dtypes", {"thinflow.api": "as_string"})
