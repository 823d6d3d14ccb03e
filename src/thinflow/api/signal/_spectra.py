"""Cutting signals into frames and joining them again, and the spectra of those frames."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from thinflow import api as tf
from thinflow.api.signal._fourier import at_least, dct, irfft, last_size, rfft
from thinflow.api.signal._windows import hann_window, vorbis_window
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike


def _scalar(value: TensorLike) -> Tensor:
    tensor = tf.cast(value, dtypes.int32)
    tensor.shape.assert_has_rank(0)
    return tensor


def frame(
    signal: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    pad_end: bool = False,
    pad_value: TensorLike = 0,
    axis: TensorLike = -1,
    name: str | None = None,
) -> Tensor:
    """Replaces an axis with two: the frames that start every `frame_step`, and their samples."""
    signal, length, step = convert_to_tensor(signal), _scalar(frame_length), _scalar(frame_step)
    signal.shape.with_rank_at_least(1)
    axis = _scalar(axis) % tf.rank(signal)
    size = tf.shape(signal)[axis]
    count = -(-size // step) if pad_end else tf.maximum(1 + (size - length) // step, 0)
    if pad_end:
        room = tf.maximum(length + step * (count - 1) - size, 0)
        amounts = tf.pad([[0, room]], [[axis, tf.rank(signal) - 1 - axis], [0, 0]])
        before, signal = signal.shape, tf.pad(signal, amounts, constant_values=pad_value)
        if before and (known := tf.get_static_value(axis)) is not None:
            signal.set_shape([None if each == known else size for each, size in enumerate(before)])
    places = tf.range(count)[:, None] * step + tf.range(length)
    # The extra axis keeps the gradient dense.
    return tf.squeeze(tf.gather(signal[None], places, axis=axis + 1), 0, name=name)


def overlap_and_add(signal: TensorLike, frame_step: TensorLike, name: str | None = None) -> Tensor:
    """Sums `[..., frames, samples]` into one signal, with a frame starting every `frame_step`."""
    signal = convert_to_tensor(signal)
    signal.shape.with_rank_at_least(2)
    if not convert_to_tensor(frame_step).dtype.is_integer:
        raise ValueError(f"frame_step must be an integer. Got {frame_step!r}")
    shape, step = tf.shape(signal), _scalar(frame_step)
    batch, frames, length = tf.reduce_prod(shape[:-2]), shape[-2], shape[-1]
    hops, total = -(-length // step), length + step * (frames - 1)
    pieces = tf.reshape(at_least(signal, [hops * step]), [batch, frames, hops, step])
    # Row k holds the k-th hop of every frame. Reading the rows one hop short delays it by k hops.
    rows = tf.pad(tf.transpose(pieces, [0, 2, 1, 3]), [[0, 0], [0, 0], [0, hops], [0, 0]])
    width = (frames + hops - 1) * step
    flat = tf.reshape(rows, [batch, hops * (width + step)])[:, : hops * width]
    sums = tf.reduce_sum(tf.reshape(flat, [batch, hops, width]), 1)[:, :total]
    return tf.reshape(sums, tf.concat([shape[:-2], [total]], 0), name=name)


def _fft_length(given: TensorLike | None, frame_length: TensorLike) -> Tensor:
    """By default the smallest power of two that holds a frame."""
    if given is not None:
        return tf.reshape(tf.cast(given, dtypes.int32), [1])
    powers = tf.constant([1 << bit for bit in range(31)])
    return tf.reduce_min(
        tf.where(powers >= _scalar(frame_length), powers, powers[-1]), keepdims=True
    )


def _windowed(frames: Tensor, window_fn: Callable[..., Any] | None, length: TensorLike) -> Tensor:
    return frames if window_fn is None else frames * window_fn(length, dtype=frames.dtype)


def stft(
    signals: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    fft_length: TensorLike | None = None,
    window_fn: Callable[..., Any] | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The short-time Fourier transform: `[..., frames, fft_length // 2 + 1]`."""
    frames = _windowed(
        frame(signals, frame_length, frame_step, pad_end), window_fn, _scalar(frame_length)
    )
    return rfft(frames, _fft_length(fft_length, frame_length), name)


