"""Runs an op's lowering with NumPy, as the kernel of an op that has no other."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from thinflow.compiler import ir
from thinflow.core import dtypes
from thinflow.core.errors import InvalidArgumentError, UnimplementedError
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.resources import Cell
from thinflow.core.tensor import box


class LoweredVariable(Protocol):
    """What a lowering gets for an input that is a variable's handle."""

    dtype: dtypes.DType

    def read(self) -> ir.Value: ...

    def write(self, value: ir.Value) -> None: ...


class EagerState:
    """A `LoweredVariable` that reads and writes its cell at once."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.dtype = cell.dtype

    def read(self) -> ir.Value:
        return ir.wrap(self.cell.read(), self.dtype)

    def write(self, value: ir.Value) -> None:
        self.cell.write(value.content)


def input_dtypes(op: OpDef, attrs: Attrs) -> list[dtypes.DType]:
    """The dtypes of the flat inputs, with a hidden variable last."""
    declared = [dtype for argument in op.inputs for dtype in argument.dtypes(attrs)]
    return declared + [dtypes.resource] * (op.state is not None)


def run_lowering(op: OpDef, attrs: Attrs, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    # Folding a constant can bring us here in the middle of a compilation.
    builder, ir.state.builder = ir.state.builder, None
    try:
        with contextlib.ExitStack() as locks:
            values: list[Any] = []
            for array, dtype in zip(arrays, input_dtypes(op, attrs), strict=True):
                is_state = dtype is dtypes.resource and array.ndim == 0
                values.append(_state(op, array[()]) if is_state else ir.wrap(array, dtype))
            cells = [value.cell for value in values if isinstance(value, EagerState)]
            for cell in sorted(cells, key=id):
                locks.enter_context(cell.lock)
            results = op.call_rule("lower", values, attrs)
    except ir.NotLowerable as reason:
        raise UnimplementedError.of(f"{op.name} cannot run here: {reason}") from None
    finally:
        ir.state.builder = builder
    return [box(r.cell) if isinstance(r, EagerState) else r.array for r in results]


def _state(op: OpDef, resource: Any) -> EagerState:
    if not isinstance(resource, Cell):
        raise InvalidArgumentError.of(f"{op.name} needs a variable, not {type(resource).__name__}.")
    return EagerState(resource)
