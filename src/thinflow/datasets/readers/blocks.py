"""Blocks: several elements held as a column for each component, which move in a few NumPy calls."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from thinflow.compiler.cpu.buffers import allocate
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.types import Array
from thinflow.ops.common import rows

Element: TypeAlias = Sequence[Array]
Column: TypeAlias = Array | list[Array]
"""One component of each element: stacked along a new first axis, or else loose in a list."""
Block: TypeAlias = Sequence[Column]
"""One or more elements."""

# The system would map and clear new pages for each batch of this size.
_POOLED_FROM_BYTES = 4 << 20
LARGE_BYTES = 1 << 15
"""Above this, copying an element into a stack costs more than the calls that it saves."""


def length(block: Block) -> int:
    return len(block[0])


def item(column: Column, index: int) -> Array:
    if type(column) is np.ndarray:
        return column[index, ...]
    if isinstance(column, list):
        return column[index]
    return (np.asarray(column) if column.ndim == 1 else column)[index, ...]


def row(block: Block, index: int) -> Element:
    return [item(column, index) for column in block]


def loose(column: Column) -> list[Array]:
    return column if isinstance(column, list) else [item(column, i) for i in range(len(column))]


def elements_of(block: Block) -> list[Element]:
    return list(zip(*map(loose, block), strict=True))


def of_elements(elements: Sequence[Element]) -> Block:
    """The block of some elements, none of which is copied."""
    return list(map(list, zip(*elements, strict=True)))


def part(block: Block, span: slice) -> Block:
    return [column[span] for column in block]


def pick(block: Block, places: Array) -> Block:
    return [
        [column[place] for place in places.tolist()]
        if isinstance(column, list)
        else column.take(places, axis=0)
        for column in block
    ]


def merged(blocks: Sequence[Block]) -> Block:
    """One block of the elements of several, whatever their shapes."""
    return blocks[0] if len(blocks) == 1 else list(map(_merged, zip(*blocks, strict=True)))


def _merged(columns: Sequence[Column]) -> Column:
    if not all(isinstance(column, list) for column in columns):
        columns = list(map(stacked_if_small, columns))
        shapes = {None if isinstance(each, list) else each.shape[1:] for each in columns}
        if len(shapes) == 1 and None not in shapes:
            return np.concatenate(columns)
    return list(itertools.chain.from_iterable(map(loose, columns)))


def is_constant(column: Column) -> bool:
    """Whether it is one array over and over, as a repeated `from_tensors` gives."""
    if not isinstance(column, list) or len(column) < 2 or column[0] is not column[-1]:
        return False
    return len(set(map(id, column))) == 1


def _stack(parts: list[Array]) -> Array:
    """`ValueError` if the shapes differ."""
    first = parts[0]
    if not first.dtype.hasobject:
        if first.nbytes * len(parts) < _POOLED_FROM_BYTES:
            return np.array(parts)
        return np.stack(parts, out=allocate((len(parts), *first.shape), first.dtype))
    if not any(each.ndim for each in parts):
        return rows.objects([each[()] for each in parts])
    return np.stack(parts)


def stacked_if_small(column: Column) -> Column:
    """It stays loose if its items are large, or differ in shape."""
    if not isinstance(column, list) or column[0].nbytes > LARGE_BYTES:
        return column
    shape = column[0].shape
    return _stack(column) if all(each.shape == shape for each in column) else column


def stacked(block: Block) -> Element:
    """The batch of a block's elements, whose shapes have to agree."""
    try:
        return [_stack(column) if isinstance(column, list) else column for column in block]
    except ValueError:
        raise _uneven(elements_of(block)) from None


def _uneven(elements: Sequence[Element]) -> Exception:
    index, component, first, other = next(
        (index, component, list(first.shape), list(other.shape))
        for index, element in enumerate(elements)
        for component, (first, other) in enumerate(zip(elements[0], element, strict=True))
        if first.shape != other.shape
    )
    return InvalidArgumentError.of(
        f"Cannot batch tensors with different shapes in component {component}. First element had "
        f"shape {first} and element {index} had shape {other}. Use padded_batch or ragged_batch."
    )


def end_to_end(parts: list[Array]) -> tuple[Array, Array]:
    """Arrays joined along their first axis, and the splits between them."""
    return np.concatenate(parts), rows.splits_of(list(map(len, parts)))


def cut(values: Array, splits: Array) -> list[Array]:
    """Undoes `end_to_end`."""
    # Short runs of strings are objects anyway, and are made faster all at once.
    values = values if len(values) > 64 * len(splits) else np.asarray(values)
    return [values[start:end] for start, end in itertools.pairwise(splits.tolist())]


def column_of(values: Array, splits: Array) -> Column:
    """The same, but stacked if all have one length."""
    count, size = len(splits) - 1, int(splits[1])
    if (np.diff(splits) == size).all():
        return values.reshape(count, size, *values.shape[1:])
    return cut(values, splits)


def bytes_in(value: object) -> int:
    """About how much memory an array, an element or a block holds, going by a few of its parts."""
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, list | tuple):
        if len(value) > 2 and value[0] is value[1] is value[-1]:
            return 8 * len(value)
        sample = value[:: len(value) // 16 + 1]
        return sum(map(bytes_in, sample)) * len(value) // max(len(sample), 1)
    size = getattr(value, "nbytes", 0)
    if hasattr(type(value), "total_size"):
        return size + value.total_size()  # type: ignore[attr-defined]
    if isinstance(value, np.ndarray) and value.dtype.hasobject and value.size:
        sample = value.flat[:: value.size // 16 + 1].tolist()
        return size + bytes_in(sample) * value.size // len(sample)
    return size
