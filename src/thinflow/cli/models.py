"""One function of a model as the commands call it: arrays by name in, arrays by name out."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import thinflow.api  # noqa: F401
from thinflow.cli import sources, values
from thinflow.cli.reporting import InputError, listed
from thinflow.cli.sources import Kind
from thinflow.cli.values import Arrays, Specs
from thinflow.core import nest
from thinflow.core.tensor import EagerTensor
from thinflow.core.type_spec import TensorSpec
from thinflow.formats import filesystem
from thinflow.persistence import model_files
from thinflow.persistence.loading import load

DEFAULT_SIGNATURE = "serving_default"


class Endpoint:
    """A signature, or a part of a graph."""

    def __init__(self, function: Any) -> None:
        self.function = function
        parameters = zip(function._arg_keywords, function.graph.parameters, strict=True)
        self.inputs: Specs = {name: TensorSpec(t.shape, t.dtype) for name, t in parameters}
        declared = function._signature.parameters if function._signature else {}
        self.defaults = {
            name: declared[name].default._value
            for name in self.inputs
            if name in declared and isinstance(declared[name].default, EagerTensor)
        }
        self.outputs = _flat(function._output_specs)

    def __call__(self, arrays: Arrays) -> Arrays:
        self.check(arrays)
        given = self.defaults | arrays
        tensors = [EagerTensor(given[name], spec.dtype) for name, spec in self.inputs.items()]
        results = _flat(self.function.pack(self.function.call_flat(tensors)))
        return {name: tensor._readable() for name, tensor in results.items()}

    def check(self, arrays: Arrays) -> None:
        """Raises unless the names and shapes are those that it takes."""
        values.check_names(arrays, self.inputs, self.defaults)
        for name, array in arrays.items():
            if not self.inputs[name].shape.is_compatible_with(array.shape):
                raise values.wrong_shape(name, array, self.inputs[name])

    @functools.cached_property
    def changes_state(self) -> bool:
        """Whether a call leaves a trace, so that it matters how often it is made."""
        return _changes_state(self.function.graph)

    @functools.cached_property
    def takes_any_batch(self) -> bool:
        """Whether, going by their shapes, its inputs and outputs may have any number of rows."""
        required = [spec for name, spec in self.inputs.items() if name not in self.defaults]
        specs = [*required, *self.outputs.values()]
        return bool(required) and all(s.shape.rank != 0 and s.shape[0] is None for s in specs)


def _changes_state(graph: Any) -> bool:
    return any(
        any(map(_changes_state, node.functions)) if node.functions else node.type != "Assert"
        for node in graph.control_outputs
    )


def rows_of(arrays: Arrays) -> int | None:
    """The first size of the arrays, if they all have the same."""
    sizes = {array.shape[0] if array.ndim else None for array in arrays.values()}
    return sizes.pop() if len(sizes) == 1 else None


def joined(batches: Sequence[Arrays]) -> Arrays:
    """The rows of several batches as one."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _flat(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """By name, with the components of a ragged or sparse output numbered after it."""
    flat: dict[str, Any] = {}
    for name, output in sorted(outputs.items()):
        parts = [] if output is None else nest.flatten(output, expand_composites=True)
        flat |= {name if p is output else f"{name}/{n}": p for n, p in enumerate(parts)}
    return flat


def choose_signature(signatures: Mapping[str, Any], key: str | None) -> Any:
    """The signature of this name; without one, the default or the only one."""
    if key is None:
        key = next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SIGNATURE
    if key not in signatures:
        raise InputError(
            f"The model has no signature {key!r}. It has {listed(sorted(signatures))}."
        )
    return signatures[key]


def load_model(folder: str, tags: str | None) -> Any:
    """A SavedModel's graph with these tags; without any, its only one or the one for serving."""
    try:
        return load(folder, None if tags is None else tags.split(","))
    except model_files.SeveralGraphsError:
        return load_model(folder, "serve")
    except RuntimeError as error:  # TensorFlow's class for tags that a graph lacks.
        raise InputError(str(error)) from None


def open_endpoint(
    path: str, signature: str | None, tags: str | None, fetches: Sequence[str]
) -> Endpoint:
    """What `thinflow predict` calls."""
    kind, path = sources.identify(path)
    if kind is Kind.SAVED_MODEL:
        if fetches:
            raise InputError("--fetch is for graphs. Choose a SavedModel's --signature instead.")
        return Endpoint(choose_signature(load_model(path, tags).signatures, signature))
    if kind is Kind.RECORDS:
        raise InputError(f"{path} holds records, not a model. Give the model first, then the file.")
    if signature or tags:
        raise InputError("--signature and --tags are for SavedModels. Use --fetch with a graph.")
    if kind is Kind.CHECKPOINT and not filesystem.is_file(f"{path}.meta"):
        raise InputError(
            f"{path} is a checkpoint, which holds values but no graph to run. Restore it in the "
            "program that wrote it, and export that with tf.saved_model.save."
        )
    from thinflow.persistence.graph_models import GraphModel

    meta_graph = sources.read_meta_graph(f"{path}.meta" if kind is Kind.CHECKPOINT else path)
    model = GraphModel(meta_graph)
    if kind is Kind.CHECKPOINT:
        model.restore(path)
    fetches = fetches or sources.last_nodes(meta_graph.graph_def)
    if not fetches:
        raise InputError(f"Nothing in {path} looks like an output. Name one with --fetch.")
    outputs = {name: model.element(name if ":" in name else f"{name}:0") for name in fetches}
    return Endpoint(model.function(model.placeholders_of(outputs.values()), outputs))
