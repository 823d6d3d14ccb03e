"""Follows the rows through a function, and through the calls, branches and loops in it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from thinflow.core import dtypes
from thinflow.core.graph import FuncGraph, Graph, Operation
from thinflow.core.shapes import UNKNOWN, TensorShape
from thinflow.core.tensor import SymbolicTensor, Tensor
from thinflow.independence import lists, positions, shapes, uneven  # noqa: F401
from thinflow.independence.facts import (
    SHARED,
    Every,
    Fact,
    Finding,
    ListOf,
    ListOfRows,
    Mixed,
    OneRow,
    RowNumber,
    Rows,
    RowsLeft,
    Size,
    Sizes,
    is_shared,
    joined,
)
from thinflow.independence.reach import needed_nodes
from thinflow.independence.rules import Use, facts_of, static_dims, without_rows
from thinflow.ops.control.basics import PASSES_THROUGH
from thinflow.ops.control.functional import CALLS, CASES, IFS, WHILES

# Each pass over a loop's body loses something that was known, and real loops settle in three.
_MOST_PASSES = 12
_NOWHERE = Graph()


class Verdict(NamedTuple):
    """Whether the rows of a function are independent."""

    obstacle: str | None
    """Why they are not proved to be, or `None` if they are."""
    has_rows: tuple[bool, ...] = ()
    """For each output, whether it has a row for each row of the inputs, or is the same for all."""


class _Obstacle(Exception):
    """The function does something that depends on which rows share a call."""


def prove(graph: FuncGraph, batched: Sequence[TensorShape | None]) -> Verdict:
    """Whether each row of the outputs is what a call with that row alone would give.

    `batched` has the shape of each parameter that holds rows, and `None` for one that is the same
    for all rows. With a proof, a call that succeeds for several rows also does for each of them.
    """
    count, arguments = Size.count(), []
    for parameter, shape in zip(graph.parameters, batched, strict=True):
        if shape is None:
            arguments.append(Finding(parameter, SHARED))
        else:
            tensor = _stand_in(parameter, [None] + shape[1:])
            arguments.append(Finding(tensor, Rows(0, (count, *static_dims(tensor)[1:]))))
    arguments += [Finding(tensor, SHARED) for tensor in graph.internal_captures]
    try:
        facts = [each.fact for each in _follow(graph, arguments)]
    except _Obstacle as obstacle:
        return Verdict(str(obstacle))
    for fact in facts:
        if not is_shared(fact) and not (isinstance(fact, Rows) and fact.leads(count)):
            return Verdict(_cause(fact, "an output does not have a row for each of them"))
    return Verdict(None, tuple(isinstance(fact, Rows) for fact in facts))


def _cause(fact: Fact, otherwise: str) -> str:
    return fact.cause if isinstance(fact, Mixed) else otherwise


def _stand_in(like: Tensor, shape: TensorShape) -> SymbolicTensor:
    """A tensor of which only the dtype and the shape are known."""
    tensor = FuncGraph().placeholder(like.dtype, shape)
    tensor.handle_data = like.handle_data
    return tensor


def _follow(graph: FuncGraph, arguments: Sequence[Finding]) -> list[Finding]:
    found = dict(zip(map(id, graph.inputs), arguments, strict=True))
    for node in needed_nodes(graph):
        inputs, op = [found[id(tensor)] for tensor in node.inputs], node.op_def
        if op in PASSES_THROUGH:
            results = inputs
        elif op in CALLS:
            results = _follow(node.attrs["f"], inputs)
        elif op in WHILES or op in IFS or op in CASES:
            results = _control_flow(node, inputs)
        else:
            results = _apply(node, inputs)
        found.update(zip(map(id, node.outputs), results, strict=True))
    return [found[id(tensor)] for tensor in graph.outputs]


def _apply(node: Operation, inputs: Sequence[Finding]) -> list[Finding]:
    op = node.op_def
    if node.type == "Const":
        return [Finding(node.outputs[0], SHARED)]
    if node.type == "Assert":
        condition = inputs[0].fact
        if not is_shared(condition) and not isinstance(condition, Every | OneRow):
            raise _Obstacle(_cause(condition, f"{node.describe()} checks the batch as a whole"))
        return []
    _require_no_trace(node)
    # A function's own shapes say little of its arguments, and may be those of one batch size.
    twin = Operation(_NOWHERE, node.name, op, [each.tensor for each in inputs], node.attrs)
    twin.source = node.source
    with contextlib.suppress(ValueError):
        twin.infer()
    for output, own in zip(twin.outputs, node.outputs, strict=True):
        if output.shape.rank is None and own.shape.rank is not None:
            output.set_shape([None] * own.shape.rank)
    facts = facts_of(Use(twin, inputs))
    if op.effects and isinstance(facts[0], Mixed):
        raise _Obstacle(facts[0].cause)
    settled = map(functools.partial(_settled, twin), twin.outputs, node.outputs, facts)
    return [Finding(*pair, inputs) for pair in zip(twin.outputs, settled, strict=True)]


def _settled(node: Operation, tensor: Tensor, own: Tensor, fact: Fact) -> Fact:
    """Brings together what a fact, a tensor and the function's own tensor say of a shape."""
    if isinstance(fact, Rows):
        declared = own.shape if own.shape.rank == len(fact.dims) else [None] * len(fact.dims)
        dims = [
            Size(known) if known is not None and size.names and not size.counts else size
            for size, known in zip(fact.dims, declared, strict=True)
        ]
        shape = TensorShape([None if size.names else size.factor for size in dims])
        if not tensor.shape.is_compatible_with(shape) or tensor.shape[fact.axis] is not None:
            return Mixed(f"{node.describe()} takes a fixed number of them")
        tensor.set_shape(shape)
        fact = Rows(fact.axis, tuple(dims), fact.outer, fact.total)
    elif isinstance(fact, Sizes):
        tensor.set_shape(fact.entries.shape)
    elif (is_shared(fact) or fact == OneRow()) and tensor.shape.is_compatible_with(own.shape):
        tensor.set_shape(own.shape)
    return fact


