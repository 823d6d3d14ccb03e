"""Matrix products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import NUMBERS, DType
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, op, raw
from thinflow.core.shapes import TensorShape, broadcast_shapes, dims_compatible
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.broadcasting import unbroadcast
from thinflow.ops.common.elementwise import conj, is_half
from thinflow.ops.functions.quick import quick_binary


def _product_shape(a: TensorShape, b: TensorShape, flip_a: bool, flip_b: bool) -> TensorShape:
    a.with_rank_at_least(2)
    b.with_rank_at_least(2)
    rows, inner = (a[-1], a[-2]) if flip_a else (a[-2], a[-1])
    other, columns = (b[-1], b[-2]) if flip_b else (b[-2], b[-1])
    if not dims_compatible(inner, other):
        raise ValueError(
            f"Matrix size-incompatible: the inner dimensions must be equal, but are {inner} and "
            f"{other} for the shapes {a} and {b}"
        )
    return broadcast_shapes(a[:-2], b[:-2]) + [rows, columns]


def multiply_matrices(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.matmul`, through BLAS wherever that can be."""
    if is_half(a):
        return multiply_matrices(a.astype(np.float32), b.astype(np.float32)).astype(a.dtype)
    if a.dtype.kind == "i" and min(a.size, b.size) >= 256:
        largest = [max(int(each.max()), -int(each.min())) for each in (a, b)]
        if largest[0] * largest[1] * a.shape[-1] < 2**53:  # Then doubles hold every sum exactly.
            product = multiply_matrices(a.astype(np.float64), b.astype(np.float64))
            return product.astype(np.int64).astype(a.dtype, copy=False)
    if a.ndim > 2 and b.ndim == 2 and a.size:
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _free_axes(node: Application, flip_a: bool, flip_b: bool) -> free.FreeAxes:
    batches, (batch,) = free.leading(but=2)(node)
    a = [*batches[0], *((None, "row") if flip_a else ("row", None))]
    b = [*batches[1], *(("column", None) if flip_b else (None, "column"))]
    return free.FreeAxes({0: a, 1: b}, [[*batch, "row", "column"]])


