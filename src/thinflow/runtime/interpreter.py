"""Runs a graph op by op: the host steps of compiled code, and its oracle."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.core.context import building, context
from thinflow.core.dispatch import explain_failure
from thinflow.core.errors import OpError, UnimplementedError
from thinflow.core.graph import Application, Operation
from thinflow.core.tensor import EagerTensor, box
from thinflow.runtime.flatten import FlatGraph


def hidden_state(node: Operation) -> object:
    if node.hidden is None:
        node.hidden = node.op_def.bound_rule("state", node.attrs)()
    return node.hidden


def run_kernel_of(node: Operation, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Runs a node's kernel as an eager op would run it."""
    op, attrs = node.op_def, node.attrs
    if op.has_functions:
        return op.run_kernel(arrays, attrs)
    try:
        if op.shape is not None and not op.kernel_checks_shapes:
            op.call_rule("shape", _as_tensors(node, arrays), attrs)
        if op.state is not None:
            return op.run_kernel([*arrays, box(hidden_state(node))], attrs)
        return op.run_kernel(arrays, attrs)
    except (ValueError, IndexError, MemoryError) as error:
        raise explain_failure(op, _as_tensors(node, arrays), attrs, error) from None


def run_node(node: Operation, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Runs a node's kernel. An error names the node and the line that made it."""
    if not node.op_def.runnable:
        raise UnimplementedError.of(f"thinflow does not have the op of {node.describe()}.")
    try:
        return run_kernel_of(node, arrays)
    except OpError as error:
        raise located(error, None if node.op_def.has_functions else node) from error.__cause__


def _as_tensors(node: Operation, arrays: Sequence[np.ndarray]) -> list[EagerTensor]:
    return [EagerTensor(a, t.dtype.base_dtype) for a, t in zip(arrays, node.inputs, strict=True)]


def located(error: OpError, node: Application | None) -> OpError:
    """The error, with the node at which it arose in its message."""
    if node is not None and error.op is None:
        error.op = node
        error.message = f"{error.message}\n  Detected at {node.describe()}"
        error.args = (error.message,)
    return error


class Interpreter:
    def __init__(self, flat: FlatGraph) -> None:
        self.flat = flat
        last_use = {number: step for step in flat.steps for number in step.inputs}
        for number in flat.outputs:
            last_use.pop(number, None)
        self._dead_after = [
            [number for number in step.inputs if last_use.get(number) is step]
            for step in flat.steps
        ]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not context.plain:  # A kernel may run the user's Python, which must do so eagerly.
            with building(None):
                return self(arrays)
        registers = dict(enumerate(arrays))
        for step, dead in zip(self.flat.steps, self._dead_after, strict=True):
            results = run_node(step.node, [registers[number] for number in step.inputs])
            registers.update(zip(step.outputs, results, strict=True))
            for number in dead:
                registers.pop(number, None)
        return [registers[number] for number in self.flat.outputs]
