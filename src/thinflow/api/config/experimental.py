"""`tf.config.experimental`."""

from typing import Any

from thinflow.api.config._devices import (
    LogicalDeviceConfiguration,
    get_logical_device_configuration,
    get_visible_devices,
    known_device,
    list_logical_devices,
    list_physical_devices,
    one_device,
    set_logical_device_configuration,
    set_visible_devices,
)
from thinflow.api.config._switches import (
    enable_op_determinism,
    enable_tensor_float_32_execution,
    get_device_policy,
    set_device_policy,
    tensor_float_32_execution_enabled,
)
from thinflow.runtime.devices.executors import get_synchronous_execution, set_synchronous_execution

__all__ = [
    "VirtualDeviceConfiguration",
    "enable_op_determinism",
    "enable_tensor_float_32_execution",
    "get_device_details",
    "get_device_policy",
    "get_memory_growth",
    "get_memory_info",
    "get_memory_usage",
    "get_synchronous_execution",
    "get_virtual_device_configuration",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "reset_memory_stats",
    "set_device_policy",
    "set_memory_growth",
    "set_synchronous_execution",
    "set_virtual_device_configuration",
    "set_visible_devices",
    "tensor_float_32_execution_enabled",
]

VirtualDeviceConfiguration = LogicalDeviceConfiguration
get_virtual_device_configuration = get_logical_device_configuration
set_virtual_device_configuration = set_logical_device_configuration


def get_device_details(device: Any) -> dict[str, Any]:
    """What is known of a physical device's model, which for a CPU is nothing."""
    return dict(known_device(device).details)


def get_memory_growth(device: Any) -> bool | None:
    """What `set_memory_growth` was given; `None` for a CPU."""
    piece = known_device(device)
    return None if piece.kind == "CPU" else piece.memory_growth


def set_memory_growth(device: Any, enable: bool) -> None:
    """Asks that an accelerator take memory only as it needs it, which it always does."""
    piece = known_device(device)
    if piece.kind == "CPU":
        raise ValueError(f"Cannot set memory growth on {piece.name}: it is no GPU.")
    piece.memory_growth = bool(enable)


def get_memory_info(device: str) -> dict[str, int]:
    """The `current` and the `peak` bytes: of an accelerator's tensors, or of the whole process."""
    return one_device(device).memory_info()


def get_memory_usage(device: str) -> int:
    """The bytes that are in use on a device."""
    return get_memory_info(device)["current"]


def reset_memory_stats(device: str) -> None:
    """Makes the peak of a device's memory what is in use now."""
    one_device(device).reset_peak_memory()
