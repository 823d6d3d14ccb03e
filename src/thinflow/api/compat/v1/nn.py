"""`tf.compat.v1.nn`."""

from __future__ import annotations

from typing import Any

from thinflow.api import nn as _nn
from thinflow.api.compat.v1._adapting import namespace
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope

_FILTERED = "input filter>filters strides padding"
_TRANSPOSED = (
    "value>input filter>filters output_shape strides padding data_format name input filters "
    "dilations"
)
_SEPARABLE = "strides padding rate>dilations name data_format dilations"
_NAMES = {
    "avg_pool avg_pool2d": "nn.avg_pool2d value>input ksize strides padding data_format name input",
    "max_pool": "nn.max_pool2d value>input ksize strides padding data_format name input",
    "avg_pool_v2": "nn.avg_pool",
    "max_pool_v2": "nn.max_pool",
    "conv1d": "nn. value>input filters stride padding use_cudnn_on_gpu> data_format name input "
    "dilations",
    "conv2d": f"nn. {_FILTERED} use_cudnn_on_gpu> data_format dilations name filters",
    "conv3d": f"nn. {_FILTERED} data_format dilations name filters",
    "conv2d_transpose conv3d_transpose": f"nn. {_TRANSPOSED}",
    "convolution": "nn. input filter>filters padding strides dilation_rate>dilations name "
    "data_format filters dilations",
    "crelu": "nn. features name axis",
    "depth_to_space space_to_depth": "nn. input block_size name data_format",
    "depthwise_conv2d": f"nn. input filter {_SEPARABLE}",
    "separable_conv2d": f"nn. input depthwise_filter pointwise_filter {_SEPARABLE}",
    "in_top_k log_softmax softmax": "api.compat.v1.math:",
    "moments": "nn. x axes shift name keep_dims>keepdims keepdims",
    "pool": "nn. input window_shape pooling_type padding dilation_rate>dilations strides name "
    "data_format dilations",
    "softmax_cross_entropy_with_logits_v2": "nn.softmax_cross_entropy_with_logits labels logits "
    "axis name dim>axis",
    "weighted_cross_entropy_with_logits": "nn. labels logits pos_weight name targets>labels",
}

__getattr__, __dir__ = namespace(__name__, "nn", _NAMES)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Any:
    """`x @ weights + biases`."""
    with name_scope(name or "xw_plus_b") as scope:
        return raw.BiasAdd(raw.MatMul(x, weights), biases, name=scope)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Any:
    """`relu(x @ weights + biases)`."""
    with name_scope(name or "relu_layer") as scope:
        return raw.Relu(xw_plus_b(x, weights, biases), name=scope)


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: Any = None,
    name: str | None = None,
    rate: Any = None,
) -> Any:
    """Zeroes elements at random. Give the share to keep, or the share to drop."""
    if (keep_prob is None) == (rate is None):
        raise ValueError("dropout needs one of keep_prob and rate.")
    return _nn.dropout(x, 1.0 - keep_prob if rate is None else rate, noise_shape, seed, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: str | None = None, axis: Any = None
) -> Any:
    """The cross entropy, with no gradient for the labels."""
    labels = raw.StopGradient(convert_to_tensor(labels, dtype_hint=convert_to_tensor(logits).dtype))
    return _nn.softmax_cross_entropy_with_logits(
        labels, logits, dim if axis is None else axis, name
    )


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Any:
    """The rows of `params` at `ids`. Several tables are supported with the strategy "div"."""
    if isinstance(params, list | tuple) and len(params) > 1 and partition_strategy != "div":
        raise NotImplementedError("embedding_lookup supports only partition_strategy='div'.")
    return _nn.embedding_lookup(params, ids, max_norm, name)


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> Any:
    """The normalized batch, with its mean and variance."""
    moments: list[Any] = [[] if each is None else each for each in (mean, variance)]
    options = {"epsilon": max(epsilon, 1.001e-5), "exponential_avg_factor": exponential_avg_factor}
    return raw.FusedBatchNormV3(
        x,
        scale,
        offset,
        *moments,
        data_format=data_format,
        is_training=is_training,
        name=name,
        **options,
    )[:3]
