"""The optimizers of TensorFlow 1. Each is one `Apply` op, its slots and its hyperparameters."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection_ref
from thinflow.api.compat.v1._variables import RefVariable, Variable, trainable_variables
from thinflow.core.context import init_scope
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.trackable import Trackable


def _key(variable: Any) -> int:
    return id(variable.handle)


def _summed_by_row(gradient: IndexedSlices) -> tuple[Any, Any]:
    rows, positions = tf.unique(gradient.indices)
    return tf.math.unsorted_segment_sum(gradient.values, positions, tf.shape(rows)[0]), rows


class Optimizer(Trackable):
    """Computes gradients and applies them. Updates are atomic, whatever `use_locking` says."""

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    _op = ""
    """The name of its ops, after `Apply` or `SparseApply`."""
    _first_slots: dict[str, tuple[str, Any]] = {}
    """For each input of the op that is a slot, in order, the slot's name and first value."""

    def __init__(self, use_locking: bool, name: str, **settings: Any) -> None:
        """`settings` are the op's other inputs and its attributes."""
        if not name:
            raise ValueError("Must specify the optimizer name.")
        self._name, self._settings = name, settings
        self._slots: dict[str, dict[int, Any]] = {}
        self._others: dict[str, Any] = {}

    def get_name(self) -> str:
        return self._name

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def get_slot(self, var: Any, name: str) -> Any:
        """The variable that it keeps for another, or `None`."""
        return self._slots.get(name, {}).get(_key(var))

    def variables(self) -> list[Any]:
        """All the variables that it has made, by name."""
        slots = [slot for by_variable in self._slots.values() for slot in by_variable.values()]
        return sorted([*self._others.values(), *slots], key=lambda variable: variable.name)

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Sequence[Any] | None = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:
        """`compute_gradients` and then `apply_gradients`."""
        pairs = self.compute_gradients(
            loss, var_list, aggregation_method=aggregation_method, grad_loss=grad_loss
        )
        return self.apply_gradients(pairs, global_step, name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Sequence[Any] | None = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:
        """The gradient of a loss, or of what a function gives, paired with each variable."""
        if callable(loss):
            with tf.GradientTape() as tape:
                tape.watch(var_list or [])
                value = loss()
            variables = tf.nest.flatten(var_list or tape.watched_variables())
            return list(zip(tape.gradient(value, variables, grad_loss), variables, strict=True))
        if tf.executing_eagerly():
            raise RuntimeError("When executing eagerly, loss has to be a function.")
        variables = trainable_variables() if var_list is None else tf.nest.flatten(var_list)
        if not variables:
            raise ValueError("No variables to optimize.")
        gradients = tf.gradients(loss, variables, grad_loss, aggregation_method=aggregation_method)
        return list(zip(gradients, variables, strict=True))

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Any]], global_step: Any = None, name: Any = None
    ) -> Any:
        """The node that updates the variables, and then counts the step."""
        pairs = [(grad, var) for grad, var in grads_and_vars if grad is not None]
        if not pairs:
            raise ValueError("No gradients provided for any variable.")
        with init_scope():
            self._create_slots([var for _, var in pairs])
        with tf.name_scope(name or self._name) as scope:
            updates = self._finish([self._update(grad, var) for grad, var in pairs])
            if global_step is not None:
                with tf.control_dependencies(updates):
                    updates = [tf.compat.v1.assign_add(global_step, 1)]
            done = tf.group(updates, name=scope)
        if done is not None:
            get_collection_ref(GraphKeys.TRAIN_OP).append(done)
        return done

    def _update(self, grad: Any, var: Any) -> Any:
        with tf.name_scope(f"update_{var._shared_name}"):
            sparse = isinstance(grad, IndexedSlices)
            update = self._apply_sparse(grad, var) if sparse else self._apply_dense(grad, var)
            if var.constraint is None:
                return update
            with tf.control_dependencies([update]):
                return var.assign(var.constraint(var.read_value()))

    def _create_slots(self, var_list: Sequence[Any]) -> None:
        for var in var_list:
            for slot_name, value in self._first_slots.values():
                self._filled_slot(var, value, slot_name, self._name)

    def _filled_slot(self, var: Any, value: Any, slot_name: str, op_name: str) -> Any:
        slots = self._slots.setdefault(slot_name, {})
        if _key(var) not in slots:
            with tf.name_scope(""):
                first = tf.fill(var.shape.as_list(), tf.constant(value, var.dtype))
                slots[_key(var)] = _like(var, first, f"{var._shared_name}/{op_name}")
        return slots[_key(var)]

    def _zeros_slot(self, var: Any, slot_name: str, op_name: str) -> Any:
        return self._filled_slot(var, 0, slot_name, op_name)

    def _setting(self, name: str, dtype: Any) -> Any:
        value = self._settings[name]
        value = tf.convert_to_tensor(value() if callable(value) else value, dtype_hint=dtype)
        return tf.cast(value, dtype)

    def _apply(self, kind: str, var: Any, **given: Any) -> Any:
        if not self._op:
            raise NotImplementedError(f"{type(self).__name__} does not define its update.")
        op = getattr(raw, f"{'' if isinstance(var, RefVariable) else 'Resource'}{kind}{self._op}")
        for key, (slot_name, _) in self._first_slots.items():
            given[key] = self.get_slot(var, slot_name).handle
        for key, value in self._settings.items():
            given[key] = value if key in op.attributes else self._setting(key, var.dtype)
        return op(var=var.handle, **given)

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        descent = self._op.endswith("GradientDescent")
        return self._apply("Apply", var, **{"delta" if descent else "grad": grad})

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        values, rows = _summed_by_row(grad)
        return self._apply("SparseApply", var, grad=values, indices=rows)

    def _finish(self, updates: list[Any]) -> list[Any]:
        return updates


