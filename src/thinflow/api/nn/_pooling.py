"""Pooling: the largest or the mean value of each window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow.api.nn._convolution import with_space_to_batch
from thinflow.api.nn._layouts import (
    checked_spatial,
    height_axis,
    is_channels_first,
    op_format,
    padding_attrs,
    per_axis,
)
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.random import seeds


def _pool(
    kind: str,
    spatial: int | None,
    x: TensorLike,
    ksize: Sequence[int] | int,
    strides: int | None,
    padding: str,
    layout: str | None,
    name: Any,
) -> Tensor:
    x, first = convert_to_tensor(x), is_channels_first(layout)
    if spatial is None:
        rank = x.shape.rank or (layout and len(layout))
        spatial = checked_spatial(rank and rank - 2, "Pooling")
    if kind == "Avg" and isinstance(padding, list | tuple):
        raise ValueError("Average pooling takes 'SAME' or 'VALID' padding, not a list.")
    attrs = {
        "ksize": per_axis(ksize, spatial, first, "ksize"),
        "strides": per_axis(strides, spatial, first, "strides"),
        "data_format": op_format(spatial, first),
        **padding_attrs(padding, spatial, first),
    }
    op = getattr(raw, f"{kind}Pool3D" if spatial == 3 else f"{kind}Pool")
    if spatial > 1:
        return op(x, name=name, **attrs)
    axis = height_axis(first)
    return raw.Squeeze(op(raw.ExpandDims(x, axis), name=name, **attrs), squeeze_dims=[axis])


def _pooling(kind: str, spatial: int | None, layout: str | None) -> Callable[..., Any]:
    def pooling(
        input: TensorLike,
        ksize: Any,
        strides: Any,
        padding: str,
        data_format: str | None = layout,
        name: str | None = None,
    ) -> Tensor:
        return _pool(kind, spatial, input, ksize, strides, padding, data_format, name)

    suffix = f"{spatial}d" if spatial else ""
    pooling.__name__ = pooling.__qualname__ = f"{kind.lower()}_pool{suffix}"
    value = "largest" if kind == "Max" else "mean"
    pooling.__doc__ = f"The {value} value of each window of size `ksize`. Padding is not counted."
    return pooling


max_pool = _pooling("Max", None, None)
max_pool1d = _pooling("Max", 1, "NWC")
max_pool2d = _pooling("Max", 2, "NHWC")
max_pool3d = _pooling("Max", 3, "NDHWC")
avg_pool = _pooling("Avg", None, None)
avg_pool1d = _pooling("Avg", 1, "NWC")
avg_pool2d = _pooling("Avg", 2, "NHWC")
avg_pool3d = _pooling("Avg", 3, "NDHWC")


def pool(
    input: TensorLike,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: int | Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Pooling of type "MAX" or "AVG" over `len(window_shape)` dimensions, perhaps dilated."""
    spatial = checked_spatial(len(window_shape), "pool")
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"pooling_type must be 'MAX' or 'AVG', not {pooling_type!r}.")

    def run(x: TensorLike, _: int, padding: str) -> Tensor:
        kind = pooling_type.title()
        return _pool(kind, spatial, x, window_shape, strides, padding, data_format, name)

    rates = per_axis(dilations, spatial, False, "dilations")[-1 - spatial : -1]
    if max(rates) == 1:
        return run(input, spatial, padding)
    if padding == "SAME" or max(per_axis(strides, spatial, False, "strides")) > 1:
        raise ValueError("Pooling with dilations above 1 needs VALID padding and strides of 1.")
    return with_space_to_batch(input, rates, padding, run, data_format=data_format)


def max_pool_with_argmax(
    input: TensorLike,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: DTypeLike = "int64",
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Any:
    """`max_pool2d`, and the flat index in the input of each largest value."""
    if data_format != "NHWC":
        raise ValueError(f"data_format must be 'NHWC', not {data_format!r}.")
    return raw.MaxPoolWithArgmax(
        input,
        ksize=per_axis(ksize, 2, False, "ksize"),
        strides=per_axis(strides, 2, False, "strides"),
        padding=padding,
        Targmax=output_dtype,
        include_batch_in_index=include_batch_in_index,
        name=name,
    )


def _fractional(op: Any, value: Any, ratio: Any, seed: int, name: Any, **attrs: object) -> Any:
    ratios = per_axis(ratio, 2, False, "pooling_ratio")
    if ratios[0] != 1 or ratios[3] != 1:
        raise ValueError(f"The first and last of pooling_ratio must be 1.0, but it is {ratio}.")
    if seed:
        attrs["seed"], attrs["seed2"] = seeds.get_seed(seed)
    return op(value, pooling_ratio=ratios, deterministic=bool(seed), name=name, **attrs)


def fractional_max_pool(
    value: Any,
    pooling_ratio: Any,
    pseudo_random: bool = False,
    overlapping: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Any:
    """Max pooling by any ratio. Gives the result and the edges of its random rows and columns."""
    attrs = {"pseudo_random": pseudo_random, "overlapping": overlapping}
    return _fractional(raw.FractionalMaxPool, value, pooling_ratio, seed, name, **attrs)


def fractional_avg_pool(
    value: Any,
    pooling_ratio: Any,
    pseudo_random: bool = False,
    overlapping: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Any:
    """Mean pooling by any ratio. Gives the result and the edges of its random rows and columns."""
    attrs = {"pseudo_random": pseudo_random, "overlapping": overlapping}
    return _fractional(raw.FractionalAvgPool, value, pooling_ratio, seed, name, **attrs)
