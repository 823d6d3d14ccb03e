"""`LinearOperator`, and the operators that its own methods give."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinflow.api._numerics import diagonals, elementary, factors, reductions
from thinflow.api.linalg import _specs
from thinflow.core import signatures
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.registry import raw
from thinflow.core.shapes import Dimension, TensorShape, broadcast_shapes, dims_compatible
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.core.variable import Variable
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array
from thinflow.ops.linalg.matrices import adjoint as adjoint_of
from thinflow.tracing.module import Module

HINTS = "is_non_singular", "is_self_adjoint", "is_positive_definite", "is_square"
Hint = bool | None


def kept(value: TensorLike, dtype: DTypeLike | None = None) -> Any:
    """A variable as it is, so that an operator follows its updates; anything else as a tensor."""
    return value if hasattr(value, "assign") else convert_to_tensor(value, dtype)


def at_least(rank: int, value: TensorLike, name: str) -> Tensor | Variable:
    value = kept(value)
    if value.shape and len(value.shape) < rank:
        raise ValueError(f"`{name}` must have at least {rank} dimensions, but is {value.shape}.")
    return value


def always(hint: Hint, quality: str, holds: Any = True) -> Hint:
    """The hint of a quality that follows from the operator's construction, if `holds`."""
    if holds and hint is False:
        raise ValueError(f"This operator is always {quality}, but the hint says that it is not.")
    return True if holds else hint


def require(condition: Any, message: str, name: str | None) -> Any:
    return raw.Assert(reductions.reduce_all(condition), [message], name=name)


def common_batch(*shapes: TensorLike) -> Tensor:
    """The broadcast of tensors of sizes."""
    return functools.reduce(raw.BroadcastArgs, map(array.as_indices, shapes))


def with_batch(x: TensorLike, batch: Any, core: int = 2) -> Tensor:
    """`x`, with all but its last `core` axes broadcast against the sizes `batch`."""
    ones = array.ones([core], batch.dtype)
    return array.broadcast_to(x, common_batch(array.shape(x), array.concat([batch, ones], 0)))


