"""Describes ops and functions as `OpDef` and `ApiDef` messages, and binds their attributes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from thinflow.capi.attributes import Assembly
from thinflow.core.catalog import OPS
from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from thinflow.core.graph import Graph
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.signature import REQUIRED, Argument
from thinflow.formats import messages, protos
from thinflow.persistence.attributes import attribute_to_proto
from thinflow.persistence.graph_import import Importer, Library

flags: dict[str, Any] = {}
"""For an op that was registered from C, the part of its `OpDef` that nothing here acts on."""


def unknown(name: str) -> Exception:
    return NotFoundError.of(
        f"Op type not registered: {name!r} is no op of thinflow and no function."
    )


def _argument(argument: Argument) -> dict[str, Any]:
    fields = {key: value for key, value in vars(argument).items() if key != "dtype"}
    return {**fields, "type": argument.dtype and argument.dtype.as_datatype_enum}


def to_proto(op: OpDef) -> Any:
    message = protos.OpDef(
        name=op.name,
        input_arg=map(_argument, op.inputs),
        output_arg=map(_argument, op.outputs),
        is_stateful=op.stateful,
    )
    for name, attribute in op.attributes.items():
        entry, kind = message.attr.add(name=name, type=attribute.kind), attribute.kind
        if attribute.default is not REQUIRED:
            entry.default_value.CopyFrom(attribute_to_proto(kind, attribute.default, str))
        if attribute.allowed is not None:
            choices = sorted(attribute.allowed, key=lambda x: getattr(x, "as_datatype_enum", x))
            listed = kind if kind.startswith("list(") else f"list({kind})"
            entry.allowed_values.CopyFrom(attribute_to_proto(listed, choices, str))
    if op.name in flags:
        message.is_stateful = False
        message.MergeFrom(flags[op.name])
    return message


def signature_of(name: str, library: Library) -> Any:
    """The `OpDef` of an op or of a function."""
    if name in library.definitions:
        return library.definitions[name].signature
    if name not in OPS:
        raise unknown(name)
    return to_proto(OPS[name])


def op_list(names: Iterable[str] | None = None) -> Any:
    return protos.OpList(
        op=[to_proto(OPS[name]) for name in sorted(OPS if names is None else names)]
    )


def list_length(arguments: Any, name: str, attrs: Any) -> int:
    """How many tensors one of an `OpDef`'s inputs or outputs has, given `AttrValue`s."""
    for argument in arguments:
        if argument.name == name:
            size = argument.number_attr or argument.type_list_attr
            if size and size not in attrs:
                raise InvalidArgumentError.of(f"The length of {name!r} needs the attribute {size}.")
            return 1 if not size else attrs[size].i or len(attrs[size].list.type)
    raise InvalidArgumentError.of(f"There is no input or output named {name!r}.")


def bind(name: str, assembly: Assembly, library: Library) -> tuple[OpDef, Attrs]:
    """The op and its complete attributes. A function is run by a call op."""
    if assembly.failure is not None:
        raise assembly.failure
    types = [tensor.dtype.base_dtype for tensor in assembly.inputs]
    if name in library.definitions:
        op, function = OPS["StatefulPartitionedCall"], library.graph(name)
        wanted, results = ([t.dtype for t in each] for each in (function.inputs, function.outputs))
        attrs = op.bind(wanted, {"Tin": wanted, "Tout": results, "f": function})
    elif name in OPS:
        op = OPS[name]
        node_def = protos.NodeDef(op=name, attr=assembly.attrs)
        given = Importer(Graph(), library).attributes(op, node_def)
        attrs = op.bind(types, {**assembly.list_attributes(op), **given})
        wanted = [dtype for argument in op.inputs for dtype in argument.dtypes(attrs)]
    else:
        raise unknown(name)
    if types != wanted:
        names = [", ".join(dtype.name for dtype in each) for each in (wanted, types)]
        raise InvalidArgumentError.of("{} takes ({}), but got ({}).".format(name, *names))
    return op, attrs


def _default_api(op: Any) -> Any:
    def named(items: Any) -> list[dict[str, str]]:
        return [{"name": each.name, "rename_to": each.name} for each in items]

    made = protos.ApiDef(
        graph_op_name=op.name,
        visibility="VISIBLE",
        endpoint=[{"name": op.name}],
        in_arg=named(op.input_arg),
        out_arg=named(op.output_arg),
        attr=named(op.attr),
        arg_order=[each.name for each in op.input_arg],
        summary=op.summary,
        description=op.description,
    )
    for entry, attribute in zip(made.attr, op.attr, strict=True):
        if attribute.HasField("default_value"):
            entry.default_value.CopyFrom(attribute.default_value)
    return made


class ApiDefs:
    """What the generators of language bindings know of each op."""

    def __init__(self, content: bytes) -> None:
        ops = messages.parse_binary(protos.OpList, content, "The list of ops").op
        self._by_name = {op.name: _default_api(op) for op in ops}
        self._was_read = False

    def put(self, text: bytes) -> None:
        if self._was_read:
            raise FailedPreconditionError.of("TF_ApiDefMapPut cannot follow TF_ApiDefMapGet.")
        for change in messages.parse_text(protos.ApiDefs, text, "The ApiDefs").op:
            if change.graph_op_name in self._by_name:
                _merge_api(self._by_name[change.graph_op_name], change)

    def get(self, name: bytes) -> Any:
        self._was_read = True
        return self._by_name.get(name.decode())


def _merge_api(base: Any, change: Any) -> None:
    for field in ("in_arg", "out_arg", "attr"):
        entries = {each.name: each for each in getattr(base, field)}
        for entry in getattr(change, field):
            if entry.name not in entries:
                raise FailedPreconditionError.of(f"{base.graph_op_name} has no {entry.name!r}.")
            entries[entry.name].MergeFrom(entry)
        change.ClearField(field)
    for field in ("endpoint", "arg_order"):
        if getattr(change, field):
            base.ClearField(field)
    middle = change.description or base.description
    base.MergeFrom(change)
    base.description = "\n".join(
        filter(None, [base.description_prefix, middle, base.description_suffix])
    )
    base.description_prefix = base.description_suffix = ""
