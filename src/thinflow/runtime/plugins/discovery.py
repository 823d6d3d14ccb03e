"""Loads the plug-ins of one kind when that kind is first needed. A broken one is only reported."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from thinflow.core.context import building
from thinflow.core.locks import new_lock
from thinflow.core.upward import upward
from thinflow.runtime.devices.plugin_folders import installed_libraries

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

KINDS = ("devices", "ops", "optimizers", "file_systems")
"""The entry points of a kind are in the group `thinflow.<kind>`."""


class Outcome(NamedTuple):
    kind: str
    name: str
    package: str
    error: Exception | None


outcomes: list[Outcome] = []
_loaded: set[str] = set()
_lock = new_lock()


@functools.cache
def _any_declared() -> bool:
    """A look at the files takes a tenth of the time that `importlib.metadata` does."""
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith((".dist-info", ".egg-info")):
                    path = os.path.join(folder, name, "entry_points.txt")
                    with contextlib.suppress(OSError), open(path, "rb") as file:
                        if b"[thinflow." in file.read():
                            return True
    return False


def load_plugins(kind: str) -> None:
    """Registers the installed plug-ins of a kind, once."""
    with _lock:
        if kind in _loaded:
            return
        _loaded.add(kind)
        if kind != "file_systems" and "C" not in _loaded:
            _loaded.add("C")
            for path in installed_libraries():
                load = functools.partial(upward.libraries.load_library, path)
                _attempt("C", os.path.basename(path), os.path.dirname(path), load)
        if _any_declared():
            import importlib.metadata

            entries = importlib.metadata.entry_points(group=f"thinflow.{kind}")
            for entry in sorted(entries, key=lambda entry: entry.name):
                _load_entry(kind, entry)


def _load_entry(kind: str, entry: EntryPoint) -> None:
    from thinflow.runtime.plugins.registry import REGISTER_BY_KIND

    package = getattr(entry.dist, "name", "")
    _attempt(kind, entry.name, package, lambda: REGISTER_BY_KIND[kind](entry.load()))


def _attempt(kind: str, name: str, package: str, register: Callable[[], object]) -> None:
    failure = None
    try:
        with building(None):
            register()
    except Exception as error:
        failure = error
        logging.getLogger("tensorflow").warning(
            "The plug-in %r of the package %s is left out. %s: %s",
            *(name, package, type(error).__name__, error),
        )
    outcomes.append(Outcome(kind, name, package, failure))


def installed_plugins() -> list[Outcome]:
    """Loads every installed plug-in, and gives for each its kind, name, package and any error."""
    for kind in KINDS:
        load_plugins(kind)
    return list(outcomes)
