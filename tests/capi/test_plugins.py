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
    run("cc", "-shared", "-fPIC", folder / "source.c", "-o", folder / f"{name}.so", *flags)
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


HANDING_OVER = """
#include "tensorflow/core/common_runtime/next_pluggable_device/c/plugin_c_api.h"
#include "tensorflow/c/experimental/next_pluggable_device/c_api.h"

static void prepare(TF_Status* status) {
  static PJRT_NamedValue option = {PJRT_NamedValue_STRUCT_SIZE, nullptr, "cpu_device_count", 16};
  option.type = PJRT_NamedValue_kInt64, option.int64_value = 2, option.value_size = 1;
  TF_CreateAndSetPjRtCApiClient("NEXT", status, &option, 1);
}

extern "C" const TFNPD_Api* TFNPD_InitPlugin(TFNPD_PluginParams* params, TF_Status* status) {
  static TFNPD_Api api = {TFNPD_Api_STRUCT_SIZE};
  api.TFNPD_InitPluginInternalDeviceStates = prepare;
  params->struct_size = TFNPD_PLUGIN_PARAMS_STRUCT_SIZE, params->device_type = "NEXT";
  return &api;
}

extern "C" const PJRT_Api* GetPjrtApi() { return nullptr; }
"""


def test_a_pjrt_api_is_handed_over_with_its_options(tmp_path, run_script):
    """No package here has a PJRT library for the CPU, so JAX's own client stands in for its one."""
    (tmp_path / "next.cc").write_text(HANDING_OVER)
    flags = "-shared", "-fPIC", f"-I{real() / 'include'}"
    run("c++", *flags, tmp_path / "next.cc", "-o", tmp_path / "next.so")
    run_script("""
        import os
        from unittest import mock
        import jax
        import tensorflow as tf
        from jaxlib import xla_client

        names = "load_pjrt_plugin_dynamically", "initialize_pjrt_plugin", "make_c_api_client"
        client = jax.devices("cpu")[0].client
        load, start, make = calls = [mock.create_autospec(getattr(xla_client, x)) for x in names]
        make.return_value = client
        with mock.patch.multiple(xla_client, **dict(zip(names, calls))):
            tf.load_library("next.so")
        load.assert_called_once_with("NEXT", os.path.abspath("next.so"))
        make.assert_called_once_with("NEXT", {"cpu_device_count": 2})
        result = tf.function(lambda x: x @ x)(tf.ones([2, 2]))
        assert result.device.endswith("NEXT:0") and result.numpy().tolist() == [[2, 2], [2, 2]]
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
