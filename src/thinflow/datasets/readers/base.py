"""What all readers have in common: elements, blocks of them, and positions that can be saved."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from thinflow.compiler.cpu.threads import thread_count
from thinflow.core.errors import InvalidArgumentError
from thinflow.ops.data.datasets import AUTOTUNE, UNKNOWN, Plan

Element = Sequence[np.ndarray]
Block = list[np.ndarray]
"""One or more elements, each of their components stacked along a new first axis."""


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What `tf.data.Options` says about how a pipeline runs."""

    most_threads: int = 0
    fuse_maps: bool = True
    vectorize_maps: bool = True

    def threads(self, asked: int) -> int:
        """How many threads one stage may use."""
        count = thread_count() if asked == AUTOTUNE else asked
        return min(count, self.most_threads or count)


class Position:
    """Something that a checkpoint can hold. `saved` names the members that change."""

    saved: ClassVar[tuple[str, ...]] = ()

    def save(self) -> Any:
        return [_saved(getattr(self, name)) for name in self.saved]

    def load(self, state: Any) -> None:
        """Moves a newly opened reader to where `save` was called."""
        for name, value in zip(self.saved, state, strict=True):
            setattr(self, name, _loaded(getattr(self, name), value))


def _saved(member: Any) -> Any:
    if isinstance(member, Position):
        return member.save()
    # A copy, since a thread may go on changing the original.
    if isinstance(member, dict):
        return {key: _saved(item) for key, item in member.items()}
    is_sequence = type(member) in (tuple, list, collections.deque)
    return [_saved(item) for item in member] if is_sequence else member


def _loaded(member: Any, value: Any) -> Any:
    if isinstance(member, Position):
        member.load(value)
        return member
    if type(member) is tuple:
        return tuple(_loaded(*pair) for pair in zip(member, value, strict=True))
    return collections.deque(value) if isinstance(member, collections.deque) else value


class Reader(Position):
    """One pass over a plan.

    Opening one reads nothing and starts no thread. After an error it goes on with the following
    element, and after its end it stays ended.
    """

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        self.plan, self.tuning = plan, tuning

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Element:
        raise NotImplementedError

    def block(self, most: int) -> Block | None:
        """Up to `most` elements at once, or `None` if the next has to be taken by itself.

        It never raises: an error or the end is left for `next`.
        """
        return None

    @staticmethod
    def count(plan: Plan) -> int:
        """The number of elements, or `INFINITE` or `UNKNOWN`."""
        return UNKNOWN


class Stage(Reader):
    """A reader with one input."""

    saved: ClassVar[tuple[str, ...]] = ("input",)

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.input = open_reader(plan.input_dataset, tuning)


class OneForOne(Stage):
    """A stage with as many elements as its input."""

    @staticmethod
    def count(plan: Plan) -> int:
        return count_of(plan.input_dataset)


_READERS: dict[str, type[Reader]] = {}
_REWRITES: dict[str, Callable[[Plan, Tuning], Plan]] = {}


def reads(*ops: str) -> Callable[[Any], Any]:
    """Makes a class the reader of the plans of some ops."""

    def register(reader: Any) -> Any:
        _READERS.update(dict.fromkeys(ops, reader))
        return reader

    return register


def rewrites(*ops: str) -> Callable[[Any], Any]:
    """Registers a function that gives a faster plan with the same elements and errors."""

    def register(rewrite: Any) -> Any:
        _REWRITES.update(dict.fromkeys(ops, rewrite))
        return rewrite

    return register


def open_reader(plan: Plan, tuning: Tuning) -> Reader:
    if plan.op in _REWRITES:
        plan = _REWRITES[plan.op](plan, tuning)
    return _READERS[plan.op](plan, tuning)


def count_of(plan: Plan) -> int:
    return _READERS[plan.op].count(plan)


def attempt(produce: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call that is made ahead of its turn, or else its error."""
    try:
        return produce(*arguments)
    except Exception as error:
        return error


def unwrap(outcome: Any) -> Any:
    """Gives or raises what `attempt` came to."""
    if isinstance(outcome, Exception):
        try:
            raise outcome
        finally:
            del outcome  # Or the error and this frame would keep each other, and a reader, alive.
    return outcome


def row(block: Sequence[np.ndarray], index: int) -> Element:
    return [column[index, ...] for column in block]


def stack(elements: Sequence[Element]) -> Block:
    """The block of some elements, whose shapes have to agree."""
    try:
        return [
            np.stack(parts) if parts[0].dtype.hasobject else np.array(parts)
            for parts in zip(*elements, strict=True)
        ]
    except ValueError:
        raise _uneven(elements) from None


def join(blocks: Sequence[Sequence[np.ndarray]]) -> Block:
    """One block of the elements of several."""
    if len(blocks) == 1:
        return list(blocks[0])
    try:
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
    except ValueError:
        raise _uneven([row(b, index) for b in blocks for index in range(len(b[0]))]) from None


def _uneven(elements: Sequence[Element]) -> Exception:
    index, component, first, other = next(
        (index, component, list(first.shape), list(other.shape))
        for index, element in enumerate(elements)
        for component, (first, other) in enumerate(zip(elements[0], element, strict=True))
        if first.shape != other.shape
    )
    return InvalidArgumentError.of(
        f"Cannot batch tensors with different shapes in component {component}. First element had "
        f"shape {first} and element {index} had shape {other}. Use padded_batch or ragged_batch."
    )