def _like(var: Any, first: Any, name: str) -> Any:
    return Variable(first, False, name=name, use_resource=not isinstance(var, RefVariable))


class GradientDescentOptimizer(Optimizer):
    """Steps against the gradient."""

    _op = "GradientDescent"

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name, alpha=learning_rate)

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        steps = grad.values * self._setting("alpha", var.dtype)
        return var.scatter_sub(IndexedSlices(steps, grad.indices))


class ProximalGradientDescentOptimizer(Optimizer):
    """Gradient descent with L1 and L2 shrinkage."""

    _op = "ProximalGradientDescent"

    def __init__(
        self,
        learning_rate: Any,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalGradientDescent",
    ) -> None:
        l1, l2 = l1_regularization_strength, l2_regularization_strength
        super().__init__(use_locking, name, alpha=learning_rate, l1=l1, l2=l2)


class MomentumOptimizer(Optimizer):
    """Steps against a decaying sum of the gradients."""

    _op = "Momentum"
    _first_slots = {"accum": ("momentum", 0)}

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        settings = {"lr": learning_rate, "momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(use_locking, name, **settings)


class AdagradOptimizer(Optimizer):
    """Scales each step by the root of the sum of the squared gradients."""

    _op = "Adagrad"

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        super().__init__(use_locking, name, lr=learning_rate)
        self._first_slots = {"accum": ("accumulator", initial_accumulator_value)}


class ProximalAdagradOptimizer(AdagradOptimizer):
    """Adagrad with L1 and L2 shrinkage."""

    _op = "ProximalAdagrad"

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalAdagrad",
    ) -> None:
        super().__init__(learning_rate, initial_accumulator_value, use_locking, name)
        self._settings.update(l1=l1_regularization_strength, l2=l2_regularization_strength)


class AdadeltaOptimizer(Optimizer):
    """Scales each step by the ratio of the recent steps to the recent gradients."""

    _op = "Adadelta"
    _first_slots = {"accum": ("accum", 0), "accum_update": ("accum_update", 0)}

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(use_locking, name, lr=learning_rate, rho=rho, epsilon=epsilon)


class RMSPropOptimizer(Optimizer):
    """Scales each step by the root of the recent squared gradients."""

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        settings = {"lr": learning_rate, "rho": decay, "momentum": momentum, "epsilon": epsilon}
        super().__init__(use_locking, name, **settings)
        self._op = "CenteredRMSProp" if centered else "RMSProp"
        mean = {"mg": ("mg", 0)} if centered else {}
        self._first_slots = {"ms": ("rms", 1), **mean, "mom": ("momentum", 0)}


class FtrlOptimizer(Optimizer):
    """Follows the regularized leader."""

    _op = "Ftrl"

    def __init__(
        self,
        learning_rate: Any,
        learning_rate_power: Any = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        *,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float | None = None,
    ) -> None:
        l2 = l2_regularization_strength + (beta / (2 * learning_rate) if beta else 0.0)
        settings = {"lr_power": learning_rate_power, "l1": l1_regularization_strength, "l2": l2}
        if l2_shrinkage_regularization_strength:
            self._op, settings["l2_shrinkage"] = "FtrlV2", l2_shrinkage_regularization_strength
        super().__init__(use_locking, name, lr=learning_rate, **settings)
        self._first_slots = {"accum": ("accum", initial_accumulator_value), "linear": ("linear", 0)}


class AdamOptimizer(Optimizer):
    """Steps against the recent gradients, over the root of their recent squares."""

    _op = "Adam"
    _first_slots = {"m": ("m", 0), "v": ("v", 0)}

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        settings = {"lr": learning_rate, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(use_locking, name, **settings)

    def _create_slots(self, var_list: Sequence[Any]) -> None:
        for beta in () if self._others else ("beta1", "beta2"):
            name = f"{beta}_power"
            power = _like(var_list[0], self._setting(beta, tf.float32), name)
            self._settings[name] = self._others[beta] = self._track_trackable(power, name)
        super()._create_slots(var_list)

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        # The moments of all rows decay, so a sparse gradient saves nothing.
        dense = tf.math.unsorted_segment_sum(grad.values, grad.indices, var.shape[0])
        return self._apply_dense(dense, var)

    def _finish(self, updates: list[Any]) -> list[Any]:
        with tf.control_dependencies(updates):
            decayed = [p.assign(p * self._setting(b, p.dtype)) for b, p in self._others.items()]
        return updates + decayed
