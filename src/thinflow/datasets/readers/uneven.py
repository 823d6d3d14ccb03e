"""Rules that run an op on a block whose elements differ in length, or come to do so."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from thinflow.autodiff.batching import tiled
from thinflow.core import dtypes, static
from thinflow.core.dispatch import apply
from thinflow.core.dtypes import DType
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ShapeLike
from thinflow.datasets.readers import blocks
from thinflow.ops.common import rows
from thinflow.ops.data.datasets import HostFunction
from thinflow.ops.sparse.ragged import RaggedVariant


class Same(NamedTuple):
    """It is the same for every element."""

    tensor: Tensor


class Stacked(NamedTuple):
    tensor: Tensor


class Uneven(NamedTuple):
    """The elements' values end to end along their first axis, and the splits between them."""

    tensor: Tensor
    splits: Tensor
    shape: Tensor | None = None
    """If these are the indices of sparse vectors with no gaps, the stacked shapes of those."""


class Boxed(NamedTuple):
    """A variant vector of arrays that differ in any way. Only an op's own kernel takes those."""

    tensor: Tensor


Item: TypeAlias = Same | Stacked | Uneven | Boxed
Described: TypeAlias = tuple[DType, ShapeLike]
SPLITS: Described = (dtypes.int64, [None])


class Use(NamedTuple):
    """A node of the function of one element, with what stands for its inputs."""

    node: Operation
    items: Sequence[Item]
    size: Tensor

    def same_from(self, start: int) -> bool:
        return all(isinstance(each, Same) for each in self.items[start:])

    def run(self, first: Tensor) -> list[Tensor]:
        """The op on another first input."""
        others = [each.tensor for each in self.items[1:]]
        return apply(self.node.op_def, [first, *others], self.node.attrs)


Rule = Callable[[Use], "Sequence[Item] | None"]
RULES: dict[str, Rule] = {}


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def on_host(
    function: Callable[..., Sequence[Array]], inputs: Sequence[Tensor], outputs: Sequence[Described]
) -> list[Tensor]:
    """Calls NumPy code. Its `ValueError` fails the block, whose elements then go one by one."""
    types, shapes = zip(*outputs, strict=True)
    handle = HostFunction(function).make_handle()
    return raw._CallOnHost(handle, list(inputs), output_types=types, output_shapes=shapes)


def stacked(item: Item, size: Tensor) -> Tensor:
    return tiled(item.tensor, size) if isinstance(item, Same) else item.tensor


def _like(tensor: Tensor) -> list[Described]:
    """Values like these, and their splits."""
    return [(tensor.dtype, [None] + tensor.shape[1:]), SPLITS]


def _per_element(
    splits: Tensor, dtype: DType, make: Callable[[Array], Sequence[Any]], width: int
) -> Tensor:
    """A vector for each element, of constants and of its length."""

    def compute(at: Array) -> list[Array]:
        columns = np.broadcast_arrays(*make(np.diff(at)))
        return [np.stack(columns, 1).astype(dtype.numpy)]

    return on_host(compute, [splits], [(dtype, [None, width])])[0]


@_rule("Assert")
def _assert(use: Use) -> Sequence[Item] | None:
    holds = raw.All(raw.Reshape(use.items[0].tensor, [-1]), 0)
    raw.Assert(holds, ["A check fails for an element of the block."])
    return []


@_rule("Shape", "Size")
def _shape(use: Use) -> Sequence[Item] | None:
    (item,), rest, dtype = use.items, use.node.inputs[0].shape[1:], use.node.outputs[0].dtype
    if not isinstance(item, Uneven) or not rest.is_fully_defined():
        return None
    if use.node.type == "Size":
        return [
            Stacked(_per_element(item.splits, dtype, lambda n: [n * rest.num_elements()], 1)[:, 0])
        ]
    return [Stacked(_per_element(item.splits, dtype, lambda n: [n, *rest], len(rest) + 1))]


