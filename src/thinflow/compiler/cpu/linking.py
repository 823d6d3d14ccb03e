"""Makes object code callable.

On Linux on x86-64 that takes a few relocations, so a process whose code is all in the cache never
loads LLVM, which would cost it 40 ms. Other systems have LLVM's linker.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from thinflow.compiler.cpu.target import Target

_ALLOCATED, _EMPTY, _SYMBOLS, _RELOCATIONS = 2, 8, 2, 4
_ABSOLUTE, _RELATIVE = 1, (2, 4)
# An indirect jump to the address that follows it, since the C library may be over 2 GB away.
_FAR_JUMP = bytes.fromhex("ff2500000000")


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    applies_to: int
    alignment: int
    entry_size: int


def links_itself(target: Target) -> bool:
    return target.is_x86 and sys.platform == "linux"


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if os.name == "nt" else None, use_errno=True)


def _address_in_library(name: str) -> int:
    """A call to a symbol that is not there would crash, so a missing one is an error now."""
    return ctypes.cast(getattr(_library(), name), ctypes.c_void_p).value or 0


class Image:
    """The symbols of some ELF objects, in pages that are freed with it."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        self._content = bytearray()
        self._places: dict[str, int] = {}
        self._absolute: list[tuple[int, int]] = []
        for content in objects:
            self._add(content)
        self._pages = mmap.mmap(-1, len(self._content), mmap.MAP_PRIVATE)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        for place, value in self._absolute:
            struct.pack_into("<Q", self._content, place, self._start + value)
        self._pages.write(self._content)
        extent = ctypes.c_void_p(self._start), ctypes.c_size_t(len(self._content))
        if _library().mprotect(*extent, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), "This system does not let compiled code run")
        self._content.clear()

    def address(self, name: str) -> int:
        return self._start + self._places[name]

    def _append(self, content: bytes, alignment: int) -> int:
        self._content += bytes(-len(self._content) % max(alignment, 1))
        self._content += content
        return len(self._content) - len(content)

    def _add(self, elf: bytes) -> None:
        first, size, count = struct.unpack_from("<40xQ10xHH", elf)
        sections = [
            _Section(*struct.unpack_from("<IIQQQQIIQQ", elf, first + number * size))
            for number in range(count)
        ]
        bodies = [
            bytes(x.size) if x.kind == _EMPTY else elf[x.offset : x.offset + x.size]
            for x in sections
        ]
        starts = {
            number: self._append(bodies[number], max(x.alignment, 64))
            for number, x in enumerate(sections)
            if x.flags & _ALLOCATED
        }
        table = next(number for number, x in enumerate(sections) if x.kind == _SYMBOLS)
        names, symbols = bodies[sections[table].link], []
        for at, section, value in struct.iter_unpack("<I2xHQ8x", bodies[table]):
            name = names[at : names.index(0, at)].decode()
            if name and not section:
                value = self._append(_FAR_JUMP + struct.pack("<Q", _address_in_library(name)), 16)
            symbols.append(starts.get(section, 0) + value)
            self._places[name] = symbols[-1]
        for x, body in zip(sections, bodies, strict=True):
            if x.kind == _RELOCATIONS and x.applies_to in starts:
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", body):
                    self._relocate(starts[x.applies_to] + offset, kind, symbols[symbol] + addend)

    def _relocate(self, place: int, kind: int, value: int) -> None:
        if kind == _ABSOLUTE:
            self._absolute.append((place, value))
        elif kind in _RELATIVE:
            struct.pack_into("<i", self._content, place, value - place)
        else:
            raise NotImplementedError(f"LLVM made a relocation of type {kind}, which is unknown.")


class Engine:
    """`Image` for any system. Only closing one of LLVM's engines gives its memory back."""

    def __init__(
        self,
        objects: Mapping[bytes, Iterable[str]],
        target: Target,
        discard: Callable[..., None],
    ) -> None:
        """Each object comes with the functions that it calls. `discard` gets what frees them."""
        from thinflow.compiler.cpu.objects import llvm, new_machine

        context = llvm().create_context()
        empty = llvm().parse_assembly("", context)
        self._jit = llvm().create_mcjit_compiler(empty, new_machine(target))
        # The finalizer keeps both out of any cycle, where the collector would free the context
        # before the engine that lives in it. At exit llvmlite may be gone already.
        weakref.finalize(self, discard, self._jit.close, context.close).atexit = False
        for content, externals in objects.items():
            for name in externals:
                llvm().add_symbol(name, _address_in_library(name))
            self._jit.add_object_file(llvm().ObjectFileRef.from_data(content))
        self._jit.finalize_object()

    def address(self, name: str) -> int:
        return self._jit.get_global_value_address(name)
