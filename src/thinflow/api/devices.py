"""`thinflow.devices`: custom devices, and the two that come with thinflow."""

from thinflow.distribution.collectives import all_gather, all_reduce
from thinflow.distribution.parallel import ParallelDevice
from thinflow.runtime.devices.base import Call
from thinflow.runtime.devices.custom import (
    CustomTensor,
    is_custom_device,
    register_custom_device,
    unregister_custom_device,
)
from thinflow.runtime.devices.logging_device import LoggingDevice
from thinflow.runtime.devices.placement import copy_to

__all__ = [
    "Call",
    "CustomTensor",
    "LoggingDevice",
    "ParallelDevice",
    "all_gather",
    "all_reduce",
    "copy_to",
    "is_custom_device",
    "register_custom_device",
    "unregister_custom_device",
]
