"""Transcendental functions: polynomials on vectors, and the C library for the rest.

Float32's coefficients are minimax fits. Float64's are Taylor's or Chebyshev's. The lowest is first.
Subnormal inputs and results count as zero.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from thinflow.compiler.cpu.emitter import BITS, Emitter, Reg, Variable
from thinflow.compiler.cpu.target import host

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
# (atan(x) / x - 1) / x^2 in x^2, for |x| <= 1
_ATAN = (
    *(-0.333331674, 0.199941367, -0.142142057, 0.106789291),
    *(-0.07580553, 0.0435532406, -0.016580997, 0.00297454325),
)
# (asin(x) / x - 1) / x^2 in x^2, for |x| <= 1/2
_ASIN = (0.166667536, 0.0749524161, 0.045477096, 0.0241476111, 0.0422185473)
# (2 atanh(s) / s - 2) / s^2 in s^2, for float64
_LONG_LOG = tuple(2 / (2 * k + 1) for k in range(1, 11))
# The same as above for float64, but that t = 1 / (1 + x / 4), for x up to 27
_LONG_EXPM1 = tuple(1 / math.factorial(k) for k in range(2, 14))
_LONG_SIN = (
    *(-0.16666666666666666, 0.008333333333333316, -0.00019841269841254971),
    *(2.7557319219162273e-06, -2.5052107616873647e-08, 1.6058977304519656e-10),
    *(-7.643970043159376e-13, 2.731441604451164e-15),
)
_LONG_ERF = (
    *(1.1283791670955126, -0.37612638903183543, 0.11283791670945006),
    *(-0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692),
    *(0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06),
    *(-1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10),
)
_LONG_ERFC = (
    *(0.27399891525012277, 0.488274364540441, 0.7732087022652442),
    *(1.0817076626264788, 1.3234063515104768, 1.3920874979196278),
    *(1.222104238683904, 0.8438417067803617, 0.39117155605926796),
    *(0.03596274265744016, -0.11649333896961457, -0.09052842426443103),
    *(-0.0037246564351417167, 0.038631951024150867, 0.01924882496350329),
    *(-0.01172049606690928, -0.013971139506298122, 0.0028220048990201477),
    *(0.008390113401520172, -0.0013382553833872007, -0.003986423555521155),
    *(0.0017419225058255311,),
)
# Constants in pieces so short that their products with a small whole number are exact.
_LOG_2 = (0.693359375, -2.12194440e-4)
_LONG_LOG_2 = tuple(map(float.fromhex, ("0x1.62e42feep-1", "0x1.a39ef35793c76p-33")))
_PI = tuple(map(float.fromhex, ("0x1.92p+1", "0x1.fb8p-11", "-0x1.5ep-22", "0x1.0b4612p-33")))
_LONG_PI = tuple(
    map(
        float.fromhex,
        ("0x1.921fb548p+1", "-0x1.de973dc8p-30", "-0x1.9d9cceb8p-61", "-0x1.1fc8f8cbb5bf7p-92"),
    )
)


class _Format(NamedTuple):
    """What the functions need to know of a type of float."""

    integer: str
    fraction_bits: int
    bias: int
    log_2: tuple[float, ...]
    expm1: tuple[float, ...]
    least: float
    """Below this the exponential is zero, above `most` it overflows."""
    most: float
    negligible: float
    """`1 + exp(-negligible)` is 1."""
    pi: tuple[float, ...]
    most_reducible: float
    """Up to this angle, the products with the pieces of pi are exact."""
    sin: tuple[float, ...]
    erf: tuple[float, ...]
    erfc: tuple[float, ...]
    erfc_slope: float
    """The factor of x in the variable of that polynomial."""


_FORMATS = {
    "float": _Format(
        "i32", 23, 127, _LOG_2, _EXPM1, -87.6, 88.8, 20.0, _PI, 8192.0, _SIN, _ERF, _ERFC, 0.4
    ),
    "double": _Format(
        *("i64", 52, 1023, _LONG_LOG_2, _LONG_EXPM1, -708.7, 709.9, 40.0),
        pi=_LONG_PI,
        most_reducible=2.0**23,
        sin=_LONG_SIN,
        erf=_LONG_ERF,
        erfc=_LONG_ERFC,
        erfc_slope=0.25,
    ),
}


def _polynomial(e: Emitter, x: Reg, coefficients: Sequence[float]) -> Reg:
    if len(coefficients) > 16:  # So long a chain would wait for itself, and two chains overlap.
        even, odd = (_polynomial(e, x * x, coefficients[side::2]) for side in (0, 1))
        return e.fma(odd, x, even)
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
    kind = _FORMATS[x.element]
    rounder = 1.5 * 2**kind.fraction_bits + kind.bias - 1
    shifted = e.fma(x, 1 / math.log(2), rounder)
    whole = shifted - rounder
    rest = e.fma(whole, -kind.log_2[1], e.fma(whole, -kind.log_2[0], x))
    scale = (shifted.cast("bitcast", kind.integer) << kind.fraction_bits).cast("bitcast", x.element)
    return e.fma(rest * rest, _polynomial(e, rest, kind.expm1), rest), scale


def exp(e: Emitter, x: Reg) -> Reg:
    kind = _FORMATS[x.element]
    small, scale = _exponential_parts(e, _at_most(e, _at_least(e, x, kind.least), kind.most))
    return e.fma(small, 2.0, 2.0) * scale


def _half_expm1(e: Emitter, x: Reg) -> Reg:
    small, scale = _exponential_parts(e, x)
    return e.fma(scale, small, scale - 0.5)


def expm1(e: Emitter, x: Reg) -> Reg:
    kind = _FORMATS[x.element]
    half = _half_expm1(e, _at_most(e, _at_least(e, x, -kind.negligible), kind.most))
    return e.intrinsic("copysign", half + half, x)


def tanh(e: Emitter, x: Reg) -> Reg:
    size = _at_most(e, e.intrinsic("fabs", x), _FORMATS[x.element].negligible / 2)
    half = _half_expm1(e, size + size)
    return e.intrinsic("copysign", half / (half + 1.0), x)


def _half_exp(e: Emitter, size: Reg) -> Reg:
    """Half the exponential, which stays finite for a little longer than the whole."""
    root = exp(e, size * 0.5)
    return root * 0.5 * root


def cosh(e: Emitter, x: Reg) -> Reg:
    half = _half_exp(e, e.intrinsic("fabs", x))
    return half + 0.25 / half


def sinh(e: Emitter, x: Reg) -> Reg:
    size, limit = e.intrinsic("fabs", x), _FORMATS[x.element].negligible
    half = _half_expm1(e, _at_most(e, size, limit))
    near = half + half / e.fma(half, 2.0, 1.0)
    return e.intrinsic("copysign", e.select(size > limit, _half_exp(e, size), near), x)


def _log_of_float(e: Emitter, x: Reg) -> Reg:
    bits = x.cast("bitcast", "i32")
    exponent = e.binary("ashr", bits - 0x3F3504F3, 23)  # The bits of the root of 1/2.
    f = (bits - (exponent << 23)).cast("bitcast", "float") - 1.0
    whole = exponent.cast("sitofp", "float")
    tail = e.fma(f * f, e.fma(f, _polynomial(e, f, _LOG), -0.5), whole * _LOG_2[1])
    return e.fma(whole, _LOG_2[0], f + tail)


def _log_of_double(e: Emitter, x: Reg) -> Reg:
    """AVX2 cannot convert 64-bit integers, so the exponent is put into the bits of 2^52."""
    bits = x.cast("bitcast", "i64")
    biased = (bits + (0x3FF0000000000000 - 0x3FE6A09E667F3BCD)) >> 52
    f = (bits - ((biased - 1023) << 52)).cast("bitcast", "double") - 1.0
    whole = (biased | 0x4330000000000000).cast("bitcast", "double") - (2.0**52 + 1023)
    s, half_square = f / (f + 2.0), f * f * 0.5
    series = e.fma(s * s, _polynomial(e, s * s, _LONG_LOG), half_square)
    tail = e.fma(s, series, whole * _LONG_LOG_2[1]) - half_square
    return e.fma(whole, _LONG_LOG_2[0], f + tail)


def log(e: Emitter, x: Reg) -> Reg:
    finite = (_log_of_float if x.element == "float" else _log_of_double)(e, x)
    result = e.select(x < math.inf, finite, x)
    return e.select(x.equals(0.0), -math.inf, e.select(x < 0.0, math.nan, result))


def log1p(e: Emitter, x: Reg) -> Reg:
    """The second term puts back what rounding 1 + x lost."""
    u = x + 1.0
    lost = e.select((u > 0.0) & (u < math.inf), (x - (u - 1.0)) / u, 0.0)
    return e.select(u.equals(1.0), x, log(e, u) + lost)


def pow(e: Emitter, x: Reg, y: Reg) -> Reg:
    """For float32, through float64, since the exponential magnifies the logarithm's rounding."""
    x, y = e.alike(x, y)
    size = e.intrinsic("fabs", x)
    exponent = y.cast("fpext", "double") * log(e, size.cast("fpext", "double"))
    result = exp(e, exponent).cast("fptrunc", "float")
    result = e.select(y.equals(0.0) | size.equals(1.0), 1.0, result)
    is_whole, half = e.intrinsic("floor", y).equals(y), y * 0.5
    is_odd = is_whole & e.intrinsic("floor", half).differs(half)
    result = e.select(is_odd, e.intrinsic("copysign", result, x), result)
    return e.select((x < 0.0) & (x > -math.inf) & ~is_whole, math.nan, result)


