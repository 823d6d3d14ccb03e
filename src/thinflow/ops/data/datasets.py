"""The ops that make datasets. Each only records its arguments, as a `Plan` in a variant.

`thinflow.datasets.readers` gives plans their meaning, when something iterates over one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from thinflow.core import dtypes
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.registry import define_op
from thinflow.core.resources import Resource
from thinflow.core.shapes import SCALAR
from thinflow.core.signature import Argument
from thinflow.core.types import Array
from thinflow.core.upward import upward

AUTOTUNE = -1
INFINITE = -1
UNKNOWN = -2

ELEMENT_ATTRS = "output_types: list(type), output_shapes: list(shape)"
DATASET_OPS: set[str] = set()


class Plan:
    """One stage of a pipeline. Its members are the inputs and attributes of the op that made it.

    Scalars are Python values, input datasets are plans, and functions are `Closure`s.
    """

    def __init__(self, op: str, **arguments: Any) -> None:
        self.__dict__.update(arguments)
        self.op = op
        self.arguments = arguments
        self.shared: dict[str, Any] = {}
        """What outlives one pass: a cache, a shuffle's seeds, the results of analysis."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Closure(NamedTuple):
    """A function graph with the values of its captures."""

    graph: Any
    captured: list[np.ndarray]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return upward.runtime.run_function(self.graph, [*arrays, *self.captured])


_VECTORS = {"filenames", "byte_offsets", "select_cols", "exclude_cols", "row_shape", "batch_sizes"}
_POSITIVE = {"batch_size", "size", "shift", "stride", "num_shards", "block_length", "record_bytes"}
_TUNABLE = {"num_parallel_calls", "cycle_length"}


def _plain(argument: Argument, value: Any) -> Any:
    if argument.is_list:
        return [array[()] for array in value] if argument.dtype is dtypes.variant else value
    if argument.name in _VECTORS:
        if value.ndim > 1:
            raise ValueError(f"{argument.name} must be a scalar or a vector, not {value.shape}")
        return value.ravel().tolist()
    if value.ndim:
        raise ValueError(f"{argument.name} must be a scalar, but has shape {value.shape}")
    return value.item()


def _check(plan: Plan) -> None:
    given = plan.arguments
    for name in given.keys() & (_POSITIVE | _TUNABLE):
        if given[name] <= 0 and not (name in _TUNABLE and given[name] == AUTOTUNE):
            raise ValueError(f"{name} must be greater than zero, but it is {given[name]}")
    for name in given.keys() & {"header_bytes", "footer_bytes"}:
        if given[name] < 0:
            raise ValueError(f"{name} cannot be negative, but it is {given[name]}")
    if given.get("compression_type", b"") not in (b"", b"ZLIB", b"GZIP"):
        raise ValueError(f"compression_type must be '', 'ZLIB' or 'GZIP': {plan.compression_type}")
    match plan.op:
        case "RangeDataset" if plan.step == 0:
            raise ValueError("step must be a non-zero integer")
        case "ShardDataset" if not 0 <= plan.index < plan.num_shards:
            raise ValueError(f"index must be from 0 to {plan.num_shards - 1}, not {plan.index}")
        case "ShuffleDatasetV3" if plan.buffer_size <= 0 and plan.buffer_size != UNKNOWN:
            raise ValueError(f"buffer_size must be greater than zero, not {plan.buffer_size}")
        case "PrefetchDataset" if plan.buffer_size < AUTOTUNE:
            raise ValueError(f"buffer_size must be at least 0, or AUTOTUNE: {plan.buffer_size}")
        case "TensorSliceDataset":
            shapes = [array.shape for array in plan.components]
            if () in shapes or len({shape[0] for shape in shapes}) != 1:
                raise ValueError(f"All components must have one size on axis 0, but are {shapes}")
        case "CSVDatasetV2" if len(plan.field_delim) != 1:
            raise ValueError(f"field_delim must be one byte, not {plan.field_delim}")


