"""The front end of speech models: a spectrogram, and its mel-frequency cepstral coefficients."""

from __future__ import annotations

import numpy as np

from thinflow.core import dtypes
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.ops.common.composed import composed
from thinflow.ops.functions import array

_SMALLEST_ENERGY = 1e-12


@composed(
    "AudioSpectrogram",
    "input: float32",
    "spectrogram: float32",
    "window_size: int, stride: int, magnitude_squared: bool = False",
)
def _spectrogram(
    samples: Tensor, *, window_size: int, stride: int, magnitude_squared: bool
) -> Tensor:
    """From `[samples, channels]` to `[channels, frames, bins]`, under a periodic Hann window."""
    if window_size < 2 or stride < 1:
        raise ValueError("window_size must be at least 2, and stride at least 1")
    length = samples.shape.with_rank(2)[0]
    length = array.shape(samples)[0] if length is None else length
    count = (length - window_size) // stride + 1
    count = max(count, 0) if isinstance(count, int) else raw.Maximum(count, 0)
    places = array.range(count)[:, None] * stride + np.arange(window_size, dtype=np.int32)
    frames = raw.GatherV2(raw.Transpose(samples, [1, 0]), places, 1)
    # Single precision would lose the quiet bins beside a loud one, whose logarithms matter.
    windowed = raw.Cast(frames, DstT=dtypes.float64) * np.hanning(window_size + 1)[:-1]
    size = 1 << (window_size - 1).bit_length()
    padded = raw.Pad(windowed, [[0, 0], [0, 0], [0, size - window_size]])
    sizes = raw.ComplexAbs(raw.RFFT(padded, [size], Tcomplex=dtypes.complex128), Tout="float64")
    return raw.Cast(raw.Square(sizes) if magnitude_squared else sizes, DstT=dtypes.float32)


@composed(
    "Mfcc",
    "spectrogram: float32, sample_rate: int32",
    "output: float32",
    "upper_frequency_limit: float = 4000.0, lower_frequency_limit: float = 20.0, "
    "filterbank_channel_count: int = 40, dct_coefficient_count: int = 13",
)
def _mfcc(
    spectrogram: Tensor,
    sample_rate: Tensor,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Tensor:
    """The spectrogram is of squared magnitudes. Its bins reach half the sample rate."""
    bands, low, high = filterbank_channel_count, lower_frequency_limit, upper_frequency_limit
    if not (0 <= low < high and 0 < dct_coefficient_count <= bands):
        raise ValueError(
            "Mfcc needs 0 <= lower_frequency_limit < upper_frequency_limit, and "
            "0 < dct_coefficient_count <= filterbank_channel_count"
        )
    spectrogram.shape.with_rank(3)
    count = raw.Cast(array.shape(spectrogram)[2], DstT=dtypes.float64)
    rate = raw.Cast(raw.EnsureShape(sample_rate, shape=[]), DstT=dtypes.float64)
    bins, spacing = array.range(count)[:, None], 0.5 * rate / (count - 1)
    # Each band is a triangle on the mel scale, which reaches to its neighbours' peaks.
    edges, width = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, retstep=True)
    triangles = raw.Relu(1 - raw.Abs(raw.Log1p(bins * spacing / 700) - edges[1:-1]) / width)
    used = (bins >= raw.Floor(1.5 + low / spacing)) & (bins <= raw.Floor(high / spacing))
    filters = raw.Cast(raw.SelectV2(used, triangles, 0), DstT=dtypes.float32)
    energies = raw.Maximum(raw.BatchMatMulV2(raw.Sqrt(spectrogram), filters), _SMALLEST_ENERGY)
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    logs = raw.Log(raw.Cast(energies, DstT=dtypes.float64))
    cepstrum = raw.BatchMatMulV2(logs, np.sqrt(2 / bands) * np.cos(angles))
    return raw.Cast(cepstrum, DstT=dtypes.float32)
