"""Ops on a ragged tensor's row splits and values: ranges, gathering and other encodings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thinflow.core import static
from thinflow.core.dtypes import FLOATS, INDICES, DType
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import SCALAR, UNKNOWN, merge_dims, unknown_shape
from thinflow.core.tensor import Tensor, box
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import rows
from thinflow.ops.sparse.coordinates import parts_shapes
from thinflow.ops.state.tensor_list import sum_of, zeros_of

_SPLITS = "Tsplits: type = int64"


def _nested_lengths(nested_splits: list[np.ndarray], values: np.ndarray) -> list[np.ndarray]:
    if not values.ndim:
        raise ValueError("The values of a ragged tensor cannot be a scalar")
    counts = [len(splits) - 1 for splits in nested_splits[1:]] + [len(values)]
    return list(map(rows.checked_lengths, nested_splits, counts))


@op(
    "RaggedRange",
    "starts: T, limits: T, deltas: T",
    "rt_nested_splits: Tsplits, rt_dense_values: T",
    f"T: type = int32, {_SPLITS}",
    T=INDICES | FLOATS,
    Tsplits=INDICES,
)
class RaggedRange:
    differentiable = False

    def shape(*bounds: Tensor) -> InferredShapes:
        count = None if any(tensor.shape.with_rank_at_most(1).rank != 0 for tensor in bounds) else 1
        for tensor in bounds:
            count = count if tensor.ndim == 0 else merge_dims(count, tensor.shape[0])
        return [None if count is None else count + 1], [None]

    def kernel(*bounds: Array, Tsplits: DType) -> Sequence[Array]:
        starts, limits, deltas = np.broadcast_arrays(*map(np.atleast_1d, bounds))
        if not deltas.all():
            raise ValueError("Requires delta != 0")
        if starts.dtype.kind == "i":
            counts = -((starts.astype(np.int64) - limits) // deltas)
        else:
            counts = np.ceil((limits - starts) / deltas).astype(np.int64)
        counts = np.maximum(counts, 0)
        if starts.dtype.kind == "i" and (deltas == 1).all():
            values = rows.ranges(starts, counts).astype(starts.dtype, copy=False)
            return rows.splits_of(counts, Tsplits.numpy), values
        steps = rows.ranges(0, counts).astype(starts.dtype) * deltas.repeat(counts)
        return rows.splits_of(counts, Tsplits.numpy), starts.repeat(counts) + steps


@op(
    "RaggedGather",
    "params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, "
    "indices: Tindices",
    "output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    _SPLITS,
    Tindices=INDICES,
    Tsplits=INDICES,
)
class RaggedGather:
    moves_strings = True

    def shape(
        nested_splits: list[Tensor], values: Tensor, indices: Tensor, *, OUTPUT_RAGGED_RANK: int
    ) -> InferredShapes:
        count = indices.shape.with_rank(OUTPUT_RAGGED_RANK - len(nested_splits) + 1)[0]
        shapes = [[None if count is None else count + 1]] + [[None]] * OUTPUT_RAGGED_RANK
        return shapes[:OUTPUT_RAGGED_RANK], [None] + values.shape.with_rank_at_least(1)[1:]

    def kernel(
        nested_splits: list[Array], values: Array, indices: Array, *, Tsplits: DType
    ) -> Sequence[Array | Sequence[Array]]:
        chosen, count = indices.ravel(), len(nested_splits[0]) - 1
        if (outside := (chosen < 0) | (chosen >= count)).any():
            raise ValueError(f"The index {chosen[outside][0]} is not in [0, {count})")
        results = [
            (np.arange(math.prod(indices.shape[:axis]) + 1) * size).astype(Tsplits.numpy)
            for axis, size in enumerate(indices.shape)
        ][1:]
        for splits in nested_splits:
            lengths = splits[chosen + 1] - splits[chosen]
            results.append(rows.splits_of(lengths, Tsplits.numpy))
            chosen = rows.ranges(splits[chosen], lengths)
        return results[not indices.ndim :], values.take(chosen, 0)

    def gradient(node: Application, _: list[Tensor], upstream: Tensor) -> Gradients:
        splits, count = node.params_nested_splits, raw.Shape(node.params_dense_values)[0]
        _, sources = raw.RaggedGather(
            splits, raw.Range(0, count, 1), node.indices, OUTPUT_RAGGED_RANK=node.OUTPUT_RAGGED_RANK
        )
        return [None] * len(splits), raw.UnsortedSegmentSum(upstream, sources, count), None


@op(
    "RaggedTensorToSparse",
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T",
    "sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    _SPLITS,
    Tsplits=INDICES,
)
class RaggedTensorToSparse:
    moves_strings = True

    def shape(nested_splits: list[Tensor], values: Tensor) -> InferredShapes:
        rank = values.shape.with_rank_at_least(1).rank
        return parts_shapes(rank and rank + len(nested_splits), values.shape.num_elements())

    def kernel(nested_splits: list[Array], values: Array) -> Sequence[Array]:
        nested = _nested_lengths(nested_splits, values)
        shape = [len(nested[0]), *(lengths.max(initial=0) for lengths in nested), *values.shape[1:]]
        for axis in range(1, values.ndim):
            nested.append(np.full(math.prod(values.shape[:axis]), values.shape[axis]))
        indices = rows.left_aligned(nested[0])[0]
        for lengths in nested[1:]:
            indices = np.column_stack([indices.repeat(lengths, axis=0), rows.ranges(0, lengths)])
        return indices, values.ravel(), np.array(shape, np.int64)

    def gradient(node: Application, _: Tensor, upstream: Tensor, __: Tensor) -> Gradients:
        return [None] * node.RAGGED_RANK, raw.Reshape(upstream, raw.Shape(node.rt_dense_values))


def _lengths_of(kinds: tuple[str, ...], tensors: list[np.ndarray]) -> list[np.ndarray]:
    """The lengths of the rows at each level, however they are encoded."""
    nested, count = [], 0
    for kind, tensor in zip(kinds, tensors, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = int(tensor)
        elif kind == "ROW_SPLITS":
            count = tensor.max(initial=0)
            nested.append(rows.checked_lengths(tensor, count))
        elif kind == "VALUE_ROWIDS":
            nested.append(np.bincount(tensor, minlength=count))
            count = len(tensor)
        else:
            raise ValueError(f"{kind!r} is not a way to partition rows")
    return nested


@op(
    "RaggedTensorToTensor",
    "shape: Tshape, values: T, default_value: T, "
    "row_partition_tensors: num_row_partition_tensors*Tindex",
    "result: T",
    "row_partition_types: list(string)",
    Tindex=INDICES,
    Tshape=INDICES,
)
class RaggedTensorToTensor:
    moves_strings = True

    def shape(
        shape: Tensor,
        values: Tensor,
        default: Tensor,
        partitions: list[Tensor],
        *,
        row_partition_types: tuple[str, ...],
    ) -> InferredShape:
        depth = sum(kind != "FIRST_DIM_SIZE" for kind in row_partition_types)
        own = [None] * (depth + 1) + values.shape.with_rank_at_least(1)[1:]
        if shape.ndim == 0:
            return own
        wanted, asked = static.constant_value_as_shape(shape), static.partial_value(shape)
        if not own or asked is None:
            return wanted if wanted else unknown_shape(own.rank)
        sizes = zip(wanted.with_rank(own.rank), own, asked, strict=True)
        return [natural if given == -1 else size for size, natural, given in sizes]

    def kernel(
        shape: Array,
        values: Array,
        default: Array,
        partitions: list[Array],
        *,
        row_partition_types: tuple[str, ...],
    ) -> Array:
        nested = _lengths_of(row_partition_types, partitions)
        own = [len(nested[0]), *(lengths.max(initial=0) for lengths in nested), *values.shape[1:]]
        sizes = np.where(shape < 0, own, shape).tolist()
        if len(nested) == 1 and sizes[2:] == own[2:] and nested[0].sum() == len(values):
            dense = np.empty(sizes, values.dtype)
            dense[...] = np.broadcast_to(default, sizes[2:])
            rows.copy_into_rows(values, nested[0], dense)
            return dense
        places = [np.arange(own[0])]
        for lengths in nested:
            places = [*(place.repeat(lengths) for place in places), rows.ranges(0, lengths)]
        if len(places[0]) != len(values):
            raise ValueError(f"The rows hold {len(places[0])} values, but there are {len(values)}")
        if sizes != own:
            inside = (np.transpose(places) < sizes[: len(places)]).all(axis=1)
            places, values = [place[inside] for place in places], values[inside]
        inner = [slice(min(pair)) for pair in zip(sizes, own, strict=True)][len(places) :]
        dense = np.empty(sizes, values.dtype)
        dense[...] = np.broadcast_to(default, sizes[len(places) :])
        dense[(*places, *inner)] = values[(slice(None), *inner)]  # type: ignore[index]
        return dense

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        shape, values, default, *partitions = node.inputs

        # The op itself shows where each element went, when it is given their numbers.
        def numbered(tensor: Tensor, start: Tensor | int) -> Tensor:
            return raw.Reshape(raw.Range(start, start + raw.Size(tensor), 1), raw.Shape(tensor))

        count = raw.Size(values)
        sources = raw.RaggedTensorToTensor(
            shape,
            numbered(values, 0),
            numbered(default, count),
            partitions,
            row_partition_types=node.row_partition_types,
        )
        totals = raw.UnsortedSegmentSum(upstream, sources, count + raw.Size(default))
        of_values = raw.Reshape(totals[:count], raw.Shape(values))
        of_default = raw.Reshape(totals[count:], raw.Shape(default))
        return None, of_values, of_default, [None] * len(partitions)


class RaggedVariant(NamedTuple):
    """A ragged tensor inside a variant. With no splits it is a dense one."""

    nested_splits: list[np.ndarray]
    values: np.ndarray

    def zeros_like(self) -> RaggedVariant:
        return self._replace(values=zeros_of(self.values))

    def add(self, other: RaggedVariant) -> RaggedVariant:
        return self._replace(values=sum_of(self.values, other.values))


def _row(nested_splits: list[np.ndarray], values: np.ndarray, start: int, end: int) -> Any:
    inner = []
    for splits in nested_splits:
        inner.append(splits[start : end + 1] - splits[start])
        start, end = splits[start], splits[end]
    return RaggedVariant(inner, values[start:end])


@op(
    "RaggedTensorToVariant",
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues",
    "encoded_ragged: variant",
    f"{_SPLITS}, batched_input: bool",
    Tsplits=INDICES,
)
class RaggedTensorToVariant:
    def shape(nested_splits: list[Tensor], values: Tensor, *, batched_input: bool) -> InferredShape:
        if not batched_input:
            return SCALAR
        if not nested_splits:
            return [values.shape.with_rank_at_least(1)[0]]
        count = nested_splits[0].shape.with_rank(1)[0]
        return [None if count is None else count - 1]

    def kernel(nested_splits: list[Array], values: Array, *, batched_input: bool) -> object:
        if not batched_input:
            return box(RaggedVariant(nested_splits, values))
        if not nested_splits:
            return rows.objects([RaggedVariant([], values[i, ...]) for i in range(len(values))])
        _nested_lengths(nested_splits, values)
        bounds = itertools.pairwise(nested_splits[0].tolist())
        return rows.objects([_row(nested_splits[1:], values, *pair) for pair in bounds])

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        splits, shape = node.rt_nested_splits, raw.Shape(node.rt_dense_values)
        bounds = splits[0] if splits else raw.Range(0, shape[0] + 1, 1)
        for inner in splits[1:]:
            bounds = raw.GatherV2(inner, bounds, 0)
        values = raw.RaggedTensorToVariantGradient(upstream, bounds, shape, Tvalues=node.Tvalues)
        return [None] * len(splits), values


@op(
    "RaggedTensorToVariantGradient",
    "encoded_ragged_grad: variant, row_splits: Tsplits, dense_values_shape: int32",
    "dense_values_grad: Tvalues",
    _SPLITS,
    Tsplits=INDICES,
)
class RaggedTensorToVariantGradient:
    def shape(encoded: Tensor, bounds: Tensor, shape: Tensor) -> InferredShape:
        return static.constant_value_as_shape(shape)

    def kernel(encoded: Array, bounds: Array, shape: Array, *, Tvalues: DType) -> Array:
        total = np.zeros(shape, Tvalues.numpy)
        parts = rows.cut(total, bounds) if encoded.ndim else [total]  # type: ignore[arg-type]
        for part, item in zip(parts, encoded.flat, strict=True):
            if isinstance(item, RaggedVariant):  # Anything else stands for zeros.
                part[...] = item.values
        return total


def _stacked(items: list[RaggedVariant], depth: int) -> tuple[list[Any], np.ndarray]:
    """The row lengths at each level, and the values, of ragged tensors put on top of each other."""
    if len({item.values.shape[1:] for item in items}) > 1:
        shapes = sorted({item.values.shape for item in items})
        raise ValueError(
            f"The values may differ only in their first size, but have shapes {shapes}"
        )
    nested = [[len(i.nested_splits[0]) - 1 if depth else len(i.values) for i in items]]
    for level in range(depth):
        nested.append(np.concatenate([np.diff(item.nested_splits[level]) for item in items]))  # type: ignore[arg-type]
    return nested, np.concatenate([item.values for item in items])


@op(
    "RaggedTensorFromVariant",
    "encoded_ragged: variant",
    "output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    f"input_ragged_rank: int, {_SPLITS}",
    Tsplits=INDICES,
)
class RaggedTensorFromVariant:
    kernel_checks_shapes = True

    def shape(encoded: Tensor, *, output_ragged_rank: int) -> InferredShapes:
        return [[None]] * output_ragged_rank, UNKNOWN

    def kernel(
        encoded: Array, *, output_ragged_rank: int, **attrs: Any
    ) -> Sequence[Array | Sequence[Array]]:
        items, dtype = encoded.ravel().tolist(), attrs["Tvalues"].numpy
        depth = max(output_ragged_rank - encoded.ndim, 0)
        if attrs["input_ragged_rank"] not in (-1, depth):
            raise ValueError(f"input_ragged_rank must be {depth}, for an input of {encoded.shape}")
        for item in items:
            fits = isinstance(item, RaggedVariant) and len(item.nested_splits) == depth
            if not fits or item.values.dtype != dtype:
                raise ValueError(f"Expected {attrs['Tvalues'].name} tensors of ragged_rank {depth}")
        if not encoded.ndim:
            splits, values = items[0]
            return [part.astype(attrs["Tsplits"].numpy, copy=False) for part in splits], values
        if not output_ragged_rank:
            return [], np.array([item.values for item in items], dtype)
        nested, values = (
            _stacked(items, depth) if items else ([[]] * (depth + 1), np.empty(0, dtype))
        )
        outer = [[n] * math.prod(encoded.shape[:axis]) for axis, n in enumerate(encoded.shape)][1:]
        return [
            rows.splits_of(lengths, attrs["Tsplits"].numpy) for lengths in outer + nested
        ], values

    def gradient(node: Application, _: list[Tensor], upstream: Tensor) -> Gradients:
        rank = node.encoded_ragged.ndim
        if rank is None and node.input_ragged_rank >= 0:
            rank = node.output_ragged_rank - node.input_ragged_rank
        if rank is None:
            raise ValueError("The gradient needs the rank of the encoded tensor to be known.")
        splits = node.output_nested_splits[max(rank - 1, 0) :]
        encoded = raw.RaggedTensorToVariant(splits, upstream, batched_input=rank > 0)
        return raw.Reshape(encoded, raw.Shape(node.encoded_ragged)) if rank > 1 else encoded
