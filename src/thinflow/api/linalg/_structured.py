"""Linear operators that a vector or two describe."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from thinflow.api._numerics import elementary, reductions
from thinflow.api._numerics.diagonals import (
    compact_diagonals,
    diag,
    tridiagonal_matmul,
    tridiagonal_solve,
)
from thinflow.api.linalg._operator import (
    LinearOperator,
    Triangular,
    at_least,
    constructor,
    field,
    imply,
    kept,
    require,
    with_batch,
)
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape
from thinflow.core.static import constant_value_as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array
from thinflow.ops.functions.picking import gather
from thinflow.ops.linalg.matrices import adjoint_times, matrix_transpose


class _OfVector(LinearOperator):
    """A square operator with the batch shape and the size of the vectors `_vector()`."""

    def _vector(self) -> Any:
        raise NotImplementedError

    def _shape(self) -> TensorShape:
        shape = self._vector().shape
        return shape + shape[-1:]

    def _shape_tensor(self) -> Any:
        sizes = array.shape(self._vector())
        return array.concat([sizes, sizes[-1:]], 0)


class _Diagonal(Triangular):
    """An operator that scales each row by `_diag_part()`."""

    def _column(self, adjoint: bool) -> Tensor:
        return (basic.conj(self._diag_part()) if adjoint else self._diag_part())[..., None]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._column(adjoint) * x

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return rhs / self._column(adjoint)

    def _to_dense(self) -> Tensor:
        return diag(self._diag_part())

    def _mapped(self, function: Callable[..., Any]) -> LinearOperator:
        return LinearOperatorDiag(function(self._diag_part()), **self._hints())

    def _times(self, other: LinearOperator) -> LinearOperator:
        if not isinstance(other, _Diagonal):
            return super()._times(other)
        shared = {
            hint: value and getattr(other, hint) or None for hint, value in self._hints().items()
        }
        return LinearOperatorDiag(self._diag_part() * other._diag_part(), **shared)

    def _adjoint(self) -> LinearOperator:
        return self._mapped(basic.conj)

    def _inverse(self) -> LinearOperator:
        return self._mapped(elementary.reciprocal)

    def _cholesky(self) -> LinearOperator:
        return self._mapped(elementary.sqrt)

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        """Fails if the diagonal holds a zero."""
        # Libraries match this text, with its two spaces.
        message = "Singular operator:  Diagonal contained zero values."
        return require(self._diag_part() != 0, message, name)


class LinearOperatorDiag(_Diagonal, _OfVector):
    """The operator of diagonal matrices."""

    @constructor
    def __init__(self, diag: TensorLike, hints: Mapping[str, Any] | None = None) -> DType:
        self._diag = at_least(1, diag, "diag")
        imply(hints, square=True, self_adjoint=not self._diag.dtype.is_complex)
        return self._diag.dtype

    diag = field("diag")

    def _vector(self) -> Any:
        return self._diag

    def _diag_part(self) -> Tensor:
        return convert_to_tensor(self._diag)


class _OfSizes(LinearOperator):
    """An operator whose shape is given. Sizes that are known are always checked."""

    def _set_sizes(self, batch: Any, rows: TensorLike, columns: TensorLike) -> None:
        parts = [array.as_indices(part) for part in ([] if batch is None else batch, rows, columns)]
        for part, rank in zip(parts, (1, 0, 0), strict=True):
            if not part.dtype.is_integer:
                raise TypeError(f"Sizes must be integers, but got {part.dtype.name}.")
            part.shape.assert_has_rank(rank)
        sizes = [basic.cast(part, dtypes.int32) for part in parts]
        self._sizes = array.concat([sizes[0], sizes[1:]], 0)
        if min(array.static_ints(self._sizes) or [0]) < 0:
            raise ValueError(
                f"Sizes must not be negative, but are {array.static_ints(self._sizes)}."
            )

    def _shape(self) -> TensorShape:
        return constant_value_as_shape(self._sizes)

    def _shape_tensor(self) -> Any:
        return self._sizes


class LinearOperatorIdentity(_Diagonal, _OfSizes):
    """The operator that changes nothing."""

    @constructor
    def __init__(
        self,
        num_rows: TensorLike,
        batch_shape: Any = None,
        dtype: DTypeLike | None = None,
        hints: Mapping[str, Any] | None = None,
        assert_proper_shapes: bool = False,
    ) -> DType:
        self._set_sizes(batch_shape, num_rows, num_rows)
        imply(hints, non_singular=True, self_adjoint=True, positive_definite=True, square=True)
        return as_dtype(dtype or dtypes.float32)

    def _diag_part(self) -> Tensor:
        return array.ones(self._sizes[:-1], self.dtype)

    def _mapped(self, function: Callable[..., Any]) -> LinearOperator:
        return self


class LinearOperatorScaledIdentity(_Diagonal, _OfSizes):
    """The operator that multiplies by a number. The shape of `multiplier` is the batch shape."""

    @constructor
    def __init__(
        self,
        num_rows: TensorLike,
        multiplier: TensorLike,
        hints: Mapping[str, Any] | None = None,
        assert_proper_shapes: bool = False,
    ) -> DType:
        self._multiplier = kept(multiplier)
        self._set_sizes(array.shape(self._multiplier), num_rows, num_rows)
        imply(hints, square=True, self_adjoint=not self._multiplier.dtype.is_complex)
        return self._multiplier.dtype

    multiplier = field("multiplier")

    def _diag_part(self) -> Tensor:
        return array.broadcast_to(self._multiplier[..., None], self._sizes[:-1])

    def _mapped(self, function: Callable[..., Any]) -> LinearOperator:
        multiplier = function(self._multiplier)
        return LinearOperatorScaledIdentity(self._size(-1), multiplier, **self._hints())


class LinearOperatorZeros(Triangular, _OfSizes):
    """The operator that gives zeros."""

    @constructor
    def __init__(
        self,
        num_rows: Any,
        num_columns: Any = None,
        batch_shape: Any = None,
        dtype: DTypeLike | None = None,
        hints: Any = None,
        assert_proper_shapes: bool = False,
    ) -> Any:
        self._set_sizes(batch_shape, num_rows, num_rows if num_columns is None else num_columns)
        if hints["is_non_singular"] or hints["is_positive_definite"]:
            raise ValueError("A zero operator is always singular, and never positive definite.")
        hints.update(is_non_singular=False, is_positive_definite=False)
        imply(hints, self_adjoint=num_columns is None)
        return as_dtype(dtype or dtypes.float32)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        sizes = array.shape(x)
        shape = array.concat([sizes[:-2], [self._size(-1 if adjoint else -2), sizes[-1]]], 0)
        return with_batch(array.zeros(shape, self.dtype), self.batch_shape_tensor())


class LinearOperatorHouseholder(_OfVector):
    """The reflection in the plane at right angles to `reflection_axis`."""

    @constructor
    def __init__(self, reflection_axis: TensorLike, hints: Any = None) -> DType:
        self._reflection_axis = at_least(1, reflection_axis, "reflection_axis")
        if hints["is_positive_definite"]:
            raise ValueError("A reflection is never positive definite.")
        imply(hints, square=True, self_adjoint=True, non_singular=True)
        return self._reflection_axis.dtype

    reflection_axis = field("reflection_axis")

    def _vector(self) -> Any:
        return self._reflection_axis

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        axis = self._reflection_axis[..., None]
        return x - 2 * axis * (adjoint_times(axis, x) / adjoint_times(axis, axis))

    _solve = _matmul  # type: ignore[assignment]


class LinearOperatorPermutation(_OfVector):
    """The operator that puts rows in the order `perm`."""

    @constructor
    def __init__(
        self,
        perm: TensorLike,
        dtype: DTypeLike = dtypes.float32,
        hints: Mapping[str, Any] | None = None,
    ) -> DType:
        self._perm = at_least(1, perm, "perm")
        if not self._perm.dtype.is_integer:
            raise TypeError(f"`perm` must hold integers, but it is {self._perm.dtype.name}.")
        known = getattr(self._perm, "known", None)
        if known is not None and (np.sort(known) != np.arange(known.shape[-1])).any():
            raise ValueError(f"`perm` must hold each position once, but it is {known.tolist()}.")
        imply(hints, square=True, non_singular=True)
        return as_dtype(dtype)

    perm = field("perm")

    def _vector(self) -> Any:
        return self._perm

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        order = raw.TopKV2(-self._perm, self._size(-1))[1] if adjoint else self._perm
        x = with_batch(x, self.batch_shape_tensor())
        order = with_batch(order, array.shape(x)[:-2], core=1)
        return gather(x, order, batch_dims=len(x.shape) - 2)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._matmul(rhs, not adjoint)


class LinearOperatorTridiag(_OfVector):
    """The operator of tridiagonal matrices, given as for `tf.linalg.tridiagonal_solve`."""

    @constructor
    def __init__(
        self,
        diagonals: Any,
        diagonals_format: str = "compact",
        hints: Mapping[str, Any] | None = None,
    ) -> DType:
        several = diagonals_format == "sequence"
        self._diagonals = [kept(each) for each in diagonals] if several else kept(diagonals)
        self._diagonals_format = diagonals_format
        imply(hints, square=True)
        return self._vector().dtype

    diagonals = field("diagonals")
    diagonals_format = field("diagonals_format")

    def _rows(self, adjoint: bool = False) -> Tensor:
        rows = compact_diagonals(self._diagonals, self._diagonals_format)
        if not adjoint:
            return rows
        above, main, below = array.unstack(basic.conj(rows), 3, -2)
        return array.stack([raw.Roll(below, -1, -1), main, raw.Roll(above, 1, -1)], -2)

    def _vector(self) -> Tensor:
        return self._rows()[..., 1, :]

    _diag_part = _vector

    def _paired(self, x: Tensor, adjoint: bool) -> tuple[Any, Any]:
        x = with_batch(x, self.batch_shape_tensor())
        return with_batch(self._rows(adjoint), array.shape(x)[:-2]), x

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return tridiagonal_matmul(*self._paired(x, adjoint))

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return tridiagonal_solve(*self._paired(rhs, adjoint))


def _complex(x: Any) -> Tensor:
    wide = x.dtype.real_dtype is dtypes.float64
    return basic.cast(x, dtypes.complex128 if wide else dtypes.complex64)


class LinearOperatorToeplitz(_OfVector):
    """The operator that is constant along each diagonal, from its first column and first row."""

    @constructor
    def __init__(
        self, col: TensorLike, row: TensorLike, hints: Mapping[str, Any] | None = None
    ) -> DType:
        self._col, self._row = at_least(1, col, "col"), at_least(1, row, "row")
        self._col.shape[-1:].assert_is_compatible_with(self._row.shape[-1:])
        imply(hints, square=True)
        return self._row.dtype

    col = field("col")
    row = field("row")

    def _vector(self) -> Tensor:
        return self._col + array.zeros_like(self._row)

    def _wrapped(self) -> Tensor:
        """The first column of a circulant matrix that has this one as its top left corner."""
        col = self._vector()
        row = array.broadcast_to(self._row, array.shape(col))
        return array.concat([col, array.zeros_like(col[..., :1]), row[..., :0:-1]], -1)

    def _to_dense(self) -> Tensor:
        places = array.range(self._size(-1))
        return gather(self._wrapped(), (places[:, None] - places) % (2 * self._size(-1)), axis=-1)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        spectrum = _transform("FFT", 1, _complex(self._wrapped()))
        circulant = LinearOperatorCirculant(spectrum, self.dtype)
        padded = array.concat([x, array.zeros_like(x)], -2)
        return circulant.matmul(padded, adjoint)[..., : self._size(-1), :]


def _transform(op: str, depth: int, x: TensorLike) -> Tensor:
    return getattr(raw, op if depth == 1 else f"{op}{depth}D")(x)


class _Circulant(LinearOperator):
    """A cyclic convolution over `block_depth` axes, known by its kernel's Fourier transform."""

    block_depth = 1

    @constructor
    def __init__(
        self,
        spectrum: TensorLike,
        input_output_dtype: DTypeLike = dtypes.complex64,
        hints: Mapping[str, Any] | None = None,
    ) -> DType:
        self._spectrum = at_least(self.block_depth, spectrum, "spectrum")
        imply(hints, square=True, self_adjoint=not self._spectrum.dtype.is_complex)
        return as_dtype(input_output_dtype)

    spectrum = field("spectrum")

    @property
    def block_shape(self) -> TensorShape:
        """The sizes of the axes that are convolved."""
        return self._spectrum.shape[-self.block_depth :]

    def block_shape_tensor(self) -> Tensor:
        """`block_shape`, as it is when the graph runs."""
        return array.shape(self._spectrum)[-self.block_depth :]

    def convolution_kernel(self, name: str = "convolution_kernel") -> Any:
        """The inverse transform of the spectrum."""
        kernel = _transform("IFFT", self.block_depth, _complex(self._spectrum))
        return basic.cast(kernel, self.dtype, name)

    def _shape(self) -> TensorShape:
        return self._spectrum.shape[: -self.block_depth] + [self.block_shape.num_elements()] * 2

    def _shape_tensor(self) -> Any:
        size = reductions.reduce_prod(self.block_shape_tensor())
        return array.concat([array.shape(self._spectrum)[: -self.block_depth], [size, size]], 0)

    def _filtered(self, x: Tensor, adjoint: bool, combine: Callable[..., Any]) -> Tensor:
        depth, spectrum = self.block_depth, _complex(self._spectrum)
        spectrum = array.expand_dims(basic.conj(spectrum) if adjoint else spectrum, -depth - 1)
        rows = basic.cast(matrix_transpose(x), spectrum.dtype)
        blocks = array.concat([array.shape(rows)[:-1], self.block_shape_tensor()], 0)
        waves = combine(_transform("FFT", depth, array.reshape(rows, blocks)), spectrum)
        flat = array.concat([array.shape(waves)[:-depth], [self._size(-1)]], 0)
        rows = array.reshape(_transform("IFFT", depth, waves), flat)
        return basic.cast(matrix_transpose(rows), self.dtype)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._filtered(x, adjoint, basic.multiply)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._filtered(rhs, adjoint, basic.truediv)

    def _eigvals(self) -> Tensor:
        return array.reshape(self._spectrum, self.shape_tensor()[:-1])

    def _determinant(self) -> Tensor:
        return basic.cast(reductions.reduce_prod(self._eigvals(), -1), self.dtype)

    def _log_abs_determinant(self) -> Tensor:
        return reductions.reduce_sum(elementary.log(basic.abs(self._eigvals())), -1)

    def assert_hermitian_spectrum(self, name: str = "assert_hermitian_spectrum") -> Any:
        """Fails unless the kernel is real, up to rounding."""
        kernel = _transform("IFFT", self.block_depth, _complex(self._spectrum))
        limit = (
            basic.cast(self._size(-1), kernel.dtype.real_dtype) * np.finfo(kernel.dtype.numpy).eps
        )
        return require(
            basic.abs(elementary.imag(kernel)) <= limit, "The spectrum is not Hermitian.", name
        )


class LinearOperatorCirculant(_Circulant):
    """A cyclic convolution, given by the Fourier transform of its kernel."""


class LinearOperatorCirculant2D(_Circulant):
    """A cyclic convolution over two axes, which are flattened in its vectors."""

    block_depth = 2


class LinearOperatorCirculant3D(_Circulant):
    """A cyclic convolution over three axes, which are flattened in its vectors."""

    block_depth = 3
