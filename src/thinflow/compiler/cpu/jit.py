"""Turns IR text into callable code. Equal texts share it, in the process and on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from thinflow.compiler import statistics
from thinflow.compiler.cpu import cache
from thinflow.compiler.cpu.cache_keys import key_of
from thinflow.compiler.cpu.objects import Batch, llvm, new_machine
from thinflow.compiler.cpu.target import Target, host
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
    """The symbol `entry` of one text. Its engine, and so the code, is freed with its last user."""

    def __init__(self, engine: _Engine, address: int) -> None:
        self.engine = engine
        self.address = address


class _Engine:
    """Only closing an engine gives memory back, so each batch of new code gets its own."""

    def __init__(self, target: Target) -> None:
        context = llvm().create_context()
        empty = llvm().parse_assembly("", context)
        self.jit = llvm().create_mcjit_compiler(empty, new_machine(target))
        # The finalizer keeps both out of any cycle, where the collector would free the context
        # before the engine that lives in it. At exit llvmlite may be gone already.
        weakref.finalize(self, _discard, self.jit.close, context.close).atexit = False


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
            yield session
        finally:
            _Session.current = None
            session.batch.close()
            _close_discarded()


@functools.lru_cache(64)
def _unit_of(text: str, target: Target) -> Unit:
    digest = hashlib.sha256(f"{llvm().llvm_version_info}{target}{text}".encode())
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


def link(units: Sequence[Unit]) -> list[Code]:
    """The code of each unit."""
    with compiling() as session, statistics.timed("LLVM"):
        for key, content in session.batch.finish():
            session.objects[key] = content
            cache.write(key, content)
        if not all(_is_at_hand(session, unit.key) for unit in units):
            raise MissingCode
        missing = [unit for unit in dict.fromkeys(units) if unit.key not in session.kept]
        if missing:
            engine = _Engine(host())
            for key, externals in missing:
                for name in externals:
                    _provide(name)
                engine.jit.add_object_file(llvm().ObjectFileRef.from_data(session.objects.pop(key)))
            engine.jit.finalize_object()
            for key, _ in missing:
                address = engine.jit.get_global_value_address(f"k{key}")
                session.kept[key] = _loaded[key] = Code(engine, address)
        return [session.kept[unit.key] for unit in units]


def load(texts: Sequence[str]) -> list[Code]:
    with compiling():
        return link(list(map(submit, texts)))


@functools.cache
def _provide(name: str) -> None:
    """A call to a symbol that is not there would crash, so a missing one is an error now."""
    library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    llvm().add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
