"""An element is a nest of values, in which a list is a tensor. Ops see a flat list of tensors.

A ragged or sparse value is one variant tensor there, so that it can be batched like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import EagerTensor, SymbolicTensor, Tensor
from thinflow.core.type_spec import NoneTensorSpec, TensorSpec, TypeSpec, type_spec_from_value
from thinflow.core.variable import is_variable


def is_structure(value: Any) -> bool:
    kind = nest.kind_of(value)
    return isinstance(value, tuple) if kind is nest.Kind.SEQUENCE else bool(kind)


def map_leaves(change: Callable[[Any], Any], element: Any) -> Any:
    if not is_structure(element):
        return change(element)
    kind = nest.kind_of(element)
    items = [map_leaves(change, item) for item in nest.children(element, kind)]
    # A dict that was assigned to a module's attribute has become a tracking wrapper.
    plain = nest.plain_type(element)
    return nest.rebuild(element if plain is type(element) else plain(element), kind, items)


def leaves_up_to(structure: Any, element: Any) -> list[Any]:
    """The parts of `element` at the leaves of `structure`."""
    return nest.flatten_up_to(structure, element, check_types=False)


def as_value(leaf: Any, dtype: Any = None) -> Any:
    """A leaf as a tensor, a composite value or `None`."""
    if leaf is None or (isinstance(leaf, CompositeTensor) and not is_variable(leaf)):
        return leaf
    if isinstance(leaf, list) and leaf and hasattr(leaf[0], "_stacked"):
        return leaf[0]._stacked(leaf)
    return convert_to_tensor(leaf, dtype)


def normalize(element: Any) -> Any:
    return map_leaves(as_value, element)


def spec_of(element: Any) -> Any:
    """The nest of specs of an element that is normalised."""
    return nest.map_structure(
        lambda leaf: NoneTensorSpec() if leaf is None else type_spec_from_value(leaf), element
    )


def _own_specs(spec: Any) -> list[Any]:
    if hasattr(spec, "_flat_tensor_specs"):
        return spec._flat_tensor_specs
    return nest.flatten(spec, expand_composites=True)


def flat_specs(structure: Any) -> list[Any]:
    return [part for spec in nest.flatten(structure) for part in _own_specs(spec)]


def attrs_of(structure: Any) -> dict[str, Any]:
    """The attributes by which an op describes its elements."""
    specs = flat_specs(structure)
    return {"output_types": [s.dtype for s in specs], "output_shapes": [s.shape for s in specs]}


def to_tensors(structure: Any, element: Any, batched: bool = False) -> list[Tensor]:
    """`batched` gives tensors that can be sliced along their first axis."""
    method = "_to_batched_tensor_list" if batched else "_to_tensor_list"
    tensors: list[Tensor] = []
    for spec, leaf in zip(nest.flatten(structure), leaves_up_to(structure, element), strict=True):
        if hasattr(spec, method):
            tensors += getattr(spec, method)(leaf)
        elif leaf is not None:
            tensors += nest.flatten(leaf, expand_composites=True)
    return tensors


def _from_own(spec: Any, tensors: list[Any]) -> Any:
    if hasattr(spec, "_from_compatible_tensor_list"):
        return spec._from_compatible_tensor_list(tensors)
    if isinstance(spec, TensorSpec) and type(tensors[0]) is SymbolicTensor:
        tensors[0].set_shape(spec.shape)
    return nest.pack_sequence_as(spec, tensors, expand_composites=True)


def from_tensors(structure: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    return nest.map_structure(
        lambda spec: _from_own(spec, [next(remaining) for _ in _own_specs(spec)]), structure
    )


def decoder(structure: Any, start: int = 0) -> Callable[[Sequence[np.ndarray]], Any]:
    """`from_tensors` of arrays, with the walk through the structure done beforehand."""
    if type(structure) is TensorSpec:
        dtype = structure.dtype
        return lambda arrays: EagerTensor(arrays[start], dtype)
    if isinstance(structure, TypeSpec):
        types = [part.dtype for part in _own_specs(structure)]
        return lambda arrays: _from_own(structure, list(map(EagerTensor, arrays[start:], types)))
    kind, parts, position = nest.kind_of(structure), [], start
    for item in nest.children(structure, kind):
        parts.append(decoder(item, position))
        position += len(flat_specs(item))
    return lambda arrays: nest.rebuild(structure, kind, [part(arrays) for part in parts])


def common_spec(first: Any, second: Any) -> Any:
    """The nest of specs that covers two others, or `None` if there is none."""
    try:
        nest.assert_same_structure(first, second, check_types=False)
    except (TypeError, ValueError):
        return None
    pairs = zip(nest.flatten(first), nest.flatten(second), strict=True)
    specs = [a.most_specific_common_supertype([b]) for a, b in pairs]
    return None if any(spec is None for spec in specs) else nest.pack_sequence_as(first, specs)


def batched_spec(structure: Any, size: int | None) -> Any:
    def batched(spec: Any) -> Any:
        if not hasattr(spec, "_batch"):
            raise TypeError(f"Values of {spec} cannot be batched.")
        return spec._batch(size)

    return nest.map_structure(batched, structure)


def unbatched_spec(structure: Any) -> Any:
    return nest.map_structure(lambda spec: spec._unbatch(), structure)
