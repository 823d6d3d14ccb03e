"""The geometry of a window that slides over an input, for convolution and pooling ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.extents import greatest
from thinflow.compiler.ir import Value
from thinflow.core.shapes import TensorShape


@dataclass(frozen=True)
class Sliding:
    """Each sequence has an entry for each spatial axis. Sizes may be `None`, or extents."""

    strides: Sequence[int]
    dilations: Sequence[int]
    padding: str
    explicit: Sequence[tuple[int, int]]
    channels_first: bool

    @property
    def rank(self) -> int:
        """That of the input."""
        return len(self.strides) + 2

    def split(self, shape: Sequence[int | None] | TensorShape) -> tuple[Any, list[Any], Any]:
        """The batch size, the spatial sizes and the number of channels."""
        if len(shape) != self.rank:
            raise ValueError(f"Shape must be rank {self.rank} but is {list(shape)}")
        batch, *rest = shape
        return (batch, rest[1:], rest[0]) if self.channels_first else (batch, rest[:-1], rest[-1])

    def join(self, batch: Any, space: Sequence[Any], channels: Any) -> list[Any]:
        return [batch, channels, *space] if self.channels_first else [batch, *space, channels]

    def places(self, space: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
        """How many windows there are along each axis."""
        counts: list[Any] = []
        for axis, (whole, size, stride) in enumerate(zip(space, sizes, self.strides, strict=True)):
            if whole is None or (size is None and self.padding != "SAME"):
                counts.append(None)
            elif self.padding == "SAME":
                counts.append((whole + stride - 1) // stride)
            else:
                room = whole + sum(self.explicit[axis]) - self._reach(axis, size)
                if room + stride < 0:
                    raise ValueError(
                        f"Negative dimension size: a window of {list(sizes)} with dilations "
                        f"{list(self.dilations)} does not fit in {list(space)}"
                    )
                counts.append((room + stride) // stride)
        return counts

    def _reach(self, axis: int, size: int) -> int:
        return (size - 1) * self.dilations[axis] + 1

    def amounts(self, space: Sequence[Any], sizes: Sequence[Any]) -> Sequence[tuple[Any, Any]]:
        """The padding before and after each axis."""
        if self.padding != "SAME":
            return self.explicit
        pairs = []
        for axis, count in enumerate(self.places(space, sizes)):
            needed = (count - 1) * self.strides[axis] + self._reach(axis, sizes[axis]) - space[axis]
            needed = greatest(needed, 0)
            pairs.append((needed // 2, needed - needed // 2))
        return pairs

    def inward(self, x: Value) -> Value:
        """A value with its channels last, as the primitives take it."""
        return prim.transpose(x, [0, *range(2, x.ndim), 1]) if self.channels_first else x

    def outward(self, x: Value) -> Value:
        """Undoes `inward`."""
        return prim.transpose(x, [0, -1, *range(1, x.ndim - 1)]) if self.channels_first else x


def is_channels_first(data_format: str) -> bool:
    return data_format.startswith("NC")


def spatial_entries(
    values: Sequence[Any], name: str, rank: int, first: bool, unit: Sequence[int] | int = 1
) -> Any:
    """The spatial part of an attribute that has an entry for every axis of the input."""
    if len(values) != rank:
        raise ValueError(f"{name} must have {rank} entries, but is {list(values)}")
    if values[0] != unit or values[1 if first else -1] != unit:
        raise ValueError(
            f"{name} must be {unit} for the batch and the channels, not {list(values)}"
        )
    entries = values[2:] if first else values[1:-1]
    if unit == 1 and min(entries) < 1:
        raise ValueError(f"{name} must be positive, but is {list(values)}")
    return entries


def sliding(rank: int, attrs: Any) -> Sliding:
    """The geometry that an op's attributes describe."""
    first = is_channels_first(attrs.get("data_format", "NHWC"))
    flat = attrs.get("explicit_paddings", ())
    if attrs["padding"] != "EXPLICIT":
        if flat:
            raise ValueError("explicit_paddings must be empty unless padding is 'EXPLICIT'")
        flat = (0,) * (2 * rank)
    if len(flat) != 2 * rank or min(flat) < 0:
        raise ValueError(f"explicit_paddings must be {2 * rank} non-negative sizes, not {flat}")
    pairs = list(zip(flat[::2], flat[1::2], strict=True))
    dilations = attrs.get("dilations") or attrs.get("rates") or (1,) * rank
    return Sliding(
        spatial_entries(attrs["strides"], "strides", rank, first),
        spatial_entries(dilations, "dilations", rank, first),
        attrs["padding"],
        spatial_entries(pairs, "explicit_paddings", rank, first, (0, 0)),
        first,
    )
