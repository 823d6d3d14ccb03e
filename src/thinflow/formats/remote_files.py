"""File systems behind a scheme (`ram://`, a user's own), through fsspec.

Only fsspec's methods for single files are called, because the others expand patterns.
"""

from __future__ import annotations

import contextlib
import datetime
import errno
import io
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, BinaryIO

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from thinflow.core.errors import AbortedError, UnavailableError
from thinflow.formats.block_cache import open_cached
from thinflow.formats.local_files import Status
from thinflow.formats.remote_errors import client_errors

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Info = dict[str, Any]
"""What fsspec knows of a file, under keys that vary between file systems."""

_TIME_KEYS = ("mtime", "updated", "LastModified", "created")
_TAG_KEYS = ("generation", "ETag", "etag")
# The keys under which file systems report what changes whenever an object does.
_VERSION_KEYS = (*_TAG_KEYS, "VersionId", "Last-Modified", *_TIME_KEYS)
_SPOOL_SIZE = 16 << 20
_ATTEMPTS = 3


@dataclass(frozen=True)
class Reply:
    """The answer to a request for a range, with what the server says of it, if anything."""

    content: bytes
    content_range: str | None = None
    tag: str | None = None
    """The generation or ETag of the object that the bytes are from."""

    def start(self, asked: int) -> int:
        """Where in the object the content starts."""
        stated = re.match(r"bytes[ =](\d+)-", self.content_range or "")
        return int(stated[1]) if stated else asked


