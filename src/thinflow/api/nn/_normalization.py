"""Means and variances, and normalizing by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow import api as tf
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


def _finish(
    results: Sequence[Tensor], axes: TensorLike, keepdims: bool, dtype: DTypeLike
) -> tuple[Any, ...]:
    # Summing over an axis of size 1 drops it, and unlike a squeeze allows axes that are tensors.
    known = None if keepdims or axes is None else tf.get_static_value(axes)
    if known is not None:
        squeezed = tf.get_static_value(tf.reshape(known, [-1])).tolist()
        results = [tf.squeeze(result, squeezed) if squeezed else result for result in results]
    elif not keepdims:
        results = [tf.reduce_sum(result, axes) for result in results]
    return tuple(tf.cast(result, dtype) for result in results)


def _precise(x: Any) -> Any:
    return tf.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x


def moments(
    x: TensorLike,
    axes: TensorLike,
    shift: Any = None,
    keepdims: bool = False,
    name: str | None = None,
) -> tuple[Any, ...]:
    """The mean and the variance over `axes`. Neither depends on `shift`."""
    x = convert_to_tensor(x)
    wide = _precise(x)
    mean = tf.reduce_mean(wide, axes, keepdims=True, name=name)
    # The variance is least at the mean, so its gradient through the mean is 0.
    squares = raw.SquaredDifference(wide, raw.StopGradient(mean))
    return _finish([mean, tf.reduce_mean(squares, axes, keepdims=True)], axes, keepdims, x.dtype)


def weighted_moments(
    x: TensorLike,
    axes: TensorLike,
    frequency_weights: TensorLike,
    keepdims: bool = False,
    name: str | None = None,
) -> tuple[Any, ...]:
    """The mean and the variance over `axes`, with each value counted by its weight."""
    x = convert_to_tensor(x)
    wide = _precise(x)
    weights = tf.cast(frequency_weights, wide.dtype)
    total = tf.reduce_sum(weights + tf.zeros_like(wide), axes, keepdims=True)
    mean = raw.DivNoNan(tf.reduce_sum(weights * wide, axes, keepdims=True), total, name=name)
    squares = tf.reduce_sum(weights * raw.SquaredDifference(wide, mean), axes, keepdims=True)
    return _finish([mean, raw.DivNoNan(squares, total)], axes, keepdims, x.dtype)


def sufficient_statistics(
    x: Any,
    axes: Any,
    shift: TensorLike | None = None,
    keepdims: bool = False,
    name: str | None = None,
) -> tuple[Any, Any, Any, Any]:
    """The count, the sum and the sum of squares of `x - shift` over `axes`, and the shift."""
    x, axes = convert_to_tensor(x), sorted(set(axes))
    sizes = tf.gather(tf.shape(x), convert_to_tensor(axes, "int32") % tf.rank(x))
    count = tf.reduce_prod(tf.cast(sizes, x.dtype), name=name)
    if shift is not None:
        shift = convert_to_tensor(shift, x.dtype)
        x = x - shift
    return count, tf.reduce_sum(x, axes, keepdims), tf.reduce_sum(x * x, axes, keepdims), shift


def normalize_moments(
    counts: TensorLike,
    mean_ss: TensorLike,
    variance_ss: TensorLike,
    shift: TensorLike,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The mean and the variance, from what `sufficient_statistics` gives."""
    share = raw.Reciprocal(counts)
    shifted = raw.Mul(mean_ss, share)
    variance = raw.Sub(raw.Mul(variance_ss, share), shifted * shifted, name=name)
    return shifted if shift is None else shifted + shift, variance


def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike,
    scale: Any,
    variance_epsilon: TensorLike,
    name: str | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + variance_epsilon) * scale + offset; the last two may be None."""
    x = convert_to_tensor(x)
    factor = raw.Rsqrt(raw.AddV2(variance, variance_epsilon))
    if scale is not None:
        factor = raw.Mul(factor, scale)
    moved = raw.Mul(mean, factor)
    constant = -moved if offset is None else raw.Sub(offset, moved)
    return raw.AddV2(x * tf.cast(factor, x.dtype), tf.cast(constant, x.dtype), name=name)


def batch_norm_with_global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: Any,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Any:
    """`batch_normalization` under its former name."""
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


def fused_batch_norm(
    x: TensorLike,
    scale: TensorLike,
    offset: TensorLike,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Any, ...]:
    """TensorFlow 1's batch normalization: the result, the running mean and the running variance."""
    if (not is_training or exponential_avg_factor != 1) and (mean is None or variance is None):
        raise ValueError("mean and variance are needed, unless training with no running average.")
    statistics: list[Any] = [[] if given is None else given for given in (mean, variance)]
    return raw.FusedBatchNormV3(
        x,
        scale,
        offset,
        *statistics,
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
        name=name,
    )[:3]


def l2_normalize(
    x: TensorLike,
    axis: TensorLike | None = None,
    epsilon: TensorLike = 1e-12,
    name: str | None = None,
    dim: Any = None,
) -> Tensor:
    """`x` scaled to length 1 along `axis`; a squared length under `epsilon` counts as that."""
    if axis is not None and dim is not None:
        raise ValueError("Give either `axis` or its former name `dim`, not both.")
    x = convert_to_tensor(x)
    squares = tf.math.real(x * raw.Conj(x)) if x.dtype.is_complex else raw.Square(x)
    total = tf.reduce_sum(squares, dim if axis is None else axis, keepdims=True)
    return raw.Mul(x, tf.cast(raw.Rsqrt(raw.Maximum(total, epsilon)), x.dtype), name=name)


def local_response_normalization(
    input: TensorLike,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Any:
    """input / (bias + alpha * the sum of squares of the channels within the radius) ** beta."""
    return raw.LRN(input, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta, name=name)


def zero_fraction(value: TensorLike, name: str | None = None) -> Tensor:
    """The share of the elements that are zero, or NaN if there are none."""
    value = convert_to_tensor(value)
    zeros = tf.reduce_sum(tf.cast(raw.Equal(value, tf.zeros((), value.dtype)), "int64"))
    size = tf.size(value, out_type="int64")
    return raw.RealDiv(tf.cast(zeros, "float32"), tf.cast(size, "float32"), name=name)