def _define(name: str, inputs: str, attrs: str = "", element: str = ELEMENT_ATTRS) -> None:
    def kernel(*values: Array | Sequence[Array], **given: Any) -> Plan:
        try:
            for argument, value in zip(made.inputs, values, strict=True):
                given[argument.name] = _plain(argument, value)
            for key in [key for key in given if key.endswith("other_arguments")]:
                if key in made.attributes:
                    continue
                function = key.removesuffix("other_arguments")[:-1]
                function = function or ("f" if "f" in given else "predicate")
                given[function] = Closure(given[function], given.pop(key))
            plan = Plan(name, **given)
            _check(plan)
        except ValueError as error:
            raise InvalidArgumentError.of(f"{error} [Op:{name}]") from None
        return plan

    made = define_op(
        name,
        inputs,
        "handle: variant",
        ", ".join(filter(None, [attrs, element])),
        {},
        shape=lambda *inputs: SCALAR,
        kernel=kernel,
        differentiable=False,
        # Each run makes a plan with a cache or seeds of its own, so none may be folded.
        stateful=True,
    )
    DATASET_OPS.add(name)


def _on(name: str, inputs: str = "", attrs: str = "", element: str = ELEMENT_ATTRS) -> None:
    """Defines a transformation of one dataset."""
    _define(name, ", ".join(filter(None, ["input_dataset: variant", inputs])), attrs, element)


def _with_functions(name: str, *functions: str) -> None:
    inputs = [f"{each}_other_arguments: T{each}_other_arguments" for each in functions]
    attrs = [f"{each}: func" for each in functions]
    attrs += [f"T{each}_other_arguments: list(type)" for each in functions]
    _on(name, ", ".join(inputs), ", ".join(attrs), _NAMED if "window" in name.lower() else _BARE)


_BARE = ELEMENT_ATTRS
_METADATA = "metadata: string = ''"
_NAMED = f"{_BARE}, {_METADATA}"
_TYPED = f"Toutput_types: list(type), output_shapes: list(shape), {_METADATA}"
_CAPTURES = "other_arguments: Targuments"
_F = "f: func, Targuments: list(type)"
_PREDICATE = "predicate: func, Targuments: list(type)"
_FILES = "filenames: string, compression_type: string, buffer_size: int64"
_ORDER = "deterministic: string = 'default'"
_MAP = f"{_F}, use_inter_op_parallelism: bool = True, preserve_cardinality: bool = False"
_CYCLE = f"{_CAPTURES}, cycle_length: int64, block_length: int64"
_SEEDS = "seed: int64, seed2: int64, seed_generator: resource"
_SPLIT = "replicate_on_split: bool = False"
_COPY = "parallel_copy: bool = False"

_define("TensorDataset", "components: Toutput_types", "", _TYPED)
_define(
    "TensorSliceDataset", "components: Toutput_types", f"is_files: bool = False, {_SPLIT}", _TYPED
)
_define("RangeDataset", "start: int64, stop: int64, step: int64", _SPLIT, _NAMED)
_define("RandomDatasetV2", _SEEDS, "rerandomize_each_iteration: bool = False", _NAMED)
_define("ListDataset", "tensors: Tinput_types", "Tinput_types: list(type)", _NAMED)
_define("TFRecordDataset", _FILES, "", _METADATA)
_define("TextLineDataset", _FILES, "", _METADATA)
_define(
    "FixedLengthRecordDatasetV2",
    "filenames: string, header_bytes: int64, record_bytes: int64, footer_bytes: int64, "
    "buffer_size: int64, compression_type: string",
    "",
    _METADATA,
)
_define(
    "CSVDatasetV2",
    f"{_FILES}, header: bool, field_delim: string, use_quote_delim: bool, na_value: string, "
    "select_cols: int64, record_defaults: output_types, exclude_cols: int64",
)
# TensorFlow has no such op. `source` holds a Python function of `args` that gives an iterator.
_define("_PythonDataset", "source: resource, args: Targs", "Targs: list(type)")

