"""The folder of a SavedModel: where its files are, and what its message says."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from thinflow.core.errors import DataLossError
from thinflow.formats import filesystem, messages, protos, varint
from thinflow.formats.damage import checksum, damaged
from thinflow.formats.filesystem import Path

BINARY, TEXT, FINGERPRINT = "saved_model.pb", "saved_model.pbtxt", "fingerprint.pb"
ASSETS, VARIABLES = "assets", "variables"
INIT_OP_KEY = "__saved_model_init_op"

STAGE = "saving"
"""What names a stage, the hidden folder in which a save gathers a new model."""
COMMITTED = "committed"
"""A file in a stage, which says that the stage is the model while the folder has no message."""
_STAGE_NAME = re.compile(r"\.saving\.[0-9a-f]+\.tmp")

# The message ends with its first field, the version, twice more: once holding this mark and a
# checksum of all before it, and once as it should be. Every reader keeps the last value, and a
# tool that edits the message drops the checksum in writing it again.
_MARK = 0x7466_6C77 << 32
_VERSION_TAG, _VERSION_ONE = b"\x08", b"\x08\x01"
_TRAILER_SIZE = 12


class SeveralGraphsError(ValueError):
    """A model has more than one graph, and no tags were given to choose by."""


def stages(folder: Path) -> list[str]:
    """The folders of the saves to `folder` that are under way or were killed."""
    names = filesystem.list_folder(folder) if filesystem.is_folder(folder) else []
    return [filesystem.join(folder, name) for name in names if _STAGE_NAME.fullmatch(name)]


def own_message_path(folder: Path) -> str | None:
    """The file with a `SavedModel` message that is directly in the folder, if there is one."""
    paths = (filesystem.join(folder, name) for name in (BINARY, TEXT))
    return next(filter(filesystem.is_file, paths), None)


def _home(folder: Path) -> Path:
    """The folder, or the stage that holds its model while a save copies that into place."""
    if own_message_path(folder):
        return folder
    marks = filter(filesystem.exists, (filesystem.join(each, COMMITTED) for each in stages(folder)))
    newest = max(marks, key=lambda mark: filesystem.status(mark).mtime_nsec, default=None)
    return folder if newest is None else filesystem.split(newest)[0]


def checkpoint_prefix(folder: Path) -> str:
    return filesystem.join(_home(folder), VARIABLES, VARIABLES)


def asset_path(folder: Path, name: str) -> str:
    """Where an asset is. Its name cannot lead out of the folder of assets."""
    if not name or filesystem.is_absolute(name) or ".." in re.split(r"[/\\]", name):
        raise DataLossError.of(
            f"The model in {filesystem.as_text(folder)} names an asset {name!r}, which is not a "
            f"file inside its {ASSETS} folder."
        )
    return filesystem.join(_home(folder), ASSETS, name)


def absolute_asset_path(folder: str, name: str) -> str:
    """The path of an asset, which stays right if the working directory changes."""
    path = asset_path(folder, name)
    return path if filesystem.is_absolute(path) else os.path.abspath(path)


def message_path(folder: Path) -> str | None:
    """The file that holds a folder's `SavedModel` message, if there is one."""
    return own_message_path(folder) or own_message_path(_home(folder))


def read_saved_model(folder: Path) -> Any:
    """The `SavedModel` message in a folder."""
    path = message_path(folder)
    if path is None:
        raise _no_model(filesystem.as_text(folder))
    if path.endswith(TEXT):
        model = messages.read_message(protos.SavedModel, path)
    else:
        content = messages.read_content(path)
        _verify(content, path)
        model = messages.parse_binary(protos.SavedModel, content, path)
    if not model.meta_graphs:
        raise damaged(path, "it holds no graph")
    return model


