"""Runs function graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler.cpu.routine import CheckFailed
from thinflow.core.errors import ResourceExhaustedError
from thinflow.core.graph import FuncGraph
from thinflow.runtime.flatten import FlatGraph
from thinflow.runtime.interpreter import Interpreter, located
from thinflow.runtime.plugins.optimizers import compiling, flat_graph
from thinflow.runtime.stages import Stage, Whole

# A service that is fed every length must not grow for ever.
_MOST_SHAPES = 256


class Executable:
    """Takes the graph's inputs as arrays and gives its outputs, compiling what it has not seen."""

    def __init__(self, flat: FlatGraph) -> None:
        whole = Whole(flat)
        self.name = flat.name
        self.first = Stage(whole, range(flat.arity), whole.steps, {}, set())

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        stage: Any = self.first
        values = [*arrays]
        try:
            while stage is not None:
                stage, values = stage.run(values)
        except CheckFailed as failure:
            raise located(failure.error, failure.origin) from None  # type: ignore[arg-type]
        except MemoryError as error:
            raise ResourceExhaustedError.of(f"{self.name} ran out of memory: {error}") from None
        return values


def run_function(graph: FuncGraph, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    if graph.executable is None:
        graph.executable = (Executable if compiling() else Interpreter)(flat_graph(graph))
    return graph.executable(arrays)


def bind_captures(graph: FuncGraph, captured: list[np.ndarray]) -> Callable[[list[Any]], list[Any]]:
    """`run_function` for one set of captures, which soon goes the direct way where there is one."""
    by_shapes: dict[Any, Any] = {}

    def run(arrays: list[Any]) -> list[Any]:
        key = arrays[0].shape if len(arrays) == 1 else tuple([array.shape for array in arrays])
        direct = by_shapes.get(key)
        if direct and (results := direct(*arrays)) is not None:
            return results
        values = arrays + captured
        results = run_function(graph, values)
        if direct is None and isinstance(graph.executable, Executable):
            if len(by_shapes) >= _MOST_SHAPES:
                by_shapes.clear()
            by_shapes[key] = graph.executable.first.direct(values, len(arrays)) or False
        return results

    return run
