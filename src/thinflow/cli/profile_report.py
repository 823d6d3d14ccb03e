"""A recording as text."""

from __future__ import annotations

from collections.abc import Iterator

from thinflow.cli.reporting import printable
from thinflow.compiler.cpu import peak
from thinflow.compiler.cpu.threads import thread_count
from thinflow.runtime.profiling import Entry, Recorder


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


def explanation_lines(recorder: Recorder) -> Iterator[str]:
    """Each kernel with the nodes that were fused into it, and each host step with its reason."""
    for number, entry in enumerate(recorder.entries.values(), 1):
        runs = f" ({entry.calls} runs)" * (entry.calls > 1)
        yield printable(f"{number:4}  {entry.kind} {entry.detail}{runs}")
        yield from (printable(f"        {node.type} {node.name}") for node in entry.nodes)
    on_host = sum(entry.kind == "host" for entry in recorder.entries.values())
    yield f"{len(recorder.entries) - on_host} kernels and {on_host} host steps"
