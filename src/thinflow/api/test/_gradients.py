"""`tf.test.compute_gradient`: Jacobians from a tape beside those from differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.autodiff.tape import BaseTape
from thinflow.autodiff.values import dense
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, TensorLike


def _flat(array: Tensor) -> np.ndarray:
    """The elements as a vector of reals, with two for each complex number."""
    vector = np.array(array).ravel()
    return vector.view(vector.real.dtype)


def _unflat(vector: np.ndarray, like: Tensor) -> Tensor:
    return convert_to_tensor(vector.view(like.dtype.numpy).reshape(tuple(like.shape)))


def compute_gradient(
    f: Callable[..., Any], x: TensorLike, delta: float | None = None
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """For each tensor of the list `x`, the Jacobian of `f(*x)`: from the tape, and by differences.

    Each has a row for an element of the result and a column for an element of the argument.
    """
    if not isinstance(x, list | tuple):
        raise ValueError(f"`x` must be a list or tuple of the arguments of `f`, not {type(x)}.")
    delta = 1 / 1024 if delta is None else delta
    inputs = [convert_to_tensor(value) for value in x]
    with BaseTape(persistent=True) as tape:
        tape.watch(inputs)
        result = convert_to_tensor(f(*inputs))
    units = np.eye(_flat(result).size, dtype=_flat(result).dtype)
    exact, numeric = [], []
    for index, source in enumerate(inputs):
        values = _flat(source)
        exact.append(np.zeros((len(units), values.size), values.dtype))
        numeric.append(np.zeros_like(exact[-1]))
        for row, unit in enumerate(units):
            exact[-1][row] = _flat(
                dense(tape.gradient(result, source, _unflat(unit, result), "zero"))
            )
        for column in range(values.size):
            sides = []
            for step in (delta, -delta):
                moved = values.copy()
                moved[column] += step
                sides.append(
                    _flat(f(*inputs[:index], _unflat(moved, source), *inputs[index + 1 :]))
                )
            numeric[-1][:, column] = (sides[0] - sides[1]) / (2 * delta)
    return tuple(exact), tuple(numeric)
