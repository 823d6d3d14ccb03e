"""Ops that parse `Example`s and `SequenceExample`s into dense, sparse and ragged tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, DType
from thinflow.core.registry import op
from thinflow.core.shapes import UNKNOWN, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShapes
from thinflow.formats.examples import Column
from thinflow.ops.common import rows
from thinflow.ops.data.example_columns import read_examples, read_sequence_examples
from thinflow.ops.text.strings import attribute_bytes

_KINDS = frozenset({dtypes.float32, dtypes.int64, dtypes.string})


class _Batch:
    """Serialised records, or a single one, whose results then have no batch axis."""

    def __init__(self, serialized: np.ndarray, names: np.ndarray | None = None) -> None:
        self.shape = serialized.shape
        self.records = serialized
        self._names = [] if names is None else names.ravel().tolist()
        if len(self._names) not in (0, serialized.size):
            raise ValueError(f"There are {len(self._names)} names for {serialized.size} records")

    def fault(self, key: bytes, index: Any, problem: str) -> ValueError:
        record = rows.shown(self._names[index]) if self._names else index
        return ValueError(f"Feature: {key.decode()} {problem} (record {record})")

    def dense(self, key: bytes, column: Column, shape: TensorShape, default: Array) -> np.ndarray:
        values, counts, present = column
        if shape.rank and shape[0] is None:
            return self._padded(key, column, tuple(shape[1:]), default)
        size = shape.num_elements()
        default = np.asarray(default)
        if default.size and default.shape != tuple(shape):
            raise ValueError(
                f"The default of {key.decode()} has shape {default.shape}, not {shape}"
            )
        if not (present.all() and (counts == size).all()):
            if (wrong := present & (counts != size)).any():
                found = counts[wrong.argmax()]
                raise self.fault(
                    key, wrong.argmax(), f"has {found} values, but its shape is {shape}"
                )
            if not default.size:
                raise self.fault(key, present.argmin(), "is required but could not be found")
            filled = np.tile(default.ravel(), (len(present), 1))
            filled[present] = values.reshape(-1, size)
            values = filled
        return values.reshape((*self.shape, *shape))

    def _padded(self, key: bytes, column: Column, step: tuple[int, ...], padding: Array) -> Array:
        size = math.prod(step)
        if padding.size != 1 or not size:
            raise ValueError(
                f"{key.decode()} needs one padding value, and steps that are not empty"
            )
        if (uneven := column.counts % size != 0).any():
            problem = (
                f"has {column.counts[uneven.argmax()]} values, which do not fill steps of {step}"
            )
            raise self.fault(key, uneven.argmax(), problem)
        longest = column.counts.max(initial=0)
        table = np.tile(padding.ravel(), (len(column.counts), longest))
        table[np.arange(longest) < column.counts[:, None]] = column.values
        return table.reshape((*self.shape, longest // size, *step))

    def sparse(self, column: Any) -> tuple[np.ndarray, ...]:
        indices, shape = rows.left_aligned(column.counts)
        if isinstance(column.values, Column):  # A feature list, whose steps are the rows.
            column = column.values
            inner, (_, longest) = rows.left_aligned(column.counts)
            indices = np.column_stack([indices[inner[:, 0]], inner[:, 1]])
            shape = np.append(shape, longest)
        first = 1 - len(self.shape)
        return indices[:, first:], column.values, shape[first:]

    def steps(self, key: bytes, column: Any, shape: TensorShape, optional: Any) -> np.ndarray:
        """A dense feature list."""
        size, inner = shape.num_elements(), column.values
        if not optional and not column.present.all():
            problem = "is a required feature list but could not be found. See allow_missing"
            raise self.fault(key, column.present.argmin(), problem)
        if (wrong := inner.counts != size).any():
            problem = (
                f"has a step of {inner.counts[wrong.argmax()]} values, but its shape is {shape}"
            )
            raise self.fault(key, rows.row_ids(column.counts)[wrong.argmax()], problem)
        flat = Column(inner.values, column.counts * size, column.present)
        return self._padded(key, flat, tuple(shape), rows.zeros((), inner.values.dtype))


def _wanted(*groups: tuple[Sequence[bytes], Sequence[DType]]) -> list[tuple[bytes, DType]]:
    for keys, types in groups:
        if len(keys) != len(types):
            raise ValueError(f"There are {len(keys)} keys, but {len(types)} dtypes for them")
    return [pair for keys, types in groups for pair in zip(keys, types, strict=True)]


def _transposed(results: list[Any], count: int) -> list[Any]:
    return list(zip(*results, strict=True)) or [()] * count


def _features(
    batch: _Batch,
    columns: Iterator[Column],
    sparse: Sequence[bytes],
    dense: Sequence[Sequence[Array | TensorShape | bytes]],
    splits: Sequence[DType],
) -> list[Any]:
    """The six outputs of `ParseExampleV2`. `dense` gives keys, shapes and defaults."""
    parts = [batch.sparse(next(columns)) for _ in sparse]
    tables = [batch.dense(key, next(columns), *rest) for key, *rest in zip(*dense, strict=True)]
    ragged = [
        (column.values, rows.splits_of(column.counts, dtype.numpy))
        for dtype, column in zip(splits, columns, strict=True)
    ]
    return [*_transposed(parts, 3), tables, *_transposed(ragged, 2)]


def _parse(batch: _Batch, keys: Sequence[Any], defaults: Any, attrs: dict[str, Any]) -> list[Any]:
    types = attrs["sparse_types"], attrs["Tdense"], attrs.get("ragged_value_types", ())
    columns = iter(read_examples(batch.records, _wanted(*zip(keys, types, strict=True))))
    dense = keys[1], attrs["dense_shapes"], defaults
    return _features(batch, columns, keys[0], dense, attrs.get("ragged_split_types", ()))


def _shapes(
    batch: TensorShape, sparse: int, dense: list[TensorShape], ragged: int, depth: int = 1
) -> list[Any]:
    """The shapes of the outputs of `_features`, or with a depth of 2 those of feature lists."""
    rank = batch.with_rank_at_most(1).rank
    rank, count = None if rank is None else rank + depth, batch.num_elements()
    for shape in dense:
        if not (shape if depth == 2 else shape[1:]).is_fully_defined():
            raise ValueError(f"Too little is known of the shape {shape} of a dense feature")
    return [
        [[None, rank]] * sparse,
        [[None]] * sparse,
        [[rank]] * sparse,
        [batch + [None] * (depth - 1) + shape if batch else UNKNOWN for shape in dense],
        [[None]] * ragged,
        [[None if count is None else count + 1]] * ragged,
    ]


class _Parse:
    differentiable = False
    takes_columns = True

    def shape(
        serialized: Tensor, *others: Sequence[Tensor] | Tensor, **attrs: Any
    ) -> InferredShapes:
        ragged = attrs.get("ragged_value_types")
        counts = len(attrs["sparse_types"]), attrs["dense_shapes"], len(ragged or ())
        return _shapes(serialized.shape, *counts)[: 4 if ragged is None else 6]


_OUTPUTS = (
    "{0}sparse_indices: {1}*int64, {0}sparse_values: {0}sparse_types, "
    "{0}sparse_shapes: {1}*int64, {0}dense_values: {2}"
).format
_TYPES = "sparse_types: list(type), Tdense: list(type), dense_shapes: list(shape)"
_ALLOWED = dict.fromkeys(("sparse_types", "Tdense", "ragged_value_types"), _KINDS)


@op(
    "ParseExampleV2",
    "serialized: string, names: string, sparse_keys: string, dense_keys: string, "
    "ragged_keys: string, dense_defaults: Tdense",
    _OUTPUTS("", "num_sparse", "Tdense")
    + ", ragged_values: ragged_value_types, ragged_row_splits: ragged_split_types",
    f"{_TYPES}, ragged_value_types: list(type), ragged_split_types: list(type)",
    ragged_split_types=INDICES,
    **_ALLOWED,
)
class ParseExampleV2(_Parse):
    def kernel(
        serialized: Array, names: Array, *others: Any, **attrs: object
    ) -> Sequence[Array | Sequence[Array]]:
        keys = [array.ravel().tolist() for array in others[:3]]
        return _parse(_Batch(serialized, names), keys, others[3], attrs)


@op(
    "ParseExample",
    "serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string, "
    "dense_defaults: Tdense",
    _OUTPUTS("", "Nsparse", "Tdense"),
    _TYPES,
    **_ALLOWED,
)
class ParseExample(_Parse):
    def kernel(
        serialized: Array, names: Array, *others: list[Array], **attrs: object
    ) -> Sequence[Array | Sequence[Array]]:
        keys = [[key.item() for key in group] for group in (*others[:2], ())]
        return _parse(_Batch(serialized, names), keys, others[2], attrs)[:4]


@op(
    "ParseSingleExample",
    "serialized: string, dense_defaults: Tdense",
    _OUTPUTS("", "num_sparse", "Tdense"),
    f"sparse_keys: list(string), dense_keys: list(string), {_TYPES}",
    **_ALLOWED,
)
class ParseSingleExample(_Parse):
    def kernel(
        serialized: Array, defaults: Sequence[Array], **attrs: Any
    ) -> Sequence[Array | Sequence[Array]]:
        keys = [list(map(attribute_bytes, attrs[f"{kind}_keys"])) for kind in ("sparse", "dense")]
        return _parse(_Batch(serialized), [*keys, ()], defaults, attrs)[:4]


_CONTEXT_TYPES = "context_sparse_types", "Tcontext_dense", "context_ragged_value_types"
_LIST_TYPES = tuple(f"feature_list_{kind}_types" for kind in ("sparse", "dense", "ragged_value"))


def _parse_sequences(
    batch: _Batch, keys: Sequence[Any], optional: Any, defaults: list[Array], attrs: dict[str, Any]
) -> list[Any]:
    """The outputs of `ParseSequenceExampleV2`, from its six lists of keys."""
    groups = list(zip(keys, [attrs.get(n, ()) for n in _CONTEXT_TYPES + _LIST_TYPES], strict=True))
    context, lists = read_sequence_examples(
        batch.records, _wanted(*groups[:3]), _wanted(*groups[3:])
    )
    dense = keys[1], attrs["context_dense_shapes"], defaults
    splits = attrs.get("context_ragged_split_types", ())
    columns: Iterator[Any] = iter(lists)
    sparse = [batch.sparse(next(columns)) for _ in keys[3]]
    described = zip(keys[4], attrs["feature_list_dense_shapes"], optional, strict=True)
    tables = [
        (batch.steps(key, column, *rest), column.counts.reshape(batch.shape))
        for (key, *rest), column in zip(described, columns, strict=False)
    ]
    ragged = [
        (
            column.values.values,
            *(rows.splits_of(c.counts, dtype.numpy) for c in (column, column.values)),
        )
        for dtype, column in zip(
            attrs.get("feature_list_ragged_split_types", ()), columns, strict=True
        )
    ]
    return [
        *_features(batch, iter(context), keys[0], dense, splits),
        *_transposed(sparse, 3),
        *_transposed(tables, 2),
        *_transposed(ragged, 3),
    ]


def _sequence_shapes(serialized: Tensor, attrs: dict[str, Any]) -> list[Any]:
    batch = serialized.shape
    sparse, _, ragged, list_sparse, list_dense, list_ragged = (
        len(attrs.get(name, ())) for name in _CONTEXT_TYPES + _LIST_TYPES
    )
    lists = _shapes(batch, list_sparse, attrs["feature_list_dense_shapes"], list_ragged, 2)
    context = _shapes(batch, sparse, attrs["context_dense_shapes"], ragged)
    return [*context, *lists[:4], [batch] * list_dense, *lists[4:], [[None]] * list_ragged]


_CONTEXT_OUTPUTS = _OUTPUTS("context_", "Ncontext_sparse", "Tcontext_dense")
_LIST_OUTPUTS = _OUTPUTS("feature_list_", "Nfeature_list_sparse", "feature_list_dense_types")
_LENGTHS = "feature_list_dense_lengths: Nfeature_list_dense*int64"
_SEQUENCE_ATTRS = ", ".join(
    [
        f"N{name}: int = 0"
        for name in ("context_sparse", "feature_list_sparse", "feature_list_dense")
    ]
    + [f"{name}: list(type) = []" for name in _CONTEXT_TYPES[:2] + _LIST_TYPES[:2]]
    + [f"{name}_dense_shapes: list(shape) = []" for name in ("context", "feature_list")]
)
_SEQUENCE_ALLOWED = dict.fromkeys(_CONTEXT_TYPES + _LIST_TYPES, _KINDS)
_GROUPS = [
    f"{part}_{kind}"
    for part, kind in itertools.product(("context", "feature_list"), ("sparse", "dense", "ragged"))
]
_OLD_GROUPS = [group for group in _GROUPS if "ragged" not in group]


@op(
    "ParseSequenceExampleV2",
    "serialized: string, debug_name: string, "
    + "".join(f"{group}_keys: string, " for group in _GROUPS)
    + "feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: Tcontext_dense",
    f"{_CONTEXT_OUTPUTS}, context_ragged_values: context_ragged_value_types, "
    f"context_ragged_row_splits: context_ragged_split_types, {_LIST_OUTPUTS}, {_LENGTHS}, "
    "feature_list_ragged_values: feature_list_ragged_value_types, "
    "feature_list_ragged_outer_splits: feature_list_ragged_split_types, "
    "feature_list_ragged_inner_splits: feature_list_ragged_split_types",
    _SEQUENCE_ATTRS
    + "".join(
        f", {part}_ragged_{kind}_types: list(type) = []"
        for part, kind in itertools.product(("context", "feature_list"), ("value", "split"))
    ),
    **_SEQUENCE_ALLOWED,
)
class ParseSequenceExampleV2:
    differentiable = False

    def shape(serialized: Tensor, *others: Tensor, **attrs: object) -> InferredShapes:
        return _sequence_shapes(serialized, attrs)

    def kernel(
        serialized: Array, names: Array, *others: Any, **attrs: object
    ) -> Sequence[Array | Sequence[Array]]:
        *keys, optional = (array.ravel().tolist() for array in others[:7])
        return _parse_sequences(_Batch(serialized, names), keys, optional, others[7], attrs)


def _parse_old_sequences(
    batch: _Batch, keys: Sequence[Sequence[bytes]], optional: Any, *rest: Any
) -> list[Any]:
    flags = [key in optional for key in keys[3]]
    return _parse_sequences(batch, [*keys[:2], (), *keys[2:], ()], flags, *rest)


@op(
    "ParseSequenceExample",
    "serialized: string, debug_name: string, context_dense_defaults: Tcontext_dense",
    f"{_CONTEXT_OUTPUTS}, {_LIST_OUTPUTS}, {_LENGTHS}",
    "feature_list_dense_missing_assumed_empty: list(string), Ncontext_dense: int = 0, "
    + "".join(f"{group}_keys: list(string), " for group in _OLD_GROUPS)
    + _SEQUENCE_ATTRS,
    **_SEQUENCE_ALLOWED,
)
class ParseSequenceExample:
    differentiable = False

    def shape(
        serialized: Tensor, *others: Sequence[Tensor] | Tensor, **attrs: object
    ) -> InferredShapes:
        shapes = _sequence_shapes(serialized, attrs)
        return shapes[:4] + shapes[6:11]

    def kernel(
        serialized: Array, names: Array, defaults: Sequence[Array], **attrs: Any
    ) -> Sequence[Array | Sequence[Array]]:
        keys = [list(map(attribute_bytes, attrs[f"{group}_keys"])) for group in _OLD_GROUPS]
        optional = list(map(attribute_bytes, attrs["feature_list_dense_missing_assumed_empty"]))
        outputs = _parse_old_sequences(_Batch(serialized, names), keys, optional, defaults, attrs)
        return outputs[:4] + outputs[6:11]


@op(
    "ParseSingleSequenceExample",
    "serialized: string, feature_list_dense_missing_assumed_empty: string, "
    + "".join(f"{group}_keys: N{group}*string, " for group in _OLD_GROUPS)
    + "context_dense_defaults: Tcontext_dense, debug_name: string",
    f"{_CONTEXT_OUTPUTS}, {_LIST_OUTPUTS}",
    f"Ncontext_dense: int = 0, {_SEQUENCE_ATTRS}",
    **_SEQUENCE_ALLOWED,
)
class ParseSingleSequenceExample:
    differentiable = False

    def shape(
        serialized: Tensor, *others: Sequence[Tensor] | Tensor, **attrs: object
    ) -> InferredShapes:
        shapes = _sequence_shapes(serialized, attrs)
        return shapes[:4] + shapes[6:10]

    def kernel(
        serialized: Array, optional: Array, *others: Any, **attrs: object
    ) -> Sequence[Array | Sequence[Array]]:
        keys = [[key.item() for key in group] for group in others[:4]]
        batch = _Batch(serialized, others[5])
        outputs = _parse_old_sequences(batch, keys, optional.tolist(), others[4], attrs)
        return outputs[:4] + outputs[6:10]
