"""Traces a step once for all replicas on accelerators, where `replicas` traces it for each."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.graph import FuncGraph, Graph
from thinflow.core.registry import raw
from thinflow.core.tensor import SymbolicTensor, Tensor, variable_of
from thinflow.core.variable import variable_accessed
from thinflow.distribution import replicated
from thinflow.distribution.replica_ops import AcrossReplicas
from thinflow.distribution.replicas import ReplicaContext
from thinflow.distribution.scopes import as_reduce_op, entered
from thinflow.distribution.values import Mirrored, PerReplica, regroup, select
from thinflow.distribution.variables import DistributedVariable
from thinflow.tracing.building import spec_of
from thinflow.tracing.function import trace


class NeedsEachReplica(BaseException):
    """The step has to be traced for each replica. No handler in the step may catch this."""


class _EveryReplica(ReplicaContext):
    """Stands for each of this worker's replicas."""

    def __init__(self, strategy: Any, graph: Graph | None) -> None:
        extended = strategy.extended
        super().__init__(strategy, extended.first_replica)
        self._graph, self._workers = graph, self.combiner.workers
        across = AcrossReplicas(len(extended.worker_devices), self._workers)
        total = strategy.num_replicas_in_sync
        self.combiner = dataclasses.replace(self.combiner, workers=total, across=across)

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        return raw._ReplicaId() + self._id

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        raise NeedsEachReplica

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        if self._workers == 1 and all(map(self.is_from_outside, nest.flatten(value))):
            as_reduce_op(reduce_op)
            return value
        return self.combined(reduce_op, value, options)

    def is_from_outside(self, leaf: object) -> bool:
        """Whether it is a tensor that all replicas share."""
        graph = leaf.graph if isinstance(leaf, SymbolicTensor) else None
        while isinstance(graph, FuncGraph) and graph is not self._graph:
            graph = graph.parent
        return isinstance(leaf, Tensor) and graph is not self._graph


def _common_spec(parts: Sequence[object]) -> Any:
    first, *others = map(spec_of, parts)
    spec = getattr(first, "most_specific_common_supertype", lambda _: None)(others)
    if spec is None:
        raise NeedsEachReplica
    return spec


def _on_replica(captured: Tensor, strategy: Any, number: int) -> Tensor:
    """The replica's own copy, if this is the handle of one of the strategy's variables."""
    variable = variable_of(captured)
    is_ours = isinstance(variable, DistributedVariable) and variable.distribute_strategy is strategy
    is_first = is_ours and captured is variable.values[0].handle  # type: ignore[union-attr]
    return variable.values[number].handle if is_first else captured  # type: ignore[union-attr]


def run_traced_once(strategy: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Adds a call of the function on each local replica to the graph that is being built."""
    devices, given = strategy.extended.worker_devices, (args, kwargs)
    if not replicated.accelerators(devices):
        raise NeedsEachReplica
    leaves = nest.flatten(given)
    spread = [leaf for leaf in leaves if isinstance(leaf, PerReplica | Mirrored)]
    made: list[Any] = []

    def step(*parts: Any) -> list[Tensor]:
        own = dict(zip(map(id, spread), parts, strict=True))
        args, kwargs = nest.pack_sequence_as(given, [own.get(id(x), x) for x in leaves])
        with entered(strategy, replica := _EveryReplica(strategy, context.graph)):
            result = function(*args, **kwargs)
        flat = nest.flatten(result, expand_composites=True)
        is_own = [isinstance(x, Tensor) and not replica.is_from_outside(x) for x in flat]
        made[:] = result, flat, is_own
        return [leaf for leaf, wanted in zip(flat, is_own, strict=True) if wanted]

    specs = [_common_spec(each.values) for each in spread]
    notify = getattr(context.graph, "on_variable_created", None)
    graph = trace(step, specs, autograph=False, name="replica", on_variable_created=notify).graph
    inputs = [
        tensor
        for number in range(len(devices))
        for tensor in (
            *nest.flatten(select(number, spread), expand_composites=True),
            *(_on_replica(each, strategy, number) for each in graph.external_captures),
        )
    ]
    for variable in graph.variables:
        variable_accessed(variable)
    types = graph.output_types * len(devices)
    outputs = iter(raw._Replicated(inputs, Tout=types, f=graph, devices=list(devices)) or ())
    result, flat, is_own = made
    parts = [
        [next(outputs) if wanted else leaf for leaf, wanted in zip(flat, is_own, strict=True)]
        for _ in devices
    ]
    return regroup([nest.pack_sequence_as(result, each, expand_composites=True) for each in parts])
