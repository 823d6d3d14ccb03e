"""Runs a function of one example on a whole batch, op by op, looping where no rule helps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from thinflow.autodiff import stacks
from thinflow.autodiff.batching import Use, rule_for, tiled
from thinflow.autodiff.calls import call_attrs
from thinflow.autodiff.copies import CALLS
from thinflow.autodiff.loops import count_down
from thinflow.core import dtypes
from thinflow.core.context import building, context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dispatch import apply
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.registry import raw
from thinflow.core.shapes import SCALAR
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor
from thinflow.core.types import TensorLike

Item = tuple[Any, bool]
"""A tensor, and whether it has a first axis of examples."""
OnLoop = Callable[[Operation], None]


def vectorize(
    graph: FuncGraph, arguments: Sequence[Tensor], size: TensorLike, on_loop: OnLoop | None = None
) -> list[Any]:
    """The stacked results of `graph` for `size` examples. `on_loop` hears of each fall-back."""
    obstacle = next(filter(_needs_whole_loop, _inlined_nodes(graph)), None)
    if obstacle is not None:
        if on_loop is not None:
            on_loop(obstacle)
        return map_in_a_loop(graph, arguments, size)
    results = _replay(graph, _items(graph, arguments), size, on_loop)
    stacked = [tensor if batched else tiled(tensor, size) for tensor, batched in results]
    return _with_shapes(stacked, graph.outputs, size)


def map_in_a_loop(graph: FuncGraph, arguments: Sequence[Tensor], size: TensorLike) -> list[Any]:
    """The same, one example at a time."""
    op, attrs = call_attrs(graph)
    return _loop(op, attrs, _items(graph, arguments), graph.outputs, size)


def _items(graph: FuncGraph, arguments: Sequence[Tensor]) -> list[Item]:
    return [*((t, True) for t in arguments), *((t, False) for t in graph.external_captures)]


def _inlined_nodes(graph: FuncGraph) -> Iterator[Operation]:
    for node in graph.nodes:
        yield node
        if node.type in CALLS:
            yield from _inlined_nodes(node.attrs["f"])


def _needs_whole_loop(node: Operation) -> bool:
    """Lists cannot be stacked, and a custom gradient knows only the graph of one example."""
    if node.attrs.custom_gradient is not None and node.type not in CALLS:
        return True
    return node.type != "Placeholder" and any(t.dtype is dtypes.variant for t in node.outputs)


def _differs_each_time(node: Operation) -> bool:
    """Whether it has to run for every example even if its inputs are the same."""
    if node.op_def.has_functions:
        return any(_differs_each_time(inner) for graph in node.functions for inner in graph.nodes)
    return node.op_def.effects or node.op_def.state is not None


def _replay(graph: FuncGraph, inputs: Sequence[Item], size: TensorLike, on_loop: Any) -> list[Item]:
    values: dict[int, Item] = dict(zip(map(id, graph.inputs), inputs, strict=True))
    for node in _needed_nodes(graph):
        if node.type == "Placeholder":
            continue
        items = [values[id(tensor)] for tensor in node.inputs]
        tensors, batched = [item[0] for item in items], [item[1] for item in items]
        results: Any
        if not any(batched) and not _differs_each_time(node):
            results = [(tensor, False) for tensor in apply(node.op_def, tensors, node.attrs)]
        elif node.type in CALLS:
            results = _replay(node.attrs["f"], items, size, on_loop)
        else:
            rule = rule_for(node)
            results = rule and rule(Use(node, tensors, batched, size))
            if results is None:
                if on_loop is not None:
                    on_loop(node)
                results = _loop(node.op_def, node.attrs, items, node.outputs, size)
            results = [each if type(each) is tuple else (each, True) for each in results]
        for output, (tensor, is_batched) in zip(node.outputs, results, strict=True):
            if output.dtype is dtypes.resource and is_batched:
                raise ValueError(f"Cannot vectorise {node.describe()}, which gives a resource.")
            if type(tensor) is SymbolicTensor:
                tensor.set_shape([None] + output.shape if is_batched else output.shape)
            values[id(output)] = tensor, is_batched
    return [values[id(tensor)] for tensor in graph.outputs]


def _needed_nodes(graph: FuncGraph) -> list[Operation]:
    needed = {tensor.op for tensor in graph.outputs} | set(graph.control_outputs)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(tensor.op for tensor in node.inputs)
    return [node for node in graph.nodes if node in needed]


def _loop(op: Any, attrs: Any, items: Sequence[Item], outputs: Any, size: Any) -> list[Any]:
    """Applies an op to each example. A handle that it only hands on stays one handle."""
    kept = [i for i, output in enumerate(outputs) if output.dtype is not dtypes.resource]
    likes = [outputs[index] for index in kept]

    def step(index: TensorLike) -> list[Any]:
        inputs = [raw.GatherV2(t, index, 0) if batched else t for t, batched in items]
        results = apply(op, inputs, attrs)
        return [results[index] for index in kept]

    if context.graph is not None:
        stacked = _traced_loop(step, likes, size)
    elif size:
        stacked = [raw.Pack(parts) for parts in zip(*map(step, range(size)), strict=True)]
    else:
        sizes = [[0, *[size or 0 for size in like.shape or ()]] for like in likes]
        stacked = [
            convert_to_tensor(np.zeros(shape, like.dtype.numpy), like.dtype)
            for shape, like in zip(sizes, likes, strict=True)
        ]
    found = dict(zip(kept, _with_shapes(stacked, likes, size), strict=True))
    # Only a loop returns handles, each in the position where it took it.
    return [found[index] if index in found else items[index] for index in range(len(outputs))]


def _traced_loop(
    step: Callable[[Any], list[Any]], likes: Sequence[Tensor], size: TensorLike
) -> list[Any]:
    size = convert_to_tensor(size)
    body = FuncGraph("for_each_example")
    remaining = body.placeholder(dtypes.int32, SCALAR, "remaining")
    lists = [
        body.placeholder(dtypes.variant, SCALAR, "results", Handle(like.shape, like.dtype))
        for like in likes
    ]
    body.parameters = [remaining, *lists]
    with building(body):
        index = raw.Sub(size, remaining)
        pairs = zip(lists, step(index), strict=True)
        body.outputs = [
            raw.Sub(remaining, 1),
            *(raw.TensorListSetItem(a, index, b) for a, b in pairs),
        ]
    body.outputs += body.internal_captures
    starts = [stacks.reserved_list(like.shape, like.dtype, size) for like in likes]
    finals = count_down(body, [size, *starts, *body.external_captures])[1:]
    return [
        raw.TensorListStack(final, stacks.element_shape(like.shape), element_dtype=like.dtype)
        for final, like in zip(finals, likes, strict=False)
    ]


def _with_shapes(stacked: list[Any], examples: Sequence[Tensor], size: TensorLike) -> list[Any]:
    for tensor, example in zip(stacked, examples, strict=True):
        tensor.set_shape([size if isinstance(size, int) else None] + example.shape)
    return stacked
