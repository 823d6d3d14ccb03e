"""`tf_export`: the public names of symbols, under which Keras 2 saves an op that is a layer."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from thinflow.api import _symbols

_OF_KERAS: dict[str, object] = {}
_KERAS_NAMES = "_keras_api_names", "_keras_api_names_v1"


class api_export:
    """A decorator that gives a symbol its names in an API, and in that API's first version."""

    def __init__(
        self,
        *args: str,
        api_name: str = "tensorflow",
        v1: Sequence[str] | None = None,
        allow_multiple_exports: bool = True,
    ) -> None:
        self._names, self._older, self._api = args, args if v1 is None else tuple(v1), api_name

    def __call__(self, func: Any) -> Any:
        older = [f"compat.v1.{name}" for name in self._older]
        if self._api == "tensorflow":
            _symbols.register_names(func, *self._names, *older)
        else:
            for attribute, names in zip(_KERAS_NAMES, (self._names, self._older), strict=True):
                setattr(func, attribute, names)
            _OF_KERAS.update(dict.fromkeys([*self._names, *older], func))
        return func

    def export_constant(self, module_name: str, name: str) -> None:
        """Only the generator of an API would need to know."""


tf_export = functools.partial(api_export, api_name="tensorflow")
keras_export = functools.partial(api_export, api_name="keras")


def get_canonical_name_for_symbol(
    symbol: object, api_name: str = "tensorflow", add_prefix_to_v1_names: bool = False
) -> str | None:
    """The first name of a symbol, without "tf.", or `None` if it is not public."""
    if api_name == "tensorflow":
        name = _symbols.name_of(symbol)
    else:
        # A subclass does not have the names of its base.
        names, older = (getattr(symbol, "__dict__", {}).get(each, ()) for each in _KERAS_NAMES)
        name = next(iter([*names, *(f"compat.v1.{each}" for each in older)]), None)
    return name if name is None or add_prefix_to_v1_names else name.removeprefix("compat.v1.")


def get_symbol_from_name(name: str) -> object:
    """The symbol that has this name, or `None`."""
    return _OF_KERAS[name] if name in _OF_KERAS else _symbols.symbol_of(name)
