"""Custom devices: Python objects that receive every op placed on them or fed their tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core.context import building
from thinflow.core.device_names import LOCAL, DeviceSpec, full_name
from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
)
from thinflow.core.locks import cached_property, new_lock
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import EagerTensor, Handle, Tensor
from thinflow.core.types import DTypeLike, ShapeLike
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.base import Call, Device

MEMBERS = ("execute", "copy_to_device", "copy_from_device")
_lock = new_lock()


class CustomTensor(DeviceTensor):
    """A tensor of a custom device, which alone knows what its `content` means.

    `shape` may have unknown sizes, or be a function that is called when the shape is first needed.
    """

    def __init__(
        self,
        device_name: str,
        content: Any,
        dtype: DTypeLike,
        shape: ShapeLike | Callable[[], ShapeLike],
        handle: Handle | None = None,
    ) -> None:
        super().__init__(full_name(device_name), as_dtype(dtype))
        self.content = content
        self._given_shape = shape
        self._handle = handle
        owner = inventory.find_device(self._device_name)
        if not isinstance(owner, CustomDevice):
            raise NotFoundError.of(f"No custom device is registered as {self._device_name}.")
        self.owner = owner

    @classmethod
    def like(cls, device_name: str, content: object, tensor: Tensor) -> CustomTensor:
        """One that has the dtype and shape of another tensor, typically of the one it wraps."""
        handle = None if tensor.dtype.is_numpy_compatible else tensor.handle_data
        return cls(device_name, content, tensor.dtype, lambda: tensor.shape, handle)

    @cached_property
    def shape(self) -> TensorShape:
        return as_shape(self._given_shape() if callable(self._given_shape) else self._given_shape)

    @property
    def handle_data(self) -> Handle | None:
        return self._handle

    @property
    def known(self) -> None:
        return None

    def _fetch(self) -> np.ndarray:
        with building(None):
            return self.owner.implementation.copy_from_device(self)._value

    def _text(self, show: Callable[[Any], str]) -> str:
        return f"<{self.content!r} on {self._device_name}>"


class CustomDevice(Device):
    """Holds a registered object to its side of the contract."""

    def __init__(self, name: str, implementation: Any) -> None:
        super().__init__(name)
        self.implementation = implementation

    def execute(self, call: Call) -> list[EagerTensor]:
        outputs, wanted = list(self.implementation.execute(call)), call.attrs.output_dtypes
        given = [each.dtype if isinstance(each, EagerTensor) else type(each) for each in outputs]
        if len(given) != len(wanted) or any(a is not b for a, b in zip(given, wanted, strict=True)):
            raise InternalError.of(
                f"The device {self.name} has to give tensors of dtypes {wanted} for "
                f"{call.op.name}, but gave {given}."
            )
        return outputs

    def copy_to_device(self, tensor: EagerTensor) -> EagerTensor:
        return self.implementation.copy_to_device(tensor)


def require_members(thing: object, members: tuple[str, ...], role: str) -> None:
    """Refuses an extension that lacks a method."""
    for member in members:
        if not callable(getattr(thing, member, None)):
            raise FailedPreconditionError.of(f"{role} has no method {member!r}.")


def register_custom_device(device: Any, name: str) -> str:
    """Makes `device` receive the ops for a name such as "/device:LOG:0". Gives the full name.

    It needs `execute(call)`, `copy_to_device(tensor)` and `copy_from_device(tensor)`.
    """
    spec = DeviceSpec.from_string(name)
    if spec.device_type is None or spec.device_index is None:
        raise InvalidArgumentError.of(
            f"A custom device's name needs a type and an index, as in '/device:LOG:0': {name!r}."
        )
    name = full_name(name)
    require_members(device, MEMBERS, f"The custom device {name}")
    is_physical = name.startswith(LOCAL.to_string()) and spec.device_type in inventory.finders
    taken = is_physical and inventory.find_device(name) is not None
    with _lock:
        if taken or name in inventory.custom:
            raise AlreadyExistsError.of(f"There already is a device named {name}.")
        inventory.custom[name] = CustomDevice(name, device)
    inventory.changed()
    return name


def unregister_custom_device(name: str) -> None:
    """Frees the name. Tensors that the device has made still reach it."""
    if inventory.custom.pop(full_name(name), None) is None:
        raise NotFoundError.of(f"No custom device is registered as {name}.")
    inventory.changed()


def is_custom_device(name: str) -> bool:
    """Whether a custom device is registered under the name."""
    return full_name(name) in inventory.custom
