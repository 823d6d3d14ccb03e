"""The comparisons with TensorFlow and JAX run, and notice results that differ."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import thinflow as tf

FOLDER = Path(__file__).parents[1] / "benchmarks" / "ops"


def test_ops_are_compared_with_tensorflow(tmp_path):
    options = ["--quick", "--cpu", "--size", "small", "--json", tmp_path / "rows.json"]
    command = [sys.executable, FOLDER / "run.py", "StaticVocabularyTable", "nn.softmax,", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())
    worst = [max(ours / theirs for ours, theirs in row["seconds"].values()) for row in rows]
    assert len(rows) == 3 and worst == sorted(worst, reverse=True)


def test_different_results_are_noticed():
    results = runpy.run_path(str(FOLDER / "results.py"))

    def difference(a, b):
        summaries = [results["summary"](tf, tf.constant(each)) for each in (a, b)]
        return results["difference"](*summaries, 1e-3)

    assert difference([1.0, np.nan], [1.0001, np.nan]) is None
    for a, b in [([1.0], [1.01]), ([1], [1.0]), ([1], [[1]]), (["a"], ["b"])]:
        assert difference(a, b)


def test_a_keras_step_asks_no_more_of_xla_than_on_jax():
    script = FOLDER.parent / "compare" / "stablehlo.py"
    printed = subprocess.check_output([sys.executable, script, "train mlp"], text=True)
    for name in ("ops", "kernels", "copies"):
        ours, theirs = map(int, re.findall(rf"{name} (\d+)", printed))
        assert ours <= theirs, printed
