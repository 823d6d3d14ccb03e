"""Times each op on thinflow and on TensorFlow, checks that they agree, and prints the worst first.

Every case runs at a small and at a realistic size, eagerly and in a `tf.function`. The engines have
a process each, and take turns. A figure is thinflow's time as a multiple of TensorFlow's.
"""

import argparse
import json
import os
import pickle
import select
import statistics
import subprocess
import sys
from pathlib import Path

from cases import CASES
from results import difference

WORKER = Path(__file__).with_name("worker.py")
COLUMNS = [(size, mode) for size in ("realistic", "small") for mode in ("function", "eager")]
SECONDS_FOR_AN_ANSWER = 120


class Failed(Exception):
    """An engine could not run a case."""


class Engine:
    """A worker process, which is started again if a case crashes it or hangs."""

    def __init__(self, name, python, options):
        self.name = name
        self.command = [python, WORKER, name, "cpu" if options.cpu else "wall"]
        self.seconds = 0.008 if options.quick else 0.15
        self.env = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}
        if options.cpu:
            self.env |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        self.process = None

    def measure(self, case, size, mode):
        """The time of a call, and a summary of its result."""
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, env=self.env)
        pickle.dump((case, size, mode, self.seconds), self.process.stdin)
        self.process.stdin.flush()
        try:
            if not select.select([self.process.stdout], [], [], SECONDS_FOR_AN_ANSWER)[0]:
                raise EOFError
            answer = pickle.load(self.process.stdout)
        except EOFError:
            self.close()
            raise Failed(f"{self.name} crashed or hung") from None
        if isinstance(answer, str):
            raise Failed(f"{self.name}: {answer}")
        return answer

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None


def compare(name, engines, columns):
    """A row: both engines' seconds for each column, and what went wrong if anything did."""
    row = {"name": name, "family": CASES[name].family, "seconds": {}, "problem": None}
    for size, mode in columns:
        try:
            (ours, result), (theirs, expected) = (e.measure(name, size, mode) for e in engines)
        except Failed as failure:
            return row | {"problem": f"{failure} ({size}, {mode})"}
        row["seconds"][f"{size} {mode}"] = ours, theirs
        if found := difference(result, expected, CASES[name].tolerance):
            row["problem"] = f"{found} ({size}, {mode})"
    return row


def ratios(row, size=""):
    return [a / b for column, (a, b) in row["seconds"].items() if column.startswith(size)]


def badness(row):
    return bool(row["problem"]), max(ratios(row, "realistic") or ratios(row), default=0)


def duration(seconds):
    scale, unit = (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.{1 if seconds * scale < 10 else 0}f} {unit}"


def report(rows, columns, limit):
    """Prints a Markdown table, and then a line for each column."""
    labels = [f"{size} {mode}" for size, mode in columns]
    print("| Case | " + " | ".join(label.capitalize() for label in labels) + " |")
    print("| --- " * (len(labels) + 1) + "|")
    for row in rows:
        cells = [f"{row['family']}: {row['name']}"]
        cells += [f"{a / b:.2f} ({duration(a)})" for a, b in row["seconds"].values()]
        print("| " + " | ".join(cells) + " |" + f" FAILED: {row['problem']}" * bool(row["problem"]))
    print()
    for label in labels:
        found = [ratio for row in rows for ratio in ratios(row, label)] or [float("nan")]
        print(
            f"{label}: geometric mean {statistics.geometric_mean(found):.2f} over {len(found)} "
            f"cases; {sum(ratio > 1 for ratio in found)} above 1, "
            f"{sum(ratio > limit for ratio in found)} above {limit}"
        )
    print(f"{sum(bool(row['problem']) for row in rows)} failed or gave another result")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only cases whose name or family has one of these")
    parser.add_argument("--tensorflow", default=sys.executable, help="a Python with TensorFlow")
    parser.add_argument("--quick", action="store_true", help="time each for 8 ms, not 150")
    parser.add_argument(
        "--cpu", action="store_true", help="for a loaded machine: CPU time, on one thread"
    )
    parser.add_argument("--size", choices=["realistic", "small"], help="only this size")
    parser.add_argument("--mode", choices=["function", "eager"], help="only this mode")
    parser.add_argument("--limit", type=float, default=1.5, help="fail above this, if realistic")
    parser.add_argument("--json", type=Path, help="also write all times to this file")
    parser.add_argument("--list", action="store_true", help="only print the cases' names")
    options = parser.parse_args()
    options.cases = [
        name
        for name, case in CASES.items()
        if any(word.lower() in f"{case.family}: {name}".lower() for word in options.names or [""])
    ]
    if not options.cases:
        parser.error("no case has such a name; see --list")
    return options


def main():
    options = parse_options()
    if options.list:
        print("\n".join(f"{CASES[name].family}: {name}" for name in options.cases))
        return 0
    columns = [c for c in COLUMNS if {options.size, options.mode} <= {None, *c}]
    engines = [
        Engine("thinflow", sys.executable, options),
        Engine("tensorflow", options.tensorflow, options),
    ]
    rows = []
    try:
        for name in options.cases:
            if sys.stderr.isatty():
                print(f"\r{len(rows)}/{len(options.cases)} {name}\033[K", end="\r", file=sys.stderr)
            rows.append(compare(name, engines, columns))
    finally:
        for engine in engines:
            engine.close()
    rows.sort(key=badness, reverse=True)
    report(rows, columns, options.limit)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    worst = max((ratio for row in rows for ratio in ratios(row, "realistic")), default=0)
    return int(worst > options.limit or any(row["problem"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
