"""Lets a NumPy kernel hand the bulk of its work to compiled code.

That serves an op which cannot be compiled as it stands: one whose result has a size that the kernel
has to find first, or an eager random op, whose attributes change with each seed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType

from thinflow.compiler.ir import Value
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.opdef import Attrs
from thinflow.core.registry import Op
from thinflow.core.types import Array
from thinflow.core.upward import upward

Lowering = Callable[..., Sequence[Value]]
"""(*the inputs, *the options) -> the results."""


def _described(item: object) -> str:
    if not isinstance(item, FunctionType):
        return repr(item)
    assert "<" not in item.__qualname__, "Only a function of a module has a name of its own."
    return f"{item.__module__}.{item.__qualname__}"


@functools.lru_cache(256)
def _op_for(lowering: Lowering, options: tuple[Hashable, ...]) -> Op:
    # The cache on disk tells ops apart by their names.
    name = f"{_described(lowering)}({', '.join(map(_described, options))})"
    made = Op(name, "inputs: Tin", "outputs: Tout", "Tin: list(type), Tout: list(type)", {})
    made.define({"lower": lambda inputs: lowering(*inputs, *options)})
    return made


def _bound(
    lowering: Lowering,
    inputs: Sequence[Array],
    results: Sequence[DType],
    options: tuple[Hashable, ...],
) -> tuple[Op, Attrs]:
    op, given = _op_for(lowering, options), [as_dtype(each.dtype) for each in inputs]
    return op, op.attrs_for(given, {"Tin": given, "Tout": list(results)})


def run(
    lowering: Lowering, inputs: Sequence[Array], results: Sequence[DType], *options: Hashable
) -> list[Array] | None:
    """The results, or `None` if NumPy has to compute them, as it does to report a mistake."""
    return upward.runtime.run_compiled(*_bound(lowering, inputs, results, options), inputs)


def evaluate(
    lowering: Lowering, inputs: Sequence[Array], results: Sequence[DType], *options: Hashable
) -> list[Array]:
    """The same results from NumPy's form of each primitive."""
    op, attrs = _bound(lowering, inputs, results, options)
    return op.run_kernel(inputs, attrs)
