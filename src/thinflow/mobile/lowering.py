"""Lowers a function, with its variables frozen, to the text that LiteRT's converter takes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinflow.compiler import ir
from thinflow.compiler.extents import Dim, symbol
from thinflow.compiler.ir import NeedsValue, NotLowerable, Origin, Value
from thinflow.compiler.litert.module import Unprintable, function_text
from thinflow.compiler.litert.rules import LiteBuilder
from thinflow.core import dtypes
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.resources import Cell
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.mobile import fused
from thinflow.mobile.packages import ConverterError
from thinflow.runtime.flatten import FlatGraph, prune
from thinflow.runtime.lowering.stand_ins import Described, Lowering, Opaque, VariableState
from thinflow.runtime.lowering.translation import Translator

# A model for a phone leaves out what only checks or reports.
_LEFT_OUT = frozenset({"Assert", "PrintV2", "NoOp"})
_HANDED_ON = frozenset({"CheckNumerics", "CheckNumericsV2", "Print"})
# The sizes that stand for open ones while lowering, and others for which the result has to hold.
# An image may have a least size, but a batch may not.
_BATCHES, _LENGTHS = (4, 2, 3, 65, 1000), (384, 385, 511, 4099)


class Signature(NamedTuple):
    """A function to convert, with a name for each of its parameters and outputs."""

    key: str
    graph: FuncGraph
    inputs: Sequence[str]
    outputs: Sequence[str]


def refusal(node: Origin, reason: object) -> ConverterError:
    what = node.describe() if isinstance(node, Operation) else "the model"
    return ConverterError(f"Cannot convert {what} to LiteRT: {reason}.")


class _Translator(Translator):
    def __init__(self) -> None:
        super().__init__(LiteBuilder())
        self.symbols: dict[str, Sequence[int]] = {}
        """Each open size, with samples of it."""
        self._checked = 0

    def flat(self, graph: FuncGraph) -> FlatGraph:
        flat = super().flat(graph)
        steps = [step for step in flat.steps if step.node.type not in _LEFT_OUT]
        flat.steps = prune(steps, flat.outputs)
        return flat

    def lower(self, node: Operation, inputs: list[Lowering]) -> list[Lowering]:
        op = node.op_def
        if node.type in _HANDED_ON:
            return inputs[:1]
        if op.state is not None or op.effects:
            raise refusal(node, "it changes state, and a converted model has none")
        try:
            results = self._fused(node, inputs) or super().lower(node, inputs)
        except NeedsValue:
            raise refusal(node, "a shape depends on the values of a tensor") from None
        except NotLowerable as reason:
            raise refusal(node, reason) from None
        self._check_open_sizes(node)
        return results

    def _fused(self, node: Operation, inputs: list[Lowering]) -> list[Lowering] | None:
        tensors = [x for x in inputs if isinstance(x, Value)]
        varies = any(x.scope.depth and x.array is None for x in tensors)
        usable = all(isinstance(x, Value | VariableState) for x in inputs)
        if node.type not in fused.RULES or not varies or not usable:
            return None
        self.builder.origin = node
        try:
            node.op_def.call_rule("shape", list(map(Described, inputs)), node.attrs)  # type: ignore[arg-type]
        except ValueError as error:
            raise refusal(node, error) from None
        found = fused.RULES[node.type](node.attrs, *inputs)
        return [found] if isinstance(found, Value) else found and list(found)  # type: ignore[return-value]

    def _check_open_sizes(self, node: Operation) -> None:
        """Raises if lowering has relied on the sizes that stand for the open ones."""
        guards = list(itertools.islice(self.builder.guards, self._checked, None))
        self._checked += len(guards)
        # An inequality of this kind only passes over a short cut for one size.
        for guard in (each for each in guards if "!=" not in each):
            for batch, length in itertools.product(_BATCHES, _LENGTHS):
                sizes = {k: batch if v is _BATCHES else length for k, v in self.symbols.items()}
                if not eval(guard, {}, sizes):
                    raise refusal(
                        node, "it needs a size that the input leaves open. Give a fixed one"
                    )

    def parameter(self, tensor: Tensor, name: str) -> Value:
        if tensor.shape.rank is None or tensor.dtype.name not in ir.NATIVE:
            raise ConverterError(
                f"The input {name!r} is {tensor.dtype.name} of shape {tensor.shape}, but an input "
                "of a converted model has to hold real numbers and to have a known rank."
            )
        shape: list[Dim] = []
        for axis, size in enumerate(tensor.shape):
            if size is None:
                samples = self.symbols[f"s{len(self.symbols)}"] = _LENGTHS if axis else _BATCHES
                shape.append(symbol(f"s{len(self.symbols) - 1}", samples[0]))
            else:
                shape.append(size)
        return self.builder.parameter(shape, tensor.dtype, self.builder.main)

    def frozen(self, tensor: Tensor, register: int) -> Lowering:
        if not isinstance(tensor, EagerTensor):
            raise ConverterError("A function cannot be converted while it uses an outer graph.")
        if tensor.dtype is not dtypes.resource:
            native = tensor.dtype.name in ir.NATIVE
            return ir.wrap(tensor._value, tensor.dtype) if native else Opaque(register)
        cell = tensor._value[()]
        if not isinstance(cell, Cell) or cell.value_shape is None:
            return Opaque(register)
        state = VariableState(self.ledger, cell, register, cell.value_shape, written=False)
        state.home = ir.wrap(cell.read(), cell.dtype)
        return state


def signature_text(signature: Signature, origins: list[Origin]) -> str:
    """The function as MLIR. The node behind each of its locations is added to `origins`."""
    translator, graph = _Translator(), signature.graph
    with translator.builder.active(), np.errstate(all="ignore"):
        parameters = list(map(translator.parameter, graph.parameters, signature.inputs))
        captured = map(translator.frozen, graph.external_captures, itertools.count(len(parameters)))
        results = translator.call(graph, [*parameters, *captured])
        values = []
        for name, result in zip(signature.outputs, results, strict=True):
            if not isinstance(result, Value) or result.dtype.name not in ir.NATIVE:
                raise ConverterError(f"The output {name!r} does not hold real numbers.")
            values.append(result)
        try:
            return function_text(translator.builder, parameters, values, origins)
        except Unprintable as error:
            raise refusal(error.origin, error) from None
