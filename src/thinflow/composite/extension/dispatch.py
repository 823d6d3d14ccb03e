"""Lets a user's types take over functions of the API."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

from thinflow.composite.ragged.overloads import BINARY_ELEMENTWISE, UNARY_ELEMENTWISE

_BINARY = frozenset(BINARY_ELEMENTWISE.split())
_ASSERTS = frozenset(name for name in _BINARY if name.startswith("assert_"))
_elementwise: list[tuple[Any, frozenset[str], tuple[Any, ...]]] = []
_overloads: list[tuple[Any, Any, Any]] = []


def _is_instance(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(_is_instance(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list | tuple) and all(_is_instance(v, parts[0]) for v in value)
    return isinstance(value, kind)


def dispatch_for_api(api: Any, *signatures: dict[Any, Any]) -> Callable[[Any], Any]:
    """Decorates a function that is called in the place of `api` for arguments of some types.

    The types are in `signatures`, by parameter name or position, or else in its annotations.
    """
    if not hasattr(api, "overloads"):
        raise ValueError(f"{api} does not support dispatch.")
    signature = inspect.signature(api)
    names = list(signature.parameters)

    def register(target: Any) -> Any:
        hints = {n: kind for n, kind in typing.get_type_hints(target).items() if n != "return"}
        wanted = [
            {names[key] if isinstance(key, int) else key: kind for key, kind in each.items()}
            for each in signatures or [hints]
        ]
        if not all(each and each.keys() <= set(names) for each in wanted):
            raise ValueError(f"Give types for some of {api.__name__}'s parameters: {names}.")
        takes_name = "name" in inspect.signature(target).parameters

        def handler(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            given = bound.arguments
            if not any(all(_is_instance(given.get(n), k) for n, k in w.items()) for w in wanted):
                return NotImplemented
            if not takes_name:
                given.pop("name", None)
            return target(*bound.args, **bound.kwargs)

        api.overloads.append(handler)
        _overloads.append((target, api, handler))
        return target

    return register


def _for_names(names: frozenset[str], *kinds: Any) -> Callable[[Any], Any]:
    def register(target: Any) -> Any:
        _elementwise.append((target, names, kinds))
        return target

    return register


def dispatch_for_unary_elementwise_apis(x_type: Any) -> Callable[[Any], Any]:
    """Decorates `handler(api_func, x)`, which serves all element-wise functions of one value."""
    return _for_names(frozenset(UNARY_ELEMENTWISE.split()), x_type)


def dispatch_for_binary_elementwise_apis(x_type: Any, y_type: Any) -> Callable[[Any], Any]:
    """Decorates `handler(api_func, x, y)`, which serves all element-wise functions of two."""
    return _for_names(_BINARY - _ASSERTS, x_type, y_type)


def dispatch_for_binary_elementwise_assert_apis(x_type: Any, y_type: Any) -> Callable[[Any], Any]:
    """Decorates `handler(assert_func, x, y)`, which serves all assertions that compare."""
    return _for_names(_ASSERTS, x_type, y_type)


def unregister_dispatch_for(dispatch_target: Any) -> None:
    """Undoes the decoration of a function by any of the dispatch decorators."""
    if not any(entry[0] is dispatch_target for entry in (*_elementwise, *_overloads)):
        raise ValueError(f"{dispatch_target} was not registered with a dispatch decorator.")
    for target, api, handler in _overloads:
        if target is dispatch_target:
            api.overloads.remove(handler)
    for table in (_elementwise, _overloads):
        table[:] = [entry for entry in table if entry[0] is not dispatch_target]


def elementwise_handler(function: Any, arguments: Any, keywords: Any) -> Any:
    """The last overload of any function that has met an extension type."""
    for target, names, kinds in reversed(_elementwise):
        if function.__name__ in names:
            given = dict(inspect.signature(function).bind(*arguments, **keywords).arguments)
            operands = [given.pop(name) for name in list(given)[: len(kinds)]]
            if all(map(_is_instance, operands, kinds)):
                return target(functools.partial(function, **given), *operands)
    return NotImplemented
