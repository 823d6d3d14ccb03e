"""The graph optimizers in use, and the switches of the built-in passes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

from thinflow.core.graph import FuncGraph, Operation
from thinflow.core.upward import upward
from thinflow.runtime.flatten import FlatGraph, flatten
from thinflow.runtime.settings import interpreting

PASSES = (
    "function_optimization",
    "model_pruning",
    "dependency_optimization",
    "constant_folding",
    "compilation",
)
"""The first four prepare the graph that an optimizer is given. The last is what follows it."""

optimizers: dict[str, object] = {}
options: dict[str, object] = {}
"""What `tf.config.optimizer.set_experimental_options` was given."""
_applied: weakref.WeakKeyDictionary[FuncGraph, list[object]] = weakref.WeakKeyDictionary()
"""The optimizers that have made a graph. One that a device leaves to the CPU skips them there."""


def active_optimizers(kind: str = "CPU") -> list[object]:
    """Those for a type of device. One that names no `device_type` is for all."""
    if options.get("disable_meta_optimizer") or not options.get("use_plugin_optimizers", True):
        return []
    upward.plugins.load_plugins("optimizers")
    return [each for each in optimizers.values() if getattr(each, "device_type", kind) == kind]


def is_on(name: str, active: Sequence[object]) -> bool:
    """A pass runs unless the program or any of these optimizers turns it off."""
    wishes = [getattr(each, "passes", {}).get(name, True) for each in active]
    return all([options.get(name, True), not options.get(f"disable_{name}"), *wishes])


def compiling() -> bool:
    return not interpreting() and is_on("compilation", active_optimizers())


def optimized(graph: FuncGraph, kind: str, place: Callable[[Operation], str]) -> FuncGraph:
    """A function as the optimizers for a type of device leave it. `place` gives a node's device."""
    active = [each for each in active_optimizers(kind) if each not in _applied.get(graph, ())]
    if not active:
        return graph
    result = upward.serializer.optimize_graph(graph, active, place)
    _applied[result] = active
    return result


def flat_graph(graph: FuncGraph, device: str) -> FlatGraph:
    """The steps that a call of the function runs on the named device."""
    kind = device.rpartition("/device:")[2].partition(":")[0]
    return flatten(optimized(graph, kind, lambda node: device))
