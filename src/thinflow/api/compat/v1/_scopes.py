"""Variable scopes, which give `get_variable` a prefix for names and defaults for its arguments."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection
from thinflow.api.compat.v1._labels import graph_of
from thinflow.api.compat.v1._partitions import Partitioner
from thinflow.api.compat.v1._stores import (
    AUTO_REUSE,
    Getter,
    Initializer,
    Regularizer,
    Reuse,
    VariableStore,
    _get_default_variable_store,
    shared_collection,
)
from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.dtypes import as_dtype
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike
from thinflow.core.variable import Variable, VariableAggregation, VariableSynchronization

_OPEN_SCOPES_KEY = ("variable_scopes",)
_DEFAULTS = (
    "initializer",
    "regularizer",
    "caching_device",
    "partitioner",
    "custom_getter",
    "dtype",
    "use_resource",
    "constraint",
)
Constraint = Callable[[Tensor], Tensor]


class VariableScope:
    """A prefix for the names of variables, and defaults for `get_variable`."""

    def __init__(
        self,
        reuse: Reuse,
        name: str = "",
        initializer: Initializer | None = None,
        regularizer: Regularizer | None = None,
        caching_device: object = None,
        partitioner: Partitioner | None = None,
        custom_getter: Getter | None = None,
        name_scope: str = "",
        dtype: DTypeLike = dtypes.float32,
        use_resource: bool | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        self._reuse, self._name, self.original_name_scope = reuse, name, name_scope
        self.initializer, self.regularizer, self.constraint = initializer, regularizer, constraint
        self.caching_device, self.partitioner = caching_device, partitioner
        self.custom_getter, self.dtype, self.use_resource = custom_getter, dtype, use_resource

    # Programs set `_reuse` and `_name` themselves, for want of a public way.
    @property
    def reuse(self) -> Reuse:
        return self._reuse

    @property
    def name(self) -> str:
        return self._name

    def reuse_variables(self) -> None:
        """From now on `get_variable` finds variables, and makes none."""
        self._reuse = True

    def set_initializer(self, initializer: Initializer | None) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Regularizer | None) -> None:
        self.regularizer = regularizer

    def set_dtype(self, dtype: DTypeLike) -> None:
        self.dtype = dtype

    def set_use_resource(self, use_resource: bool) -> None:
        self.use_resource = use_resource

    def set_caching_device(self, caching_device: object) -> None:
        self.caching_device = caching_device

    def set_partitioner(self, partitioner: Partitioner | None) -> None:
        self.partitioner = partitioner

    def set_custom_getter(self, custom_getter: Getter | None) -> None:
        self.custom_getter = custom_getter

    def get_collection(self, name: str) -> list[Any]:
        """The items of a collection that are in this scope."""
        return get_collection(name, self._full(""))

    def global_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def trainable_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def _full(self, name: str) -> str:
        return f"{self._name}/{name}" if self._name else name

    def get_variable(
        self, var_store: VariableStore, name: str, shape: ShapeLike = None, **given: Any
    ) -> Variable:
        """`get_variable` in this scope and that store."""
        initializer, dtype = given.get("initializer"), given.get("dtype")
        if initializer is not None and not callable(initializer):
            own = getattr(initializer, "dtype", None)
            own = tf.convert_to_tensor(initializer).dtype if own is None else as_dtype(own)
            if dtype is not None and own is not as_dtype(dtype).base_dtype:
                raise ValueError(f"The initializer's dtype, {own.name}, is not {dtype!r}.")
            given["dtype"] = own
        for key in (*_DEFAULTS, "reuse"):
            if given.get(key) is None:
                given[key] = getattr(self, key)
        if context.graph is None:
            given |= {"reuse": False, "use_resource": True}
        with tf.name_scope(""):
            return var_store.get_variable(self._full(name), shape=shape, **given)


class _OpenScopes(threading.local):
    def __init__(self) -> None:
        self.innermost = VariableScope(False)
        self.times_entered: collections.Counter[str] = collections.Counter()


def _open_scopes() -> _OpenScopes:
    held = shared_collection(_OPEN_SCOPES_KEY)
    if not held:
        held.append(_OpenScopes())
    return held[0]


def get_variable_scope() -> VariableScope:
    """The innermost variable scope."""
    return _open_scopes().innermost


def no_regularizer(_: Variable) -> None:
    """A regularizer that keeps the scope's own from applying."""


