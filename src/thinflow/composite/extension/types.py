"""`ExtensionType`, and the spec that is derived for each of its subclasses."""

from __future__ import annotations

import abc
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.composite.extension import fields
from thinflow.core import nest, signatures, type_spec
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor
from thinflow.core.locks import cached_property
from thinflow.core.overloads import NotDenseError
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import BatchableTypeSpec, TensorSpec, TypeSpec
from thinflow.core.types import DTypeLike, TensorLike

_CONSTRUCTING = "_tf_extension_type_in_constructor"


def _is_part(value: object) -> bool:
    return isinstance(value, Tensor | CompositeTensor | TypeSpec)


class _Record:
    """What values and specs share: fields that are converted once and then never change."""

    _field_owner: Any

    @classmethod
    def _of_fields(cls, values: dict[str, Any]) -> Any:
        made = object.__new__(cls)
        made.__dict__.update(values)
        return made

    def _values(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self._field_owner._field_defaults}

    def _finish(self) -> None:
        owner, for_spec = self._field_owner, isinstance(self, TypeSpec)
        for name, kind in owner._field_types().items():
            if name not in self.__dict__:
                raise ValueError(f"Missing required field {name!r} of {type(self).__name__}.")
            self.__dict__[name] = fields.convert(self.__dict__[name], kind, name, for_spec)
        del self.__dict__[_CONSTRUCTING]
        self.__validate__()

    def __validate__(self) -> None:
        """A subclass checks its fields here."""

    def __setattr__(self, name: str, value: object) -> None:
        if _CONSTRUCTING not in self.__dict__ or name not in self._field_owner._field_defaults:
            raise AttributeError(
                f"Cannot mutate attribute `{name}` outside the custom constructor of ExtensionType."
            )
        self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot delete attribute `{name}` of an ExtensionType.")

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._values().items())
        return f"{type(self).__qualname__}({listed})"


def _constructor(
    defaults: dict[str, Any], custom: Callable[..., None] | None
) -> Callable[..., Any]:
    """`__init__`: the class's own, or one that takes each field, and then the conversion."""
    kind, parameters = inspect.Parameter.POSITIONAL_OR_KEYWORD, []
    parameters.append(inspect.Parameter("self", kind))
    for name, default in defaults.items():
        if default is inspect.Parameter.empty and parameters[-1].default is not default:
            kind = inspect.Parameter.KEYWORD_ONLY  # type: ignore[assignment]
        parameters.append(inspect.Parameter(name, kind, default=default))
    signature = signatures.signature(custom) if custom else inspect.Signature(parameters)

    def __init__(self: Any, *args: object, **kwargs: object) -> None:
        outermost = _CONSTRUCTING not in self.__dict__
        self.__dict__[_CONSTRUCTING] = True
        if custom is None:
            bound = signature.bind(self, *args, **kwargs)
            bound.apply_defaults()
            self.__dict__.update({name: bound.arguments[name] for name in defaults})
        else:
            custom(self, *args, **kwargs)
        if outermost:
            self._finish()

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


class ExtensionTypeSpec(_Record, TypeSpec):
    """The base of an extension type's `Spec`, which has a spec in the place of each tensor."""

    @property
    def value_type(self) -> Any:
        return self._field_owner

    @classmethod
    def from_value(cls, value: Any) -> TypeSpec:
        """The spec of a value."""

        def spec(leaf: object) -> Any:
            return type_spec.type_spec_from_value(leaf) if _is_part(leaf) else leaf

        return cls._of_fields(nest.map_structure(spec, value._values()))

    def _serialize(self) -> tuple[Any, ...]:
        return tuple(self._values().items())

    @classmethod
    def _deserialize(cls, serialization: Any) -> Any:
        return cls._of_fields(dict(serialization))

    @property
    def _component_specs(self) -> tuple[TypeSpec, TypeSpec]:
        return tuple(filter(_is_part, nest.flatten(list(self._values().values()))))

    def _to_components(self, value: Any) -> Any:
        return tuple(filter(_is_part, nest.flatten(list(value._values().values()))))

    def _from_components(self, components: list[Tensor]) -> Any:
        remaining, specs = iter(components), self._values()
        filled = nest.map_structure(
            lambda leaf: next(remaining) if _is_part(leaf) else leaf, list(specs.values())
        )
        return self.value_type._of_fields(dict(zip(specs, filled, strict=True)))


