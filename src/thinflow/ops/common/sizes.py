"""What shape rules share: reading sizes and axes that may be only partly known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from thinflow.core.shapes import TensorShape
from thinflow.core.static import constant_value, partial_value
from thinflow.core.tensor import Tensor

if TYPE_CHECKING:
    from thinflow.compiler.extents import Dim


def vector(tensor: Tensor, name: str, length: int | None = None) -> list[Any] | None:
    """The elements of a vector, each `None` if unknown; or `None` if even their count is."""
    shape = tensor.shape
    if shape.rank not in (1, None):
        raise ValueError(f"{name} must be a vector, but has shape {shape}")
    if length is not None and shape[0] not in (None, length):
        raise ValueError(f"{name} must have {length} elements, but has {shape[0]}")
    values = partial_value(tensor)
    if values is not None:
        return values.tolist()
    length = shape[0] if length is None else length
    return None if length is None else [None] * length


def pairs(tensor: Tensor, name: str, count: int | None) -> list[Any] | None:
    """The rows of a table of non-negative (before, after), like `vector`."""
    if not tensor.shape.is_compatible_with([count, 2]):
        rows = "n" if count is None else count
        raise ValueError(f"{name} must have shape ({rows}, 2), but has shape {tensor.shape}")
    values = partial_value(tensor)
    if values is None:
        count = tensor.shape[0] if count is None else count
        return None if count is None else [(None, None)] * count
    if any(value is not None and value < 0 for value in values.flat):
        raise ValueError(f"{name} must be non-negative, but got {values.tolist()}")
    return values.tolist()


def scalar(tensor: Tensor, name: str, or_vector: bool = False) -> Any:
    """The value of a scalar, or `None`. With `or_vector` it may be a vector of one element."""
    shape = tensor.shape
    if shape.rank not in (0, None) and not (or_vector and shape.is_compatible_with([1])):
        raise ValueError(f"{name} must be a scalar, but has shape {shape}")
    value = constant_value(tensor)
    return None if value is None else value.item()


def require_sizes(sizes: Any, name: str) -> None:
    if any(size is not None and size < 0 for size in sizes or ()):
        raise ValueError(f"{name} must not be negative, but got {list(sizes)}")


def total(*terms: Any) -> int | None:
    """The sum of dimensions, unknown if one is."""
    return None if any(term is None for term in terms) else sum(terms)


def quotient(size: Any, parts: int | None, what: str) -> int | None:
    """A dimension that has to divide evenly."""
    if size is None or parts is None:
        return None
    if size % parts != 0:
        raise ValueError(f"{what} must be divisible by {parts}, but is {size}")
    return size // parts


def replaced(sizes: Sequence[Dim] | TensorShape, axis: int, *new: int | None) -> list[Any]:
    """`sizes` with any number of items in place of one."""
    items = list(sizes)
    return [*items[:axis], *new, *items[axis + 1 :]]
