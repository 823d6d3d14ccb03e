"""Parses serialised `Example`s and `SequenceExample`s into dicts of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from thinflow.api.io._features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from thinflow.api.sparse._layout import reorder
from thinflow.composite.ragged import partitions
from thinflow.composite.ragged.partitions import RowPartition, cast, check, pick
from thinflow.composite.ragged.tensor import RaggedTensor, is_ragged, nested, nrows_of
from thinflow.composite.sparse import SparseTensor, shaped
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.registry import raw
from thinflow.core.shapes import as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import array as arrays


class _Request:
    """The stored features that a dict of descriptions needs, by the kind of their result."""

    def __init__(self, features: Mapping[str, Any] | None, in_lists: bool = False) -> None:
        self.features, self.in_lists = dict(sorted((features or {}).items())), in_lists
        self.sparse: dict[str, Any] = {}
        self.dense: dict[str, Any] = {}
        self.ragged: dict[str, Any] = {}
        for key, feature in self.features.items():
            self._add(key, feature)

    def _add(self, key: str, feature: object) -> None:
        if isinstance(feature, VarLenFeature):
            _require(self.sparse, key, as_dtype(feature.dtype))
        elif isinstance(feature, RaggedFeature):
            splits = feature.row_splits_dtype
            _require(self.ragged, feature.value_key or key, (feature.dtype, splits))
            for partition in feature.partitions:
                if not isinstance(partition, RaggedFeature.UniformRowLength):
                    _require(self.ragged, partition.key, (dtypes.int64, splits))
        elif isinstance(feature, SparseFeature) and not self.in_lists:
            for index_key in _listed(feature.index_key):
                _require(self.sparse, index_key, dtypes.int64)
            _require(self.sparse, feature.value_key, as_dtype(feature.dtype))
        elif isinstance(feature, FixedLenSequenceFeature) or (
            isinstance(feature, FixedLenFeature) and not self.in_lists
        ):
            if feature.shape is None or not as_shape(feature.shape).is_fully_defined():
                raise ValueError(
                    f"The shape of the feature {key} must be fully known, but is {feature.shape}. "
                    "For any number of values, use FixedLenSequenceFeature or VarLenFeature."
                )
            self.dense[key] = feature
        else:
            where = "a feature list" if self.in_lists else "a feature"
            raise ValueError(f"{key}={feature!r} does not describe {where}.")

    def shapes_and_defaults(self) -> tuple[list[Any], list[Any]]:
        """Those of the dense features of an `Example`. An empty default means a required one."""
        shapes, defaults = [], []
        for key, feature in self.dense.items():
            shape, default = as_shape(feature.shape), feature.default_value
            if isinstance(feature, FixedLenSequenceFeature):
                if not feature.allow_missing:
                    raise ValueError(
                        f"Outside a feature list, the FixedLenSequenceFeature {key} needs "
                        "allow_missing=True."
                    )
                shapes.append([None] + shape)
                padding = arrays.zeros([], feature.dtype) if default is None else default
                defaults.append(arrays.reshape(convert_to_tensor(padding, feature.dtype), []))
                continue
            shapes.append(shape)
            value = convert_to_tensor([] if default is None else default, feature.dtype)
            defaults.append(value if default is None else arrays.reshape(value, shape))
        return shapes, defaults

    def keys(self) -> list[Any]:
        groups = self.sparse, self.dense, self.ragged
        return [convert_to_tensor(list(group), dtypes.string) for group in groups]

    def types(self, prefix: str = "") -> dict[str, Any]:
        return {
            f"{prefix}sparse_types": list(self.sparse.values()),
            f"{prefix}ragged_value_types": [pair[0] for pair in self.ragged.values()],
            f"{prefix}ragged_split_types": [pair[1] for pair in self.ragged.values()],
        }

    def results(self, batch: Any, outputs: Sequence[Any]) -> dict[str, Any]:
        """The dict that was asked for, from an op's sparse parts, dense values and ragged parts."""
        shape = batch + [None] * (1 + self.in_lists)
        sparse = {key: shaped(p, shape) for key, *p in zip(self.sparse, *outputs[:3], strict=True)}
        dense, ragged = dict(zip(self.dense, outputs[3], strict=True)), {}
        for key, values, *splits in zip(self.ragged, *outputs[4:], strict=True):
            rows = nested(values, list(map(RowPartition, splits)))
            ragged[key] = rows.values if batch.rank == 0 else rows
        results = {}
        for key, feature in self.features.items():
            if isinstance(feature, RaggedFeature):
                results[key] = _ragged_feature(feature, ragged[feature.value_key or key], ragged)
            elif isinstance(feature, SparseFeature):
                results[key] = _sparse_feature(feature, sparse)
            else:
                results[key] = dense[key] if key in dense else sparse[key]
        # As in TensorFlow: what the op gave as it is comes first, sparse before dense.
        return {key: results[key] for key in (*sparse, *dense, *results) if key in results}


