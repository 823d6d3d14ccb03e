"""Lowers `While`. Where counters decide how often it runs, that sizes lists and drops checks."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.extents import Dim, Shape
from thinflow.compiler.ir import NeedsValue, NotLowerable, Value
from thinflow.compiler.prim import control
from thinflow.core import dtypes
from thinflow.runtime.branches import truth
from thinflow.runtime.dense_lists import DenseList
from thinflow.runtime.flatten import FlatGraph

_SIGNS = {"AddV2": 1, "Add": 1, "Sub": -1}


@dataclass
class Trips:
    most: Dim | None = None
    exact: bool = True
    """Whether the loop runs exactly `most` times."""
    needed: list[Value] = field(default_factory=list)
    """Values that would give `most`, if they were known."""


def lower_while(translator: Any, attrs: Any, inputs: list[Any]) -> list[Any]:
    going = truth(translator.call(attrs["cond"], inputs)[0])
    if going.array is not None and not going.array:
        return inputs
    body = translator.flat(attrs["body"])
    changing = [n for n in range(len(inputs)) if body.outputs[n] != n]
    lists = {n: inputs[n] for n in changing if isinstance(inputs[n], DenseList)}
    resized = {n for n, items in lists.items() if items.length.array is None or items.capacity == 0}
    while True:
        loop = _Loop(translator, attrs, inputs, going, changing, resized)
        more = loop.lower_body()
        if not more:
            return loop.finish()
        resized |= more


def _steps_of_counters(body: FlatGraph, inputs: list[Any]) -> dict[int, int]:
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
    """One attempt at a loop. `resized` are the lists whose length is a loop variable."""

    def __init__(
        self,
        translator: Any,
        attrs: Any,
        inputs: list[Any],
        going: Value,
        changing: list[int],
        resized: set[int],
    ) -> None:
        self.translator, self.builder = translator, translator.builder
        self.condition, self.body = attrs["cond"], attrs["body"]
        self.inputs, self.changing, self.resized = inputs, changing, resized
        self.outer, self.scope = self.builder.scope, control.new_scope()
        self.initial: dict[Value, Value] = {}
        self.following: dict[Value, Value] = {}
        self.going = self._carry(going)
        self.variables = translator.written_by([self.condition, self.body], inputs)
        self.held = [self._carry(state.read()) for state in self.variables]
        self.arguments = list(inputs)
        for n in changing:
            if isinstance(inputs[n], Value):
                self.arguments[n] = self._carry(inputs[n])
            elif n in resized:
                self.arguments[n] = inputs[n].changed(length=self._carry(inputs[n].length))
        self.steps = _steps_of_counters(translator.flat(self.body), inputs)
        self.trips = Trips()
        self.results: list[Any] = []

    def _carry(self, initial: Value) -> Value:
        parameter = self.builder.parameter(initial.shape, initial.dtype, self.scope)
        self.initial[parameter] = initial
        return parameter

    def _count_trips(self) -> None:
        """Reads limits off the condition: a conjunction, some of it comparisons with counters."""
        trips, mark = self.trips, self.translator.mark()
        counters = {self.arguments[n]: step for n, step in self.steps.items()}
        tests = [truth(self.translator.call(self.condition, self.arguments)[0])]
        self.translator.undo(mark)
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
                    ends = (
                        first := prim.ints(self.initial[counter]),
                        first + (trips.most - 1) * step,
                    )
                    self.translator.ranges[counter] = ends[:: 1 if step > 0 else -1]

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

    def _enter_list(self, number: int, pushed: bool) -> DenseList:
        items: DenseList = self.inputs[number]
        added = 0
        if pushed and number in self.resized:
            if self.trips.most is None and self.trips.needed:
                raise NeedsValue(self.trips.needed[0])
            added = 0 if self.trips.most is None else self.trips.most

        def make_buffer(shape: Shape) -> Value:
            if items.capacity == 0:
                return self._carry(control.undefined(shape, items.dtype, self.outer))
            room = [(0, added), *[(0, 0)] * (len(shape) - 1)]
            return self._carry(prim.pad(items.items(shape[1:]), room))

        inside = self.arguments[number].changed(
            capacity=items.capacity + added,
            buffer=None,
            make_buffer=make_buffer,
            has_room=added > 0,
        )
        if items.buffer is not None:
            inside.items(items.buffer.shape[1:])
        return inside

    def lower_body(self) -> set[int]:
        """Gives the lists that turned out to change their length."""
        translator = self.translator
        with self.builder.inside(self.scope), translator.apart(self.variables):
            for state, parameter in zip(self.variables, self.held, strict=True):
                state.replace(parameter)
            self._count_trips()
            pushed = any(
                step.node.type == "TensorListPushBack" for step in translator.flat(self.body).steps
            )
            lists = [n for n in self.changing if isinstance(self.inputs[n], DenseList)]
            for n in lists:
                self.arguments[n] = self._enter_list(n, pushed)
            self.results = translator.call(self.body, self.arguments)
            self.following[self.going] = truth(translator.call(self.condition, self.results)[0])
            for state, parameter in zip(self.variables, self.held, strict=True):
                self.following[parameter] = state.read()
        for n in self.changing:
            before, after = self.arguments[n], self.results[n]
            if type(before) is not type(after) or not (
                before is after or isinstance(before, Value | DenseList)
            ):
                raise NotLowerable("a loop variable is a resource or a string")
        return {
            n for n in lists if self.results[n].length is not self.arguments[n].length
        } - self.resized

    def finish(self) -> list[Any]:
        for n in self.changing:
            before, after = self.arguments[n], self.results[n]
            if isinstance(before, Value):
                self.following[before] = after
            elif isinstance(before, DenseList):
                if n in self.resized:
                    self.following[before.length] = after.length
                known = before.buffer if after.buffer is None else after.buffer
                if known is not None:
                    self.following[before.items(known.shape[1:])] = after.items(known.shape[1:])
        parameters = self.scope.parameters
        initial, following = (
            [table[p] for p in parameters] for table in (self.initial, self.following)
        )
        last = dict(zip(parameters, control.loop(self.scope, initial, following), strict=True))
        if self.trips.exact and self.trips.most is not None:
            last.update(
                filter(None, map(functools.partial(self._counted, self.trips.most), parameters))
            )
        for state, parameter in zip(self.variables, self.held, strict=True):
            state.replace(last[parameter])
        return [
            x.changed(
                buffer=last.get(x.buffer),  # type: ignore[arg-type]
                length=last.get(x.length, x.length),
                make_buffer=None,
                has_room=False,
            )
            if isinstance(x, DenseList) and n in self.changing
            else last.get(x, x)
            for n, x in enumerate(self.arguments)
        ]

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
