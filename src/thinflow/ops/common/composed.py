"""Ops that are written in other ops.

A node of such an op keeps its type, and so is saved as it was loaded. The runtime inlines its
definition as it does a call, so it compiles, and autodiff differentiates that definition.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinflow.core.context import building
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.graph import Application, FuncGraph
from thinflow.core.opdef import Attrs
from thinflow.core.registry import Op, define_op, raw
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShapes
from thinflow.core.upward import upward
from thinflow.ops.common.lowering import input_dtypes

_MOST_FUNCTIONS = 64


class SizeNeeded(Exception):
    """A definition cannot be written out without a size that the graph does not know."""


class _Definition:
    """Traces the Python function that defines an op."""

    op: Op

    def __init__(self, write: Callable[..., Any]) -> None:
        self._write = write
        self._function = functools.lru_cache(_MOST_FUNCTIONS)(self._make_function)

    def _trace(self, attrs: Mapping[str, Any], make: Callable[[FuncGraph], list[Any]]) -> FuncGraph:
        with building(None):
            graph = FuncGraph(self.op.name)
        with building(graph):
            arguments = self.op.group(self.op.inputs, make(graph), attrs)
            code = self._write.__code__
            named = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
            chosen = attrs if code.co_flags & 0x08 else {name: attrs[name] for name in named}
            results = self.op.flatten(self.op.outputs, self._write(*arguments, **chosen))
            graph.outputs = [raw.Identity(result) for result in results]
        return graph

    def _make_function(
        self, items: tuple[tuple[str, Any], ...], shapes: tuple[tuple[int | None, ...] | None, ...]
    ) -> FuncGraph:
        attrs = Attrs()
        attrs.update({name: _unhashed(value) for name, value in items})

        def parameters(graph: FuncGraph) -> list[Any]:
            graph.parameters = list(map(graph.placeholder, input_dtypes(self.op, attrs), shapes))
            return graph.parameters

        return self._trace(attrs, parameters)

    def function(self, attrs: Mapping[str, Any], inputs: Sequence[Tensor | Array]) -> FuncGraph:
        """The definition for inputs of these ranks or, if it needs them, of these sizes."""
        items = tuple((name, _hashed(value)) for name, value in attrs.items())
        shapes = [TensorShape(each.shape)._dims for each in inputs]
        try:
            return self._function(items, tuple(s and (None,) * len(s) for s in shapes))
        except SizeNeeded:
            return self._function(items, tuple(shapes))

    def expand(self, node: Application) -> FuncGraph | None:
        try:
            return self.function(node.attrs, node.inputs)
        except (SizeNeeded, ValueError):
            return None  # The kernel will know the sizes, or report the mistake.

    def shape(self, *arguments: Any, **attrs: Any) -> InferredShapes:
        tensors = self._flat(arguments)

        def stand_ins(graph: FuncGraph) -> list[Any]:
            made = [graph.placeholder(t.dtype, t.shape, handle=t.handle_data) for t in tensors]
            for stand_in, tensor in zip(made, tensors, strict=True):
                stand_in._known = tensor.known if tensor.dtype.is_integer else None
            return made

        try:
            shapes: list[Any] = [tensor.shape for tensor in self._trace(attrs, stand_ins).outputs]
        except SizeNeeded:
            shapes = [None] * sum(output.count(attrs) for output in self.op.outputs)
        return self._grouped(shapes, attrs)

    def kernel(self, *arguments: Any, **attrs: object) -> Any:
        arrays = self._flat(arguments)
        results = upward.runtime.run_function(self.function(attrs, arrays), arrays)
        return self._grouped(results, attrs)

    def gradient(self, node: Application, *upstreams: Any) -> Gradients:
        function = self.expand(node)
        if function is None:
            raise LookupError(f"The gradient of {self.op.name} needs its inputs' static shapes.")
        flat = [each for item in upstreams for each in (item if type(item) is list else [item])]
        found = upward.gradients.gradient_through(function, node, flat)
        grouped = self.op.group(self.op.inputs, found, node.attrs)
        return grouped[0] if len(grouped) == 1 else grouped

    def _flat(self, arguments: Sequence[Any]) -> list[Any]:
        return self.op.flatten(self.op.inputs, arguments[0] if len(arguments) == 1 else arguments)

    def _grouped(self, flat: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        grouped = self.op.group(self.op.outputs, flat, attrs)
        return grouped[0] if len(grouped) == 1 else grouped


class _ShapeKey(tuple[tuple[int | None, ...] | None]):
    """A shape among the attributes, which has to be hashable to be part of a key."""


def _hashed(value: Any) -> Any:
    if isinstance(value, TensorShape):
        return _ShapeKey([value._dims])
    return tuple(map(_hashed, value)) if isinstance(value, tuple) else value


def _unhashed(value: Any) -> Any:
    if isinstance(value, _ShapeKey):
        return TensorShape(value[0])
    return tuple(map(_unhashed, value)) if isinstance(value, tuple) else value


def composed(
    name: str,
    inputs: str = "",
    outputs: str = "",
    attrs: str = "",
    allowed: Mapping[str, frozenset[DType]] | None = None,
    **members: object,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Defines an op by a function of tensors, which takes its arguments as other rules do.

    The function may raise `SizeNeeded`. `members` are flags, or rules that replace derived ones.
    """

    def define(write: Callable[..., Any]) -> Callable[..., Any]:
        definition = _Definition(write)
        rules: dict[str, Any] = {
            # Each takes all the attributes, which only a plain function's code shows.
            "shape": lambda *inputs, **attrs: definition.shape(*inputs, **attrs),
            "kernel": lambda *inputs, **attrs: definition.kernel(*inputs, **attrs),
            "expand": definition.expand,
            "kernel_checks_shapes": True,
        }
        if members.get("differentiable", True):
            rules["gradient"] = definition.gradient
        definition.op = define_op(name, inputs, outputs, attrs, allowed or {}, **rules | members)
        return write

    return define


