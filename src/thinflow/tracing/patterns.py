"""Patterns, which say what calls a trace serves.

A pattern is a nest of arguments with a spec in the place of each tensor, composite or variable.
Any other leaf stands for itself.
"""

from __future__ import annotations

import abc
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor, make_eager
from thinflow.core.nest import Kind
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import DenseSpec, TensorSpec, TypeSpec, register
from thinflow.core.types import ShapeLike
from thinflow.core.variable import Variable

LITERALS = frozenset({type(None), bool, int, float, complex, str, bytes})


class TraceType(abc.ABC):
    """What an object's `__tf_tracing_type__` gives, to say when a function is traced again."""

    @abc.abstractmethod
    def is_subtype_of(self, other: Any) -> bool:
        """Whether a trace for `other` serves this type too."""

    @abc.abstractmethod
    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        """The narrowest type that covers this one and the others, or `None`."""

    @abc.abstractmethod
    def placeholder_value(self, placeholder_context: Any) -> Any:
        """The value that the function is traced with."""


@register("tf.VariableSpec")
class VariableSpec(DenseSpec):
    """Describes a variable that is an argument. Arguments with one `alias_id` are one variable."""

    def __init__(
        self,
        shape: ShapeLike,
        dtype: Any = dtypes.float32,
        trainable: bool = True,
        alias_id: Any = None,
    ) -> None:
        super().__init__(shape, dtype)
        self.trainable = trainable
        self.alias_id = alias_id

    @property
    def value_type(self) -> Any:
        return Variable

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self.trainable, self.alias_id

    def _key(self) -> Any:
        return self._shape._dims, self._dtype, self.trainable, self.alias_id

    @property
    def _component_specs(self) -> Any:
        return [TensorSpec((), dtypes.resource)]

    def _to_components(self, value: Any) -> Any:
        return [value.handle]

    def _from_components(self, components: Any) -> Variable:
        variable = object.__new__(Variable)
        (handle,) = components
        handle._variable = weakref.ref(variable)
        name = handle.op.name
        variable.__dict__.update(
            _handle=handle,
            _dtype=self._dtype,
            _shape=self._shape,
            _trainable=self.trainable,
            _name=f"{name}:0",
            _shared_name=name,
            _unique_id=name,
            _constraint=None,
        )
        return variable

    def __repr__(self) -> str:
        fields = f"shape={self._shape}, dtype={self._dtype!r}, trainable={self.trainable}"
        return f"VariableSpec({fields}, alias_id={self.alias_id})"


class ByIdentity:
    """A leaf for an object that is told from others by identity. It does not keep it alive."""

    def __init__(self, value: Any) -> None:
        self.get: Callable[[], Any]
        try:
            self.get = weakref.ref(value)
        except TypeError:
            self.get = lambda: value

    def __repr__(self) -> str:
        return repr(self.get())


def compares_by_value(value: Any) -> bool:
    if type(value).__eq__ is object.__eq__:
        return False
    try:
        hash(value)
    except TypeError:
        return False
    return True


