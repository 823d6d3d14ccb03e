"""Dense layers, dropout, losses and normalisation, with the parameters of TensorFlow 1."""

from __future__ import annotations

from collections.abc import Sequence

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


def xw_plus_b(
    x: TensorLike, weights: TensorLike, biases: TensorLike, name: str | None = None
) -> Tensor:
    """`x @ weights + biases`."""
    with tf.name_scope(name or "xw_plus_b") as scope:
        return raw.BiasAdd(tf.matmul(x, weights), biases, name=scope)


def relu_layer(
    x: TensorLike, weights: TensorLike, biases: TensorLike, name: str | None = None
) -> Tensor:
    """`relu(x @ weights + biases)`."""
    with tf.name_scope(name or "relu_layer") as scope:
        return raw.Relu(raw.BiasAdd(tf.matmul(x, weights), biases), name=scope)


def crelu(features: TensorLike, name: str | None = None, axis: int = -1) -> Tensor:
    """The positive and the negative parts, side by side along an axis."""
    return tf.nn.crelu(features, axis, name)


def quantized_relu_x(
    features: TensorLike,
    max_value: TensorLike,
    min_features: TensorLike,
    max_features: TensorLike,
    out_type: DTypeLike = "quint8",
    name: str | None = None,
) -> Sequence[Tensor]:
    """Quantised values clipped to between 0 and `max_value`, with their range."""
    ranges = {"max_value": max_value, "min_features": min_features, "max_features": max_features}
    return tf.raw_ops.QuantizedReluX(features=features, out_type=out_type, name=name, **ranges)


def dropout(
    x: TensorLike,
    keep_prob: TensorLike | None = None,
    noise_shape: TensorLike | None = None,
    seed: int | None = None,
    name: str | None = None,
    rate: TensorLike | None = None,
) -> Tensor:
    """Zeroes elements at random. Give the share to keep, or the share to drop."""
    if either(rate=rate, keep_prob=keep_prob) is None:
        raise ValueError("dropout needs one of keep_prob and rate.")
    return tf.nn.dropout(x, 1.0 - keep_prob if rate is None else rate, noise_shape, seed, name)  # type: ignore[operator]


def depth_to_space(
    input: TensorLike, block_size: int, name: str | None = None, data_format: str = "NHWC"
) -> Tensor:
    """Moves channels into square blocks of pixels."""
    return tf.nn.depth_to_space(input, block_size, data_format, name)


def space_to_depth(
    input: TensorLike, block_size: int, name: str | None = None, data_format: str = "NHWC"
) -> Tensor:
    """Moves square blocks of pixels into channels."""
    return tf.nn.space_to_depth(input, block_size, data_format, name)


def softmax_cross_entropy_with_logits_v2(
    labels: TensorLike,
    logits: TensorLike,
    axis: int | None = None,
    name: str | None = None,
    dim: int | None = None,
) -> Tensor:
    """The cross entropy of `labels` with the softmax of `logits`."""
    axis = either(axis=axis, dim=dim)
    return tf.nn.softmax_cross_entropy_with_logits(
        labels, logits, -1 if axis is None else axis, name
    )


def softmax_cross_entropy_with_logits(
    labels: TensorLike | None = None,
    logits: TensorLike | None = None,
    dim: int = -1,
    name: str | None = None,
    axis: int | None = None,
) -> Tensor:
    """The cross entropy, with no gradient for the labels."""
    if labels is None or logits is None:
        raise ValueError("Both labels and logits must be provided.")
    with tf.name_scope(name or "softmax_cross_entropy_with_logits_sg") as scope:
        logits = tf.convert_to_tensor(logits)
        labels = tf.convert_to_tensor(labels, dtype_hint=logits.dtype)
        labels = tf.stop_gradient(labels, name="labels_stop_gradient")
    axis = dim if axis is None else axis
    return tf.nn.softmax_cross_entropy_with_logits(labels, logits, axis, scope)


def weighted_cross_entropy_with_logits(
    labels: TensorLike | None = None,
    logits: TensorLike | None = None,
    pos_weight: TensorLike | None = None,
    name: str | None = None,
    targets: TensorLike | None = None,
) -> Tensor:
    """The sigmoid cross entropy, with the part of the positive class weighted."""
    labels = either(labels=labels, targets=targets)
    return tf.nn.weighted_cross_entropy_with_logits(labels, logits, pos_weight, name)


