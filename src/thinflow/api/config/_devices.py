"""The devices of this process, as `tf.config` shows them."""

from __future__ import annotations

from typing import Any, NamedTuple

from thinflow.core.device_names import LOCAL, DeviceSpec
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.base import Device
from thinflow.runtime.devices.inventory import Hardware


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


def known_device(device: Any) -> Hardware:
    if isinstance(device, PhysicalDevice):
        for piece in inventory.hardware(device.device_type):
            if piece.name == device.name:
                return piece
    raise ValueError(f"Unrecognized device: {device!r}")


def one_device(name: str) -> Device:
    """The logical device of a name that has to say which."""
    spec = DeviceSpec.from_string(name)
    device = inventory.find_device(name) if spec.device_index is not None else None
    if device is None:
        raise ValueError(f"{name!r} does not name one device. There are {inventory.available()}.")
    return device


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that thinflow can use. "XLA_CPU" is listed only when it is asked for."""
    return [PhysicalDevice(piece.name, piece.kind) for piece in inventory.hardware(device_type)]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that `set_visible_devices` has not hidden."""
    return [each for each in list_physical_devices(device_type) if known_device(each).visible]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Hides all other physical devices, of one type or of all."""
    chosen = [known_device(each) for each in (devices if isinstance(devices, list) else [devices])]
    for piece in chosen:
        if device_type not in (None, piece.kind):
            raise ValueError(f"Unrecognized device: {piece.name} is not a {device_type}.")
    for piece in inventory.hardware(device_type):
        piece.visible = piece in chosen
    inventory.changed()


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that ops can be placed on. The CPU is among them even when hidden."""
    devices = inventory.logical_devices(device_type)
    return [LogicalDevice(each.name.removeprefix(LOCAL.to_string()), each.kind) for each in devices]


def get_logical_device_configuration(device: Any) -> list[LogicalDeviceConfiguration] | None:
    """How a physical device is split, or `None` if it is not."""
    return known_device(device).splits


def set_logical_device_configuration(device: Any, logical_devices: Any) -> None:
    """Splits a physical device into logical ones. On an accelerator each has a limit, in MiB."""
    piece = known_device(device)
    for configuration in logical_devices:
        for name, value in configuration._asdict().items():
            if (value is not None) != (name == "memory_limit" and piece.kind != "CPU"):
                problem = "is required" if value is None else "is not supported"
                raise ValueError(f"Setting {name} on {piece.kind} virtual devices {problem}.")
    piece.splits = list(logical_devices)
    inventory.changed()
