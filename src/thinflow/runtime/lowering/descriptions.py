"""What staging tells the specializer of the inputs, and is told of the steps that it leaves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from thinflow.compiler.extents import Shape
from thinflow.core.dtypes import DType
from thinflow.core.graph import Operation
from thinflow.core.opdef import Attrs
from thinflow.core.resources import Cell
from thinflow.ops.control.functional import CASES, IFS, WHILES
from thinflow.ops.state.tensor_list import TensorList
from thinflow.runtime.flatten import Step

_CONTROL = frozenset({*IFS, *CASES, *WHILES})

Lower: TypeAlias = Callable[[Sequence[Any], Attrs], list[Any]]
"""Takes the stand-ins of a node's inputs and its attributes, and gives those of its outputs."""
Lowerings: TypeAlias = Callable[[Operation], Lower | None]


def general_lowering(node: Operation) -> Lower | None:
    """The lowering that the op itself has."""
    op = node.op_def
    return None if op.lower is None else functools.partial(op.call_rule, "lower")


def may_lower(node: Operation, lowering_of: Lowerings, native: frozenset[str]) -> bool:
    """False where no shapes could help."""
    op = node.op_def
    if op in _CONTROL:
        return True
    if "TensorList" in op.name:
        from thinflow.runtime.lowering.dense_lists import RULES

        return op.name in RULES
    return lowering_of(node) is not None and all(
        dtype.name in native or not dtype.is_numpy_compatible for dtype in node.attrs.output_dtypes
    )


class Constant(NamedTuple):
    array: np.ndarray
    dtype: DType


@dataclass(frozen=True)
class InputDescription:
    """What a segment may assume of one register. With only a dtype, it can only pass it on."""

    dtype: DType
    shape: Shape | None = None
    """The shape of the tensor, of the variable's value, or of the list's items as one tensor."""
    content: np.ndarray | None = None
    cell: Cell | None = None
    items: TensorList | None = None
    frozen: bool = False
    """Whether it is a captured tensor, which is the same in most calls."""


class Refusal(NamedTuple):
    """Why a step runs on the host."""

    reason: str
    in_laps: bool = False
    """Whether it is a loop that the host only starts, and gives more room."""
    as_eager_op: bool = False
    """Whether it could compile, but only on its own."""
    mistake: Exception | None = None
    """What its lowering raised about its operands. If the kernel disagrees, that was a bug."""


class PinsNeeded(NamedTuple):
    """Lowering has to start again, since shapes depend on the content of some registers."""

    registers: dict[int, set[Step]]
    """Each with the steps that need it."""
    guards: list[str]
