"""How damage is noticed and reported: checksums, and the errors that name the file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from google_crc32c import extend as extend_checksum
from google_crc32c import value as checksum

from thinflow.core.errors import DataLossError

__all__ = [
    "checksum",
    "damaged",
    "extend_checksum",
    "inconsistency_as_damage",
    "masked",
    "refuse_lfs_pointer",
]

_LFS_POINTER = b"version https://git-lfs"
HEAD_SIZE = len(_LFS_POINTER)
"""How much of the start of a file `refuse_lfs_pointer` needs."""


def masked(crc: int) -> int:
    """A CRC-32C as files store it, scrambled so that it can itself be part of checked data."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def damaged(path: str, problem: str) -> Exception:
    """The error for a file that cannot be what it should be."""
    return DataLossError.of(f"{path} is damaged or cut short: {problem}.")


@contextlib.contextmanager
def inconsistency_as_damage(path: str, part: str) -> Iterator[None]:
    """For code that follows a message: no check beforehand could list all that may not agree."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(path, f"{part} cannot be rebuilt ({error!r:.300})") from error


def refuse_lfs_pointer(head: bytes, path: str) -> None:
    """Raises if `head`, the start of the file, is that of a placeholder left by Git LFS."""
    if head.startswith(_LFS_POINTER):
        raise DataLossError.of(
            f"{path} is a Git LFS pointer, not the file that it stands for. "
            "Run `git lfs pull` in the repository to fetch the real one."
        ) from None
