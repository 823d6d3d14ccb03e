"""Rules for tensors of positions among the rows: row numbers, row splits and sparse indices."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from thinflow.core import static
from thinflow.core.dtypes import INDICES
from thinflow.independence.facts import (
    ONE,
    Coordinates,
    Fact,
    Finding,
    OneMore,
    Pointers,
    Rows,
    Size,
    Sizes,
    Splits,
    is_shared,
    rows_like,
)
from thinflow.independence.rules import Use, rule
from thinflow.ops.array.slicing import subscript_of

_ALL, _BUT_FIRST, _BUT_LAST = slice(None, None, 1), slice(1, None, 1), slice(None, -1, 1)


def leading_rows(fact: Fact, size: Size | None = None) -> Rows:
    if not isinstance(fact, Rows) or not fact.leads(size):
        raise ValueError("The rows are not along the first axis")
    return fact


def own_pointers(fact: Fact) -> Pointers:
    """The pointers in a vector or in sparse indices, no two rows of which meet."""
    pointers = fact.pointers if isinstance(fact, Coordinates) else fact
    if not isinstance(pointers, Pointers) or pointers.shares:
        raise ValueError("They are not pointers")
    return pointers


def whole_splits(fact: Fact) -> Splits:
    if not isinstance(fact, Splits) or fact.part != "all":
        raise ValueError("They are not row splits")
    return fact


@rule("Where")
def _where(use: Use) -> Fact:
    return Coordinates(Pointers(use.inputs[0].true_count, leading_rows(use.facts[0]).size))


@rule("Unique")
def _unique(use: Use) -> Sequence[Fact]:
    """The distinct values pass for rows, since nothing but these pointers leads back from them."""
    count = Size.count()
    return Rows(0, (count,)), Pointers(leading_rows(use.facts[0]).size, count, shares=True)


@rule("Range")
def _row_numbers(use: Use) -> Fact | None:
    start, limit, step = (each.scalar for each in use.inputs)
    if (start, step) == (Size(0), ONE) and isinstance(limit, Size) and limit.counts == 1:
        return Pointers(limit, limit, covers=True)
    return None


@rule("Pack")
def _paired_with_pointers(use: Use) -> Fact | None:
    pointers, *places = use.facts
    if not isinstance(pointers, Pointers) or use.node.attrs["axis"] not in (1, -1):
        return None
    return (
        Coordinates(pointers) if all(leading_rows(each, pointers.size) for each in places) else None
    )


@rule("Reshape", "Squeeze")
def _only_column(use: Use) -> Fact | None:
    fact, shapes = use.facts[0], (use.node.inputs[0].shape, use.node.outputs[0].shape)
    is_column = isinstance(fact, Coordinates) and shapes[0][1:] == [1] and shapes[1].rank == 1
    return fact.pointers if is_column else None  # type: ignore[attr-defined]


@rule("ZerosLike", "OnesLike")
def _like_pointers(use: Use) -> Fact | None:
    fact = use.facts[0]
    return Rows(0, (fact.size,)) if isinstance(fact, Pointers) else None


@rule("StridedSlice")
def _part(use: Use) -> Fact | None:
    fact, key = use.facts[0], subscript_of(use.node)
    if isinstance(fact, Splits) and key == (-1, ...):
        return Sizes(np.array(whole_splits(fact).items))
    if isinstance(fact, Splits) and key in ((_BUT_LAST, ...), (_BUT_FIRST, ...)):
        return dataclasses.replace(
            whole_splits(fact), part="starts" if _BUT_LAST in key else "limits"
        )
    if not isinstance(fact, Coordinates) or len(key) != 3 or key[0] != _ALL:
        return None
    width = use.node.inputs[0].shape[1]
    if key[1] == 0:
        return fact.pointers
    if type(key[1]) is int and key[1] > 0:
        return Rows(0, (fact.pointers.size,))
    return fact if key[1] == _BUT_LAST and width and width > 1 else None


@rule("StridedSlice")
def _row_of_each_value(use: Use) -> Fact | None:
    """`RowPartition.value_rowids` counts the rows that have ended before each value."""
    ones, limits, count = _made_by(use.inputs[0], "Cumsum", "UnsortedSegmentSum")
    fact, summing = limits.fact, use.node.inputs[0].op
    if (
        not isinstance(fact, Splits)
        or fact.part != "limits"
        or summing.exclusive
        or summing.reverse
    ):
        return None
    counts = _made_by(ones, "OnesLike")[0] is limits and count.scalar == OneMore(fact.items)
    usual = counts and subscript_of(use.node) == (_BUT_LAST, ...)
    return Pointers(fact.items, fact.rows) if usual else None


@rule("Mul", "Sum")
def _flat_pointers(use: Use) -> Fact | None:
    """The sum of each index times its stride, where there is only the index of the row."""
    fact = use.facts[0]
    if not isinstance(fact, Coordinates) or use.node.inputs[0].shape[1] != 1:
        return None
    if use.inputs[1].scalar != ONE or use.node.attrs.get("keep_dims"):
        return None
    return (
        fact.pointers
        if use.node.type == "Sum"
        else fact
        if use.node.outputs[0].shape.rank == 2
        else None
    )


@rule("Sub")
def _lengths(use: Use) -> Fact | None:
    match use.facts:
        case Splits(rows, items, "limits"), starts if starts == Splits(rows, items, "starts"):
            return Rows(0, (rows,), total=items)
    return None


def _chosen(finding: Finding) -> Finding:
    """The tensor itself, behind any addition of zero or choice that is known beforehand."""
    op, inputs = finding.tensor.op.type, finding.made_from
    if inputs and op == "AddV2" and inputs[1].scalar == Size(0):
        return _chosen(inputs[0])
    choice = static.constant_value(inputs[0].tensor) if inputs and op == "SelectV2" else None
    return finding if choice is None or choice.size != 1 else _chosen(inputs[1 if choice else 2])


def _is_natural(finding: Finding) -> bool:
    finding = _chosen(finding)
    if finding.made_from and finding.tensor.op.type == "Maximum":
        return any(map(_is_natural, finding.made_from))
    return (
        isinstance(finding.scalar, Size) and not finding.scalar.names and finding.scalar.factor >= 0
    )


def _is_within(finding: Finding, lengths: Rows) -> bool:
    """Whether it is from zero to the length of each row."""
    finding = _chosen(finding)
    if finding.made_from and finding.tensor.op.type == "Minimum":
        return _is_natural(finding.made_from[0]) and _chosen(finding.made_from[1]).fact == lengths
    return finding.scalar == Size(0) or finding.fact == lengths


@rule("AddV2", "Minimum")
def _place_in_each_row(use: Use) -> Fact | None:
    match use.node.type, *use.facts:
        case "AddV2", Splits(rows, items, "starts"), _:
            if not use.shared(1) or use.node.inputs[1].shape != []:
                leading_rows(use.facts[1], rows)
            if _is_within(use.inputs[1], Rows(0, (rows,), total=items)):
                return Splits(rows, items, "within")
            return Splits(rows, items, "past the start") if _is_natural(use.inputs[1]) else None
        case "Minimum", Splits(rows, items, "past the start"), Splits() as limits:
            return (
                Splits(rows, items, "within") if limits == Splits(rows, items, "limits") else None
            )
    return None


@rule("Cumsum")
def _limits(use: Use) -> Fact | None:
    lengths = leading_rows(use.facts[0])
    if lengths.total is None or use.node.attrs["reverse"]:
        return None
    return Splits(lengths.size, lengths.total, "starts" if use.node.exclusive else "limits")


@rule("ConcatV2")
def _splits_from_limits(use: Use) -> Fact | None:
    match use.facts:
        case _, Splits(rows, items, "limits"), _ if use.inputs[0].scalar == Size(0):
            return Splits(rows, items)
    return None


@rule("RaggedRange")
def _positions(use: Use) -> Sequence[Fact] | None:
    """Ranges that start where each row does, and go no further, point into those rows."""
    first, last, count = *use.facts[:2], Size.count()
    if isinstance(first, Splits) and isinstance(last, Splits):
        inside = {first.part, last.part} <= {"starts", "limits", "within"}
        same = (first.rows, first.items) == (last.rows, last.items) and use.inputs[2].scalar == ONE
        return (
            (Splits(first.rows, count), Pointers(count, first.items)) if inside and same else None
        )
    sizes = {leading_rows(fact).size for fact in use.facts if not is_shared(fact)}
    if len(sizes) != 1 or any(
        is_shared(each.fact) and each.tensor.shape != [] for each in use.inputs
    ):
        return None
    return Splits(sizes.pop(), count), Rows(0, (count,))


@rule("GatherV2", "Gather", "GatherNd")
def _followed(use: Use) -> Fact | None:
    source, indices = use.facts[:2]
    if use.node.type == "GatherNd":
        pointers, width = own_pointers(indices), use.node.inputs[1].shape[-1]
        if not isinstance(indices, Coordinates) or width is None:
            return None
        return Rows(0, (pointers.size, *leading_rows(source, pointers.into).dims[width:]))
    on_first = use.node.type == "Gather" or (use.inputs[2].scalar, use.node.batch_dims) == (
        Size(0),
        0,
    )
    if not isinstance(indices, Pointers) or not on_first:
        return None
    if isinstance(source, Rows):
        return rows_like(leading_rows(source, indices.into), indices.size)
    inner = own_pointers(source)
    if inner.size != indices.into or indices.shares:
        return None
    pointers = Pointers(indices.size, inner.into)
    return Coordinates(pointers) if isinstance(source, Coordinates) else pointers


def _casts_an_index(finding: Finding) -> bool:
    types = {each.tensor.dtype for each in (finding, *finding.made_from)}
    return bool(finding.made_from) and finding.tensor.op.type == "Cast" and types <= INDICES


def _made_by(finding: Finding, *ops: str) -> Sequence[Finding]:
    """The inputs of the last of a chain of ops, each of which gave the first input of the next."""
    inputs: Sequence[Finding] = [finding]
    for op in ops:
        while _casts_an_index(inputs[0]):
            inputs = inputs[0].made_from
        if not inputs[0].made_from or inputs[0].tensor.op.type != op:
            raise ValueError("It was made in another way")
        inputs = inputs[0].made_from
    return inputs


@rule("GatherV2")
def _repeated(use: Use) -> Fact | None:
    """TensorFlow's `repeat` tiles to the longest row, and masks. Its ragged reductions use it."""
    column, multiples = _made_by(use.inputs[0], "Reshape", "Tile")
    steps, lengths_column = _made_by(use.inputs[1], "Squeeze", "Where", "Reshape", "Less")
    (data, _), (lengths, _) = (_made_by(each, "ExpandDims") for each in (column, lengths_column))
    (once, width), (start, limit, step) = _made_by(multiples, "Pack"), _made_by(steps, "Range")
    longest = _made_by(_made_by(width, "Maximum")[1], "Max")[0]
    (size,) = leading_rows(lengths.fact).dims
    numbers = [each.scalar for each in (once, start, step)]
    columns = all(each.tensor.shape[1:] == [1] for each in (column, lengths_column))
    flat = [each.shape.rank for each in (*use.node.inputs[:2], *use.node.outputs)] == [1, 1, 1]
    if not (
        columns
        and flat
        and limit is width
        and longest is lengths
        and numbers == [ONE, Size(0), ONE]
    ):
        return None
    count = leading_rows(lengths.fact).total or Size.count()
    if isinstance(data.fact, Pointers) and own_pointers(data.fact).size == size:
        return Pointers(count, data.fact.into)
    return rows_like(leading_rows(data.fact, size), count)
