"""`Saver`: checkpoints by the names of variables, with the graph beside them."""

from __future__ import annotations

import numbers
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection, get_default_graph
from thinflow.api.compat.v1._partitions import parts_of, slice_of
from thinflow.api.compat.v1._sessions import Session
from thinflow.api.compat.v1._variables import RefVariable, global_variables
from thinflow.api.compat.v1.train._checkpoint_files import (
    checkpoint_exists,
    get_checkpoint_mtimes,
    remove_checkpoint,
    update_checkpoint_state,
)
from thinflow.api.compat.v1.train._meta_graphs import cut_to_scope, from_meta_graph, to_meta_graph
from thinflow.api.compat.v1.train._slots import base_name
from thinflow.core.context import context
from thinflow.core.errors import NotFoundError
from thinflow.core.graph import Graph, Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.core.variable import Variable, is_variable
from thinflow.formats import filesystem, messages, protos
from thinflow.formats.filesystem import Path
from thinflow.persistence.checkpoint_reader import CheckpointReader
from thinflow.persistence.checkpoint_state import STATE_FILE, write_checkpoint_state
from thinflow.persistence.graph_export import strip_defaults

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"

Saved = Iterable[Any] | Mapping[str, Any]
"""Variables, partitioned ones and mutable tables, or those and lists of parts by name."""


def by_saved_name(var_list: Saved) -> dict[str, list[Any]]:
    """What is saved under each name, in the order of the names: one thing, or several parts."""
    if isinstance(var_list, Mapping):
        return {name: parts_of(value) for name, value in sorted(var_list.items())}
    named: dict[str, list[Any]] = {}
    for item in (part for each in var_list for part in parts_of(each)):
        place = slice_of(item)
        same = named.setdefault(base_name(item) if place is None else place.full_name, [])
        if not any(item is other for other in same):
            if same and None in (place, slice_of(same[0])):
                raise ValueError(f"At least two variables have the same name: {base_name(item)}")
            same.append(item)
    return dict(sorted(named.items()))


def keys_by_variable_name(reader: CheckpointReader) -> dict[str, str]:
    """For a checkpoint of `tf.train.Checkpoint`, the key of each variable by its own name."""
    if not reader.has_tensor(_OBJECT_GRAPH):
        return {}
    nodes = protos.TrackableObjectGraph.FromString(reader.get_tensor(_OBJECT_GRAPH)).nodes
    return {each.full_name: each.checkpoint_key for node in nodes for each in node.attributes}


def _tensors_of(name: str, item: Any) -> dict[str, Tensor]:
    if is_variable(item):
        return {name: item.read_value()}
    if not hasattr(item, "_serialize_to_tensors"):
        raise TypeError(f"Saver takes variables and mutable tables, not {item!r}.")
    return {name + suffix: tensor for suffix, tensor in item._serialize_to_tensors().items()}


def _place_of(item: object) -> str:
    place = slice_of(item)
    return "" if place is None else place.spec


