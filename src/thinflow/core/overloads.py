"""Lets ragged, sparse and user-defined values take over a public function."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class NotDenseError(ValueError, TypeError):
    """What a composite value's `__tf_tensor__` raises, since it is no single tensor.

    `handler(function, arguments, keywords)` is the last overload of whichever function met the
    value. So a kind of value can serve functions of any layer, without importing them.
    """

    def __init__(self, message: str, handler: Callable[..., Any] | None = None) -> None:
        super().__init__(message)
        self.handler = handler


def overloadable(function: Function) -> Function:
    """If `function` meets a value that is not dense, its overloads get the call instead.

    Dense calls pay for no type test. So the function must convert its arguments before it has any
    effect.
    """

    @functools.wraps(function)
    def dispatching(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except NotDenseError as error:
            for handler in reversed(handlers):
                result = handler(*arguments, **keywords)
                if result is not NotImplemented:
                    return result
            if error.handler is not None:
                result = error.handler(dispatching, arguments, keywords)
                if result is not NotImplemented:
                    return result
            raise

    handlers: list[Callable[..., Any]] = []
    dispatching.overloads = handlers  # type: ignore[attr-defined]
    return cast(Function, dispatching)


def overload(target: Any) -> Callable[[Function], Function]:
    """Adds a handler to an `overloadable` function. It returns `NotImplemented` to decline."""

    def register(handler: Function) -> Function:
        target.overloads.append(handler)
        return handler

    return register


class NamedOverloads:
    """A `NotDenseError` handler that finds an overload by the function's name.

    An overload takes the function, and then its arguments but `name` by keyword, defaults included.
    Importing `provider` adds them, which happens when the first is needed.
    """

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._by_name: dict[str, Callable[..., Any]] = {}

    def of(self, names: str) -> Callable[[Function], Function]:
        """A decorator that adds an overload of the functions in a list separated by spaces."""

        def register(handler: Function) -> Function:
            self._by_name.update(dict.fromkeys(names.split(), handler))
            return handler

        return register

    def __call__(self, function: Any, arguments: Any, keywords: Any) -> Any:
        importlib.import_module(self._provider)
        handler = self._by_name.get(function.__name__)
        if handler is None:
            return NotImplemented
        bound = _signature(function).bind(*arguments, **keywords)
        bound.apply_defaults()
        bound.arguments.pop("name", None)
        return handler(function, **bound.arguments)


_signature = functools.cache(inspect.signature)