@op(
    "MatMul",
    "a: T, b: T",
    "product: T",
    "transpose_a: bool = False, transpose_b: bool = False, grad_a: bool = False, "
    "grad_b: bool = False",
    T=NUMBERS,
)
class MatMul:
    kernel_checks_shapes = True

    def shape(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> InferredShape:
        return _product_shape(a.shape.with_rank(2), b.shape.with_rank(2), transpose_a, transpose_b)

    def free_axes(node: Application) -> free.FreeAxes:
        return _free_axes(node, node.transpose_a, node.transpose_b)

    def kernel(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
        if a.ndim != 2 or b.ndim != 2:
            raise ValueError("MatMul needs two matrices")
        a, b = a.T if transpose_a else a, b.T if transpose_b else b
        return a.dot(b) if a.dtype.char in "fd" else multiply_matrices(a, b)  # `dot` starts sooner.

    def lower(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
        if a.ndim != 2 or b.ndim != 2:
            raise ValueError(f"MatMul needs matrices, not {list(a.shape)} and {list(b.shape)}")
        return prim.matmul(a, b, transpose_a, transpose_b)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        a, b = map(conj, node.inputs) if upstream.dtype.kind == "complex" else node.inputs
        return _gradients(node, _plain, a, b, upstream, "transpose_a", "transpose_b")


_QUICK = {
    (a, b): quick_binary(
        "MatMul",
        functools.partial(raw.MatMul, transpose_a=a, transpose_b=b),
        transpose_a=a,
        transpose_b=b,
    )
    for a in (False, True)
    for b in (False, True)
}


def _plain(a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Tensor:
    return _QUICK[flip_a, flip_b](a, b)


def _batched(x: Tensor, y: Tensor, flip_x: bool, flip_y: bool) -> Tensor:
    return raw.BatchMatMulV2(x, y, adj_x=flip_x, adj_y=flip_y)


def _gradients(
    node: Application, product: Callable[..., Any], a: Tensor, b: Tensor, g: Tensor, *flags: str
) -> list[Any]:
    flip_a, flip_b = node.attrs[flags[0]], node.attrs[flags[1]]
    by_a = by_b = None
    if node.needs_gradient(0):
        by_a = product(b, g, flip_b, True) if flip_a else product(g, b, False, not flip_b)
    if node.needs_gradient(1):
        by_b = product(g, a, True, flip_a) if flip_b else product(a, g, not flip_a, False)
    return [by_a, by_b]


def _rows(x: Tensor) -> Tensor:
    return raw.Reshape(x, [-1, x.shape[-1]])


def _batch_gradient(node: Application, upstream: Tensor) -> Gradients:
    x, y = (
        t if t.dtype is upstream.dtype else raw.Cast(t, DstT=upstream.dtype) for t in node.inputs
    )

    def product(a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Tensor:
        # For a matrix that all batches share, one long product replaces a sum of many.
        by_shared = y.shape.rank == 2 and not node.adj_x and a is not y and b is not y
        if by_shared and a.shape[-1] and b.shape[-1]:
            return _batched(_rows(a), _rows(b), True, False)
        return _batched(a, b, flip_a, flip_b)

    found = _gradients(node, product, x, y, upstream, "adj_x", "adj_y")
    summed = [
        None if g is None else unbroadcast(g, like, x, y, core=2)
        for g, like in zip(found, (x, y), strict=True)
    ]
    return [
        g if g is None or g.dtype is like.dtype else raw.Cast(g, DstT=like.dtype)
        for g, like in zip(summed, node.inputs, strict=True)
    ]


def _batch_product(name: str, types: tuple[str, str, str]) -> None:
    def shape(x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> InferredShape:
        if name == "BatchMatMul":
            x.shape[:-2].assert_is_compatible_with(y.shape[:-2])
        return _product_shape(x.shape, y.shape, adj_x, adj_y)

    def kernel(x: Array, y: Array, *, adj_x: bool, adj_y: bool, **attrs: Any) -> Array:
        if x.ndim < 2 or y.ndim < 2 or (name == "BatchMatMul" and x.shape[:-2] != y.shape[:-2]):
            raise ValueError(f"{name} cannot multiply the shapes {x.shape} and {y.shape}")
        x, y = (each.astype(attrs[types[2]].numpy, copy=False) for each in (x, y))
        return multiply_matrices(adjoint(x) if adj_x else x, adjoint(y) if adj_y else y)

    def lower(x: Any, y: Any, *, adj_x: bool, adj_y: bool, **attrs: Any) -> Value:
        dtype: DType = attrs[types[2]]
        return prim.matmul(prim.convert(x, dtype), prim.convert(y, dtype), adj_x, adj_y)

    define_op(
        name,
        f"x: {types[0]}, y: {types[1]}",
        f"output: {types[2]}",
        "adj_x: bool = False, adj_y: bool = False, grad_x: bool = False, grad_y: bool = False",
        dict.fromkeys(types, NUMBERS),
        shape=shape,
        kernel=kernel,
        lower=lower,
        gradient=_batch_gradient,
        free_axes=lambda node: _free_axes(node, node.adj_x, node.adj_y),
        kernel_checks_shapes=True,
    )


def adjoint(x: np.ndarray) -> np.ndarray:
    """The conjugate transpose of the last two axes of an array."""
    return (x.conj() if x.dtype.kind == "c" else x).swapaxes(-1, -2)


_batch_product("BatchMatMul", ("T", "T", "T"))
_batch_product("BatchMatMulV2", ("T", "T", "T"))
_batch_product("BatchMatMulV3", ("Ta", "Tb", "Tout"))
