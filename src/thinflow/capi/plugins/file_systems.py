"""Loads file systems through `TF_InitPlugin`, and presents each as a class of fsspec."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import io
import os
import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import fsspec

from thinflow.capi import native_side as c
from thinflow.capi.native_side import ffi
from thinflow.capi.plugins.structs import Struct, check_version, checked, entry_point
from thinflow.core import errors
from thinflow.runtime.plugins import registry

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_BUFFER_SIZE = 256 << 10
# Each table of functions, with those that it must have, and those of the first that need it.
_TABLES = {
    "filesystem_ops": (("init", "cleanup"), ()),
    "random_access_file_ops": (("cleanup",), ("new_random_access_file",)),
    "writable_file_ops": (("cleanup",), ("new_writable_file", "new_appendable_file")),
    "read_only_memory_region_ops": (
        ("cleanup", "data", "length"),
        ("new_read_only_memory_region_from_file",),
    ),
}


def _call(table: Struct, name: str, subject: Struct, *arguments: object) -> Any:
    if not getattr(table, name):
        raise errors.UnimplementedError.of(f"The file system's plug-in has no {name!r}.")
    with c.checked_status() as status:
        return getattr(table, name)(subject, *arguments, status)


class _Reader(io.RawIOBase):
    def __init__(self, system: _PluginFileSystem, path: str, file: Struct) -> None:
        self._system, self._path, self._file = system, path, file
        self._table, self._position = system.tables["random_access_file_ops"], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._system.size(self._path) if whence == os.SEEK_END else self._position
        if offset < 0:
            raise OSError(errno.EINVAL, "A position cannot be negative")
        self._position = offset
        return offset

    def readinto(self, buffer: WriteableBuffer) -> int:
        if not self._table.read:
            raise errors.UnimplementedError.of("The file system's plug-in has no 'read'.")
        count = 0
        # The end of the file is an error, which comes with the bytes before it.
        with (
            ffi.from_buffer(buffer) as space,
            contextlib.suppress(errors.OutOfRangeError),
            c.checked_status() as status,
        ):
            count = max(self._table.read(self._file, self._position, len(space), space, status), 0)
        self._position += count
        return count

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._table.cleanup(self._file)


class _Writer(io.BufferedIOBase):
    def __init__(self, table: Struct, file: Struct) -> None:
        self._table, self._file = table, file

    def writable(self) -> bool:
        return True

    def write(self, content: ReadableBuffer) -> int:
        if self.closed:
            raise ValueError("The file is closed.")
        with ffi.from_buffer(content) as data:
            _call(self._table, "append", self._file, data, size := len(data))
        return size

    def tell(self) -> int:
        return _call(self._table, "tell", self._file)

    def flush(self) -> None:
        if self._table.flush and not self.closed:
            _call(self._table, "flush", self._file)

    def close(self) -> None:
        if not self.closed:
            try:
                super().close()
                if self._table.close:
                    _call(self._table, "close", self._file)
            finally:
                self._table.cleanup(self._file)


class _PluginFileSystem(fsspec.AbstractFileSystem):
    """The base of the class for each scheme. Its paths are whole URLs."""

    interface_version = registry.INTERFACE_VERSION
    has_real_files = True
    tables: ClassVar[dict[str, Struct]]
    state: ClassVar[Struct]
    """The `TF_Filesystem`."""
    free: ClassVar[Any]

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def _has(self, name: str) -> bool:
        return bool(getattr(self.tables["filesystem_ops"], name))

    def _name(self, url: str) -> bytes:
        """By default a plug-in is given only the path, without the scheme and the host."""
        if not self._has("translate_name"):
            path = url.partition("://")[2].partition("/")[2]
            return os.fsencode(posixpath.normpath("/" + path.lstrip("/")))
        return self._taken(
            self.tables["filesystem_ops"].translate_name(self.state, os.fsencode(url))
        )

    def _taken(self, text: Struct) -> bytes:
        try:
            return ffi.string(text)
        finally:
            self.free(text)

    def _do(self, name: str, url: str, *arguments: object) -> Any:
        try:
            return _call(
                self.tables["filesystem_ops"], name, self.state, self._name(url), *arguments
            )
        except errors.NotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, error.message) from None

    def info(self, path: str, **_: object) -> dict[str, object]:
        found = ffi.new("TF_FileStatistics*")
        if self._has("stat") or not self._has("path_exists"):
            self._do("stat", path, found)
        else:
            self._do("path_exists", path)
            with contextlib.suppress(errors.FailedPreconditionError, errors.UnimplementedError):
                found.is_directory = self._do("is_directory", path)
            if not found.is_directory and self._has("get_file_size"):
                found.length = self._do("get_file_size", path)
        kind = "directory" if found.is_directory else "file"
        return {"name": path, "type": kind, "size": found.length, "mtime": found.mtime_nsec / 1e9}

    def ls(self, path: str, detail: bool = True, **_: object) -> list[Any]:
        entries = ffi.new("char***")
        count = self._do("get_children", path, entries)
        names = [os.fsdecode(self._taken(entries[0][number])) for number in range(count)]
        self.free(entries[0])
        paths = [posixpath.join(path, name) for name in names]
        return list(map(self.info, paths)) if detail else paths

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if self._has("recursively_create_dir"):
            self._do("recursively_create_dir", path)
            return
        for folder in _folders_down_to(path):
            with contextlib.suppress(*[errors.AlreadyExistsError] * (exist_ok or folder != path)):
                self._do("create_dir", folder)

    def rmdir(self, path: str) -> None:
        self._do("delete_dir", path)

    def rm_file(self, path: str) -> None:
        self._do("delete_file", path)

    def cp_file(self, path1: str, path2: str, **_: object) -> None:
        if not self._has("copy_file"):
            raise NotImplementedError
        self._do("copy_file", path1, self._name(path2))

    def mv_file(self, path1: str, path2: str) -> None:
        if not self._has("rename_file"):
            raise NotImplementedError
        self._do("rename_file", path1, self._name(path2))

    def _open(self, path: str, mode: str = "rb", **_: object) -> io.BufferedIOBase:
        if mode == "rb":
            self._do("new_random_access_file", path, file := ffi.new("TF_RandomAccessFile*"))
            return io.BufferedReader(_Reader(self, path, file), _BUFFER_SIZE)
        start = "new_appendable_file" if mode == "ab" else "new_writable_file"
        self._do(start, path, file := ffi.new("TF_WritableFile*"))
        return _Writer(self.tables["writable_file_ops"], file)


def _folders_down_to(url: str) -> Iterator[str]:
    names = url.rstrip("/").split("/")  # The first three are the scheme, nothing and the host.
    return ("/".join(names[:count]) for count in range(4, len(names) + 1))


def _tables(described: Struct, path: str) -> dict[str, Struct]:
    tables: dict[str, Struct] = {}
    for name, (required, users) in _TABLES.items():
        if table := getattr(described, name):
            check_version(path, f"{name}_abi", getattr(described, f"{name}_abi"))
            tables[name] = checked(table, path, required, getattr(described, f"{name}_size"))
        elif not users or any(getattr(tables["filesystem_ops"], each) for each in users):
            raise errors.FailedPreconditionError.of(f"A file system of {path} has no {name!r}.")
    return tables


def _register(described: Struct, path: str, free: Struct) -> None:
    if not described.scheme:
        raise errors.FailedPreconditionError.of(f"A file system of {path} has no 'scheme'.")
    tables, state = _tables(described, path), ffi.new("TF_Filesystem*")
    _call(tables["filesystem_ops"], "init", state)
    members = {"protocol": c.text_of(described.scheme), "tables": tables, "state": state}
    kind = type(path, (_PluginFileSystem,), members | {"free": staticmethod(free)})
    try:
        registry.register_file_system(kind, may_shadow=True)
    except errors.OpError:
        tables["filesystem_ops"].cleanup(state)
        raise


def load(library: ctypes.CDLL, path: str) -> None:
    """Registers each of the library's schemes that is in order, and raises if any is not."""
    info = ffi.new("TF_FilesystemPluginInfo*")
    entry_point(library, "TF_InitPlugin", "void(*)(void*)")(info)
    checked(info, path, ("plugin_memory_allocate", "plugin_memory_free"), ffi.sizeof(info[0]))
    free, failures = info.plugin_memory_free, []
    for number in range(info.num_schemes):
        described = info.ops[number]
        try:
            _register(described, path, free)
        except errors.OpError as error:
            failures.append(error)
        for name in ("scheme", *_TABLES):
            free(getattr(described, name))
    free(info.ops)
    if failures:
        raise failures[0]
