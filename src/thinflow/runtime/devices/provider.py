"""What this package provides as `thinflow.core.upward.Placement`."""

from thinflow.runtime.devices.dlpack import dlpack_device, export_tensor
from thinflow.runtime.devices.placement import (
    means_host,
    place_constant,
    place_variable,
    require_traceable,
    run_placed,
    sender,
)

__all__ = [
    "dlpack_device",
    "export_tensor",
    "means_host",
    "place_constant",
    "place_variable",
    "require_traceable",
    "run_placed",
    "sender",
]
