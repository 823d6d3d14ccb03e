"""Chooses each node's lowering for PJRT, which has complex numbers and routines of its own.

An op's general lowering is written for real numbers, so a complex node uses it only if listed here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from thinflow.compiler.ir import NotLowerable, Value
from thinflow.core.dtypes import DType
from thinflow.core.graph import Operation
from thinflow.core.opdef import Attrs
from thinflow.runtime.backends.pjrt.client import Hardware
from thinflow.runtime.backends.pjrt.library import Routine
from thinflow.runtime.backends.pjrt.routines import ROUTINES
from thinflow.runtime.lowering.descriptions import Lower, general_lowering

# Besides these, every op that only rearranges its input.
_AS_FOR_REALS = """
    Identity IdentityN StopGradient PreventGradient Snapshot EnsureShape Shape ShapeN Size Rank
    Fill ZerosLike OnesLike Select SelectV2 Equal NotEqual BroadcastTo Reshape ExpandDims Squeeze
    Transpose Pack Unpack ConcatV2 Split SplitV Slice StridedSlice StridedSliceGrad Tile ReverseV2
    Pad PadV2 MirrorPad MirrorPadGrad Roll Gather GatherV2 GatherNd ScatterNd OneHot
    TensorScatterUpdate TensorScatterAdd TensorScatterSub UnsortedSegmentSum
    MatrixBandPart MatrixDiag MatrixDiagPart MatrixSetDiag MatrixDiagV3 MatrixDiagPartV3
    MatrixSetDiagV3 Diag DiagPart
    Add AddV2 AddN Sub Mul Neg Square Sum Prod Cumsum Cumprod BiasAdd BiasAddGrad Einsum MatMul
    ReadVariableOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp ResourceGather
"""
_GENERAL = frozenset(_AS_FOR_REALS.split())
# For each operand, the attribute that asks for its conjugate. Otherwise they are as for reals.
_CONJUGATING = dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y"))


def _cast(x: Array, *, DstT: DType, Truncate: bool) -> Array:
    if Truncate:
        raise NotLowerable("a complex cast that truncates")
    return (x if DstT.is_complex else x.real).astype(DstT.numpy)


def _mean(x: Array, axes: tuple[int, ...], *, keep_dims: bool) -> Array:
    return x.mean(axes, keepdims=keep_dims)


_FORMULAS: dict[str, Callable[..., Array]] = {
    **{name: getattr(lax, name.lower()) for name in ("Real", "Imag", "Exp", "Expm1", "Sign")},
    **{name: getattr(lax, name.lower()) for name in ("Log", "Log1p", "Sqrt", "Rsqrt")},
    **{name: getattr(lax, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{name: getattr(lax, name.lower()) for name in ("Asin", "Acos", "Atan")},
    **{name: getattr(lax, name.lower()) for name in ("Asinh", "Acosh", "Atanh")},
    **dict.fromkeys(("Div", "RealDiv"), jnp.divide),
    **dict.fromkeys(("Inv", "Reciprocal"), jnp.reciprocal),
    **dict.fromkeys(("InvGrad", "ReciprocalGrad"), lambda y, dy: -dy * jnp.conj(y * y)),
    "Cast": _cast,
    "Complex": lambda x, y: lax.complex(*jnp.broadcast_arrays(x, y)),
    "Conj": jnp.conj,
    "ComplexAbs": lax.abs,
    "Angle": jnp.angle,
    "Pow": jnp.power,
    "Sigmoid": lax.logistic,
    "DivNoNan": lambda x, y: jnp.where(y == 0, 0, x / y),
    "MulNoNan": lambda x, y: jnp.where(y == 0, 0, x * y),
    "SquaredDifference": lambda x, y: jnp.conj(x - y) * (x - y),
    "SqrtGrad": lambda y, dy: jnp.where(dy == 0, 0, 0.5 * dy / jnp.conj(y)),
    "RsqrtGrad": lambda y, dy: jnp.where(dy == 0, 0, -0.5 * dy * jnp.conj(y * y * y)),
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
    "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
}
_COMPLEX = {name: Routine(formula) for name, formula in _FORMULAS.items()} | {
    "Mean": Routine(_mean, 1),
    "ConjugateTranspose": Routine(lambda x, perm: jnp.conj(x).transpose(perm), 1),
}


def lowering_of(node: Operation, device: Hardware) -> Lower | None:
    is_complex = any(x.dtype.is_complex for x in (*node.inputs, *node.outputs))
    routine = ROUTINES.get(node.type) or (_COMPLEX.get(node.type) if is_complex else None)
    if routine is not None:
        return functools.partial(routine.lower, device)
    if is_complex and node.type in _CONJUGATING:
        return functools.partial(_with_conjugates, node, device)
    if is_complex and not (node.type in _GENERAL or node.op_def.rearranges):
        return None
    return general_lowering(node)


def _with_conjugates(
    node: Operation, device: Hardware, inputs: Sequence[Value], attrs: Attrs
) -> list[Value]:
    operands = [
        _COMPLEX["Conj"].lower(device, [x], attrs)[0] if attrs[name] else x
        for x, name in zip(inputs, _CONJUGATING[node.type], strict=True)
    ]
    return node.op_def.call_rule("lower", operands, attrs)
