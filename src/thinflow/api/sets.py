"""`tf.sets`: the last axis of a dense or sparse tensor as a set of integers or strings."""

from __future__ import annotations

from typing import Any

from thinflow.api._publishing import publish as _publish
from thinflow.composite.sparse import SparseTensor, as_sparse, is_sparse
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import INTEGERS, STRING
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

__all__ = ["difference", "intersection", "size", "union"]


def _members(value: TensorLike) -> SparseTensor | Tensor:
    value = as_sparse(value) if is_sparse(value) else convert_to_tensor(value)
    if value.dtype not in INTEGERS | STRING:
        raise TypeError(f"A set holds integers or strings, not {value.dtype.name}.")
    return value


def _combine(a: Any, b: Any, operation: str, validate: bool) -> SparseTensor:
    a, b = _members(a), _members(b)
    if a.dtype != b.dtype:
        raise TypeError(f"The sets must have one dtype, not {a.dtype.name} and {b.dtype.name}.")
    attrs = {"set_operation": operation, "validate_indices": validate}
    if not is_sparse(a):
        if is_sparse(b):
            return SparseTensor(*raw.DenseToSparseSetOperation(a, *b.parts, **attrs))
        return SparseTensor(*raw.DenseToDenseSetOperation(a, b, **attrs))
    if is_sparse(b):
        return SparseTensor(*raw.SparseToSparseSetOperation(*a.parts, *b.parts, **attrs))
    return _combine(b, a, {"a-b": "b-a", "b-a": "a-b"}.get(operation, operation), validate)


def intersection(a: TensorLike, b: TensorLike, validate_indices: bool = True) -> SparseTensor:
    """What both sets hold, sorted."""
    return _combine(a, b, "intersection", validate_indices)


def union(a: TensorLike, b: TensorLike, validate_indices: bool = True) -> SparseTensor:
    """What either set holds, sorted."""
    return _combine(a, b, "union", validate_indices)


def difference(
    a: TensorLike, b: TensorLike, aminusb: bool = True, validate_indices: bool = True
) -> SparseTensor:
    """What only `a` holds, or with `aminusb=False` what only `b` holds, sorted."""
    return _combine(a, b, "a-b" if aminusb else "b-a", validate_indices)


def size(a: SparseTensor, validate_indices: bool = True) -> Any:
    """The number of distinct values in each set of a sparse tensor."""
    return raw.SetSize(*as_sparse(_members(a)).parts, validate_indices=validate_indices)


_publish(globals())