def _verify(content: bytes, path: str) -> None:
    trailer = content[-_TRAILER_SIZE:]
    if trailer.startswith(_VERSION_TAG) and trailer.endswith(_VERSION_ONE):
        number, _ = varint.decode(trailer, 1)
        if number >> 32 == _MARK >> 32 and number != _MARK | checksum(content[:-_TRAILER_SIZE]):
            raise damaged(path, "it does not match its checksum")


def with_checksum(content: bytes) -> Iterable[bytes]:
    """The pieces of the file for a serialised `SavedModel`."""
    return content, _VERSION_TAG + varint.encode(_MARK | checksum(content)) + _VERSION_ONE


def _no_model(folder: str) -> Exception:
    if filesystem.is_file(folder):
        advice = "That is a file. Give the folder that holds saved_model.pb."
        if folder.endswith((".keras", ".h5")):
            advice = "That is a Keras file, which keras.models.load_model opens."
    elif not filesystem.is_folder(folder):
        advice = "There is no such folder."
    else:
        names = filesystem.list_folder(folder)
        if stages(folder):
            return DataLossError.of(f"A save to {folder} was interrupted, so it has no {BINARY}.")
        near = [filesystem.join(folder, name) for name in names[:100]]
        near.append(filesystem.split(folder.rstrip("/"))[0] or ".")
        models = list(filter(message_path, near))
        advice = f"There is one in {', '.join(models[:5])}." if models else ""
    return OSError(f"SavedModel file does not exist at: {folder}/{{{TEXT}|{BINARY}}}. {advice}")


def select_meta_graph(model: Any, tags: Any, folder: str) -> Any:
    """The meta graph with exactly these tags; with `None`, the only one."""
    available = [list(each.meta_info_def.tags) for each in model.meta_graphs]
    if tags is None:
        if len(available) > 1:
            raise SeveralGraphsError(
                f"{folder} holds several graphs. Choose with tags= from {available}."
            )
        return model.meta_graphs[0]
    wanted = {tags} if isinstance(tags, str) else set(tags)
    for meta_graph, its_tags in zip(model.meta_graphs, available, strict=True):
        if set(its_tags) == wanted:
            return meta_graph
    kind = ValueError if model.meta_graphs[0].HasField("object_graph_def") else RuntimeError
    raise kind(f"{folder} has no graph with the tags {sorted(wanted)}. It has {available}.")


def public_signatures(meta_graph: Any) -> dict[str, Any]:
    """The `SignatureDef`s that are for callers, by key."""
    pairs = sorted(meta_graph.signature_def.items())
    return {key: each for key, each in pairs if not key.startswith("__saved_model_")}


def tensor_names(info: Any) -> list[str]:
    """The tensors that a `TensorInfo` stands for."""
    if info.HasField("coo_sparse"):
        parts = info.coo_sparse
        return [parts.indices_tensor_name, parts.values_tensor_name, parts.dense_shape_tensor_name]
    components = info.composite_tensor.components
    return [name for each in components for name in tensor_names(each)] or [info.name]


def initializers(meta_graph: Any) -> list[str]:
    """The nodes to run once the variables are restored, wherever their writer recorded them."""
    if INIT_OP_KEY in meta_graph.signature_def:
        return [info.name for info in meta_graph.signature_def[INIT_OP_KEY].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op"):
        if key in meta_graph.collection_def:
            return list(meta_graph.collection_def[key].node_list.value)
    return []


def assets(meta_graph: Any) -> list[Any]:
    """The `AssetFileDef`s, which older writers kept in a collection."""
    if meta_graph.asset_file_def or "saved_model_assets" not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    return [messages.parse_binary(protos.AssetFileDef, each.value, "An asset") for each in packed]


def files_under(folder: str, prefix: str = "") -> Iterator[str]:
    """The paths of the files in a folder and in those below it, relative to it."""
    for name in filesystem.list_folder(folder):
        path = filesystem.join(folder, name)
        if filesystem.is_folder(path):
            yield from files_under(path, f"{prefix}{name}/")
        else:
            yield prefix + name
