"""TensorFlow 1's `TensorArray` ops as tensor lists, with which a loop can be compiled whole.

The list takes the place of the `flow` scalar, which already passes from each use to the next.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.autodiff.stacks import element_shape, reserved_list
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.persistence.frames import kind, origin

_PASSES_HANDLES = ("Identity", "Enter", "Switch")
_PASSES_FLOWS = (*_PASSES_HANDLES, "Merge", "Exit", "NextIteration")


def _maker(node: Operation) -> Operation:
    return origin(node.inputs[0], _PASSES_HANDLES).op


def _sizes(node: Operation) -> np.ndarray:
    shape = _maker(node).attrs["element_shape"]
    return element_shape(shape.merge_with(node.attrs.get("element_shape")))


def _make(node: Operation, size: Any) -> Any:
    # Nothing reads the handle any more, so the size stands in for it.
    return size, reserved_list(node.attrs["element_shape"], node.attrs["dtype"], size)


def _write(node: Operation, handle: Any, index: Any, value: Any, flow: Any) -> Any:
    grows = _maker(node).attrs["dynamic_size"]
    return [raw.TensorListSetItem(flow, index, value, resize_if_index_out_of_bounds=grows)]


def _read(node: Operation, handle: Any, index: Any, flow: Any) -> Any:
    return [raw.TensorListGetItem(flow, index, _sizes(node), element_dtype=node.attrs["dtype"])]


def _counts_to(indices: Any) -> Operation | None:
    """If `indices` are 0, 1, 2 and so on, the node that gives their number."""
    if indices.op.type != "Range":
        return None
    start, limit, step = (tensor.op for tensor in indices.op.inputs)
    constants = [node.attrs["value"] if node.type == "Const" else None for node in (start, step)]
    return limit if constants == [0, 1] else None


def _gather(node: Operation, handle: Any, indices: Any, flow: Any) -> Any:
    dtype, count = node.attrs["dtype"], _counts_to(node.inputs[1])
    if count and count.type == "TensorArraySizeV3" and count.inputs[1] is node.inputs[2]:
        return [raw.TensorListStack(flow, _sizes(node), element_dtype=dtype)]
    return [raw.TensorListGather(flow, indices, _sizes(node), element_dtype=dtype)]


def _scatter(node: Operation, handle: Any, indices: Any, value: Any, flow: Any) -> Any:
    return [raw.TensorListScatterIntoExistingList(flow, value, indices)]


RULES: dict[str, Callable[..., Any]] = {
    "TensorArrayV3": _make,
    "TensorArrayWriteV3": _write,
    "TensorArrayReadV3": _read,
    "TensorArrayGatherV3": _gather,
    "TensorArrayScatterV3": _scatter,
    "TensorArraySizeV3": lambda node, handle, flow: [raw.TensorListLength(flow)],
}


def can_be_lists(
    nodes: Sequence[Operation], users: Mapping[Operation, list[Operation]], ends: Collection[int]
) -> bool:
    """Whether the arrays are used only through `RULES`. Their gradients, for one, share state."""
    uses = [node for node in nodes if node.type.startswith("TensorArray")]
    makers = [node for node in uses if node.type == "TensorArrayV3"]
    if any(n.type not in RULES or (n not in makers and _maker(n) not in makers) for n in uses):
        return False
    stack = [tensor for node in makers for tensor in node.outputs]
    followed = set(map(id, stack))
    while stack:
        tensor = stack.pop()
        for user in users[tensor.op]:
            if any(each is tensor for each in user.inputs):
                if kind(user) not in _PASSES_FLOWS and user.type not in RULES:
                    return False
                passes = kind(user) in _PASSES_FLOWS or user.type[11:-2] in ("Write", "Scatter")
                results = user.outputs[: 1 + (kind(user) == "Switch")] if passes else []
                stack += [each for each in results if id(each) not in followed]
                followed.update(map(id, results))
    flows = [node.inputs[-1] for node in uses if node not in makers]
    return followed.isdisjoint(ends) and followed.issuperset(map(id, flows))
