"""The public functions that make tensors, ask for their shapes, and rearrange them."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import building, context
from thinflow.core.convert import (
    convert_to_tensor,
    make_eager,
    register_tensor_conversion_function,
)
from thinflow.core.device_tensor import in_scope
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.overloads import overloadable
from thinflow.core.registry import Op, raw
from thinflow.core.roles import Role
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.static import constant_value
from thinflow.core.tensor import EagerTensor, SymbolicTensor, Tensor
from thinflow.core.types import DTypeLike, TensorLike

_JUST_INT = frozenset({int})
_RANGE_DTYPES = (
    dtypes.int32,
    dtypes.int64,
    dtypes.float16,
    dtypes.bfloat16,
    dtypes.float32,
    dtypes.float64,
)


def _shape_to_tensor(value: TensorShape, dtype: Any, name: str | None, as_ref: bool) -> Tensor:
    if not value.is_fully_defined():
        raise ValueError(f"Cannot convert a partially known TensorShape {value} to a Tensor.")
    if dtype is not None and dtype not in dtypes.INDICES:
        raise TypeError(f"Cannot convert the TensorShape {value} to dtype {dtype.name}.")
    return as_indices(value.as_list(), dtype, fresh=True)


register_tensor_conversion_function(TensorShape, _shape_to_tensor)


@functools.lru_cache(maxsize=1024)
def _shared_indices(value: Sequence[int] | int, dtype: DType | None) -> EagerTensor:
    return make_eager(value, dtype or (dtypes.int32 if value == () else None))


def as_indices(value: Any, dtype: DType | None = None, fresh: bool = False) -> Any:
    """Sizes or axes as a tensor, in which an empty list is int32.

    Unless `fresh`, equal lists share one eager tensor, which is only fit to be an op's input.
    """
    kind = type(value)
    if kind is TensorShape and value.is_fully_defined():
        value, kind = tuple(value), tuple
    if (kind is list or kind is tuple) and len(value) < 16:
        if _JUST_INT.issuperset(map(type, value)):
            value, kind = tuple(value), int
        elif any(item is None for item in value):
            raise ValueError(f"Sizes must be known, but got {value}. Use tf.shape, or -1.")
        elif isinstance(value[0], Tensor) and value[0].dtype.is_floating:
            dtype = dtype or dtypes.int32  # TensorFlow casts the tensors in a list of sizes.
    if kind is not int:
        return convert_to_tensor(value, dtype)
    tensor = _shared_indices(value, dtype)
    if context.graph is not None:
        return context.graph.add_constant(tensor)
    return EagerTensor(tensor._value, tensor.dtype) if fresh else tensor


def dims(tensor: Any, dtype: DType = dtypes.int32) -> list[Any]:
    """The sizes of a tensor of known rank: an int where it is known, else a scalar tensor."""
    sizes = tensor.shape.as_list()
    if None not in sizes:
        return sizes
    actual = raw.Unpack(raw.Shape(tensor, out_type=dtype), num=len(sizes))
    return [found if size is None else size for size, found in zip(sizes, actual, strict=True)]


def refuse_layout(layout: Any) -> None:
    if layout is not None:
        raise NotImplementedError("thinflow does not support the DTensor argument `layout`.")


def constant(
    value: Any, dtype: Any = None, shape: Sequence[int] | None = None, name: str = "Const"
) -> Tensor:
    """A tensor with a copy of `value`. Given a `shape`, it is reshaped, or repeated if a scalar."""
    graph = context.graph
    if type(value) is np.ndarray:
        if dtype is None and shape is None and context.plain:
            return make_eager(value)
        tensor = make_eager(value, dtype and as_dtype(dtype))
    elif isinstance(value, SymbolicTensor):
        raise TypeError(f"tf.constant needs a value, but {value!r} has none. Use it as it is.")
    elif isinstance(value, Tensor) and dtype is not None and value.dtype != dtype:
        raise TypeError(f"Expected a tensor of dtype {as_dtype(dtype).name}, but got {value!r}.")
    elif graph is None:
        tensor = convert_to_tensor(value, dtype)
    else:
        with building(None):
            tensor = convert_to_tensor(value, dtype)
    if shape is not None:
        tensor = _fit(tensor, tuple(as_shape(shape)))
    return in_scope(tensor) if graph is None else graph.add_constant(tensor, name or "Const")


def _fit(tensor: EagerTensor, sizes: tuple[Any, ...]) -> EagerTensor:
    array = tensor._value
    if None in sizes:
        raise ValueError(f"The shape of a constant must be fully known, but it is {sizes}.")
    if array.size == math.prod(sizes):
        return EagerTensor(array.reshape(sizes), tensor.dtype)
    if array.size != 1:
        raise TypeError(f"{array.size} values do not make a constant of shape {sizes}.")
    with building(None):
        return raw.Fill(as_indices(sizes), EagerTensor(array.reshape(()), tensor.dtype))


def _sizes(shape: TensorLike) -> Any:
    sizes = as_indices(shape)
    return raw.Reshape(sizes, as_indices((-1,))) if sizes.shape.rank == 0 else sizes


@overloadable(Role.FILL)
def fill(
    dims: TensorLike, value: TensorLike, name: str | None = None, layout: Any = None
) -> Tensor:
    """A tensor of shape `dims` with the scalar `value` everywhere."""
    refuse_layout(layout)
    return raw.Fill(_sizes(dims), convert_to_tensor(value), name=name)


@functools.cache
def _scalar(number: int, dtype: DType) -> EagerTensor:
    if dtype is dtypes.string and number == 0:
        return make_eager(b"")
    if dtype.numpy.hasobject:
        raise TypeError(f"A tensor of dtype {dtype.name} cannot be filled with {number}.")
    return EagerTensor(np.full((), number, dtype.numpy), dtype)


def _filled(number: int, shape: TensorLike, dtype: DTypeLike, name: str) -> Tensor:
    value: Tensor = _scalar(number, as_dtype(dtype).base_dtype)
    if context.graph is not None:
        value = context.graph.add_constant(value)
    elif context.placed:
        value = in_scope(value)  # type: ignore[arg-type]
    return raw.Fill(_sizes(shape), value, name=name)


@overloadable(Role.FILL)
def zeros(
    shape: Any, dtype: DTypeLike = dtypes.float32, name: str | None = None, layout: Any = None
) -> Any:
    """A tensor of zeros, or of empty strings."""
    refuse_layout(layout)
    return _filled(0, shape, dtype, name or "zeros")


@overloadable(Role.FILL)
def ones(
    shape: TensorLike,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
    layout: Any = None,
) -> Tensor:
    """A tensor of ones."""
    refuse_layout(layout)
    return _filled(1, shape, dtype, name or "ones")


@overloadable(Role.UNARY)
def zeros_like(
    input: TensorLike, dtype: DTypeLike | None = None, name: str | None = None, layout: Any = None
) -> Tensor:
    """Zeros with the shape of `input`, and by default its dtype."""
    refuse_layout(layout)
    input = convert_to_tensor(input)
    if input.dtype is dtypes.variant or (dtype is None and context.graph is None):
        return raw.ZerosLike(input, name=name or "zeros_like")
    return _filled(0, shape_of(input), dtype or input.dtype, name or "zeros_like")


@overloadable(Role.UNARY)
def ones_like(
    input: TensorLike, dtype: DTypeLike | None = None, name: str | None = None, layout: Any = None
) -> Tensor:
    """Ones with the shape of `input`, and by default its dtype."""
    refuse_layout(layout)
    input = convert_to_tensor(input)
    return _filled(1, shape_of(input), dtype or input.dtype, name or "ones_like")


def range(
    start: TensorLike,
    limit: TensorLike | None = None,
    delta: TensorLike = 1,
    dtype: DTypeLike | None = None,
    name: str = "range",
) -> Any:
    """The numbers from `start` up to but without `limit`; or, given one number, from 0 to it."""
    if limit is None:
        start, limit = 0, start
    dtype = dtype and as_dtype(dtype)
    bounds = [
        convert_to_tensor(bound, None if hasattr(type(bound), "__tf_tensor__") else dtype)
        for bound in (start, limit, delta)
    ]
    if dtype is None:
        for bound in bounds:
            if bound.dtype not in _RANGE_DTYPES:
                raise TypeError(f"tf.range cannot count in {bound.dtype.name}. Give it a dtype.")
        dtype = max((bound.dtype for bound in bounds), key=_RANGE_DTYPES.index)
    cast = [b if b.dtype is dtype else raw.Cast(b, DstT=dtype) for b in bounds]
    return raw.Range(*cast, name=name)


def shape_of(tensor: Any, dtype: DType = dtypes.int32) -> Tensor:
    """The shape of a tensor, to be an op's input. It is a constant wherever that can be."""
    if type(tensor) is EagerTensor:
        return as_indices(tensor._value.shape, dtype)
    static = tensor.shape
    if static.is_fully_defined():
        return as_indices(static, dtype)
    return raw.Shape(tensor, out_type=dtype)


