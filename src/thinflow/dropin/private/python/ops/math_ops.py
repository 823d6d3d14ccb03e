"""What Keras takes from here rather than from `tf.math`."""

from thinflow.api.math import is_nan

__all__ = ["is_nan"]