_on("MapDataset", _CAPTURES, f"{_MAP}, force_synchronous: bool = False", _NAMED)
_on(
    "ParallelMapDatasetV2",
    f"{_CAPTURES}, num_parallel_calls: int64",
    f"{_MAP}, {_ORDER}, use_unbounded_threadpool: bool = False",
    _NAMED,
)
_on("FilterDataset", _CAPTURES, _PREDICATE, _NAMED)
_on("TakeWhileDataset", _CAPTURES, _PREDICATE, _NAMED)
_on(
    "ScanDataset",
    f"initial_state: Tstate, {_CAPTURES}",
    f"{_F}, Tstate: list(type), preserve_cardinality: bool = False, "
    "use_default_device: bool = True",
    _NAMED,
)
_on("FlatMapDataset", _CAPTURES, _F, _NAMED)
_on("InterleaveDataset", _CYCLE, _F, _NAMED)
_on(
    "ParallelInterleaveDatasetV4",
    f"{_CYCLE}, buffer_output_elements: int64, prefetch_input_elements: int64, "
    "num_parallel_calls: int64",
    f"{_F}, {_ORDER}",
    _NAMED,
)
_with_functions("GroupByWindowDataset", "key_func", "reduce_func", "window_size_func")
_with_functions("GroupByReducerDataset", "key_func", "init_func", "reduce_func", "finalize_func")

_on("BatchDatasetV2", "batch_size: int64, drop_remainder: bool", _COPY, _NAMED)
_on(
    "ParallelBatchDataset",
    "batch_size: int64, num_parallel_calls: int64, drop_remainder: bool",
    f"{_COPY}, {_ORDER}",
    _NAMED,
)
_on(
    "PaddedBatchDatasetV2",
    "batch_size: int64, padded_shapes: N*int64, padding_values: Toutput_types, "
    "drop_remainder: bool",
    _COPY,
    _TYPED,
)
_on("DenseToSparseBatchDataset", "batch_size: int64, row_shape: int64")
_on("UnbatchDataset", "", "", _NAMED)
_on("RebatchDatasetV2", "batch_sizes: int64, drop_remainder: bool")
_on("WindowDataset", "size: int64, shift: int64, stride: int64, drop_remainder: bool", "", _NAMED)

_on(
    "ShuffleDatasetV3",
    f"buffer_size: int64, {_SEEDS}",
    "reshuffle_each_iteration: bool = True",
    _NAMED,
)
_on("RepeatDataset", "count: int64", "", _NAMED)
_on("TakeDataset", "count: int64", "", _NAMED)
_on("SkipDataset", "count: int64", "", _NAMED)
_on("ShardDataset", "num_shards: int64, index: int64", "require_non_empty: bool = False", _NAMED)
_on("UniqueDataset", "", "", _NAMED)
_on("IgnoreErrorsDataset", "", "log_warning: bool = False")
_on("AssertCardinalityDataset", "cardinality: int64")
_on(
    "PrefetchDataset",
    "buffer_size: int64",
    "slack_period: int = 0, legacy_autotune: bool = True, buffer_size_min: int = 0",
    _NAMED,
)
_on("CacheDatasetV2", "filename: string, cache: resource", "", _NAMED)
_on("OptionsDataset", "", "serialized_options: string", _NAMED)
_on("ConcatenateDataset", "another_dataset: variant", "", _NAMED)
_define("ZipDataset", "input_datasets: N*variant", "", _NAMED)
_define(
    "DirectedInterleaveDataset",
    "selector_input_dataset: variant, data_input_datasets: N*variant",
    "stop_on_empty_dataset: bool = False",
)

# TensorFlow's graphs pass these where a plan here keeps the state itself.
for _name in ("DummySeedGenerator", "DummyMemoryCache"):
    define_op(
        _name, "", "handle: resource", "", {}, shape=lambda: SCALAR, kernel=Resource, stateful=True
    )


class HostFunction(Resource):
    """NumPy code that a function calls when it runs on a block of elements."""

    def __init__(self, function: Callable[..., Sequence[np.ndarray]]) -> None:
        self.function = function


def _call_on_host(function: np.ndarray, args: list[np.ndarray]) -> Sequence[np.ndarray]:
    if not isinstance(held := function[()], HostFunction):
        raise ValueError(f"The handle is of a {type(held).__name__}, not of a function")
    return held.function(*args)


# TensorFlow has no such op, and no file can hold the resource that it needs.
define_op(
    "_CallOnHost",
    "function: resource, args: Targs",
    "results: output_types",
    f"Targs: list(type), {ELEMENT_ATTRS}",
    {},
    shape=lambda function, args, *, output_shapes: output_shapes,
    kernel=_call_on_host,
    differentiable=False,
    takes_columns=True,
)
