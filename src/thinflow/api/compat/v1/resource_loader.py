"""`tf.compat.v1.resource_loader`: data files that lie beside a program's source."""

from __future__ import annotations

import os
import sys
from pathlib import Path

__all__ = ["get_data_files_path", "get_path_to_datafile", "get_root_dir_with_all_resources"]
__all__ += ["load_resource", "readahead_file_path"]


def _callers_folder() -> str:
    return os.path.dirname(sys._getframe(2).f_code.co_filename)


def get_data_files_path() -> str:
    """The folder of the file that calls it."""
    return _callers_folder()


def get_root_dir_with_all_resources() -> str:
    """The nearest Bazel `.runfiles` folder above the file that calls it, or that file's folder."""
    folder = _callers_folder()
    above = (Path(folder), *Path(folder).parents)
    return next((str(each) for each in above if each.name.endswith(".runfiles")), folder)


def get_path_to_datafile(path: str) -> str:
    """A path that is relative to the file that calls it."""
    return os.path.join(_callers_folder(), path)


def load_resource(path: str) -> bytes:
    """The content of a file whose path is relative to the file that calls it."""
    return Path(_callers_folder(), path).read_bytes()


def readahead_file_path(path: str, readahead: str = "128M") -> str:
    """`path`. Files are always read through a buffer."""
    return path
