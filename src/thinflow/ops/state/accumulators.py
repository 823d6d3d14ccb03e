"""Accumulators of gradients. Taking from one waits until enough have come, and can be cancelled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thinflow.core.cancellation import check_cancelled, when_cancelled
from thinflow.core.dtypes import DType
from thinflow.core.locks import new_condition
from thinflow.core.registry import define_op
from thinflow.core.resources import Resource
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.types import Array
from thinflow.ops.common.tokens import resource_of, token_of


class Accumulator(Resource):
    """The sum of some gradients, kept by row. A dense gradient is the one row 0."""

    def __init__(self, dtype: DType, shape: TensorShape, reduction_type: str) -> None:
        self.dtype, self.shape, self._averages = dtype, shape, reduction_type == "MEAN"
        self.count = self.global_step = 0
        self._rows: dict[int, tuple[Array, int]] = {}
        self._changed = new_condition()

    def add(self, step: int, indices: list[int], rows: Array) -> None:
        if rows.dtype != self.dtype.numpy:
            raise ValueError(f"The accumulator holds {self.dtype.name}, not {rows.dtype}")
        with self._changed:
            if step < self.global_step:
                return
            earlier = next(iter(self._rows.values()), None)
            if earlier is not None and earlier[0].shape != rows.shape[1:]:
                raise ValueError(f"Shape mismatch: got {rows.shape[1:]} after {earlier[0].shape}")
            for index, row in zip(indices, rows, strict=True):
                total, count = self._rows.get(index, (0, 0))
                self._rows[index] = total + row, count + 1
            self.count += 1
            self._changed.notify_all()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def take(self, required: int) -> tuple[Array, Array]:
        if required < 1:
            raise ValueError(f"num_required must be positive, but it is {required}")
        with self._changed, when_cancelled(self._wake):
            while self.count < required:
                check_cancelled()
                self._changed.wait()
            rows, self._rows, self.count = dict(sorted(self._rows.items())), {}, 0
            self.global_step += 1
        values = [total / count if self._averages else total for total, count in rows.values()]
        return np.array(list(rows), np.int64), np.array(values).astype(self.dtype.numpy)


def _found(handle: Array) -> Accumulator:
    found = handle.flat[-1]
    return found if isinstance(found, Accumulator) else resource_of(found, Accumulator, "one")


def _add_dense(handle: Array, local_step: Array, gradient: Array) -> None:
    _found(handle).shape.assert_is_compatible_with(gradient.shape)
    _found(handle).add(int(local_step), [0], gradient[None])


def _take_dense(handle: Array, num_required: Array) -> Array:
    return _found(handle).take(int(num_required))[1][0, ...]


def _add_sparse(
    handle: Array,
    step: Array,
    indices: Array,
    values: Array,
    shape: Array,
    *,
    has_known_shape: bool,
) -> None:
    accumulator = _found(handle)
    accumulator.shape[1:].assert_is_compatible_with(values.shape[1:])
    if has_known_shape:
        accumulator.shape.assert_is_compatible_with(shape.tolist())
    accumulator.add(int(step), indices.tolist(), values)


def _take_sparse(handle: Array, num_required: Array) -> tuple[Array, Array, Array]:
    accumulator = _found(handle)
    indices, values = accumulator.take(int(num_required))
    rows = accumulator.shape.as_list()[0] if accumulator.shape.rank else None
    return indices, values, np.array([-1 if rows is None else rows, *values.shape[1:]], np.int64)


def _set_step(handle: Array, new_global_step: Array) -> None:
    _found(handle).global_step = int(new_global_step)


def _make(*, dtype: DType, shape: TensorShape, reduction_type: str) -> Accumulator:
    return Accumulator(dtype, shape, reduction_type)


def _define(
    name: str, inputs: str, outputs: str, attrs: str, kernel: Callable[..., Any], **rules: object
) -> None:
    define_op(name, inputs, outputs, attrs, {}, kernel=kernel, differentiable=False, **rules)


_NEW = (
    "dtype: type, shape: shape, container: string = '', shared_name: string = '', "
    "reduction_type: {'MEAN', 'SUM'} = 'MEAN'"
)
_RESOURCE, _TEXT = "handle: resource", "handle: ref string"

_define("ResourceConditionalAccumulator", "", _RESOURCE, _NEW, lambda own: own, state=_make)
_define(
    "SparseConditionalAccumulator",
    "",
    _TEXT,
    _NEW,
    lambda own: np.array([b"", token_of(own[()])], object),
    state=_make,
)
for _prefix, _handle in (("Resource", _RESOURCE), ("", _TEXT)):
    _define(
        f"{_prefix}AccumulatorNumAccumulated",
        _handle,
        "num_accumulated: int32",
        "",
        lambda handle: _found(handle).count,
        stateful=True,
        shape=lambda handle: SCALAR,
    )
    _step = f"{_handle}, new_global_step: int64"
    _define(f"{_prefix}AccumulatorSetGlobalStep", _step, "", "", _set_step, effects=True)
_define(
    "ResourceAccumulatorApplyGradient",
    f"{_RESOURCE}, local_step: int64, gradient: dtype",
    "",
    "",
    _add_dense,
    effects=True,
)
_define(
    "ResourceAccumulatorTakeGradient",
    f"{_RESOURCE}, num_required: int32",
    "average: dtype",
    "dtype: type",
    _take_dense,
    effects=True,
)
_define(
    "SparseAccumulatorApplyGradient",
    f"{_TEXT}, local_step: int64, gradient_indices: int64, gradient_values: dtype, "
    "gradient_shape: int64",
    "",
    "has_known_shape: bool",
    _add_sparse,
    effects=True,
)
_define(
    "SparseAccumulatorTakeGradient",
    f"{_TEXT}, num_required: int32",
    "indices: int64, values: dtype, shape: int64",
    "dtype: type",
    _take_sparse,
    effects=True,
    shape=lambda *inputs: ([None], UNKNOWN, [None]),
)
