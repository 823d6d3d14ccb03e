"""The passes that take a program of primitives to kernels."""

from __future__ import annotations

from collections.abc import Sequence

from thinflow.compiler import nests, verification
from thinflow.compiler.fusion import Fusion, Liveness
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import Kernel


def fuse(live: Liveness, results: Sequence[Value]) -> tuple[dict[Value, list[Kernel]], set[Value]]:
    """The kernels that write each root, and the values that other steps need in memory."""
    verification.check_values(live.values)
    fusion = Fusion(live, results)
    kernels = {root: [*map(nests.build, groups)] for root, groups in fusion.groups.items()}
    verification.check_kernels(kernel for own in kernels.values() for kernel in own)
    return kernels, fusion.kept
