"""`tf.vectorized_map`: traces a function of one example, and applies its ops to the batch."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from thinflow.autodiff.batching import shape_of
from thinflow.autodiff.vectorize import vectorize
from thinflow.core import nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.tracing.autograph.conversion import converted
from thinflow.tracing.building import as_result, inside, nested_graph


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """`fn` on each slice of `elems` along axis 0, stacked. A slice of size 1 there is broadcast.

    An op that cannot take a whole batch runs in a loop, with a warning if `warn`, or is an error
    without `fallback_to_while_loop`.
    """

    def on_loop(node: Operation) -> None:
        if not fallback_to_while_loop:
            raise ValueError(
                f"vectorized_map cannot vectorise {node.describe()}. Pass "
                "fallback_to_while_loop=True to run it in a loop."
            )
        if warn:
            logging.getLogger("tensorflow").warning("Using a while_loop for %s.", node.describe())

    leaves = nest.flatten(elems)
    if any(isinstance(leaf, CompositeTensor) for leaf in leaves):
        raise ValueError("vectorized_map takes dense tensors. Use tf.map_fn for composite ones.")
    tensors = [convert_to_tensor(leaf) for leaf in leaves]
    size = _batch_size(tensors)
    tensors = [_broadcast(tensor, size) for tensor in tensors]
    graph = nested_graph("vectorized")
    graph.parameters = [graph.placeholder(t.dtype, t.shape[1:], "example") for t in tensors]
    # TensorFlow traces `fn` as a tf.function when it is called eagerly.
    graph.autograph = graph.autograph or context.graph is None
    fn = converted(fn) if graph.autograph else fn
    with inside(graph):
        results = nest.map_structure(as_result, fn(nest.pack_sequence_as(elems, graph.parameters)))
        flat = [leaf if leaf is None else convert_to_tensor(leaf) for leaf in nest.flatten(results)]
        graph.outputs = [graph.capture(leaf) for leaf in flat if leaf is not None]
    stacked = iter(vectorize(graph, tensors, size, on_loop))
    return nest.pack_sequence_as(
        results, [leaf if leaf is None else next(stacked) for leaf in flat]
    )


def _batch_size(tensors: list[Tensor]) -> Any:
    if not tensors or any(tensor.shape.rank == 0 for tensor in tensors):
        raise ValueError("vectorized_map needs elems that have a first axis to map over.")
    static = {tensor.shape[0] for tensor in tensors}
    others = static - {1, None}
    if len(others) > 1:
        raise ValueError(f"The elems of vectorized_map differ in length: {sorted(others)}.")
    if others or None not in static:
        return others.pop() if others else 1
    sizes = [shape_of(tensor)[0] for tensor in tensors if tensor.shape[0] is None]
    return raw.Max(raw.Pack(sizes), 0) if sizes[1:] else sizes[0]


def _broadcast(tensor: Tensor, size: TensorLike) -> Any:
    if isinstance(size, int) and tensor.shape[0] == size:
        return tensor
    result = raw.BroadcastTo(tensor, raw.ConcatV2([[size], shape_of(tensor)[1:]], 0))
    result.set_shape([None] + tensor.shape[1:])
    return result
