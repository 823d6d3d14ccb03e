"""Builds the loops that compute some sinks of a region, one block in each step."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from thinflow.compiler import prim
from thinflow.compiler.blocks.regions import Axes, Graph, Link, Region, link_of, sides
from thinflow.compiler.evaluate import identity_of
from thinflow.compiler.extents import Dim, exact_quotient, hint, same
from thinflow.compiler.ir import Value, active_builder, make
from thinflow.compiler.prim import control
from thinflow.compiler.primitives import POINTWISE
from thinflow.compiler.simplify import repeated
from thinflow.core import dtypes

Where = tuple[int | None, ...]
"""For each cut, the axis of one value that it goes along."""


@dataclass
class Cut:
    """One loop over blocks."""

    size: Dim
    axes: Axes
    links: dict[Value, Link]
    """That loop of each sink."""
    step: int = 1


class Span(NamedTuple):
    start: Value
    size: Dim


def sweep(graph: Graph, region: Region, cuts: Sequence[Cut]) -> dict[Value, Value]:
    """What replaces each sink. One that sums along a cut is added up block by block, in order."""
    sinks, scope = list(cuts[0].links), active_builder().scope
    first = [
        prim.full(
            sink.shape, identity_of(_combiner(sink), sink.dtype), prim.accumulator_of(sink.dtype)
        )
        if _accumulates(sink, cuts)
        else control.undefined(sink.shape, sink.dtype, scope)
        for sink in sinks
    ]

    def nest(spans: list[Span], wholes: list[Value]) -> list[Value]:
        if len(spans) == len(cuts):
            block = _Block(graph, region, spans)
            return [block.written(*pair, cuts) for pair in zip(sinks, wholes, strict=True)]
        size, step = cuts[len(spans)].size, cuts[len(spans)].step
        # What is left over gets code of its own, and is never empty.
        end = size if exact_quotient(size, step) is not None else (size - 1) // step * step
        wholes = stepping(
            end, step, wholes, lambda start, carried: nest([*spans, Span(start, step)], carried)
        )
        if end is size:
            return wholes
        return nest([*spans, Span(prim.constant(end, dtypes.int64), size - end)], wholes)

    found = zip(sinks, nest([], first), strict=True)
    return {sink: prim.convert(whole, sink.dtype) for sink, whole in found}


def stepping(
    end: Dim, step: Dim, first: Sequence[Value], turn: Callable[[Value, list[Value]], list[Value]]
) -> list[Value]:
    """A loop that carries some values through a `turn` for each start from 0 up to `end`."""
    builder, body = active_builder(), control.new_scope()
    initial = [prim.constant(True, dtypes.bool), prim.constant(0, dtypes.int64), *first]
    _, start, *carried = (builder.parameter(x.shape, x.dtype, body) for x in initial)
    with builder.inside(body):
        following = [start + step < end, start + step, *turn(start, carried)]
    return control.loop(body, initial, following)[2:]


def rebuilt(graph: Graph, value: Value, args: Sequence[Value], shape: Sequence[Dim]) -> Value:
    """The same primitive, for parts of its arguments."""
    op = graph.op(value)
    if op in ("reshape", "copy"):
        return prim.reshape(args[0], shape)
    if op == "broadcast":
        return prim.broadcast(args[0], shape)
    if op == "transpose":
        return prim.transpose(args[0], value.perm)
    if op == "reduce":
        kinds = {"add": "sum", "mul": "prod", "and": "all", "or": "any"}
        return prim.reduce(kinds.get(value.combiner, value.combiner), args[0], value.axes)
    return make(op, args, shape, value.dtype, **value.fields)


def _accumulates(sink: Value, cuts: Sequence[Cut]) -> bool:
    return any(cut.links[sink].result is None for cut in cuts)


def _combiner(sink: Value) -> str:
    return "add" if sink.op == "dot" else sink.combiner


class _Block:
    """The part of each value that belongs to one span of each cut."""

    def __init__(self, graph: Graph, region: Region, spans: Sequence[Span]) -> None:
        self.graph, self.region, self.spans = graph, region, spans
        self._parts: dict[tuple[Value, Where], Value] = {}
        self._square = hint(math.prod(sides(region.seed)[:2]))

    def _bounds(self, value: Value, where: Where) -> tuple[list[Value | Dim], list[Dim]]:
        starts: list[Value | Dim] = [0] * value.ndim
        sizes = list(value.shape)
        for axis, span in zip(where, self.spans, strict=True):
            if axis is not None:
                starts[axis], sizes[axis] = span
        return starts, sizes

    def written(self, sink: Value, whole: Value, cuts: Sequence[Cut]) -> Value:
        links = [cut.links[sink] for cut in cuts]
        starts, sizes = self._bounds(sink, tuple(link.result for link in links))
        if _accumulates(sink, cuts):
            part, old = (
                self._computed(sink, links, widened=True),
                prim.dynamic_slice(whole, starts, sizes),
            )
            part = make(_combiner(sink), [old, part], sizes, whole.dtype)
        else:
            part = self._computed(sink, links)
        return prim.dynamic_update(whole, part, starts)

    def part(self, value: Value, where: Where, is_operand: bool = False) -> Value:
        """A seed's operands are read from memory, even those that the region also has."""
        if all(axis is None for axis in where):
            return value
        if is_operand:
            return prim.dynamic_slice(value, *self._bounds(value, where))
        if (value, where) not in self._parts:
            self._parts[value, where] = self._find(value, where)
        return self._parts[value, where]

    def _find(self, value: Value, where: Where) -> Value:
        """Besides the region, whatever is as large is computed here too, such as a mask."""
        op, loops = self.graph.op(value), self.graph.links(value)
        large = hint(value.size) >= self._square and op not in ("dot", "reduce")
        large = large and not self.graph.is_replacement(value)
        if loops is not None and (value in self.region.inside or large or op == "broadcast"):
            absent = Link(None, (None,) * len(self.graph.args(value)))
            links = [absent if axis is None else link_of(loops, axis) for axis in where]
            if all(links):
                return self._computed(value, [link for link in links if link])
        random = self._random(value, where) if large else None
        return prim.dynamic_slice(value, *self._bounds(value, where)) if random is None else random

    def _computed(self, value: Value, links: Sequence[Link], widened: bool = False) -> Value:
        op, is_seed = self.graph.op(value), value.op == "dot" and value in self.region.wide
        starts, shape = self._bounds(value, tuple(link.result for link in links))
        args = [
            self.part(arg, tuple(link.args[number] for link in links), is_seed)
            for number, arg in enumerate(self.graph.args(value))
        ]
        active_builder().origin = value.origin
        if op == "dot" and widened:
            return make(op, [*map(prim.widen, args)], shape, value.accumulator, **value.fields)
        if op == "iota":
            assert isinstance(starts[0], Value)
            return prim.iota(shape, 0, value.dtype) + prim.convert(starts[0], value.dtype)
        return rebuilt(self.graph, value, args, shape)

    def _random(self, value: Value, where: Where) -> Value | None:
        """A block that is one run of a stream of random numbers, as in dropout."""
        starts, sizes = self._bounds(value, where)
        last = max(axis for axis in where if axis is not None)
        inner = math.prod(value.shape[last + 1 :])
        if exact_quotient(inner, 4) is None or not same(math.prod(sizes[:last]), 1):
            return None
        first = prim.constant(0, dtypes.int64)
        for start, size in zip(starts[: last + 1], value.shape, strict=False):
            first = first * size + start
        run = _run_of(value, first * (inner // 4), math.prod(sizes) // 4)
        return None if run is None else prim.reshape(run, sizes)


def _run_of(value: Value, first: Value, count: Dim) -> Value | None:
    """`count` groups of four elements, if they follow from Philox's bits one by one."""
    if value.op == "reshape":
        return _run_of(value.args[0], first, count)
    if (element := repeated(value)) is not None:
        return prim.broadcast(element, (count, 4))
    if value.op == "philox":
        return prim.philox(value.args[0], _advanced(value.args[1], first), count)
    args = [_run_of(arg, first, count) for arg in value.args] if value.op in POINTWISE else [None]
    found = [arg for arg in args if arg is not None]
    return make(value.op, found, (count, 4), value.dtype) if len(found) == len(args) else None


def _advanced(counter: Value, steps: Value) -> Value:
    """A number of 128 bits, as four words, plus a scalar."""
    words = [prim.convert(prim.slice_axis(counter, 0, n, 1), dtypes.uint64) for n in range(4)]
    before = words[0] | words[1] << 32
    low = before + prim.convert(steps, dtypes.uint64)
    high = (words[2] | words[3] << 32) + prim.convert(low < before, dtypes.uint64)
    return prim.convert(prim.concat([low, low >> 32, high, high >> 32], 0), dtypes.uint32)
