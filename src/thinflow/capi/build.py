"""Builds libtensorflow.so, its headers and its pkg-config file."""

from __future__ import annotations

import contextlib
import io
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from thinflow.capi import declarations
from thinflow.core.errors import FailedPreconditionError, InternalError
from thinflow.core.version import VERSION

_MAJOR = VERSION.partition(".")[0]
_MODULE = "_thinflow_c"

# What Python calls of native/.
_NATIVE = """
TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status*);
void TF_SetStatus(TF_Status*, int, const char*);
int TF_GetCode(TF_Status*);
const char* TF_Message(TF_Status*);
TF_Buffer* TF_NewBuffer(void);
void TF_DeleteBuffer(TF_Buffer*);
void TF_DeleteTensor(TF_Tensor*);
void TF_SetShape(TF_Tensor*, const int64_t*, int);
void thinflow_fill_buffer(TF_Buffer*, const char*, size_t);
TF_Tensor* thinflow_allocate(int, const int64_t*, int);
TF_Tensor* thinflow_borrow(int, const int64_t*, int, void*, size_t, void (*)(void*, size_t, void*), void*);
void thinflow_share(TF_Tensor*, TF_Tensor*);
void* thinflow_objects(void*);
char* strdup(const char*);
"""  # noqa: E501

# A binary that was linked to TensorFlow asks for these versions, of its C library or of its wheel.
_VERSIONS = "VERS_1.0 {}; tensorflow {};"
FORWARDERS = ("libtensorflow_framework", "libtensorflow_cc")
"""The other names under which TensorFlow has parts of the API. Plug-ins link to these."""

_START = """
import sys
from {module} import ffi, lib
sys.path.append({home!r})  # In case it was found through PYTHONPATH.
from thinflow.capi import bridge
bridge.attach(ffi, lib)
"""

_PKG_CONFIG = """\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: TensorFlow
Description: TensorFlow's C API, on thinflow
Version: {version}
Libs: -L${{libdir}} -ltensorflow
Cflags: -I${{includedir}}
"""


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if shutil.which(command[0]) is None:
        raise FailedPreconditionError.of(
            f"Building the C library needs a C compiler, and there is no {command[0]!r}. "
            "Install one, or name it in the variable CC."
        )
    return command


def _libpython() -> Path:
    if sys.platform != "linux":
        raise FailedPreconditionError.of("The C library can be built only on Linux.")
    folder = Path(sysconfig.get_config_var("LIBDIR"))
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    # A Python that was moved after its build, as conda's and uv's are, has it under its prefix.
    for path in (folder / name, Path(sys.base_prefix) / "lib" / name):
        if path.exists():
            return path
    raise FailedPreconditionError.of(
        f"The C library needs a shared libpython, and {folder} has no {name}. Install it (on "
        "Debian, python3-dev), or use a Python that was built with --enable-shared."
    )


def _write_glue(path: Path) -> None:
    try:
        import cffi
    except ImportError:
        raise FailedPreconditionError.of(
            "Building the C library needs the library cffi, of thinflow's extra `c`."
        ) from None
    table, ffi = declarations.table(), cffi.FFI()
    known = declarations.with_numbers_for_handles("\n".join([*table.types, _NATIVE]))
    exports = "\n".join(f"{each.prototype(each.symbol)};" for each in table.bound)
    ffi.cdef(known)
    ffi.embedding_api(declarations.with_numbers_for_handles(exports))
    ffi.set_source(_MODULE, f"#include <stdbool.h>\n{known}")
    ffi.embedding_init_code(_START.format(module=_MODULE, home=str(declarations.FOLDER.parents[1])))
    with contextlib.redirect_stdout(io.StringIO()):
        ffi.emit_c_code(str(path))


def _text_macro(name: str, value: object) -> str:
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(str(value)))
    return f'-D{name}="{escaped}"'


def _link(compiler: list[str], name: str, folder: Path, arguments: list[str]) -> Path:
    """Makes a shared library with its usual names. A process that has the old one keeps it."""
    path, soname = folder / f"{name}.so.{VERSION}", f"{name}.so.{_MAJOR}"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        made = Path(scratch, path.name)
        (versions := Path(scratch, "versions")).write_text(_VERSIONS, encoding="utf-8")
        command = [
            *compiler,
            "-shared",
            "-fPIC",
            f"-Wl,-soname,{soname}",
            *("-Xlinker", f"--version-script={versions}"),
            "-o",
            str(made),
            *arguments,
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise InternalError.of(f"The C compiler failed:\n{done.stderr[-4000:]}")
        made.replace(path)
        for link, target in ((soname, path.name), (f"{name}.so", soname)):
            Path(scratch, link).symlink_to(target)
            Path(scratch, link).replace(folder / link)
    return folder / f"{name}.so"


def build_library(folder: Path) -> Path:
    """Writes `lib` and `include` into the folder, and gives the path of the library."""
    compiler, libpython = _compiler(), _libpython()
    lib, include = folder.absolute() / "lib", folder.absolute() / "include"
    files = {include / path: text for path, text in declarations.header_texts().items()}
    files[lib / "pkgconfig" / "tensorflow.pc"] = _PKG_CONFIG.format(version=VERSION)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        _write_glue(glue := Path(scratch, "glue.c"))
        arguments = [
            *("-O1", "-pthread", "-fvisibility=hidden", "-Wl,-Bsymbolic", "-Wl,-z,nodelete"),
            *(f"-I{each}" for each in (include, sysconfig.get_path("include"), np.get_include())),
            '-DCFFI_DLLEXPORT=__attribute__((visibility("default")))',
            "-D_GNU_SOURCE",
            "-DPy_InitializeEx=thinflow_start_python",
            _text_macro("THINFLOW_VERSION", VERSION),
            _text_macro("THINFLOW_PYTHON", sys.executable),
            _text_macro("THINFLOW_LIBPYTHON", libpython),
            *map(str, [glue, *sorted((declarations.FOLDER / "native").glob("*.c")), libpython]),
            *("-ldl", "-Xlinker", "-rpath", "-Xlinker", str(libpython.parent)),
        ]
        library = _link(compiler, "libtensorflow", lib, arguments)
    forward = ["-xc", os.devnull, "-xnone", "-Wl,--no-as-needed,-rpath,$ORIGIN", str(library)]
    for name in FORWARDERS:
        _link(compiler, name, lib, forward)
    return library
