"""`tf.experimental.dtensor`, which Keras imports but thinflow does not have."""

from thinflow.api._unsupported import unsupported

UNSHARDED = "unsharded"
DTensorDataset, DVariable, Layout, Mesh = (
    unsupported(name, "DTensor") for name in ("DTensorDataset", "DVariable", "Layout", "Mesh")
)

__all__ = ["UNSHARDED", "DTensorDataset", "DVariable", "Layout", "Mesh"]
