"""Lowers the steps of a stage for one kind of call."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from thinflow.compiler import ir, prim
from thinflow.compiler.extents import Dim, Shape, hint
from thinflow.compiler.ir import Builder, NeedsValue, NotLowerable, Value
from thinflow.core import dtypes
from thinflow.core.resources import Cell
from thinflow.ops.state.tensor_list import TensorList
from thinflow.runtime.flatten import Step
from thinflow.runtime.lowering.dense_lists import DenseList
from thinflow.runtime.lowering.descriptions import (
    Constant,
    InputDescription,
    Lowerings,
    PinsNeeded,
    Refusal,
)
from thinflow.runtime.lowering.loops import NeedsLaps, lower_lap
from thinflow.runtime.lowering.stand_ins import Lowering, Opaque, VariableState
from thinflow.runtime.lowering.translation import BadOperands, Translator, is_part


@dataclass(frozen=True)
class Lowered:
    """The steps of a stage as primitives, and those that are left for later."""

    builder: Builder
    registers: Mapping[int, Lowering]
    tensors: Mapping[Value, int]
    """The register of each parameter that is a tensor or the items of a list."""
    variables: Sequence[VariableState]
    replaced: Sequence[VariableState]
    """Those that get a value of another shape, or their first one, once the call is over."""
    deferred: Sequence[Step]
    refused: Mapping[Step, Refusal]
    guard_owners: Sequence[Step]
    """The step that caused each of the builder's first guards."""
    has_bad_operands: bool


