"""The one door to files, on this machine or behind any scheme that fsspec knows.

A path is text, bytes or a `PathLike`, and is a pattern only to `glob`. Failures are raised as the
`tf.errors` class that TensorFlow uses, with the path. Local paths never import fsspec.
"""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from typing import BinaryIO, Self

from thinflow.core import errors
from thinflow.formats.local_files import LocalFiles, Status
from thinflow.formats.remote_files import RemoteFiles

Path = str | bytes | os.PathLike

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_WILDCARD = re.compile(r"[*?[]")
_LOCAL = LocalFiles()

_ERRORS_BY_NUMBER: dict[int | None, type[errors.OpError]] = {
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EDQUOT: errors.ResourceExhaustedError,
    errno.EMFILE: errors.ResourceExhaustedError,
    errno.ENFILE: errors.ResourceExhaustedError,
    errno.EFBIG: errors.OutOfRangeError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.ENOTEMPTY: errors.FailedPreconditionError,
    errno.EINVAL: errors.InvalidArgumentError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
}
_ERRORS_BY_CLASS: dict[type, tuple[type[errors.OpError], str]] = {
    FileNotFoundError: (errors.NotFoundError, "No such file or directory"),
    FileExistsError: (errors.AlreadyExistsError, "File exists"),
    PermissionError: (errors.PermissionDeniedError, "Permission denied"),
    IsADirectoryError: (errors.FailedPreconditionError, "Is a directory"),
    NotADirectoryError: (errors.FailedPreconditionError, "Not a directory"),
    ConnectionError: (errors.UnavailableError, "The connection failed"),
    TimeoutError: (errors.DeadlineExceededError, "Timed out"),
}


def translated(error: OSError, path: str) -> Exception:
    """The `tf.errors` exception for an `OSError` that concerns `path`."""
    for python_class, (kind, reason) in _ERRORS_BY_CLASS.items():
        if isinstance(error, python_class):
            return kind.of(f"{path}; {error.strerror or reason}")
    kind = _ERRORS_BY_NUMBER.get(error.errno, errors.UnknownError)
    return kind.of(f"{path}; {error.strerror or error}")


@contextlib.contextmanager
def translated_errors(path: str) -> Iterator[None]:
    """Raises any `OSError` of the block as `translated` gives it."""
    try:
        yield
    except OSError as error:
        raise translated(error, path) from None


def as_text(path: Path) -> str:
    """The path as a `str`."""
    return os.fsdecode(path)


def scheme_of(path: Path) -> str:
    """What comes before `://`; empty for a local path."""
    url = _URL.match(as_text(path))
    return url[1] if url and url[1] != "file" else ""


def local_path(path: Path) -> str | None:
    """The path as the operating system knows it, or `None` if it is not local."""
    return None if scheme_of(path) else as_text(path).removeprefix("file://")


@contextlib.contextmanager
def _at(path: Path) -> Iterator[tuple[LocalFiles | RemoteFiles, str]]:
    """The file system of a path, and the path as it takes it."""
    text = as_text(path)
    scheme = scheme_of(text)
    with translated_errors(text):
        if scheme:
            yield RemoteFiles(scheme), text
        else:
            yield _LOCAL, text.removeprefix("file://")


def join(path: Path, *parts: Path) -> str:
    """`os.path.join` that also suits URLs."""
    joiner = posixpath if _URL.match(as_text(path)) else os.path
    return joiner.join(as_text(path), *map(as_text, parts))


def split(path: Path) -> tuple[str, str]:
    """`os.path.split` that also suits URLs."""
    text = as_text(path)
    url = _URL.match(text)
    if url is None:
        return os.path.split(text)
    folder, name = posixpath.split(text[url.end() :])
    return url[0] + folder, name


def is_absolute(path: Path) -> bool:
    """Whether the path means the same from any working directory."""
    return os.path.isabs(path) or _URL.match(as_text(path)) is not None


def status(path: Path) -> Status:
    """The size, the time of change and the kind of a file or folder."""
    with _at(path) as (files, name):
        return files.status(name)


def _status_if_there(path: Path) -> Status | None:
    with _at(path) as (files, name):
        try:
            return files.status(name)
        except (FileNotFoundError, NotADirectoryError):
            return None


