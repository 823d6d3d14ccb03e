"""The base of values that stand for one tensor but are made of several."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from thinflow.core.overloads import Overloading
from thinflow.core.tensor import TensorMarker
from thinflow.core.types import ShapeLike

if TYPE_CHECKING:
    from thinflow.core.type_spec import TypeSpec


class CompositeTensor(Overloading):
    """A subclass gives `_type_spec`, which takes the value apart and puts it together again."""

    @property
    def _type_spec(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define _type_spec.")

    def _convert_variables_to_tensors(self) -> CompositeTensor:
        """The same value, with the present values of any variables among its parts."""
        return self

    def _shape_invariant_to_type_spec(self, shape: ShapeLike) -> TypeSpec:
        """The spec that a `TensorShape` stands for among a loop's shape invariants."""
        raise TypeError(
            f"The shape invariant of a {type(self).__name__} must be a TypeSpec, not {shape}."
        )


class NativeComposite(CompositeTensor, TensorMarker):
    """A composite value that `tf.is_tensor` accepts, as ragged and sparse tensors are."""