def _measure(
    op: Op,
    input: TensorLike,
    out_type: DTypeLike | None,
    name: str | None,
    measure: Callable[..., Any] | type,
) -> Tensor:
    """A constant for a tensor whose shape is known, which then need not be computed at all."""
    input = convert_to_tensor(input)
    dtype = as_dtype(out_type or dtypes.int32)
    if dtype in dtypes.INDICES and input.shape.is_fully_defined():
        value = measure(input.shape)
        if dtype is dtypes.int64 or input.shape.num_elements() < 2**31:
            tensor = EagerTensor(np.array(value, dtype.numpy), dtype)
            graph = context.graph
            return tensor if graph is None else graph.add_constant(tensor, name or op.name)
    return op(input, out_type=dtype, name=name)


@overloadable(Role.SHAPE)
def shape(input: TensorLike, out_type: DTypeLike | None = None, name: str | None = None) -> Any:
    """The sizes of `input`, as a vector of int32 unless `out_type` is given."""
    return _measure(raw.Shape, input, out_type, name, tuple)


@overloadable(Role.SIZE)
def size(input: Any, out_type: Any = None, name: str | None = None) -> Any:
    """The number of elements of `input`."""
    return _measure(raw.Size, input, out_type, name, TensorShape.num_elements)


@overloadable(Role.RANK)
def rank(input: TensorLike, name: str | None = None) -> Any:
    """The number of dimensions of `input`."""
    input = convert_to_tensor(input)
    known = input.shape.rank
    return raw.Rank(input, name=name) if known is None else constant(known, name=name or "Rank")


