"""Loops along the first axis: `map_fn`, `scan`, `foldl` and `foldr`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from thinflow.composite.tensor_array import TensorArray
from thinflow.core import nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dispatch import apply
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.registry import raw
from thinflow.core.shapes import UNKNOWN, TensorShape, merge_dims
from thinflow.core.tensor import SymbolicTensor, Tensor
from thinflow.core.type_spec import BatchableTypeSpec, TensorSpec, TypeSpec
from thinflow.ops.functions.array import zeros
from thinflow.tracing.autograph.conversion import converted_if_enabled
from thinflow.tracing.building import as_result, spec_of
from thinflow.tracing.loops import stop_gradients, traced_loop

Step = Callable[[Any, list[Any]], tuple[Any, Sequence[Any]]]


def _static_length(tensors: Sequence[Tensor]) -> int | None:
    if not tensors:
        raise ValueError("elems must be a Tensor or a nest of at least one.")
    length = None
    for tensor in tensors:
        if tensor.shape.rank == 0:
            raise ValueError("elems must have at least one dimension, but one is a scalar.")
        length = merge_dims(length, tensor.shape[0])
    return length


def _sweep(
    step: Step,
    state: Any,
    tensors: Sequence[Tensor],
    outputs: Sequence[TensorSpec],
    name: str,
    reverse: bool = False,
    infer_shape: bool = True,
    head: Sequence[Tensor] = (),
) -> tuple[Any, list[Tensor]]:
    """Runs `state, results = step(state, rows)` on each row. Gives the state and all results.

    `head` has results that count as those of a step before the first.
    """
    length = _static_length(tensors)
    if context.graph is None:
        assert length is not None
        rows = list(zip(*(raw.Unpack(tensor, num=length) for tensor in tensors), strict=True))
        results: list[Any] = [None] * length
        for index in range(length)[:: -1 if reverse else 1]:
            state, results[index] = step(state, list(rows[index]))
        if head:
            results.insert(length if reverse else 0, head)
        columns = [[row[position] for row in results] for position in range(len(outputs))]
        return state, list(map(_stack, columns, outputs))
    count = raw.Shape(tensors[0])[0] if length is None else length
    sources = [TensorArray(tensor.dtype, count).unstack(tensor) for tensor in tensors]
    size = count + 1 if head else count
    targets = [
        TensorArray(spec.dtype, size, element_shape=spec.shape, infer_shape=infer_shape)
        for spec in outputs
    ]
    for position, first in enumerate(head):
        targets[position] = targets[position].write(count if reverse else 0, first)

    def body(values: list[Any]) -> list[Any]:
        turn, state, targets = values
        index = count - 1 - turn if reverse else turn
        state, results = step(state, [source.read(index) for source in sources])
        index = index + 1 if head and not reverse else index
        written = [target.write(index, r) for target, r in zip(targets, results, strict=True)]
        return [turn + 1, state, written]

    names = ["The index", "The accumulator", "The result"]
    _, state, targets = traced_loop(
        lambda values: values[0] < count, body, [0, state, targets], names, name=name
    )
    stacked = [target.stack() for target in targets]
    rows_out = None if length is None else length + bool(head)
    for tensor in stacked:
        tensor.set_shape(TensorShape([rows_out]).concatenate(tensor.shape[1:]))
    return state, stacked


def _stack(rows: list[Any], spec: TensorSpec) -> Any:
    if not rows:
        return zeros([0, *spec.shape] if spec.shape.is_fully_defined() else [0], spec.dtype)
    return raw.Pack(rows)


def _prepared(fn: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(fn):
        raise TypeError(f"fn must be callable, but it is {fn!r}.")
    return converted_if_enabled(fn)


def _loosened(spec: Any) -> Any:
    """The spec with its dense shapes forgotten, since a mapped function may change them."""
    if isinstance(spec, TensorSpec):
        return TensorSpec(None, spec.dtype)
    return spec._relabel(lambda part: UNKNOWN if isinstance(part, TensorShape) else part)


def _batchable(spec: Any) -> Any:
    spec = spec if isinstance(spec, TypeSpec) else TensorSpec(None, spec)
    if not isinstance(spec, BatchableTypeSpec):
        raise TypeError(f"map_fn cannot stack or unstack values of {spec}.")
    return spec


def _encode(spec: Any, value: Any) -> list[Any]:
    """One result of a mapped function, as the tensors that are stacked."""
    if not isinstance(spec, TensorSpec):
        return spec._to_tensor_list(value)
    advice = "Say what fn gives in fn_output_signature."
    if isinstance(value, CompositeTensor):
        raise ValueError(f"map_fn expected {spec} from fn, but got {spec_of(value)}. {advice}")
    tensor = convert_to_tensor(value, dtype_hint=spec.dtype)
    if not spec.is_compatible_with(tensor):
        message = f"map_fn expected {spec} from fn, but got {spec_of(tensor)}. {advice}"
        raise ValueError(message) if context.graph else InvalidArgumentError.of(message)
    return [tensor]


def _encoded_specs(spec: Any) -> list[TensorSpec]:
    return [spec] if isinstance(spec, TensorSpec) else spec._flat_tensor_specs


def _decode(specs: Sequence[Any], counts: Sequence[int], tensors: Sequence[Any]) -> list[Any]:
    remaining = iter(tensors)
    parts = [[next(remaining) for _ in range(count)] for count in counts]
    return [
        own[0] if isinstance(spec, TensorSpec) else spec._from_compatible_tensor_list(own)
        for spec, own in zip(specs, parts, strict=True)
    ]


class _RowFunction(NamedTuple):
    """The nodes that a mapped function made for one row of a ragged tensor."""

    graph: FuncGraph
    nodes: Sequence[Operation]
    row: object
    result: object

    def is_elementwise(self) -> bool:
        """Whether it gives the same for all rows end to end. Only the row may have a first axis."""
        if not isinstance(self.row, SymbolicTensor) or not (rank := self.row.shape.rank):
            return False
        along = {id(self.row)}
        for node in self.nodes:
            if node.type in ("Const", "Placeholder"):
                continue
            if not node.op_def.elementwise or node.op_def.stateful or node.control_inputs:
                return False
            ranks = [each.shape.rank for each in node.inputs if id(each) not in along]
            if any(other is None or other >= rank for other in ranks):
                return False
            if len(ranks) < len(node.inputs):
                along.update(map(id, node.outputs))
        return id(self.result) in along

    def applied_to(self, values: Tensor) -> Tensor:
        made = {id(inner): outer for outer, inner in self.graph.captures} | {id(self.row): values}

        def copy_of(tensor: SymbolicTensor) -> Tensor:
            return (
                made[id(tensor)]
                if id(tensor) in made
                else apply(tensor.op.op_def, [], tensor.op.attrs)[0]
            )

        for node in self.nodes:
            if node.inputs:
                outputs = apply(node.op_def, list(map(copy_of, node.inputs)), node.attrs)
                made.update(zip(map(id, node.outputs), outputs, strict=True))
        return made[id(self.result)]


def _are_ragged(elems: object, signature: object) -> bool:
    if not isinstance(elems, CompositeTensor):  # Other programs need not load ragged tensors.
        return False
    from thinflow.composite.ragged.spec import RaggedTensorSpec

    return all(isinstance(spec, RaggedTensorSpec) for spec in (spec_of(elems), signature))


def map_fn(
    fn: Callable[..., Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Applies `fn` to each row of `elems`, one after another, and stacks the results.

    `fn_output_signature` is needed if the results differ from the rows in nesting or dtype.
    """
    fn = _prepared(fn)
    values = [as_result(leaf) for leaf in nest.flatten(elems)]
    encoded = [
        _batchable(v._type_spec)._to_batched_tensor_list(v)
        if isinstance(v, CompositeTensor)
        else [v]
        for v in values
    ]
    tensors = [tensor for group in encoded for tensor in group]
    length = _static_length(tensors)
    row_specs = [spec_of(value)._unbatch() for value in values]
    signature = dtype if fn_output_signature is None else fn_output_signature
    if signature is None:
        signature = nest.pack_sequence_as(elems, list(map(_loosened, row_specs)))
    specs = list(map(_batchable, nest.flatten(signature)))

    traced: list[_RowFunction] = []

    def step(state: Any, rows: list[Any]) -> tuple[Any, list[Any]]:
        given, graph = _decode(row_specs, list(map(len, encoded)), rows), context.graph
        before = len(graph.nodes) if graph else 0
        result = fn(nest.pack_sequence_as(elems, given))
        nest.assert_same_structure(signature, result)
        if isinstance(graph, FuncGraph) and _are_ragged(elems, signature):
            traced.append(_RowFunction(graph, graph.nodes[before:], given[0], result))
        groups = map(_encode, specs, nest.flatten(result))
        return state, [tensor for group in groups for tensor in group]

    outputs = [_encoded_specs(spec) for spec in specs]
    _, stacked = _sweep(step, (), tensors, nest.flatten(outputs), name or "map", False, infer_shape)
    if traced and traced[-1].is_elementwise():
        # Nothing then uses the loop, whose rows of different lengths would need the host.
        results = elems.with_values(traced[-1].applied_to(elems.values))
        results = results.with_row_splits_dtype(signature.row_splits_dtype)
    else:
        batched = [spec._batch(length) for spec in specs]
        decoded = _decode(batched, list(map(len, outputs)), stacked)
        results = nest.pack_sequence_as(signature, decoded)
    return results if back_prop else stop_gradients(results)


