"""The example plug-ins as pip installs them, and the checks on registration."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import thinflow as tf

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a process that has the four examples, and one that is broken."""
    site = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    options = ["--quiet", "--offline", "--no-cache", "--no-build-isolation", "--target", site]
    subprocess.run([*install, *options, *sorted(EXAMPLES.iterdir())], check=True)
    (broken := site / "broken-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[thinflow.ops]\nbad = no_such_module:Op\n")
    return {"PYTHONPATH": str(site)}


def test_the_device(installed, run_script):
    source = """
        import tensorflow as tf
        x = tf.Variable(1.0)
        with tf.device("HALF:0"), tf.GradientTape() as tape:
            y = x / 3
        print(float(y), float(tape.gradient(y, x)), y.device[-6:])
    """
    assert run_script(source, env=installed).stdout == "0.333251953125 0.333251953125 HALF:0\n"


def test_the_op_fuses_differentiates_and_is_saved(installed, run_script):
    source = """
        import tensorflow as tf
        model = tf.Module()
        model.f = tf.function(lambda x: tf.raw_ops.Cube(x=x + 1), [tf.TensorSpec([])])
        tf.saved_model.save(model, "model")
        x = tf.constant(1.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.saved_model.load("model").f(x)
        before = tf.monitoring.host_steps.get_cell().value()
        print(float(model.f(x)), tf.monitoring.host_steps.get_cell().value() - before)
        print(float(y), float(tape.gradient(y, x)), float(tf.raw_ops.Cube(x=2.0)))
    """
    done = run_script(source, env=installed)
    assert done.stdout == "8.0 0\n8.0 12.0 8.0\n"
    assert "'bad' of the package broken is left out" in done.stderr


def test_the_optimizer(installed, run_script):
    source = """
        import tensorflow as tf
        print(float(tf.function(lambda x: tf.debugging.check_numerics(1 / x, "x"))(tf.zeros([]))))
    """
    assert run_script(source, env=installed).stdout == "inf\n"
    assert "InvalidArgumentError" in run_script(source, check=False).stderr


def test_the_file_system(installed, run_script):
    source = """
        import tensorflow as tf
        print([line.numpy() for line in tf.data.TextLineDataset("env://POEM")])
        print(tf.io.gfile.exists("env://POEM"), tf.io.gfile.exists("env://PROSE"))
    """
    done = run_script(source, env={**installed, "POEM": "one\ntwo"})
    assert done.stdout == "[b'one', b'two']\nTrue False\n"


def test_doctor_lists_them(installed):
    command = [sys.executable, "-m", "thinflow", "doctor"]
    report = subprocess.check_output(command, env={**os.environ, **installed}, text=True)
    assert report.count("): loaded") == 4
    assert "bad (ops, from broken): left out. ModuleNotFoundError" in report


OP = {"name": "Nowhere", "inputs": "x: T", "outputs": "y: T", "shape": id, "kernel": id}


@pytest.mark.parametrize(
    ("kind", "members", "named"),
    [
        ("op", {**OP, "interface_version": 2}, "interface_version 2"),
        ("op", {**OP, "kernel": None}, "'kernel'"),
        ("op", {**OP, "gradeint": id}, "'gradeint'"),
        ("op", {**OP, "attrs": "n: int = one"}, "signature"),
        ("device", {"device_type": "TOY", "execute": id}, "'copy_to_device'"),
        ("device", {"device_type": "toy", "pjrt_platform": "cpu"}, "capitals"),
        ("optimizer", {"optimize": id}, "'name'"),
        ("optimizer", {"name": "x", "optimize": id, "passes": {"magic": False}}, "'magic'"),
        ("file_system", {"protocol": "toy"}, "AbstractFileSystem"),
    ],
)
def test_a_faulty_plug_in_is_refused_by_name(kind, members, named):
    plugin = type("Faulty", (), {"interface_version": 1, **members})
    with pytest.raises(tf.errors.FailedPreconditionError, match=f"Faulty.*{named}"):
        getattr(tf.plugins, f"register_{kind}")(plugin)


def test_a_name_is_taken_once():
    with pytest.raises(tf.errors.AlreadyExistsError):
        tf.plugins.register_op(type("Again", (), {**OP, "interface_version": 1, "name": "Sin"}))


def test_an_optimizer_may_not_lose_a_result():
    members = {"interface_version": 1, "name": "lossy", "optimize": lambda _, g, keep: type(g)()}
    tf.plugins.register_optimizer(type("Lossy", (), members))
    try:
        with pytest.raises(tf.errors.FailedPreconditionError, match="lossy removed"):
            tf.function(tf.sin)(tf.constant(1.0))
    finally:
        tf.plugins.unregister_optimizer("lossy")
