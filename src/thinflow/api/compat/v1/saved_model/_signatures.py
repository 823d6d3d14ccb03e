"""Describes the tensors of a graph as `TensorInfo`s and `SignatureDef`s."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api import saved_model as names
from thinflow.api.compat.v1._graphs import get_default_graph
from thinflow.core.types import TensorLike
from thinflow.formats import filesystem, messages, protos
from thinflow.persistence import model_files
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


def build_signature_def(
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    method_name: str | None = None,
    defaults: Mapping[str, TensorLike] | None = None,
) -> Any:
    """A signature of `TensorInfo`s by key, with the constant values of inputs that are left out."""
    signature = protos.SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)
    for key, default in (defaults or {}).items():
        if (value := tf.get_static_value(default)) is None:
            raise ValueError(f"The default of {key!r} must be a constant, not {default!r}.")
        signature.defaults[key].CopyFrom(tf.make_tensor_proto(value))
    return signature


def is_valid_signature(signature_def: Any) -> bool:
    """Whether TensorFlow Serving's methods to predict, regress or classify can serve it."""
    if signature_def is None:
        return False
    inputs, outputs = (
        {key: tf.as_dtype(info.dtype) for key, info in side.items() if info.dtype}
        for side in (signature_def.inputs, signature_def.outputs)
    )
    if signature_def.method_name == names.PREDICT_METHOD_NAME:
        return bool(signature_def.inputs and signature_def.outputs)
    allowed = {
        names.REGRESS_METHOD_NAME: {"outputs": tf.float32},
        names.CLASSIFY_METHOD_NAME: {"classes": tf.string, "scores": tf.float32},
    }.get(signature_def.method_name, {})
    return inputs == {"inputs": tf.string} and bool(outputs) and outputs.items() <= allowed.items()


class MethodNameUpdater:
    """Rewrites the method names in the signatures of a SavedModel."""

    def __init__(self, export_dir: str) -> None:
        self._folder = filesystem.as_text(export_dir)
        self._model = model_files.read_saved_model(self._folder)

    def replace_method_name(
        self, signature_key: str, method_name: str, tags: str | Sequence[str] | None = None
    ) -> None:
        """Changes a signature of the graph with these tags, by default of every graph."""
        wanted = {tags} if isinstance(tags, str) else tags and set(tags)
        graphs = [g for g in self._model.meta_graphs if wanted in (None, set(g.meta_info_def.tags))]
        if not (graphs and method_name and all(signature_key in g.signature_def for g in graphs)):
            raise ValueError(f"Cannot give {signature_key!r} of {tags} the name {method_name!r}.")
        for graph in graphs:
            graph.signature_def[signature_key].method_name = method_name

    def save(self, new_export_dir: str | None = None) -> None:
        """Writes the graphs, by default over the old ones."""
        is_text = not filesystem.exists(filesystem.join(self._folder, model_files.BINARY))
        write_graphs(self._model, new_export_dir or self._folder, is_text)


def write_graphs(model: Any, folder: str, as_text: bool) -> str:
    """Writes a `SavedModel` message into its folder, and gives the path."""
    path = filesystem.join(folder, model_files.TEXT if as_text else model_files.BINARY)
    if as_text:
        content = messages.to_text(model).encode()
    else:
        content = b"".join(model_files.with_checksum(model.SerializeToString()))
    filesystem.replace_bytes(path, content)
    return path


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
    return build_signature_def(described[0], described[1], method)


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
