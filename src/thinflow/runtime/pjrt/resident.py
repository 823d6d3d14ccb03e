"""Values that stay on an accelerator, and cross to main memory only when something reads them."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.dtypes import DType
from thinflow.core.resources import Cell
from thinflow.core.shapes import TensorShape
from thinflow.runtime.pjrt.client import Client

# Up to this size both copies are kept, since such values are often shapes that the host needs too.
_KEPT_ON_HOST_BYTES = 4096


class Resident:
    """An immutable value of one device. It starts on either side, and is copied on demand."""

    __slots__ = ("_array", "_buffer", "_counted", "client", "exported", "nbytes", "shape")

    def __init__(
        self, client: Client, array: Any = None, buffer: Any = None, counted: bool = True
    ) -> None:
        self.exported = False
        """Whether another library may see the buffer, so that it is never donated."""
        self.client, self._array, self._buffer, self._counted = client, array, buffer, 0
        given = buffer if array is None else array
        self.shape: tuple[int, ...] = given.shape
        self.nbytes = math.prod(self.shape) * given.dtype.itemsize
        if buffer is not None and counted:
            self.counted()

    def counted(self) -> Resident:
        """Itself, once its bytes count towards the device's limit."""
        if not self._counted:
            self.client.reserve(self.nbytes)
            self._counted = self.nbytes
        return self

    @property
    def is_on_host(self) -> bool:
        return self._array is not None

    def array(self) -> np.ndarray:
        array = self._array
        if array is None:
            array = self.client.get(self._buffer)
            if self.nbytes <= _KEPT_ON_HOST_BYTES:
                self._array = array
        return array

    def buffer(self) -> Any:
        array = self._array
        if self._buffer is None:
            self.counted()
            self._buffer = self.client.put(array)
            if self.nbytes > _KEPT_ON_HOST_BYTES:
                self._array = None
        return self._buffer

    def export(self) -> Any:
        self.exported = True
        return self.buffer()

    def __del__(self) -> None:
        self.client.bytes_in_use -= self._counted


def as_array(value: Any) -> np.ndarray:
    return value.array() if type(value) is Resident else value


def as_resident(value: Any, client: Client) -> Resident:
    if type(value) is Resident and value.client is client:
        return value
    return Resident(client, as_array(value))


class AcceleratorTensor(DeviceTensor):
    """A tensor on a PJRT device."""

    def __init__(self, resident: Resident, dtype: DType) -> None:
        super().__init__(resident.client.name, dtype)
        self.resident = resident

    def _fetch(self) -> np.ndarray:
        return self.resident.array()

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.resident.shape)


class ResidentCell(Cell):
    """What a variable's cell becomes once an accelerator has used it.

    `array` still works for code on the CPU, so a variable moves to wherever it is used next.
    """

    _array: np.ndarray | None
    _resident: Resident | None

    @staticmethod
    def of(cell: Any) -> ResidentCell:
        # Changing the class leaves the cells of programs that have no accelerator as fast as ever.
        if type(cell) is not ResidentCell:
            with cell.lock:
                if type(cell) is not ResidentCell:
                    cell._array, cell._resident = cell.array, None
                    cell.__class__ = ResidentCell
                    del vars(cell)["array"]
        return cell

    @property
    def array(self) -> np.ndarray | None:
        with self.lock:
            if self._array is None and self._resident is not None:
                self._array = self._resident.array()
            return self._array

    @array.setter
    def array(self, array: np.ndarray | None) -> None:
        self._array, self._resident = array, None

    @property
    def value_shape(self) -> tuple[int, ...] | None:
        value = self._resident or self._array
        return None if value is None else value.shape

    def resident(self, client: Client) -> Resident:
        """The value on a device. The caller holds the lock, as for the next two."""
        if self._resident is None or self._resident.client is not client:
            self._resident, self._array = Resident(client, self.read()), None
        return self._resident

    def donation(self, client: Client) -> Any:
        """A buffer with the value that may be overwritten: a copy, if anything else can see it."""
        buffer = self.resident(client).buffer()
        shared = sys.getrefcount(self._resident) > 2  # The cell's reference, and the argument.
        return client.put(buffer) if shared or self.resident(client).exported else buffer

    def replace(self, resident: Resident) -> None:
        self._resident, self._array = resident, None
        self.version += 1
        Cell.epoch = object()
