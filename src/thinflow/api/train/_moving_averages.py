"""`tf.train.ExponentialMovingAverage`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from thinflow.core import dtypes
from thinflow.core.context import init_scope
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.variable import Variable, is_variable
from thinflow.tracing.scopes import group


def _key(variable: Any) -> int:
    return id(variable.handle)


class ExponentialMovingAverage:
    """Keeps an average of each of some variables, which each `apply` moves by `1 - decay`.

    With `num_updates` the decay starts lower. `zero_debias` concerns only the averages of tensors,
    which belong to TensorFlow 1.
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay = decay
        self._num_updates = num_updates
        self._name = name
        self._averages: dict[int, tuple[Any, Variable]] = {}

    @property
    def name(self) -> str:
        """What the names of its averages end in."""
        return self._name

    def apply(self, var_list: Iterable[Any] | None = None) -> Any:
        """Updates the averages of these variables. A new average starts at the present value."""
        variables = list(var_list or ())
        for variable in variables:
            if not is_variable(variable):
                raise TypeError(f"Only a variable has a moving average, not {variable!r}.")
            if not dtypes.as_dtype(variable.dtype).is_floating:
                raise TypeError(f"The variable {variable.name} is not of a floating-point dtype.")
            if _key(variable) not in self._averages:
                with init_scope():
                    average = Variable(variable, False, name=self.average_name(variable))
                self._averages[_key(variable)] = variable, average
        decay = convert_to_tensor(self._decay, dtype_hint=dtypes.float32)
        if self._num_updates is not None:
            count = raw.Cast(self._num_updates, DstT=decay.dtype)
            decay = raw.Minimum(decay, (1.0 + count) / (10.0 + count))
        updates = []
        for variable in variables:
            average = self._averages[_key(variable)][1]
            rate = raw.Cast(1.0 - decay, DstT=average.dtype)
            change = (average - convert_to_tensor(variable)) * rate
            updates.append(average.assign_sub(change, read_value=False))
        return group(*updates, name=self._name)

    def average(self, var: Any) -> Variable | None:
        """The variable that holds the average of `var`, or `None`."""
        return self._averages.get(_key(var), (None, None))[1]

    def average_name(self, var: Any) -> str:
        """The name of the average of `var`."""
        return f"{var.name.removesuffix(':0')}/{self._name}"

    def variables_to_restore(self, moving_avg_variables: Any = None) -> dict[str, Any]:
        """Each variable under the name of its average, to load the averages in its place."""
        averaged = (variable for variable, _ in self._averages.values())
        chosen = averaged if moving_avg_variables is None else moving_avg_variables
        return {self.average_name(variable): variable for variable in chosen}
