"""`tf.train.experimental`."""

from thinflow.persistence.checkpoint import PythonState

__all__ = ["PythonState"]
