"""Linear operators that are assembled from others: blocks, Kronecker products and updates."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinflow.api.linalg._operator import (
    Compound,
    LinearOperator,
    LinearOperatorFullMatrix,
    at_least,
    constructor,
    field,
    imply,
    kept,
    with_batch,
)
from thinflow.api.linalg._structured import LinearOperatorDiag, LinearOperatorIdentity
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array
from thinflow.ops.linalg.matrices import adjoint as adjoint_of
from thinflow.ops.linalg.matrices import identity_like, matrix_transpose

_QUALITIES = "non_singular", "self_adjoint", "positive_definite", "square"


class _Blocks(Compound):
    """A lower triangle of blocks. An argument may be a list, with a piece for each block."""

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        """The blocks that are not zero, by row and column."""
        raise NotImplementedError

    def _parts(self) -> list[LinearOperator]:
        return list(self._grid().values())

    def _main(self) -> list[LinearOperator]:
        return [part for (row, column), part in self._grid().items() if row == column]

    def _sizes(self, size: Callable[..., Any]) -> list[Any]:
        return [sum(size(part, axis) for part in self._main()) for axis in (-2, -1)]

    def _is_split(self, x: TensorLike, axis: int, along: int) -> bool:
        """Whether `x` is a list of pieces, and not the nested list of one matrix or vector."""
        if not isinstance(x, list | tuple) or len(x) != len(self._main()):
            return False
        shapes = [convert_to_tensor(piece).shape for piece in x]
        return all(
            shape.rank is None
            or (len(shape) >= -along and shape[along] in (None, part.shape[axis]))
            for shape, part in zip(shapes, self._main(), strict=True)
        )

    def _split(self, x: Tensor, axis: int) -> list[Any]:
        sizes = [part._size(axis) for part in self._main()]
        return array.split(with_batch(x, self.batch_shape_tensor()), sizes, -2)

    def _neighbours(self, index: int, adjoint: bool) -> list[tuple[int, LinearOperator]]:
        """The blocks in one row, or with `adjoint` one column, and their places along it."""
        grid = self._grid().items()
        return [(place[not adjoint], part) for place, part in grid if place[adjoint] == index]

    def _products(self, pieces: list[Any], adjoint: bool) -> list[Any]:
        return [
            sum(part.matmul(pieces[place], adjoint) for place, part in self._neighbours(i, adjoint))
            for i in range(len(pieces))
        ]

    def _solutions(self, pieces: list[Any], adjoint: bool) -> list[Any]:
        solved: dict[int, Any] = {}
        for index, main in list(enumerate(self._main()))[:: -1 if adjoint else 1]:
            others = [pair for pair in self._neighbours(index, adjoint) if pair[0] != index]
            rest = pieces[index] - sum(part.matmul(solved[at], adjoint) for at, part in others)
            solved[index] = main.solve(rest, adjoint)
        return [solved[index] for index in range(len(pieces))]

    def _by_pieces(self, compute: Any, x: Any, adjoint: bool, adjoint_arg: bool) -> list[Any]:
        pieces = [adjoint_of(piece) if adjoint_arg else convert_to_tensor(piece) for piece in x]
        return compute([with_batch(piece, self.batch_shape_tensor()) for piece in pieces], adjoint)

    def matmul(
        self, x: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul"
    ) -> Any:
        """The product with a matrix, a list of its pieces, or another operator."""
        if self._is_split(x, -2 if adjoint else -1, -1 if adjoint_arg else -2):
            return self._by_pieces(self._products, x, adjoint, adjoint_arg)
        return super().matmul(x, adjoint, adjoint_arg, name)

    def solve(
        self, rhs: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve"
    ) -> Any:
        """The `x` with `self @ x == rhs`, in pieces if `rhs` is."""
        if self._is_split(rhs, -1, -1 if adjoint_arg else -2):
            return self._by_pieces(self._solutions, rhs, adjoint, adjoint_arg)
        return super().solve(rhs, adjoint, adjoint_arg, name)

    def _on_vectors(self, compute: Any, x: Any, adjoint: bool) -> list[Any]:
        columns = [array.expand_dims(piece, -1) for piece in x]
        return [piece[..., 0] for piece in self._by_pieces(compute, columns, adjoint, False)]

    def matvec(self, x: TensorLike, adjoint: bool = False, name: str = "matvec") -> Any:
        """The product with a vector, or a list of its pieces."""
        if self._is_split(x, -2 if adjoint else -1, -1):
            return self._on_vectors(self._products, x, adjoint)
        return super().matvec(x, adjoint, name)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        """`solve` for a vector, or a list of its pieces."""
        if self._is_split(rhs, -1, -1):
            return self._on_vectors(self._solutions, rhs, adjoint)
        return super().solvevec(rhs, adjoint, name)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return array.concat(self._products(self._split(x, -2 if adjoint else -1), adjoint), -2)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return array.concat(self._solutions(self._split(rhs, -1), adjoint), -2)

    def _determinant(self) -> Tensor:
        found = math.prod(part.determinant() for part in self._main())
        return with_batch(found, self.batch_shape_tensor(), core=0)

    def _log_abs_determinant(self) -> Tensor:
        found = sum(part.log_abs_determinant() for part in self._main())
        return with_batch(found, self.batch_shape_tensor(), core=0)

    def _eigvals(self) -> Any:
        batch = self.batch_shape_tensor()
        return array.concat([with_batch(part._eigvals(), batch, 1) for part in self._main()], -1)


class LinearOperatorBlockDiag(_Blocks):
    """Operators along a diagonal, with zeros elsewhere."""

    @constructor
    def __init__(
        self, operators: Sequence[LinearOperator], hints: Mapping[str, Any] | None = None
    ) -> DType:
        return self._adopt(operators, hints, *_QUALITIES)

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        return {(index, index): part for index, part in enumerate(self.operators)}

    def _inverse(self) -> LinearOperator:
        return LinearOperatorBlockDiag([part.inverse() for part in self.operators], **self._hints())


class LinearOperatorBlockLowerTriangular(_Blocks):
    """Rows of operators, each of which ends on the diagonal with a square one."""

    @constructor
    def __init__(
        self, operators: Sequence[Sequence[LinearOperator]], hints: Mapping[str, Any] | None = None
    ) -> DType:
        for index, row in enumerate(operators):
            if len(row) != index + 1 or row[-1].is_square is False:
                raise ValueError(
                    f"Row {index} must have {index + 1} blocks, the last of them square."
                )
            for above, part in zip(operators, row, strict=False):
                part.shape[-2:].assert_is_compatible_with([row[-1].shape[-2], above[-1].shape[-1]])
        imply(hints, square=True, non_singular=all(row[-1].is_non_singular for row in operators))
        return self._adopt([list(row) for row in operators], hints)

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        return {(i, j): part for i, row in enumerate(self.operators) for j, part in enumerate(row)}


class LinearOperatorKronecker(Compound):
    """The Kronecker product of operators."""

    @constructor
    def __init__(
        self, operators: Sequence[LinearOperator], hints: Mapping[str, Any] | None = None
    ) -> DType:
        return self._adopt(operators, hints, *_QUALITIES)

    def _sizes(self, size: Callable[..., Any]) -> list[Any]:
        return [math.prod(size(part, axis) for part in self.operators) for axis in (-2, -1)]

    def _each(self, method: str, x: Tensor, adjoint: bool) -> Tensor:
        """The rows are an axis for each factor. Each acts on the first, which then goes last."""
        x = with_batch(x, self.batch_shape_tensor())
        batch, columns = array.shape(x)[:-2], array.shape(x)[-1]
        for part in self.operators:
            table = array.reshape(
                x, array.concat([batch, [part._size(-2 if adjoint else -1), -1]], 0)
            )
            x = matrix_transpose(getattr(part, method)(table, adjoint))
        rows = self._size(-1 if adjoint else -2)
        return matrix_transpose(array.reshape(x, array.concat([batch, [columns, rows]], 0)))

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._each("matmul", x, adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._each("solve", rhs, adjoint)

    def _repeats(self, part: LinearOperator) -> Tensor:
        return basic.cast(self._size(-1) // part._size(-1), self.dtype)

    def _determinant(self) -> Any:
        return math.prod(part.determinant() ** self._repeats(part) for part in self.operators)

    def _log_abs_determinant(self) -> Any:
        return sum(part.log_abs_determinant() * self._repeats(part) for part in self.operators)

    def _eigvals(self) -> Any:
        factors = [LinearOperatorFullMatrix(part.eigvals()[..., None]) for part in self.operators]
        return LinearOperatorKronecker(factors).to_dense()[..., 0]


class LinearOperatorLowRankUpdate(Compound):
    """`base_operator + u @ diag(diag_update) @ adjoint(v)`, where `v` is `u` by default."""

    @constructor
    def __init__(
        self,
        base_operator: LinearOperator,
        u: TensorLike,
        diag_update: TensorLike | None = None,
        v: Any = None,
        is_diag_update_positive: bool | None = None,
        hints: Mapping[str, Any] | None = None,
    ) -> DType:
        self._base_operator, self._u = base_operator, at_least(2, u, "u")
        self._v = self._u if v is None else at_least(2, v, "v")
        self._diag_update = None if diag_update is None else kept(diag_update)
        self._is_diag_update_positive = diag_update is None or is_diag_update_positive
        if diag_update is None:
            count = array.shape(self._u)[-1]
            self._diag_operator: Any = LinearOperatorIdentity(count, dtype=self._u.dtype)
        else:
            self._diag_operator = LinearOperatorDiag(self._diag_update)
        rank = self._diag_operator.shape[-1]
        self._u.shape[-2:].assert_is_compatible_with([base_operator.shape[-2], rank])
        self._v.shape[-2:].assert_is_compatible_with([base_operator.shape[-1], rank])
        symmetric = v is None and base_operator.is_self_adjoint and not self._u.dtype.is_complex
        definite = self._is_diag_update_positive and base_operator.is_positive_definite
        imply(hints, self_adjoint=symmetric, positive_definite=symmetric and definite)
        sides = map(LinearOperatorFullMatrix, (self._u, self._v))
        return self._adopt([base_operator, self._diag_operator, *sides], hints)

    base_operator = field("base_operator")
    u = field("u")
    v = field("v")
    diag_update = field("diag_update")
    diag_operator = field("diag_operator")
    is_diag_update_positive = field("is_diag_update_positive")

    def _sizes(self, size: Callable[..., Any]) -> list[Any]:
        return [size(self.base_operator, -2), size(self.base_operator, -1)]

    def _sides(self, adjoint: bool) -> tuple[Any, Any]:
        """The update is `left @ right`."""
        u, v = (self.v, self.u) if adjoint else (self.u, self.v)
        return u, self.diag_operator.matmul(v, adjoint, adjoint_arg=True)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        left, right = self._sides(adjoint)
        return self.base_operator.matmul(x, adjoint) + left @ (right @ x)

    def _capacitance(self, adjoint: bool) -> tuple[Any, Any, LinearOperator]:
        """The pieces of Woodbury's identity, with which only a small system is solved."""
        left, right = self._sides(adjoint)
        solved = self.base_operator.solve(left, adjoint)
        small = right @ solved
        return solved, right, LinearOperatorFullMatrix(small + identity_like(small))

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        solved, right, small = self._capacitance(adjoint)
        plain = self.base_operator.solve(rhs, adjoint)
        return plain - solved @ small.solve(right @ plain)

    def _determinant(self) -> Tensor:
        return self.base_operator.determinant() * self._capacitance(False)[2].determinant()

    def _log_abs_determinant(self) -> Tensor:
        small = self._capacitance(False)[2]
        return self.base_operator.log_abs_determinant() + small.log_abs_determinant()
