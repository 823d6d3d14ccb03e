"""Chooses the blocks for each region, and puts their loops in the program."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from thinflow.compiler import statistics
from thinflow.compiler.blocks import bands
from thinflow.compiler.blocks.regions import (
    Graph,
    Link,
    Region,
    find_regions,
    held_by,
    sides,
    traced,
)
from thinflow.compiler.blocks.sweeps import Cut, sweep
from thinflow.compiler.extents import Dim, is_static
from thinflow.compiler.ir import Builder, Value, active_builder
from thinflow.compiler.primitives import Kind

# A seed has this many times as many rows, and as many columns, as its depth.
_EXPANSION = 8
# Smaller scores stay in the last-level cache anyway. A gradient computes them a second time, which
# pays only for larger ones.
_FROM_ELEMENTS, _AGAIN_FROM_ELEMENTS = 1 << 21, 1 << 23
# A block is no larger than this, for each two threads, unless it would then have too few rows for
# its products to be worth the copy into panels.
_BLOCK_ELEMENTS, _BLOCK_ROWS = 1 << 18, 128
_STAYING = (Kind.LEAF, Kind.EFFECT, Kind.CONTROL, Kind.WRITTEN)


def _expands(dot: Value, guarded: bool) -> bool:
    """Unless `guarded`, it is only whether that may be so."""
    rows, columns, depth = sides(dot)
    margins = dot.size - _FROM_ELEMENTS, rows - _EXPANSION * depth, columns - _EXPANSION * depth
    return all(margin >= 0 for margin in margins if guarded or is_static([margin]))


def compute_in_blocks(builder: Builder, results: Sequence[Value], threads: int) -> None:
    """Changes the program in place. It reorders only the sums along a cut, and by shapes alone."""
    roots = [*results, *builder.main.effects]
    dots = (node for node in builder.originals.values() if node.op == "dot" and node.scope.depth)
    if seeds := {dot for dot in dots if _expands(dot, guarded=False)}:
        _splice(builder, roots, lambda graph: _in_sweeps(graph, seeds, threads))
    if unfolds := [each for each in builder.depthwise if bands.may_pay(each, threads)]:
        _splice(builder, roots, lambda graph: bands.in_bands(graph, unfolds, threads))


def _splice(
    builder: Builder, roots: Sequence[Value], find: Callable[[Graph], dict[Value, Value]]
) -> None:
    """`find` gives the replacement for each of some values."""
    count = builder.count
    with builder.active():
        replacements = find(Graph(roots, builder.originals))
    stand_ins = {original: made for made, original in builder.originals.items()}
    for sink, whole in replacements.items():
        node = stand_ins.get(sink, sink)
        node.op, node.args, node.params = "reshape", (whole,), ()
        builder.originals.pop(node, None)
    if replacements:
        _renumber(roots, count)


def _in_sweeps(graph: Graph, seeds: set[Value], threads: int) -> dict[Value, Value]:
    replacements: dict[Value, Value] = {}
    for region in find_regions(graph, seeds):
        with active_builder().inside(region.seed.scope):
            for cuts in _plan(graph, region, threads):
                statistics.count("sweeps over blocks")
                replacements |= sweep(graph, region, cuts)
    return replacements


def _plan(graph: Graph, region: Region, threads: int) -> list[list[Cut]]:
    """The cuts of each sweep, or none if some sink would need the region whole."""
    sweeps: list[list[Cut]] = []
    for sink in region.sinks:
        if not (sweeps and _joins(graph, region, sink, sweeps[-1])):
            sweeps.append(list(_cuts_for(graph, region, sink)))
        if not sweeps[-1]:
            return []
    if not _expands(region.seed, guarded=True):
        return []
    if any(2 * sink.size > region.seed.size for sink in region.sinks):
        return []
    if len(sweeps) > 2 or (len(sweeps) > 1 and region.seed.size < _AGAIN_FROM_ELEMENTS):
        return []
    chosen = [_with_steps(region, cuts, threads) for cuts in sweeps]
    return chosen if all(chosen) else []


def _seed_of(region: Region, cut: Cut) -> tuple[Value, int]:
    """The first seed that the cut reaches, and its axis there."""
    seed = min((x for x in cut.axes if x in region.wide), key=lambda x: (x.index, x.op != "dot"))
    axis = cut.axes[seed]
    assert axis is not None
    return seed, axis


def _cuts_for(graph: Graph, region: Region, sink: Value) -> Iterator[Cut]:
    """Those along the seed's batch, and along its rows or else its columns, from the outermost."""
    found: dict[int, Cut] = {}
    for link in graph.links(sink) or ():
        axes = traced(graph, region, sink, link, {})
        if axes is not None and not region.wide.isdisjoint(axes):
            cut = Cut(1, axes, {sink: link})
            seed, axis = _seed_of(region, cut)
            cut.size, found[axis] = seed.shape[axis], cut
    if found:
        free = seed.args[0].ndim - seed.summed
        by_rows = any(seed.batch <= axis < free for axis in found)
        yield from (found[axis] for axis in sorted(found) if axis < free or not by_rows)


