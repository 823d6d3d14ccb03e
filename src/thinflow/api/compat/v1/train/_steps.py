"""The global step, and the learning rates that follow it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_default_graph
from thinflow.api.compat.v1._scopes import get_variable, no_regularizer
from thinflow.api.compat.v1._sessions import Session
from thinflow.api.compat.v1.initializers import zeros
from thinflow.core.graph import Graph
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable
from thinflow.formats import protos
from thinflow.formats.records import read_records

Step = Variable | Tensor
Rate = Tensor | Callable[[], Tensor]
"""A tensor of the graph, or when eager a function that gives the present rate."""
Formula = Callable[[Tensor, Tensor], Tensor]


def assert_global_step(global_step_tensor: Step) -> None:
    """Raises `TypeError` unless it is a scalar integer variable or tensor."""
    step = global_step_tensor
    if not (isinstance(step, Variable | Tensor) and step.dtype.is_integer and not step.shape.rank):
        raise TypeError(f"The global step must be a scalar integer variable, not {step!r}.")


def get_global_step(graph: Graph | None = None) -> Step | None:
    """The variable that counts a graph's training steps, or `None`."""
    graph = graph or get_default_graph()
    found = graph.get_collection(GraphKeys.GLOBAL_STEP)
    if not found and "global_step" in graph._by_name:
        handle = graph.get_tensor_by_name("global_step:0")
        variables = graph.get_collection(GraphKeys.GLOBAL_VARIABLES, "global_step:0")
        found = variables or [handle]
    if found:
        assert_global_step(found[0])
    return found[0] if found else None


