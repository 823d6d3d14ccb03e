"""Jacobians, as one backward pass vectorised over unit upstreams; and so the whole tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.autodiff import structures
from thinflow.autodiff.backward import Step, backpropagate
from thinflow.autodiff.batching import dims, shape_of
from thinflow.autodiff.tape import BaseTape
from thinflow.autodiff.values import (
    UnconnectedGradients,
    dense,
    is_variable,
    wants_zeros,
    zeros_like,
)
from thinflow.autodiff.vectorize import map_in_a_loop, vectorize
from thinflow.core import dtypes
from thinflow.core.context import building, context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import FuncGraph
from thinflow.core.registry import raw
from thinflow.core.shapes import SCALAR, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import ShapeLike, TensorLike


class GradientTape(BaseTape):
    """Records ops in its `with` block, so that their results can be differentiated.

    Trainable variables are watched by themselves, and other tensors through `watch`. It gives one
    gradient or Jacobian, or any number if it is `persistent`.
    """

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The derivative of each element of `target`, of shape `target.shape + source.shape`."""
        zeros = wants_zeros(unconnected_gradients)
        at_once = _rows_at_once(parallel_iterations, experimental_use_pfor)
        flat = structures.leaves(sources)
        tensors = [structures.source_tensor(source) for source in flat]
        target = self._target_tensor(target)
        found = jacobians(self._take_steps(), target, tensors, zeros, at_once)
        return structures.packed_like(sources, flat, found)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of `target[i]` for `source[i]`, for examples that are independent."""
        wants_zeros(unconnected_gradients)
        at_once = _rows_at_once(parallel_iterations, experimental_use_pfor)
        target = self._target_tensor(target)
        shapes = target.shape, TensorShape(source.shape)
        if any(shape.rank in (0, 1) for shape in shapes) or not shapes[0][:1].is_compatible_with(
            shapes[1][:1]
        ):
            raise ValueError(
                "batch_jacobian needs a target and a source of rank 2 or more with the same first "
                f"dimension, but their shapes are {shapes[0]} and {shapes[1]}."
            )
        example = shape_of(target)[1:]
        count = _size(target.shape[1:], example)

        def upstream(index: TensorLike) -> Any:
            return raw.BroadcastTo(_unit(index, count, example, target), shape_of(target))

        tensor = structures.source_tensor(source)
        # As in TensorFlow, an unconnected source gets zeros whatever was asked for.
        [rows] = _rows(self._take_steps(), target, [tensor], upstream, count, True, at_once)
        batch, rest = shape_of(rows)[1], shape_of(rows)[2:]
        rows = raw.Reshape(rows, [count, batch, _size(shapes[1][1:], rest)])
        result = raw.Reshape(
            raw.Transpose(rows, [1, 0, 2]), raw.ConcatV2([shape_of(target), rest], 0)
        )
        if shapes[0].rank and shapes[1].rank:
            result.set_shape(shapes[0] + shapes[1][1:])
        return result

    def _target_tensor(self, target: Any) -> Any:
        if is_variable(target) and self._tape is not None:
            with self._ensure_recording():
                return convert_to_tensor(target)
        return convert_to_tensor(target)


def _rows_at_once(parallel_iterations: int | None, use_pfor: bool) -> int | None:
    if parallel_iterations is not None and parallel_iterations < 1:
        raise ValueError(f"parallel_iterations must be positive, but is {parallel_iterations}.")
    return parallel_iterations if use_pfor else 1


def jacobians(
    steps: list[Step],
    target: Tensor,
    sources: Sequence[Tensor],
    zeros: bool,
    at_once: int | None = None,
) -> list[Any]:
    """For each source the Jacobian of `target`, or `None` if unconnected and not `zeros`."""
    shape = shape_of(target)
    count = _size(target.shape, shape)
    results = _rows(
        steps, target, sources, lambda i: _unit(i, count, shape, target), count, zeros, at_once
    )
    for index, rows in enumerate(results):
        if rows is not None:
            results[index] = raw.Reshape(rows, raw.ConcatV2([shape, shape_of(rows)[1:]], 0))
            results[index].set_shape(target.shape + rows.shape[1:])
    return results


def _size(static: TensorShape, sizes: Any) -> Any:
    return math.prod(static) if static.is_fully_defined() else raw.Prod(sizes, 0)


def _unit(index: TensorLike, count: TensorLike, shape: ShapeLike, like: Tensor) -> Any:
    """A tensor of `shape` whose element number `index` is one."""
    chosen = raw.Equal(raw.Range(0, count, 1), index)
    return raw.Reshape(raw.Cast(chosen, DstT=like.dtype), shape)


def _rows(
    steps: list[Step],
    target: Tensor,
    sources: Sequence[Tensor],
    upstream: Callable[[Any], Any],
    count: Any,
    zeros: bool,
    at_once: int | None,
) -> list[Any]:
    """For each source, its gradients for `upstream(0)` to `upstream(count - 1)`, stacked."""

    def row(index: TensorLike) -> list[Any]:
        seed = upstream(index)
        seed.set_shape(target.shape)
        found = backpropagate(list(steps), [(target, seed)], sources)
        return [
            zeros_like(source) if gradient is None and zeros else dense(gradient)
            for source, gradient in zip(sources, found, strict=True)
        ]

    eager = context.graph is None
    if eager and at_once == 1 and count:
        # Nothing is traced, so custom gradients may use Python on their values.
        rows = zip(*[row(convert_to_tensor(index)) for index in range(count)], strict=True)
        return [None if parts[0] is None else raw.Pack(parts) for parts in rows]
    graph = FuncGraph("jacobian")
    graph.parameters = [graph.placeholder(dtypes.int32, SCALAR, "row")]
    with building(graph):
        gradients = row(graph.parameters[0])
        graph.outputs = [graph.capture(each) for each in gradients if each is not None]
    indices = raw.Range(0, count, 1)
    if at_once is None or (eager and count <= at_once):
        stacked = vectorize(graph, [indices], dims(indices)[0])
    elif eager:
        chunks = [indices[start : start + at_once] for start in range(0, count, at_once)]
        pieces = zip(*[vectorize(graph, [chunk], len(chunk)) for chunk in chunks], strict=True)
        stacked = [raw.ConcatV2(parts, 0) for parts in pieces]
    else:
        stacked = map_in_a_loop(graph, [indices], dims(indices)[0])
    remaining = iter(stacked)
    return [None if gradient is None else next(remaining) for gradient in gradients]
