"""`tf.distribute.cluster_resolver`."""

from thinflow.distribution.resolvers import ClusterResolver, TFConfigClusterResolver


class TPUClusterResolver:
    """Programs try this to see whether there is a TPU. There never is."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise ValueError("No TPU can be reached: thinflow does not support TPUs.")

    @classmethod
    def connect(cls, *args: object, **kwargs: object) -> "TPUClusterResolver":
        """Raises, as the constructor does."""
        return cls()


__all__ = ["ClusterResolver", "TFConfigClusterResolver", "TPUClusterResolver"]
