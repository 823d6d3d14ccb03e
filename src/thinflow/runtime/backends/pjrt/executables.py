"""Compiles StableHLO for a device, or takes what an earlier process compiled from the cache."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from thinflow.compiler import statistics
from thinflow.compiler.cpu import cache
from thinflow.core.settings import Settings

if TYPE_CHECKING:
    from thinflow.runtime.backends.pjrt.client import Hardware, Loaded


def _flags() -> list[tuple[str, bool]]:
    # With excess precision, XLA leaves out the roundings of 16-bit floats.
    flags = [("xla_allow_excess_precision", False)]
    return flags + [("xla_gpu_deterministic_ops", True)] * Settings.op_determinism


def _key(devices: Sequence[Hardware], text: str) -> str:
    import jaxlib.version

    client, kind = devices[0].client, devices[0].device_kind
    if client.platform == "cpu":  # XLA uses all that this very processor has.
        from thinflow.compiler.cpu.objects import llvm

        kind = llvm().get_host_cpu_features().flatten()
    versions = jaxlib.version.__version__, client.platform, client.platform_version
    flags = os.environ.get("XLA_FLAGS"), _flags()
    described = versions, kind, [each.id for each in devices], flags, text
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]


def executable_for(replicas: Sequence[Hardware], text: str) -> Loaded:
    """The program, with a replica on each of these devices."""
    from jax.errors import JaxRuntimeError
    from jaxlib import xla_client

    options = xla_client.CompileOptions()
    device, options.num_replicas = replicas[0], len(replicas)
    numbers = np.array([[each.id] for each in replicas])
    options.device_assignment = xla_client.DeviceAssignment.create(numbers)
    options.env_option_overrides = _flags()
    devices, key = xla_client.DeviceList(tuple(replicas)), _key(replicas, text)
    if (stored := cache.read(key)) is not None:
        statistics.count("cache hits")
        return device.client.deserialize_executable(stored, devices, options)
    statistics.count("PJRT compilations")
    with statistics.timed("PJRT"):
        executable = device.client.compile_and_load(text, devices, options)
    try:
        cache.write(key, device.client.serialize_executable(executable))
    except JaxRuntimeError as error:  # A plug-in need not be able to.
        if not str(error).startswith("UNIMPLEMENTED"):
            raise
    return executable