def _inverse_hyperbolic(e: Emitter, size: Reg, excess: Reg) -> Reg:
    """`log1p(excess)`, or `log(2 size)` where the square in `excess` might have overflowed."""
    is_large = size > 2.0**30
    result = log1p(e, e.select(is_large, size - 1.0, excess))
    return e.select(is_large, result + math.log(2), result)


def asinh(e: Emitter, x: Reg) -> Reg:
    size = e.intrinsic("fabs", x)
    excess = size + size * size / (e.intrinsic("sqrt", e.fma(size, size, 1.0)) + 1.0)
    return e.intrinsic("copysign", _inverse_hyperbolic(e, size, excess), x)


def acosh(e: Emitter, x: Reg) -> Reg:
    above = x - 1.0
    excess = above + e.intrinsic("sqrt", above * (above + 2.0))
    return e.select(x < 1.0, math.nan, _inverse_hyperbolic(e, x, excess))


def atanh(e: Emitter, x: Reg) -> Reg:
    size = e.intrinsic("fabs", x)
    return e.intrinsic("copysign", log1p(e, (size + size) / (1.0 - size)) * 0.5, x)


def _odd_series(e: Emitter, x: Reg, square: Reg, coefficients: Sequence[float]) -> Reg:
    return e.fma(x * square, _polynomial(e, square, coefficients), x)


