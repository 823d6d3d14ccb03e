"""The switches of placement, precision and graph optimization."""

from __future__ import annotations

from typing import Any

from thinflow.core.settings import Settings
from thinflow.runtime import optimizers
from thinflow.runtime.devices.base import Policy
from thinflow.runtime.devices.placement import INPUT_POLICIES

_values: dict[str, Any] = {"jit": ""}


def get_soft_device_placement() -> bool:
    """Whether an op may run on another device than the one that it names."""
    return Policy.soft


def set_soft_device_placement(enabled: bool) -> None:
    """Allows an op to run on another device than the one that it names."""
    Policy.soft = bool(enabled)


def enable_op_determinism() -> None:
    """Asks for equal results from equal inputs, also from parallel maps with random ops."""
    Settings.op_determinism = True


def disable_op_determinism() -> None:
    """Undoes `enable_op_determinism`."""
    Settings.op_determinism = False


def is_op_determinism_enabled() -> bool:
    """Whether `enable_op_determinism` was called."""
    return Settings.op_determinism


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Allows a GPU to round the operands of float32 products. A CPU never does."""
    Settings.tensor_float_32 = bool(enabled)


def tensor_float_32_execution_enabled() -> bool:
    """What `enable_tensor_float_32_execution` was given."""
    return Settings.tensor_float_32


def set_device_policy(device_policy: str | None) -> None:
    """Says what to do about an input on another device: copy it, warn too, or fail."""
    if device_policy not in (None, *INPUT_POLICIES):
        raise ValueError(f"Invalid argument `device_policy`: {device_policy!r}.")
    Policy.inputs = device_policy or "silent"


def get_device_policy() -> str:
    """What `set_device_policy` was given."""
    return Policy.inputs


def set_jit(enabled: bool | str) -> None:
    """Asks for graphs to be compiled, which they always are."""
    _values["jit"] = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_jit() -> str:
    """The mode that `set_jit` chose: "autoclustering" or ""."""
    return _values["jit"]


def set_experimental_options(options: dict[str, Any]) -> None:
    """Turns optimizer plug-ins, and the passes that prepare a graph for them, on or off."""
    optimizers.options |= options


def get_experimental_options() -> dict[str, Any]:
    """The options that have been set, over the defaults."""
    return {"disable_model_pruning": False, "disable_meta_optimizer": False} | optimizers.options
