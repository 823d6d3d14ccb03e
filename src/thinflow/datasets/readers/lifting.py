"""Turns the graph of a function of one element into that of a function of a block.

A tensor that differs between elements is stacked, or if its first size differs too, is put end to
end. Stacked ones follow the rules of `tf.vectorized_map`. An op that treats its first axis as a
batch takes the others as they are. An op with no rule is called for each element, in one host step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thinflow.autodiff import batching
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.dispatch import apply
from thinflow.core.graph import FuncGraph
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor, SymbolicTensor, Tensor
from thinflow.core.types import Array
from thinflow.datasets.readers import blocks, uneven
from thinflow.datasets.readers.analysis import parameters_of
from thinflow.datasets.readers.uneven import Item, Same, Stacked, Uneven, Use, on_host
from thinflow.independence.proof import needed_nodes
from thinflow.independence.rules import free_axes_of
from thinflow.ops.control.basics import PASSES_THROUGH
from thinflow.ops.control.functional import CALLS
from thinflow.ops.data.datasets import Closure

# Past this many, ops that could have been compiled are faster in the function of one element.
_MOST_LOOPS_OVER_NATIVE_OPS = 4


class _NoRule(Exception):
    """The function is better run for each element."""


def lift(function: Closure, loose: Sequence[bool]) -> tuple[FuncGraph, list[bool]] | None:
    """The graph, and which of its results are loose. A loose column is values and splits."""
    own, count = function.graph, len(loose)
    with building(None), building(graph := FuncGraph(f"{own.name}_on_blocks")):

        def parameter(like: Tensor, shape: TensorShape) -> SymbolicTensor:
            graph.parameters.append(graph.placeholder(like.dtype, shape, "arg", like.handle_data))
            return graph.parameters[-1]

        items: list[Item] = []
        for tensor, is_loose in zip(parameters_of(function), loose, strict=True):
            if is_loose and not (tensor.shape.rank and tensor.shape[0] is None):
                return None
            values = parameter(tensor, [None] + tensor.shape[int(is_loose) :])
            if is_loose:
                graph.parameters.append(graph.placeholder(dtypes.int64, [None], "splits"))
            items.append(Uneven(values, graph.parameters[-1]) if is_loose else Stacked(values))
        size = raw.Shape(graph.parameters[int(loose[0])])[0] - int(loose[0])
        for tensor in own.inputs[count:]:
            items.append(Same(parameter(tensor, tensor.shape)))
            items[-1].tensor._known = tensor.known  # type: ignore[attr-defined]
        try:
            results = _Replay(size).run(own, items)
        except _NoRule:
            return None
        for each in results:
            parts = each[:2] if isinstance(each, Uneven) else [uneven.stacked(each, size)]
            graph.outputs += map(raw.Identity, parts)
    return graph, [isinstance(each, Uneven) for each in results]


class _Replay:
    def __init__(self, size: Tensor) -> None:
        self.size, self.native_loops = size, 0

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
        for rule in rules:
            if rule is not None and (results := rule(use)) is not None:
                return results
        self.native_loops += node.op_def.lower is not None
        rounds = node.op_def.elementwise and any(t.dtype.is_floating for t in node.outputs)
        if rounds or self.native_loops > _MOST_LOOPS_OVER_NATIVE_OPS:
            raise _NoRule
        return _for_each(use)


def _shaped(item: Item, own: Tensor) -> Item:
    """Gives an item what the function knows of its shape."""
    if own.shape.rank is None or isinstance(item, Same):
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
        after = free_axes_of(results[0].op).inputs  # type: ignore[attr-defined]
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
        ):  # type: ignore[operator]
            tensors.append(_spread(each.tensor, splits, node.outputs[0].shape.rank))  # type: ignore[arg-type]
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
    while tensor.shape.rank < rank:  # type: ignore[operator]
        tensor = raw.ExpandDims(tensor, 1)
    return tensor


class _Loop(NamedTuple):
    """Calls an op for each element. It holds nothing of a graph, so that the graph can be freed."""

    call: Callable[[list[EagerTensor]], Sequence[Tensor]]
    inputs: list[tuple[type, dtypes.DType]]
    loose: list[bool]

    def __call__(self, size: Array, *arrays: Array) -> list[Array]:
        given, columns = iter(arrays), []
        for kind, dtype in self.inputs:
            first = next(given)
            parts = (
                blocks.cut(first, next(given))
                if kind is Uneven
                else [first]
                if kind is Same
                else blocks.loose(first)
            )
            columns.append(
                [EagerTensor(part, dtype) for part in parts] * (int(size) if kind is Same else 1)
            )
        with building(None):
            results = [
                [t._value for t in self.call(list(row))] for row in zip(*columns, strict=True)
            ]  # type: ignore[attr-defined]
        found: list[Array] = []
        for column, is_loose in zip(blocks.of_elements(results), self.loose, strict=True):
            found += blocks.end_to_end(column) if is_loose else blocks.stacked([column])  # type: ignore[arg-type]
        return found


def _for_each(use: Use) -> list[Item]:
    node = use.node
    if not node.outputs or any(
        t.shape.rank is None or not t.shape[1:].is_fully_defined() for t in node.outputs
    ):
        raise _NoRule
    loose = [not tensor.shape.is_fully_defined() for tensor in node.outputs]
    kinds = [(type(each), each.tensor.dtype) for each in use.items]
    loop = _Loop(functools.partial(apply, node.op_def, attrs=node.attrs), kinds, loose)
    described: list[uneven.Described] = []
    for tensor, is_loose in zip(node.outputs, loose, strict=True):
        described += (
            [(tensor.dtype, tensor.shape), uneven.SPLITS]
            if is_loose
            else [(tensor.dtype, [None] + tensor.shape)]
        )
    tensors = [part for each in use.items for part in each[: 1 + isinstance(each, Uneven)]]
    results = iter(on_host(loop, [use.size, *tensors], described))
    return [
        Uneven(next(results), next(results)) if each else Stacked(next(results)) for each in loose
    ]
