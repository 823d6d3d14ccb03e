"""The named lists that a graph keeps, as TensorFlow 1 programs use them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import Any


class GraphCollections:
    """The part of `Graph` that holds collections, and that can forbid any further change."""

    collections: dict[Any, list[Any]]
    finalized = False

    def finalize(self) -> None:
        """Makes it an error to add to the graph."""
        self.finalized = True

    def _check_not_finalized(self) -> None:
        if self.finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")

    def add_to_collection(self, name: Hashable, value: object) -> None:
        """Appends to the collection of this name."""
        self._check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: str | Iterable[Hashable], value: object) -> None:
        """Appends to each of the collections, once."""
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def get_collection_ref(self, name: Hashable) -> list[Any]:
        """The collection's own list."""
        return self.collections.setdefault(name, [])

    def get_collection(self, name: Hashable, scope: str | None = None) -> list[Any]:
        """A copy of a collection, or of the items whose names start with the pattern `scope`."""
        items = self.collections.get(name, [])
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def get_all_collection_keys(self) -> list[str]:
        """The names of the collections."""
        return [name for name in self.collections if isinstance(name, str)]

    def clear_collection(self, name: Hashable) -> None:
        """Removes a collection."""
        self._check_not_finalized()
        self.collections.pop(name, None)
