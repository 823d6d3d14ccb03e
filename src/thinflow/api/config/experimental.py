"""`tf.config.experimental`."""

from typing import Any

from thinflow.api.config._devices import (
    LogicalDeviceConfiguration,
    get_logical_device_configuration,
    get_visible_devices,
    known_device,
    list_logical_devices,
    list_physical_devices,
    set_logical_device_configuration,
    set_visible_devices,
)
from thinflow.api.config._switches import (
    enable_op_determinism,
    enable_tensor_float_32_execution,
    get_device_policy,
    get_synchronous_execution,
    set_device_policy,
    set_synchronous_execution,
    tensor_float_32_execution_enabled,
)

__all__ = [
    "VirtualDeviceConfiguration",
    "enable_op_determinism",
    "enable_tensor_float_32_execution",
    "get_device_details",
    "get_device_policy",
    "get_memory_growth",
    "get_synchronous_execution",
    "get_virtual_device_configuration",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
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
    known_device(device)
    return {}


def get_memory_growth(device: Any) -> bool | None:
    """Whether a GPU takes memory as it needs it; `None` for a CPU."""
    known_device(device)
    return None


def set_memory_growth(device: Any, enable: bool) -> None:
    """Makes a GPU take memory as it needs it. As in TensorFlow, a CPU is refused."""
    raise ValueError(f"Cannot set memory growth on {known_device(device).name}: it is no GPU.")