@_rule("Reshape", "EnsureShape")
def _reshape(use: Use) -> Sequence[Item] | None:
    """Only where each row stays a row."""
    item, before, after = use.items[0], use.node.inputs[0].shape, use.node.outputs[0].shape
    if not isinstance(item, Uneven) or not after.rank or after[0] is not None:
        return None
    if use.node.type == "EnsureShape":
        return [Uneven(use.run(item.tensor)[0], item.splits)]
    sizes, width = static.constant_value(use.node.inputs[1]), before[1:].num_elements()
    if sizes is None or not width or width != after[1:].num_elements() or not use.same_from(1):
        return None
    return [Uneven(use.run(item.tensor)[0], item.splits)]


@_rule("StridedSlice")
def _slice(use: Use) -> Sequence[Item] | None:
    """`x[a:b]` and `x[a]`, whose bounds may differ between elements."""
    item, attrs = use.items[0], use.node.attrs
    steps = static.constant_value(use.node.inputs[3])
    bounds, rank = use.items[1:3], use.node.inputs[0].shape.rank
    moves = isinstance(item, Uneven) or any(isinstance(each, Stacked) for each in bounds)
    if (
        not moves
        or steps is None
        or attrs["new_axis_mask"]
        or any(isinstance(e, Uneven) for e in bounds)
    ):
        return None
    # Only the last of the bounds may count, as in `x[..., :n]` of a vector.
    last = len(steps) - 1
    if attrs["ellipsis_mask"] != last or steps[last] != 1 or last > (rank == 1):
        return None
    inputs = [
        item.tensor,
        item.splits if isinstance(item, Uneven) else use.size,
        *(each.tensor for each in bounds),
    ]
    like = _like(use.node.inputs[0])
    if attrs["shrink_axis_mask"] >> last:
        return [Stacked(on_host(functools.partial(_one_row, type(item)), inputs[:3], like[:1])[0])]
    from_start, to_end = (bool(attrs[mask] >> last) for mask in ("begin_mask", "end_mask"))
    return [
        Uneven(
            *on_host(functools.partial(_some_rows, type(item), from_start, to_end), inputs, like)
        )
    ]


def _spans(kind: type, values: Array, splits_or_size: Array) -> tuple[Array, Array, Array]:
    """All rows, and where those of each element start and how many they are."""
    if kind is Uneven:
        return values, splits_or_size[:-1], np.diff(splits_or_size)
    if kind is Same:
        return values, np.zeros(splits_or_size, np.int64), np.full(splits_or_size, len(values))
    count, each, *rest = values.shape
    return values.reshape(count * each, *rest), np.arange(count) * each, np.full(count, each)


def _one_row(kind: type, given: Array, division: Array, index: Array) -> list[Array]:
    values, starts, lengths = _spans(kind, given, division)
    index = index[..., -1]
    if ((index >= lengths) | (index < -lengths)).any():
        raise ValueError("An index is out of range")
    return [values.take(starts + np.where(index < 0, index + lengths, index), axis=0)]


def _some_rows(
    kind: type, from_start: bool, to_end: bool, given: Array, division: Array, *bounds: Array
) -> list[Array]:
    values, starts, lengths = _spans(kind, given, division)
    lasts = (bound[..., -1] for bound in bounds)
    start, end = (np.clip(np.where(each < 0, each + lengths, each), 0, lengths) for each in lasts)
    start = np.zeros_like(lengths) if from_start else start
    counts = np.maximum((lengths if to_end else end) - start, 0)
    return [values.take(rows.ranges(starts + start, counts), axis=0), rows.splits_of(counts)]


@_rule("Range")
def _range(use: Use) -> Sequence[Item] | None:
    if not use.node.outputs[0].dtype.is_integer:
        return None
    bounds = [each.tensor for each in use.items]
    raw.Assert(
        raw.All((bounds[1] - bounds[0]) * raw.Sign(bounds[2]) >= 0, 0), ["It runs backwards."]
    )
    splits, values = raw.RaggedRange(*bounds)
    return [Uneven(values, splits)]


