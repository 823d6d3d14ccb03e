"""`tf.compat.v1.gfile`: the older names of `tf.io.gfile`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from thinflow.api.io import gfile as _gfile
from thinflow.formats.filesystem import Path

GFile = FastGFile = Open = _gfile.GFile


def Copy(oldpath: Path, newpath: Path, overwrite: bool = False) -> None:
    """Copies a file."""
    _gfile.copy(oldpath, newpath, overwrite)


def DeleteRecursively(dirname: Path) -> None:
    """Deletes a folder and all that is in it."""
    _gfile.rmtree(dirname)


def Exists(filename: Path) -> bool:
    """Whether there is a file or a folder at the path."""
    return _gfile.exists(filename)


def Glob(filename: Path | Sequence[Path]) -> list[str]:
    """The paths that match one or more patterns."""
    return _gfile.glob(filename)


def IsDirectory(dirname: Path) -> bool:
    """Whether there is a folder at the path."""
    return _gfile.isdir(dirname)


def ListDirectory(dirname: Path) -> list[str]:
    """The names in a folder."""
    return _gfile.listdir(dirname)


def MakeDirs(dirname: Path) -> None:
    """Makes a folder and those above it."""
    _gfile.makedirs(dirname)


def MkDir(dirname: Path) -> None:
    """Makes a folder in one that exists."""
    _gfile.mkdir(dirname)


def Remove(filename: Path) -> None:
    """Deletes a file."""
    _gfile.remove(filename)


def Rename(oldname: Path, newname: Path, overwrite: bool = False) -> None:
    """Moves a file or a folder."""
    _gfile.rename(oldname, newname, overwrite)


def Stat(filename: Path) -> Any:
    """The length, the time of the last change, and whether it is a folder."""
    return _gfile.stat(filename)


def Walk(top: Path, in_order: bool = True) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder under `top`, with the names of its folders and its files."""
    return _gfile.walk(top, in_order)