class Saver:
    """Saves and restores variables. `sharded` and `restore_sequentially` change no content."""

    def __init__(
        self,
        var_list: Saved | None = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: None = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if builder is not None or write_version != protos.SaverDef.V2:
            raise NotImplementedError("Saver supports neither builder nor the write_version V1.")
        if context.graph is None and var_list is None and saver_def is None:
            raise RuntimeError("When executing eagerly, Saver needs a var_list.")
        self._var_list, self._reshape, self._allow_empty = var_list, reshape, allow_empty
        self._name, self._filename, self._padded = (
            name or "save",
            filename or "model",
            pad_step_number,
        )
        self._relative = save_relative_paths
        self._kept: dict[str, float] = {}
        self._variables: dict[str, list[Any]] = {}
        self._last_preserved = time.time()
        self._built = saver_def is not None
        self.saver_def = saver_def or protos.SaverDef(
            max_to_keep=max_to_keep,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            version=protos.SaverDef.V2,
        )
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Adds the nodes that save and restore."""
        if self._built:
            return
        everything = global_variables() + get_collection(GraphKeys.SAVEABLE_OBJECTS)
        self._variables = by_saved_name(everything if self._var_list is None else self._var_list)
        if not self._variables and not self._allow_empty:
            raise ValueError("No variables to save")
        self._built = True
        if context.graph is None or not self._variables:
            return
        with tf.name_scope(self._name), tf.control_dependencies(None):
            filename = raw.PlaceholderWithDefault(self._filename, shape=(), name="filename")
            prefix = raw.PlaceholderWithDefault(filename, shape=(), name="Const")
            with tf.control_dependencies([self._write(prefix)]):
                saved = raw.Identity(prefix, name="control_dependency")
            restored = tf.group(self._read(prefix), name="restore_all")
        self.saver_def.filename_tensor_name = prefix.name
        self.saver_def.save_tensor_name, self.saver_def.restore_op_name = saved.name, restored.name

    def _entries(self) -> list[tuple[Any, str, dict[str, Tensor]]]:
        pairs = ((name, item) for name, items in self._variables.items() for item in items)
        return [(item, name, _tensors_of(name, item)) for name, item in pairs]

    def _write(self, prefix: TensorLike) -> Operation:
        rows = [
            (key, _place_of(item), tensor)
            for item, _, tensors in self._entries()
            for key, tensor in tensors.items()
        ]
        return raw.SaveV2(prefix, *map(list, zip(*rows, strict=True)))

    def _read(self, prefix: TensorLike) -> list[Any]:
        entries, steps = self._entries(), []
        rows = [(k, _place_of(item), t.dtype) for item, _, held in entries for k, t in held.items()]
        keys, places, types = map(list, zip(*rows, strict=True))
        values = iter(raw.RestoreV2(prefix, keys, places, dtypes=types))
        for item, name, tensors in entries:
            if is_variable(item):
                steps.append(self._assign(item, next(values)))
            else:
                restored = {key.removeprefix(name): next(values) for key in tensors}
                steps.append(item._restore_from_tensors(restored))
        return steps

    def _assign(self, variable: Variable, value: Tensor) -> Any:
        value = raw.Reshape(value, variable.shape.as_list()) if self._reshape else value
        if isinstance(variable, RefVariable):
            return raw.Assign(variable.handle, value, validate_shape=bool(variable.shape))
        return variable.assign(tf.ensure_shape(value, variable.shape), read_value=False)

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes of those that it has not yet deleted, oldest first."""
        return list(self._kept)

    def recover_last_checkpoints(self, checkpoint_paths: Sequence[str]) -> None:
        """Makes it go on from the checkpoints of an earlier run."""
        present = list(filter(checkpoint_exists, checkpoint_paths))
        self._kept = dict(zip(present, get_checkpoint_mtimes(present), strict=False))

    set_last_checkpoints = recover_last_checkpoints

    def set_last_checkpoints_with_time(
        self, last_checkpoints_with_time: Iterable[tuple[str, float]]
    ) -> None:
        """Makes it go on from some checkpoints, each with the time when it was written."""
        self._kept = dict(last_checkpoints_with_time)

    def as_saver_def(self) -> Any:
        return self.saver_def

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The `SaverDef`, with names that are relative to a scope."""
        prefix = f"{export_scope}/" if export_scope else ""
        return _renamed(self.saver_def, lambda name, is_tensor: name.removeprefix(prefix))

    @staticmethod
    def from_proto(saver_def: Any, import_scope: str | None = None) -> Saver:
        """The saver whose nodes a `SaverDef` names."""
        prefix = f"{import_scope}/" if import_scope else ""
        return Saver(saver_def=_renamed(saver_def, lambda name, is_tensor: prefix + name))

    def save(
        self,
        sess: Session,
        save_path: Path,
        global_step: TensorLike | None = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Writes a checkpoint, and gives its prefix. Past `max_to_keep`, the oldest is deleted."""
        prefix = filesystem.as_text(save_path)
        if global_step is not None:
            given = sess is None or isinstance(global_step, numbers.Integral)
            step = int(global_step if given else sess.run(global_step))  # type: ignore[arg-type]
            prefix += f"-{step:08}" if self._padded else f"-{step}"
        elif filesystem.split(prefix)[1] == (latest_filename or STATE_FILE):
            raise ValueError(f"{prefix} is the name of the file that lists the checkpoints.")
        if latest_filename and filesystem.split(latest_filename)[0]:
            raise ValueError("latest_filename must not contain a folder.")
        in_graph = bool(self.saver_def.save_tensor_name)
        if in_graph:
            sess.run(self.saver_def.save_tensor_name, {self.saver_def.filename_tensor_name: prefix})
        elif self._variables:
            self._write(prefix)
        else:
            return None
        if write_meta_graph and in_graph:
            with sess.graph.as_default():
                path = f"{prefix}.{meta_graph_suffix}"
                self.export_meta_graph(
                    path, strip_default_attrs=strip_default_attrs, save_debug_info=save_debug_info
                )
        if write_state:
            self._record(prefix, latest_filename, meta_graph_suffix)
        return prefix

    def _record(self, prefix: str, latest_filename: str | None, suffix: str) -> None:
        self._kept.pop(prefix, None)
        self._kept[prefix] = time.time()
        limit = self.saver_def.max_to_keep
        oldest = list(self._kept)[:-limit] if limit else []
        retired = {each: self._kept.pop(each) for each in oldest}
        folder = filesystem.split(prefix)[0]
        if self._relative:
            write_checkpoint_state(folder, dict.fromkeys(self._kept), None, latest_filename)
        else:
            update_checkpoint_state(folder or ".", prefix, list(self._kept), latest_filename)
        for each, moment in retired.items():
            if (
                moment - self._last_preserved
                >= self.saver_def.keep_checkpoint_every_n_hours * 3600
                > 0
            ):
                self._last_preserved = moment
            else:
                remove_checkpoint(each, meta_graph_suffix=suffix)

    def restore(self, sess: Session, save_path: Path) -> None:
        """Gives the variables the values in a checkpoint."""
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        prefix, names = filesystem.as_text(save_path), self.saver_def
        if (names.restore_op_name or self._variables) and not checkpoint_exists(prefix):
            raise ValueError(f"The passed save_path is not a valid checkpoint: {prefix}")
        if names.restore_op_name:
            try:
                sess.run(names.restore_op_name, {names.filename_tensor_name: prefix})
            except NotFoundError:
                keys = keys_by_variable_name(CheckpointReader(prefix))
                if not self._variables or not keys.keys() >= self._variables.keys():
                    raise
                with sess.graph.as_default():
                    Saver({keys[n]: items for n, items in self._variables.items()}).restore(
                        sess, prefix
                    )
        elif self._variables:
            self._read(prefix)

    def export_meta_graph(
        self,
        filename: Path | None = None,
        collection_list: Sequence[str] | None = None,
        as_text: bool = False,
        export_scope: str | None = None,
        clear_devices: bool = False,
        clear_extraneous_savers: bool = False,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> Any:
        """The default graph with this saver; see the function of this name."""
        saver_def = self.saver_def if self.saver_def.restore_op_name else None
        content = saver_def, collection_list, as_text, None, export_scope
        options = clear_devices, clear_extraneous_savers, strip_default_attrs, save_debug_info
        return export_meta_graph(filename, None, None, *content, *options)


def _renamed(saver_def: Any, rename: Callable[[str, bool], str]) -> Any:
    copy = protos.SaverDef.FromString(saver_def.SerializeToString())
    for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
        if name := getattr(copy, field):
            setattr(copy, field, rename(name, field != "restore_op_name"))
    return copy


def export_meta_graph(
    filename: Path | None = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Sequence[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
    **kwargs: object,
) -> Any:
    """A graph and its collections as a `MetaGraphDef`, which is also written if a file is named."""
    refused = [*kwargs, *["save_debug_info"] * save_debug_info]
    if refused:
        raise NotImplementedError(f"export_meta_graph does not support {refused[0]}.")
    message = to_meta_graph(graph or get_default_graph(), collection_list, clear_devices)
    if meta_info_def is not None:
        message.meta_info_def.MergeFrom(meta_info_def)
    if graph_def is not None:
        message.graph_def.CopyFrom(graph_def)
    if saver_def is not None:
        message.saver_def.CopyFrom(saver_def)
    if clear_extraneous_savers:
        _drop_other_savers(message)
    if export_scope:
        cut_to_scope(message, export_scope)
        inside = message.saver_def.restore_op_name.startswith(f"{export_scope}/")
        message.ClearField("saver_def")
        if inside:
            message.saver_def.CopyFrom(Saver(saver_def=saver_def).to_proto(export_scope))
    if strip_default_attrs:
        strip_defaults(message)
    if filename is not None:
        content = messages.to_text(message).encode() if as_text else message.SerializeToString()
        filesystem.make_folders(filesystem.split(filename)[0])
        filesystem.replace_bytes(filename, content)
    return message


def _drop_other_savers(message: Any) -> None:
    nodes = message.graph_def.node
    scopes = {node.name.rpartition("/")[0] for node in nodes if node.op == "SaveV2"}
    scopes -= {"", message.saver_def.restore_op_name.rpartition("/")[0]}
    for index in reversed(range(len(nodes))):
        if nodes[index].name.startswith(tuple(f"{scope}/" for scope in scopes)):
            del nodes[index]
    message.collection_def.pop(GraphKeys.SAVERS, None)


def import_with_saver(
    message: Any, clear_devices: bool, scope: str | None, input_map: Mapping[str, Tensor] | None
) -> tuple[Saver | None, Callable[[str], Any]]:
    """The saver of an imported `MetaGraphDef`, and what finds its nodes by their names in it."""
    element = from_meta_graph(message, clear_devices, scope, input_map)
    if message.saver_def.restore_op_name:

        def imported(name: str, is_tensor: bool) -> str:
            return element(name + ":0" * (is_tensor and ":" not in name)).name

        return Saver(saver_def=_renamed(message.saver_def, imported)), element
    variables = by_saved_name(get_collection(GraphKeys.GLOBAL_VARIABLES, scope))
    prefix = f"{scope}/" if scope else ""
    named = {name.removeprefix(prefix): each for name, each in variables.items()}
    return Saver(named) if named else None, element


def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Mapping[str, Tensor] | None = None,
) -> Saver | None:
    """Adds a saved graph to the default one, and gives the saver of its variables if it has any."""
    if context.graph is None:
        raise RuntimeError("import_meta_graph needs a graph: use `with tf.Graph().as_default()`.")
    message = meta_graph_or_file
    if not isinstance(message, protos.MetaGraphDef):
        if not filesystem.is_file(message):
            raise OSError(f"File does not exist: {filesystem.as_text(message)}")
        message = messages.read_either(protos.MetaGraphDef, message)
    return import_with_saver(message, clear_devices, import_scope, input_map)[0]