class RemoteFiles:
    """The operations of `LocalFiles`, for URLs of one scheme."""

    def __init__(self, connect: Callable[[], AbstractFileSystem]) -> None:
        self._connect = connect

    @contextlib.contextmanager
    def _client(self, path: str) -> Iterator[AbstractFileSystem]:
        """A client is asked for at each use, since that of a parent is dead after `fork`."""
        with client_errors(path):
            yield self._connect()

    def name_of(self, path: str) -> str:
        return path

    def _info(self, path: str) -> Info:
        with self._client(path) as system:
            system.invalidate_cache()
            return system.info(path if path.endswith("://") else path.rstrip("/") or "/")

    def status(self, path: str) -> Status:
        info = self._info(path)
        moment = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
        if isinstance(moment, str):
            moment = datetime.datetime.fromisoformat(moment)
        seconds = moment.timestamp() if isinstance(moment, datetime.datetime) else moment
        return Status(info.get("size") or 0, int(seconds * 1e9), info["type"] == "directory")

    def list_folder(self, path: str) -> list[str]:
        info = self._info(path)
        if info["type"] != "directory":
            raise NotADirectoryError(path)
        with self._client(path) as system:
            found = {name.strip("/") for name in system.ls(path, detail=False)}
        return [posixpath.basename(name) for name in found - {info["name"].strip("/")}]

    def make_folders(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self.status(path).is_directory:
                return
            raise FileExistsError(path)
        self._make_missing_folder(path)

    def _make_missing_folder(self, path: str) -> None:
        with self._client(path) as system:
            system.makedirs(path, exist_ok=True)

    def remove(self, path: str) -> None:
        if self.status(path).is_directory:
            raise IsADirectoryError(path)
        with self._client(path) as system:
            system.rm_file(path)

    def remove_tree(self, path: str) -> None:
        if not self.status(path).is_directory:
            self.remove(path)
            return
        for name in self.list_folder(path):
            with contextlib.suppress(FileNotFoundError):
                self.remove_tree(posixpath.join(path, name))
        self._remove_empty_folder(path)

    def _remove_empty_folder(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._client(path) as system:
            system.rmdir(path)

    def rename(self, source: str, target: str) -> None:
        is_folder = self.status(source).is_directory
        if source.rstrip("/") == target.rstrip("/"):
            return
        if not is_folder:
            self.duplicate(source, target)
            with self._client(source) as system:
                system.rm_file(source)
            return
        if target.startswith(source.rstrip("/") + "/"):
            raise OSError(errno.EINVAL, "A folder cannot be moved into itself")
        self.make_folders(target)
        for name in self.list_folder(source):
            self.rename(posixpath.join(source, name), posixpath.join(target, name))
        self._remove_empty_folder(source)

    def duplicate(self, source: str, target: str) -> None:
        with self._client(source) as system, contextlib.suppress(NotImplementedError):
            system.cp_file(source, target)
            return
        with self.open_for_reading(source) as content:
            self._upload(content, target)

    def _request(self, path: str, info: Info, start: int, end: int) -> Reply:
        with self._client(path) as system:
            return Reply(system.cat_file(path, start=start, end=end))

    def _fetch(self, path: str, info: Info, start: int, end: int) -> tuple[int, bytes]:
        """Bytes that cover the range, after the place where they start."""
        tag = next((str(info[key]) for key in _TAG_KEYS if info.get(key)), None)
        for _ in range(_ATTEMPTS):
            reply = self._request(path, info, start, end)
            is_same = tag is not None and reply.tag == tag
            if not is_same and (reply.tag and tag or _version(self._info(path)) != _version(info)):
                raise AbortedError.of(f"{path} changed while it was being read. Open it again.")
            first, length = reply.start(start), len(reply.content)
            if (first, length) == (start, end - start):
                return start, reply.content
            if (reply.start(0), length) == (0, info["size"]):
                return 0, reply.content  # The server ignores ranges.
        raise UnavailableError.of(
            f"{path}; asked {_ATTEMPTS} times for {end - start} bytes from byte {start}, the "
            f"server sent {length} from byte {first}."
        )

    def open_for_reading(self, path: str) -> BinaryIO:
        info = self._info(path)
        if info["type"] == "directory":
            raise IsADirectoryError(path)
        # An object that is unpacked on its way has no known size, and no ranges.
        if info.get("size") is None or info.get("contentEncoding") == "gzip":
            with self._client(path) as system:
                return io.BytesIO(system.cat_file(path))
        version = _version(info)
        return open_cached(
            # Without a version, nothing shows that cached blocks are still good.
            (path, *version) if any(version[1:]) else None,
            info["size"],
            lambda start, end: self._fetch(path, info, start, end),
        )

    def open_for_writing(self, path: str, append: bool) -> BinaryIO:
        file = _Upload(lambda content: self._upload(content, path))
        if append:
            with contextlib.suppress(FileNotFoundError), self.open_for_reading(path) as old:
                shutil.copyfileobj(old, file)
        file.owner = os.getpid()
        return file  # type: ignore[return-value]

    def _upload(self, content: IO[bytes], path: str) -> None:
        with self._client(path) as system, system.open(path, "wb") as file:
            try:
                shutil.copyfileobj(content, file, _SPOOL_SIZE)
            except BaseException:
                # Closing would store the part that was sent as if it were all.
                if isinstance(file, AbstractBufferedFile):
                    file.closed = True
                    file.discard()
                raise


class RealFiles(RemoteFiles):
    """A file system whose files can be appended to and renamed, and that buffers for itself."""

    def rename(self, source: str, target: str) -> None:
        if not self.status(source).is_directory:
            with self._client(source) as system, contextlib.suppress(NotImplementedError):
                system.mv_file(source, target)
                return
        super().rename(source, target)

    def open_for_reading(self, path: str) -> BinaryIO:
        with self._client(path) as system:
            return system.open(path, "rb")

    def open_for_writing(self, path: str, append: bool) -> BinaryIO:
        with self._client(path) as system:
            return system.open(path, "ab" if append else "wb")


def _version(info: Info) -> tuple[object, ...]:
    return (info["size"], *(info.get(key) for key in _VERSION_KEYS))


class _Upload(io.BufferedIOBase):
    """Gathers what is written, on disk once it is large, since an object is stored whole."""

    def __init__(self, upload: Callable[[IO[bytes]], None]) -> None:
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_SIZE)  # noqa: SIM115
        self._upload = upload
        self._uploaded = -1
        self.owner: int | None = None
        """The process that may upload. There is none until it holds what it appends to."""

    def writable(self) -> bool:
        return True

    def write(self, content: ReadableBuffer) -> int:
        if self.owner is not None:
            self.owner = os.getpid()  # A forked child that only drops the file uploads nothing.
        return self._spool.write(content)

    def tell(self) -> int:
        return self._spool.tell()

    def flush(self) -> None:
        size = self._spool.tell()
        if self.owner == os.getpid() and size != self._uploaded:
            self._spool.seek(0)
            try:
                self._upload(self._spool)
            finally:
                self._spool.seek(size)
            self._uploaded = size

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._spool.close()
