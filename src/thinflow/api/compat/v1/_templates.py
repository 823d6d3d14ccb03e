"""`make_template`: a function whose first call makes its variables, which later calls share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from thinflow.api.compat.v1._graphs import GraphKeys, executing_eagerly_outside_functions
from thinflow.api.compat.v1._scopes import VariableScope, variable_scope
from thinflow.api.compat.v1._stores import (
    Getter,
    VariableStore,
    _get_default_variable_store,
    with_variable_store,
)
from thinflow.api.compat.v1._variables import trainable_variables
from thinflow.core.context import context
from thinflow.core.trackable import Trackable
from thinflow.core.variable import Variable


class Template(Trackable):
    """What `make_template` gives. Checkpoints know its variables by their names in its scope."""

    def __init__(
        self,
        name: str,
        func: Callable[..., Any],
        create_scope_now: bool = False,
        unique_name: str | None = None,
        custom_getter: Getter | None = None,
    ) -> None:
        if name is None:
            raise ValueError("A template needs a name.")
        self.name, self.func = name, func
        self._unique_name, self._custom_getter = unique_name, custom_getter
        self.variable_scope: VariableScope | None = None
        self._called = False
        self._store: VariableStore | None = None
        if create_scope_now:
            with self._new_scope(auxiliary_name_scope=False) as self.variable_scope:
                pass

    def _new_scope(self, **options: Any) -> variable_scope:
        getter = self._custom_getter
        return variable_scope(self._unique_name, self.name, custom_getter=getter, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._store is None:
            self._store = _get_default_variable_store()
            if context.graph is None and not self._store._store_eager_variables:
                self._store = VariableStore(keeps_eager_variables=True)
        known, trained = self.variable_scope, len(trainable_variables())
        scope = self._new_scope() if known is None else variable_scope(known, reuse=self._called)
        with with_variable_store(self._store), scope as entered:
            self.variable_scope = known or entered
            result = self.func(*args, **kwargs)
        if not self._called:
            self._called = True
            for name, variable in self._stored().items():
                self._track_trackable(variable, name)
        elif len(trainable_variables()) > trained:
            raise ValueError(
                f"The template {self.name} made trainable variables after its first call. Use "
                f"tf.get_variable, not tf.Variable: {trainable_variables()[trained:]}"
            )
        return result

    @property
    def var_scope(self) -> VariableScope | None:
        return self.variable_scope

    @property
    def variable_scope_name(self) -> str | None:
        return None if self.variable_scope is None else self.variable_scope._full("")

    def _stored(self) -> dict[str, Variable]:
        prefix = self.variable_scope_name or ""
        held = self._store._vars if self._store is not None and self._called else {}
        return {n.removeprefix(prefix): v for n, v in held.items() if n.startswith(prefix)}

    def _collection(self, key: str) -> list[Variable]:
        if self.variable_scope is None or not self._called:
            return []
        if not executing_eagerly_outside_functions():
            return self.variable_scope.get_collection(key)
        stored = [variable for _, variable in sorted(self._stored().items())]
        return stored if key == GraphKeys.GLOBAL_VARIABLES else []

    @property
    def global_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.GLOBAL_VARIABLES)

    @property
    def local_variables(self) -> list[Variable]:
        return self._collection(GraphKeys.LOCAL_VARIABLES)

    @property
    def variables(self) -> list[Variable]:
        return self.global_variables + self.local_variables

    @property
    def trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.global_variables if not variable.trainable]

    weights, trainable_weights = variables, trainable_variables
    non_trainable_weights = non_trainable_variables


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Getter | None = None,
    **kwargs: Any,
) -> Template:
    """The function, such that its first call makes its variables and later calls share them."""
    function = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(name_, function, create_scope_now_, unique_name_, custom_getter_)
