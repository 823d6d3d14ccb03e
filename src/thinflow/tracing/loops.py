"""`while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import TensorSpec, TypeSpec
from thinflow.tracing.branches import as_condition
from thinflow.tracing.building import (
    add_parameters,
    as_result,
    flat_tensors,
    inside,
    is_opaque,
    is_stateful,
    nested_graph,
    set_outputs,
    share_captures,
    spec_of,
    with_tensors,
)

_COUNTER = TensorSpec((), dtypes.int32)


def _invariant_spec(value: Any, invariant: Any, what: str) -> Any:
    spec = spec_of(value)
    if invariant is None or spec is None or is_opaque(spec):
        return spec
    if isinstance(invariant, TypeSpec):
        wanted = invariant._without_tensor_names()
    elif isinstance(value, Tensor):
        wanted = TensorSpec(as_shape(invariant), value.dtype)
    else:
        wanted = value._shape_invariant_to_type_spec(as_shape(invariant))
    if not wanted.is_compatible_with(spec):
        raise ValueError(
            f"The shape invariant of {what} is {wanted}, which is not compatible with its first "
            f"value, {spec}."
        )
    return wanted


def _after_one_turn(before: Any, value: Any, what: str, declared: bool) -> Any:
    """The spec that covers a loop variable before and after the body."""
    after = spec_of(value)
    if before is None or after is None:
        if before is not after:
            raise ValueError(f"{what} must be None both before and after the body, or neither.")
        return None
    if type(before) is type(after) and is_opaque(before):
        return before
    common = before.most_specific_common_supertype([after])
    if common is None:
        if isinstance(before, TensorSpec) and isinstance(after, TensorSpec):
            before, after = f"dtype {before.dtype.name}", f"dtype {after.dtype.name}"
        raise TypeError(f"{what} has {before} before the loop, but {after} after one iteration.")
    if common != before and (declared or not before.is_compatible_with(after)):
        raise ValueError(
            f"{what} enters the loop with shape {getattr(before, 'shape', before)}, but has shape "
            f"{getattr(after, 'shape', after)} after one iteration. To let it vary, give a less "
            "specific shape in the `shape_invariants` of tf.while_loop or of "
            "tf.autograph.experimental.set_loop_options."
        )
    return common


def _as_carried(leaf: Any, spec: Any) -> Any:
    dense = isinstance(leaf, IndexedSlices) or not isinstance(leaf, CompositeTensor)
    if isinstance(spec, TensorSpec) and leaf is not None and dense:
        return convert_to_tensor(leaf)
    return as_result(leaf)


def traced_loop(
    condition: Callable[[list[Any]], Any],
    body: Callable[[list[Any]], Sequence[Any]],
    initial: Sequence[Any],
    names: Sequence[str],
    invariants: Sequence[Any] | None = None,
    maximum_iterations: Any = None,
    parallel_iterations: int = 10,
    name: str = "while",
    structure_error: type[Exception] = ValueError,
) -> list[Any]:
    """Adds a loop over `initial`, a list of nests, to the graph, and gives their last values.

    `invariants` has a shape, a spec or `None` for each of their leaves.
    """
    with name_scope(name) as scope:
        values = [as_result(leaf) for leaf in nest.flatten(initial)]
        labels = [n for n, item in zip(names, initial, strict=True) for _ in nest.flatten(item)]
        invariants = invariants or [None] * len(values)
        declared = [invariant is not None for invariant in invariants]
        specs = list(map(_invariant_spec, values, invariants, labels))
        limit = convert_to_tensor(-1 if maximum_iterations is None else maximum_iterations)
        limit = limit if limit.dtype is dtypes.int32 else raw.Cast(limit, DstT=dtypes.int32)
        # TensorFlow's gradient of a loop expects the count and the limit as its first variables.
        inputs = [convert_to_tensor(0), limit, *flat_tensors(values)]

        def enter(graph: Any) -> list[Any]:
            examples = iter(inputs)
            made = [
                None if spec is None else add_parameters(graph, spec, "placeholder", examples)
                for spec in (_COUNTER, _COUNTER, *specs)
            ]
            return nest.pack_sequence_as(list(initial), made[2:])

        def trace_body() -> tuple[Any, list[Any]]:
            with inside(graph := nested_graph(f"{name}_body")):
                results = body(enter(graph))
                for what, before, after in zip(names, initial, results, strict=True):
                    _check_structure(before, after, what, structure_error)
                leaves = list(map(_as_carried, nest.flatten(list(results)), specs))
                set_outputs(graph, [graph.parameters[0] + 1, *flat_tensors(leaves)])
            return graph, leaves

        def trace_condition() -> Any:
            with inside(graph := nested_graph(f"{name}_cond")):
                going = as_condition(condition(enter(graph)))
                if maximum_iterations is not None:
                    going = raw.LogicalAnd(raw.Less(*graph.parameters[:2]), going)
                set_outputs(graph, [going])
            return graph

        # A shape that only becomes less certain in the body is widened, and all is traced again.
        while True:
            test, (step, leaves) = trace_condition(), trace_body()
            widened = list(map(_after_one_turn, specs, leaves, labels, declared))
            if widened == specs:
                break
            specs = widened
        captured = share_captures([step, test])
        step.outputs.insert(1, step.parameters[1])
        step.outputs += step.internal_captures
        outputs = (raw.While if is_stateful(step, test) else raw.StatelessWhile)(
            inputs + captured,
            cond=test,
            body=step,
            output_shapes=[tensor.shape for tensor in step.inputs],
            parallel_iterations=parallel_iterations,
            name=scope,
        )
        # What the body has learnt about a TensorArray or an Optional is in the body's own spec.
        specs = [
            spec_of(leaf) if spec is not None and is_opaque(spec) else spec
            for spec, leaf in zip(specs, leaves, strict=True)
        ]
        return nest.pack_sequence_as(list(initial), with_tensors(specs, outputs[2:]))


def _check_structure(
    before: Any, after: Any, what: str, kind: type[Exception] = ValueError
) -> None:
    try:
        nest.assert_same_structure(before, after, check_types=False)
    except ValueError as error:
        raise kind(f"{what} must nest alike before and after the body. {error}") from None


def flat_invariants(loop_vars: Any, shape_invariants: Any) -> list[Any] | None:
    if shape_invariants is None:
        return None
    flat = nest.flatten_up_to(loop_vars, shape_invariants, check_types=False)
    for invariant in flat:
        if not isinstance(invariant, TensorShape | TypeSpec | None):
            raise TypeError(
                f"A shape invariant must be a TensorShape or a TypeSpec, not {invariant!r}."
            )
    return flat


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Repeats `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds.

    Iterations run one after another and in main memory, so `parallel_iterations` and
    `swap_memory` change nothing.
    """
    if not callable(cond) or not callable(body):
        raise TypeError("The cond and the body of a while_loop must be callable.")
    if parallel_iterations < 1:
        raise TypeError("parallel_iterations must be a positive integer.")
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"loop_vars must be a list or a tuple, but it is {loop_vars!r}.")
    if not loop_vars:
        raise ValueError("loop_vars must hold at least one value.")
    if maximum_iterations is not None:
        maximum_iterations = convert_to_tensor(maximum_iterations)
        if maximum_iterations.shape.rank not in (0, None):
            raise ValueError(
                f"maximum_iterations must be a scalar, not {maximum_iterations.shape}."
            )

    def step(values: Sequence[Any]) -> Any:
        results = body(*values)
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != len(loop_vars):
            raise ValueError(f"The body must give {len(loop_vars)} values, not {len(results)}.")
        return results

    if context.graph is None:
        results, count = loop_vars, 0
        limit = float("inf") if maximum_iterations is None else int(maximum_iterations)
        while cond(*results) and count < limit:
            results, count = step(results), count + 1
        _check_structure(list(loop_vars), list(results), "loop_vars")
        return nest.map_structure(as_result, results)
    results = traced_loop(
        lambda values: cond(*values),
        step,
        list(loop_vars),
        [f"loop_vars[{index}]" for index in range(len(loop_vars))],
        flat_invariants(loop_vars, shape_invariants),
        maximum_iterations,
        parallel_iterations,
        name or "while",
    )
    results = nest.sequence_like(loop_vars, results)
    return results if back_prop else stop_gradients(results)


def stop_gradients(structure: Any) -> Any:
    return with_tensors(structure, [raw.StopGradient(t) for t in flat_tensors(structure)])
