"""Mutable state, which ops reach through a scalar tensor of dtype `resource`."""

from __future__ import annotations

import weakref
from typing import Protocol

import numpy as np

from thinflow.core import dtypes, ownership
from thinflow.core.dtypes import DType
from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError
from thinflow.core.locks import new_lock
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor, Handle, box


class Resource:
    """The base of variables' cells, tables, iterators and the like. Freed with its last handle."""

    def make_handle(self) -> EagerTensor:
        return EagerTensor(box(self), dtypes.resource)


class DeviceValue(Protocol):
    """An immutable value in an accelerator's memory."""

    shape: tuple[int, ...]

    def array(self) -> np.ndarray: ...


class Watcher(Protocol):
    """Keeps a variable's value, or something computed from it, between calls."""

    def release(self) -> None:
        """Lets go of all that, since the variable is about to change."""


class Cell(Resource):
    """The storage of one variable, whose value moves to the device that uses it.

    It is copy-on-write: whoever holds the array that `read` gave may rely on it never changing.
    An update works in place only while the cell holds the sole reference.
    """

    def __init__(self, dtype: DType, shape: TensorShape, name: str = "Variable") -> None:
        self.dtype = dtype
        self.shape = shape
        self.name = name
        self._array: np.ndarray | None = None
        self.on_device: DeviceValue | None = None
        """The value, if an accelerator has it."""
        self.version = 0
        self.lock = new_lock(fork_waits=True)
        """Held from reading to writing by whatever updates the value from itself."""
        self._watchers: set[weakref.ref[Watcher]] = set()

    @property
    def handle_data(self) -> Handle:
        return Handle(self.shape, self.dtype)

    @property
    def array(self) -> np.ndarray | None:
        """The value, or `None` if it has none. Setting it does not count as a write."""
        return None if self.value_shape is None else self.read()

    @array.setter
    def array(self, array: np.ndarray) -> None:
        self._array = array.copy() if ownership.is_shared(array) else array
        self.on_device = None

    @property
    def value_shape(self) -> tuple[int, ...] | None:
        # It takes no lock, so it looks twice in case another thread is moving the value.
        for value in (self._array, self.on_device, self._array):
            if value is not None:
                return value.shape
        return None

    def read(self) -> np.ndarray:
        # The lock keeps this from taking a reference in the middle of an update in place.
        with self.lock:
            if self._array is None:
                if self.on_device is None:
                    raise FailedPreconditionError.of(
                        f"Could not find variable {self.name}: it has not been initialized or "
                        "restored."
                    )
                self._array = self.on_device.array()
            return self._array

    def write(self, array: np.ndarray) -> None:
        """Makes `array` the value, without a copy. The caller must not change it afterwards."""
        if array.dtype != self.dtype.numpy:
            raise InvalidArgumentError.of(
                f"Variable {self.name} is {self.dtype.name}, but got a {array.dtype.name} value."
            )
        with self.lock:
            self.announce_change()
            self.array = array

    def clear(self) -> None:
        """Leaves the variable with no value."""
        with self.lock:
            self.announce_change()
            self._array = self.on_device = None

    def watch(self, watcher: Watcher) -> None:
        """Has the watcher released before the next change. It is not kept alive for that."""
        self._watchers.add(weakref.ref(watcher, self._watchers.discard))

    # The caller of each of the following holds the lock.

    def announce_change(self) -> None:
        self.version += 1
        while self._watchers:
            if (watcher := self._watchers.pop()()) is not None:
                watcher.release()

    def take_if_sole(self) -> np.ndarray | None:
        """The array, to be changed in place, or `None` if anything else can see it."""
        self.announce_change()
        if self.on_device is None and ownership.may_overwrite(self, "_array"):
            return self._array
        return None

    def move_to(self, value: DeviceValue) -> None:
        """Keeps the value on an accelerator alone. Announce it first if it is a new one."""
        self.on_device, self._array = value, None
