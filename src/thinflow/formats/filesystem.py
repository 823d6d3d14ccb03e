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
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO, Self

from thinflow.core import errors
from thinflow.formats import local_files
from thinflow.formats.local_files import LocalFiles, Status

if TYPE_CHECKING:
    from thinflow.formats.remote_files import RemoteFiles

Path = str | bytes | os.PathLike

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_WILDCARD = re.compile(r"[*?[]")
_LOCAL = LocalFiles()
_PIECE_SIZE = 1 << 20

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
    files: LocalFiles | RemoteFiles = _LOCAL
    with translated_errors(text):
        if scheme:
            from thinflow.formats.schemes import files_of

            files = files_of(scheme)
        yield files, files.name_of(text)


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


def is_same_file(first: Path, second: Path) -> bool:
    """Whether two paths lead to one name, whatever links lie on the way."""
    return _through_links(first) == _through_links(second)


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
        files.rename(name, files.name_of(as_text(target)))


def copy(source: Path, target: Path) -> None:
    """Copies one file, between any two file systems. A failure leaves `target` as it was."""
    origin, old = local_path(source), local_path(target)
    with translated_errors(as_text(target)):
        if old and os.path.exists(old) and not os.access(old, os.W_OK):
            raise PermissionError
    with open_for_reading(source) as content, Replacement() as new:
        # A new copy of a private file is private too.
        mode = os.fstat(content.fileno()).st_mode & 0o777 if origin else 0o666
        with new.open(target, mode) as file:
            shutil.copyfileobj(content, file, _PIECE_SIZE)


def open_for_reading(path: Path) -> BinaryIO:
    """A buffered file that can seek."""
    with _at(path) as (files, name):
        return files.open_for_reading(name)


def open_for_writing(path: Path, append: bool = False) -> BinaryIO:
    """A buffered file. A remote one is uploaded whenever it is flushed or closed."""
    with _at(path) as (files, name):
        return files.open_for_writing(name, append)


def read_bytes(path: Path) -> bytes:
    if (local := local_path(path)) is not None:  # A pipeline reads thousands of files a second.
        try:
            with open(local, "rb", buffering=0) as raw:
                return raw.read()
        except OSError as error:
            raise translated(error, as_text(path)) from None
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


def _hidden_stem(path: Path) -> str:
    """The start of the names of the temporary files for `path`, which no other path shares."""
    folder, name = split(path)
    return join(folder, f".{name[:48]}.{zlib.crc32(os.fsencode(name)):08x}")


def temporary_name(path: Path) -> str:
    """A fresh name beside `path`, hidden so that patterns for `path` do not match it."""
    return f"{_hidden_stem(path)}{os.urandom(6).hex()}.tmp"


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[bool]:
    """Waits for other local saves to `path`. Yields whether one was killed, and left files."""
    lock = local_path(f"{_hidden_stem(path)}.lock")
    with contextlib.ExitStack() as stack:
        with translated_errors(as_text(path)):
            was_killed = lock is not None and stack.enter_context(local_files.locked(lock))
        yield was_killed


def remove_leftovers(paths: Iterable[str]) -> None:
    """Removes the temporary files that killed writers of these local paths left."""
    stems = {_hidden_stem(_through_links(path)) for path in paths}
    for folder in filter(is_folder, {split(stem)[0] for stem in stems}):
        for name in list_folder(folder):
            if name.endswith(".tmp") and join(folder, name[: -len(".tmp") - 12]) in stems:
                remove_tree(join(folder, name))


def _through_links(path: Path) -> str:
    local = local_path(path)
    return as_text(path) if local is None else os.path.realpath(local)


class Replacement:
    """Files that take their names, in the order they were added, once the `with` block ends well.

    Until then they have temporary names, and after a failure they are removed. A local file that
    is replaced keeps its permissions, and a link to it stays a link.
    """

    def __init__(self) -> None:
        self._pending: dict[str, str] = {}
        """The temporary name of each file, by the name that it is to have."""

    def _draft(self, path: Path) -> tuple[str, str]:
        target = _through_links(path)
        self._pending[target] = temporary_name(target)
        return self._pending[target], target

    def draft_of(self, path: Path) -> str:
        """Where the new content of `path` is until the block ends."""
        return self._pending[_through_links(path)]

    @contextlib.contextmanager
    def open(self, path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
        """Adds a file to be written. `mode` is for a local file that does not exist yet."""
        local = local_path(path)
        with translated_errors(as_text(path)):
            if local is None:
                with open_for_writing(self._draft(path)[0]) as file:
                    yield file
            elif local_files.can_be_renamed_over(local):
                with local_files.create_like(*self._draft(path), mode) as file:
                    yield file
                    local_files.make_durable(file)
            else:
                with open_for_writing(path) as file:
                    yield file

    def add_copy(self, source: str, path: str) -> None:
        """Adds a file with the content of `source`, which nobody may write to afterwards."""
        if scheme_of(source) != scheme_of(path):
            with open_for_reading(source) as content, self.open(path) as file:
                shutil.copyfileobj(content, file, _PIECE_SIZE)
            return
        temporary, target = self._draft(path)
        with _at(source) as (files, name):
            files.duplicate(name, files.name_of(temporary))
        if not scheme_of(target):
            local_files.copy_permissions(target, temporary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        try:
            for target, temporary in list(self._pending.items()) if failure is None else ():
                with translated_errors(target):
                    (rename if scheme_of(target) else local_files.rename_over)(temporary, target)
                del self._pending[target]
        finally:
            for temporary in self._pending.values():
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
