"""`TFE_Op`: one eager op, or a call of one of the context's functions."""

from __future__ import annotations

import contextlib
from typing import Any

from thinflow.capi import attributes, op_defs, packing
from thinflow.capi.contexts import POLICIES, Context
from thinflow.capi.native_side import objects
from thinflow.core.cancellation import CancellationManager
from thinflow.core.catalog import OPS
from thinflow.core.context import building
from thinflow.core.context import context as thread
from thinflow.core.device_names import DeviceSpec
from thinflow.core.dispatch import apply
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.opdef import Attrs, OpDef
from thinflow.formats import protos
from thinflow.persistence.attributes import attribute_to_proto
from thinflow.persistence.graph_export import graph_to_proto
from thinflow.runtime.devices import inventory, placement


class EagerOp(attributes.Assembly):
    def __init__(self, context: Context, name: str) -> None:
        self.context = context
        self.reset(name, None)

    def reset(self, name: str, device: str | None) -> None:
        is_known = name in packing.PARALLEL_OPS or name in self.context.library.definitions
        if not is_known and name not in OPS:
            raise op_defs.unknown(name)
        super().__init__()
        self.name = name
        self.cancellation: CancellationManager | None = None
        self.set_device(device)

    def set_device(self, name: str | None) -> None:
        self.device = DeviceSpec.from_string(name).to_string() if name else ""

    def set_attribute(self, name: str, value: Any) -> None:
        """As in TensorFlow, the first value stands, also one that was inferred from an input."""
        given = OPS[self.name].inputs[: len(self.groups)] if self.name in OPS else ()
        if all(name != each.type_attr or each.is_list for each in given):
            self.attrs.setdefault(name, value)

    def add_attributes(self, other: EagerOp) -> None:
        self.attrs = other.attrs | self.attrs

    def to_proto(self) -> Any:
        return protos.NameAttrList(name=self.name, attr=self.attrs)

    def attribute_type(self, name: str) -> tuple[int, bool]:
        return attribute_type(self.context, self.name, name)

    def _bind(self, op_name: str) -> tuple[OpDef, Attrs]:
        context = self.context
        key: list[Any] = [op_name, *map(len, self.groups), *(x.dtype for x in self.inputs)]
        for name in sorted(self.attrs):
            key += name, self.attrs[name].SerializeToString(deterministic=True)
        found = None if self.failure else context.bound.get(tuple(key))
        if found is None:
            with building(None):
                found = op_defs.bind(op_name, self, context.library)
            if self.name != "Const":
                found = context.remember(tuple(key), found)
        return found

    def run(self, room: int) -> list[Any]:
        """As in TensorFlow, the op then has no inputs and can be given others."""
        try:
            name, context = self.name, self.context
            if name in packing.PARALLEL_OPS:
                results = packing.run_parallel_op(context, name, self.device, self.inputs)
                self._require_room(len(results), room)
                return results
            if packing.PackedTensor in map(type, self.inputs):
                name, self.inputs = packing.unpacked_call(
                    context.library, name, self.inputs, self.device
                )
            op, attrs = self._bind(name)
            self._require_room(len(attrs.output_dtypes), room)
            return self._apply(op, attrs)
        finally:
            self.inputs, self.groups = [], []

    def _require_room(self, count: int, room: int) -> None:
        if count > room:
            raise InvalidArgumentError.of(f"{self.name} has {count} outputs, not {room}.")

    def _apply(self, op: OpDef, attrs: Attrs) -> list[Any]:
        context = self.context
        executor, policy = context.thread.executor, POLICIES[context.thread.policy]
        if context.metadata is not None and "f" in attrs:
            context.metadata.function_graphs.add(pre_optimization_graph=graph_to_proto(attrs["f"]))
        is_plain = thread.plain and policy == "silent" and not executor.is_async()
        if is_plain and not (self.device or self.cancellation):
            return apply(op, self.inputs, attrs)
        if self.device and not context.soft_placement and not inventory.find_device(self.device):
            raise InvalidArgumentError.of(
                f"Could not satisfy device specification {self.device!r} for {self.name}. The "
                f"devices are {inventory.available()}."
            )
        scope = self.cancellation.scope() if self.cancellation else contextlib.nullcontext()
        with building(None), scope, placement.input_policy(policy):
            thread.executor = executor if executor.is_async() else None
            thread.move_to(self.device)
            return apply(op, self.inputs, attrs)


def execute(op: EagerOp, results: Any, count: Any) -> None:
    outputs = op.run(count[0])
    count[0] = len(outputs)
    for index, tensor in enumerate(outputs):
        results[index] = objects.keep(tensor)


def attribute_type(context: Context, op_name: str, name: str) -> tuple[int, bool]:
    for each in op_defs.signature_of(op_name, context.library).attr:
        if each.name == name:
            kind, is_list = attributes.split_kind(each.type)
            return attributes.KINDS.index(kind), is_list
    raise InvalidArgumentError.of(f"{op_name} has no attribute {name!r}.")


def list_length(side: str, op: EagerOp, name: str) -> int:
    arguments = getattr(op_defs.signature_of(op.name, op.context.library), f"{side}_arg")
    known = {}
    if op.name in OPS and op.inputs:
        for key, value in op.list_attributes(OPS[op.name]).items():
            known[key] = attribute_to_proto(OPS[op.name].attributes[key].kind, value, str)
    return op_defs.list_length(arguments, name, known | op.attrs)