class variable_scope:
    """Opens a scope below the present one, or a `VariableScope` again.

    With `default_name` alone, the name is numbered if it has been used at this level.
    """

    def __init__(
        self,
        name_or_scope: str | VariableScope | None,
        default_name: str | None = None,
        values: Sequence[TensorLike] | None = None,
        initializer: Initializer | None = None,
        regularizer: Regularizer | None = None,
        caching_device: object = None,
        partitioner: Partitioner | None = None,
        custom_getter: Getter | None = None,
        reuse: Reuse = None,
        dtype: DTypeLike | None = None,
        use_resource: bool | None = None,
        constraint: Constraint | None = None,
        auxiliary_name_scope: bool = True,
    ) -> None:
        if name_or_scope is None and default_name is None:
            raise TypeError("If default_name is None then name_or_scope is required.")
        if not isinstance(name_or_scope, str | VariableScope | None):
            raise TypeError(f"name_or_scope must be a string or a scope, not {name_or_scope!r}.")
        if reuse is not AUTO_REUSE and not isinstance(reuse, bool | None):
            raise ValueError("The reuse parameter must be True or False or None.")
        if reuse and name_or_scope is None:
            raise ValueError("reuse=True cannot be used without a name_or_scope.")
        self._target, self._default_name, self._values = name_or_scope, default_name, values
        self._reuse, self._has_name_scope = reuse, auxiliary_name_scope
        settings = initializer, regularizer, caching_device, partitioner, custom_getter, dtype
        self._given = dict(zip(_DEFAULTS, (*settings, use_resource, constraint), strict=True))
        self._exits: list[contextlib.ExitStack] = []

    def __enter__(self) -> VariableScope:
        with contextlib.ExitStack() as stack:
            stack.enter_context(graph_of(self._values))
            state, target = _open_scopes(), self._target
            outer, counts = state.innermost, state.times_entered
            if isinstance(target, VariableScope):
                scope, label = copy.copy(target), target.name.rpartition("/")[2]
            else:
                if target is None:
                    target = self._target = self._unused_name(outer, counts)
                    label = self._default_name or ""
                else:
                    label = target
                scope = copy.copy(outer)
                scope._name = outer._full(target)
            if label and self._has_name_scope:
                stack.enter_context(tf.name_scope(label))
            if isinstance(target, str):
                scope.original_name_scope = context.name_scope
            self._configure(scope)
            counts[scope.name] += 1
            kept = counts.copy() if isinstance(target, VariableScope) else None
            stack.callback(_leave, state, outer, scope.name, kept)
            state.innermost = scope
            self._exits.append(stack.pop_all())
        return scope

    def __exit__(self, *exception: object) -> None:
        self._exits.pop().close()

    def _unused_name(self, outer: VariableScope, counts: collections.Counter[str]) -> str:
        base = self._default_name or ""
        names = (f"{base}_{number}" if number else base for number in itertools.count())
        return next(name for name in names if not counts[outer._full(name)])

    def _configure(self, scope: VariableScope) -> None:
        scope._reuse = AUTO_REUSE if context.graph is None else self._reuse or scope.reuse
        outer_getter = scope.custom_getter
        vars(scope).update({key: value for key, value in self._given.items() if value is not None})
        if (inner := self._given["custom_getter"]) is not None and outer_getter is not None:

            def chained(getter: Getter, *arguments: Any, **keywords: Any) -> Variable:
                return inner(functools.partial(outer_getter, getter), *arguments, **keywords)  # type: ignore[operator]

            scope.custom_getter = chained


