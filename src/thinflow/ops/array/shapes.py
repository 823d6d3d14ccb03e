"""Ops that ask for a shape, or give the same elements another shape or order of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.columns import is_bulk
from thinflow.compiler import prim
from thinflow.compiler.extents import Dim
from thinflow.compiler.ir import Value
from thinflow.compiler.native import Ints, native
from thinflow.compiler.native.operations import address_of, append, bytes_at
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, DType
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import (
    SCALAR,
    TensorShape,
    broadcast_shapes,
    normalize_axis,
    product,
    unknown_shape,
)
from thinflow.core.static import constant_value_as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ArrayLike, Gradients, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common.broadcasting import unbroadcast
from thinflow.ops.common.sizes import require_sizes, scalar, vector
from thinflow.ops.functions import array

_OUT_TYPE = "out_type: type = int32"


def _exact(value: Any, dtype: DType) -> np.ndarray:
    try:
        return np.array(value, dtype.numpy)
    except OverflowError:
        raise ValueError(f"{value} does not fit in {dtype.name}. Use out_type=tf.int64") from None


def _lowered(sizes: Sequence[Dim], dtype: DType) -> Value:
    for size in sizes:
        if size > dtype.max:
            raise ValueError(f"{size} does not fit in {dtype.name}. Use out_type=tf.int64")
    return prim.constant(sizes, dtype)


def _known_sizes(tensor: Tensor) -> object:
    return tensor.shape.as_list() if tensor.shape else None


@op("Shape", "input: T", "output: out_type", _OUT_TYPE, out_type=INDICES)
class Shape:
    takes_columns = True
    differentiable = False
    kernel_checks_shapes = True
    compile_from = math.inf
    known = _known_sizes

    def shape(input: Tensor) -> InferredShape:
        return [input.shape.rank]

    def kernel(input: Array, *, out_type: DType) -> Array:
        return _exact(input.shape, out_type)

    def lower(input: Value, *, out_type: DType) -> Value:
        return _lowered(input.shape, out_type)


@op("ShapeN", "input: N*T", "output: N*out_type", _OUT_TYPE, out_type=INDICES)
class ShapeN:
    takes_columns = True
    differentiable = False
    compile_from = math.inf

    def shape(input: list[Tensor]) -> InferredShapes:
        return [[each.shape.rank] for each in input]

    def known(input: list[Tensor]) -> Sequence[Array | None]:
        return [_known_sizes(each) for each in input]

    def kernel(input: list[Array], *, out_type: DType) -> Sequence[Array]:
        return [_exact(each.shape, out_type) for each in input]

    def lower(input: list[Value], *, out_type: DType) -> Sequence[Value]:
        return [_lowered(each.shape, out_type) for each in input]


@op("Size", "input: T", "output: out_type", _OUT_TYPE, out_type=INDICES)
class Size:
    takes_columns = True
    differentiable = False
    compile_from = math.inf

    def shape(input: Tensor) -> InferredShape:
        return SCALAR

    def known(input: Tensor) -> object:
        return product(input.shape) if input.shape else None

    def kernel(input: Array, *, out_type: DType) -> Array:
        return _exact(input.size, out_type)

    def lower(input: Value, *, out_type: DType) -> Value:
        return prim.reshape(_lowered([input.size], out_type), ())


@op("Rank", "input: T", "output: int32")
class Rank:
    takes_columns = True
    differentiable = False
    compile_from = math.inf

    def shape(input: Tensor) -> InferredShape:
        return SCALAR

    def known(input: Tensor) -> Array | None:
        return input.shape.rank

    def kernel(input: Array) -> ArrayLike:
        return input.ndim

    def lower(input: Value) -> Value:
        return prim.constant(len(input.shape), dtypes.int32)


def _resolve(sizes: list[Any], old: Any) -> list[Any]:
    """`sizes` with its -1 worked out from the old shape. Unknown sizes are `None`."""
    open_axes = [axis for axis, size in enumerate(sizes) if type(size) is int and size < 0]
    if len(open_axes) > 1 or any(sizes[axis] != -1 for axis in open_axes):
        raise ValueError(f"At most one size may be -1, and none may be less, but got {sizes}")
    others = [size for axis, size in enumerate(sizes) if axis not in open_axes]
    if old is None or any(size is None for size in (*old, *others)):
        return [None if axis in open_axes else size for axis, size in enumerate(sizes)]
    count, rest = math.prod(old), math.prod(others)
    if open_axes and rest == 0 and count == 0:
        # An empty tensor could take any size there. TensorFlow leaves out the zeros on both sides.
        count, rest = (math.prod(size for size in each if size != 0) for each in (old, others))
    if (rest == 0 or count % rest != 0) if open_axes else count != rest:
        raise ValueError(
            f"Cannot reshape a tensor with {count} elements to shape "
            f"[{','.join(map(str, sizes))}]: its shape is {list(old)}"
        )
    return [count // rest if axis in open_axes else size for axis, size in enumerate(sizes)]


class _View:
    """An op that keeps the elements in their order."""

    rearranges = True
    kernel_checks_shapes = True
    compile_from = math.inf

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        restored = raw.Reshape(upstream, array.shape_of(node.inputs[0]))
        return (restored, None) if len(node.inputs) == 2 else restored


@op("Reshape", "tensor: T, shape: Tshape", "output: T", "Tshape: type = int32", Tshape=INDICES)
class Reshape(_View):
    def shape(tensor: Tensor, shape: Tensor) -> InferredShape:
        sizes = [scalar(shape, "shape")] if shape.shape.rank == 0 else vector(shape, "shape")
        return None if sizes is None else _resolve(sizes, _known_sizes(tensor))

    def kernel(tensor: Array, shape: Array) -> Array:
        if shape.ndim > 1:
            raise ValueError("shape must be a vector")
        sizes = shape.tolist() if shape.ndim else [shape.item()]
        usual = tensor.size and (not sizes or min(sizes) >= -1)
        return tensor.reshape(sizes if usual else _resolve(sizes, tensor.shape))

    def lower(tensor: Value, shape: Value) -> Value:
        sizes = prim.ints(prim.reshape(shape, [math.prod(shape.shape)]))
        return prim.reshape(tensor, _resolve(list(sizes), tensor.shape))


def _expanded(sizes: Any, axis: Any) -> list[Any]:
    sizes = list(sizes)
    sizes.insert(normalize_axis(axis, len(sizes) + 1), 1)
    return sizes


@op("ExpandDims", "input: T, dim: Tdim", "output: T", "Tdim: type = int32", Tdim=INDICES)
class ExpandDims(_View):
    free_axes = free.inserting(lambda node: free.known(node.inputs[1])[0])

    def shape(input: Tensor, dim: Tensor) -> InferredShape:
        axis, rank = scalar(dim, "axis", or_vector=True), input.shape.rank
        if rank is None or axis is None:
            return unknown_shape(None if rank is None else rank + 1)
        return _expanded(input.shape, axis)

    def kernel(input: Array, dim: Array) -> Array:
        return input.reshape(_expanded(input.shape, dim.item()))

    def lower(input: Value, dim: Value) -> Value:
        return prim.reshape(input, _expanded(input.shape, prim.ints(prim.reshape(dim, []))))


def _squeezed(sizes: Any, squeeze_dims: tuple[int, ...]) -> list[Any] | None:
    if not squeeze_dims:
        return None if any(s is None for s in sizes) else [size for size in sizes if size != 1]
    axes = {normalize_axis(axis, len(sizes)) for axis in squeeze_dims}
    for axis in axes:
        if sizes[axis] is not None and sizes[axis] != 1:
            raise ValueError(
                f"Can not squeeze dim[{axis}], expected a dimension of 1, got {sizes[axis]}"
            )
    return [size for axis, size in enumerate(sizes) if axis not in axes]


@op("Squeeze", "input: T", "output: T", "squeeze_dims: list(int) = []")
class Squeeze(_View):
    def shape(input: Tensor, *, squeeze_dims: tuple[int, ...]) -> InferredShape:
        return _squeezed(input.shape, squeeze_dims) if input.shape else None

    def free_axes(node: Application) -> free.FreeAxes:
        if not node.squeeze_dims:
            raise ValueError("An axis of any size is dropped when it happens to be 1")
        return free.removing(lambda node: node.squeeze_dims)(node)

    def kernel(input: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
        return input.reshape(_squeezed(input.shape, squeeze_dims))

    def lower(input: Value, *, squeeze_dims: tuple[int, ...]) -> Value:
        return prim.reshape(input, _squeezed(input.shape, squeeze_dims))  # type: ignore[arg-type]


def _permutation(axes: Any) -> list[int]:
    axes = [normalize_axis(axis, len(axes)) for axis in axes]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{axes} is not a permutation of the axes")
    return axes


class _Transposing:
    kernel_checks_shapes = True
    compile_from = math.inf

    def shape(x: Tensor, perm: Tensor) -> InferredShape:
        axes = vector(perm, "perm", x.shape.rank)
        if axes is None or None in axes:
            return unknown_shape(None if axes is None else len(axes))
        return [x.shape[axis] for axis in _permutation(axes)]

    def free_axes(node: Application) -> free.FreeAxes:
        labels = free.all_but(node.x, ())
        return free.FreeAxes({0: labels}, [[labels[axis] for axis in free.known(node.perm)]])

    def gradient(node: Any, upstream: Any) -> Gradients:
        axes = array.static_ints(node.perm)
        if axes is None:
            inverse = raw.InvertPermutation(node.perm % raw.Size(node.perm, out_type=node.Tperm))
        else:
            inverse = array.as_indices(np.argsort(_permutation(axes)).tolist())
        return node.op_def(upstream, inverse), None


_TRANSPOSE = "x: T, perm: Tperm", "y: T", "Tperm: type = int32"


@op("Transpose", *_TRANSPOSE, Tperm=INDICES)
class Transpose(_Transposing):
    rearranges = True

    def kernel(x: Array, perm: Array) -> Array:
        if perm.ndim != 1:
            raise ValueError("perm must be a vector")
        return x.transpose(perm.tolist())

    def lower(x: Value, perm: Value) -> Value:
        return prim.transpose(x, _permutation(prim.ints(perm)))


@op("ConjugateTranspose", *_TRANSPOSE, Tperm=INDICES)
class ConjugateTranspose(_Transposing):
    lower = Transpose.lower

    def kernel(x: Array, perm: Array) -> Array:
        moved = Transpose.kernel(x, perm)
        return np.conj(moved) if x.dtype.kind == "c" else moved


@native
def _invert(permutation: Ints, inverse: Ints) -> None:
    for index, place in enumerate(permutation):
        if 0 <= place < len(inverse):
            inverse[place] = index


@op("InvertPermutation", "x: T", "y: T", "T: type = int32", T=INDICES)
class InvertPermutation:
    differentiable = False

    def shape(x: Tensor) -> InferredShape:
        return x.shape.with_rank(1)

    def kernel(x: Array) -> Array:
        inverse = np.full(len(x), -1, x.dtype)
        if is_bulk(x, len(x) // 16 + 1):
            _invert(x, inverse)
        elif x.min(initial=0) >= 0 and x.max(initial=-1) < len(x):
            inverse[x] = np.arange(len(x), dtype=x.dtype)
        if inverse.min(initial=0) < 0:
            raise ValueError(f"{x} is not a permutation of 0 to {len(x) - 1}")
        return inverse


@op("BroadcastTo", "input: T, shape: Tidx", "output: T", "Tidx: type = int32", Tidx=INDICES)
class BroadcastTo:
    rearranges = True
    kernel_checks_shapes = True
    compile_from = math.inf

    def shape(input: Tensor, shape: Tensor) -> InferredShape:
        sizes = vector(shape, "shape")
        require_sizes(sizes, "shape")
        if sizes is None or not input.shape:
            return sizes
        added = len(sizes) - len(input.shape)
        fits = added >= 0
        for axis, size in enumerate(input.shape if fits else (), added):
            if size not in (None, 1):
                fits, sizes[axis] = fits and sizes[axis] in (None, size), size
        if not fits:
            wanted = vector(shape, "shape")
            raise ValueError(f"Unable to broadcast a tensor of shape {input.shape} to {wanted}")
        return sizes

    def kernel(input: Array, shape: Array) -> Array:
        if shape.ndim != 1:
            raise ValueError("The shape has to be a vector")
        if input.ndim or input.dtype.hasobject or math.prod(sizes := shape.tolist()) > 4096:
            return np.broadcast_to(input, shape.tolist())
        (result := np.empty(sizes, input.dtype))[...] = input  # Sooner done than a view is made.
        return result

    def lower(input: Value, shape: Value) -> Value:
        return prim.broadcast(input, prim.ints(shape))

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return unbroadcast(upstream, node.input), None


@op("BroadcastArgs", "s0: T, s1: T", "r0: T", "T: type = int32", T=INDICES)
class BroadcastArgs:
    differentiable = False

    def shape(s0: Tensor, s1: Tensor) -> InferredShape:
        lengths = s0.shape.with_rank(1)[0], s1.shape.with_rank(1)[0]
        return [None if None in lengths else max(lengths)]

    def known(s0: Tensor, s1: Tensor) -> object:
        try:
            common = broadcast_shapes(constant_value_as_shape(s0), constant_value_as_shape(s1))
        except ValueError:
            return None
        return common.as_list() if common else None

    def kernel(s0: Array, s1: Array) -> Array:
        common = broadcast_shapes(TensorShape(s0.tolist()), TensorShape(s1.tolist()))
        return np.array(common.as_list(), s0.dtype)

    def lower(s0: Value, s1: Value) -> Value:
        return prim.constant(list(prim.broadcast_shapes(prim.ints(s0), prim.ints(s1))), s0.dtype)


def _interleaved(first: Any, second: Any) -> list[Any]:
    return [size for pair in zip(first, second, strict=True) for size in pair]


@op(
    "Tile",
    "input: T, multiples: Tmultiples",
    "output: T",
    "Tmultiples: type = int32",
    Tmultiples=INDICES,
)
class Tile:
    rearranges = True
    free_axes = free.unchanged_where(1, 1)

    def shape(input: Tensor, multiples: Tensor) -> InferredShape:
        counts = vector(multiples, "multiples", input.shape.rank)
        require_sizes(counts, "multiples")
        return counts and [product([input.shape[axis], n]) for axis, n in enumerate(counts)]

    def kernel(input: Array, multiples: Array) -> Array:
        return np.tile(input, multiples.tolist()) if input.ndim else input

    def lower(input: Value, multiples: Value) -> Value:
        counts = prim.ints(multiples)
        spaced = prim.reshape(input, _interleaved([1] * len(counts), input.shape))
        copies = prim.broadcast(spaced, _interleaved(counts, input.shape))
        return prim.reshape(copies, [n * size for n, size in zip(counts, input.shape, strict=True)])

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        sizes = array.shape(node.input, node.Tmultiples)
        split = array.reshape(raw.Pack([node.multiples, sizes], axis=1), [-1])
        copies = array.range(0, array.size(split), 2)
        return raw.Sum(array.reshape(upstream, split), copies), None


def _copy_bytes(unit: int, source: Ints, target: Ints, dtype: DType) -> None:
    size = len(target) * dtype.size
    append(bytes_at(address_of(target), size), 0, bytes_at(address_of(source), size))


def _regrouped(x: Value, dtype: DType) -> list[Value]:
    """The parts of a wide number are in memory order, which is lowest first."""
    narrow, wide = sorted((x.dtype, dtype), key=lambda each: each.size)
    shifts = prim.constant(list(range(0, 8 * wide.size, 8 * narrow.size)), wide)
    if dtype is narrow:
        return [prim.convert(prim.expand_dims(x, -1) >> shifts, dtype)]
    return [prim.reduce("sum", prim.convert(x, dtype) << shifts, [-1])]


_REGROUP = prim.Algorithm(_copy_bytes, composition=_regrouped)


@op("Bitcast", "input: T", "output: type", "type: type")
class Bitcast:
    compile_from = math.inf
    differentiable = False

    def shape(input: Tensor, *, type: DType) -> InferredShape:
        if input.dtype.numpy.hasobject or type.numpy.hasobject:
            raise ValueError(f"Cannot bitcast {input.dtype.name} to {type.name}")
        if input.dtype.size >= type.size:
            parts = input.dtype.size // type.size
            return input.shape + ([parts] if parts > 1 else [])
        parts = type.size // input.dtype.size
        if input.shape.rank == 0 or input.shape[-1] not in (None, parts):
            raise ValueError(
                f"Cannot bitcast {input.dtype.name} to {type.name}: the last axis of "
                f"{input.shape} must have size {parts}"
            )
        return input.shape[:-1]

    def free_axes(node: Application) -> free.FreeAxes:
        return free.leading(but=int(node.T.size < node.attrs["type"].size))(node)

    def kernel(input: Array, *, type: DType) -> Array:
        width = input.dtype.itemsize
        if width == type.size:
            return input.view(type.numpy)
        if width > type.size:
            return np.ascontiguousarray(input[..., None]).view(type.numpy)
        return np.ascontiguousarray(input).view(type.numpy)[..., 0]

    def lower(input: Value, *, type: DType) -> Value:
        if input.dtype.is_quantized and input.dtype.size == type.size:
            return prim.constant(prim.static(input).view(type.numpy), type)  # It is a weight.
        if input.dtype.size == type.size:
            return prim.bitcast(input, type)
        part, whole = (dtypes.as_dtype(f"uint{8 * each.size}") for each in (input.dtype, type))
        ratio = input.dtype.size // type.size
        if not ratio and (not input.ndim or input.shape[-1] != type.size // input.dtype.size):
            raise ValueError(f"Cannot bitcast the shape {list(input.shape)} to {type.name}")
        shape = (*input.shape, ratio) if ratio else input.shape[:-1]
        sources, results = [prim.bitcast(input, part)], [prim.Buffer(shape, whole)]
        (result,) = prim.kernel(_REGROUP, sources, results, cycles=input.size, options=[whole])
        return prim.bitcast(result, type)


@op("EnsureShape", "input: T", "output: T", "shape: shape")
class EnsureShape:
    takes_columns = True
    compile_from = math.inf

    def shape(input: Tensor, *, shape: TensorShape) -> InferredShape:
        if not input.shape.is_compatible_with(shape):
            raise ValueError(
                f"Shape of tensor {input.shape} is not compatible with expected shape {shape}"
            )
        return input.shape.merge_with(shape) if input.handle_data is None else input

    def known(input: Tensor) -> Array | None:
        return input.known

    def kernel(input: Array, *, shape: TensorShape) -> Array:
        shape.assert_is_compatible_with(input.shape)
        return input

    def lower(input: Value, *, shape: TensorShape) -> Value:
        pairs = zip(input.shape, shape, strict=True) if shape else ()
        if any(wanted is not None and size != wanted for size, wanted in pairs):
            raise ValueError(f"Shape {input.shape} is not compatible with expected shape {shape}")
        return input

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream


def _same(value: Any) -> Any:
    return value


def _prevented(node: Application, upstream: Tensor) -> Gradients:
    raise LookupError(f"Gradient explicitly disabled. Reason: {node.message}")


def _copy(name: str, inputs: str, outputs: str, attrs: str = "", **members: Any) -> None:
    """An op that gives its input. Since tensors never change, none of them has to copy."""
    rules = {"shape": _same, "kernel": _same, "lower": _same, "compile_from": math.inf}
    rules["free_axes"] = free.leading()
    define_op(name, inputs, outputs, attrs, {}, **rules, **members)


_copy("DeepCopy", "x: T", "y: T", gradient=EnsureShape.gradient)
_copy("GuaranteeConst", "input: T", "output: T", gradient=EnsureShape.gradient)
_copy("PreventGradient", "input: T", "output: T", "message: string = ''", gradient=_prevented)
