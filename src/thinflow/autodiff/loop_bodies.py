"""The two bodies of a differentiated loop: what the forward one saves, the backward one reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.autodiff import stacks
from thinflow.autodiff.backward_graph import BackwardGraph, Need, is_constant
from thinflow.autodiff.copies import (
    GraphCopy,
    building_before,
    extend_node,
    node_is_stateful,
    root,
    types_of,
    written_parameters,
)
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Operation
from thinflow.core.locks import cached_property
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.registry import raw
from thinflow.core.shapes import SCALAR, UNKNOWN
from thinflow.core.static import constant_value
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor

# Reading these again costs no more than reading a saved copy would.
_VIEWS = frozenset({"TensorListGetItem", "StridedSlice", "Slice", "GatherV2"})
_LIST_QUERIES = frozenset({"TensorListLength", "TensorListElementShape"})


class ForwardLoop:
    """A copy of a loop's body that gains loop variables, and is then put in place."""

    def __init__(self, node: Operation) -> None:
        self.node = node
        self.body = body = GraphCopy(node.attrs["body"])
        count = len(node.inputs)
        self.invariant = {i for i in range(count) if root(body.outputs[i]) is body.parameters[i]}
        shapes = node.attrs["output_shapes"] or [UNKNOWN] * count
        body.refine(
            [
                (first.shape, first.handle_data)
                if index in self.invariant
                else (shapes[index], node.outputs[index].handle_data)
                for index, first in enumerate(node.inputs)
            ]
        )
        self.strides: dict[int, int] = {}
        """The integer scalars that change by a constant in each iteration, and that constant."""
        self._stacks: dict[int, int] = {}
        for index in range(count):
            self._classify(index)
        self._starts: list[Any] = []

    def _classify(self, index: int) -> None:
        parameter, update = self.body.parameters[index], root(self.body.outputs[index]).op
        operands, first = [root(tensor) for tensor in update.inputs], self.node.inputs[index]
        if len(operands) != 2 or operands[0] is not parameter:
            return
        if update.type == "TensorListPushBack" and first.op.type == "EmptyTensorList":
            self._stacks[id(operands[1])] = index
        elif update.type in ("Add", "AddV2") and first.dtype in dtypes.INDICES:
            stride = constant_value(operands[1])
            if stride is not None and stride.ndim == 0 and first.shape.rank == 0:
                self.strides[index] = int(stride)

    @cached_property
    def counter(self) -> int:
        """The position of a loop variable that grows by one in each iteration."""
        for index, stride in self.strides.items():
            if stride == 1:
                return index
        self.body.parameters.append(self.body.placeholder(dtypes.int32, SCALAR, "counter"))
        with building(self.body):
            self.body.outputs.append(raw.AddV2(self.body.parameters[-1], 1))
        self._starts.append(lambda: convert_to_tensor(0))
        return len(self.body.outputs) - 1

    def stack_of(self, tensor: SymbolicTensor) -> int:
        """The position of a list that gets the value of `tensor` in each iteration."""
        tensor = root(tensor)
        if id(tensor) not in self._stacks:
            handle = Handle(tensor.shape, tensor.dtype)
            stack = self.body.placeholder(dtypes.variant, SCALAR, "stack", handle)
            self._stacks[id(tensor)] = len(self.body.parameters)
            self.body.parameters.append(stack)
            with building(self.body):
                self.body.outputs.append(raw.TensorListPushBack(stack, tensor))
            self._starts.append(lambda: stacks.empty_list(handle.shape, handle.dtype))
        return self._stacks[id(tensor)]

    def install(self) -> Any:
        """Rewrites the node, and gives the number of iterations that it runs."""
        node, counter = self.node, self.counter
        with building_before(node):
            starts = [start() for start in self._starts]
        added = self.body.parameters[len(node.inputs) :]
        condition = GraphCopy(node.attrs["cond"])
        for parameter in added:
            condition.add_parameter(parameter)
        shapes = node.attrs["output_shapes"] or [UNKNOWN] * len(node.inputs)
        changes = {
            "T": [parameter.dtype for parameter in self.body.parameters],
            "body": self.body,
            "cond": condition,
            "output_shapes": [*shapes, *[parameter.shape for parameter in added]],
        }
        extend_node(node, changes, types_of(added), starts)
        count = node.outputs[counter]
        if constant_value(node.inputs[counter]) != 0:
            count = raw.Sub(count, node.inputs[counter])
        count = count if count.dtype is dtypes.int32 else raw.Cast(count, DstT=dtypes.int32)
        count.set_shape(SCALAR)
        return count