def _leave(
    state: _OpenScopes, outer: VariableScope, name: str, kept: collections.Counter[str] | None
) -> None:
    """Forgets the scopes inside, so that they get the same numbers when it is entered again."""
    state.innermost = outer
    if kept is not None:
        state.times_entered = kept
    else:
        for inner in [each for each in state.times_entered if each.startswith(f"{name}/")]:
            del state.times_entered[inner]


def variable_op_scope(
    values: Sequence[TensorLike] | None,
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    initializer: Initializer | None = None,
    regularizer: Regularizer | None = None,
    caching_device: object = None,
    partitioner: Partitioner | None = None,
    custom_getter: Getter | None = None,
    reuse: Reuse = None,
    dtype: DTypeLike | None = None,
    use_resource: bool | None = None,
    constraint: Constraint | None = None,
) -> variable_scope:
    """`variable_scope`, with `values` first."""
    settings = initializer, regularizer, caching_device, partitioner, custom_getter, reuse, dtype
    return variable_scope(name_or_scope, default_name, values, *settings, use_resource, constraint)


def get_variable(
    name: str,
    shape: ShapeLike = None,
    dtype: DTypeLike | None = None,
    initializer: Initializer | TensorLike | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool | None = None,
    collections: Sequence[str] | None = None,
    caching_device: object = None,
    partitioner: Partitioner | None = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Getter | None = None,
    constraint: Constraint | None = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
) -> Variable:
    """The variable of this name in the present scope: a new one, or under `reuse` the old one."""
    return get_variable_scope().get_variable(
        _get_default_variable_store(),
        name,
        shape,
        dtype=dtype,
        initializer=initializer,
        regularizer=regularizer,
        trainable=trainable,
        collections=collections,
        caching_device=caching_device,
        partitioner=partitioner,
        validate_shape=validate_shape,
        use_resource=use_resource,
        custom_getter=custom_getter,
        constraint=constraint,
        synchronization=synchronization,
        aggregation=aggregation,
    )


def get_local_variable(
    name: str,
    shape: ShapeLike = None,
    dtype: DTypeLike | None = None,
    initializer: Initializer | TensorLike | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool | None = False,
    collections: Sequence[str] | None = None,
    caching_device: object = None,
    partitioner: Partitioner | None = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Getter | None = None,
    constraint: Constraint | None = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
) -> Variable:
    """`get_variable` for a variable that is neither trained nor saved."""
    if trainable:
        raise ValueError("A local variable cannot be trainable. Use get_variable.")
    keys = [*(collections or ()), GraphKeys.LOCAL_VARIABLES]
    settings = caching_device, partitioner, validate_shape, use_resource, custom_getter, constraint
    return get_variable(
        name,
        shape,
        dtype,
        initializer,
        regularizer,
        False,
        keys,
        *settings,
        synchronization,
        aggregation,
    )


def create_partitioned_variables(
    shape: Sequence[int],
    slicing: Sequence[int],
    initializer: Initializer | TensorLike,
    dtype: DTypeLike = dtypes.float32,
    trainable: bool = True,
    collections: Sequence[str] | None = None,
    name: str | None = None,
    reuse: Reuse = None,
) -> list[Variable]:
    """The parts of a new variable, with `slicing` of them along each axis."""
    if not shape:
        raise ValueError("A partitioned variable needs at least one axis.")
    with variable_scope(name, "PartitionedVariable", reuse=reuse) as scope, tf.name_scope(""):
        whole = _get_default_variable_store().get_variable(
            scope.name,
            shape=shape,
            dtype=dtype,
            initializer=initializer,
            regularizer=scope.regularizer,
            reuse=scope.reuse,
            trainable=trainable,
            collections=collections,
            partitioner=lambda shape, dtype: slicing,
            use_resource=scope.use_resource,
        )
    return list(whole)