def _angle(e: Emitter, rise: Reg, run: Reg) -> Reg:
    """The arctangent of a quotient of two sizes. Of two infinities it is an eighth of a turn."""
    is_steep = rise > run
    ratio = e.select(is_steep, run, rise) / e.select(is_steep, rise, run)
    ratio = e.select(rise.equals(run), e.select(rise.equals(0.0), rise, 1.0), ratio)
    angle = _odd_series(e, ratio, ratio * ratio, _ATAN)
    return e.select(is_steep, math.pi / 2 - angle, angle)


def atan(e: Emitter, x: Reg) -> Reg:
    return e.intrinsic("copysign", _angle(e, *e.alike(e.intrinsic("fabs", x), 1.0)), x)


def atan2(e: Emitter, y: Reg, x: Reg) -> Reg:
    y, x = e.alike(y, x)
    angle = _angle(e, e.intrinsic("fabs", y), e.intrinsic("fabs", x))
    return e.intrinsic(
        "copysign", e.select(x.cast("bitcast", "i32") < 0, math.pi - angle, angle), y
    )


def _reduced_arcsine(e: Emitter, x: Reg) -> tuple[Reg, Reg]:
    """Whether |x| is above 1/2, and then half of `acos(|x|)`, or else `asin(|x|)`."""
    size = e.intrinsic("fabs", x)
    is_large = size > 0.5
    square = e.select(is_large, e.fma(size, -0.5, 0.5), size * size)
    sine = e.select(is_large, e.intrinsic("sqrt", square), size)
    return is_large, _odd_series(e, sine, square, _ASIN)


def asin(e: Emitter, x: Reg) -> Reg:
    is_large, angle = _reduced_arcsine(e, x)
    return e.intrinsic("copysign", e.select(is_large, e.fma(angle, -2.0, math.pi / 2), angle), x)


def acos(e: Emitter, x: Reg) -> Reg:
    is_large, angle = _reduced_arcsine(e, x)
    outer = e.select(x < 0.0, e.fma(angle, -2.0, math.pi), angle + angle)
    return e.select(is_large, outer, math.pi / 2 - e.intrinsic("copysign", angle, x))


