"""Lowers `While`. Where counters decide how often it runs, that sizes lists and drops checks.

A loop whose lists have no small bound runs in laps. Each lap goes on until the loop ends or a list
is full, and the next one starts with more room.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, Shape
from thinflow.compiler.ir import NeedsValue, NotLowerable, Value
from thinflow.compiler.prim import control
from thinflow.core import dtypes
from thinflow.core.graph import FuncGraph
from thinflow.core.opdef import Attrs
from thinflow.runtime.flatten import FlatGraph
from thinflow.runtime.lowering import costs
from thinflow.runtime.lowering.bounds import Bounds, TurnBounds, joined
from thinflow.runtime.lowering.branches import truth
from thinflow.runtime.lowering.dense_lists import DenseList, Room
from thinflow.runtime.lowering.stand_ins import Lowering

if TYPE_CHECKING:
    from thinflow.runtime.lowering.translation import Translator

_SIGNS = {"AddV2": 1, "Add": 1, "Sub": -1}
# For a loop that may end early: the bytes of a list that grows, and of one that has its length.
_MOST_ROOM, _MOST_RESERVED = 4 << 20, 64 << 20
# For a loop that may not run at all: the work that is done before it.
_MOST_HOISTED = 1 << 24


class NeedsLaps(NotLowerable):
    """The host has to start the loop, and to give it more room when it asks."""


@dataclass
class Trips:
    most: Dim | None = None
    exact: bool = False
    """Whether the loop runs exactly `most` times."""
    needed: list[Value] = field(default_factory=list)
    """Values that would give `most`, if they were known."""


def lower_while(translator: Translator, attrs: Attrs, inputs: list[Lowering]) -> list[Lowering]:
    going = truth(translator.call(attrs["cond"], inputs)[0])
    if going.array is not None and not going.array:
        return inputs
    start = translator.builder.count + 1
    loop = _settled(translator, attrs, inputs, going, None)
    results = loop.finish()[:-1]
    if going.array is None and translator.builder.has_host:
        values = costs.computed_since(start, [loop.scope])
        if costs.work_outside(values, loop.scope) > _MOST_HOISTED:
            raise NeedsLaps("a large loop is compiled apart, so that it is free when not entered")
    return results


def lower_lap(translator: Translator, attrs: Attrs, inputs: list[Lowering]) -> list[Lowering]:
    """For a loop whose condition holds. The last input is how many items its lists may gain.

    The last result is whether the condition still holds.
    """
    *variables, added = inputs
    assert isinstance(added, Value)
    going = prim.constant(True, dtypes.bool)
    return _settled(translator, attrs, variables, going, prim.ints(added)).finish()


def _settled(
    translator: Translator, attrs: Attrs, inputs: list[Lowering], going: Value, lap: Dim | None
) -> _Loop:
    """Lowers the body, and again if lists turn out to change in more ways than it seemed."""
    body = translator.flat(attrs["body"])
    makers = {step.outputs.start: step.node for step in body.steps if step.outputs}
    resized, growing = set(), set()
    for n, items in enumerate(inputs):
        maker = makers.get(body.outputs[n])
        if isinstance(items, DenseList) and maker is not None:
            extends = maker.attrs.get("resize_if_index_out_of_bounds") and items.capacity == 0
            growing |= {n} if extends or maker.type == "TensorListPushBack" else set()
        if isinstance(items, DenseList) and body.outputs[n] != n and items.length.array is None:
            resized.add(n)
    while True:
        loop = _Loop(translator, attrs, inputs, going, resized | growing, growing, lap)
        more_resized, more_growing = loop.lower_body()
        if more_resized <= resized | growing and more_growing <= growing:
            return loop
        resized, growing = resized | more_resized, growing | more_growing


def _steps_of_counters(body: FlatGraph, inputs: list[Lowering]) -> dict[int, int]:
    """For each integer variable to which the body adds a constant, that constant."""
    makers = {step.outputs.start: step for step in body.steps if step.outputs}
    found = {}
    for number, output in enumerate(body.outputs):
        step, start = makers.get(output), inputs[number]
        if step is None or step.node.type not in _SIGNS or step.inputs[0] != number:
            continue
        other, amount = step.inputs[1], None
        if other in makers and makers[other].node.type == "Const":
            amount = makers[other].node.attrs["value"]
        elif other < body.arity and body.outputs[other] == other:
            amount = getattr(inputs[other], "array", None)
        if not (isinstance(start, Value) and start.dtype in dtypes.INDICES and not start.ndim):
            continue
        if amount is not None and not amount.ndim and not amount.dtype.hasobject and amount:
            found[number] = int(amount) * _SIGNS[step.node.type]
    return found


class _Loop:
    """One attempt at a loop. The length of each `resized` list is a loop variable."""

    def __init__(
        self,
        translator: Translator,
        attrs: Attrs,
        inputs: list[Lowering],
        going: Value,
        resized: set[int],
        growing: set[int],
        lap: Dim | None,
    ) -> None:
        self.translator, self.builder = translator, translator.builder
        self.condition, self.body = attrs["cond"], attrs["body"]
        self.inputs, self.growing, self.lap = inputs, growing, lap
        outputs = translator.flat(self.body).outputs
        self.changing = [n for n in range(len(inputs)) if outputs[n] != n]
        self.outer, self.scope = self.builder.scope, control.new_scope()
        self.initial: dict[Value, Value] = {}
        self.following: dict[Value, Value] = {}
        self.going = self._carry(going)
        self.wanted = self.going if lap is None else self._carry(going)
        """Whether the condition holds, which a lap goes by only while its lists have room."""
        self.arguments = list(inputs)
        for n in self.changing:
            if isinstance(value := inputs[n], Value):
                self.arguments[n] = self._carry(value)
            elif isinstance(value, DenseList) and n in resized:
                self.arguments[n] = value.changed(length=self._carry(value.length))
        self.trips = Trips()
        self.results: list[Lowering] = []

    def _carry(self, initial: Value) -> Value:
        parameter = self.builder.parameter(initial.shape, initial.dtype, self.scope)
        self.initial[parameter] = initial
        return parameter

    def _count_trips(self) -> None:
        """Reads limits off the condition: a conjunction, some of it comparisons with counters."""
        trips, mark = self.trips, self.translator.mark()
        steps = _steps_of_counters(self.translator.flat(self.body), self.inputs)
        counters = {x: steps[n] for n in steps if isinstance(x := self.arguments[n], Value)}
        tests = [truth(self.translator.call(self.condition, self.arguments)[0])]
        self.translator.undo(mark)
        trips.exact = True
        while tests:
            test = tests.pop()
            if test.op == "and":
                tests += test.args
                continue
            count = self._trips_allowed(test, counters) if test.op in ("lt", "le") else None
            trips.exact = trips.exact and count is not None
            if count is not None:
                trips.most = count if trips.most is None else min(trips.most, count)
        if trips.most is not None:
            for counter, step in counters.items():
                if self.initial[counter].array is not None:
                    first = prim.ints(self.initial[counter])
                    last = first + (trips.most - 1) * step
                    self.translator.ranges[counter] = (first, last) if step > 0 else (last, first)

    def _trips_allowed(self, test: Value, counters: dict[Value, int]) -> Dim | None:
        for sign, (counter, limit) in ((1, test.args), (-1, test.args[::-1])):
            if sign * counters.get(counter, 0) > 0 and limit.scope.depth < self.scope.depth:
                ends, step = (self.initial[counter], limit), abs(counters[counter])
                if any(end.array is None for end in ends):
                    self.trips.needed += [end for end in ends if end.array is None]
                    return None
                distance = sign * (prim.ints(limit) - prim.ints(ends[0])) + (test.op == "le")
                return max((distance + step - 1) // step, 0)
        return None

    def _added(self) -> Dim:
        """How many items a list may gain."""
        if self.lap is not None:
            return self.lap
        if self.trips.most is not None:
            return self.trips.most
        if self.trips.needed:
            raise NeedsValue(self.trips.needed[0])
        raise NeedsLaps("a list grows in a loop that has no limit")

    def _enter_list(self, number: int, items: DenseList, padded: bool) -> DenseList:
        grows = number in self.growing
        added, room = self._added() if grows else 0, Room()

        def make_buffer(shape: Shape) -> Value:
            size = math.prod(shape[1:]) * items.dtype.size
            if self.lap is None and not self.trips.exact and grows and added * size > _MOST_ROOM:
                raise NeedsLaps("a list grows in a loop that may end long before its limit")
            unset = items.buffer is None and not self.trips.exact and not self.trips.needed
            if unset and items.capacity * size > _MOST_RESERVED:
                raise NotLowerable("a loop may set only a few items of a large list")
            if items.capacity == 0 and not padded:
                return self._carry(control.undefined(shape, items.dtype, self.outer))
            margins = [(0, added), *[(0, 0)] * (len(shape) - 1)]
            return self._carry(prim.pad(items.items(shape[1:]), margins))

        argument = self.arguments[number]
        assert isinstance(argument, DenseList)
        inside = argument.changed(
            capacity=items.capacity + added,
            buffer=None,
            make_buffer=make_buffer,
            room=room,
            padded=items.padded and padded,
        )
        if items.buffer is not None:
            inside.items(items.buffer.shape[1:])
        return inside

    def _lists(self) -> dict[int, DenseList]:
        return {n: x for n in self.changing if isinstance(x := self.arguments[n], DenseList)}

    def lower_body(self) -> tuple[set[int], set[int]]:
        """Gives the lists that changed their length, and those that may have grown."""
        translator = self.translator
        written = translator.written_by([self.condition, self.body], self.inputs)
        with translator.inside(self.scope, written):
            if self.lap is None:
                self._count_trips()
            padded = _may_skip_items(self.body)
            for n in self._lists():
                self.arguments[n] = self._enter_list(n, self.inputs[n], padded)  # type: ignore[arg-type]
            self.results = translator.call(self.body, self.arguments)
            self.following[self.wanted] = truth(translator.call(self.condition, self.results)[0])
        resized, growing = set(), set()
        for n in self.changing:
            before, after = self.arguments[n], self.results[n]
            if isinstance(before, DenseList) and isinstance(after, DenseList):
                if after.dtype is not before.dtype or after.capacity != before.capacity:
                    raise NotLowerable("a loop replaces a list with one of another capacity")
                resized |= {n} if after.length is not before.length else set()
                growing |= {n} if before.room and before.room.lengths else set()
            elif before is not after and not (
                isinstance(before, Value) and isinstance(after, Value)
            ):
                raise NotLowerable("a loop variable is a resource or a string")
        return resized, growing

    def _make_room(self) -> None:
        """Shows that the lists never outgrow their buffers, or ends a lap before they do."""
        bounds_of = TurnBounds(self.scope)
        wanted = [
            (items, joined(map(bounds_of, items.room.lengths)))
            for items in self._lists().values()
            if items.room and items.room.lengths
        ]
        if self.lap is None:
            if not all(self._always_fits(items, bounds, bounds_of) for items, bounds in wanted):
                raise NeedsLaps("a list may grow by more than one item in a turn")
            return
        for values in (self.initial, self.following):
            going = values[self.wanted]
            for items, bounds in wanted:
                for base, offset in bounds.items():
                    start = (
                        prim.constant(0, dtypes.int64) if base is None else values.get(base, base)
                    )
                    most = prim.constant(items.capacity - offset, dtypes.int64)
                    going &= prim.convert(prim.reshape(start, ()), dtypes.int64) <= most
            values[self.going] = going

    def _always_fits(self, items: DenseList, bounds: Bounds, bounds_of: TurnBounds) -> bool:
        """By induction: no base starts above the list's first capacity or gains over 1 a turn."""
        first, seen, pending = items.capacity - self._added(), set(), list(bounds.items())
        while pending:
            base, offset = pending.pop()
            if offset > (1 if base is not None else first + 1):
                return False
            if base is None or base in seen:
                continue
            seen.add(base)
            start = self.initial.get(base)
            if start is None or not (
                base is items.length or (start.array is not None and prim.ints(start) <= first)
            ):
                return False
            pending += bounds_of(self.following[base]).items()
        return True

    def finish(self) -> list[Lowering]:
        """The loop's results, and then whether its condition still holds."""
        for n in self.changing:
            before, after = self.arguments[n], self.results[n]
            if isinstance(before, Value) and isinstance(after, Value):
                self.following[before] = after
            elif isinstance(before, DenseList) and isinstance(after, DenseList):
                if before.length in self.initial:
                    self.following[before.length] = after.length
                known = before.buffer if after.buffer is None else after.buffer
                if known is not None:
                    self.following[before.items(known.shape[1:])] = after.items(known.shape[1:])
        self._make_room()
        parameters = self.scope.parameters
        initial, following = (
            [table[p] for p in parameters] for table in (self.initial, self.following)
        )
        last = dict(zip(parameters, control.loop(self.scope, initial, following), strict=True))
        if self.trips.exact and self.trips.most is not None:
            self.scope.turns = self.trips.most if isinstance(self.trips.most, int) else None
            last.update(
                filter(None, map(functools.partial(self._counted, self.trips.most), parameters))
            )
        results = [last.get(x, x) if isinstance(x, Value) else x for x in self.arguments]
        for n, items in self._lists().items():
            after = self.results[n]
            results[n] = items.changed(
                buffer=None if items.buffer is None else last[items.buffer],
                length=last.get(items.length, items.length),
                make_buffer=None,
                room=getattr(self.inputs[n], "room", None),
                padded=items.padded and isinstance(after, DenseList) and after.padded,
            )
        return [*results, last[self.wanted]]

    def _counted(self, trips: Dim, parameter: Value) -> tuple[Value, Value] | None:
        """The last value of a counter, which shapes after the loop may then depend on."""
        after = self.following[parameter]
        if after is parameter:
            return parameter, self.initial[parameter]
        if after.op not in ("add", "sub") or after.args[0] is not parameter:
            return None
        if parameter.dtype not in dtypes.INDICES or after.args[1].array is None:
            return None
        distance = after.args[1] * prim.constant(trips, parameter.dtype)
        return parameter, (prim.add if after.op == "add" else prim.sub)(
            self.initial[parameter], distance
        )


def _may_skip_items(body: FuncGraph) -> bool:
    """Whether it may extend a list past items that it never sets, and drops no item."""
    nodes, pending = [], [body]
    while pending:
        nodes += (found := pending.pop().nodes)
        pending += [graph for node in found for graph in node.functions]
    extends = any(node.attrs.get("resize_if_index_out_of_bounds") for node in nodes)
    return extends and all(node.type != "TensorListPopBack" for node in nodes)
