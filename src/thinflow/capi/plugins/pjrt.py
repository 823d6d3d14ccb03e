"""Loads a plug-in that hands over a PJRT API, through `TFNPD_InitPlugin` and `GetPjrtApi`."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator

from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi
from thinflow.capi.plugins.pjrt_api import PjrtApi
from thinflow.capi.plugins.pjrt_buffers import apis
from thinflow.capi.plugins.structs import Struct, checked, entry_point, new_struct
from thinflow.core.errors import FailedPreconditionError, NotFoundError
from thinflow.runtime.backends.pjrt.client import Hardware, Option, library_devices
from thinflow.runtime.devices.base import Device
from thinflow.runtime.devices.pjrt import described
from thinflow.runtime.plugins import registry

_options: dict[str, dict[str, Option]] = {}
"""What a plug-in wants its client to be made with, by its type of device."""


class _NamedValue(ctypes.Structure):
    """A `PJRT_NamedValue`."""

    _fields_ = [
        ("struct_size", ctypes.c_size_t),
        ("extension", ctypes.c_void_p),
        ("name", ctypes.c_void_p),
        ("name_size", ctypes.c_size_t),
        ("kind", ctypes.c_int),
        ("value", ctypes.c_int64),
        ("size", ctypes.c_size_t),
    ]

    def read(self) -> Option:
        if self.kind == 0:
            return ctypes.string_at(self.value, self.size).decode()
        if self.kind == 2:
            return list((ctypes.c_int64 * self.size).from_address(self.value))
        layout = {1: "q", 3: "f", 4: "?"}[self.kind]
        return struct.unpack_from(layout, self, _NamedValue.value.offset)[0]


def create_client(device_type: str, options: Struct, count: int) -> None:
    """Notes the options. The client is made when the devices are first needed."""
    values = (_NamedValue * count).from_address(int(ffi.cast("uintptr_t", options)))
    _options[device_type] = {
        ctypes.string_at(x.name, x.name_size).decode(): x.read() for x in values
    }


@functools.cache
def _devices_of(device_type: str) -> list[Hardware]:
    if device_type not in apis:
        raise NotFoundError.of(f"No plug-in has handed over a PJRT API for {device_type!r}.")
    return library_devices(device_type, apis[device_type].capsule(), _options.get(device_type, {}))


def client_of(device_type: str) -> Struct:
    """The `PJRT_Client` on which compiled functions run."""
    _devices_of(device_type)
    return ffi.cast("void*", apis[device_type].client)


class PjrtPlatform:
    """What a library's `TFNPD_InitPlugin` describes, as a plug-in."""

    interface_version = registry.INTERFACE_VERSION

    def __init__(self, library: ctypes.CDLL, path: str) -> None:
        self.__name__ = path
        params = new_struct("TFNPD_PluginParams")
        start = entry_point(library, "TFNPD_InitPlugin", "TFNPD_Api*(*)(void*, uintptr_t)")
        with c.checked_status() as status:
            api = start(params, status)
        self.device_type = c.text_of(checked(params, path, ("device_type",)).device_type)
        if not api:
            raise FailedPreconditionError.of(f"TFNPD_InitPlugin of {path} gives no TFNPD_Api.")
        if not hasattr(library, "GetPjrtApi"):
            raise FailedPreconditionError.of(f"{path} has no function 'GetPjrtApi'.")
        self._api = checked(api, path, ())
        self._pjrt = PjrtApi(entry_point(library, "GetPjrtApi", "uintptr_t(*)(void)")(), path)

    def hardware(self) -> Iterator[tuple[Callable[..., Device], dict[str, object]]]:
        """For each device, what makes a logical device on it, and its details."""
        apis[self.device_type] = self._pjrt
        if prepare := self._api.TFNPD_InitPluginInternalDeviceStates:
            with c.checked_status() as status:
                prepare(status)
        return map(described, _devices_of(self.device_type))
