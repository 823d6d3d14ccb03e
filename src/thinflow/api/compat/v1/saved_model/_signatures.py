"""Describes the tensors of a graph as `TensorInfo`s and `SignatureDef`s."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from thinflow.api import saved_model as names
from thinflow.api.compat.v1._graphs import get_default_graph
from thinflow.formats import protos
from thinflow.persistence.serving_graph import tensor_info


def build_tensor_info(tensor: Any) -> Any:
    """The name, dtype and shape of a tensor or a variable."""
    return tensor_info(getattr(tensor, "_graph_element", tensor))


def get_tensor_from_tensor_info(
    tensor_info: Any, graph: Any = None, import_scope: str | None = None
) -> Any:
    """The dense tensor that a `TensorInfo` names."""
    prefix = f"{import_scope}/" if import_scope else ""
    return (graph or get_default_graph()).get_tensor_by_name(prefix + tensor_info.name)


def build_signature_def(inputs: Any = None, outputs: Any = None, method_name: Any = None) -> Any:
    """A signature of `TensorInfo`s by key."""
    return protos.SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)


def _signature(inputs: Mapping[str, Any], outputs: Mapping[str, Any], method: str) -> Any:
    described = [
        {
            key: build_tensor_info(tensor)
            for key, tensor in (side or {}).items()
            if tensor is not None
        }
        for side in (inputs, outputs)
    ]
    if not all(described):
        raise ValueError("A signature needs at least one input and one output.")
    return build_signature_def(*described, method)  # type: ignore[call-arg]


def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Any:
    """A signature of tensors by key."""
    return _signature(inputs, outputs, names.PREDICT_METHOD_NAME)


def regression_signature_def(examples: Any, predictions: Any) -> Any:
    """A signature from serialised examples to numbers."""
    return _signature({"inputs": examples}, {"outputs": predictions}, names.REGRESS_METHOD_NAME)


def classification_signature_def(examples: Any, classes: Any, scores: Any) -> Any:
    """A signature from serialised examples to classes, scores or both."""
    outputs = {"classes": classes, "scores": scores}
    return _signature({"inputs": examples}, outputs, names.CLASSIFY_METHOD_NAME)
