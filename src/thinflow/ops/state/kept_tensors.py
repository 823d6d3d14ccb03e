"""The ops that keep a value between the runs of a session, under a string."""

from __future__ import annotations

import secrets

from thinflow.core.dtypes import DType
from thinflow.core.registry import op
from thinflow.core.shapes import SCALAR, UNKNOWN
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape

KEPT: dict[bytes, Array] = {}


def find(handle: bytes) -> Array:
    """The value that is kept under a handle."""
    if handle not in KEPT:
        raise ValueError(f"No tensor is kept under the handle {handle[:80]!r}")
    return KEPT[handle]


@op("GetSessionHandle", "value: T", "handle: string")
class GetSessionHandle:
    stateful = True
    differentiable = False

    def shape(value: Tensor) -> InferredShape:
        return SCALAR

    def kernel(value: Array) -> bytes:
        KEPT[handle := secrets.token_hex(16).encode()] = value.copy()
        return handle


@op("GetSessionTensor", "handle: string", "value: dtype", "dtype: type")
class GetSessionTensor:
    stateful = True
    differentiable = False

    def shape(handle: Tensor) -> InferredShape:
        return UNKNOWN

    def kernel(handle: Array, *, dtype: DType) -> Array:
        value = find(handle.item())
        if value.dtype != dtype.numpy:
            raise ValueError(f"The tensor under the handle is {value.dtype}, not {dtype.name}")
        return value


@op("DeleteSessionTensor", "handle: string")
class DeleteSessionTensor:
    effects = True
    differentiable = False

    def kernel(handle: Array) -> None:
        find(handle.item())
        del KEPT[handle.item()]
