"""Adds loops and gradients to a `TF_Graph`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.autodiff.graphs import gradients
from thinflow.capi import attributes, functions
from thinflow.capi import native_side as c
from thinflow.capi.conversions import as_output, output_at
from thinflow.capi.graphs import CGraph
from thinflow.capi.native_side import ffi
from thinflow.capi.nodes import Description
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.errors import InvalidArgumentError, NotFoundError
from thinflow.core.tensor import SymbolicTensor


def add_placeholder(graph: CGraph, name: str, dtype: Any, dims: Any = None) -> SymbolicTensor:
    description = Description(graph, "Placeholder", name)
    attributes.put("type", description, "dtype", dtype)
    attributes.put("shape", description, "shape", dims)
    return description.finish().outputs[0]


class _Loop:
    """Owns what a `TF_WhileParams` points to."""

    def __init__(self, graph: CGraph, initial: list[SymbolicTensor]) -> None:
        self.graph, self.initial = graph, initial
        self.parts = CGraph(graph.library), CGraph(graph.library)
        self.parameters = [
            [add_placeholder(part, f"input{n}", x.dtype.base_dtype) for n, x in enumerate(initial)]
            for part in self.parts
        ]
        for parameters in self.parameters:
            for parameter, tensor in zip(parameters, initial, strict=True):
                parameter._handle_data = tensor.handle_data
        self.arrays = [ffi.new("TF_Output[]", list(map(as_output, x))) for x in self.parameters]
        self.results = ffi.new("TF_Output[]", len(initial))


_open_loops: dict[int, _Loop] = {}
"""By the handle of the condition's graph."""


def begin_loop(graph: CGraph, initial: list[SymbolicTensor]) -> Any:
    if not initial:
        raise InvalidArgumentError.of("TF_NewWhile needs at least one input.")
    graph.own(*initial)
    loop = _Loop(graph, initial)
    (condition, body), arrays = map(id, loop.parts), loop.arrays
    _open_loops[condition] = loop
    return len(initial), condition, arrays[0], (0, 0), body, arrays[1], loop.results, ffi.NULL


def abort_loop(params: Any) -> None:
    _open_loops.pop(params.cond_graph, None)


def finish_loop(params: Any, outputs: Any) -> None:
    if params.cond_graph not in _open_loops:
        raise InvalidArgumentError.of("The TF_WhileParams have to come from TF_NewWhile.")
    loop = _open_loops.pop(params.cond_graph)
    if not (params.name and params.cond_output.oper and all(each.oper for each in loop.results)):
        raise InvalidArgumentError.of("A loop needs its name, cond_output and all body_outputs.")
    goes_on, results = output_at(params.cond_output), list(map(output_at, loop.results))
    if goes_on.dtype is not dtypes.bool:
        raise InvalidArgumentError.of(f"cond_output has to be a bool, but is {goes_on!r}.")
    for before, after in zip(loop.initial, results, strict=True):
        if before.dtype.base_dtype is not after.dtype.base_dtype:
            raise InvalidArgumentError.of(f"The loop's body turns {before!r} into {after!r}.")
    name = loop.graph.unique_name(c.text_of(params.name), mark_as_used=False)
    description = Description(loop.graph, "While", name)
    description.add_inputs(loop.initial)
    parts = zip(("cond", "body"), loop.parts, loop.parameters, ([goes_on], results), strict=True)
    for role, graph, inputs, ends in parts:
        function = functions.from_graph_with_controls(
            graph, f"while_{role}", True, None, inputs, ends
        )
        function.add_to(loop.graph.library)
        attributes.put("func", description, role, function.name.encode())
    for index, tensor in enumerate(description.finish().outputs):
        outputs[index] = as_output(tensor)


def add_gradients(graph: CGraph, *tensors: Any) -> list[Any]:
    return add_named_gradients(graph, None, *tensors)


def add_named_gradients(
    graph: CGraph, prefix: str | None, ys: Sequence[Any], xs: Sequence[Any], seeds: Any
) -> list[Any]:
    graph.own(*ys, *xs, *(seeds or ()))
    with graph.growing():
        if prefix and any(f"{node.name}/".startswith(f"{prefix}/") for node in graph.nodes):
            raise InvalidArgumentError.of(f"The prefix {prefix!r} is taken by a node of the graph.")
        for node in graph.nodes:  # So that the default prefix avoids them.
            graph._name_counts.setdefault(node.name.partition("/")[0].lower(), 1)
        count = len(graph.nodes)
        try:
            found = gradients(list(ys), list(xs), seeds, prefix or "gradients")
        except LookupError as error:
            raise NotFoundError.of(str(error)) from None
        for x, gradient in zip(xs, found, strict=True):
            if gradient is None:
                raise InvalidArgumentError.of(f"None of the outputs depends on {x.name}.")
        dense = list(map(convert_to_tensor, found))
        for node in graph.nodes[count:]:
            graph.definition(node)
        return dense
