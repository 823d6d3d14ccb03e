"""The element-wise primitives as instructions. A 16-bit float is held as its bits."""

from __future__ import annotations

from collections.abc import Sequence

from thinflow.compiler.cpu.emitter import BITS, Emitter, Reg
from thinflow.compiler.cpu.target import host
from thinflow.compiler.cpu.transcendentals import POLYNOMIALS, from_library
from thinflow.compiler.evaluate import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, TRANSCENDENTAL
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

_ELEMENTS = {"float32": "float", "float64": "double", "bool": "i1"}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "round": "rint", "sqrt": "sqrt", "abs": "fabs"}


def element_of(dtype: DType) -> str:
    return _ELEMENTS.get(dtype.name) or f"i{8 * dtype.size}"


def stored_as(dtype: DType) -> str:
    return "i8" if dtype.is_bool else element_of(dtype)


def _signed(dtype: DType) -> bool:
    return dtype.is_integer and not dtype.is_unsigned


def compute(e: Emitter, op: str, operands: Sequence[Reg], source: DType, result: DType) -> Reg:
    """One primitive. `source` is the dtype of its last operand."""
    if op == "select":
        return e.select(*operands)
    if op == "convert":
        return _convert(e, operands[0], source, result)
    if op == "bitcast":
        bits = operands[0].cast("zext", stored_as(source))
        return bits.differs(0) if result.is_bool else bits.cast("bitcast", element_of(result))
    alike = e.alike(*operands)
    x, y = alike[0], alike[-1]
    if op in ("eq", "ne"):
        return x.equals(y) if op == "eq" else x.differs(y)
    if op in ("lt", "le"):
        return e.compare(("o" if x.is_float else "s" if _signed(source) else "u") + op, x, y)
    if op == "neg":
        return -x
    if op in ("add", "sub", "mul") and not source.is_bool:
        return e.binary("f" * x.is_float + op, x, y)
    return _on_floats(e, op, x, y) if x.is_float else _on_integers(e, op, x, y, source)


def _on_floats(e: Emitter, op: str, x: Reg, y: Reg) -> Reg:
    if op in _ROUNDINGS:
        return e.intrinsic(_ROUNDINGS[op], x)
    if op == "div":
        return x / y
    if op in ("max", "min"):
        return extreme(e, op, x, y)
    arguments = [x, y] if op in ("rem", "pow", "atan2") else [x]
    if (op, x.element) in POLYNOMIALS:
        return POLYNOMIALS[op, x.element](e, *arguments)
    assert op in TRANSCENDENTAL or op == "rem", op
    return from_library(e, "fmod" if op == "rem" else op, *arguments)


def extreme(e: Emitter, op: str, x: Reg, y: Reg, y_is_number: bool = False) -> Reg:
    """The larger or smaller of two floats, or NaN if either is."""
    result = e.select(y > x if op == "max" else y < x, y, x)
    return result if y_is_number else e.select(e.compare("uno", y, y), y, result)


def _on_integers(e: Emitter, op: str, x: Reg, y: Reg, dtype: DType) -> Reg:
    sign = "s" if _signed(dtype) else "u"
    if dtype.is_bool:
        op = {"add": "or", "max": "or", "mul": "and", "min": "and", "sub": "xor"}.get(op, op)
    if op in ("and", "or", "xor"):
        return e.binary(op, x, y)
    if op == "not":
        return ~x
    if op in ("max", "min"):
        return e.intrinsic(sign + op, x, y)
    if op in ("shl", "shr"):
        count = e.intrinsic(sign + "min", e.intrinsic(sign + "max", y, 0), BITS[x.element] - 1)
        return e.binary("shl" if op == "shl" else "ashr" if sign == "s" else "lshr", x, count)
    if op in ("div", "rem"):
        if y.literal is not None and y.literal > 0:
            return e.binary(sign + op, x, y)
        # The processor traps on a zero divisor, and on the smallest integer over -1.
        negating = y.equals(-1) if sign == "s" else e.constant(0, "i1", y.lanes)
        result = e.binary(sign + op, x, e.select(y.equals(0) | negating, 1, y))
        return e.select(negating, -x, result) if op == "div" else result
    assert op in _ROUNDINGS and op != "sqrt", op
    return e.select(x < 0, -x, x) if op == "abs" and sign == "s" else x


