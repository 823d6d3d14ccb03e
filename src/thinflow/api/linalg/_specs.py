"""The specs with which a linear operator is a composite tensor, made of its own arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thinflow.core import nest, type_spec
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import BatchableTypeSpec, TensorSpec, TypeSpec, type_spec_from_value

_CLASSES: dict[type, type[OperatorSpec]] = {}


class OperatorSpec(BatchableTypeSpec):
    """The specs of the arguments that hold tensors, and the values of the others."""

    value_type: Any

    def __init__(
        self,
        param_specs: Mapping[str, Any],
        non_tensor_params: Mapping[str, Any],
        prefer_static_fields: tuple[str, ...],
    ) -> None:
        self._param_specs, self._non_tensor_params = dict(param_specs), dict(non_tensor_params)
        self._prefer_static_fields = tuple(prefer_static_fields)

    def _serialize(self) -> tuple[Any, ...]:
        return self._param_specs, self._non_tensor_params, self._prefer_static_fields

    @property
    def _component_specs(self) -> dict[str, Any]:
        return self._param_specs

    def _to_components(self, value: Any) -> dict[str, Any]:
        return {name: _argument(value, name) for name in self._param_specs}

    def _from_components(self, components: Mapping[str, Any]) -> Any:
        return self.value_type(**self._non_tensor_params, **components)

    def _with_specs(self, change: Any) -> TypeSpec:
        return type(self)(nest.map_structure(change, self._param_specs), *self._serialize()[1:])

    def _batch(self, batch_size: int | None) -> TypeSpec:
        return self._with_specs(lambda spec: spec._batch(batch_size))

    def _unbatch(self) -> TypeSpec:
        return self._with_specs(lambda spec: spec._unbatch())


def spec_class(cls: type, module_name: str = "tf.linalg") -> type[OperatorSpec]:
    """The class of the specs of one class of operators, registered under TensorFlow's name."""
    if cls not in _CLASSES:
        made = type(f"{cls.__name__}Spec", (OperatorSpec,), {"value_type": cls})
        _CLASSES[cls] = type_spec.register(f"{module_name}.{made.__name__}")(made)
    return _CLASSES[cls]


def _argument(operator: Any, name: str) -> Any:
    """An argument as the operator keeps it, which may be converted, or else as it was given."""
    given = operator.parameters[name]
    kept = getattr(operator, name, None)
    usable = kept is not None and not (callable(kept) and not isinstance(kept, CompositeTensor))
    value = kept if usable else given
    if isinstance(value, np.ndarray) or (isinstance(value, list | tuple) and not _has_parts(value)):
        return convert_to_tensor(value)
    return list(value) if isinstance(value, list | tuple) else value


def _has_parts(value: object) -> bool:
    return any(
        isinstance(leaf, CompositeTensor) or hasattr(type(leaf), "__tf_tensor__")
        for leaf in nest.flatten(value)
    )


def spec_of(operator: Any) -> OperatorSpec:
    """An argument that gives a size is part of the spec if its value is known."""
    static = operator._composite_tensor_prefer_static_fields
    specs, others = {}, {}
    for name, given in operator.parameters.items():
        known = given.known if isinstance(given, Tensor) else given
        if name in static and known is not None and not _has_parts(known):
            others[name] = np.asarray(known).tolist()
        elif given is not None and _has_parts(value := _tensors_or_not(operator, name, given)):
            specs[name] = nest.map_structure(_leaf_spec, value)
        else:
            others[name] = given
    return spec_class(type(operator))(specs, others, static)


def _tensors_or_not(operator: Any, name: str, given: object) -> object:
    is_plain = isinstance(given, bool | str) or name == "dtype" or name.endswith("_dtype")
    return given if is_plain else _argument(operator, name)


def _leaf_spec(leaf: Any) -> TypeSpec:
    is_variable = hasattr(leaf, "handle") and not isinstance(leaf, CompositeTensor)
    return TensorSpec(leaf.shape, leaf.dtype) if is_variable else type_spec_from_value(leaf)
