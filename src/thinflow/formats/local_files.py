"""The file system of this machine. Failures are `OSError`s, which `filesystem` translates."""

from __future__ import annotations

import ctypes
import os
import shutil
import stat
from dataclasses import dataclass
from typing import BinaryIO

_BUFFER_SIZE = 64 << 10
_AT_WORKING_DIRECTORY = -100
_RENAME_EXCHANGE = 2


@dataclass(frozen=True)
class Status:
    """What is known of a file or folder, under the names of TensorFlow's `FileStatistics`."""

    length: int
    mtime_nsec: int
    is_directory: bool


class LocalFiles:
    """The operations that `filesystem` needs of every file system."""

    def status(self, path: str) -> Status:
        found = os.stat(path)
        return Status(found.st_size, found.st_mtime_ns, stat.S_ISDIR(found.st_mode))

    def list_folder(self, path: str) -> list[str]:
        return os.listdir(path)

    def make_folders(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def remove(self, path: str) -> None:
        os.remove(path)

    def remove_tree(self, path: str) -> None:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.remove(path)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def open_for_reading(self, path: str) -> BinaryIO:
        return open(path, "rb", _BUFFER_SIZE)

    def open_for_writing(self, path: str, append: bool) -> BinaryIO:
        return open(path, "ab" if append else "wb", _BUFFER_SIZE)

    def make_durable(self, file: BinaryIO) -> None:
        """Waits for the disk, so that a rename never puts an unwritten file in place."""
        file.flush()
        os.fsync(file.fileno())


def exchange(first: str, second: str) -> bool:
    """Swaps two folders in one step. Returns false where the system cannot do that."""
    library = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
    one, other = os.fsencode(first), os.fsencode(second)
    if hasattr(library, "renameat2"):
        here = _AT_WORKING_DIRECTORY
        failed = library.renameat2(here, one, here, other, _RENAME_EXCHANGE)  # type: ignore[union-attr]
    elif hasattr(library, "renamex_np"):
        failed = library.renamex_np(one, other, _RENAME_EXCHANGE)  # type: ignore[attr-defined]
    else:
        return False
    return not failed
