"""`tf.compat.v1.layers`, which comes from Keras 2."""

from thinflow.api.compat.v1._keras2 import members_of

__getattr__ = members_of("__internal__.legacy.layers", "tf.compat.v1.layers")
