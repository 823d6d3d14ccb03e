"""Names for the kinds of value that annotations speak of. `Tensor` and `Value` are classes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from thinflow.core.dtypes import DType
    from thinflow.core.indexed_slices import IndexedSlices
    from thinflow.core.opdef import Attrs, OpDef
    from thinflow.core.shapes import TensorShape
    from thinflow.core.tensor import Handle, Operand, Tensor


class ConvertsToTensor(Protocol):
    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor: ...


Array: TypeAlias = np.ndarray
"""What a kernel takes and gives, and what an eager tensor holds."""
Scalar: TypeAlias = bool | int | float | complex | str | bytes | np.generic
ArrayLike: TypeAlias = "Array | Scalar | Sequence[ArrayLike]"
TensorLike: TypeAlias = "Operand | ConvertsToTensor | Array | Scalar | Sequence[TensorLike]"
"""What `convert_to_tensor` takes."""
DTypeLike: TypeAlias = "DType | np.dtype | type | str"
"""What `as_dtype` takes."""
ShapeLike: TypeAlias = (
    "TensorShape | Iterable[SupportsIndex | None] | SupportsIndex | Tensor | None"
)
"""What `as_shape` takes."""

InferredShape: TypeAlias = "TensorShape | Sequence[int | None] | Tensor | Handle | None"
"""What a shape rule gives for one output. A tensor means that the output is like it."""
InferredShapes: TypeAlias = "Sequence[InferredShape | Sequence[InferredShape]]"
"""What the shape rule of an op with several outputs gives."""
Gradient: TypeAlias = "Tensor | IndexedSlices | None"
Step: TypeAlias = tuple["OpDef", Sequence[Any], "Attrs", Sequence[Any]]
"""One application of an op: the op, its inputs, its attributes and its outputs."""
Gradients: TypeAlias = "Gradient | Sequence[Gradient | Sequence[Gradient]]"
"""What a gradient rule gives: one result for each input, in a sequence if there are several."""
