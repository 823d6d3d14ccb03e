"""What stands for a variable, or for anything else that is no tensor, while a graph is lowered."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from thinflow.compiler.extents import Shape, hint, is_static
from thinflow.compiler.ir import Builder, NotLowerable, Scope, Value
from thinflow.compiler.prim import control, variables
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.resources import Cell
from thinflow.core.shapes import SCALAR, TensorShape
from thinflow.core.tensor import Handle, Tensor
from thinflow.runtime.lowering.dense_lists import DenseList


@dataclass(eq=False)
class Opaque:
    """A value that compiled code can only pass on, such as a string or a table."""

    register: int


class Holding(NamedTuple):
    """What is known of a variable at the point that lowering has reached."""

    scope: Scope
    """The innermost scope that may write it, where it is read again if need be."""
    value: Value | None = None
    replaced: bool = False
    """Whether the value is not in the variable's memory, and takes its place after the call."""


@dataclass
class Ledger:
    """What the variables of one segment have in common."""

    builder: Builder
    changes: list[tuple[VariableState, Holding]] = field(default_factory=list)
    """Each variable as it was before a change, so that a step which fails can be undone."""
    replaced: list[VariableState] = field(default_factory=list)
    """In program order. Nothing that can fail may follow the first."""
    branches: list[Scope] = field(default_factory=list)
    """Those that lowering is inside."""


class VariableState:
    """A variable, as a lowering reads and writes it.

    One that is `frozen` is read by the prologue, so work on it is not repeated in each call.
    """

    def __init__(
        self, ledger: Ledger, cell: Cell, source: int | Cell, shape: Shape | None, written: bool
    ) -> None:
        """`source` is the register of its handle, or the cell of a node's hidden variable."""
        self.ledger, self.source, self.shape = ledger, source, shape
        self.dtype, self.declared = cell.dtype, cell.shape
        self.written = written
        self.frozen = not written and shape is not None and is_static(shape)
        self.home: Value | None = None
        self.now = Holding(ledger.builder.main)
        self._pins: dict[tuple[Value, Scope], Value] = {}

    def _home(self) -> Value:
        if self.home is None:
            if self.shape is None:
                raise NotLowerable("the variable has no value yet")
            builder = self.ledger.builder
            scope = builder.prologue if self.frozen else builder.main
            self.home = builder.parameter(self.shape, self.dtype, scope)
        return self.home

    def read(self) -> Value:
        value, branches = self.now.value, self.ledger.branches
        if value is None:
            value = variables.read(self._home(), self.now.scope) if self.written else self._home()
            self.change(self.now._replace(value=value))
        if not branches or value.scope.depth >= branches[-1].depth:
            return value
        if (value, branches[-1]) not in self._pins:
            self._pins[value, branches[-1]] = control.pin(value, branches[-1])
        return self._pins[value, branches[-1]]

    def write(self, value: Value) -> None:
        ledger, declared = self.ledger, self.declared
        if not self.written or self.now.scope is not ledger.builder.scope:
            raise NotLowerable("a variable is written through a handle that is chosen at run time")
        fits = declared.rank in (None, value.ndim) and all(
            size is None or size == actual
            for size, actual in zip(declared if declared.rank else (), value.shape, strict=False)
        )
        if value.dtype is not self.dtype or not fits:
            raise NotLowerable("the value does not fit the variable")
        if not ledger.replaced and value.shape == self.shape:
            variables.assign(self._home(), value)
            # A table that is updated in parts is read again, so the next update is in place too.
            in_parts = _unshaped(value).op in ("scatter", "dynamic_update", "output", "read")
            self.change(Holding(self.now.scope, None if in_parts else value))
        elif self.now.scope is ledger.builder.main:
            ledger.replaced.append(self)
            self.change(Holding(self.now.scope, value, replaced=True))
        else:
            raise NotLowerable("a variable changes its shape in a branch or a loop")

    def change(self, holding: Holding) -> None:
        self.ledger.changes.append((self, self.now))
        self.now = holding


def _unshaped(value: Value) -> Value:
    return value.args[0] if value.op == "reshape" else value


Lowering: TypeAlias = Value | VariableState | DenseList | Opaque
"""What a register holds while a graph is lowered."""


class Described(Tensor):
    """A lowered value as an op's shape rule sees it, with the sizes of the present call."""

    def __init__(self, value: Value | VariableState) -> None:
        self._described = value
        self.dtype: DType = value.dtype if isinstance(value, Value) else dtypes.resource

    @property
    def shape(self) -> TensorShape:
        if not isinstance(self._described, Value):
            return SCALAR
        shape = TensorShape.__new__(TensorShape)
        shape._dims = tuple(map(hint, self._described.shape))
        return shape

    @property
    def handle_data(self) -> Handle | None:
        state = self._described
        return None if isinstance(state, Value) else Handle(state.declared, state.dtype)

    @property
    def known(self) -> np.ndarray | None:
        value = self._described
        return value.array if isinstance(value, Value) and not value.holds_extents else None
