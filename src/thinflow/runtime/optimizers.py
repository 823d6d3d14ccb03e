"""The graph optimizers in use, and the switches of the built-in passes."""

from __future__ import annotations

from thinflow.core.graph import FuncGraph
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


def active_optimizers() -> list[object]:
    if options.get("disable_meta_optimizer") or not options.get("use_plugin_optimizers", True):
        return []
    upward.plugins.load_plugins("optimizers")
    return list(optimizers.values())


def is_on(name: str) -> bool:
    """A pass runs unless the program or any optimizer turns it off."""
    wishes = [getattr(each, "passes", {}).get(name, True) for each in active_optimizers()]
    return all([options.get(name, True), not options.get(f"disable_{name}"), *wishes])


def compiling() -> bool:
    return not interpreting() and is_on("compilation")


def flat_graph(graph: FuncGraph) -> FlatGraph:
    """The steps that a call of the function runs."""
    active = active_optimizers()
    return flatten(upward.serializer.optimize_graph(graph, active) if active else graph)