def _joins(graph: Graph, region: Region, sink: Value, cuts: list[Cut]) -> bool:
    """Adds a sink to a sweep, if it has the same cuts and needs nothing that must come later."""
    found = []
    for cut in cuts:
        ways = (
            (link, traced(graph, region, sink, link, cut.axes)) for link in graph.links(sink) or ()
        )
        shared = [
            (link, axes) for link, axes in ways if axes and _shares(graph, region, sink, link, cut)
        ]
        if not shared:
            return False
        found.append(shared[0])
    if not _is_ready(graph, region, sink, list(cuts[0].links)):
        return False
    for cut, (link, axes) in zip(cuts, found, strict=True):
        cut.links[sink], cut.axes = link, axes
    return True


def _shares(graph: Graph, region: Region, sink: Value, link: Link, cut: Cut) -> bool:
    own = traced(graph, region, sink, link, {}) or {}
    return any(value in cut.axes for value in own if value in region.wide)


def _is_ready(graph: Graph, region: Region, sink: Value, earlier: Sequence[Value]) -> bool:
    """Whether all that it takes from outside the region can come before the earlier sinks."""
    place = earlier[0].index
    pending, seen = [(sink, True)], set()
    while pending:
        value, inside = pending.pop()
        within = inside and not (value.op == "dot" and value in region.wide)
        for arg in graph.args(value):
            item = arg, within and arg in region.inside
            if item in seen or (arg.index < place and not item[1]):
                continue
            if not item[1] and (
                arg in region.sinks or (arg.kind in _STAYING and arg.op != "const")
            ):
                return False
            seen.add(item)
            pending.append(item)
    return True


def _with_steps(region: Region, cuts: Sequence[Cut], threads: int) -> list[Cut]:
    """As many of the cuts as make a block small enough."""
    sums = any(link.result is None for cut in cuts for link in cut.links.values())
    scale = 1 if sums else max(threads // 2, 1)  # Threads must have no say in the order of a sum.
    most, chosen = _BLOCK_ELEMENTS * scale, []
    block: Dim = region.seed.size
    for cut in cuts:
        seed, axis = _seed_of(region, cut)
        free, block = seed.args[0].ndim - seed.summed, block // cut.size
        if axis < seed.batch:
            cut.step = 1 if 8 * block > most else 8
        else:
            rows = math.prod(seed.shape[axis + 1 : free if axis < free else None])
            steps = (step for step in (1, 8) if step * rows >= _BLOCK_ROWS * scale)
            cut.step = next(steps, _BLOCK_ROWS * scale)
        if cut.size > cut.step:
            chosen.append(cut)
        if cut.step > 1 or block <= most:
            break
    return chosen


def _renumber(roots: Sequence[Value], count: int) -> None:
    """The first `count` values keep their order. Each other one goes where it is first needed."""

    def needs(value: Value) -> list[Value]:
        return sorted([*value.args, *held_by(value)], key=lambda each: -each.index)

    old = [value for value in Graph(roots, {}).values if value.index <= count]
    order: dict[Value, None] = {}
    pending = old[::-1]
    while pending:
        missing = [each for each in needs(pending[-1]) if each not in order]
        if missing:
            pending += missing
        else:
            order.setdefault(pending.pop())
    for index, value in enumerate(order, 1):
        value.index = index
