"""Functions of floats for the bodies of kernels."""

from __future__ import annotations

import math

from thinflow.compiler.cpu.emitter import Emitter, Reg
from thinflow.compiler.cpu.transcendentals import POLYNOMIALS, from_library
from thinflow.compiler.native.operations import Operation
from thinflow.compiler.native.views import Term, as_float


def _from_library(name: str) -> Operation:
    return Operation(lambda e, *terms: from_library(e, name, *(as_float(e, x) for x in terms)))


exp, log, log1p, sin, cos = map(_from_library, ("exp", "log", "log1p", "sin", "cos"))
floor, ceil, power, log_gamma = map(_from_library, ("floor", "ceil", "pow", "lgamma"))


def of_vector(e: Emitter, name: str, *operands: Reg) -> Reg:
    """For an operation that works on vectors: a polynomial if there is one, else lane by lane."""
    polynomial = POLYNOMIALS.get((name, operands[0].element))
    return polynomial(e, *operands) if polynomial else from_library(e, name, *operands)


@Operation
def single(e: Emitter, x: Term) -> Reg:
    """Rounds to float32. After each `+`, `-`, `*` or `/`, that is float32's own arithmetic."""
    return as_float(e, x).cast("fptrunc", "float").cast("fpext", "double")


def log_add(a: float, b: float) -> float:
    """`log(exp(a) + exp(b))`."""
    if min(a, b) == -math.inf:
        return max(a, b)
    return max(a, b) + log1p(exp(-abs(a - b)))
