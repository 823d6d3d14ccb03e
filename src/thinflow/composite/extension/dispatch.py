"""Lets a user's types take over functions of the API."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

from thinflow.core.overloads import Arguments, Function, Keywords, overloads_of, role_handlers
from thinflow.core.roles import Role
from thinflow.core.signatures import signature as signature_of

_undo: dict[Callable[..., Any], list[Callable[[], None]]] = {}
"""For each decorated function, what takes its handlers out again."""


def _add(target: Callable[..., Any], table: list[Any], entry: object) -> None:
    table.append(entry)
    _undo.setdefault(target, []).append(functools.partial(table.remove, entry))


def _is_instance(value: object, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(_is_instance(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list | tuple) and all(_is_instance(v, parts[0]) for v in value)
    return isinstance(value, kind)


def dispatch_for_api(api: Callable[..., Any], *signatures: dict[Any, Any]) -> Callable[[Any], Any]:
    """Decorates a function that is called in the place of `api` for arguments of some types.

    The types are in `signatures`, by parameter name or position, or else in its annotations.
    """
    record = overloads_of(api)
    signature = inspect.signature(api)
    names = list(signature.parameters)

    def register(target: Callable[..., Any]) -> Callable[..., Any]:
        hints = {n: kind for n, kind in typing.get_type_hints(target).items() if n != "return"}
        wanted = [
            {names[key] if isinstance(key, int) else key: kind for key, kind in each.items()}
            for each in signatures or [hints]
        ]
        if not all(each and each.keys() <= set(names) for each in wanted):
            raise ValueError(f"Give types for some of {api.__name__}'s parameters: {names}.")
        takes_name = "name" in signature_of(target).parameters

        def handler(function: object, args: Arguments, kwargs: Keywords) -> Any:
            bound = signature.bind(*args, **kwargs)
            given = bound.arguments
            if not any(all(_is_instance(given.get(n), k) for n, k in w.items()) for w in wanted):
                return NotImplemented
            if not takes_name:
                given.pop("name", None)
            return target(*bound.args, **bound.kwargs)

        _add(target, record.handlers, handler)
        return target

    return register


def _for_role(role: Role, *kinds: object) -> Callable[[Function], Function]:
    def register(target: Function) -> Function:
        def handler(function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
            given = dict(overloads_of(function).signature.bind(*args, **kwargs).arguments)
            operands = [given.pop(name) for name in list(given)[: len(kinds)]]
            if not all(map(_is_instance, operands, kinds)):
                return NotImplemented
            return target(functools.partial(function, **given), *operands)

        _add(target, role_handlers, (role, handler))
        return target

    return register


def dispatch_for_unary_elementwise_apis(x_type: type) -> Callable[[Any], Any]:
    """Decorates `handler(api_func, x)`, which serves all element-wise functions of one value."""
    return _for_role(Role.UNARY, x_type)


def dispatch_for_binary_elementwise_apis(x_type: type, y_type: type) -> Callable[[Any], Any]:
    """Decorates `handler(api_func, x, y)`, which serves all element-wise functions of two."""
    return _for_role(Role.BINARY, x_type, y_type)


def dispatch_for_binary_elementwise_assert_apis(x_type: Any, y_type: Any) -> Callable[[Any], Any]:
    """Decorates `handler(assert_func, x, y)`, which serves all assertions that compare."""
    return _for_role(Role.ASSERTION, x_type, y_type)


def unregister_dispatch_for(dispatch_target: Callable[..., Any]) -> None:
    """Undoes the decoration of a function by any of the dispatch decorators."""
    if dispatch_target not in _undo:
        raise ValueError(f"{dispatch_target} was not registered with a dispatch decorator.")
    for undo in _undo.pop(dispatch_target):
        undo()
