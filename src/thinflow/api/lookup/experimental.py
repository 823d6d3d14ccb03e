"""`tf.lookup.experimental`: tables that can change, and that checkpoints hold."""

from __future__ import annotations

from typing import Any

from thinflow.api.lookup._base import StoredTable, constant, of_keys
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import DTypeLike, TensorLike

__all__ = ["DenseHashTable", "MutableHashTable"]


class MutableHashTable(StoredTable):
    """A table whose entries come and go. Each value has the shape of `default_value`."""

    def __init__(
        self,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        default_value: TensorLike,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(key_dtype, value_dtype, name or "MutableHashTable")
        self._default_value = constant(default_value, self._value_dtype)
        self._checkpoint, self._is_anonymous = checkpoint, experimental_is_anonymous
        self._resource_handle = self.resource_handle
        graph = getattr(self._resource_handle, "graph", None)
        if checkpoint and graph is not None and not graph.building_function:
            self._name = self._resource_handle.op.name
            graph.add_to_collection("saveable_objects", self)

    def _create_resource(self) -> Tensor:
        if self._default_value.shape.rank == 0:
            return self._make("MutableHashTable")
        return self._make("MutableHashTableOfTensors", value_shape=self._default_value.shape)

    def lookup(  # type: ignore[override]
        self,
        keys: TensorLike,
        dynamic_default_values: Any = None,
        name: str | None = None,
    ) -> Any:
        """The value of each key. `dynamic_default_values` may give a default for each."""
        default = self._default_value if dynamic_default_values is None else dynamic_default_values
        return of_keys(keys, self._key_dtype, lambda dense: self._find(dense, default, name))

    def insert(
        self, keys: TensorLike, values: TensorLike, name: str | None = None
    ) -> Operation | None:
        """Sets the value of each key."""
        keys = convert_to_tensor(keys, self._key_dtype)
        values = convert_to_tensor(values, self._value_dtype)
        return raw.LookupTableInsertV2(self.resource_handle, keys, values, name=name)

    def remove(self, keys: TensorLike, name: str | None = None) -> Any:
        """Takes out those of the keys that it has."""
        keys = of_keys(keys, self._key_dtype, convert_to_tensor)
        return raw.LookupTableRemoveV2(self.resource_handle, keys, name=name)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return (
            dict(zip(("-keys", "-values"), self.export(), strict=True)) if self._checkpoint else {}
        )

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Operation | None:
        if not self._checkpoint:
            return None
        entries = restored_tensors["-keys"], restored_tensors["-values"]
        return raw.LookupTableImportV2(self.resource_handle, *entries)


class DenseHashTable(MutableHashTable):
    """A mutable table whose keys may be vectors. Two keys are set aside and cannot be used."""

    def __init__(
        self,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        default_value: TensorLike,
        empty_key: TensorLike,
        deleted_key: TensorLike,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._reserved_keys = constant(empty_key, key_dtype), constant(deleted_key, key_dtype)
        self._initial_num_buckets = initial_num_buckets
        super().__init__(
            key_dtype, value_dtype, default_value, name, checkpoint, experimental_is_anonymous
        )

    def _create_resource(self) -> Tensor:
        # TensorFlow cannot save a loaded table again if making it captures tensors.
        keys = [k.numpy() if isinstance(k, EagerTensor) else k for k in self._reserved_keys]
        return self._make(
            "MutableDenseHashTable",
            *keys,
            value_shape=self._default_value.shape,
            initial_num_buckets=self._initial_num_buckets,
        )

    def lookup(self, keys: TensorLike, name: str | None = None) -> Tensor:  # type: ignore[override]
        """The value of each key."""
        return super().lookup(keys, None, name)

    insert_or_assign = MutableHashTable.insert
    erase = MutableHashTable.remove
