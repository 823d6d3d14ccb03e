"""The boolean and conditional expressions of converted code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from thinflow.core.registry import raw
from thinflow.tracing.autograph.statements import as_predicate, is_staged
from thinflow.tracing.branches import cond

Lazy = Callable[[], Any]


def local(read: Any) -> Any:
    """A variable that may be unbound. Python would report that differently inside a block."""
    try:
        return read()
    except NameError:
        (name,) = read.__code__.co_freevars
        message = f"cannot access local variable {name!r} where it is not associated with a value"
        raise UnboundLocalError(message, name=name) from None


def and_(value: Any, *rest: Lazy) -> Any:
    for index, operand in enumerate(rest):
        if is_staged(value):
            return cond(value, lambda: and_(operand(), *rest[index + 1 :]), lambda: value)  # noqa: B023
        if not value:
            break
        value = operand()
    return value


def or_(value: Any, *rest: Lazy) -> Any:
    for index, operand in enumerate(rest):
        if is_staged(value):
            return cond(value, lambda: value, lambda: or_(operand(), *rest[index + 1 :]))  # noqa: B023
        if value:
            break
        value = operand()
    return value


def not_(value: Any) -> Any:
    return raw.LogicalNot(value) if is_staged(value) else not value


def choose(test: Any, then: Lazy, otherwise: Lazy) -> Lazy:
    """The function that gives `then() if test else otherwise()`."""
    if is_staged(test):
        return functools.partial(cond, as_predicate(test, "an if expression"), then, otherwise)
    return then if test else otherwise


def compare(left: Any, link: tuple[Any, Lazy], *links: tuple[Any, Lazy]) -> Any:
    """`a < b < c`, of which each link is a comparison and its right operand."""
    holds, operand = link
    right = operand()
    result = holds(left, right)
    return and_(result, lambda: compare(right, *links)) if links else result
