"""The classes that libraries register for some of a SavedModel's objects, such as optimizers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

Setter = Callable[[Any, str, Any], object]


class VersionedTypeRegistration:
    """How one version of a class is made again from its `SavedUserObject`."""

    def __init__(
        self,
        object_factory: Callable[[Any], object],
        version: int,
        min_producer_version: int,
        min_consumer_version: int,
        bad_consumers: Sequence[int] | None = None,
        setter: Setter = setattr,
    ) -> None:
        self.object_factory, self.setter = object_factory, setter
        self.version = version
        self.min_producer_version = min_producer_version
        self.min_consumer_version = min_consumer_version
        self.bad_consumers = list(bad_consumers or ())

    def reads(self, saved: Any) -> bool:
        """Whether it can load an object with this `VersionDef`."""
        return (
            self.version >= saved.min_consumer
            and saved.producer >= self.min_producer_version
            and self.version not in saved.bad_consumers
        )


_TYPES: dict[str, tuple[Callable[[object], bool], list[VersionedTypeRegistration]]] = {}


def register_revived_type(
    identifier: str,
    predicate: Callable[[object], bool],
    versions: Sequence[VersionedTypeRegistration],
) -> None:
    """Saves the objects that satisfy `predicate` under `identifier`."""
    _TYPES[identifier] = predicate, sorted(versions, key=lambda each: -each.version)


def registered_identifiers() -> list[str]:
    return list(_TYPES)


def describe(node: Any) -> dict[str, Any]:
    """The fields of an object's `SavedUserObject`."""
    for identifier, (predicate, (newest, *_)) in _TYPES.items():
        if predicate(node):
            version = {
                "producer": newest.version,
                "min_consumer": newest.min_consumer_version,
                "bad_consumers": newest.bad_consumers,
            }
            return {"identifier": identifier, "version": version}
    return {"identifier": node._object_identifier, "version": {"producer": 1, "min_consumer": 1}}


def registration_for(proto: Any) -> VersionedTypeRegistration | None:
    """The newest version that can load a `SavedUserObject`, if its class is registered."""
    _, versions = _TYPES.get(proto.identifier, (None, []))
    return next((each for each in versions if each.reads(proto.version)), None)


def get_setter(proto: Any) -> Setter | None:
    """The function that gives such an object its children."""
    found = registration_for(proto)
    return found.setter if found else None
