"""Decides which functions are converted, and converts them."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import logging
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from thinflow.core.context import context
from thinflow.core.graph import PACKAGE_FOLDER
from thinflow.tracing.autograph import (
    builtin_functions,
    expressions,
    iteration,
    sources,
    statements,
)
from thinflow.tracing.autograph.rewriting import RUNTIME

# These never branch on a tensor, so converting them would only cost time.
_LIBRARIES = sys.stdlib_module_names | {
    *("matplotlib", "mock", "numpy", "optree", "pandas", "PIL", "scipy"),
    *("keras", "thinflow"),
}
# These do only in the functions that they give to `tf.function` themselves.
_ONLY_ON_REQUEST = frozenset({"tensorflow_probability", "tf_keras"})
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_codes: dict[int, tuple[Any, types.CodeType | None]] = {}
"""By the original's identity, since equal code may come from different files."""


class Feature(enum.Enum):
    """TensorFlow's optional conversions."""

    ALL = "ALL"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"


def check_features(features: Any, argument: str) -> None:
    """Accepts the features that are always in effect, and refuses the others."""
    for feature in [features] if isinstance(features, Feature) else features or ():
        if feature not in (Feature.EQUALITY_OPERATORS, Feature.AUTO_CONTROL_DEPS):
            raise NotImplementedError(f"{feature} in {argument} is not supported.")


class Verbosity:
    """What `tf.autograph.set_verbosity` was last given."""

    level = 0
    to_stdout = False


def _log(level: int, message: str) -> None:
    if Verbosity.level >= level:
        logging.getLogger("tensorflow").info(message)
        if Verbosity.to_stdout:
            print(message)


def _is_library(function: types.FunctionType, requested: bool) -> bool:
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in _ONLY_ON_REQUEST:
        # A wrapper bears the module of what it wraps, which is reached only by converting it.
        return not requested and str(function.__module__).partition(".")[0] in _ONLY_ON_REQUEST
    if package in sys.stdlib_module_names:
        # A user's module may have the name of a standard one.
        return function.__code__.co_filename.startswith((sys.base_prefix, "<frozen"))
    return package in _LIBRARIES


def _converted_code(function: types.FunctionType, requested: bool) -> types.CodeType | None:
    code = function.__code__
    entry = _codes.get(key := id(code))
    if entry is None:
        made = None
        try:
            made = sources.rewritten_code(code, function.__globals__)
            _log(1, f"AutoGraph converted {code.co_qualname}.")
            if Verbosity.level >= 2:
                _log(2, to_code(function))
        except (sources.NoSource, RecursionError) as error:
            message = f"AutoGraph will run {code.co_qualname} as it is, because {error}."
            if requested and not code.co_filename.startswith("<"):
                logging.getLogger("tensorflow").warning(message)
            else:
                _log(1, message)
        entry = _codes[key] = weakref.ref(code, lambda _, pop=_codes.pop: pop(key, None)), made  # type: ignore[misc]
    return entry[1]


def _converted_function(function: Any, requested: bool) -> Any:
    code = function.__code__
    if code.co_filename.startswith(PACKAGE_FOLDER):
        # One of our decorators, which says how to put it around another function.
        rewrap = function.__dict__.get("rewrap")
        return rewrap(converted(function.__wrapped__, requested)) if rewrap else function
    if RUNTIME in code.co_freevars or code.co_flags & _SUSPENDS or _is_library(function, requested):
        return function
    made = _converted_code(function, requested)
    if made is None:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = _RUNTIME_CELL
    closure = tuple(cells.get(name) or types.CellType() for name in made.co_freevars)
    result = types.FunctionType(
        made, function.__globals__, function.__name__, function.__defaults__, closure
    )
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def converted(function: Any, requested: bool = False) -> Any:
    """What converted code calls in the place of `function`.

    If the user has `requested` this very one, a failure to convert it is worth a warning.
    """
    kind = type(function)
    if kind is types.FunctionType:
        return _converted_function(function, requested)
    if kind is types.MethodType:
        inner = converted(function.__func__, requested)
        return function if inner is function.__func__ else kind(inner, function.__self__)
    if kind is types.BuiltinFunctionType or isinstance(function, type):
        return builtin_functions.OVERLOADS.get(id(function), function)
    if kind is functools.partial:
        return kind(converted(function.func, requested), *function.args, **function.keywords)
    call = inspect.getattr_static(kind, "__call__", None)
    if isinstance(call, types.FunctionType):
        inner = _converted_function(call, requested)
        return function if inner is call else types.MethodType(inner, function)
    return function


def converted_if_enabled(function: Any) -> Any:
    """For a function that is given to one of ours: converted, if the caller's code is."""
    return converted(function) if getattr(context.graph, "autograph", False) else function


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Decorates a function that AutoGraph leaves alone, with all that it calls."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        graph = context.graph
        if not getattr(graph, "autograph", False):
            return func(*args, **kwargs)
        graph.autograph = False
        try:
            return func(*args, **kwargs)
        finally:
            graph.autograph = True

    unconverted.__dict__.pop("rewrap", None)
    return unconverted


def to_code(function: Any) -> str:
    """The converted source of a function or a method."""
    try:
        return ast.unparse(sources.rewritten_syntax(function.__code__, function.__globals__))
    except sources.NoSource as error:
        raise ValueError(f"AutoGraph cannot convert {function!r}, because {error}.") from None


_RUNTIME_CELL = types.CellType(
    types.SimpleNamespace(
        converted=converted,
        if_=statements.if_,
        while_=iteration.while_,
        for_=iteration.for_,
        local=expressions.local,
        and_=expressions.and_,
        or_=expressions.or_,
        not_=expressions.not_,
        choose=expressions.choose,
        compare=expressions.compare,
        without_ours=builtin_functions.without_ours,
    )
)
