"""WAV files of 16-bit samples. Whatever is wrong with one is a `ValueError`."""

from __future__ import annotations

import struct

import numpy as np

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")
_PCM, _EXTENSIBLE = 1, 0xFFFE
_UNKNOWN_LENGTH = 0xFFFFFFFF


def _chunks(contents: bytes) -> dict[bytes, memoryview]:
    """The chunks up to the samples. Recorders leave the length of the whole file wrong."""
    if contents[:4] + contents[8:12] != b"RIFFWAVE":
        raise ValueError(f"The data is no WAV file: it starts with {contents[:12]!r}")
    found: dict[bytes, memoryview] = {}
    at = 12
    while b"data" not in found and at + _CHUNK.size <= len(contents):
        kind, length = _CHUNK.unpack_from(contents, at)
        at += _CHUNK.size
        found[kind] = memoryview(contents)[at : at + length]
        # A program that writes to a pipe cannot go back to state the length.
        if len(found[kind]) < length != _UNKNOWN_LENGTH:
            raise ValueError(f"The WAV file ends before the {length} bytes of {kind!r} do")
        at += length
        at += length % 2 and contents[at : at + 1] == b"\0"  # Not every writer pads.
    return found


def decode(contents: bytes) -> tuple[np.ndarray, int]:
    """The samples, as int16 `[length, channels]`, and how many there are in a second."""
    chunks = _chunks(contents)
    if b"data" not in chunks or len(chunks.get(b"fmt ", b"")) < _FORMAT.size:
        raise ValueError("The WAV file lacks its format or its samples")
    layout, data = chunks[b"fmt "], chunks[b"data"]
    coding, channels, rate, _, _, bits = _FORMAT.unpack_from(layout)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(layout[24:26], "little")
    if (coding, bits) != (_PCM, 16) or not channels:
        raise ValueError(
            f"Can only read 16-bit PCM WAV files, but got format {coding} with {bits} bits and "
            f"{channels} channels"
        )
    count = len(data) // (2 * channels) * channels
    return np.frombuffer(data, "<i2", count).reshape(-1, channels), rate


def encode(samples: np.ndarray, rate: int) -> bytes:
    """The file for int16 `[length, channels]` samples."""
    channels = samples.shape[1]
    if max(samples.nbytes + 36, 2 * channels * rate) > _UNKNOWN_LENGTH:
        raise ValueError(f"A WAV file cannot hold {samples.shape} samples at a rate of {rate}")
    layout = _FORMAT.pack(_PCM, channels, rate, 2 * channels * rate, 2 * channels, 16)
    front = b"WAVE" + _CHUNK.pack(b"fmt ", len(layout)) + layout
    front += _CHUNK.pack(b"data", samples.nbytes)
    size = _CHUNK.pack(b"RIFF", len(front) + samples.nbytes)
    return b"".join((size, front, samples.astype("<i2", copy=False).tobytes()))
