"""Graphs, names and static values, as libraries reach them below the public API."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow import api as tf
from thinflow.core import graph as graphs
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.convert import convert_as_registered
from thinflow.core.graph import Graph, Operation
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, TensorLike
from thinflow.core.upward import upward
from thinflow.tracing.building import TracedGraph

ENABLE_CONTROL_FLOW_V2 = True
_numbers = itertools.count(1)


class _AnyFunctionGraph(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, graphs.FuncGraph)


class FuncGraph(TracedGraph, metaclass=_AnyFunctionGraph):
    """A function's graph, into which ops go inside `as_default()`."""

    autograph = None  # type: ignore[assignment]

    def __init__(
        self,
        name: str,
        collections: Mapping[str, list[object]] | None = None,
        capture_by_value: bool | None = None,
        structured_input_signature: object = None,
        structured_outputs: object = None,
    ) -> None:
        if capture_by_value:
            raise NotImplementedError("FuncGraph does not support capture_by_value.")
        super().__init__(name)
        self.collections.update(collections or {})
        self.structured_input_signature = structured_input_signature
        self.structured_outputs = structured_outputs


@functools.cache
def _eager_keras_graph() -> FuncGraph:
    return FuncGraph("keras_graph")


def keras_graph() -> Graph:
    """The graph being built, or when eager the one that Keras keeps its symbols in."""
    return context.graph or _eager_keras_graph()


def uid() -> int:
    """A number that is new in this process."""
    return next(_numbers)


class NullContextmanager(contextlib.nullcontext[None]):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


def name_scope(
    name: str | None,
    default_name: str | None = None,
    values: object = None,
    skip_on_eager: bool = True,
) -> contextlib.AbstractContextManager[Any]:
    """`tf.compat.v1.name_scope`, but by default nothing when eager."""
    if skip_on_eager and context.graph is None:
        return contextlib.nullcontext()
    return tf.compat.v1.name_scope(name, default_name, values)


def name_from_scope_name(name: str) -> str:
    return name.removesuffix("/")


def get_name_scope() -> str:
    """The open name scopes, joined by slashes."""
    return tf.get_current_name_scope()


def convert_to_tensor_or_composite(
    value: TensorLike | CompositeTensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor | CompositeTensor:
    if not isinstance(value, CompositeTensor) and not hasattr(type(value), "__tf_tensor__"):
        value = convert_as_registered(value, tf.as_dtype(dtype) if dtype else None, name)  # type: ignore[assignment]
    if not isinstance(value, CompositeTensor):
        return tf.convert_to_tensor(value, dtype, name=name)
    own = getattr(value, "dtype", None)
    if dtype and not tf.as_dtype(dtype).is_compatible_with(own):
        raise ValueError(f"Tensor conversion requested dtype {dtype!r} for a value of {own!r}.")
    return value


def constant_value_as_shape(tensor: Tensor) -> TensorShape:
    """The shape that a vector of sizes stands for, as far as its items are known."""
    tensor = tf.convert_to_tensor(tensor)
    if tensor.shape.rank == 0:
        if tf.get_static_value(tensor) != -1:
            raise ValueError(f"A scalar stands for a shape only if it is -1, but it is {tensor}.")
        return TensorShape(None)
    length = tensor.shape.with_rank(1)[0]
    sizes = tf.get_static_value(tensor, partial=True)
    if sizes is None:
        return TensorShape(None if length is None else [None] * length)
    return TensorShape([None if size is None or size < 0 else int(size) for size in sizes])


def try_evaluate_constant(tensor: Tensor) -> np.ndarray | None:
    """The value, if it follows from constants."""
    return tf.get_static_value(tensor)


def get_enclosing_xla_context() -> None:
    """There is none: a compiled function may hold any op, whatever `jit_compile` says."""


def GraphOrParentsInXlaContext(graph: Graph) -> bool:
    """False, for the same reason."""
    return False


def execute_fn_for_device(
    device_branch_fns: Mapping[str, Callable[[], object]],
    default_fn: Callable[[], object],
    name: str = "execute_fn",
) -> object:
    """Calls the function for the CPU. The others use kernels that only TensorFlow has."""
    with tf.name_scope(name):
        return {kind.upper(): fn for kind, fn in device_branch_fns.items()}.get("CPU", default_fn)()


def create_c_op(
    graph: Graph, node_def: Any, inputs: Sequence[object], control_inputs: Sequence[Operation]
) -> Operation:
    """Adds the node that a `NodeDef` describes, under its very name."""
    tensors, name = tf.nest.flatten(inputs), f"{node_def.name}/"
    with graph.as_default(), tf.control_dependencies(control_inputs):
        return upward.serializer.add_described_node(node_def.op, tensors, node_def.attr, name)


def record_gradient(op_name: str, inputs: object, attrs: object, outputs: object) -> None:
    """Nothing is left to do, since the tapes see every op when it is applied."""
