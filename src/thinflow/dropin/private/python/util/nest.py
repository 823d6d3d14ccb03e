"""The private home of `tf.nest`."""

from thinflow.api.nest import *  # noqa: F403
