"""Faster forms of a pipeline's functions: two as one, and one for a whole block of elements."""

from __future__ import annotations

import itertools
import weakref

import numpy as np

from thinflow.compiler.ir import NATIVE
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.errors import OpError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import SymbolicTensor, Tensor
from thinflow.core.types import Array
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.analysis import (
    Impurity,
    impurity_of_function,
    nodes_in,
    parameters_of,
)
from thinflow.datasets.readers.blocks import Block, Column, Element
from thinflow.datasets.readers.buffers import MOST_AHEAD, MOST_BYTES_AHEAD, Feed
from thinflow.independence.reach import needed_nodes
from thinflow.ops.control.functional import CALLS
from thinflow.ops.data.datasets import DATASET_OPS, Closure

# A sum of floats may be rounded differently in a batch, so of the ops that give floats only these
# and the element-wise and rearranging ones are certain to give the same elements.
_PLAIN = frozenset(
    """Placeholder Const Identity IdentityN NoOp StopGradient EnsureShape PartitionedCall
    StatefulPartitionedCall Cast Bitcast ZerosLike OnesLike Select SelectV2 ClipByValue Shape Size
    Rank Max Min All Any ArgMax ArgMin OneHot Reshape ExpandDims Squeeze Pack Unpack ConcatV2 Split
    SplitV Slice StridedSlice Transpose Tile Pad PadV2 ReverseV2 Fill BroadcastTo GatherV2 Range
    ReadVariableOp ResourceGather ParseExampleV2 DecodeCSV DecodeRaw LookupTableFindV2""".split()  # noqa: SIM905
)
_MOVING_FAMILIES = (
    "data.parsing",
    "data.csv_fields",
    "sparse.layout",
    "sparse.ragged",
    "text.string_codecs",
)
_MOST_BYTES_IN_A_CALL = 8 << 20
# A larger element takes so long by itself that a call for each costs nothing more.
_MOST_ITEMS_IN_A_LOOP = 1 << 13
_FEWEST = 8
"""A block that fails is halved down to this size, and then goes through one element at a time."""

_ways: weakref.WeakKeyDictionary[FuncGraph, tuple[bool, bool]] = weakref.WeakKeyDictionary()
_forms: weakref.WeakKeyDictionary[FuncGraph, _Forms] = weakref.WeakKeyDictionary()
_fused_graphs: weakref.WeakKeyDictionary[FuncGraph, tuple[FuncGraph, FuncGraph]] = (
    weakref.WeakKeyDictionary()
)


def _is_plain(node: Operation) -> bool:
    return node.op_def.elementwise or node.op_def.rearranges or node.type in _PLAIN


def _suits(node: Operation) -> bool:
    op = node.op_def
    if _is_plain(node) or node.type == "Assert" or op.family.endswith(_MOVING_FAMILIES):
        return True
    # Files and pictures take so long each that they gain nothing, and are better off on threads.
    if op.has_functions or node.type in DATASET_OPS or ".io." in op.family:
        return False
    return not any(each.dtype.is_floating or each.dtype.is_complex for each in node.outputs)


def _compiles(node: Operation) -> bool:
    """Whether it can be part of a native loop over the elements."""
    op = node.op_def
    numeric = all(t.dtype.name in NATIVE or t.dtype is dtypes.resource for t in node.outputs)
    return node.type == "Const" or (
        numeric and (op.lower is not None or op.has_functions or not node.inputs)
    )


def _within(node: Operation) -> list[Operation]:
    return [node, *(inner for function in node.functions for inner in nodes_in(function))]


def _ways_of(function: Closure) -> tuple[bool, bool]:
    """Whether its ops could each take a whole block, and whether it could be a native loop."""
    graph, parameters = function.graph, parameters_of(function)
    if graph not in _ways:
        ends, nodes = (
            [*parameters, *graph.outputs],
            [each for node in needed_nodes(graph) for each in _within(node)],
        )
        usable = (
            bool(parameters and graph.outputs)
            and all(t.shape.rank is not None or t.dtype is dtypes.variant for t in parameters)
            and all(tensor.dtype is not dtypes.resource for tensor in ends)
        )
        fixed = all(tensor.shape.is_fully_defined() for tensor in ends)
        small = fixed and all(t.shape.num_elements() <= _MOST_ITEMS_IN_A_LOOP for t in ends)
        _ways[graph] = (
            usable and all(map(_suits, nodes)),
            usable and small and all(map(_compiles, nodes)),
        )
    return _ways[graph]


