"""C programs that are built against our headers. Real TensorFlow's library is their oracle."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from thinflow.capi import build, declarations
from thinflow.core.errors import FailedPreconditionError

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs" / "c-api.md"
SCENARIOS = re.findall(r"SCENARIO\((?!name)(\w+)\)", (HERE / "client.c").read_text())


def run(*command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a prefix é")
    run(sys.executable, "-m", "thinflow", "c-library", folder)
    return folder


def compiled(prefix, source, *flags, name=None):
    program = prefix / (name or source.stem)
    link = [f"-L{prefix / 'lib'}", "-ltensorflow", f"-Wl,-rpath,{prefix / 'lib'}"]
    run("cc", "-Wall", "-Werror", f"-I{prefix / 'include'}", *flags, source, "-o", program, *link)
    return program


@pytest.fixture(scope="module")
def client(prefix):
    return compiled(prefix, HERE / "client.c")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_program_prints_what_it_does_with_tensorflow(client, scenario):
    real = Path(importlib.util.find_spec("tensorflow").origin).parent
    both = "libtensorflow_cc.so.2 libtensorflow_framework.so.2"
    expected = run(client, scenario, env={"LD_LIBRARY_PATH": str(real), "LD_PRELOAD": both})
    assert run(client, scenario, env={}) == expected != ""


def test_a_loop_has_a_gradient(client):
    """TensorFlow cannot run the one that it builds."""
    assert run(client, "loops", env={"WITH_GRADIENT": "1"}).splitlines()[1].endswith(" 3.3750")


@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
def test_each_header_compiles_alone(prefix, language, standard):
    flags = f"-x{language}", f"-std={standard}", "-fsyntax-only", "-Wall", "-Werror"
    for header in declarations.header_texts():
        run("cc", *flags, f"-I{prefix / 'include'}", "-include", header, os.devnull)


def test_the_table_and_the_exports_agree(prefix):
    listing = run("nm", "-D", "--defined-only", prefix / "lib" / "libtensorflow.so.2")
    exported = {line.split()[-1] for line in listing.splitlines()}
    declared = {each.symbol for each in declarations.table().functions}
    assert declared == {name for name in exported if "TF" in name}


def test_every_binding_exists_when_loaded_into_a_running_python(prefix, run_script):
    source = """
        import ctypes, sys
        library = ctypes.CDLL(sys.argv[1])
        library.TF_DeleteGraph(None)
        from thinflow.capi import bridge, declarations
        print(len([bridge._adapter(each) for each in declarations.table().bound]))
    """
    done = run_script(source, prefix / "lib" / "libtensorflow.so")
    assert int(done.stdout) == len(declarations.table().bound)


def test_rounds_do_not_grow_the_process(prefix):
    before, after = map(int, run(compiled(prefix, HERE / "rounds.c")).split())
    assert after - before < 2048


def test_the_manual_is_right(prefix):
    manual = DOCS.read_text()
    source, output = re.search(r"```c\n(.*?)```.*?```text\n(.*?)```", manual, re.S).groups()
    (prefix / "example.c").write_text(source)
    model = HERE.parents[1] / "examples" / "iris" / "model"
    assert run(compiled(prefix, prefix / "example.c"), model) == output
    refusals = [each for each in declarations.table().bound if each.binding[:6] == "refuse"]
    refused = [each.name for each in refusals if "PJRT" not in each.binding]
    assert [name for name in refused if f"`{name}`" not in manual] == []


def test_python_loads_ops_and_optimizers(prefix, run_script):
    library = compiled(prefix, HERE / "extension.c", "-shared", "-fPIC", name="extension.so")
    source = """
        import sys
        import pytest
        import tensorflow as tf

        ops = tf.load_op_library(sys.argv[1])
        x, y = tf.constant([5.0, 7.0]), tf.constant([1.0, 2.0])
        assert ops.weighted_sum([x, y]).numpy().tolist() == [4, 5]
        f = tf.function(lambda x: ops.WeightedSum(terms=[x, tf.sin(x * 0)], weights=[2, 3]))
        assert f(x).numpy().tolist() == [13, 17]
        assert f.get_concrete_function(x).output_shapes == [2]
        with pytest.raises(ValueError, match="rank"):
            f(tf.constant(1.0))
        with pytest.raises(tf.errors.NotFoundError, match="int32"):
            ops.weighted_sum([[1], [2]])
        with pytest.raises(tf.errors.InvalidArgumentError, match="at least 2"):
            ops.weighted_sum([x])
        with pytest.raises(tf.errors.NotFoundError):
            tf.load_op_library("./absent.so")
        with pytest.raises(tf.errors.FailedPreconditionError, match="optimize_func"):
            tf.load_library(sys.argv[2])
        print(hasattr(tf.load_op_library(sys.argv[1]), "weighted_sum"))
    """
    flags = "-shared", "-fPIC", "-DBROKEN", "-Wno-unused-function"
    broken = compiled(prefix, HERE / "extension.c", *flags, name="broken.so")
    assert run_script(source, library, broken).stdout == "True\n"


def test_the_parallel_device(prefix):
    """TensorFlow's library does not export its own."""
    printed = run(compiled(prefix, HERE / "parallel.c")).splitlines()
    assert [line.split()[-1] for line in printed] == [
        *("/device:CPU:1", "4.0000", "9.0000"),
        *("/device:CPU:1", "0", "1"),
        *("12", "10.0000"),
    ]


def test_a_library_loads_though_the_cache_is_damaged(prefix, run_script, tmp_path):
    library = compiled(prefix, HERE / "extension.c", "-shared", "-fPIC", name="cached.so")
    source, cache = f"import tensorflow as tf; tf.load_op_library({str(library)!r})", tmp_path / "c"
    run_script(source, env={"THINFLOW_CACHE_DIR": str(cache)})
    (built,) = cache.glob("*/lib/libtensorflow.so")
    os.truncate(built, 5000)
    for folder in (cache, tmp_path / "script.py" / "no folder"):
        run_script(source, env={"THINFLOW_CACHE_DIR": str(folder)})


def test_workers_coordinate(prefix):
    launcher = Path(sys.executable).with_name("mpiexec")
    printed = run(launcher, "-n", "2", compiled(prefix, HERE / "cluster.c"))
    assert sorted(printed.splitlines()) == ["first got 15", "second read hello"]


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc -O2")
    with pytest.raises(FailedPreconditionError, match="no 'no-such-cc'"):
        build.build_library(tmp_path)
