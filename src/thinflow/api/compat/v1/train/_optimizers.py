"""The optimizers of TensorFlow 1. Each is one `Apply` op, its slots and its hyperparameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import thinflow.api as tf
from thinflow.api.compat.v1._variables import RefVariable
from thinflow.api.compat.v1.train._optimizer import Optimizer, Update, slot_key
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable

Setting: TypeAlias = "TensorLike | Callable[[], TensorLike]"
_RATE = {"lr": "_learning_rate"}
_PENALTIES = {"l1": "_l1_regularization_strength", "l2": "_l2_regularization_strength"}


class _OneOp(Optimizer):
    _op: str
    """The name of its ops, after `Apply` or `SparseApply`."""
    _settings: dict[str, str]
    """For each input of the op that is a hyperparameter, the attribute that holds it."""
    _first_slots: dict[str, tuple[str, float]] = {}
    """For each input of the op that is a slot, in order, the slot's name and first value."""

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            for slot_name, value in self._first_slots.values():
                self._filled_slot(var, value, slot_name, self._name)

    def _prepare(self) -> None:
        for field in self._settings.values():
            value = self._call_if_callable(getattr(self, field))
            tensor = tf.convert_to_tensor(value, dtype_hint=tf.float32, name=field[1:])
            # Subclasses read it under one of these names, depending on the optimizer.
            vars(self).update({f"{field}_t": tensor, f"{field}_tensor": tensor})

    def _more_inputs(self, var: Variable) -> dict[str, Any]:
        return {}

    def _apply(self, kind: str, var: Variable, **given: Any) -> Update:
        op = getattr(raw, f"{'' if isinstance(var, RefVariable) else 'Resource'}{kind}{self._op}")
        for key, (slot_name, _) in self._first_slots.items():
            given[key] = self._slots[slot_name][slot_key(var)].handle
        for key, field in self._settings.items():
            given[key] = tf.cast(getattr(self, f"{field}_t"), var.dtype)
        return op(var=var.handle, **given | self._more_inputs(var))

    def _apply_dense(self, grad: Tensor, var: Variable) -> Update:
        descent = self._op.endswith("GradientDescent")
        return self._apply("Apply", var, **{"delta" if descent else "grad": grad})

    _resource_apply_dense = _apply_dense  # type: ignore[assignment]

    def _apply_rows(self, grad: Tensor, var: Variable, indices: Tensor) -> Update:
        return self._apply("SparseApply", var, grad=grad, indices=indices)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Update:
        return self._apply_rows(grad.values, var, grad.indices)

    def _resource_apply_sparse(self, grad: Tensor, handle: Variable, indices: Tensor) -> Update:
        return self._apply_rows(grad, handle, indices)


