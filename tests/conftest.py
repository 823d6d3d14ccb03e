"""Settings and fixtures for all tests."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from samples import fresh_draws
from thinflow import dropin
from thinflow.ops.random.seeds import set_seed

# Real TensorFlow is the oracle: keep it quiet, and on its plain kernels, whose rounding is steady.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
# A read of memory that nothing wrote then gives NaN or -1, in every process.
os.environ["THINFLOW_POISON"] = "1"
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["THINFLOW_VERIFY"] = "1"

_NEEDS_TENSORFLOW = re.compile(
    r"(from|import) (answers|exchange|op_table|oracle|tensorboard|stores)\b"
    r"|def test_\w*(of|with)_tensorflow\("
)


def pytest_addoption(parser):
    parser.addoption("--without-tensorflow", action="store_true", help="Leave its tests out.")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--without-tensorflow") and collection_path.match("test_*.py"):
        return bool(_NEEDS_TENSORFLOW.search(collection_path.read_text(encoding="utf-8"))) or None
    return None


@pytest.fixture(autouse=True)
def _same_samples_in_any_order():
    with fresh_draws():
        yield
    set_seed(None)


@pytest.fixture(autouse=True)
def _the_oracle_stays_real():
    """`tf.keras` makes `tensorflow` mean thinflow, which would then be compared with itself."""
    yield
    assert dropin.STAND_IN not in sys.path, "Switch to thinflow only through `run_script`."


@pytest.fixture
def run_script(tmp_path):
    """Runs source text under `python -m thinflow run` in `tmp_path`, for a `CompletedProcess`.

    It has to succeed, unless `check=False`. `env` adds environment variables.
    """

    def run(source, *arguments, check=True, env=None):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source), encoding="utf-8")
        done = subprocess.run(
            [sys.executable, "-m", "thinflow", "run", script, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run
