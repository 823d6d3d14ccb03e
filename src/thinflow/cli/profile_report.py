"""A recording as text."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

from thinflow.cli.reporting import printable
from thinflow.compiler.cpu import peak
from thinflow.compiler.cpu.threads import thread_count
from thinflow.compiler.cpu.words import SHARE_FROM_CYCLES
from thinflow.core import dtypes
from thinflow.runtime.profiling import Entry, Recorder

_MOST_COSTS = 5
_LEAST_SHARE = 0.02
_TINY_NANOSECONDS = 3000
_BOUND_BY_MEMORY = 0.6
# Handing out a kernel and waiting for it moves a few cache lines between cores, one after another.
_NANOSECONDS_TO_SHARE = 1000


def _duration(nanoseconds: float) -> str:
    return f"{nanoseconds / 1e6:.3f} ms" if nanoseconds >= 1e6 else f"{nanoseconds / 1e3:.1f} us"


def _rate(entry: Entry, flops: float, bandwidth: float) -> str:
    """Arithmetic for a product, and for the other kernels the traffic that usually bounds them."""
    if entry.kind == "host":
        return ""
    product = entry.kind == "product"
    rate = (entry.operations if product else entry.bytes_moved) / max(entry.nanoseconds, 1)
    share = rate * 1e9 / (flops if product else bandwidth)
    return f"{rate:6.1f} {'GFLOP/s' if product else 'GB/s':7} {share:4.0%}"


def profile_lines(recorder: Recorder, top: int, calls: int = 1) -> Iterator[str]:
    """The `top` kernels and host steps by time, or with 0 all. Times are for one of `calls`."""
    flops, bandwidth = peak.operations_per_second(), peak.bytes_per_second()
    entries = sorted(recorder.entries.values(), key=lambda entry: -entry.nanoseconds)
    total = sum(entry.nanoseconds for entry in entries)
    yield (
        f"Peak on {thread_count()} threads: {flops / 1e9:.0f} GFLOP/s, and "
        f"{bandwidth / 1e9:.0f} GB/s from main memory (caches are faster)."
    )
    yield f"{'Time':>11} {'Share':>5} {'Runs':>6}  {'Rate and share of peak':22} Kernel"
    for entry in entries[: top or None]:
        yield printable(
            f"{_duration(entry.nanoseconds / calls):>11} {entry.nanoseconds / total:5.1%} "
            f"{entry.calls / calls:6g}  {_rate(entry, flops, bandwidth):22} "
            f"{entry.kind} {entry.detail}: {entry.ops}"
        )
    for kind in dict.fromkeys(entry.kind for entry in entries):
        times = [entry.nanoseconds for entry in entries if entry.kind == kind]
        yield f"{_duration(sum(times) / calls):>11} in {len(times)} of kind {kind}"
    yield f"{_duration(total / calls):>11} in all"


def compilation_line(recorder: Recorder) -> str:
    passes = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in recorder.passes.items())
    return f"Compilation: {passes or 'none'}"


class _Cost(NamedTuple):
    nanoseconds: float
    what: str
    why: str


def _place(entries: list[Entry]) -> str:
    """The user's line behind the costliest of some entries, if one is known."""
    nodes = max(entries, key=lambda entry: entry.nanoseconds).nodes
    source = next((node.source for node in nodes if getattr(node, "source", None)), None)
    return f" at {source[0]}:{source[1]}" if source else ""


def _why_on_the_host(entry: Entry) -> str:
    op = entry.nodes[0].op_def
    if op.name.startswith("IteratorGetNext"):
        return "it waits for the input pipeline. Try cache(), prefetch() or num_parallel_calls"
    if op.family.endswith("callbacks"):
        return "it runs the program's own Python"
    if op.has_functions:
        return f"Python drives it, since {entry.detail}. Its body is counted apart"
    if any(tensor.dtype is dtypes.string for tensor in entry.nodes[0].inputs):
        return f"it works through strings, in {entry.calls} calls"
    return f"it runs outside compiled code, since {entry.detail}"