def is_array_like(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__array__") and not (kind is np.str_ or hasattr(kind, "__tf_tensor__"))


def _from_array(value: Any, dtype: Any = None) -> Tensor:
    tensor: Any = make_eager(np.asarray(value), dtype, lossless_kind=True)
    if type(value) is np.ndarray and value.dtype == tensor._value.dtype:
        tensor._copied_from = value
    return tensor


def _structure_kind(value: Any) -> Kind:
    return Kind.LEAF if type(value) is range else nest.kind_of(value)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """`nest.map_structure` for arguments: a range is a leaf, and so is what has a trace type."""
    kind = _structure_kind(value)
    if kind is Kind.LEAF or hasattr(type(value), "__tf_tracing_type__"):
        return change(value)
    return nest.rebuild(value, kind, [map_leaves(change, v) for v in nest.children(value, kind)])


def leaves(pattern: Any) -> Iterator[Any]:
    kind = _structure_kind(pattern)
    if kind is Kind.LEAF:
        yield pattern
    else:
        for item in nest.children(pattern, kind):
            yield from leaves(item)


def components(spec: Any, value: Any) -> list[Any]:
    """The tensors that a value of a spec is made of."""
    parts = nest.flatten(spec._to_components(value), expand_composites=True)
    return [convert_to_tensor(part) for part in parts if part is not None]


def describe(arguments: Any, tensors: list[Any]) -> Any:
    """The pattern of a call. Adds its tensors to `tensors`, and `None` for those of a spec."""
    aliases: dict[int, int] = {}

    def leaf(value: Any) -> Any:
        if type(value) in LITERALS:
            return value
        if isinstance(value, TypeSpec):
            tensors.extend([None] * len(nest.flatten(value, expand_composites=True)))
            return value
        if hasattr(type(value), "__tf_tracing_type__") and not isinstance(value, CompositeTensor):
            return value.__tf_tracing_type__(None)
        if isinstance(value, Variable):
            tensors.append(value.handle)
            alias = aliases.setdefault(id(value.handle), len(aliases))
            return VariableSpec(value.shape, value.dtype, value.trainable, alias)
        if isinstance(value, CompositeTensor):
            spec = value._type_spec
            tensors.extend(components(spec, value))
            return spec
        if is_array_like(value):
            value = _from_array(value)
        if isinstance(value, Tensor):
            tensors.append(value)
            return TensorSpec(value.shape, value.dtype)
        return value if compares_by_value(value) else ByIdentity(value)

    return map_leaves(leaf, arguments)


def resolve(leaf: Any) -> Any:
    """The Python value that a leaf of a pattern stands for."""
    if isinstance(leaf, ByIdentity):
        return leaf.get()
    return leaf.placeholder_value(None) if isinstance(leaf, TraceType) else leaf


def same_value(a: Any, b: Any) -> bool:
    if isinstance(a, ByIdentity) or isinstance(b, ByIdentity):
        return resolve(a) is resolve(b)
    if type(a) is not type(b):
        return False
    # NaN has to equal itself, and the two zeros have to differ.
    return repr(a) == repr(b) if type(a) is float else a is b or bool(a == b)


def _pairs(a: Any, b: Any, strict: bool = True) -> list[tuple[Any, Any]] | None:
    """The matching items of two structures, or `None` if their outer levels differ."""
    kind = _structure_kind(a)
    if kind is Kind.LEAF or kind is not _structure_kind(b):
        return None
    if kind is Kind.MAPPING:
        alike = a.keys() == b.keys()
    elif kind is Kind.CUSTOM:
        alike = type(a) is type(b) and a.__tf_flatten__()[0] == b.__tf_flatten__()[0]
    else:
        alike = not strict or nest.plain_type(a) is nest.plain_type(b)
    mine, theirs = list(nest.children(a, kind)), list(nest.children(b, kind))
    return list(zip(mine, theirs, strict=True)) if alike and len(mine) == len(theirs) else None


def covers(general: Any, specific: Any, strict: bool = True) -> bool:
    """Whether a trace for `general` serves all that `specific` describes.

    Unless `strict`, all types of sequence count as one.
    """
    if isinstance(general, TypeSpec | TraceType):
        return type(general) is type(specific) and bool(specific.is_subtype_of(general))
    if _structure_kind(general) is Kind.LEAF:
        return same_value(general, specific)
    pairs = _pairs(general, specific, strict)
    return pairs is not None and all(covers(*pair, strict) for pair in pairs)


class Mismatch(TypeError):
    """A value does not fit a pattern."""


def generalize(a: Any, b: Any) -> Any:
    """The narrowest pattern that covers both. Raises `Mismatch` if there is none."""
    if isinstance(a, TypeSpec | TraceType):
        common = a.most_specific_common_supertype([b]) if type(a) is type(b) else None
        if common is not None:
            return common
    elif (pairs := _pairs(a, b)) is not None:
        return nest.rebuild(a, nest.kind_of(a), [generalize(*pair) for pair in pairs])
    elif _structure_kind(a) is Kind.LEAF and same_value(a, b):
        return a
    raise Mismatch


def first_difference(old: Any, new: Any, path: str) -> str | None:
    """Says where and how a pattern fails to cover another."""
    if covers(old, new):
        return None
    pairs = _pairs(old, new)
    if pairs is not None:
        for label, pair in zip(nest.labels(old, nest.kind_of(old)), pairs, strict=True):
            if found := first_difference(*pair, f"{path}[{label!r}]"):
                return found
    if isinstance(old, TensorSpec) and isinstance(new, TensorSpec):
        if old.dtype != new.dtype:
            return f"the dtype of {path} changed from {old.dtype.name} to {new.dtype.name}"
        return (
            f"the shape of {path} changed from {old.shape} to {new.shape}; "
            "use reduce_retracing=True or an input_signature"
        )
    advice = "; pass it as a tensor" if type(new) in (int, float) else ""
    return f"{path} changed from {old!r:.200} to {new!r:.200}{advice}"


def cast(pattern: Any, value: Any, tensors: list[Any], path: str) -> None:
    """Adds the tensors of `value`, converted as `pattern` asks, or raises `Mismatch`."""
    if isinstance(pattern, TypeSpec):
        if isinstance(value, TypeSpec):
            fits = type(value) is type(pattern) and pattern.is_compatible_with(value)
            tensors.extend([None] * len(nest.flatten(pattern, expand_composites=True)))
        elif isinstance(pattern, TensorSpec):
            tensors.append(value := _cast_tensor(pattern, value, path))
            fits = pattern.is_compatible_with(value)
        else:
            fits = isinstance(value, CompositeTensor | Variable | None)
            fits = fits and isinstance(value, pattern.value_type)
            fits = fits and (value is None or pattern.is_compatible_with(value))
            tensors.extend(components(pattern, value) if fits else ())
    elif _structure_kind(pattern) is Kind.LEAF:
        found: list[Any] = []
        fits = covers(pattern, describe(value, found)) or (
            type(value) in LITERALS and type(pattern) in LITERALS and value == pattern
        )
    else:
        pairs = _pairs(pattern, value, strict=False)
        fits = pairs is not None
        for label, pair in zip(
            nest.labels(pattern, nest.kind_of(pattern)), pairs or (), strict=False
        ):
            cast(*pair, tensors, f"{path}[{label!r}]")
    if not fits:
        raise Mismatch(f"{path} has to be {pattern!r}, but it is {describe(value, [])!r:.400}.")


def _cast_tensor(spec: TensorSpec, value: Any, path: str) -> Any:
    try:
        if is_array_like(value):
            return _from_array(value, spec.dtype)
        return value if isinstance(value, Tensor) else convert_to_tensor(value, spec.dtype)
    except (TypeError, ValueError) as error:
        raise Mismatch(f"{path} has to be {spec!r}, but: {error}") from None
