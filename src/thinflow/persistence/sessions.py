"""Runs parts of a graph against one state: the core of `Session`, in Python and in C."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core.context import building, context
from thinflow.core.graph import FuncGraph, Graph, Operation
from thinflow.core.locks import new_lock
from thinflow.core.tensor import SymbolicTensor
from thinflow.core.upward import upward
from thinflow.persistence.copying import State
from thinflow.persistence.pruning import prune
from thinflow.runtime.staging.executable import run_op_by_op

Plan = Callable[[list[np.ndarray]], list[np.ndarray]]

# A program that adds a node for each step would otherwise keep the code of them all.
MOST_PLANS = 256
_CHECKPOINT_OPS = frozenset({"SaveV2", "RestoreV2", "Restore", "RestoreSlice"})


class Runner:
    """Keeps a function for each combination of feeds, fetches and targets."""

    def __init__(self, graph: Graph, state: State | None = None) -> None:
        self.graph = graph
        self.state = state or State()
        self._plans: collections.OrderedDict[Any, Plan] = collections.OrderedDict()
        self._lock = new_lock()

    def plan(
        self,
        feeds: Sequence[SymbolicTensor],
        fetches: Sequence[SymbolicTensor],
        targets: Sequence[Operation] = (),
    ) -> Plan:
        """The function from a new list of the arrays of `feeds` to the arrays of `fetches`."""
        key = (*map(id, feeds), None, *map(id, fetches), None, *targets)
        with self._lock:
            plan = self._plans.get(key)
            if plan is not None:
                self._plans.move_to_end(key)
                return plan
            plan = self._plans[key] = _plan(prune(self.graph, feeds, fetches, targets, self.state))
            if len(self._plans) > MOST_PLANS:
                self._plans.popitem(last=False)
            return plan


def _is_housekeeping(function: FuncGraph) -> bool:
    """Whether it initializes, saves or restores, which compiling would only slow down."""
    types = {node.type for node in function.nodes}
    initializes = all(node.type == "AssignVariableOp" for node in function.control_outputs)
    idle = not (function.parameters or function.outputs or "ReadVariableOp" in types)
    return (initializes and idle) or not _CHECKPOINT_OPS.isdisjoint(types)


def _plan(function: FuncGraph) -> Plan:
    captured: list[Any] = [tensor._value for tensor in function.external_captures]  # type: ignore[attr-defined]
    if _is_housekeeping(function):
        run_op_by_op(function)
    call = upward.runtime.bind_captures(function, captured)

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        if context.plain:
            return call(arrays)
        with building(None):
            return call(arrays)

    return run