def _accumulate(
    fn: Callable[..., Any],
    elems: Any,
    initializer: Any,
    reverse: bool,
    keep: bool,
    name: str,
    infer: bool = True,
) -> Any:
    """`scan` if every accumulator is to be kept, and otherwise a fold."""
    fn = _prepared(fn)
    tensors = [convert_to_tensor(leaf) for leaf in nest.flatten(elems)]
    _static_length(tensors)
    if initializer is None:
        first = nest.pack_sequence_as(elems, [tensor[-1 if reverse else 0] for tensor in tensors])
        tensors = [tensor[:-1] if reverse else tensor[1:] for tensor in tensors]
    else:
        first = nest.map_structure(as_result, initializer)

    def step(state: Any, rows: list[Any]) -> tuple[Any, list[Any]]:
        state = fn(state, nest.pack_sequence_as(elems, rows))
        if not keep:
            return state, []
        nest.assert_same_structure(first, state)
        return state, [convert_to_tensor(leaf) for leaf in nest.flatten(state)]

    specs = [spec_of(leaf) for leaf in nest.flatten(first)] if keep else []
    specs = specs if infer else list(map(_loosened, specs))
    head = nest.flatten(first) if keep and initializer is None else ()
    last, stacked = _sweep(step, first, tensors, specs, name, reverse, infer, head)
    if not keep:
        return nest.map_structure(as_result, last)
    return nest.pack_sequence_as(first, stacked)


def scan(
    fn: Callable[..., Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Every value of `accumulator = fn(accumulator, row)`, stacked.

    The accumulator starts as `initializer`, or else as the first row.
    """
    results = _accumulate(fn, elems, initializer, reverse, True, name or "scan", infer_shape)
    return results if back_prop else stop_gradients(results)


def foldl(
    fn: Callable[..., Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `accumulator = fn(accumulator, row)`, from the first row to the last."""
    result = _accumulate(fn, elems, initializer, False, False, name or "foldl")
    return result if back_prop else stop_gradients(result)


def foldr(
    fn: Callable[..., Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """`foldl` from the last row to the first."""
    result = _accumulate(fn, elems, initializer, True, False, name or "foldr")
    return result if back_prop else stop_gradients(result)
