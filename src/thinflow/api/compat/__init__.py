"""`tf.compat`: conversions between text and bytes, and the namespaces `v1` and `v2`."""

from __future__ import annotations

import contextlib
import datetime
import numbers
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from thinflow.api._namespaces import load_namespace
from thinflow.core.shapes import Dimension, TensorShape

__all__ = [
    "as_bytes",
    "as_str",
    "as_str_any",
    "as_text",
    "bytes_or_text_types",
    "complex_types",
    "dimension_at_index",
    "dimension_value",
    "forward_compatibility_horizon",
    "forward_compatible",
    "integral_types",
    "path_to_str",
    "real_types",
]

bytes_or_text_types = bytes, str
integral_types = numbers.Integral, np.integer
real_types = numbers.Real, np.integer, np.floating
complex_types = numbers.Complex, np.number

v2 = sys.modules["thinflow.api"]
_horizons = [datetime.date(2026, 1, 1)]


def __getattr__(name: str) -> Any:
    return load_namespace(__name__, name)


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    """Text encoded, or bytes as they are."""
    if not isinstance(bytes_or_text, str | bytes | bytearray):
        raise TypeError(f"Expected binary or unicode string, got {bytes_or_text!r}")
    is_text = isinstance(bytes_or_text, str)
    return bytes_or_text.encode(encoding) if is_text else bytes(bytes_or_text)  # type: ignore[union-attr, arg-type]


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    """Bytes decoded, or text as it is."""
    if not isinstance(bytes_or_text, str | bytes):
        raise TypeError(f"Expected binary or unicode string, got {bytes_or_text!r}")
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


as_str = as_text


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    """Bytes decoded, and anything else as `str` gives it."""
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    """A path object as text, and anything else as it is."""
    return as_str_any(os.fspath(path)) if isinstance(path, os.PathLike) else path


def dimension_value(dimension: Any) -> Any:
    """The size, or `None`, that a `Dimension` or a number stands for."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    """One axis of a shape, as a `Dimension`."""
    return Dimension(shape[index])


def forward_compatible(year: int, month: int, day: int) -> bool:
    """Whether graphs may use what TensorFlow began to accept on this date."""
    return _horizons[-1] > datetime.date(year, month, day)


@contextlib.contextmanager
def forward_compatibility_horizon(year: int, month: int, day: int) -> Iterator[None]:
    """A scope in which `forward_compatible` compares with this date."""
    _horizons.append(datetime.date(year, month, day))
    try:
        yield
    finally:
        _horizons.pop()
