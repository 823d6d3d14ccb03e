"""Convolutions: plain, transposed, depthwise, separable, dilated and morphological."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow import api as tf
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
from thinflow.core.types import TensorLike


def _attrs(
    spatial: int,
    strides: Sequence[int] | int | None,
    padding: Sequence[Sequence[int]] | str,
    data_format: str | None,
    dilations: Sequence[int] | int | None,
) -> dict[str, Any]:
    first = is_channels_first(data_format)
    return {
        "strides": per_axis(strides, spatial, first, "strides"),
        "dilations": per_axis(dilations, spatial, first, "dilations"),
        "data_format": op_format(spatial, first),
        **padding_attrs(padding, spatial, first),
    }


def _pair(x: TensorLike, filters: TensorLike) -> tuple[Any, Any]:
    """Both as tensors. A plain value takes the dtype of the other."""
    if tf.is_tensor(filters):
        filters = convert_to_tensor(filters)
        return convert_to_tensor(x, dtype_hint=filters.dtype), filters
    x = convert_to_tensor(x)
    return x, convert_to_tensor(filters, dtype_hint=x.dtype)


def _convolve(
    spatial: int, x: TensorLike, filters: TensorLike, attrs: Mapping[str, Any], name: str | None
) -> Tensor:
    x, filters = _pair(x, filters)
    inner = spatial + 1
    if (x.shape.rank or 0) > inner + 1:
        shape = tf.shape(x)
        flat = tf.reshape(x, tf.concat([[tf.reduce_prod(shape[:-inner])], shape[-inner:]], 0))
        result = _convolve(spatial, flat, filters, attrs, name)
        return tf.reshape(result, tf.concat([shape[:-inner], tf.shape(result)[1:]], 0))
    if spatial > 1:
        return (raw.Conv2D if spatial == 2 else raw.Conv3D)(x, filters, name=name, **attrs)
    axis = height_axis(attrs["data_format"] == "NCHW")
    result = raw.Conv2D(raw.ExpandDims(x, axis), raw.ExpandDims(filters, 0), name=name, **attrs)
    return raw.Squeeze(result, squeeze_dims=[axis])


def conv1d(
    input: TensorLike,
    filters: TensorLike,
    stride: int | Sequence[int],
    padding: str,
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates sequences with `filters` of shape [width, channels in, channels out]."""
    return _convolve(1, input, filters, _attrs(1, stride, padding, data_format, dilations), name)


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates images with `filters` of shape [height, width, channels in, channels out]."""
    return _convolve(2, input, filters, _attrs(2, strides, padding, data_format, dilations), name)


def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """Correlates volumes with `filters` of shape [depth, height, width, in, out]."""
    return _convolve(3, input, filters, _attrs(3, strides, padding, data_format, dilations), name)


def convolution(
    input: TensorLike,
    filters: TensorLike,
    strides: int | Sequence[int] | None = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: int | Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`, whichever fits the rank of `filters`."""
    input, filters = _pair(input, filters)
    rank = filters.shape.rank or input.shape.rank
    spatial = checked_spatial(rank and rank - 2, "convolution")
    attrs = _attrs(spatial, strides, padding, data_format, dilations)
    if max(attrs["strides"]) > 1 and max(attrs["dilations"]) > 1:
        raise ValueError(
            "`strides > 1` not supported in conjunction with `dilation_rate > 1`; "
            f"got strides={strides} and dilations={dilations}."
        )
    return _convolve(spatial, input, filters, attrs, name)


def atrous_conv2d(
    value: Any, filters: Any, rate: int, padding: str, name: str | None = None
) -> Any:
    """`conv2d` with the filter's taps `rate` pixels apart."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def _transposed(
    spatial: int,
    x: TensorLike,
    filters: TensorLike,
    shape: TensorLike,
    attrs: Mapping[str, Any],
    name: Any,
) -> Tensor:
    x, filters = _pair(x, filters)
    shape = tf.cast(shape, "int32")
    if spatial > 1:
        op = raw.Conv2DBackpropInput if spatial == 2 else raw.Conv3DBackpropInputV2
        return op(shape, filters, x, name=name, **attrs)
    axis = height_axis(attrs["data_format"] == "NCHW")
    shape = tf.concat([shape[:axis], [1], shape[axis:]], 0)
    result = _transposed(2, raw.ExpandDims(x, axis), raw.ExpandDims(filters, 0), shape, attrs, name)
    return raw.Squeeze(result, squeeze_dims=[axis])


def conv1d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    strides: int | Sequence[int],
    padding: str = "SAME",
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The gradient of `conv1d` with respect to an input of shape `output_shape`."""
    attrs = _attrs(1, strides, padding, data_format, dilations)
    return _transposed(1, input, filters, output_shape, attrs, name)


def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    strides: int | Sequence[int],
    padding: str = "SAME",
    data_format: str = "NHWC",
    dilations: int | Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """The gradient of `conv2d` with respect to an input of shape `output_shape`."""
    attrs = _attrs(2, strides, padding, data_format, dilations)
    return _transposed(2, input, filters, output_shape, attrs, name)


