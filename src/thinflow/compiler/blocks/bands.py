"""Runs a depthwise convolution with the pointwise ones around it, a band at a time.

A band is some images, or some rows of one, so few that what passes between those layers stays in
the second-level caches. Every element is computed as before, so no bit changes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from thinflow.compiler import prim, statistics
from thinflow.compiler.blocks.regions import Graph, Link, link_of, sides
from thinflow.compiler.blocks.sweeps import rebuilt, stepping
from thinflow.compiler.extents import Dim, Shape, hint, is_static, same
from thinflow.compiler.ir import Value, active_builder, make
from thinflow.compiler.prim import control
from thinflow.compiler.primitives import POINTWISE
from thinflow.compiler.sites import unrenamed

# The depthwise layer's input and output take this much of each thread's cache.
_BAND_BYTES = 768 << 10
# Fewer stay in the last-level cache, where bands gain too little to be worth compiling.
_FROM_BANDS = 6
# A pointwise layer that widens less than this is better placed at the end of the band before.
_WIDENING = 3
# Rows that two bands both need are computed twice, and may be one in this many.
_ROWS_FOR_EACH_SHARED = 8
# A batch whose size is open is taken to be this large, so that later calls need no other code.
_USUAL_BATCH = 32


class Span(NamedTuple):
    axis: int
    start: Value
    size: Dim
    may_overhang: bool = False
    """Whether it may reach into padding. What it has there is of no use."""


@dataclass
class Layers:
    windows: Value
    """The depthwise layer's `unfold`."""
    inside: set[Value]
    sink: Value
    """The last of them, which is the only one that others use."""


def _only_user(graph: Graph, value: Value) -> Value | None:
    users = set(graph.users[value])
    user = users.pop()
    return user if not users and user is not None and user.scope is value.scope else None


def _keeps_elements(graph: Graph, value: Value) -> bool:
    return graph.op(value) in POINTWISE or graph.op(value) == "reshape"


def _widening_before(graph: Graph, windows: Value) -> list[Value]:
    """The values from a pointwise layer that widens to the windows, if nothing else uses them."""
    found, pending = {windows: None}, [windows.args[0]]
    while pending:
        value = max(pending, key=graph.position)
        if (
            not all(user in found for user in graph.users[value])
            or value.scope is not windows.scope
        ):
            return []
        found[value] = None
        if graph.op(value) == "dot":
            _, columns, depth = map(hint, sides(value))
            widens = columns >= _WIDENING * depth and unrenamed(value.args[0]).op != "unfold"
            return list(found) if widens and set(pending) == {value} else []
        if not (_keeps_elements(graph, value) or value.op == "pad"):
            return []
        args = value.args[:1] if value.op == "pad" else graph.args(value)
        pending = [x for x in (*pending, *args) if x is not value and x.op != "broadcast"]
    return []


def _sums_size(windows: Value) -> Dim:
    return math.prod(windows.shape[: windows.args[0].ndim - 1]) * windows.shape[-1]


def _layers_around(graph: Graph, windows: Value) -> Layers | None:
    """Follows the windows, through any squeeze and excitation, to a product over all places."""
    inside, pending = set(), {windows}
    while True:
        value = min(pending, key=graph.position)
        pending.remove(value)
        inside.add(value)
        if graph.op(value) == "dot" and hint(value.args[0].size) >= hint(_sums_size(windows)):
            break
        for user in graph.users[value]:
            if user is None or user.scope is not windows.scope or graph.links(user) is None:
                return None
            pending.add(user)
    if pending:
        return None
    while (user := _only_user(graph, value)) is not None and _keeps_elements(graph, user):
        inside.add(value := user)
    return Layers(windows, inside | {*_widening_before(graph, windows)}, value)


def _links(graph: Graph, value: Value) -> Sequence[Link]:
    if value.op == "unfold":
        return [Link(axis, (axis,)) for axis in (0, 1)]
    if value.op == "pad":
        return [Link(axis, (axis, None)) for axis in range(value.ndim)]
    return graph.links(value) or ()


