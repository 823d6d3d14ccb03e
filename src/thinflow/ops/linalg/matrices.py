"""What the ops of linear algebra share: their constructor, and shorthands for gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import INEXACT
from thinflow.core.registry import Op, op, raw
from thinflow.core.shapes import TensorShape, merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array
from thinflow.ops.common.elementwise import is_half
from thinflow.ops.functions import array
from thinflow.ops.functions.arithmetic import matmul

# NumPy takes microseconds for each matrix, however small.
_COMPILE_FROM = 1 << 12


def matrix_op(
    name: str, inputs: str, outputs: str, attrs: str = "", **allowed: Any
) -> Callable[[type], Any]:
    """`op` for inexact matrices. LAPACK has no 16-bit floats, so its kernel gets them widened."""

    def define(rules: type) -> Op:
        made = op(name, inputs, outputs, attrs, **{"T": INEXACT, **allowed})(rules)
        kernel, named = made.kernel, made.kernel.__code__.co_varnames

        def widened(*arrays: Array, **attributes: object) -> Any:
            first, wanted = kernel.__code__.co_argcount, kernel.__code__.co_kwonlyargcount
            chosen = {key: attributes[key] for key in named[first : first + wanted]}
            if not is_half(arrays[0]):
                return kernel(*arrays, **chosen)
            results = kernel(*(each.astype(np.float32) for each in arrays), **chosen)
            if made.single_output:
                return results.astype(arrays[0].dtype)
            return [r.astype(arrays[0].dtype) if r.dtype.kind == "f" else r for r in results]

        made.kernel = widened
        if made.lower is not None:
            made.compile_from = _COMPILE_FROM
        return made

    return define


def square_shape(matrix: Tensor) -> TensorShape:
    """The shape of a tensor that has to hold square matrices."""
    shape = matrix.shape.with_rank_at_least(2)
    if None not in (shape[-2], shape[-1]) and shape[-2] != shape[-1]:
        raise ValueError(f"The input must hold square matrices, but has shape {shape}")
    return shape[:-2] + [merge_dims(shape[-2], shape[-1])] * 2


def matrix_transpose(a: Tensor, name: str = "matrix_transpose", conjugate: bool = False) -> Tensor:
    """Swaps the last two axes."""
    a = convert_to_tensor(a)
    rank = a.shape.rank
    if rank is None:
        count = array.rank(a)
        order = array.concat([array.range(count - 2), [count - 1, count - 2]], 0)
    elif rank < 2:
        raise ValueError(f"Argument `a` must have rank 2 or more, but has shape {a.shape}.")
    else:
        order = [*range(rank - 2), rank - 1, rank - 2]
    return array.transpose(a, order, conjugate, name)


def adjoint(matrix: Tensor, name: str | None = None) -> Tensor:
    """The conjugate transpose of the last two axes."""
    return matrix_transpose(matrix, name or "adjoint", conjugate=True)


def adjoint_times(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b, adjoint_a=True)


def times_adjoint(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b, adjoint_b=True)


def lower_part(x: Tensor) -> Tensor:
    return raw.MatrixBandPart(x, -1, 0)


def with_half_diagonal(x: Tensor) -> Tensor:
    return raw.MatrixSetDiag(x, 0.5 * raw.MatrixDiagPart(x))


def identity_like(x: Tensor) -> Tensor:
    return raw.MatrixDiag(array.ones_like(raw.MatrixDiagPart(x)))
