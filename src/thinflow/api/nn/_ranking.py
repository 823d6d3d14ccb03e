"""The largest values along an axis, and fitting values to an order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from thinflow.api.nn._activations import swap_with_last
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.types import TensorLike


class TopKV2(NamedTuple):
    """The chosen values, and where they were."""

    values: Any
    indices: Any


def top_k(
    input: TensorLike,
    k: TensorLike = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopKV2:
    """The `k` largest values along the last axis and their indices. Ties go to the lower index."""
    return TopKV2(*raw.TopKV2(input, k, sorted=sorted, index_type=index_type, name=name))


def in_top_k(
    targets: TensorLike, predictions: TensorLike, k: TensorLike, name: str | None = None
) -> Any:
    """For each row, whether fewer than `k` predictions are above that of its target class."""
    return raw.InTopKV2(predictions, targets, k, name=name)


def _approximate(largest: bool) -> Callable[..., Any]:
    def approximate(
        operand: TensorLike,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
        name: str | None = None,
    ) -> TopKV2:
        found = raw.ApproxTopK(
            operand,
            k=k,
            reduction_dimension=reduction_dimension,
            recall_target=recall_target,
            is_max_k=largest,
            reduction_input_size_override=reduction_input_size_override,
            aggregate_to_topk=aggregate_to_topk,
            name=name,
        )
        return TopKV2(*found)

    approximate.__name__ = approximate.__qualname__ = "approx_max_k" if largest else "approx_min_k"
    approximate.__doc__ = (
        f"The `k` {'largest' if largest else 'smallest'} values along an axis and their indices. "
        "The result is exact, which meets any recall target."
    )
    return approximate


approx_max_k, approx_min_k = _approximate(True), _approximate(False)


def isotonic_regression(
    inputs: TensorLike, decreasing: bool = True, axis: int = -1
) -> tuple[Any, Any]:
    """The monotonic values closest to `inputs` along `axis`, and the number of each level run."""
    x = convert_to_tensor(inputs)
    small = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
    dtype = x.dtype if x.dtype.is_floating else small
    x = x if axis == -1 else swap_with_last(x, axis)
    fitted, segments = raw.IsotonicRegression(x if decreasing else -x, output_dtype=dtype)
    fitted = fitted if decreasing else -fitted
    if axis == -1:
        return fitted, segments
    return swap_with_last(fitted, axis), swap_with_last(segments, axis)
