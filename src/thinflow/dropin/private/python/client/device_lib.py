"""The old way to list devices, which many programs still start with."""

from typing import NamedTuple

from thinflow.runtime.devices.inventory import logical_devices


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str


def list_local_devices() -> list[DeviceAttributes]:
    return [
        DeviceAttributes(device.name[device.name.index("/device:") :], device.kind)
        for device in logical_devices()
    ]