def suits_blocks(function: Closure) -> bool:
    """Whether a `BlockForm` is worth trying."""
    return any(_ways_of(function)) and not impurity_of_function(function) & Impurity.UNSAVED


def fusion_class(function: Closure, layout: int) -> tuple[bool, bool]:
    """Whether it would run on blocks, and whether it is pure, as a version of the layout has it."""
    if layout > 1:
        return suits_blocks(function), not impurity_of_function(function)
    nodes, parameters = list(nodes_in(function.graph)), parameters_of(function)
    checks = any(node.op_def.elementwise and node.op_def.effects for node in nodes)
    reads = any(
        t.dtype is dtypes.resource
        for node in nodes
        if not node.functions and node.type not in DATASET_OPS
        for t in node.inputs
    )
    plain = (
        suits_blocks(function)
        and all(map(_is_plain, nodes))
        and all(tensor.shape.is_fully_defined() for tensor in parameters)
        and all(t.dtype.is_numpy_compatible for t in [*parameters, *function.graph.outputs])
    )
    return plain and not checks, not (impurity_of_function(function) or checks or reads)


def _bytes_of(tensor: Tensor) -> int:
    return (tensor.shape.num_elements() or 0) * tensor.dtype.numpy.itemsize


def _largest_value(graph: FuncGraph, varying: list[SymbolicTensor]) -> int:
    """The bytes in the largest tensor of known shape that differs between elements."""
    differing, largest = set(map(id, varying)), 0
    for node in graph.nodes:
        flags = [id(tensor) in differing for tensor in node.inputs]
        if any(flags):
            differing.update(map(id, node.outputs))
            largest = max([largest, *map(_bytes_of, node.outputs)])
        if any(flags) and node.op_def in CALLS:
            inner = node.attrs["f"]
            largest = max(
                largest, _largest_value(inner, list(itertools.compress(inner.inputs, flags)))
            )
    return largest


class _Forms:
    """What has been worked out for one graph. It must not refer to that graph."""

    def __init__(self, function: Closure) -> None:
        self.has_rows: tuple[bool, ...] | None = None
        """For each output whether it has rows, if rows are proved independent, and else empty."""
        self.lifted: dict[tuple[type, ...], tuple[FuncGraph, list[type]] | None] = {}
        """The graph for blocks, by the kinds of their columns, and the kinds of its results."""
        parameters = parameters_of(function)
        ends = [*parameters, *function.graph.outputs]
        self.inner_bytes = _largest_value(function.graph, parameters)
        fixed = all(t.shape.is_fully_defined() and not t.dtype.numpy.hasobject for t in ends)
        self.element_bytes = max(sum(map(_bytes_of, ends)), self.inner_bytes) if fixed else 0
        """What a call holds for each element, once that is known."""


class BlockForm:
    """Calls a function once for a block. It gives `None` if that fails, or cannot be done."""

    def __init__(self, function: Closure) -> None:
        self.function = function
        if function.graph not in _forms:
            _forms[function.graph] = _Forms(function)
        self.known = _forms[function.graph]

    @property
    def is_hopeless(self) -> bool:
        return (
            self.known.has_rows == ()
            and bool(self.known.lifted)
            and not any(self.known.lifted.values())
        )

    def __call__(self, block: Block) -> Block | None:
        columns = [
            each if blocks.is_constant(each) else blocks.stacked_if_small(each) for each in block
        ]
        try:
            results = self._joined(columns) or self._lifted(columns)
        except OpError:
            return None
        if results is not None:
            weight = sum(map(blocks.bytes_in, [*columns, *results])) // blocks.length(block)
            self.known.element_bytes = max(
                self.known.element_bytes * 3 // 4, weight, self.known.inner_bytes, 1
            )
        return results

    def _joined(self, columns: list[Column]) -> Block | None:
        """Elements that are batches or sequences can be put end to end, if rows are independent."""
        has_rows, parameters = self.known.has_rows, parameters_of(self.function)
        if has_rows is None:
            has_rows = self.known.has_rows = _rows_of_outputs(self.function.graph, parameters)
        if not has_rows or not _ways_of(self.function)[0] or any(map(blocks.is_constant, columns)):
            return None
        parts = list(filter(None, map(_end_to_end, columns)))
        if len(parts) < len(columns) or not np.diff(splits := parts[0][1]).all():
            return None
        if not all(np.array_equal(own, splits) for _, own in parts):
            return None
        results = zip(self.function([values for values, _ in parts]), has_rows, strict=True)
        count = len(splits) - 1
        return [blocks.column_of(each, splits) if own else [each] * count for each, own in results]

    def _lifted(self, columns: list[Column]) -> Block | None:
        from thinflow.datasets.readers.lifting import column_from, kind_of, lift

        kinds = tuple(map(kind_of, columns))
        if kinds not in self.known.lifted:
            self.known.lifted[kinds] = lift(self.function, kinds, *_ways_of(self.function))
        if (lifted := self.known.lifted[kinds]) is None:
            return None
        arrays: list[Array] = []
        for column in columns:
            if not isinstance(column, list) or blocks.is_constant(column):
                arrays.append(column[0] if isinstance(column, list) else column)
            elif parts := _end_to_end(column):
                arrays += parts
            else:
                return None
        constants = [tensor._value for tensor in lifted[0].external_captures]  # type: ignore[attr-defined]
        results = iter(Closure(lifted[0], [*self.function.captured, *constants])(arrays))
        return [column_from(kind, results) for kind in lifted[1]]


