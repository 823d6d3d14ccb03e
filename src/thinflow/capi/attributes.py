"""Sets the attributes of ops that are being put together, and reads those of nodes and kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi
from thinflow.core.errors import InvalidArgumentError, OpError
from thinflow.core.graph import Operation
from thinflow.core.opdef import OpDef
from thinflow.core.tensor import EagerTensor
from thinflow.formats import messages, protos
from thinflow.formats.tensors import (
    array_from_proto,
    array_to_proto,
    dims_from_proto,
    dims_to_proto,
    dtype_from_enum,
)
from thinflow.persistence.attributes import attribute_to_proto, holds_kind

KINDS = ("string", "int", "float", "bool", "type", "shape", "tensor", "placeholder", "func")
"""In the order of `TF_AttrType`."""
FIELDS = dict(zip(KINDS, ("s", "i", "f", "b", *KINDS[4:]), strict=True))


class Assembly:
    """An op that is being given its inputs and attributes."""

    def __init__(self) -> None:
        self.inputs: list[Any] = []
        self.groups: list[list[Any]] = []
        """The inputs again, as the calls gave them."""
        self.attrs: dict[str, Any] = {}
        """`AttrValue`s by name."""
        self.failure: OpError | None = None

    def defer(self, error: OpError) -> None:
        """Keeps the error of a call that has no status, for the next that needs the op."""
        self.failure = self.failure or error

    def set_attribute(self, name: str, value: Any) -> None:
        self.attrs[name] = value

    def add_input(self, tensor: Any) -> None:
        self.add_inputs([tensor])

    def add_inputs(self, tensors: list[Any]) -> None:
        self.inputs += tensors
        self.groups.append(tensors)

    def list_attributes(self, op: OpDef) -> dict[str, Any]:
        """The attributes that follow from the lists among the inputs."""
        groups, lists = self.groups, [each for each in op.inputs if each.is_list]
        if len(groups) != len(op.inputs):
            if len(lists) != 1:
                return {}
            start, groups = op.inputs.index(lists[0]), [[]] * len(op.inputs)
            groups[start] = self.inputs[start : start + len(self.inputs) - len(op.inputs) + 1]
        found: dict[str, Any] = {}
        for argument, group in zip(op.inputs, groups, strict=True):
            if argument.number_attr:
                found[argument.number_attr] = len(group)
            elif argument.type_list_attr:
                found[argument.type_list_attr] = [tensor.dtype for tensor in group]
        return found


def split_kind(kind: str) -> tuple[str, bool]:
    """The kind of an item, and whether it is in a list."""
    return kind.removeprefix("list(").removesuffix(")"), kind.startswith("list(")


def _encode(kind: str, item: Any) -> Any:
    match kind:
        case "type":
            return item.as_datatype_enum
        case "shape" if isinstance(item, bytes):
            return messages.parse_binary(protos.TensorShapeProto, item, "The shape")
        case "shape":
            return dims_to_proto(item and [None if size < 0 else size for size in item])
        case "tensor":
            return array_to_proto(item._value, item.dtype)
        case "func":
            return {"name": item} if isinstance(item, bytes) else item.to_proto()
    return item


def put(kind: str, owner: Assembly, name: str, value: Any) -> None:
    item, is_list = split_kind(kind)
    encoded = [_encode(item, each) for each in value] if is_list else _encode(item, value)
    fields = {FIELDS[item]: encoded}
    owner.set_attribute(name, protos.AttrValue(**({"list": fields} if is_list else fields)))


def put_proto(owner: Assembly, name: str, content: bytes) -> None:
    value = messages.parse_binary(protos.AttrValue, content, f"The attribute {name}")
    owner.set_attribute(name, value)


def as_messages(op: OpDef, attrs: Any, names: Any = None) -> dict[str, Any]:
    """`AttrValue`s for the bound attributes of an op."""
    return {
        name: attribute_to_proto(
            op.attributes[name].kind, attrs[name], lambda graph: graph.name, attrs.get("dtype")
        )
        for name in (op.attributes if names is None else names)
    }


def _all_of(owner: Any) -> Any:
    return owner.graph.definition(owner).attr if hasattr(owner, "graph") else owner.attrs


def message_of(owner: Any, name: str) -> Any:
    if name not in (found := _all_of(owner)):
        raise InvalidArgumentError.of(f"The operation has no attribute named {name!r}.")
    return found[name]


def get_messages(kind: str, owner: Any, name: str) -> Any:
    """The attribute as it is stored."""
    message, (item, is_list) = message_of(owner, name), split_kind(kind)
    if not holds_kind(message, kind):
        raise InvalidArgumentError.of(f"The attribute {name!r} is not of the type {kind}.")
    return getattr(message.list if is_list else message, FIELDS[item])


def tensor_from_proto(message: Any) -> EagerTensor:
    return EagerTensor(array_from_proto(message), dtype_from_enum(message.dtype))


def _decode(kind: str, item: Any) -> Any:
    match kind:
        case "type":
            return dtype_from_enum(item)
        case "shape":
            return [-1 if size is None else size for size in dims_from_proto(item) or ()]
        case "tensor":
            return tensor_from_proto(item)
    return item


def get(kind: str, owner: Any, name: str) -> Any:
    stored, (item, is_list) = get_messages(kind, owner, name), split_kind(kind)
    return [_decode(item, each) for each in stored] if is_list else _decode(item, stored)


def pack(kind: str, owner: Any, name: str, *destination: Any) -> None:
    """Copies a list of strings or shapes to the caller's storage."""
    message = message_of(owner, name)
    items = get(f"list({kind})", owner, name)
    pack_items(items, *destination)
    for number, shape in enumerate(message.list.shape[: destination[2]]):
        if shape.unknown_rank:
            destination[1][number] = -1


