"""The names that TensorFlow's functions of several ops give to their results in a graph."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.overloads import Arguments, Keywords, Naming
from thinflow.core.scopes import name_scope
from thinflow.core.tensor import SymbolicTensor

# For each function, its results' nodes. The first step of a path is the function's scope, which
# a `name` argument replaces.
_RESULTS: dict[str, str] = {
#TABLE
}
# Their functions are also `tf`'s own, or were so in TensorFlow 1.
_TOP_LEVEL = ("linalg", "math", "nn", "random")


def naming_of(module: str, name: str) -> Naming | None:
    """What names the nodes of the function that `module` offers, unless its op's name is right."""
    if name == "convert_to_tensor":
        return _keeping_its_name
    namespace = module.replace(".compat.v1", "").removeprefix("thinflow.api").split(".")[1:2]
    is_own = namespace and namespace[0] not in _TOP_LEVEL and namespace[0][0] != "_"
    paths = _RESULTS.get(f"{namespace[0]}.{name}" if is_own else name)
    return functools.partial(_in_scope, paths.split()) if paths else None


def _keeping_its_name(
    function: Callable[..., object], arguments: Arguments, keywords: Keywords
) -> object:
    result = function(*arguments, **keywords)
    context.graph.conversions.clear()
    return result


@functools.cache
def _name_parameter(function: Callable[..., object]) -> tuple[str, int]:
    names = list(inspect.signature(function).parameters)
    label = "scope" if "scope" in names else "name"
    return label, names.index(label) if label in names else len(names)


def _in_scope(
    paths: list[str], function: Callable[..., object], arguments: Arguments, keywords: Keywords
) -> object:
    graph, (label, place) = context.graph, _name_parameter(function)
    given = arguments[place] if place < len(arguments) else keywords.get(label)
    start, default = len(graph.nodes), paths[0].partition("/")[0]
    with name_scope(given if given and isinstance(given, str) else default) as scope:
        result = function(*arguments, **keywords)
    made = set(graph.nodes[start:])
    graph.conversions.clear()
    for tensor, path in zip(nest.flatten(result), paths, strict=False):
        if isinstance(tensor, SymbolicTensor) and tensor.op in made:
            made.remove(tensor.op)
            name = scope[:-1] + path[len(default) :]
            graph.rename(tensor.op, name, exactly=graph._by_name.get(name) in (None, *made))
    return result
