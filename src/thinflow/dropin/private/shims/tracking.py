"""The object graph and its checkpoints, as Keras 2 reaches them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from thinflow import api as tf
from thinflow.core import nest, trackable
from thinflow.core.default_session import Session, session_providers
from thinflow.core.tensor import Tensor
from thinflow.core.trackable import Trackable, TrackableDataStructure, TrackableReference
from thinflow.core.types import DTypeLike, ShapeLike
from thinflow.core.variable import Variable
from thinflow.persistence.object_graph import ObjectGraph, children_of, has_state, node_of
from thinflow.persistence.restoring import Status


class _TrackedTuple(TrackableDataStructure, tuple):
    """A tuple that has the weights of its items, by which Keras finds the layers in it."""

    _object_identifier = "trackable_tuple_wrapper"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return wrap, (self._storage,)

    def __copy__(self) -> _TrackedTuple:
        return self

    _named_items = trackable._TupleWrapper._named_items


@functools.cache
def _tracked_class(kind: type) -> type:
    return _TrackedTuple if kind is tuple else type(kind.__name__, (_TrackedTuple, kind), {})


def wrap(value: object) -> Any:
    """What is stored for a value: a container with something to track gets a wrapper."""
    stored = trackable.wrap_or_unwrap(value)
    if isinstance(value, trackable.NoDependency) or not trackable.holds_trackables(stored):
        return stored
    made: Any = tuple.__new__(_tracked_class(nest.plain_type(stored)), stored)
    made._storage = getattr(stored, "_storage", stored)
    return made


def sticky_attribute_assignment(trackable: Trackable, name: str, value: object) -> Any:
    """Tracks a value that is being assigned to an attribute, and gives what is to be stored."""
    stored = _assign(trackable, name, value)
    return (
        stored
        if isinstance(value, _NoDependency) or not isinstance(stored, tuple)
        else wrap(stored)
    )


_assign, _NoDependency = trackable.sticky_attribute_assignment, trackable.NoDependency


@contextlib.contextmanager
def no_automatic_dependency_tracking_scope(obj: Trackable) -> Iterator[None]:
    """A scope in which assignments to an object's attributes are not tracked."""
    before, obj._setattr_tracking = obj._setattr_tracking, False
    try:
        yield
    finally:
        obj._setattr_tracking = before


class DelegatingTrackableMixin:
    """Gives an object the edges of another, so that checkpoints of the two are the same."""

    def __init__(self, trackable_obj: Trackable) -> None:
        self._trackable = trackable_obj

    def _self_table(self, name: str) -> dict[str, Any]:
        return self._trackable._self_table(name) if "_trackable" in vars(self) else {}

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return self._trackable._trackable_children(save_type, **kwargs)


class ObjectGraphView:
    """The objects that a root reaches."""

    def __init__(self, root: Trackable, attached_dependencies: None = None) -> None:
        if attached_dependencies:
            raise NotImplementedError("ObjectGraphView does not support attached_dependencies.")
        self.root = root

    def list_children(self, obj: Trackable) -> list[TrackableReference]:
        return [TrackableReference(*edge) for edge in children_of(obj).items()]

    def breadth_first_traversal(self) -> tuple[list[Trackable], Any]:
        """The objects, nearest first, and the route to each."""
        from thinflow.dropin.private.shims.saved_models import Routes

        objects = ObjectGraph(node_of(self.root), slots=False)
        return objects.nodes, Routes(objects)


def list_objects(root_trackable: Trackable) -> list[Trackable]:
    """All that a checkpoint of an object holds, optimizers' slots included."""
    return ObjectGraph(node_of(root_trackable)).nodes


def gather_initializers(root_trackable: Trackable) -> list[Any]:
    found = (getattr(each, "initializer", None) for each in list_objects(root_trackable))
    return [each for each in found if each is not None]


def add_variable(
    trackable: Trackable,
    name: str,
    shape: ShapeLike = None,
    dtype: DTypeLike = tf.float32,
    initializer: Any = None,
    trainable: bool = True,
) -> Variable:
    """Makes a variable that an object tracks under this name."""
    if initializer is None:
        kind = "glorot_uniform" if tf.as_dtype(dtype).is_floating else "zeros"
        initializer = getattr(tf.compat.v1.initializers, kind)
    initializer = initializer() if isinstance(initializer, type) else initializer
    first = functools.partial(initializer, shape, dtype) if callable(initializer) else initializer
    return trackable._track_trackable(tf.Variable(first, trainable, name=name, dtype=dtype), name)


class CheckpointInitialValue:
    """The value that a checkpoint has for a variable that is still to be made."""

    def __init__(
        self, checkpoint_position: Any, shape: ShapeLike = None, shard_info: None = None
    ) -> None:
        if shard_info is not None:
            raise NotImplementedError("CheckpointInitialValue does not support shard_info.")
        self.checkpoint_position = checkpoint_position
        self.wrapped_value = tf.ensure_shape(checkpoint_position.value(), shape)

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        return self.wrapped_value


class CheckpointInitialValueCallable:
    """An initializer that gives such a value."""

    def __init__(self, checkpoint_position: Any) -> None:
        self.checkpoint_position = checkpoint_position

    def __call__(
        self, shape: ShapeLike = None, dtype: DTypeLike | None = None, shard_info: None = None
    ) -> CheckpointInitialValue:
        return CheckpointInitialValue(self.checkpoint_position, shape, shard_info)


class _SaveSpec(NamedTuple):
    tensor: Tensor
    name: str


class _Saveable:
    """The tensors of an object, as they are now."""

    def __init__(self, obj: Trackable, name: str = "") -> None:
        self._object = obj
        self.specs = [_SaveSpec(value, key) for key, value in obj._serialize_to_tensors().items()]

    def restore(self, restored_tensors: Sequence[Tensor], restored_shapes: object) -> object:
        pairs = zip(self.specs, restored_tensors, strict=True)
        given = {spec.name: tf.convert_to_tensor(value, spec.tensor.dtype) for spec, value in pairs}
        return self._object._restore_from_tensors(given)


def saveable_objects_from_trackable(
    obj: Trackable, tf1_saver: bool = False
) -> dict[str, Callable[..., _Saveable]]:
    """The function that gives an object's own tensors, under a name, if it has any."""
    return {"": functools.partial(_Saveable, obj)} if has_state(obj) else {}


def streaming_restore(status: Status, session: Session | None = None) -> None:
    """In a graph, restores the variables that exist now, and later ones as they are made."""
    if not tf.executing_eagerly():
        status.keep_restoring(session)


def register_session_provider(session_provider: Callable[[], Session]) -> None:
    """Names the session for checkpoints, where there is no default one."""
    session_providers.append(session_provider)