class LinearOperator(Module, CompositeTensor):
    """A batch of matrices, known by what it does rather than by its elements.

    A subclass defines `_shape`, `_shape_tensor` and `_matmul`. Every other private method has a
    default that works on the dense matrix, and may be replaced by one that uses the structure.
    The `is_...` hints are promises that nothing checks; `None` means unknown.
    """

    def __new__(cls, *arguments: object, **keywords: object) -> LinearOperator:
        made = super().__new__(cls)
        # In a closure, so that a module's search for variables does not meet them twice.
        object.__setattr__(made, "_given", lambda: (arguments, keywords))
        return made

    def __init__(
        self,
        dtype: DTypeLike,
        graph_parents: Any = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
        parameters: Any = None,
    ) -> None:
        super().__init__()
        self._dtype = dtype and as_dtype(dtype).base_dtype
        self._label = name or type(self).__name__
        self._graph_parents = tuple(graph_parents or ())
        self._parameters = lambda: parameters
        self._is_non_singular = always(is_non_singular, "non-singular", is_positive_definite)
        self._is_square = always(is_square, "square", self._is_non_singular or is_self_adjoint)
        self._is_self_adjoint = is_self_adjoint
        self._is_positive_definite = is_positive_definite

    dtype = property(lambda self: self._dtype, doc="The dtype of the elements.")
    name = property(lambda self: self._label, doc="The name.")
    graph_parents = property(lambda self: list(self._graph_parents), doc="As it was given.")
    is_non_singular = property(lambda self: self._is_non_singular, doc="The hint.")
    is_self_adjoint = property(lambda self: self._is_self_adjoint, doc="The hint.")
    is_positive_definite = property(lambda self: self._is_positive_definite, doc="The hint.")
    shape = property(lambda self: self._shape(), doc="The batch shape, the rows and the columns.")
    batch_shape = property(lambda self: self.shape[:-2], doc="The shape without the matrix's.")
    tensor_rank = property(lambda self: self.shape.rank, doc="The rank of `shape`.")
    range_dimension = property(lambda self: Dimension(self.shape[-2]), doc="How many rows.")
    domain_dimension = property(lambda self: Dimension(self.shape[-1]), doc="How many columns.")
    H = property(lambda self: self.adjoint(), doc="The adjoint.")

    @property
    def is_square(self) -> Hint:
        """The hint, or else what the shape shows."""
        if self._is_square is not None:
            return self._is_square
        rows, columns = self.shape[-2], self.shape[-1]
        return None if rows is None or columns is None else rows == columns

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments that the operator was made with."""
        if self._parameters() is not None:
            return dict(self._parameters())
        arguments, keywords = self._given()  # type: ignore[attr-defined]
        bound = signatures.signature(type(self).__init__).bind(self, *arguments, **keywords)
        bound.apply_defaults()
        return dict(list(bound.arguments.items())[1:])

    _composite_tensor_prefer_static_fields: tuple[str, ...] = (
        *("batch_shape", "num_columns", "num_rows"),
    )

    @property
    def _type_spec(self) -> _specs.OperatorSpec:
        return _specs.spec_of(self)

    def _hints(self) -> dict[str, Any]:
        return {hint: getattr(self, hint) for hint in HINTS}

    def shape_tensor(self, name: str = "shape_tensor") -> Tensor:
        """`shape`, as it is when the graph runs."""
        known = self.shape.is_fully_defined()
        return convert_to_tensor(self.shape if known else self._shape_tensor(), name=name)

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        """`batch_shape`, as it is when the graph runs."""
        return self.shape_tensor(name)[:-2]

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Any:
        """`tensor_rank`, as it is when the graph runs."""
        return array.size(self.shape_tensor(name))

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Any:
        """The number of rows, as a tensor."""
        return self.shape_tensor(name)[-2]

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Any:
        """The number of columns, as a tensor."""
        return self.shape_tensor(name)[-1]

    def _size(self, axis: int) -> int:
        return self.shape_tensor()[axis] if self.shape[axis] is None else self.shape[axis]

    def _operand(self, x: Any, adjoint_arg: bool, axis: int) -> Tensor:
        """A matrix argument, whose rows have to match one of this operator's axes."""
        if isinstance(x, LinearOperator):
            x = x.adjoint() if adjoint_arg else x
        else:
            x = adjoint_of(x) if adjoint_arg else convert_to_tensor(x)
        if x.dtype is not self.dtype:
            raise TypeError(f"The operator is {self.dtype.name}, but its argument {x.dtype.name}.")
        if not dims_compatible(x.shape.with_rank_at_least(2)[-2], self.shape[axis]):
            raise ValueError(f"An operator of shape {self.shape} cannot take the shape {x.shape}.")
        return x

    def _require_square(self, what: str) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"An operator that is not square has no {what}.")

    def matmul(
        self, x: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul"
    ) -> Tensor:
        """The product with a matrix, or with another operator, which gives an operator."""
        x = self._operand(x, adjoint_arg, -2 if adjoint else -1)
        if isinstance(x, LinearOperator):
            return (self.adjoint() if adjoint else self)._times(x)
        return array.identity(self._matmul(x, adjoint=adjoint, adjoint_arg=False), name)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return self.matmul(other)

    def matvec(self, x: TensorLike, adjoint: bool = False, name: str = "matvec") -> Tensor:
        """The product with a vector."""
        return self.matmul(array.expand_dims(x, -1), adjoint, name=name)[..., 0]

    def solve(
        self, rhs: TensorLike, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve"
    ) -> Tensor:
        """The `x` with `self @ x == rhs`."""
        self._require_square("exact solution")
        if self.is_non_singular is False:
            raise NotImplementedError("An operator that is singular has no exact solution.")
        rhs = self._operand(rhs, adjoint_arg, -1)
        if isinstance(rhs, LinearOperator):
            return (self.adjoint() if adjoint else self).inverse()._times(rhs)
        return array.identity(self._solve(rhs, adjoint=adjoint, adjoint_arg=False), name)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        """`solve` for a vector."""
        return self.solve(array.expand_dims(rhs, -1), adjoint, name=name)[..., 0]

    def determinant(self, name: str = "det") -> Tensor:
        """The determinant of each matrix."""
        self._require_square("determinant")
        return array.identity(self._determinant(), name)

    def log_abs_determinant(self, name: str = "log_abs_det") -> Tensor:
        """The logarithm of the magnitude of each determinant."""
        self._require_square("determinant")
        return basic.cast(self._log_abs_determinant(), self.dtype, name)

    def adjoint(self, name: str = "adjoint") -> LinearOperator:
        """The operator of the conjugate transpose."""
        return self if self.is_self_adjoint else self._adjoint()

    def inverse(self, name: str = "inverse") -> LinearOperator:
        """The operator that undoes this one."""
        if self.is_square is False or self.is_non_singular is False:
            raise ValueError("Only a square operator that is not singular has an inverse.")
        return self._inverse()

    def cholesky(self, name: str = "cholesky") -> LinearOperator:
        """The operator of the Cholesky factor."""
        if not (self.is_self_adjoint and self.is_positive_definite):
            raise ValueError("cholesky needs the hints is_self_adjoint and is_positive_definite.")
        return self._cholesky()

    def to_dense(self, name: str = "to_dense") -> Any:
        """The matrices as a tensor."""
        return array.identity(self._to_dense(), name)

    def diag_part(self, name: str = "diag_part") -> Any:
        """The diagonal of each matrix."""
        return array.identity(self._diag_part(), name)

    def trace(self, name: str = "trace") -> Tensor:
        """The sum of each diagonal."""
        return reductions.reduce_sum(self._diag_part(), -1, name=name)

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Any:
        """The sum of the dense matrices and `x`."""
        return basic.add(self._to_dense(), x, name)

    def eigvals(self, name: str = "eigvals") -> Any:
        """The eigenvalues of a self-adjoint operator."""
        if not self.is_self_adjoint:
            raise NotImplementedError("eigvals needs the hint is_self_adjoint.")
        return array.identity(self._eigvals(), name)

    def cond(self, name: str = "cond") -> Any:
        """The ratio of the largest singular value to the smallest."""
        values = factors.svd(self._to_dense(), compute_uv=False)
        return basic.truediv(values[..., 0], values[..., -1], name)

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        """Fails if a matrix is singular, as far as its dtype can tell."""
        ranks = factors.matrix_rank(self._to_dense())
        return require(ranks == self._size(-1), "The operator is singular.", name)

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        """Fails unless the real part of `adjoint(x) @ self @ x` is positive for every `x`."""
        dense = self._to_dense()
        values = basic.real(factors.eigvalsh(dense + adjoint_of(dense)))
        return require(values > 0, "The operator is not positive definite.", name)

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        """Fails unless the operator equals its adjoint exactly."""
        dense = self._to_dense()
        return require(dense == adjoint_of(dense), "The operator is not self-adjoint.", name)

    def __getitem__(self, slices: Any) -> LinearOperator:
        """Part of the batch, as a dense operator."""
        key = slices if isinstance(slices, tuple) else (slices,)
        dense = self._to_dense()[(*key, slice(None), slice(None))]
        return LinearOperatorFullMatrix(dense, **self._hints())

    def _shape(self) -> TensorShape:
        raise NotImplementedError(f"{type(self).__name__} must define _shape.")

    def _shape_tensor(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _shape_tensor.")

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _matmul.")

    def _to_dense(self) -> Tensor:
        identity = diagonals.eye(self._size(-1), None, self.batch_shape_tensor(), self.dtype)
        return self._matmul(identity)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        dense = with_batch(self._to_dense(), array.shape(rhs)[:-2])
        return factors.solve(dense, with_batch(rhs, self.batch_shape_tensor()), adjoint)

    def _determinant(self) -> Tensor:
        return factors.det(self._to_dense())

    def _log_abs_determinant(self) -> Tensor:
        return factors.slogdet(self._to_dense())[1]

    def _diag_part(self) -> Tensor:
        return diagonals.diag_part(self._to_dense())

    def _eigvals(self) -> Any:
        return factors.eigvalsh(self._to_dense())

    def _times(self, other: LinearOperator) -> LinearOperator:
        return LinearOperatorComposition([self, other])

    def _adjoint(self) -> LinearOperator:
        return LinearOperatorAdjoint(self)

    def _inverse(self) -> LinearOperator:
        return LinearOperatorInversion(self)

    def _cholesky(self) -> LinearOperator:
        factor = factors.cholesky(self._to_dense())
        return LinearOperatorLowerTriangular(factor, is_non_singular=True, is_self_adjoint=False)


def constructor(setup: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `__init__` from a method that takes the operator's own parameters, and `hints`.

    Its parameter `hints` stands for TensorFlow's four `is_...` parameters and arrives as a dict of
    them, which the method may complete. It gives the dtype.
    """
    own = list(inspect.signature(setup).parameters.values())
    place = [parameter.name for parameter in own].index("hints")
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    hints = [inspect.Parameter(hint, kind, default=None) for hint in HINTS]
    last = inspect.Parameter("name", kind, default=None)
    signature = inspect.Signature([*own[:place], *hints, *own[place + 1 :], last])

    def __init__(self: LinearOperator, *arguments: object, **keywords: object) -> None:
        bound = signature.bind(self, *arguments, **keywords)
        bound.apply_defaults()
        given = dict(bound.arguments)
        name, promised = given.pop("name"), {hint: given.pop(hint) for hint in HINTS}
        dtype = setup(**given, hints=promised)
        LinearOperator.__init__(self, dtype, name=name, **promised)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


def imply(hints: Any, **qualities: object) -> None:
    """Sets the hints that follow from an operator's construction."""
    for quality, holds in qualities.items():
        hints[f"is_{quality}"] = always(hints[f"is_{quality}"], quality.replace("_", "-"), holds)


def field(name: str) -> Any:
    """A read-only view of a constructor's argument."""
    return property(lambda self: getattr(self, f"_{name}"), doc=f"The argument `{name}`.")


class LinearOperatorFullMatrix(LinearOperator):
    """The operator of a dense batch of matrices."""

    @constructor
    def __init__(self, matrix: TensorLike, hints: Mapping[str, Any] | None = None) -> DType:
        self._matrix = at_least(2, matrix, "matrix")
        if not (self._matrix.dtype.is_floating or self._matrix.dtype.is_complex):
            raise TypeError(f"`matrix` must be real or complex, not {self._matrix.dtype.name}.")
        return self._matrix.dtype

    matrix = field("matrix")

    def _shape(self) -> TensorShape:
        return self._matrix.shape

    def _shape_tensor(self) -> Any:
        return array.shape(self._matrix)

    def _to_dense(self) -> Tensor:
        return convert_to_tensor(self._matrix)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return basic.matmul(self._to_dense(), x, adjoint_a=adjoint)


class Triangular(LinearOperator):
    """An operator whose determinant is the product of its diagonal."""

    def _determinant(self) -> Tensor:
        return reductions.reduce_prod(self._diag_part(), -1)

    def _log_abs_determinant(self) -> Tensor:
        return reductions.reduce_sum(elementary.log(basic.abs(self._diag_part())), -1)

    def _eigvals(self) -> Any:
        return self._diag_part()


class LinearOperatorLowerTriangular(Triangular, LinearOperatorFullMatrix):
    """The operator of the lower triangles of square matrices."""

    @constructor
    def __init__(self, tril: TensorLike, hints: Mapping[str, Any] | None = None) -> DType:
        self._matrix = at_least(2, tril, "tril")
        imply(hints, square=True)
        return self._matrix.dtype

    tril = field("matrix")

    def _to_dense(self) -> Tensor:
        return diagonals.band_part(self._matrix, -1, 0)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return factors.triangular_solve(self._matrix, rhs, adjoint=adjoint)


def _inherit(self: LinearOperator, operator: LinearOperator, hints: Any) -> DType:
    for hint, value in operator._hints().items():
        if None not in (value, hints[hint]) and value != hints[hint]:
            raise ValueError(f"The operator has {hint}={value}, but {hints[hint]} was given.")
        hints[hint] = hints[hint] if value is None else value
    self._operator = operator
    return operator.dtype


class LinearOperatorAdjoint(LinearOperator):
    """The conjugate transpose of an operator."""

    @constructor
    def __init__(self, operator: LinearOperator, hints: Any = None) -> DType:
        return _inherit(self, operator, hints)

    operator = field("operator")

    def _shape(self) -> TensorShape:
        shape = self.operator.shape
        return shape[:-2] + [shape[-1], shape[-2]]

    def _shape_tensor(self) -> Any:
        sizes = self.operator.shape_tensor()
        return array.concat([sizes[:-2], [sizes[-1], sizes[-2]]], 0)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.matmul(x, not adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.solve(rhs, not adjoint)

    def _determinant(self) -> Tensor:
        return basic.conj(self.operator.determinant())

    def _log_abs_determinant(self) -> Tensor:
        return self.operator.log_abs_determinant()

    def _adjoint(self) -> LinearOperator:
        return self.operator


class LinearOperatorInversion(LinearOperator):
    """The inverse of an operator."""

    @constructor
    def __init__(self, operator: LinearOperator, hints: Any = None) -> DType:
        dtype = _inherit(self, operator, hints)
        imply(hints, non_singular=True, square=True)
        return dtype

    operator = field("operator")

    def _shape(self) -> TensorShape:
        return self.operator.shape

    def _shape_tensor(self) -> Any:
        return self.operator.shape_tensor()

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.solve(x, adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self.operator.matmul(rhs, adjoint)

    def _determinant(self) -> Tensor:
        return 1 / self.operator.determinant()

    def _log_abs_determinant(self) -> Tensor:
        return -self.operator.log_abs_determinant()

    def _inverse(self) -> LinearOperator:
        return self.operator


class Compound(LinearOperator):
    """An operator made of others, whose batches broadcast. `_sizes` combines their sizes."""

    operators = field("operators")

    def _adopt(self, operators: Sequence[LinearOperator], hints: Any, *inherited: str) -> DType:
        self._operators = list(operators)
        parts = self._parts()
        if not parts:
            raise ValueError("`operators` must hold at least one operator.")
        if len({part.dtype for part in parts}) > 1:
            raise TypeError(f"The operators must have one dtype: {[p.dtype for p in parts]}.")
        imply(hints, **{q: all(getattr(part, f"is_{q}") for part in parts) for q in inherited})
        self._shape()
        return parts[0].dtype

    def _parts(self) -> list[LinearOperator]:
        return self._operators

    def _sizes(self, size: Any) -> list[Any]:
        """The rows and the columns, given `size(operator, axis)`, which may be a `Dimension`."""
        raise NotImplementedError

    def _shape(self) -> TensorShape:
        batch = broadcast_shapes(*(part.batch_shape for part in self._parts()))
        return batch + self._sizes(lambda part, axis: Dimension(part.shape[axis]))

    def _shape_tensor(self) -> Any:
        batch = common_batch(*(part.batch_shape_tensor() for part in self._parts()))
        return array.concat([batch, self._sizes(lambda part, axis: part.shape_tensor()[axis])], 0)

    def _all_square(self) -> bool:
        return all(part.is_square for part in self._parts())


class LinearOperatorComposition(Compound):
    """The product of operators, of which the last acts first."""

    @constructor
    def __init__(
        self, operators: Sequence[LinearOperator], hints: Mapping[str, Any] | None = None
    ) -> DType:
        for left, right in itertools.pairwise(operators):
            Dimension(left.shape[-1]).assert_is_compatible_with(right.shape[-2])
        return self._adopt(operators, hints, "non_singular")

    def _sizes(self, size: Callable[..., Any]) -> list[Any]:
        return [size(self.operators[0], -2), size(self.operators[-1], -1)]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        for part in self.operators if adjoint else reversed(self.operators):
            x = part.matmul(x, adjoint)
        return x

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        if not self._all_square():
            return super()._solve(rhs, adjoint)
        for part in reversed(self.operators) if adjoint else self.operators:
            rhs = part.solve(rhs, adjoint)
        return rhs
