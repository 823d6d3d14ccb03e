"""File systems behind a scheme (`ram://`, `gs://`, `s3://`, a user's own), through fsspec.

Only fsspec's methods for single files are called, because the others expand patterns.
"""

from __future__ import annotations

import contextlib
import datetime
import errno
import functools
import io
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from thinflow.core.errors import AbortedError, OpError, UnimplementedError
from thinflow.core.upward import upward
from thinflow.formats.block_cache import open_cached
from thinflow.formats.local_files import Status

# The keys under which file systems report what changes whenever an object does.
_VERSION_KEYS = ("generation", "ETag", "etag", "VersionId", "mtime", "updated", "LastModified")
_TIME_KEYS = ("mtime", "updated", "LastModified", "created")
_SPOOL_SIZE = 16 << 20


@functools.cache
def _ram() -> Any:
    from fsspec.implementations.memory import MemoryFileSystem

    class RamFileSystem(MemoryFileSystem):
        store: dict = {}
        pseudo_dirs = [""]

        @classmethod
        def _strip_protocol(cls, path: str) -> str:
            return super()._strip_protocol(path.removeprefix("ram://"))

    return RamFileSystem()


def registered_schemes() -> list[str]:
    """The schemes that a path may have; some need a library that fsspec will name."""
    import fsspec

    upward.plugins.load_plugins("file_systems")
    return sorted({"", "ram", *fsspec.available_protocols(), *fsspec.registry})


def _connect(scheme: str) -> Any:
    import fsspec

    if scheme == "ram":
        return _ram()
    if scheme not in registered_schemes():
        raise UnimplementedError.of(
            f"File system scheme '{scheme}' not implemented. "
            "Register one with fsspec.register_implementation."
        )
    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "default") if scheme in ("gs", "gcs") else ""
    try:
        if emulator in ("", "default"):
            return fsspec.filesystem(scheme)
        # An emulator takes no credentials, and looking for some would contact real hosts. Nor does
        # it speak gRPC, which the class that gcsfs registers also uses.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # It would ask a cloud's metadata server.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem(token="anon")
    except ImportError as error:
        raise UnimplementedError.of(f"{scheme}:// paths need another library: {error}") from None


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each client library has error classes of its own."""
    try:
        yield
    except (OSError, OpError):
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


class RemoteFiles:
    """The operations of `LocalFiles`, for URLs of one scheme."""

    def __init__(self, scheme: str) -> None:
        self._system = _connect(scheme)

    @_as_os_errors()
    def _info(self, url: str) -> dict[str, Any]:
        self._system.invalidate_cache()
        return self._system.info(url.rstrip("/") if url.partition("://")[2] else url)

    def status(self, path: str) -> Status:
        info = self._info(path)
        moment = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
        if isinstance(moment, str):
            moment = datetime.datetime.fromisoformat(moment)
        seconds = moment.timestamp() if isinstance(moment, datetime.datetime) else moment
        return Status(info.get("size") or 0, int(seconds * 1e9), info["type"] == "directory")

    @_as_os_errors()
    def list_folder(self, path: str) -> list[str]:
        if not self.status(path).is_directory:
            raise NotADirectoryError(path)
        own = self._system._strip_protocol(path).strip("/")
        found = {name.strip("/") for name in self._system.ls(path, detail=False)}
        return [posixpath.basename(name) for name in found - {own}]

    @_as_os_errors()
    def make_folders(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self.status(path).is_directory:
                return
            raise FileExistsError(path)
        self._system.makedirs(path, exist_ok=True)
        if not self._system.isdir(path) and self._keeps_markers:
            self._system.pipe_file(path.rstrip("/") + "/", b"")

    @property
    def _keeps_markers(self) -> bool:
        """An object store has no folders; an empty object named `folder/` stands for one."""
        return self._system._strip_protocol("bucket/folder/").endswith("/")

    @_as_os_errors()
    def remove(self, path: str) -> None:
        if self.status(path).is_directory:
            raise IsADirectoryError(path)
        self._system.rm_file(path)

    @_as_os_errors()
    def remove_tree(self, path: str) -> None:
        if not self.status(path).is_directory:
            self._system.rm_file(path)
            return
        for name in self.list_folder(path):
            self.remove_tree(posixpath.join(path, name))
        with contextlib.suppress(FileNotFoundError):
            self.status(path)
            if self._keeps_markers:
                self._system.rm_file(path.rstrip("/") + "/")
            else:
                self._system.rmdir(path)

    @_as_os_errors()
    def rename(self, source: str, target: str) -> None:
        is_folder = self.status(source).is_directory
        if source.rstrip("/") == target.rstrip("/"):
            return
        if is_folder:
            if target.startswith(source.rstrip("/") + "/"):
                raise OSError(errno.EINVAL, "A folder cannot be moved into itself")
            self.make_folders(target)
            for name in self.list_folder(source):
                self.rename(posixpath.join(source, name), posixpath.join(target, name))
        else:
            try:
                self._system.cp_file(source, target)
            except NotImplementedError:
                with self.open_for_reading(source) as content:
                    self._upload(content, target)
        with contextlib.suppress(FileNotFoundError):
            self.remove_tree(source)

    def open_for_reading(self, path: str) -> BinaryIO:
        info = self._info(path)
        if info["type"] == "directory":
            raise IsADirectoryError(path)
        version = _version(info)

        @_as_os_errors()
        def fetch(start: int, end: int) -> bytes:
            content = self._system.cat_file(path, start=start, end=min(end, info["size"]))
            if _version(self._info(path)) != version:
                raise AbortedError.of(f"{path} changed while it was being read. Open it again.")
            return content

        # Without a version, nothing shows that cached blocks are still good.
        return open_cached((path, *version) if any(version[1:]) else None, info["size"], fetch)

    def open_for_writing(self, path: str, append: bool) -> BinaryIO:
        file = _Upload(lambda content: self._upload(content, path))
        if append:
            with contextlib.suppress(FileNotFoundError), self.open_for_reading(path) as old:
                shutil.copyfileobj(old, file)
        file.is_complete = True
        return file  # type: ignore[return-value]

    def make_durable(self, file: BinaryIO) -> None:
        file.flush()

    @_as_os_errors()
    def _upload(self, content: Any, path: str) -> None:
        with self._system.open(path, "wb") as file:
            shutil.copyfileobj(content, file, _SPOOL_SIZE)


def _version(info: dict[str, Any]) -> tuple[Any, ...]:
    return (info["size"], *(info.get(key) for key in _VERSION_KEYS))


class _Upload(io.BufferedIOBase):
    """Gathers what is written, on disk once it is large, since an object is stored whole."""

    def __init__(self, upload: Any) -> None:
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_SIZE)  # noqa: SIM115
        self._upload = upload
        self._uploaded = -1
        self.is_complete = False
        """False until it holds the object that it appends to, which it must not replace before."""

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        return self._spool.write(content)

    def tell(self) -> int:
        return self._spool.tell()

    def flush(self) -> None:
        size = self._spool.tell()
        if self.is_complete and size != self._uploaded:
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