class BackwardBody(BackwardGraph):
    """Reverses iteration `index`. Its first parameter counts the iterations that are left."""

    def __init__(self, loop: ForwardLoop) -> None:
        written = written_parameters(loop.body, loop.node.attrs["cond"])
        super().__init__(loop.body, loop.invariant, loop.invariant - written)
        self.loop = loop
        self.parameters.append(self.placeholder(dtypes.int32, SCALAR, "remaining"))
        with building(self):
            self.index = raw.Sub(self.parameters[0], 1)
        self._counters = {id(loop.body.parameters[index]): index for index in loop.strides}
        self._fixed: dict[Operation, bool] = {}
        """For the nodes that need no saved value, whether they are the same in each iteration."""
        self._classified: set[Operation] = set()

    def recomputes(self, tensor: SymbolicTensor) -> bool:
        node = tensor.op
        if node not in self._classified:
            for each in self.forward.nodes:
                if each not in self._classified:
                    self._classify(each)
        if node in self._fixed:
            return bool(node.inputs)
        # Running an inner loop again spares a list of its lists, which could not be compiled.
        inner_list = node.op_def.has_functions and tensor.dtype is dtypes.variant
        return inner_list and not node_is_stateful(node)

    def _classify(self, node: Operation) -> None:
        self._classified.add(node)
        if not node.outputs or node.attrs.custom_gradient is not None:
            return
        first = node.outputs[0]
        if id(first) in self._counters:
            self._fixed[node] = False
        elif all(map(is_constant, node.outputs)) or self.direct_need(first) is not None:
            self._fixed[node] = True
        elif node.inputs and not node_is_stateful(node):
            operands = [self._fixed.get(root(tensor).op) for tensor in node.inputs]
            cheap = node.type in _VIEWS or (first.dtype.is_integer and first.shape.rank in (0, 1))
            if all(operands) or (cheap and None not in operands):
                self._fixed[node] = all(operands)

    def fetch(self, tensor: SymbolicTensor) -> SymbolicTensor:
        position = self._counters.get(id(tensor))
        if position is not None:
            first = self.loop.node.inputs[position]
            value, stride = self.index, self.loop.strides[position]
            if tensor.dtype is not dtypes.int32:
                value = raw.Cast(value, DstT=tensor.dtype)
            if stride != 1:
                value = raw.Mul(value, stride)
            if constant_value(first) == 0:
                return value
            return raw.AddV2(value, self.need(Need("argument", position), first))
        position = self.loop.stack_of(tensor)
        stack = self.need(Need("output", position), self.forward.parameters[position])
        value = stacks.item(stack, self.index, tensor)
        if tensor.dtype.is_integer:
            value._known = tensor.known
        return value

    def add_node(
        self, op: OpDef, inputs: Sequence[Tensor], attrs: Attrs, name: str | None = None
    ) -> Operation:
        source = self.forward.own(inputs[0]) if op.name in _LIST_QUERIES else None
        if isinstance(source, SymbolicTensor) and source.graph is self.forward:
            # Ask the forward body, so that the answer is saved rather than the whole list.
            with building(self.forward):
                inputs = self.forward.add_node(op, [source], attrs).outputs
            op = raw.Identity
            attrs = op.attrs_for([inputs[0].dtype], {})
        return super().add_node(op, inputs, attrs, name)
