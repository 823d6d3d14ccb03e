"""Notes the NumPy calls that evaluating some primitives makes, so that they can be made again.

Most of such an evaluation's time is Python's: checking operands, and making values from constants
and shapes. A replay is only the calls that depend on the inputs. They are the very same calls, so
no bit changes. Wherever the function looked at a value, the replay requires the same content.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thinflow.compiler import ir
from thinflow.compiler.evaluate import ELEMENTWISE, EVALUATORS
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import DType
from thinflow.core.types import Array

# A function that looks at more than this reads data, which will differ next time.
_MOST_BYTES_LOOKED_AT = 64
_MOST_BYTES_KEPT = 1 << 18

Step = tuple[Callable[..., Array | None], Callable[[list[Array]], Sequence[Array]]]
"""A call, and what picks its arguments. It gives `None` if the replay does not hold."""


class Replay(NamedTuple):
    """Its list of arrays has the inputs, the steps' results, and at its end the constants."""

    steps: Sequence[Step]
    room: list[Array]
    results: Sequence[int]

    def __call__(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The results, or `None` if the function would do something else with these inputs."""
        arrays = [*inputs, *self.room]
        for place, (call, pick) in enumerate(self.steps, len(inputs)):
            if (result := call(*pick(arrays))) is None:
                return None
            arrays[place] = result
        return [arrays[place] for place in self.results]


class _Followed(Value):
    """A value that depends on the inputs, and tells its recorder when anything looks at it."""

    __slots__ = ("held", "place", "recorder")

    def __init__(self, recorder: Recorder, array: Array, dtype: DType, place: int) -> None:
        self.recorder, self.held, self.place = recorder, array, place
        super().__init__("const", (), array.shape, dtype)

    @property
    def array(self) -> Array:
        self.recorder.require_content(self)
        return self.held

    @array.setter
    def array(self, unset: Array | None) -> None:
        pass

    @property
    def holds_extents(self) -> bool:
        return False


class Recorder:
    """Evaluates the primitives that `ir.make` hands it while it is `ir.state.recorder`."""

    def __init__(self) -> None:
        self._count = 0
        self._steps: list[Step] = []
        self._constants: list[Array] = []
        self._required: set[int] = set()
        self._usable = True

    def input(self, array: Array, dtype: DType) -> Value:
        """The next input. All of them come before the first primitive."""
        self._count += 1
        self._usable &= not array.dtype.hasobject
        return _Followed(self, array, dtype, self._count - 1)

    def evaluate(self, node: Value) -> Value:
        arrays = [arg.held if type(arg) is _Followed else arg.content for arg in node.args]
        result = ir.evaluated(node, *arrays)
        if all(type(arg) is not _Followed or arg.place in self._required for arg in node.args):
            return ir.wrap(result, node.dtype)
        self._usable &= not any(array.dtype.hasobject for array in (result, *arrays))
        place = self._note(_call_for(node, arrays), list(map(self._place_of, node.args)))
        return _Followed(self, result, node.dtype, place)

    def require_content(self, value: _Followed) -> None:
        if value.place not in self._required:
            self._required.add(value.place)
            self._usable &= value.held.nbytes <= _MOST_BYTES_LOOKED_AT
            if self._usable:
                value.held = value.held.copy()  # Constants may be made of it.
                self._note(functools.partial(_if_it_holds, value.held.tobytes()), [value.place])

    def replay(self, results: Sequence[Value]) -> Replay | None:
        """What gives the results again, unless that would seldom hold or take much memory."""
        places = list(map(self._place_of, results))
        kept = sum(array.nbytes for array in self._constants)
        usable, self._usable = self._usable and kept <= _MOST_BYTES_KEPT, False
        # Through DLPack a result can be written, so it must not be a view of what is kept.
        for result in results:
            usable &= not any(np.may_share_memory(result.content, x) for x in self._constants)
        room = [np.empty(0)] * len(self._steps) + self._constants[::-1]
        return Replay(self._steps, room, places) if usable else None

    def _place_of(self, value: Value) -> int:
        if type(value) is _Followed:
            return value.place
        self._constants.append(value.content)
        return -len(self._constants)

    def _note(self, call: Callable[..., Array | None], places: Sequence[int]) -> int:
        # A getter of one item would not give a sequence.
        first = places[0]
        picked = places if len(places) > 1 else [slice(first, first + 1)]
        self._steps.append((call, operator.itemgetter(*picked)))
        return self._count + len(self._steps) - 1


def _if_it_holds(content: bytes, array: Array) -> Array | None:
    return array if array.tobytes() == content else None


def _call_for(node: Value, arrays: Sequence[Array]) -> Callable[..., Array]:
    """The most direct call that gives what `ir.evaluated` does."""
    bare = Value(node.op, (), node.shape, node.dtype, **node.fields)
    evaluator, params = EVALUATORS[node.op], node.params
    call = ELEMENTWISE.get(node.op) or (lambda *given: evaluator(bare, *given, *params))
    result = call(*arrays)
    is_ready = type(result) is np.ndarray and result.dtype == node.dtype.numpy
    return call if is_ready else functools.partial(ir.evaluated, bare)
