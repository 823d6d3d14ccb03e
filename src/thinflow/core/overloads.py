"""Lets values that are not dense tensors take over a public function.

A call is offered, in this order, to:

1. the handlers that users registered for the function or for its roles;
2. the overload that a composite argument's type has for one of the function's roles;
3. the function itself;
4. if that refuses its arguments, the fallbacks of the function and then those of all functions.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

from thinflow.core.context import context
from thinflow.core.locks import cached_property
from thinflow.core.roles import TAKE_LISTS, Role

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]
Handler: TypeAlias = Callable[[Callable[..., Any], Arguments, Keywords], Any]
"""(the public function, its arguments, its keywords) -> its result, or `NotImplemented`."""
Naming: TypeAlias = Handler
"""Calls a function while a graph is built, and names the nodes that it makes."""

REFUSALS = (TypeError, ValueError, AttributeError)
"""What a function raises for an argument that it cannot make a tensor of."""

role_handlers: list[tuple[Role, Handler]] = []
"""Users' handlers for all functions in a role. They see the calls with a composite argument."""
global_fallbacks: list[Handler] = []

_OVERLOADING_TYPES: set[type] = set()


class NotDenseError(ValueError, TypeError):
    """What a composite value's `__tf_tensor__` raises, since it is no single tensor."""


class RoleOverloads:
    """The overloads of one kind of value, which importing `provider` adds at their first use.

    An overload takes the function, and then its arguments but `name` by keyword, defaults included.
    """

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._by_role: dict[Role, Callable[..., Any]] = {}

    def of(self, *roles: Role) -> Callable[[Function], Function]:
        """A decorator that adds the overload of the functions in these roles."""

        def register(overload: Function) -> Function:
            self._by_role.update(dict.fromkeys(roles, overload))
            return overload

        return register

    def call(self, record: Overloads, arguments: Arguments, keywords: Keywords) -> object:
        importlib.import_module(self._provider)
        for role in record.roles:
            if role in self._by_role:
                bound = record.signature.bind(*arguments, **keywords)
                bound.apply_defaults()
                bound.arguments.pop("name", None)
                return self._by_role[role](record.function, **bound.arguments)
        return NotImplemented


class Overloading:
    """The base of the types whose values make a function look for an overload."""

    __slots__ = ()
    _role_overloads: ClassVar[RoleOverloads | None] = None

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        _OVERLOADING_TYPES.add(cls)


class Overloads:
    """All that may take over one public function. The function has it as `overloads`."""

    function: Callable[..., Any]
    naming: Naming | None = None

    # Keras 2 saves the closure of a `Lambda` layer's function, and can write a callable by name.
    __name__ = "overloads"

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self.function(*arguments, **keywords)

    def __init__(self, roles: tuple[Role, ...]) -> None:
        self.roles = roles
        self.handlers: list[Handler] = []
        """They see every call before the function does, the newest first."""
        self.fallbacks: list[Handler] = []
        """They see the calls that the function refused."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def take_over(self, arguments: Arguments, keywords: Keywords) -> object:
        for_roles = [handler for role, handler in role_handlers if role in self.roles]
        for handler in reversed(for_roles + self.handlers):
            if (result := handler(self.function, arguments, keywords)) is not NotImplemented:
                return result
        for value in _with_list_items(arguments, keywords):
            if isinstance(value, Overloading) and value._role_overloads is not None:
                result = value._role_overloads.call(self, arguments, keywords)
                if result is not NotImplemented:
                    return result
        return NotImplemented

    def fall_back(self, arguments: Arguments, keywords: Keywords) -> object:
        """Offers a refused call to the fallbacks, unless another public function made it."""
        fallbacks = self.fallbacks + global_fallbacks
        if fallbacks and not _is_inside_public_function(sys._getframe(2)):
            for fallback in fallbacks:
                if (result := fallback(self.function, arguments, keywords)) is not NotImplemented:
                    return result
        return NotImplemented


def _with_list_items(arguments: Arguments, keywords: Keywords) -> Iterator[object]:
    for value in (*arguments, *keywords.values()):
        yield from value if isinstance(value, list | tuple) else (value,)


def _is_inside_public_function(frame: FrameType | None) -> bool:
    """A user's call is handed over whole, and not as the steps by which we compute it."""
    while frame is not None and frame.f_globals.get("__name__", "").startswith("thinflow."):
        if frame.f_globals is globals() and frame.f_code.co_name == "dispatching":
            return True
        frame = frame.f_back
    return False


def overloadable(*roles: Role) -> Callable[[Function], Function]:
    """Decorates a public function so that other values can take it over, as this module describes.

    The function must convert its arguments before it has any effect.
    """

    def decorate(function: Function) -> Function:
        record = Overloads(roles)
        handlers, all_dense = record.handlers, _OVERLOADING_TYPES.isdisjoint
        takes_list = not TAKE_LISTS.isdisjoint(roles)

        @functools.wraps(function)
        def dispatching(*arguments: object, **keywords: object) -> object:
            if not roles:
                dense = True
            elif takes_list:
                dense = all_dense(map(type, _with_list_items(arguments, keywords)))
            else:
                dense = all_dense(map(type, arguments)) and (
                    not keywords or all_dense(map(type, keywords.values()))
                )
            if handlers or not dense:
                result = record.take_over(arguments, keywords)
                if result is not NotImplemented:
                    return result
            try:
                if record.naming and context.graph is not None:
                    return record.naming(function, arguments, keywords)
                return function(*arguments, **keywords)
            except REFUSALS:
                result = record.fall_back(arguments, keywords)
                if result is NotImplemented:
                    raise
                return result

        return cast(Function, _own(record, dispatching))

    return decorate


def _own(record: Overloads, function: Function) -> Function:
    record.function = function
    vars(function)["overloads"] = record
    return function


def overloads_of(function: object) -> Overloads:
    """The record of an `overloadable` function."""
    record = getattr(function, "overloads", None)
    if not isinstance(record, Overloads):
        raise ValueError(f"{function} does not support dispatch.")
    return record


def with_shortcut(shortcut: Function, general: Callable[..., Any]) -> Function:
    """Makes `shortcut`, which passes on to `general` all but dense tensors, the public function."""
    return _own(overloads_of(general), shortcut)
