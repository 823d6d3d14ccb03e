"""`Saver`: checkpoints by the names of variables, with the graph beside them."""

from __future__ import annotations

import contextlib
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinflow.api.compat.v1._graphs import GraphKeys, get_collection, get_default_graph
from thinflow.api.compat.v1._variables import RefVariable, global_variables
from thinflow.api.compat.v1.train._meta_graphs import from_meta_graph, to_meta_graph
from thinflow.core.context import context
from thinflow.core.errors import NotFoundError
from thinflow.core.registry import raw
from thinflow.core.scopes import name_scope
from thinflow.formats import checkpoints, filesystem, messages, protos
from thinflow.formats.bundle import bundle_files
from thinflow.persistence.checkpoint_reader import load_checkpoint
from thinflow.persistence.checkpoint_state import write_checkpoint_state
from thinflow.persistence.graph_export import strip_defaults
from thinflow.tracing.scopes import control_dependencies, group


def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    """Whether there is a checkpoint with this prefix."""
    return checkpoints.checkpoint_exists(filesystem.as_text(checkpoint_prefix))


def remove_checkpoint(checkpoint_prefix: Any, *, meta_graph_suffix: str = "meta") -> None:
    """Deletes a checkpoint and its graph."""
    prefix = filesystem.as_text(checkpoint_prefix)
    for path in (*bundle_files(prefix), f"{prefix}.{meta_graph_suffix}"):
        with contextlib.suppress(NotFoundError):
            filesystem.remove(path)


def _by_name(var_list: Any) -> dict[str, Any]:
    if isinstance(var_list, Mapping):
        return dict(sorted(var_list.items()))
    named: dict[str, Any] = {}
    for variable in var_list:
        name = variable.name.removesuffix(":0")
        if named.setdefault(name, variable) is not variable:
            raise ValueError(f"At least two variables have the same name: {name}")
    return dict(sorted(named.items()))


