"""Pooling, with the parameters of TensorFlow 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either
from thinflow.api.compat.v1.nn._convolution import Padding, Steps
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


def _of_images(label: str) -> Callable[..., Tensor]:
    def pool(
        value: TensorLike | None = None,
        ksize: Steps = None,
        strides: Steps = None,
        padding: Padding = None,
        data_format: str | None = "NHWC",
        name: str | None = None,
        input: TensorLike | None = None,
    ) -> Tensor:
        input = either(input=input, value=value)
        return getattr(tf.nn, label)(input, ksize, strides, padding, data_format or "NHWC", name)

    pool.__doc__ = f"`tf.nn.{label}`, whose `input` is also called `value`."
    return pool


avg_pool = avg_pool2d = _of_images("avg_pool2d")
max_pool = _of_images("max_pool2d")


def pool(
    input: TensorLike,
    window_shape: Sequence[int],
    pooling_type: str,
    padding: str,
    dilation_rate: Steps = None,
    strides: Steps = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Steps = None,
) -> Tensor:
    """The "MAX" or the "AVG" of each window, over any number of axes."""
    dilations = either(dilations=dilations, dilation_rate=dilation_rate)
    options = strides, padding, data_format, dilations, name
    return tf.nn.pool(input, window_shape, pooling_type, *options)


def max_pool_with_argmax(
    input: TensorLike,
    ksize: Steps,
    strides: Steps,
    padding: str,
    data_format: str = "NHWC",
    Targmax: DTypeLike | None = None,
    name: str | None = None,
    output_dtype: DTypeLike | None = None,
    include_batch_in_index: bool = False,
) -> Sequence[Tensor]:
    """The largest value of each window, and its position in the flattened image."""
    dtype = either(output_dtype=output_dtype, Targmax=Targmax) or tf.int64
    options = data_format, dtype, include_batch_in_index, name
    return tf.nn.max_pool_with_argmax(input, ksize, strides, padding, *options)


def _fractional(op: str) -> Callable[..., Sequence[Tensor]]:
    def pool(
        value: TensorLike,
        pooling_ratio: Sequence[float],
        pseudo_random: bool = False,
        overlapping: bool = False,
        deterministic: bool = False,
        seed: int = 0,
        seed2: int = 0,
        name: str | None = None,
    ) -> Sequence[Tensor]:
        """The pooled images, and the random rows and columns at which the windows start."""
        return getattr(tf.raw_ops, op)(
            value=value,
            pooling_ratio=pooling_ratio,
            pseudo_random=pseudo_random,
            overlapping=overlapping,
            deterministic=deterministic,
            seed=seed,
            seed2=seed2,
            name=name,
        )

    return pool


fractional_avg_pool = _fractional("FractionalAvgPool")
fractional_max_pool = _fractional("FractionalMaxPool")


def _quantized(op: str) -> Callable[..., Sequence[Tensor]]:
    def pool(
        input: TensorLike,
        min_input: TensorLike,
        max_input: TensorLike,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        name: str | None = None,
    ) -> Sequence[Tensor]:
        """The pooled quantised images, with their range."""
        images = {"input": input, "min_input": min_input, "max_input": max_input}
        windows = {"ksize": ksize, "strides": strides, "padding": padding}
        return getattr(tf.raw_ops, op)(name=name, **images, **windows)

    return pool


quantized_avg_pool = _quantized("QuantizedAvgPool")
quantized_max_pool = _quantized("QuantizedMaxPool")


publish(globals())
