"""A node's attributes as `AttrValue` messages, in both directions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core.dtypes import DType
from thinflow.core.shapes import TensorShape
from thinflow.formats import protos
from thinflow.formats.tensors import (
    array_from_proto,
    array_to_proto,
    dims_from_proto,
    dims_to_proto,
    dtype_from_enum,
)

_FIELD_OF_KIND = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def shape_from_proto(message: Any) -> TensorShape:
    return TensorShape(dims_from_proto(message))


def shape_to_proto(shape: TensorShape) -> Any:
    return dims_to_proto(None if shape.rank is None else shape.as_list())


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "type": dtype_from_enum,
    "shape": shape_from_proto,
    "tensor": array_from_proto,
}


def holds_kind(message: Any, kind: str) -> bool:
    """Whether an `AttrValue` has its value in the field for this kind of attribute."""
    field = message.WhichOneof("value")
    if not kind.startswith("list("):
        return field in (_FIELD_OF_KIND.get(kind, kind), "placeholder")
    item = kind.removeprefix("list(").removesuffix(")")
    listed = [descriptor.name for descriptor, _ in message.list.ListFields()]
    return field in ("list", None) and listed in ([], [_FIELD_OF_KIND.get(item, item)])


def attribute_from_proto(message: Any, find_function: Callable[[Any], Any]) -> Any:
    """The value of an `AttrValue`. `find_function` gives the graph for a `NameAttrList`."""
    field = message.WhichOneof("value")
    if field == "list":
        for descriptor, items in message.list.ListFields():
            decode = find_function if descriptor.name == "func" else _DECODERS.get(descriptor.name)
            return tuple(map(decode, items) if decode else items)
    if field in ("list", None):
        return ()
    value = getattr(message, field)
    if field == "placeholder":
        raise ValueError(f"it is the parameter ${value} of a generic function")
    decode = find_function if field == "func" else _DECODERS.get(field)
    return decode(value) if decode else value


def attribute_to_proto(
    kind: str, value: Any, name_function: Callable[[Any], str], dtype: DType | None = None
) -> Any:
    """The `AttrValue` of an attribute of this kind. `dtype` is that of a tensor among them."""
    is_list = kind.startswith("list(")
    kind = kind[5:-1] if is_list else kind

    def encode(item: Any) -> Any:
        match kind:
            case "string":
                return item.encode("utf-8", "surrogateescape")
            case "type":
                return item.as_datatype_enum
            case "shape":
                return shape_to_proto(item)
            case "tensor":
                return array_to_proto(item, dtype) if isinstance(item, np.ndarray) else item
            case "func":
                return {"name": name_function(item)}
        return item

    field = _FIELD_OF_KIND.get(kind, kind)
    if is_list:
        return protos.AttrValue(list={field: [encode(item) for item in value]})
    return protos.AttrValue(**{field: encode(value)})
