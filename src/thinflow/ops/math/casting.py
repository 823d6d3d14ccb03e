"""Ops that change the dtype: casts, and the parts of complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import NATIVE, Value
from thinflow.core import dtypes
from thinflow.core.dtypes import COMPLEX, INEXACT, DType
from thinflow.core.errors import UnimplementedError
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.static import SMALL
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common.elementwise import elementwise_op, partials

_PARTS = frozenset({dtypes.float32, dtypes.float64})


def _truncated(x: np.ndarray, target: DType) -> np.ndarray:
    """Clears the bits of the fraction that `target` lacks, so that a cast has none to round."""
    if x.dtype.kind == "c":
        return _complex(_truncated(x.real, target), _truncated(x.imag, target))
    lost = dtypes.as_dtype(x.dtype).info.nmant - target.info.nmant
    if lost <= 0:
        return x
    bits = np.asarray(x.view(f"u{x.itemsize}") >> lost << lost)
    return np.where(np.isnan(x), x, bits.view(x.dtype))


@op("Cast", "x: SrcT", "y: DstT", "Truncate: bool = False")
class Cast:
    elementwise = True
    kernel_checks_shapes = True

    def shape(x: Tensor, *, DstT: DType) -> InferredShape:
        return x if x.dtype is DstT else x.shape

    def known(x: Tensor, *, DstT: DType, Truncate: bool) -> Array | None:
        value = x.known
        if value is None or value.size > SMALL or x.dtype.numpy.hasobject or DstT.numpy.hasobject:
            return None
        if value.dtype.hasobject:
            return value if DstT in dtypes.INDICES else None
        with np.errstate(all="ignore"):
            return Cast.kernel(value, SrcT=x.dtype, DstT=DstT, Truncate=Truncate)

    def kernel(x: Array, *, SrcT: DType, DstT: DType, Truncate: bool) -> Array:
        if SrcT is DstT:
            return x
        if x.dtype.hasobject or DstT.numpy.hasobject:
            raise UnimplementedError.of(
                f"Cast {SrcT.name} to {DstT.name} is not supported. For text, use "
                "tf.strings.to_number or tf.strings.as_string."
            )
        if SrcT.kind == "complex" and DstT.kind != "complex":
            x = x.real
        if Truncate and SrcT in INEXACT and DstT in INEXACT:
            x = _truncated(x, DstT)
        return x.astype(DstT.numpy)

    def lower(x: Value, *, DstT: DType, Truncate: bool) -> Value:
        if x.dtype is DstT:
            return x
        if DstT.name not in NATIVE or x.dtype.name not in NATIVE:
            raise prim.NotLowerable("compiled code has only the casts of real numbers")
        if Truncate and x.dtype in INEXACT and DstT in INEXACT:
            lost = max(x.dtype.info.nmant - DstT.info.nmant, 0)
            bits = prim.bitcast(x, dtypes.as_dtype(f"uint{8 * x.dtype.size}")) >> lost << lost
            x = prim.select(prim.is_nan(x), x, prim.bitcast(bits, x.dtype))
        return prim.convert(x, DstT)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        source = node.inputs[0].dtype
        return raw.Cast(upstream, DstT=source) if source in INEXACT else None


def _new_array(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """A large one comes from the pool, since faulting fresh pages in takes longer than the op."""
    if math.prod(shape) < 1 << 15:
        return np.empty(shape, dtype)
    from thinflow.compiler.cpu import buffers

    return buffers.allocate(shape, dtype)


def _complex(real: Array, imag: Array) -> Array:
    # Arithmetic would turn an infinite part into NaN in the other.
    result = _new_array(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, 1j))
    result.real, result.imag = real, imag
    return result


def make_complex(real: Tensor, imag: Tensor | int, name: str | None = None) -> Tensor:
    """The op `Complex`, with the dtype that suits the parts."""
    dtype = dtypes.complex128 if real.dtype is dtypes.float64 else dtypes.complex64
    return raw.Complex(real, imag, Tout=dtype, name=name)


def _require_pair(whole: DType, part: DType) -> None:
    if whole.real_dtype is not part:
        raise ValueError(f"The parts of {whole.name} are {whole.real_dtype.name}, not {part.name}")


def _joined(real: Array, imag: Array, *, T: DType, Tout: DType) -> Array:
    _require_pair(Tout, T)
    return _complex(real, imag)


elementwise_op(
    "Complex",
    "real: T, imag: T",
    "out: Tout",
    {"T": _PARTS, "Tout": COMPLEX},
    _joined,
    None,
    "T: type = float32, Tout: type = complex64",
    gradient=partials(
        lambda g, real, imag, z: raw.Real(g, Tout=real.dtype),
        lambda g, real, imag, z: raw.Imag(g, Tout=real.dtype),
    ),
)


def _part(name: str, names: str, function: Any, gradient: Callable[..., Any]) -> None:
    def kernel(z: Array, *, T: DType, Tout: DType) -> Array:
        _require_pair(T, Tout)
        return function(z)

    argument, result = names.split()
    elementwise_op(
        name,
        f"{argument}: T",
        f"{result}: Tout",
        {"T": COMPLEX, "Tout": _PARTS},
        kernel,
        None,
        "T: type = complex64, Tout: type = float32",
        gradient=lambda node, upstream: gradient(
            make_complex(upstream, 0), node.inputs[0], node.outputs[0]
        ),
    )


_part("Real", "input output", np.real, lambda g, z, y: g)
_part("Imag", "input output", np.imag, lambda g, z, y: g * 1j)
_part("Angle", "input output", np.angle, lambda g, z, y: raw.DivNoNan(g * 1j, raw.Conj(z)))
_part("ComplexAbs", "x y", np.abs, lambda g, z, y: raw.DivNoNan(g * z, make_complex(y, 0)))
elementwise_op(
    "Conj",
    "input: T",
    "output: T",
    COMPLEX,
    lambda z: np.conjugate(z, out=_new_array(z.shape, z.dtype)),
    None,
    "T: type = complex64",
    gradient=lambda node, upstream: raw.Conj(upstream),
)