class ExtensionType(_Record, CompositeTensor, metaclass=abc.ABCMeta):
    """An immutable value whose annotated fields hold tensors and plain data.

    It passes through `tf.function`, control flow and SavedModels as a tensor does.
    """

    Spec: Any = ExtensionTypeSpec
    _field_defaults: dict[str, Any] = {}

    def __init_subclass__(cls, _is_base: bool = False, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if _is_base:
            return
        cls._field_owner, cls._field_defaults = cls, dict(cls._field_defaults)
        for name, kind in signatures.annotations_of(cls).items():
            if name in ("self", "Spec") or name.startswith(("_tf_extension_type", "_field_")):
                raise ValueError(
                    f"The field annotations of {cls.__name__} use the reserved {name}."
                )
            fields.check_annotation(kind, name)
            cls._field_defaults[name] = cls.__dict__.get(name, inspect.Parameter.empty)
        cls.__init__ = _constructor(cls._field_defaults, cls.__dict__.get("__init__"))  # type: ignore[method-assign]
        cls.Spec = _spec_class(cls)
        if "__name__" in cls.__dict__:
            type_spec.register(f"{cls.__dict__['__name__']}.Spec")(cls.Spec)

    @classmethod
    def _field_types(cls) -> dict[str, Any]:
        if "_field_hints" not in cls.__dict__:
            hints = typing.get_type_hints(cls, localns={cls.__name__: cls})
            cls._field_hints = {name: hints[name] for name in cls._field_defaults}  # type: ignore[attr-defined]
        return cls.__dict__["_field_hints"]

    @cached_property
    def _type_spec(self) -> Any:
        return self.Spec.from_value(self)

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Any:
        message = (
            f"A {type(self).__name__} is not a tensor, and this function has no dispatch for it."
        )
        raise NotDenseError(message)

    def __eq__(self, other: object) -> Any:
        if type(self) is not type(other) or self._type_spec != other._type_spec:
            return False
        same = convert_to_tensor(True)
        for pair in zip(
            *(nest.flatten(v, expand_composites=True) for v in (self, other)), strict=True
        ):
            shapes, items = [raw.Shape(t) for t in pair], pair
            for a, b in (shapes, items):
                equal = raw.Equal(a, b, incompatible_shape_error=False)
                same &= raw.All(raw.Reshape(equal, [-1]), 0)
        return same

    def __ne__(self, other: object) -> Any:
        same = self == other
        return ~same if isinstance(same, Tensor) else not same

    def __getstate__(self) -> dict[str, Any]:
        return self._values()


def _spec_class(owner: Any) -> type:
    """The spec of a new type, with the members of the `Spec` that is nested in it, if any."""
    own = owner.__dict__.get("Spec")
    base = next(parent.Spec for parent in owner.__mro__[1:] if hasattr(parent, "Spec"))
    members = {"_field_owner": owner, "__qualname__": f"{owner.__qualname__}.Spec"}
    spec = type(
        "Spec", (own, base) if own and not issubclass(own, base) else (own or base,), members
    )
    required = dict.fromkeys(owner._field_defaults, inspect.Parameter.empty)
    spec.__init__ = _constructor(required, own and own.__dict__.get("__init__"))  # type: ignore[misc]
    spec.__module__ = owner.__module__
    return spec


class ExtensionTypeBatchEncoder:
    """Says how values of a type are stacked. This one stacks each of their tensors."""

    def batch(self, spec: TypeSpec, batch_size: int | None) -> Any:
        """The spec of `batch_size` stacked values."""
        return _change_parts(spec, lambda part: part._batch(batch_size))

    def unbatch(self, spec: TypeSpec) -> TypeSpec:
        """The spec of one row."""
        return _change_parts(spec, lambda part: part._unbatch())

    def encode(self, spec: TypeSpec, value: Any, minimum_rank: int = 0) -> Any:
        """A nest of batchable values that stands for `value`."""
        return spec._to_components(value)

    def decode(self, spec: Any, encoded_value: TensorLike) -> Any:
        """The inverse of `encode`."""
        return spec._from_components(encoded_value)

    def encoding_specs(self, spec: TypeSpec) -> Any:
        """The specs of what `encode` gives."""
        return spec._component_specs


def _change_parts(spec: Any, change: Callable[[Any], Any]) -> TypeSpec:
    def changed(leaf: TypeSpec | str) -> TypeSpec | str:
        return change(leaf) if _is_part(leaf) else leaf

    return spec._of_fields(nest.map_structure(changed, spec._values()))


class BatchableExtensionTypeSpec(ExtensionTypeSpec, BatchableTypeSpec):
    """The base of a `BatchableExtensionType`'s `Spec`."""

    @property
    def _encoder(self) -> Any:
        return self.value_type.__batch_encoder__

    def _batch(self, batch_size: int | None) -> TypeSpec:
        return self._encoder.batch(self, batch_size)

    def _unbatch(self) -> TypeSpec:
        return self._encoder.unbatch(self)

    def _part_specs(self) -> list[Any]:
        return nest.flatten(self._encoder.encoding_specs(self))

    @property
    def _flat_tensor_specs(self) -> list[TensorSpec]:
        return [flat for part in self._part_specs() for flat in _flat_specs(part)]

    def _encoded(self, value: Any, method: str, minimum_rank: int) -> list[Any]:
        parts = nest.flatten(self._encoder.encode(self, value, minimum_rank))
        return [
            tensor
            for spec, part in zip(self._part_specs(), parts, strict=True)
            for tensor in ([part] if isinstance(spec, TensorSpec) else getattr(spec, method)(part))
        ]

    def _to_tensor_list(self, value: Any) -> list[Any]:
        return self._encoded(value, "_to_tensor_list", 0)

    def _to_batched_tensor_list(self, value: Any) -> list[Any]:
        return self._encoded(value, "_to_batched_tensor_list", 1)

    def _from_compatible_tensor_list(self, tensor_list: Sequence[Any]) -> Any:
        remaining, parts = iter(tensor_list), []
        for spec in self._part_specs():
            own = [next(remaining) for _ in _flat_specs(spec)]
            dense = isinstance(spec, TensorSpec)
            parts.append(own[0] if dense else spec._from_compatible_tensor_list(own))
        encoded = nest.pack_sequence_as(self._encoder.encoding_specs(self), parts)
        return self._encoder.decode(self, encoded)


def _flat_specs(spec: Any) -> list[Any]:
    return [spec] if isinstance(spec, TensorSpec) else spec._flat_tensor_specs


class BatchableExtensionType(ExtensionType, _is_base=True):
    """An extension type whose values can be stacked, as datasets and `map_fn` need."""

    Spec = BatchableExtensionTypeSpec
    __batch_encoder__ = ExtensionTypeBatchEncoder()


def as_dict(value: ExtensionType) -> dict[str, Any]:
    """The fields of a value, by name."""
    return value._values()