def _sink_axis(graph: Graph, layers: Layers, wanted: int) -> int | None:
    """The axis of the sink along which all can be cut, and that is this one of the windows."""
    for first in range(layers.sink.ndim):
        axes, pending = {layers.sink: first}, [layers.sink]
        while pending and (link := link_of(_links(graph, pending[-1]), axes[pending[-1]])):
            pairs = zip(graph.args(pending.pop()), link.args, strict=True)
            inner = [(value, axis) for value, axis in pairs if value in layers.inside]
            pending += [value for value, _ in inner if value not in axes]
            if any(axis is None or axes.setdefault(value, axis) != axis for value, axis in inner):
                axes.clear()
                break
        if not pending and axes.get(layers.windows) == wanted:
            return first
    return None


def _evened(size: Dim, most: int) -> Dim:
    """The step that covers `size` as often as `most` would, with the least overlap at the end."""
    count = (size + most - 1) // most
    return 1 if most == 1 else (size + count - 1) // count


def may_pay(windows: Value, threads: int) -> bool:
    """Whether the depthwise layer with these windows is too large for the caches."""
    batch = windows.shape[0]
    if not windows.scope.depth or hint(windows.size) == 0:
        return False
    images = hint(batch) if is_static([batch]) else _USUAL_BATCH
    return _image_bytes(windows) * images > _FROM_BANDS * _BAND_BYTES * threads


def _image_bytes(windows: Value) -> int:
    elements = hint(windows.args[0].size + _sums_size(windows))
    return elements // hint(windows.shape[0]) * windows.dtype.size


