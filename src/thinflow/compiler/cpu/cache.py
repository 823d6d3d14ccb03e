"""Object code on disk. A damaged or read-only cache costs time, never a result."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import os
import random
import stat
import tempfile
from pathlib import Path

MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32
# A store looks at the cache's size once in this many times, since that lists the whole folder.
_TRIM_EVERY = 256


def folder() -> Path | None:
    """`THINFLOW_CACHE_DIR`, or else the user's cache folder. An account without a home has none."""
    named = os.environ.get("THINFLOW_CACHE_DIR") or _user_folder()
    return Path(named) if named else None


@functools.cache
def _user_folder() -> str | None:
    import platformdirs

    # Without a home, some versions raise and others leave the tilde in.
    with contextlib.suppress(KeyError, RuntimeError):
        if os.path.isabs(path := platformdirs.user_cache_dir("thinflow")):
            return path
    return None


def usable_folder() -> Path:
    """The folder, made if need be. It is an `OSError` if a stranger could put code there."""
    path = folder()
    if path is None:
        raise FileNotFoundError(errno.ENOENT, "this account has no home folder")
    if not path.is_dir():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.name != "posix":
        return path
    found = path.stat()
    if found.st_mode & stat.S_IWOTH or found.st_uid not in (0, os.geteuid()):
        raise PermissionError(errno.EACCES, "other users may write to it")
    return path


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    """Loading a truncated object would crash, so each file starts with a checksum."""
    try:
        stored = (usable_folder() / f"{key}.o").read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if stored[:_DIGEST_BYTES] == _digest(key, content) else None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        place = usable_folder()
        with tempfile.NamedTemporaryFile(dir=place, suffix=".o", delete=False) as partial:
            partial.write(_digest(key, content) + content)
        os.replace(partial.name, place / f"{key}.o")
        if random.SystemRandom().randrange(_TRIM_EVERY) == 0:
            trim(MOST_BYTES)


def trim(most_bytes: int) -> None:
    """Removes the files that were used longest ago, until the rest fit."""
    files = []
    for path in usable_folder().glob("*.o"):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            path.unlink(missing_ok=True)
