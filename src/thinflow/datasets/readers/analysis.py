"""What a pipeline does besides giving elements, which decides what may run ahead of its turn."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from thinflow.ops.data.datasets import DATASET_OPS, Closure, Plan
from thinflow.ops.random import seeds

# They are marked stateful or effectful so that they are neither folded nor dropped.
_HARMLESS = {*DATASET_OPS, "DummySeedGenerator", "DummyMemoryCache", "Assert", "ReadFile"}
_HARMLESS.remove("_PythonDataset")


class Impurity(enum.IntEnum):
    NONE = 0
    READS = 1
    """It reads a variable or a table, so the time at which it runs matters to it."""
    RANDOM = 2
    EFFECTS = 3
    """The program can tell when it runs."""


_of_graphs: weakref.WeakKeyDictionary[Any, Impurity] = weakref.WeakKeyDictionary()


def nodes_in(graph: Any) -> Iterator[Any]:
    """The nodes of a function and of all that it calls."""
    for node in graph.nodes:
        yield node
        for function in node.functions:
            yield from nodes_in(function)


def _of_node(node: Any) -> Impurity:
    op = node.op_def
    if op.name in _HARMLESS:
        return Impurity.NONE
    if op.effects or op.name == "_PythonDataset":
        return Impurity.EFFECTS
    if op.state is not None:
        return Impurity.RANDOM
    return Impurity.READS if op.stateful and not op.has_functions else Impurity.NONE


def impurity_of_function(function: Closure) -> Impurity:
    graph = function.graph
    if graph not in _of_graphs:
        _of_graphs[graph] = max(map(_of_node, nodes_in(graph)), default=Impurity.NONE)
    return _of_graphs[graph]


def _parts(value: Any) -> Iterator[Plan | Closure]:
    """The plans and functions in an argument, also those that are elements or captures."""
    if isinstance(value, Plan):
        yield value
    elif isinstance(value, Closure):
        yield value
        yield from _parts(value.captured)
    elif isinstance(value, list):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, np.ndarray) and value.size and isinstance(value.flat[0], Plan):
        yield from value.flat


def impurity(plan: Plan) -> Impurity:
    """That of the worst stage up to this one."""
    if "impurity" not in plan.shared:
        found = [
            impurity(part) if isinstance(part, Plan) else impurity_of_function(part)
            for part in _parts(list(plan.arguments.values()))
        ]
        own = Impurity.EFFECTS if plan.op == "_PythonDataset" else Impurity.NONE
        plan.shared["impurity"] = max([own, *found])
    return plan.shared["impurity"]


def restart_random_ops(plan: Plan) -> None:
    """As in TensorFlow, the seeded random ops in a pipeline start again with each new iterator."""
    if impurity(plan) < Impurity.RANDOM:
        return
    for part in _parts(list(plan.arguments.values())):
        if isinstance(part, Plan):
            restart_random_ops(part)
        elif impurity_of_function(part) >= Impurity.RANDOM:
            for node in nodes_in(part.graph):
                if node.hidden is not None:
                    seeds.restart(node.hidden)
