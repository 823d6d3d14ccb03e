"""Settings that allow or ask for what thinflow does anyway, most only remembered."""

from __future__ import annotations

from typing import Any

from thinflow.core.settings import Settings

_values: dict[str, Any] = {
    "soft_placement": True,
    "tensor_float_32": True,
    "synchronous": True,
    "device_policy": "silent",
    "jit": "",
    "optimizer": {},
}


def get_soft_device_placement() -> bool:
    """Whether an op may run on another device than the one that it names."""
    return _values["soft_placement"]


def set_soft_device_placement(enabled: bool) -> None:
    """Allows an op to run on another device than the one that it names."""
    _values["soft_placement"] = bool(enabled)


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
    _values["tensor_float_32"] = bool(enabled)


def tensor_float_32_execution_enabled() -> bool:
    """What `enable_tensor_float_32_execution` was given."""
    return _values["tensor_float_32"]


def set_synchronous_execution(enable: bool | None) -> None:
    """`False` allows an eager op to return before it is done. On a CPU none does."""
    _values["synchronous"] = enable is None or bool(enable)


def get_synchronous_execution() -> bool:
    """What `set_synchronous_execution` was given."""
    return _values["synchronous"]


def set_device_policy(device_policy: str | None) -> None:
    """Says what to do about an input on another device. CPU devices share their memory."""
    if device_policy not in (None, "silent", "silent_for_int32", "warn", "explicit"):
        raise ValueError(f"Invalid argument `device_policy`: {device_policy!r}.")
    _values["device_policy"] = device_policy or "silent"


def get_device_policy() -> str:
    """What `set_device_policy` was given."""
    return _values["device_policy"]


def set_jit(enabled: bool | str) -> None:
    """Asks for graphs to be compiled, which they always are."""
    _values["jit"] = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_jit() -> str:
    """The mode that `set_jit` chose: "autoclustering" or ""."""
    return _values["jit"]


def set_experimental_options(options: dict[str, Any]) -> None:
    """Turns passes of TensorFlow's graph optimiser on or off. thinflow has its own passes."""
    _values["optimizer"] |= options


def get_experimental_options() -> dict[str, Any]:
    """The options that have been set, over the defaults."""
    return {"disable_model_pruning": False, "disable_meta_optimizer": False} | _values["optimizer"]