def some_lane(e: Emitter, bits: Reg) -> Reg:
    return e.call(f"llvm.vector.reduce.or.{bits.suffix}", "i1", 0, bits) if bits.lanes else bits


def _sinusoid(e: Emitter, x: Reg, name: str) -> Reg:
    kind, quarter = _FORMATS[x.element], 0.5 if name == "cos" else 0.0
    # Adding this rounds to a whole number, which then stands in the low bits of the sum.
    rounder = 1.5 * 2**kind.fraction_bits
    shifted = e.fma(x, 1 / math.pi, quarter) + rounder
    turns = shifted - rounder - quarter if quarter else shifted - rounder
    rest = x
    for piece in kind.pi:
        rest = e.fma(turns, -piece, rest)
    value = _at_least(e, _at_most(e, _odd_series(e, rest, rest * rest, kind.sin), 1.0), -1.0)
    sign = shifted.cast("bitcast", kind.integer) << BITS[x.element] - 1
    flipped = (value.cast("bitcast", kind.integer) ^ sign).cast("bitcast", x.element)
    tiny = e.intrinsic("fabs", x) < 2.0 ** -(kind.fraction_bits // 2 + 2)
    result = Variable(e.select(tiny, 1.0 if quarter else x, flipped))
    large = e.intrinsic("fabs", x) > kind.most_reducible
    with e.when(some_lane(e, large), result):
        result.value = e.select(large, from_library(e, name, x), result.value)
    return result.value


def sin(e: Emitter, x: Reg) -> Reg:
    return _outlined(e, "sine", lambda f, x: _sinusoid(f, x, "sin"), x)


def cos(e: Emitter, x: Reg) -> Reg:
    return _outlined(e, "cosine", lambda f, x: _sinusoid(f, x, "cos"), x)


def tan(e: Emitter, x: Reg) -> Reg:
    return sin(e, x) / cos(e, x)


def _lost_in_square(e: Emitter, x: Reg, square: Reg) -> Reg:
    if host().fuses_products:
        return e.fma(x, x, -square)
    kind = _FORMATS[x.element]
    # The upper half of the digits has an exact square.
    kept = -(1 << kind.fraction_bits // 2 + 1)
    high = (x.cast("bitcast", kind.integer) & kept).cast("bitcast", x.element)
    return e.fma(x - high, x + high, high * high - square)


def _erfc_of_size(e: Emitter, x: Reg) -> Reg:
    kind = _FORMATS[x.element]
    size = _at_most(e, e.intrinsic("fabs", x), math.sqrt(-kind.least) + 0.04)
    t = 1.0 / e.fma(size, kind.erfc_slope, 1.0)
    square = size * size
    small, scale = _exponential_parts(e, _at_least(e, -square, kind.least))
    # The exponential would magnify the rounding of the square.
    corrected = e.fma(_lost_in_square(e, size, square), -2.0, 2.0)
    return e.fma(small, corrected, corrected) * scale * (t * _polynomial(e, t - 0.5, kind.erfc))


def erfc(e: Emitter, x: Reg) -> Reg:
    tail = _erfc_of_size(e, x)
    return e.select(x < 0.0, 2.0 - tail, tail)


def _erf(e: Emitter, x: Reg, skips: bool) -> Reg:
    square = x * x
    result, is_far = Variable(x * _polynomial(e, square, _FORMATS[x.element].erf)), square > 1.0
    with e.when(some_lane(e, is_far), result) if skips else contextlib.nullcontext():
        far = e.intrinsic("copysign", 1.0 - _erfc_of_size(e, x), x)
        result.value = e.select(is_far, far, result.value)
    return result.value


def erf(e: Emitter, x: Reg) -> Reg:
    """In float64 the tail is so much work that a branch around it pays."""
    if x.element == "float":
        return _erf(e, x, skips=False)
    return _outlined(e, "erf", lambda f, x: _erf(f, x, skips=True), x)


_FOR_BOTH = (
    exp,
    expm1,
    log,
    log1p,
    sinh,
    cosh,
    tanh,
    asinh,
    acosh,
    atanh,
    sin,
    cos,
    tan,
    erf,
    erfc,
)
_FOR_FLOAT = (asin, acos, atan, atan2, pow)
POLYNOMIALS: dict[tuple[str, str], Callable[..., Reg]] = {
    **{(f.__name__, "float"): f for f in _FOR_BOTH + _FOR_FLOAT},
    **{(f.__name__, "double"): f for f in _FOR_BOTH},
}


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
