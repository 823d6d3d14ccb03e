"""Softmax, and the cross entropies that are computed from its logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import FLOATS, INDICES
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import broadcast_shapes, merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.elementwise import in_float32
from thinflow.ops.functions import array


def _row_sum(x: Value) -> Value:
    return prim.reduce("sum", x, [-1], keepdims=True)


def _parts(logits: Value) -> tuple[Any, Any, Any]:
    """The logits less each row's largest, their exponentials, and the rows' sums of those."""
    wide = prim.widen(logits)
    shifted = wide - prim.reduce("max", wide, [-1], keepdims=True)
    exponentials = prim.exp(shifted)
    return shifted, exponentials, _row_sum(exponentials)


def _shifted(logits: Array) -> Array:
    if not logits.ndim:
        raise ValueError("The logits must have at least one axis")
    return logits - np.maximum.reduce(logits, -1, keepdims=True, initial=-np.inf)


def _summed(x: Tensor) -> Tensor:
    return raw.Sum(x, array.as_indices(-1), keep_dims=True)


def _through_softmax(probabilities: Tensor, upstream: Any) -> Tensor:
    return (upstream - _summed(upstream * probabilities)) * probabilities


def _like_logits(logits: Tensor) -> InferredShape:
    return logits.shape.with_rank_at_least(1)


@op("Softmax", "logits: T", "softmax: T", T=FLOATS)
class Softmax:
    shape = _like_logits
    free_axes = free.leading(but=1)
    kernel_checks_shapes = True

    @in_float32
    def kernel(logits: Array) -> Array:
        exponentials = np.exp(_shifted(logits))
        return exponentials * np.reciprocal(np.add.reduce(exponentials, -1, keepdims=True))

    def lower(logits: Value) -> Value:
        _, exponentials, total = _parts(logits)
        return prim.convert(exponentials * (1 / total), logits.dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return _through_softmax(node.softmax, upstream)


@op("LogSoftmax", "logits: T", "logsoftmax: T", T=FLOATS)
class LogSoftmax:
    shape = _like_logits
    free_axes = free.leading(but=1)
    kernel_checks_shapes = True

    @in_float32
    def kernel(logits: Array) -> Array:
        shifted = _shifted(logits)
        return shifted - np.log(np.add.reduce(np.exp(shifted), -1, keepdims=True))

    def lower(logits: Value) -> Value:
        shifted, _, total = _parts(logits)
        return prim.convert(shifted - prim.log(total), logits.dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream - _summed(upstream) * raw.Exp(node.logsoftmax)


def _logits_gradient(
    node: Application, of_loss: Tensor | None, of_backprop: Tensor | None
) -> Tensor:
    if of_loss is None:
        return _through_softmax(raw.Softmax(node.features), of_backprop)
    result = array.expand_dims(of_loss, -1) * node.backprop
    if is_zeros(of_backprop):
        return result
    return result + _through_softmax(raw.Softmax(node.features), of_backprop)


def is_zeros(upstream: Any) -> bool:
    """Whether an upstream gradient is plainly that of an output which nothing used."""
    if upstream is None:
        return True
    if upstream.known is not None:
        return not upstream.known.any()
    node = upstream.op
    return node.type == "ZerosLike" or (node.type == "Fill" and is_zeros(node.inputs[1]))


@op("SoftmaxCrossEntropyWithLogits", "features: T, labels: T", "loss: T, backprop: T", T=FLOATS)
class SoftmaxCrossEntropyWithLogits:
    free_axes = free.first(0, 1)

    def shape(features: Tensor, labels: Tensor) -> InferredShapes:
        shape = broadcast_shapes(features.shape, labels.shape).with_rank(2)
        return shape[:1], shape

    def lower(features: Value, labels: Value) -> Sequence[Value]:
        shape = prim.broadcast_shapes(features.shape, labels.shape)
        shifted, exponentials, total = _parts(prim.broadcast(features, shape))
        labels = prim.widen(labels)
        loss = prim.reduce("sum", labels * (prim.log(total) - shifted), [1])
        backprop = exponentials / total - labels
        return prim.convert(loss, features.dtype), prim.convert(backprop, features.dtype)

    def gradient(node: Application, of_loss: Tensor, of_backprop: Tensor) -> Gradients:
        of_labels = None
        if node.needs_gradient(1) and of_loss is not None:
            of_labels = array.expand_dims(of_loss, -1) * -raw.LogSoftmax(node.features)
        return _logits_gradient(node, of_loss, of_backprop), of_labels


@op(
    "SparseSoftmaxCrossEntropyWithLogits",
    "features: T, labels: Tlabels",
    "loss: T, backprop: T",
    "Tlabels: type = int64",
    T=FLOATS,
    Tlabels=INDICES,
)
class SparseSoftmaxCrossEntropyWithLogits:
    free_axes = free.first(0, 1)

    def shape(features: Tensor, labels: Tensor) -> InferredShapes:
        rows, classes = features.shape.with_rank(2)
        rows = merge_dims(rows, labels.shape.with_rank(1)[0])
        if classes == 0:
            raise ValueError(f"There must be a class, but the logits have shape {features.shape}")
        return [rows], [rows, classes]

    def lower(features: Value, labels: Value) -> Sequence[Value]:
        rows, classes = features.shape
        prim.check(
            (labels >= 0) & (labels < classes),
            f"Received a label value of {{}} which is outside the valid range of [0, {classes})",
            labels,
        )
        shifted, exponentials, total = _parts(features)
        chosen = prim.eq(prim.iota([1, classes], 1, labels.dtype), prim.reshape(labels, [rows, 1]))
        loss = prim.log(total) - _row_sum(prim.select(chosen, shifted, 0))
        backprop = exponentials / total - prim.convert(chosen, total.dtype)
        return tuple(
            prim.convert(x, features.dtype) for x in (prim.reshape(loss, [rows]), backprop)
        )

    def gradient(node: Application, of_loss: Tensor, of_backprop: Tensor) -> Gradients:
        return _logits_gradient(node, of_loss, of_backprop), None


@op("L2Loss", "t: T", "output: T", T=FLOATS)
class L2Loss:
    def shape(t: Tensor) -> InferredShape:
        return []

    def lower(t: Value) -> Value:
        wide = prim.widen(t)
        return prim.convert(prim.reduce("sum", wide * wide, range(t.ndim)) * 0.5, t.dtype)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return node.t * upstream
