"""Faster forms of the functions of `map`: two as one, and one for a whole block of elements."""

from __future__ import annotations

import weakref
from typing import Any

from thinflow.autodiff.vectorize import vectorize
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.graph import FuncGraph
from thinflow.core.registry import raw
from thinflow.datasets.readers.analysis import Impurity, impurity_of_function, nodes_in
from thinflow.ops.data.datasets import Closure

# A sum of floats may be rounded differently in a batch, so only these ops and the element-wise
# and rearranging ones are certain to give the same elements. The rest run element by element.
_EXACT = frozenset(
    """Placeholder Const Identity IdentityN NoOp StopGradient EnsureShape PartitionedCall
    StatefulPartitionedCall Cast Bitcast ZerosLike OnesLike Select SelectV2 ClipByValue Shape Size
    Rank Max Min All Any ArgMax ArgMin OneHot Reshape ExpandDims Squeeze Pack Unpack ConcatV2 Split
    SplitV Slice StridedSlice Transpose Tile Pad PadV2 ReverseV2 Fill BroadcastTo GatherV2 Range
    ReadVariableOp ResourceGather ParseExampleV2 DecodeCSV DecodeRaw LookupTableFindV2""".split()  # noqa: SIM905
)

_block_graphs: weakref.WeakKeyDictionary[FuncGraph, Any] = weakref.WeakKeyDictionary()
_fused_graphs: weakref.WeakKeyDictionary[FuncGraph, Any] = weakref.WeakKeyDictionary()


class _NoRule(Exception):
    """An op of the function would have to run in a loop."""


def _is_exact(node: Any) -> bool:
    return node.op_def.elementwise or node.op_def.rearranges or node.type in _EXACT


def suits_blocks(function: Closure) -> bool:
    """Whether `for_blocks` is worth trying."""
    graph = function.graph
    parameters = graph.inputs[: len(graph.inputs) - len(function.captured)]
    return (
        impurity_of_function(function) <= Impurity.READS
        and bool(parameters and graph.outputs)
        and all(tensor.shape.is_fully_defined() for tensor in parameters)
        and all(tensor.dtype.is_numpy_compatible for tensor in [*parameters, *graph.outputs])
        and all(map(_is_exact, nodes_in(graph)))
    )


def for_blocks(function: Closure) -> Closure | None:
    """The function of a block that gives the block of the results, if there is one."""
    graph = function.graph
    if graph not in _block_graphs:
        _block_graphs[graph] = _vectorized(function) if suits_blocks(function) else None
    made = _block_graphs[graph]
    return made and _closure(made, function.captured)


def _closure(graph: FuncGraph, captured: list[Any]) -> Closure:
    constants = [tensor._value for tensor in graph.external_captures]  # type: ignore[attr-defined]
    return Closure(graph, [*captured, *constants])


def _like(graph: FuncGraph, tensor: Any, *leading: None) -> Any:
    shape = [*leading] + tensor.shape
    graph.parameters.append(graph.placeholder(tensor.dtype, shape, "arg", tensor.handle_data))
    return graph.parameters[-1]


def _call(graph: FuncGraph, arguments: list[Any]) -> list[Any]:
    return raw.StatefulPartitionedCall(arguments, Tout=[t.dtype for t in graph.outputs], f=graph)


def _refuse(node: Any) -> None:
    raise _NoRule


def _vectorized(function: Closure) -> FuncGraph | None:
    inputs = function.graph.inputs
    width = len(inputs) - len(function.captured)
    with building(None), building(whole := FuncGraph(f"{function.graph.name}_on_blocks")):
        columns = [_like(whole, tensor, None) for tensor in inputs[:width]]
        shared = [_like(whole, tensor) for tensor in inputs[width:]]
        with building(one := FuncGraph("one_element")):
            one.outputs = _call(function.graph, [*(_like(one, t) for t in inputs[:width]), *shared])
        size = raw.Shape(columns[0], out_type=dtypes.int32)[0]
        try:
            whole.outputs = list(map(raw.Identity, vectorize(one, columns, size, _refuse)))
        except _NoRule:
            return None
    return whole


def fused(first: Closure, second: Closure) -> Closure:
    """`second` after `first`. What `second` ignores is returned too, so that its errors stay."""
    cached = _fused_graphs.get(second.graph)
    if cached is None or cached[0] is not first.graph:
        with building(None), building(graph := FuncGraph(second.graph.name)):
            between = _call(first.graph, [_like(graph, tensor) for tensor in first.graph.inputs])
            inputs = second.graph.inputs
            shared = [_like(graph, tensor) for tensor in inputs[len(between) :]]
            ignored = [t for t, own in zip(between, inputs, strict=False) if not own.consumers()]
            graph.outputs = [*_call(second.graph, [*between, *shared]), *ignored]
        cached = _fused_graphs[second.graph] = first.graph, graph
    return Closure(cached[1], [*first.captured, *second.captured])
