"""`TF_OpKernelContext`: one call of a C kernel, on the CPU or on the device of a plug-in."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from thinflow.capi import handles
from thinflow.capi import native_side as c
from thinflow.capi.native_side import lib
from thinflow.capi.plugins import pjrt_buffers, tensors
from thinflow.core import dtypes, errors
from thinflow.core.device_names import DeviceSpec
from thinflow.core.dtypes import DType
from thinflow.core.locks import new_condition
from thinflow.core.resources import Cell
from thinflow.core.tensor import EagerTensor
from thinflow.core.version import GRAPH_DEF_VERSION
from thinflow.ops.state.variables import cell_of

if TYPE_CHECKING:
    from thinflow.capi.kernels import Instance

_steps = itertools.count(1)
_deferring = new_condition()


class MayFail:
    """Keeps the first error that a kernel reports."""

    error: errors.OpError | None = None

    def fail(self, status: int) -> None:
        self.error = self.error or c.error_in(status)


def _shared(tensor: int) -> int:
    """Another `TF_Tensor` on the same memory."""
    made = lib.thinflow_allocate(dtypes.uint8.as_datatype_enum, [0], 1)
    lib.thinflow_share(tensor, made)
    return made


def _at(items: Sequence[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise errors.OutOfRangeError.of(f"The op has no {what} {index}.")
    return items[index]


class KernelCall(MayFail):
    """Its methods that give a `TF_Tensor` give a new one, which the kernel deletes."""

    frame, container, graph_version = 0, "localhost", GRAPH_DEF_VERSION

    def __init__(self, instance: Instance, inputs: Sequence[EagerTensor]) -> None:
        self.instance, self.inputs, self.step = instance, inputs, next(_steps)
        self._stream = instance.stream
        self.device_name = self._stream.name if self._stream else instance.kernel.first_device
        self.dtypes = [dtype for _, dtype in instance.outputs]
        self.outputs = [0] * len(self.dtypes)
        """`TF_Tensor`s of its own, since the kernel fills them after it has set them."""
        self._variables: dict[Cell, int] = {}
        """The `TF_Tensor` of each variable that the kernel may have written."""
        self._deferred = 0

    def run(self) -> list[EagerTensor]:
        held: list[object] = [x._value[()] for x in self.inputs if x.dtype is dtypes.resource]
        with contextlib.ExitStack() as locks:
            for cell in sorted((each for each in held if isinstance(each, Cell)), key=id):
                locks.enter_context(cell.lock)
            with pjrt_buffers.during(self):
                self.instance.kernel.start(self.instance.data, self)
                if self._deferred:
                    with _deferring:
                        _deferring.wait_for(lambda: not self._deferred)
            for cell, written in self._variables.items():
                tensors.assign(cell, tensors.take(written))
        results = [tensors.take(each) if each else None for each in self.outputs]
        if self.error:
            raise self.error
        return [self._checked(*pair) for pair in enumerate(results)]

    def written(self) -> list[int]:
        """The `TF_Tensor`s that the call leaves behind, as outputs or in variables."""
        return [each for each in (*self.outputs, *self._variables.values()) if each]

    def _checked(self, index: int, result: EagerTensor | None) -> EagerTensor:
        if result is None or result.dtype is not self.dtypes[index]:
            name, dtype = self.instance.op.name, self.dtypes[index].name
            raise errors.InternalError.of(f"{name} gave no {dtype} tensor as output {index}.")
        return result

    def defer(self) -> None:
        with _deferring:
            self._deferred += 1

    def end_deferred(self) -> None:
        with _deferring:
            self._deferred -= 1
            _deferring.notify_all()

    def stream(self) -> Any:
        if self._stream is None:
            raise errors.FailedPreconditionError.of("A kernel for the CPU has no stream.")
        return self._stream.handle

    def device_number(self) -> int:
        return DeviceSpec.from_string(self.device_name).device_index or 0

    def _is_on_host(self, name: str, dtype: DType) -> bool:
        is_named = name in self.instance.kernel.host_memory
        return is_named or self._stream is None or not tensors.fits_a_device(dtype)

    def is_host_input(self, index: int) -> bool:
        return self._is_on_host(*_at(self.instance.inputs, index, "input"))

    def is_host_output(self, index: int) -> bool:
        return self._is_on_host(*_at(self.instance.outputs, index, "output"))

    def input_name(self, index: int) -> str:
        return _at(self.instance.inputs, index, "input")[0]

    def input_dtype(self, index: int) -> DType:
        return _at(self.inputs, index, "input").dtype

    def is_reference(self, index: int) -> bool:
        """An op that takes a reference variable gets its value."""
        _at(self.inputs, index, "input")
        return False

    def _range(self, name: str) -> range:
        start = 0
        for argument in self.instance.op.inputs:
            count = argument.count(self.instance.bound)
            if argument.name == name:
                return range(start, start + count)
            start += count
        raise errors.InvalidArgumentError.of(f"{self.instance.op.name} has no input {name!r}.")

    def fill_range(self, name: str, wanted: Any) -> None:
        code, message = errors.OK, ""
        try:
            wanted.start, wanted.stop = (found := self._range(name)).start, found.stop
        except errors.OpError as error:
            code, message = error.error_code, error.message
        lib.TF_SetStatus(wanted.status, code, c.as_bytes(message))

    def lend_input(self, index: int) -> int:
        if self.is_host_input(index) or self._stream is None:
            return c.new_tensor(self.inputs[index])
        return tensors.new_view(tensors.stored_on(self._stream, self.inputs[index]))

    def lend_named_input(self, name: str) -> int:
        if len(found := self._range(name)) != 1:
            raise errors.InvalidArgumentError.of(f"The input {name!r} is a list.")
        return self.lend_input(found[0])

    def _allocate(self, dtype: DType, dims: list[int], on_host: bool) -> int:
        if on_host or self._stream is None or not tensors.fits_a_device(dtype):
            return handles.allocate(self, dtype, dims)
        return tensors.new_empty(self._stream, dtype, dims)

    def allocate_temporary(self, dtype: DType, dims: list[int], placement: Any) -> int:
        return self._allocate(dtype, dims, bool(placement and placement.on_host))

    def set_output(self, index: int, tensor: int) -> None:
        if not tensor:
            raise errors.InvalidArgumentError.of("A TF_Tensor is NULL.")
        lib.TF_DeleteTensor(_at(self.outputs, index, "output"))
        self.outputs[index] = _shared(tensor)

    def lend_output(self, index: int) -> int:
        return _shared(found) if (found := _at(self.outputs, index, "output")) else 0

    def allocate_output(self, index: int, dtype: DType | None, dims: list[int], size: int) -> int:
        """As in TensorFlow, the op's signature decides the dtype, and the shape the size."""
        on_host = self.is_host_output(index)
        self.set_output(index, tensor := self._allocate(self.dtypes[index], dims, on_host))
        return tensor

    def forward_or_allocate(self, candidates: Any, index: int, dims: list[int]) -> tuple[int, int]:
        """No input is ever written to."""
        return self.allocate_output(index, None, dims, 0), -1

    # The variables among the inputs are locked for the whole call, and copied here if they are
    # shared. So the kernel's own wishes for locks and its function for copying are not needed.

    def lock_holder(self, *_: object) -> KernelCall:
        return self

    def _cell(self, index: int) -> Cell:
        return cell_of(_at(self.inputs, index, "input")._value)

    def lend_variable(self, index: int, *_: object) -> int:
        """The variable's value, which the kernel may change in place."""
        cell = self._cell(index)
        if cell not in self._variables:
            if self._stream is None:
                own = c.new_tensor(EagerTensor(cell.read().copy(), cell.dtype))
            else:
                value = tensors.variable_on(self._stream, cell)
                is_shared = len(value.memory.values) > 1
                own = tensors.new_view(self._stream.duplicate(value) if is_shared else value)
            self._variables[cell] = own
        return _shared(self._variables[cell])

    def renew_variable(self, index: int) -> None:
        """Gives the variable new memory of the same shape, which the kernel has to fill."""
        cell = self._cell(index)
        dims = list(cell.read().shape if cell.value_shape is None else cell.value_shape)
        lib.TF_DeleteTensor(self._variables.pop(cell, 0))
        self._variables[cell] = self._allocate(cell.dtype, dims, False)

    def assign_variable(self, index: int, value: int, validate_shape: bool, _copy: object) -> None:
        cell, given = self._cell(index), _at(self.inputs, value, "input")
        if validate_shape and cell.value_shape is not None:
            _require_shape(cell, given)
        tensors.assign(cell, given)

    def update_variable(self, index: int, value: int, kind: int, *rest: Any) -> None:
        """As in TensorFlow, the plug-in's function deletes the two tensors that it is given."""
        if (cell := self._cell(index)).value_shape is not None:
            _require_shape(cell, _at(self.inputs, value, "input"))
        rest[-1](id(self), self.lend_variable(index), self.lend_input(value), kind)


def _require_shape(cell: Cell, given: EagerTensor) -> None:
    if tuple(given.shape) != cell.value_shape:
        raise errors.InvalidArgumentError.of(
            f"Variable {cell.name} has the shape {cell.value_shape}, but got {given.shape}."
        )
