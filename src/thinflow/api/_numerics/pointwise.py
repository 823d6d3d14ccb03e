"""Element-wise functions beyond arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.api._numerics import elementary, reductions
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.shapes import as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array
from thinflow.ops.functions.arithmetic import binary_function, published, unary_function

digamma = unary_function("digamma", "Digamma", "The derivative of `lgamma`")
erfinv = unary_function("erfinv", "Erfinv", "The inverse of the error function")
ndtri = unary_function("ndtri", "Ndtri", "The quantile of the standard normal distribution")
xdivy = binary_function("xdivy", "Xdivy", "`x / y`, but 0 where `x` is 0")
xlogy = binary_function("xlogy", "Xlogy", "`x * log(y)`, but 0 where `x` is 0")
xlog1py = binary_function("xlog1py", "Xlog1py", "`x * log1p(y)`, but 0 where `x` is 0")


def _of_a_and_x(name: str, op: str, summary: str) -> Callable[..., Any]:
    def function(a: TensorLike, x: TensorLike, name: str | None = None) -> Any:
        return getattr(raw, op)(a, x, name=name)

    return published(function, name, summary)


igamma = _of_a_and_x("igamma", "Igamma", "The lower regularized incomplete gamma function.")
igammac = _of_a_and_x("igammac", "Igammac", "The upper regularized incomplete gamma function.")
polygamma = _of_a_and_x("polygamma", "Polygamma", "The derivative of order `a` of `digamma`.")


@overloadable(Role.BINARY)
def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """The angle of the point `(x, y)`, between -pi and pi."""
    return raw.Atan2(y, x, name=name)


@overloadable(Role.BINARY)
def nextafter(x1: TensorLike, x2: TensorLike, name: str | None = None) -> Any:
    """The float that follows `x1` in the direction of `x2`."""
    return raw.NextAfter(x1, x2, name=name)


@overloadable(Role.BINARY)
def zeta(x: TensorLike, q: TensorLike, name: str | None = None) -> Any:
    """The Hurwitz zeta function: the sum of `(q + n) ** -x` over all `n` from 0."""
    return raw.Zeta(x, q, name=name)


def betainc(a: TensorLike, b: TensorLike, x: TensorLike, name: str | None = None) -> Any:
    """The regularized incomplete beta function."""
    return raw.Betainc(a, b, x, name=name)


@overloadable(Role.UNARY)
def erfcinv(x: TensorLike, name: str | None = None) -> Any:
    """The inverse of `erfc`."""
    return basic.multiply(ndtri(0.5 * convert_to_tensor(x)), -math.sqrt(0.5), name)


def lbeta(x: TensorLike, name: str | None = None) -> Any:
    """The logarithm of the multivariate beta function of the last axis."""
    x = convert_to_tensor(x)
    logs = reductions.reduce_sum(elementary.lgamma(x), -1)
    return basic.subtract(logs, elementary.lgamma(reductions.reduce_sum(x, -1)), name)


@overloadable(Role.UNARY)
def log_sigmoid(x: TensorLike, name: str | None = None) -> Any:
    """`log(sigmoid(x))`, without overflow."""
    return basic.negative(raw.Softplus(-convert_to_tensor(x)), name)


@overloadable(Role.UNARY)
def reciprocal_no_nan(x: TensorLike, name: str | None = None) -> Any:
    """`1 / x`, but 0 where `x` is 0."""
    return raw.DivNoNan(1, convert_to_tensor(x), name=name)


@overloadable(Role.UNARY)
def angle(input: TensorLike, name: str | None = None) -> Tensor:
    """The argument of each complex number. For a real one it is 0 or pi."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return raw.Angle(x, Tout=x.dtype.real_dtype, name=name)
    return raw.SelectV2(x < 0, math.pi, array.zeros_like(x), name=name)


@overloadable(Role.BINARY)
def scalar_mul(scalar: TensorLike, x: Any, name: str | None = None) -> Any:
    """`scalar * x`, which leaves an `IndexedSlices` sparse."""
    sparse = isinstance(x, IndexedSlices)
    values = x.values if sparse else convert_to_tensor(x)
    scalar = convert_to_tensor(scalar, values.dtype)
    if scalar.shape.rank != 0:
        raise ValueError(f"`scalar` must have rank 0, but has shape {scalar.shape}.")
    product = basic.multiply(scalar, values, name)
    return IndexedSlices(product, x.indices, x.dense_shape) if sparse else product


def polyval(coeffs: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """The polynomial with a list of coefficients, the highest power's first."""
    if not isinstance(coeffs, list):
        raise ValueError(f"`coeffs` must be a list, but it is a {type(coeffs).__name__}.")
    x = convert_to_tensor(x)
    result = convert_to_tensor(coeffs[0]) if coeffs else array.zeros_like(x)
    for coefficient in coeffs[1:]:
        result = basic.add(convert_to_tensor(coefficient), result * x, name)
    return result


def accumulate_n(
    inputs: Any, shape: Any = None, tensor_dtype: DTypeLike | None = None, name: str | None = None
) -> Any:
    """`add_n`, with a check of the shape and the dtype."""
    total = elementary.add_n(inputs, name)
    if tensor_dtype is not None and total.dtype != tensor_dtype:
        raise TypeError(f"`tensor_dtype` is {tensor_dtype}, but the inputs are {total.dtype}.")
    total.set_shape(as_shape(shape))
    return total


@overloadable(Role.UNARY)
def saturate_cast(value: TensorLike, dtype: Any, name: str | None = None) -> Any:
    """`cast`, where a value beyond the range of `dtype` becomes the nearest within it."""
    x, dtype = convert_to_tensor(value), as_dtype(dtype).base_dtype
    if x.dtype.is_complex and dtype.is_complex:
        parts = (saturate_cast(part(x), dtype.real_dtype) for part in (basic.real, elementary.imag))
        return elementary.complex(*parts, name=name)  # type: ignore[misc]
    x, target = basic.real(x), dtype.real_dtype
    limits = []
    for own, wanted in ((x.dtype.min, target.min), (x.dtype.max, target.max)):
        bound = min(int(own), int(wanted), key=abs)
        limit = x.dtype.numpy.type(float(bound) if x.dtype.is_floating else bound)
        if abs(int(limit)) > abs(bound):  # Rounding took it out of the range.
            limit = np.nextafter(limit, limit.dtype.type(0))
        limits.append(limit)
    return basic.cast(raw.ClipByValue(x, *limits), dtype, name)


def sobol_sample(
    dim: TensorLike,
    num_results: TensorLike,
    skip: TensorLike = 0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Any:
    """Points of the Sobol sequence in the unit cube, as rows, after the first `skip`."""
    return raw.SobolSample(dim, num_results, skip, dtype=dtype, name=name)


def invert_permutation(x: TensorLike, name: str | None = None) -> Any:
    """The permutation `y` with `y[x[i]] == i`."""
    return raw.InvertPermutation(x, name=name)
