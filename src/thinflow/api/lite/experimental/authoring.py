"""`tf.lite.experimental.authoring`: says early whether a function will convert."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

from thinflow.api.lite._converter import TargetSpec, TFLiteConverter
from thinflow.mobile.packages import ConverterError

__all__ = ["compatible"]


class _Checked:
    """A `tf.function` that is converted at its first call, to see whether that works."""

    def __init__(self, target: Any, target_spec: TargetSpec | None, raise_exception: bool) -> None:
        functools.update_wrapper(self, target, updated=())
        self._target, self._target_spec, self._raises = target, target_spec, raise_exception
        self._log: list[str] | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> _Checked:
        if instance is None:
            return self
        bound = _Checked(self._target.__get__(instance, owner), self._target_spec, self._raises)
        return vars(instance).setdefault(self._target.__name__, bound)

    def __call__(self, *args: Any, **kwargs: object) -> Any:
        if self._log is None:
            self._log = []
            converter = TFLiteConverter([self.get_concrete_function(*args, **kwargs)])
            converter.target_spec = self._target_spec or converter.target_spec
            try:
                converter.convert()
            except ConverterError as error:
                self._log.append(f"COMPATIBILITY ERROR: {error}")
                if self._raises:
                    raise
                logging.getLogger("tensorflow").warning(self._log[0])
        return self._target(*args, **kwargs)

    def get_concrete_function(self, *args: Any, **kwargs: object) -> Any:
        return self._target.get_concrete_function(*args, **kwargs)

    def get_compatibility_log(self) -> list[str]:
        """What the first call found wrong."""
        if self._log is None:
            raise RuntimeError("The function has not been called, so it has not been checked.")
        return self._log


def compatible(
    target: Callable[..., Any] | None = None,
    converter_target_spec: TargetSpec | None = None,
    raise_exception: bool = False,
) -> Any:
    """Decorates a `tf.function`, so that its first call warns if it cannot be converted."""
    if target is None:
        return lambda target: _Checked(target, converter_target_spec, raise_exception)
    return _Checked(target, converter_target_spec, raise_exception)
