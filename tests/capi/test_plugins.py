"""The plug-ins of examples/c_plugins, built for TensorFlow and loaded into both libraries."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from thinflow.capi import declarations

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples" / "c_plugins"


def run(*command, **env):
    done = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def real():
    return Path(importlib.util.find_spec("tensorflow").origin).parent


def built(folder, name, old="", new=""):
    """An example, or a copy with one change, compiled against TensorFlow's headers and library."""
    source = (EXAMPLES / f"{name}.c").read_text()
    assert old in source
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "source.c").write_text(source.replace(old, new) if old else source)
    flags = f"-I{real() / 'include'}", f"-L{real()}", "-l:libtensorflow_framework.so.2"
    options = "-shared", "-fPIC", "-D_GNU_SOURCE"
    run("cc", *options, folder / "source.c", "-o", folder / f"{name}.so", *flags)
    return folder / f"{name}.so"


def test_a_device_does_what_it_does_with_tensorflow(tmp_path):
    library, program = built(tmp_path, "device"), HERE / "programs/on_a_device.py"
    expected, found = (
        run(sys.executable, *launch, program, TF_PLUGGABLE_DEVICE_LIBRARY_PATH=str(library))
        for launch in ([], ["-m", "thinflow", "run"])
    )
    assert (found.stdout, found.stderr) == (expected.stdout, "")
    assert "SIM:1" in found.stdout


def test_a_file_system_does_what_it_does_with_tensorflow(tmp_path):
    library, program = built(tmp_path, "file_system"), HERE / "programs/on_a_file_system.py"
    printed = []
    for launch in ([], ["-m", "thinflow", "run"]):
        (folder := tmp_path / str(len(launch))).mkdir()
        done = run(sys.executable, *launch, program, library, PROJECT_FOLDER=str(folder))
        printed.append((done.stdout, (folder / "top/moved").read_bytes()))
    assert printed[0] == printed[1]


STAMP = "Metadata(info->ops);"
FLAWS = [
    ("device", ".memcpy_htod = copy_in,", "", "SP_StreamExecutor .* no 'memcpy_htod'"),
    ("device", "= SP_PLATFORM_FNS_STRUCT_SIZE", "= 24", "SP_PlatformFns .* too small"),
    (
        "device",
        "  *params->platform =",
        "params->major_version = 3; *params->platform =",
        "version 3",
    ),
    ("device", '.type = "SIM"', '.type = "sim"', "capitals"),
    ("file_system", ".init = start,", "", "TF_FilesystemOps .* no 'init'"),
    ("file_system", STAMP, STAMP + "info->ops->writable_file_ops_abi = 7;", "abi 7"),
    ("file_system", STAMP, STAMP + "info->ops->filesystem_ops_size = 8;", "too small"),
    ("file_system", "info->ops->writable_file_ops =", "", "no 'writable_file_ops'"),
    ("file_system", "malloc, free}", "malloc, NULL}", "no 'plugin_memory_free'"),
]


def test_a_flaw_is_named(tmp_path, run_script):
    cases = [
        (name, str(built(tmp_path / str(number), name, old, new)), message)
        for number, (name, old, new, message) in enumerate(FLAWS)
    ]
    run_script(f"""
        import pytest
        import tensorflow as tf

        register = tf.experimental.register_filesystem_plugin
        for name, path, message in {cases}:
            load = tf.load_library if name == "device" else register
            with pytest.raises(tf.errors.FailedPreconditionError, match=message):
                load(path)
        assert len(tf.config.list_physical_devices()) == 1
    """)


def test_installed_plugins_load_and_a_broken_one_is_left_out(tmp_path, run_script):
    folder = tmp_path / "site-packages" / "tensorflow-plugins"
    built(folder, "device", '"SIM"', '"GPU"')
    (folder / "broken.so").write_text("not a library")
    source = """
        import tensorflow as tf

        assert len(tf.config.list_physical_devices("GPU")) == 2
        x = tf.ones([1000])
        for _ in range(100):
            x = x + x * 0.0
        assert x.device.endswith("GPU:0") and float(tf.reduce_sum(x)) == 1000
        assert 4000 <= tf.config.experimental.get_memory_info("GPU:0")["peak"] < 20_000
    """
    done = run_script(source, env={"PYTHONPATH": str(folder.parent)})
    assert "'broken.so'" in done.stderr and "left out" in done.stderr


