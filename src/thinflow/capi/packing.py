"""One handle for a tensor on each of several devices: packed handles and the parallel device."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow.capi.native_side import ffi, objects
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.device_names import full_name
from thinflow.core.device_tensor import DeviceTensor
from thinflow.core.errors import InvalidArgumentError, UnimplementedError
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import EagerTensor, Handle
from thinflow.formats import protos
from thinflow.persistence.graph_import import Library
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.custom import CustomTensor

if TYPE_CHECKING:
    from thinflow.capi.contexts import Context
    from thinflow.distribution.parallel import ParallelDevice

PARALLEL_OPS = frozenset({"TPUReplicatedInput", "TPUReplicatedOutput", "DeviceID"})
"""The names under which TensorFlow's parallel device packs, unpacks and numbers its components."""
_numbers = itertools.count(1)
_allocated: dict[int, list[str]] = {}


class PackedTensor(DeviceTensor):
    """Each op that uses it takes the part that is on the op's own device."""

    def __init__(self, parts: Sequence[EagerTensor]) -> None:
        is_spread = len({part.device for part in parts}) > 1
        name = full_name("/device:COMPOSITE:0") if is_spread else parts[0].device
        super().__init__(name, parts[0].dtype)
        self.parts = parts

    @property
    def shape(self) -> TensorShape:
        return self.parts[0].shape

    @property
    def handle_data(self) -> Handle | None:
        return self.parts[0].handle_data

    def _fetch(self) -> np.ndarray:
        raise InvalidArgumentError.of("A packed tensor has a value for each of its devices.")

    def position(self, device: str) -> int:
        """Which part is on the device."""
        found, devices = inventory.find_device(device), [part.device for part in self.parts]
        if found is None or found.name not in devices or (not device and len(set(devices)) > 1):
            raise InvalidArgumentError.of(
                f"An op that takes a packed tensor has to be on one of {devices}, not {device!r}."
            )
        return devices.index(found.name)


def pack(context: Context, handles: Any, count: Any) -> EagerTensor:
    """`TFE_CreatePackedTensorHandle`. A custom device does its own packing."""
    parts = [objects.object_at(handles[number]) for number in range(count[0])]
    if not parts:
        raise InvalidArgumentError.of("A packed tensor needs at least one part.")
    for part in parts:
        if isinstance(part, CustomTensor):
            device = part.owner.implementation
            if not hasattr(device, "pack"):
                raise UnimplementedError.of(f"{part.device} cannot pack tensors.")
            return device.pack(parts)
    if len({(part.dtype, tuple(part.shape)) for part in parts}) > 1:
        raise InvalidArgumentError.of("The parts of a packed tensor need one dtype and one shape.")
    return PackedTensor(parts)


def unpacked_call(
    library: Library, name: str, inputs: Sequence[EagerTensor], device: str
) -> tuple[str, list[EagerTensor]]:
    """The op or function to run in place of one with packed inputs, and its inputs.

    A function gets an argument for each part, and each of its nodes reads that of its device.
    """
    if name not in library.definitions:
        return name, [
            x.parts[x.position(device)] if isinstance(x, PackedTensor) else x for x in inputs
        ]
    original = library.definitions[name]
    arguments = dict(zip((x.name for x in original.signature.input_arg), inputs, strict=True))
    packed = {key: x for key, x in arguments.items() if isinstance(x, PackedTensor)}
    layout = [(key, device, *(part.device for part in x.parts)) for key, x in packed.items()]
    changed = protos.FunctionDef()
    changed.CopyFrom(original)
    changed.signature.name = f"{name}_unpacked_{hash(tuple(layout)) % 2**64:x}"
    if changed.signature.name not in library.definitions:
        for argument in original.signature.input_arg:
            for number in (
                range(len(packed[argument.name].parts)) if argument.name in packed else ()
            ):
                added = changed.signature.input_arg.add()
                added.CopyFrom(argument)
                added.name = f"{argument.name}_part_{number}"
        for node in changed.node_def:
            node.input[:] = [
                f"{key}_part_{packed[key].position(node.device or device)}"
                if key in packed
                else key
                for key in node.input
            ]
        library.add(changed)
    firsts = [x.parts[0] if isinstance(x, PackedTensor) else x for x in inputs]
    return changed.signature.name, [*firsts, *(part for x in packed.values() for part in x.parts)]


def allocate_parallel_device(name: str, components: list[str], device: Any, info: Any) -> None:
    """Fills in what `TFE_RegisterCustomDevice` takes. The device is made when it is registered."""
    _allocated[number := next(_numbers)] = components
    device[0], info[0] = {"version": 4}, ffi.cast("void*", number)


def allocated_parallel_device(methods: Any, name: str, info: Any) -> ParallelDevice | None:
    """The parallel device that `methods` and `info` stand for, if they stand for one."""
    components = None if methods.execute else _allocated.pop(int(ffi.cast("uintptr_t", info)), None)
    if components is None:
        return None
    from thinflow.distribution.parallel import ParallelDevice

    return ParallelDevice(components, name)


def run_parallel_op(
    context: Context, name: str, device: str, inputs: Sequence[EagerTensor]
) -> list[EagerTensor]:
    """Runs one of `PARALLEL_OPS`."""
    parallel = context.devices.get(full_name(device or (inputs[0].device if inputs else "")))
    if parallel is None or not hasattr(parallel, "components"):
        raise InvalidArgumentError.of(f"{name} runs only on a parallel device.")
    with building(None):
        if name == "TPUReplicatedInput":
            return [parallel.pack(inputs)]
        if name == "DeviceID":
            numbers = (np.array(number, np.int32) for number in range(len(parallel.components)))
            return [parallel.pack([EagerTensor(each, dtypes.int32) for each in numbers])]
        return parallel.unpack(*inputs)
