"""`tf.tpu.experimental`."""

import enum

from thinflow.api._unsupported import unsupported

initialize_tpu_system = unsupported("initialize_tpu_system", "TPUs")


class HardwareFeature(unsupported("HardwareFeature", "TPUs")):  # type: ignore[misc]
    class EmbeddingFeature(enum.Enum):
        UNSUPPORTED = "UNSUPPORTED"
        V1 = "V1"
        V2 = "V2"
