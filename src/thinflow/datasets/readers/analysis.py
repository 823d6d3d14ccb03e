"""What a pipeline does besides giving elements, which decides what may run ahead of its turn."""

from __future__ import annotations

import enum
import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from thinflow.core import dtypes
from thinflow.core.graph import Graph, Operation
from thinflow.core.tensor import SymbolicTensor
from thinflow.ops.data.datasets import DATASET_OPS, Closure, Plan
from thinflow.ops.random import seeds

_Result = TypeVar("_Result")

# They are marked stateful or effectful so that they are neither folded nor dropped.
_HARMLESS = {*DATASET_OPS, "DummySeedGenerator", "DummyMemoryCache", "Assert", "ReadFile"}
_HARMLESS.remove("_PythonDataset")


class Impurity(enum.Flag):
    NONE = 0
    READS = enum.auto()
    """It reads a variable or the like, so the time at which it runs matters to it."""
    RANDOM = enum.auto()
    EFFECTS = enum.auto()
    """The program can tell when it runs."""
    SHUFFLES = enum.auto()
    """Each pass draws seeds, from a stream that later iterators go on with."""
    RESEEDS = enum.auto()
    """It starts such passes as it is read."""

    UNSAVED = RANDOM | EFFECTS
    """State that a saved position does not hold."""
    TIMED = READS | RANDOM | EFFECTS | RESEEDS
    """Whatever could give other results if the pipeline were read ahead."""


_of_graphs: weakref.WeakKeyDictionary[Graph, tuple[Impurity, bool]] = weakref.WeakKeyDictionary()


def nodes_in(graph: Graph) -> Iterator[Operation]:
    """The nodes of a function and of all that it calls."""
    for node in graph.nodes:
        yield node
        for function in node.functions:
            yield from nodes_in(function)


def _reads_a_resource(node: Operation) -> bool:
    op = node.op_def
    reads = op.stateful and not op.has_functions and op.name not in _HARMLESS
    return reads and any(tensor.dtype is dtypes.resource for tensor in node.inputs)


def _of_node(node: Operation) -> Impurity:
    op = node.op_def
    if op.name in _HARMLESS or op.elementwise:
        return Impurity.NONE
    if op.effects or op.name == "_PythonDataset":
        return Impurity.EFFECTS
    if op.state is not None:
        return Impurity.RANDOM
    reads = op.stateful and not op.has_functions and not _reads_a_resource(node)
    return Impurity.READS if reads else Impurity.NONE


def _can_change(captured: np.ndarray) -> bool:
    """A table that is filled once is as good as a constant."""
    held = captured.flat[0] if type(captured) is np.ndarray and captured.size else None
    return hasattr(held, "make_handle") and not getattr(held, "filled", False)


def impurity_of_function(function: Closure) -> Impurity:
    graph = function.graph
    if graph not in _of_graphs:
        nodes = list(nodes_in(graph))
        own = functools.reduce(operator.or_, map(_of_node, nodes), Impurity.NONE)
        _of_graphs[graph] = own, any(map(_reads_a_resource, nodes))
    own, reads = _of_graphs[graph]
    given = any(tensor.dtype is dtypes.resource for tensor in parameters_of(function))
    return (
        own | Impurity.READS
        if reads and (given or any(map(_can_change, function.captured)))
        else own
    )


def parameters_of(function: Closure) -> list[SymbolicTensor]:
    """The inputs of its graph that take an element."""
    inputs = function.graph.inputs
    return inputs[: len(inputs) - len(function.captured)]


def parts_of(plan: Plan) -> Iterator[Plan | Closure]:
    """The plans and functions among its arguments, also those that are elements or captures."""
    return _parts_in(list(plan.arguments.values()))


def _parts_in(waiting: list[object]) -> Iterator[Plan | Closure]:
    while waiting:
        value = waiting.pop()
        if type(value) is Plan:
            yield value
        elif type(value) is Closure:
            yield value
            waiting += value.captured
        elif type(value) is list:
            waiting += value
        elif type(value) is np.ndarray and value.size and type(value.flat[0]) is Plan:
            yield from value.flat


def plans_in(plan: Plan, skipped: Callable[[Plan], bool] = lambda _: False) -> list[Plan]:
    """A plan and all that it is made of, each once and after its parts. It does not recurse."""
    found, seen, waiting = [], set(), [(plan, False)]
    while waiting:
        each, has_parts = waiting.pop()
        if has_parts:
            found.append(each)
        elif id(each) not in seen and not skipped(each):
            seen.add(id(each))
            waiting.append((each, True))
            waiting += [(part, False) for part in parts_of(each) if isinstance(part, Plan)]
    return found


def bottom_up(plan: Plan, name: str, compute: Callable[[Plan], _Result]) -> _Result:
    """Something that is remembered for each plan, and is computed for its parts first."""
    if name not in plan.shared:
        for each in plans_in(plan, lambda each: name in each.shared):
            each.shared[name] = compute(each)
    return plan.shared[name]


def _of_plan(plan: Plan) -> Impurity:
    found = Impurity.EFFECTS if plan.op == "_PythonDataset" else Impurity.NONE
    for part in parts_of(plan):
        found |= impurity(part) if isinstance(part, Plan) else impurity_of_function(part)
    given = plan.arguments
    # A repeat opens its input again and again, and a function may do so with a dataset it holds.
    again = (
        plan.input_dataset
        if plan.op == "RepeatDataset"
        else [given[k].captured for k in given if type(given[k]) is Closure]
    )
    if any(
        Impurity.SHUFFLES in impurity(part) for part in _parts_in([again]) if isinstance(part, Plan)
    ):
        found |= Impurity.RESEEDS
    if given.get("reshuffle_each_iteration") or given.get("rerandomize_each_iteration"):
        found |= Impurity.SHUFFLES
    return found


def impurity(plan: Plan) -> Impurity:
    """That of all the stages up to this one."""
    return bottom_up(plan, "impurity", _of_plan)


def is_pure(plan: Plan) -> bool:
    """Whether nothing could tell that it was read ahead."""
    return not impurity(plan) & Impurity.TIMED


def restart_random_ops(plan: Plan) -> None:
    """As in TensorFlow, the seeded random ops in a pipeline start again with each new iterator."""
    for each in plans_in(plan, lambda each: Impurity.RANDOM not in impurity(each)):
        for part in parts_of(each):
            for node in nodes_in(part.graph) if isinstance(part, Closure) else ():
                if node.hidden is not None:
                    seeds.restart(node.hidden)
