"""The backward pass, shared by tapes and graphs: gradient rules applied in reverse order."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from thinflow.autodiff.values import DIFFERENTIABLE, dense, total, zeros_like
from thinflow.core.graph import Application, Operation
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.opdef import Attrs, GradientRule, OpDef
from thinflow.core.tensor import SymbolicTensor, Tensor
from thinflow.core.types import Step
from thinflow.core.upward import upward

Rule = GradientRule

# Terms are added in groups of this many, so a long tape does not keep one for each of its steps.
_MOST_TERMS = 8
# These hand their upstream on as it is, so it may stay sparse.
_KEEPS_SLICES = frozenset({"Identity", "IdentityN", "ReadVariableOp", "ReadVariablesOp"})


def with_rule(op: OpDef, inputs: Sequence[Tensor], given: Any, rule: Rule) -> Attrs:
    """Attributes that give one application of `op` a gradient rule of its own."""
    attrs = op.bind([tensor.dtype for tensor in inputs], given)
    attrs.custom_gradient = rule
    return attrs


def is_differentiable(op: OpDef, attrs: Attrs) -> bool:
    return op.differentiable or attrs.custom_gradient is not None


def steps_of(nodes: Iterable[Operation]) -> list[Step]:
    """The nodes of a graph as a tape would have recorded them."""
    return [
        (node.op_def, list(node.inputs), node.attrs, node.outputs)
        for node in nodes
        if node.outputs and is_differentiable(node.op_def, node.attrs)
    ]


def reached_from(sources: Iterable[Tensor], steps: Sequence[Step], stops: Any = ()) -> set[int]:
    """The ids of `sources` and of what depends on them, other than through the ids in `stops`."""
    reached = {id(source) for source in sources if source.dtype in DIFFERENTIABLE}
    for _, inputs, _, outputs in steps:
        for tensor in inputs:
            if id(tensor) in reached:
                for output in outputs:
                    if output.dtype in DIFFERENTIABLE and id(output) not in stops:
                        reached.add(id(output))
                break
    return reached


def backpropagate(
    steps: list[Step],
    seeds: Iterable[tuple[Tensor, Any]],
    sources: Sequence[Tensor],
    stops: Any = (),
) -> list[Any]:
    """For each source its gradient or `None`, given (tensor, upstream) seeds.

    It empties `steps` as it goes, which frees each forward value after its last use.
    """
    reached = reached_from(sources, steps, stops)
    kept = set(map(id, sources))
    pending: dict[int, Any] = {}
    for tensor, upstream in seeds:
        if upstream is not None and id(tensor) in reached:
            pending.setdefault(id(tensor), []).append(upstream)
    while steps:
        op, inputs, attrs, outputs = steps.pop()
        upstreams, wanted, found = [], [], False
        for output in outputs:
            upstream = pending.pop(key := id(output), None)
            if upstream is not None:
                if type(upstream) is list:
                    upstream = total(upstream)
                if key in kept:
                    pending[key] = upstream
                if key in stops:
                    upstream = None
                else:
                    found = True
            upstreams.append(upstream)
        if not found:
            continue
        for tensor in inputs:
            wanted.append(id(tensor) in reached)
        if True not in wanted:
            continue
        node_type, rule = _DERIVED.get(op) or _derive(op)
        gradients = (attrs.custom_gradient or rule)(
            node_type(op, inputs, attrs, outputs, wanted), upstreams
        )
        for index, gradient in enumerate(gradients):
            if gradient is not None and index < len(wanted) and wanted[index]:
                tensor = inputs[index]
                if type(gradient) is SymbolicTensor:
                    _inherit_shape(gradient, tensor, op)
                key = id(tensor)
                terms = pending.get(key)
                if terms is None:
                    pending[key] = gradient
                elif type(terms) is not list:
                    pending[key] = [terms, gradient]
                elif len(terms) % _MOST_TERMS or type(gradient) is IndexedSlices:
                    terms.append(gradient)
                else:
                    pending[key] = [total(terms), gradient]
    for key in kept:
        if type(pending.get(key)) is list:
            pending[key] = total(pending[key])
    return [pending.get(id(source)) for source in sources]


def _inherit_shape(gradient: SymbolicTensor, tensor: Tensor, op: OpDef) -> None:
    """A gradient has the shape of its tensor, which is often better known than its own."""
    handle = tensor.handle_data
    if tensor.dtype.kind == "variant":
        gradient.handle_data = gradient.handle_data or handle
    elif tensor.dtype.kind != "resource" or handle is not None:
        shape = handle.shape if handle is not None else tensor.shape
        if not gradient.shape.is_compatible_with(shape):
            raise ValueError(
                f"The gradient of {op.name} has shape {gradient.shape} for an input of shape "
                f"{shape}. The two must agree."
            )
        gradient.set_shape(shape)


_DERIVED: dict[OpDef, tuple[Any, Rule]] = {}


def rule_of(op: OpDef) -> tuple[Any, Rule]:
    """The class of node that an op's gradient rule takes, and that rule."""
    return _DERIVED.get(op) or _derive(op)


