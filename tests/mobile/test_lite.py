"""`tf.lite`: what the converter makes gives, in LiteRT's interpreter, what the model gives."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest

from tests.mobile import programs

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("litert_converter") is None, reason="needs the `lite` extra"
)


def thinflow(folder, *arguments):
    command = [sys.executable, "-m", "thinflow", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds what the programs wrote."""
    path = tmp_path_factory.mktemp("lite")
    thinflow(path, "run", programs.__file__)
    return path


def test_every_conversion(folder):
    faults = json.loads((folder / "faults.json").read_text())
    assert not faults, "\n".join(faults.values())


def test_the_command_line_shows_and_runs_a_quantized_file(folder):
    shown = thinflow(folder, "inspect", "uint8.tflite")
    assert "serving_default" in shown and "DEPTHWISE_CONV_2D" in shown
    np.save(folder / "images.npy", programs.normal(2, 12, 12, 3))
    found = json.loads(thinflow(folder, "predict", "uint8.tflite", "images.npy"))["output_0"]
    np.testing.assert_allclose(np.sum(found, 1), [1, 1], atol=0.03)
