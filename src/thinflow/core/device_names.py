"""TensorFlow's device names, such as "/job:worker/replica:0/task:1/device:GPU:0"."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any


@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """A device's name, any part of which may be left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        if self.device_type in ("cpu", "gpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())

    @classmethod
    def from_string(cls, spec: str | None) -> DeviceSpec:
        """Reads a name such as "/job:worker/task:1/device:GPU:0" or "CPU:0"."""
        fields: dict[str, Any] = {}
        for part in filter(None, (spec or "").split("/")):
            key, *values = part.removeprefix("device:").split(":")
            number = int(values[0]) if values and values[0] != "*" and key != "job" else None
            is_device = part.startswith("device:") or key.upper() in ("CPU", "GPU", "TPU")
            is_device = is_device or (key.isupper() and len(values) == 1)
            if is_device and "device_type" not in fields and values[1:] == []:
                fields.update(device_type=key, device_index=number)
            elif key in ("job", "replica", "task") and len(values) == 1:
                fields[key] = values[0] if key == "job" else number
            else:
                raise ValueError(f"Unknown attribute {key!r} in the device name {spec!r}.")
        return cls(**fields)

    def parse_from_string(self, spec: str) -> DeviceSpec:
        """`from_string`."""
        return self.from_string(spec)

    def to_string(self) -> str:
        """The name in its canonical form."""
        parts = [(key, getattr(self, key)) for key in ("job", "replica", "task")]
        if self.device_type is not None:
            index = "*" if self.device_index is None else self.device_index
            parts.append(("device", f"{self.device_type}:{index}"))
        return "".join(f"/{key}:{value}" for key, value in parts if value is not None)

    def replace(self, **kwargs: Any) -> DeviceSpec:
        """A copy with some parts changed."""
        return dataclasses.replace(self, **kwargs)

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """A copy in which the parts that `dev` gives take precedence."""
        return self.replace(**{key: part for key, part in vars(dev).items() if part is not None})


LOCAL = DeviceSpec("localhost", 0, 0)
"""What the names of this process's devices start with."""


@functools.lru_cache(maxsize=256)
def merged(outer: str, inner: str) -> str:
    """The name in force where a scope for `inner` is opened inside one for `outer`."""
    return DeviceSpec.from_string(outer).make_merged_spec(DeviceSpec.from_string(inner)).to_string()


def full_name(name: str) -> str:
    """The name with every part: what is left open is this process, the CPU, and index 0."""
    return merged(LOCAL.replace(device_type="CPU", device_index=0).to_string(), name)
