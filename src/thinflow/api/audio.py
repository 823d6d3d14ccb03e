"""`tf.audio`: 16-bit WAV files."""

from __future__ import annotations

from typing import Any, NamedTuple

from thinflow.api._publishing import publish as _publish
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

__all__ = ["decode_wav", "encode_wav"]


class DecodeWav(NamedTuple):
    """Samples from -1 to 1, `[length, channels]`, and how many there are in a second."""

    audio: Any
    sample_rate: Any


def decode_wav(
    contents: TensorLike,
    desired_channels: int = -1,
    desired_samples: int = -1,
    name: str | None = None,
) -> DecodeWav:
    """Reads a file. Missing samples are zeros, and missing channels repeat the last."""
    sizes = {"desired_channels": desired_channels, "desired_samples": desired_samples}
    return DecodeWav(*raw.DecodeWav(contents, name=name, **sizes))


def encode_wav(audio: TensorLike, sample_rate: TensorLike, name: str | None = None) -> Tensor:
    """The file for `[length, channels]` samples, which are held between -1 and 1."""
    return raw.EncodeWav(audio, sample_rate, name=name)


_publish(globals())
