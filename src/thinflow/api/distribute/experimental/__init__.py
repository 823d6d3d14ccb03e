"""`tf.distribute.experimental`."""

from thinflow.api._unsupported import unsupported
from thinflow.distribution.collectives import CommunicationImplementation, CommunicationOptions
from thinflow.distribution.strategy import MultiWorkerMirroredStrategy as _MultiWorker
from thinflow.distribution.strategy import TPUStrategy, ValueContext

CollectiveCommunication = CommunicationImplementation
CentralStorageStrategy = unsupported("CentralStorageStrategy", "parameter servers")
ParameterServerStrategy = unsupported("ParameterServerStrategy", "parameter servers")
PreemptionCheckpointHandler = unsupported("PreemptionCheckpointHandler", "signals of preemption")


class MultiWorkerMirroredStrategy(_MultiWorker):
    """The strategy under its older parameters."""

    def __init__(
        self,
        communication: CommunicationImplementation = CommunicationImplementation.AUTO,
        cluster_resolver: object = None,
    ) -> None:
        super().__init__(cluster_resolver, CommunicationOptions(implementation=communication))


__all__ = [
    "CentralStorageStrategy",
    "CollectiveCommunication",
    "CommunicationImplementation",
    "CommunicationOptions",
    "MultiWorkerMirroredStrategy",
    "ParameterServerStrategy",
    "PreemptionCheckpointHandler",
    "TPUStrategy",
    "ValueContext",
]
