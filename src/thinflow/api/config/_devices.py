"""The devices of this process: one CPU, which a program may split into logical ones."""

from __future__ import annotations

from typing import Any, NamedTuple


class PhysicalDevice(NamedTuple):
    """A piece of hardware."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device that `tf.device` can name."""

    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """One of the logical devices that a physical device is split into."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_physical = [_CPU]
_hidden: set[PhysicalDevice] = set()
_splits: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}


def known_device(device: Any) -> PhysicalDevice:
    if device not in _physical:
        raise ValueError(f"Unrecognized device: {device!r}")
    return device


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that thinflow can use, of one type or of all."""
    return [device for device in _physical if device_type in (None, device.device_type)]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that `set_visible_devices` has not hidden."""
    return [device for device in list_physical_devices(device_type) if device not in _hidden]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Hides all other physical devices, of one type or of all."""
    chosen = [known_device(each) for each in (devices if isinstance(devices, list) else [devices])]
    for device in chosen:
        if device_type not in (None, device.device_type):
            raise ValueError(f"Unrecognized device: {device!r} is not a {device_type}.")
    _hidden.update(list_physical_devices(device_type))
    _hidden.difference_update(chosen)


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on. The CPU is among them even when hidden."""
    kinds = [
        device.device_type
        for device in list_physical_devices(device_type)
        if device == _CPU or device not in _hidden
        for _ in range(len(_splits.get(device, ())) or 1)
    ]
    return [
        LogicalDevice(f"/device:{kind}:{kinds[:position].count(kind)}", kind)
        for position, kind in enumerate(kinds)
    ]


def get_logical_device_configuration(device: Any) -> list[LogicalDeviceConfiguration] | None:
    """How a physical device is split, or `None` if it is not."""
    return _splits.get(known_device(device))


def set_logical_device_configuration(device: Any, logical_devices: Any) -> None:
    """Splits a physical device into logical ones."""
    known_device(device)
    for configuration in logical_devices:
        for name, value in configuration._asdict().items():
            if value is not None:
                raise ValueError(f"Setting {name} on CPU virtual devices is not supported.")
    _splits[device] = list(logical_devices)
