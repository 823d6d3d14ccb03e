"""Static shapes, in which a dimension or the rank may be unknown (`None`)."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from thinflow.core.types import ShapeLike
from thinflow.core.upward import upward

if TYPE_CHECKING:
    from google.protobuf.message import Message

Dim = int | None


class Dimension:
    """One dimension as an object, which is how TensorFlow 1 code and `TensorShape.dims` see it."""

    def __init__(self, value: object) -> None:
        self.value = _as_dim(value)

    def is_compatible_with(self, other: Any) -> bool:
        return dims_compatible(self.value, _as_dim(other))

    def assert_is_compatible_with(self, other: object) -> None:
        self.merge_with(other)

    def merge_with(self, other: object) -> Dimension:
        return Dimension(merge_dims(self.value, _as_dim(other)))

    def __eq__(self, other: object) -> Any:
        try:
            value = _as_dim(other)
        except (TypeError, ValueError):
            return NotImplemented
        return None if self.value is None or value is None else self.value == value

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        if self.value is None:
            raise TypeError("An unknown dimension is not an integer.")
        return self.value

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)


def _dimension_operator(
    function: Callable[..., object], wrap: Callable[..., object], reflected: bool = False
) -> Callable[[Dimension, object], object]:
    def method(self: Dimension, other: object) -> object:
        pair = self.value, _as_dim(other)
        return wrap(None if None in pair else function(*(pair[::-1] if reflected else pair)))

    return method


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    setattr(Dimension, f"__{_name}__", _dimension_operator(getattr(operator, _name), Dimension))
    setattr(
        Dimension, f"__r{_name}__", _dimension_operator(getattr(operator, _name), Dimension, True)
    )
for _name in ("lt", "le", "gt", "ge"):
    setattr(Dimension, f"__{_name}__", _dimension_operator(getattr(operator, _name), lambda v: v))


def _as_dim(value: Any) -> Dim:
    if value is None:
        return None
    if isinstance(value, Dimension):
        return value.value
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(
            f"Dimension value must be integer or None or have an __index__ method, "
            f"got {value!r} of type {type(value).__name__}."
        ) from None
    if size < 0:
        raise ValueError(f"Dimension {size} must be >= 0")
    return size


class TensorShape:
    """The shape of a tensor. `TensorShape(None)` has unknown rank."""

    __slots__ = ("_dims",)
    _dims: tuple[Any, ...] | None

    def __init__(self, dims: Any) -> None:
        if dims is None:
            self._dims = None
        elif isinstance(dims, TensorShape):
            self._dims = dims._dims
        elif isinstance(dims, tuple | list):
            self._dims = tuple([d if type(d) is int and d >= 0 else _as_dim(d) for d in dims])
        elif hasattr(dims, "unknown_rank"):  # A TensorShapeProto.
            sizes = tuple(None if dim.size < 0 else dim.size for dim in dims.dim)
            self._dims = None if dims.unknown_rank else sizes
        else:
            try:
                items = iter(dims)
            except TypeError:
                items = iter([dims])
            self._dims = tuple(map(_as_dim, items))

    @property
    def rank(self) -> Any:
        """The number of dimensions, or `None`."""
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self._dims is None else [Dimension(size) for size in self._dims]

    def _known(self, action: str) -> tuple[Any, ...]:
        if self._dims is None:
            raise ValueError(f"Cannot {action} a shape with unknown rank.")
        return self._dims

    def as_list(self) -> list[Any]:
        if self._dims is None:
            raise ValueError("as_list() is not defined on an unknown TensorShape.")
        return list(self._dims)

    def as_proto(self) -> Message:
        return upward.serializer.shape_to_proto(self)

    def num_elements(self) -> Any:
        """The product of the dimensions, or `None` if any is unknown."""
        return None if self._dims is None or None in self._dims else math.prod(self._dims)

    def is_fully_defined(self) -> bool:
        return self._dims is not None and None not in self._dims

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined")

    def is_compatible_with(self, other: Any) -> bool:
        """Whether some tensor could have both shapes."""
        mine, theirs = self._dims, as_shape(other)._dims
        if mine is None or theirs is None or mine == theirs:
            return True
        return len(mine) == len(theirs) and all(map(dims_compatible, mine, theirs))

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {as_shape(other)} are incompatible")

    def merge_with(self, other: Any) -> TensorShape:
        """All that the two shapes say together."""
        other = as_shape(other)
        if self._dims is None or other._dims is None:
            return other if self._dims is None else self
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {other} are not compatible")
        return TensorShape(tuple(map(merge_dims, self._dims, other._dims)))

    def most_specific_compatible_shape(self, other: ShapeLike) -> TensorShape:
        """All that the two shapes have in common."""
        mine, theirs = self._dims, as_shape(other)._dims
        if mine is None or theirs is None or len(mine) != len(theirs):
            return UNKNOWN
        return TensorShape([a if a == b else None for a, b in zip(mine, theirs, strict=True)])

    def is_subtype_of(self, other: object) -> bool:
        return (
            isinstance(other, TensorShape) and self.most_specific_compatible_shape(other) == other
        )

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TensorShape | None:
        if not all(isinstance(other, TensorShape) for other in others):
            return None
        common = self
        for other in others:
            common = common.most_specific_compatible_shape(other)
        return common

    def concatenate(self, other: ShapeLike) -> TensorShape:
        theirs = as_shape(other)._dims
        if self._dims is None or theirs is None:
            return UNKNOWN
        return TensorShape(self._dims + theirs)

    def assert_has_rank(self, rank: int) -> None:
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}")

    def assert_same_rank(self, other: ShapeLike) -> None:
        if not dims_compatible(self.rank, as_shape(other).rank):
            raise ValueError(f"Shapes {self} and {as_shape(other)} must have the same rank")

    def with_rank(self, rank: int) -> TensorShape:
        self.assert_has_rank(rank)
        return unknown_shape(rank) if self._dims is None else self

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self._dims is not None and self.rank < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        if self._dims is not None and self.rank > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}")
        return self

    def __len__(self) -> int:
        return len(self._known("take the length of"))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._known("iterate over"))

    def __bool__(self) -> bool:
        return self._dims is not None

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            return None if self._dims is None else self._dims[key]
        if self._dims is not None:
            return TensorShape(self._dims[key])
        if key.step is not None:
            raise ValueError("A shape of unknown rank cannot be sliced with a step.")
        start = key.start or 0
        if key.stop is None or start < 0 or key.stop < 0:
            return UNKNOWN
        return unknown_shape(key.stop - start)

    def __add__(self, other: ShapeLike) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: ShapeLike) -> TensorShape:
        return as_shape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == as_shape(other)._dims
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._dims,)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)


UNKNOWN = TensorShape(None)
SCALAR = TensorShape(())


def as_shape(shape: Any) -> TensorShape:
    return shape if type(shape) is TensorShape else TensorShape(shape)


def unknown_shape(rank: int | None = None) -> TensorShape:
    """A shape of which at most the rank is known."""
    return UNKNOWN if rank is None else TensorShape((None,) * rank)


def dims_compatible(a: Dim, b: Dim) -> bool:
    return a is None or b is None or a == b


def merge_dims(a: Dim, b: Dim) -> Dim:
    """The size of two dimensions that have to be equal."""
    if not dims_compatible(a, b):
        raise ValueError(f"Dimensions must be equal, but are {a} and {b}")
    return b if a is None else a


def product(dims: Iterable[Dim]) -> Dim:
    """The product of dimensions; unknown if one is, unless another is 0."""
    sizes: list[Any] = list(dims)
    return 0 if 0 in sizes else None if None in sizes else math.prod(sizes)


def broadcast_shapes(*shapes: TensorShape) -> TensorShape:
    """The shape that NumPy's broadcasting gives."""
    if all(shape._dims == shapes[0]._dims for shape in shapes[1:]):
        return shapes[0]
    if not all(shapes):
        return UNKNOWN
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for sizes in zip(*((1,) * (rank - len(s)) + tuple(s) for s in shapes), strict=True):
        known = set(sizes) - {None, 1}
        if len(known) > 1:
            listed = " vs. ".join(str(shape.as_list()).replace(" ", "") for shape in shapes)
            raise ValueError(f"Incompatible shapes: {listed}")
        result.append(known.pop() if known else None if None in sizes else 1)
    return TensorShape(result)


def normalize_axis(axis: Any, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"Axis {axis} is not in the range [{-rank}, {rank})")
    return int(axis) % rank
