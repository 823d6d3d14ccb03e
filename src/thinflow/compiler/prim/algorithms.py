"""The primitive for irregular work: a loop that is written out, over buffers that it declares."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thinflow.compiler.extents import Dim, Shape, is_static
from thinflow.compiler.ir import (
    FOLD_LIMIT,
    Builder,
    NotLowerable,
    Value,
    active_builder,
    state,
    wrap,
)
from thinflow.compiler.prim.constants import constant, ints
from thinflow.compiler.prim.elementwise import accumulator_of, convert, widen
from thinflow.compiler.prim.layout import slice_axis
from thinflow.core import dtypes
from thinflow.core.dtypes import DType


@dataclass(frozen=True, eq=False)
class Algorithm:
    """A loop for `kernel` to run, with other ways to the same results.

    It needs one of those, unless each op that uses it has a NumPy kernel of its own.
    """

    body: Callable[..., None]
    """Does one unit of work, in the language of `compiler.native`.

    It takes the unit's number, flat views of the inputs, of the results and of the scratch buffers,
    then the sizes, and then the options. Units run in any order and at once, so no two may write
    one element. Together they write every element of a new result that is ever used.
    """
    reference: Callable[..., Sequence[np.ndarray]] | None = None
    """NumPy's answer. It takes the inputs, the results' first values, the sizes and the options."""
    composition: Callable[..., Sequence[Value]] | None = None
    """The same in other primitives, for accelerators. Without it, they leave the op to the host."""

    def __repr__(self) -> str:
        return self.body.__name__


class Buffer(NamedTuple):
    """Memory that starts with no particular content."""

    shape: Sequence[Dim]
    dtype: DType


class Launch(NamedTuple):
    """How a `kernel` node runs. Its arguments are its inputs, and then its buffers."""

    inputs: int
    units: Dim
    cycles: Dim
    sizes: Shape
    options: tuple[object, ...]


def kernel(
    algorithm: Algorithm,
    inputs: Sequence[Value],
    results: Sequence[Buffer | Value],
    *,
    units: Dim = 1,
    cycles: Dim,
    scratch: Sequence[Buffer] = (),
    sizes: Sequence[Dim] = (),
    options: Sequence[object] = (),
) -> list[Value]:
    """Runs the algorithm's body once for each of `units`, and gives the results.

    A result that is given as a value starts as that value, in its memory where that is safe.
    `cycles` is a guess at the work of all units, which decides whether threads share them. `sizes`
    are integers of the call, while each choice of `options` gets code of its own. 16-bit floats
    are seen as float32.
    """
    operands = [widen(x) for x in (*inputs, *results) if isinstance(x, Value)]
    builder = state.builder
    has_oracle = algorithm.reference or algorithm.composition
    folds = builder is not None and has_oracle and _foldable(operands, results, sizes)
    if builder is not None and builder.runs_kernels and not folds:
        launch = Launch(len(inputs), units, cycles, tuple(sizes), tuple(options))
        buffers = [*map(widen, results), *scratch]
        found = _launch(builder, algorithm, launch, operands[: len(inputs)], buffers)
    elif algorithm.reference and (builder is None or folds):
        arrays = algorithm.reference(*(x.content for x in operands), *sizes, *options)
        found = [
            wrap(
                np.asarray(array, accumulator_of(like.dtype).numpy).reshape(like.shape),
                accumulator_of(like.dtype),
            )
            for array, like in zip(arrays, results, strict=True)
        ]
    elif algorithm.composition is not None:
        found = list(algorithm.composition(*operands, *sizes, *options))
    else:
        raise NotLowerable(f"this device has no form for the kernel {algorithm}")
    return [convert(value, like.dtype) for value, like in zip(found, results, strict=False)]


def _foldable(
    operands: Sequence[Value], results: Sequence[Buffer | Value], sizes: Sequence[Dim]
) -> bool:
    """Small whole numbers may decide shapes, and NumPy gives the same bits for them."""
    if any(x.array is None or x.holds_extents or x.array.size > FOLD_LIMIT for x in operands):
        return False
    if not is_static([*sizes, *(size for x in results for size in x.shape)]):
        return False
    return all(math.prod(x.shape) <= FOLD_LIMIT and not x.dtype.is_floating for x in results)


def _launch(
    builder: Builder,
    algorithm: Algorithm,
    launch: Launch,
    inputs: Sequence[Value],
    buffers: Sequence[Buffer | Value],
) -> list[Value]:
    """The buffers are nodes that nothing else shares, since the kernel changes them."""
    read = [*inputs, *(x for x in buffers if isinstance(x, Value))]
    sizes = [launch.units, launch.cycles, *launch.sizes, *(n for x in buffers for n in x.shape)]
    scope = builder.scope_for(read, tuple(sizes))
    own = [
        Value("copy", [x], x.shape, x.dtype)
        if isinstance(x, Value)
        else Value("undefined", (), x.shape, accumulator_of(x.dtype))
        for x in buffers
    ]
    args = [*inputs, *(builder.place(buffer, scope) for buffer in own)]
    node = Value("kernel", args, (), dtypes.bool, algorithm=algorithm, launch=launch)
    builder.place(node, scope)
    return [
        builder.place(Value("output", [node], x.shape, x.dtype, number=number), scope)
        for number, x in enumerate(own, len(inputs))
    ]


def part(x: Value, count: Value, start: Value | int = 0) -> Value:
    """`x[start : start + count]` for integer scalars, such as how much of a buffer a kernel filled.

    So the shape of `x` is the bound of a size that data decides. This has to be a lowering's last
    step: the call cuts the result once it is over, and its users run in the next one, where its
    size is one more symbol.
    """
    start = start if isinstance(start, Value) else constant(start, count.dtype)
    if count.array is not None and start.array is not None:
        return slice_axis(x, 0, ints(start), ints(count))
    builder = active_builder()
    if builder.scope is not builder.main or not builder.runs_kernels:
        raise NotLowerable("its size depends on data")
    return builder.place(Value("part", [x, start, count], x.shape, x.dtype), builder.main)
