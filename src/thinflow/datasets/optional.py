"""`Optional`: an element that may be missing, as one variant tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from thinflow.core import dtypes, type_spec
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor
from thinflow.core.type_spec import TensorSpec, TypeSpec
from thinflow.datasets import elements
from thinflow.ops.data.iterators import value_of

_TRUTHS = np.array(False), np.array(True)


class Optional(CompositeTensor):
    """A value, or the lack of one. Which it is may be known only when a graph runs."""

    __module__ = "tensorflow.python.data.ops.optional_ops"

    def __init__(self, variant_tensor: Any, element_spec: Any, decode: Any = None) -> None:
        self._variant_tensor = variant_tensor
        self._element_spec = element_spec
        self._decode = decode

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        """An optional without a value."""
        return Optional(raw.OptionalNone(), element_spec)

    @staticmethod
    def from_value(value: Any) -> Optional:
        """An optional that holds a nest of values."""
        value = elements.normalize(value)
        spec = elements.spec_of(value)
        return Optional(raw.OptionalFromValue(elements.to_tensors(spec, value)), spec)

    @property
    def element_spec(self) -> Any:
        """The nest of specs of the value."""
        return self._element_spec

    def has_value(self, name: str | None = None) -> Any:
        """A boolean tensor."""
        if context.plain and type(self._variant_tensor) is EagerTensor:
            present = self._variant_tensor._value.item().components is not None
            return EagerTensor(_TRUTHS[present], dtypes.bool)
        return raw.OptionalHasValue(self._variant_tensor, name=name)

    def get_value(self, name: str | None = None) -> Any:
        """The value. It is an `InvalidArgumentError` if there is none."""
        if context.plain and self._decode is not None:
            return self._decode(value_of(self._variant_tensor._value[()]))
        attrs = elements.attrs_of(self._element_spec)
        tensors = raw.OptionalGetValue(self._variant_tensor, name=name, **attrs)
        return elements.from_tensors(self._element_spec, tensors)

    @property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self._element_spec)


class HolderSpec(TypeSpec):
    """The base of the specs of values that hold elements behind one scalar tensor."""

    _holder_dtype = dtypes.variant

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @classmethod
    def from_value(cls, value: Any) -> Any:
        """The spec of a value."""
        return cls(value.element_spec)

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec,)

    @property
    def _component_specs(self) -> Any:
        return [TensorSpec((), self._holder_dtype)]


@type_spec.register("tf.OptionalSpec")
class OptionalSpec(HolderSpec):
    """Describes an `Optional`."""

    @property
    def value_type(self) -> Any:
        return Optional

    def _to_components(self, value: Any) -> Any:
        return [value._variant_tensor]

    def _from_components(self, components: Any) -> Optional:
        return Optional(components[0], self._element_spec)
