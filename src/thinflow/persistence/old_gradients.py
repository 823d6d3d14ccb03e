"""Gradients through the Switch and Merge nodes, the loops and the arrays of TensorFlow 1 graphs.

A branch's gradient is another branch, of the same nodes. A loop is one step together with its
arrays: it becomes a function, which the backward pass runs again and differentiates.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any

from thinflow.autodiff.backward import Step, steps_of, with_rule
from thinflow.autodiff.calls import gradient_through
from thinflow.autodiff.values import dense, gradient_type
from thinflow.core import dtypes
from thinflow.core.graph import OPS, Application, Graph, Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradient
from thinflow.persistence.frames import Guards, find_loops, frames_of, in_order, kind, reached
from thinflow.persistence.old_arrays import action_of, first_flow
from thinflow.persistence.pruning import prune

_HANDS_ON = ("Identity", "Enter", "Switch", "Merge", "Exit", "NextIteration")
_GIVES_VALUES = ("Read", "Gather", "Pack", "Concat", "Size")


class _Group:
    """Nodes that the backward pass takes as one: loops, and all that shares arrays with them."""

    type = "Group"
    control_inputs: Sequence[Operation] = ()

    def __init__(self, nodes: list[Operation], inside: set[int]) -> None:
        """`inside` has the ids of the tensors that cannot be fetched, or are parts of arrays."""
        members = set(nodes)
        awaited = [other for node in nodes for other in node.control_inputs]
        used = [tensor for node in nodes for tensor in node.inputs]
        used += [node.outputs[0] for node in awaited if len(node.outputs) == 1]
        self.nodes = nodes
        self.inputs = list({id(t): t for t in used if t.op not in members}.values())
        self.outputs = [t for node in nodes for t in node.outputs if id(t) not in inside]

    def gradient(self, node: Application, upstreams: list[Gradient]) -> list[Gradient]:
        for each in self.nodes:
            writes = each.has_effects and each.type != "Assert" and not action_of(each)
            if each.op_def.state is not None or (writes and not each.type.startswith("Stack")):
                raise LookupError(
                    f"tf.gradients cannot go through the imported loop that holds the "
                    f"{each.describe()}, since it has to run the loop again. Prune the graph to a "
                    "function with tf.compat.v1.wrap_function, and use a tf.GradientTape."
                )
        given = [index for index, upstream in enumerate(upstreams) if upstream is not None]
        function = prune(self.nodes[0].graph, self.inputs, [self.outputs[i] for i in given])
        return gradient_through(function, node, [upstreams[index] for index in given])


def _groups(nodes: Sequence[Operation]) -> dict[Operation, _Group]:
    frames, links = frames_of(nodes), collections.defaultdict(list)
    inside = {id(t) for node in nodes if frames.get(node) for t in node.outputs}
    arrays = [t for n in nodes if action_of(n) not in (None, *_GIVES_VALUES) for t in n.outputs]
    parts = {id(tensor) for tensor in arrays}
    # An old flow starts as a constant, which only its users show to be one.
    uses = [node for node in nodes if action_of(node) not in (None, "", "Close")]
    parts.update(id(first_flow(node.inputs[-1])) for node in uses)
    for node in nodes:
        if kind(node) in _HANDS_ON and id(node.inputs[0]) in parts:
            parts.update(map(id, node.outputs[: 1 + (kind(node) == "Switch")]))
        sources = [t.op for t in node.inputs if id(t) in inside or id(t) in parts]
        sources += [other for other in node.control_inputs if frames.get(other)]
        # The indices of all of an array come from its size, and are known to do so only inside.
        if action_of(node) == "Gather" and node.inputs[1].op.type == "Range":
            bounds = [tensor.op for tensor in node.inputs[1].op.inputs]
            if action_of(bounds[1]) == "Size":
                sources += [node.inputs[1].op, *bounds]
        for source in sources:
            links[node].append(source)
            links[source].append(node)
    found: dict[Operation, _Group] = {}
    positions = {node: position for position, node in enumerate(nodes)}
    for node in list(links):
        if node not in found:
            members = sorted(reached([node], links.__getitem__), key=positions.__getitem__)
            found.update(dict.fromkeys(members, _Group(members, inside | parts)))
    return found


def _switch_gradient(node: Application, upstreams: list[Gradient]) -> list[Gradient]:
    def zeros(output: Tensor) -> Tensor:
        # They have to come from the output, so that they exist only where its branch is taken.
        if output.dtype is dtypes.resource:
            output = raw.ReadVariableOp(output, dtype=gradient_type(output)[0])
        return raw.ZerosLike(output)

    pairs = zip(upstreams, node.outputs, strict=True)
    return [raw.Merge([zeros(x) if each is None else dense(each) for each, x in pairs])[0], None]


def _merge_gradient(guards: Guards, node: Application, upstreams: list[Gradient]) -> list[Gradient]:
    gradients = []
    for tensor in node.inputs:
        gradient = dense(upstreams[0])
        for key, value in guards.of(tensor):
            if (key, value) not in guards.of(node.outputs[0]):
                gradient = raw.Switch(gradient, guards.predicates[key])[value]
        gradients.append(gradient)
    return gradients


def dataflow_steps(graph: Graph) -> list[Step]:
    """The nodes of a graph as steps of a backward pass, with rules for its old control flow."""
    nodes = list(graph.nodes)
    groups = _groups(nodes)
    frames = frames_of(nodes)
    loops = find_loops(nodes, ())

    def ordered(unit_of: dict[Operation, Any], roots: Sequence[Operation]) -> list[Any]:
        def needs(unit: Any) -> list[Any]:
            earlier = [*(tensor.op for tensor in unit.inputs), *unit.control_inputs]
            return [unit_of.get(node, node) for node in earlier]

        return in_order([unit_of.get(node, node) for node in roots], needs)

    outermost = [node for node in nodes if not frames.get(node)]
    guards = Guards(ordered(loops, outermost), lambda node: loops.get(node, node), ())
    rules: dict[str, Any] = {
        "Switch": _switch_gradient,
        "Merge": functools.partial(_merge_gradient, guards),
    }
    steps: list[Step] = []
    identity = OPS["IdentityN"]
    for unit in ordered(groups, nodes):
        rule = unit.gradient if isinstance(unit, _Group) else rules.get(kind(unit))
        if rule is None:
            steps += steps_of([unit])
        else:
            attrs = with_rule(identity, unit.inputs, {"T": [t.dtype for t in unit.inputs]}, rule)
            steps.append((identity, unit.inputs, attrs, unit.outputs))
    return steps
