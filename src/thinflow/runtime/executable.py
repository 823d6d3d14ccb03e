"""Runs function graphs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.core.graph import FuncGraph
from thinflow.core.slots import slots
from thinflow.runtime.flatten import flatten
from thinflow.runtime.interpreter import Interpreter


def run_function(graph: FuncGraph, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    if graph.executable is None:
        graph.executable = Interpreter(flatten(graph))
    return graph.executable(arrays)


slots.run_function = run_function
