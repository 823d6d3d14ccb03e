"""`thinflow run`: starts a program as `python` does, with `import tensorflow` meaning thinflow."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import os
import runpy
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import NoReturn

from thinflow.distribution.launch import is_worker, launch
from thinflow.dropin import install


def run_script(script: str, arguments: list[str]) -> None:
    """Runs a file, or the `__main__.py` of a folder."""
    path = os.path.abspath(script)
    if os.path.isdir(path):
        path = os.path.join(path, "__main__.py")
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _fail(f"cannot open {path}: {error.strerror}")
    with _as_main([script, *arguments], os.path.dirname(os.path.realpath(path))) as main:
        main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def run_workers(count: int, arguments: list[str]) -> None:
    """Runs `thinflow run ARGUMENTS` in several processes that form one job."""
    try:
        launch(count, arguments)
    except OSError as error:
        _fail(str(error))


def run_module(name: str, arguments: list[str]) -> None:
    """Runs a module, or the `__main__` of a package."""
    with _as_main([name, *arguments], os.getcwd()):
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            _fail(f"no module named {name}")
        # Unlike `run_module`, this leaves the program as `__main__`, as `python -m` does.
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]


@contextlib.contextmanager
def _as_main(argv: list[str], folder: str) -> Iterator[ModuleType]:
    """A new `__main__`, which stays for the threads and exit handlers that outlive the program."""
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = folder
    install()
    job = None
    if is_worker():
        from thinflow.core.errors import FailedPreconditionError
        from thinflow.distribution.worker import join

        # Tasks that cannot join may be independent ones. They get the error if they try to meet.
        with contextlib.suppress(FailedPreconditionError):
            job = join()
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    try:
        yield main
    except SystemExit as ending:
        if job is not None and ending.code:  # The others would wait for it.
            if not isinstance(ending.code, int):
                print(ending.code, file=sys.stderr)
            job.abort(ending.code if isinstance(ending.code, int) else 1)
        raise
    except Exception as error:
        # The traceback starts in the program, not in this launcher.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def _fail(message: str) -> NoReturn:
    print(f"thinflow run: {message}", file=sys.stderr)
    sys.exit(2)
