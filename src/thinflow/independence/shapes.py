"""Rules for arithmetic on shapes, and for ops that are given the number of rows in a shape."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from thinflow.core import dtypes, static
from thinflow.independence.facts import (
    ONE,
    OPEN,
    SHARED,
    AtLeast,
    Coordinates,
    Entry,
    Every,
    Fact,
    Finding,
    Mixed,
    OneMore,
    Pointers,
    Rows,
    Shared,
    Size,
    Sizes,
    Splits,
    is_shared,
    is_steady,
    product,
    sizes_of,
)
from thinflow.independence.rules import Use, rule, static_dims
from thinflow.ops.common import axes as free


def _shape_of(finding: Finding) -> list[Entry]:
    match finding.fact:
        case Rows(dims=dims):
            return list(dims)
        case Pointers(size=size):
            return [size]
        case Coordinates(pointers):
            return [pointers.size, *static_dims(finding.tensor)[1:]]
        case Splits(rows, part=part):
            return [OneMore(rows) if part == "all" else rows]
    raise ValueError("The shape has nothing to do with the rows")


@rule("Shape", "ShapeN")
def _shape(use: Use) -> Sequence[Fact]:
    return [SHARED if is_shared(each.fact) else sizes_of(_shape_of(each)) for each in use.inputs]


@rule("Size")
def _size(use: Use) -> Fact:
    return Sizes(np.array(_product(_shape_of(use.inputs[0]))))


@rule("Rank")
def _rank(use: Use) -> Fact:
    _shape_of(use.inputs[0])
    return SHARED


def _product(entries: Sequence[Entry]) -> Entry:
    sizes = [entry for entry in entries if isinstance(entry, Size)]
    return entries[0] if len(entries) == 1 else product(sizes) if sizes == list(entries) else None


def _entries(finding: Finding) -> np.ndarray:
    if finding.entries is None:
        raise ValueError("It is not a small tensor of sizes")
    return finding.entries


def _require_sizes(use: Use) -> None:
    if not any(isinstance(fact, Sizes) for fact in use.facts):
        raise ValueError("No input is a shape")


def whole_sizes(finding: Finding) -> list[Size]:
    """The entries of a shape vector, each of which has to be known as a `Size`."""
    entries = _entries(finding).ravel().tolist()
    if not all(isinstance(entry, Size) for entry in entries):
        raise ValueError("A size depends on the batch")
    return entries


@rule("rearranges", "PadV2")
def _rearranged_sizes(use: Use) -> Sequence[Fact] | None:
    """The op itself shows where the entries go, when it is given their numbers."""
    _require_sizes(use)
    node, arrays = use.node, []
    entries: list[Entry] = []
    for argument, each in zip(node.op_def.arguments_of(node.attrs), use.inputs, strict=True):
        if argument.type_attr in ("T", "Tparams"):
            own = _entries(each)
            numbers = np.arange(own.size, dtype=each.tensor.dtype.numpy) + len(entries)
            arrays.append(numbers.reshape(own.shape))
            entries += own.ravel().tolist()
        else:
            arrays.append(static.constant_value(each.tensor))
    if any(array is None for array in arrays) or node.type in ("Tile", "BroadcastTo"):
        return None
    table = sizes_of(entries).entries
    return [Sizes(np.asarray(table[moved])) for moved in node.op_def.run_kernel(arrays, node.attrs)]


@rule("Cast")
def _cast_sizes(use: Use) -> Fact | None:
    keeps = isinstance(use.facts[0], Sizes | Pointers | Coordinates | Splits | Rows)
    return use.facts[0] if keeps and use.node.outputs[0].dtype in dtypes.INDICES else None


@rule("Prod")
def _product_of_sizes(use: Use) -> Fact | None:
    _require_sizes(use)
    entries = _entries(use.inputs[0])
    if entries.ndim != 1 or len(free.known(use.node.inputs[1])) != 1:
        return None
    return Sizes(np.full(use.node.outputs[0].shape.as_list(), _product(entries.tolist())))


@rule("Cumprod")
def _strides(use: Use) -> Fact | None:
    _require_sizes(use)
    return sizes_of([ONE]) if use.node.inputs[0].shape == [1] and use.node.exclusive else None


def _combined(op: str, first: Entry, second: Entry) -> Entry:
    match op, first, second:
        case "Mul", Size(), Size():
            return first * second
        case "FloorDiv", Size(), Size() if first.over(second):
            return first.over(second)
        case ("Sub", OneMore(size), Size(1, ())) | ("AddV2" | "Sub", Size() as size, Size(0, ())):
            return size
        case "AddV2", Size() as size, Size(1, ()) if size.counts:
            return OneMore(size)
        case "Maximum" | "Minimum", _, _ if first == second:
            return first
        case _ if is_steady(first) and is_steady(second):
            return Size.unknown()
        case ("Maximum", Size() as size, _) | ("Maximum", _, Size() as size):
            return AtLeast(size)
        case ("Minimum", AtLeast(size), other) | ("Minimum", other, AtLeast(size)) if other == size:
            return size
    return None


@rule("Mul", "FloorDiv", "Sub", "AddV2", "Maximum", "Minimum")
def _arithmetic(use: Use) -> Fact | None:
    # A count that is clamped from both sides, as `bincount` does, is known whatever it came from.
    clamps = use.node.type == "Maximum" and use.node.outputs[0].shape.rank == 0
    if not (clamps and any(isinstance(fact, Mixed) for fact in use.facts)):
        _require_sizes(use)
    if not all(isinstance(fact, Sizes | Shared | Mixed) for fact in use.facts):
        return None
    pairs = np.broadcast(*map(_entries, use.inputs))
    sizes = [_combined(use.node.type, *pair) for pair in pairs]
    return Sizes(sizes_of(sizes).entries.reshape(pairs.shape))


@rule("Equal", "NotEqual")
def _compared_sizes(use: Use) -> Fact | None:
    _require_sizes(use)
    pairs = np.broadcast(*map(_entries, use.inputs))
    steady = (
        (is_steady(first) and is_steady(second)) or (isinstance(first, Size) and first == second)
        for first, second in pairs
    )
    return SHARED if all(steady) else None


@rule("BroadcastArgs")
def _broadcast_sizes(use: Use) -> Fact:
    _require_sizes(use)
    shorter, longer = sorted(map(whole_sizes, use.inputs), key=len)
    pairs = zip([ONE] * (len(longer) - len(shorter)) + shorter, longer, strict=True)
    return sizes_of(
        b if a == ONE else a if b == ONE else _combined("Maximum", a, b) for a, b in pairs
    )


def _counting_axis(dims: Sequence[Size]) -> int:
    if product(dims).counts != 1:
        raise ValueError("The number of rows is not in exactly one size")
    return next(axis for axis, size in enumerate(dims) if size.counts)


@rule("Reshape")
def _reshape(use: Use) -> Fact | None:
    rows, dims = use.facts[0], whole_sizes(use.inputs[1])
    if isinstance(rows, Pointers) and dims in ([OPEN], [rows.size]):
        return rows
    if not isinstance(rows, Rows):
        return None
    if OPEN in dims:
        rest = product(size for size in dims if size != OPEN)
        left = product(rows.dims).over(rest)
        # If the size that holds the rows need not be whole, two rows could share a position.
        if left is None and not rest.counts:
            return None
        dims[dims.index(OPEN)] = left or Size.unknown()
    axis = _counting_axis(dims)
    outer = (product(rows.dims[: rows.axis]) * rows.outer).over(product(dims[:axis]))
    same_count = dims[axis].names[0] == rows.size.names[0]
    if outer is None or not same_count or not dims[axis].over(outer):
        return None
    return rows if tuple(dims) == rows.dims else Rows(axis, tuple(dims), outer)


@rule("Fill", "Empty")
def _fill(use: Use) -> Fact | None:
    dims = whole_sizes(use.inputs[0])
    return (
        Rows(_counting_axis(dims), tuple(dims)) if use.shared(*range(1, len(use.inputs))) else None
    )


@rule("BroadcastTo")
def _broadcast_to(use: Use) -> Fact | None:
    fact, dims = use.facts[0], tuple(whole_sizes(use.inputs[1]))
    axis = _counting_axis(dims)
    own = axis - len(dims) + free.rank_of(use.node.inputs[0])
    if isinstance(fact, Rows) and fact.dims == dims:
        return fact
    if isinstance(fact, Rows):
        return Rows(axis, dims, fact.outer) if (own, dims[axis]) == (fact.axis, fact.size) else None
    repeated = own < 0 or use.node.inputs[0].shape[own] == 1
    return Rows(axis, dims) if repeated and use.shared(0) else None


@rule("Tile")
def _tile(use: Use) -> Fact | None:
    fact, multiples = use.facts[0], whole_sizes(use.inputs[1])
    if not isinstance(fact, Rows) and not use.shared(0):
        return None
    own = fact.dims if isinstance(fact, Rows) else static_dims(use.node.inputs[0])
    dims = tuple(size * times for size, times in zip(own, multiples, strict=True))
    axis = _counting_axis(dims)
    return Rows(axis, dims, fact.outer * multiples[axis] if isinstance(fact, Rows) else ONE)


@rule("Slice")
def _slice(use: Use) -> Fact | None:
    """All the rows are taken, by their number."""
    rows, starts, sizes = use.facts[0], *map(whole_sizes, use.inputs[1:])
    if not isinstance(rows, Rows) or product(starts).counts or _counting_axis(sizes) != rows.axis:
        return None
    if (starts[rows.axis], sizes[rows.axis]) != (Size(0), rows.size):
        return None
    dims = list(static_dims(use.node.outputs[0]))
    dims[rows.axis] = rows.size
    return Rows(rows.axis, tuple(dims), rows.outer)


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def _transposed_convolution(use: Use) -> Fact | None:
    rows, dims = use.facts[2], tuple(whole_sizes(use.inputs[0]))
    if isinstance(rows, Rows) and use.shared(1) and _counting_axis(dims) == rows.axis == 0:
        return Rows(0, dims, rows.outer) if dims[0] == rows.size else None
    return None


@rule("SpaceToBatchND", "BatchToSpaceND")
def _blocks_in_the_batch(use: Use) -> Fact | None:
    """Dilated convolutions move places within a block to the outside of the batch axis."""
    rows, block = use.facts[0], product(whole_sizes(use.inputs[1]))
    if not isinstance(rows, Rows) or rows.axis or not use.shared(1, 2):
        return None
    if use.node.type == "SpaceToBatchND":
        return dataclasses.replace(use.rows(rows.size * block), outer=rows.outer * block)
    size, outer = rows.size.over(block), rows.outer.over(block)
    return dataclasses.replace(use.rows(size), outer=outer) if size and outer else None


@rule("All")
def _all_rows(use: Use) -> Fact | None:
    fact, axes = use.facts[0], free.known(use.node.inputs[1])
    if isinstance(fact, Rows) and fact.axis in [axis % len(fact.dims) for axis in axes]:
        return Every()
    return fact if isinstance(fact, Every) else None


@rule("LogicalAnd", "Reshape", "Squeeze")
def _conjunction(use: Use) -> Fact | None:
    others = [fact for fact in use.facts if not is_shared(fact)]
    return others[0] if others and all(isinstance(fact, Every) for fact in others) else None
