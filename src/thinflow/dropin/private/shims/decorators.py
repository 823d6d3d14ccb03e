"""Decorators that can be looked through, as `tf_decorator` makes them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from thinflow.core.graph import PACKAGE_FOLDER
from thinflow.tracing.function import Function

Decorated = TypeVar("Decorated")
Target = Callable[..., Any]


class TFDecorator:
    """One layer around a function. A subclass may override `__call__`."""

    def __init__(
        self,
        decorator_name: str,
        target: Target,
        decorator_doc: str = "",
        decorator_argspec: inspect.FullArgSpec | None = None,
    ) -> None:
        functools.update_wrapper(self, target, ("__name__", "__qualname__", "__doc__"), ())
        self.decorator_name = decorator_name
        self.decorated_target = target
        self.decorator_doc = decorator_doc
        self.decorator_argspec = decorator_argspec

    def __get__(self, instance: object, owner: type | None = None) -> Target:
        return self.decorated_target.__get__(instance, owner)

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.decorated_target(*args, **kwargs)


def _signature_from(spec: inspect.FullArgSpec) -> inspect.Signature:
    kinds = inspect.Parameter
    defaults = dict(zip(spec.args[::-1], (spec.defaults or ())[::-1], strict=False))
    defaults.update(spec.kwonlydefaults or {})
    groups = (
        (kinds.POSITIONAL_OR_KEYWORD, spec.args),
        (kinds.VAR_POSITIONAL, [spec.varargs]),
        (kinds.KEYWORD_ONLY, spec.kwonlyargs or ()),
        (kinds.VAR_KEYWORD, [spec.varkw]),
    )
    return inspect.Signature(
        [
            inspect.Parameter(name, kind, default=defaults.get(name, kinds.empty))
            for kind, names in groups
            for name in names
            if name
        ]
    )


def make_decorator(
    target: Any,
    decorator_func: Any,
    decorator_name: str | None = None,
    decorator_doc: str = "",
    decorator_argspec: inspect.FullArgSpec | None = None,
) -> Any:
    """Gives a wrapper the name and signature of `target`, and lets `unwrap` see through it."""
    own = dict(vars(decorator_func))
    functools.update_wrapper(decorator_func, target)
    # `rewrap` describes the decorator that `target` came from, and not this one.
    vars(decorator_func).pop("rewrap", None)
    vars(decorator_func).update(own)
    name = decorator_name or sys._getframe(1).f_code.co_name
    decorator_func._tf_decorator = TFDecorator(name, target, decorator_doc, decorator_argspec)
    decorator_func.__wrapped__ = decorator_func.__original_wrapped__ = target
    decorator_func.__doc__ = decorator_doc or decorator_func.__doc__
    if decorator_argspec is None:
        with contextlib.suppress(TypeError, ValueError):  # Some built-ins have no signature.
            decorator_func.__signature__ = inspect.signature(target)
        return decorator_func
    signature = _signature_from(decorator_argspec)
    # The argspec of a bound method names `self`, which a call does not give.
    inner = [target, *(layer.decorated_target for layer in unwrap(target)[0])]
    if any(map(inspect.ismethod, inner)) and decorator_argspec.args[:1] == ["self"]:
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    decorator_func.__signature__ = signature
    return decorator_func


def _layer_of(function: Any) -> TFDecorator | None:
    if isinstance(function, TFDecorator):
        return function
    if isinstance(function, Function):
        has_source = hasattr(function, "_python_function")
        return TFDecorator("tf.function", function.python_function) if has_source else None
    code = getattr(function, "__code__", None)
    is_ours = code is not None and code.co_filename.startswith(PACKAGE_FOLDER)
    layer = getattr(function, "_tf_decorator", None)
    # Our wrappers stand for TensorFlow's, and may have copied the layer of what they wrap.
    wrapped = getattr(function, "__wrapped__", None) if is_ours else None
    if wrapped is not None and getattr(layer, "decorated_target", None) is not wrapped:
        return TFDecorator(function.__name__, wrapped)
    return layer if isinstance(layer, TFDecorator) else None


def unwrap(maybe_tf_decorator: Any) -> tuple[list[TFDecorator], Any]:
    """The layers around a function, outermost first, and the function inside them."""
    layers, inner = [], maybe_tf_decorator
    while (layer := _layer_of(inner)) is not None:
        layers.append(layer)
        inner = layer.decorated_target
    return layers, inner


def contextmanager(target: Callable[..., Iterator[object]]) -> Target:
    """`contextlib.contextmanager`, whose result can be looked through."""
    return make_decorator(target, contextlib.contextmanager(target), "contextmanager")


def unchanged(obj: Decorated) -> Decorated:
    """A mark for TensorFlow's generator of documentation, which means nothing to a program."""
    return obj