def _end_to_end(column: Column) -> tuple[Array, Array] | None:
    """`None` if the items differ in more than their first size."""
    if not isinstance(column, list):
        count, each, *rest = column.shape
        return column.reshape(count * each, *rest), np.arange(count + 1) * each
    try:
        return blocks.end_to_end(column)
    except ValueError:
        return None


def _rows_of_outputs(graph: FuncGraph, parameters: list[SymbolicTensor]) -> tuple[bool, ...]:
    if not all(tensor.shape.rank and tensor.shape[0] is None for tensor in parameters):
        return ()
    from thinflow.independence.proof import prove

    shapes = [tensor.shape for tensor in parameters]
    return prove(graph, shapes + [None] * (len(graph.parameters) - len(shapes))).has_rows


class BlockCalls:
    """Takes blocks from a feed and calls a function on them, for as long as that goes well.

    A block that fails is put back, so that each error comes at its own element, and at its time.
    """

    def __init__(self, function: Closure, feed: Feed, allowed: bool) -> None:
        self.function, self.feed, self.allowed = function, feed, allowed
        self.form: BlockForm | None = None
        self.most = 2**62
        self.singly, self.patience = 0, _FEWEST

    def next_single(self) -> Element:
        self.singly -= self.singly > 0
        return next(self.feed)

    def task_size(self, given: int) -> int:
        """How far to work ahead, after this many elements."""
        weight = self.form and self.form.known.element_bytes
        return min(given, MOST_BYTES_AHEAD // weight, MOST_AHEAD) if weight else _FEWEST

    def next_block(self, most: int) -> Block | None:
        if self.allowed and self.form is None:
            self.form = BlockForm(self.function) if suits_blocks(self.function) else None
        self.allowed = self.allowed and self.form is not None and not self.form.is_hopeless
        if not self.allowed or self.form is None or self.singly:
            return None
        weight = self.form.known.element_bytes
        most = min(most, self.most, _MOST_BYTES_IN_A_CALL // weight if weight else _FEWEST)
        block = self.feed.take(most) if most > 1 else None
        if block is None:
            return None
        loose = (c[0] for c in block if isinstance(c, list) and not blocks.is_constant(c))
        self.allowed = all(each.nbytes <= blocks.LARGE_BYTES for each in loose)
        if self.allowed and blocks.length(block) > 1:
            return block
        self.feed.waiting.put_back(block)
        return None

    def call(self, most: int) -> tuple[Block, Block] | None:
        """A block of up to `most` elements, and the function's results for it."""
        while (block := self.next_block(most)) is not None and self.form is not None:
            results = None
            try:
                results = self.form(block)
            finally:
                if results is None:
                    self.feed.waiting.put_back(block)
            count = blocks.length(block)
            if results is not None:
                self.most, self.patience = max(self.most, 2 * count), _FEWEST
                return block, results
            self.most = max(count // 2, _FEWEST)
            if count <= _FEWEST:
                self.singly, self.patience = self.patience, min(2 * self.patience, 256)
        return None


def _like(graph: FuncGraph, tensor: Tensor) -> SymbolicTensor:
    graph.parameters.append(
        graph.placeholder(tensor.dtype, tensor.shape, "arg", tensor.handle_data)
    )
    return graph.parameters[-1]


def _call(graph: FuncGraph, arguments: list[SymbolicTensor]) -> list[SymbolicTensor]:
    return raw.StatefulPartitionedCall(arguments, Tout=[t.dtype for t in graph.outputs], f=graph)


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
