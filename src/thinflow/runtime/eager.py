"""Runs one large eager op on compiled kernels, as a function that holds just that op."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.dispatch import apply
from thinflow.core.errors import OpError
from thinflow.core.graph import FuncGraph
from thinflow.core.opdef import Attrs, OpDef
from thinflow.ops.common.lowering import input_dtypes
from thinflow.runtime.executable import Executable
from thinflow.runtime.flatten import flatten
from thinflow.runtime.settings import interpreting
from thinflow.runtime.translation import may_lower

# NumPy gives the same bits for these, nearly as fast.
_EXACT = {np.add, np.subtract, np.multiply, np.true_divide, np.negative, np.square, np.sqrt}
# So they are compiled only once they have taken about as long as compiling would.
_ELEMENTS_WORTH_COMPILING = 1 << 26


class _Compiled:
    """One op with one set of attributes, for any shapes."""

    def __init__(self, op: OpDef, attrs: Attrs) -> None:
        exact = op.kernel in _EXACT or (op.rearranges and op.kernel is not None)
        self._patience = _ELEMENTS_WORTH_COMPILING if exact else 0
        graph = FuncGraph(op.name)
        graph.parent = None
        graph.parameters = [graph.placeholder(dtype) for dtype in input_dtypes(op, attrs)]
        with building(graph):
            graph.outputs = apply(op, graph.parameters, attrs)
        node = graph.nodes[-1]
        self._flat = flatten(graph)
        self._usable = may_lower(node) and dtypes.resource not in self._flat.dtypes
        # By the ranks, so that each kind of use has its own allowance of variants.
        self._executables: dict[tuple[int, ...], Executable] = {}

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        if self._patience > 0:
            self._patience -= max(array.size for array in arrays)
            return None
        if not self._usable:
            return None
        ranks = tuple(array.ndim for array in arrays)
        if ranks not in self._executables:
            self._executables[ranks] = Executable(self._flat)
        try:
            return self._executables[ranks](arrays)
        except OpError as error:
            if error.op is None:
                raise
            return None  # The kernel meets the mistake again, and names no node in reporting it.


def run_compiled(op: OpDef, attrs: Attrs, arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    if interpreting():
        return None
    if "cpu" not in attrs.executables:
        attrs.executables["cpu"] = _Compiled(op, attrs)
    return attrs.executables["cpu"](arrays)