def create_global_step(graph: Graph | None = None) -> Variable:
    """A new variable for `get_global_step`."""
    eager = tf.executing_eagerly() and graph in (None, get_default_graph())
    graph = graph or get_default_graph()
    if get_global_step(graph) is not None:
        raise ValueError('"global_step" already exists.')
    keys = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
    with contextlib.nullcontext() if eager else graph.as_default():
        step = get_variable("global_step", [], tf.int64, zeros(), no_regularizer, False, keys)
    if eager:
        graph.add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Graph | None = None) -> Step:
    """`get_global_step`, made if there is none."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Session | None, global_step_tensor: Step) -> int:
    """The value of the global step."""
    return int(global_step_tensor if sess is None else sess.run(global_step_tensor))  # type: ignore[arg-type]


def summary_iterator(path: str) -> Iterator[Any]:
    """The `Event`s of a file."""
    return map(protos.Event.FromString, read_records(path))


def _schedule(rate: TensorLike, step: TensorLike, name: str, formula: Formula) -> Rate:
    if step is None:
        raise ValueError(f"{name} needs a global_step.")

    def present() -> Tensor:
        with tf.name_scope(name) as scope:
            first = tf.convert_to_tensor(rate)
            return tf.identity(formula(first, tf.cast(step, first.dtype)), name=scope)

    return present if tf.executing_eagerly() else present()


def _periodic(label: str, factor: Formula, summary: str) -> Callable[..., Rate]:
    def decay(
        learning_rate: TensorLike,
        global_step: TensorLike,
        decay_steps: TensorLike,
        decay_rate: TensorLike,
        staircase: bool = False,
        name: str | None = None,
    ) -> Rate:
        def formula(rate: Tensor, step: Tensor) -> Tensor:
            periods = step / tf.cast(decay_steps, rate.dtype)
            periods = tf.floor(periods) if staircase else periods
            return rate * factor(tf.cast(decay_rate, rate.dtype), periods)

        return _schedule(learning_rate, global_step, name or label, formula)

    decay.__doc__ = summary
    return decay


exponential_decay = _periodic(
    "ExponentialDecay", tf.pow, "The rate times `decay_rate` each period."
)
natural_exp_decay = _periodic(
    "NaturalExpDecay", lambda rate, time: tf.exp(-rate * time), "The rate, decaying continuously."
)
inverse_time_decay = _periodic(
    "InverseTimeDecay", lambda rate, time: 1 / (1 + rate * time), "The rate over the time passed."
)


def polynomial_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    end_learning_rate: TensorLike = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Rate:
    """From one rate to another in `decay_steps`."""

    def formula(rate: Tensor, step: Tensor) -> Tensor:
        steps = tf.cast(decay_steps, rate.dtype)
        if cycle:
            steps *= tf.maximum(tf.math.ceil(step / steps), 1)
        left = 1 - tf.minimum(step, steps) / steps
        return (rate - end_learning_rate) * left**power + end_learning_rate

    return _schedule(learning_rate, global_step, name or "PolynomialDecay", formula)


def cosine_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    alpha: float = 0.0,
    name: str | None = None,
) -> Rate:
    """From the rate to `alpha` times it, along half a cosine."""

    def formula(rate: Tensor, step: Tensor) -> Tensor:
        done = tf.minimum(step / tf.cast(decay_steps, rate.dtype), 1)
        return rate * ((1 - alpha) * 0.5 * (1 + tf.cos(math.pi * done)) + alpha)

    return _schedule(learning_rate, global_step, name or "CosineDecay", formula)


def cosine_decay_restarts(
    learning_rate: TensorLike,
    global_step: TensorLike,
    first_decay_steps: TensorLike,
    t_mul: float = 2.0,
    m_mul: float = 1.0,
    alpha: float = 0.0,
    name: str | None = None,
) -> Rate:
    """`cosine_decay` again and again, each time `t_mul` times as long and `m_mul` times as high."""

    def formula(rate: Tensor, step: Tensor) -> Tensor:
        steps, longer, higher = (tf.cast(n, rate.dtype) for n in (first_decay_steps, t_mul, m_mul))
        done, steady = step / steps, tf.equal(longer, 1)
        # Where the length stays the same, any other factor keeps the unused formula finite.
        factor = tf.where(steady, tf.cast(2, rate.dtype), longer)
        restarts = tf.floor(tf.math.log(1 + done * (factor - 1)) / tf.math.log(factor))
        within = (done - (factor**restarts - 1) / (factor - 1)) / factor**restarts
        restarts = tf.where(steady, tf.floor(done), restarts)
        within = tf.where(steady, done - restarts, within)
        return rate * (
            (1 - alpha) * higher**restarts * 0.5 * (1 + tf.cos(math.pi * within)) + alpha
        )

    return _schedule(learning_rate, global_step, name or "SGDRDecay", formula)


def _linear_cosine(
    decay_steps: TensorLike,
    num_periods: float,
    alpha: float,
    beta: float,
    noise: Callable[[Tensor], Tensor],
) -> Formula:
    def formula(rate: Tensor, step: Tensor) -> Tensor:
        steps = tf.cast(decay_steps, rate.dtype)
        step = tf.minimum(step, steps)
        wave = 0.5 * (1 + tf.cos(2 * math.pi * num_periods * step / steps))
        return rate * ((alpha + 1 - step / steps + noise(step)) * wave + beta)

    return formula


def linear_cosine_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    num_periods: float = 0.5,
    alpha: float = 0.0,
    beta: float = 0.001,
    name: str | None = None,
) -> Rate:
    """The rate times a line that falls to `alpha` and a cosine, plus `beta` times the rate."""
    formula = _linear_cosine(decay_steps, num_periods, alpha, beta, tf.zeros_like)
    return _schedule(learning_rate, global_step, name or "LinearCosineDecay", formula)


def noisy_linear_cosine_decay(
    learning_rate: TensorLike,
    global_step: TensorLike,
    decay_steps: TensorLike,
    initial_variance: float = 1.0,
    variance_decay: float = 0.55,
    num_periods: float = 0.5,
    alpha: float = 0.0,
    beta: float = 0.001,
    name: str | None = None,
) -> Rate:
    """`linear_cosine_decay`, with normal noise on the line that fades with the steps."""

    def noise(step: Tensor) -> Tensor:
        deviation = tf.sqrt(initial_variance / (1 + step) ** variance_decay)
        return tf.random.normal(step.shape, stddev=deviation, dtype=step.dtype)

    formula = _linear_cosine(decay_steps, num_periods, alpha, beta, noise)
    return _schedule(learning_rate, global_step, name or "NoisyLinearCosineDecay", formula)


def piecewise_constant(
    x: TensorLike,
    boundaries: Sequence[TensorLike],
    values: Sequence[TensorLike],
    name: str | None = None,
) -> Rate:
    """The value for the interval that `x` is in. A boundary belongs to the interval before it."""
    if len(boundaries) != len(values) - 1:
        raise ValueError("The length of boundaries should be 1 less than the length of values.")

    def formula(rates: Tensor, _: Tensor) -> Tensor:
        step = tf.convert_to_tensor(x)
        passed = step > tf.cast(boundaries, step.dtype)
        return rates[tf.reduce_sum(tf.cast(passed, "int32"))]

    return _schedule(list(values), x, name or "PiecewiseConstant", formula)