class Saver:
    """Saves and restores variables. `sharded` and `restore_sequentially` change no content."""

    def __init__(
        self,
        var_list: Any = None,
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
        self._kept: dict[str, float] = {}
        self._variables: dict[str, Any] = {}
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
        self._variables = _by_name(global_variables() if self._var_list is None else self._var_list)
        if not self._variables and not self._allow_empty:
            raise ValueError("No variables to save")
        self._built = True
        if context.graph is None or not self._variables:
            return
        with name_scope(self._name), control_dependencies(None):
            prefix = raw.PlaceholderWithDefault(self._filename, shape=(), name="Const")
            with control_dependencies([self._write(prefix)]):
                saved = raw.Identity(prefix, name="control_dependency")
            restored = group(self._read(prefix), name="restore_all")
        self.saver_def.filename_tensor_name = prefix.name
        self.saver_def.save_tensor_name, self.saver_def.restore_op_name = saved.name, restored.name

    def _write(self, prefix: Any) -> Any:
        names = list(self._variables)
        return raw.SaveV2(prefix, names, [""] * len(names), list(self._variables.values()))

    def _read(self, prefix: Any) -> list[Any]:
        names, variables = list(self._variables), self._variables.values()
        values = raw.RestoreV2(
            prefix, names, [""] * len(names), dtypes=[v.dtype for v in variables]
        )
        steps = []
        for variable, value in zip(variables, values, strict=True):
            value = raw.Reshape(value, variable.shape.as_list()) if self._reshape else value
            if isinstance(variable, RefVariable):
                steps.append(
                    raw.Assign(variable.handle, value, validate_shape=bool(variable.shape))
                )
            else:
                steps.append(variable.assign(value, read_value=False))
        return steps

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes of those that it has not yet deleted, oldest first."""
        return list(self._kept)

    def recover_last_checkpoints(self, checkpoint_paths: Sequence[str]) -> None:
        """Makes it go on from the checkpoints of an earlier run."""
        self._kept = dict.fromkeys(filter(checkpoint_exists, checkpoint_paths), time.time())

    def as_saver_def(self) -> Any:
        return self.saver_def

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
    ) -> str | None:
        """Writes a checkpoint, and gives its prefix. Past `max_to_keep`, the oldest is deleted."""
        prefix = filesystem.as_text(save_path)
        if global_step is not None:
            given = sess is None or isinstance(global_step, numbers.Integral)
            step = int(global_step if given else sess.run(global_step))
            prefix += f"-{step:08}" if self._padded else f"-{step}"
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
                self.export_meta_graph(path, strip_default_attrs=strip_default_attrs)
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
        write_checkpoint_state(folder, dict.fromkeys(self._kept), None, latest_filename)
        for each, moment in retired.items():
            if (
                moment - self._last_preserved
                >= self.saver_def.keep_checkpoint_every_n_hours * 3600
                > 0
            ):
                self._last_preserved = moment
            else:
                remove_checkpoint(each, meta_graph_suffix=suffix)

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables the values in a checkpoint."""
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        prefix, names = filesystem.as_text(save_path), self.saver_def
        if (names.restore_op_name or self._variables) and not checkpoint_exists(prefix):
            raise ValueError(f"The passed save_path is not a valid checkpoint: {prefix}")
        if names.restore_op_name:
            sess.run(names.restore_op_name, {names.filename_tensor_name: prefix})
        elif self._variables:
            self._read(prefix)

    def export_meta_graph(
        self, filename: Any = None, collection_list: Any = None, **more: Any
    ) -> Any:
        """The default graph with this saver; see the function of this name."""
        saver_def = self.saver_def if self.saver_def.restore_op_name else None
        return export_meta_graph(
            filename, saver_def=saver_def, collection_list=collection_list, **more
        )


def export_meta_graph(
    filename: Any = None,
    *,
    saver_def: Any = None,
    collection_list: Sequence[str] | None = None,
    as_text: bool = False,
    graph: Any = None,
    clear_devices: bool = False,
    strip_default_attrs: bool = False,
) -> Any:
    """A graph and its collections as a `MetaGraphDef`, which is also written if a file is named."""
    message = to_meta_graph(graph or get_default_graph(), collection_list, clear_devices)
    if saver_def is not None:
        message.saver_def.CopyFrom(saver_def)
    if strip_default_attrs:
        strip_defaults(message)
    if filename is not None:
        content = messages.to_text(message).encode() if as_text else message.SerializeToString()
        filesystem.make_folders(filesystem.split(filename)[0])
        filesystem.replace_bytes(filename, content)
    return message


def import_with_saver(
    message: Any, clear_devices: bool, scope: str | None, input_map: Any
) -> tuple[Saver | None, Callable[[str], Any]]:
    """The saver of an imported `MetaGraphDef`, and what finds its nodes by their names in it."""
    element = from_meta_graph(message, clear_devices, scope, input_map)
    if message.saver_def.restore_op_name:
        names = protos.SaverDef.FromString(message.saver_def.SerializeToString())
        for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
            if name := getattr(names, field):
                tensor = field != "restore_op_name" and ":" not in name
                setattr(names, field, element(name + ":0" * tensor).name)
        return Saver(saver_def=names), element
    variables = get_collection(GraphKeys.GLOBAL_VARIABLES, scope)
    prefix = f"{scope}/" if scope else ""
    named = {name.removeprefix(prefix): each for name, each in _by_name(variables).items()}
    return Saver(named) if named else None, element


def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Any = None,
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


def init_from_checkpoint(ckpt_dir_or_file: Any, assignment_map: Mapping[str, Any]) -> None:
    """Makes the initializers of some variables read a checkpoint.

    Its names map to variables or their names; its scopes, which end in "/", map to scopes.
    """
    reader, variables = load_checkpoint(ckpt_dir_or_file), _by_name(global_variables())
    pairs = []
    for stored, target in assignment_map.items():
        if not isinstance(target, str) or target in variables:
            pairs.append((stored, variables[target] if isinstance(target, str) else target))
            continue
        source, scope = (each.strip("/") and f"{each.strip('/')}/" for each in (stored, target))
        inside = [name for name in variables if name.startswith(scope)]
        pairs += [(source + name.removeprefix(scope), variables[name]) for name in inside]
    shapes = reader.get_variable_to_shape_map()
    for stored, variable in pairs:
        if stored not in shapes or not variable.shape.is_compatible_with(shapes[stored]):
            raise ValueError(f"The checkpoint has no tensor {stored!r} of shape {variable.shape}.")
        (value,) = raw.RestoreV2(reader._files.prefix, [stored], [""], dtypes=[variable.dtype])
        variable._initializer = variable.assign(value, read_value=False)
