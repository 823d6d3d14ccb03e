"""`tf.io.gfile`: files and folders, local or behind any scheme that fsspec knows."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, Self

from thinflow.core import errors
from thinflow.formats import filesystem
from thinflow.formats.filesystem import Path
from thinflow.formats.local_files import Status

__all__ = [
    "GFile",
    "copy",
    "exists",
    "get_registered_schemes",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]


class GFile:
    """A file, opened when it is first used. Without `b` in the mode its content is UTF-8 text."""

    def __init__(self, name: Path, mode: str = "r") -> None:
        plain = mode.replace("b", "")
        if plain not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.InvalidArgumentError.of(
                f"The mode must be 'r', 'w', 'a', 'r+', 'w+' or 'a+', not {mode!r}."
            )
        self.name = name
        self.mode = mode
        self._path = filesystem.as_text(name)
        self._can_read, self._can_write = plain in ("r", "r+", "a+", "w+"), plain != "r"
        self._reader: BinaryIO | None = None
        self._writer: BinaryIO | None = None

    def _reading(self) -> BinaryIO:
        if self._reader is None:
            if not self._can_read:
                raise errors.PermissionDeniedError.of(f"{self._path} is not open for reading.")
            self._reader = filesystem.open_for_reading(self._path)
        return self._reader

    def _writing(self) -> BinaryIO:
        if self._writer is None:
            if not self._can_write:
                raise errors.PermissionDeniedError.of(f"{self._path} is not open for writing.")
            self._writer = filesystem.open_for_writing(self._path, append="a" in self.mode)
        return self._writer

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            raise filesystem.translated(error, self._path) from None

    def _decoded(self, content: bytes) -> Any:
        return content if "b" in self.mode else content.decode()

    def size(self) -> int:
        """The number of bytes in the file."""
        return filesystem.status(self._path).length

    def write(self, file_content: Any) -> int:
        """Appends text or bytes."""
        content = file_content.encode() if isinstance(file_content, str) else file_content
        return self._call(self._writing().write, content)

    def read(self, n: int | None = -1) -> Any:
        """The next `n` bytes, or all the rest."""
        return self._decoded(self._call(self._reading().read, n))

    def readline(self, size: int = -1) -> Any:
        """The next line with its newline; empty at the end of the file."""
        line = self._call(self._reading().readline, size)
        # TensorFlow drops carriage returns here. In bytes they are data, which pickle relies on.
        return line if "b" in self.mode else line.replace(b"\r", b"").decode()

    def readlines(self) -> list[Any]:
        """The remaining lines."""
        return list(self)

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> int:
        """Moves the place of the next read. `position` is an old name for `offset`."""
        if (offset is None) == (position is None):
            raise TypeError("seek() takes exactly one of offset and position.")
        if whence not in (0, 1, 2):
            raise errors.InvalidArgumentError.of(f"whence must be 0, 1 or 2, not {whence}.")
        return self._call(self._reading().seek, position if offset is None else offset, whence)

    def tell(self) -> int:
        """The place of the next read, or of the next write in a file that is only written."""
        return self._call((self._reading() if self._can_read else self._writing()).tell)

    def seekable(self) -> bool:
        """Always true, as in TensorFlow, though only reads move."""
        return True

    def flush(self) -> None:
        """Makes what was written visible to readers."""
        if self._writer is not None:
            self._call(self._writer.flush)

    def close(self) -> None:
        """Finishes the file."""
        files, self._reader, self._writer = (self._reader, self._writer), None, None
        for file in filter(None, files):
            self._call(file.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_writer"):
            self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__


def exists(path: Path) -> bool:
    """Whether there is a file or a folder at the path."""
    return filesystem.exists(path)


def isdir(path: Path) -> bool:
    """Whether the path is a folder."""
    return filesystem.is_folder(path)


def stat(path: Path) -> Status:
    """The `length`, `mtime_nsec` and `is_directory` of a file or folder."""
    return filesystem.status(path)


def join(path: Path, *paths: Path) -> str:
    """`os.path.join`, with forward slashes in a URL on every system."""
    return filesystem.join(path, *paths)


def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern, or any in a list of patterns."""
    patterns = [pattern] if isinstance(pattern, str | bytes | os.PathLike) else pattern
    return [path for each in patterns for path in filesystem.glob(each)]


def listdir(path: Path) -> list[str]:
    """The names in a folder."""
    if not filesystem.is_folder(path):
        raise errors.NotFoundError.of(f"Could not find directory {filesystem.as_text(path)}")
    return filesystem.list_folder(path)


def walk(
    top: Path, topdown: bool = True, onerror: Callable[[Exception], Any] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder under `top` with the names of its folders and of its files, as `os.walk`."""
    top = filesystem.as_text(top)
    try:
        names = listdir(top)
    except errors.NotFoundError as error:
        if onerror is not None:
            onerror(error)
        return
    is_folder = {name: isdir(join(top, name)) for name in names}
    folders = [name for name in names if is_folder[name]]
    here = top, folders, [name for name in names if not is_folder[name]]
    if topdown:
        yield here
    for name in folders:
        yield from walk(join(top, name), topdown, onerror)
    if not topdown:
        yield here


def makedirs(path: Path) -> None:
    """Makes a folder and those above it, unless they exist."""
    filesystem.make_folders(path)


def mkdir(path: Path) -> None:
    """Makes a folder, unless it exists. The one above it must exist."""
    parent = filesystem.split(filesystem.as_text(path).rstrip("/"))[0]
    if parent and not filesystem.scheme_of(path):
        filesystem.status(parent)
    filesystem.make_folders(path)


def remove(path: Path) -> None:
    """Removes a file."""
    filesystem.remove(path)


def rmtree(path: Path) -> None:
    """Removes a folder with all that is in it."""
    filesystem.remove_tree(path)


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if not overwrite and filesystem.exists(path):
        raise errors.AlreadyExistsError.of(
            f"{filesystem.as_text(path)} already exists. Pass overwrite=True to replace it."
        )


def copy(src: Path, dst: Path, overwrite: bool = False) -> None:
    """Copies a file, between any two file systems."""
    _refuse_existing(dst, overwrite)
    filesystem.copy(src, dst)


def rename(src: Path, dst: Path, overwrite: bool = False) -> None:
    """Moves a file or a folder within one file system."""
    _refuse_existing(dst, overwrite)
    filesystem.rename(src, dst)


def get_registered_schemes() -> list[str]:
    """The schemes that a path may have."""
    from thinflow.formats.schemes import registered_schemes

    return registered_schemes()
