"""Turns the graph of a function of one element into that of a function of a block.

A tensor that differs between elements is stacked, or if its first size differs too, is put end to
end. Stacked ones follow the rules of `tf.vectorized_map`. An op that treats its first axis as a
batch takes the others as they are. An op with no rule is called for each element, in one host step.
A function that compiles whole, but whose ops cannot each take a block, becomes a native loop.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from thinflow.autodiff import batching
from thinflow.autodiff.vectorize import map_in_a_loop
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.dispatch import apply
from thinflow.core.graph import FuncGraph
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import Array
from thinflow.datasets.readers import blocks, uneven
from thinflow.datasets.readers.analysis import parameters_of
from thinflow.datasets.readers.blocks import Column
from thinflow.datasets.readers.uneven import Boxed, Item, Same, Stacked, Uneven, Use, on_host
from thinflow.independence.reach import needed_nodes
from thinflow.independence.rules import free_axes_of
from thinflow.ops.common import rows
from thinflow.ops.control.basics import PASSES_THROUGH
from thinflow.ops.control.functional import CALLS
from thinflow.ops.data.datasets import Closure

# Past this many, ops that could have been compiled are faster in the function of one element.
_MOST_LOOPS_OVER_NATIVE_OPS = 4


class _NoRule(Exception):
    """The function's ops cannot each take a block."""


def kind_of(column: Column) -> type:
    return (
        Stacked if not isinstance(column, list) else Same if blocks.is_constant(column) else Uneven
    )


def lift(
    function: Closure, kinds: Sequence[type], by_op: bool, in_a_loop: bool
) -> tuple[FuncGraph, list[type]] | None:
    """The graph for columns of these kinds, and the kinds of its results.

    An uneven column is two tensors, its values and its splits. `by_op` and `in_a_loop` say whether
    each op may take the whole block, and whether the function compiles as the body of a loop.
    """
    own, pairs = function.graph, list(zip(parameters_of(function), kinds, strict=True))
    varies = all(t.shape.rank and t.shape[0] is None for t, kind in pairs if kind is Uneven)
    if set(kinds) == {Same} or not varies:
        return None
    with building(None), building(graph := FuncGraph(f"{own.name}_on_blocks")):
        pairs += [(tensor, Same) for tensor in own.inputs[len(pairs) :]]
        items = [_parameter(graph, *pair) for pair in pairs]
        first = next(each for each in items if not isinstance(each, Same))
        size = (
            raw.Shape(first.splits)[0] - 1
            if isinstance(first, Uneven)
            else raw.Shape(first.tensor)[0]
        )
        results = None
        if by_op:
            with contextlib.suppress(_NoRule):
                results = _Replay(size, 0 if in_a_loop else _MOST_LOOPS_OVER_NATIVE_OPS).run(
                    own, items
                )
        if results is None and not in_a_loop:
            return None
        if results is None:
            graph.control_outputs.clear()
            results = _native_loop(own, items, size)
        for each in results:
            parts = each[:2] if isinstance(each, Uneven) else [uneven.stacked(each, size)]
            graph.outputs += map(raw.Identity, parts)
    return graph, list(map(type, results))


def _parameter(graph: FuncGraph, like: Tensor, kind: type) -> Item:
    shape = like.shape if kind is Same else [None] + like.shape[int(kind is Uneven) :]
    tensors = [graph.placeholder(like.dtype, shape, "arg", like.handle_data)]
    if kind is Same:
        tensors[0]._known = like.known
    elif kind is Uneven:
        tensors.append(graph.placeholder(dtypes.int64, [None], "splits"))
    graph.parameters += tensors
    return kind(*tensors)


def _native_loop(graph: FuncGraph, items: Sequence[Item], size: Tensor) -> list[Item]:
    """The body has the shapes of one element, so even its sums are rounded as they are alone."""
    with building(one := FuncGraph("one_element")):
        arguments = [
            each.tensor if isinstance(each, Same) else _parameter(one, like, Same).tensor
            for each, like in zip(items, graph.inputs, strict=True)
        ]
        one.outputs = raw.StatefulPartitionedCall(
            arguments, Tout=[t.dtype for t in graph.outputs], f=graph
        )
    columns = [each.tensor for each in items if isinstance(each, Stacked)]
    return list(map(Stacked, map_in_a_loop(one, columns, size)))


