"""Finds C plug-ins where TensorFlow looks for them. This runs at import, and loads nothing."""

from __future__ import annotations

import functools
import os
import sys


def libraries_at(path: str) -> list[str]:
    """The shared libraries in a folder, or else the path itself."""
    if not os.path.isdir(path):
        return [path]
    names = [name for name in sorted(os.listdir(path)) if ".so." in f"{name}."]
    return [os.path.join(path, name) for name in names]


@functools.cache
def installed_libraries() -> list[str]:
    """Those in the `tensorflow-plugins` folders, and at `TF_PLUGGABLE_DEVICE_LIBRARY_PATH`."""
    sites = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    places = [os.path.join(each, "tensorflow-plugins") for each in dict.fromkeys(sites)]
    named = os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH")
    places = [*filter(os.path.isdir, places), *filter(None, [named])]
    return [path for place in places for path in libraries_at(os.path.abspath(place))]
