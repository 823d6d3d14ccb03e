"""TensorFlow 1's `TensorArray` ops as tensor lists, with which a loop can be compiled whole.

The list takes the place of the `flow` scalar, which already passes from each use to the next.
Where that is not possible, the ops of the first two versions become those of the third.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.autodiff.stacks import element_shape, reserved_list
from thinflow.core.graph import OPS, Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import SymbolicTensor, Tensor
from thinflow.persistence.frames import edges, kind, origin

_PASSES_HANDLES = ("Identity", "Enter", "Switch")
_PASSES_FLOWS = (*_PASSES_HANDLES, "Merge", "Exit", "NextIteration")
_WRITERS = ("Write", "Scatter", "Unpack", "Split")
_NAME = re.compile(r"TensorArray([A-Za-z]*?)(V[23])?")
_OLD_STACKS = ("Stack", "StackPush", "StackPop", "StackClose")


def action_of(node: Operation) -> str | None:
    """What a node does to an array, such as "Read". It is "" for the node that makes one."""
    found = _NAME.fullmatch(node.type)
    return found[1] if found else None


def _maker(node: Operation) -> Operation:
    return origin(node.inputs[0], _PASSES_HANDLES).op


def _sizes(node: Operation) -> np.ndarray:
    shape = _maker(node).attrs["element_shape"]
    return element_shape(shape.merge_with(node.attrs.get("element_shape")))


def _write(node: Operation, index: Tensor, value: Tensor, flow: Tensor) -> list[Tensor]:
    grows = _maker(node).attrs["dynamic_size"]
    return [raw.TensorListSetItem(flow, index, value, resize_if_index_out_of_bounds=grows)]


def _read(node: Operation, index: Tensor, flow: Tensor) -> list[Tensor]:
    return [raw.TensorListGetItem(flow, index, _sizes(node), element_dtype=node.attrs["dtype"])]


def _counts_to(indices: SymbolicTensor) -> Operation | None:
    """If `indices` are 0, 1, 2 and so on, the node that gives their number."""
    if indices.op.type != "Range":
        return None
    start, limit, step = (tensor.op for tensor in indices.op.inputs)
    constants = [node.attrs["value"] if node.type == "Const" else None for node in (start, step)]
    return limit if constants == [0, 1] else None


def _pack(node: Operation, flow: Tensor) -> list[Tensor]:
    return [raw.TensorListStack(flow, _sizes(node), element_dtype=node.attrs["dtype"])]


def _gather(node: Operation, indices: Tensor, flow: Tensor) -> list[Tensor]:
    count = _counts_to(node.inputs[1])
    if count and action_of(count) == "Size" and count.inputs[1] is node.inputs[2]:
        return _pack(node, flow)
    return [raw.TensorListGather(flow, indices, _sizes(node), element_dtype=node.attrs["dtype"])]


def _scatter(node: Operation, indices: Tensor, value: Tensor, flow: Tensor) -> list[Tensor]:
    return [raw.TensorListScatterIntoExistingList(flow, value, indices)]


def _rows(value: Tensor) -> Tensor:
    return raw.Range(0, raw.Shape(value)[0], 1)


def _concat(node: Operation, flow: Tensor) -> Sequence[Tensor]:
    sizes = element_shape([None] + node.attrs["element_shape_except0"])
    lengths = np.zeros(0, np.int64)
    return raw.TensorListConcatV2(flow, sizes, lengths, element_dtype=node.attrs["dtype"])


_RULES: dict[str | None, Callable[..., Sequence[Tensor]]] = {
    "Write": _write,
    "Read": _read,
    "Gather": _gather,
    "Pack": _pack,
    "Concat": _concat,
    "Scatter": _scatter,
    "Unpack": lambda node, value, flow: _scatter(node, _rows(value), value, flow),
    "Split": lambda node, value, lengths, flow: [raw.TensorListSplit(value, -1, lengths)],
    "Size": lambda node, flow: [raw.TensorListLength(flow)],
    "Close": lambda node: [],
}


def first_flow(flow: SymbolicTensor) -> SymbolicTensor:
    """The flow from which another one comes."""
    while True:
        node = flow.op
        if action_of(node) in _WRITERS:
            flow = node.inputs[-1]
        elif kind(node) == "Merge" and "NextIteration" in (kind(t.op) for t in node.inputs):
            flow = edges(node)[0]
        elif kind(node) in _PASSES_FLOWS:
            flow = node.inputs[0]
        else:
            return flow


class OldArrays:
    """Copies the nodes of a graph that work on arrays and stacks."""

    def __init__(
        self,
        nodes: Sequence[Operation],
        users: Mapping[Operation, list[Operation]],
        ends: Collection[int],
    ) -> None:
        """`ends` has the ids of the tensors that are fed or fetched."""
        self._starts: dict[Operation, Operation] = {}
        """Before the third version a flow starts as a constant. This has the array of each."""
        self._lists: dict[Operation, Tensor] = {}
        self._as_lists = self._can_be_lists(nodes, users, ends)

    def _can_be_lists(
        self,
        nodes: Sequence[Operation],
        users: Mapping[Operation, list[Operation]],
        ends: Collection[int],
    ) -> bool:
        """Whether the arrays are used only through the rules. Gradients, for one, share state."""
        makers = [node for node in nodes if action_of(node) == ""]
        uses = [node for node in nodes if action_of(node)]
        if any(action_of(node) not in _RULES or _maker(node) not in makers for node in uses):
            return False
        uses = [node for node in uses if action_of(node) != "Close"]
        for node in uses:
            maker, start = _maker(node), first_flow(node.inputs[-1]).op
            if start is not maker and not (
                start.type == "Const"
                and self._starts.setdefault(start, maker) is maker
                and nodes.index(maker) < nodes.index(start)
            ):
                return False
        stack = [tensor for node in (*makers, *self._starts) for tensor in node.outputs]
        followed = set(map(id, stack))
        while stack:
            tensor = stack.pop()
            for user in users[tensor.op]:
                if any(each is tensor for each in user.inputs):
                    if kind(user) not in _PASSES_FLOWS and not action_of(user):
                        return False
                    passes = kind(user) in _PASSES_FLOWS or action_of(user) in _WRITERS
                    results = user.outputs[: 1 + (kind(user) == "Switch")] if passes else []
                    stack += [each for each in results if id(each) not in followed]
                    followed.update(map(id, results))
        flows = [id(node.inputs[-1]) for node in uses]
        return followed.isdisjoint(ends) and followed.issuperset(flows)

    def copies(self, node: Operation) -> bool:
        """Whether a node is one for `copy`."""
        if self._as_lists and (node in self._starts or action_of(node) is not None):
            return True
        return node.type in _OLD_STACKS or (action_of(node) is not None and node.type[-2:] != "V3")

    def copy(self, node: Operation, inputs: list[Tensor]) -> Sequence[Tensor]:
        """What stands for the node's outputs, given what stands for its inputs."""
        if node.type in _OLD_STACKS or not self._as_lists:
            return _in_last_version(node, inputs)[: len(node.outputs)]
        if node in self._starts:
            return [self._lists[self._starts[node]]]
        if action_of(node):
            return _RULES[action_of(node)](node, *inputs[1:])
        size, attrs = inputs[0], node.attrs
        self._lists[node] = reserved_list(attrs["element_shape"], attrs["dtype"], size)
        # Nothing reads the handle any more, so the size stands in for it.
        return [size, self._lists[node]][: len(node.outputs)]


def _in_last_version(node: Operation, inputs: list[Tensor]) -> list[Tensor]:
    action = action_of(node)
    if node.type == "Stack":
        inputs = [-1]  # type: ignore[list-item]
    elif action == "Pack":
        action, count = "Gather", raw.TensorArraySizeV3(*inputs)
        inputs.insert(1, raw.Range(0, count, 1))
    elif action == "Unpack":
        action = "Scatter"
        inputs.insert(1, _rows(inputs[1]))
    op: Any = OPS[f"{node.type}V2" if action is None else f"TensorArray{action}V3"]
    results = op(*inputs, **node.attrs, name=node.name)
    return list(results) if isinstance(results, tuple) else [results]
