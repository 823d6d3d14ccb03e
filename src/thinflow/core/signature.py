"""The declared inputs, outputs and attributes of an op, and the text that they are written in."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.shapes import as_shape

REQUIRED: Any = object()


@dataclass(frozen=True)
class Argument:
    """An input or an output: one tensor, or a list of them."""

    name: str
    dtype: DType | None = None
    type_attr: str | None = None
    number_attr: str | None = None
    type_list_attr: str | None = None
    is_ref: bool = False

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def count(self, attrs: Mapping[str, Any]) -> int:
        if self.number_attr:
            return attrs[self.number_attr]
        return len(attrs[self.type_list_attr]) if self.type_list_attr else 1

    def dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        if self.type_list_attr:
            return list(attrs[self.type_list_attr])
        return [attrs[self.type_attr] if self.type_attr else self.dtype] * self.count(attrs)  # type: ignore[list-item]


@dataclass(frozen=True)
class Attribute:
    """`kind` is TensorFlow's name for the attribute's type, such as `int` or `list(shape)`."""

    name: str
    kind: str
    default: Any = REQUIRED
    allowed: frozenset[Any] | None = None

    def normalize(self, value: object) -> object:
        """The one form in which rules see the value: lists as tuples, text as `str`."""
        if not self.kind.startswith("list("):
            return _NORMALIZERS[self.kind](value)
        if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
            raise TypeError(f"expected a list, not {value!r}")
        return tuple(map(_NORMALIZERS[self.kind[5:-1]], value))


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {value!r}")
    return value


def _as_bool(value: object) -> bool:
    if isinstance(value, str | bytes) or value not in (False, True):
        raise TypeError(f"expected a bool, not {value!r}")
    return bool(value)


_NORMALIZERS: dict[str, Callable[[Any], Any]] = {
    "int": operator.index,
    # Attributes are stored as float32, so a saved graph computes what the traced one did.
    "float": lambda value: float(np.float32(value)),
    "bool": _as_bool,
    "string": _as_text,
    "type": lambda value: as_dtype(value).base_dtype,
    "shape": as_shape,
    "tensor": lambda value: getattr(value, "_value", value),
    "func": lambda value: getattr(value, "graph", value),
}


def _entries(text: str) -> list[tuple[str, str]]:
    """Splits "a: x, b: y" at the commas that a name and a colon follow."""
    parts = re.split(r"(?:^|,)\s*(\w+):\s", text.strip())
    return [(name, spec.strip()) for name, spec in zip(parts[1::2], parts[2::2], strict=True)]


def parse_signature(
    inputs: str, outputs: str, attrs: str, allowed: Mapping[str, frozenset[DType]]
) -> tuple[tuple[Argument, ...], tuple[Argument, ...], dict[str, Attribute]]:
    """Reads the notation that `thinflow.core.registry.op` documents."""
    attributes = {name: _attribute(name, spec, allowed) for name, spec in _entries(attrs)}

    def argument(name: str, spec: str) -> Argument:
        is_ref = spec.startswith("ref ")
        number, _, kind = (part.strip() for part in spec.removeprefix("ref ").rpartition("*"))
        if number:
            attributes.setdefault(number, Attribute(number, "int"))
        if kind not in attributes:
            try:
                return Argument(name, as_dtype(kind), number_attr=number or None, is_ref=is_ref)
            except TypeError:
                attributes[kind] = Attribute(kind, "type", allowed=allowed.get(kind))
        if attributes[kind].kind == "list(type)":
            return Argument(name, type_list_attr=kind)
        return Argument(name, type_attr=kind, number_attr=number or None, is_ref=is_ref)

    parsed_inputs = tuple(argument(*entry) for entry in _entries(inputs))
    parsed_outputs = tuple(argument(*entry) for entry in _entries(outputs))
    return parsed_inputs, parsed_outputs, attributes


def _attribute(name: str, spec: str, allowed: Mapping[str, frozenset[DType]]) -> Attribute:
    kind, has_default, default = (part.strip() for part in spec.partition(" = "))
    choices: frozenset[Any] | None = allowed.get(name)
    if kind.startswith("{"):
        kind, choices = "string", frozenset(ast.literal_eval(kind))
    attribute = Attribute(name, kind, allowed=choices)
    if not has_default:
        return attribute
    value = default if kind == "type" else ast.literal_eval(default)
    return Attribute(name, kind, attribute.normalize(value), choices)
