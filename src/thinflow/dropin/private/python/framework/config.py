"""The switches that Keras reads before it turns `jit_compile` on."""

from thinflow.api.config._switches import (
    disable_op_determinism,
    enable_op_determinism,
    is_op_determinism_enabled,
)

__all__ = ["disable_op_determinism", "enable_op_determinism", "is_op_determinism_enabled"]
