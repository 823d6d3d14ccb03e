"""Lets a Python program load libraries that use the C API, by first giving them that API."""

from __future__ import annotations

import ctypes
import hashlib
import os
import sys
from pathlib import Path

from thinflow.capi import build, declarations
from thinflow.compiler.cpu import cache
from thinflow.core.errors import NotFoundError


def _start_own_library() -> None:
    """Builds libtensorflow once for this Python and these sources, and loads it for all to see."""
    sources = sorted(
        [*declarations.FOLDER.glob("*.txt"), *declarations.FOLDER.glob("native/*.[ch]")]
    )
    content = b"".join(path.read_bytes() for path in (*sources, Path(build.__file__)))
    digest = hashlib.sha256(content + os.fsencode(sys.executable + __file__)).hexdigest()[:16]
    folder = cache.folder() / f"c-library-{digest}"
    last_built = folder / "lib" / "libtensorflow_framework.so"
    if not last_built.exists():
        build.build_library(folder)
    library = ctypes.CDLL(str(last_built), os.RTLD_GLOBAL)
    library.TF_DeleteGraph(None)  # Any call connects it to this interpreter.


def load_ops(path: str) -> list[str]:
    """Loads a library, and gives the names of the ops that it registers."""
    if os.sep in path and not os.path.exists(path):
        raise NotFoundError.of(f"There is no library at {path}.")
    if sys.modules.get("thinflow.capi.native_side") is None:
        _start_own_library()
    from thinflow.capi.libraries import Library

    return Library(path).ops
