"""Loads a device plug-in through `SE_InitPlugin`, and registers its type of device."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator

from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi
from thinflow.capi.plugins.device import PluginDevice
from thinflow.capi.plugins.streams import Stream
from thinflow.capi.plugins.structs import Struct, check_version, checked, entry_point, new_struct
from thinflow.runtime.devices.base import Device
from thinflow.runtime.plugins import registry

_PLATFORM_FUNCTIONS = """get_device_count create_device destroy_device create_device_fns
    destroy_device_fns create_stream_executor destroy_stream_executor"""
_EXECUTOR_FUNCTIONS = """allocate deallocate host_memory_allocate host_memory_deallocate
    get_allocator_stats device_memory_usage create_stream destroy_stream create_stream_dependency
    get_stream_status create_event destroy_event get_event_status record_event wait_for_event
    memcpy_dtoh memcpy_htod sync_memcpy_dtoh sync_memcpy_htod block_host_for_event
    synchronize_all_activity host_callback"""


class Platform:
    """What a library's `SE_InitPlugin` describes, as a plug-in."""

    interface_version = registry.INTERFACE_VERSION

    def __init__(self, library: ctypes.CDLL, path: str) -> None:
        self.__name__ = self._path = path
        self._platform, functions = new_struct("SP_Platform"), new_struct("SP_PlatformFns")
        params = new_struct(
            "SE_PlatformRegistrationParams",
            patch_version=1,
            platform=self._platform,
            platform_fns=functions,
        )
        with c.checked_status() as status:
            entry_point(library, "SE_InitPlugin", "void(*)(void*, uintptr_t)")(params, status)
        checked(params, path, ("destroy_platform", "destroy_platform_fns"))
        check_version(path, "major_version", params.major_version)
        described = checked(self._platform, path, ("name", "type"))
        self.device_type, self._is_pooled = c.text_of(described.type), described.use_bfc_allocator
        self._functions = checked(functions, path, _PLATFORM_FUNCTIONS.split())
        device_functions, executor = new_struct("SP_DeviceFns"), new_struct("SP_StreamExecutor")
        self._create("device_fns", "SE_CreateDeviceFnsParams", device_fns=device_functions)
        checked(device_functions, path, ())
        self._create("stream_executor", "SE_CreateStreamExecutorParams", stream_executor=executor)
        unified = ["unified_memory_allocate", "unified_memory_deallocate"]
        required = _EXECUTOR_FUNCTIONS.split() + unified * bool(described.supports_unified_memory)
        self._executor = checked(executor, path, required)
        self._kept = functions, device_functions, executor  # The plug-in may point to them.

    def _create(self, what: str, params: str, **members: object) -> None:
        create = getattr(self._functions, f"create_{what}")
        with c.checked_status() as status:
            create(self._platform, new_struct(params, **members), status)

    def hardware(self) -> Iterator[tuple[Callable[..., Device], dict[str, object]]]:
        """For each device, what makes a logical device on it, and its details."""
        count = ffi.new("int*")
        with c.checked_status() as status:
            self._functions.get_device_count(self._platform, count, status)
        for ordinal in range(count[0]):
            device = new_struct("SP_Device")
            self._create("device", "SE_CreateDeviceParams", ordinal=ordinal, device=device)
            name = checked(device, self._path, ()).hardware_name
            details: dict[str, object] = {"device_name": c.text_of(name)} if name else {}
            yield functools.partial(self._logical_device, device), details

    def _logical_device(self, device: Struct, name: str, limit: int | None) -> Device:
        return PluginDevice(Stream(name, device, self._executor, self._is_pooled, limit))
