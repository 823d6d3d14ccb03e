"""Ops that run functions: calls, branches and loops.

These kernels drive control flow from Python. The runtime compiles it whole where it can.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from thinflow.core.cancellation import check_cancelled
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Application, FuncGraph
from thinflow.core.registry import define_op
from thinflow.core.shapes import UNKNOWN, TensorShape
from thinflow.core.tensor import Handle, Tensor
from thinflow.core.types import Array, Gradients, InferredShapes
from thinflow.core.upward import upward

_State = TypeVar("_State")


def _gradient(node: Application, *upstream: list[Tensor]) -> Gradients:
    return upward.gradients.function_gradient(node, *upstream)


def truth(array: np.ndarray) -> bool:
    """A scalar is true if it is not zero or empty, and any other tensor if it has elements."""
    return bool(array[()]) if array.ndim == 0 else array.size > 0


def _call_shape(args: list[Tensor], *, f: FuncGraph) -> InferredShapes:
    return f.outputs


def _call_kernel(args: list[Array], *, f: FuncGraph) -> Sequence[Array]:
    return upward.runtime.run_function(f, args)


def _either_shape(branches: Sequence[Any], declared: Sequence[Any]) -> list[Any]:
    shapes = []
    for index, outputs in enumerate(zip(*(branch.outputs for branch in branches), strict=True)):
        handles = [output.handle_data for output in outputs if output.handle_data]
        shape, *others = [known.shape for known in handles or outputs]
        for other in others:
            shape = shape.most_specific_compatible_shape(other)
        if handles:
            shape = Handle(shape, handles[0].dtype, handles[0].rest)
        elif declared and declared[index].is_subtype_of(shape):
            shape = declared[index]
        shapes.append(shape)
    return shapes


def _if_shape(
    cond: Tensor,
    input: list[Tensor],
    *,
    then_branch: FuncGraph,
    else_branch: FuncGraph,
    output_shapes: tuple[TensorShape, ...],
) -> InferredShapes:
    return _either_shape([then_branch, else_branch], output_shapes)


def _if_kernel(cond: Array, input: list[Array], **attrs: FuncGraph) -> Sequence[Array]:
    return upward.runtime.run_function(chosen_branch(cond, attrs), input)


def _case_shape(
    branch_index: Tensor,
    input: list[Tensor],
    *,
    branches: tuple[FuncGraph, ...],
    output_shapes: tuple[TensorShape, ...],
) -> InferredShapes:
    return _either_shape(branches, output_shapes)


def _case_kernel(branch_index: Array, input: list[Array], **attrs: FuncGraph) -> Sequence[Array]:
    return upward.runtime.run_function(chosen_branch(branch_index, attrs), input)


def chosen_branch(choice: Array, attrs: Mapping[str, Any]) -> FuncGraph:
    """The function that an `If` or a `Case` runs, given its first input."""
    if "branches" not in attrs:
        return attrs["then_branch" if truth(choice) else "else_branch"]
    if choice.ndim:
        raise InvalidArgumentError.of(f"branch_index must be a scalar, not {choice.shape}.")
    index, branches = int(choice), attrs["branches"]
    return branches[index if 0 <= index < len(branches) else -1]


def _while_shape(
    input: list[Tensor], *, body: Any, output_shapes: list[TensorShape]
) -> InferredShapes:
    shapes = []
    for index, (first, last) in enumerate(zip(input, body.outputs, strict=True)):
        if last.handle_data or first.handle_data:
            shapes.append(last.handle_data or first.handle_data)
        elif output_shapes:
            shapes.append(output_shapes[index])
        else:
            shapes.append(first.shape if first.shape == last.shape else UNKNOWN)
    return shapes


def _while_kernel(input: list[Array], *, cond: FuncGraph, body: FuncGraph) -> Sequence[Array]:
    run = upward.runtime.run_function
    return run_loop(lambda values: run(cond, values)[0], functools.partial(run, body), list(input))


def run_loop(
    test: Callable[[_State], Array], turn: Callable[[_State], _State], state: _State
) -> _State:
    """Drives a loop from Python, wherever its functions run."""
    while truth(test(state)):
        check_cancelled()
        state = turn(state)
    return state


def _define(
    names: Sequence[str], inputs: str, outputs: str, attrs: str, *rules: Callable[..., Any]
) -> Any:
    """Defines the stateless and the stateful form of an op."""
    members = {"shape": rules[0], "kernel": rules[1], "gradient": _gradient}
    return tuple(
        define_op(name, inputs, outputs, attrs, {}, stateful=stateful, **members)
        for name, stateful in zip(names, (False, True), strict=True)
    )


_TYPES = "Tin: list(type), Tout: list(type)"
_SHAPES = "output_shapes: list(shape) = []"

CALLS = _define(
    ("PartitionedCall", "StatefulPartitionedCall"),
    "args: Tin",
    "output: Tout",
    f"{_TYPES}, f: func, config: string = '', config_proto: string = '', "
    "executor_type: string = ''",
    _call_shape,
    _call_kernel,
)
IFS = _define(
    ("StatelessIf", "If"),
    "cond: Tcond, input: Tin",
    "output: Tout",
    f"{_TYPES}, then_branch: func, else_branch: func, {_SHAPES}",
    _if_shape,
    _if_kernel,
)
CASES = _define(
    ("StatelessCase", "Case"),
    "branch_index: int32, input: Tin",
    "output: Tout",
    f"{_TYPES}, branches: list(func), {_SHAPES}",
    _case_shape,
    _case_kernel,
)
WHILES = _define(
    ("StatelessWhile", "While"),
    "input: T",
    "output: T",
    f"T: list(type), cond: func, body: func, {_SHAPES}, parallel_iterations: int = 10",
    _while_shape,
    _while_kernel,
)
