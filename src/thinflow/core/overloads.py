"""Lets ragged, sparse and user-defined values take over a public function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class NotDenseError(ValueError, TypeError):
    """What a composite value's `__tf_tensor__` raises, since it is no single tensor."""


def overloadable(function: Function) -> Function:
    """If `function` meets a value that is not dense, its overloads get the call instead.

    Dense calls pay for no type test. So the function must convert its arguments before it has any
    effect.
    """

    @functools.wraps(function)
    def dispatching(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except NotDenseError:
            for handler in reversed(handlers):
                result = handler(*arguments, **keywords)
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
