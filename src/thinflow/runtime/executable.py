"""Runs function graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.compiler.cpu.routine import CheckFailed
from thinflow.core.errors import ResourceExhaustedError
from thinflow.core.graph import FuncGraph
from thinflow.core.slots import slots
from thinflow.runtime.flatten import FlatGraph
from thinflow.runtime.interpreter import Interpreter, located
from thinflow.runtime.plugins.optimizers import compiling, flat_graph
from thinflow.runtime.stages import Stage, Whole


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


slots.run_function = run_function
