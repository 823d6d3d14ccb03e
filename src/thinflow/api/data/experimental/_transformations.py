"""Functions for `Dataset.apply`, most of them older spellings of its methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from thinflow.core import dtypes, nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.type_spec import TensorSpec
from thinflow.datasets import elements
from thinflow.datasets.base import int64, make
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.tracing import trace, trace_with_state
from thinflow.tracing.autograph.conversion import converted_if_enabled

Transformation = Callable[[Dataset], Dataset]


def as_transformation(method: Callable[..., Dataset]) -> Callable[..., Transformation]:
    """The function that takes a method's arguments first, and the dataset later."""

    def configure(*args: Any, **kwargs: object) -> Transformation:
        signature.bind(*args, **kwargs)
        return lambda dataset: method(dataset, *args, **kwargs)

    _, *parameters = inspect.signature(method).parameters.values()
    signature = inspect.Signature([each for each in parameters if each.name != "name"])
    configure.__signature__ = signature  # type: ignore[attr-defined]
    configure.__doc__ = f"`Dataset.{method.__name__}`, for `Dataset.apply`."
    return configure


def assert_cardinality(expected_cardinality: Any) -> Transformation:
    """Declares the number of elements, and checks it when they are read."""
    return lambda dataset: dataset._then("AssertCardinalityDataset", int64(expected_cardinality))


def map_and_batch(
    map_func: Callable[..., Any],
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    """`map` and then `batch`."""
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("Give `num_parallel_batches` or `num_parallel_calls`, not both.")
    calls = num_parallel_calls or batch_size * (num_parallel_batches or 1)
    return lambda dataset: dataset.map(map_func, calls).batch(batch_size, drop_remainder)


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    """`shuffle` and then `repeat`."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def parallel_interleave(
    map_func: Callable[..., Any],
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    """`interleave` with as many parallel calls as datasets in the cycle."""

    def buffered(*element: Any) -> Dataset:
        inner = converted_if_enabled(map_func)(*element)
        return inner if buffer_output_elements is None else inner.prefetch(buffer_output_elements)

    return lambda dataset: dataset.prefetch(prefetch_input_elements or 0).interleave(
        buffered, cycle_length, block_length, cycle_length, not sloppy
    )


def prefetch_to_device(device: Any, buffer_size: Any = None) -> Transformation:
    """`prefetch`. Elements stay in main memory until an op on another device needs them."""
    return lambda dataset: dataset.prefetch(buffer_size)


def pad_to_cardinality(cardinality: int, mask_key: str = "valid") -> Transformation:
    """Appends elements of zeros to a dataset of dicts, and marks which elements are real."""

    def pad(dataset: Dataset) -> Dataset:
        spec = dataset.element_spec
        if not isinstance(spec, Mapping):
            raise ValueError("`pad_to_cardinality` needs a dataset whose elements are dicts.")
        if not 0 <= (count := int(dataset.cardinality())) <= cardinality:
            raise ValueError(f"The dataset's cardinality, {count}, must be 0 to {cardinality}.")

        def zeros(leaf: Any) -> Any:
            zero = convert_to_tensor("" if leaf.dtype is dtypes.string else 0)
            zero = zero if zero.dtype is leaf.dtype else raw.Cast(zero, DstT=leaf.dtype)
            return raw.Fill(convert_to_tensor(leaf.shape.as_list(), dtypes.int32), zero)

        filler = Dataset.from_tensors({**nest.map_structure(zeros, spec), mask_key: False})
        marked = dataset.map(lambda element: {**element, mask_key: True})
        return marked.concatenate(filler.repeat(cardinality - count))

    return pad


class Reducer(NamedTuple):
    """A first state for a key, a step of `(state, element)`, and the result of a last state."""

    init_func: Callable[..., Any]
    reduce_func: Callable[..., Any]
    finalize_func: Callable[..., Any]


def group_by_reducer(key_func: Callable[..., Any], reducer: Reducer) -> Transformation:
    """One element for each key, to which `reducer` has reduced the elements with that key."""

    def group(dataset: Dataset) -> Dataset:
        purpose, spec = "group_by_reducer", dataset.element_spec
        key = trace(key_func, spec, purpose)
        if not key.gives_scalar(dtypes.int64):
            raise ValueError(f"`key_func` must return one scalar int64 tensor, not {key.result}.")
        start = trace(reducer.init_func, TensorSpec((), dtypes.int64), purpose)
        step, state = trace_with_state(reducer.reduce_func, start.result, spec, purpose)
        end = trace(reducer.finalize_func, state, purpose)
        functions = {"key_func": key, "init_func": start, "reduce_func": step, "finalize_func": end}
        return dataset._then(
            "GroupByReducerDataset",
            *(traced.captures for traced in functions.values()),
            spec=end.result,
            **{argument: traced.graph for argument, traced in functions.items()},
        )

    return group


def from_list(elements: Sequence[Any], name: str | None = None) -> Dataset:
    """A dataset of the items of a list, whose shapes may differ."""
    return _listed(elements, name)


def _listed(items: Sequence[Any], name: str | None) -> Dataset:
    if not isinstance(items, list) or not items:
        raise ValueError("`elements` must be a list that is not empty.")
    values = list(map(elements.normalize, items))
    spec = elements.spec_of(values[0])
    for value in values[1:]:
        if (spec := elements.common_spec(spec, elements.spec_of(value))) is None:
            raise TypeError("All `elements` must have the same structure and dtypes.")
    tensors = [tensor for value in values for tensor in elements.to_tensors(spec, value)]
    return make("ListDataset", spec, tensors, name=name)
