"""Converts a value to the type that a field is annotated with."""

from __future__ import annotations

import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import TensorSpec, TypeSpec

_PLAIN = (int, float, bool, str, bytes, type(None))
_UNIONS = (typing.Union, types.UnionType)


class ImmutableDict(Mapping[Any, Any]):
    """What a field that is annotated as a `Mapping` holds."""

    def __init__(self, items: Any = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: object) -> Tensor:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"ImmutableDict({self._items})"


def check_annotation(kind: object, name: str) -> None:
    """Raises unless a field may have this type. A type given as text is checked at first use."""
    origin = typing.get_origin(kind)
    if origin in (tuple, Mapping, *_UNIONS):
        for part in typing.get_args(kind):
            check_annotation(None if part is ... else part, name)
    elif not (
        kind in (*_PLAIN, None, Tensor, DType, TensorShape)
        or isinstance(kind, str | typing.ForwardRef)
        or (origin is None and isinstance(kind, type) and issubclass(kind, CompositeTensor))
    ):
        raise TypeError(
            f"In field {name!r}: Unsupported type annotation {kind!r}. A field is a tensor, a "
            "composite tensor, a dtype, a shape, a number, text, or a Tuple, Mapping or Union of "
            "those."
        )


def convert(value: Any, kind: Any, path: str, for_spec: bool) -> Any:
    """`value` as a field of type `kind` holds it. In a spec, specs stand for tensors."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in _UNIONS:
        for part in parts:
            try:
                return convert(value, part, path, for_spec)
            except TypeError:
                continue
    elif origin is tuple:
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            kinds = parts[:1] * len(value) if parts[-1:] == (...,) else parts
            if len(kinds) == len(value):
                pairs = enumerate(zip(value, kinds, strict=True))
                return tuple(convert(*pair, f"{path}[{index}]", for_spec) for index, pair in pairs)
    elif origin is Mapping:
        if isinstance(value, Mapping):
            return ImmutableDict(
                (
                    convert(k, parts[0], path, for_spec),
                    convert(v, parts[1], f"{path}[{k!r}]", for_spec),
                )
                for k, v in value.items()
            )
    else:
        try:
            return _convert_leaf(value, kind, for_spec)
        except (TypeError, ValueError):
            pass
    raise TypeError(f"{path}: expected {getattr(kind, '__name__', kind)!r}, got {value!r}.")


def _convert_leaf(value: Any, kind: type, for_spec: bool) -> Any:
    if kind is DType:
        return as_dtype(value)
    if kind is TensorShape:
        return as_shape(value)
    if for_spec and kind not in _PLAIN:
        wanted = isinstance(value, TensorSpec if kind is Tensor else TypeSpec)
        if wanted and issubclass(value.value_type, kind):
            return value
    elif kind is Tensor:
        return convert_to_tensor(value)
    elif isinstance(value, kind):
        return value
    raise TypeError
