"""Finds the first missing link between this process and an NVIDIA GPU."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from thinflow.core.errors import OpError
from thinflow.runtime.backends.pjrt.client import platform_devices
from thinflow.runtime.devices import default

KERNEL_DRIVER = Path("/proc/driver/nvidia/version")
DRIVER_LIBRARY = "libcuda.so.1"
_NO_DEVICE = 100
"""CUDA's status."""


def _driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        if KERNEL_DRIVER.exists():
            return (
                f"Library path: the kernel has NVIDIA's driver, but {DRIVER_LIBRARY} is not found. "
                "Add its folder to LD_LIBRARY_PATH, or start the container with --gpus all."
            )
        return "Driver: there is none from NVIDIA. If this machine has such a GPU, install it."
    status = driver.cuInit(0)
    if status == _NO_DEVICE:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        reason = "" if hidden is None else f" Unset CUDA_VISIBLE_DEVICES, which is {hidden!r}."
        return f"Driver: it sees no GPU.{reason}"
    if status:
        return f"Driver: it fails to start, with CUDA error {status}. After an upgrade, reboot."
    return None


def diagnose() -> Iterator[str]:
    """A line for each GPU, or else the reasons that there is none."""
    failure = None
    if importlib.util.find_spec("jax") is None or not default.has_vendor_plugin():
        failure = "Plug-in: PJRT has none for a GPU. Install the extra `cuda12` or `cuda13`."
    else:
        try:
            for number, device in enumerate(platform_devices("gpu")):
                yield f"/GPU:{number}: {device.device_kind}"
            return
        except OpError as error:
            failure = (
                f"Plug-in: it is installed but does not start. {error.message} Another CUDA on "
                "LD_LIBRARY_PATH can hide the libraries that came with it, so try without that."
            )
    yield "None is in use, so ops run on the CPU."
    yield from filter(None, [_driver_problem(), failure])