def _require_no_trace(node: Operation) -> None:
    """Raises if it matters how often the node runs. A check that passes leaves no trace."""
    op = node.op_def
    gives_handle = all(tensor.dtype is dtypes.resource for tensor in node.outputs)
    checks = op.elementwise or node.type == "Assert"
    if (op.effects and not checks) or (op.state is not None and not gives_handle):
        raise _Obstacle(f"{node.describe()} changes state")
    if not op.runnable:
        raise _Obstacle(f"thinflow does not have the op of {node.describe()}")
    for function in node.functions:
        for inner in needed_nodes(function):
            _require_no_trace(inner)


def _control_flow(node: Operation, inputs: Sequence[Finding]) -> list[Finding]:
    if isinstance(without_rows(Use(node, inputs)), OneRow):
        _require_no_trace(node)
        return [Finding(tensor, OneRow()) for tensor in node.outputs]
    results = _loop(node, inputs) if node.op_def in WHILES else _branch(node, inputs)
    if results is not None:
        return results
    mixed = Use(node, inputs).mixed()
    if node.has_effects:
        raise _Obstacle(mixed.cause)
    _require_no_trace(node)
    return [Finding(_stand_in(tensor, UNKNOWN), mixed) for tensor in node.outputs]


def _either(first: Finding, second: Finding) -> Finding:
    if first is second:
        return first
    shape = first.tensor.shape.most_specific_compatible_shape(second.tensor.shape)
    return Finding(_stand_in(second.tensor, shape), joined(first.fact, second.fact))


