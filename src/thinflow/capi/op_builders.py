"""Registers an op whose signature comes from C, in TensorFlow's notation."""

from __future__ import annotations

import re
import types
from typing import Any

from thinflow.capi import attributes, kernels, op_defs
from thinflow.capi import native_side as c
from thinflow.capi.inference import Inference
from thinflow.core import dtypes
from thinflow.core.catalog import OPS
from thinflow.core.errors import InvalidArgumentError, OpError
from thinflow.core.signature import REQUIRED, Attribute
from thinflow.formats import messages, protos
from thinflow.persistence.attributes import attribute_from_proto
from thinflow.runtime.plugins.registry import INTERFACE_VERSION, register_op

_ATTRIBUTE = re.compile(
    r"\s*(\w+)\s*:\s*(list\s*\()?\s*(\{.*?\}|\w+)\s*(?(2)\))\s*(?:>=\s*(-?\d+))?\s*(?:=\s*(.+))?",
    re.DOTALL,
)
_ARGUMENT = re.compile(r"\s*(\w+)\s*:\s*(Ref\s*\()?\s*(?:(\w+)\s*\*)?\s*(\w+)\s*(?(2)\))\s*")
_FAMILIES = {
    "numbertype": dtypes.NUMBERS | dtypes.QUANTIZED,
    "realnumbertype": dtypes.REALS,
    "quantizedtype": dtypes.QUANTIZED,
}
_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16"}


def _attribute(spec: str) -> tuple[Attribute, int | None]:
    """Also gives its least value, or for a list its least length."""
    match = _ATTRIBUTE.fullmatch(spec)
    if match is None:
        raise InvalidArgumentError.of(f"The attribute {spec!r} is not in TensorFlow's notation.")
    name, is_list, item, least, default = match.groups()
    allowed: frozenset[Any] | None = None
    if texts := re.findall(r"""(['"])(.*?)\1""", item):
        item, allowed = "string", frozenset(text for _, text in texts)
    elif item not in attributes.KINDS:
        words = re.findall(r"\w+", item)
        groups = (_FAMILIES.get(w) or {dtypes.as_dtype(_SPELLINGS.get(w, w))} for w in words)
        item, allowed = "type", frozenset().union(*groups)
    attribute = Attribute(name, f"list({item})" if is_list else item, REQUIRED, allowed)
    if default is not None:
        text = f"{attributes.FIELDS[item]}: {default}"
        text = f"list {{ {text} }}" if is_list else text
        message = messages.parse_text(protos.AttrValue, text.encode(), f"The default of {name}")
        value = attribute.normalize(attribute_from_proto(message, str))
        attribute = Attribute(name, attribute.kind, value, allowed)
    return attribute, None if least is None else int(least)


def _argument(spec: str, declared: Any) -> str:
    match = _ARGUMENT.fullmatch(spec)
    if match is None:
        raise InvalidArgumentError.of(f"The argument {spec!r} is not in TensorFlow's notation.")
    name, is_ref, number, kind = match.groups()
    if is_ref:
        raise InvalidArgumentError.of(f"{name} is a reference. Take a resource instead.")
    if number and number not in declared:
        raise InvalidArgumentError.of(f"{spec!r} needs an attribute named {number}.")
    kind = kind if kind in declared else dtypes.as_dtype(_SPELLINGS.get(kind, kind)).name
    return f"{name}: {number}*{kind}" if number else f"{name}: {kind}"


class Builder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.attrs: list[str] = []
        self.flags = protos.OpDef()
        self.infer: Any = None
        self._least: dict[str, int] = {}

    def deprecate(self, version: int, explanation: str) -> None:
        self.flags.deprecation.version, self.flags.deprecation.explanation = version, explanation

    def register(self) -> None:
        try:
            parsed = list(map(_attribute, self.attrs))
        except OpError as error:
            raise InvalidArgumentError.of(f"Cannot register {self.name}: {error.message}") from None
        declared = {attribute.name: attribute for attribute, _ in parsed}
        self._least = {attribute.name: least for attribute, least in parsed if least is not None}
        plugin = types.SimpleNamespace(
            interface_version=INTERFACE_VERSION,
            name=self.name,
            inputs=", ".join(_argument(spec, declared) for spec in self.inputs),
            outputs=", ".join(_argument(spec, declared) for spec in self.outputs),
            attrs=", ".join(f"{name}: {each.kind}" for name, each in declared.items()),
            shape=self._shape,
            state=self._instance,
            kernel=kernels.compute,
            kernel_checks_shapes=True,
            effects=self.flags.is_stateful,
        )
        register_op(plugin).attributes.update(declared)
        op_defs.flags[self.name] = self.flags

    def _check_least(self, attrs: dict[str, Any]) -> None:
        for name, least in self._least.items():
            if (len(attrs[name]) if isinstance(attrs[name], tuple) else attrs[name]) < least:
                raise InvalidArgumentError.of(f"{name} of {self.name} has to be at least {least}.")

    def _instance(self, **attrs: Any) -> Any:
        self._check_least(attrs)
        return kernels.cpu_instance(OPS[self.name], attrs)

    def _shape(self, *inputs: Any, **attrs: Any) -> Any:
        self._check_least(attrs)
        op = OPS[self.name]
        shapes = [tensor.shape for tensor in kernels.flat(inputs)]
        count = sum(argument.count(attrs) for argument in op.outputs)
        context = Inference(shapes, count, attributes.as_messages(op, attrs))
        if self.infer:
            try:
                with c.checked_status() as status:
                    self.infer(id(context), status)
            except InvalidArgumentError as error:
                raise ValueError(error.message) from None
        return kernels.grouped(op, context.outputs, attrs)
