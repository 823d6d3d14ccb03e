"""`thinflow.plugins`: registers devices, ops, graph optimizers and file systems."""

from thinflow.compiler import prim
from thinflow.runtime.plugins.discovery import installed_plugins
from thinflow.runtime.plugins.registry import (
    INTERFACE_VERSION,
    register_device,
    register_file_system,
    register_op,
    register_optimizer,
    unregister_optimizer,
)

__all__ = [
    "INTERFACE_VERSION",
    "installed_plugins",
    "prim",
    "register_device",
    "register_file_system",
    "register_op",
    "register_optimizer",
    "unregister_optimizer",
]
