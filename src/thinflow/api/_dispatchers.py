"""TensorFlow's fallback dispatchers, by which a library's symbolic values take over functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from thinflow.core.overloads import (
    Arguments,
    Function,
    Keywords,
    global_fallbacks,
    overloadable,
    overloads_of,
)


class OpDispatcher:
    """Takes over the calls of one function that the function refuses."""

    NOT_SUPPORTED: ClassVar[object] = object()

    def handle(self, args: Arguments, kwargs: Keywords) -> Any:
        """The result of the call, or `NOT_SUPPORTED`."""
        return self.NOT_SUPPORTED

    def register(self, op: Callable[..., Any]) -> None:
        """Makes it a fallback of `op`, which is a public function or has `add_dispatch_support`."""
        if not hasattr(op, "overloads"):
            raise AssertionError(f"Dispatching is not enabled for {op}.")
        overloads_of(op).fallbacks.append(lambda _, *call: _unless_declined(self.handle(*call)))


class GlobalOpDispatcher:
    """Takes over the calls of any public function that the function refuses."""

    NOT_SUPPORTED = OpDispatcher.NOT_SUPPORTED

    def handle(self, op: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
        """The result of the call, or `NOT_SUPPORTED`."""
        return self.NOT_SUPPORTED

    def register(self) -> None:
        """Makes it a fallback of every function."""
        global_fallbacks.append(lambda *call: _unless_declined(self.handle(*call)))


def _unless_declined(result: object) -> object:
    return NotImplemented if result is OpDispatcher.NOT_SUPPORTED else result


def add_dispatch_support(
    target: Callable[..., Any] | None = None, iterable_parameters: Sequence[str] | None = None
) -> Callable[..., Any]:
    """Decorates a library's own function so that dispatchers can take it over.

    The arguments in `iterable_parameters` are made lists, so that a refused call does not use up
    an iterator.
    """
    if target is None:
        return functools.partial(add_dispatch_support, iterable_parameters=iterable_parameters)
    dispatching = overloadable()(target)
    if not iterable_parameters:
        return dispatching

    @functools.wraps(dispatching)
    def listing(*args: Any, **kwargs: object) -> Any:
        bound = overloads_of(dispatching).signature.bind(*args, **kwargs)
        for name in bound.arguments.keys() & set(iterable_parameters):
            bound.arguments[name] = list(bound.arguments[name])
        return dispatching(*bound.args, **bound.kwargs)

    return listing


def dispatch_for_types(op: Callable[..., Any], *types: type) -> Callable[[Function], Function]:
    """Decorates a function that gets the refused calls of `op` with an argument of these types."""

    def matches(value: object) -> bool:
        items = value if isinstance(value, list | tuple) else ()
        return isinstance(value, types) or any(isinstance(item, types) for item in items)

    def register(target: Function) -> Function:
        def fallback(function: object, args: Arguments, kwargs: Keywords) -> Any:
            wanted = any(map(matches, (*args, *kwargs.values())))
            return target(*args, **kwargs) if wanted else NotImplemented

        overloads_of(op).fallbacks.append(fallback)
        return target

    return register