def inverse_stft(
    stfts: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    fft_length: Any = None,
    window_fn: Callable[..., Any] = hann_window,
    name: str | None = None,
) -> Tensor:
    """Signals from their `stft`. `inverse_stft_window_fn` gives the window that makes it exact."""
    length = _scalar(frame_length)
    frames = at_least(irfft(stfts, _fft_length(fft_length, length)), [length])[..., :length]
    return overlap_and_add(_windowed(frames, window_fn, length), frame_step, name)


def inverse_stft_window_fn(
    frame_step: TensorLike,
    forward_window_fn: Callable[..., Any] = hann_window,
    name: str | None = None,
) -> Callable[..., Any]:
    """The window function with which `inverse_stft` undoes `stft`."""

    def window_fn(frame_length: TensorLike, dtype: DTypeLike) -> Tensor:
        length, step = _scalar(frame_length), _scalar(frame_step)
        window, hops = forward_window_fn(length, dtype=dtype), -(-length // step)
        power = tf.reduce_sum(
            tf.reshape(at_least(tf.square(window), [hops * step]), [hops, step]), 0
        )
        return tf.divide(window, tf.tile(power, [hops])[:length], name=name)

    return window_fn


def mdct(
    signals: TensorLike,
    frame_length: Any,
    window_fn: Callable[..., Any] | None = vorbis_window,
    pad_end: bool = False,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The modified cosine transform of half-overlapping frames: `[..., frames, length // 2]`."""
    length = _scalar(frame_length)
    if (tf.get_static_value(length) or 0) % 4:
        raise ValueError(f"The frame length must be a multiple of 4, but is {frame_length}.")
    frames = _windowed(frame(signals, length, length // 2, pad_end), window_fn, length)
    a, b, c, d = tf.split(frames if window_fn else frames * math.sqrt(0.5), 4, -1)
    return dct(tf.concat([-c[..., ::-1] - d, a - b[..., ::-1]], -1), 4, norm=norm, name=name)


def inverse_mdct(
    mdcts: TensorLike,
    window_fn: Any = vorbis_window,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Signals from their `mdct`; exact but for the first and last half frame."""
    mdcts = convert_to_tensor(mdcts)
    mdcts.shape.with_rank_at_least(2)
    half, folded = last_size(mdcts), dct(mdcts, 4, norm=norm)
    a, b = tf.split(folded if norm else folded / tf.cast(2 * half, mdcts.dtype), 2, -1)
    frames = _windowed(tf.concat([b, -b[..., ::-1], -a[..., ::-1], -a], -1), window_fn, 2 * half)
    return overlap_and_add(frames if window_fn else frames * math.sqrt(0.5), half, name)


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: TensorLike = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """The triangular filters that take a spectrogram to the mel scale, one in each column."""
    rate = tf.get_static_value(sample_rate)
    if num_mel_bins <= 0 or not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"Need num_mel_bins > 0 and a float dtype: {num_mel_bins}, {dtype}.")
    if not 0 <= lower_edge_hertz < upper_edge_hertz <= (math.inf if rate is None else rate / 2):
        raise ValueError(
            f"The edges must rise from 0 to at most half of sample_rate, but are "
            f"{lower_edge_hertz} and {upper_edge_hertz} for {sample_rate}."
        )

    def mel(hertz: TensorLike) -> Tensor:
        return 1127.0 * tf.math.log(1.0 + convert_to_tensor(hertz, dtype) / 700.0)

    hertz = tf.linspace(tf.zeros([], dtype), tf.cast(sample_rate, dtype) / 2, num_spectrogram_bins)
    bins = mel(hertz)[:, None]
    edges = tf.linspace(mel(lower_edge_hertz), mel(upper_edge_hertz), num_mel_bins + 2)
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    slopes = tf.minimum((bins - low) / (middle - low), (high - bins) / (high - middle))
    return tf.maximum(slopes, 0, name=name)


def mfccs_from_log_mel_spectrograms(
    log_mel_spectrograms: TensorLike, name: str | None = None
) -> Tensor:
    """Mel-frequency cepstral coefficients, as many as there are mel bins."""
    x = convert_to_tensor(log_mel_spectrograms)
    return tf.multiply(dct(x), tf.math.rsqrt(2 * tf.cast(last_size(x), x.dtype)), name=name)
