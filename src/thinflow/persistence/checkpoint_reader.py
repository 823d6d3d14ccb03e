"""Looks into a checkpoint without the objects that wrote it."""

from __future__ import annotations

from typing import Any

from thinflow.core.dtypes import DType
from thinflow.formats import filesystem, protos
from thinflow.formats.checkpoints import open_checkpoint
from thinflow.formats.filesystem import Path
from thinflow.persistence.checkpoint_state import latest_checkpoint
from thinflow.persistence.object_graph import OBJECT_GRAPH_KEY, TrackableView, children_of, node_of
from thinflow.persistence.restoring import read_object_graph


class CheckpointReader:
    """The tensors of a checkpoint by name. A partitioned variable is one tensor."""

    def __init__(self, filepattern: Path) -> None:
        self._files = open_checkpoint(filepattern)

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        """Whether it has a tensor of this name."""
        return filesystem.as_text(tensor_str) in self._files

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """An array, or a NumPy scalar or bytes if the rank is 0."""
        array = self._files.read(filesystem.as_text(tensor_str))
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each tensor."""
        return {name: list(self._files.describe(name)[1]) for name in self._files.names()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """The dtype of each tensor."""
        return {name: self._files.describe(name)[0] for name in self._files.names()}

    def debug_string(self) -> bytes:
        """A line for each tensor, with its dtype and shape."""
        lines = []
        for name, shape in self.get_variable_to_shape_map().items():
            kind = protos.DataType.Name(self._files.describe(name)[0].as_datatype_enum)
            lines.append(f"{name} ({kind}) [{','.join(map(str, shape))}]\n")
        return "".join(lines).encode(errors="surrogateescape")


def load_checkpoint(ckpt_dir_or_file: Path) -> CheckpointReader:
    """A reader of the checkpoint with this prefix, or of the latest in this folder."""
    path: Any = filesystem.as_text(ckpt_dir_or_file)
    if filesystem.is_folder(path) and not filesystem.is_file(f"{path}.index"):
        path = latest_checkpoint(path)
        if path is None:
            raise ValueError(
                f"Couldn't find 'checkpoint' file or checkpoints in given directory "
                f"{filesystem.as_text(ckpt_dir_or_file)}"
            )
    return CheckpointReader(path)


def list_variables(ckpt_dir_or_file: Path) -> list[tuple[str, list[int]]]:
    """The name and the shape of each tensor in a checkpoint, sorted."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: Path, name: str) -> Any:
    """One tensor of a checkpoint, as an array."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


class CheckpointView:
    """The object graph of a checkpoint, whose objects are numbers. The root is 0."""

    def __init__(self, save_path: Path) -> None:
        with open_checkpoint(save_path) as files:
            if OBJECT_GRAPH_KEY not in files:
                raise ValueError(f"The checkpoint {files.prefix} has names, but no object graph.")
            self._nodes = read_object_graph(files)

    def children(self, node_id: int) -> dict[str, int]:
        """The children of an object, by name."""
        return {child.local_name: child.node_id for child in self._nodes[node_id].children}

    def descendants(self) -> list[int]:
        """The root and all that it reaches, nearest first."""
        found, seen = [0], {0}
        for number in found:
            new = dict.fromkeys(n for n in self.children(number).values() if n not in seen)
            found += new
            seen.update(new)
        return found

    def match(self, obj: Any) -> dict[int, Any]:
        """The objects that `obj` reaches by the same names, by their numbers here."""
        if node_of(obj) is None:
            raise ValueError(f"Expected a Trackable, got {obj!r} of type {type(obj)}.")
        matched, waiting = {0: node_of(obj)}, [0]
        for number in waiting:
            live = children_of(matched[number])
            for name, child in self.children(number).items():
                if name in live and child not in matched:
                    matched[child] = live[name]
                    waiting.append(child)
        return matched

    def diff(self, obj: Any) -> tuple[dict[int, Any], list[int], list[Any]]:
        """What `match` gives, the numbers that only the checkpoint has, and the other objects."""
        matched = self.match(obj)
        known = set(map(id, matched.values()))
        only_stored = [number for number in self.descendants() if number not in matched]
        only_live = [node for node in TrackableView(obj).descendants() if id(node) not in known]
        return matched, only_stored, only_live
