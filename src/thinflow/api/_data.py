"""The one name of `tf.data` that is at the top level."""

from thinflow.datasets.optional import OptionalSpec

__all__ = ["OptionalSpec"]