def test_an_optimizer_for_a_device_rewrites_the_functions_on_it(tmp_path):
    start, extras = "void TF_InitKernel", (HERE / "device_extras.c").read_text()
    library = built(tmp_path, "device", start, extras + start)
    (program := tmp_path / "program.py").write_text(
        "import tensorflow as tf\n"
        "for name in ('SIM:0', 'SIM:1', 'CPU:0'):\n"
        "    with tf.device(name):\n"
        "        f = tf.function(lambda x, y: tf.sqrt(x - y) + x * y)\n"
        "        print(f(tf.constant(18.0), tf.constant(2.0)).numpy())\n"
    )
    expected, found = (
        run(sys.executable, *launch, program, TF_PLUGGABLE_DEVICE_LIBRARY_PATH=str(library)).stdout
        for launch in ([], ["-m", "thinflow", "run"])
    )
    assert found == expected == "42.0\n42.0\n40.0\n"


def test_a_pjrt_api_is_handed_over_and_its_kernels_get_buffers(tmp_path, run_script):
    """JAX's own client stands in for the one that the library's small API could not serve."""
    flags = "-shared", "-fPIC", f"-I{real() / 'include'}"
    run("c++", *flags, HERE / "next_device.cc", "-o", tmp_path / "next.so")
    run_script("""
        import ctypes
        from unittest import mock
        import jax
        import tensorflow as tf
        from jaxlib import xla_client

        def create(name, options):
            from thinflow.capi.plugins import pjrt_api, pjrt_buffers

            table = pjrt_buffers.apis[name]._table
            pjrt_api._Function(table[pjrt_api.WORDS["Client_Create"]])((ctypes.c_size_t * 11)())
            return jax.devices("cpu")[0].client

        names = "load_pjrt_plugin_with_c_api", "initialize_pjrt_plugin", "make_c_api_client"
        load, start, make = calls = [mock.create_autospec(getattr(xla_client, x)) for x in names]
        make.side_effect = create
        with mock.patch.multiple(xla_client, **dict(zip(names, calls))):
            tf.load_library("next.so")
        assert load.call_args[0][0] == "NEXT" and '"pjrt_c_api"' in repr(load.call_args[0][1])
        make.assert_called_once_with("NEXT", {"cpu_device_count": 2})
        result = tf.function(lambda x: x @ x)(tf.ones([2, 2]))
        assert result.device.endswith("NEXT:0") and result.numpy().tolist() == [[2, 2], [2, 2]]

        total = tf.Variable([1.0, 2.0])
        add = lambda x: tf.raw_ops.Accumulate(total=total.handle, change=x * 2)
        before, ones = total.read_value(), tf.ones([2])
        found = [add(ones), tf.function(add)(ones), total, before]
        assert [each.numpy().tolist() for each in found] == [[3, 4], [10, 12], [5, 6], [1, 2]]
        assert ctypes.CDLL("./next.so").count_buffers() == 0
    """)


def test_the_functions_are_declared_as_they_are_with_tensorflow(tmp_path):
    """C++ refuses a second declaration of a C function whose types differ in any way."""
    table = declarations.table()
    own = ("parallel_device.h", "next_pluggable_device/c_api.h")
    lines = [f'#include "{path}"' for path in table.headers if not path.endswith(own)]
    lines += [
        f'extern "C" {each.prototype(each.name)};'
        for path, items in table.headers.items()
        for each in items
        if not isinstance(each, str) and not path.endswith(own)
    ]
    (tmp_path / "both.cc").write_text("\n".join(lines))
    run("c++", "-fsyntax-only", "-w", f"-I{real() / 'include'}", tmp_path / "both.cc")