@overloadable(Role.RESHAPE)
def reshape(tensor: Any, shape: Any, name: str | None = None) -> Any:
    """The same elements in another shape, in which one size may be -1 for "the rest"."""
    return raw.Reshape(convert_to_tensor(tensor), as_indices(shape), name=name)


def transpose(
    a: TensorLike, perm: TensorLike | None = None, conjugate: bool = False, name: str = "transpose"
) -> Tensor:
    """Axis `i` of the result is axis `perm[i]` of `a`. By default the axes are reversed."""
    a = convert_to_tensor(a)
    if perm is None:
        known = a.shape.rank
        perm = range(rank(a) - 1, -1, -1) if known is None else [*builtins.range(known)][::-1]
    op = raw.ConjugateTranspose if conjugate and a.dtype.is_complex else raw.Transpose
    return op(a, as_indices(perm), name=name)


@overloadable(Role.EXPAND_DIMS)
def expand_dims(input: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Inserts an axis of size 1."""
    if axis is None:
        raise ValueError("tf.expand_dims needs an axis.")
    return raw.ExpandDims(convert_to_tensor(input), as_indices(axis), name=name)


@overloadable(Role.SQUEEZE)
def squeeze(
    input: TensorLike, axis: Sequence[int] | int | None = None, name: str | None = None
) -> Tensor:
    """Removes the given axes, which must have size 1, or else all axes of size 1."""
    axes = () if axis is None else axis if isinstance(axis, list | tuple) else np.ravel(axis)
    return raw.Squeeze(convert_to_tensor(input), squeeze_dims=tuple(axes), name=name)


@overloadable(Role.BROADCAST_TO)
def broadcast_to(input: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Repeats `input` to `shape`, by NumPy's rules for broadcasting."""
    return raw.BroadcastTo(convert_to_tensor(input), as_indices(shape), name=name)


@overloadable(Role.TILE)
def tile(input: TensorLike, multiples: Any, name: str | None = None) -> Any:
    """Repeats the whole of `input`, `multiples[i]` times along axis `i`."""
    return raw.Tile(convert_to_tensor(input), as_indices(multiples), name=name)


@overloadable(Role.CONCAT)
def concat(values: TensorLike, axis: TensorLike, name: str = "concat") -> Any:
    """Joins tensors along an axis that they have."""
    if not isinstance(values, list | tuple):
        values = [values]
    if len(values) == 1:
        return identity(convert_to_tensor(values[0]), name)
    return raw.ConcatV2(values, as_indices(axis), name=name)


@overloadable(Role.STACK)
def stack(values: Any, axis: int = 0, name: str = "stack") -> Any:
    """Joins tensors of one shape along a new axis."""
    if not isinstance(values, list | tuple):
        if axis == 0 and hasattr(values, "shape"):
            return convert_to_tensor(values, name=name)
        values = list(values)
    if axis == 0 and not (values and all(isinstance(value, Tensor) for value in values)):
        return convert_to_tensor(values, name=name)
    items = [convert_to_tensor(v) if hasattr(type(v), "__tf_tensor__") else v for v in values]
    if axis == 0 and len({item.dtype for item in items}) > 1:
        return convert_to_tensor(items, name=name)
    if items:
        _check_axis(axis, convert_to_tensor(items[0]).shape.rank, 1)
    return raw.Pack(items, axis=axis, name=name)


def _check_axis(axis: int, rank: int | None, added: int = 0) -> None:
    if rank is not None and not -rank - added <= axis < rank + added:
        raise ValueError(f"Argument `axis` = {axis} not in range [{-rank - added}, {rank + added})")


def unstack(value: TensorLike, num: int | None = None, axis: int = 0, name: str = "unstack") -> Any:
    """The list of slices along an axis, each without that axis."""
    value = convert_to_tensor(value)
    if num is None:
        _check_axis(axis, value.shape.rank)
        num = value.shape[axis]
        if num is None:
            raise ValueError(f"Cannot infer argument `num` from shape {value.shape}")
    return raw.Unpack(value, num=num, axis=axis, name=name)


@overloadable(Role.SPLIT)
def split(
    value: TensorLike,
    num_or_size_splits: TensorLike,
    axis: TensorLike = 0,
    num: int | None = None,
    name: str = "split",
) -> list[Tensor]:
    """Cuts along an axis into a number of equal parts, or into given sizes, one of them -1."""
    value, axis = convert_to_tensor(value), as_indices(axis)
    if isinstance(num_or_size_splits, int | np.integer):
        return raw.Split(axis, value, num_split=num_or_size_splits, name=name)
    sizes = as_indices(num_or_size_splits)
    if sizes.shape.rank == 0:
        raise ValueError(f"num_or_size_splits must be an int or a vector, but it is {sizes!r}.")
    num = sizes.shape[0] if num is None else num
    if num is None:
        raise ValueError(f"Cannot infer argument `num` from shape {sizes.shape}")
    return raw.SplitV(value, sizes, axis, num_split=num, name=name)


def matching_indices(*vectors: Any) -> list[Any]:
    """`as_indices` of several values, where the plain ones take the dtype of the tensors."""
    tensors = [
        vector if type(vector) in (list, tuple) and _JUST_INT.issuperset(map(type, vector))
        else as_indices(vector)
        for vector in vectors
    ]  # fmt: skip
    dtype = next((tensor.dtype for tensor in tensors if isinstance(tensor, Tensor)), None)
    return [t if isinstance(t, Tensor) else as_indices(t, dtype) for t in tensors]


def slice(
    input_: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None
) -> Tensor:
    """The block that starts at `begin`. A size of -1 reaches to the end of its axis."""
    return raw.Slice(convert_to_tensor(input_), *matching_indices(begin, size), name=name)


def pad(
    tensor: TensorLike,
    paddings: TensorLike,
    mode: str = "CONSTANT",
    constant_values: TensorLike = 0,
    name: str | None = None,
) -> Tensor:
    """Adds `paddings[i]` = (before, after) elements to axis `i`: constant, or mirrored."""
    tensor, mode = convert_to_tensor(tensor), mode.upper()
    if isinstance(paddings, list | tuple) and not paddings:
        paddings = np.zeros((0, 2), np.int32)
    if mode in ("REFLECT", "SYMMETRIC"):
        return raw.MirrorPad(tensor, paddings, mode=mode, name=name)
    if mode != "CONSTANT":
        raise ValueError(f"mode must be CONSTANT, REFLECT or SYMMETRIC, but it is {mode!r}.")
    if isinstance(constant_values, int | float) and constant_values == 0:
        return raw.Pad(tensor, paddings, name=name)
    return raw.PadV2(tensor, paddings, constant_values, name=name)


@overloadable(Role.REVERSE)
def reverse(tensor: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Reverses the order along each of the axes in the vector `axis`."""
    return raw.ReverseV2(convert_to_tensor(tensor), as_indices(axis), name=name)


def static_ints(value: TensorLike) -> Any:
    """The Python value of an integer or a tensor of them, or `None` if it is not known."""
    known = constant_value(as_indices(value))
    return None if known is None else known.tolist()


def _each_component(function: Callable[..., Any], value: TensorLike) -> Tensor:
    if isinstance(value, CompositeTensor):
        return nest.map_structure(function, value, expand_composites=True)
    return function(convert_to_tensor(value))


def identity(input: TensorLike, name: str | None = None) -> Tensor:
    """The same value; for a variable, its present one."""
    return _each_component(functools.partial(raw.Identity, name=name), input)


@overloadable(Role.UNARY)
def stop_gradient(input: TensorLike, name: str | None = None) -> Tensor:
    """The same value, through which no gradient flows."""
    return _each_component(functools.partial(raw.StopGradient, name=name), input)


def named(tensor: TensorLike, name: str | None) -> Any:
    """The result of a function of several ops, under the name that its caller chose."""
    return tensor if name is None or context.graph is None else raw.Identity(tensor, name=name)
