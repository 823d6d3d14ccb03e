"""`Asset`: a file that is copied into a SavedModel along with the objects that use it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from thinflow.core import dtypes
from thinflow.core.context import context, init_scope
from thinflow.core.convert import convert_to_tensor
from thinflow.core.trackable import Trackable
from thinflow.core.types import DTypeLike, TensorLike

if TYPE_CHECKING:
    from thinflow.core.tensor import EagerTensor, Tensor


class Asset(Trackable):
    """The path of a file, as a string tensor that points into the SavedModel once it is loaded."""

    def __init__(self, path: TensorLike | os.PathLike[str]) -> None:
        with init_scope():
            path = os.fspath(path) if isinstance(path, os.PathLike) else path
            self._path = convert_to_tensor(path, dtypes.string, name="asset_path")

    @property
    def asset_path(self) -> EagerTensor:
        """The path, as a scalar string tensor."""
        return self._path

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        path = self._path if context.graph is None else context.graph.capture(self._path)
        return convert_to_tensor(path, dtype)