def ctc_loss(
    labels: tf.SparseTensor,
    inputs: TensorLike | None = None,
    sequence_length: TensorLike | None = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: TensorLike | None = None,
) -> Tensor:
    """The negative log probability of each sequence of labels. The last class is the blank."""
    if not isinstance(labels, tf.SparseTensor):
        raise TypeError(f"labels must be a SparseTensor, not a {type(labels).__name__}.")
    logits = tf.convert_to_tensor(either(logits=logits, inputs=inputs))  # type: ignore[arg-type]
    wide = logits if logits.dtype.size >= 4 else tf.cast(logits, tf.float32)
    loss, _ = raw.CTCLoss(
        wide if time_major else tf.transpose(wide, [1, 0, 2]),
        labels.indices,
        labels.values,
        sequence_length,
        preprocess_collapse_repeated=preprocess_collapse_repeated,
        ctc_merge_repeated=ctc_merge_repeated,
        ignore_longer_outputs_than_inputs=ignore_longer_outputs_than_inputs,
    )
    return tf.cast(loss, logits.dtype)


def ctc_beam_search_decoder(
    inputs: TensorLike,
    sequence_length: TensorLike,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
) -> tuple[list[tf.SparseTensor], Tensor]:
    """The likeliest sequences of labels, and their log probabilities."""
    options = {"beam_width": beam_width, "top_paths": top_paths, "merge_repeated": merge_repeated}
    *parts, scores = raw.CTCBeamSearchDecoder(inputs, sequence_length, **options)
    return list(map(tf.SparseTensor, *parts)), scores


def moments(
    x: TensorLike,
    axes: TensorLike,
    shift: TensorLike | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean and the variance along some axes."""
    return tf.nn.moments(x, axes, shift, bool(either(keepdims=keepdims, keep_dims=keep_dims)), name)


def sufficient_statistics(
    x: TensorLike,
    axes: Sequence[int],
    shift: TensorLike | None = None,
    keep_dims: bool | None = None,
    name: str | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, ...]:
    """The count, the sum and the sum of squares along some axes, and the shift."""
    keepdims = bool(either(keepdims=keepdims, keep_dims=keep_dims))
    return tf.nn.sufficient_statistics(x, axes, shift, keepdims, name)


def weighted_moments(
    x: TensorLike,
    axes: TensorLike,
    frequency_weights: TensorLike,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The weighted mean and variance along some axes."""
    keepdims = bool(either(keepdims=keepdims, keep_dims=keep_dims))
    return tf.nn.weighted_moments(x, axes, frequency_weights, keepdims, name)


def batch_norm_with_global_normalization(
    t: TensorLike | None = None,
    m: TensorLike | None = None,
    v: TensorLike | None = None,
    beta: TensorLike | None = None,
    gamma: TensorLike | None = None,
    variance_epsilon: float | None = None,
    scale_after_normalization: bool | None = None,
    name: str | None = None,
    input: TensorLike | None = None,
    mean: TensorLike | None = None,
    variance: TensorLike | None = None,
) -> Tensor:
    """Normalises the channels by a given mean and variance."""
    given = either(input=input, t=t), either(mean=mean, m=m), either(variance=variance, v=v)
    options = variance_epsilon, scale_after_normalization, name
    return tf.nn.batch_norm_with_global_normalization(*given, beta, gamma, *options)


def fused_batch_norm(
    x: TensorLike,
    scale: TensorLike,
    offset: TensorLike,
    mean: TensorLike | None = None,
    variance: TensorLike | None = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalized batch, with its mean and variance."""
    if (not is_training or exponential_avg_factor != 1.0) and (mean is None or variance is None):
        raise ValueError("mean and variance are needed for inference, and for a moving average.")
    given = [[] if each is None else each for each in (mean, variance)]
    options = {"epsilon": max(epsilon, 1.001e-5), "exponential_avg_factor": exponential_avg_factor}
    layout = {"data_format": data_format, "is_training": is_training}
    return raw.FusedBatchNormV3(x, scale, offset, *given, name=name, **layout, **options)[:3]


publish(globals())
