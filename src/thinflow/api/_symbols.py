"""The dotted names of public functions and classes, by which libraries store them in files."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from types import FunctionType

# Of a function's aliases, TensorFlow prefers the one that comes first here.
_NAMESPACES = (
    *("math", "linalg", "strings", "debugging", "dtypes", "", "random", "nn", "io", "image"),
    *("math.special", "nn.experimental", "random.experimental", "signal", "sparse", "ragged"),
    *("bitwise", "sets", "audio", "quantization", "__operators__"),
    *("compat.v1", "compat.v1.nn", "compat.v1.math", "compat.v1.image", "compat.v1.losses"),
)
# Where it departs from that order.
_PREFERRED = (
    *("cast", "einsum", "eye", "norm", "tensordot", "as_dtype", "nn.log_softmax", "nn.softmax"),
    *("nn.softsign", "nn.silu", "nn.local_response_normalization", "math.floormod"),
)

_registered: dict[str, object] = {}


def register_names(symbol: object, *names: str) -> None:
    """Adds the names of a library's own symbol. The first is the one that `name_of` gives."""
    _registered.update(dict.fromkeys(names, symbol))


def symbol_of(name: str) -> object | None:
    """What a name such as "nn.relu" stands for, in `tf` or else in `tf.compat.v1`."""
    if name in _registered:
        return _registered[name]
    found = _find(name)
    return _find(f"compat.v1.{name}") if found is None else found


def name_of(symbol: object) -> str | None:
    """The name that TensorFlow prefers for a public function or class, such as "math.multiply"."""
    for name, registered in _registered.items():
        if registered is symbol:
            return name
    if getattr(symbol, "__module__", None) == "thinflow.api.raw_ops":
        return f"raw_ops.{getattr(symbol, '__name__', '')}"
    # The namespaces are loaded one by one, since most functions are in the first few.
    for namespace in (None, *_NAMESPACES):
        if id(symbol) in (names := _names_in(namespace)):
            return names[id(symbol)]
    return None


def _find(name: str) -> object | None:
    found: object = importlib.import_module("thinflow.api")
    for part in filter(None, name.split(".")):
        found = getattr(found, part, None)
        if found is None:
            break
    return found


def _members(namespace: str | None) -> Iterator[str]:
    if namespace is None:
        return iter(_PREFERRED)
    module = _find(namespace)
    names = getattr(module, "__all__", None) or dir(module)
    return (f"{namespace}.{name}".lstrip(".") for name in names if name[0] != "_")


@functools.cache
def _names_in(namespace: str | None) -> dict[int, str]:
    names: dict[int, str] = {}
    for name in _members(namespace):
        member = _find(name)
        if isinstance(member, FunctionType | type):
            names.setdefault(id(member), name)
    return names
