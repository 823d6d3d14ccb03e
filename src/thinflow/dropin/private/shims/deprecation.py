"""The decorators with which libraries warn that something of theirs is deprecated."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.api import get_logger
from thinflow.dropin.private.shims.decorators import Target, make_decorator, unchanged

Decorator = Callable[[Any], Any]
_silenced: list[None] = []


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """A scope without these warnings."""
    _silenced.append(None)
    try:
        yield
    finally:
        _silenced.pop()


def _warning_when(
    find: Callable[[Target, Any, Any], list[str]], date: str | None, instructions: str, once: bool
) -> Decorator:
    """A decorator that warns of what `find(function, args, kwargs)` names."""
    when = f"after {date}" if date else "in a future version"

    def decorate(target: Any) -> Any:
        function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
        warned: set[str] = set()

        def warning(*args: object, **kwargs: object) -> object:
            for subject in () if _silenced else find(function, args, kwargs):
                if not (once and subject in warned):
                    warned.add(subject)
                    text = "%s is deprecated and will be removed %s. %s"
                    get_logger().warning(text, subject, when, instructions)
            return function(*args, **kwargs)

        if isinstance(target, property):
            return property(decorate(target.fget), target.fset, target.fdel, target.__doc__)
        made = make_decorator(function, warning, "deprecated")
        if isinstance(target, type):
            target.__init__ = made  # type: ignore[misc]
            return target
        return made

    return decorate


def deprecated(date: str | None, instructions: str, warn_once: bool = True) -> Decorator:
    """Warns when a function or a class is called."""
    return _warning_when(
        lambda function, *_: [function.__qualname__], date, instructions, warn_once
    )


def _given(function: Target, args: Any, kwargs: Any) -> dict[str, object]:
    names = inspect.signature(function).parameters if args else ()
    return dict(zip(names, args, strict=False)) | kwargs


def _equal(value: object, other: object) -> bool:
    return value is other or (isinstance(value, str | int | float) and value == other)


def deprecated_args(
    date: str | None, instructions: str, *deprecated_arg_names_or_tuples: Any, **kwargs: bool
) -> Decorator:
    """Warns when one of some arguments is given. A pair is a name and its one harmless value."""
    harmless: dict[str, object] = dict(
        each if isinstance(each, tuple) else (each, inspect.Parameter.empty)
        for each in deprecated_arg_names_or_tuples
    )

    def find(function: Target, *call: Any) -> list[str]:
        given = _given(function, *call)
        used = [n for n, value in harmless.items() if n in given and not _equal(given[n], value)]
        return [f"The argument {name} of {function.__qualname__}" for name in used]

    return _warning_when(find, date, instructions, kwargs.get("warn_once", True))


def deprecated_arg_values(
    date: str | None, instructions: str, warn_once: bool = True, **deprecated_kwargs: object
) -> Decorator:
    """Warns when one of some arguments has a certain value."""

    def find(function: Target, *call: Any) -> list[str]:
        given = _given(function, *call)
        return [
            f"Calling {function.__qualname__} with {name}={value!r}"
            for name, value in deprecated_kwargs.items()
            if name in given and _equal(given[name], value)
        ]

    return _warning_when(find, date, instructions, warn_once)


def deprecated_alias(
    deprecated_name: str, name: str, func_or_class: Any, warn_once: bool = True
) -> Any:
    """A second name for a function or a class, which warns when it is called."""
    if isinstance(func_or_class, type):
        func_or_class = type(func_or_class.__name__, (func_or_class,), {})
    advice = f"Use {name} instead."
    return _warning_when(lambda *_: [deprecated_name], None, advice, warn_once)(func_or_class)


def deprecated_endpoints(*args: str) -> Decorator:
    """Marks names for the generator of an API, which has already run."""
    return unchanged