@_rule("ConcatV2")
def _concatenate(use: Use) -> Sequence[Item] | None:
    axis, rank = static.constant_value(use.node.inputs[-1]), use.node.inputs[0].shape.rank
    parts = use.items[:-1]
    if axis is None or axis not in (0, -rank) or not any(isinstance(e, Uneven) for e in parts):
        return None
    loose = [isinstance(each, Uneven) for each in parts]
    inputs = [
        t for e in parts for t in (e[:2] if isinstance(e, Uneven) else [stacked(e, use.size)])
    ]
    joined = on_host(functools.partial(_joined_rows, loose), inputs, _like(use.node.outputs[0]))
    return [Uneven(*joined)]


def _joined_rows(loose: list[bool], *arrays: Array) -> list[Array]:
    given, parts, lengths = iter(arrays), [], []
    for is_loose in loose:
        values = next(given)
        lengths.append(np.diff(next(given)) if is_loose else np.full(len(values), values.shape[1]))
        parts.append(values if is_loose else values.reshape(lengths[-1].sum(), *values.shape[2:]))
    table = np.array(lengths)
    starts = rows.splits_of(table.ravel())[:-1].reshape(table.shape)
    order = rows.ranges(starts.T.ravel(), table.T.ravel())
    return [np.concatenate(parts).take(order, axis=0), rows.splits_of(table.sum(0))]


@_rule("Pad", "PadV2")
def _pad(use: Use) -> Sequence[Item] | None:
    item = use.items[0]
    if (
        not isinstance(item, Uneven)
        or item.tensor.shape.rank != 1
        or isinstance(use.items[1], Uneven)
        or not use.same_from(2)
    ):
        return None
    inputs = [*item[:2], *(each.tensor for each in use.items[1:])]
    return [Uneven(*on_host(_padded_rows, inputs, _like(item.tensor)))]


def _padded_rows(
    values: Array, splits: Array, paddings: Array, filler: Array | None = None
) -> list[Array]:
    if (paddings < 0).any():
        raise ValueError("A padding is negative")
    lengths, before = np.diff(splits), paddings[..., 0, 0]
    padded = rows.splits_of(before + lengths + paddings[..., 0, 1])
    result = rows.zeros(padded[-1], values.dtype)
    if filler is not None:
        result[:] = filler
    result[rows.ranges(padded[:-1] + before, lengths)] = np.asarray(values)
    return [result, padded]


def _sparse_vectors(values: Tensor, splits: Tensor) -> list[Item]:
    """The parts of sparse vectors with no gaps."""
    (places,) = on_host(
        lambda at: [rows.ranges(0, np.diff(at))[:, None]], [splits], [(dtypes.int64, [None, 1])]
    )
    shape = _per_element(splits, dtypes.int64, lambda n: [n], 1)
    return [Uneven(places, splits, shape), Uneven(values, splits), Stacked(shape)]


def _own_splits(splits: Tensor, dtype: DType) -> Item:
    """Each element's row splits, for its one row."""
    return Stacked(_per_element(splits, dtype, lambda n: [0, n], 2))


@_rule("SparseToDense")
def _to_dense(use: Use) -> Sequence[Item] | None:
    indices, shape, values = use.items[:3]
    if not isinstance(indices, Uneven) or not isinstance(values, Uneven):
        return None
    return [values] if indices.shape is shape.tensor and values.splits is indices.splits else None


@_rule("StringSplit", "StringSplitV2")
def _split(use: Use) -> Sequence[Item] | None:
    strings = use.items[0]
    if not isinstance(strings, Stacked) or not use.same_from(1):
        return None
    indices, values, _ = use.run(raw.Reshape(strings.tensor, [-1]))
    described: list[Described] = [(dtypes.int64, [None, 2]), SPLITS, (dtypes.int64, [None, 2])]
    own, splits, shape = on_host(_by_element, [indices, strings.tensor], described)
    return [Uneven(own, splits), Uneven(values, splits), Stacked(shape)]


