"""The `while` and `for` statements of converted code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow.composite.tensor_array import TensorArray
from thinflow.core import nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.static import constant_value
from thinflow.core.tensor import SymbolicTensor
from thinflow.tracing.autograph.state import (
    UNBOUND,
    State,
    filler_like,
    is_ours,
    is_tensor_data,
    label,
    place_of,
)
from thinflow.tracing.autograph.statements import Block, as_predicate, branch_on, is_staged
from thinflow.tracing.branches import cond
from thinflow.tracing.building import as_result, inside, nested_graph, spec_of
from thinflow.tracing.loops import flat_invariants, traced_loop


def is_iterator(value: Any) -> bool:
    """Whether it is an iterator of `tf.data`, which is a layer above this one."""
    return hasattr(type(value), "get_next_as_optional")


def is_dataset(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "element_spec") and hasattr(kind, "__iter__") and not is_iterator(value)


def _has_stopped(stop: str | None, body: Block, statement: str) -> bool:
    flag = stop is not None and place_of(stop, body).get()
    if is_staged(flag):
        raise NotImplementedError(
            f"A break or return in this {statement} loop depends on a tensor, but the loop itself "
            "is a Python loop. Make it a loop of the graph: iterate over tf.range(...), or start "
            "with a condition that is a tensor, such as tf.constant(True)."
        )
    return flag


def while_(test: Block, body: Block, description: Any, stop: str | None, options: Any) -> None:
    going = _first_test(test)
    if is_staged(going):
        state = State(description, body)
        _Loop(state, stop, options).run(None, lambda _: test(), lambda _: body())
        return
    while going:
        body()
        if _has_stopped(stop, body, "while"):
            return
        going = test()
        if is_staged(going):
            raise NotImplementedError(
                "The condition of a while loop started as a Python value and then became a "
                "tensor. Make the variables in it tensors before the loop, with tf.constant."
            )


def _first_test(test: Block) -> Any:
    """Evaluates a condition to see what it is. If it is a tensor, that has no effect."""
    graph = context.graph
    effects = getattr(graph, "control_outputs", [])
    count = len(effects)
    going = test()
    if is_staged(going):
        del effects[count:]
    return going


def for_(iterable: Any, body: Block, description: Any, stop: str | None, options: Any) -> None:
    if context.graph is not None and (is_iterator(iterable) or is_dataset(iterable)):
        _over_elements(iter(iterable), body, description, stop, options)
    elif is_staged(iterable):
        _over_rows(iterable, body, _Loop(State(description, body), stop, options))
    else:
        for item in iterable:
            body(item)
            if stop is not None and _has_stopped(stop, body, "for"):
                break


def _over_rows(iterable: Any, body: Block, loop: _Loop) -> None:
    if isinstance(iterable, CompositeTensor):
        count, row = iterable.nrows("int32"), iterable.__getitem__  # type: ignore[attr-defined, index]
    else:
        tensor = convert_to_tensor(iterable)
        if tensor.shape.rank == 0:
            raise ValueError("A for statement cannot iterate over a scalar tensor. Use tf.range.")
        if isinstance(tensor, SymbolicTensor) and tensor.op.type == "Range":
            _over_range(*tensor.op.inputs, body=body, loop=loop)
            return
        count = raw.Shape(tensor)[0]
        row = TensorArray(tensor.dtype, count).unstack(tensor).read

    def step(index: Any) -> Any:
        body(row(index))
        return index + 1

    loop.run(0, lambda index: index < count, step)


def _over_range(start: Any, limit: Any, delta: Any, *, body: Block, loop: _Loop) -> None:
    known = constant_value(delta)

    def going(value: Any) -> Any:
        if known is None or known == 0:
            return raw.SelectV2(delta > 0, value < limit, (value > limit) & (delta < 0))
        return value < limit if known > 0 else value > limit

    def step(value: Any) -> Any:
        body(value)
        return value + delta

    loop.run(start, going, step)


def _over_elements(
    iterator: Any, body: Block, description: Any, stop: str | None, options: Any
) -> None:
    names, _, each_turn, *others = description

    def step(_: Any) -> Any:
        element = iterator.get_next_as_optional()
        found = element.has_value()

        def use() -> None:
            body(element.get_value())

        state = State((names, each_turn, each_turn, *others), body)
        branch_on(found, [use, lambda: None], state)
        return found

    loop = _Loop(State(description, body), stop, options)
    loop.run(True, lambda found: found, step, lambda _: body(iterator.get_next()))


class _Loop:
    """A loop of the graph. It carries the statement's variables, and a cursor of its own."""

    def __init__(self, state: State, stop: str | None, options: Callable[[], Any] | None) -> None:
        self.state, self.stop = state, stop
        self.options = options() if options else {}
        self.before = state.get()

    def run(
        self,
        cursor: Any,
        going: Callable[[Any], Any],
        step: Callable[[Any], Any],
        sample: Callable[[Any], Any] | None = None,
    ) -> None:
        """`sample` is a `step` that certainly runs the body."""
        state, before = self.state, self.before
        wanted = sorted(state.live_each_turn | state.observable)
        late = self._late_values(wanted, lambda: (sample or step)(cursor))
        first = {name: before[name] for name in wanted if self._is_carried(name)}
        invariants = self._invariants(first) | {
            name: [spec_of(leaf) for leaf in nest.flatten(model)] for name, model in late.items()
        }
        first |= {name: filler_like(model) for name, model in late.items()}
        names = list(first)
        promised = [name for name in late if name in state.live_after and not is_ours(name)]

        def enter(values: Sequence[Any]) -> None:
            state.set(before | dict(zip(names, values[2:], strict=True)))

        def test(values: list[Any]) -> Any:
            enter(values)

            def goes_on() -> Any:
                return as_predicate(going(values[0]), "a while loop")

            stopped = state.get()[self.stop] if self.stop else False
            return goes_on() if stopped is False else cond(stopped, lambda: False, goes_on)

        def body(values: list[Any]) -> list[Any]:
            enter(values)
            moved = self._run_step(lambda: step(values[0]))
            after = state.get()
            for name in names:
                if after[name] is UNBOUND or after[name] is None:
                    raise ValueError(f"{label(name)} must have a value at the end of the loop.")
            # A loop over elements has a last turn in which the body does not run.
            ran = (values[1] | moved if sample else True) if promised else None
            return [moved, ran, *(after[name] for name in names)]

        initial = [cursor, False if promised else None, *first.values()]
        shapes = [None, None]
        for name in names:
            shapes += invariants.get(name) or [None] * len(nest.flatten(first[name]))
        try:
            last = traced_loop(
                test,
                body,
                initial,
                ["The position", "The flag", *map(label, names)],
                shapes,
                self.options.get("maximum_iterations"),
                self.options.get("parallel_iterations", 10),
                structure_error=TypeError,
            )
        finally:
            state.set(before)
        enter(last)
        if promised:
            listed = ", ".join(map(label, promised))
            raw.Assert(last[1], [f"The loop must iterate at least once to initialize {listed}."])

    def _is_carried(self, name: str) -> bool:
        value = self.before[name]
        if value is UNBOUND or value is None:
            return False
        return name in self.state.live_each_turn or is_tensor_data(value)

    def _run_step(self, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except NameError as error:
            unbound = [name for name, value in self.before.items() if value is UNBOUND]
            if error.name in unbound:
                raise ValueError(f"{error.name!r} must be defined before the loop.") from error
            raise

    def _late_values(self, wanted: Sequence[str], step: Callable[[], Any]) -> dict[str, Any]:
        """What the body gives the variables that have no value before it, from a trial run."""
        state = self.state
        names = [
            name
            for name in wanted
            if self.before[name] is None
            or (self.before[name] is UNBOUND and name in state.live_after)
        ]
        if not names:
            return {}
        with inside(nested_graph("trial")):
            try:
                # As in the real body, Python numbers that the loop carries are tensors.
                carried = [name for name in wanted if self._is_carried(name)]
                state.set({n: nest.map_structure(as_result, self.before[n]) for n in carried})
                self._run_step(step)
                after = state.get()
            finally:
                state.set(self.before)
            found = [name for name in names if is_tensor_data(after[name])]
            self.before |= {
                name: after[name] for name in names if is_ours(name) and name not in found
            }
            return {name: nest.map_structure(as_result, after[name]) for name in found}

    def _invariants(self, first: dict[str, Any]) -> dict[str, Any]:
        given = {id(value): shape for value, shape in self.options.get("shape_invariants", ())}
        return {
            name: flat_invariants(value, given[id(value)])
            for name, value in first.items()
            if id(value) in given
        }
