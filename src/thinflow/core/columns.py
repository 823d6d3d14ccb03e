"""What the core knows of columns, which hold the strings of a tensor without Python objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Column:
    """Stands in for an array of `bytes` objects. `thinflow.columns.Strings` is the only kind."""

    __slots__ = ()

    def objects(self) -> np.ndarray:
        """The array that it stands for. Do not write to it."""
        raise NotImplementedError

    @staticmethod
    def moved(function: Callable[..., Any], *arguments: object) -> Any:
        """Calls a NumPy function that only moves strings around, and keeps them in columns."""
        raise NotImplementedError


def without_columns(value: Any) -> Any:
    """An array, or nested lists of arrays, with each column replaced by its objects."""
    if type(value) in (list, tuple):
        return type(value)(map(without_columns, value))
    return value.objects() if isinstance(value, Column) else value


def _first_column(inputs: Sequence[Any]) -> Column | None:
    for each in inputs:
        if type(each) is not np.ndarray:
            found = _first_column(each) if type(each) is list else each
            if isinstance(found, Column):
                return found
    return None


def accepting_columns(kernel: Callable[..., Any], only_moves: bool) -> Callable[..., Any]:
    """Adapts a kernel that was written for NumPy arrays."""

    def adapted(*inputs: object) -> Any:
        column = _first_column(inputs)
        if column is None:
            return kernel(*inputs)
        return column.moved(kernel, *inputs) if only_moves else kernel(*without_columns(inputs))

    return adapted