def _by_element(indices: Array, strings: Array) -> list[Array]:
    """Divides the indices of a sparse matrix among elements that have equally many of its rows."""
    count, each = strings.shape
    starts = np.searchsorted(indices[:, 0], np.arange(count * each + 1))
    splits, own = starts[np.arange(count + 1) * each], indices.copy()
    own[:, 0] -= np.repeat(np.arange(count) * each, np.diff(splits))
    longest = np.diff(starts).reshape(count, each).max(1, initial=0)
    return [own, splits, np.stack([np.full(count, each), longest], 1)]


@_rule("UnicodeDecode", "UnicodeDecodeWithOffsets")
def _decode(use: Use) -> Sequence[Item] | None:
    is_single = isinstance(use.items[0], Stacked) and use.node.inputs[0].shape == [1]
    if not is_single or use.node.outputs[0].dtype is not dtypes.int64:
        return None
    splits, *others = use.run(raw.Reshape(use.items[0].tensor, [-1]))
    return [_own_splits(splits, dtypes.int64), *(Uneven(each, splits) for each in others)]


@_rule("ParseExampleV2")
def _parse(use: Use) -> Sequence[Item] | None:
    """Every feature whose length varies is read as a ragged one."""
    node, attrs = use.node, use.node.attrs
    one_each = isinstance(use.items[0], Stacked) and node.inputs[0].shape.rank == 0
    keys = [static.constant_value(tensor) for tensor in node.inputs[2:5]]
    if (
        not one_each
        or not use.same_from(1)
        or node.inputs[1].shape != [0]
        or any(k is None for k in keys)
    ):
        return None
    sparse, dense, ragged = (np.asarray(each).tolist() for each in keys)
    shapes, defaults = attrs["dense_shapes"], [each.tensor for each in use.items[5:]]
    fixed = [index for index, shape in enumerate(shapes) if shape.is_fully_defined()]
    varying = [index for index in range(len(shapes)) if index not in fixed]
    if any(shapes[index].rank != 1 for index in varying):
        return None
    types = [
        *attrs["sparse_types"],
        *(attrs["Tdense"][i] for i in varying),
        *attrs["ragged_value_types"],
    ]
    names = [[], [dense[index] for index in fixed], sparse + [dense[i] for i in varying] + ragged]
    *_, tables, values, splits = raw.ParseExampleV2(
        use.items[0].tensor,
        use.items[1].tensor,
        *map(rows.objects, names),
        [defaults[index] for index in fixed],
        num_sparse=0,
        sparse_types=[],
        dense_shapes=[shapes[index] for index in fixed],
        ragged_value_types=types,
        ragged_split_types=[dtypes.int64] * len(types),
    )
    lists = list(map(Uneven, values, splits))
    vectors = [_sparse_vectors(*each[:2]) for each in lists[: len(sparse)]]
    found: dict[int, Item] = dict(zip(fixed, map(Stacked, tables), strict=True))
    found.update(zip(varying, lists[len(sparse) :], strict=False))
    last = lists[len(sparse) + len(varying) :]
    return [
        *(parts[index] for index in range(3) for parts in vectors),
        *(found[index] for index in range(len(shapes))),
        *last,
        *map(_own_splits, (each.splits for each in last), attrs["ragged_split_types"]),
    ]


@_rule("RaggedTensorFromVariant")
def _from_variant(use: Use) -> Sequence[Item] | None:
    """A row of a ragged tensor, as `from_tensor_slices` gives it."""
    node = use.node
    if (
        node.inputs[0].shape.rank
        or node.attrs["output_ragged_rank"]
        or not node.outputs[0].shape.rank
    ):
        return None
    (splits,), values = raw.RaggedTensorFromVariant(
        use.items[0].tensor,
        input_ragged_rank=0,
        output_ragged_rank=1,
        Tvalues=node.attrs["Tvalues"],
    )
    return [Uneven(values, splits)]


