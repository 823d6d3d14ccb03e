"""Turns C arguments into Python values, and Python results into C ones, by their declared types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow.capi import declarations
from thinflow.capi import native_side as c
from thinflow.capi.declarations import Parameter
from thinflow.capi.native_side import ffi, lib, objects
from thinflow.core.errors import InvalidArgumentError, OutOfRangeError
from thinflow.formats.tensors import dtype_from_enum

Arguments = Sequence[Any]
_BYTES = ("void*", "char*")


def _same(value: Any) -> Any:
    return value


def output_at(output: Any) -> Any:
    """The tensor that a `TF_Output` stands for."""
    node, index = objects.object_at(output.oper), output.index
    if not 0 <= index < len(node.outputs):
        raise OutOfRangeError.of(f"{node.describe()} has no output {index}.")
    return node.outputs[index]


def _input_at(place: Any) -> Any:
    node = objects.object_at(place.oper)
    if not 0 <= place.index < len(node.inputs):
        raise OutOfRangeError.of(f"{node.describe()} has no input {place.index}.")
    return node, place.index


def _buffer_at(buffer: Any) -> bytes:
    if not buffer:
        raise InvalidArgumentError.of("A TF_Buffer is NULL.")
    return c.bytes_at(buffer.data, buffer.length)


def as_output(tensor: Any) -> tuple[int, int]:
    return (0, 0) if tensor is None else (id(tensor.op), tensor.value_index)


def lent_text(text: Any) -> Any:
    """The characters of a text that some object keeps."""
    return ffi.cast("char*", objects.text_address(text)) if isinstance(text, str | bytes) else text


def _new_buffer(value: Any) -> Any:
    if value is None:
        return ffi.NULL
    c.fill_buffer(buffer := lib.TF_NewBuffer(), value)
    return buffer


_READERS: dict[str, Callable[[Any], Any]] = {
    "char*": c.text_of,
    "unsigned char": bool,
    "TF_DataType": dtype_from_enum,
    "TF_Output": output_at,
    "TF_Input": _input_at,
    "TF_Tensor*": c.read_tensor,
    "TF_Buffer*": _buffer_at,
}
_MAKERS: dict[str, Callable[[Any], Any]] = {
    "void": lambda value: None,
    "char*": lent_text,
    "TF_DataType": lambda dtype: dtype.as_datatype_enum,
    "TF_Output": as_output,
    "TF_Input": lambda place: (id(place[0]), place[1]),
    "TF_Tensor*": c.new_tensor,
    "TF_Buffer*": _new_buffer,
    "TF_Buffer": lambda content: (lent_text(content), len(content), ffi.NULL),
    "TF_StringView": lambda text: (lent_text(text), len(c.as_bytes(text))),
}


def _lend(thing: Any) -> int:
    return 0 if thing is None else id(thing)


def _value_reader(kind: str) -> Callable[[Any], Any]:
    is_handle = kind.removesuffix("*") in declarations.table().handles
    return objects.object_at if is_handle else _READERS.get(kind, _same)


def maker(kind: str, is_lent: bool = False) -> Callable[[Any], Any]:
    """The function from a Python value to a C value of this type."""
    always_lent = declarations.table().handles.get(kind.removesuffix("*"))
    if always_lent is None:
        return _MAKERS.get(kind, _same)
    return _lend if always_lent or is_lent else objects.keep


def _array_reader(kind: str) -> Callable[[Any, int], Any]:
    """A negative length, as for an unknown rank, gives `None`."""
    if kind in _BYTES:
        return c.bytes_at
    item = _value_reader(kind[:-1])
    return lambda array, size: None if size < 0 else [item(array[n]) for n in range(size)]


def reader(parameter: Parameter, positions: dict[str, int]) -> Callable[[Arguments], Any]:
    """The function from all the arguments of a call to the Python value of one."""
    at, kind = positions[parameter.text], parameter.type
    lengths = [positions[name] for name in parameter.lengths]
    read: Callable[[Arguments], Any]
    if len(lengths) == 2:
        row, (sizes, count) = _array_reader(kind[:-1]), lengths
        read = lambda a: [row(a[at][n], a[sizes][n]) for n in range(a[count])]  # noqa: E731
    elif lengths:
        array, (count,) = _array_reader(kind), lengths
        read = lambda a: array(a[at], a[count])  # noqa: E731
    else:
        value = _same if parameter.mark == "!" else _value_reader(kind)
        read = lambda a: value(a[at])  # noqa: E731
    return (lambda a: read(a) if a[at] else None) if parameter.mark == "?" else read


def writer(parameter: Parameter, positions: dict[str, int]) -> Callable[[Arguments, Any], Any]:
    """The function that stores a result. For an array, it gives the number of items that fitted."""
    at, kind = positions[parameter.text], parameter.type
    make = maker(kind[:-1])
    room = positions[parameter.lengths[0]] if parameter.lengths else -1

    def to_buffer(arguments: Arguments, value: Any) -> None:
        if arguments[at] and value is not None:
            c.fill_buffer(arguments[at], value)

    def to_place(arguments: Arguments, value: Any) -> None:
        if arguments[at]:
            arguments[at][0] = make(value)

    def to_bytes(arguments: Arguments, value: bytes) -> None:
        ffi.memmove(arguments[at], value, min(len(value), arguments[room]))

    def to_array(arguments: Arguments, values: Sequence[Any]) -> int:
        array, count = arguments[at], min(len(values), arguments[room])
        for number in range(count):
            array[number] = make(values[number])
        return count

    if parameter.lengths:
        return to_bytes if kind in _BYTES else to_array
    return to_buffer if kind == "TF_Buffer*" else to_place


def failed_result(kind: str) -> Any:
    """What a function of this type returns with an error."""
    if kind == "void":
        return None
    if kind in ("int", "int64_t"):
        return -1
    return ffi.new(declarations.with_numbers_for_handles(kind) + "*")[0]
