"""The arguments and results of saved functions, as `StructuredValue` messages."""

from __future__ import annotations

import collections
import importlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.core import nest, type_spec
from thinflow.core.dtypes import DType
from thinflow.core.errors import UnimplementedError
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor
from thinflow.core.type_spec import BoundedTensorSpec, TensorSpec, TypeSpec
from thinflow.formats import protos
from thinflow.formats.tensors import (
    array_from_proto,
    array_to_proto,
    dims_from_proto,
    dims_to_proto,
    dtype_from_enum,
)

# The classes that `TypeSpecProto` has a number for. Others go by their registered names.
_SPEC_CLASSES = {
    1: "SparseTensorSpec",
    2: "IndexedSlicesSpec",
    3: "RaggedTensorSpec",
    4: "TensorArraySpec",
    5: "DatasetSpec",
    6: "IteratorSpec",
    7: "OptionalSpec",
    8: "PerReplicaSpec",
    9: "VariableSpec",
    10: "RowPartitionSpec",
}
_SPEC_NUMBERS = {name: number for number, name in _SPEC_CLASSES.items()}
_PLAIN_FIELDS = (
    (bool, "bool_value"),
    (int, "int64_value"),
    (float, "float64_value"),
    (str, "string_value"),
)

Parameter = inspect.Parameter


class NotEncodableError(TypeError):
    """A value is of a type that a SavedModel cannot hold."""


def decode(message: Any) -> Any:
    """The Python value of a `StructuredValue`."""
    kind = message.WhichOneof("kind")
    value = kind and getattr(message, kind)
    match kind:
        case None | "none_value":
            return None
        case "bounded_tensor_spec_value":
            shape, dtype = TensorShape(dims_from_proto(value.shape)), dtype_from_enum(value.dtype)
            low, high = map(array_from_proto, (value.minimum, value.maximum))
            return BoundedTensorSpec(shape, dtype, low, high, value.name or None)
        case "tensor_spec_value":
            shape = TensorShape(dims_from_proto(value.shape))
            return TensorSpec(shape, dtype_from_enum(value.dtype), value.name or None)
        case "list_value":
            return list(map(decode, value.values))
        case "tuple_value":
            return tuple(map(decode, value.values))
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            made: Any = collections.namedtuple(value.name, [pair.key for pair in value.values])  # type: ignore[misc]
            return made(*(decode(pair.value) for pair in value.values))
        case "tensor_shape_value":
            return TensorShape(dims_from_proto(value))
        case "tensor_dtype_value":
            return dtype_from_enum(value)
        case "tensor_value":
            return EagerTensor(array_from_proto(value), dtype_from_enum(value.dtype))
        case "numpy_value":
            return array_from_proto(value)
        case "type_spec_value":
            return _spec_class(value)._deserialize(decode(value.type_state))
    return value


def _shape_to_proto(shape: TensorShape) -> Any:
    return dims_to_proto(None if shape.rank is None else shape.as_list())


def _descendants(cls: type) -> Iterator[Any]:
    for subclass in cls.__subclasses__():  # type: ignore[var-annotated]
        yield subclass
        yield from _descendants(subclass)


def _spec_class(message: Any) -> Any:
    # Importing a module is what defines its specs.
    for module in ("sparse", "ragged", "tensor_array"):
        importlib.import_module(f"thinflow.composite.{module}")
    name = _SPEC_CLASSES.get(message.type_spec_class)
    if name is None:
        return type_spec.lookup(message.type_spec_class_name)
    for cls in _descendants(TypeSpec):
        if cls.__name__ == name:
            return cls
    raise UnimplementedError.of(f"The model has a {name}, which thinflow does not support.")


def encode(value: object) -> Any:
    """The `StructuredValue` of a Python value."""
    return protos.StructuredValue(**_fields(value))


