"""Runs one eager op compiled, as a function that holds just that op."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.core.context import building
from thinflow.core.errors import CancelledError, OpError, ResourceExhaustedError
from thinflow.core.graph import FuncGraph
from thinflow.core.opdef import COMPILE_FROM, Attrs, OpDef
from thinflow.ops.common.lowering import input_dtypes
from thinflow.runtime.backends.base import Backend
from thinflow.runtime.backends.cpu import CPU
from thinflow.runtime.flatten import flatten
from thinflow.runtime.settings import interpreting
from thinflow.runtime.staging.executable import Executable

# NumPy gives the same bits for these, nearly as fast.
_EXACT = {np.add, np.subtract, np.multiply, np.true_divide, np.negative, np.square, np.sqrt}
# So they are compiled only once they have taken about as long as compiling would.
_ELEMENTS_WORTH_COMPILING = 1 << 26
_SHORT = 8


def executable_of_op(op: OpDef, attrs: Attrs, backend: Backend) -> Executable:
    """One op with one set of attributes, for any shapes."""
    with building(None):
        graph = FuncGraph(op.name)
    declared = input_dtypes(op, attrs)[: len(op.arguments_of(attrs))]
    graph.parameters = [graph.placeholder(dtype) for dtype in declared]
    node = graph.insert(op, graph.parameters, attrs, op.name)
    node.source = None  # Calls from any line share it.
    graph.outputs, graph.control_outputs = node.outputs, [node] * node.has_effects
    if op.state is not None:
        if attrs.state is None:
            attrs.state = op.bound_rule("state", attrs)()
        node.hidden = attrs.state
    return Executable(flatten(graph), backend, is_eager_op=True)


class _LargeOp:
    """Decides whether an eager op on the CPU is worth compiled kernels."""

    def __init__(self, op: OpDef, attrs: Attrs) -> None:
        # An op that lowers its threshold does so because NumPy is slow at it.
        exact = op.kernel in _EXACT or (op.rearranges and op.kernel is not None)
        exact &= attrs.compile_from >= COMPILE_FROM
        self._patience = _ELEMENTS_WORTH_COMPILING if exact else 0
        self._op, self._attrs = op, attrs
        self._executables: dict[tuple[bool, ...], Executable] = {}
        stages = executable_of_op(op, attrs, CPU).stages
        self._usable = op.state is None and not any(stage.host for stage in stages)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        # NumPy starts a loop for each step of the other axes, so a short last one makes it slow.
        if self._patience > 0 and not (arrays[0].ndim > 1 and arrays[0].shape[-1] < _SHORT):
            self._patience -= max(array.size for array in arrays)
            return None
        if not self._usable:
            return None
        # Eager calls come from all over a program, and code for any size is poor at short axes.
        kind = tuple([size < _SHORT for array in arrays for size in array.shape])
        if kind not in self._executables:
            self._executables[kind] = executable_of_op(self._op, self._attrs, CPU)
        try:
            return self._executables[kind](arrays)  # type: ignore[return-value]
        except (CancelledError, ResourceExhaustedError):
            raise
        except OpError:
            return None  # The kernel meets the mistake again, and reports it in more detail.


def run_compiled(op: OpDef, attrs: Attrs, arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    if interpreting():
        return None
    if CPU not in attrs.executables:
        attrs.executables[CPU] = _LargeOp(op, attrs)
    return attrs.executables[CPU](arrays)