class Specializer:
    """Lowers what it can, in program order. A step that `withheld` names goes to the host."""

    def __init__(
        self,
        builder: Builder,
        lowering_of: Lowerings,
        given: Mapping[int, InputDescription],
        constants: Mapping[int, Constant],
        withheld: Mapping[Step, Refusal],
    ) -> None:
        self._builder, self._translator = builder, Translator(builder, lowering_of)
        self._given, self._constants, self._withheld = given, constants, withheld
        self._registers: dict[int, Lowering] = {}
        self._refused: dict[Step, Refusal] = {}
        self._tensors: dict[Value, int] = {}
        self._variables: dict[Cell, VariableState] = {}
        self._written: set[Cell | None] = set()
        self._pins: dict[int, set[Step]] = {}
        self._large_reads: dict[int, Step] = {}
        self._has_bad_operands = False

    def lower(self, steps: Sequence[Step]) -> Lowered | PinsNeeded:
        written = self._translator.writes_of(steps).registers
        self._written = {self._given[n].cell for n in written if n in self._given}
        deferred: set[Step] = set()
        owners: list[Step] = []
        blocked: set[int] = set()
        effect_blocked = False
        unused_reads: dict[int, Step] = {}
        for step in steps:
            ready = not (effect_blocked or (deferred and step.waits_for_all))
            if ready and blocked.isdisjoint(step.inputs) and self._try(step):
                for number in list(unused_reads) if step.may_write_variables else step.inputs:
                    unused_reads.pop(number, None)
                if step.outputs.start in self._large_reads:
                    unused_reads[step.outputs.start] = step
                blocked.update(n for n in step.outputs if is_part(self._registers[n]))
            else:
                deferred.add(step)
                blocked.update(step.outputs)
                effect_blocked |= step.has_effects
            owners += [step] * (len(self._builder.guards) - len(owners))
        if self._pins:
            return PinsNeeded(self._pins, list(self._builder.guards))
        # A value that is handed on keeps its variable from being updated in place meanwhile.
        used_later = {number for step in deferred for number in step.inputs}
        deferred.update(step for number, step in unused_reads.items() if number in used_later)
        translator = self._translator
        return Lowered(
            self._builder,
            self._registers,
            self._tensors,
            [*self._variables.values(), *translator.hidden.values()],
            list(dict.fromkeys(translator.ledger.replaced)),
            [step for step in steps if step in deferred],
            self._refused,
            owners,
            self._has_bad_operands,
        )

    def _try(self, step: Step) -> bool:
        translator, mark = self._translator, self._translator.mark()
        if step in self._withheld:
            self._refused[step] = self._withheld[step]
            return False
        if mark.replaced and step.has_effects and step.node.functions:
            return False
        inputs = [self._value(number) for number in step.inputs]
        try:
            if step.is_lap:
                self._builder.origin = step.node
                results = lower_lap(translator, step.node.attrs, inputs)
            else:
                results = translator.lower(step.node, inputs)
        except NeedsValue as need:
            for register in (pins := self._pins_for(need.value)):
                self._pins.setdefault(register, set()).add(step)
            at_hand = self._given, self._constants, self._large_reads
            if not pins and all(any(n in each for each in at_hand) for n in step.inputs):
                self._refused[step] = Refusal(str(need), in_laps=step.is_loop and not step.is_lap)
        except BadOperands as bad:
            own = bad.node is step.node
            self._has_bad_operands |= own
            mistake = bad.error if own and bad.by_lowering else None
            self._refused[step] = Refusal(str(bad), mistake=mistake)
        except NotLowerable as reason:
            in_laps = isinstance(reason, NeedsLaps) and step.is_loop and not step.is_lap
            self._refused[step] = Refusal(str(reason), in_laps)
        else:
            # Replacements happen after the call, so no check may come between them and its end.
            if not mark.replaced or translator.mark().effects == mark.effects:
                self._registers.update(zip(step.outputs, results, strict=True))
                if step.is_read and _is_large(results[0]):
                    self._large_reads[step.outputs.start] = step
                return True
        translator.undo(mark)
        return False

    def _pins_for(self, value: Value) -> set[int]:
        """The small inputs from which `value` follows, or nothing if it takes more than those."""
        pins, seen, pending = set(), set(), [value]
        while pending:
            item = pending.pop()
            if item in seen or item.array is not None:
                continue
            seen.add(item)
            if _is_large(item) or item.scope.depth > 1:
                return set()
            if item.op in ("parameter", "result"):
                direct = value is item or value.args == (item,)
                if item not in self._tensors or (item.dtype.is_floating and not direct):
                    return set()
                if self._given[self._tensors[item]].items is not None:
                    return set()
                pins.add(self._tensors[item])
            pending += item.args
        return pins

    def _value(self, register: int) -> Lowering:
        if register not in self._registers:
            self._registers[register] = self._enter(register)
        return self._registers[register]

    def _enter(self, register: int) -> Lowering:
        if register in self._constants:
            return ir.wrap(*self._constants[register])
        builder, given = self._builder, self._given[register]
        if (cell := given.cell) is not None:
            if cell not in self._variables:
                ledger, written = self._translator.ledger, cell in self._written
                self._variables[cell] = VariableState(ledger, cell, register, given.shape, written)
            return self._variables[cell]
        if given.content is not None:
            return prim.constant(given.content, given.dtype)
        if given.shape is None:
            return Opaque(register)
        if given.items is not None:
            return self._enter_list(register, given.items, given.shape)
        scope = builder.prologue if given.frozen else builder.main
        parameter = builder.parameter(given.shape, given.dtype, scope)
        self._tensors[parameter] = register
        return parameter

    def _enter_list(self, register: int, like: TensorList, shape: Shape) -> DenseList:
        count: Dim = shape[0]
        declared = None if like.element_shape.rank is None else tuple(like.element_shape)
        length = prim.constant(count, dtypes.int32)
        items = DenseList(like.dtype, declared, length, count, most=like.max_length)
        if like.rows is not None:
            items.buffer = self._builder.parameter(shape, like.dtype, self._builder.main)
            self._tensors[items.buffer] = register
        return items


def _is_large(value: Lowering) -> bool:
    return isinstance(value, Value) and math.prod(map(hint, value.shape)) > ir.FOLD_LIMIT