def exists(path: Path) -> bool:
    return _status_if_there(path) is not None


def is_folder(path: Path) -> bool:
    found = _status_if_there(path)
    return found is not None and found.is_directory


def is_file(path: Path) -> bool:
    found = _status_if_there(path)
    return found is not None and not found.is_directory


def list_folder(path: Path) -> list[str]:
    """The names in a folder, sorted."""
    with _at(path) as (files, name):
        return sorted(files.list_folder(name))


def make_folders(path: Path) -> None:
    """Makes a folder and those above it, unless they exist. An empty path is the current one."""
    if as_text(path):
        with _at(path) as (files, name):
            files.make_folders(name)


def remove(path: Path) -> None:
    """Removes one file."""
    with _at(path) as (files, name):
        files.remove(name)


def remove_tree(path: Path) -> None:
    """Removes a file, or a folder with all that is in it. Links are not followed."""
    with _at(path) as (files, name):
        files.remove_tree(name)


def rename(source: Path, target: Path) -> None:
    """Moves a file or a folder within one file system, replacing a file that is in the way."""
    if scheme_of(source) != scheme_of(target):
        raise errors.UnimplementedError.of(
            f"{as_text(source)} cannot be renamed to {as_text(target)}, which is on another file "
            "system. Copy it and remove the original."
        )
    with _at(source) as (files, name):
        files.rename(name, local_path(target) or as_text(target))


def copy(source: Path, target: Path) -> None:
    """Copies one file, between any two file systems. A failure leaves `target` as it was."""
    with open_for_reading(source) as content, Replacement() as new, new.open(target) as file:
        shutil.copyfileobj(content, file)


def open_for_reading(path: Path) -> BinaryIO:
    """A buffered file that can seek."""
    with _at(path) as (files, name):
        return files.open_for_reading(name)


def open_for_writing(path: Path, append: bool = False) -> BinaryIO:
    """A buffered file. A remote one is uploaded whenever it is flushed or closed."""
    with _at(path) as (files, name):
        return files.open_for_writing(name, append)


def read_bytes(path: Path) -> bytes:
    with translated_errors(as_text(path)), open_for_reading(path) as file:
        return file.read()


def write_bytes(path: Path, content: bytes) -> None:
    """Writes a file in place, as `open` does."""
    with translated_errors(as_text(path)), open_for_writing(path) as file:
        file.write(content)


def replace_bytes(path: Path, content: bytes) -> None:
    """Writes a file so that a reader sees either the old content or all of the new."""
    with Replacement() as replacement, replacement.open(path) as file:
        file.write(content)


def temporary_name(path: Path) -> str:
    """A fresh name beside `path`, hidden so that patterns for `path` do not match it."""
    folder, name = split(path)
    return join(folder, f".{name[:48]}.{os.urandom(6).hex()}.tmp")


class Replacement:
    """Files that take their names, in the order they were opened, once the `with` block ends well.

    Until then they have temporary names, and after a failure they are removed.
    """

    def __init__(self) -> None:
        self._pending: list[tuple[str, str]] = []

    @contextlib.contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        path = as_text(path)
        temporary = temporary_name(path)
        self._pending.append((temporary, path))
        with (
            _at(temporary) as (files, name),
            translated_errors(path),
            files.open_for_writing(name, False) as file,
        ):
            yield file
            files.make_durable(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        try:
            while self._pending and failure is None:
                rename(*self._pending[0])
                del self._pending[0]
        finally:
            for temporary, _path in self._pending:
                with contextlib.suppress(errors.OpError):
                    remove(temporary)


def glob(pattern: Path) -> list[str]:
    """The paths that match, sorted. `*`, `?` and `[...]` stay within one name; `\\` escapes."""
    folder, name = split(pattern)
    if not name:
        return glob(folder) if folder != as_text(pattern) else [folder] * exists(folder)
    folders = glob(folder) if _WILDCARD.search(folder) else [folder]
    if not _WILDCARD.search(name):
        return [path for each in folders if exists(path := join(each, name))]
    wanted = re.sub(r"\\(.)", r"[\1]", name.replace("[^", "[!"))
    return [
        join(each or ".", found)
        for each in folders
        if is_folder(each or ".")
        for found in list_folder(each or ".")
        if fnmatch.fnmatchcase(found, wanted)
    ]
