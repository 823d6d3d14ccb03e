"""`tf.distribute.experimental.coordinator`, whose classes Keras tests for."""

from thinflow.api._unsupported import unsupported

ClusterCoordinator = unsupported("ClusterCoordinator", "parameter servers")
PerWorkerValues = unsupported("PerWorkerValues", "parameter servers")
RemoteValue = unsupported("RemoteValue", "parameter servers")

__all__ = ["ClusterCoordinator", "PerWorkerValues", "RemoteValue"]
