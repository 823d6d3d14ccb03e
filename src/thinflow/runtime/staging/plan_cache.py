"""Keeps the plans of segments on disk, so that a later process lowers and compiles nothing.

The key holds all that lowering can see: the steps, what is given of their inputs, the back end, and
thinflow's own source. A plan refers to the graph's nodes, constants and state by their positions.
"""

from __future__ import annotations

import functools
import hashlib
import io
import os
import pickle
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from thinflow.compiler.cpu import cache, jit
from thinflow.compiler.cpu.cache_keys import key_of
from thinflow.core import dtypes, errors
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.resources import Cell
from thinflow.core.shapes import TensorShape
from thinflow.runtime.flatten import Step, flatten
from thinflow.runtime.interpreter import hidden_state
from thinflow.runtime.lowering.descriptions import PinsNeeded
from thinflow.runtime.staging.facts import GraphFacts
from thinflow.runtime.staging.segment import SegmentPlan

# Plans for one pattern of sizes may differ in their guards.
_MOST_OF_A_PATTERN = 8
# A larger one holds copies of constants, and would push many others out.
_MOST_BYTES = 16 << 20
_PLAIN = (bool, int, float, str, bytes, type(None), dtypes.DType)


class _Unknown(Exception):
    """Something in the graph could differ in another process while the key stays the same."""


class PlanCache:
    """For the steps of one stage. `surroundings` is what else decides their plans."""

    def __init__(self, facts: GraphFacts, steps: Sequence[Step], surroundings: object) -> None:
        self._steps = steps
        self._nodes: dict[Operation, int] = {}
        self._arrays: list[np.ndarray] = []
        self._digest = hashlib.sha256(repr(surroundings).encode())
        self._graphs: dict[FuncGraph, int] = {}
        # Verifying means running the passes.
        self._usable = facts.backend.keeps_plans and not os.environ.get("THINFLOW_VERIFY")
        try:
            if self._usable:
                used = dict.fromkeys(n for step in steps for n in step.inputs)
                self._note([(n, facts.dtypes[n], facts.constants.get(n)) for n in used])
                self._note_steps(steps)
        except _Unknown:
            self._usable = False

    def _note_steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            node, op = step.node, step.node.op_def
            rule = op.lower.func if isinstance(op.lower, functools.partial) else op.lower
            if rule is not None and not getattr(rule, "__module__", "").startswith("thinflow."):
                raise _Unknown
            number = self._nodes.setdefault(node, len(self._nodes))
            head = number, op.name, step.inputs, step.outputs, step.has_effects, step.is_lap
            attrs = sorted(node.attrs.items())
            plain = [value if isinstance(value, _PLAIN) else name for name, value in attrs]
            self._digest.update(repr((head, plain)).encode())
            for _, value in attrs:
                if not isinstance(value, _PLAIN):
                    self._note(value)

    def _note(self, value: object) -> None:
        update = self._digest.update
        if isinstance(value, _PLAIN):
            update(f"{value!r},".encode())
        elif isinstance(value, TensorShape):
            update(f"shape {value._dims},".encode())
        elif isinstance(value, np.ndarray):
            self._arrays.append(value)
            update(f"{value.dtype}{value.shape}".encode())
            update(_content(value))
        elif isinstance(value, tuple | list):
            update(f"{len(value)} items".encode())
            for item in value:
                self._note(item)
        elif isinstance(value, FuncGraph):
            is_new = value not in self._graphs
            update(f"function {self._graphs.setdefault(value, len(self._graphs))}".encode())
            if is_new:
                flat = flatten(value)
                self._note((flat.dtypes, flat.outputs, len(flat.steps)))
                self._note_steps(flat.steps)
        else:
            raise _Unknown

    def _keys(self, pattern: object) -> Iterator[str]:
        for number in range(_MOST_OF_A_PATTERN * self._usable):
            yield key_of(self._digest.hexdigest(), pattern, number)

    def load(self, pattern: object, symbols: dict[str, int]) -> SegmentPlan | PinsNeeded | None:
        """A plan for this pattern of inputs, whose guards these symbols pass."""
        for key in self._keys(pattern):
            if (content := cache.read(key)) is None:
                break
            guards, _, plan = content.partition(b"\n")
            if eval(guards, {}, symbols):
                try:
                    return _Reader(plan, self._steps, list(self._nodes), self._arrays).load()
                except jit.MissingCode:
                    break
        return None

    def store(self, pattern: object, plan: SegmentPlan | PinsNeeded) -> None:
        if not self._usable or (isinstance(plan, SegmentPlan) and plan.has_bad_operands):
            return
        known: dict[int, Hashable] = {id(x): ("array", n) for n, x in enumerate(self._arrays)}
        known.update((id(step), ("step", n)) for n, step in enumerate(self._steps))
        for node, number in self._nodes.items():
            known[id(node)] = "node", number
            if isinstance(node.hidden, Cell):
                known[id(node.hidden)] = "state", number
        guards, file = (" and ".join(plan.guards) or "True").encode(), io.BytesIO()
        try:
            _Writer(file, known).dump(plan)
        except _Unknown:
            return
        for key in self._keys(pattern) if file.tell() <= _MOST_BYTES else ():
            if (old := cache.read(key)) is None or old.partition(b"\n")[0] == guards:
                return cache.write(key, guards + b"\n" + file.getvalue())


def _content(array: np.ndarray) -> bytes | memoryview:
    if array.dtype.hasobject:
        if not all(type(item) is bytes for item in array.flat):
            raise _Unknown
        return repr(array.tolist()).encode()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, known: Mapping[int, Hashable]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._known = known

    def persistent_id(self, value: object) -> Hashable:
        """Some of these give TensorFlow's module as their own, which must never be imported."""
        if (place := self._known.get(id(value))) is not None:
            return place
        if isinstance(value, dtypes.DType):
            return "dtype", value.name
        if isinstance(value, TensorShape):
            return "shape", value._dims
        if isinstance(value, type) and issubclass(value, errors.OpError):
            return "error", value.__name__
        if isinstance(value, Operation | Cell):
            raise _Unknown
        return None


class _Reader(pickle.Unpickler):
    """The cache is trusted here as it is for machine code, and each entry has a checksum."""

    def __init__(
        self,
        content: bytes,
        steps: Sequence[Step],
        nodes: Sequence[Operation],
        arrays: Sequence[np.ndarray],
    ) -> None:
        super().__init__(io.BytesIO(content))
        self._finders = {
            "step": steps.__getitem__,
            "node": nodes.__getitem__,
            "array": arrays.__getitem__,
            "state": lambda number: hidden_state(nodes[number]),
            "dtype": dtypes.as_dtype,
            "shape": TensorShape,
            "error": functools.partial(getattr, errors),
        }

    def persistent_load(self, place: tuple[str, int]) -> object:
        kind, detail = place
        return self._finders[kind](detail)  # type: ignore[operator]
