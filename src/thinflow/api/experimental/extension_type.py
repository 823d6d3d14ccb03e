"""`tf.experimental.extension_type`."""

from thinflow.composite.extension.types import as_dict

__all__ = ["as_dict"]
