"""Fourier and cosine transforms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow import api as tf
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.ops.functions.array import dims

# Up to this length, one product with the cosines is faster than a Fourier transform.
_SHORT = 256
_COMPLEX_OF = {dtypes.float32: dtypes.complex64, dtypes.float64: dtypes.complex128}


def _named(function: Callable[..., Any], op: str, doc: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = op.lower()
    function.__doc__ = doc
    return function


def _complex(op: str, rank: int) -> Callable[..., Any]:
    def transform(input: TensorLike, name: str | None = None) -> Any:
        # TensorFlow narrows an array of complex128 only in an eager call.
        is_complex_array = isinstance(input, np.ndarray) and input.dtype.kind == "c"
        hint = None if is_complex_array and not tf.executing_eagerly() else dtypes.complex64
        return getattr(raw, op)(convert_to_tensor(input, dtype_hint=hint), name=name)

    kind = "inverse Fourier" if op[0] == "I" else "Fourier"
    return _named(transform, op, f"The {kind} transform over the last {rank} of the axes.")


def _typed(op: str, value: TensorLike) -> tuple[Any, dict[str, Any]]:
    """The input of an op as a tensor, and the attribute that gives the dtype of its output."""
    if op.startswith("R"):
        x = convert_to_tensor(value, dtype_hint=dtypes.float32)
        if x.dtype not in _COMPLEX_OF:
            raise ValueError(f"{op} requires tf.float32 or tf.float64 inputs, got {x.dtype.name}.")
        return x, {"Tcomplex": _COMPLEX_OF[x.dtype]}
    x = convert_to_tensor(value, dtype_hint=dtypes.complex64)
    if not x.dtype.is_complex:
        raise ValueError(f"{op} requires tf.complex64 or tf.complex128 inputs, got {x.dtype.name}.")
    return x, {"Treal": x.dtype.real_dtype} if op.startswith("IR") else {}


def _lengths(op: str, sizes: Tensor, given: TensorLike | None) -> Tensor:
    if given is not None:
        return convert_to_tensor(given, dtypes.int32)
    if not op.startswith("IR"):
        return sizes
    return tf.concat([sizes[:-1], tf.maximum(2 * (sizes[-1:] - 1), 0)], 0)


def at_least(x: TensorLike, sizes: TensorLike, rank: int = 1) -> Any:
    """`x` with zeros added at the end of its last `rank` axes, up to `sizes`."""
    room = tf.maximum(sizes - tf.shape(x)[-rank:], 0)
    known = tf.get_static_value(room)
    if known is not None and not known.any():
        return x
    return tf.pad(x, tf.pad(room[:, None], [[tf.rank(x) - rank, 0], [1, 0]]))


def _real(op: str, rank: int) -> Callable[..., Any]:
    def transform(
        input_tensor: TensorLike, fft_length: TensorLike | None = None, name: str | None = None
    ) -> Tensor:
        x, attrs = _typed(op, input_tensor)
        x.shape.with_rank_at_least(rank)
        needed = lengths = _lengths(op, tf.shape(x)[-rank:], fft_length)
        if op[0] == "I":
            needed = tf.concat([lengths[:-1], lengths[-1:] // 2 + 1], 0)
        if fft_length is not None:
            x = at_least(x, needed, rank)
        return getattr(raw, op)(x, lengths, name=name, **attrs)

    what = "Real values from their spectrum" if op[0] == "I" else "The spectrum of real values"
    return _named(transform, op, f"{what}, over the last {rank} of the axes, cut or padded to fit.")


def _any_axes(op: str) -> Callable[..., Any]:
    def transform(
        input_tensor: TensorLike,
        fft_length: TensorLike | None = None,
        axes: TensorLike | None = None,
        norm: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        if norm not in (None, "backward", "forward", "ortho"):
            raise ValueError(f"norm must be 'backward', 'forward' or 'ortho', not {norm!r}.")
        x, attrs = _typed(op, input_tensor)
        if axes is None:
            axes = tf.range(-(tf.rank(x) if fft_length is None else tf.size(fft_length)), 0)
        axes = convert_to_tensor(axes, dtypes.int32) % tf.rank(x)
        lengths = _lengths(op, tf.gather(tf.shape(x), axes), fft_length)
        result = getattr(raw, op)(x, lengths, axes, name=name, **attrs)
        if norm in (None, "backward"):
            return result
        power = (1 if op[0] == "I" else -1) * (0.5 if norm == "ortho" else 1)
        return result * tf.cast(tf.cast(tf.reduce_prod(lengths), "float64") ** power, result.dtype)

    return _named(transform, op, f"`{op[:-2].lower()}` over any axes, by default all of them.")


_SUFFIXES = {1: "", 2: "2D", 3: "3D"}
fft, fft2d, fft3d = (_complex(f"FFT{suffix}", rank) for rank, suffix in _SUFFIXES.items())
ifft, ifft2d, ifft3d = (_complex(f"IFFT{suffix}", rank) for rank, suffix in _SUFFIXES.items())
rfft, rfft2d, rfft3d = (_real(f"RFFT{suffix}", rank) for rank, suffix in _SUFFIXES.items())
irfft, irfft2d, irfft3d = (_real(f"IRFFT{suffix}", rank) for rank, suffix in _SUFFIXES.items())
fftnd, ifftnd, rfftnd, irfftnd = map(_any_axes, ("FFTND", "IFFTND", "RFFTND", "IRFFTND"))


def _rolled(x: TensorLike, axes: TensorLike | None, direction: int, name: str | None) -> Tensor:
    x = convert_to_tensor(x)
    axes = tf.range(tf.rank(x)) if axes is None else tf.reshape(axes, [-1]) % tf.rank(x)
    return raw.Roll(x, tf.gather(tf.shape(x), axes) // 2 * direction, axes, name=name)


def fftshift(x: TensorLike, axes: Any = None, name: str | None = None) -> Tensor:
    """Moves the zero frequency to the middle of `axes`, by default all."""
    return _rolled(x, axes, 1, name)


def ifftshift(x: TensorLike, axes: TensorLike | None = None, name: str | None = None) -> Tensor:
    """Undoes `fftshift`."""
    return _rolled(x, axes, -1, name)


def _twiddles(count: TensorLike, sign: int, dtype: DTypeLike) -> Tensor:
    angles = tf.cast(tf.range(count), dtype) * (sign * math.pi / 2) / tf.cast(count, dtype)
    return tf.complex(tf.cos(angles), tf.sin(angles))


@functools.lru_cache(8)
def _eager_cosines(count: int, dtype: dtypes.DType) -> Tensor:
    return _cosines(count, dtype)


def _cosines(count: int | Tensor, dtype: dtypes.DType) -> Tensor:
    """`cos((i + 1/2) j pi / count)`. Whole numbers reduce the angles, so that they stay exact."""
    steps = tf.range(count)
    places = (2 * steps[:, None] + 1) * steps % (4 * count)
    quarters = tf.cast(tf.abs(places - 2 * count) - count, dtype) / tf.cast(count, dtype)
    return tf.sin(quarters * (math.pi / 2))


def _cosine_sums(x: Tensor, count: int | Tensor) -> Tensor:
    """The length alone chooses the method, so the bits are the same whether or not it is known."""

    def by_product() -> Tensor:
        cosines = _eager_cosines if tf.executing_eagerly() else _cosines
        return raw.Einsum([x, cosines(count, x.dtype)], equation="...i,ij->...j")

    def by_transform() -> Tensor:
        return tf.math.real(rfft(x, [2 * count])[..., :count] * _twiddles(count, -1, x.dtype))

    if x.dtype not in _COMPLEX_OF:
        return by_transform()
    is_short = (count > 0) & (count <= _SHORT)
    if isinstance(count, int):
        return by_product() if is_short else by_transform()
    return tf.cond(is_short, by_product, by_transform)


def dct(
    input: TensorLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The discrete cosine transform of type 1 to 4 along the last axis, cut or padded to `n`."""
    x = convert_to_tensor(input)
    if axis != -1:
        raise NotImplementedError(f"axis must be -1. Got: {axis}")
    if type not in (1, 2, 3, 4) or norm not in (None, "ortho") or (n is not None and n < 1):
        raise ValueError(f"Need type 1 to 4, norm None or 'ortho', and n >= 1: {type}, {norm}, {n}")
    if n is not None:
        x = at_least(x[..., :n], [n])
    count = last_size(x)
    if type == 1:
        if norm or x.shape[-1] in (0, 1):
            raise ValueError("The cosine transform of type 1 needs 2 values, and takes no norm.")
        return tf.math.real(rfft(tf.concat([x, x[..., -2:0:-1]], -1)), name=name)
    scale = tf.math.rsqrt(2 * tf.cast(count, x.dtype))
    is_first = tf.range(count) == 0
    if type == 4:
        result = dct(at_least(x, [2 * count]))[..., 1::2]
        return tf.multiply(result, scale if norm else 1, name=name)
    if type == 2:
        weights = 2 * tf.where(is_first, scale * math.sqrt(0.5), scale) if norm else 2
        return tf.multiply(_cosine_sums(x, count), weights, name=name)
    if norm:
        x *= tf.where(is_first, scale * math.sqrt(2), scale)
    waves = tf.cast(x, _COMPLEX_OF[x.dtype]) * _twiddles(count, 1, x.dtype)
    return tf.multiply(
        irfft(waves, [2 * count])[..., :count], tf.cast(2 * count, x.dtype), name=name
    )


def idct(
    input: TensorLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Undoes `dct` of this type; exactly with norm "ortho", and otherwise up to a factor."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name)


def last_size(x: Any) -> Tensor | int:
    """The size of the last axis: an int if it is known."""
    return dims(x)[-1] if x.shape.rank else tf.shape(x)[-1]
