"""The processor that code is made for: its instruction set, vector width and registers."""

from __future__ import annotations

import functools
import os
import platform
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Target:
    name: str
    cpu: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.name in X86_LEVELS

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self.name in ("avx2", "avx512")

    @property
    def fuses_products(self) -> bool:
        """Whether a multiply-add rounds once."""
        return self.name in ("avx2", "avx512", "neon")

    def lanes(self, item_bytes: int) -> int:
        """Narrow integers share a loop with 32-bit values, so they get no more lanes than those."""
        return self.vector_bytes // max(item_bytes, 4)


# From the widest down: the features needed, as NumPy names them, the LLVM processor that has just
# those, the bytes in a vector, and the number of vector registers.
X86_LEVELS = {
    "avx512": (("AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL"), "x86-64-v4", 64, 32),
    "avx2": (("AVX2", "FMA3", "F16C"), "x86-64-v3", 32, 16),
    "sse": (("SSE42",), "x86-64-v2", 16, 16),
    "sse2": ((), "x86-64", 16, 16),
}


def host() -> Target:
    """This processor, or the narrower instruction set that `THINFLOW_ISA` names."""
    return _host(os.environ.get("THINFLOW_ISA", ""))


@functools.cache
def _host(wanted: str) -> Target:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        usable = {"neon": Target("neon", "generic", 16, 32)}
    else:
        # LLVM knows them too, but a warm start does not load it.
        present = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
        usable = {
            name: Target(name, cpu, width, registers)
            for name, (needed, cpu, width, registers) in X86_LEVELS.items()
            if all(present.get(feature) for feature in needed)
        }
    if wanted and wanted not in usable:
        raise ValueError(f"THINFLOW_ISA is {wanted!r}, but this processor has {', '.join(usable)}.")
    return usable[wanted or next(iter(usable))]
