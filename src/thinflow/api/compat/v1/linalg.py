"""`tf.compat.v1.linalg`."""

from __future__ import annotations

import thinflow.api as tf
from thinflow.api._publishing import publish
from thinflow.api.compat.v1._inheriting import either, inherit
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike

__getattr__, __dir__ = inherit(
    __name__, "thinflow.api.linalg", renamed={"transpose": "linalg.matrix_transpose"}
)


def norm(
    tensor: TensorLike,
    ord: str | float = "euclidean",
    axis: int | tuple[int, int] | None = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """The norm of vectors or matrices."""
    return tf.norm(tensor, ord, axis, either(keepdims=keepdims, keep_dims=keep_dims), name)


publish(globals())
