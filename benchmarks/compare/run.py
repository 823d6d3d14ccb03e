"""Times each workload on thinflow and on its peers, in turns, and prints a Markdown table."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SERVERS, TRAINERS = ("XLA", "ONNX Runtime", "OpenVINO"), ("XLA", "JAX", "PyTorch")
PEERS = {
    **{f"infer {n}": SERVERS for n in ("mlp", "lstm", "transformer", "mobilenet", "resnet50")},
    **{f"train {n}": TRAINERS for n in ("mlp", "cnn", "transformer", "lstm")},
    **dict.fromkeys(["matmul", "fused", "attention"], TRAINERS),
    **dict.fromkeys(["loop", "call"], ("XLA", "JAX")),
    **dict.fromkeys(["eager", "tape"], ("PyTorch",)),
    **dict.fromkeys(["shapes", "records", "cold mobilenet"], ()),
}


def run(options, engine, workload):
    """In a new process, with no compiled code unless it is the second start that is timed."""
    program = {
        "thinflow": [sys.executable, "-m", "thinflow", "run", HERE / "with_tensorflow.py"],
        **dict.fromkeys(["TensorFlow", "XLA"], [options.tensorflow, HERE / "with_tensorflow.py"]),
    }.get(engine, [options.peers, HERE / "with_peers.py"])
    command = [*program, engine, options.models, *workload.split()]
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "THINFLOW_CACHE_DIR": cache}
        for _ in range(1 + workload.startswith("cold")):
            start = time.perf_counter()
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            whole = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{workload} failed on {engine}:\n{done.stderr[-2000:]}")
    figures = json.loads(done.stdout.splitlines()[-1])
    return {**figures, "seconds": figures["seconds"] or whole}


def duration(seconds):
    if seconds is None:
        return ""
    size, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * size:.3g} {unit}".replace("1e+03", "1000")


def chart(ratios):
    """Bars from 1x on a logarithmic scale: over TensorFlow, and over the fastest peer."""

    def place(ratio):
        return 190 + 60 * math.log2(ratio)

    height = 50 + 26 * len(ratios)
    parts = [f'<rect width="720" height="{height}" fill="white"/>']
    legend = {"Speed-up over TensorFlow": "#9ab8d8", "over the fastest of all peers": "#1f5fa8"}
    for number, (label, color) in enumerate(legend.items()):
        parts.append(
            f'<rect x="{190 + 190 * number}" y="12" width="10" height="10" fill="{color}"/>'
        )
        parts.append(f'<text x="{205 + 190 * number}" y="21">{label}</text>')
        for row, pair in enumerate(ratios.values()):
            y, (left, right) = 38 + 26 * row + 11 * number, sorted([190, place(pair[number])])
            size = f'width="{right - left:.0f}" height="10"'
            parts.append(f'<rect x="{left:.0f}" y="{y}" {size} fill="{color}"/>')
            parts.append(f'<text x="{right + 4:.0f}" y="{y + 9}">{pair[number]:.2f}x</text>')
    parts += [f'<text x="10" y="{53 + 26 * row}">{name}</text>' for row, name in enumerate(ratios)]
    parts.append(f'<path d="M190 32V{height - 8}" stroke="black"/>')
    head = f'width="720" height="{height}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="workloads, by their start")
    parser.add_argument("--tensorflow", required=True, help="a Python with TensorFlow and tf2onnx")
    parser.add_argument("--peers", required=True, help="a Python with the other engines and Keras")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="made if absent")
    parser.add_argument("--rounds", type=int, default=2, help="the best of them counts")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options, ratios = parser.parse_args(), {}
    print("| Workload | thinflow | TensorFlow | Fastest peer | Speed-up | First call | Memory |")
    print("| --- " * 7 + "|")
    for workload in (each for each in PEERS if each.startswith(tuple(options.names))):
        kind, _, model = workload.partition(" ")
        if kind in ("infer", "cold") and not (options.models / f"{model}.onnx").exists():
            run(options, "TensorFlow", f"export {model}")
        engines = ["thinflow", "TensorFlow", *PEERS[workload]]
        rounds = [[run(options, each, workload) for each in engines] for _ in range(options.rounds)]
        best = [min(runs, key=lambda x: x["seconds"]) for runs in zip(*rounds, strict=True)]
        ours, theirs, *_ = best
        time_of = {engine: each["seconds"] for engine, each in zip(engines, best, strict=True)}
        peer = min(engines[1:], key=time_of.get)
        ratios[workload] = [time_of[each] / ours["seconds"] for each in ("TensorFlow", peer)]
        cells = [
            *(workload, duration(ours["seconds"]), duration(theirs["seconds"])),
            *(f"{peer} {duration(time_of[peer])}", f"{ratios[workload][1]:.2f}x"),
            " / ".join(duration(each["first"]) for each in (ours, theirs) if each["first"]),
            f"{ours['megabytes']:.0f} / {theirs['megabytes']:.0f} MB",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    if options.chart:
        options.chart.write_text(chart(ratios))


if __name__ == "__main__":
    main()
