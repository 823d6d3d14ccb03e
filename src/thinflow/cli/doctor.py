"""`thinflow doctor`: what this installation has, what it lacks, and how to get that."""

import importlib.metadata
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator

import typer

from thinflow.cli.reporting import printable

_VARIABLES = ("THINFLOW_", "TF_NUM_", "TF_USE_LEGACY_KERAS", "KERAS_", "CUDA_VISIBLE_", "JAX_")
"""Not every TF_ variable, since other programs keep secrets in some."""


def _system() -> Iterator[str]:
    from thinflow.api.version import VERSION

    yield f"thinflow {importlib.metadata.version('thinflow')}, following TensorFlow {VERSION}"
    yield f"Python {platform.python_version()} on {platform.platform()}"


def _processor() -> Iterator[str]:
    import llvmlite.binding as llvm

    from thinflow.compiler.cpu import target, threads

    host = target.host()
    version = ".".join(map(str, llvm.llvm_version_info))
    yield f"{llvm.get_host_cpu_name()}, compiled for by LLVM {version}"
    yield f"Instruction set {host.name}: {host.registers} vectors of {host.vector_bytes} bytes"
    yield f"{threads.thread_count()} threads, of {os.cpu_count()} processors"


def _compiler() -> Iterator[str]:
    import thinflow as tf

    with tf.device("CPU:0"):
        total = tf.function(lambda x: tf.reduce_sum(x @ x))(tf.ones([8, 8]))
    if total != 512:
        raise ArithmeticError(f"a compiled product gave {total}, and not 512")
    yield "A compiled function gives the right result."


def _cache() -> Iterator[str]:
    from thinflow.compiler.cpu import cache

    try:
        folder = cache.usable_folder()
        sizes = [path.stat().st_size for path in folder.glob("*.o")]
        yield f"{folder}: {len(sizes)} kernels, {sum(sizes) >> 20} of {cache.MOST_BYTES >> 20} MB"
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        name = cache.folder() or "The cache"
        yield f"{name} cannot be written ({error.strerror}), so every process compiles again."
        yield "Set THINFLOW_CACHE_DIR to a folder of your own."


def _version(library: str) -> str | None:
    try:
        return f"{library} {importlib.metadata.version(library)}"
    except importlib.metadata.PackageNotFoundError:
        return None


def _extras() -> Iterator[str]:
    libraries: dict[str, list[str]] = {}
    for requirement in importlib.metadata.requires("thinflow") or ():
        if match := re.fullmatch(r"([\w.-]+).*extra == .(\w+).", requirement):
            libraries.setdefault(match[2], []).append(match[1])
    for extra, names in libraries.items():
        if extra != "all" and not extra.startswith("cuda"):  # The part on GPUs covers those.
            missing = [name for name in names if _version(name) is None]
            found = ", ".join(filter(None, map(_version, names)))
            yield f"{extra}: " + (f"missing. pip install {' '.join(missing)}" if missing else found)


def _plugins() -> Iterator[str]:
    from thinflow.runtime.plugins.discovery import installed_plugins

    for kind, name, package, error in (outcomes := installed_plugins()):
        state = "loaded" if error is None else f"left out. {type(error).__name__}: {error}"
        yield f"{name} ({kind}, from {package}): {state}"
    if not outcomes:
        yield "None is installed."


def _gpu() -> Iterator[str]:
    from thinflow.runtime.devices.diagnosis import diagnose

    return diagnose()


def _settings() -> Iterator[str]:
    found = [f"{k}={value}" for k, value in sorted(os.environ.items()) if k.startswith(_VARIABLES)]
    return iter(found or ["No variable that affects thinflow is set."])


_PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "System": _system,
    "CPU": _processor,
    "Compiler": _compiler,
    "Cache": _cache,
    "Extras": _extras,
    "Plug-ins": _plugins,
    "GPU": _gpu,
    "Settings": _settings,
}


def doctor() -> None:
    """Check this installation, and say how to get what it lacks."""
    failed = []
    for title, lines in _PARTS.items():
        print(title)
        try:
            for line in lines():
                print(f"  {printable(line)}")
        except Exception as error:  # The other parts may hold the reason.
            print(f"  Failed. {type(error).__name__}: {printable(error)}")
            failed.append(title)
    if failed:
        print(f"Something is wrong under: {', '.join(failed)}.", file=sys.stderr)
        raise typer.Exit(1)
