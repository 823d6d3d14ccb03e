"""The global seed, how it combines with an op's own seed, and the state of stateful random ops."""

from __future__ import annotations

import hashlib
import random
import secrets
import weakref
from typing import Any

from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.dispatch import apply
from thinflow.core.locks import in_forked_child, new_lock
from thinflow.core.registry import Op
from thinflow.core.resources import Cell
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.ops.random.philox import Philox

DEFAULT_GLOBAL_SEED = 87654321
LARGEST_SEED = 2**31 - 1
BLOCKS_PER_OUTPUT = 256
"""How far most stateful ops advance for each number, so that rejection sampling has room."""


class _Global:
    seed: int | None = None
    op_seeds = random.Random(0)
    ops_seeded: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    starts: weakref.WeakKeyDictionary[Cell, Philox] = weakref.WeakKeyDictionary()
    unseeded: weakref.WeakKeyDictionary[Cell, int] = weakref.WeakKeyDictionary()
    """The states that the operating system seeded, each with the key that it gave."""
    lock = new_lock()


def set_seed(seed: int | None) -> None:
    """Sets the global seed. Every seeded op then starts its sequence again."""
    seed = None if seed is None else int(seed)
    if context.graph is not None:
        context.graph.seed = seed
        return
    _Global.seed, _Global.op_seeds = seed, random.Random(seed)
    with _Global.lock:
        starts = list(_Global.starts.items())
    for cell, start in starts:
        cell.write(start.state())


def restart(cell: Cell) -> None:
    """Takes the state of one op back to the start of its sequence, if it is seeded."""
    start = _Global.starts.get(cell)
    if start is not None:
        cell.write(start.state())


def global_seed() -> int | None:
    """The seed of the graph being built, or else that of the program."""
    graph = context.graph
    while graph is not None and graph.seed is None and graph.building_function:
        graph = graph.parent
    return _Global.seed if graph is None else graph.seed


def get_seed(op_seed: int | None) -> tuple[Any, Any]:
    """The two seeds for a new random op; both are `None` if neither kind of seed is set."""
    first = global_seed()
    if first is None and op_seed is None:
        return None, None
    if op_seed is None:
        op_seed = _next_op_seed()
    first = DEFAULT_GLOBAL_SEED if first is None else first % LARGEST_SEED
    second = op_seed % LARGEST_SEED
    # To an op, two zeros mean that it is not seeded.
    return (0, LARGEST_SEED) if first == 0 and second == 0 else (first, second)


def derived_seed(seed: int | None, salt: str) -> int | None:
    """The seed of a second stream, as TensorFlow's distributions and cells derive it."""
    if seed is None:
        return None
    digest = hashlib.md5(f"{seed}{salt}".encode(), usedforsecurity=False).hexdigest()
    return int(digest[:8], 16) & LARGEST_SEED


def _next_op_seed() -> int:
    graph = context.graph
    if graph is None:
        return _Global.op_seeds.randint(0, LARGEST_SEED)
    if not graph.building_function:
        return len(graph.nodes)
    count = _Global.ops_seeded.get(graph, 0)
    _Global.ops_seeded[graph] = count + 1
    return count


def generator_for(seed: int, seed2: int) -> Philox:
    """The stream for an op's two seeds; an unpredictable one if both are 0."""
    if seed == 0 and seed2 == 0:
        seed, seed2 = secrets.randbits(64), secrets.randbits(64)
    return Philox.from_seeds(seed, seed2)


def new_state(*, seed: int, seed2: int) -> Cell:
    """The `state` rule of the stateful random ops."""
    start = generator_for(seed, seed2)
    cell = Cell(dtypes.uint64, TensorShape([3]), "random_state")
    cell.write(start.state())
    if seed or seed2:
        with _Global.lock:
            _Global.starts[cell] = start
    else:
        mark_unseeded(cell)
    return cell


def mark_unseeded(cell: Cell) -> None:
    """Has a forked child draw a new key for this state, whose last word is its key."""
    with _Global.lock:
        _Global.unseeded[cell] = int(cell.read()[-1])


@in_forked_child
def _draw_new_keys() -> None:
    for cell, key in list(_Global.unseeded.items()):
        state = cell.read().copy()
        # With another key it has been seeded or restored since, and has to go on as it is.
        if int(state[-1]) == key:
            state[-1] = secrets.randbits(63)
            cell.write(state)
            mark_unseeded(cell)


def reserve(state: Any, blocks: int) -> Philox:
    """Takes the next `blocks` blocks of the stream in a kernel's boxed state."""
    cell = state[()]
    with cell.lock:
        generator = Philox.from_state(cell.read())
        cell.write(generator.skip(blocks).state().view(cell.dtype.numpy))
    return generator


def call_seeded(
    op: Op, inputs: list[Any], op_seed: int | None, name: str | None, **attrs: object
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Applies a stateful random op to tensors, under the global seed and `op_seed`."""
    seed, seed2 = get_seed(op_seed)
    if seed is None or op_seed is not None:
        return op(*inputs, seed=seed, seed2=seed2, name=name, **attrs)
    # These seeds never come again, so the op must not keep their state in its cache.
    outputs = apply(op, inputs, {"seed": seed, "seed2": seed2, **attrs}, name)
    return outputs[0] if op.single_output else tuple(outputs)
