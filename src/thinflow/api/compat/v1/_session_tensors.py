"""Values that stay in memory between runs, for a later run to take by their handle."""

from __future__ import annotations

import weakref

from thinflow.api.compat.v1._graphs import placeholder
from thinflow.core import dtypes
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, DTypeLike
from thinflow.ops.state import kept_tensors


class TensorHandle:
    """What a session gives for `get_session_handle`. The value lasts as long as this does."""

    def __init__(self, handle: bytes) -> None:
        self.handle = handle.decode()
        self._forget = weakref.finalize(self, kept_tensors.KEPT.pop, handle, None)

    def __str__(self) -> str:
        return self.handle

    def eval(self) -> Array:
        """The value."""
        return kept_tensors.find(self.handle.encode()).copy()[()]

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
        return kept_tensors.find(self.handle.encode()).astype(dtype or self.eval().dtype)  # type: ignore[call-overload]

    def delete(self) -> None:
        """Frees the value."""
        self._forget()

    def get_raw_handle(self) -> str:
        """The handle as text. The value then lasts until `delete_session_tensor` runs."""
        self._forget.detach()
        return self.handle


def get_session_handle(data: Tensor, name: str | None = None) -> Tensor:
    """A tensor whose fetch keeps the value of `data`, and gives a `TensorHandle`."""
    if not isinstance(data, Tensor):
        raise TypeError("data must be a Tensor.")
    return raw.GetSessionHandle(data, name=name)


def get_session_tensor(
    handle: str, dtype: DTypeLike, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """A placeholder to feed a handle to, and the value that was kept under that."""
    holder = placeholder(dtypes.string)
    return holder, raw.GetSessionTensor(holder, dtype=dtype, name=name)


def delete_session_tensor(handle: str, name: str | None = None) -> tuple[Tensor, Operation]:
    """A placeholder to feed a handle to, and the node that frees the value kept under that."""
    holder = placeholder(dtypes.string)
    return holder, raw.DeleteSessionTensor(holder, name=name)
