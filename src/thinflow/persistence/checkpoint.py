"""`tf.train.Checkpoint`: saves the state of the objects that it reaches, and restores it."""

from __future__ import annotations

import abc
import functools
import os
import weakref
from collections.abc import Mapping
from typing import Any

from thinflow.core import dtypes, signatures
from thinflow.core.context import context, init_scope, recording_with
from thinflow.core.convert import convert_to_tensor
from thinflow.core.default_session import session_for_checkpoints
from thinflow.core.registry import raw
from thinflow.core.scopes import inside_function
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.trackable import AutoTrackable, Trackable
from thinflow.core.variable import Variable
from thinflow.formats import filesystem
from thinflow.formats.checkpoints import open_checkpoint
from thinflow.formats.filesystem import Path
from thinflow.persistence import model_files
from thinflow.persistence.checkpoint_state import write_checkpoint_state
from thinflow.persistence.object_graph import OBJECT_GRAPH_KEY, ObjectGraph, children_of, node_of
from thinflow.persistence.options import CheckpointOptions
from thinflow.persistence.restoring import NameStatus, ObjectStatus, Restoration, Status


def write_tensors(prefix: Any, tensors: Mapping[str, Tensor]) -> Any:
    """Applies the op that writes tensors under their keys."""
    return raw.SaveV2(prefix, list(tensors), [""] * len(tensors), list(tensors.values()))


def _run(fetch: Any) -> Any:
    """Outside any function, a graph's nodes take effect only when a session runs them."""
    is_of_graph = context.graph is not None and not inside_function() and hasattr(fetch, "graph")
    return session_for_checkpoints().run(fetch) if is_of_graph else fetch


def _children(root: Any, attached: Mapping[str, Any], node: Any) -> dict[str, Any]:
    return children_of(node) | (dict(attached) if node is root else {})


def _as_path(path: Any) -> str:
    return filesystem.as_text(path.numpy() if isinstance(path, EagerTensor) else path)


class Checkpoint(AutoTrackable):
    """Groups objects by name. With `root`, the names are those of that object's own children."""

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        if root is not None:
            kwargs["root"] = root() if isinstance(root, weakref.ref) else root
        for name, value in sorted(kwargs.items()):
            setattr(self, name, value)
            if name not in self._self_edges:
                raise ValueError(
                    f"`Checkpoint` was expecting {name} to be a trackable object, such as a "
                    f"tf.Variable, a tf.Module or a container of them, but got {value!r}."
                )
        vars(self)["_has_root"] = root is not None
        if root is not None:
            own = children_of(self._top)
            for name, child in children_of(self).items():
                if own.get(name, child) is not child:
                    raise ValueError(
                        f"Cannot create a Checkpoint with keyword argument {name} if root.{name} "
                        "already exists."
                    )

    @property
    def _top(self) -> Any:
        """The root of the object graph."""
        return node_of(self._self_edges["root"]) if vars(self).get("_has_root") else self

    def _attached(self) -> dict[str, Any]:
        """The children that the root has only in this checkpoint."""
        return {} if self._top is self else children_of(self)

    def _graph_children(self) -> Any:
        return functools.partial(_children, self._top, self._attached())

    @property
    def save_counter(self) -> Variable:
        """A variable that counts the calls of `save`, and so numbers the checkpoints."""
        if "save_counter" not in self._self_edges:
            counter = self._top._lookup_dependency("save_counter")
            if counter is None:
                with init_scope():
                    # Not through a strategy's creator: the chief may be saving alone.
                    counter = Variable.__new__(Variable)
                    Variable.__init__(counter, 0, False, name="save_counter", dtype=dtypes.int64)
            self._track_trackable(counter, "save_counter")
        return self._self_edges["save_counter"]

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Writes a checkpoint under exactly this prefix, which it gives back."""
        options = options or CheckpointOptions()
        eager = not inside_function()
        prefix = (
            file_prefix if isinstance(file_prefix, Tensor) and not eager else _as_path(file_prefix)
        )
        slots = not options.experimental_skip_slot_variables
        with recording_with(()):
            tensors = ObjectGraph(self._top, self._graph_children(), slots).tensors()
            path = prefix if isinstance(prefix, Tensor) else os.fsencode(prefix)
            _run(write_tensors(path, tensors))
        for callback in options.experimental_write_callbacks or ():
            callback(*[prefix][: len(signatures.signature(callback).parameters)])
        return prefix if eager else convert_to_tensor(prefix)

    def save(self, file_prefix: Path, options: CheckpointOptions | None = None) -> str:
        """Writes `file_prefix-N`, numbered by `save_counter`, and records it as the latest."""
        path = self._write_numbered(_as_path(file_prefix), None, options)
        write_checkpoint_state(filesystem.split(path)[0], {path: None})
        return path

    def _write_numbered(self, prefix: str, number: Any, options: CheckpointOptions | None) -> str:
        if inside_function():
            raise NotImplementedError(
                "A numbered checkpoint cannot be saved inside a function, since that updates a "
                "list of files in Python. Call it eagerly, or use Checkpoint.write."
            )
        counter = self.save_counter
        if context.graph is not None and not _run(counter.is_initialized()):
            _run(counter.initializer)
        count = _run(counter.assign_add(1))
        try:
            number = count if number is None else _run(number)
            return self.write(f"{prefix}-{int(number)}", options=options)
        except BaseException:
            _run(counter.assign_sub(1))
            raise

    def read(self, save_path: Any, options: CheckpointOptions | None = None) -> Status:
        """Restores what `write` wrote. An object that is made later gets its values then."""
        root, children = self._top, self._graph_children()
        if save_path is None:
            return Status(root, children)
        reader = open_checkpoint(_as_path(save_path))
        if OBJECT_GRAPH_KEY not in reader:
            return NameStatus(root, children, reader)
        restoration = Restoration(
            reader, not (options and options.experimental_skip_slot_variables)
        )
        restoration.match(0, root, self._attached())
        return ObjectStatus(root, children, restoration)

    def restore(self, save_path: Any, options: CheckpointOptions | None = None) -> Status:
        """Restores what `save` wrote, or the variables of a SavedModel. `None` restores nothing."""
        if save_path is not None and model_files.message_path(_as_path(save_path)):
            save_path = model_files.checkpoint_prefix(_as_path(save_path))
        _ = self.save_counter
        return self.read(save_path, options)

    def sync(self) -> None:
        """Waits for saves that are under way. Here a save is finished when it returns."""


class PythonState(Trackable, abc.ABC):
    """An object whose state a checkpoint holds as one string."""

    @abc.abstractmethod
    def serialize(self) -> str | bytes:
        """The state."""

    @abc.abstractmethod
    def deserialize(self, string_value: bytes) -> None:
        """Takes on a state that `serialize` gave."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"py_state": convert_to_tensor(self.serialize(), dtypes.string)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self.deserialize(restored_tensors["py_state"].numpy())
