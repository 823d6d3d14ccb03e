"""What stands for a variable, or for anything else that is no tensor, while a graph is lowered."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from thinflow.compiler.extents import Shape, hint
from thinflow.compiler.ir import Builder, NotLowerable, Value
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.resources import Cell
from thinflow.core.shapes import SCALAR, TensorShape
from thinflow.core.tensor import Handle, Tensor


@dataclass(eq=False)
class Opaque:
    """A value that compiled code can only pass on, such as a string or a table."""

    register: int


class VariableState:
    """A variable's value at the point that lowering has reached.

    One that is `frozen` is read by the prologue, so work on it is not repeated in each call.
    """

    def __init__(
        self, builder: Builder, journal: list[Any], cell: Cell, shape: Shape | None, frozen: bool
    ) -> None:
        self.builder = builder
        self.journal = journal
        """The values that were replaced, so that a step which fails can be undone."""
        self.dtype = cell.dtype
        self.declared = cell.shape
        self.shape = shape
        self.frozen = frozen
        self.register: int | None = None
        self.parameter: Value | None = None
        self.written: Value | None = None

    def read(self) -> Value:
        if self.written is not None:
            return self.written
        if self.parameter is None:
            if self.shape is None:
                raise NotLowerable("the variable has no value yet")
            scope = self.builder.prologue if self.frozen else self.builder.main
            self.parameter = self.builder.parameter(self.shape, self.dtype, scope)
        return self.parameter

    def write(self, value: Value) -> None:
        if self.frozen:
            raise NotLowerable("an op that is not marked as having effects writes a variable")
        declared = self.declared
        fits = declared.rank in (None, value.ndim) and all(
            size is None or size == actual
            for size, actual in zip(declared if declared.rank else (), value.shape, strict=False)
        )
        if value.dtype is not self.dtype or not fits:
            raise NotLowerable("the value does not fit the variable")
        self.replace(value)

    def replace(self, value: Value | None) -> None:
        self.journal.append((self, self.written))
        self.written = value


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
    def known(self) -> Any:
        value = self._described
        return value.array if isinstance(value, Value) and not value.holds_extents else None
