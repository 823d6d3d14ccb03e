"""The folder of a SavedModel: reading its message, and replacing the whole without losing it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from thinflow.core.errors import DataLossError, OpError
from thinflow.formats import filesystem, messages, protos, varint
from thinflow.formats.damage import checksum, damaged
from thinflow.formats.filesystem import Path
from thinflow.formats.local_files import exchange

BINARY, TEXT, FINGERPRINT = "saved_model.pb", "saved_model.pbtxt", "fingerprint.pb"
ASSETS, VARIABLES = "assets", "variables"
INIT_OP_KEY = "__saved_model_init_op"

_STAGE = re.compile(r"\.saving\.[0-9a-f]+\.tmp")
_SUPERSEDED = re.compile(r"saved_model\.pbtxt|variables/variables\.(index|data-\d{5}-of-\d{5})")

# The message ends with its first field, the version, twice more: once holding this mark and a
# checksum of all before it, and once as it should be. Every reader keeps the last value, and a
# tool that edits the message drops the checksum in writing it again.
_MARK = 0x7466_6C77 << 32
_VERSION_TAG, _VERSION_ONE = b"\x08", b"\x08\x01"
_TRAILER_SIZE = 12


class SeveralGraphsError(ValueError):
    """A model has more than one graph, and no tags were given to choose by."""


def checkpoint_prefix(folder: Path) -> str:
    return filesystem.join(folder, VARIABLES, VARIABLES)


def asset_path(folder: Path, name: str) -> str:
    """Where an asset is. Its name cannot lead out of the folder of assets."""
    if not name or filesystem.is_absolute(name) or ".." in re.split(r"[/\\]", name):
        raise DataLossError.of(
            f"The model in {filesystem.as_text(folder)} names an asset {name!r}, which is not a "
            f"file inside its {ASSETS} folder."
        )
    return filesystem.join(folder, ASSETS, name)


def absolute_asset_path(folder: str, name: str) -> str:
    """The path of an asset, which stays right if the working directory changes."""
    path = asset_path(folder, name)
    return path if filesystem.is_absolute(path) else os.path.abspath(path)


def message_path(folder: Path) -> str | None:
    """The file that holds a folder's `SavedModel` message, if there is one."""
    paths = (filesystem.join(folder, name) for name in (BINARY, TEXT))
    return next(filter(filesystem.is_file, paths), None)


def read_saved_model(folder: Path) -> Any:
    """The `SavedModel` message in a folder."""
    path = message_path(folder)
    if path is None:
        raise _no_model(filesystem.as_text(folder))
    if path.endswith(TEXT):
        model = messages.read_message(protos.SavedModel, path)
    else:
        content = filesystem.read_bytes(path)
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
        if any(map(_STAGE.fullmatch, names)):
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


def replace_model(folder: Path, write: Callable[[str], None]) -> None:
    """Has `write` fill a new folder, whose files then take the place of the model in `folder`.

    A local folder is exchanged with the new one in a single step. Elsewhere the old message goes
    first and the new one comes last, so that a mixture of the two models never loads.
    """
    folder = filesystem.as_text(folder)
    target = _exchangeable(folder)
    if target is None:
        stage = filesystem.temporary_name(filesystem.join(folder, "saving"))
    else:
        stage = filesystem.temporary_name(target)
    filesystem.make_folders(stage)
    try:
        write(stage)
        new = list(files_under(stage))
        with filesystem.translated_errors(folder):
            if target is None or not _swap(stage, target):
                _move_in(stage, folder, new)
    finally:
        with contextlib.suppress(OpError):
            filesystem.remove_tree(stage)


def _exchangeable(folder: str) -> str | None:
    """The real path of a local folder, if another can be made beside it and take its place."""
    local = filesystem.local_path(folder)
    if local is None:
        return None
    target = os.path.realpath(local)
    if not os.path.lexists(target):
        return target
    filesystem.make_folders(target)
    in_use = os.path.ismount(target) or (os.getcwd() + os.sep).startswith(target + os.sep)
    return None if in_use or not os.access(os.path.dirname(target), os.W_OK) else target


def _swap(stage: str, target: str) -> bool:
    if not os.path.exists(target):
        os.rename(stage, target)
        return True
    try:
        _link_others(target, stage)
    except OSError:  # Not every file system has hard links.
        return False
    return exchange(stage, target)


def _link_others(old: str, new: str, prefix: str = "") -> None:
    """Gives the new folder whatever else is in the old one."""
    os.makedirs(new, exist_ok=True)
    for entry in os.scandir(old):
        name, twin = prefix + entry.name, os.path.join(new, entry.name)
        if entry.is_dir(follow_symlinks=False):
            _link_others(entry.path, twin, name + "/")
        elif not os.path.lexists(twin) and not _SUPERSEDED.fullmatch(name):
            os.link(entry.path, twin, follow_symlinks=False)
    shutil.copymode(old, new)


def files_under(folder: str, prefix: str = "") -> Iterator[str]:
    """The paths of the files in a folder and in those below it, relative to it."""
    for name in filesystem.list_folder(folder):
        path = filesystem.join(folder, name)
        if filesystem.is_folder(path):
            yield from files_under(path, f"{prefix}{name}/")
        else:
            yield prefix + name


def _move_in(stage: str, folder: str, names: list[str]) -> None:
    old = [BINARY, TEXT]
    if filesystem.is_folder(variables := filesystem.join(folder, VARIABLES)):
        old += filter(_SUPERSEDED.fullmatch, files_under(variables, f"{VARIABLES}/"))
    for name in old:
        if filesystem.is_file(path := filesystem.join(folder, name)):
            filesystem.remove(path)
    for name in sorted(names, key=BINARY.__eq__):
        path = filesystem.join(folder, name)
        filesystem.make_folders(filesystem.split(path)[0])
        filesystem.rename(filesystem.join(stage, name), path)
