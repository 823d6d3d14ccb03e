"""Makes ragged tensors out of nested Python lists."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from thinflow.composite.ragged.partitions import RowPartition
from thinflow.composite.ragged.tensor import is_ragged, nested
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike
from thinflow.ops.common import rows
from thinflow.ops.functions import array as arrays


def _is_row(item: object) -> bool:
    return isinstance(item, list | tuple) or (
        isinstance(item, np.ndarray | Tensor) and item.ndim != 0
    )


def _depth(pylist: Any) -> tuple[int, bool]:
    """How deep the lists go, and whether there are values at that depth."""
    level, depth = [pylist], 0
    while level:
        # The type decides, except for arrays, so that long lists of numbers cost little.
        samples = list({type(item): item for item in level}.values())
        if any(isinstance(item, np.ndarray | Tensor) for item in samples):
            samples = level
        kinds = set(map(_is_row, samples))
        if kinds == {False}:
            return depth, True
        if len(kinds) > 1:
            raise ValueError("all scalar values must have the same nesting depth")
        if all(isinstance(item, np.ndarray) and item.dtype != object for item in samples):
            ranks = {item.ndim for item in samples if item.size}
            if len(ranks) == 1:
                return depth + ranks.pop(), True
        level, depth = list(itertools.chain.from_iterable(level)), depth + 1
    return depth, False


def _joined(level: list[Any]) -> Any:
    if level and all(isinstance(row, np.ndarray) and row.dtype.kind in "biufc" for row in level):
        filled = [row for row in level if len(row)] or level[:1]
        if len({row.shape[1:] for row in filled}) == 1:
            return np.concatenate(filled)
    return list(itertools.chain.from_iterable(level))


def constant(
    pylist: Any,
    dtype: DTypeLike | None = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """A ragged tensor from nested lists. Axes past `ragged_rank` are dense, of `inner_shape`."""
    if is_ragged(pylist):
        raise TypeError("pylist may not be a RaggedTensor.")
    depth, has_values = _depth(pylist)
    if ragged_rank is None:
        ragged_rank = max(int(depth > 1 and not has_values), depth - 1 - len(inner_shape or ()))
    if ragged_rank < 0 or (has_values and ragged_rank >= max(depth, 1)):
        raise ValueError(f"ragged_rank={ragged_rank} does not fit lists that are {depth} deep.")
    values, levels = pylist, []
    for _ in range(ragged_rank):
        splits = rows.splits_of(list(map(len, values)), as_dtype(row_splits_dtype).numpy)
        levels.append(RowPartition.from_row_splits(splits, False))
        values = _joined(list(values))
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    if (
        ragged_rank
        and dtype is None
        and isinstance(values, np.ndarray)
        and values.dtype.kind in "iu"
    ):
        # As for a list of NumPy integers, the dtype is int32 unless the values need more.
        dtype = dtypes.int32 if (values.astype(np.int32) == values).all() else dtypes.int64
    flat = convert_to_tensor(values, dtype, name=name)
    if inner_shape is not None and ragged_rank:
        if flat.shape[0] and flat.shape[1:] != tuple(inner_shape):
            raise ValueError(f"The values have the shape {flat.shape[1:]}, not {inner_shape}.")
        flat = arrays.reshape(flat, [flat.shape[0], *inner_shape])
    return nested(flat, levels)