def _require(stored: dict[str, Any], key: str, kind: DType | Sequence[DType]) -> None:
    if stored.setdefault(key, kind) != kind:
        raise ValueError(f"Conflicting types for the feature {key}: {stored[key]} and {kind}.")


def _listed(value: int | str) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _sparse_feature(feature: SparseFeature, stored: dict[str, SparseTensor]) -> SparseTensor:
    values, sizes = stored[feature.value_key], _listed(feature.size)
    columns = [stored[key].values[:, None] for key in _listed(feature.index_key)]
    if len(columns) != len(sizes):
        raise ValueError(f"{feature} needs one size for each index key.")
    indices = arrays.concat([values.indices[:, :-1], *columns], 1)
    shape = arrays.concat([values.dense_shape[:-1], cast(sizes, dtypes.int64)], 0)
    result = shaped((indices, values.values, shape), values.shape[:-1] + sizes)
    return result if feature.already_sorted else reorder(result)


def _ragged_feature(feature: RaggedFeature, values: Any, stored: dict[str, Any]) -> Any:
    outer = values._nested_row_partitions if is_ragged(values) else ()
    if outer and not feature.partitions:
        return values
    dtype, flat = feature.row_splits_dtype, values.flat_values if outer else values
    # One record is a batch of one, and the steps of feature lists are records too.
    whole = RowPartition(arrays.stack([cast(0, dtype), nrows_of(flat, dtype)]))
    records = outer[-1] if outer else whole
    for partition in reversed(feature.partitions):
        if isinstance(partition, RaggedFeature.UniformRowLength):
            flat = _in_uniform_rows(flat, partition.length)
            records = RowPartition(records.row_splits() // partition.length)
            continue
        encoding = stored[partition.key]
        if outer:
            own, numbers = encoding._nested_row_partitions[-1], encoding.flat_values
        else:
            own = RowPartition(arrays.stack([cast(0, dtype), nrows_of(encoding, dtype)]))
            numbers = encoding
        splits, counts = _batched_splits(partition, cast(numbers, dtype), own, records)
        flat = RaggedTensor.from_row_splits(flat, splits, validate=feature.validate)
        rows = partitions.of_lengths(counts)
        if feature.validate:
            fits = raw.Equal(pick(splits, rows.row_splits()), records.row_splits())
            check(fits, f"The rows in {partition.key} do not cover their record's values.")
        records = rows
    return nested(flat, [*outer[:-1], records]) if outer else flat


def _in_uniform_rows(values: Any, length: int) -> Any:
    if is_ragged(values):
        return RaggedTensor.from_uniform_row_length(values, length)
    return arrays.reshape(values, [-1, length, *values.shape[1:]])


def _batched_splits(
    kind: object, numbers: Tensor, own: RowPartition, records: RowPartition
) -> tuple[Tensor, Tensor]:
    """The splits of all the records' rows, and how many rows each record has.

    `own` divides `numbers` among the records, and `records` divides the values among them.
    """
    counts, starts = own.row_lengths(), own.spread(records.row_starts())
    if isinstance(kind, RaggedFeature.RowLengths):
        return partitions.of_lengths(numbers).row_splits(), counts
    if isinstance(kind, RaggedFeature.RowStarts):
        return arrays.concat([numbers + starts, records.row_splits()[-1:]], 0), counts
    if isinstance(kind, RaggedFeature.ValueRowIds):
        counts = raw.Maximum(
            raw.UnsortedSegmentMax(numbers + 1, own.value_rowids(), own.nrows()), 0
        )
        rows = partitions.of_lengths(counts)
        ids = numbers + own.spread(rows.row_starts())
        return RowPartition.from_value_rowids(ids, rows.nvals(), False).row_splits(), counts
    limits = numbers + starts
    if isinstance(kind, RaggedFeature.RowSplits):
        limits = pick(limits, raw.Where(own.offsets_in_rows() > 0)[:, 0])
        counts = raw.Maximum(counts - 1, 0)
    return arrays.concat([[0], limits], 0), counts


def _strings(value: Any) -> Tensor:
    return convert_to_tensor([] if value is None else value, dtypes.string)


def _records(serialized: TensorLike, *requests: _Request) -> Tensor:
    if not any(request.features for request in requests):
        raise ValueError("There are no features to parse: give a dict that describes some.")
    serialized = convert_to_tensor(serialized, dtypes.string)
    if not serialized.shape and any(request.ragged for request in requests):
        raise ValueError("A RaggedFeature needs the rank of the serialised records to be known.")
    return serialized


def _one_record(serialized: TensorLike) -> Tensor:
    serialized = convert_to_tensor(serialized, dtypes.string)
    if serialized.shape.rank:
        raise ValueError(
            f"One record is a scalar, but got the shape {serialized.shape}. For a batch, use "
            "parse_example or parse_sequence_example."
        )
    return serialized if serialized.shape else raw.EnsureShape(serialized, shape=[])


def parse_example(
    serialized: TensorLike,
    features: Mapping[str, Any],
    example_names: Any = None,
    name: str | None = None,
) -> dict[str, Any]:
    """A tensor for each described feature of a vector of `Example`s."""
    request = _Request(features)
    serialized = _records(serialized, request)
    shapes, defaults = request.shapes_and_defaults()
    outputs = raw.ParseExampleV2(
        serialized,
        _strings(example_names),
        *request.keys(),
        defaults,
        num_sparse=len(request.sparse),
        dense_shapes=shapes,
        **request.types(),
        name=name,
    )
    return request.results(serialized.shape, outputs)


def parse_single_example(
    serialized: TensorLike,
    features: Mapping[str, Any],
    example_names: Any = None,
    name: str | None = None,
) -> dict[str, Any]:
    """A tensor for each described feature of one `Example`."""
    return parse_example(_one_record(serialized), features, example_names, name)


def parse_sequence_example(
    serialized: TensorLike,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The context and the feature lists of `SequenceExample`s, and the dense lists' lengths."""
    context, lists = _Request(context_features), _Request(sequence_features, in_lists=True)
    serialized = _records(serialized, context, lists)
    shapes, defaults = context.shapes_and_defaults()
    steps = lists.dense.values()
    if any(feature.default_value is not None for feature in steps):
        raise ValueError("A feature list cannot have a default_value. It is padded with zeros.")
    outputs = raw.ParseSequenceExampleV2(
        serialized,
        _strings(example_names),
        *context.keys(),
        *lists.keys(),
        convert_to_tensor([bool(feature.allow_missing) for feature in steps], dtypes.bool),
        defaults,
        Ncontext_sparse=len(context.sparse),
        Nfeature_list_sparse=len(lists.sparse),
        Nfeature_list_dense=len(steps),
        context_dense_shapes=shapes,
        feature_list_dense_types=[feature.dtype for feature in steps],
        feature_list_dense_shapes=[feature.shape for feature in steps],
        **context.types("context_"),
        **lists.types("feature_list_"),
        name=name,
    )
    return (
        context.results(serialized.shape, outputs[:6]),
        lists.results(serialized.shape, outputs[6:10] + outputs[11:]),
        dict(zip(lists.dense, outputs[10], strict=True)),
    )


def parse_single_sequence_example(
    serialized: TensorLike,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The context and the feature lists of one `SequenceExample`."""
    described = context_features, sequence_features
    return parse_sequence_example(_one_record(serialized), *described, example_name, name)[:2]
