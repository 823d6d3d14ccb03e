"""Objects that checkpoints and SavedModels reach through named edges, and tracked containers."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

from thinflow.core import dtypes
from thinflow.core.context import init_scope

if TYPE_CHECKING:
    from thinflow.core.tensor import Tensor
    from thinflow.core.variable import Variable

CHECKPOINT = "checkpoint"
SAVEDMODEL = "savedmodel"


class TrackableReference(NamedTuple):
    """One edge of the object graph."""

    name: str
    ref: Any


class Trackable:
    """A node of the object graph. Its state is made at first use, as `__init__` may never run."""

    _object_identifier = "_generic_user_object"
    _self_setattr_tracking = True
    _self_update_uid = -1
    """The `restore_uid` of the newest checkpoint that was restored into it."""

    def _self_table(self, name: str) -> dict[str, Any]:
        # Private members start with "_self_", so that they do not collide with a subclass's.
        return self.__dict__.setdefault(name, {})

    @property
    def _self_edges(self) -> dict[str, Any]:
        return self._self_table("_self_unconditional_dependency_names")

    @property
    def _deferred_dependencies(self) -> dict[str, list[Any]]:
        """For each name, the positions in checkpoints that wait for a child of that name."""
        return self._self_table("_self_unconditional_deferred_dependencies")

    @property
    def _checkpoint_dependencies(self) -> list[TrackableReference]:
        return [TrackableReference(*edge) for edge in self._self_edges.items()]

    _unconditional_checkpoint_dependencies = _checkpoint_dependencies
    _unconditional_dependency_names = _self_edges

    @property
    def _tracking_metadata(self) -> str:
        """What Keras 2 keeps beside a SavedModel about the object."""
        return ""

    @property
    def _setattr_tracking(self) -> bool:
        return self._self_setattr_tracking

    @_setattr_tracking.setter
    def _setattr_tracking(self, value: bool) -> None:
        self.__dict__["_self_setattr_tracking"] = value

    def _maybe_initialize_trackable(self) -> None:
        """Subclasses written for TensorFlow call this before they read the state directly."""
        self._self_table("_self_unconditional_dependency_names")

    def _add_variable_with_custom_getter(
        self,
        name: str,
        shape: object = None,
        dtype: object = dtypes.float32,
        initializer: object = None,
        getter: Any = None,
        overwrite: bool = False,
        **kwargs_for_getter: object,
    ) -> Variable:
        """Tracks the variable that `getter` makes, so that a waiting checkpoint restores it."""
        made = getter(
            name=name, shape=shape, dtype=dtype, initializer=initializer, **kwargs_for_getter
        )
        if overwrite and not isinstance(made, Trackable):
            return made
        return self._track_trackable(made, name, overwrite)

    def _no_dependency(self, value: object) -> object:
        return value

    def _track_trackable(self, trackable: object, name: str, overwrite: bool = False) -> Any:
        """Adds an edge, and restores the child if a checkpoint was waiting for it."""
        child = as_trackable(trackable)
        if child is None:
            raise TypeError(f"Only a Trackable can be tracked, but {name!r} is {type(trackable)}.")
        if not getattr(self, "_manual_tracking", True):
            return trackable
        present = self._self_edges.get(name)
        if present is not child:
            if present is not None and not overwrite:
                raise ValueError(
                    f"A child named {name!r} is tracked already. Names must be unique, unless "
                    "overwrite=True."
                )
            self._self_edges[name] = child
            self._handle_deferred_dependencies(name, child)
        return trackable

    def _handle_deferred_dependencies(self, name: str, trackable: object) -> None:
        waiting = self.__dict__.get("_self_unconditional_deferred_dependencies")
        if waiting:
            for position in sorted(waiting.pop(name, ()), key=lambda p: p.restore_uid):
                position.restore(trackable)

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Trackable | None:
        return (cached_dependencies or self._self_edges).get(name)

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: object) -> dict[str, Any]:
        """The children by name. `save_type` is "checkpoint" or "savedmodel"."""
        return dict(self._checkpoint_dependencies)

    def _add_trackable_child(self, name: str, value: object) -> None:
        """Gives a loaded object one of its children."""
        self._track_trackable(value, name, overwrite=True)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        """The object's own tensors by name, if it has any."""
        raise NotImplementedError

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> object:
        raise NotImplementedError


