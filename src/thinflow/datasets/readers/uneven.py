"""Rules that run an op on a block whose elements differ in length, or come to do so."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from thinflow.autodiff.batching import tiled
from thinflow.core import dtypes, static
from thinflow.core.dispatch import apply
from thinflow.core.dtypes import DType
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ShapeLike
from thinflow.ops.common import rows
from thinflow.ops.data.datasets import HostFunction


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


Item: TypeAlias = Same | Stacked | Uneven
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
    splits: Tensor, dtype: DType, make: Callable[[Array], Sequence[object]], width: int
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
    if not isinstance(item, Uneven) or steps is None or attrs["new_axis_mask"]:
        return None
    # Only the last of the bounds may count, as in `x[..., :n]` of a vector.
    last = len(steps) - 1
    if attrs["ellipsis_mask"] != last or steps[last] != 1 or last > (item.tensor.shape.rank == 1):
        return None
    if any(isinstance(each, Uneven) for each in use.items[1:]):
        return None
    inputs = [*item[:2], use.items[1].tensor, use.items[2].tensor]
    if attrs["shrink_axis_mask"] >> last:
        return [Stacked(on_host(_one_row, inputs[:3], _like(item.tensor)[:1])[0])]
    open_ends = (bool(attrs[mask] >> last) for mask in ("begin_mask", "end_mask"))
    return [Uneven(*on_host(functools.partial(_some_rows, *open_ends), inputs, _like(item.tensor)))]


def _one_row(values: Array, splits: Array, index: Array) -> list[Array]:
    lengths, index = np.diff(splits), index[..., -1]
    if ((index >= lengths) | (index < -lengths)).any():
        raise ValueError("An index is out of range")
    return [values.take(splits[:-1] + np.where(index < 0, index + lengths, index), axis=0)]


def _some_rows(
    from_start: bool, to_end: bool, values: Array, splits: Array, *bounds: Array
) -> list[Array]:
    lengths = np.diff(splits)
    start, end = (
        np.clip(np.where(b[..., -1] < 0, b[..., -1] + lengths, b[..., -1]), 0, lengths)
        for b in bounds
    )
    start = np.zeros_like(lengths) if from_start else start
    counts = np.maximum((lengths if to_end else end) - start, 0)
    return [values.take(rows.ranges(splits[:-1] + start, counts), axis=0), rows.splits_of(counts)]


@_rule("ConcatV2")
def _concatenate(use: Use) -> Sequence[Item] | None:
    axis, rank = static.constant_value(use.node.inputs[-1]), use.node.inputs[0].shape.rank
    parts = use.items[:-1]
    if axis is None or axis not in (0, -rank) or not any(isinstance(e, Uneven) for e in parts):  # type: ignore[operator]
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


def _sparse_vectors(values: Tensor, splits: Tensor, leading: int) -> list[Item]:
    """The parts of a sparse tensor with no gaps, after `leading` axes of size 1."""

    def indices(at: Array) -> list[Array]:
        return [np.pad(rows.ranges(0, np.diff(at))[:, None], [(0, 0), (leading, 0)])]

    (places,) = on_host(indices, [splits], [(dtypes.int64, [None, leading + 1])])
    shape = _per_element(splits, dtypes.int64, lambda n: [*[1] * leading, n], leading + 1)
    return [
        Uneven(places, splits, None if leading else shape),
        Uneven(values, splits),
        Stacked(shape),
    ]


def _own_splits(splits: Tensor, dtype: DType) -> Item:
    """Each element's row splits, for its one row."""
    return Stacked(_per_element(splits, dtype, lambda n: [0, n], 2))


@_rule("SparseToDense")
def _to_dense(use: Use) -> Sequence[Item] | None:
    indices, shape, values = use.items[:3]
    whole = isinstance(indices, Uneven) and indices.shape is shape.tensor
    return (
        [values]
        if whole and isinstance(values, Uneven) and values.splits is indices.splits
        else None
    )  # type: ignore[union-attr]


def _single_strings(use: Use) -> Tensor | None:
    """The vector of the elements' strings, if the first input of each is a vector of one."""
    is_single = isinstance(use.items[0], Stacked) and use.node.inputs[0].shape == [1]
    return raw.Reshape(use.items[0].tensor, [-1]) if is_single and use.same_from(1) else None


@_rule("StringSplit", "StringSplitV2")
def _split(use: Use) -> Sequence[Item] | None:
    strings = _single_strings(use)
    if strings is None:
        return None
    indices, values, shape = use.run(strings)
    (splits,) = on_host(
        lambda at, sizes: [np.searchsorted(at[:, 0], np.arange(sizes[0] + 1))],
        [indices, shape],
        [SPLITS],
    )
    return _sparse_vectors(values, splits, 1)


@_rule("UnicodeDecode", "UnicodeDecodeWithOffsets")
def _decode(use: Use) -> Sequence[Item] | None:
    strings = _single_strings(use)
    if strings is None or use.node.outputs[0].dtype is not dtypes.int64:
        return None
    splits, *others = use.run(strings)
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
    vectors = [_sparse_vectors(*each[:2], 0) for each in lists[: len(sparse)]]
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
