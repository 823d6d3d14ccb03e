"""Element-wise functions whose loops run until they converge, on a vector of doubles at a time.

A formula is a native function of such vectors. A comparison gives a mask, which `choose` and
`any_lane` take. A lane that has converged has to keep its value while the others go on, so that no
result depends on its neighbours.
"""

from __future__ import annotations

from collections.abc import Callable

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import load_some, store_some
from thinflow.compiler.algorithms.scalars import of_vector
from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.cpu.target import host
from thinflow.compiler.cpu.transcendentals import some_lane
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Floats
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Term, as_float
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

Formula = Callable[..., float]
"""(*the vectors, the relative error at which a series may stop) -> a vector."""

SINGLE, DOUBLE = 1e-10, 1e-17
"""The errors at which series stop, for results in float32 or less and in float64."""


def _function(name: str) -> Operation:
    return Operation(lambda e, *vectors: of_vector(e, name, *vectors))


exp, expm1, log, log1p, erfc, power = map(
    _function, ("exp", "expm1", "log", "log1p", "erfc", "pow")
)


@Operation
def floor(e: Emitter, x: Reg) -> Reg:
    return e.intrinsic("floor", x)


@Operation
def choose(e: Emitter, mask: Reg, chosen: Term, other: Term) -> Reg:
    return e.select(mask.differs(0), as_float(e, chosen), as_float(e, other))


@Operation
def any_lane(e: Emitter, mask: Reg) -> Reg:
    return some_lane(e, mask.differs(0)).cast("zext", "i64")


@Operation
def filled(e: Emitter, like: Reg, number: Term) -> Reg:
    """A vector of one number, which a variable needs if a loop will put vectors in it."""
    return e.splat(as_float(e, number), like.lanes)


def polynomial(x: float, coefficients: Floats) -> float:
    """The coefficients are a constant array, highest first."""
    total = filled(x, 0.0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def _of_two(
    unit: int, a: Floats, b: Floats, out: Floats, formula: Formula, lanes: int, error: float
) -> None:
    at, count = unit * lanes, len(out) - unit * lanes
    result = formula(load_some(a, at, count, lanes), load_some(b, at, count, lanes), error)
    store_some(out, at, count, result)


def of_three(
    unit: int,
    a: Floats,
    b: Floats,
    c: Floats,
    out: Floats,
    formula: Formula,
    lanes: int,
    error: float,
) -> None:
    at, count = unit * lanes, len(out) - unit * lanes
    first, second = load_some(a, at, count, lanes), load_some(b, at, count, lanes)
    store_some(out, at, count, formula(first, second, load_some(c, at, count, lanes), error))


_BY_COUNT = {2: prim.Algorithm(_of_two), 3: prim.Algorithm(of_three)}


def apply(formula: Formula, dtype: DType, *operands: Value) -> Value:
    """The formula of two or three operands that broadcast. It is float64, exact to `dtype`."""
    shape = prim.broadcast_shapes(*(x.shape for x in operands))
    inputs = [prim.broadcast(prim.convert(x, dtypes.float64), shape) for x in operands]
    # Two registers at a time hide some of each other's latency.
    size, lanes = inputs[0].size, 2 * host().lanes(8)
    return prim.kernel(
        _BY_COUNT[len(inputs)],
        inputs,
        [prim.Buffer(shape, dtypes.float64)],
        units=(size + lanes - 1) // lanes,
        cycles=size * 100,
        options=(formula, lanes, DOUBLE if dtype is dtypes.float64 else SINGLE),
    )[0]
