"""The public functions that sort, search and count elements, or deal them into parts."""

from __future__ import annotations

from typing import Any, NamedTuple

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.shapes import normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions import array


def _reversed_order(values: Any) -> Tensor:
    """Values that sort the other way round. Applied twice, it changes nothing."""
    return raw.Invert(values) if values.dtype.is_integer else raw.Neg(values)


def _sorted(values: TensorLike, axis: int, direction: str) -> tuple[Any, Any]:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be ASCENDING or DESCENDING, but it is {direction!r}.")
    values, axis = convert_to_tensor(values), array.static_ints(axis)
    if type(axis) is not int:
        raise ValueError("The axis to sort along must be one integer that is known statically.")
    if not values.dtype.is_integer and not values.dtype.is_floating:
        raise ValueError(f"Only real numbers can be sorted, but values is {values.dtype.name}.")
    rank, swap = values.shape.rank, None
    if rank is not None and normalize_axis(axis, rank) != rank - 1:
        swap = list(range(rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
    elif rank is None and axis != -1:
        axes, last = array.range(array.rank(values)), array.rank(values) - 1
        swap = raw.TensorScatterUpdate(axes, [[axes[axis]], [last]], [last, axes[axis]])
    if swap is not None:
        values = array.transpose(values, swap)
    count = raw.Shape(values)[-1] if values.shape[-1] is None else values.shape[-1]
    if direction == "ASCENDING":
        values, order = raw.TopKV2(_reversed_order(values), count)
        values = _reversed_order(values)
    else:
        values, order = raw.TopKV2(values, count)
    if swap is None:
        return values, order
    return array.transpose(values, swap), array.transpose(order, swap)


def sort(
    values: TensorLike, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """The values in order along an axis."""
    return array.named(_sorted(values, axis, direction)[0], name)


def argsort(
    values: TensorLike,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The int32 positions that put the values in order along an axis. It is always stable."""
    return array.named(_sorted(values, axis, direction)[1], name)


def _as_rows(tensor: Tensor) -> Tensor:
    if tensor.shape.rank == 2:
        return tensor
    sizes = array.shape(tensor)
    return array.reshape(tensor, [raw.Prod(sizes[:-1], 0), sizes[-1]])


def searchsorted(
    sorted_sequence: TensorLike,
    values: TensorLike,
    side: str = "left",
    out_type: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Where each value would go in its row of `sorted_sequence`: before its equals, or after."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', but it is {side!r}.")
    sequence, values = convert_to_tensor(sorted_sequence), convert_to_tensor(values)
    op = raw.LowerBound if side == "left" else raw.UpperBound
    places = op(_as_rows(sequence), _as_rows(values), out_type=out_type, name=name)
    return array.reshape(places, array.shape_of(values))


class Unique(NamedTuple):
    y: Any
    idx: Any


class UniqueWithCounts(NamedTuple):
    y: Any
    idx: Any
    count: Any


def unique(x: TensorLike, out_idx: DTypeLike = dtypes.int32, name: str | None = None) -> Unique:
    """A vector's distinct elements in the order they first occur, and each one's place there."""
    return Unique(*raw.Unique(x, out_idx=out_idx, name=name))


def unique_with_counts(
    x: TensorLike, out_idx: DTypeLike = dtypes.int32, name: str | None = None
) -> UniqueWithCounts:
    """`unique`, and how often each distinct element occurs."""
    return UniqueWithCounts(*raw.UniqueWithCounts(x, out_idx=out_idx, name=name))


@overloadable(Role.DYNAMIC_PARTITION)
def dynamic_partition(
    data: TensorLike, partitions: TensorLike, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """A list of tensors, of which number `i` has the slices whose partition is `i`."""
    return raw.DynamicPartition(data, partitions, num_partitions=num_partitions, name=name)


def dynamic_stitch(indices: TensorLike, data: TensorLike, name: str | None = None) -> Tensor:
    """One tensor with the slices of each `data[i]` at the rows `indices[i]`. Later ones win."""
    return raw.DynamicStitch(indices, data, name=name)


def unravel_index(indices: Any, dims: TensorLike, name: str | None = None) -> Any:
    """The coordinates of flat positions in a tensor of shape `dims`, a row for each axis."""
    return raw.UnravelIndex(indices, dims, name=name)


def histogram_fixed_width(
    values: TensorLike,
    value_range: TensorLike,
    nbins: TensorLike = 100,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Any:
    """Counts in equal bins over `value_range`. Values beyond it count for the nearest bin."""
    return raw.HistogramFixedWidth(values, value_range, nbins, dtype=dtype, name=name)


def histogram_fixed_width_bins(
    values: TensorLike,
    value_range: TensorLike,
    nbins: TensorLike = 100,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """The number of the bin in which `histogram_fixed_width` counts each value."""
    values, nbins = convert_to_tensor(values), convert_to_tensor(nbins, dtypes.int32)
    limits = convert_to_tensor(value_range, dtype_hint=values.dtype)
    count, known = array.static_ints(nbins), array.static_ints(limits)
    if count is not None and count <= 0:
        raise ValueError(f"nbins must be positive, but it is {count}.")
    if known is not None and not known[0] < known[1]:
        raise ValueError(f"value_range must be increasing, but it is {known}.")
    scaled = (values - limits[0]) / (limits[1] - limits[0])
    bins = raw.Cast(nbins, DstT=scaled.dtype)
    found = raw.Maximum(raw.Minimum(raw.Floor(scaled * bins), bins - 1), 0)
    return raw.Cast(found, DstT=dtype, name=name)