def conv3d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: str = "SAME",
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The gradient of `conv3d` with respect to an input of shape `output_shape`."""
    attrs = _attrs(3, strides, padding, data_format, dilations)
    return _transposed(3, input, filters, output_shape, attrs, name)


def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: TensorLike,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Any:
    """The transposed convolution in as many dimensions as `output_shape` has."""
    output_shape = convert_to_tensor(output_shape)
    rank = output_shape.shape.with_rank(1)[0]
    spatial = checked_spatial(rank and rank - 2, "conv_transpose")
    attrs = _attrs(spatial, strides, padding, data_format, dilations)
    return _transposed(spatial, input, filters, output_shape, attrs, name)


def atrous_conv2d_transpose(
    value: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    rate: int,
    padding: str,
    name: str | None = None,
) -> Tensor:
    """The gradient of `atrous_conv2d` with respect to an input of shape `output_shape`."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: int | Sequence[int],
    padding: str,
    data_format: str | None = None,
    dilations: int | Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Filters each channel by itself; `filter` is [height, width, channels, multiplier]."""
    attrs = _attrs(2, strides, padding, data_format, dilations)
    return raw.DepthwiseConv2dNative(input, filter, name=name, **attrs)


def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Any:
    """The gradient of `depthwise_conv2d` with respect to its input."""
    attrs = _attrs(2, strides, padding, data_format, dilations)
    op = raw.DepthwiseConv2dNativeBackpropInput
    return op(input_sizes, filter, out_backprop, name=name, **attrs)


def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Any:
    """The gradient of `depthwise_conv2d` with respect to its filter."""
    attrs = _attrs(2, strides, padding, data_format, dilations)
    op = raw.DepthwiseConv2dNativeBackpropFilter
    return op(input, filter_sizes, out_backprop, name=name, **attrs)


def separable_conv2d(
    input: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: int | Sequence[int],
    padding: str,
    data_format: str | None = None,
    dilations: int | Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """A depthwise convolution, and then a 1 x 1 convolution that mixes the channels."""
    pointwise_filter = convert_to_tensor(pointwise_filter)
    pointwise_filter.shape.assert_is_compatible_with([1, 1, None, None])
    filtered = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return conv2d(filtered, pointwise_filter, 1, "VALID", data_format or "NHWC", name=name)


def dilation2d(
    input: TensorLike,
    filters: TensorLike,
    strides: int | Sequence[int],
    padding: str,
    data_format: str,
    dilations: int | Sequence[int],
    name: str | None = None,
) -> Tensor:
    """Grayscale dilation: the largest sum of a pixel and a filter value in each window."""
    if data_format != "NHWC":
        raise ValueError(f"data_format must be 'NHWC', not {data_format!r}.")
    return raw.Dilation2D(
        input, filters, strides=strides, rates=dilations, padding=padding, name=name
    )


def erosion2d(
    value: TensorLike,
    filters: TensorLike,
    strides: int | Sequence[int],
    padding: str,
    data_format: str,
    dilations: int | Sequence[int],
    name: str | None = None,
) -> Tensor:
    """Grayscale erosion, the dual of `dilation2d`."""
    mirrored = tf.reverse(filters, [0, 1])
    dilated = dilation2d(raw.Neg(value), mirrored, strides, padding, data_format, dilations)
    return raw.Neg(dilated, name=name)


def with_space_to_batch(
    input: TensorLike,
    dilation_rate: Any,
    padding: str,
    op: Callable[..., Any],
    filter_shape: TensorLike | None = None,
    spatial_dims: Any = None,
    data_format: str | None = None,
) -> Tensor:
    """Dilates a windowed `op(input, spatial count, padding)` by running it on subsampled grids."""
    x = convert_to_tensor(input)
    rates = tf.get_static_value(convert_to_tensor(dilation_rate, "int32"))
    if rates is None or rates.ndim != 1 or (rates < 1).any():
        raise ValueError(f"dilation_rate must be a constant, positive vector: {dilation_rate}.")
    count = len(rates)
    if (rates == 1).all():
        return op(x, count, padding)
    start = 2 if is_channels_first(data_format) else 1
    axes = list(range(start, start + count) if spatial_dims is None else spatial_dims)
    if axes != sorted(set(axes)) or axes[0] < 1 or len(axes) != count:
        raise ValueError(f"spatial_dims must be {count} increasing, positive axes, not {axes}.")
    if isinstance(padding, list | tuple):
        base: Any = [padding[axis] for axis in axes]
    elif padding == "SAME":
        if filter_shape is None:
            raise ValueError("filter_shape is needed for SAME padding.")
        extra = (tf.cast(filter_shape, "int32")[:count] - 1) * rates
        base = tf.stack([extra // 2, extra - extra // 2], 1)
    elif padding == "VALID":
        base = np.zeros((count, 2), np.int32)
    else:
        raise ValueError(f"padding must be 'SAME', 'VALID' or a list, not {padding!r}.")
    # The axes between the batch and the last spatial one get a block of 1 and no padding.
    places, block = np.array(axes)[:, None] - 1, np.ones(axes[-1], np.int32)
    block[places[:, 0]] = rates
    paddings, crops = tf.required_space_to_batch_paddings(
        tf.shape(x)[1 : axes[-1] + 1], block, tf.scatter_nd(places, base, [axes[-1], 2])
    )
    result = op(raw.SpaceToBatchND(x, block, paddings), count, "VALID")
    return raw.BatchToSpaceND(result, block, crops)
