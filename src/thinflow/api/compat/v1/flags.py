"""`tf.compat.v1.flags`: Abseil's flags, which parse the command line when one is first read."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from absl import flags as _flags

_OLD_KEYWORDS = {"flag_name": "name", "default_value": "default", "docstring": "help"}


class _ParsedOnDemand:
    """Stands for `absl.flags.FLAGS`."""

    def __getattr__(self, name: str) -> Any:
        if name in _flags.FLAGS and not _flags.FLAGS.is_parsed():
            _flags.FLAGS(sys.argv, known_only=True)
        return getattr(_flags.FLAGS, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_flags.FLAGS, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_flags.FLAGS, name)

    def __getitem__(self, name: str) -> _flags.Flag:
        return _flags.FLAGS[name]

    def __setitem__(self, name: str, flag: _flags.Flag) -> None:
        _flags.FLAGS[name] = flag

    def __iter__(self) -> Iterator[str]:
        return iter(_flags.FLAGS)

    def __len__(self) -> int:
        return len(_flags.FLAGS)

    def __dir__(self) -> list[str]:
        return dir(_flags.FLAGS)

    def __str__(self) -> str:
        return str(_flags.FLAGS)

    def __call__(self, argv: list[str], known_only: bool = False) -> list[str]:
        return _flags.FLAGS(argv, known_only)


def _with_old_keywords(define: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(define)
    def older(*args: Any, **kwargs: Any) -> Any:
        return define(*args, **{_OLD_KEYWORDS.get(key, key): v for key, v in kwargs.items()})

    return older


# Help then lists a flag under the program's module rather than under this one.
_flags.disclaim_key_flags()

FLAGS = _ParsedOnDemand()
DEFINE_string = _with_old_keywords(_flags.DEFINE_string)
DEFINE_boolean = DEFINE_bool = _with_old_keywords(_flags.DEFINE_boolean)
DEFINE_float = _with_old_keywords(_flags.DEFINE_float)
DEFINE_integer = _with_old_keywords(_flags.DEFINE_integer)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_flags, name)