class _Replay:
    def __init__(self, size: Tensor, native_loops: int) -> None:
        self.size, self.native_loops = size, native_loops

    def run(self, graph: FuncGraph, arguments: Sequence[Item]) -> list[Item]:
        items = dict(zip(map(id, graph.inputs), arguments, strict=True))
        for node in needed_nodes(graph):
            results = self._node(
                Use(node, [items[id(tensor)] for tensor in node.inputs], self.size)
            )
            items.update(
                zip(map(id, node.outputs), map(_shaped, results, node.outputs), strict=True)
            )
        return [items[id(tensor)] for tensor in graph.outputs]

    def _node(self, use: Use) -> Sequence[Item]:
        node, items = use.node, use.items
        if node.op_def in PASSES_THROUGH:
            return items
        if node.op_def in CALLS:
            return self.run(node.attrs["f"], items)
        if all(isinstance(each, Same) for each in items):
            return list(map(Same, apply(node.op_def, [each.tensor for each in items], node.attrs)))
        rules = [uneven.RULES.get(node.type), _end_to_end, _stacked, _stacked_strings]
        if any(tensor.shape.rank is None for tensor in node.inputs):
            rules = rules[: node.inputs[0].dtype is dtypes.variant]
        for rule in () if any(isinstance(each, Boxed) for each in items) else rules:
            # A rule also declines by using an op that refuses these dtypes or shapes.
            with contextlib.suppress(TypeError, ValueError):
                if rule is not None and (results := rule(use)) is not None:
                    return results
        self.native_loops -= node.op_def.lower is not None
        rounds = node.op_def.elementwise and any(t.dtype.is_floating for t in node.outputs)
        if rounds or self.native_loops < 0:
            raise _NoRule
        return _for_each(use)


def _shaped(item: Item, own: Tensor) -> Item:
    """Gives an item what the function knows of its shape."""
    if own.shape.rank is None or isinstance(item, Same | Boxed):
        return item
    if isinstance(item, Uneven) and own.shape.is_fully_defined():
        (tensor,) = on_host(_evened, item[:2], [(own.dtype, [None] + own.shape)])
        return Stacked(tensor)
    item.tensor.set_shape([None] + own.shape[int(isinstance(item, Uneven)) :])
    return item


def _evened(values: Array, splits: Array) -> list[Array]:
    if (np.diff(splits) != splits[1]).any():
        raise ValueError("The elements differ in length")
    return [values.reshape(len(splits) - 1, splits[1], *values.shape[1:])]


def _stacked(use: Use) -> Sequence[Item] | None:
    rule = batching.rule_for(use.node)
    if rule is None or any(isinstance(each, Uneven) for each in use.items):
        return None
    tensors, flags = (
        [each.tensor for each in use.items],
        [isinstance(e, Stacked) for e in use.items],
    )
    results = rule(batching.Use(use.node, tensors, flags, use.size))
    if results is None:
        return None
    pairs = (each if type(each) is tuple else (each, True) for each in results)
    return [Stacked(tensor) if differs else Same(tensor) for tensor, differs in pairs]


def _stacked_strings(use: Use) -> Sequence[Item] | None:
    """An op on strings takes one more axis, if it then works along the same ones as before."""
    node = use.node
    if node.inputs[0].dtype is not dtypes.string or any(
        isinstance(each, Uneven) for each in use.items
    ):
        return None
    stacked = [index for index, each in enumerate(use.items) if isinstance(each, Stacked)]
    try:
        before = free_axes_of(node).inputs
        results = apply(node.op_def, [each.tensor for each in use.items], node.attrs)
        after = free_axes_of(results[0].op).inputs
    except ValueError:
        return None
    widest = max(map(len, before.values()))
    for index in stacked:
        if index not in before or not node.inputs[index].shape.rank == len(before[index]) == widest:
            return None
        if [label is None for label in after[index]] != [
            False,
            *(label is None for label in before[index]),
        ]:
            return None
    return list(map(Stacked, results))


