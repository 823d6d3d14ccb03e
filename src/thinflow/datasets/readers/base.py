"""What all readers have in common: how they are opened, read, counted and saved."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

from thinflow.compiler.cpu.threads import thread_count
from thinflow.core.locks import cached_property
from thinflow.datasets.readers.analysis import bottom_up
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.ops.data.datasets import AUTOTUNE, UNKNOWN, Plan

RELAY = "_Relay"
# Each stage takes a few Python frames, of which a thread has a thousand.
_DEEPEST = 40

_Result = TypeVar("_Result")
_Reader = TypeVar("_Reader", bound="type[Reader]")
Rewrite = Callable[[Plan, "Tuning"], Plan]


@dataclasses.dataclass(frozen=True)
class Tuning:
    """How a pipeline runs. `tf.data.Options` says most of it."""

    most_threads: int = 0
    fuse_maps: bool = True
    vectorize_maps: bool = True
    layout: int = 2
    """The version of the rule by which maps fuse, on which the form of a saved position depends."""
    depth: int = 0
    """How many stages read this one on its thread's stack."""

    @cached_property
    def deeper(self) -> Tuning:
        return dataclasses.replace(self, depth=self.depth + 1)

    def threads(self, asked: int) -> int:
        """How many threads one stage may use."""
        count = thread_count() if asked == AUTOTUNE else asked
        return min(count, self.most_threads or count)


class Position:
    """Something that a checkpoint can hold. `saved` names the members that change.

    Checkpoints hold them in that order, so a new one goes last, and may be missing from a state.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def save(self) -> Any:
        return [_saved(getattr(self, name)) for name in self.saved]

    def load(self, state: Any) -> None:
        """Moves a newly opened reader to where `save` was called."""
        for name, value in zip(self.saved, state, strict=False):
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

        An error in the data, or the end, is left for `next`. The caller has to want all `most`
        now, unless the pipeline is pure, and nothing that has effects runs for a block.
        """
        return None

    def send_ahead(self, send: Callable[[Element], None]) -> None:
        """If it reads ahead, it shows each element to `send`, which copies it to a device."""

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
_REWRITES: dict[str, Rewrite] = {}


def reads(*ops: str) -> Callable[[_Reader], _Reader]:
    """Makes a class the reader of the plans of some ops."""

    def register(reader: _Reader) -> _Reader:
        _READERS.update(dict.fromkeys(ops, reader))
        return reader

    return register


def rewrites(*ops: str) -> Callable[[Rewrite], Rewrite]:
    """Registers a function that gives a faster plan with the same elements and errors."""

    def register(rewrite: Rewrite) -> Rewrite:
        _REWRITES.update(dict.fromkeys(ops, rewrite))
        return rewrite

    return register


def open_reader(plan: Plan, tuning: Tuning) -> Reader:
    if tuning.depth >= _DEEPEST:
        return _READERS[RELAY](plan, dataclasses.replace(tuning, depth=0))
    if plan.op in _REWRITES:
        plan = _REWRITES[plan.op](plan, tuning)
    return _READERS[plan.op](plan, tuning.deeper)


def count_of(plan: Plan) -> int:
    return bottom_up(plan, "count", lambda each: _READERS[each.op].count(each))


def attempt(produce: Callable[..., _Result], *arguments: object) -> _Result | Exception:
    """The result of a call that is made ahead of its turn, or else its error."""
    try:
        return produce(*arguments)
    except Exception as error:
        return error


def attempt_on_a_thread(
    produce: Callable[..., _Result], *arguments: object
) -> _Result | BaseException:
    """The same for a thread of ours, where even `SystemExit` is for the consumer to get."""
    try:
        return produce(*arguments)
    except BaseException as error:
        return error


def unwrap(outcome: _Result | BaseException) -> _Result:
    """Gives or raises what `attempt` came to."""
    if isinstance(outcome, BaseException):
        try:
            raise outcome
        finally:
            del outcome  # Or the error and this frame would keep each other, and a reader, alive.
    return outcome
