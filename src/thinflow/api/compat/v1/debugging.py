"""`tf.compat.v1.debugging`. Its assertions take `data`, the tensors that a failure shows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either, inherit
from thinflow.core.context import context
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Operation
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

__getattr__, __dir__ = inherit(
    __name__,
    "thinflow.api.debugging",
    {"thinflow.api.math": "is_finite is_inf is_nan is_non_decreasing is_strictly_increasing"},
)

Data = Sequence[TensorLike] | None
Assertion = Callable[..., Operation | None]


def _check(
    label: str, operands: Sequence[object], data: Data, summarize: int | None, **named: object
) -> Operation | None:
    """The newer assertion, whose failure shows `data` if that is given."""
    newer = getattr(tf.debugging, label)
    if "rank" not in label:
        named["summarize"] = summarize
    if data is None:
        return newer(*operands, **named)
    shown = [item for item in (named["message"], *data) if item is not None]
    with _showing(shown, summarize):
        node = newer(*operands, **named)
    if node is None or node.type != "Assert":
        return node
    # Nothing waits for the first node, but a function would run it for its effect.
    if node in getattr(node.graph, "control_outputs", ()):
        node.graph.control_outputs.remove(node)
    return tf.Assert(node.inputs[0], shown, summarize)


@contextlib.contextmanager
def _showing(data: Sequence[object], summarize: int | None) -> Iterator[None]:
    try:
        yield
    except InvalidArgumentError:
        if context.graph is None:
            tf.Assert(False, data, summarize)
        raise


def _binary(label: str) -> Assertion:
    def check(
        x: TensorLike,
        y: TensorLike,
        data: Data = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation | None:
        return _check(label, (x, y), data, summarize, message=message, name=name)

    check.__doc__ = f"`tf.debugging.{label}`, whose failure shows `data`."
    return check


def _unary(label: str) -> Assertion:
    def check(
        x: TensorLike,
        data: Data = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation | None:
        return _check(label, (x,), data, summarize, message=message, name=name)

    check.__doc__ = f"`tf.debugging.{label}`, whose failure shows `data`."
    return check


def _of_rank(label: str) -> Assertion:
    def check(
        x: TensorLike,
        rank: TensorLike,
        data: Data = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation | None:
        return _check(label, (x, rank), data, summarize, message=message, name=name)

    check.__doc__ = f"`tf.debugging.{label}`, whose failure shows `data`."
    return check


assert_equal, assert_none_equal = _binary("assert_equal"), _binary("assert_none_equal")
assert_less, assert_less_equal = _binary("assert_less"), _binary("assert_less_equal")
assert_greater, assert_greater_equal = _binary("assert_greater"), _binary("assert_greater_equal")
assert_negative, assert_non_negative = _unary("assert_negative"), _unary("assert_non_negative")
assert_positive, assert_non_positive = _unary("assert_positive"), _unary("assert_non_positive")
assert_rank, assert_rank_at_least = _of_rank("assert_rank"), _of_rank("assert_rank_at_least")


def assert_rank_in(
    x: TensorLike,
    ranks: Sequence[TensorLike],
    data: Data = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation | None:
    """Asserts that `x` has one of these ranks."""
    return _check("assert_rank_in", (x, ranks), data, summarize, message=message, name=name)


def assert_near(
    x: TensorLike,
    y: TensorLike,
    rtol: TensorLike | None = None,
    atol: TensorLike | None = None,
    data: Data = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation | None:
    """Asserts that `|x - y| <= atol + rtol * |y|`."""
    return _check("assert_near", (x, y, rtol, atol), data, summarize, message=message, name=name)


def assert_scalar(
    tensor: TensorLike, name: str | None = None, message: str | None = None
) -> Tensor:
    """`tensor`, or a `ValueError` unless it is known to be a scalar."""
    tensor = tf.convert_to_tensor(tensor, name=name)
    tf.debugging.assert_scalar(tensor, message)
    return tensor


def assert_all_finite(
    t: TensorLike | None = None,
    msg: str | None = None,
    name: str | None = None,
    x: TensorLike | None = None,
    message: str | None = None,
) -> Tensor:
    """The tensor, or an error with the message if it has a NaN or an infinity."""
    return tf.debugging.assert_all_finite(either(x=x, t=t), either(message=message, msg=msg), name)  # type: ignore[arg-type]


publish(globals())
