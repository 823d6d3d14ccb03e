"""Draws large eager samples with compiled code.

An eager op with a fresh seed has fresh attributes, so it could reuse no compiled form of itself.
Here the stream is an input instead, and one form serves every op that draws in the same way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.registry import Op
from thinflow.core.types import Array
from thinflow.core.upward import upward
from thinflow.ops.random.philox import Philox
from thinflow.ops.random.random_bits import Stream

Lowering = Callable[..., Sequence[Value]]
"""(the stream, *the inputs, *the options) -> the results."""


@functools.lru_cache(256)
def _drawing(lowering: Lowering, options: tuple[Hashable, ...]) -> Op:
    def lower(state: Value, inputs: list[Value]) -> Sequence[Value]:
        stream = Stream(prim.slice(state, [2], [1]), prim.slice(state, [0], [2]))
        return lowering(stream, *inputs, *options)

    lists = "Tin: list(type), Tout: list(type)"
    made = Op("Draw", "state: uint64, inputs: Tin", "outputs: Tout", lists, {})
    made.define({"lower": lower})
    return made


def draw(
    lowering: Lowering,
    stream: Philox,
    inputs: Sequence[Array],
    results: Sequence[DType],
    *options: Hashable,
) -> list[Array] | None:
    """The results, or `None` if NumPy has to draw them, as it does to report a mistake."""
    op, given = _drawing(lowering, options), [as_dtype(each.dtype) for each in inputs]
    attrs = op.attrs_for([dtypes.uint64, *given], {"Tin": given, "Tout": list(results)})
    return upward.runtime.run_compiled(op, attrs, [stream.state(), *inputs])
