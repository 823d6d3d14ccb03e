"""Values with a part for each of this worker's replicas. With one, values are plain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.core import nest, type_spec
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Operand
from thinflow.core.type_spec import TypeSpec, type_spec_from_value
from thinflow.distribution.scopes import local_index


class DistributedValues:
    """A value with a part on each replica."""

    _values: tuple[Any, ...]

    @property
    def values(self) -> tuple[Any, ...]:
        """The parts, in the order of the replicas."""
        return self._values


class PerReplica(DistributedValues, CompositeTensor):
    """Parts that may differ."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    @property
    def _type_spec(self) -> PerReplicaSpec:
        return PerReplicaSpec(*map(type_spec_from_value, self._values))

    def __repr__(self) -> str:
        parts = ",\n".join(f"  {index}: {value!r}" for index, value in enumerate(self._values))
        return f"PerReplica:{{\n{parts}\n}}"


@type_spec.register("tf.distribute.PerReplicaSpec")
class PerReplicaSpec(TypeSpec):
    """Describes a `PerReplica`."""

    def __init__(self, *value_specs: Any) -> None:
        self._value_specs = value_specs

    @property
    def value_type(self) -> Any:
        return PerReplica

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_specs

    @property
    def _component_specs(self) -> Any:
        return self._value_specs

    def _to_components(self, value: Any) -> Any:
        return value._values

    def _from_components(self, components: Any) -> PerReplica:
        return PerReplica(components)


class Mirrored(DistributedValues, Operand):
    """Equal parts, which can be used as one tensor."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return convert_to_tensor(self._values[local_index() or 0], dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._values[local_index() or 0], name)


def select(index: int, structure: Any) -> Any:
    """One replica's part of a nest. Variables stay whole, since they find their own copy."""
    spread = PerReplica | Mirrored
    if not any(isinstance(leaf, spread) for leaf in nest.flatten(structure)):
        return structure
    return nest.map_structure(lambda x: x.values[index] if isinstance(x, spread) else x, structure)


def regroup(structures: Sequence[Any], wrap: Any = PerReplica) -> Any:
    """One nest from that of each replica. What is one object on all of them stays as it is."""
    if len(structures) == 1:
        return structures[0]
    return nest.map_structure(
        lambda *parts: parts[0] if all(p is parts[0] for p in parts) else wrap(parts), *structures
    )
