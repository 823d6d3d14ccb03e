"""What all lookup tables share."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from thinflow.composite.ragged import is_ragged
from thinflow.composite.ragged.tensor import RaggedTensor
from thinflow.composite.sparse import SparseTensor
from thinflow.core import dtypes
from thinflow.core.context import context, init_scope
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import TrackableResource
from thinflow.core.types import DTypeLike, TensorLike

_numbers = itertools.count()


class LookupInterface(TrackableResource):
    """A map from keys to values, which functions capture and SavedModels hold."""

    def __init__(self, key_dtype: DTypeLike, value_dtype: DTypeLike, name: str = "table") -> None:
        super().__init__()
        self._key_dtype, self._value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)
        self._name = name

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype

    @property
    def name(self) -> str:
        return self._name

    def size(self, name: str | None = None) -> Any:
        """The number of keys."""
        return raw.LookupTableSizeV2(self.resource_handle, name=name)

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value of each key."""
        raise NotImplementedError(f"{type(self).__name__} has to define lookup.")

    def __getitem__(self, keys: TensorLike) -> Tensor:
        return self.lookup(keys)


class StoredTable(LookupInterface):
    """A table with a resource of its own."""

    _default_value: Any
    _is_anonymous: bool

    def _make(self, kind: str, *keys: Any, **attrs: Any) -> Tensor:
        attrs |= {"key_dtype": self._key_dtype, "value_dtype": self._value_dtype}
        # An eager handle owns its table, so the table goes when its last user does.
        if self._is_anonymous or context.graph is None:
            return getattr(raw, f"Anonymous{kind}")(*keys, **attrs)
        shared_name = f"{self._name}_{next(_numbers)}"
        return getattr(raw, f"{kind}V2")(*keys, **attrs, shared_name=shared_name, name=self._name)

    def _find(self, keys: TensorLike, default: TensorLike, name: str | None) -> Tensor:
        default = convert_to_tensor(default, self._value_dtype)
        return raw.LookupTableFindV2(self.resource_handle, keys, default, name=name)

    def export(self, name: str | None = None) -> tuple[Any, Any]:
        """All the keys and all the values."""
        types = {"Tkeys": self._key_dtype, "Tvalues": self._value_dtype}
        return raw.LookupTableExportV2(self.resource_handle, **types, name=name)


def constant(value: Any, dtype: DTypeLike | None = None) -> Any:
    """A tensor that outlives the function being traced, if `value` does."""
    with init_scope():
        return convert_to_tensor(value, dtype)


def of_keys(
    keys: Any, dtype: DType, find: Callable[[Any], Any]
) -> RaggedTensor | SparseTensor | Tensor:
    """`find` of dense keys, or of the values of sparse or ragged ones."""
    if is_ragged(keys) or isinstance(keys, SparseTensor):
        return keys.with_values(of_keys(keys.values, dtype, find))
    keys = convert_to_tensor(keys, dtype_hint=dtype)
    if keys.dtype != dtype:
        advice = "" if dtypes.string in (dtype, keys.dtype) else " Convert them with tf.cast."
        raise TypeError(f"The table's keys are {dtype.name}, but got {keys.dtype.name}.{advice}")
    return find(keys)
