"""The variables, attributes and items that a block assigns, as values that can be exchanged."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from thinflow.core import dtypes, nest
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.ops.functions.array import zeros
from thinflow.tracing.autograph.analysis import PREFIX
from thinflow.tracing.autograph.jumps import RESULT
from thinflow.tracing.building import as_result, flat_tensors, with_tensors

UNBOUND: Any = object()


class _Place(NamedTuple):
    owner: Any
    key: Any
    is_attribute: bool

    def get(self) -> Any:
        try:
            return getattr(self.owner, self.key) if self.is_attribute else self.owner[self.key]
        except (AttributeError, LookupError, ValueError):  # The last is from an empty cell.
            return UNBOUND

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if not self.is_attribute:
            if value is UNBOUND:
                del self.owner[self.key]
            else:
                self.owner[self.key] = value
        elif value is UNBOUND:
            delattr(self.owner, self.key)
        else:
            setattr(self.owner, self.key, value)


def place_of(name: str, *blocks: Any) -> _Place:
    """Where the blocks keep a variable that one of them assigns."""
    for block in blocks:
        if name in block.__code__.co_freevars:
            cell = block.__closure__[block.__code__.co_freevars.index(name)]
            return _Place(cell, "cell_contents", True)
    return _Place(blocks[0].__globals__, name, False)


class State:
    """What a statement assigns. `description` comes from the rewritten code."""

    def __init__(self, description: tuple[Any, ...], *blocks: Callable[..., Any]) -> None:
        names, after, each_turn, captured, composites = description
        self._places = {name: place_of(name, *blocks) for name in names}
        others = set()
        for text, locate in composites:
            # If its owner is not there yet, the block makes it, and it is no earlier state.
            with contextlib.suppress(NameError, AttributeError, LookupError):
                self._places[text] = _Place(*locate())
                others.add(text)
        self.live_after = set(after)
        self.live_each_turn = set(each_turn)
        self.observable = {*captured, *others}
        """What may be read later although this function's own statements do not show it."""

    def get(self) -> dict[str, Any]:
        return {name: place.get() for name, place in self._places.items()}

    def set(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._places[name].set(value)


def is_ours(name: str) -> bool:
    return name.startswith(PREFIX)


def label(name: str) -> str:
    """How a message speaks of a variable."""
    return "The returned value" if name == RESULT else repr(name)


def is_tensor_data(value: Any) -> bool:
    """Whether a value can be the result of a branch or a loop."""
    try:
        return value is not UNBOUND and bool(flat_tensors(nest.map_structure(as_result, value)))
    except TypeError:
        return False


def _filler(like: Tensor) -> Tensor:
    sizes = [size or 0 for size in like.shape] if like.shape else []
    if like.dtype is dtypes.variant and like.handle_data:
        held = like.handle_data
        shape = [-1 if size is None else size for size in held.shape] if held.shape else -1
        return raw.EmptyTensorList(shape, -1, element_dtype=held.dtype)
    return zeros(sizes, like.dtype)


def filler_like(value: Any) -> Any:
    """A value of the same type, for a path on which it is never read."""
    return with_tensors(value, [_filler(tensor) for tensor in flat_tensors(value)])
