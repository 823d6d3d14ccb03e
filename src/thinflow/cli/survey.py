"""Describes a model, a checkpoint, a graph or a TFRecord file as plain data. Nothing is run."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import thinflow.ops  # noqa: F401
from thinflow.cli import sources
from thinflow.cli.sources import Kind, source_node
from thinflow.core.errors import DataLossError
from thinflow.core.graph import OPS
from thinflow.formats import filesystem, messages, protos, records
from thinflow.formats.checkpoints import checkpoint_exists, open_checkpoint
from thinflow.formats.tensors import dims_from_proto, dtype_from_enum
from thinflow.ops.io.files import FILE_OPS
from thinflow.persistence import model_files
from thinflow.persistence.object_graph import OBJECT_GRAPH_KEY

Report = dict[str, Any]

SAMPLED_RECORDS = 1000
LOADING, OTHER_FUNCTIONS = "(loading)", "(other functions)"
_FEATURE_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}


def survey(path: str) -> Report:
    """All that `thinflow inspect` shows."""
    kind, path = sources.identify(path)
    report: Report = {"kind": kind.value, "path": path}
    if kind is Kind.SAVED_MODEL:
        meta_graphs = model_files.read_saved_model(path).meta_graphs
        prefix = model_files.checkpoint_prefix(path)
        stored = _variables(prefix) if checkpoint_exists(prefix) else []
        return report | {"graphs": list(map(_served_graph, meta_graphs)), "variables": stored}
    if kind is Kind.LITE:
        return report | _lite_model(path)
    if kind is Kind.GRAPH:
        return report | {"graphs": [_bare_graph(path)]}
    if kind is Kind.CHECKPOINT:
        beside = [_bare_graph(f"{path}.meta")] if filesystem.is_file(f"{path}.meta") else []
        return report | {"graphs": beside, "variables": _variables(path)}
    return report | _records(path)


def _lite_model(path: str) -> Report:
    from thinflow.mobile.files import End, LiteModel

    def described(ends: dict[str, End]) -> list[Report]:
        return [
            {"name": name, "dtype": end.stored.dtype.name, "shape": end.stored.shape.as_list()}
            | ({"scale": end.scale, "zero_point": end.zero_point} if end.scale else {})
            for name, end in ends.items()
        ]

    model = LiteModel(path)
    signatures = {
        key: {"inputs": described(each.inputs), "outputs": described(each.outputs)}
        for key, each in model.signatures.items()
    }
    return {"signatures": signatures, "operators": model.operators()}


def _tensor(name: str, dtype: int, shape: Any) -> Report:
    return {"name": name, "dtype": dtype_from_enum(dtype).name, "shape": dims_from_proto(shape)}


def _variables(prefix: str) -> list[Report]:
    with open_checkpoint(prefix) as reader:
        described = {name: reader.describe(name) for name in reader.names()}
    return [
        {"name": name, "dtype": dtype.name, "shape": shape}
        for name, (dtype, shape) in sorted(described.items())
        if name != OBJECT_GRAPH_KEY
    ]


def _infos(infos: Any) -> list[Report]:
    return [
        _tensor(name, info.dtype, info.tensor_shape)
        if info.dtype
        else {"name": name, "dtype": "composite", "shape": None}
        for name, info in sorted(infos.items())
    ]


def _served_graph(meta_graph: Any) -> Report:
    signatures = model_files.public_signatures(meta_graph)
    roots = {
        key: [name for info in each.outputs.values() for name in model_files.tensor_names(info)]
        for key, each in signatures.items()
    }
    roots[LOADING] = model_files.initializers(meta_graph)
    if meta_graph.HasField("object_graph_def"):
        for key, name in _object_functions(meta_graph.object_graph_def.nodes):
            roots.setdefault(key, []).append(name)
    else:
        roots[LOADING].append(meta_graph.saver_def.restore_op_name)
    return {
        "tags": list(meta_graph.meta_info_def.tags),
        "written_by": meta_graph.meta_info_def.tensorflow_version,
        "signatures": {
            key: {"inputs": _infos(each.inputs), "outputs": _infos(each.outputs)}
            for key, each in signatures.items()
        },
        "assets": sorted({each.filename for each in model_files.assets(meta_graph)}),
        **_Ops(meta_graph.graph_def).report(roots),
    }


def _object_functions(nodes: Any) -> Iterator[tuple[str, str]]:
    """Each function that `tf.saved_model.load` restores, after what would call it."""
    callers: dict[int, list[str]] = {}
    for node in nodes:
        for child in node.children:
            if node.HasField("resource") or node.user_object.identifier == "signature_map":
                caller = LOADING if node.HasField("resource") else child.local_name
                callers.setdefault(child.node_id, []).append(caller)
        for saveable in node.saveable_objects.values():
            for number in (saveable.save_function, saveable.restore_function):
                callers.setdefault(number, []).append(LOADING)
    for number, node in enumerate(nodes):
        names = [
            *node.function.concrete_functions,
            node.bare_concrete_function.concrete_function_name,
        ]
        yield from itertools.product(callers.get(number, [OTHER_FUNCTIONS]), filter(None, names))


def _bare_graph(path: str) -> Report:
    graph_def = sources.read_meta_graph(path).graph_def
    unknown = protos.TensorShapeProto(unknown_rank=True)
    inputs = [
        _tensor(
            n.name, n.attr["dtype"].type, n.attr["shape"].shape if "shape" in n.attr else unknown
        )
        for n in sources.placeholders(graph_def)
    ]
    outputs = sources.last_nodes(graph_def)
    ops = _Ops(graph_def).report({name: [name] for name in outputs})
    return {"inputs": inputs, "likely_outputs": outputs, **ops}


class _Ops:
    """The types of op in a graph and its functions."""

    def __init__(self, graph_def: Any) -> None:
        self.nodes = {node.name: node for node in graph_def.node}
        self.functions = {each.signature.name: each for each in graph_def.library.function}

    def report(self, roots: dict[str, list[str]]) -> Report:
        """The ops that we lack and those that touch files, each with the roots that reach it."""
        reached = {key: self._reached(names) for key, names in roots.items()}
        bodies = (each.node_def for each in self.functions.values())
        every = [node.op for node in itertools.chain(self.nodes.values(), *bodies)]
        types = set(every) - set(self.functions)

        def with_users(chosen: Iterable[str]) -> dict[str, list[str]]:
            return {op: [key for key in reached if op in reached[key]] for op in sorted(chosen)}

        return {
            "nodes": len(every),
            "missing_ops": with_users(types - set(OPS)),
            "file_ops": with_users(types & FILE_OPS),
        }

    def _reached(self, names: list[str]) -> set[str]:
        """The types that these nodes or functions need. All of a function's body counts."""
        types: set[str] = set()
        seen: set[Any] = set()
        waiting = list(map(source_node, names))
        while waiting:
            name = waiting.pop()
            if name not in seen:
                seen.add(name)
                nodes = [*self.functions[name].node_def] if name in self.functions else []
                if name in self.nodes:
                    nodes.append(self.nodes[name])
                    waiting += map(source_node, self.nodes[name].input)
                types.update(node.op for node in nodes)
                waiting += (each for node in nodes for each in self._called(node))
        return types

    def _called(self, node: Any) -> Iterator[str]:
        if node.op in self.functions:
            yield node.op
        for value in node.attr.values():
            functions = [value.func] if value.HasField("func") else value.list.func
            yield from (function.name for function in functions)


def _records(path: str) -> Report:
    compression = records.compression_of(path) or ""
    reader = records.read_records(path, compression)
    sample = list(itertools.islice(reader, SAMPLED_RECORDS))
    count, size = len(sample), sum(map(len, sample))
    for record in reader:
        count, size = count + 1, size + len(record)
    return {"compression": compression, "records": count, "bytes": size, **_features(sample)}


def _features(sample: list[bytes]) -> Report:
    lengths: dict[tuple[str, str], list[int]] = {}
    for record in sample:
        try:
            example = messages.parse_binary(protos.Example, record, "The record")
        except DataLossError:
            return {"features": []}
        for name, feature in example.features.feature.items():
            if kind := feature.WhichOneof("kind"):
                found = lengths.setdefault((name, _FEATURE_DTYPES[kind]), [])
                found.append(len(getattr(feature, kind).value))
    features = [
        {"name": name, "dtype": dtype, "records": len(found), "values": [min(found), max(found)]}
        for (name, dtype), found in sorted(lengths.items())
    ]
    return {"features": features}
