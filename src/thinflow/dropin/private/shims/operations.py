"""Functions on tensors that TensorFlow has but does not export."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow import api as tf
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, DTypeLike, ShapeLike, TensorLike

_UNFIT_WEIGHTS = "weights can not be broadcast to values."


def broadcast_weights(weights: TensorLike, values: TensorLike) -> Tensor:
    """`weights` in the shape of `values`. They are a scalar, or have the same rank."""
    values = tf.convert_to_tensor(values)
    weights = tf.convert_to_tensor(weights, values.dtype)
    own, wanted = weights.shape, values.shape
    checks = []
    if own.rank and wanted.rank is not None:
        pairs = zip(own.as_list(), wanted.as_list(), strict=False)
        if own.rank != wanted.rank or any(
            a not in (1, None, b) and b is not None for a, b in pairs
        ):
            raise ValueError(f"{_UNFIT_WEIGHTS} values.shape={wanted}, weights.shape={own}.")
    elif own.rank != 0:
        rank = tf.rank(weights)
        checks = [tf.Assert((rank == 0) | (rank == tf.rank(values)), [_UNFIT_WEIGHTS])]
    with tf.control_dependencies(checks):
        result = tf.broadcast_to(weights, tf.shape(values))
    result.set_shape(wanted)
    return result


def prevent_gradient(input: TensorLike, message: str = "", name: str | None = None) -> Tensor:
    return raw.PreventGradient(input, message=message, name=name)


def parameterized_truncated_normal(
    shape: TensorLike,
    means: TensorLike = 0.0,
    stddevs: TensorLike = 1.0,
    minvals: TensorLike = -2.0,
    maxvals: TensorLike = 2.0,
    dtype: DTypeLike = tf.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normal numbers between bounds. A parameter is a scalar, or has an item for each row."""
    with tf.name_scope(name or "parameterized_truncated_normal"):
        shape = tf.cast(shape, tf.int32)
        rows = tf.concat([[-1], tf.ones_like(shape[1:])], 0)
        parameters = [
            tf.broadcast_to(tf.reshape(tf.convert_to_tensor(each, dtype), rows), shape)
            for each in (means, stddevs, minvals, maxvals)
        ]
        key = tf.random.uniform([2], 0, tf.int32.max, tf.int32, seed)
        return tf.random.stateless_parameterized_truncated_normal(shape, key, *parameters)


def pfor(
    loop_fn: Callable[[Tensor], Any],
    iters: TensorLike,
    fallback_to_while_loop: bool = True,
    parallel_iterations: int | None = None,
    warn: bool = False,
) -> Any:
    """`loop_fn` of each index below `iters`, stacked."""
    if parallel_iterations is not None:
        raise NotImplementedError("pfor does not support parallel_iterations.")
    indices = tf.range(tf.cast(tf.reshape(iters, []), tf.int32))
    return tf.vectorized_map(loop_fn, indices, fallback_to_while_loop, warn)


def case_helper(
    cond_fn: Callable[..., Any],
    pred_fn_pairs: Any,
    default: Callable[[], Any] | None,
    exclusive: bool,
    name: str,
    allow_python_preds: bool = False,
    **cond_kwargs: object,
) -> Any:
    """`tf.case` as a chain of calls to `cond_fn`."""
    if isinstance(pred_fn_pairs, tuple) and callable(pred_fn_pairs[-1]):
        pred_fn_pairs = [pred_fn_pairs]
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, dict) else pred_fn_pairs)
    if not allow_python_preds and not all(tf.is_tensor(pred) for pred, _ in pairs):
        raise TypeError(f"The predicates of {name} must be tensors.")
    with tf.name_scope(name):
        checks = []
        if exclusive or default is None:
            count = tf.reduce_sum([tf.cast(pred, tf.int32) for pred, _ in pairs])
            fits = (count >= int(default is None)) & (count <= (1 if exclusive else len(pairs)))
            checks = [tf.Assert(fits, [f"{name} has a wrong number of true conditions:", count])]
        chain = default or pairs.pop()[1]
        for pred, action in reversed(pairs):
            chain = functools.partial(cond_fn, pred, action, chain, **cond_kwargs)
        with tf.control_dependencies(checks):
            return chain()


