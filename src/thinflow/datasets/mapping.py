"""Transformations that apply a function to each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from thinflow.core import dtypes
from thinflow.datasets import elements
from thinflow.datasets.base import DatasetBase, DatasetSpec, int64
from thinflow.datasets.tracing import Traced, trace, trace_with_state
from thinflow.ops.data.datasets import AUTOTUNE

Function = Callable[..., Any]


def order_attribute(deterministic: bool | None) -> str:
    return "default" if deterministic is None else "true" if deterministic else "false"


def inner_spec(traced: Traced, argument: str) -> Any:
    """The spec of the elements of the dataset that a function returns."""
    if not isinstance(traced.result, DatasetSpec):
        raise TypeError(f"`{argument}` must return a tf.data.Dataset, not {traced.result}.")
    return traced.result.element_spec


class Mapping(DatasetBase):
    def map(
        self,
        map_func: Function,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> Self:
        """The results of `map_func` on each element, always in order."""
        if synchronous and num_parallel_calls is not None:
            raise ValueError("`synchronous` cannot be used with `num_parallel_calls`.")
        traced = trace(map_func, self.element_spec, "map")
        common = {"spec": traced.result, "f": traced.graph, "preserve_cardinality": True}
        if num_parallel_calls is None:
            return self._then(
                "MapDataset", traced.captures, force_synchronous=synchronous, name=name, **common
            )
        return self._then(
            "ParallelMapDatasetV2",
            traced.captures,
            int64(num_parallel_calls),
            deterministic=order_attribute(deterministic),
            use_unbounded_threadpool=use_unbounded_threadpool,
            name=name,
            **common,
        )

    def _tested(self, op: str, predicate: Function, purpose: str, name: str | None) -> Self:
        traced = trace(predicate, self.element_spec, purpose)
        if not traced.gives_scalar(dtypes.bool):
            raise ValueError(f"`predicate` must return a scalar bool tensor, not {traced.result}.")
        return self._then(op, traced.captures, predicate=traced.graph, name=name)

    def filter(self, predicate: Function, name: str | None = None) -> Self:
        """The elements for which `predicate` holds."""
        return self._tested("FilterDataset", predicate, "filter", name)

    def take_while(self, predicate: Function, name: str | None = None) -> Self:
        """The elements before the first for which `predicate` fails."""
        return self._tested("TakeWhileDataset", predicate, "take_while", name)

    def flat_map(self, map_func: Function, name: str | None = None) -> Self:
        """The elements of the datasets that `map_func` makes, one dataset after another."""
        traced = trace(map_func, self.element_spec, "flat_map")
        spec = inner_spec(traced, "map_func")
        return self._then("FlatMapDataset", traced.captures, spec=spec, f=traced.graph, name=name)

    def interleave(
        self,
        map_func: Function,
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """Takes `block_length` elements in turn from `cycle_length` of `map_func`'s datasets."""
        traced = trace(map_func, self.element_spec, "interleave")
        inputs = traced.captures, int64(cycle_length, AUTOTUNE), int64(block_length, 1)
        common = {"spec": inner_spec(traced, "map_func"), "f": traced.graph, "name": name}
        if num_parallel_calls is None:
            return self._then("InterleaveDataset", *inputs, **common)
        return self._then(
            "ParallelInterleaveDatasetV4",
            *inputs,
            AUTOTUNE,
            AUTOTUNE,
            int64(num_parallel_calls),
            deterministic=order_attribute(deterministic),
            **common,
        )

    def scan(self, initial_state: Any, scan_func: Function, name: str | None = None) -> Self:
        """A map with a state: `scan_func(state, element)` gives the new state and the result."""

        def new_state(result: Any) -> Any:
            if not (isinstance(result, tuple) and len(result) == 2):
                raise TypeError(f"`scan_func` must return a new state and a value, not {result}.")
            return result[0]

        state = elements.normalize(initial_state)
        traced, spec = trace_with_state(
            scan_func, elements.spec_of(state), self.element_spec, "scan", new_state
        )
        return self._then(
            "ScanDataset",
            elements.to_tensors(spec, state),
            traced.captures,
            spec=traced.result[1],
            f=traced.graph,
            preserve_cardinality=True,
            name=name,
        )
