"""`thinflow link`, the stand-in distributions, and what `install()` passes on."""

import importlib.metadata
import os
import site
import subprocess
import tomllib
import venv
from pathlib import Path

import pytest

import thinflow
from thinflow.dropin import STAND_IN

PROJECT = Path(__file__).parents[2]
WHO = "import tensorflow as tf; print(tf.constant(1).__class__.__module__)"


class Environment:
    """A new virtual environment, with thinflow and the command's own dependencies on its path."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin" / "python"
        (self.site,) = folder.glob("lib/python*/site-packages")
        borrowed = folder / "borrowed"
        borrowed.mkdir()
        for entry in Path(site.getsitepackages()[0]).iterdir():
            if not entry.name.startswith(("tensorflow", "keras")):
                (borrowed / entry.name).symlink_to(entry)
        self.path_file = self.site / "borrowed.pth"
        self.path_file.write_text(f"{Path(thinflow.__file__).parents[1]}\n{borrowed}\n")

    def run(self, *arguments, **variables):
        done = subprocess.run(
            [self.python, *arguments], capture_output=True, text=True, env=os.environ | variables
        )
        return done.returncode, done.stdout + done.stderr


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


def test_link_switches_plain_python_and_unlink_leaves_nothing(environment):
    before = set(environment.site.rglob("*"))
    for _ in range(2):
        status, printed = environment.run("-m", "thinflow", "link")
        assert status == 0 and "pip install tensorflow" in printed
    versions = (
        "from importlib.metadata import version as v; print(v('tensorflow'), v('tensorflow-cpu'))"
    )
    printed = environment.run("-c", f"{versions}; {WHO}", PYTHONDONTWRITEBYTECODE="1")[1]
    assert printed.split() == [thinflow.__version__] * 2 + ["thinflow.core.tensor"]
    assert "Removed" in environment.run("-m", "thinflow", "unlink")[1]
    assert set(environment.site.rglob("*")) == before
    assert "not linked" in environment.run("-m", "thinflow", "unlink")[1]


@pytest.mark.parametrize("name", ["tensorflow", "tf_nightly"])
def test_link_and_unlink_leave_a_real_installation_alone(environment, name):
    folder = environment.site / f"{name}-2.22.0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.22.0\n")
    (folder / "RECORD").write_text("tensorflow/__init__.py,,\n")
    before = set(environment.site.rglob("*"))
    status, printed = environment.run("-m", "thinflow", "link")
    assert status == 1 and f"pip uninstall {name}" in printed
    environment.run("-m", "thinflow", "unlink")
    assert set(environment.site.rglob("*")) == before


def test_install_answers_for_the_distribution_and_reaches_child_processes(environment):
    program = f"""
import importlib.metadata, importlib.util, subprocess, sys, thinflow
thinflow.install()
print(importlib.metadata.version("tensorflow"), bool(importlib.util.find_spec("tensorflow").origin))
print(importlib.util.find_spec("tensorflow.contrib"), flush=True)
subprocess.run([sys.executable, "-c", {WHO!r}])
"""
    printed = environment.run("-c", program)[1]
    assert printed.split() == [thinflow.__version__, "True", "None", "thinflow.core.tensor"]


def test_a_child_in_an_environment_without_thinflow_keeps_its_own_module(environment):
    environment.path_file.unlink()
    (environment.site / "tensorflow.py").write_text("own = True")
    program = "import tensorflow; print(tensorflow.own)"
    assert environment.run("-c", program, PYTHONPATH=STAND_IN) == (0, "True\n")


@pytest.mark.parametrize("first", ["", "import tensorflow;"])
def test_a_library_of_compiled_ops_says_why_it_cannot_load(environment, first):
    (environment.site / "tensorflow_text.py").write_text("import tensorflow")
    printed = environment.run("-c", f"{first}import tensorflow_text", PYTHONPATH=STAND_IN)[1]
    assert "tensorflow_text cannot load on thinflow: its ops are C++" in printed


@pytest.mark.parametrize("name", ["tensorflow", "tensorflow-cpu"])
def test_the_installable_stand_in_is_the_one_that_link_writes(name):
    project = tomllib.loads((PROJECT / "stand-ins" / name / "pyproject.toml").read_text())[
        "project"
    ]
    (linked,) = importlib.metadata.distributions(name=name, path=[STAND_IN])
    assert project["version"] == linked.version == thinflow.__version__
    assert project["dependencies"] == linked.requires
    assert project["description"] == linked.metadata["Summary"]