def _fields(value: Any) -> dict[str, Any]:
    if value is None:
        return {"none_value": {}}
    for kind, field in _PLAIN_FIELDS:
        if isinstance(value, kind):
            return {field: value}
    if isinstance(value, TensorSpec):
        shape, number = _shape_to_proto(value.shape), value.dtype.as_datatype_enum
        fields = {"name": value.name, "shape": shape, "dtype": number}
        if not isinstance(value, BoundedTensorSpec):
            return {"tensor_spec_value": fields}
        bounds = {name: array_to_proto(getattr(value, name)) for name in ("minimum", "maximum")}
        return {"bounded_tensor_spec_value": fields | bounds}
    if isinstance(value, TypeSpec):
        return {"type_spec_value": spec_to_proto(value)}
    if isinstance(value, TensorShape):
        return {"tensor_shape_value": _shape_to_proto(value)}
    if isinstance(value, DType):
        return {"tensor_dtype_value": value.as_datatype_enum}
    if isinstance(value, EagerTensor) and value.dtype.is_numpy_compatible:
        return {"tensor_value": array_to_proto(value._value, value.dtype)}
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OUS":
        return {"numpy_value": array_to_proto(value)}
    if nest.is_namedtuple(value):
        pairs = [{"key": key, "value": encode(getattr(value, key))} for key in value._fields]
        return {"named_tuple_value": {"name": type(value).__name__, "values": pairs}}
    if isinstance(value, list | tuple):
        field = "list_value" if isinstance(value, list) else "tuple_value"
        return {field: {"values": list(map(encode, value))}}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict_value": {"fields": {key: encode(item) for key, item in value.items()}}}
    raise NotEncodableError(f"A SavedModel cannot hold {value!r}, of type {type(value).__name__}.")


def spec_to_proto(spec: TypeSpec) -> Any:
    """The `TypeSpecProto` of the spec of a composite value."""
    name = type(spec).__name__
    number = _SPEC_NUMBERS.get(name, protos.TypeSpecProto.REGISTERED_TYPE_SPEC)
    try:
        name = name if name in _SPEC_NUMBERS else type_spec.get_name(type(spec))
    except ValueError as error:
        raise NotEncodableError(str(error)) from None
    return protos.TypeSpecProto(
        type_spec_class=number,
        type_spec_class_name=name,
        type_state=encode(spec._serialize()),
        num_flat_components=len(nest.flatten(spec, expand_composites=True)),
    )


def decode_signature(function_spec: Any) -> inspect.Signature:
    """The Python signature in a `FunctionSpec`, without `self`."""
    pairs = function_spec.fullargspec.named_tuple_value.values
    spec = {pair.key: decode(pair.value) for pair in pairs if pair.key != "annotations"}
    names = list(spec.get("args") or ())
    defaults = dict(zip(names[::-1], (spec.get("defaults") or ())[::-1], strict=False))
    defaults.update(spec.get("kwonlydefaults") or {})
    if function_spec.is_method or names[:1] == ["self"]:
        del names[:1]
    groups = (
        (Parameter.POSITIONAL_OR_KEYWORD, names),
        (Parameter.VAR_POSITIONAL, filter(None, [spec.get("varargs")])),
        (Parameter.KEYWORD_ONLY, spec.get("kwonlyargs") or ()),
        (Parameter.VAR_KEYWORD, filter(None, [spec.get("varkw")])),
    )
    return inspect.Signature(
        [
            parameter(name, kind, defaults.get(name, Parameter.empty))
            for kind, group in groups
            for name in group
        ]
    )


def parameter(name: str, kind: Any, default: type = Parameter.empty) -> Parameter:
    """A parameter whose name, being that of a model's input, need not be an identifier."""
    made = Parameter("parameter", kind, default=default)
    made._name = name  # type: ignore[attr-defined]
    return made


def encode_signature(
    signature: inspect.Signature, input_signature: Sequence[TypeSpec] | None
) -> Any:
    """The `FunctionSpec` of a function. A default that cannot be stored becomes `None`."""

    def of_kind(*kinds: Any) -> list[Parameter]:
        return [each for each in signature.parameters.values() if each.kind in kinds]

    def defaults(parameters: list[Parameter]) -> dict[str, Any]:
        given = (each for each in parameters if each.default is not Parameter.empty)
        return {each.name: each.default if can_encode(each.default) else None for each in given}

    positional = of_kind(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    named = of_kind(Parameter.KEYWORD_ONLY)
    spec = inspect.FullArgSpec(
        args=[each.name for each in positional],
        varargs=next((each.name for each in of_kind(Parameter.VAR_POSITIONAL)), None),
        varkw=next((each.name for each in of_kind(Parameter.VAR_KEYWORD)), None),
        defaults=tuple(defaults(positional).values()) or None,
        kwonlyargs=[each.name for each in named],
        kwonlydefaults=defaults(named) or None,
        annotations={},
    )
    inputs = None if input_signature is None else tuple(input_signature)
    return protos.FunctionSpec(fullargspec=encode(spec), input_signature=encode(inputs))


def can_encode(value: Sequence[Mapping[str, Any] | Sequence[TypeSpec]]) -> bool:
    try:
        encode(value)
    except (NotEncodableError, ValueError):
        return False
    return True
