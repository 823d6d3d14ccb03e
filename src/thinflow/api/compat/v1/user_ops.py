"""`tf.compat.v1.user_ops`: TensorFlow's example of an op."""

import thinflow.api as tf

__all__ = ["my_fact"]


def my_fact() -> tf.Tensor:
    """A true statement."""
    return tf.constant("0! == 1", name="Fact")
