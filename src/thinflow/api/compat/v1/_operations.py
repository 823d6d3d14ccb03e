"""The functions whose meaning, and not only whose parameters, changed after TensorFlow 1."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike

Branch = Callable[[], Any]


def constant(
    value: TensorLike,
    dtype: DTypeLike | None = None,
    shape: ShapeLike = None,
    name: str = "Const",
    verify_shape: bool = False,
) -> Tensor:
    """A constant. A list that is too short for `shape` is filled up with its last item."""
    if shape is not None:
        wanted = tf.TensorShape(shape)
        if verify_shape and (found := tf.constant(value, dtype).shape) != wanted:
            raise TypeError(f"Expected Tensor's shape: {wanted}, but got {found}.")
        if isinstance(value, list | tuple) and (flat := nest.flatten(value)):
            value = flat + flat[-1:] * (wanted.num_elements() - len(flat))
    return tf.constant(value, dtype, shape, name)  # type: ignore[arg-type]


def where(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """As `tf.where`, but a vector `condition` chooses rows, and nothing else is broadcast."""
    if x is None and y is None:
        return tf.where(condition, name=name)
    if x is None or y is None:
        raise ValueError("x and y must both be non-None or both be None.")
    return raw.Select(condition, x, y, name=name)


def div(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Floor division of integers, and true division of other numbers."""
    x = tf.convert_to_tensor(x, dtype_hint=getattr(y, "dtype", None))
    return (raw.FloorDiv if x.dtype.is_integer else raw.RealDiv)(x, y, name=name or "div")


def _cast_to(dtype: str, default_name: str) -> Callable[..., Tensor]:
    def cast(x: TensorLike, name: str = default_name) -> Tensor:
        return tf.cast(x, dtype, name)

    cast.__doc__ = f"`x` as {dtype}."
    return cast


to_float, to_double = _cast_to("float32", "ToFloat"), _cast_to("float64", "ToDouble")
to_int32, to_int64 = _cast_to("int32", "ToInt32"), _cast_to("int64", "ToInt64")
to_bfloat16 = _cast_to("bfloat16", "ToBFloat16")
to_complex64 = _cast_to("complex64", "ToComplex64")
to_complex128 = _cast_to("complex128", "ToComplex128")


def _with_tensors_for_nodes(function: Callable[[], Any]) -> Callable[[], Any]:
    """A session can run a branch only for the sake of a tensor."""

    def as_tensor(value: Any) -> Any:
        return tf.constant(True) if isinstance(value, Operation) else value

    return lambda: nest.map_structure(as_tensor, function())


def _unwrapped(result: Any) -> Any:
    return result[0] if type(result) in (list, tuple) and len(result) == 1 else result


def cond(
    pred: TensorLike,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Branch | None = None,
    fn2: Branch | None = None,
) -> Any:
    """The results of one of two functions. Unless `strict`, a list of one gives its item."""
    branches: list[Any] = [true_fn or fn1, false_fn or fn2]
    if context.graph is not None and all(map(callable, branches)):
        branches = list(map(_with_tensors_for_nodes, branches))
    result = tf.cond(pred, branches[0], branches[1], name)
    return result if strict else _unwrapped(result)


def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: TensorLike | None = None,
    return_same_structure: bool = False,
) -> Any:
    """Repeats `body` while `cond` holds. By default one loop variable is given back bare."""
    options = shape_invariants, parallel_iterations, back_prop, swap_memory
    result = tf.while_loop(cond, body, loop_vars, *options, maximum_iterations, name)
    return result if return_same_structure else _unwrapped(result)


