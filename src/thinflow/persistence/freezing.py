"""Copies a graph with constants in the place of its variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.context import building, context
from thinflow.core.graph import OPS, FuncGraph, Graph, Operation
from thinflow.core.resources import Cell
from thinflow.core.tensor import EagerTensor, SymbolicTensor
from thinflow.ops.control.functional import CALLS, WHILES
from thinflow.persistence.frames import kind

# What an op that reads a variable is on a plain value, and the attributes that it keeps.
_READERS = {
    "ReadVariableOp": ("Identity", ()),
    "ResourceGather": ("GatherV2", ("batch_dims",)),
    "ResourceGatherNd": ("GatherNd", ()),
    "VariableShape": ("Shape", ("out_type",)),
    "DisableCopyOnRead": ("Identity", ()),
}
_HANDS_ON = frozenset({"Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration"})


class Freezer:
    """Copies nodes into `target` under their own names. A variable's value replaces its handle."""

    def __init__(self, target: Graph, inline_calls: bool = False) -> None:
        self.target = target
        self.inline_calls = inline_calls
        self.values: dict[int, SymbolicTensor] = {}
        """The copy of each tensor, by its id."""

    def _insert(self, op: Any, inputs: Sequence[Any], attrs: Any, name: str) -> Operation:
        bound = op.bind([tensor.dtype for tensor in inputs], attrs)
        while name in self.target._by_name:
            name = self.target.unique_name(name)
        node = self.target.insert(op, list(inputs), bound, name)
        if node.has_effects and isinstance(self.target, FuncGraph):
            self.target.control_outputs.append(node)
        return node

    def constant(self, value: np.ndarray, dtype: dtypes.DType, name: str) -> SymbolicTensor:
        return self._insert(OPS["Const"], [], {"value": value, "dtype": dtype}, name).outputs[0]

    def copy(
        self,
        nodes: Iterable[Operation],
        value_of: Callable[[Operation], np.ndarray | None] = lambda _: None,
        prefix: str = "",
    ) -> None:
        """`value_of` gives the value of a variable's node that is to become a constant."""
        copies: dict[Operation, list[Operation]] = {}
        back_edges = []
        for node in nodes:
            if node.outputs and id(node.outputs[0]) in self.values:
                continue
            name, start = prefix + node.name, len(self.target.nodes)
            if (value := value_of(node)) is not None:
                outputs: Any = [self.constant(value, node.attrs["dtype"], name)]
            else:
                known = [self.values.get(id(tensor)) for tensor in node.inputs]
                first = next((tensor for tensor in known if tensor is not None), None)
                outputs = self._node(node, [first if t is None else t for t in known], name)
                back_edges += [(node, i) for i, tensor in enumerate(known) if tensor is None]
            made = self.target.nodes[start:]
            inlined = self.inline_calls and node.op_def in CALLS
            copies[node] = [each for each in made if each.has_effects] if inlined else made[-1:]
            for each in made:
                each.device, each.source = each.device or node.device, each.source or node.source
                each.control_inputs += [c for n in node.control_inputs for c in copies.get(n, ())]
            self.values.update(zip(map(id, node.outputs), outputs, strict=False))
        for node, index in back_edges:
            copies[node][0].inputs[index] = self.values[id(node.inputs[index])]

    def _node(self, node: Operation, inputs: list[Any], name: str) -> Sequence[Any]:
        if self.inline_calls and node.op_def in CALLS:
            body, inner = node.attrs["f"], Freezer(self.target, inline_calls=True)
            inner.values = dict(zip(map(id, body.inputs), inputs, strict=True))
            inner.copy(body.nodes, prefix=f"{name}/")
            return [inner.values[id(tensor)] for tensor in body.outputs]
        op, attrs = node.op_def, dict(node.attrs)
        if kind(node) in _HANDS_ON:
            op, attrs["T"] = OPS[kind(node)], inputs[0].dtype
        elif any(new.dtype is not old.dtype for new, old in zip(inputs, node.inputs, strict=True)):
            if node.type == "VarIsInitializedOp":
                return [self.constant(np.array(True), dtypes.bool, name)]
            if node.type in _READERS:
                op = OPS[_READERS[node.type][0]]
                attrs = {key: attrs[key] for key in _READERS[node.type][1]}
                if node.type == "ResourceGather":
                    axis = np.array(attrs["batch_dims"], np.int32)
                    inputs.append(self.constant(axis, dtypes.int32, f"{name}/axis"))
            elif "Tout" in attrs and node.functions or op in WHILES:
                attrs = self._with_frozen_functions(node, inputs)
            else:
                raise _writes(node)
        elif any(argument.is_ref for argument in op.inputs) and inputs[0].op.type == "Const":
            raise _writes(node)
        copy = self._insert(op, inputs, attrs, name)
        copy.hidden = node.hidden
        for old, new in zip(node.outputs, copy.outputs, strict=False):
            if old.dtype is new.dtype:
                new._shape = old._shape
        return copy.outputs

    def _with_frozen_functions(self, node: Operation, inputs: list[Any]) -> dict[str, Any]:
        attrs = dict(node.attrs)
        arguments = inputs[len(inputs) - len(node.functions[0].inputs) :]
        for key, value in node.attrs.items():
            if isinstance(value, FuncGraph):
                attrs[key] = last = self._function(value, arguments)
            elif key == "branches":
                attrs[key] = *_, last = [self._function(each, arguments) for each in value]
        types = [tensor.dtype for tensor in arguments]
        if node.op_def in WHILES:
            return attrs | {"T": types, "output_shapes": [t.shape for t in attrs["body"].inputs]}
        shapes = {"output_shapes": ()} if "output_shapes" in attrs else {}
        return attrs | shapes | {"Tin": types, "Tout": [tensor.dtype for tensor in last.outputs]}

    def _function(self, old: FuncGraph, arguments: Sequence[SymbolicTensor]) -> FuncGraph:
        inner = Freezer(new := _empty_function(old.name), self.inline_calls)
        for tensor, argument in zip(old.inputs, arguments, strict=True):
            like = tensor if tensor.dtype is argument.dtype else argument
            parameter = new.placeholder(like.dtype, like.shape, tensor.op.name, like.handle_data)
            new.parameters.append(inner.values.setdefault(id(tensor), parameter))
        inner.copy(old.nodes)
        new.outputs = [inner.values[id(tensor)] for tensor in old.outputs]
        return new


