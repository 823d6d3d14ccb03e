"""Gives tensors NumPy's methods, promotion and indexing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from thinflow.api.experimental.numpy import _arrays, _elementwise, _layout, _reductions
from thinflow.core.tensor import Operand, Tensor

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_NUMBERS = (bool, int, float, complex, list, tuple, np.ndarray, np.generic, Operand)


def _promoting(plain: Any) -> Any:
    def method(self: Any, other: Any, name: str | None = None) -> Any:
        numeric = isinstance(other, _NUMBERS) and not self.dtype.numpy.hasobject
        return plain(*(_arrays.promoted(self, other) if numeric else (self, other)))

    return method


def _spread(function: Any) -> Any:
    """A method that takes one sequence, or its items as arguments."""

    def method(self: Any, *items: Any, **keywords: object) -> Any:
        return function(self, items[0] if len(items) == 1 else items or None, **keywords)

    return method


@functools.cache
def _install() -> None:
    for name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_COMPARISONS):
        setattr(Operand, f"__{name}__", _promoting(getattr(Operand, f"__{name}__")))
    plain: Any = Tensor.__getitem__
    members = {
        "T": property(_layout.transpose),
        "size": property(_layout.size),
        "data": property(lambda self: self.numpy().data),
        "astype": _arrays.asarray,
        "clip": _elementwise.clip,
        "flatten": _layout.flatten,
        "max": _reductions.max,
        "mean": _reductions.mean,
        "min": _reductions.min,
        "ravel": _layout.ravel,
        "reshape": _spread(_layout.reshape),
        "tolist": lambda self: np.asarray(self).tolist(),
        "transpose": _spread(_layout.transpose),
        "__getitem__": lambda self, key: _layout.index(self, key, plain),
        "__pos__": _elementwise.positive,
        "__round__": _elementwise.around,
    }
    for name, member in members.items():
        setattr(Tensor, name, member)


def experimental_enable_numpy_behavior(
    prefer_float32: bool = False, dtype_conversion_mode: str = "legacy"
) -> None:
    """From now on tensors promote and index as NumPy's arrays do, and have their methods."""
    if dtype_conversion_mode != "legacy":
        raise ValueError(
            f"dtype_conversion_mode={dtype_conversion_mode!r} is not supported; only 'legacy' is."
        )
    _arrays.Defaults.float = np.float32 if prefer_float32 else np.float64
    _install()
