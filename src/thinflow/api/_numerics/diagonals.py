"""Functions on diagonals and bands."""

from __future__ import annotations

from typing import Any

from thinflow.api._numerics import reductions
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array
from thinflow.ops.linalg.matrices import matrix_transpose, square_shape


def _padding(value: TensorLike, like: Tensor) -> Tensor:
    is_default = type(value) is int and value == 0
    return array.zeros((), like.dtype) if is_default else convert_to_tensor(value, like.dtype)


def diag(
    diagonal: TensorLike,
    name: str = "diag",
    k: TensorLike = 0,
    num_rows: TensorLike = -1,
    num_cols: TensorLike = -1,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices with the given diagonal `k`, or band `(low, high)`, and padding elsewhere."""
    x = convert_to_tensor(diagonal)
    padding = _padding(padding_value, x)
    return raw.MatrixDiagV3(x, k, num_rows, num_cols, padding, align=align, name=name)


def diag_part(
    input: TensorLike,
    name: str = "diag_part",
    k: TensorLike = 0,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Any:
    """The diagonal `k` of each matrix, or the band `(low, high)` as rows, highest first."""
    x = convert_to_tensor(input)
    return raw.MatrixDiagPartV3(x, k, _padding(padding_value, x), align=align, name=name)


def set_diag(
    input: TensorLike,
    diagonal: TensorLike,
    name: str = "set_diag",
    k: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Any:
    """The matrices with their diagonal `k`, or their band `(low, high)`, replaced."""
    return raw.MatrixSetDiagV3(input, diagonal, k, align=align, name=name)


def band_part(
    input: TensorLike, num_lower: TensorLike, num_upper: TensorLike, name: str | None = None
) -> Tensor:
    """Zeros outside a band around the diagonal. A negative count keeps the whole triangle."""
    return raw.MatrixBandPart(input, num_lower, num_upper, name=name)


def tensor_diag(diagonal: TensorLike, name: str | None = None) -> Any:
    """A tensor of twice the rank, with `diagonal[i]` at the index `i + i` and zeros elsewhere."""
    return raw.Diag(diagonal, name=name)


def tensor_diag_part(input: TensorLike, name: str | None = None) -> Any:
    """The inverse of `tensor_diag`."""
    return raw.DiagPart(input, name=name)


def trace(x: Any, name: str | None = None) -> Any:
    """The sum of the diagonal of each matrix."""
    return reductions.reduce_sum(diag_part(x), -1, name=name)


def eye(
    num_rows: TensorLike,
    num_columns: Any = None,
    batch_shape: TensorLike | None = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """An identity matrix, or a batch of them."""
    sizes = [num_rows, num_rows if num_columns is None else num_columns]
    for size in sizes:
        if not hasattr(type(size), "__tf_tensor__") and not hasattr(size, "__index__"):
            raise TypeError(f"`num_rows` and `num_columns` must be integers, but got {size!r}.")
    rows, columns = (basic.cast(size, dtypes.int32) for size in sizes)
    ones = array.range(rows)[:, None] == array.range(columns)
    if batch_shape is not None:
        batch = basic.cast(array.as_indices(batch_shape), dtypes.int32)
        ones = array.broadcast_to(ones, array.concat([batch, [rows, columns]], 0))
    return basic.cast(ones, dtype, name)


def compact_diagonals(diagonals: TensorLike, diagonals_format: str) -> Tensor:
    """The upper, main and lower diagonal as three rows, each indexed by the matrix's row."""
    if diagonals_format == "compact":
        return convert_to_tensor(diagonals)
    if diagonals_format == "matrix":
        matrix = convert_to_tensor(diagonals)
        if square_shape(matrix)[-1] == 1:
            return array.concat([array.zeros_like(matrix), matrix, array.zeros_like(matrix)], -2)
        return diag_part(matrix, k=(-1, 1), align="LEFT_RIGHT")
    if diagonals_format != "sequence":
        raise ValueError(
            f"`diagonals_format` is compact, matrix or sequence, not {diagonals_format!r}."
        )
    if not isinstance(diagonals, list | tuple) or len(diagonals) != 3:
        raise ValueError("In the format 'sequence', `diagonals` must be three tensors.")
    above, main, below = map(convert_to_tensor, diagonals)
    zero, size = array.zeros_like(main[..., :1]), main.shape[-1]
    if size is not None and above.shape[-1] == size - 1:
        above = array.concat([above, zero], -1)
    if size is not None and below.shape[-1] == size - 1:
        below = array.concat([zero, below], -1)
    return array.stack([above, main, below], -2)


def tridiagonal_matmul(
    diagonals: TensorLike,
    rhs: TensorLike,
    diagonals_format: str = "compact",
    name: str | None = None,
) -> Tensor:
    """The product of tridiagonal matrices, given as for `tridiagonal_solve`, and `rhs`."""
    rows = array.split(compact_diagonals(diagonals, diagonals_format), 3, -2)
    return raw.TridiagonalMatMul(*rows, rhs, name=name)


def tridiagonal_solve(
    diagonals: TensorLike,
    rhs: TensorLike,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Tensor:
    """Solves tridiagonal systems, given as a `matrix`, or their upper, main and lower diagonals.

    Those are a `sequence` of three tensors, or the rows of one `compact` tensor.
    """
    if perturb_singular and not partial_pivoting:
        raise ValueError("`perturb_singular` needs `partial_pivoting`.")
    rows = compact_diagonals(diagonals, diagonals_format)
    rhs = convert_to_tensor(rhs, dtype_hint=rows.dtype)
    rhs = basic.conj(rhs) if conjugate_rhs else rhs
    vector = rows.shape and rhs.shape and len(rhs.shape) == len(rows.shape) - 1
    rhs = rhs[..., None] if vector else matrix_transpose(rhs) if transpose_rhs else rhs
    rows.shape.assert_is_compatible_with(rhs.shape[:-2] + [3, rhs.shape[-2]])
    flags = {"partial_pivoting": partial_pivoting, "perturb_singular": perturb_singular}
    result = raw.TridiagonalSolve(rows, rhs, name=name, **flags)
    return result[..., 0] if vector else result
