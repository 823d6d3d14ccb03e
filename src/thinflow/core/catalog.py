"""The table of ops by name. A family's module is imported when one of its ops is first wanted."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from thinflow.core.upward import upward

if TYPE_CHECKING:
    from thinflow.core.opdef import OpDef


class Catalog(MutableMapping[str, Any]):
    def __init__(self) -> None:
        self.defined: dict[str, Any] = {}
        """Those whose families have been imported so far."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.defined:
            upward.families.load_families(name)
        return self.defined[name]

    def __setitem__(self, name: str, op: OpDef) -> None:
        self.defined[name] = op

    def __delitem__(self, name: str) -> None:
        del self.defined[name]

    def __iter__(self) -> Iterator[str]:
        upward.families.load_families(None)
        return iter(list(self.defined))

    def __len__(self) -> int:
        upward.families.load_families(None)
        return len(self.defined)


OPS = Catalog()