class TrackableFunction(Trackable):
    """The base of traced functions, which a SavedModel also finds among a class's attributes."""

    def _list_all_concrete_functions_for_serialization(self) -> list[Any]:
        raise NotImplementedError


class AutoTrackable(Trackable):
    """Tracks whatever is assigned to its attributes, also inside lists, tuples and dicts."""

    def __setattr__(self, name: str, value: object) -> None:
        if self._self_setattr_tracking:
            value = sticky_attribute_assignment(self, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._delete_tracking(name)
        super().__delattr__(name)

    def _delete_tracking(self, name: str) -> None:
        self._self_edges.pop(name, None)

    def _no_dependency(self, value: object) -> object:
        return NoDependency(value)

    def _add_trackable_child(self, name: str, value: object) -> None:
        setattr(self, name, value)

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: object) -> dict[str, Any]:
        if save_type != SAVEDMODEL:
            return super()._trackable_children(save_type, **kwargs)
        functions = {}
        with warnings.catch_warnings(action="ignore"):
            for name in dir(self):
                # A property may fail for reasons of its own, which do not concern saving.
                with contextlib.suppress(Exception):
                    if isinstance(value := getattr(self, name), TrackableFunction):
                        functions[name] = value
        # Tracing may make variables, so it comes before the children are listed.
        for function in functions.values():
            function._list_all_concrete_functions_for_serialization()
        edges = self._checkpoint_dependencies
        return {n: child for n, child in edges if n not in functions} | functions


