"""A device of a C plug-in. An op runs there if it has a kernel for it, and else on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from thinflow.capi import kernels
from thinflow.capi.plugins import tensors
from thinflow.capi.plugins.streams import Stream
from thinflow.capi.plugins.tensors import PluginTensor
from thinflow.core.device_names import DeviceSpec
from thinflow.core.dispatch import explain_failure, run_eagerly
from thinflow.core.errors import InvalidArgumentError, OpError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.tensor import EagerTensor
from thinflow.ops.control.basics import PASSES_THROUGH
from thinflow.ops.control.functional import CALLS, CASES, IFS, WHILES, chosen_branch, run_loop
from thinflow.ops.state.variables import cell_of
from thinflow.runtime.backends.cpu import CPU
from thinflow.runtime.devices.base import HOST, Call, Device, LabelledTensor, Policy, on_host
from thinflow.runtime.flatten import flatten
from thinflow.runtime.interpreter import located, run_node
from thinflow.runtime.optimizers import optimized
from thinflow.runtime.staging.executable import runner_of
from thinflow.runtime.staging.facts import Runner

Tensors = Sequence[EagerTensor]
_RESHAPES = frozenset({"ExpandDims", "Reshape", "Squeeze"})
_MEASURES = frozenset({"Rank", "Shape", "ShapeN", "Size"})
_WITHOUT_KERNEL = {"AssignVariableOp", "Const", "Placeholder", "ReadVariableOp", *_RESHAPES}


class PluginDevice(Device):
    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.name)
        self.stream = stream

    def execute(self, call: Call) -> list[EagerTensor]:
        if call.op in CALLS:
            return self._call(call.attrs["f"], call.inputs)
        if call.op.name == "VarHandleOp":
            return [LabelledTensor(self.name, x._value, x.dtype) for x in HOST.execute(call)]
        results = self._run_here(call.op, call.attrs, call.inputs)
        if results is None and call.scope and not Policy.soft and not call.op.has_functions:
            raise InvalidArgumentError.of(
                f"{call.op.name} has no kernel for {self.name}. Place it on the CPU, or call "
                "tf.config.set_soft_device_placement(True)."
            )
        return HOST.execute(call) if results is None else results

    def _run_here(self, op: OpDef, attrs: Attrs, inputs: Tensors) -> list[EagerTensor] | None:
        """The results, or `None` if the device cannot run the op."""
        if op in PASSES_THROUGH:
            return list(map(self.copy_to_device, inputs))
        if op.name == "ReadVariableOp" and tensors.fits_a_device(attrs["dtype"]):
            value = tensors.variable_on(self.stream, cell_of(inputs[0]._value, attrs["dtype"]))
            return [PluginTensor(value.shaped(value.shape))]
        if op.name == "AssignVariableOp" and not attrs["validate_shape"]:
            tensors.assign(cell_of(inputs[0]._value), self.copy_to_device(inputs[1]))
            return []
        if self not in attrs.executables:
            kernel = kernels.best_kernel(op.name, attrs, self.kind)
            if kernel is None:
                return self._without_data(op, attrs, inputs)
            attrs.executables[self] = kernels.Instance(op, attrs, kernel, self.stream)
        return attrs.executables[self].run(inputs)

    def _without_data(self, op: OpDef, attrs: Attrs, inputs: Tensors) -> list[EagerTensor] | None:
        """Ops that only read or change a shape need no kernel, and move nothing."""
        if op.name in _MEASURES:
            return run_eagerly(op, list(map(_stand_in, inputs)), attrs)
        if op.name not in _RESHAPES or not isinstance(inputs[0], PluginTensor):
            return None
        given = [_stand_in(inputs[0]), *map(on_host, inputs[1:])]
        try:
            (shaped,) = op.run_kernel([each._value for each in given], attrs)
        except (ValueError, IndexError) as error:
            raise explain_failure(op, given, attrs, error) from None
        return [PluginTensor(inputs[0].stored.shaped(shaped.shape))]

    def _call(self, graph: FuncGraph, inputs: Tensors) -> list[EagerTensor]:
        if self not in graph.executables:
            graph.executables[self] = self._runner(graph)
        return graph.executables[self](inputs)  # type: ignore[return-value]

    def _has_kernel_in(self, graph: FuncGraph) -> bool:
        return any(
            any(map(self._has_kernel_in, node.functions))
            or (self._may_run(node) and kernels.best_kernel(node.type, node.attrs, self.kind))
            for node in graph.nodes
        )

    def _may_run(self, node: Operation) -> bool:
        return DeviceSpec.from_string(node.device).device_type in (None, self.kind)

    def _place(self, node: Operation) -> str:
        """The device on which a node runs, as an optimizer is told."""
        op = node.op_def
        needs_no_kernel = op in PASSES_THROUGH or op.has_functions or op.name in _WITHOUT_KERNEL
        is_here = needs_no_kernel or kernels.best_kernel(node.type, node.attrs, self.kind)
        return self.name if is_here and self._may_run(node) else HOST.name

    def _runner(self, graph: FuncGraph) -> Callable[[Tensors], list[EagerTensor]]:
        """A function runs op by op, unless the device has nothing to offer it."""
        rewritten = optimized(graph, self.kind, self._place)
        if not self._has_kernel_in(rewritten):
            return functools.partial(_run_compiled, graph, runner_of(rewritten, CPU))
        flat = flatten(rewritten)
        last_use = {number: step for step in flat.steps for number in step.inputs}
        for number in flat.outputs:
            last_use.pop(number, None)
        allowed = [self._may_run(step.node) for step in flat.steps]

        def run(inputs: Tensors) -> list[EagerTensor]:
            registers = dict(enumerate(inputs))
            for step, is_allowed in zip(flat.steps, allowed, strict=True):
                results = self._run_node(step.node, [registers[n] for n in step.inputs], is_allowed)
                registers.update(zip(step.outputs, results, strict=True))
                for number in step.inputs:
                    if last_use.get(number) is step:
                        registers.pop(number, None)
            return [registers[number] for number in flat.outputs]

        return run

    def _run_node(self, node: Operation, inputs: Tensors, is_allowed: bool) -> Tensors:
        op, attrs = node.op_def, node.attrs
        if op in IFS or op in CASES:
            return self._call(chosen_branch(inputs[0]._value, attrs), inputs[1:])
        if op in WHILES:
            turn = functools.partial(self._call, attrs["body"])
            return run_loop(lambda now: self._call(attrs["cond"], now)[0]._value, turn, [*inputs])
        try:
            results = self._run_here(op, attrs, inputs) if is_allowed else None
            if results is None and op.runnable and op.state is None and not op.has_functions:
                results = run_eagerly(op, list(map(on_host, inputs)), attrs)
        except OpError as error:
            raise located(error, node) from None
        if results is None:  # The node itself keeps the state of its op.
            arrays = run_node(node, [each._value for each in inputs])
            results = list(map(EagerTensor, arrays, attrs.output_dtypes))
        return results

    def copy_to_device(self, tensor: EagerTensor) -> EagerTensor:
        if not tensors.fits_a_device(tensor.dtype):
            return tensor
        return PluginTensor(tensors.stored_on(self.stream, tensor))

    def drain(self) -> None:
        self.stream.wait()

    def memory_info(self) -> dict[str, int]:
        return {"current": self.stream.bytes_in_use, "peak": self.stream.peak_bytes}

    def reset_peak_memory(self) -> None:
        self.stream.peak_bytes = self.stream.bytes_in_use


def _stand_in(tensor: EagerTensor) -> EagerTensor:
    """A tensor of the same shape that takes no memory."""
    if not isinstance(tensor, PluginTensor):
        return on_host(tensor)
    zero = np.zeros((), tensor.dtype.numpy)
    return EagerTensor(np.broadcast_to(zero, tensor.stored.shape), tensor.dtype)


def _run_compiled(graph: FuncGraph, run: Runner, inputs: Tensors) -> list[EagerTensor]:
    arrays = map(CPU.to_host, run([each._value for each in inputs]))
    return [EagerTensor(x, y.dtype.base_dtype) for x, y in zip(arrays, graph.outputs, strict=True)]
