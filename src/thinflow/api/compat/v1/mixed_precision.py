"""`tf.compat.v1.mixed_precision`: scaling a loss, so that small float16 gradients survive."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import thinflow.api as tf
from thinflow.api.compat.v1._operations import cond
from thinflow.api.compat.v1._variables import Variable as make_variable
from thinflow.api.compat.v1.train._optimizer import Loss, Optimizer, _outermost_graph
from thinflow.core.graph import Graph, Operation
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import Trackable
from thinflow.core.types import DTypeLike, Gradient, TensorLike
from thinflow.core.variable import Variable


class LossScale(Trackable, abc.ABC):
    """The factor by which a loss is multiplied, and its gradients are divided."""

    def __init__(self) -> None:
        self._weights: dict[tuple[str, Graph | None], Variable] = {}

    @abc.abstractmethod
    def __call__(self) -> Tensor:
        """The present factor."""

    @abc.abstractmethod
    def update(self, grads: Sequence[Gradient]) -> tuple[Operation | None, Tensor | bool]:
        """The node that adapts the factor to some gradients, and whether to apply those."""

    @abc.abstractmethod
    def get_config(self) -> dict[str, Any]:
        """The arguments that make an equal one."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Undoes `get_config`."""
        return cls(**config)

    def _add_weight(
        self, name: str, initial_value: TensorLike, dtype: DTypeLike | None = None
    ) -> Variable:
        made = make_variable(initial_value, False, name=name, dtype=dtype, use_resource=True)
        self._weights[name, _outermost_graph()] = made
        return self._track_trackable(made, name)


class FixedLossScale(LossScale):
    """A factor that never changes."""

    def __init__(self, loss_scale_value: float) -> None:
        super().__init__()
        if not isinstance(loss_scale_value, int | float) or loss_scale_value < 1:
            raise ValueError(f"loss_scale_value must be at least 1, not {loss_scale_value!r}.")
        self._loss_scale_value = float(loss_scale_value)

    def __call__(self) -> Tensor:
        return tf.constant(self._loss_scale_value)

    def update(self, grads: Sequence[Gradient]) -> tuple[Operation | None, bool]:
        return tf.no_op(), True

    def get_config(self) -> dict[str, Any]:
        return {"loss_scale_value": self._loss_scale_value}


class DynamicLossScale(LossScale):
    """Falls when a gradient overflows, and rises after `increment_period` steps without that."""

    def __init__(
        self,
        initial_loss_scale: float = 2**15,
        increment_period: int = 2000,
        multiplier: float = 2.0,
    ) -> None:
        super().__init__()
        self.initial_loss_scale, self.multiplier = float(initial_loss_scale), float(multiplier)
        self.increment_period = int(increment_period)
        self._current_loss_scale = self._add_weight("current_loss_scale", self.initial_loss_scale)
        self._num_good_steps = self._add_weight("good_steps", 0, tf.int64)

    def __call__(self) -> Tensor:
        return self._current_loss_scale.read_value()

    def update(self, grads: Sequence[Gradient]) -> tuple[Operation | None, Tensor]:
        values = [
            getattr(each, "values", each) for each in tf.nest.flatten(grads) if each is not None
        ]
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in values])
        scale, good = self(), self._num_good_steps + 1
        higher, due = scale * self.multiplier, good >= self.increment_period
        kept = tf.where(due & tf.math.is_finite(higher), higher, scale)
        scale = tf.where(finite, kept, tf.maximum(scale / self.multiplier, 1))
        counted = self._num_good_steps.assign(tf.where(finite & ~due, good, 0))
        return tf.group(self._current_loss_scale.assign(scale), counted), finite

    def get_config(self) -> dict[str, Any]:
        names = "initial_loss_scale", "increment_period", "multiplier"
        return {name: getattr(self, name) for name in names}


class MixedPrecisionLossScaleOptimizer(Optimizer):
    """Scales the loss for another optimizer, and skips the steps whose gradients overflow."""

    def __init__(self, opt: Optimizer, loss_scale: LossScale | float | str) -> None:
        if not isinstance(opt, Optimizer):
            raise ValueError(f"opt must be a compat.v1 Optimizer, not {opt!r}.")
        super().__init__(opt._use_locking, opt.get_name())
        if not isinstance(loss_scale, LossScale):
            loss_scale = (
                DynamicLossScale() if loss_scale == "dynamic" else FixedLossScale(float(loss_scale))
            )
        self._optimizer = self._track_trackable(opt, "base_optimizer")
        self._loss_scale = self._track_trackable(loss_scale, "loss_scale")

    def compute_gradients(
        self, loss: Loss, *args: Any, **kwargs: Any
    ) -> list[tuple[Gradient, Variable]]:
        """The gradients of the scaled loss, scaled back."""
        scale = self._loss_scale()

        def scaled(value: Any, factor: Tensor = scale) -> Any:
            if isinstance(value, tf.IndexedSlices):
                return tf.IndexedSlices(
                    scaled(value.values, factor), value.indices, value.dense_shape
                )
            return None if value is None else value * tf.cast(factor, value.dtype)

        larger = (lambda: scaled(loss())) if callable(loss) else scaled(loss)
        pairs = self._optimizer.compute_gradients(larger, *args, **kwargs)
        return [(scaled(gradient, 1 / scale), variable) for gradient, variable in pairs]

    def apply_gradients(  # type: ignore[override]
        self,
        grads_and_vars: Iterable[tuple[Gradient, Variable]],
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Operation | None:
        """Adapts the scale, and updates the variables if the gradients are finite."""
        pairs = list(grads_and_vars)
        adapted, usable = self._loss_scale.update([gradient for gradient, _ in pairs])

        def apply() -> Operation | None:
            return self._optimizer.apply_gradients(pairs, global_step, name)

        return tf.group(apply() if usable is True else cond(usable, apply, tf.no_op), adapted)

    def variables(self) -> list[Variable]:
        """The variables of the other optimizer, and those of the scale."""
        return self._optimizer.variables() + list(self._loss_scale._weights.values())


def enable_mixed_precision_graph_rewrite(
    opt: Optimizer, loss_scale: LossScale | float | str = "dynamic"
) -> MixedPrecisionLossScaleOptimizer:
    """The optimizer with a scaled loss. As with TensorFlow on a CPU, no op becomes float16."""
    if isinstance(opt, MixedPrecisionLossScaleOptimizer):
        raise ValueError("opt already scales its loss.")
    return MixedPrecisionLossScaleOptimizer(opt, loss_scale)


def disable_mixed_precision_graph_rewrite() -> None:
    """Does nothing, since no graph is rewritten."""
