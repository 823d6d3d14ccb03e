"""The base of the optimizers of TensorFlow 1. Programs subclass it, so its private names count."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection, get_collection_ref
from thinflow.api.compat.v1._variables import RefVariable, assign_add, trainable_variables
from thinflow.api.compat.v1._variables import Variable as make_variable
from thinflow.api.compat.v1.train._slots import base_name, make_slot
from thinflow.core.context import context, init_scope
from thinflow.core.graph import Graph, Operation
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import Trackable
from thinflow.core.types import DTypeLike, Gradient, ShapeLike, TensorLike
from thinflow.core.variable import Variable, is_variable

Loss = Tensor | Callable[[], Tensor]
Update = Operation | Tensor | Variable | None


def slot_key(variable: Variable) -> int:
    """A mirrored variable's handle differs between replicas, so its first copy stands for it."""
    return id(getattr(variable, "values", [variable])[0].handle)


def _outermost_graph() -> Graph | None:
    with init_scope():
        return context.graph


def _summed_by_row(values: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    rows, positions = tf.unique(indices)
    return tf.math.unsorted_segment_sum(values, positions, tf.shape(rows)[0]), rows


class Optimizer(Trackable):
    """Computes gradients and applies them. Updates are atomic, whatever `use_locking` says.

    A subclass makes its slots in `_create_slots`, and its tensors in `_prepare`. It updates a
    reference variable in `_apply_dense` and `_apply_sparse`, and any other in the methods that
    start with `_resource_apply`.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("Must specify the optimizer name.")
        self._use_locking, self._name = use_locking, name
        self._slots: dict[str, dict[int, Variable]] = {}
        self._non_slot_dict: dict[tuple[str, Graph | None], Variable] = {}
        self._awaited_slots: dict[tuple[str, int], Any] = {}

    def get_name(self) -> str:
        return self._name

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The variable that it keeps for another, or `None`."""
        return self._slots.get(name, {}).get(slot_key(var))

    def variables(self) -> list[Variable]:
        """All the variables that it has made in the present graph, by name."""
        slots = [slot for by_variable in self._slots.values() for slot in by_variable.values()]
        graph, made = _outermost_graph(), [*self._non_slot_dict.values(), *slots]
        own = [each for each in made if (each.graph if each._in_graph_mode else None) is graph]
        return sorted(own, key=lambda variable: variable.name)

    def minimize(
        self,
        loss: Loss,
        global_step: Variable | None = None,
        var_list: Sequence[Variable] | None = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: int | None = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Tensor | None = None,
    ) -> Operation | None:
        """`compute_gradients` and then `apply_gradients`."""
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Loss,
        var_list: Sequence[Variable] | None = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: int | None = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Tensor | None = None,
    ) -> list[tuple[Gradient, Variable]]:
        """The gradient of a loss, or of what a function gives, paired with each variable."""
        if callable(loss):
            with tf.GradientTape() as tape:
                tape.watch(var_list or [])
                value = loss()
            variables = tf.nest.flatten(var_list or tape.watched_variables())
            return list(zip(tape.gradient(value, variables, grad_loss), variables, strict=True))
        if tf.executing_eagerly():
            raise RuntimeError("When executing eagerly, loss has to be a function.")
        if gate_gradients not in (self.GATE_NONE, self.GATE_OP, self.GATE_GRAPH):
            raise ValueError(f"gate_gradients must be a GATE constant, not {gate_gradients!r}.")
        if not (loss.dtype.is_floating or loss.dtype.is_complex):
            raise ValueError(f"Invalid type {loss.dtype!r} for the loss {loss.name}.")
        if var_list is None:
            var_list = trainable_variables() + get_collection(
                GraphKeys.TRAINABLE_RESOURCE_VARIABLES
            )
        if not (variables := tf.nest.flatten(var_list)):
            raise ValueError("No variables to optimize.")
        with loss.graph.as_default():  # type: ignore[attr-defined]
            found = tf.gradients(loss, variables, grad_loss, aggregation_method=aggregation_method)
        return list(zip(found, variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Gradient, Variable]],
        global_step: Variable | None = None,
        name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Operation | None:
        """The node that updates the variables, and then counts the step."""
        given = list(grads_and_vars)
        if not (pairs := [(grad, var) for grad, var in given if grad is not None]):
            raise ValueError(f"No gradients provided for any variable: {[v for _, v in given]}.")
        if not tf.distribute.has_strategy():
            return self._apply_all(pairs, global_step, name)
        replica = tf.distribute.get_replica_context()
        if replica is None and not skip_gradients_aggregation:
            raise RuntimeError("Under a strategy, call apply_gradients inside `strategy.run`.")

        def for_all(strategy: Any, grads: Sequence[Gradient]) -> Operation | None:
            variables = [var for _, var in pairs]
            if not skip_gradients_aggregation:
                grads = strategy.extended.batch_reduce_to("SUM", zip(grads, variables, strict=True))
            return self._apply_all(list(zip(grads, variables, strict=True)), global_step, name)

        grads = [grad for grad, _ in pairs]
        if replica is None:
            return for_all(tf.distribute.get_strategy(), grads)
        return replica.merge_call(for_all, [grads])

    def _apply_all(
        self,
        pairs: Sequence[tuple[Gradient, Variable]],
        global_step: Variable | None,
        name: str | None,
    ) -> Operation | None:
        with init_scope():
            self._create_slots([var for _, var in pairs])
        with tf.name_scope(name or self._name) as scope:
            self._prepare()
            updates = [each for grad, var in pairs for each in self._update_copies(grad, var)]
            if global_step is None:
                done = self._finish(updates, scope)
            else:
                with tf.control_dependencies([self._finish(updates, "update")]):
                    if copies := getattr(global_step, "values", None):  # It is mirrored.
                        done = tf.group([assign_add(each, 1) for each in copies], name=scope)
                    else:
                        done = assign_add(global_step, 1, name=scope)
        if context.graph is None:
            return None
        done = done if isinstance(done, Operation) else done.op  # type: ignore[union-attr]
        get_collection_ref(GraphKeys.TRAIN_OP).append(done)
        return done

    def _update_copies(self, grad: Gradient, var: Variable) -> list[Update]:
        if not tf.distribute.has_strategy():
            return [self._update(grad, var)]
        updates: list[Update] = []
        tf.distribute.get_strategy().extended.update(
            var, lambda var, grad: updates.append(self._update(grad, var)), [grad]
        )
        return updates

    def _update(self, grad: Gradient, var: Variable) -> Update:
        if not is_variable(var):
            raise NotImplementedError(f"Only a variable can be updated, not {var!r}.")
        is_reference = isinstance(var, RefVariable)
        with tf.name_scope(f"update_{base_name(var)}"):
            if not isinstance(grad, IndexedSlices):
                dense = self._apply_dense if is_reference else self._resource_apply_dense
                update = dense(tf.convert_to_tensor(grad), var)  # type: ignore[arg-type]
            elif is_reference:
                update = self._apply_sparse_duplicate_indices(grad, var)
            else:
                update = self._resource_apply_sparse_duplicate_indices(
                    grad.values, var, grad.indices
                )
            if var.constraint is None:
                return update
            with tf.control_dependencies([update]):
                return var.assign(var.constraint(var.read_value()))

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        pass

    def _prepare(self) -> None:
        pass

    def _apply_dense(self, grad: Tensor, var: Variable) -> Update:
        raise NotImplementedError(f"{type(self).__name__} does not define _apply_dense.")

    def _resource_apply_dense(self, grad: Tensor, handle: Variable) -> Update:
        raise NotImplementedError(f"{type(self).__name__} does not define _resource_apply_dense.")

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Update:
        raise NotImplementedError(f"{type(self).__name__} does not define _apply_sparse.")

    def _resource_apply_sparse(self, grad: Tensor, handle: Variable, indices: Tensor) -> Update:
        raise NotImplementedError(f"{type(self).__name__} does not define _resource_apply_sparse.")

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Update:
        summed = _summed_by_row(grad.values, grad.indices)
        return self._apply_sparse(IndexedSlices(*summed, grad.dense_shape), var)

    def _resource_apply_sparse_duplicate_indices(
        self, grad: Tensor, handle: Variable, indices: Tensor
    ) -> Update:
        values, rows = _summed_by_row(grad, indices)
        return self._resource_apply_sparse(values, handle, rows)

    def _finish(self, update_ops: list[Update], name_scope: str) -> Update:
        return tf.group(update_ops, name=name_scope)

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param

    def _slot_dict(self, slot_name: str) -> dict[int, Variable]:
        return self._slots.setdefault(slot_name, {})

    def _get_or_make_slot(
        self, var: Variable, val: Tensor | Callable[[], Tensor], slot_name: str, op_name: str
    ) -> Variable:
        slots = self._slot_dict(slot_name)
        if slot_key(var) not in slots:
            slots[slot_key(var)] = make_slot(var, val, f"{base_name(var)}/{op_name}")
            if (position := self._awaited_slots.pop((slot_name, slot_key(var)), None)) is not None:
                position.restore(slots[slot_key(var)])
        return slots[slot_key(var)]

    def _get_or_make_slot_with_initializer(
        self,
        var: Variable,
        initializer: Callable[..., Tensor],
        shape: ShapeLike,
        dtype: DTypeLike,
        slot_name: str,
        op_name: str,
    ) -> Variable:
        return self._get_or_make_slot(var, lambda: initializer(shape, dtype), slot_name, op_name)

    def _filled_slot(self, var: Variable, value: float, slot_name: str, op_name: str) -> Variable:
        def first() -> Tensor:
            known = var.shape.is_fully_defined()
            shape = var.shape.as_list() if known else tf.shape(var.initialized_value())
            return tf.fill(shape, tf.cast(value, var.dtype))

        return self._get_or_make_slot(var, first, slot_name, op_name)

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._filled_slot(var, 0, slot_name, op_name)

    def _create_or_restore_slot_variable(
        self, position: Any, name: str, variable: Variable
    ) -> Variable | None:
        """An eager slot is made at once, so that it can be read before the first step."""
        if variable._in_graph_mode or not position.is_simple_variable():
            self._awaited_slots[name, slot_key(variable)] = position
            return None
        return self._get_or_make_slot(variable, position.value, name, self._name)

    def _create_non_slot_variable(
        self, initial_value: TensorLike, name: str, colocate_with: Variable
    ) -> Variable:
        key = name, _outermost_graph()
        if key not in self._non_slot_dict:
            resource = not isinstance(colocate_with, RefVariable)
            made = make_variable(initial_value, False, name=name, use_resource=resource)
            self._non_slot_dict[key] = self._track_trackable(made, name, overwrite=True)
        return self._non_slot_dict[key]

    def _get_non_slot_variable(self, name: str, graph: Graph | None = None) -> Variable | None:
        return self._non_slot_dict.get((name, _outermost_graph()))