def _why_a_kernel(entries: list[Entry]) -> str:
    total = Entry(entries[0].kind, (), "")
    for field in ("calls", "nanoseconds", "operations", "bytes_moved"):
        setattr(total, field, sum(getattr(entry, field) for entry in entries))
    if total.nanoseconds < _TINY_NANOSECONDS * total.calls:
        return f"it is {total.calls} runs of tiny kernels, which a larger batch would make fewer"
    seconds = total.nanoseconds / 1e9
    if total.kind == "product":
        share = total.operations / seconds / peak.operations_per_second()
        return f"it is arithmetic, at {share:.0%} of this machine's peak"
    share = total.bytes_moved / seconds / peak.bytes_per_second()
    if share >= _BOUND_BY_MEMORY:
        return f"it moves {total.bytes_moved / 1e6:.0f} MB, as fast as memory allows"
    return f"it computes much for each byte, and uses {share:.0%} of memory's speed"


def cost_lines(recorder: Recorder, whole_program: bool) -> Iterator[str]:
    """The few things that cost the most, each with its reason. Like kernels count as one."""
    groups: dict[tuple[str, str, str], list[Entry]] = collections.defaultdict(list)
    for entry in recorder.entries.values():
        groups[entry.kind, entry.ops, entry.detail * (entry.kind == "host")].append(entry)
    costs = [
        _Cost(
            sum(entry.nanoseconds for entry in entries),
            (ops or kind) + _place(entries),
            _why_on_the_host(entries[0]) if kind == "host" else _why_a_kernel(entries),
        )
        for (kind, ops, _), entries in groups.items()
    ]
    if whole_program:
        compiling = sum(recorder.passes.values()) * 1e9
        costs += [
            _Cost(
                compiling, "Compilation", "each function compiles once, and again for new shapes"
            ),
            _Cost(
                recorder.elsewhere,
                "Outside functions",
                "imports, tracing, small eager ops, waiting and the program's own Python",
            ),
        ]
    total = sum(cost.nanoseconds for cost in costs)
    yield "What costs the most:"
    for cost in sorted(costs, reverse=True)[:_MOST_COSTS]:
        if cost.nanoseconds > _LEAST_SHARE * total:
            yield printable(f"{cost.nanoseconds / total:6.1%}  {cost.what}: {cost.why}.")


def explanation_lines(recorder: Recorder) -> Iterator[str]:
    """Each kernel with the nodes that were fused into it, and each host step with its reason."""
    for number, entry in enumerate(recorder.entries.values(), 1):
        runs = f" ({entry.calls} runs)" * (entry.calls > 1)
        yield printable(f"{number:4}  {entry.kind} {entry.detail}{runs}")
        yield from (printable(f"        {node.type} {node.name}") for node in entry.nodes)
    on_host = sum(entry.kind == "host" for entry in recorder.entries.values())
    yield f"{len(recorder.entries) - on_host} kernels and {on_host} host steps"


def on_threads(entry: Entry, threads: int) -> float:
    """The nanoseconds that it would take, if the threads had its units in equal numbers."""
    parties = min(threads, entry.units, 2 * entry.cycles // SHARE_FROM_CYCLES)
    if parties < 2:
        return entry.nanoseconds
    rounds = -(-entry.units // parties)
    return entry.nanoseconds * rounds / entry.units + entry.calls * _NANOSECONDS_TO_SHARE


def scaling_lines(recorder: Recorder, threads: int) -> Iterator[str]:
    """An estimate for this many threads, from a recording that was made on one."""
    times = {entry: on_threads(entry, threads) for entry in recorder.entries.values()}
    alone, shared = sum(entry.nanoseconds for entry in times), sum(times.values())
    yield f"Measured on 1 thread: {_duration(alone)}"
    yield (
        f"Estimated on {threads} threads: {_duration(shared)}, {alone / max(shared, 1):.1f} times "
        "as fast, if memory keeps up. These would lose the most:"
    )
    for entry in sorted(times, key=lambda each: each.nanoseconds / threads - times[each])[:5]:
        kernel = f"{entry.kind} {entry.detail}: {entry.ops}"
        yield printable(f"{_duration(times[entry]):>11} {entry.units:6} units  {kernel}")
