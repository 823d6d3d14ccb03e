"""The gradient of `While`: a loop that runs the gradient of the body, last iteration first."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.autodiff import stacks
from thinflow.autodiff.backward import (
    Rule,
    Step,
    backpropagate,
    reached_from,
    rule_of,
    steps_of,
    with_rule,
)
from thinflow.autodiff.backward_graph import supplier
from thinflow.autodiff.copies import all_inputs, is_stateful, root
from thinflow.autodiff.loop_bodies import BackwardBody, ForwardLoop
from thinflow.autodiff.values import carries_gradient, dense, gradient_type, total, zeros_like
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.dispatch import apply
from thinflow.core.graph import OPS, Application, FuncGraph
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.shapes import SCALAR, TensorShape
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor
from thinflow.core.types import Gradient


def loop_gradient(application: Any, upstreams: Sequence[Any]) -> list[Any]:
    """Rewrites the loop to save its intermediates, and adds the backward loop."""
    inputs = all_inputs(application)
    loop = ForwardLoop(application.outputs[0].op)
    steps = steps_of(loop.body.nodes)
    wanted = {
        index
        for index, needed in enumerate(application.wanted)
        if needed and carries_gradient(loop.body.parameters[index])
    }
    given = {index for index, upstream in enumerate(upstreams) if upstream is not None}
    carried = _carried(loop, steps, wanted, given)
    terms = {index: [upstreams[index]] for index in given & loop.invariant}
    if carried:
        builder = _Builder(loop, sorted(wanted & loop.invariant))
        builder.build(steps, carried)
        for index, gradient in builder.run(inputs, upstreams, carried):
            terms.setdefault(index, []).append(gradient)
    return [total(terms[index]) if index in terms else None for index in range(len(inputs))]


def _carried(loop: ForwardLoop, steps: list[Step], wanted: set[int], given: set[int]) -> list[int]:
    """The changing loop variables that lie on a path from a wanted input to a given upstream."""
    parameters, outputs = loop.body.parameters, loop.body.outputs
    changing = [i for i in range(len(outputs)) if i not in loop.invariant]
    changing = [i for i in changing if carries_gradient(outputs[i])]
    active = set(wanted)
    while True:
        reached = reached_from([parameters[index] for index in active], steps)
        more = {index for index in changing if id(outputs[index]) in reached} - active
        if not more:
            break
        active |= more
    useful = given.intersection(changing, active)
    while True:
        used = {id(outputs[index]) for index in useful} & reached
        for _, step_inputs, _, step_outputs in reversed(steps):
            if not used.isdisjoint(map(id, step_outputs)):
                used.update(reached.intersection(map(id, step_inputs)))
        more = {index for index in changing if id(parameters[index]) in used} - useful
        if not more:
            return sorted(useful)
        useful |= more


class _Builder:
    """The backward loop.

    It carries the gradients of the changing variables, a running sum for each invariant or lists
    of its slices, and the upstreams of the products with an invariant matrix.
    """

    def __init__(self, loop: ForwardLoop, invariants: list[int]) -> None:
        self.loop = loop
        self.body = BackwardBody(loop)
        self.invariants = invariants
        self._positions = {id(loop.body.parameters[index]): index for index in invariants}
        self._updates: dict[int, Any] = {id(self.body.parameters[0]): self.body.index}
        """For each parameter of the backward body, its next value."""
        self._sums: dict[int, SymbolicTensor] = {}
        self._upstream_lists: dict[int, tuple[SymbolicTensor, SymbolicTensor]] = {}
        self._slices: dict[int, list[tuple[SymbolicTensor, SymbolicTensor]]] = {}
        """For a variable with a sparse gradient, what collects its values and its indices."""
        self._products: list[tuple[int, SymbolicTensor, int, bool]] = []

    def build(self, steps: list[Step], carried: list[int]) -> None:
        body, forward = self.body, self.loop.body
        with building(body):
            seeds = [
                (forward.outputs[i], body.add_upstream(forward.parameters[i])) for i in carried
            ]
            sources = [forward.parameters[index] for index in (*carried, *self.invariants)]
            gradients = backpropagate(list(map(self._specialised, steps)), seeds, sources)
            for (_, parameter), source, gradient in zip(seeds, sources, gradients, strict=False):
                gradient = zeros_like(source) if gradient is None else dense(gradient)
                self._updates[id(parameter)] = gradient
            for index, gradient in zip(self.invariants, gradients[len(carried) :], strict=True):
                if type(gradient) is IndexedSlices and (shape := self._table_shape(index)):
                    values, indices = map(body.capture, (gradient.values, gradient.indices))
                    values.set_shape([None, *shape[1:]])
                    indices.set_shape(values.shape[:1])
                    self._slices[index] = [self._collect(values), self._collect(indices)]
                elif gradient is not None:
                    self._accumulate(index, _added, gradient)
            body.outputs = [body.capture(self._updates[id(p)]) for p in body.parameters]

    def _table_shape(self, index: int) -> TensorShape | None:
        """The shape of an invariant that is a variable or its value, if its rows are static."""
        given = root(self.loop.node.inputs[index])
        shape = gradient_type(self.loop.body.parameters[index])[1]
        is_variable = given.dtype is dtypes.resource or given.op.type == "ReadVariableOp"
        return shape if is_variable and shape.rank and shape[1:].is_fully_defined() else None

    def _collect(self, item: SymbolicTensor) -> tuple[SymbolicTensor, SymbolicTensor]:
        """A new variable of the loop, which lists each iteration's `item`; and that item."""
        stack = self.body.placeholder(
            dtypes.variant, SCALAR, "items", Handle(item.shape, item.dtype)
        )
        self.body.parameters.append(stack)
        self._updates[id(stack)] = raw.TensorListSetItem(stack, self.body.index, item)
        return stack, item

    def _accumulate(self, index: int, add: Callable[..., Any], *operands: Any) -> None:
        if index not in self._sums:
            self._sums[index] = self.body.add_upstream(self.loop.body.parameters[index])
        parameter = self._sums[index]
        self._updates[id(parameter)] = add(self._updates.get(id(parameter), parameter), *operands)

    def _invariant_behind(self, tensor: SymbolicTensor) -> int | None:
        tensor = root(tensor)
        if tensor.op.type == "ReadVariableOp" and tensor.op.attrs.custom_gradient is None:
            tensor = root(tensor.op.inputs[0])
        return self._positions.get(id(tensor))

    def _specialised(self, step: Step) -> Step:
        """Gives a cheaper rule to an op whose usual gradient is as large as an invariant."""
        op, inputs, attrs, outputs = step
        rule: Rule | None = None
        if attrs.custom_gradient is not None:
            return step
        if op.name in _ADD_IN_PLACE and (index := self._invariant_behind(inputs[0])) is not None:
            rule = self._in_place_rule(index, _ADD_IN_PLACE[op.name])
        elif op.name == "MatMul" and (index := self._invariant_behind(inputs[1])) is not None:
            static = inputs[0].shape[1] and outputs[0].shape[1]
            if static and not attrs["transpose_a"] and attrs["T"].is_floating:
                rule = self._product_rule(index, rule_of(op)[1])
        return step if rule is None else (op, inputs, with_rule(op, inputs, attrs, rule), outputs)

    def _in_place_rule(self, index: int, add: Callable[..., Any]) -> Rule:
        def rule(node: Any, upstreams: list[Any]) -> Sequence[Any]:
            self._accumulate(index, add, node, dense(upstreams[0]))
            return ()

        return rule

    def _product_rule(self, index: int, usual: Rule) -> Rule:
        """Leaves the matrix's gradient to one large product after the loop."""

        def rule(node: Any, upstreams: list[Any]) -> Sequence[Any]:
            upstream = self.body.capture(dense(upstreams[0]))
            upstream.set_shape(node.outputs[0].shape)
            if id(upstream) not in self._upstream_lists:
                self._upstream_lists[id(upstream)] = self._collect(upstream)
            self.loop.stack_of(node.inputs[0])
            self._products.append((index, node.inputs[0], id(upstream), node.attrs["transpose_b"]))
            node.wanted[1] = False
            return usual(node, [upstream]) if node.wanted[0] else ()

        return rule

    def run(
        self, inputs: list[Any], upstreams: Sequence[Gradient], carried: list[int]
    ) -> list[tuple[int, Any]]:
        """Adds the backward loop, and gives the terms of the gradient of each input."""
        body, node = self.body, self.loop.node
        count = self.loop.install()
        starts = {id(body.parameters[0]): count}
        positions = dict(zip(carried, body.parameters[1:], strict=False))
        for index, parameter in positions.items():
            upstream = upstreams[index]
            starts[id(parameter)] = (
                zeros_like(node.outputs[index]) if upstream is None else upstream
            )
        for index, parameter in self._sums.items():
            starts[id(parameter)] = zeros_like(inputs[index])
        for stack, like in itertools.chain(self._upstream_lists.values(), *self._slices.values()):
            starts[id(stack)] = stacks.reserved_list(like.shape, like.dtype, count)
        outer = body.external_captures
        arguments = [starts[id(parameter)] for parameter in body.parameters]
        arguments += [*map(supplier(node, inputs), body.needs), *outer]
        body.seal(body.needs, outer)
        body.outputs += body.parameters[len(body.outputs) :]
        finals = dict(zip(map(id, body.parameters), count_down(body, arguments), strict=True))

        terms = [(i, finals[id(parameter)]) for i, parameter in (positions | self._sums).items()]
        for index, lists in self._slices.items():
            values, indices = (stacks.all_rows(finals[id(stack)], like) for stack, like in lists)
            measure = raw.VariableShape if inputs[index].dtype is dtypes.resource else raw.Shape
            terms.append((index, IndexedSlices(values, indices, measure(inputs[index]))))
        rows = {
            key: stacks.all_rows(finals[id(stack)], like)
            for key, (stack, like) in self._upstream_lists.items()
        }
        for index, operand, key, transposed in self._products:
            pair = stacks.all_rows(node.outputs[self.loop.stack_of(operand)], operand), rows[key]
            terms.append((index, raw.MatMul(*pair[:: -1 if transposed else 1], transpose_a=True)))
        return terms


