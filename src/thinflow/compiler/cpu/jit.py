"""Turns IR text into callable code. Equal texts share it, in the process and on disk."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from thinflow.compiler import statistics
from thinflow.compiler.cpu import cache
from thinflow.compiler.cpu.target import Target, host
from thinflow.core.locks import new_lock

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

lock = new_lock(fork_waits=True)
"""Held while LLVM works. A fork waits for it, since llvmlite's own lock would stay taken."""


class Code:
    """The symbol `entry` of one text. Its engine, and so the code, is freed with its last user."""

    def __init__(self, engine: _Engine, address: int) -> None:
        self.engine = engine
        self.address = address


class _Engine:
    """Only closing an engine gives memory back, so each batch of new code gets its own."""

    def __init__(self, target: Target) -> None:
        llvm = _llvm()
        self.context = llvm.create_context()
        empty = llvm.parse_assembly("", self.context)
        self.jit = llvm.create_mcjit_compiler(empty, _new_machine(target))

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # llvmlite may be gone already.
            return
        with lock:
            self.jit.close()
            self.context.close()


_loaded: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()


@functools.cache
def _llvm() -> ModuleType:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _new_machine(target: Target) -> TargetMachine:
    processor = _llvm().Target.from_triple(target.triple)
    return processor.create_target_machine(target.cpu, target.features, opt=2, jit=True)


_machine = functools.cache(_new_machine)


def compile_object(text: str, target: Target) -> bytes:
    """The IR is explicit already, so it goes to the code generator with no optimiser before."""
    llvm = _llvm()
    with lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        return _machine(target).emit_object(module)


@functools.lru_cache(64)
def _key(text: str, target: Target) -> str:
    return hashlib.sha256(f"{_llvm().llvm_version_info}{target}{text}".encode()).hexdigest()[:32]


def load(texts: Sequence[str]) -> list[Code]:
    """The code of each text, compiled only if neither this process nor the cache has it."""
    target = host()
    keys = [_key(text, target) for text in texts]
    with lock:
        found = {key: code for key in keys if (code := _loaded.get(key)) is not None}
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        if missing:
            engine = _Engine(target)
            for key, text in missing.items():
                engine.jit.add_object_file(
                    _llvm().ObjectFileRef.from_data(_object(key, text, target))
                )
            engine.jit.finalize_object()
            for key in missing:
                address = engine.jit.get_global_value_address(f"k{key}")
                found[key] = _loaded[key] = Code(engine, address)
    return [found[key] for key in keys]


def _object(key: str, text: str, target: Target) -> bytes:
    for name in re.findall(r"^declare [^@]*@(\w+)\(", text, re.MULTILINE):
        _provide(name)
    content = cache.read(key)
    statistics.count("cache hits" if content else "compiled kernels")
    if content is None:
        content = compile_object(text.replace("@entry", f"@k{key}"), target)
        cache.write(key, content)
    return content


@functools.cache
def _provide(name: str) -> None:
    """A call to a symbol that is not there would crash, so a missing one is an error now."""
    library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    _llvm().add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