def _end_to_end(use: Use) -> Sequence[Item] | None:
    """The first axis of each uneven input has to be free, and to be first in each output."""
    node, items = use.node, use.items
    uneven_ones = [(index, each) for index, each in enumerate(items) if isinstance(each, Uneven)]
    try:
        axes = free_axes_of(node)
    except ValueError:
        return None
    firsts = [axes.inputs.get(index, ()) for index, _ in uneven_ones] + list(axes.outputs)
    labels = {each[0] if each else None for each in firsts}
    if not uneven_ones or len(labels) != 1 or (label := labels.pop()) is None:
        return None
    splits, tensors = uneven_ones[0][1].splits, []
    for index, each in enumerate(items):
        own, shape = list(axes.inputs.get(index, ())), node.inputs[index].shape
        if isinstance(each, Uneven):
            if own.count(label) > 1:
                return None
            if each.splits is not splits:
                (same,) = on_host(_same_lengths, [splits, each.splits], [(dtypes.bool, [])])
                raw.Assert(same, ["The elements differ in length."])
            tensors.append(each.tensor)
        elif label in own and (shape[own.index(label)] != 1 or not node.op_def.elementwise):
            return None
        elif isinstance(each, Same):
            tensors.append(each.tensor)
        elif (
            node.op_def.elementwise
            and node.type != "ClipByValue"
            and shape.rank < node.outputs[0].shape.rank
        ):
            tensors.append(_spread(each.tensor, splits, node.outputs[0].shape.rank))
        else:
            return None
    return [Uneven(tensor, splits) for tensor in apply(node.op_def, tensors, node.attrs)]


def _same_lengths(first: Array, second: Array) -> list[Array]:
    return [np.array(np.array_equal(first, second))]


def _spread(stacked: Tensor, splits: Tensor, rank: int) -> Tensor:
    """Each element's value, once for each of its rows."""
    repeated = [(stacked.dtype, stacked.shape)]
    (tensor,) = on_host(
        lambda own, at: [own.repeat(np.diff(at), axis=0)], [stacked, splits], repeated
    )
    while tensor.shape.rank < rank:
        tensor = raw.ExpandDims(tensor, 1)
    return tensor


def column_from(kind: type, arrays: Iterator[Array]) -> Column:
    """The column that the next one or two results hold."""
    first = next(arrays)
    if kind is Uneven:
        return blocks.column_of(first, next(arrays))
    return first.tolist() if kind is Boxed else first


@dataclasses.dataclass(frozen=True)
class _Loop:
    """Calls an op for each element. It holds nothing of a graph, so that the graph can be freed."""

    call: Callable[[list[EagerTensor]], Sequence[EagerTensor]]
    inputs: list[tuple[type, dtypes.DType]]
    outputs: list[type]

    def __call__(self, size: Array, *arrays: Array) -> list[Array]:
        given, columns = iter(arrays), []
        for kind, dtype in self.inputs:
            column = [next(given)] * int(size) if kind is Same else column_from(kind, given)
            columns.append([EagerTensor(part, dtype) for part in blocks.loose(column)])
        with building(None):
            results = [
                [t._value for t in self.call(list(row))] for row in zip(*columns, strict=True)
            ]
        found: list[Array] = []
        for parts, kind in zip(map(list, zip(*results, strict=True)), self.outputs, strict=True):
            if kind is Uneven:
                found += blocks.end_to_end(parts)
            else:
                found += [rows.objects(parts)] if kind is Boxed else blocks.stacked([parts])
        return found


def _for_each(use: Use) -> list[Item]:
    node = use.node
    if not node.outputs:
        raise _NoRule
    kinds: list[type] = []
    described: list[uneven.Described] = []
    for tensor in node.outputs:
        if tensor.shape.is_fully_defined():
            kinds.append(Stacked)
            described.append((tensor.dtype, [None] + tensor.shape))
        elif tensor.shape[1:].is_fully_defined():
            kinds.append(Uneven)
            described += [(tensor.dtype, tensor.shape), uneven.SPLITS]
        else:
            kinds.append(Boxed)
            described.append((dtypes.variant, [None]))
    inputs = [(type(each), own.dtype) for each, own in zip(use.items, node.inputs, strict=True)]
    loop = _Loop(functools.partial(apply, node.op_def, attrs=node.attrs), inputs, kinds)
    tensors = [part for each in use.items for part in each[:2] if part is not None]
    results = iter(on_host(loop, [use.size, *tensors], described))
    return [kind(*itertools.islice(results, 1 + (kind is Uneven))) for kind in kinds]