def _writes(node: Operation) -> ValueError:
    return ValueError(
        f"A graph that changes its variables cannot be frozen, and {node.describe()} does. Freeze "
        "the function or the outputs that are for inference."
    )


def _empty_function(name: str) -> FuncGraph:
    with building(None):
        return FuncGraph(name)


def freeze_function(old: FuncGraph) -> FuncGraph:
    """The function with its calls written out, and constants for its variables and captures."""
    freezer = Freezer(new := _empty_function(old.name), inline_calls=True)
    for tensor in old.parameters:
        parameter = new.placeholder(tensor.dtype, tensor.shape, tensor.op.name)
        new.parameters.append(freezer.values.setdefault(id(tensor), parameter))
    for outer, inner in old.captures:
        if not isinstance(outer, EagerTensor):
            raise ValueError(f"{old.name} cannot be frozen while {context.graph} is being built.")
        held = outer._value[()] if outer.dtype is dtypes.resource else None
        if isinstance(held, Cell):
            copy = freezer.constant(held.read(), held.dtype, inner.op.name)
        elif outer.dtype.is_numpy_compatible:
            copy = freezer.constant(outer._value, outer.dtype, inner.op.name)
        else:
            copy = new.capture(outer)
        freezer.values[id(inner)] = copy
    freezer.copy(old.nodes)
    new.outputs = [freezer.values[id(tensor)] for tensor in old.outputs]
    return new
