"""How arrays and byte strings cross between workers: as their own bytes, with no copy if large.

A frame is a JSON header that describes the parts, followed by the small parts. The large ones
travel after it in pieces, since MPI counts bytes in 32 bits.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.errors import UnimplementedError

Part = bytes | np.ndarray
Header = dict[str, Any]

# MPI takes buffers of its own for a reduction, which stay as small as this.
PIECE_BYTES = 16 << 20
_MOST_INLINE_BYTES = 256 << 10


def _bytes_of(part: Part) -> np.ndarray:
    """A flat uint8 array. For strings it is all their lengths, and then their bytes."""
    if isinstance(part, bytes):
        return np.frombuffer(part, np.uint8)
    if part.dtype != object:
        return np.ascontiguousarray(part).reshape(-1).view(np.uint8)
    strings = part.ravel().tolist()
    if not all(isinstance(each, bytes) for each in strings):
        raise UnimplementedError.of("A resource or a variant cannot be sent to another worker.")
    lengths = np.array(list(map(len, strings)), np.int64)
    return _bytes_of(b"".join([lengths.tobytes(), *strings]))


def _part_of(data: np.ndarray, dtype: str | None, shape: list[int]) -> Part:
    if dtype is None:
        return data.tobytes()
    if dtype != dtypes.string.name:
        return data.view(dtypes.as_dtype(dtype).numpy).reshape(shape)
    start = 8 * math.prod(shape)
    edges = itertools.accumulate(data[:start].view(np.int64).tolist(), initial=start)
    strings = [data.data[begin:end].tobytes() for begin, end in itertools.pairwise(edges)]
    return np.array(strings, object).reshape(shape)


def _pieces(buffers: Iterable[np.ndarray]) -> list[np.ndarray]:
    return [
        each[start : start + PIECE_BYTES]
        for each in buffers
        for start in range(0, len(each), PIECE_BYTES)
    ]


def pack(header: Header, parts: Sequence[Part] = ()) -> tuple[bytes, list[np.ndarray]]:
    """The frame, and the pieces that follow it."""
    inline: list[np.ndarray] = []
    large: list[np.ndarray] = []
    described, room = [], _MOST_INLINE_BYTES
    for part in parts:
        data = _bytes_of(part)
        is_inline = len(data) <= room
        room -= len(data) * is_inline
        (inline if is_inline else large).append(data)
        dtype = None if isinstance(part, bytes) else dtypes.as_dtype(part.dtype).name
        described.append((dtype, getattr(part, "shape", ()), len(data), is_inline))
    text = json.dumps([header, described]).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *(x.data for x in inline)]), _pieces(
        large
    )


class Arrival:
    """A frame that has come, with the `pieces` that must be received before `parts` is called."""

    def __init__(self, frame: np.ndarray) -> None:
        at = 8 + int.from_bytes(frame[:8].tobytes(), "little")
        self.header, described = json.loads(frame[8:at].tobytes())
        self._stored, large = [], []
        for dtype, shape, size, is_inline in described:
            data = np.empty(size, np.uint8)
            if is_inline:
                data[:], at = frame[at : at + size], at + size
            else:
                large.append(data)
            self._stored.append((data, dtype, shape))
        self.pieces = _pieces(large)

    def parts(self) -> list[Any]:
        """The byte strings and the arrays, each as it was given to `pack`."""
        return [_part_of(*each) for each in self._stored]
