"""Object code on disk. A damaged or read-only cache costs time, never a result."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import random
import tempfile
from pathlib import Path

MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32
# A store looks at the cache's size once in this many times, since that lists the whole folder.
_TRIM_EVERY = 256


def folder() -> Path:
    """`THINFLOW_CACHE_DIR`, or else the user's cache folder."""
    return Path(os.environ.get("THINFLOW_CACHE_DIR") or _user_folder())


@functools.cache
def _user_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("thinflow")


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    """Loading a truncated object would crash, so each file starts with a checksum."""
    try:
        stored = (folder() / f"{key}.o").read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if stored[:_DIGEST_BYTES] == _digest(key, content) else None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder(), suffix=".o", delete=False) as partial:
            partial.write(_digest(key, content) + content)
        os.replace(partial.name, folder() / f"{key}.o")
        if random.SystemRandom().randrange(_TRIM_EVERY) == 0:
            trim(MOST_BYTES)


def trim(most_bytes: int) -> None:
    """Removes the files that were used longest ago, until the rest fit."""
    files = []
    for path in folder().glob("*.o"):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            path.unlink(missing_ok=True)
