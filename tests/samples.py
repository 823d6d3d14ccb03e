"""Seeded arrays for tests. Their values do not depend on which other tests exist or run."""

import collections
import contextlib
import linecache
import os
import sys
import zlib

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np

_draws = collections.Counter()
_by_line = True


@contextlib.contextmanager
def fresh_draws():
    """A scope in which the same calls give the same arrays, wherever they are written."""
    global _draws, _by_line
    before = _draws, _by_line
    _draws, _by_line = collections.Counter(), False
    try:
        yield
    finally:
        _draws, _by_line = before


def _generator(*request):
    """Equal requests differ from each other, but adding a row to a table changes no other row."""
    if _by_line:
        caller = sys._getframe(2)
        path = caller.f_code.co_filename
        request += (os.path.basename(path), linecache.getline(path, caller.f_lineno).strip())
    _draws[request] += 1
    return np.random.default_rng([zlib.crc32(repr(request).encode()), _draws[request]])


def _numpy_dtype(dtype):
    return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))


def floats(*shape, dtype="float32", low=-2.0, high=2.0):
    """Uniform values in [low, high). A complex dtype gets an imaginary part too."""
    dtype = _numpy_dtype(dtype)
    real, imaginary = _generator("floats", shape, low, high).uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def ints(*shape, dtype="int32", low=0, high=10):
    """Uniform integers in [low, high)."""
    values = _generator("ints", shape, low, high).integers(low, high, shape)
    return np.asarray(values).astype(_numpy_dtype(dtype))


def bools(*shape):
    """True and false, evenly."""
    return np.asarray(_generator("bools", shape).random(shape) < 0.5)