@_rule("RaggedTensorToVariant", "SerializeSparse")
def _to_variant(use: Use) -> Sequence[Item] | None:
    output = use.node.outputs[0]
    if output.dtype is not dtypes.variant or use.node.attrs.get("batched_input"):
        return None
    loose = [isinstance(each, Uneven) for each in use.items]
    inputs = [
        t for e in use.items for t in (e[:2] if isinstance(e, Uneven) else [stacked(e, use.size)])
    ]
    box = functools.partial(_boxed, loose, use.node.type == "SerializeSparse")
    return [Stacked(on_host(box, inputs, [(dtypes.variant, [None] + output.shape)])[0])]


def _boxed(loose: list[bool], is_sparse: bool, *arrays: Array) -> list[Array]:
    given = iter(arrays)
    columns = [
        blocks.cut(next(given), next(given)) if each else blocks.loose(next(given))
        for each in loose
    ]
    if is_sparse:
        return [np.stack([rows.objects(list(map(np.asarray, each))) for each in columns], 1)]
    return [
        rows.objects(
            [
                RaggedVariant(splits, np.asarray(values))
                for *splits, values in zip(*columns, strict=True)
            ]
        )
    ]


@_rule("UnsortedSegmentSum")
def _count(use: Use) -> Sequence[Item] | None:
    """Sums of integers, as the lengths of ragged rows are."""
    data, ids, count = use.items
    if not (isinstance(data, Uneven) and isinstance(ids, Uneven)) or data.splits is not ids.splits:
        return None
    if not use.same_from(2) or data.tensor.shape.rank != 1 or not data.tensor.dtype.is_integer:
        return None
    inputs = [*data[:2], ids.tensor, count.tensor]
    return [Stacked(on_host(_sums, inputs, [(data.tensor.dtype, [None, None])])[0])]


def _sums(values: Array, splits: Array, places: Array, count: Array) -> list[Array]:
    if ((places < 0) | (places >= count)).any():
        raise ValueError("A segment is out of range")
    totals = np.zeros((len(splits) - 1, int(count)), values.dtype)
    np.add.at(totals.reshape(-1), rows.row_ids(np.diff(splits)) * count + places, values)
    return [totals]


@_rule("RaggedTensorToTensor")
def _to_tensor(use: Use) -> Sequence[Item] | None:
    """The rows of all the elements are padded as one tensor, if their width is given."""
    _, values, default, *partitions = use.items
    sizes, count = (
        static.constant_value(use.node.inputs[0]),
        use.node.inputs[3].shape.num_elements(),
    )
    plain = use.node.attrs["row_partition_types"] == ("ROW_SPLITS",) and isinstance(default, Same)
    if not plain or not isinstance(values, Uneven) or not isinstance(partitions[0], Stacked):
        return None
    if (
        sizes is None
        or not count
        or sizes.shape != (2,)
        or sizes[0] not in (-1, count - 1)
        or sizes[1] < 0
    ):
        return None

    def merged(own: Array, splits: Array) -> list[Array]:
        if own[:, 0].any() or (own[:, -1] != np.diff(splits)).any():
            raise ValueError("The splits do not cover the values")
        return [rows.splits_of(np.diff(own).ravel())]

    (splits,) = on_host(merged, [partitions[0].tensor, values.splits], [SPLITS])
    table = raw.RaggedTensorToTensor(
        [-1, int(sizes[1])],
        values.tensor,
        default.tensor,
        [splits],
        row_partition_types=["ROW_SPLITS"],
    )
    return [Stacked(raw.Reshape(table, [use.size, count - 1, int(sizes[1])]))]
