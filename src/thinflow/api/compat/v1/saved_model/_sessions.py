"""Writes a session as a SavedModel, and loads one into a session."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from thinflow.api import saved_model as names
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection
from thinflow.api.compat.v1.saved_model._signatures import predict_signature_def, write_graphs
from thinflow.api.compat.v1.train._checkpoint_files import checkpoint_exists
from thinflow.api.compat.v1.train._saver import Saver, import_with_saver
from thinflow.core import static
from thinflow.core.errors import NotFoundError
from thinflow.formats import filesystem, protos
from thinflow.persistence import model_files


def load(
    sess: Any, tags: Any, export_dir: Any, import_scope: str | None = None, **saver_kwargs: Any
) -> Any:
    """Adds a model's graph to the session's, restores it, and gives its `MetaGraphDef`."""
    folder = filesystem.as_text(export_dir)
    message = model_files.select_meta_graph(model_files.read_saved_model(folder), tags, folder)
    options = {"clear_devices": False, "input_map": None, "scope": import_scope} | saver_kwargs
    with sess.graph.as_default():
        saver, element = import_with_saver(message, **options)  # type: ignore[arg-type]
    prefix = model_files.checkpoint_prefix(folder)
    if saver is not None and (checkpoint_exists(prefix) or message.HasField("object_graph_def")):
        saver.restore(sess, prefix)
    elif saver is not None and "variables" in message.collection_def:
        raise NotFoundError.of(
            f"The model in {folder} has variables, but there is no {prefix}.index."
        )
    paths = {
        element(each.tensor_info.name): os.fsencode(
            model_files.absolute_asset_path(folder, each.filename)
        )
        for each in model_files.assets(message)
    }
    if steps := [element(name.partition(":")[0]) for name in model_files.initializers(message)]:
        sess.run(steps, paths)
    return message


class Builder:
    """Gathers graphs that share one set of variables, and writes them to a new folder."""

    def __init__(self, export_dir: Any) -> None:
        self._folder = filesystem.as_text(export_dir)
        if filesystem.is_folder(self._folder) and filesystem.list_folder(self._folder):
            raise AssertionError(f"Export directory already exists, and isn't empty: {export_dir}")
        filesystem.make_folders(self._folder)
        self._model = protos.SavedModel(saved_model_schema_version=1)
        self._assets: dict[str, str] = {}

    def add_meta_graph_and_variables(
        self, sess: Any, tags: Sequence[str], *args: Any, **kwargs: Any
    ) -> None:
        """Adds the first graph, and writes the session's variables; see `add_meta_graph`."""
        if self._model.meta_graphs:
            raise AssertionError("The variables have been saved already. Use add_meta_graph.")
        with sess.graph.as_default():
            saver = self._add(tags, *args, **kwargs)
        prefix = model_files.checkpoint_prefix(self._folder)
        filesystem.make_folders(filesystem.split(prefix)[0])
        saver.save(sess, prefix, write_meta_graph=False, write_state=False)

    def add_meta_graph(self, tags: Sequence[str], *args: Any, **kwargs: Any) -> None:
        """Adds the default graph, with its signatures, assets and the node to run on loading."""
        if not self._model.meta_graphs:
            raise AssertionError("Call add_meta_graph_and_variables first.")
        self._add(tags, *args, **kwargs)

    def _add(
        self,
        tags: Sequence[str],
        signature_def_map: Mapping[str, Any] | None = None,
        assets_collection: Sequence[Any] | None = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> Saver:
        saver = saver or Saver(allow_empty=True)
        message = saver.export_meta_graph(
            clear_devices=clear_devices, strip_default_attrs=strip_default_attrs
        )
        message.meta_info_def.tags.extend(tags)
        for key, signature in (signature_def_map or {}).items():
            message.signature_def[key].CopyFrom(signature)
        if first := main_op or legacy_init_op:
            message.collection_def["saved_model_main_op"].node_list.value[:] = [first.name]
        for tensor in assets_collection or ():
            message.asset_file_def.add(
                filename=self._copy_asset(tensor), tensor_info={"name": tensor.name}
            )
        self._model.meta_graphs.append(message)
        return saver

    def _copy_asset(self, tensor: Any) -> str:
        value = static.constant_value(tensor)
        if value is None:
            raise TypeError(f"The path of an asset must be a constant, not {tensor!r}.")
        source = filesystem.as_text(value.item())
        if source not in self._assets:
            name = filesystem.split(source)[1]
            self._assets[source] = (
                f"{name}_{len(self._assets)}" if name in self._assets.values() else name
            )
            filesystem.make_folders(filesystem.join(self._folder, model_files.ASSETS))
            filesystem.copy(source, model_files.asset_path(self._folder, self._assets[source]))
        return self._assets[source]

    def save(self, as_text: bool = False) -> bytes:
        """Writes the graphs, and gives the path of their file."""
        return os.fsencode(write_graphs(self._model, self._folder, as_text))


def simple_save(
    session: Any, export_dir: Any, inputs: Any, outputs: Any, legacy_init_op: Any = None
) -> None:
    """Writes a model for serving, with one signature of tensors by key."""
    signatures = {names.DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)}
    with session.graph.as_default():
        assets = get_collection(GraphKeys.ASSET_FILEPATHS)
    builder = Builder(export_dir)
    builder.add_meta_graph_and_variables(
        session, [names.SERVING], signatures, assets, legacy_init_op, clear_devices=True
    )
    builder.save()
