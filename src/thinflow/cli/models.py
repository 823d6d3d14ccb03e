"""One function of a model as the commands call it: arrays by name in, arrays by name out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import thinflow.api  # noqa: F401
from thinflow.cli import sources, values
from thinflow.cli.reporting import InputError
from thinflow.cli.sources import Kind
from thinflow.cli.values import Arrays, Specs
from thinflow.core import nest
from thinflow.core.locks import cached_property
from thinflow.core.tensor import EagerTensor
from thinflow.core.type_spec import TensorSpec
from thinflow.formats import filesystem
from thinflow.persistence import model_files
from thinflow.persistence.loading import load

if TYPE_CHECKING:
    from thinflow.mobile.files import LiteFunction


class Proof(NamedTuple):
    """What `thinflow.independence` makes of an endpoint."""

    obstacle: str | None
    """Why its rows are not proved independent, or `None` if they are."""
    shared: frozenset[str] = frozenset()
    """The outputs that have no rows, and are the same for every batch."""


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
        self._proofs: dict[frozenset[tuple[str, int]], Proof] = {}

    def __call__(self, arrays: Arrays) -> Arrays:
        self.check(arrays)
        return self.run(arrays)

    def run(self, arrays: Arrays) -> Arrays:
        """Calls it on arrays of any shape, as a session does. Its ops may refuse them."""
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

    @cached_property
    def changes_state(self) -> bool:
        """Whether a call leaves a trace, so that it matters how often it is made."""
        return _changes_state(self.function.graph)

    def with_any_rows(self, arrays: Arrays) -> Arrays:
        """Those of the arrays whose first size the model leaves open."""
        return {n: a for n, a in arrays.items() if a.ndim and self.inputs[n].shape[0] is None}

    def proof(self, batched: Arrays) -> Proof:
        """Whether rows are independent, where these inputs hold them and the others are shared."""
        key = frozenset((name, array.ndim) for name, array in batched.items())
        if key not in self._proofs:
            self._proofs[key] = self._prove(dict(key))
        return self._proofs[key]

    def _prove(self, ranks: dict[str, int]) -> Proof:
        from thinflow.independence.proof import prove

        graph = self.function.graph
        shapes = [
            spec.shape.with_rank(ranks[name]) if name in ranks else None
            for name, spec in self.inputs.items()
        ]
        obstacle, has_rows = prove(graph, shapes)
        if obstacle is not None:
            return Proof(obstacle)
        if not all(isinstance(spec, TensorSpec) for spec in self.function._output_specs.values()):
            return Proof("an output is not a dense tensor")
        outputs = self.function.pack(list(graph.outputs))
        shared = {
            id(tensor) for tensor, own in zip(graph.outputs, has_rows, strict=True) if not own
        }
        return Proof(None, frozenset(name for name, each in outputs.items() if id(each) in shared))


class LiteEndpoint(Endpoint):
    """A signature of a `.tflite` file, which LiteRT's interpreter runs."""

    def __init__(self, function: LiteFunction) -> None:
        self.function, self.defaults = function, {}
        self.inputs = {name: end.spec for name, end in function.inputs.items()}
        self.outputs = {name: end.spec for name, end in function.outputs.items()}

    def run(self, arrays: Arrays) -> Arrays:
        return self.function(arrays)

    def proof(self, batched: Arrays) -> Proof:
        return Proof("the operators of a .tflite file are not analysed")


def _changes_state(graph: Any) -> bool:
    return any(
        any(map(_changes_state, node.functions)) if node.functions else node.type != "Assert"
        for node in graph.control_outputs
    )


def _flat(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """By name, with the components of a ragged or sparse output numbered after it."""
    flat: dict[str, Any] = {}
    for name, output in sorted(outputs.items()):
        parts = [] if output is None else nest.flatten(output, expand_composites=True)
        flat |= {name if p is output else f"{name}/{n}": p for n, p in enumerate(parts)}
    return flat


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
        return Endpoint(values.choose_signature(load_model(path, tags).signatures, signature))
    if kind is Kind.LITE:
        if fetches or tags:
            raise InputError("A .tflite file has no --fetch or --tags. Choose a --signature.")
        from thinflow.mobile.files import LiteModel

        return LiteEndpoint(values.choose_signature(LiteModel(path).signatures, signature))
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
