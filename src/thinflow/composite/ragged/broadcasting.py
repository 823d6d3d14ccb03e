"""Applies functions of dense tensors to the values of ragged ones, broadcasting as needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow.composite.ragged import partitions
from thinflow.composite.ragged.partitions import RowPartition, check, pick, up_to
from thinflow.composite.ragged.selection import expand_dims
from thinflow.composite.ragged.tensor import (
    convert,
    deepened,
    flat_of,
    is_ragged,
    nested,
    partitions_of,
    splits_dtype,
)
from thinflow.core import nest
from thinflow.core.registry import raw
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

_MISMATCH = "Unable to broadcast: the ragged tensors' sizes differ on axis {}."


def map_flat_values(op: Callable[..., Any], *args: TensorLike, **kwargs: object) -> Any:
    """Calls `op` with each ragged argument replaced by its flat values. All need the same rows."""
    ragged = [item for item in nest.flatten((args, kwargs)) if is_ragged(item)]
    if not ragged:
        return op(*args, **kwargs)
    first = ragged[0].with_row_splits_dtype(splits_dtype(*ragged))
    for other in ragged[1:]:
        if other.ragged_rank != first.ragged_rank:
            raise ValueError("All ragged inputs must have the same ragged_rank.")
        merge_dims(first.flat_values.shape[0], other.flat_values.shape[0])
        for own, theirs in zip(partitions_of(first), partitions_of(other), strict=True):
            own.check_equals(theirs, "All ragged inputs must have the same rows.")
    args, kwargs = nest.map_structure(flat_of, (args, kwargs))
    result = convert(op(*args, **kwargs))
    if not first.flat_values.shape[:1].is_compatible_with(result.shape[:1]):
        raise ValueError(
            f"map_flat_values needs op to keep the first size of {first.flat_values.shape}, "
            f"but it gave the shape {result.shape}."
        )
    return nested(result, partitions_of(first))


def _common(sizes: Sequence[Any], stretches: Sequence[Any], axis: int) -> Tensor:
    """The size or row lengths that all agree on, leaving out those that stretch."""
    common = sizes[0]
    for size, stretch in zip(sizes[1:], stretches[1:], strict=True):
        common = raw.SelectV2(stretch, common, size)
    for size, stretch in zip(sizes, stretches, strict=True):
        check(raw.LogicalOr(stretch, raw.Equal(size, common)), _MISMATCH.format(axis))
    return common


def _aligned(operands: list[Any]) -> tuple[list[Any], list[RowPartition]]:
    """Broadcasts tensors of one ragged rank. Follows, level by level, where each row comes from."""
    counts = [operand.nrows() for operand in operands]
    count = _common(counts, [raw.Equal(own, 1) for own in counts], 0)
    sources, levels = [raw.Minimum(up_to(count), own - 1) for own in counts], []
    for axis, own in enumerate(zip(*map(partitions_of, operands), strict=True), 1):
        widths = [level.uniform_row_length() for level in own]
        stretches = [width is not None and raw.Equal(width, 1) for width in widths]
        if all(width is not None for width in widths):
            width = _common(widths, stretches, axis)
            level = partitions.uniform(width, count, width.dtype)
        else:
            lengths = [pick(p.row_lengths(), rows) for p, rows in zip(own, sources, strict=True)]
            level = partitions.of_lengths(_common(lengths, stretches, axis))
        ids, offsets, count = level.value_rowids(), level.offsets_in_rows(), level.nvals()
        sources = [
            pick(pick(p.row_splits(), rows), ids) + raw.SelectV2(stretch, 0, offsets)
            for p, rows, stretch in zip(own, sources, stretches, strict=True)
        ]
        levels.append(level)
    return [pick(x.flat_values, rows) for x, rows in zip(operands, sources, strict=True)], levels


def _same_rows(first: Any, other: Any) -> bool:
    """Whether the two have equal rows, or else no way to broadcast."""
    pairs = list(zip(partitions_of(first), partitions_of(other), strict=True))
    if all(own.surely_equals(theirs) for own, theirs in pairs):
        return True
    known = first.shape[0] not in (None, 1) and other.shape[0] not in (None, 1)
    if not known or any(level.is_uniform() for pair in pairs for level in pair):
        return False
    for axis, (own, theirs) in enumerate(pairs, 1):
        own.check_equals(theirs, _MISMATCH.format(axis))
    return True


def broadcast(*values: Any) -> tuple[list[Any], Sequence[RowPartition]]:
    """The rows of the result, and for each value what a dense function of flat values takes."""
    ragged = [value for value in values if is_ragged(value)]
    dtype, flats = splits_dtype(*ragged), list(values)
    # Python scalars stay as they are, so that the dense function converts them its own way.
    operands = {
        index: convert(value, ragged[0].dtype)
        for index, value in enumerate(values)
        if not isinstance(value, bool | int | float | complex | str | bytes)
    }
    ranks = [operand.shape.rank for operand in operands.values() if operand.shape.rank != 0]
    if len(ranks) > 1:
        if None in ranks:
            raise ValueError("Broadcasting with a ragged tensor needs the ranks to be known.")
        depth = max(max(ranks) - value.shape.rank + value.ragged_rank for value in ragged)
        inner_rank = max(ranks) - depth - 1
    else:
        depth, inner_rank = ragged[0].ragged_rank, 0
    for index, operand in list(operands.items()):
        if not is_ragged(operand) and operand.shape.rank <= inner_rank:
            flats[index] = operands.pop(index)
            continue
        while len(ranks) > 1 and operand.shape.rank < max(ranks):
            operand = expand_dims(operand, 0)
        operands[index] = deepened(operand, depth, dtype)
    first, *others = operands.values()
    if all(_same_rows(first, other) for other in others):
        aligned, levels = [x.flat_values for x in operands.values()], list(partitions_of(first))
    else:
        aligned, levels = _aligned([first, *others])
    for index, flat in zip(operands, aligned, strict=True):
        flats[index] = flat
    return flats, levels


def elementwise(function: Callable[..., Any], *values: TensorLike) -> Any:
    """`function` of values of which some are ragged."""
    flats, levels = broadcast(*values)
    result = function(*flats)
    return nested(result, levels) if hasattr(result, "dtype") else result