def count_down(body: FuncGraph, arguments: list[Any]) -> list[Any]:
    """Runs `body` until its first variable is zero."""
    condition = FuncGraph(f"{body.name}_condition")
    condition.parent = None
    condition.parameters = [
        condition.placeholder(tensor.dtype, tensor.shape, handle=tensor.handle_data)
        for tensor in body.inputs
    ]
    with building(condition):
        condition.outputs = [raw.Greater(condition.parameters[0], 0)]
    attrs = {
        "T": [tensor.dtype for tensor in body.inputs],
        "cond": condition,
        "body": body,
        "output_shapes": [tensor.shape for tensor in body.inputs],
    }
    return apply(OPS["While" if is_stateful(body) else "StatelessWhile"], arguments, attrs)


def _added(running: Tensor, gradient: Gradient) -> Any:
    if type(gradient) is IndexedSlices:
        return raw.TensorScatterAdd(running, raw.ExpandDims(gradient.indices, -1), gradient.values)
    return total([running, gradient])


def _add_to_item(running: Tensor, node: Application, upstream: Tensor) -> Any:
    index, shape = node.inputs[1], node.outputs[0].shape
    sizes = stacks.element_shape(shape) if shape.is_fully_defined() else raw.Shape(upstream)
    before = raw.TensorListGetItem(running, index, sizes, element_dtype=upstream.dtype)
    return raw.TensorListSetItem(running, index, total([before, upstream]))


def _add_to_slice(running: Tensor, node: Application, upstream: Tensor) -> Any:
    masks = {name: value for name, value in node.attrs.items() if name.endswith("_mask")}
    before = raw.StridedSlice(running, *node.inputs[1:], **masks)
    return raw.TensorStridedSliceUpdate(running, *node.inputs[1:], before + upstream, **masks)


_ADD_IN_PLACE = {"TensorListGetItem": _add_to_item, "StridedSlice": _add_to_slice}