def _steps(graph: Graph, layers: Layers, threads: int) -> Iterator[tuple[int, Dim]]:
    """The axes of the sink along which to cut, and how much of each a band has."""
    windows, room = layers.windows, _BAND_BYTES * threads
    (batch, height, *_), source = windows.shape, windows.args[0]
    image = _image_bytes(windows)
    if not same(batch, 1):
        if (axis := _sink_axis(graph, layers, 0)) is None:
            return
        yield axis, _evened(batch, max(room // image, 1))
    stride = windows.strides[0]
    shared = max((hint(windows.shape[source.ndim - 1]) - 1) * windows.dilations[0] + 1 - stride, 0)
    rows = max(hint(height) * room // image, _ROWS_FOR_EACH_SHARED * shared // stride, 1)
    if 2 * rows < hint(height) and (axis := _sink_axis(graph, layers, 1)) is not None:
        yield axis, _evened(height, rows)


def in_bands(graph: Graph, unfolds: Sequence[Value], threads: int) -> dict[Value, Value]:
    """What replaces the last layer around the windows of each depthwise one, where that pays."""
    replacements: dict[Value, Value] = {}
    taken: set[Value] = set()
    for windows in unfolds:
        layers = _layers_around(graph, windows) if windows in graph.users else None
        if layers and taken.isdisjoint(layers.inside):
            with active_builder().inside(windows.scope):
                if steps := list(_steps(graph, layers, threads)):
                    statistics.count("layers in bands")
                    taken |= layers.inside
                    replacements.update([_replacement(graph, layers, steps)])
    return replacements


def _replacement(
    graph: Graph, layers: Layers, steps: Sequence[tuple[int, Dim]]
) -> tuple[Value, Value]:
    """If the next layer pads the sink, the bands go straight into that padding."""
    last, user = layers.sink, _only_user(graph, layers.sink)
    whole = control.undefined(last.shape, last.dtype, last.scope)
    corner: Shape = (0,) * last.ndim
    if user is not None and user.op == "pad" and user.args[0] is last:
        whole = make("pad", [whole, user.args[1]], user.shape, user.dtype, **user.fields)
        last, corner = user, user.before

    def written(whole: Value, spans: Sequence[Span]) -> Value:
        starts: list[Value | Dim] = list(corner)
        for span in spans:
            starts[span.axis] = span.start + corner[span.axis]
        return prim.dynamic_update(whole, _Band(graph, layers).part(layers.sink, spans), starts)

    return last, _each_band(layers.sink.shape, steps, [], whole, written)


def _each_band(
    shape: Shape,
    steps: Sequence[tuple[int, Dim]],
    spans: Sequence[Span],
    whole: Value,
    written: Callable[[Value, Sequence[Span]], Value],
) -> Value:
    """The last band overlaps the one before it, so that all have one size and share their code."""
    if not steps:
        return written(whole, spans)
    axis, step = steps[0]

    def fill(start: Value, carried: list[Value]) -> list[Value]:
        span = Span(axis, prim.min(start, shape[axis] - step), step)
        return [_each_band(shape, steps[1:], [*spans, span], carried[0], written)]

    return stepping(shape[axis], step, [whole], fill)[0]


class _Band:
    def __init__(self, graph: Graph, layers: Layers) -> None:
        self.graph, self.inside = graph, layers.inside
        self._parts: dict[Value, Value] = {}

    def part(self, value: Value, spans: Sequence[Span]) -> Value:
        if not spans:
            return value
        if value not in self.inside:
            return self._computed(value, spans) if value.op == "broadcast" else _cut(value, spans)
        if value not in self._parts:
            self._parts[value] = self._computed(value, spans)
        return self._parts[value]

    def _computed(self, value: Value, spans: Sequence[Span]) -> Value:
        links, args = _links(self.graph, value), []
        for number, arg in enumerate(self.graph.args(value)):
            found = ((span, link_of(links, span.axis)) for span in spans)
            below = [(span, link.args[number]) for span, link in found if link]
            own = [_below(value, span, axis) for span, axis in below if axis is not None]
            args.append(self.part(arg, own))
        active_builder().origin = value.origin
        if value.op == "pad":
            return _padded(value, args[0], spans)
        return rebuilt(self.graph, value, args, _shape_of(value, spans))


def _shape_of(value: Value, spans: Sequence[Span]) -> list[Dim]:
    sizes = {span.axis: span.size for span in spans}
    return [sizes.get(axis, size) for axis, size in enumerate(value.shape)]


def _below(value: Value, span: Span, axis: int) -> Span:
    """What a span of a value needs of an argument, along this axis of that."""
    if value.op == "unfold" and axis:
        reach = (value.shape[value.args[0].ndim - 1] - 1) * value.dilations[0] + 1
        return Span(axis, span.start * value.strides[0], (span.size - 1) * value.strides[0] + reach)
    if value.op == "pad" and not same(value.shape[axis], value.args[0].shape[axis]):
        return Span(axis, span.start - value.before[axis], span.size, may_overhang=True)
    return span._replace(axis=axis)


def _positions(span: Span) -> Value:
    return prim.iota([span.size], 0, span.start.dtype) + span.start


def _cut(value: Value, spans: Sequence[Span]) -> Value:
    starts: list[Value | Dim] = [0] * value.ndim
    within = [span for span in spans if not span.may_overhang]
    for span in within:
        starts[span.axis] = span.start
    # Without the pin, a product of one step's rows would be hoisted as that of all steps.
    part = prim.dynamic_slice(value, starts, _shape_of(value, within))
    part = control.pin(part, active_builder().scope)
    for span in spans:
        part = prim.take(part, _positions(span), span.axis) if span.may_overhang else part
    return part


def _padded(pad: Value, part: Value, spans: Sequence[Span]) -> Value:
    """Along a cut, the rows of padding were computed like any others, and are now replaced."""
    inner, fill = pad.args
    sizes = zip(pad.before, inner.shape, pad.shape, strict=True)
    amounts: list[tuple[Dim, Dim]] = [
        (before, whole - own - before) for before, own, whole in sizes
    ]
    for span in spans:
        amounts[span.axis] = 0, 0
        if (below := _below(pad, span, span.axis)).may_overhang:
            at = _positions(below)
            real = (at >= 0) & (at < inner.shape[span.axis])
            real = prim.reshape(real, (span.size, *[1] * (pad.ndim - span.axis - 1)))
            part = prim.select(real, part, fill)
    return prim.pad(part, amounts, fill)
