"""The dataset ops of older graphs, written in those that `tf.data` uses now."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.graph import FuncGraph
from thinflow.core.registry import op, raw
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import Array
from thinflow.core.upward import upward
from thinflow.ops.common.composed import composed
from thinflow.ops.data.datasets import AUTOTUNE, ELEMENT_ATTRS

_METADATA = "metadata: string = ''"
_NAMED = f"{ELEMENT_ATTRS}, {_METADATA}"
_FUNCTION = "f: func, Targuments: list(type)"
_CYCLE = "other_arguments: Targuments, cycle_length: int64, block_length: int64"
_SEEDS = "seed: int64, seed2: int64"


def _source(name: str, inputs: str, attrs: str) -> Callable[..., Any]:
    return composed(name, inputs, "handle: variant", attrs, differentiable=False)


def _stage(name: str, inputs: str, attrs: str = _NAMED) -> Callable[..., Any]:
    return _source(name, ", ".join(filter(None, ["input_dataset: variant", inputs])), attrs)


def _element(attrs: dict[str, Any]) -> dict[str, Any]:
    return {name: attrs[name] for name in ("output_types", "output_shapes")}


def _order(sloppy: bool) -> str:
    return "false" if sloppy else "default"


_stage("BatchDataset", "batch_size: int64")(
    lambda *inputs, **attrs: raw.BatchDatasetV2(*inputs, False, **attrs)
)
_stage(
    "PaddedBatchDataset",
    "batch_size: int64, padded_shapes: N*int64, padding_values: Toutput_types",
    f"Toutput_types: list(type), output_shapes: list(shape), {_METADATA}",
)(lambda *inputs, **attrs: raw.PaddedBatchDatasetV2(*inputs, False, **attrs))
_stage("CacheDataset", "filename: string")(
    lambda *inputs, **attrs: raw.CacheDatasetV2(*inputs, raw.DummyMemoryCache(), **attrs)
)
_source("RandomDataset", _SEEDS, _NAMED)(
    lambda *seeds, **attrs: raw.RandomDatasetV2(*seeds, raw.DummySeedGenerator(), **attrs)
)
_source(
    "FixedLengthRecordDataset",
    "filenames: string, header_bytes: int64, record_bytes: int64, footer_bytes: int64, "
    "buffer_size: int64",
    _METADATA,
)(lambda *inputs, **attrs: raw.FixedLengthRecordDatasetV2(*inputs, "", **attrs))
_source(
    "CSVDataset",
    "filenames: string, compression_type: string, buffer_size: int64, header: bool, "
    "field_delim: string, use_quote_delim: bool, na_value: string, select_cols: int64, "
    "record_defaults: output_types",
    ELEMENT_ATTRS,
)(lambda *inputs, **attrs: raw.CSVDatasetV2(*inputs, np.zeros(0, np.int64), **attrs))


@_stage(
    "ShuffleDataset",
    f"buffer_size: int64, {_SEEDS}",
    f"reshuffle_each_iteration: bool = True, {_NAMED}",
)
def _shuffle(*inputs: Tensor, **attrs: object) -> Tensor:
    return raw.ShuffleDatasetV3(*inputs, raw.DummySeedGenerator(), **attrs)


@_stage(
    "ShuffleAndRepeatDataset",
    f"buffer_size: int64, {_SEEDS}, count: int64",
    f"{ELEMENT_ATTRS}, reshuffle_each_iteration: bool = True, {_METADATA}",
)
def _shuffle_and_repeat(*inputs: Tensor, **attrs: object) -> Tensor:
    return raw.RepeatDataset(_shuffle(*inputs[:-1], **attrs), inputs[-1], **_element(attrs))


@_stage(
    "ParallelMapDataset",
    "other_arguments: Targuments, num_parallel_calls: int32",
    f"{_FUNCTION}, {ELEMENT_ATTRS}, use_inter_op_parallelism: bool = True, sloppy: bool = False, "
    f"preserve_cardinality: bool = False, {_METADATA}",
)
def _map(
    source: Tensor, captured: list[Tensor], calls: Tensor, *, sloppy: bool, **attrs: object
) -> Tensor:
    calls = raw.Cast(calls, DstT=dtypes.int64)
    return raw.ParallelMapDatasetV2(source, captured, calls, deterministic=_order(sloppy), **attrs)


@_stage(
    "MapAndBatchDataset",
    "other_arguments: Targuments, batch_size: int64, num_parallel_calls: int64, "
    "drop_remainder: bool",
    f"{_FUNCTION}, {ELEMENT_ATTRS}, preserve_cardinality: bool = False, {_METADATA}",
)
def _map_and_batch(
    source: Tensor, captured: list[Tensor], size: Tensor, calls: Tensor, drop: Tensor, **attrs: Any
) -> Tensor:
    rows = {**attrs, "output_shapes": [shape[1:] for shape in attrs["output_shapes"]]}
    mapped = raw.ParallelMapDatasetV2(source, captured, calls, **rows)
    return raw.BatchDatasetV2(mapped, size, drop, **_element(attrs))


def _interleave(*inputs: Any, **attrs: Any) -> Tensor:
    if "sloppy" in attrs:
        attrs["deterministic"] = _order(attrs.pop("sloppy"))
    return raw.ParallelInterleaveDatasetV4(*inputs[:4], AUTOTUNE, AUTOTUNE, inputs[4], **attrs)


_CALLS = f"{_CYCLE}, num_parallel_calls: int64"
_ORDER = "deterministic: string = 'default'"
_stage("ParallelInterleaveDatasetV2", _CALLS, f"{_FUNCTION}, {_NAMED}, sloppy: bool = False")(
    _interleave
)
_stage("ParallelInterleaveDatasetV3", _CALLS, f"{_FUNCTION}, {_ORDER}, {_NAMED}")(_interleave)
# Its `sloppy` allows any order, and the usual one is among those.
_stage(
    "ParallelInterleaveDataset",
    f"{_CYCLE}, sloppy: bool, buffer_output_elements: int64, prefetch_input_elements: int64",
    f"{_FUNCTION}, {_NAMED}",
)(lambda *inputs, **attrs: _interleave(*inputs[:4], inputs[2], **attrs))

# These tell TensorFlow how to tune a pipeline, and change none of its elements.
_CONFIGS = "optimization_configs: list(string) = []"
for _name, _inputs, _attrs in (
    ("Model", "", "algorithm: int = 0, cpu_budget: int = 0, ram_budget: int = 0, "),
    ("Finalize", "", "has_captured_ref: bool = False, "),
    ("MaxIntraOpParallelism", "max_intra_op_parallelism: int64", ""),
    ("PrivateThreadPool", "num_threads: int64", ""),
):
    _stage(f"{_name}Dataset", _inputs, _attrs + ELEMENT_ATTRS)(lambda source, *hints: source)
for _name, _inputs in (
    ("OptimizeDataset", "optimizations: string"),
    (
        "OptimizeDatasetV2",
        "optimizations_enabled: string, optimizations_disabled: string, "
        "optimizations_default: string",
    ),
):
    _stage(_name, _inputs, f"{ELEMENT_ATTRS}, {_CONFIGS}")(lambda source, *hints: source)


def _parsed(serialized: Tensor, defaults: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
    """The components of an element, in the order of their keys. Composite ones are variants."""
    keys = [attrs[f"{kind}_keys"] for kind in ("sparse", "dense", "ragged")]
    kinds = ("sparse_types", "dense_shapes", "ragged_value_types", "ragged_split_types")
    *sparse, dense, values, splits = raw.ParseExampleV2(
        serialized,
        np.zeros(0, object),
        *(np.array([key.encode() for key in each], object) for each in keys),
        defaults,
        num_sparse=len(keys[0]),
        **{name: attrs[name] for name in kinds},
    )
    found = [raw.SerializeSparse(*parts, out_type="variant") for parts in zip(*sparse, strict=True)]
    found += dense
    for rows, flat in zip(splits, values, strict=True):
        batched = serialized.shape.rank != 0
        found.append(raw.RaggedTensorToVariant([rows] * batched, flat, batched_input=batched))
    by_key = dict(zip((key for each in keys for key in each), found, strict=True))
    return [by_key[key] for key in sorted(by_key)]


def _parse_examples(source: Tensor, calls: Tensor, defaults: list[Tensor], **attrs: Any) -> Tensor:
    with building(function := FuncGraph("parse_examples")):
        function.parameters = [function.placeholder(dtypes.string, [None])]
        function.outputs = list(map(raw.Identity, _parsed(function.parameters[0], defaults, attrs)))
    order = attrs.get("deterministic") or _order(attrs["sloppy"])
    return raw.ParallelMapDatasetV2(
        source,
        function.external_captures,
        calls,
        f=function,
        deterministic=order,
        **_element(attrs),
    )


for _name, _attrs in (("", "sloppy: bool = False"), ("V2", _ORDER)):
    _stage(
        f"ParseExampleDataset{_name}",
        "num_parallel_calls: int64, dense_defaults: Tdense",
        "sparse_keys: list(string), dense_keys: list(string), sparse_types: list(type), "
        f"Tdense: list(type), dense_shapes: list(shape), {ELEMENT_ATTRS}, {_attrs}, "
        "ragged_keys: list(string) = [], ragged_value_types: list(type) = [], "
        "ragged_split_types: list(type) = []",
    )(_parse_examples)


@op("InitializeTableFromDataset", "table_handle: resource, dataset: variant")
class InitializeTableFromDataset:
    effects = True

    def kernel(table_handle: Array, dataset: Array) -> None:
        pairs = list(upward.datasets.open_dataset(dataset.item()))
        if any(len(pair) != 2 or pair[0].ndim or pair[1].ndim for pair in pairs):
            raise ValueError("Each element of the dataset must be a scalar key and a scalar value")
        table = table_handle.item()
        keys, values = (
            EagerTensor(np.array([pair[side].item() for pair in pairs], dtype.numpy), dtype)
            for side, dtype in enumerate((table.key_dtype, table.value_dtype))
        )
        with building(None):
            raw.InitializeTableV2(table.make_handle(), keys, values)
