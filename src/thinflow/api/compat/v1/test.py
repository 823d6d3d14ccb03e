"""`tf.compat.v1.test`."""

from __future__ import annotations

import functools
import inspect
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, Self
from unittest import mock

import numpy as np

import thinflow.api as tf
from thinflow.api.compat.v1._inheriting import inherit
from thinflow.core.default_session import run_in_session
from thinflow.core.graph import Operation
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array

__getattr__, __dir__ = inherit(__name__, "thinflow.api.test")

Jacobians = tuple[Array, Array]


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR"))


def get_temp_dir() -> str:
    """A folder that is deleted when the process ends."""
    return _temporary_folder().name


def test_src_dir_path(relative_path: str) -> str:
    """A path in TensorFlow's source, for a test that Bazel runs."""
    return os.path.join(os.environ["TEST_SRCDIR"], "org_tensorflow/tensorflow", relative_path)


def assert_equal_graph_def(
    actual: Any, expected: Any, checkpoint_v2: bool = False, hash_table_shared_name: bool = False
) -> None:
    """Raises unless two `GraphDef`s have the same nodes, but for random names if so asked."""
    copies = [type(each).FromString(each.SerializeToString()) for each in (expected, actual)]
    for node in (node for each in copies for node in each.node):
        if hash_table_shared_name and node.op == "HashTableV2":
            node.attr["shared_name"].s = b""
        if checkpoint_v2 and "value" in node.attr:
            texts = node.attr["value"].tensor.string_val
            texts[:] = [re.sub(rb"_temp_[0-9a-z]{32}/part", b"", text) for text in texts]
    tf.test.assert_equal_graph_def(*copies)


def compute_gradient(
    x: Tensor | Sequence[Tensor],
    x_shape: Sequence[Any],
    y: Tensor,
    y_shape: Sequence[int],
    x_init_value: Any = None,
    delta: float = 1e-3,
    init_targets: Sequence[Operation] | None = None,
    extra_feed_dict: Mapping[Any, Any] | None = None,
) -> Jacobians | list[Jacobians]:
    """The Jacobian of `y` by each `x`, with a row for each element of `x`: by rule, by steps."""
    for target in init_targets or ():
        target.run()
    options = y, y_shape, delta, dict(extra_feed_dict or {})
    if not isinstance(x, list):
        return _jacobians(x, x_shape, x_init_value, *options)  # type: ignore[arg-type]
    starts = [None] * len(x) if x_init_value is None else x_init_value
    each: Any = zip(x, x_shape, starts, strict=True)
    return [_jacobians(one, shape, start, *options) for one, shape, start in each]


def _jacobians(
    x: Tensor,
    x_shape: Sequence[int],
    start: Array | None,
    y: Tensor,
    y_shape: Sequence[int],
    delta: float,
    feeds: dict[Any, Any],
) -> Jacobians:
    if start is None:
        start = np.random.random_sample([*x_shape, 2]).view(complex)[..., 0]
        start = start if x.dtype.is_complex else start.real
    point, upstream = np.array(start, x.dtype.as_numpy_dtype), tf.identity(tf.ones_like(y))
    (gradient,) = tf.gradients(y, x, upstream, unconnected_gradients="zero")
    gradient = tf.convert_to_tensor(gradient)

    def numbers(array: Array) -> Array:
        """A flat view, in which a complex number is two real ones."""
        return array.reshape(-1).view(array.real.dtype)

    def run(fetch: Any, more: dict[Any, Any]) -> Array:
        return numbers(np.array(run_in_session(fetch, feeds | {x: point} | more, None)))

    unit = np.zeros(y_shape, y.dtype.as_numpy_dtype)
    by_rule = np.zeros([numbers(point).size, numbers(unit).size], numbers(point).dtype)
    by_steps = np.zeros_like(by_rule)
    for column in range(by_rule.shape[1]):
        numbers(unit)[:] = np.arange(by_rule.shape[1]) == column
        by_rule[:, column] = run(gradient, {upstream: unit})
    for row, middle in enumerate(numbers(point).copy()):
        sides = []
        for value in (middle + delta, middle - delta):
            numbers(point)[row] = value
            sides.append(run(y, {}))
        numbers(point)[row], by_steps[row] = middle, (sides[0] - sides[1]) / (2 * delta)
    return by_rule, by_steps


def compute_gradient_error(
    x: Tensor | Sequence[Tensor],
    x_shape: Sequence[Any],
    y: Tensor,
    y_shape: Sequence[int],
    x_init_value: Any = None,
    delta: float = 1e-3,
    init_targets: Sequence[Operation] | None = None,
    extra_feed_dict: Mapping[Any, Any] | None = None,
) -> float:
    """The largest difference between the two Jacobians of `compute_gradient`."""
    found = compute_gradient(
        x, x_shape, y, y_shape, x_init_value, delta, init_targets, extra_feed_dict
    )
    pairs = found if isinstance(found, list) else [found]
    return max(np.abs(first - second).max(initial=0) for first, second in pairs)


class StubOutForTesting:
    """Replaces attributes, and puts the old ones back."""

    def __init__(self) -> None:
        self._patches: list[Any] = []

    def Set(self, parent: object, child_name: str, new_child: object) -> None:
        """Replaces an attribute. A static method stays static."""
        if isinstance(inspect.getattr_static(parent, child_name, None), staticmethod):
            new_child = staticmethod(new_child)  # type: ignore[arg-type]
        self._patches.append(patch := mock.patch.object(parent, child_name, new_child))
        patch.start()

    def UnsetAll(self) -> None:
        """Undoes every replacement, the last one first."""
        while self._patches:
            self._patches.pop().stop()

    SmartSet, SmartUnsetAll, CleanUp = Set, UnsetAll, UnsetAll

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.UnsetAll()