def py_func(
    func: Callable[..., Any],
    inp: Sequence[TensorLike],
    Tout: DTypeLike | Sequence[DTypeLike],
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Calls a Python function on NumPy arrays when the graph runs."""
    return tf.numpy_function(func, inp, Tout, stateful, name)


def Print(
    input_: TensorLike,
    data: Sequence[TensorLike],
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`input_`, whose computation prints `data`."""
    return raw.Print(input_, data, message=message, first_n=first_n, summarize=summarize, name=name)


def sparse_to_dense(
    sparse_indices: TensorLike,
    output_shape: TensorLike,
    sparse_values: TensorLike,
    default_value: TensorLike = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    """A tensor with some values at some indices, and `default_value` elsewhere."""
    dense = functools.partial(raw.SparseToDense, validate_indices=validate_indices, name=name)
    return dense(sparse_indices, output_shape, sparse_values, default_value)


def string_split(
    source: TensorLike,
    sep: TensorLike | None = None,
    skip_empty: bool = True,
    delimiter: TensorLike | None = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> tf.SparseTensor | tf.RaggedTensor:
    """The parts of each string of a vector. Every byte of `sep` separates by itself."""
    if sep is not None and delimiter is not None:
        raise ValueError("Cannot specify both 'sep' and 'delimiter'.")
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError("result_type must be 'RaggedTensor' or 'SparseTensor'.")
    marks = next(each for each in (sep, delimiter, " ") if each is not None)
    parts = tf.SparseTensor(*raw.StringSplit(source, marks, skip_empty=skip_empty, name=name))
    return parts if result_type == "SparseTensor" else tf.RaggedTensor.from_sparse(parts)


def convert_to_tensor_or_indexed_slices(
    value: TensorLike, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor | tf.IndexedSlices:
    """`IndexedSlices` as they are, and anything else as a tensor."""
    return _unless(tf.IndexedSlices, value, dtype, name)


def convert_to_tensor_or_sparse_tensor(
    value: TensorLike, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor | tf.SparseTensor:
    """A sparse tensor or its value as a sparse tensor, and anything else as a tensor."""
    if isinstance(value, tuple) and hasattr(value, "dense_shape"):
        value = tf.SparseTensor(*value)
    return _unless(tf.SparseTensor, value, dtype, name)


def _unless(kind: type, value: Any, dtype: DTypeLike | None, name: str | None) -> Any:
    if not isinstance(value, kind):
        return tf.convert_to_tensor(value, dtype, name=name)
    tf.convert_to_tensor(value.values, dtype)  # type: ignore[attr-defined]
    return value


def batch_gather(params: TensorLike, indices: TensorLike, name: str | None = None) -> Tensor:
    """Gathers along the last axis of `indices`, whose other axes are those of a batch."""
    indices = tf.convert_to_tensor(indices)
    if indices.shape.rank is None:
        raise ValueError("batch_gather needs to know the rank of indices.")
    return tf.gather(params, indices, batch_dims=indices.shape.rank - 1, name=name)


def clip_by_average_norm(t: TensorLike, clip_norm: TensorLike, name: str | None = None) -> Tensor:
    """`t`, scaled down if its norm over its number of elements is above `clip_norm`."""
    with tf.name_scope(name or "clip_by_average_norm") as scope:
        t = tf.convert_to_tensor(t)
        limit = tf.convert_to_tensor(clip_norm, t.dtype)
        inverse = tf.math.rsqrt(tf.reduce_sum(t * t)) * tf.cast(tf.size(t), t.dtype)
        return tf.identity(t * limit * tf.minimum(inverse, 1 / limit), name=scope)


def setdiff1d(
    x: TensorLike, y: TensorLike, index_dtype: DTypeLike = "int32", name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The items of `x` that are not in `y`, and their positions."""
    return tf.raw_ops.ListDiff(x=x, y=y, out_idx=index_dtype, name=name)


def sparse_matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The float32 product of two dense matrices, which may hold many zeros."""
    flips = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return raw.SparseMatMul(
        a, b, a_is_sparse=a_is_sparse, b_is_sparse=b_is_sparse, name=name, **flips
    )


def add_check_numerics_ops() -> Operation:
    """A node that fails at the first float tensor of the graph that has a NaN or an infinity."""
    if context.graph is None:
        raise RuntimeError("add_check_numerics_ops is not compatible with eager execution.")
    tensors = [tensor for node in context.graph.get_operations() for tensor in node.outputs]
    floats = [tensor for tensor in tensors if tensor.dtype.is_floating]
    return tf.group([raw.CheckNumerics(tensor, message=tensor.name) for tensor in floats])


publish(globals())
