"""The file system of this machine. Failures are `OSError`s, which `filesystem` translates."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

_BUFFER_SIZE = 64 << 10


@dataclass(frozen=True)
class Status:
    """What is known of a file or folder, under the names of TensorFlow's `FileStatistics`."""

    length: int
    mtime_nsec: int
    is_directory: bool


class LocalFiles:
    """The operations that `filesystem` needs of every file system."""

    def name_of(self, path: str) -> str:
        """The path as the other methods take it."""
        return path.removeprefix("file://")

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

    def duplicate(self, source: str, target: str) -> None:
        """Gives a new name the content of a file that will not be written again."""
        try:
            os.link(os.path.realpath(source), target)
        except OSError:  # Hard links stay within a file system, and not every one has them.
            with open(source, "rb") as content, create_like(target, source) as file:
                shutil.copyfileobj(content, file)
                make_durable(file)
            shutil.copystat(source, target)

    def open_for_reading(self, path: str) -> BinaryIO:
        return open(path, "rb", _BUFFER_SIZE)

    def open_for_writing(self, path: str, append: bool) -> BinaryIO:
        return open(path, "ab" if append else "wb", _BUFFER_SIZE)


def create_like(path: str, model: str, mode: int = 0o666) -> BinaryIO:
    """Opens a new file with the permissions of `model`, or with `mode` if that does not exist."""
    mode = 0o600 if os.path.exists(model) else mode
    opener = functools.partial(os.open, mode=mode)
    file = open(path, "xb", _BUFFER_SIZE, opener=opener)  # noqa: SIM115
    copy_permissions(model, path)
    return file


def copy_permissions(model: str, path: str) -> None:
    """Gives a file the owner, group and mode of `model`, as far as this user may set them."""
    with contextlib.suppress(OSError):
        wanted, found = os.stat(model), os.stat(path)
        for owner, group in ((found.st_uid, wanted.st_gid), (wanted.st_uid, wanted.st_gid)):
            if (owner, group) != (found.st_uid, found.st_gid):
                with contextlib.suppress(OSError):
                    os.chown(path, owner, group)
        os.chmod(path, wanted.st_mode & 0o777)


def make_durable(file: BinaryIO) -> None:
    """Waits for the disk, so that a rename never puts an unwritten file in place."""
    file.flush()
    os.fsync(file.fileno())


def can_be_renamed_over(path: str) -> bool:
    """False for a device or a pipe, and for a file in a folder that cannot be written."""
    if not os.path.exists(path):
        return True
    return os.path.isfile(path) and os.access(os.path.dirname(os.path.realpath(path)), os.W_OK)


def rename_over(source: str, target: str) -> None:
    """`os.replace`, which also serves a file that is mounted by itself, as in a container."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        shutil.copyfile(source, target)
    # A rename does nothing when both names are links to one file.
    with contextlib.suppress(FileNotFoundError):
        os.remove(source)


@contextlib.contextmanager
def locked(path: str) -> Iterator[bool]:
    """Holds a lock that is a file at `path`. Yields whether its last holder was killed."""
    descriptor = _acquire(path)
    if descriptor is None:
        yield False
        return
    import fcntl

    try:
        was_abandoned = os.fstat(descriptor).st_size > 0
        os.ftruncate(descriptor, 1)
        yield was_abandoned
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may still have it open.
        os.close(descriptor)


def _acquire(path: str) -> int | None:
    """A descriptor of the locked file, or `None` where the file system has no locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    while True:
        with contextlib.ExitStack() as unless_kept:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            except PermissionError:  # It is another user's.
                return None
            unless_kept.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)
                return None
            # The holder before us removes the file, and then this lock guards nothing.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    unless_kept.pop_all()
                    return descriptor
