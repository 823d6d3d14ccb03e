"""Type specs: what is known of a tensor or a composite value, without the value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from thinflow.core import dtypes
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import make_eager
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import ArrayLike, DTypeLike, ShapeLike


class _NoSupertype(Exception):
    """Two serialisations differ in more than their shapes."""


class TypeSpec:
    """Describes a type of value.

    A subclass gives `value_type`, `_serialize` (its constructor's arguments), `_component_specs`,
    `_to_components` and `_from_components`. Comparison and merging follow from `_serialize`.
    """

    __slots__ = ()

    @property
    def value_type(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define value_type.")

    def _serialize(self) -> tuple[Any, ...]:
        raise NotImplementedError(f"{type(self).__name__} has to define _serialize.")

    @classmethod
    def _deserialize(cls, serialization: Any) -> Self:
        return cls(*serialization)

    @property
    def _component_specs(self) -> object:
        raise NotImplementedError(f"{type(self).__name__} has to define _component_specs.")

    def _to_components(self, value: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define _to_components.")

    def _from_components(self, components: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define _from_components.")

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value could be of both types."""
        other = spec_or_value
        if not isinstance(other, TypeSpec):
            other = type_spec_from_value(other)
        return type(self) is type(other) and _compatible(self._serialize(), other._serialize())

    def is_subtype_of(self, other: object) -> bool:
        """Whether every value of this type is of the other type too."""
        return type(self) is type(other) and other.most_specific_common_supertype([self]) == other

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Self | None:
        """The narrowest type that covers this one and the others, if there is one."""
        if any(type(other) is not type(self) for other in others):
            return None
        common = self._serialize()
        try:
            for other in others:
                common = _supertype(common, other._serialize())
        except _NoSupertype:
            return None
        return self._deserialize(common)

    def most_specific_compatible_type(self, other: TypeSpec) -> Self:
        """`most_specific_common_supertype` of two specs, which must have one."""
        common = self.most_specific_common_supertype([other])
        if common is None:
            raise ValueError(f"No TypeSpec is compatible with both {self} and {other}")
        return common

    def _relabel(self, change: Callable[[Any], Any]) -> Self:
        return self._deserialize(_map_parts(change, self._serialize()))

    def _with_tensor_ranks_only(self) -> Self:
        def forget(part: object) -> object:
            if isinstance(part, TensorShape) and part.rank is not None:
                return TensorShape([None] * part.rank)
            return part._with_tensor_ranks_only() if isinstance(part, TypeSpec) else part

        return self._relabel(forget)

    def _without_tensor_names(self) -> Self:
        return self._relabel(lambda p: p._without_tensor_names() if isinstance(p, TypeSpec) else p)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        return (_hashable(self._serialize()),)

    # Libraries' own specs call these two by their mangled names.
    @staticmethod
    def __make_cmp_key(value: object) -> Hashable:
        return _hashable(value)

    @staticmethod
    def __is_compatible(a: object, b: object) -> bool:
        return _compatible(a, b)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._deserialize, (self._serialize(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._serialize()!r}"


class BatchableTypeSpec(TypeSpec):
    """A spec whose values can be stacked along a new first axis."""

    __slots__ = ()

    def _batch(self, batch_size: int | None) -> TypeSpec:
        raise NotImplementedError(f"{type(self).__name__} has to define _batch.")

    def _unbatch(self) -> TypeSpec:
        raise NotImplementedError(f"{type(self).__name__} has to define _unbatch.")


def _pairs(a: Any, b: Any) -> Iterator[tuple[Any, Any]] | None:
    """The matching items of two containers, or `None` if they are not built alike."""
    if isinstance(a, Mapping):
        alike = isinstance(b, Mapping) and a.keys() == b.keys()
        return ((a[key], b[key]) for key in a) if alike else None
    alike = isinstance(b, list | tuple) and len(a) == len(b)
    if alike and getattr(a, "_fields", None) == getattr(b, "_fields", None):
        return zip(a, b, strict=True)
    return None


def _like(container: Any, items: list[Any]) -> object:
    if isinstance(container, Mapping):
        return type(container)(zip(container, items, strict=True))  # type: ignore[call-arg]
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def _map_parts(change: Callable[[Any], Any], part: object) -> object:
    if isinstance(part, list | tuple | Mapping):
        items = part.values() if isinstance(part, Mapping) else part
        return _like(part, [_map_parts(change, item) for item in items])
    return change(part)


def _compatible(a: object, b: object) -> bool:
    if isinstance(a, TypeSpec | TensorShape | DType):
        return type(a) is type(b) and a.is_compatible_with(b)
    if isinstance(a, list | tuple | Mapping):
        pairs = _pairs(a, b)
        return pairs is not None and all(_compatible(*pair) for pair in pairs)
    return _hashable(a) == _hashable(b)


def _supertype(a: object, b: object) -> Any:
    if isinstance(a, TypeSpec | TensorShape):
        common = a.most_specific_common_supertype([b])
        if common is not None:
            return common
    elif isinstance(a, list | tuple | Mapping):
        pairs = _pairs(a, b)
        if pairs is not None:
            return _like(a, [_supertype(*pair) for pair in pairs])
    elif _hashable(a) == _hashable(b):
        return a
    raise _NoSupertype


def _hashable(part: object) -> Hashable:
    if isinstance(part, TensorShape):
        return TensorShape, part._dims
    if isinstance(part, Mapping):
        return frozenset((key, _hashable(item)) for key, item in part.items())
    if isinstance(part, list | tuple):
        return tuple(map(_hashable, part))
    if isinstance(part, np.ndarray):
        return part.shape, tuple(part.flat)
    return part


class DenseSpec(TypeSpec):
    """The base of specs that are a shape, a dtype and a name."""

    __slots__ = ("_dtype", "_name", "_shape")

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike = dtypes.float32, name: str | None = None
    ) -> None:
        self._shape = as_shape(shape)
        self._dtype = as_dtype(dtype)
        self._name = name

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def name(self) -> str | None:
        return self._name

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._name

    def _key(self) -> tuple[object, ...]:
        return self._shape._dims, self._dtype, self._name

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether the dtypes are equal and the shapes compatible."""
        if not isinstance(spec_or_value, DenseSpec | self.value_type):
            return False
        same_dtype = self._dtype.is_compatible_with(spec_or_value.dtype)
        return same_dtype and self._shape.is_compatible_with(spec_or_value.shape)

    def __repr__(self) -> str:
        fields = f"shape={self._shape}, dtype={self._dtype!r}, name={self._name!r}"
        return f"{type(self).__name__}({fields})"


class TensorSpec(DenseSpec, BatchableTypeSpec):
    """Describes a tensor."""

    # Keras writes the module's name into the models that it saves.
    __module__ = "tensorflow.python.framework.tensor"
    __slots__ = ()

    @classmethod
    def from_spec(cls, spec: DenseSpec, name: str | None = None) -> Self:
        """A spec with the shape and dtype of another."""
        return cls(spec.shape, spec.dtype, name or spec.name)

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> Self:
        """The spec of a tensor."""
        if not isinstance(tensor, Tensor):
            raise ValueError(f"`tensor` should be a tf.Tensor, but got type {type(tensor)}.")
        node = getattr(tensor, "op", None)
        return cls(tensor.shape, tensor.dtype, name or (node and node.name))

    @property
    def value_type(self) -> type[Tensor]:
        return Tensor

    def is_compatible_with(self, spec_or_tensor: object) -> bool:
        """Whether the dtypes are equal and the shapes compatible."""
        return super().is_compatible_with(spec_or_tensor)

    def is_subtype_of(self, other: object) -> bool:
        """Whether every tensor of this spec fits the other too."""
        return (
            type(other) is type(self)
            and (not self._name or not other._name or self._name == other._name)
            and self._dtype == other._dtype
            and self._shape.is_subtype_of(other._shape)
        )

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Self | None:
        """The narrowest spec that covers this one and the others, if their dtypes are equal."""
        if any(type(o) is not type(self) or o._dtype != self._dtype for o in others):
            return None
        shape = self._shape.most_specific_common_supertype([other._shape for other in others])
        same_name = all(other._name == self._name for other in others)
        return type(self)(shape, self._dtype, self._name if same_name else None)

    @property
    def _component_specs(self) -> object:
        return self

    def _to_components(self, value: Tensor) -> Tensor:
        return value

    def _from_components(self, components: Tensor) -> Tensor:
        return components

    def _batch(self, batch_size: int | None) -> TensorSpec:
        return TensorSpec(TensorShape([batch_size]).concatenate(self._shape), self._dtype)

    def _unbatch(self) -> TensorSpec:
        if self._shape.rank == 0:
            raise ValueError("Unbatching a tensor is only supported for rank >= 1")
        return TensorSpec(self._shape[1:], self._dtype)

    def _without_tensor_names(self) -> Self:
        return type(self)(self._shape, self._dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # To find the class by its name, pickle would import TensorFlow's module.
        return (
            (_tensor_spec, self._serialize()) if type(self) is TensorSpec else super().__reduce__()
        )


def _tensor_spec(shape: TensorShape, dtype: DType, name: str | None) -> TensorSpec:
    return TensorSpec(shape, dtype, name)


class BoundedTensorSpec(TensorSpec):
    """Describes a tensor whose elements lie between two bounds, which nothing checks."""

    __slots__ = ("_maximum", "_minimum")

    def __init__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike,
        minimum: ArrayLike,
        maximum: ArrayLike,
        name: str | None = None,
    ) -> None:
        super().__init__(shape, dtype, name)
        if minimum is None or maximum is None:
            raise ValueError("A BoundedTensorSpec needs both a minimum and a maximum.")
        self._minimum, self._maximum = (
            np.array(bound, self._dtype.numpy) for bound in (minimum, maximum)
        )
        for bound in (self._minimum, self._maximum):
            bound.flags.writeable = False
            if self._shape.is_fully_defined():
                np.broadcast_shapes(bound.shape, tuple(self._shape.as_list()))

    @classmethod
    def from_spec(cls, spec: DenseSpec) -> Self:  # type: ignore[override]
        """A spec like another, with the bounds of that one or else of its dtype."""
        dtype = as_dtype(spec.dtype)
        bounds = getattr(spec, "minimum", dtype.min), getattr(spec, "maximum", dtype.max)
        return cls(spec.shape, dtype, *bounds, spec.name)

    @property
    def minimum(self) -> np.ndarray:
        return self._minimum

    @property
    def maximum(self) -> np.ndarray:
        return self._maximum

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._minimum, self._maximum, self._name

    def _key(self) -> tuple[object, ...]:
        bounds = (tuple(np.unique(bound).tolist()) for bound in (self._minimum, self._maximum))
        return *super()._key(), *bounds

    def _without_tensor_names(self) -> Self:
        return type(self)(*self._serialize()[:-1])

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Self | None:
        return self if all(other == self for other in others) else None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, minimum={self._minimum!r}, maximum={self._maximum!r})"


class NoneTensorSpec(BatchableTypeSpec):
    """Describes a `None` inside a dataset's element."""

    @property
    def value_type(self) -> type[None]:
        return type(None)

    def _serialize(self) -> tuple[Any, ...]:
        return ()

    @property
    def _component_specs(self) -> object:
        return []

    def _to_components(self, value: None) -> list[Tensor]:
        return []

    def _from_components(self, components: object) -> None:
        return None

    def _batch(self, batch_size: int | None) -> TypeSpec:
        return self

    def _unbatch(self) -> TypeSpec:
        return self


_NAME_TO_TYPE_SPEC: dict[str, type[TypeSpec]] = {}
_TYPE_SPEC_TO_NAME: dict[type, str] = {}


_CONVERTERS: list[tuple[type, Callable[[Any], TypeSpec]]] = []


def register_value_converter(value_type: type, converter: Callable[[Any], TypeSpec]) -> None:
    """Gives a spec to a library's values that are not `CompositeTensor`s."""
    _CONVERTERS.append((value_type, converter))


def type_spec_from_value(value: Any) -> Any:
    """The spec that describes a tensor, a composite value, or what converts to a tensor."""
    if isinstance(value, Tensor):
        return TensorSpec(value.shape, value.dtype)
    if isinstance(value, CompositeTensor):
        return value._type_spec
    for value_type, converter in reversed(_CONVERTERS):
        if isinstance(value, value_type):
            return converter(value)
    if hasattr(type(value), "__tf_tensor__"):
        return TensorSpec(value.shape, value.dtype)
    if isinstance(value, list) and value and isinstance(value[0], Tensor | CompositeTensor):
        first, *others = map(type_spec_from_value, value)
        common = first.most_specific_common_supertype(others)
        if isinstance(common, BatchableTypeSpec):
            return common._batch(len(value))
    try:
        return type_spec_from_value(make_eager(value))
    except (ValueError, TypeError):
        raise TypeError(
            f"Could not build a TypeSpec for {value!r} of unsupported type {type(value)}."
        ) from None


def register(name: str) -> Callable[[Any], Any]:
    """A class decorator that gives a spec the name under which files hold it."""

    def add(cls: type[TypeSpec]) -> Any:
        _NAME_TO_TYPE_SPEC[name] = cls
        _TYPE_SPEC_TO_NAME.setdefault(cls, name)
        return cls

    return add


def get_name(cls: type) -> str:
    """The name under which a spec class is registered."""
    if cls in _TYPE_SPEC_TO_NAME:
        return _TYPE_SPEC_TO_NAME[cls]
    raise ValueError(f"TypeSpec {cls.__module__}.{cls.__name__} has not been registered.")


def lookup(name: str) -> type[TypeSpec]:
    """The spec class that is registered under a name."""
    if name not in _NAME_TO_TYPE_SPEC:
        raise ValueError(f"No TypeSpec has been registered with name {name!r}")
    return _NAME_TO_TYPE_SPEC[name]


register("tf.TensorSpec")(TensorSpec)
register("tf.BoundedTensorSpec")(BoundedTensorSpec)
register("tf.NoneTensorSpec")(NoneTensorSpec)
