"""Philox's blocks from a native loop, for a process that makes many small draws."""

from __future__ import annotations

from thinflow.compiler.algorithms.sampling import block_at
from thinflow.compiler.native import Ints, native


@native
def fill_blocks(words: Ints, stream: Ints, offsets: Ints) -> None:
    for number, offset in enumerate(offsets):
        block = words[4 * number :]
        block[0], block[1], block[2], block[3] = block_at(stream, offset)
