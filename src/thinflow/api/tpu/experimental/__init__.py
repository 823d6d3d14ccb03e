"""`tf.tpu.experimental`."""

import enum

from thinflow.api._unsupported import unsupported

initialize_tpu_system = unsupported("initialize_tpu_system", "TPUs")


class HardwareFeature(unsupported("HardwareFeature", "TPUs")):  # type: ignore[misc]
    EmbeddingFeature = enum.Enum(
        "EmbeddingFeature", {name: name for name in ("UNSUPPORTED", "V1", "V2")}
    )
