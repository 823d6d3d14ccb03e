"""Decides where an eager op runs, once a scope, an input or a default makes that a question."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from thinflow.core import dtypes
from thinflow.core.context import building, context
from thinflow.core.device_names import merged
from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import out_of_scope
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.resources import Cell
from thinflow.core.tensor import EagerTensor
from thinflow.runtime.devices.base import HOST, Call, Device, LabelledTensor, Policy
from thinflow.runtime.devices.custom import CustomDevice, CustomTensor
from thinflow.runtime.devices.executors import finished
from thinflow.runtime.devices.inventory import available, find_device

INPUT_POLICIES = ("silent", "silent_for_int32", "warn", "explicit")


_thread = threading.local()


@contextlib.contextmanager
def input_policy(policy: str) -> Iterator[None]:
    """Overrides `Policy.inputs` on this thread for a while."""
    before, _thread.inputs = getattr(_thread, "inputs", None), policy
    try:
        yield
    finally:
        _thread.inputs = before


@contextlib.contextmanager
def device_scope(name: str) -> Iterator[None]:
    """Merges a name into this thread's device scope for a while."""
    before = context.device
    context.move_to(merged(before, name))
    try:
        yield
    finally:
        context.move_to(before)


def named_device(name: str) -> Device:
    """The device of a name, under soft placement the default one if there is none."""
    device = find_device(name) or (find_device("") if Policy.soft else None)
    if device is None:
        raise InvalidArgumentError.of(
            f"Could not satisfy device specification {name!r}. The devices are {available()}. "
            "tf.config.set_soft_device_placement(True) allows another to be used."
        )
    return device


def sender() -> Callable[[Sequence[object]], None] | None:
    return named_device(context.device).send_ahead


def means_host(name: str) -> bool:
    return (find_device(name) or (Policy.soft and find_device(""))) is HOST


def require_traceable(name: str) -> None:
    """Refuses a scope in a function that would have to take some of its ops elsewhere."""
    if isinstance(device := find_device(name), CustomDevice):
        raise NotImplementedError(
            f"A tf.function runs as a whole on one device, so it cannot open a scope for "
            f"{device.name}. Call the function inside that scope instead."
        )


def _choose(op: OpDef, inputs: Sequence[EagerTensor], scoped: Device) -> Device:
    if isinstance(scoped, CustomDevice):
        return scoped
    owners = list(dict.fromkeys(each.owner for each in inputs if isinstance(each, CustomTensor)))
    if len(owners) > 1:
        raise InvalidArgumentError.of(
            f"{op.name} has inputs on two custom devices, {owners[0].name} and {owners[1].name}. "
            "Choose one of them with tf.device."
        )
    if owners:
        return owners[0]
    if inputs and inputs[0].dtype is dtypes.resource and not op.has_functions:
        return find_device(inputs[0].device) or scoped  # An op on a resource goes to it.
    return scoped


def _check_inputs(call: Call, device: Device, policy: str) -> None:
    for number, tensor in enumerate(call.inputs):
        if tensor.device == device.name or not tensor.dtype.is_numpy_compatible:
            continue
        # Sizes and axes are made in main memory, whatever the scope.
        if tensor.dtype is dtypes.int32 and (policy != "explicit" or type(tensor) is EagerTensor):
            continue
        problem = (
            f"{call.op.name} runs on {device.name}, but its input {number} is on {tensor.device}."
        )
        if policy != "warn":
            raise InvalidArgumentError.of(
                f"{problem} Copy it with tf.identity under tf.device, or allow copies with "
                "tf.config.experimental.set_device_policy('silent')."
            )
        logging.getLogger("tensorflow").warning("%s It is copied.", problem)


def run_placed(op: OpDef, inputs: Sequence[Any], attrs: Attrs) -> list[Any]:
    for tensor in inputs:
        if not isinstance(tensor, EagerTensor):
            raise out_of_scope(tensor)
    scoped = named_device(context.device) if context.placed else HOST
    device = _choose(op, inputs, scoped)
    call = Call(op, inputs, attrs, scoped.name if context.device else "")
    is_custom = isinstance(device, CustomDevice)
    policy = getattr(_thread, "inputs", None) or Policy.inputs
    if policy != "silent" and not is_custom and op.name != "Identity" and not op.has_functions:
        _check_inputs(call, device, policy)
    if (executor := context.executor) is not None:
        # Python looks into datasets and resources, so they are made at once.
        if not is_custom and all(dtype.is_numpy_compatible for dtype in attrs.output_dtypes):
            return executor.submit(device, call)
        executor.wait()
    with building(None):
        return device.execute(Call(op, list(map(finished, inputs)), attrs, call.scope))


def copy_to(tensor: EagerTensor, name: str) -> EagerTensor:
    """The tensor on the named device, which has to exist. No tape sees the copy."""
    device = find_device(name)
    if device is None:
        raise InvalidArgumentError.of(f"There is no device {name!r}. There are {available()}.")
    if tensor.device == device.name:
        return tensor
    with building(None):
        tensor = finished(tensor)
        if isinstance(tensor, CustomTensor):
            tensor = tensor.owner.implementation.copy_from_device(tensor)
        return device.copy_to_device(tensor)


def place_constant(tensor: EagerTensor) -> EagerTensor:
    device = named_device(context.device)
    if device is HOST or isinstance(tensor, DeviceTensor):
        return tensor
    with building(None):
        return device.copy_to_device(tensor)


def place_variable(cell: Cell) -> EagerTensor | None:
    """The handle of a new variable, or `None` if a custom device has to make it from ops."""
    device, handle = named_device(context.device), cell.make_handle()
    if isinstance(device, CustomDevice):
        return None
    return handle if device is HOST else LabelledTensor(device.name, handle._value, handle.dtype)
