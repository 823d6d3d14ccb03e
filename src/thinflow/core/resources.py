"""Mutable state, which ops reach through a scalar tensor of dtype `resource`."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError
from thinflow.core.locks import new_lock
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor, Handle, box


class Resource:
    """The base of variables' cells, tables, iterators and the like. Freed with its last handle."""

    def make_handle(self) -> EagerTensor:
        return EagerTensor(box(self), dtypes.resource)


class Cell(Resource):
    """The storage of one variable.

    It is copy-on-write: whoever holds the array that `read` gave may rely on it never changing.
    Compiled code writes in place only while the cell holds the sole reference.
    """

    epoch: ClassVar[object] = object()
    """Replaced on every write to any cell, so one comparison shows that none has changed."""

    def __init__(self, dtype: DType, shape: TensorShape, name: str = "Variable") -> None:
        self.dtype = dtype
        self.shape = shape
        self.name = name
        self.array: np.ndarray | None = None
        self.version = 0
        self.lock = new_lock(fork_waits=True)
        """Held from reading to writing by whatever updates the value from itself."""

    @property
    def handle_data(self) -> Handle:
        return Handle(self.shape, self.dtype)

    def read(self) -> np.ndarray:
        # The lock keeps this from taking a reference in the middle of an update in place.
        with self.lock:
            array = self.array
        if array is None:
            raise FailedPreconditionError.of(
                f"Could not find variable {self.name}: it has not been initialized or restored."
            )
        return array

    def write(self, array: np.ndarray) -> None:
        """Makes `array` the value, without a copy. The caller must not change it afterwards."""
        if array.dtype != self.dtype.numpy:
            raise InvalidArgumentError.of(
                f"Variable {self.name} is {self.dtype.name}, but got a {array.dtype.name} value."
            )
        with self.lock:
            self.array = array
            self.version += 1
        Cell.epoch = object()
