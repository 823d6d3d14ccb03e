"""The commands that describe something: inspect, profile, explain and doctor."""

import json
import re
import subprocess
import sys

import pytest

import thinflow as tf
from thinflow.cli import profile_report
from thinflow.core.catalog import OPS
from thinflow.ops.index import FAMILIES
from thinflow.ops.io.files import FILE_OPS
from thinflow.runtime.devices import diagnosis
from thinflow.runtime.profiling import Recorder


def test_inspect_a_model(command, model):
    report = command("inspect", model).stdout
    assert "Signature label" in report and "[?, 2]" in report and "lacks: none" in report
    assert "serving_default" in json.dumps(json.loads(command("inspect", model, "--json").stdout))


def test_inspect_a_checkpoint_and_records(command, model, tmp_path):
    assert "factor" in command("inspect", model / "variables" / "variables").stdout
    feature = {"size": {"int64_list": {"value": [1]}}}
    with tf.io.TFRecordWriter(tmp_path / "data", "GZIP") as writer:
        writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    assert "size" in command("inspect", tmp_path / "data").stdout


def test_inspect_lists_missing_ops_and_file_ops_as_plain_text(command, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.io.read_file(tf.compat.v1.placeholder(tf.string, [], "path"))
    graph_def = graph.as_graph_def()
    graph_def.node.add(name="odd\x1b[2J[red]", op="Levitate\x07", input=["path"])
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    report = command("inspect", tmp_path / "graph.pb").stdout
    assert "ReadFile" in report and r"Levitate\x07" in report
    assert "\x1b" not in report and "\x07" not in report


def test_inspect_says_which_signature_reaches_a_file_and_runs_nothing(command, tmp_path):
    path, spec = str(tmp_path / "written"), tf.TensorSpec([], tf.string)

    def write(text):
        tf.io.write_file(path, text)
        return text

    def read(name):
        return tf.data.TextLineDataset(name).reduce("", lambda _, line: line)

    functions = {"write": write, "read": read, "plain": tf.identity}
    signatures = {k: tf.function(f).get_concrete_function(spec) for k, f in functions.items()}
    tf.saved_model.save(tf.Module(), tmp_path / "model", signatures)
    report = command("inspect", tmp_path / "model").stdout
    assert re.search(r"WriteFile +reached by write *\n", report)
    assert re.search(r"TextLineDataset +reached by read *\n", report)
    assert not (tmp_path / "written").exists()


def test_every_op_that_takes_a_path_counts_as_touching_files():
    takes_path = re.compile(r"file_?names?|\w+_file|file_pattern|prefix|logdir|descriptor_source")
    for name in FAMILIES:
        arguments = [each.name for each in OPS[name].inputs] + list(OPS[name].attributes)
        assert name in FILE_OPS or not any(map(takes_path.fullmatch, arguments)), name


def test_profile_and_its_trace(command, model, tmp_path):
    trace = tmp_path / "trace.json"
    report = command("profile", model, "--seconds=0", "--size=64", "--trace", trace).stdout
    assert "GB/s" in report and "Mul" in report and re.search("Compilation: .*lower", report)
    events = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
    assert any("Mul" in event["name"] and event["dur"] >= 0 for event in events)


def test_explain_gives_the_reason_for_a_host_step(command, model):
    report = command("explain", model, "--signature", "label").stdout
    assert "no dtype string" in report and "GatherV2" in report


def test_explain_estimates_what_many_threads_would_gain(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: tf.reduce_sum(tf.sin(x)), [tf.TensorSpec([1 << 23])])
    tf.saved_model.save(module, tmp_path, module.f.get_concrete_function())
    command = [sys.executable, "-m", "thinflow", "explain", tmp_path, "--threads", "32"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Estimated on 32 threads" in report and "2048 units" in report


def test_a_program_is_profiled_apart_from_its_output(tmp_path):
    source = "import tensorflow as tf\nprint(tf.function(lambda x: x @ x)(tf.eye(64)).shape)"
    (tmp_path / "main.py").write_text(source)
    command = [sys.executable, "-m", "thinflow", "run", "--profile", tmp_path / "main.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "(64, 64)\n" and "MatMul" in done.stderr
    assert "Outside functions: imports" in done.stderr.partition("What costs the most:")[2]


def test_a_host_loop_and_its_body_are_counted_once(monkeypatch):
    clock = [0]

    def slow(x):
        clock[0] += 10**12
        return x

    @tf.function
    def loop(x):
        for _ in tf.range(3):
            x = tf.ensure_shape(tf.numpy_function(slow, [x], tf.float32), []) + 1
        return x

    loop(0.0)
    monkeypatch.setattr(Recorder, "now", staticmethod(lambda: clock[0]))
    with Recorder() as recorder:
        loop(0.0)
    times = {entry.ops: entry.nanoseconds for entry in recorder.entries.values()}
    assert times["PyFunc"] == sum(times.values()) == 3 * 10**12 and "While" in times
    heading, first = profile_report.cost_lines(recorder, True)
    assert heading == "What costs the most:"
    assert first.startswith(f"100.0%  PyFunc at {__file__}:") and "own Python" in first


def test_the_profiler_of_the_api_writes_a_trace(tmp_path):
    with tf.profiler.experimental.Profile(str(tmp_path)), tf.profiler.experimental.Trace("step"):
        tf.function(tf.tanh)(tf.ones([8]))
    (trace,) = [path for path in tmp_path.rglob("*") if path.is_file()]
    with tf.io.gfile.GFile(trace, "rb") as file:
        content = file.read()
    text = tf.io.decode_compressed(content, "GZIP").numpy() if trace.suffix == ".gz" else content
    assert {"step", "Tanh"} <= {event["name"] for event in json.loads(text)["traceEvents"]}


def test_doctor(command, monkeypatch):
    report = command("doctor").stdout
    assert "Instruction set" in report and "right result" in report and ", pillow " in report
    monkeypatch.setenv("THINFLOW_ISA", "mmx")
    assert "THINFLOW_ISA is 'mmx'" in command("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("status", "has_kernel_driver", "advice"),
    [
        (None, False, "Driver: there is none"),
        (None, True, "LD_LIBRARY_PATH"),
        (100, True, "Unset CUDA_VISIBLE_DEVICES"),
        (803, True, "CUDA error 803"),
        (0, True, "`cuda12` or `cuda13`"),
    ],
)
def test_doctor_names_what_a_gpu_lacks(tmp_path, monkeypatch, status, has_kernel_driver, advice):
    library = tmp_path / "driver.so"
    if status is not None:
        source = f"int cuInit(int flags) {{ return {status}; }}"
        subprocess.run(
            ["cc", "-shared", "-xc", "-", "-o", library], input=source.encode(), check=True
        )
    monkeypatch.setattr(diagnosis, "DRIVER_LIBRARY", str(library))
    monkeypatch.setattr(diagnosis, "KERNEL_DRIVER", tmp_path if has_kernel_driver else library)
    monkeypatch.setattr(diagnosis.default, "has_vendor_plugin", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert advice in list(diagnosis.diagnose())[1]


def test_importing_is_silent_and_loads_little():
    source = "import sys, thinflow as tf; tf.constant(1) + 1; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    heavy = {"llvmlite", "keras", "jax", "tensorflow", "scipy", "fsspec", "ml_dtypes"}
    assert done.stderr == "" and heavy.isdisjoint(done.stdout.split()) and "numpy" in done.stdout
