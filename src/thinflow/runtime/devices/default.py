"""Finds out at import, and without loading anything, whether ops may go to an accelerator."""

import importlib.util
import os

from thinflow.core.context import Context, context
from thinflow.runtime.devices.plugin_folders import installed_libraries


def requested_device() -> str:
    return os.environ.get("THINFLOW_DEVICE", "")


def has_vendor_plugin() -> bool:
    """Vendors install their PJRT plug-ins into this namespace package."""
    return importlib.util.find_spec("jax_plugins") is not None


def has_plugin_for(vendor: str) -> bool:
    """Whether the PJRT plug-in for "cuda" or "rocm" is installed. None is loaded."""
    import pkgutil

    spec = importlib.util.find_spec("jax_plugins")
    folders = spec.submodule_search_locations if spec else None
    return any(vendor in each.name for each in pkgutil.iter_modules(folders or []))


def set_default_elsewhere(elsewhere: bool) -> None:
    """Says, for all threads, whether ops outside any device scope have to be placed."""
    Context.default_elsewhere = Context.placed = elsewhere
    Context.plain = not elsewhere


def expect_accelerator() -> None:
    """Has ops placed from now on, until it is known what the default device is."""
    set_default_elsewhere(True)
    if "plain" in vars(context):
        context.move_to(context.device)


if requested_device() or has_vendor_plugin() or installed_libraries():
    expect_accelerator()
