"""`tf.Module`: a named container of variables and other modules."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.core import nest, scopes
from thinflow.core.trackable import AutoTrackable
from thinflow.core.variable import Variable

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<!^)(?=[A-Z][a-z])")


class Module(AutoTrackable):
    """Finds the variables and modules among its attributes, also inside nests."""

    _TF_MODULE_IGNORED_PROPERTIES = frozenset(
        {"_self_unconditional_dependency_names", "_self_unconditional_deferred_dependencies"}
    )

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = _WORD_START.sub("_", type(self).__name__).lower()
        elif not (name.isascii() and name.isidentifier()):
            raise ValueError(
                f"{name!r} is not a valid module name. Module names must be valid Python "
                "identifiers (e.g. a valid class name)."
            )
        self._name = name
        with scopes.name_scope(name) as scope:
            self._name_scope = scopes.name_scope(scope)

    @property
    def name(self) -> str:
        """The name that it was given, without the scopes that it was made in."""
        return self._name

    @property
    def name_scope(self) -> scopes.name_scope:
        """Its own name scope."""
        return self._name_scope

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Its variables by attribute name, and then those of its submodules."""
        return _variables(self, lambda variable: True)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        """Those of `variables` that are trainable."""
        return _variables(self, lambda variable: variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        """Those of `variables` that are not trainable."""
        return _variables(self, lambda variable: not variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        """The modules among its attributes, and theirs in turn."""
        return tuple(self._flatten(predicate=lambda leaf: isinstance(leaf, Module)))

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        with_path: bool = False,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """The leaves of its attributes. With their paths, a shared leaf comes once for each."""
        seen = {id(self)}

        def visit(module: Module, prefix: tuple[Any, ...], parents: set[int]) -> Iterator[Any]:
            submodules = []
            names = vars(module).keys() - module._TF_MODULE_IGNORED_PROPERTIES
            for name in sorted(names, key=attribute_traversal_key or str):
                for path, leaf in _leaves(module, name, expand_composites):
                    if not with_path and id(leaf) in seen:
                        continue
                    seen.add(id(leaf))
                    path = (*prefix, name, *path)
                    if predicate is None or predicate(leaf):
                        yield (path, leaf) if with_path else leaf
                    if recursive and isinstance(leaf, Module) and id(leaf) not in parents:
                        submodules.append((path, leaf))
            for path, submodule in submodules:
                yield from visit(submodule, path, parents | {id(submodule)})

        return visit(self, (), {id(self)})

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates a method that is to run in the module's name scope."""

        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        scoped.rewrap = cls.with_name_scope  # type: ignore[attr-defined]
        return scoped


def _leaves(module: Module, name: str, expand_composites: bool) -> list[tuple[Any, Any]]:
    value = vars(module)[name]
    try:
        return nest.flatten_with_tuple_paths(value, expand_composites)
    except TypeError as error:
        raise ValueError(f"Error processing property {name!r} of {value!r}: {error}") from None


def _variables(module: Module, wanted: Callable[[Variable], bool]) -> tuple[Variable, ...]:
    def predicate(leaf: object) -> bool:
        return isinstance(leaf, Variable) and wanted(leaf)

    return tuple(module._flatten(predicate=predicate, expand_composites=True))
