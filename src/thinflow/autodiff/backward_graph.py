"""The body of a gradient, which may use the values of the forward function that it reverses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from thinflow.autodiff.copies import GraphCopy, building_before, root
from thinflow.autodiff.values import DIFFERENTIABLE, gradient_type
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.registry import raw
from thinflow.core.static import constant_value
from thinflow.core.tensor import EagerTensor, SymbolicTensor, Tensor


class Need(NamedTuple):
    """Something of the forward node that a backward function is called with."""

    kind: str
    """"argument" or "output", or "read" for the value of the variable at that argument."""
    position: int


class BackwardGraph(FuncGraph):
    """Turns each use of a forward value into a constant, a recomputation or a `Need`.

    Its inputs are its `parameters`, the placeholders in `needs`, and its ordinary captures.
    """

    sees_every_graph = True

    def __init__(self, forward: GraphCopy, steady: Collection[int], read_only: Collection[int]):
        """`steady` are the parameters that equal the node's arguments throughout.

        Those in `read_only` may be read before the node runs, rather than inside it.
        """
        super().__init__(forward.name.removesuffix("_forward") + "_backward")
        self.forward = forward
        self.needs: dict[Need, SymbolicTensor] = {}
        self._steady = {id(forward.parameters[index]): index for index in steady}
        self._read_only = read_only
        self._values: dict[int, SymbolicTensor] = {}

    def recomputes(self, tensor: SymbolicTensor) -> bool:
        """Whether a forward value is computed again here."""
        return False

    def fetch(self, tensor: SymbolicTensor) -> SymbolicTensor:
        """Makes the forward function hand over a value."""
        index = self.forward.output_index(tensor)
        if index is None:
            index = len(self.forward.outputs)
            self.forward.outputs.append(tensor)
        return self.need(Need("output", index), tensor)

    def need(self, need: Need, like: Tensor) -> SymbolicTensor:
        if need not in self.needs:
            self.needs[need] = self.placeholder(like.dtype, like.shape, "saved", like.handle_data)
            if like.dtype not in DIFFERENTIABLE:
                self.needs[need]._known = like.known
        return self.needs[need]

    def add_upstream(self, tensor: Tensor) -> SymbolicTensor:
        """A new parameter for a gradient of `tensor`."""
        dtype, shape = gradient_type(tensor)
        handle = tensor.handle_data if dtype is dtypes.variant else None
        self.parameters.append(self.placeholder(dtype, shape, "gradient", handle))
        return self.parameters[-1]

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        tensor = self.forward.own(tensor)
        if not isinstance(tensor, SymbolicTensor) or tensor.graph is not self.forward:
            return super().capture(tensor)
        tensor = root(tensor)
        if id(tensor) not in self._values:
            with building(self):
                self._bring(tensor)
        return self._values[id(tensor)]

    def _bring(self, wanted: SymbolicTensor) -> None:
        values, stack = self._values, [wanted]
        while stack:
            tensor = stack.pop()
            if id(tensor) in values:
                continue
            if is_constant(tensor):
                value = constant_value(tensor)
                assert value is not None
                values[id(tensor)] = self.add_constant(EagerTensor(value, tensor.dtype))
            elif (need := self.direct_need(tensor)) is not None:
                values[id(tensor)] = self.need(need, tensor)
            elif not self.recomputes(tensor):
                values[id(tensor)] = self.fetch(tensor)
            else:
                inputs = [root(operand) for operand in tensor.op.inputs]
                missing = [operand for operand in inputs if id(operand) not in values]
                if missing:
                    stack += [tensor, *missing]
                else:
                    self._recompute(tensor.op, [values[id(operand)] for operand in inputs])

    def _recompute(self, node: Operation, inputs: list[SymbolicTensor]) -> None:
        copy = self.add_node(node.op_def, inputs, node.attrs)
        copy.source = node.source
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.set_shape(old.shape)
            new.handle_data = old.handle_data or new.handle_data
            self._values.setdefault(id(old), new)

    def direct_need(self, tensor: SymbolicTensor) -> Need | None:
        """How to get a forward value without any help from the forward function, if possible."""
        if id(tensor) in self._steady:
            return Need("argument", self._steady[id(tensor)])
        if tensor.op.type == "ReadVariableOp" and tensor.op.attrs.custom_gradient is None:
            position = self._steady.get(id(root(tensor.op.inputs[0])))
            if position is not None and position in self._read_only:
                return Need("read", position)
        return None

    def seal(self, needs: dict[Need, SymbolicTensor], outer: Sequence[Tensor]) -> None:
        """Fixes the inputs as the parameters, then `needs`, then `outer`, used here or not."""
        self.parameters += [self.need(need, like) for need, like in needs.items()]
        self.parameters += [FuncGraph.capture(self, tensor) for tensor in outer]
        self._captures.clear()
        self.parent = None


def is_constant(tensor: SymbolicTensor) -> bool:
    """Whether its value is known. A known float from elsewhere may still be differentiated."""
    literal = tensor.op.type == "Const" or tensor.dtype not in DIFFERENTIABLE
    return literal and constant_value(tensor) is not None


def supplier(node: Operation, arguments: Sequence[Tensor]) -> Callable[[Need], Any]:
    """The function that meets the needs of the gradient of a node, once that is rewritten."""

    def supply(need: Need) -> Any:
        if need.kind == "output":
            return node.outputs[need.position]
        argument = arguments[need.position]
        if need.kind == "argument":
            return argument
        with building_before(node):
            return raw.ReadVariableOp(argument, dtype=gradient_type(argument)[0])

    return supply
