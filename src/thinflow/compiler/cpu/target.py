"""The processor that code is made for: its instruction set, vector width and registers."""

from __future__ import annotations

import functools
import os
import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self.name in ("avx2", "avx512")

    def lanes(self, item_bytes: int) -> int:
        """Narrow integers share a loop with 32-bit values, so they get no more lanes than those."""
        return self.vector_bytes // max(item_bytes, 4)


# From the widest down: the features needed, the LLVM processor that has just those, the bytes in a
# vector, and the number of vector registers.
X86_LEVELS = {
    "avx512": (("avx512f", "avx512bw", "avx512dq", "avx512vl"), "x86-64-v4", 64, 32),
    "avx2": (("avx2", "fma", "bmi2", "f16c"), "x86-64-v3", 32, 16),
    "sse": (("sse4.2",), "x86-64-v2", 16, 16),
    "sse2": ((), "x86-64", 16, 16),
}


def host() -> Target:
    """This processor, or the narrower instruction set that `THINFLOW_ISA` names."""
    return _host(os.environ.get("THINFLOW_ISA", ""))


@functools.cache
def _host(wanted: str) -> Target:
    import llvmlite.binding as llvm  # It takes longer to import than all of thinflow.

    triple = llvm.get_process_triple()
    if platform.machine().lower() not in ("x86_64", "amd64"):
        usable = {"neon": Target("neon", triple, "generic", "", 16, 32)}
    else:
        present = llvm.get_host_cpu_features()
        usable = {
            name: Target(name, triple, cpu, "", width, registers)
            for name, (needed, cpu, width, registers) in X86_LEVELS.items()
            if all(present.get(feature) for feature in needed)
        }
    if wanted and wanted not in usable:
        raise ValueError(f"THINFLOW_ISA is {wanted!r}, but this processor has {', '.join(usable)}.")
    return usable[wanted or next(iter(usable))]
