"""Discrete Fourier transforms, of complex and of real values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import COMPLEX, DType
from thinflow.core.graph import Application
from thinflow.core.registry import define_op, raw
from thinflow.core.shapes import normalize_axis, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.sizes import require_sizes, vector
from thinflow.ops.functions import array

_TYPES = {"Tcomplex": COMPLEX, "Treal": frozenset({dtypes.float32, dtypes.float64})}
# NumPy takes about a fifth of a millisecond for this many elements.
_NATIVE_FROM = 1 << 14
_COMPLEX = "Tcomplex: type = complex64"
_BOTH = f"Treal: type = float32, {_COMPLEX}"


def _halved(lengths: list[Any]) -> list[Any]:
    """The sizes of the spectrum of real values, which leaves out the mirrored half."""
    return [*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1]


def _along_rows(kind: str, x: Array, length: int) -> Array:
    from thinflow.compiler.algorithms import fourier  # Small transforms need no compiler.

    needed = length // 2 + 1 if kind == "irfft" else length
    if x.shape[-1] < needed:
        return getattr(np.fft, kind)(x, length)
    x = x[..., :needed]
    if fourier.serves(kind, length, math.prod(x.shape[:-1])):
        return fourier.transform(kind, x, length)
    if (height := fourier.folding(length)) is None:
        return getattr(np.fft, kind)(x, length)
    if kind == "rfft":
        whole = fourier.transform_long("fft", x.astype(np.result_type(x, np.complex64)), height)
        return np.ascontiguousarray(whole[..., : length // 2 + 1])
    if kind == "irfft":
        whole = np.concatenate([x, x[..., (length - 1) // 2 : 0 : -1].conj()], -1)
        return np.ascontiguousarray(fourier.transform_long("ifft", whole, height).real)
    return fourier.transform_long(kind, x, height)


def _along_earlier_axis(kind: str, x: Array, length: int, axis: int) -> Array:
    from thinflow.compiler.algorithms import fourier

    width = math.prod(x.shape[axis + 1 :])
    if x.shape[axis] == length and fourier.serves_columns(length, width):
        return fourier.transform_columns(kind, x.reshape(-1, length, width)).reshape(x.shape)
    return _along_rows(kind, x.swapaxes(axis, -1), length).swapaxes(axis, -1)


def _axis_by_axis(kind: str, x: Array, lengths: Sequence[int]) -> Array:
    """Transforms the last axes. Real values belong to the very last, which an inverse ends with."""
    order = range(-len(lengths), 0)
    for axis in order if kind == "irfft" else reversed(order):
        if axis == -1:
            x = _along_rows(kind, x, lengths[axis])
        else:
            x = _along_earlier_axis(kind.replace("r", ""), x, lengths[axis], axis)
    return x


def _transform(kind: str, x: Any, lengths: list[int], axes: list[int], dtype: DType) -> Array:
    """`kind` is fft, ifft, rfft or irfft."""
    if x.size == 0 or 0 in lengths:
        shape = list(x.shape)
        for axis, size in zip(axes, _halved(lengths) if kind == "rfft" else lengths, strict=True):
            shape[axis] = size
        return np.zeros(shape, dtype.numpy)
    if x.size >= _NATIVE_FROM and list(axes) == list(range(-len(axes), 0)):
        result = _axis_by_axis(kind, x, lengths)
    elif len(axes) == 1:
        result = getattr(np.fft, kind)(x, lengths[0], axes[0])
    else:
        result = getattr(np.fft, f"{kind}n")(x, lengths, axes)
    return result.astype(dtype.numpy, copy=False)


def _count(sizes: Tensor, dtype: DType) -> Tensor:
    return raw.Cast(raw.Prod(sizes, 0), DstT=dtype)


def _padded(x: Tensor, shape: Tensor) -> Tensor:
    room = shape - array.shape(x)
    return raw.Pad(x, array.stack([array.zeros_like(room), room], 1))


def _complex_pair(suffix: str, rank: int) -> None:
    axes = list(range(-rank, 0))

    def define(kind: str, adjoint: str) -> None:
        def gradient(node: Application, upstream: Tensor) -> Gradients:
            result = getattr(raw, adjoint.upper() + suffix)(upstream)
            count = _count(array.shape(upstream)[-rank:], upstream.dtype)
            return result * count if kind == "fft" else result / count

        define_op(
            kind.upper() + suffix,
            "input: Tcomplex",
            "output: Tcomplex",
            _COMPLEX,
            _TYPES,
            shape=lambda input: input.shape.with_rank_at_least(rank),
            free_axes=free.leading(but=rank),
            kernel=lambda x, *, Tcomplex: _transform(kind, x, x.shape[-rank:], axes, Tcomplex),
            gradient=gradient,
        )

    define("fft", "ifft")
    define("ifft", "fft")


def _real_pair(suffix: str, rank: int) -> None:
    axes = list(range(-rank, 0))

    def shape(input: Any, fft_length: Any, forward: bool) -> Any:
        whole, lengths = (
            input.shape.with_rank_at_least(rank),
            vector(fft_length, "fft_length", rank),
        )
        assert lengths is not None
        require_sizes(lengths, "fft_length")
        for axis, needed in zip(axes, lengths if forward else _halved(lengths), strict=True):
            if needed is not None and 0 < (whole[axis] or math.inf) < needed:
                raise ValueError(f"Axis {axis} of {whole} must have length of at least {needed}")
        return whole[:-rank] + (_halved(lengths) if forward else lengths)

    def forward_gradient(node: Application, upstream: Tensor) -> Gradients:
        whole = array.concat([array.shape(upstream)[:-rank], node.fft_length], 0)
        waves = raw.Real(getattr(raw, f"IFFT{suffix}")(_padded(upstream, whole)), Tout=node.Treal)
        return _padded(waves * _count(node.fft_length, node.Treal), array.shape(node.input)), None

    def backward_gradient(node: Application, upstream: Tensor) -> Gradients:
        spectrum = forward(upstream, node.fft_length, Tcomplex=node.Tcomplex)
        bins = array.range(node.fft_length[-1] // 2 + 1)
        # Each bin stands for its mirror image too, unless that is itself.
        mirrored = (bins > 0) & (2 * bins < node.fft_length[-1])
        weights = (1 + raw.Cast(mirrored, DstT=node.Treal)) / _count(node.fft_length, node.Treal)
        weighted = spectrum * raw.Cast(weights, DstT=node.Tcomplex)
        return _padded(weighted, array.shape(node.input)), None

    forward = define_op(
        f"RFFT{suffix}",
        "input: Treal, fft_length: int32",
        "output: Tcomplex",
        _BOTH,
        _TYPES,
        shape=lambda input, fft_length: shape(input, fft_length, True),
        free_axes=free.leading(0, but=rank),
        kernel=lambda x, n, *, Tcomplex: _transform("rfft", x, n.tolist(), axes, Tcomplex),
        gradient=forward_gradient,
    )
    define_op(
        f"IRFFT{suffix}",
        "input: Tcomplex, fft_length: int32",
        "output: Treal",
        _BOTH,
        _TYPES,
        shape=lambda input, fft_length: shape(input, fft_length, False),
        free_axes=free.leading(0, but=rank),
        kernel=lambda x, n, *, Treal: _transform("irfft", x, n.tolist(), axes, Treal),
        gradient=backward_gradient,
    )


def _over_any_axes(kind: str, source: str, target: str) -> None:
    def shape(input: Tensor, fft_length: Tensor, axes: Tensor) -> InferredShape:
        chosen = vector(axes, "axes")
        if not input.shape or chosen is None or None in chosen:
            return unknown_shape(input.shape.rank)
        result, lengths = list(input.shape), vector(fft_length, "fft_length", len(chosen)) or []
        require_sizes(lengths, "fft_length")
        for axis, size in zip(chosen, _halved(lengths) if kind == "rfft" else lengths, strict=True):
            result[normalize_axis(axis, len(result))] = size
        return result

    define_op(
        f"{kind.upper()}ND",
        f"input: {source}, fft_length: int32, axes: int32",
        f"output: {target}",
        _COMPLEX if source == target else _BOTH,
        _TYPES,
        shape=shape,
        kernel=lambda x, n, axes, **to: _transform(kind, x, n.tolist(), axes.tolist(), to[target]),
    )


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    _complex_pair(_suffix, _rank)
    _real_pair(_suffix, _rank)
_over_any_axes("fft", "Tcomplex", "Tcomplex")
_over_any_axes("ifft", "Tcomplex", "Tcomplex")
_over_any_axes("rfft", "Treal", "Tcomplex")
_over_any_axes("irfft", "Tcomplex", "Treal")
