"""The classes of what `tf.saved_model.load` gives back."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thinflow.composite import structures
from thinflow.core import nest
from thinflow.core.context import init_scope
from thinflow.core.graph import FuncGraph
from thinflow.core.locks import cached_property, new_lock
from thinflow.core.tensor import EagerTensor
from thinflow.core.trackable import CHECKPOINT, AutoTrackable, Trackable, TrackableResource
from thinflow.core.type_spec import TypeSpec
from thinflow.core.variable import Variable
from thinflow.formats.damage import inconsistency_as_damage
from thinflow.persistence.graph_import import ImportedGraph
from thinflow.persistence.object_graph import OWN_TENSORS, stored_name
from thinflow.tracing.concrete import ConcreteFunction

_LOCK = new_lock()


class SavedTrace(ConcreteFunction):
    """A concrete function that is set up at its first use, since a model calls few of its own."""

    def __init__(self, graph: ImportedGraph, message: Any, path: str) -> None:
        """`message` is its `SavedConcreteFunction`, from the file at `path`."""
        self.path = path
        self.graph = graph
        self.message = message
        self.function_spec: Any = None
        self.bare: Any = None
        """Its `SavedBareConcreteFunction`, if it was saved as an object of its own."""
        self._waiting = True

    @cached_property
    def pattern(self) -> Any:  # type: ignore[override]
        with self._damage_reported():
            args, kwargs = structures.decode(self.message.canonicalized_input_signature)
            return tuple(args), dict(kwargs)

    def _damage_reported(self) -> Any:
        return inconsistency_as_damage(self.path, f"the function {self.graph.name}")

    def __getattr__(self, name: str) -> Any:
        if name in _SET_UP:
            with _LOCK:
                if self._waiting:
                    with self._damage_reported():
                        self._set_up()
                    self._waiting = False
            return vars(self)[name]
        raise AttributeError(f"'ConcreteFunction' object has no attribute {name!r}")

    def _set_up(self) -> None:
        spec = self.function_spec
        outputs = structures.decode(self.message.output_signature)
        signature = None if spec is None else structures.decode_signature(spec)
        for specs, tensors in (
            (self.pattern, self.graph.parameters),
            (outputs, self.graph.outputs),
        ):
            leaves = nest.flatten(specs, expand_composites=True)
            if sum(isinstance(leaf, TypeSpec) for leaf in leaves) != len(tensors):
                raise ValueError("its signature is not that of its graph")
        made = ConcreteFunction(self.graph, self.pattern, outputs, signature)
        if self.bare is not None and len(self.bare.argument_keywords) == len(made._arg_keywords):
            made._arg_keywords = list(self.bare.argument_keywords)
            made._num_positional_args = self.bare.allowed_positional_arguments
        vars(self).update(vars(made))


_SET_UP = frozenset(vars(ConcreteFunction(FuncGraph())))


def unset_variable(dtype: Any, shape: Any, name: str, trainable: bool, **more: Any) -> Variable:
    """A variable that takes no memory until it is restored."""
    first = EagerTensor(np.empty((), dtype.numpy), dtype)
    variable = Variable(first, trainable, validate_shape=False, name=name or None, **more)
    variable.set_shape(shape)
    variable.handle._value[()].array = None
    return variable


class SignatureMap(Mapping[str, Any], Trackable):
    """The signatures of a model by key. It cannot be changed."""

    _object_identifier = "signature_map"

    def __init__(self, signatures: Mapping[str, Any] | None = None) -> None:
        self._signatures = dict(signatures or {})

    def __getitem__(self, key: str) -> Any:
        return self._signatures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return f"_SignatureMap({self._signatures})"

    def _add_trackable_child(self, name: str, value: Any) -> None:
        self._signatures[name] = value

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return {} if save_type == CHECKPOINT else dict(self._signatures)


class _UserObject(AutoTrackable):
    """An object of a class that we do not have, with its children as attributes."""


class RestoredResource(TrackableResource):
    """A resource, whose saved functions take the place of its methods."""


class Callable:
    """Mixed into an object that was saved with a `__call__`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class WithSlots:
    """Mixed into an optimizer of Keras 2, so that its slots are restored and saved again."""

    @property
    def _slots(self) -> dict[str, dict[int, Any]]:
        return vars(self).setdefault("_self_slots", {})

    def get_slot_names(self) -> list[str]:
        """The kinds of slot, such as "m" and "v"."""
        return list(self._slots)

    def get_slot(self, var: Any, slot_name: str) -> Any:
        """The variable that the optimizer keeps for another."""
        return self._slots[slot_name][id(var)]


class WithState:
    """Mixed into an object that reads and writes its tensors through saved functions."""

    _self_saveables: dict[str, tuple[Any, Any]]
    """A function that saves and one that restores, by name."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        tensors: dict[Any, Any] = {}
        for name, (save, _) in self._self_saveables.items():
            tensors.update(save() if name == OWN_TENSORS else _older_tensors(name, save))
        return tensors

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        given = {stored_name(name): tensor for name, tensor in restored_tensors.items()}
        for name, (save, restore) in self._self_saveables.items():
            if name != OWN_TENSORS:
                restore(*(given[key] for key in _older_tensors(name, save)))
            else:
                (wanted,), _ = getattr(restore, "concrete_functions", [restore])[0].pattern
                restore({key: given[stored_name(key)] for key in wanted})


def _older_tensors(name: str, save: Any) -> dict[str, Any]:
    with init_scope():
        names = [each["name"].numpy().decode() for each in save(name)]
    return {own: each["tensor"] for own, each in zip(names, save(name), strict=True)}


@functools.cache
def object_class(base: type, *mixins: type) -> type:
    """The class with these abilities, under the name of its base."""
    return type(base.__name__, (*mixins, base), {"__module__": __name__}) if mixins else base
