"""The functions whose meaning, and not only whose parameters, changed after TensorFlow 1."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import thinflow.api as tf
from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.graph import Operation
from thinflow.core.registry import raw


def constant(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    name: str = "Const",
    verify_shape: bool = False,
) -> Any:
    """A constant. A list that is too short for `shape` is filled up with its last item."""
    if shape is not None:
        wanted = tf.TensorShape(shape)
        if verify_shape and (found := tf.constant(value, dtype).shape) != wanted:
            raise TypeError(f"Expected Tensor's shape: {wanted}, but got {found}.")
        if isinstance(value, list | tuple) and (flat := nest.flatten(value)):
            value = flat + flat[-1:] * (wanted.num_elements() - len(flat))
    return tf.constant(value, dtype, shape, name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """As `tf.where`, but a vector `condition` chooses rows, and nothing else is broadcast."""
    if x is None and y is None:
        return tf.where(condition, name=name)
    if x is None or y is None:
        raise ValueError("x and y must both be non-None or both be None.")
    return raw.Select(condition, x, y, name=name)


def div(x: Any, y: Any, name: str | None = None) -> Any:
    """Floor division of integers, and true division of other numbers."""
    x = tf.convert_to_tensor(x)
    return (raw.FloorDiv if x.dtype.is_integer else raw.RealDiv)(x, y, name=name or "div")


def _cast_to(dtype: str, default_name: str) -> Callable[..., Any]:
    def cast(x: Any, name: str = default_name) -> Any:
        return tf.cast(x, dtype, name)

    cast.__doc__ = f"`x` as {dtype}."
    return cast


to_float, to_double = _cast_to("float32", "ToFloat"), _cast_to("float64", "ToDouble")
to_int32, to_int64 = _cast_to("int32", "ToInt32"), _cast_to("int64", "ToInt64")


def _with_tensors_for_nodes(function: Callable[[], Any]) -> Callable[[], Any]:
    """A session can run a branch only for the sake of a tensor."""

    def as_tensor(value: Any) -> Any:
        return tf.constant(True) if isinstance(value, Operation) else value

    return lambda: nest.map_structure(as_tensor, function())


def _unwrapped(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def cond(
    pred: Any,
    true_fn: Any = None,
    false_fn: Any = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Any = None,
    fn2: Any = None,
) -> Any:
    """The results of one of two functions. Unless `strict`, a list of one gives its item."""
    branches = [true_fn or fn1, false_fn or fn2]
    if context.graph is not None and all(map(callable, branches)):
        branches = list(map(_with_tensors_for_nodes, branches))
    result = tf.cond(pred, *branches, name=name)  # type: ignore[misc]
    return result if strict else _unwrapped(result)


def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Repeats `body` while `cond` holds. By default one loop variable is given back bare."""
    options = shape_invariants, parallel_iterations, back_prop, swap_memory
    result = tf.while_loop(cond, body, loop_vars, *options, maximum_iterations, name)
    return result if return_same_structure else _unwrapped(result)


def py_func(func: Any, inp: Any, Tout: Any, stateful: bool = True, name: str | None = None) -> Any:
    """Calls a Python function on NumPy arrays when the graph runs."""
    return tf.numpy_function(func, inp, Tout, stateful, name)


def Print(
    input_: Any,
    data: Any,
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """`input_`, whose computation prints `data`."""
    return raw.Print(input_, data, message=message, first_n=first_n, summarize=summarize, name=name)


def multinomial(
    logits: Any,
    num_samples: Any,
    seed: Any = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Any:
    """Draws classes by their logits."""
    return tf.random.categorical(logits, num_samples, output_dtype, seed, name)


def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Any:
    """A tensor with some values at some indices, and `default_value` elsewhere."""
    dense = functools.partial(raw.SparseToDense, validate_indices=validate_indices, name=name)
    return dense(sparse_indices, output_shape, sparse_values, default_value)


def string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> Any:
    """The parts of each string of a vector. Every byte of `sep` separates by itself."""
    if sep is not None and delimiter is not None:
        raise ValueError("Cannot specify both 'sep' and 'delimiter'.")
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError("result_type must be 'RaggedTensor' or 'SparseTensor'.")
    marks = next(each for each in (sep, delimiter, " ") if each is not None)
    parts = tf.SparseTensor(*raw.StringSplit(source, marks, skip_empty=skip_empty, name=name))
    return parts if result_type == "SparseTensor" else tf.RaggedTensor.from_sparse(parts)
