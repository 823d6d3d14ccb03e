"""The many ways to give the strides, sizes, padding and layout of a sliding window."""

from __future__ import annotations

from typing import Any

from thinflow.core.types import TensorLike

_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def is_channels_first(data_format: str | None) -> bool:
    if data_format is not None and not any(data_format in pair for pair in _FORMATS.values()):
        raise ValueError(f"data_format must be like 'NHWC' or 'NCHW', not {data_format!r}.")
    return data_format is not None and data_format.startswith("NC")


def op_format(spatial: int, first: bool) -> str:
    """The `data_format` for an op. One spatial dimension runs as two."""
    return _FORMATS[max(spatial, 2)][first]


def per_axis(value: Any, spatial: int, first: bool, what: str) -> list[int]:
    """An entry for every axis of an op's input, from one number or one for each (spatial) axis."""
    if value is None:
        value = 1
    values = (
        list(value) if hasattr(value, "__len__") and getattr(value, "ndim", 1) != 0 else [value]
    )
    if len(values) == 1:
        values *= spatial
    if len(values) == spatial:
        values = [1, 1, *values] if first else [1, *values, 1]
    if len(values) != spatial + 2:
        raise ValueError(
            f"{what} must have length 1, {spatial} or {spatial + 2}, but it is {value}."
        )
    if spatial == 1:
        values.insert(height_axis(first), 1)
    return values


def height_axis(first: bool) -> int:
    """Where an axis of size 1 goes to make one spatial dimension two, counted from the front."""
    return 2 if first else 1


def padding_attrs(padding: TensorLike, spatial: int = 2, first: bool = False) -> dict[str, Any]:
    """The attributes for "SAME", "VALID", or a pair of amounts for every axis."""
    if padding == "EXPLICIT":
        raise ValueError("For explicit padding, give a list with a pair of amounts for each axis.")
    if not isinstance(padding, list | tuple):
        return {"padding": padding}
    if spatial == 3:
        raise ValueError("Explicit padding is not supported with three spatial dimensions.")
    pairs = list(padding)
    if len(pairs) != spatial + 2 or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise ValueError(f"padding must hold {spatial + 2} pairs of amounts, but it is {padding}.")
    if spatial == 1:
        pairs.insert(height_axis(first), (0, 0))
    return {"padding": "EXPLICIT", "explicit_paddings": [size for pair in pairs for size in pair]}


def checked_spatial(count: Any, what: str) -> int:
    if count not in _FORMATS:
        found = "an unknown number" if count is None else count
        raise ValueError(f"{what} needs 1, 2 or 3 spatial dimensions, but got {found}.")
    return count
