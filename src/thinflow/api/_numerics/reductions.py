"""Reductions, the positions of extremes, and running totals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.api._numerics.elementary import exp, is_finite, log
from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.ops.functions import array
from thinflow.ops.functions.arithmetic import add, published, subtract


def reduction_axes(x: Any, axis: Any) -> Any:
    """`axis` as a tensor, where `None` means every axis of `x`."""
    if axis is not None:
        return array.as_indices(tuple(axis) if type(axis) is range else axis)
    rank = x.ndim
    if rank is None:
        return array.range(array.rank(x))
    if context.graph is None:
        return array.as_indices((*range(rank),))
    # In TensorFlow this constant takes a number from those of the user's.
    return array.constant([*range(rank)], dtypes.int32)


def _reduction(name: str, op: str, summary: str, *roles: Role) -> Callable[..., Any]:
    def reduce(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Any:
        x = convert_to_tensor(input_tensor)
        axes = reduction_axes(x, axis)
        if keepdims:
            result = getattr(raw, op)(x, axes, keep_dims=True, name=name)
        else:
            result = getattr(raw, op)(x, axes, name=name)
            if axis is None and x.ndim is None:
                result.set_shape(())
        return result

    return published(reduce, name, f"{summary} along `axis`, which is all axes by default.", *roles)


reduce_sum = _reduction("reduce_sum", "Sum", "The sum", Role.REDUCE_SUM)
reduce_mean = _reduction(
    "reduce_mean", "Mean", "The mean, in the dtype of the input,", Role.REDUCE_MEAN
)
reduce_prod = _reduction("reduce_prod", "Prod", "The product", Role.REDUCE_PROD)
reduce_max = _reduction("reduce_max", "Max", "The largest element", Role.REDUCE_MAX)
reduce_min = _reduction("reduce_min", "Min", "The smallest element", Role.REDUCE_MIN)
reduce_all = _reduction("reduce_all", "All", "Whether all elements are true", Role.REDUCE_ALL)
reduce_any = _reduction("reduce_any", "Any", "Whether any element is true", Role.REDUCE_ANY)
reduce_euclidean_norm = _reduction("reduce_euclidean_norm", "EuclideanNorm", "The 2-norm")


def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Any:
    """`log(reduce_sum(exp(input_tensor)))`, without overflow."""
    x = convert_to_tensor(input_tensor)
    largest = reduce_max(x, axis, keepdims=True)
    shift = raw.StopGradient(raw.SelectV2(is_finite(largest), largest, 0))
    logs = log(reduce_sum(exp(subtract(x, shift)), axis, keepdims))
    # Reducing axes of size 1 removes them, however little is known of the shape.
    return add(logs, shift if keepdims else reduce_max(shift, axis), name)


def _position(name: str, op: str, summary: str) -> Callable[..., Any]:
    def position(
        input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
    ) -> Any:
        x, along = convert_to_tensor(input), array.as_indices(0 if axis is None else axis)
        return getattr(raw, op)(x, along, output_type=output_type, name=name)

    return published(position, name, f"{summary} along `axis`, which is 0 by default.")


argmax = _position("argmax", "ArgMax", "The first position of the largest element")
argmin = _position("argmin", "ArgMin", "The first position of the smallest element")


def _running(name: str, op: str, summary: str, *roles: Role) -> Callable[..., Any]:
    def running(
        x: Any,
        axis: Any = 0,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> Any:
        inputs = convert_to_tensor(x), array.as_indices(axis)
        return getattr(raw, op)(*inputs, exclusive=exclusive, reverse=reverse, name=name)

    return published(
        running, name, f"{summary} along `axis`; if `exclusive`, of those before.", *roles
    )


cumsum = _running("cumsum", "Cumsum", "The running sum of the elements", Role.CUMSUM)
cumprod = _running("cumprod", "Cumprod", "The running product of the elements")
cumulative_logsumexp = _running(
    "cumulative_logsumexp", "CumulativeLogsumexp", "`log(cumsum(exp(x)))` of the elements"
)
