"""`tf_inspect`: Python's `inspect`, looking through decorators."""

from __future__ import annotations

import inspect as _inspect
from collections.abc import Callable
from inspect import FullArgSpec, Parameter, Signature, getdoc, getmembers, getmro
from typing import Any, NamedTuple

from thinflow.dropin.private.shims.decorators import Target, unwrap

__all__ = ["FullArgSpec", "Parameter", "Signature", "getdoc", "getmembers", "getmro"]


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[object, ...] | None


def getfullargspec(obj: Target) -> FullArgSpec:
    """The parameters. Ours have no annotations here: libraries compare them with their own."""
    layers, target = unwrap(obj)
    for layer in layers:
        if layer.decorator_argspec is not None:
            return layer.decorator_argspec
    is_ours = str(getattr(target, "__module__", "")).partition(".")[0] == "thinflow"
    # Ours may be a second set of parameters around another function.
    spec = _inspect.getfullargspec(obj if is_ours and hasattr(obj, "__signature__") else target)
    return spec._replace(annotations={}) if is_ours else spec


def getargspec(obj: Target) -> ArgSpec:
    """The parameters, with those that are keyword-only after the others."""
    spec = getfullargspec(obj)
    defaults = (*(spec.defaults or ()), *(spec.kwonlydefaults or {}).values())
    return ArgSpec(spec.args + spec.kwonlyargs, spec.varargs, spec.varkw, defaults or None)


def getcallargs(*func_and_positional: Any, **named: object) -> dict[str, object]:
    """The named parameters' values in a call. Those that the call lacks are left out."""
    function, *positional = func_and_positional
    spec = getfullargspec(function)
    if ismethod(function) and hasattr(function, "__self__"):
        positional.insert(0, function.__self__)
    defaults = dict(zip(spec.args[::-1], (spec.defaults or ())[::-1], strict=False))
    remaining = [name for name in spec.args if name not in named]
    given = dict(zip(remaining, positional, strict=False))
    return defaults | (spec.kwonlydefaults or {}) | named | given


def signature(obj: Target, *, follow_wrapped: bool = True) -> Signature:
    """The signature of the function inside the decorators."""
    return _inspect.signature(unwrap(obj)[1], follow_wrapped=follow_wrapped)


def _unwrapping(test: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda object: test(unwrap(object)[1])


isclass = _unwrapping(_inspect.isclass)
isfunction = _unwrapping(_inspect.isfunction)
ismethod = _unwrapping(_inspect.ismethod)
ismodule = _unwrapping(_inspect.ismodule)
