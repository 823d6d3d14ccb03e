"""Runs function graphs."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import cast

import numpy as np

from thinflow.compiler.cpu import driver
from thinflow.compiler.prim.checks import CheckFailed
from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.errors import ResourceExhaustedError
from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.locks import cached_property
from thinflow.core.upward import upward
from thinflow.ops.control.functional import CASES, IFS, WHILES
from thinflow.runtime.backends.base import Backend, Buffer, Direct
from thinflow.runtime.backends.cpu import CPU
from thinflow.runtime.flatten import FlatGraph, Step, flatten
from thinflow.runtime.interpreter import Interpreter, located, run_kernel_of, run_node
from thinflow.runtime.lowering.descriptions import Refusal
from thinflow.runtime.optimizers import compiling, flat_graph
from thinflow.runtime.settings import interpreting
from thinflow.runtime.staging.control_flow import HostControl, lap_of
from thinflow.runtime.staging.facts import GraphFacts, Runner, Values
from thinflow.runtime.staging.stage import Stage, stages_of

# A service that is fed every length must not grow for ever.
_MOST_SHAPES = 256


class Executable:
    """Takes the graph's inputs and gives its outputs, compiling what it has not seen.

    Errors name their node, unless the graph only stands for one eager op.
    """

    def __init__(self, flat: FlatGraph, backend: Backend, is_eager_op: bool = False) -> None:
        self._flat, self._backend, self._is_eager_op = flat, backend, is_eager_op
        self._forgets = is_eager_op and dtypes.resource in flat.dtypes
        self._facts = facts = GraphFacts(flat, backend, self._on_host)
        self._unset: Values = [None] * (flat.registers - flat.arity)  # type: ignore[list-item]
        for register, constant in facts.constants.items():
            self._unset[register - flat.arity] = constant.array
        self.stages = stages_of(facts, facts.steps, {}, set(flat.outputs))

    @cached_property
    def _stoppable_stages(self) -> list[Stage]:
        steps, refusal = self._facts.steps, Refusal("the device cannot stop a loop")
        loops = {step: refusal for step in steps if _holds_loop(step.node)}
        return (
            stages_of(self._facts, steps, loops, set(self._flat.outputs)) if loops else self.stages
        )

    def __call__(self, arrays: Sequence[Buffer]) -> list[Buffer]:
        values = [*arrays, *self._unset]
        plain = self._backend.stops_loops or not context.cancellation
        try:
            for stage in self.stages if plain else self._stoppable_stages:
                stage.run(values)
        except CheckFailed as failure:
            raise located(failure.error, None if self._is_eager_op else failure.origin) from None
        except MemoryError as error:
            raise ResourceExhaustedError.of(
                f"{self._flat.name} ran out of memory: {error}"
            ) from None
        finally:
            # All eager calls share this code, so it must keep no variable alive.
            for stage in self.stages if self._forgets else ():
                stage.forget_binding()
        return [values[n] for n in self._flat.outputs]

    def starts_compiled(self, arrays: Sequence[Buffer]) -> bool:
        """Whether the first stage would be one segment for these values. It runs nothing."""
        return not self.stages or self.stages[0].is_one_segment([*arrays, *self._unset])

    def direct(self, arrays: Sequence[Buffer], count: int) -> Direct | None:
        """The direct form of a call that has just run, if only its first `count` values vary."""
        if len(self.stages) != 1:
            return None
        return self.stages[0].direct(list(arrays), count, self._flat.outputs)

    def _on_host(self, step: Step, refusal: Refusal | None) -> Runner:
        node, backend = step.node, self._backend
        if node.op_def in (*IFS, *CASES, *WHILES):
            control = HostControl(node, backend, lambda graph: runner_of(graph, backend))
            if refusal is not None and refusal.in_laps:
                return functools.partial(control.in_laps, Executable(lap_of(node), backend))
            return (
                control.last_lap
                if step.is_lap
                else control.loop
                if step.is_loop
                else control.branch
            )
        kernel: Callable[..., list[np.ndarray]] = run_kernel_of if self._is_eager_op else run_node
        if refusal is not None and refusal.mistake is not None:
            kernel = functools.partial(_confirming, refusal.mistake, kernel)
        elif refusal is not None and refusal.as_eager_op and not self._is_eager_op:
            kernel = _run_as_eager_op
        if backend is CPU:
            return functools.partial(kernel, node)
        if node.op_def.on_buffers is not None:
            return functools.partial(node.op_def.on_buffers, attrs=node.attrs)

        def run(values: list[Buffer]) -> Sequence[Buffer]:
            arrays = list(map(backend.to_host, values))
            if node.type.startswith("IteratorGetNext"):
                arrays[0].item().send_ahead(backend.send_ahead)
            return kernel(node, arrays)

        return run


def _holds_loop(node: Operation) -> bool:
    return node.op_def in WHILES or any(
        _holds_loop(inner) for graph in node.functions for inner in graph.nodes
    )


def _confirming(
    mistake: Exception, kernel: Callable[..., object], node: Operation, arrays: list[np.ndarray]
) -> list[np.ndarray]:
    """Has the kernel report what the lowering found wrong. If it finds nothing, that was a bug."""
    kernel(node, arrays)
    mistake.add_note(f"The lowering of {node.describe()} raised this, but its kernel did not.")
    raise mistake


def _run_as_eager_op(node: Operation, arrays: list[np.ndarray]) -> list[np.ndarray]:
    op = node.op_def
    large = any(array.size >= node.attrs.compile_from for array in arrays)
    results = upward.runtime.run_compiled(op, node.attrs, arrays) if large else None
    return run_node(node, arrays) if results is None else results


def runner_of(graph: FuncGraph, backend: Backend) -> Runner:
    runner = graph.executables.get(backend)
    if runner is None:
        flat = flat_graph(graph, backend.device_name)
        compiled = backend is not CPU or compiling()
        runner = Executable(flat, backend) if compiled else Interpreter(flat)
        runner = graph.executables.setdefault(backend, runner)
    return cast("Runner", runner)


def run_op_by_op(graph: FuncGraph) -> None:
    """Has a function never compile on the CPU, since it runs too seldom for that to pay."""
    graph.executables[CPU] = Interpreter(flatten(graph))


def expect_calls() -> None:
    """Starts what any first call needs, so that it overlaps with the loading of a model."""
    if not interpreting() and driver.compile_meanwhile():
        # The cache is empty, so the passes will be needed too.
        for name in ("runtime.staging.assembly", "compiler.cpu.rules", "compiler.cpu.assembly"):
            importlib.import_module(f"thinflow.{name}")


def run_function(graph: FuncGraph, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return (graph.executables.get(CPU) or runner_of(graph, CPU))(arrays)  # type: ignore[arg-type, return-value]


def bind_captures(
    graph: FuncGraph, captured: list[np.ndarray]
) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """`run_function` for one set of captures, which soon goes the direct way where there is one."""
    by_shapes: dict[Hashable, Direct | None] = {}

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        key = arrays[0].shape if len(arrays) == 1 else tuple([array.shape for array in arrays])
        direct = by_shapes.get(key)
        if direct and (results := direct(*arrays)) is not None:
            return results
        values = arrays + captured
        results = run_function(graph, values)
        if (direct or key not in by_shapes) and type(own := graph.executables[CPU]) is Executable:
            if len(by_shapes) >= _MOST_SHAPES:
                by_shapes.clear()
            by_shapes[key] = own.direct(values, len(arrays)) or direct
        return results

    return run