def scan_steps(
    count: Tensor,
    step: Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]],
    state: Sequence[Tensor],
    rows: Sequence[Tensor],
    reverse: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Runs `state, results = step(time, state)` for each of `count` times, as one loop.

    It gives the last state, and the results stacked by time. Each of `rows` is like one result.
    """
    shapes = [raw.Shape(row) for row in rows]
    lists = [
        raw.TensorListReserve(shape, count, element_dtype=row.dtype)
        for shape, row in zip(shapes, rows, strict=True)
    ]
    first = [convert_to_tensor(0), *state, *lists]
    body, test = FuncGraph("step"), FuncGraph("has_steps")
    for graph in (body, test):
        graph.parameters = [
            graph.placeholder(t.dtype, t.shape.rank and [None] * t.shape.rank, handle=t.handle_data)
            if t.shape.rank != 0
            else graph.placeholder(t.dtype, (), handle=t.handle_data)
            for t in first
        ]
    with building(body):
        turn, *carried = body.parameters
        time = body.capture(count) - 1 - turn if reverse else turn
        following, results = step(time, list(carried[: len(state)]))
        pairs = zip(carried[len(state) :], results, strict=True)
        written = [raw.TensorListSetItem(items, time, result) for items, result in pairs]
        body.outputs = [raw.Identity(tensor) for tensor in (turn + 1, *following, *written)]
        body.capture(count)
    with building(test):
        for tensor in body.external_captures:
            test.capture(tensor)
        test.outputs = [raw.Less(test.parameters[0], count)]
    body.outputs += body.internal_captures
    invariants = [tensor.shape for tensor in body.inputs]
    _, *last = raw.StatelessWhile(
        first + body.external_captures, cond=test, body=body, output_shapes=invariants
    )
    stacked = [
        raw.TensorListStack(items, shape, element_dtype=row.dtype)
        for items, shape, row in zip(last[len(state) :], shapes, rows, strict=False)
    ]
    for tensor, like in zip(last, state, strict=False):
        tensor.set_shape(like.shape)
    return last[: len(state)], stacked
