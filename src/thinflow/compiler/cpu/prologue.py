"""The work that depends on weights alone. Its results are shared by all programs that need them."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thinflow.compiler.cpu import buffers
from thinflow.compiler.cpu.routine import Routine


class Same:
    """A key that equals only those for the very same object, which it keeps alive."""

    __slots__ = ("content",)

    def __init__(self, content: object) -> None:
        self.content = content

    def __hash__(self) -> int:
        return id(self.content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self.content is other.content


class Hoisted(NamedTuple):
    """One result of a prologue."""

    formula: bytes
    """A digest of how it is computed from its inputs."""
    inputs: tuple[int, ...]
    """Their positions, among the large constants and then the weights."""
    shape: tuple[int, ...]
    dtype: np.dtype


_results: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()
"""By formula and inputs. Each lasts as long as some function keeps it."""


@dataclass(eq=False)
class Prologue:
    """Gives the arrays that a call reads but does not compute: the hoisted, then the kept."""

    routine: Routine | None
    """It takes the inputs, and then the hoisted arrays."""
    constants: list[np.ndarray]
    hoisted: list[Hoisted]
    kept: list[int]
    """The positions of the inputs that a call reads as they are."""

    def run(
        self, weights: Sequence[np.ndarray], identities: Sequence[Hashable]
    ) -> list[np.ndarray]:
        """Weights with equal identities have equal content. What it gives is never changed."""
        inputs = [np.ascontiguousarray(array) for array in (*self.constants, *weights)]
        names = [*map(Same, self.constants), *identities]
        keys = [(x.formula, *(names[n] for n in x.inputs)) for x in self.hoisted]
        found = [array for key in keys if (array := _results.get(key)) is not None]
        if len(found) < len(keys):
            made = [buffers.allocate(x.shape, x.dtype, aligned=True) for x in self.hoisted]
            if self.routine is not None:
                self.routine.instantiate({}).run([*inputs, *made])
            found = list(map(_results.setdefault, keys, made))
            for own, shared in zip(made, found, strict=True):
                if own is not shared:
                    buffers.forget(own)
        return [*found, *(inputs[n] for n in self.kept)]
