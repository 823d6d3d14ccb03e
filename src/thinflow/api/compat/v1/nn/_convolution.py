"""Convolutions, with the parameters of TensorFlow 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike

Steps = int | Sequence[int] | None
Padding = str | Sequence[Sequence[int]] | None
_ONES = (1, 1, 1, 1)


def _padding_attrs(padding: Padding) -> dict[str, object]:
    if isinstance(padding, str | None):
        return {"padding": padding}
    return {"padding": "EXPLICIT", "explicit_paddings": tf.nest.flatten(padding)}


def conv1d(
    value: TensorLike | None = None,
    filters: TensorLike | None = None,
    stride: Steps = None,
    padding: Padding = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: TensorLike | None = None,
    dilations: Steps = None,
) -> Tensor:
    """The convolution of a batch of sequences."""
    layout = {None: "NWC", "NHWC": "NWC", "NCHW": "NCW"}.get(data_format, data_format)
    input = either(input=input, value=value)
    return tf.nn.conv1d(input, filters, stride, padding, layout, dilations, name)


def conv2d(
    input: TensorLike,
    filter: TensorLike | None = None,
    strides: Steps = None,
    padding: Padding = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str | None = "NHWC",
    dilations: Steps = _ONES,
    name: str | None = None,
    filters: TensorLike | None = None,
) -> Tensor:
    """The convolution of a batch of images."""
    filters = either(filters=filters, filter=filter)
    strides = 1 if strides is None else strides
    return tf.nn.conv2d(input, filters, strides, padding, data_format or "NHWC", dilations, name)


def conv3d(
    input: TensorLike,
    filter: TensorLike | None = None,
    strides: Steps = None,
    padding: Padding = None,
    data_format: str = "NDHWC",
    dilations: Steps = (1, 1, 1, 1, 1),
    name: str | None = None,
    filters: TensorLike | None = None,
) -> Tensor:
    """The convolution of a batch of volumes."""
    filters = either(filters=filters, filter=filter)
    return tf.nn.conv3d(input, filters, strides, padding, data_format, dilations, name)


def convolution(
    input: TensorLike,
    filter: TensorLike | None = None,
    padding: Padding = None,
    strides: Steps = None,
    dilation_rate: Steps = None,
    name: str | None = None,
    data_format: str | None = None,
    filters: TensorLike | None = None,
    dilations: Steps = None,
) -> Tensor:
    """The convolution over any number of axes."""
    filters = either(filters=filters, filter=filter)
    dilations = either(dilations=dilations, dilation_rate=dilation_rate)
    return tf.nn.convolution(input, filters, strides, padding, data_format, dilations, name)


def _transposed(label: str, layout: str) -> Callable[..., Tensor]:
    def transposed(
        value: TensorLike | None = None,
        filter: TensorLike | None = None,
        output_shape: TensorLike | None = None,
        strides: Steps = None,
        padding: Padding = "SAME",
        data_format: str = layout,
        name: str | None = None,
        input: TensorLike | None = None,
        filters: TensorLike | None = None,
        dilations: Steps = None,
    ) -> Tensor:
        operands = either(input=input, value=value), either(filters=filters, filter=filter)
        options = strides, padding, data_format, dilations, name
        return getattr(tf.nn, label)(*operands, output_shape, *options)

    transposed.__doc__ = f"`tf.nn.{label}`, whose operands each have an older name too."
    return transposed


conv2d_transpose = _transposed("conv2d_transpose", "NHWC")
conv3d_transpose = _transposed("conv3d_transpose", "NDHWC")


def conv2d_backprop_filter(
    input: TensorLike,
    filter_sizes: TensorLike,
    out_backprop: TensorLike,
    strides: Sequence[int],
    padding: Padding,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Sequence[int] = _ONES,
    name: str | None = None,
) -> Tensor:
    """The gradient of `conv2d` by its filter."""
    attrs: dict[str, object] = {
        "strides": strides,
        "data_format": data_format,
        "dilations": dilations,
    }
    attrs |= {"use_cudnn_on_gpu": use_cudnn_on_gpu, **_padding_attrs(padding)}
    return raw.Conv2DBackpropFilter(input, filter_sizes, out_backprop, name=name, **attrs)


def conv2d_backprop_input(
    input_sizes: TensorLike,
    filter: TensorLike | None = None,
    out_backprop: TensorLike | None = None,
    strides: Sequence[int] | None = None,
    padding: Padding = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Sequence[int] = _ONES,
    name: str | None = None,
    filters: TensorLike | None = None,
) -> Tensor:
    """The gradient of `conv2d` by its input."""
    attrs: dict[str, object] = {
        "strides": strides,
        "data_format": data_format,
        "dilations": dilations,
    }
    attrs |= {"use_cudnn_on_gpu": use_cudnn_on_gpu, **_padding_attrs(padding)}
    filters = either(filters=filters, filter=filter)
    return raw.Conv2DBackpropInput(input_sizes, filters, out_backprop, name=name, **attrs)


def conv3d_backprop_filter(
    input: TensorLike,
    filter_sizes: TensorLike,
    out_backprop: TensorLike,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NDHWC",
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """The gradient of `conv3d` by its filter."""
    attrs = {"strides": strides, "padding": padding, "dilations": dilations, "name": name}
    operands = input, filter_sizes, out_backprop
    return raw.Conv3DBackpropFilterV2(*operands, data_format=data_format, **attrs)


conv3d_backprop_filter_v2 = conv3d_backprop_filter


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Sequence[int],
    padding: Padding,
    rate: Steps = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Steps = None,
) -> Tensor:
    """The convolution of each channel by itself."""
    dilations = either(dilations=dilations, rate=rate)
    return tf.nn.depthwise_conv2d(input, filter, strides, padding, data_format, dilations, name)


def depthwise_conv2d_native(
    input: TensorLike,
    filter: TensorLike,
    strides: Sequence[int],
    padding: Padding,
    data_format: str = "NHWC",
    dilations: Sequence[int] = _ONES,
    name: str | None = None,
) -> Tensor:
    """The convolution of each channel by itself, as one op."""
    attrs = {"strides": strides, "data_format": data_format, "dilations": dilations}
    return raw.DepthwiseConv2dNative(input, filter, name=name, **attrs, **_padding_attrs(padding))


def separable_conv2d(
    input: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: Sequence[int],
    padding: Padding,
    rate: Steps = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Steps = None,
) -> Tensor:
    """`depthwise_conv2d`, and then a convolution that mixes the channels."""
    options = strides, padding, data_format, either(dilations=dilations, rate=rate), name
    return tf.nn.separable_conv2d(input, depthwise_filter, pointwise_filter, *options)


def dilation2d(
    input: TensorLike,
    filter: TensorLike | None = None,
    strides: Sequence[int] | None = None,
    rates: Sequence[int] | None = None,
    padding: str | None = None,
    name: str | None = None,
    filters: TensorLike | None = None,
    dilations: Sequence[int] | None = None,
) -> Tensor:
    """The largest sum of a pixel and the filter in each window."""
    filters = either(filters=filters, filter=filter)
    dilations = either(dilations=dilations, rates=rates)
    return tf.nn.dilation2d(input, filters, strides, padding, "NHWC", dilations, name)


def erosion2d(
    value: TensorLike,
    kernel: TensorLike,
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
    name: str | None = None,
) -> Tensor:
    """The smallest difference of a pixel and the reflected filter in each window."""
    return tf.nn.erosion2d(value, kernel, strides, padding, "NHWC", rates, name)


def quantized_conv2d(
    input: TensorLike,
    filter: TensorLike,
    min_input: TensorLike,
    max_input: TensorLike,
    min_filter: TensorLike,
    max_filter: TensorLike,
    strides: Sequence[int],
    padding: str,
    out_type: DTypeLike = "qint32",
    dilations: Sequence[int] = _ONES,
    name: str | None = None,
) -> Sequence[Tensor]:
    """The convolution of quantised images, with its range."""
    return tf.raw_ops.QuantizedConv2D(
        input=input,
        filter=filter,
        min_input=min_input,
        max_input=max_input,
        min_filter=min_filter,
        max_filter=max_filter,
        strides=strides,
        padding=padding,
        out_type=out_type,
        dilations=dilations,
        name=name,
    )


publish(globals())