class GradientDescentOptimizer(_OneOp):
    """Steps against the gradient."""

    _op, _settings = "GradientDescent", {"alpha": "_learning_rate"}
    _learning_rate_tensor: Tensor

    def __init__(
        self, learning_rate: Setting, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate

    def _apply_rows(self, grad: Tensor, var: Variable, indices: Tensor) -> Update:
        steps = grad * tf.cast(self._learning_rate_tensor, var.dtype)
        return var.scatter_sub(IndexedSlices(steps, indices))

    # The update is linear, so a row may come twice.
    _apply_sparse_duplicate_indices = _OneOp._apply_sparse
    _resource_apply_sparse_duplicate_indices = _OneOp._resource_apply_sparse


class ProximalGradientDescentOptimizer(_OneOp):
    """Gradient descent with L1 and L2 shrinkage."""

    _op, _settings = "ProximalGradientDescent", {"alpha": "_learning_rate", **_PENALTIES}

    def __init__(
        self,
        learning_rate: Setting,
        l1_regularization_strength: Setting = 0.0,
        l2_regularization_strength: Setting = 0.0,
        use_locking: bool = False,
        name: str = "ProximalGradientDescent",
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._l1_regularization_strength = l1_regularization_strength
        self._l2_regularization_strength = l2_regularization_strength


class MomentumOptimizer(_OneOp):
    """Steps against a decaying sum of the gradients."""

    _op, _settings = "Momentum", {**_RATE, "momentum": "_momentum"}
    _first_slots = {"accum": ("momentum", 0)}

    def __init__(
        self,
        learning_rate: Setting,
        momentum: Setting,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._momentum = learning_rate, momentum
        self._use_nesterov = use_nesterov

    def _more_inputs(self, var: Variable) -> dict[str, Any]:
        return {"use_nesterov": self._use_nesterov}


class AdagradOptimizer(_OneOp):
    """Scales each step by the root of the sum of the squared gradients."""

    _op, _settings = "Adagrad", _RATE

    def __init__(
        self,
        learning_rate: Setting,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(f"initial_accumulator_value is {initial_accumulator_value}, not > 0.")
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._first_slots = {"accum": ("accumulator", initial_accumulator_value)}


class ProximalAdagradOptimizer(AdagradOptimizer):
    """Adagrad with L1 and L2 shrinkage."""

    _op, _settings = "ProximalAdagrad", _RATE | _PENALTIES

    def __init__(
        self,
        learning_rate: Setting,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Setting = 0.0,
        l2_regularization_strength: Setting = 0.0,
        use_locking: bool = False,
        name: str = "ProximalAdagrad",
    ) -> None:
        super().__init__(learning_rate, initial_accumulator_value, use_locking, name)
        self._l1_regularization_strength = l1_regularization_strength
        self._l2_regularization_strength = l2_regularization_strength


class AdagradDAOptimizer(_OneOp):
    """Adagrad by dual averaging, for sparse linear models."""

    _op, _settings = "AdagradDA", _RATE | _PENALTIES

    def __init__(
        self,
        learning_rate: Setting,
        global_step: Variable,
        initial_gradient_squared_accumulator_value: float = 0.1,
        l1_regularization_strength: Setting = 0.0,
        l2_regularization_strength: Setting = 0.0,
        use_locking: bool = False,
        name: str = "AdagradDA",
    ) -> None:
        if (first := initial_gradient_squared_accumulator_value) <= 0:
            raise ValueError(f"initial_gradient_squared_accumulator_value is {first}, not > 0.")
        super().__init__(use_locking, name)
        self._learning_rate, self._global_step = learning_rate, global_step
        self._l1_regularization_strength = l1_regularization_strength
        self._l2_regularization_strength = l2_regularization_strength
        starts = {"gradient_accumulator": 0, "gradient_squared_accumulator": first}
        self._first_slots = {key: (key, value) for key, value in starts.items()}

    def _more_inputs(self, var: Variable) -> dict[str, Any]:
        return {"global_step": tf.cast(self._global_step, tf.int64) + 1}


class AdadeltaOptimizer(_OneOp):
    """Scales each step by the ratio of the recent steps to the recent gradients."""

    _op, _settings = "Adadelta", {"lr": "_lr", "rho": "_rho", "epsilon": "_epsilon"}
    _first_slots = {"accum": ("accum", 0), "accum_update": ("accum_update", 0)}

    def __init__(
        self,
        learning_rate: Setting = 0.001,
        rho: Setting = 0.95,
        epsilon: Setting = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(use_locking, name)
        self._lr, self._rho, self._epsilon = learning_rate, rho, epsilon


class RMSPropOptimizer(_OneOp):
    """Scales each step by the root of the recent squared gradients."""

    _settings = {**_RATE, "rho": "_decay", "momentum": "_momentum", "epsilon": "_epsilon"}

    def __init__(
        self,
        learning_rate: Setting,
        decay: Setting = 0.9,
        momentum: Setting = 0.0,
        epsilon: Setting = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._decay, self._momentum = learning_rate, decay, momentum
        self._epsilon, self._centered = epsilon, centered
        self._op = "CenteredRMSProp" if centered else "RMSProp"
        mean = {"mg": ("mg", 0.0)} if centered else {}
        self._first_slots = {"ms": ("rms", 1), **mean, "mom": ("momentum", 0)}


class FtrlOptimizer(_OneOp):
    """Follows the regularized leader."""

    _op, _settings = "Ftrl", {**_RATE, **_PENALTIES, "lr_power": "_learning_rate_power"}
    _learning_rate_t: Tensor
    _l2_regularization_strength_t: Tensor

    def __init__(
        self,
        learning_rate: Setting,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float | None = None,
    ) -> None:
        shrinkage = l2_shrinkage_regularization_strength
        strengths = l1_regularization_strength, l2_regularization_strength, shrinkage
        if min(initial_accumulator_value, -learning_rate_power, *strengths) < 0:
            raise ValueError("learning_rate_power cannot be positive, nor the others negative.")
        super().__init__(use_locking, name)
        self._learning_rate, self._learning_rate_power = learning_rate, learning_rate_power
        self._l1_regularization_strength, self._l2_regularization_strength = strengths[:2]
        self._shrinkage, self._beta = shrinkage, beta or 0.0
        self._op = "FtrlV2" if shrinkage else "Ftrl"
        self._first_slots = {"accum": ("accum", initial_accumulator_value), "linear": ("linear", 0)}
        self._slot_labels = {"accum": accum_name or name, "linear": linear_name or name}

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            for slot_name, value in self._first_slots.values():
                self._filled_slot(var, value, slot_name, self._slot_labels[slot_name])

    def _more_inputs(self, var: Variable) -> dict[str, Any]:
        rate = tf.maximum(self._learning_rate_t, 1e-36)
        inputs = {"l2": self._l2_regularization_strength_t + self._beta / (2 * rate)}
        inputs |= {"l2_shrinkage": self._shrinkage} if self._shrinkage else {}
        return {key: tf.cast(value, var.dtype) for key, value in inputs.items()}


class AdamOptimizer(_OneOp):
    """Steps against the recent gradients, over the root of their recent squares."""

    _op = "Adam"
    _settings = {"lr": "_lr", "beta1": "_beta1", "beta2": "_beta2", "epsilon": "_epsilon"}
    _first_slots = {"m": ("m", 0), "v": ("v", 0)}
    _beta1_t: Tensor
    _beta2_t: Tensor

    def __init__(
        self,
        learning_rate: Setting = 0.001,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: Setting = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(use_locking, name)
        self._lr, self._beta1, self._beta2, self._epsilon = learning_rate, beta1, beta2, epsilon

    def _get_beta_accumulators(self) -> list[Any]:
        return [self._get_non_slot_variable(name) for name in ("beta1_power", "beta2_power")]

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for name, beta in (("beta1_power", self._beta1), ("beta2_power", self._beta2)):
            self._create_non_slot_variable(self._call_if_callable(beta), name, var_list[0])
        super()._create_slots(var_list)

    def _more_inputs(self, var: Variable) -> dict[str, Any]:
        first, second = (tf.cast(power, var.dtype) for power in self._get_beta_accumulators())
        return {"beta1_power": first, "beta2_power": second}

    def _apply_rows(self, grad: Tensor, var: Variable, indices: Tensor) -> Update:
        # The moments of all rows decay, so a sparse gradient saves nothing.
        dense = tf.math.unsorted_segment_sum(grad, indices, tf.shape(var)[0])
        return self._apply("Apply", var, grad=dense)

    def _finish(self, update_ops: list[Update], name_scope: str) -> Update:
        pairs = zip(self._get_beta_accumulators(), (self._beta1_t, self._beta2_t), strict=True)
        with tf.control_dependencies(update_ops):
            decayed = [power.assign(power * tf.cast(beta, power.dtype)) for power, beta in pairs]
        return super()._finish(update_ops + decayed, name_scope)