def pack_items(
    items: Sequence[Any], starts: Any, sizes: Any, most: int, storage: Any, room: int
) -> None:
    items = items[:most]
    if sum(map(len, items)) > room:
        raise InvalidArgumentError.of("The storage is too small for the list.")
    place = ffi.cast("char*", storage) if ffi.typeof(storage) is ffi.typeof("void*") else storage
    for number, item in enumerate(items):
        place[0 : len(item)] = item
        starts[number], sizes[number] = place, len(item)
        place += len(item)


def _declared_kind(owner: Any, name: str) -> str | None:
    op = owner.op_def if isinstance(owner, Operation) else owner.op
    return op.attributes[name].kind if name in op.attributes else None


def metadata(owner: Any, name: str) -> tuple[bool, int, int, int]:
    """The fields of `TF_AttrMetadata`."""
    message = message_of(owner, name)
    field = message.WhichOneof("value")
    is_list = field == "list"
    if is_list:
        declared = FIELDS[split_kind(_declared_kind(owner, name) or "string")[0]]
        field = next((descriptor.name for descriptor, _ in message.list.ListFields()), declared)
    if field is None:
        raise InvalidArgumentError.of(f"The attribute {name!r} has no value.")
    items = getattr(message.list, field) if is_list else [getattr(message, field)]
    total = -1
    if field == "s":
        total = sum(map(len, items))
    elif field == "shape" and (is_list or not items[0].unknown_rank):
        total = sum(len(shape.dim) for shape in items)
    return is_list, len(items) if is_list else -1, list(FIELDS.values()).index(field), total


def sizes(owner: Any, name: str) -> tuple[int, int]:
    _, list_size, _, total_size = metadata(owner, name)
    return list_size, total_size


def count(node: Operation) -> int:
    return len(_all_of(node))


def _name_at(node: Operation, index: int) -> bytes:
    if not 0 <= index < count(node):
        raise InvalidArgumentError.of(f"{node.describe()} has no attribute number {index}.")
    return c.as_bytes(sorted(_all_of(node))[index])


def name_length(node: Operation, index: int) -> int:
    return len(_name_at(node, index))


def copy_name(node: Operation, index: int, destination: Any) -> None:
    name = _name_at(node, index)
    ffi.memmove(destination, name, len(name))