def _branch(node: Operation, inputs: Sequence[Finding]) -> list[Finding] | None:
    choice, *arguments = inputs
    if is_shared(choice.fact):
        taken = [_follow(function, arguments) for function in node.functions]
        return [functools.reduce(_either, each) for each in zip(*taken, strict=True)]
    # TensorFlow writes an assertion as a branch that is certain to fail.
    if isinstance(choice.fact, Every) and node.op_def in IFS:
        otherwise = node.attrs["else_branch"]
        conditions = (_source(n.inputs[0]) for n in needed_nodes(otherwise) if n.type == "Assert")
        same = {
            id(t) for t, each in zip(otherwise.inputs, arguments, strict=True) if each is choice
        }
        if not same.isdisjoint(map(id, conditions)):
            return _follow(node.attrs["then_branch"], arguments)
    return None


def _source(tensor: SymbolicTensor) -> SymbolicTensor:
    while tensor.op.op_def in PASSES_THROUGH:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _loop(node: Operation, inputs: Sequence[Finding]) -> list[Finding] | None:
    condition, body = node.attrs["cond"], node.attrs["body"]
    pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
    carried = [index for index, (before, after) in pairs if _source(after) is not before]
    for size in _row_counts(inputs, carried):
        if results := _loop_over_rows(node, inputs, carried, size):
            return results
    state, varying = list(inputs), set[Size]()
    for index in carried:
        state[index] = _anew(inputs[index], inputs[index].fact)
    for _ in range(_MOST_PASSES):
        if not is_shared(_follow(condition, state)[0].fact):
            return None
        after, settled = _follow(body, state), True
        for index in carried:
            before = state[index]
            state[index] = _either(before, after[index])
            was = _outline(before, varying)
            varying |= _sizes_in(state[index]) - _sizes_in(before, after[index])
            settled = settled and was == _outline(state[index], varying)
        if settled:
            return state
    return None


def _anew(finding: Finding, fact: Fact) -> Finding:
    """The same shape, without the value that it had before the loop."""
    return Finding(_stand_in(finding.tensor, finding.tensor.shape), fact)


def _outline(finding: Finding, varying: set[Size]) -> object:
    """What is known, less the names of the sizes that vary from turn to turn."""
    rows = _rows_in(finding.fact)
    if rows is None:
        return finding.tensor.shape, finding.fact
    dims = [None if size in varying else size for size in rows.dims]
    return finding.tensor.shape, dims, rows.total


def _rows_in(fact: Fact) -> Rows | None:
    inner = fact.item if isinstance(fact, ListOf) else fact
    return inner if isinstance(inner, Rows) else None


def _sizes_in(*findings: Finding) -> set[Size]:
    return {size for each in findings if (rows := _rows_in(each.fact)) for size in rows.dims}


def _row_counts(inputs: Sequence[Finding], carried: Sequence[int]) -> Iterator[Size]:
    """The numbers of rows that a loop may count through, going by the lists that it fills."""
    facts = (inputs[index].fact for index in carried)
    return iter({fact.size for fact in facts if isinstance(fact, ListOfRows)})


def _loop_over_rows(
    node: Operation, inputs: Sequence[Finding], carried: Sequence[int], size: Size
) -> list[Finding] | None:
    """A loop such as that of `tf.map_fn`, whose turns pass nothing on to each other."""
    state, expected = list(inputs), dict[int, Fact]()
    # What an outer loop made of its own row must not pass for this loop's.
    if any(isinstance(each.fact, OneRow | RowNumber) for each in inputs):
        return None
    for index in carried:
        fact = inputs[index].fact
        if inputs[index].scalar == Size(0):
            fact, expected[index] = RowNumber(size), RowNumber(size, 1)
        elif isinstance(fact, ListOfRows):
            expected[index] = fact
        else:
            fact = Mixed(f"{node.describe()} carries a value from one of them to the next")
        state[index] = _anew(inputs[index], fact)
    if _follow(node.attrs["cond"], state)[0].fact != RowsLeft(size):
        return None
    after = _follow(node.attrs["body"], state)
    mixed = Use(node, [after[index] for index in carried]).mixed()
    held = all(after[index].fact == fact for index, fact in expected.items())
    for index in carried:
        fact = state[index].fact
        state[index] = _anew(after[index], fact if held and isinstance(fact, ListOfRows) else mixed)
    if not held and node.has_effects:
        raise _Obstacle(mixed.cause)
    return state
