"""The public functions behind the operators, and the casts and products that gradients use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import as_dtype
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.overloads import Function, overloadable, with_shortcut
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions.quick import Binary, Unary, quick_binary, quick_unary


def published(function: Function, name: str, summary: str, *roles: Role) -> Function:
    """Gives a function that a factory made its public name, its docstring and its roles."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return overloadable(*roles)(function)


def _with_name(shortcut: Function, general: Callable[..., Any]) -> Function:
    shortcut.__name__ = shortcut.__qualname__ = general.__name__
    shortcut.__doc__ = general.__doc__
    return with_shortcut(shortcut, general)


def unary_function(name: str, op: str, summary: str, *roles: Role) -> Unary:
    """The public function of an element-wise op of `x`."""

    def function(x: TensorLike, name: str | None = None) -> Tensor:
        return getattr(raw, op)(x, name=name)

    general = published(function, name, f"{summary}, element by element.", Role.UNARY, *roles)
    return _with_name(quick_unary(op, general), general)


def binary_function(name: str, op: str, summary: str, compute: Binary | None = None) -> Binary:
    """The public function of an element-wise op of `x` and `y`.

    If the op does not serve every dtype, `compute` does.
    """

    def function(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
        return (compute or getattr(raw, op))(x, y, name=name)

    summary = f"{summary}, element by element, with broadcasting."
    general = published(function, name, summary, Role.BINARY)
    return _with_name(quick_binary(op, general), general)


negative = unary_function("negative", "Neg", "`-x`", Role.STORED_VALUES)
logical_not = unary_function("logical_not", "LogicalNot", "`not x`")

subtract = binary_function("subtract", "Sub", "`x - y`")
multiply = binary_function("multiply", "Mul", "`x * y`")
floordiv = binary_function("floordiv", "FloorDiv", "`x / y` rounded down")
floormod = mod = binary_function("floormod", "FloorMod", "The remainder, with the sign of `y`")
pow = binary_function("pow", "Pow", "`x ** y`")
less = binary_function("less", "Less", "`x < y`")
less_equal = binary_function("less_equal", "LessEqual", "`x <= y`")
greater = binary_function("greater", "Greater", "`x > y`")
greater_equal = binary_function("greater_equal", "GreaterEqual", "`x >= y`")
logical_and = binary_function("logical_and", "LogicalAnd", "`x and y`")
logical_or = binary_function("logical_or", "LogicalOr", "`x or y`")


def pair(x: TensorLike, y: TensorLike) -> tuple[Any, Any]:
    """Two values as tensors. A plain one takes the other's dtype if it can."""
    if hasattr(type(y), "__tf_tensor__") and not hasattr(type(x), "__tf_tensor__"):
        y = convert_to_tensor(y)
        return convert_to_tensor(x, dtype_hint=y.dtype), y
    x = convert_to_tensor(x)
    return x, convert_to_tensor(y, dtype_hint=x.dtype)


def _add(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    x, y = pair(x, y)
    return (raw.Add if x.dtype is dtypes.string else raw.AddV2)(x, y, name=name or "Add")


def _truediv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    x, y = pair(x, y)
    if x.dtype is not y.dtype:
        raise TypeError(
            f"`x` and `y` must have the same dtype, got {x.dtype!r} != {y.dtype!r}. "
            "Convert one of them with tf.cast."
        )
    if x.dtype.is_integer:
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    return raw.RealDiv(x, y, name=name or "truediv")


add = binary_function("add", "AddV2", "`x + y`, which joins strings", _add)
truediv = binary_function("truediv", "RealDiv", "`x / y`, for integers as floats", _truediv)
divide = binary_function("divide", "RealDiv", "`x / y`, for integers as floats", _truediv)


@overloadable(Role.BINARY)
def logical_xor(x: TensorLike, y: TensorLike, name: str = "LogicalXor") -> Any:
    """Whether exactly one of `x` and `y` is true, with broadcasting."""
    return raw.LogicalAnd(raw.LogicalOr(x, y), raw.LogicalNot(raw.LogicalAnd(x, y)), name=name)


@overloadable(Role.UNARY, Role.STORED_VALUES)
def abs(x: object, name: str | None = None) -> Tensor:
    """The magnitude of each element, which is real also for complex numbers."""
    x = convert_to_tensor(x)
    if x.dtype.is_complex:
        return raw.ComplexAbs(x, Tout=x.dtype.real_dtype, name=name)
    return raw.Abs(x, name=name)


@overloadable(Role.UNARY, Role.STORED_VALUES)
def cast(x: TensorLike, dtype: DTypeLike, name: str | None = None) -> Any:
    """`x` in another dtype. Floats become integers by truncation, and complex numbers real."""
    dtype = as_dtype(dtype).base_dtype
    if not isinstance(x, Tensor):
        if isinstance(x, IndexedSlices):
            return IndexedSlices(cast(x.values, dtype, name), x.indices, x.dense_shape)
        x = convert_to_tensor(x)
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype, name=name)


@overloadable(Role.UNARY)
def real(input: TensorLike, name: str | None = None) -> Tensor:
    """The real part of each element."""
    x = convert_to_tensor(input)
    if not x.dtype.is_numeric:
        raise TypeError(f"`input` must be numeric, but it is {x.dtype.name}.")
    return raw.Real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


@overloadable(Role.UNARY)
def conj(x: TensorLike, name: str | None = None) -> Tensor:
    """The complex conjugate of each element."""
    x = convert_to_tensor(x)
    if not x.dtype.is_numeric:
        raise TypeError(f"`x` must be numeric, but it is {x.dtype.name}.")
    return raw.Conj(x, name=name) if x.dtype.is_complex else x


@overloadable(Role.MATMUL)
def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: DTypeLike | None = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product of the last two axes; the others broadcast.

    `a_is_sparse`, `b_is_sparse`, `grad_a` and `grad_b` are hints that never change a result.
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("A matrix can be transposed or adjoint, but both were asked for.")
    a = convert_to_tensor(a)
    b = convert_to_tensor(b, dtype_hint=a.dtype)
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    mixed = output_type is not None and not (output_type == a.dtype and output_type == b.dtype)
    if not mixed and a.ndim in (0, 1, 2) and b.ndim in (0, 1, 2):
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        if flip_a or flip_b:
            return raw.MatMul(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
        return raw.MatMul(a, b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    name = name or "MatMul"
    if mixed:
        return raw.BatchMatMulV3(a, b, Tout=output_type, adj_x=flip_a, adj_y=flip_b, name=name)
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b, name=name)
