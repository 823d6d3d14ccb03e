"""The global step, and the learning rates that follow it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_default_graph
from thinflow.api.compat.v1._variables import Variable
from thinflow.formats import protos
from thinflow.formats.records import read_records


def get_global_step(graph: Any = None) -> Any:
    """The variable that counts a graph's training steps, or `None`."""
    graph = graph or get_default_graph()
    node = graph._by_name.get("global_step")
    return [*graph.get_collection(GraphKeys.GLOBAL_STEP), node and node.outputs[0]][0]


def create_global_step(graph: Any = None) -> Any:
    """A new variable for `get_global_step`."""
    graph = graph or get_default_graph()
    if get_global_step(graph) is not None:
        raise ValueError('"global_step" already exists.')
    if tf.executing_eagerly() and graph is get_default_graph():
        graph.add_to_collection(
            GraphKeys.GLOBAL_STEP, Variable(0, False, name="global_step", dtype="int64")
        )
        return get_global_step(graph)
    keys = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
    with graph.name_scope(None):
        return Variable(0, False, keys, name="global_step", dtype="int64")


def get_or_create_global_step(graph: Any = None) -> Any:
    """`get_global_step`, made if there is none."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """The value of the global step."""
    return int(global_step_tensor if sess is None else sess.run(global_step_tensor))


def summary_iterator(path: Any) -> Iterator[Any]:
    """The `Event`s of a file."""
    return map(protos.Event.FromString, read_records(path))


def _schedule(rate: Any, step: Any, name: str, formula: Callable[[Any, Any], Any]) -> Any:
    """The rate as a tensor of the graph, or eagerly a function that gives the present one."""

    def present() -> Any:
        with tf.name_scope(name) as scope:
            first = tf.convert_to_tensor(rate)
            return tf.identity(formula(first, tf.cast(step, first.dtype)), name=scope)

    return present if tf.executing_eagerly() else present()


def _periodic(label: str, factor: Callable[[Any, Any], Any], summary: str) -> Callable[..., Any]:
    def decay(
        learning_rate: Any,
        global_step: Any,
        decay_steps: Any,
        decay_rate: Any,
        staircase: bool = False,
        name: str | None = None,
    ) -> Any:
        def formula(rate: Any, step: Any) -> Any:
            periods = step / tf.cast(decay_steps, rate.dtype)
            periods = tf.floor(periods) if staircase else periods
            return rate * factor(tf.cast(decay_rate, rate.dtype), periods)

        return _schedule(learning_rate, global_step, name or label, formula)

    decay.__doc__ = summary
    return decay


exponential_decay = _periodic("ExponentialDecay", pow, "The rate times `decay_rate` each period.")
natural_exp_decay = _periodic(
    "NaturalExpDecay", lambda rate, time: tf.exp(-rate * time), "The rate, decaying continuously."
)
inverse_time_decay = _periodic(
    "InverseTimeDecay", lambda rate, time: 1 / (1 + rate * time), "The rate over the time passed."
)


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Any:
    """From one rate to another in `decay_steps`."""

    def formula(rate: Any, step: Any) -> Any:
        steps = tf.cast(decay_steps, rate.dtype)
        if cycle:
            steps *= tf.maximum(tf.math.ceil(step / steps), 1)
        left = 1 - tf.minimum(step, steps) / steps
        return (rate - end_learning_rate) * left**power + end_learning_rate

    return _schedule(learning_rate, global_step, name or "PolynomialDecay", formula)


def cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, alpha: Any = 0.0, name: Any = None
) -> Any:
    """From the rate to `alpha` times it, along half a cosine."""

    def formula(rate: Any, step: Any) -> Any:
        done = tf.minimum(step / tf.cast(decay_steps, rate.dtype), 1)
        return rate * ((1 - alpha) * 0.5 * (1 + tf.cos(math.pi * done)) + alpha)

    return _schedule(learning_rate, global_step, name or "CosineDecay", formula)


def piecewise_constant(
    x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Any:
    """The value for the interval that `x` is in. A boundary belongs to the interval before it."""
    if len(boundaries) != len(values) - 1:
        raise ValueError("The length of boundaries should be 1 less than the length of values.")

    def formula(rates: Any, _: Any) -> Any:
        step = tf.convert_to_tensor(x)
        passed = step > tf.cast(boundaries, step.dtype)
        return rates[tf.reduce_sum(tf.cast(passed, "int32"))]

    return _schedule(list(values), x, name or "PiecewiseConstant", formula)
