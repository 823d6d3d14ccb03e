"""Turns IR text into callable code. Equal texts share it, in the process and on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import llvmlite

from thinflow.compiler import statistics
from thinflow.compiler.cpu import cache, linking
from thinflow.compiler.cpu.cache_keys import key_of
from thinflow.compiler.cpu.objects import Batch
from thinflow.compiler.cpu.target import Target, host
from thinflow.core.garbage import seldom_collected
from thinflow.core.locks import new_lock

lock = new_lock(fork_waits=True)
"""Held while LLVM works. A fork waits for it, since LLVM's own locks would stay taken."""


class Unit(NamedTuple):
    """Names the code of one text, in any process."""

    key: str
    externals: tuple[str, ...]
    """The functions of the C library that it calls."""


class MissingCode(LookupError):
    """The cache no longer has the object code of a unit that another process compiled."""


class Code:
    """The symbol `entry` of one text. It is freed together with all that was linked with it."""

    def __init__(self, linked: linking.Image | linking.Engine, name: str) -> None:
        self._linked = linked
        self.address = linked.address(name)


_discarded: list[Callable[[], None]] = []
_loaded: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()


def _discard(*closers: Callable[[], None]) -> None:
    """The collector may call this on a thread for which the holder of the lock is waiting."""
    _discarded.extend(closers)
    if lock.acquire(blocking=False):
        _close_discarded()
        lock.release()


def _close_discarded() -> None:
    while _discarded:
        _discarded.pop(0)()


class _Session:
    """What has been asked for while `compiling`, and is not linked yet."""

    current: _Session | None = None

    def __init__(self) -> None:
        self.batch = Batch(host())
        self.objects: dict[str, bytes] = {}
        self.kept: dict[str, Code] = {}


@contextlib.contextmanager
def compiling() -> Iterator[_Session]:
    """Takes the lock. Within it, texts compile in the background from `submit` to `link`."""
    with lock:
        if _Session.current is not None:
            yield _Session.current
            return
        _Session.current = session = _Session()
        try:
            with seldom_collected():
                yield session
            _collect(session)  # What was compiled ahead, such as the driver, is needed later.
        finally:
            _Session.current = None
            session.batch.close()
            _close_discarded()


def _collect(session: _Session) -> None:
    for key, content in session.batch.finish():
        session.objects[key] = content
        cache.write(key, content)


@functools.lru_cache(256)
def _unit_of(text: str, target: Target) -> Unit:
    digest = hashlib.sha256(f"{llvmlite.__version__}{sys.platform}{target}{text}".encode())
    externals = re.findall(r"^declare [^@]*@(\w+)\(", text, re.MULTILINE)
    return Unit(digest.hexdigest()[:32], tuple(externals))


def _is_at_hand(session: _Session, key: str) -> bool:
    if key in session.kept or key in session.objects or key in session.batch:
        return True
    if (code := _loaded.get(key)) is not None:
        session.kept[key] = code
    elif (content := cache.read(key)) is not None:
        statistics.count("cache hits")
        session.objects[key] = content
    return key in session.kept or key in session.objects


def submit(text: str) -> Unit:
    """Starts to compile a text, unless this process or the cache has it. Call it `compiling`."""
    session, unit = _Session.current, _unit_of(text, host())
    assert session is not None, "no compilation is under way"
    if not _is_at_hand(session, unit.key):
        statistics.count("compiled kernels")
        session.batch.add(unit.key, text.replace("@entry", f"@k{unit.key}"))
    return unit


def submit_once(name: str, write: Callable[[], str]) -> Unit:
    """`submit` for a text that depends on the target alone, so that later processes write none."""
    session, key = _Session.current, key_of(name, host())
    assert session is not None, "no compilation is under way"
    if (stored := cache.read(key)) is not None:
        first, *externals = stored.decode().split()
        if _is_at_hand(session, first):
            return Unit(first, tuple(externals))
    unit = submit(write())
    cache.write(key, " ".join([unit.key, *unit.externals]).encode())
    return unit


def is_cached(name: str) -> bool:
    """Whether an earlier process has left what `submit_once` makes."""
    return cache.read(key_of(name, host())) is not None


def link(units: Sequence[Unit]) -> list[Code]:
    """The code of each unit."""
    with compiling() as session, statistics.timed("LLVM"):
        _collect(session)
        if not all(_is_at_hand(session, unit.key) for unit in units):
            raise MissingCode
        missing = [unit for unit in dict.fromkeys(units) if unit.key not in session.kept]
        if missing:
            objects = {session.objects.pop(key): externals for key, externals in missing}
            linked = (
                linking.Image(objects)
                if linking.links_itself(host())
                else linking.Engine(objects, host(), _discard)
            )
            for key, _ in missing:
                session.kept[key] = _loaded[key] = Code(linked, f"k{key}")
        return [session.kept[unit.key] for unit in units]


def load(texts: Sequence[str]) -> list[Code]:
    with compiling():
        return link(list(map(submit, texts)))