def ragged_map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
) -> Any:
    """`tf.map_fn`, whose results by default have the dtypes of `elems`."""
    signature = tf.nest.map_structure(lambda each: each.dtype, elems) if dtype is None else dtype
    options = parallel_iterations, back_prop, swap_memory, infer_shape, name
    return tf.map_fn(fn, elems, None, *options, fn_output_signature=signature)


def assert_splits_match(nested_splits_lists: Sequence[Sequence[Tensor]]) -> list[Operation]:
    """Checks that several ragged tensors have the same rows."""
    message = "Inputs must have identical ragged splits"
    first, *others = nested_splits_lists
    if any(len(other) != len(first) for other in others):
        raise ValueError(message)
    pairs = [pair for other in others for pair in zip(first, other, strict=True)]
    return [tf.debugging.assert_equal(*pair, message=message) for pair in pairs]


class Convolution:
    """`tf.nn.convolution` with its options fixed."""

    def __init__(
        self,
        input_shape: ShapeLike,
        filter_shape: ShapeLike,
        padding: str,
        strides: Sequence[int] | None = None,
        dilation_rate: Sequence[int] | None = None,
        name: str | None = None,
        data_format: str | None = None,
        num_spatial_dims: int | None = None,
    ) -> None:
        self._options = strides, padding, data_format, dilation_rate, name

    def __call__(self, inp: TensorLike, filter: TensorLike) -> Tensor:
        return tf.nn.convolution(inp, filter, *self._options)


def hash_table_v2(
    key_dtype: DTypeLike,
    value_dtype: DTypeLike,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
    name: str | None = None,
) -> Tensor:
    return raw.HashTableV2(**locals())


def lookup_table_export_v2(
    table_handle: Tensor, Tkeys: DTypeLike, Tvalues: DTypeLike, name: str | None = None
) -> tuple[Tensor, Tensor]:
    return raw.LookupTableExportV2(table_handle, Tkeys=Tkeys, Tvalues=Tvalues, name=name)


def gen_new_seed(seed: int | None, salt: str) -> int | None:
    """A seed that follows from another and a word, the same as in TensorFlow."""
    if seed is None:
        return None
    digest = hashlib.md5(f"{seed}{salt}".encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest[:4]) % 2**31


def kmeans_plus_plus_initialization(
    points: TensorLike,
    num_to_sample: TensorLike,
    seed: TensorLike,
    num_retries_per_sample: TensorLike,
    name: str | None = None,
) -> Tensor:
    """Rows of `points` that lie far apart, as first centres for k-means."""
    points = tf.convert_to_tensor(points, tf.float32)
    arguments = [points, num_to_sample, seed, num_retries_per_sample]
    centres = tf.numpy_function(_spread_rows, arguments, tf.float32, stateful=False, name=name)
    centres.set_shape([tf.get_static_value(num_to_sample), points.shape[1]])
    return centres


def _spread_rows(points: Array, count: Array, seed: Array, retries: Array) -> Array:
    if not 0 < count <= len(points):
        raise ValueError(f"Cannot sample {count} of {len(points)} points.")
    random = np.random.default_rng(int(seed) % 2**64)
    tries = 1 + (int(retries) if retries >= 0 else 2 + int(np.log(count)))
    chosen, nearest = [], np.full(len(points), np.inf)
    for _ in range(int(count)):
        total = nearest.sum()
        odds = nearest / total if 0 < total < np.inf else None
        candidates = random.choice(len(points), tries, p=odds)
        reached = [np.minimum(nearest, ((points - points[n]) ** 2).sum(1)) for n in candidates]
        best = int(np.argmin([each.sum() for each in reached]))
        chosen.append(candidates[best])
        nearest = reached[best]
    return points[chosen]
