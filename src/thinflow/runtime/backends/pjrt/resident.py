"""Values that stay on an accelerator, and cross to main memory only when something reads them."""

from __future__ import annotations

import math

import numpy as np

from thinflow.compiler import statistics
from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.dtypes import DType
from thinflow.core.shapes import TensorShape
from thinflow.runtime.backends.base import Buffer
from thinflow.runtime.backends.pjrt.client import Client, DeviceArray
from thinflow.runtime.backends.pjrt.verdicts import Verdict

# Up to this size both copies are kept, since such values are often shapes that the host needs too.
_KEPT_ON_HOST_BYTES = 4096


class Resident:
    """An immutable value of one device. It starts on either side, and is copied on demand."""

    __slots__ = (
        "__weakref__",
        "_array",
        "_buffer",
        "_counted",
        "client",
        "exported",
        "is_result",
        "nbytes",
        "shape",
        "verdict",
    )

    def __init__(
        self,
        client: Client,
        array: np.ndarray | None = None,
        buffer: DeviceArray | None = None,
        counted: bool = True,
        verdict: Verdict | None = None,
        is_result: bool = True,
    ) -> None:
        self.verdict, self.is_result = verdict, is_result
        """A result means nothing if its verdict is a failure. A variable's value still holds."""
        self.exported = False
        """Whether another library may see the buffer, so that it is never donated."""
        self.client, self._array, self._buffer, self._counted = client, array, buffer, 0
        given = buffer if array is None else array
        assert given is not None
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

    @property
    def is_in_doubt(self) -> bool:
        """Whether a check before it has failed, or may have."""
        return self.verdict is not None and not self.verdict.has_passed

    def confirm(self) -> None:
        """Waits for the checks that came before it, and raises if one failed."""
        if self.verdict is not None:
            self.verdict.raise_failure(again=self.is_result)
            self.verdict = None

    def array(self) -> np.ndarray:
        array = self._array
        if array is None:
            self.confirm()
            statistics.count("PJRT transfers")
            statistics.count("PJRT waits")
            array = self.client.get(self._buffer)
            if self.nbytes <= _KEPT_ON_HOST_BYTES:
                self._array = array
        return array

    def buffer(self) -> DeviceArray:
        array = self._array
        if self._buffer is None:
            self.counted()
            self._buffer = self.client.put(array)
            if self.nbytes > _KEPT_ON_HOST_BYTES:
                self._array = None
        return self._buffer

    def export(self) -> DeviceArray:
        self.confirm()
        self.exported = True
        return self.buffer()

    def __del__(self) -> None:
        self.client.bytes_in_use -= self._counted


def as_array(value: Buffer) -> np.ndarray:
    return value.array() if type(value) is Resident else value  # type: ignore[return-value]


def as_resident(value: Buffer, client: Client) -> Resident:
    if type(value) is Resident and value.client is client:
        return value
    if type(value) is Resident and not value.is_on_host and client.reaches(value.client):
        copy = client.put(value.buffer())
        return Resident(client, buffer=copy, verdict=value.verdict, is_result=value.is_result)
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
