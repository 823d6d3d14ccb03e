"""`tf.__internal__`: what TensorFlow exports for Keras."""

from __future__ import annotations

from typing import Any

from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.tensor import EagerTensor
from thinflow.tracing.building import TracedGraph

__all__ = ["CompositeTensor", "EagerTensor", "FuncGraph"]


class FuncGraph(TracedGraph):
    """A function's graph, into which ops go inside `as_default()`."""

    def __init__(
        self,
        name: str,
        collections: Any = None,
        capture_by_value: bool | None = None,
        structured_input_signature: Any = None,
        structured_outputs: Any = None,
    ) -> None:
        if capture_by_value:
            raise NotImplementedError("FuncGraph does not support capture_by_value.")
        super().__init__(name)
        self.collections.update(collections or {})
        self.structured_input_signature = structured_input_signature
        self.structured_outputs = structured_outputs
