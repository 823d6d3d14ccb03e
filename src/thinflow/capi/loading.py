"""Lets a Python program load libraries that use the C API, by first giving them that API."""

from __future__ import annotations

import ctypes
import hashlib
import os
import sys
import tempfile
from pathlib import Path

from thinflow.capi import build, declarations
from thinflow.compiler.cpu import cache
from thinflow.core.errors import NotFoundError


def _cached_folder() -> Path:
    """Where the cache keeps libtensorflow for this Python and these sources."""
    sources = sorted(
        [*declarations.FOLDER.glob("*.txt"), *declarations.FOLDER.glob("native/*.[ch]")]
    )
    content = b"".join(path.read_bytes() for path in (*sources, Path(build.__file__)))
    digest = hashlib.sha256(content + os.fsencode(sys.executable + __file__)).hexdigest()[:16]
    return cache.usable_folder() / f"c-library-{digest}"


def own_library() -> Path:
    """The folder with the `include` and `lib` of libtensorflow. The first call builds it."""
    _built_in(_cached_folder())
    return _cached_folder()


def _start_own_library() -> None:
    """Loads libtensorflow for all to see."""
    try:
        library = _load_from(_cached_folder())
    except OSError:  # The cache cannot be written, or nothing may run from it.
        with tempfile.TemporaryDirectory() as scratch:
            library = _load_from(Path(scratch))
    library.TF_DeleteGraph(None)  # Any call connects it to this interpreter.


def _built_in(folder: Path) -> list[Path]:
    """Builds the library unless it is there and whole. Loading a damaged one would crash."""
    paths = [folder / "lib" / f"{name}.so" for name in ("libtensorflow", *build.FORWARDERS)]
    record = folder / "checksum"

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()

    if not all(map(Path.exists, (*paths, record))) or record.read_bytes() != checksum():
        build.build_library(folder)
        record.write_bytes(checksum())
    return paths


def _load_from(folder: Path) -> ctypes.CDLL:
    return [ctypes.CDLL(str(path), os.RTLD_GLOBAL) for path in _built_in(folder)][0]


def _prepare(path: str) -> None:
    if os.sep in path and not os.path.exists(path):
        raise NotFoundError.of(f"There is no library at {path}.")
    if getattr(sys.modules.get("thinflow.capi.native_side"), "ffi", None) is None:
        _start_own_library()


def load_library(path: str) -> list[str]:
    """Loads a library of devices, ops, kernels or optimizers, and gives the names of its ops."""
    _prepare(path)
    from thinflow.capi.libraries import Library

    return Library(path).ops


def load_file_systems(location: str) -> None:
    """Loads a library that has `TF_InitPlugin`. Paths with its schemes then reach it."""
    path = os.path.abspath(location)
    if not os.path.exists(path):
        raise FileNotFoundError(f"There is no file system plug-in at {path}.")
    _prepare(path)
    from thinflow.capi import libraries

    libraries.load_file_systems(path)
