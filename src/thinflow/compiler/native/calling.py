"""Calls a native function from Python, compiling it for each new combination of dtypes."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.compiler.cpu.emitter import Emitter, Module, Reg, Variable
from thinflow.compiler.native.views import BYTE, FAULT, View, as_number

_FAULTED = -(2**63)
# With less data than this a call takes microseconds, and winning the GIL back can take far longer.
_BYTES_WORTH_RELEASING = 1 << 15
_HEAD = object.__basicsize__
_SCALARS = {int: ("i64", ctypes.c_int64), float: ("double", ctypes.c_double)}

Argument = np.ndarray | np.generic | bytes | int | float
Kind = np.dtype | type


class native:
    """A function that is compiled at its first call. The package describes its language.

    An array that is not contiguous is passed as a copy, so results need contiguous arrays.
    """

    def __init__(self, source: Callable[..., int | None], needs_gil: bool = False) -> None:
        self.source, self.needs_gil = source, needs_gil
        self._compiled: dict[tuple[Kind, ...], _Compiled] = {}
        functools.update_wrapper(self, source)

    def __call__(self, *arguments: Any) -> int:
        passed: list[Argument] = []
        kinds: list[Kind] = []
        size = 0
        for argument in arguments:
            if type(argument) is bytes:
                argument = np.frombuffer(argument, BYTE)
            if isinstance(argument, np.ndarray):
                passed.append(np.ascontiguousarray(argument))
                kinds.append(argument.dtype)
                size += argument.nbytes
            else:
                passed.append(argument)
                kinds.append(float if isinstance(argument, float | np.floating) else int)
        compiled = self._compiled.get(key := tuple(kinds))
        if compiled is None:
            compiled = self._compiled.setdefault(key, _Compiled(self.source, key))
        holds = self.needs_gil or size < _BYTES_WORTH_RELEASING
        result = (compiled.holding if holds else compiled.releasing)(*passed)
        if result == _FAULTED:
            raise IndexError(f"An index or a divisor was out of range in {self.source.__name__}")
        return result


class _Compiled:
    def __init__(self, source: Callable[..., int | None], kinds: tuple[Kind, ...]) -> None:
        from thinflow.compiler.cpu import jit

        (code,) = jit.load([text_of(source, kinds)])
        # The code is never freed, since a background thread may be in it when Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
        types: list[Any] = [
            _SCALARS[k][1] if isinstance(k, type) else ctypes.py_object for k in kinds
        ]
        self.holding = ctypes.PYFUNCTYPE(ctypes.c_int64, *types)(code.address)
        self.releasing = ctypes.CFUNCTYPE(ctypes.c_int64, *types)(code.address)


def text_of(source: Callable[..., int | None], kinds: tuple[Kind, ...]) -> str:
    """The IR of a function for arguments of these dtypes, or of the types `int` and `float`."""
    from thinflow.compiler.native.translation import inline

    module = Module()
    types = [_SCALARS[kind][0] if isinstance(kind, type) else "ptr" for kind in kinds]
    with module.function("entry", "i64", *types) as e:
        arguments = [
            argument if isinstance(kind, type) else _view_of_array(e, argument, kind)
            for argument, kind in zip(e.arguments, kinds, strict=True)
        ]
        result = inline(e, source, *arguments)
        e.emit(f"ret {as_number(e, 0 if result is None else result)}")
        e.begin(FAULT)
        e.emit(f"ret i64 {_FAULTED}")
    return module.text()


def _view_of_array(e: Emitter, array: Reg, dtype: np.dtype) -> View:
    """Reads the first fields of NumPy's C structure: the data, the rank and the sizes."""
    if not dtype.isnative:
        raise TypeError(f"A native function cannot take an array of dtype {dtype}.")
    fields, size = e.offset(array, "i8", _HEAD), Variable(e.constant(1))
    with e.loop(0, e.word(fields, 1, "i32").cast("zext", "i64"), 1, size) as axis:
        size.value *= e.word(e.word(fields, 2, "ptr"), axis)
    return View(e.word(fields, 0, "ptr"), size.value, dtype)
