"""Finds the file system behind the scheme of a URL."""

from __future__ import annotations

import functools
import os

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

from thinflow.core.errors import UnimplementedError
from thinflow.core.upward import upward
from thinflow.formats.remote_files import RealFiles, RemoteFiles

# A forked child keeps its parent's clients, since dropping one closes connections that both share.
_CLIENTS: dict[int, fsspec.AbstractFileSystem] = {}
plugged: dict[str, type[fsspec.AbstractFileSystem]] = {}
"""The file systems of plug-ins, by scheme. They come before those of fsspec."""


class _Ram(MemoryFileSystem):
    store: dict = {}
    pseudo_dirs = [""]


class _RamFiles(RemoteFiles):
    def name_of(self, path: str) -> str:
        return "/" + path.removeprefix("ram://").lstrip("/")


def registered_schemes() -> list[str]:
    """The schemes that a path may have; some need a library that fsspec will name."""
    upward.plugins.load_plugins("file_systems")
    return sorted({"", "ram", *fsspec.available_protocols(), *fsspec.registry})


def files_of(scheme: str) -> RemoteFiles:
    """The operations on URLs that start with `scheme://`."""
    if scheme == "ram":
        return _RamFiles(_Ram)
    kind, options = _client_class(scheme)
    if not kind.async_impl:
        return (RealFiles if getattr(kind, "has_real_files", False) else RemoteFiles)(kind)
    from thinflow.formats import object_stores

    libraries = {each.__module__.partition(".")[0] for each in kind.__mro__}
    if "s3fs" in libraries:
        files: type[RemoteFiles] = object_stores.S3Files
    elif "gcsfs" in libraries:
        files = object_stores.CloudStorageFiles
    elif scheme in ("http", "https"):
        files = object_stores.WebFiles
    else:
        files = object_stores.BucketFiles if libraries & {"adlfs", "ossfs"} else RemoteFiles
    return files(functools.partial(_connect, kind, options))


def _client_class(scheme: str) -> tuple[type[fsspec.AbstractFileSystem], dict[str, str]]:
    if scheme not in registered_schemes():
        raise UnimplementedError.of(
            f"File system scheme '{scheme}' not implemented. "
            "Register one with fsspec.register_implementation."
        )
    if scheme in plugged:
        return plugged[scheme], {}
    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "default") if scheme in ("gs", "gcs") else ""
    try:
        if emulator in ("", "default"):
            return fsspec.get_filesystem_class(scheme), {}
        # An emulator takes no credentials, and looking for some would contact real hosts. Nor does
        # it speak gRPC, which the class that gcsfs registers also uses.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # It would ask a cloud's metadata server.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem, {"token": "anon"}
    except ImportError as error:
        raise UnimplementedError.of(f"{scheme}:// paths need another library: {error}") from None


def _connect(
    kind: type[fsspec.AbstractFileSystem], options: dict[str, str]
) -> fsspec.AbstractFileSystem:
    # A remembered listing would hide an object that was written after it was taken.
    client = kind(use_listings_cache=False, **options)
    return _CLIENTS.setdefault(id(client), client) if kind.cachable else client
