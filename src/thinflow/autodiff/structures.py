"""From what users name as sources and targets to plain tensors, and back for their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.autodiff.values import gradient_type, is_variable
from thinflow.core import nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradient


def source_tensors(value: Any) -> list[Tensor]:
    """The tensors that stand for one leaf: itself, a variable's handle, or a composite's parts."""
    if isinstance(value, Tensor):
        return [value]
    if is_variable(value):
        return [value.handle]
    parts = nest.flatten(value, expand_composites=True)
    if len(parts) == 1 and parts[0] is value:
        raise ValueError(
            f"Expected a tf.Tensor, a tf.Variable or a composite tensor, but got {value!r} of "
            f"type {type(value).__name__}. Convert it with tf.convert_to_tensor first."
        )
    return [tensor for part in parts for tensor in source_tensors(part)]


def source_tensor(value: Any) -> Tensor:
    """The one tensor that a leaf is differentiated by. For a composite it is its values."""
    if isinstance(value, Tensor):
        return value
    if is_variable(value):
        return value.handle
    if has_values(value):
        return source_tensor(value.values)
    if hasattr(value, "__array__") or isinstance(value, int | float | complex):
        raise TypeError(
            f"A gradient needs a tf.Tensor or a tf.Variable here, but got {type(value).__name__}. "
            "Convert it with tf.convert_to_tensor before computing with it."
        )
    raise TypeError(f"Cannot take a gradient with respect to {value!r}.")


def has_values(value: Any) -> bool:
    return hasattr(value, "with_values") or isinstance(value, IndexedSlices)


def upstream_tensor(upstream: Tensor, target: Tensor) -> Any:
    """A user's upstream gradient for `target`, as the backward pass takes it."""
    if isinstance(upstream, IndexedSlices):
        return upstream
    if has_values(upstream):
        return source_tensor(upstream)
    return convert_to_tensor(upstream, dtype_hint=gradient_type(target)[0])


def shaped_like(source: Any, gradient: Gradient) -> Any:
    """The gradient of `source_tensor(source)` as a value of the kind that `source` is."""
    if gradient is None or isinstance(source, Tensor) or not has_values(source):
        return gradient
    values = shaped_like(source.values, convert_to_tensor(gradient))
    if isinstance(source, IndexedSlices):
        return IndexedSlices(values, source.indices, source.dense_shape)
    return source.with_values(values)


def leaves(structure: Any) -> list[Any]:
    """`nest.flatten`, with a short cut for a tensor or a flat list of tensors and variables."""
    if isinstance(structure, Tensor):
        return [structure]
    if type(structure) is list and all(hasattr(type(item), "__tf_tensor__") for item in structure):
        return structure
    return nest.flatten(structure)


def packed_like(structure: Any, flat: Sequence[Any], values: list[Any]) -> Any:
    """`values` in the structure from which `leaves` gave `flat`."""
    if flat is structure:
        return values
    return values[0] if isinstance(structure, Tensor) else nest.pack_sequence_as(structure, values)
