"""Transcendental functions: polynomials on vectors of float32, and the C library for the rest.

The coefficients are minimax fits, lowest order first. Subnormal inputs and results count as zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from thinflow.compiler.cpu.emitter import Emitter, Reg, Variable

# (expm1(r) - r) / r^2 for |r| <= log(2) / 2
_EXPM1 = (0.49999997, 0.166665435, 0.0416672006, 0.00836653821, 0.00138825155)
# (log1p(f) - f + f^2 / 2) / f^3 for 1 + f between the roots of 1/2 and 2
_LOG = (
    *(0.333333313, -0.250008225, 0.200012267, -0.166233569),
    *(0.142017618, -0.131601945, 0.127615497, -0.0763442963),
)
# (sin(r) - r) / r^3 in r^2, for |r| <= pi / 2
_SIN = (-0.166666597, 0.00833306462, -0.000198094407, 2.60540014e-06)
# erf(x) / x in x^2, for |x| <= 1
_ERF = (
    *(1.12837911, -0.37612626, 0.112835854, -0.0268538166),
    *(0.00518833427, -0.000801024726, 7.85402517e-05),
)
# erfc(x) exp(x^2) / t in t - 1/2, where t = 1 / (1 + 0.4 x), for x from 0 to 9.3
_ERFC = (
    *(0.42161271, 0.643721163, 0.726268411, 0.548035741, 0.181233764),
    *(-0.108143792, -0.118476719, 0.0260055102, 0.0398353897),
)
# Constants in pieces so short that their products with a small whole number are exact.
_LOG_2 = (0.693359375, -2.12194440e-4)
_PI = tuple(map(float.fromhex, ("0x1.92p+1", "0x1.fb8p-11", "-0x1.5ep-22", "0x1.0b4612p-33")))
_MOST_REDUCIBLE = 8192.0
# Adding this rounds to a whole number, which then stands in the low bits of the sum.
_ROUNDER = 1.5 * 2**23


def _polynomial(e: Emitter, x: Reg, coefficients: Sequence[float]) -> Reg:
    result = e.fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        result = e.fma(result, x, coefficient)
    return result


def _at_most(e: Emitter, x: Reg, limit: float) -> Reg:
    """NaN passes through this and the next, and each is one instruction."""
    return e.select(x > limit, limit, x)


def _at_least(e: Emitter, x: Reg, limit: float) -> Reg:
    return e.select(x < limit, limit, x)


def _exponential_parts(e: Emitter, x: Reg) -> tuple[Reg, Reg]:
    """(q, s) with exp(x) = 2 s (1 + q). Halving s keeps it finite up to the largest float."""
    shifted = e.fma(x, 1 / math.log(2), _ROUNDER + 126)
    whole = shifted - (_ROUNDER + 126)
    rest = e.fma(whole, -_LOG_2[1], e.fma(whole, -_LOG_2[0], x))
    scale = (shifted.cast("bitcast", "i32") << 23).cast("bitcast", "float")
    return e.fma(rest * rest, _polynomial(e, rest, _EXPM1), rest), scale


def exp(e: Emitter, x: Reg) -> Reg:
    small, scale = _exponential_parts(e, _at_most(e, _at_least(e, x, -87.6), 88.8))
    return e.fma(small, 2.0, 2.0) * scale


def _half_expm1(e: Emitter, x: Reg) -> Reg:
    small, scale = _exponential_parts(e, x)
    return e.fma(scale, small, scale - 0.5)


def expm1(e: Emitter, x: Reg) -> Reg:
    half = _half_expm1(e, _at_most(e, _at_least(e, x, -20.0), 88.8))
    return e.intrinsic("copysign", half + half, x)


def tanh(e: Emitter, x: Reg) -> Reg:
    size = _at_most(e, e.intrinsic("fabs", x), 10.0)
    half = _half_expm1(e, size + size)
    return e.intrinsic("copysign", half / (half + 1.0), x)


def log(e: Emitter, x: Reg) -> Reg:
    bits = x.cast("bitcast", "i32")
    exponent = e.binary("ashr", bits - 0x3F3504F3, 23)  # The bits of the root of 1/2.
    f = (bits - (exponent << 23)).cast("bitcast", "float") - 1.0
    whole = exponent.cast("sitofp", "float")
    tail = e.fma(f * f, e.fma(f, _polynomial(e, f, _LOG), -0.5), whole * _LOG_2[1])
    result = e.select(x < math.inf, e.fma(whole, _LOG_2[0], f + tail), x)
    return e.select(x.equals(0.0), -math.inf, e.select(x < 0.0, math.nan, result))


def log1p(e: Emitter, x: Reg) -> Reg:
    """The second term puts back what rounding 1 + x lost."""
    u = x + 1.0
    lost = e.select((u > 0.0) & (u < math.inf), (x - (u - 1.0)) / u, 0.0)
    return e.select(u.equals(1.0), x, log(e, u) + lost)


def _sinusoid(e: Emitter, x: Reg, name: str) -> Reg:
    quarter = 0.5 if name == "cos" else 0.0
    shifted = e.fma(x, 1 / math.pi, quarter) + _ROUNDER
    turns = shifted - _ROUNDER - quarter if quarter else shifted - _ROUNDER
    rest = x
    for piece in _PI:
        rest = e.fma(turns, -piece, rest)
    square = rest * rest
    value = e.fma(rest * square, _polynomial(e, square, _SIN), rest)
    value = _at_least(e, _at_most(e, value, 1.0), -1.0)
    flipped = value.cast("bitcast", "i32") ^ (shifted.cast("bitcast", "i32") << 31)
    tiny = e.intrinsic("fabs", x) < 2.0**-13
    result = Variable(e.select(tiny, 1.0 if quarter else x, flipped.cast("bitcast", "float")))
    large = e.intrinsic("fabs", x) > _MOST_REDUCIBLE
    some = e.call(f"llvm.vector.reduce.or.{large.suffix}", "i1", 0, large) if x.lanes else large
    with e.when(some, result):
        result.value = e.select(large, from_library(e, name, x), result.value)
    return result.value


def sin(e: Emitter, x: Reg) -> Reg:
    return _outlined(e, "sine", lambda f, x: _sinusoid(f, x, "sin"), x)


def cos(e: Emitter, x: Reg) -> Reg:
    return _outlined(e, "cosine", lambda f, x: _sinusoid(f, x, "cos"), x)


def _erfc_of_size(e: Emitter, x: Reg) -> Reg:
    size = _at_most(e, e.intrinsic("fabs", x), 9.4)
    t = 1.0 / e.fma(size, 0.4, 1.0)
    square = size * size
    small, scale = _exponential_parts(e, _at_least(e, -square, -87.6))
    # The exponential would magnify the rounding of the square.
    corrected = e.fma(e.fma(size, size, -square), -2.0, 2.0)
    return e.fma(small, corrected, corrected) * scale * (t * _polynomial(e, t - 0.5, _ERFC))


def erfc(e: Emitter, x: Reg) -> Reg:
    tail = _erfc_of_size(e, x)
    return e.select(x < 0.0, 2.0 - tail, tail)


def erf(e: Emitter, x: Reg) -> Reg:
    square = x * x
    far = e.intrinsic("copysign", 1.0 - _erfc_of_size(e, x), x)
    return e.select(square > 1.0, far, x * _polynomial(e, square, _ERF))


POLYNOMIALS = {f.__name__: f for f in (exp, expm1, tanh, log, log1p, sin, cos, erf, erfc)}


def _outlined(e: Emitter, name: str, write: Callable[..., Reg], *operands: Reg) -> Reg:
    """Calls a function of its own, so that the caller's code stays free of branches."""
    like = operands[0]
    name = f"{name}.{like.suffix}"
    if name not in e.module.parts:
        kinds = [(like.element, like.lanes)] * len(operands)
        with e.module.function(name, like.type, *kinds, linkage="internal") as f:
            f.emit(f"ret {write(f, *f.arguments)}")
    return e.call(name, like.element, like.lanes, *operands)


def from_library(e: Emitter, name: str, *operands: Reg) -> Reg:
    """The C library's function, lane by lane."""
    element, lanes = operands[0].element, operands[0].lanes
    symbol = name + "f" * (element == "float")
    if not lanes:
        return e.call(symbol, element, 0, *operands)

    def each_lane(f: Emitter, *vectors: Reg) -> Reg:
        places = [f.stack(lanes, element) for _ in vectors]
        for place, vector in zip(places, vectors, strict=True):
            f.store(place, vector)
        with f.loop(0, lanes, nonempty=True) as lane:
            items = [f.offset(place, element, lane) for place in places]
            f.store(items[0], f.call(symbol, element, 0, *(f.load(at, element) for at in items)))
        return f.load(places[0], element, lanes)

    return _outlined(e, f"each.{name}", each_lane, *operands)
