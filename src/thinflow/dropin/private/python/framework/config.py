"""The switch that Keras reads before it turns `jit_compile` on."""

from thinflow.api.config._switches import is_op_determinism_enabled

__all__ = ["is_op_determinism_enabled"]