def set_rule(op: OpDef, rule: Rule) -> None:
    """Replaces the gradient rule of every application of `op`."""
    _DERIVED[op] = _derive(op)[0], rule


def _derive(op: OpDef) -> tuple[Any, Rule]:
    """A node class with a property for each declared name, and the op's rule on flat lists."""
    members: dict[str, Any] = {}
    for side, arguments in (("outputs", op.outputs), ("inputs", op.inputs)):
        for index, argument in enumerate(arguments):
            if argument.is_list:
                break
            if not hasattr(Application, argument.name) and argument.name not in _FIELDS:
                members[argument.name] = _item_property(side, index)
    for name in op.attributes:
        if not hasattr(Application, name) and name not in _FIELDS:
            members.setdefault(name, _item_property("attrs", name))
    _DERIVED[op] = type(op.name, (_Node,), members), _flat_rule(op)
    return _DERIVED[op]


_FIELDS = frozenset({"inputs", "outputs", "attrs", "op_def", "wanted"})


def _item_property(field: str, key: Any) -> property:
    if field == "inputs":
        return property(lambda node: node.inputs[key])
    if field == "outputs":
        return property(lambda node: node.outputs[key])
    return property(lambda node: node.attrs[key])


class _Node(Application):
    wanted: Sequence[bool]

    def __init__(
        self,
        op_def: OpDef,
        inputs: Sequence[Tensor],
        attrs: Attrs,
        outputs: Sequence[Tensor],
        wanted: Sequence[bool] = (),
    ) -> None:
        self.op_def, self.inputs, self.attrs = op_def, inputs, attrs
        self.outputs, self.wanted = outputs, wanted

    def needs_gradient(self, index: int) -> bool:
        return self.wanted[index]


def _flat_rule(op: OpDef) -> Rule:
    if op.gradient is None:
        return functools.partial(_missing_rule, op)
    gradient, keeps_slices = op.gradient, op.name in _KEEPS_SLICES
    one_input = len(op.inputs) == 1

    def plain_rule(node: Any, upstreams: list[Any]) -> Sequence[Any]:
        upstream = upstreams[0]
        if type(upstream) is IndexedSlices and not keeps_slices:
            upstream = dense(upstream)
        results = gradient(node, upstream)
        if one_input and type(results) not in (tuple, list):
            return (results,)
        return results or ()

    def grouped_rule(node: Any, upstreams: list[Any]) -> Sequence[Any]:
        if not keeps_slices:
            upstreams = [dense(upstream) for upstream in upstreams]
        if op.has_functions:  # Its node may have more outputs by now than its attributes say.
            return upward.gradients.function_gradient(node, upstreams)
        grouped = op.group(op.outputs, upstreams, node.attrs)
        if not keeps_slices:
            outputs = op.group(op.outputs, node.outputs, node.attrs)
            for group, values in zip(grouped, outputs, strict=True):
                if type(group) is list:
                    group[:] = map(_or_zeros, group, values)
        results = gradient(node, *grouped)
        if type(results) not in (tuple, list):
            return (results,)
        if one_input:
            return results
        flat: list[Any] = []
        for argument, item in zip(op.inputs, results, strict=True):
            if not argument.is_list:
                flat.append(item)
            else:
                flat += [None] * argument.count(node.attrs) if item is None else item
        return flat

    return plain_rule if op.single_output and not op.has_list_inputs else grouped_rule


def _or_zeros(upstream: Any, value: Tensor) -> Any:
    return zeros_like(value) if upstream is None and value.dtype in DIFFERENTIABLE else upstream


def _missing_rule(op: OpDef, node: Any, upstreams: list[Any]) -> Sequence[Any]:
    output = node.outputs[0]
    where = f" ({output.op.describe()})" if type(output) is SymbolicTensor else ""
    raise LookupError(
        f"No gradient is defined for the op {op.name}{where}. Put tf.stop_gradient around its "
        "result if it should count as a constant, or give it one with tf.custom_gradient."
    )
