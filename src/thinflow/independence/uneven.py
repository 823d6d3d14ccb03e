"""Rules for ops on ragged and sparse values, whose rows differ in how many entries they have."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from thinflow.independence.facts import (
    ONE,
    OPEN,
    Coordinates,
    Entry,
    Fact,
    Finding,
    Pointers,
    Rows,
    Size,
    Splits,
    is_shared,
    is_steady,
    rows_like,
    sizes_of,
)
from thinflow.independence.positions import leading_rows, own_pointers, whole_splits
from thinflow.independence.rules import Use, rule


def _sizes_after(finding: Finding, first: Size) -> list[Entry]:
    """The entries of a dense shape after its first, which has to be this one."""
    entries = [] if finding.entries is None else finding.entries.ravel().tolist()
    if entries[:1] != [first]:
        raise ValueError("The shape is not that of these rows")
    return entries[1:]


def _values(finding: Finding, size: Size) -> None:
    """Raises unless there is a value for each of `size` entries, one for all, or none."""
    if not (is_shared(finding.fact) and finding.tensor.shape in ([], [0])):
        leading_rows(finding.fact, size)


def _sparse_rows(rows: Size) -> list[Fact]:
    """The parts of a sparse matrix that is as wide as its longest row."""
    count = Size.count()
    return [Coordinates(Pointers(count, rows)), Rows(0, (count,)), sizes_of([rows, None])]


@rule("StringSplit", "StringSplitV2")
def _split(use: Use) -> Sequence[Fact] | None:
    return _sparse_rows(leading_rows(use.facts[0]).size) if use.shared(1) else None


@rule("UnicodeDecode", "UnicodeDecodeWithOffsets")
def _decode(use: Use) -> Sequence[Fact] | None:
    (rows,), count = leading_rows(use.facts[0]).dims, Size.count()
    return [Splits(rows, count), *[Rows(0, (count,))] * (len(use.node.outputs) - 1)]


@rule("UnicodeEncode")
def _encode(use: Use) -> Fact:
    splits = whole_splits(use.facts[1])
    leading_rows(use.facts[0], splits.items)
    return Rows(0, (splits.rows,))


@rule("StringNGrams")
def _ngrams(use: Use) -> Sequence[Fact]:
    splits, count = whole_splits(use.facts[1]), Size.count()
    leading_rows(use.facts[0], splits.items)
    return Rows(0, (count,)), Splits(splits.rows, count)


@rule("ParseExample", "ParseExampleV2")
def _parse(use: Use) -> Sequence[Fact] | None:
    (rows,), attrs = leading_rows(use.facts[0]).dims, use.node.attrs
    if not use.shared(*range(1, len(use.inputs))) or use.node.inputs[1].shape != [0]:
        return None
    sparse = [_sparse_rows(rows) for _ in attrs["sparse_types"]]
    dense = [
        Rows(0, (rows, *map(Size, shape))) if shape.is_fully_defined() else use.mixed()
        for shape in attrs["dense_shapes"]
    ]
    counts = [Size.count() for _ in attrs.get("ragged_value_types", ())]
    return [
        *(parts[index] for index in range(3) for parts in sparse),
        *dense,
        *(Rows(0, (count,)) for count in counts),
        *(Splits(rows, count) for count in counts),
    ]


_REDUCTIONS = ("Sum", "Max", "Min", "Prod")


@rule(*(f"UnsortedSegment{kind}" for kind in (*_REDUCTIONS, "Join")))
@rule(*(f"Segment{kind}{version}" for kind in (*_REDUCTIONS, "Mean") for version in ("", "V2")))
def _segments(use: Use) -> Fact:
    ids = _segment_ids(use, 1)
    result = rows_like(leading_rows(use.facts[0], ids.size), ids.into)
    counted = use.node.type.endswith("Sum") and use.node.inputs[0].op.type == "OnesLike"
    return (
        dataclasses.replace(result, total=ids.size) if counted and len(result.dims) == 1 else result
    )


def _segment_ids(use: Use, index: int) -> Pointers:
    """Without a number of segments, the last rows would be lost if they were empty."""
    ids, count = own_pointers(use.facts[index]), use.inputs[index + 1 :]
    if not isinstance(use.facts[index], Pointers) or not (
        count[0].scalar == ids.into if count else ids.covers
    ):
        raise ValueError("There is not one segment for each row")
    return ids


@rule(*(f"SparseSegment{k}{n}" for k in ("Sum", "Mean", "SqrtN") for n in ("", "WithNumSegments")))
def _sparse_segments(use: Use) -> Fact | None:
    table, picks, ids = *use.facts[:2], _segment_ids(use, 2)
    if isinstance(picks, Pointers) and picks.size == ids.size:
        return rows_like(leading_rows(table, picks.into), ids.into)
    return use.rows(ids.into) if use.shared(0) and leading_rows(picks, ids.size) else None


@rule("Bincount", "DenseBincount")
def _bincount(use: Use) -> Fact | None:
    fact = use.facts[0]
    if isinstance(fact, Rows) and len(fact.dims) == 2 and use.node.type == "DenseBincount":
        _values(use.inputs[2], fact.size)
        return use.rows(leading_rows(fact).size) if use.shared(1) else None
    ids = own_pointers(fact)
    _values(use.inputs[2], ids.size)
    if not isinstance(fact, Pointers) or use.inputs[1].scalar != ids.into:
        return None
    plain = use.node.inputs[2].shape == [0] and not use.node.attrs.get("binary_output")
    return Rows(0, (ids.into,), total=ids.size if plain else None)


@rule("RaggedBincount")
def _ragged_bincount(use: Use) -> Fact | None:
    splits = whole_splits(use.facts[0])
    _values(use.inputs[1], splits.items)
    _values(use.inputs[3], splits.items)
    return use.rows(splits.rows) if use.shared(2) else None


@rule("SparseBincount")
def _sparse_bincount(use: Use) -> Fact | None:
    ids = own_pointers(use.facts[0])
    _values(use.inputs[1], ids.size)
    _values(use.inputs[4], ids.size)
    is_matrix = len(_sizes_after(use.inputs[2], ids.into)) == 1
    return Rows(0, (ids.into, Size.unknown())) if is_matrix and use.shared(3) else None


@rule("RaggedTensorToTensor")
def _padded(use: Use) -> Fact | None:
    """The width has to be given. That of the longest row depends on the batch."""
    kinds, last = use.node.attrs["row_partition_types"], use.facts[-1]
    if kinds == ("ROW_SPLITS",):
        rows, items = whole_splits(last).rows, whole_splits(last).items
    elif (
        kinds == ("FIRST_DIM_SIZE", "VALUE_ROWIDS")
        and use.inputs[3].scalar == own_pointers(last).into
    ):
        rows, items = own_pointers(last).into, own_pointers(last).size
    else:
        return None
    inner = leading_rows(use.facts[1], items).dims[1:]
    shape = use.inputs[0].entries
    if shape is None or shape.ndim != 1 or shape[0] not in (OPEN, rows) or not use.shared(2):
        return None
    if (
        not isinstance(shape[1], Size)
        or shape[1].names
        or shape[1] == OPEN
        or not all(map(is_steady, shape[2:]))
    ):
        return None
    pairs = zip(shape[2:], inner, strict=True)
    rest = (own if size == OPEN else Size.unknown() if size.names else size for size, own in pairs)
    return Rows(0, (rows, shape[1], *rest))


@rule("RaggedTensorToSparse")
def _ragged_to_sparse(use: Use) -> Sequence[Fact]:
    splits, values = use.facts
    (count,) = leading_rows(values, whole_splits(splits).items).dims
    rows = whole_splits(splits).rows
    return Coordinates(Pointers(count, rows)), values, sizes_of([rows, None])


@rule("SparseToDense")
def _dense(use: Use) -> Fact | None:
    ids = own_pointers(use.facts[0])
    _values(use.inputs[2], ids.size)
    sizes = _sizes_after(use.inputs[1], ids.into)
    fixed = all(map(is_steady, sizes)) and use.shared(3)
    return Rows(0, (ids.into, *sizes)) if fixed else None  # type: ignore[arg-type]


@rule("SparseReshape")
def _same_matrix(use: Use) -> Sequence[Fact] | None:
    ids = own_pointers(use.facts[0])
    before, after = (_sizes_after(each, ids.into) for each in use.inputs[1:])
    return (use.facts[0], use.facts[1]) if len(before) == len(after) == 1 else None


@rule("SparseReorder")
def _reordered(use: Use) -> Sequence[Fact]:
    ids = own_pointers(use.facts[0])
    leading_rows(use.facts[1], ids.size)
    moved = dataclasses.replace(ids, size=Size.count())
    return Coordinates(moved), Rows(0, (moved.size,))


@rule("SparseFillEmptyRows")
def _filled(use: Use) -> Sequence[Fact] | None:
    ids, count = own_pointers(use.facts[0]), Size.count()
    leading_rows(use.facts[1], ids.size)
    _sizes_after(use.inputs[2], ids.into)
    indices = Coordinates(Pointers(count, ids.into, covers=True))
    return (
        (indices, Rows(0, (count,)), Rows(0, (ids.into,)), use.mixed()) if use.shared(3) else None
    )


@rule("SparseCross", "SparseCrossV2", "SparseCrossHashed")
def _crossed(use: Use) -> Sequence[Fact]:
    node, sizes = use.node, set()
    indices, values, shapes, dense, *settings = node.op_def.group(
        node.op_def.inputs, use.inputs, node.attrs
    )
    for own, items, shape in zip(indices, values, shapes, strict=True):
        ids = own_pointers(own.fact)
        leading_rows(items.fact, ids.size)
        _sizes_after(shape, ids.into)
        sizes.add(ids.into)
    (rows,) = sizes | {leading_rows(each.fact).size for each in dense}
    if not all(is_shared(each.fact) for each in settings):
        raise ValueError("A setting depends on the rows")
    parts = _sparse_rows(rows)
    # One value of each dense column has exactly one cross.
    if not indices and all(each.tensor.shape[1:] == [1] for each in dense):
        return Coordinates(Pointers(rows, rows, True)), Rows(0, (rows,)), sizes_of([rows, ONE])
    return parts


@rule("SparseTensorDenseMatMul")
def _sparse_product(use: Use) -> Fact | None:
    ids = own_pointers(use.facts[0])
    leading_rows(use.facts[1], ids.size)
    (width,) = _sizes_after(use.inputs[2], ids.into)
    plain = is_steady(width) and use.shared(3) and not use.node.attrs["adjoint_a"]
    return use.rows(ids.into) if plain else None
