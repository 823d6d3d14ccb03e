"""`tf.train.ExponentialMovingAverage`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

import thinflow.api as tf
from thinflow.core.context import context, init_scope
from thinflow.core.graph import GlobalGraph, Operation
from thinflow.core.tensor import SymbolicTensor, Tensor
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable, is_variable

Averaged = Variable | Tensor
_COLLECTION = "moving_average_variables"


def _key(value: Averaged) -> int:
    return id(getattr(value, "handle", value))


def _base_name(value: Averaged) -> str:
    return value.name.rpartition(":")[0] or value.name


def _collection(name: str) -> list[Variable]:
    return (context.graph or GlobalGraph.current).get_collection(name)


class ExponentialMovingAverage:
    """Keeps an average of each of some variables, which each `apply` moves by `1 - decay`.

    With `num_updates` the decay starts lower. In a graph it averages tensors too. Their averages
    start at zero, which `zero_debias` corrects for.
    """

    def __init__(
        self,
        decay: TensorLike,
        num_updates: TensorLike | None = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay, self._num_updates, self._zero_debias = decay, num_updates, zero_debias
        self._name = name
        self._averages: dict[int, tuple[Averaged, Variable]] = {}
        self._biased: dict[int, tuple[Variable, Variable]] = {}

    @property
    def name(self) -> str:
        """What the names of its averages end in."""
        return self._name

    def _new_variable(self, first: Tensor, name: str, like: Averaged) -> Variable:
        with tf.name_scope(""):
            return Variable(first, False, name=name)

    def _start(self, value: Averaged) -> None:
        if not (is_variable(value) or isinstance(value, SymbolicTensor)):
            raise TypeError(f"Only a variable has a moving average when eager, not {value!r}.")
        if not tf.as_dtype(value.dtype).is_floating:
            raise TypeError(f"{value.name} is not of a floating-point dtype.")
        name = self.average_name(value)
        with init_scope():
            if is_variable(value):
                first = getattr(value, "initialized_value", None) or cast(Variable, value).value
                first = first() if callable(first) else first
                if context.graph is not None:
                    context.graph.add_to_collection(_COLLECTION, value)
            else:
                first = tf.zeros(value.shape.as_list(), value.dtype)
            average = self._new_variable(first, name, value)
            self._averages[_key(value)] = value, average
            if self._zero_debias and not is_variable(value):
                steps, name = tf.zeros([], value.dtype), _base_name(average)
                self._biased[_key(value)] = (
                    self._new_variable(first, f"{name}/biased", value),
                    self._new_variable(steps, f"{name}/local_step", value),
                )

    def apply(self, var_list: Iterable[Averaged] | None = None) -> Operation | None:
        """Updates the averages, by default of the trainable variables of the graph.

        The average of a variable starts at its value.
        """
        values = _collection("trainable_variables") if var_list is None else list(var_list)
        for value in values:
            if _key(value) not in self._averages:
                self._start(value)
        with tf.name_scope(self._name) as scope:
            decay = tf.convert_to_tensor(self._decay, dtype_hint=tf.float32, name="decay")
            if self._num_updates is not None:
                count = tf.cast(self._num_updates, decay.dtype)
                decay = tf.minimum(decay, (1.0 + count) / (10.0 + count))
            return tf.group([self._update(value, decay) for value in values], name=scope)

    def _update(self, value: Averaged, decay: Tensor) -> Operation | None:
        average = self._averages[_key(value)][1]
        rate, new = tf.cast(1.0 - decay, average.dtype), tf.convert_to_tensor(value)
        if _key(value) not in self._biased:
            return average.assign_sub((average - new) * rate, read_value=False)
        biased, steps = self._biased[_key(value)]
        share = 1 - (1 - rate) ** steps.assign_add(1)
        return average.assign(biased.assign_sub((biased - new) * rate) / share, read_value=False)

    def average(self, var: Averaged) -> Variable | None:
        """The variable that holds the average of `var`, or `None`."""
        return self._averages.get(_key(var), (None, None))[1]

    def average_name(self, var: Averaged) -> str:
        """The name of the average of `var`."""
        average = self.average(var)
        return f"{_base_name(var)}/{self._name}" if average is None else _base_name(average)

    def variables_to_restore(
        self, moving_avg_variables: Iterable[Variable] | None = None
    ) -> dict[str, Variable]:
        """Each variable under the name of its average, to load the averages in its place.

        The other variables of the graph are there under their own names.
        """
        if moving_avg_variables is None:
            own = [value for value, _ in self._averages.values() if is_variable(value)]
            moving_avg_variables = [
                *_collection("trainable_variables"),
                *_collection(_COLLECTION),
                *own,  # type: ignore[list-item]
            ]
        named = {self.average_name(variable): variable for variable in moving_avg_variables}
        averaged = set(map(_key, named.values()))
        rest = {_base_name(v): v for v in _collection("variables") if _key(v) not in averaged}
        return rest | named
