"""Eager tensors whose value is not simply an array of the first CPU device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from thinflow.core.context import context
from thinflow.core.dtypes import DType
from thinflow.core.tensor import EagerTensor
from thinflow.core.upward import upward

if TYPE_CHECKING:
    from thinflow.core.tensor import Tensor


class DeviceTensor(EagerTensor):
    """The base of tensors on other devices, and of those that are still being computed.

    Fast paths test for exactly `EagerTensor`, so these always go through `apply`. Reading `_value`
    waits for the value and brings it to main memory.
    """

    def __init__(self, device_name: str, dtype: DType) -> None:
        self._device_name = device_name
        self.dtype = dtype

    def _fetch(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def _value(self) -> np.ndarray:  # type: ignore[override]
        return self._fetch()

    @property
    def device(self) -> str:
        return self._device_name

    @property
    def backing_device(self) -> str:
        return self._device_name

    @property
    def ndim(self) -> int:
        return self.shape.rank

    def __len__(self) -> int:
        shape = self.shape
        return shape[0] if shape.rank and shape[0] is not None else super().__len__()

    def __iter__(self) -> Iterator[Tensor]:
        if self.shape.rank == 0:
            raise TypeError("Cannot iterate over a scalar tensor.")
        return (self[index] for index in range(len(self)))


def in_scope(tensor: EagerTensor) -> Tensor:
    """A new constant, on the device that this thread's ops go to."""
    return upward.placement.place_constant(tensor) if context.placed else tensor
