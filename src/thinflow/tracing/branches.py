"""Branches: `cond`, `switch_case` and `case`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.autodiff.values import slices_like
from thinflow.core import dtypes, nest
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.core.static import constant_value
from thinflow.core.tensor import Tensor, TensorMarker
from thinflow.core.types import TensorLike
from thinflow.tracing.building import (
    Result,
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


def as_condition(value: Any) -> Tensor:
    """A scalar tensor for a predicate of one element."""
    tensor = convert_to_tensor(value)
    return tensor if tensor.shape.rank == 0 else raw.Squeeze(tensor)


def trace_branches(functions: Sequence[Callable[[], Any]], name: str) -> tuple[Any, list[Any]]:
    """A graph for each function, not yet ended, and what each gave."""
    labels = ["true", "false"] if len(functions) == 2 else range(len(functions))
    graphs = [nested_graph(f"{name}_{label}") for label in labels]
    results = []
    for graph, function in zip(graphs, functions, strict=True):
        with inside(graph):
            results.append(function())
    return graphs, results


def alike(
    selector: Tensor | None, graphs: Sequence[FuncGraph], leaves: Sequence[Any]
) -> list[Result]:
    """What each branch gives for one result, converted to one kind of value where it can be."""
    sparse = all(isinstance(leaf, IndexedSlices) for leaf in leaves)
    nothing = any(leaf is None for leaf in leaves)
    results: list[Result] = []
    for graph, leaf in zip(graphs, leaves, strict=True):
        with inside(graph):
            if isinstance(leaf, IndexedSlices):
                leaf = slices_like(leaf, leaves) if sparse else convert_to_tensor(leaf)
            elif isinstance(leaf, Operation) and selector is not None and not nothing:
                # As in TensorFlow, a node becomes a tensor that a session can fetch.
                leaf = graph.capture(selector)
            results.append(as_result(leaf))
    return results


def common_spec(values: Sequence[Any], what: str) -> Any:
    """The spec that covers what each branch gives for one result."""
    first, *others = specs = [spec_of(value) for value in values]
    if first is None or any(other is None for other in others):
        if any(spec is not None for spec in specs):
            raise ValueError(f"{what} is None in one branch, so it has to be None in all.")
        return None
    if is_opaque(first) and all(type(other) is type(first) for other in others):
        return first
    common = first.most_specific_common_supertype(others)
    if common is None:
        raise TypeError(
            f"{what} must have the same type and dtype in all branches, but has "
            f"{' and '.join(map(str, specs))}. Convert one, for example with tf.cast."
        )
    return common


def join_branches(
    selector: Tensor,
    graphs: Sequence[FuncGraph],
    results: Sequence[Sequence[Any]],
    names: Sequence[str],
    name: str,
    by_index: bool = False,
) -> list[Any]:
    """Adds the node that chooses. Each branch gives one nest for each of `names`."""
    leaves: list[list[Any]] = [[] for _ in graphs]
    specs = []
    for what, values in zip(names, zip(*results, strict=True), strict=True):
        for other in values[1:]:
            try:
                nest.assert_same_structure(values[0], other, check_types=False)
            except ValueError as error:
                raise TypeError(f"{what} must nest alike in all branches. {error}") from None
        flat_specs = []
        for matching in zip(*map(nest.flatten, values), strict=True):
            for own, leaf in zip(leaves, alike(selector, graphs, matching), strict=True):
                own.append(leaf)
            flat_specs.append(common_spec([own[-1] for own in leaves], what))
        specs.append(nest.pack_sequence_as(values[0], flat_specs))
    for graph, own in zip(graphs, leaves, strict=True):
        with inside(graph):
            set_outputs(graph, flat_tensors(own))
    inputs = share_captures(graphs)
    shapes = [
        functools.reduce(lambda a, b: a.most_specific_compatible_shape(b), (t.shape for t in each))
        for each in zip(*(graph.outputs for graph in graphs), strict=True)
    ]
    attrs = {"Tout": [t.dtype for t in graphs[0].outputs], "output_shapes": shapes, "name": name}
    stateful = is_stateful(*graphs)
    if by_index:
        outputs = (raw.Case if stateful else raw.StatelessCase)(
            selector, inputs, branches=graphs, **attrs
        )
    else:
        outputs = (raw.If if stateful else raw.StatelessIf)(
            selector, inputs, then_branch=graphs[0], else_branch=graphs[1], **attrs
        )
    return with_tensors(specs, outputs)


def _choose(selector: Tensor, functions: Sequence[Any], name: str, by_index: bool) -> Any:
    with name_scope(name) as scope:
        graphs, results = trace_branches(functions, name)
        results = [[result] for result in results]
        return join_branches(selector, graphs, results, ["The result"], scope, by_index)[0]


def _require_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be callable, but it is {function!r}.")


def cond(
    pred: TensorLike, true_fn: Any = None, false_fn: Any = None, name: str | None = None
) -> Any:
    """`true_fn()` if `pred` holds, and otherwise `false_fn()`. Only one of them runs."""
    _require_callable(true_fn=true_fn, false_fn=false_fn)
    if context.graph is None:
        return true_fn() if pred else false_fn()
    return _choose(as_condition(pred), [true_fn, false_fn], name or "cond", by_index=False)


def smart_constant_value(pred: TensorLike) -> bool | None:
    """The truth of a predicate, or `None` if it is not known until the graph runs."""
    if isinstance(pred, Tensor):
        value = constant_value(pred)
        return None if value is None else bool(value)
    if isinstance(pred, TensorMarker) or pred not in (0, 1):
        raise TypeError(f"pred must be a Tensor, a Python bool, 1 or 0, but it is {pred!r}.")
    return bool(pred)


def smart_cond(
    pred: TensorLike, true_fn: Any = None, false_fn: Any = None, name: str | None = None
) -> Any:
    """`cond` that traces only one branch if the predicate is already known."""
    _require_callable(true_fn=true_fn, false_fn=false_fn)
    known = smart_constant_value(
        convert_to_tensor(pred) if isinstance(pred, TensorMarker) else pred
    )
    if known is None:
        return cond(pred, true_fn, false_fn, name)
    return true_fn() if known else false_fn()


def switch_case(
    branch_index: Any, branch_fns: Any, default: Any = None, name: str = "switch_case"
) -> Any:
    """Calls the branch with that index; for any other, `default` or else the last branch."""
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError(f"branch_index must be an integer Tensor, but it is {branch_index!r}.")
    if not isinstance(branch_fns, list | tuple | dict):
        raise TypeError("branch_fns must be a list, a tuple or a dict.")
    if not branch_fns:
        raise ValueError("Must provide at least one item in branch_fns.")
    if isinstance(branch_fns, dict):
        pairs = list(branch_fns.items())
    else:
        pairs = list(enumerate(branch_fns) if all(map(callable, branch_fns)) else branch_fns)
    if not all(isinstance(p, tuple) and len(p) == 2 and isinstance(p[0], int) for p in pairs):
        raise TypeError("Each item of branch_fns must be a callable, or an int and a callable.")
    indices = sorted(index for index, _ in pairs)
    if indices != list(range(len(pairs))):
        raise ValueError(f"The branches must be numbered 0 to {len(pairs) - 1}, not {indices}.")
    functions = [dict(pairs)[index] for index in indices] + [default] * (default is not None)
    _require_callable(**{f"Branch {index}": each for index, each in enumerate(functions)})
    if context.graph is None:
        index = int(branch_index)  # type: ignore[call-overload]
        return functions[index if 0 <= index < len(functions) else -1]()
    if branch_index.dtype is not dtypes.int32:
        branch_index = raw.Cast(branch_index, DstT=dtypes.int32)
    return _choose(branch_index, functions, name, by_index=True)


def case(
    pred_fn_pairs: Any,
    default: Any = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """Calls the function of the first predicate that holds, or else `default`."""
    if not isinstance(pred_fn_pairs, list | tuple):
        raise TypeError("pred_fn_pairs must be a list or a tuple.")
    for pair in pred_fn_pairs:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise TypeError(f"Each item of pred_fn_pairs must be a pair, but one is {pair!r}.")
        if getattr(pair[0], "dtype", None) != dtypes.bool:
            raise TypeError(f"A predicate must be a Tensor of type bool, but one is {pair[0]!r}.")
        _require_callable(function=pair[1])
    pairs = list(pred_fn_pairs)
    with name_scope(name):
        if exclusive or default is None:
            _check_predicates([pred for pred, _ in pairs], exclusive, default is None)
        chain = pairs.pop()[1] if default is None else default
        _require_callable(default=chain)
        for pred, function in reversed(pairs):
            chain = functools.partial(cond, pred, function, chain)
        result = chain()
    singleton = isinstance(result, list | tuple) and len(result) == 1
    return result[0] if singleton and not strict else result


def _check_predicates(predicates: list[Any], at_most_one: bool, at_least_one: bool) -> None:
    stacked = raw.Pack(predicates)
    count = raw.Sum(raw.Cast(stacked, DstT=dtypes.int32), 0)
    for wanted, holds, bound in (
        (at_most_one, count <= 1, "most"),
        (at_least_one, count > 0, "least"),
    ):
        if wanted:
            message = f"Input error: at {bound} one of the conditions of tf.case must be True:"
            raw.Assert(holds, [message, stacked], summarize=len(predicates))