def _convert(e: Emitter, x: Reg, source: DType, result: DType) -> Reg:
    element = element_of(result)
    if source is dtypes.bfloat16:
        return (x.cast("zext", "i32") << 16).cast("bitcast", "float")
    if source is dtypes.float16:
        if host().converts_halves:
            return x.cast("bitcast", "half").cast("fpext", "float")
        return _from_half(e, x)
    if result is dtypes.bfloat16:
        bits = x.cast("bitcast", "i32")
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return e.select(x.differs(x), bits >> 16 | 0x40, rounded).cast("trunc", "i16")
    if result is dtypes.float16:
        if host().converts_halves:
            return x.cast("fptrunc", "half").cast("bitcast", "i16")
        return _to_half(e, x)
    if result.is_bool:
        return x.differs(0)
    wider = BITS[element] > BITS[x.element]
    if result.is_floating:
        if x.is_float:
            return x.cast("fpext" if wider else "fptrunc", element)
        return x.cast("sitofp" if _signed(source) else "uitofp", element)
    if not x.is_float:
        return x.cast("trunc" if not wider else "sext" if _signed(source) else "zext", element)
    whole = x.cast("fptosi", "i64" if result.size == 8 or result is dtypes.uint32 else "i32")
    if result is dtypes.uint64:
        whole = e.select(x < 2.0**63, whole, x.cast("fptoui", "i64"))
    # Out of range it is whatever the processor gives, which LLVM must not reason from.
    return e.make(f"freeze {whole}", whole.element, whole.lanes).cast("trunc", element)


def _from_half(e: Emitter, half: Reg) -> Reg:
    """By integer arithmetic, as older processors have no instruction and LLVM no helper here."""
    bits = half.cast("zext", "i32")
    size = bits & 0x7FFF
    normal = (size << 13) + e.select(size >= 0x7C00, e.constant(224 << 23, "i32"), 112 << 23)
    subnormal = (size.cast("sitofp", "float") * 2.0**-24).cast("bitcast", "i32")
    return (e.select(size < 0x400, subnormal, normal) | (bits & 0x8000) << 16).cast(
        "bitcast", "float"
    )


def _to_half(e: Emitter, x: Reg) -> Reg:
    bits = x.cast("bitcast", "i32")
    size = bits & 0x7FFFFFFF
    normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    # Adding 1/2 rounds at the place of the smallest half.
    subnormal = (size.cast("bitcast", "float") + 0.5).cast("bitcast", "i32") - (126 << 23)
    result = e.select(size < 113 << 23, subnormal, e.least(normal, 0x7C00))
    result = e.select(size > 255 << 23, 0x7E00, result)
    return (result | bits >> 16 & 0x8000).cast("trunc", "i16")


def philox_rounds(low: Reg, high: Reg, keys: Sequence[Reg]) -> list[Reg]:
    """The four words of the blocks at 128-bit counters, each in the low half of 64 bits.

    There one instruction multiplies a word in full.
    """
    state = [low, low >> 32, high, high >> 32]
    for _ in range(10):
        p, q = ((state[2 * side] & 0xFFFFFFFF) * PHILOX_MULTIPLIERS[side] for side in (0, 1))
        k0, k1 = (key.cast("zext", "i64") for key in keys)
        state = [q >> 32 ^ state[1] ^ k0, q, p >> 32 ^ state[3] ^ k1, p]
        keys = [key + step for key, step in zip(keys, PHILOX_KEY_STEPS, strict=True)]
    return state


def philox(e: Emitter, words: Sequence[Reg], position: Reg, lanes: int) -> Reg:
    """`lanes` random words from `position`, a multiple of 4, from the key's and counter's words."""
    blocks = lanes // 4
    first, second = (
        a.cast("zext", "i64") | b.cast("zext", "i64") << 32 for a, b in (words[2:4], words[4:])
    )
    low = e.counting(blocks) + (first + (position >> 2))
    high = e.compare("ult", low, first).cast("zext", "i64") + second
    a, b, c, d = (word.cast("trunc", "i32") for word in philox_rounds(low, high, words[:2]))
    halves = e.shuffle(a, b, range(2 * blocks)), e.shuffle(c, d, range(2 * blocks))
    return e.shuffle(*halves, [lane % 4 * blocks + lane // 4 for lane in range(lanes)])