class NoDependency:
    """Wraps a value that is assigned to an attribute but is not to be tracked."""

    def __init__(self, value: object) -> None:
        self.value = value


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a method whose assignments to attributes are not to be tracked."""

    @functools.wraps(method)
    def untracked(self: Any, *args: object, **kwargs: object) -> object:
        before = getattr(self, "_self_setattr_tracking", True)
        self.__dict__["_self_setattr_tracking"] = False
        try:
            return method(self, *args, **kwargs)
        finally:
            self.__dict__["_self_setattr_tracking"] = before

    return untracked


def holds_trackables(value: Any) -> bool:
    """Whether a value is a tuple with something in it that is tracked, or could come to be."""
    is_tuple = isinstance(value, tuple) and (
        type(value) is tuple or hasattr(value, "_fields") or isinstance(value, Trackable)
    )
    return is_tuple and (
        any(
            isinstance(item, Trackable | NoDependency)
            or type(item) in _WRAPPERS
            or holds_trackables(item)
            for item in value
        )
    )


def wrap_or_unwrap(value: Any) -> Any:
    """What is stored for a value: plain lists and dicts are wrapped, also inside tuples."""
    wrapper = _WRAPPERS.get(type(value))
    if wrapper is not None:
        return wrapper(value)
    if type(value) is NoDependency:
        return value.value
    if holds_trackables(value) and not isinstance(value, Trackable):
        items = [wrap_or_unwrap(item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return tuple(items) if type(value) is tuple else value._make(items)
    return value


def as_trackable(value: object) -> Any:
    """The node of the object graph for a value, which may be a plain container, or `None`."""
    value = wrap_or_unwrap(value)
    if isinstance(value, Trackable) and not isinstance(value, tuple):
        return value
    return _TupleWrapper(value) if holds_trackables(value) else None


def sticky_attribute_assignment(trackable: Trackable, name: str, value: object) -> Any:
    """Tracks a value that is being assigned to an attribute, and gives what is to be stored."""
    stored = wrap_or_unwrap(value)
    if type(value) is not NoDependency and (
        isinstance(stored, Trackable) or holds_trackables(stored)
    ):
        trackable._track_trackable(stored, name, overwrite=True)
    elif name in trackable.__dict__:
        trackable._self_edges.pop(name, None)
    return stored


class TrackableDataStructure(Trackable):
    """A container whose edges are its items as they are now.

    It shares `_storage` with whoever made the container, so both see each other's changes.
    """

    _wraps = True
    _storage: Any

    def _named_items(self) -> Iterable[tuple[Any, Any]]:
        raise NotImplementedError

    @property
    def _self_edges(self) -> dict[str, Any]:
        # A node that stands for a plain container has to stay the same from one call to the next.
        before = self._self_table("_self_unconditional_dependency_names")
        edges = {}
        for name, item in self._named_items():
            child = before.get(name)
            if getattr(child, "_storage", before) is not item:
                child = as_trackable(item)
            if child is not None:
                edges[name] = child
        self.__dict__["_self_unconditional_dependency_names"] = edges
        return edges

    def _lookup_dependency(self, name: str, cached_dependencies: object = None) -> Any:
        known = self._self_table("_self_unconditional_dependency_names").get(name)
        if known is not None and known is self._item_named(name):
            return known
        return self._self_edges.get(name)

    def _item_named(self, name: str) -> object:
        index = int(name) if name.isdigit() else len(self._storage)
        return self._storage[index] if index < len(self._storage) else None

    def _restore_waiting(self) -> None:
        for name in list(self.__dict__.get("_self_unconditional_deferred_dependencies", ())):
            if self._item_named(name) is not None:
                child = self._lookup_dependency(name)
                if child is not None:
                    self._handle_deferred_dependencies(name, child)

    @property
    def _values(self) -> list[Any]:
        """The items that are tracked. Those of a dict are in the order of their keys."""
        edges = self._self_edges
        names = sorted(edges, key=str) if isinstance(self, dict) else edges
        return list({id(edges[name]): edges[name] for name in names}.values())

    @property
    def layers(self) -> list[Any]:
        """The items that have weights of their own, from nested containers too."""
        found = []
        for child in self._values:
            if isinstance(child, TrackableDataStructure):
                found += child.layers
            elif hasattr(type(child), "trainable_weights"):
                found.append(child)
        return found

    @property
    def losses(self) -> list[Any]:
        return [loss for layer in self.layers for loss in getattr(layer, "losses", ())]

    @property
    def updates(self) -> list[Any]:
        return [update for layer in self.layers for update in getattr(layer, "updates", ())]

    def _weights(self, attribute: str, wanted: Callable[[Any], bool]) -> list[Any]:
        """Those of its items, and then the items that are variables, as TensorFlow orders them."""
        nested: list[Any] = []
        own = []
        for child in self._values:
            if hasattr(child, "_should_act_as_resource_variable"):
                own += [child] * wanted(child)
            else:
                nested += getattr(child, attribute, ())
        return nested + own

    @property
    def trainable_variables(self) -> list[Any]:
        return self._weights("trainable_variables", lambda variable: variable.trainable)

    @property
    def non_trainable_variables(self) -> list[Any]:
        return self._weights("non_trainable_variables", lambda variable: not variable.trainable)

    @property
    def variables(self) -> list[Any]:
        return self.trainable_variables + self.non_trainable_variables

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return type(self), (self._storage,)

    def __copy__(self) -> object:
        return type(self)(copy.copy(self._storage))  # type: ignore[call-arg]


def _delegate(cls: type, reading: str, writing: str) -> None:
    """Gives a wrapper the methods of its storage."""

    def method_for(name: str, writes: bool) -> Callable[..., Any]:
        def method(self: Any, *args: object, **kwargs: object) -> object:
            if name in _BINARY and isinstance(args[0], TrackableDataStructure):
                args = (args[0]._storage,)
            result = getattr(self._storage, name)(*args, **kwargs)
            if writes:
                self._changed()
            return self if result is self._storage else result

        method.__name__ = name
        return method

    for name in f"{reading} {writing}".split():
        setattr(cls, name, method_for(name, name in writing.split()))


_BINARY = frozenset(
    ["__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__add__", "__or__", "__ror__"]
)
_READING = "__getitem__ __len__ __iter__ __reversed__ __contains__ __eq__ __ne__ copy"


class ListWrapper(TrackableDataStructure, list):
    """A list that is part of the object graph."""

    _object_identifier = "trackable_list_wrapper"

    def __init__(self, wrapped_list: Iterable[Any] = ()) -> None:
        self._storage = wrapped_list if type(wrapped_list) is list else list(wrapped_list)
        self._changed()

    def _named_items(self) -> Iterator[tuple[str, Any]]:
        return ((str(index), item) for index, item in enumerate(self._storage))

    def _changed(self) -> None:
        self._storage[:] = map(wrap_or_unwrap, self._storage)
        self._restore_waiting()

    def append(self, value: Any) -> None:
        self._storage.append(wrap_or_unwrap(value))
        self._restore_waiting()

    def extend(self, values: Iterable[Any]) -> None:
        self._storage.extend([wrap_or_unwrap(value) for value in values])
        self._restore_waiting()

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            self._storage[index] = [wrap_or_unwrap(item) for item in value]
        else:
            self._storage[index] = wrap_or_unwrap(value)
        self._restore_waiting()

    def _add_trackable_child(self, name: str, value: object) -> None:
        self._storage += [None] * (int(name) + 1 - len(self._storage))
        self[int(name)] = value

    def __radd__(self, other: object) -> Any:
        return other + self._storage

    def __repr__(self) -> str:
        return f"ListWrapper({self._storage!r})"


_delegate(
    ListWrapper,
    f"{_READING} __lt__ __le__ __gt__ __ge__ __add__ __mul__ __rmul__ index count "
    "__delitem__ pop remove clear reverse sort",
    "__iadd__ __imul__ insert",
)


class _DictWrapper(TrackableDataStructure, dict):
    """A dict that is part of the object graph.

    The items are also kept in the base class, where code written in C looks for them.
    """

    _object_identifier = "trackable_dict_wrapper"

    def __init__(self, wrapped_dict: Any = ()) -> None:
        shared = type(wrapped_dict) in _WRAPPERS and type(wrapped_dict) is not list
        self._storage = wrapped_dict if shared else dict(wrapped_dict)
        self._changed()

    def _named_items(self) -> Iterable[tuple[Any, Any]]:
        return self._storage.items()

    def _item_named(self, name: str) -> object:
        return self._storage.get(name)

    def _changed(self) -> None:
        wrapped = {key: wrap_or_unwrap(item) for key, item in self._storage.items()}
        self._storage.update(wrapped)
        dict.clear(self)
        dict.update(self, wrapped)
        self._restore_waiting()

    def __setitem__(self, key: object, value: object) -> None:
        self._storage[key] = value = wrap_or_unwrap(value)
        dict.__setitem__(self, key, value)
        self._restore_waiting()

    def setdefault(self, key: object, default: object = None) -> Any:
        if key not in self._storage:
            self[key] = default
        return self._storage[key]

    def _add_trackable_child(self, name: str, value: object) -> None:
        self[name] = value

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: object) -> dict[str, Any]:
        edges = self._self_edges
        for key, child in edges.items():
            if not isinstance(key, str) and _has_state(child):
                raise ValueError(
                    f"Unable to save a dictionary that maps the key {key!r}, which is not a "
                    "string, to a trackable object. Use strings as its keys."
                )
        return {key: child for key, child in edges.items() if isinstance(key, str)}

    def __getattr__(self, name: str) -> Any:
        if name != "move_to_end":
            raise AttributeError(f"'dict' object has no attribute {name!r}")
        return getattr(self._storage, name)

    def __repr__(self) -> str:
        return repr(self._storage)


_delegate(
    _DictWrapper,
    f"{_READING} __or__ __ror__ get keys values items",
    "__delitem__ __ior__ pop popitem clear update",
)


class _TupleWrapper(TrackableDataStructure):
    """The node for a tuple. A tuple cannot change, so attributes hold the tuple itself."""

    _object_identifier = "trackable_tuple_wrapper"

    def __init__(self, value: tuple[Any, ...] = ()) -> None:
        self._storage = value

    def _named_items(self) -> Iterator[tuple[str, Any]]:
        yield from zip(getattr(self._storage, "_fields", ()), self._storage, strict=False)
        yield from ((str(index), item) for index, item in enumerate(self._storage))


def _has_state(node: object) -> bool:
    if isinstance(node, TrackableDataStructure):
        return any(map(_has_state, node._self_edges.values()))
    return True


_WRAPPERS: dict[type, Any] = {
    list: ListWrapper,
    dict: _DictWrapper,
    collections.OrderedDict: _DictWrapper,
}


class TrackableResource(AutoTrackable):
    """Owns a resource, such as a table, that a SavedModel makes and fills again when loaded."""

    _resource_handle: Any = None

    def __init__(self, device: str = "") -> None:
        self._resource_device = device

    def _create_resource(self) -> Tensor:
        """Makes the resource and gives its handle."""
        raise NotImplementedError(f"{type(self).__name__} has to define _create_resource.")

    def _initialize(self) -> object:
        """Fills the resource."""

    def _destroy_resource(self) -> object:
        """Frees the resource."""

    @property
    def resource_handle(self) -> Any:
        """The handle, made at first use."""
        if self._resource_handle is None:
            with init_scope():
                self._resource_handle = self._create_resource()
        return self._resource_handle
