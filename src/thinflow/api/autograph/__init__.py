"""`tf.autograph`: the conversion that `tf.function` applies to Python control flow."""

from __future__ import annotations

from typing import Any

from thinflow.api.autograph import experimental
from thinflow.tracing.autograph import conversion

__all__ = ["experimental", "set_verbosity", "to_code", "to_graph", "trace"]


def _check(entity: Any, recursive: bool, features: Any) -> None:
    if not callable(entity):
        raise TypeError(f"AutoGraph converts functions and methods, not {entity!r}.")
    if not recursive:
        raise NotImplementedError("recursive=False is not supported. Use do_not_convert.")
    conversion.check_features(features, "experimental_optional_features")


def to_graph(
    entity: Any, recursive: bool = True, experimental_optional_features: Any = None
) -> Any:
    """A function like `entity` whose control flow also works on symbolic tensors."""
    _check(entity, recursive, experimental_optional_features)
    return conversion.converted(entity, requested=True)


def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """The source text of `to_graph(entity)`."""
    _check(entity, recursive, experimental_optional_features)
    if not hasattr(entity, "__code__"):
        raise TypeError(f"{entity!r} has no source. For a tf.function, pass its python_function.")
    return conversion.to_code(entity)


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """From level 1 each conversion is logged, and from level 2 its result too."""
    conversion.Verbosity.level, conversion.Verbosity.to_stdout = level, alsologtostdout


def trace(*args: Any) -> None:
    """Prints while a function is traced, rather than when its graph runs."""
    print(*args)
