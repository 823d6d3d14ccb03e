"""The gradient of `If` and `Case`: the same choice among the gradients of the branches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.autodiff.backward import backpropagate, steps_of
from thinflow.autodiff.backward_graph import BackwardGraph, supplier
from thinflow.autodiff.copies import (
    GraphCopy,
    extend_node,
    is_stateful,
    node_is_stateful,
    types_of,
    written_parameters,
)
from thinflow.autodiff.loop_bodies import BackwardBody
from thinflow.autodiff.stacks import empty_list
from thinflow.autodiff.values import (
    as_slices,
    carries_gradient,
    dense,
    gradient_type,
    slices_like,
    zeros_like,
)
from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dispatch import apply
from thinflow.core.graph import OPS
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.opdef import Attrs
from thinflow.core.registry import raw
from thinflow.core.tensor import SymbolicTensor, Tensor


class _BackwardBranch(BackwardGraph):
    def __init__(self, forward: GraphCopy, siblings: Sequence[GraphCopy]) -> None:
        everything = range(len(forward.parameters))
        super().__init__(forward, everything, set(everything) - written_parameters(forward))
        self._siblings = siblings

    def recomputes(self, tensor: SymbolicTensor) -> bool:
        # The other branches can give a stand-in of the same shape only if that shape is static,
        # and a branch compiles only if all its results agree in shape.
        node = tensor.op
        if node_is_stateful(node) or node.attrs.custom_gradient is not None:
            return False
        return not (tensor.dtype.is_numpy_compatible and tensor.shape.is_fully_defined())

    def fetch(self, tensor: SymbolicTensor) -> SymbolicTensor:
        value = super().fetch(tensor)
        for sibling in self._siblings:
            if len(sibling.outputs) < len(self.forward.outputs):
                with building(sibling):
                    sibling.outputs.append(stand_in(tensor))
        return value


def stand_in(tensor: Tensor) -> Any:
    """What the branches that do not compute `tensor` return in its place."""
    if tensor.dtype is dtypes.variant:
        handle = tensor.handle_data
        return empty_list(handle.shape, handle.dtype) if handle else empty_list(None, dtypes.int32)
    if tensor.dtype is dtypes.resource:
        return raw.DummyMemoryCache()  # It is a handle to nothing.
    sizes = [size or 0 for size in tensor.shape] if tensor.shape.rank else []
    zero = b"" if tensor.dtype is dtypes.string else np.zeros((), tensor.dtype.numpy)
    return raw.Fill(np.array(sizes, np.int32), convert_to_tensor(zero))


def branch_gradient(application: Any, upstreams: Sequence[Any]) -> list[Any]:
    """Rewrites the node to return what cannot be recomputed, and adds the backward choice."""
    node = application.outputs[0].op
    kind = node.type.removeprefix("Stateless")
    selector, *arguments = application.inputs
    forwards = [GraphCopy(branch) for branch in _branches(kind, node.attrs)]
    for forward in forwards:
        forward.refine(types_of(node.inputs[1:]))
    given = [index for index, upstream in enumerate(upstreams) if upstream is not None]
    wanted = [
        index
        for index, argument in enumerate(arguments)
        if application.wanted[index + 1] and carries_gradient(argument)
    ]
    backwards = [_BackwardBranch(forward, forwards) for forward in forwards]
    found = []
    for backward in backwards:
        forward = backward.forward
        with building(backward):
            targets = [forward.outputs[index] for index in given]
            seeds = [(target, backward.add_upstream(target)) for target in targets]
            sources = [forward.parameters[index] for index in wanted]
            gradients = backpropagate(steps_of(forward.nodes), seeds, sources)
        found.append(dict(zip(wanted, gradients, strict=True)))
    connected = [index for index in wanted if any(each[index] is not None for each in found)]
    if not connected:
        return [None] * len(application.inputs)
    sparse = [
        _add_results(backwards, index, [each[index] for each in found]) for index in connected
    ]

    count = len(node.outputs)
    attrs = _branch_attrs(kind, forwards)
    handles = [tensor.handle_data for tensor in forwards[0].outputs]
    extend_node(node, attrs, list(zip(attrs["output_shapes"], handles, strict=True))[count:])

    needs = {need: like for backward in backwards for need, like in backward.needs.items()}
    outer = list({id(t): t for backward in backwards for t in backward.external_captures}.values())
    for backward in backwards:
        backward.seal(needs, outer)
    inputs = [*(upstreams[i] for i in given), *map(supplier(node, arguments), needs), *outer]
    attrs = {**_branch_attrs(kind, backwards), "Tin": [tensor.dtype for tensor in inputs]}
    op = OPS[kind if is_stateful(*backwards) else f"Stateless{kind}"]
    outputs = iter(apply(op, [selector, *inputs], attrs))
    results = {
        index: IndexedSlices(*itertools.islice(outputs, 3)) if is_sparse else next(outputs)
        for index, is_sparse in zip(connected, sparse, strict=True)
    }
    return [None, *map(results.get, range(len(arguments)))]


def _add_results(
    backwards: Sequence[BackwardGraph], index: int, found: Sequence[Tensor | IndexedSlices | None]
) -> bool:
    """Makes each branch return its gradient for one argument, and says whether that is sparse.

    A variable's is sparse if any branch's is, so that an optimizer touches only those rows. A loop
    keeps the slices of every iteration, so there no branch may give all the rows.
    """
    slices = [each for each in found if isinstance(each, IndexedSlices)]
    in_loop = any(isinstance(graph, BackwardBody) for graph in backwards[0]._enclosing())
    sparse = bool(slices) and backwards[0].forward.parameters[index].dtype is dtypes.resource
    if sparse and in_loop:
        sparse = len(slices) == sum(each is not None for each in found)
        sparse &= gradient_type(backwards[0].forward.parameters[index])[1].is_fully_defined()
    gradients = []
    for backward, gradient in zip(backwards, found, strict=True):
        with building(backward):
            if gradient is None:
                source = backward.forward.parameters[index]
                gradient = (
                    _no_slices(source, slices[0]) if sparse and in_loop else zeros_like(source)
                )
            gradients.append(as_slices(gradient) if sparse else dense(gradient))
    for backward, gradient in zip(backwards, gradients, strict=True):
        with building(backward):
            parts: list[Any] = [gradient]
            if sparse:
                alike = slices_like(gradient, gradients)
                parts = [alike.values, alike.indices, alike.dense_shape]
            backward.outputs += map(backward.capture, parts)
    return sparse


def _no_slices(handle: Tensor, peer: IndexedSlices) -> IndexedSlices:
    """Slices that add nothing. Branches compile whole if they have as many as each other."""
    dtype, shape = gradient_type(handle)
    count = (peer.indices.shape.num_elements() or 0) if shape[0] else 0
    values = raw.Fill([count, *shape[1:]], np.zeros((), dtype.numpy))
    return IndexedSlices(values, raw.Fill([count], 0), convert_to_tensor(list(shape)))


def _branches(kind: str, attrs: Attrs) -> Sequence[Any]:
    return (attrs["then_branch"], attrs["else_branch"]) if kind == "If" else attrs["branches"]


def _branch_attrs(kind: str, branches: Sequence[Any]) -> dict[str, Any]:
    shapes = [
        functools.reduce(lambda a, b: a.most_specific_compatible_shape(b), [t.shape for t in same])
        for same in zip(*[branch.outputs for branch in branches], strict=True)
    ]
    attrs = {"Tout": [tensor.dtype for tensor in branches[0].outputs], "output_shapes": shapes}
    if kind == "If":
        return {**attrs, "then_branch": branches[0], "else_branch": branches[1]}
    return {**attrs, "branches": branches}
