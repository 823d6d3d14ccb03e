"""The devices of this process: the hardware, how it is split, and the custom devices."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

from thinflow.core.device_names import LOCAL, DeviceSpec, full_name
from thinflow.core.errors import InvalidArgumentError, OpError
from thinflow.core.locks import new_lock
from thinflow.core.upward import upward
from thinflow.runtime.devices import default
from thinflow.runtime.devices.base import HOST, CpuDevice, Device
from thinflow.runtime.devices.plugin_folders import installed_libraries


@dataclasses.dataclass(eq=False)
class Hardware:
    """A physical device. `make(name, memory_limit)` gives a logical device on it."""

    kind: str
    index: int
    make: Callable[[str, int | None], Device]
    details: dict[str, object] = dataclasses.field(default_factory=dict)
    splits: list[Any] | None = None
    visible: bool = True
    memory_growth: bool = False

    @property
    def name(self) -> str:
        return f"/physical_device:{self.kind}:{self.index}"


def _cpus() -> list[Hardware]:
    return [Hardware("CPU", 0, lambda name, _: HOST if name == HOST.name else CpuDevice(name))]


def pjrt_hardware(kind: str, platform: str) -> list[Hardware]:
    """The devices of one of PJRT's platforms. Only this loads JAX."""
    from thinflow.runtime.devices.pjrt import hardware_of

    return [Hardware(kind, index, *found) for index, found in enumerate(hardware_of(platform))]


def _gpus() -> list[Hardware]:
    try:
        return pjrt_hardware("GPU", "gpu") if default.has_vendor_plugin() else []
    except OpError as error:
        logging.getLogger("tensorflow").warning("%s `thinflow doctor` says more.", error)
        return []


finders: dict[str, Callable[[], list[Hardware]]] = {
    "CPU": _cpus,
    "GPU": _gpus,
    "XLA_CPU": lambda: pjrt_hardware("XLA_CPU", "cpu"),
}
"""By kind of device. Plug-ins add to it."""
UNLISTED = frozenset({"XLA_CPU"})
"""Keras changes its defaults when it sees any device but the CPU."""

accelerators = ["GPU"]
"""The kinds whose first device is the default one, the most preferred first."""

custom: dict[str, Device] = {}
"""By full name."""

_lock = new_lock()
_hardware: dict[str, list[Hardware]] = {}
_made: dict[tuple[Hardware, str, int | None], Device] = {}
_found: dict[str, Device | None] = {}
_MOST_REMEMBERED = 1024


def changed() -> None:
    """Has to be called when a name may have come to mean another device."""
    _found.clear()


def add_accelerator(kind: str, find: Callable[[], list[Hardware]]) -> None:
    """Adds a kind of device that ops go to by default, as they do to TensorFlow's plug-ins."""
    with _lock:
        finders[kind] = find
        _hardware.pop(kind, None)
        accelerators.insert(0, kind)
    changed()
    default.expect_accelerator()


def split_cpu(count: int) -> None:
    """Makes sure that there are at least so many logical CPU devices."""
    (cpu,) = hardware("CPU")
    if count > len(cpu.splits or [None]):
        cpu.splits = [None] * count
        changed()


def is_taken(kind: str) -> bool:
    """Whether a kind has a provider. A plug-in may take "GPU" over from PJRT."""
    return finders.get(kind, _gpus) is not _gpus


def hardware(kind: str | None = None) -> list[Hardware]:
    """The physical devices of one kind, or of all kinds that are listed unasked."""
    if kind not in finders or (kind != "CPU" and installed_libraries()):
        upward.plugins.load_plugins("devices")
    if kind is None:
        return [each for one in list(finders) if one not in UNLISTED for each in hardware(one)]
    with _lock:
        if kind not in _hardware and kind in finders:
            _hardware[kind] = finders[kind]()
        return _hardware.get(kind, [])


def logical_devices(kind: str | None = None) -> list[Device]:
    """The devices that ops can be placed on. The CPU is among them even when it is hidden."""
    devices: list[Device] = []
    for piece in hardware(kind):
        if piece.visible or piece.kind == "CPU":
            for split in piece.splits or [None]:
                megabytes = getattr(split, "memory_limit", None)
                limit = None if megabytes is None else int(megabytes * 2**20)
                index = sum(device.kind == piece.kind for device in devices)
                key = piece, full_name(f"/device:{piece.kind}:{index}"), limit
                with _lock:
                    if key not in _made:
                        _made[key] = piece.make(*key[1:])
                devices.append(_made[key])
    return devices


def in_use() -> list[Device]:
    """The logical devices that have been made."""
    return list(_made.values())


def find_device(name: str) -> Device | None:
    """The device that a name, which may leave parts open, stands for. "" is the default one."""
    try:
        return _found[name]
    except KeyError:
        device = _find(DeviceSpec.from_string(name))
        if len(_found) >= _MOST_REMEMBERED:
            _found.clear()
        _found[name] = device
        return device


def _find(spec: DeviceSpec) -> Device | None:
    name = full_name(spec.to_string())
    if name in custom:
        return custom[name]
    if LOCAL.make_merged_spec(spec.replace(device_type=None, device_index=None)) != LOCAL:
        return next(filter(None, (find(name) for find in remote_finders)), None)
    if spec.device_type is None:
        return _default_device()
    named = (device for device in logical_devices(spec.device_type) if device.name == name)
    # Loading the plug-ins may have registered it.
    return next(named, None) or custom.get(name)


remote_finders: list[Callable[[str], Device | None]] = []
"""Each gives the device of another process for a full name, if it knows of one."""


def _default_device() -> Device:
    requested = default.requested_device()
    if not requested:
        if installed_libraries():
            upward.plugins.load_plugins("devices")
        device = next((each for kind in accelerators for each in logical_devices(kind)), HOST)
    else:
        named = DeviceSpec.from_string(requested).device_type and find_device(requested)
        if not named:
            raise InvalidArgumentError.of(
                f"THINFLOW_DEVICE is {requested!r}, but there is no such device. There are "
                f"{available()}. `thinflow doctor` says why a GPU is missing."
            )
        device = named
    default.set_default_elsewhere(device is not HOST)
    return device


def available() -> str:
    """The names of all devices, for a message."""
    return ", ".join([*(device.name for device in logical_devices()), *custom])
