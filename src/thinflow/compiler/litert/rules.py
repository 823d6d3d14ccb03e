"""Rewrites for LiteRT, which spell out the primitives that it has no operator for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from thinflow.compiler import prim, simplify
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Builder, Rule, Value, make
from thinflow.compiler.litert.text import Option
from thinflow.compiler.simplify import rewrite, uniform
from thinflow.core.dtypes import DType

RULES: dict[str, list[Rule]] = {
    op: list(rules) for op, rules in simplify.RULES.items() if op not in ("reduce", "dot")
}


class LiteBuilder(Builder):
    runs_kernels = has_host = False

    def __init__(self) -> None:
        super().__init__(RULES)


def builtin(
    name: str,
    args: Sequence[Value],
    shape: Sequence[Dim] | None = None,
    dtype: DType | None = None,
    /,
    **options: Option,
) -> Value:
    """One of LiteRT's operators, by default of the type of its first argument."""
    shape, dtype = args[0].shape if shape is None else shape, dtype or args[0].dtype
    return make("builtin", args, shape, dtype, operator=name, options=tuple(options.items()))


def _tail(x: Value) -> Value:
    """erfc(|x|), to within 2e-7 by formula 7.1.26 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.3275911 * prim.abs(x))
    series = 1.061405429 * t
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    return series * prim.exp(-(x * x))


def _signed(size: Value, x: Value) -> Value:
    return prim.select(x < 0, -size, size)


def _remainder(x: Value, y: Value) -> Value:
    return _signed(builtin("floor_mod", [prim.abs(x), prim.abs(y)]), x)


def _log1p(x: Value) -> Value:
    # Dividing by what was really added to 1 undoes the rounding of that sum.
    whole = 1 + x
    return prim.select(prim.eq(whole, 1), x, prim.log(whole) * (x / (whole - 1)))


def _expm1(x: Value) -> Value:
    half = prim.tanh(0.5 * x)
    return prim.select(x < 1, 2 * half / (1 - half), prim.exp(x) - 1)


_FORMULAS: dict[str, Callable[..., Value]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "erf": lambda x: _signed(1 - _tail(x), x),
    "erfc": lambda x: prim.select(x < 0, 2 - _tail(x), _tail(x)),
    "tan": lambda x: prim.sin(x) / prim.cos(x),
    "asin": lambda x: prim.atan2(x, prim.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: prim.atan2(prim.sqrt((1 - x) * (1 + x)), x),
    "atan": lambda x: prim.atan2(x, 1),
    "sinh": lambda x: 0.5 * (prim.expm1(x) - prim.expm1(-x)),
    "cosh": lambda x: 0.5 * (prim.exp(x) + prim.exp(-x)),
    "asinh": lambda x: _signed(prim.log(prim.abs(x) + prim.sqrt(x * x + 1)), x),
    "acosh": lambda x: prim.log(x + prim.sqrt((x - 1) * (x + 1))),
    "atanh": lambda x: 0.5 * (prim.log1p(x) - prim.log1p(-x)),
    "rem": _remainder,
}
FORMULAS = frozenset(_FORMULAS)


def spelled_out(node: Value) -> Value:
    """One of `FORMULAS` in other primitives."""
    return _FORMULAS[node.op](*node.args)


@rewrite(*FORMULAS - {"erfc"}, into=RULES)
def in_other_primitives(node: Value, *args: Value) -> Value | None:
    """What depends on weights alone is left to NumPy. The builder first has to see `erfc`."""
    return spelled_out(node) if any(arg.scope.depth for arg in args) else None


def _scaled(value: Value, factor: float) -> Value | None:
    """The x of `x * factor`, either way round."""
    for x, other in (value.args, value.args[::-1]) if value.op == "mul" else ():
        number = uniform(other)
        if number is not None and math.isclose(number, factor, rel_tol=1e-6):
            return x
    return None


@rewrite("mul", into=RULES)
def whole_gelu(node: Value, half: Value, gate: Value) -> Value | None:
    x = _scaled(half, 0.5)
    if x is None or gate.op != "erfc" or _scaled(gate.args[0], -math.sqrt(0.5)) is not x:
        return None
    return builtin("gelu", [x], approximate=False)


@rewrite("dot", into=RULES)
def dense_layer(
    node: Value, x: Value, weights: Value, batch: int, summed: int, accumulator: DType
) -> Value | None:
    """A product with weights is the operator into which a bias and an activation are fused."""
    if batch or weights.scope.depth or not x.scope.depth or not x.dtype.is_floating:
        return None
    depth, units = math.prod(weights.shape[:summed]), math.prod(weights.shape[summed:])
    rows = prim.reshape(x, (*(x.shape[: x.ndim - summed] or [1]), depth))
    operands = [
        rows,
        prim.transpose(prim.reshape(weights, (depth, units)), (1, 0)),
        no_bias(units, x),
    ]
    options: dict[str, Option] = {"keep_num_dims": rows.ndim > 2, "weights_format": "DEFAULT"}
    product = builtin("fully_connected", operands, (*rows.shape[:-1], units), **options)
    return prim.reshape(product, node.shape)


def no_bias(count: Dim, like: Value) -> Value:
    """A bias of zeros, to which the converter adds one that follows."""
    return prim.constant(np.zeros(int(count)), like.dtype)
