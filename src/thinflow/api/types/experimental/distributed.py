"""`tf.types.experimental.distributed`: the kinds of value that a strategy gives."""

from thinflow.distribution.values import Mirrored, PerReplica

__all__ = ["Mirrored", "PerReplica"]
