"""The work that depends on weights alone. Its results are shared by all programs that need them."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from thinflow.compiler import statistics
from thinflow.compiler.cpu import buffers, jit
from thinflow.compiler.cpu.routine import FIRST_SLOT, Instance, Routine, fits_table
from thinflow.compiler.ir import Builder, Value
from thinflow.compiler.kernels import Written
from thinflow.compiler.memory import Plan, buffers_read
from thinflow.compiler.schedule import Step


class Same:
    """A key that equals only those for the very same object, which it keeps alive."""

    __slots__ = ("content",)

    def __init__(self, content: object) -> None:
        self.content = content

    def __hash__(self) -> int:
        return id(self.content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self.content is other.content


class _Formula:
    """Stands for one way to compute something from inputs. Equal ways have the same one."""


class _Recipe(NamedTuple):
    formula: _Formula
    inputs: tuple[int, ...]
    """The positions of its inputs, among the large constants and then the weights."""


_formulas: weakref.WeakValueDictionary[Hashable, _Formula] = weakref.WeakValueDictionary()
_results: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()
"""By formula and inputs. Each lasts as long as some function keeps it."""


def _recipes(values: Iterable[Value], inputs: Sequence[Value]) -> dict[Value, _Recipe]:
    reached, pending = set(values), list(values)
    while pending:
        fresh = set(pending.pop().args) - reached
        reached |= fresh
        pending += fresh
    positions = {value: position for position, value in enumerate(inputs)}
    found: dict[Value, _Recipe] = {}
    for value in sorted(reached, key=lambda value: value.index):
        parts = [found[arg] for arg in value.args]
        own = dict.fromkeys(n for part in parts for n in part.inputs)
        how: Hashable
        if value in positions:
            own, how = {positions[value]: None}, "input"
        elif value.op == "const":
            how = value.content.tobytes()
        else:
            local = {position: number for number, position in enumerate(own)}
            uses = ((part.formula, tuple(map(local.get, part.inputs))) for part in parts)
            how = value.op, value.params, *uses
        formula = _formulas.setdefault((how, value.shape, value.dtype), _Formula())
        found[value] = _Recipe(formula, tuple(own))
    return found


class Prologue:
    """Gives an array for each of `buffers`, which a call reads but does not compute."""

    def __init__(self, builder: Builder, steps: list[Step], needed: Sequence[Value]) -> None:
        self._steps = steps
        self._routine: Instance | None = None
        self._hoisted = [x for x in needed if x.op not in ("const", "parameter")]
        read = dict.fromkeys([*needed, *buffers_read(steps)])
        large = [x for x in read if x.op == "const" and not fits_table(x)]
        self._constants = [np.ascontiguousarray(constant.content) for constant in large]
        self._constant_keys = [Same(constant.content) for constant in large]
        self._inputs = [*large, *builder.prologue.parameters]
        # What a written-out kernel has changed is known by that kernel, not by its first value.
        outputs = {
            buffer: Value("output", [step.node], buffer.shape, buffer.dtype, number=number)
            for step in steps
            if isinstance(step, Written)
            for number, buffer in enumerate(step.buffers)
            if number >= step.node.launch.inputs
        }
        for output in outputs.values():
            output.index = output.args[0].index + 1
        meant = [outputs.get(x, x) for x in self._hoisted]
        recipes = _recipes(meant, self._inputs)
        self._recipes = [recipes[x] for x in meant]
        wanted = set(needed)
        self._kept = [n for n, x in enumerate(self._inputs) if x in wanted]
        self.buffers = [*self._hoisted, *(self._inputs[n] for n in self._kept)]

    def run(
        self, weights: Sequence[np.ndarray], identities: Sequence[Hashable]
    ) -> list[np.ndarray]:
        """Weights with equal identities have equal content. What it gives is never changed."""
        inputs = [*self._constants, *map(np.ascontiguousarray, weights)]
        names = [*self._constant_keys, *identities]
        keys = [(formula, *(names[n] for n in used)) for formula, used in self._recipes]
        found = [array for key in keys if (array := _results.get(key)) is not None]
        if len(found) < len(keys):
            made = self._compute(inputs)
            found = list(map(_results.setdefault, keys, made))
            for own, shared in zip(made, found, strict=True):
                if own is not shared:
                    buffers.forget(own)
        return [*found, *(inputs[n] for n in self._kept)]

    def _compute(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        with jit.lock:
            if self._routine is None:
                with statistics.timed("plan memory"):
                    plan = Plan(self._steps, self._hoisted)
                slots = {x: n for n, x in enumerate([*self._inputs, *self._hoisted], FIRST_SLOT)}
                self._routine = Routine(plan, slots).instantiate({})
        made = [
            buffers.allocate(tuple(map(int, x.shape)), x.dtype.numpy, aligned=True)
            for x in self._hoisted
        ]
        self._routine.run([*inputs, *made])
        return made
