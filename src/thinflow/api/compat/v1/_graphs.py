"""The default graph, the switches between the two TensorFlows, placeholders and collections."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.core import dtypes, scopes
from thinflow.core.context import context, init_scope
from thinflow.core.graph import PACKAGE_FOLDER, GlobalGraph, Graph
from thinflow.core.registry import raw
from thinflow.core.shapes import Dimension, TensorShape, as_shape


class GraphKeys:
    """The names of the usual collections."""

    GLOBAL_VARIABLES = VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    ACTIVATIONS = "activations"
    ASSET_FILEPATHS = "asset_filepaths"
    BIASES = "biases"
    GLOBAL_STEP = "global_step"
    INIT_OP = "init_op"
    LOSSES = "losses"
    QUEUE_RUNNERS = "queue_runners"
    REGULARIZATION_LOSSES = "regularization_losses"
    SAVERS = "savers"
    SUMMARIES = "summaries"
    TABLE_INITIALIZERS = "table_initializer"
    TRAIN_OP = "train_op"
    UPDATE_OPS = "update_ops"
    WEIGHTS = "weights"


class _Mode:
    resource_variables = True
    control_flow_v2 = True


def get_default_graph() -> Graph:
    """The graph being built, or else the global one."""
    return context.graph or GlobalGraph.current


def reset_default_graph() -> None:
    """Replaces the global graph with an empty one."""
    if context.graph not in (None, GlobalGraph.current):
        raise AssertionError("reset_default_graph cannot be called inside another graph's scope.")
    GlobalGraph.current = Graph()
    if context.graph is not None:
        context.set(GlobalGraph.current, context.recorders)


def disable_eager_execution() -> None:
    """From now on, this thread's ops are added to the global graph."""
    if context.graph is None:
        context.set(GlobalGraph.current, context.recorders)


def enable_eager_execution() -> None:
    """Undoes `disable_eager_execution`, if no op has been added since."""
    if context.graph is GlobalGraph.current:
        if context.graph.nodes:
            raise ValueError("enable_eager_execution must be called at program startup.")
        context.set(None, context.recorders)


def executing_eagerly_outside_functions() -> bool:
    """Whether ops would run at once, but for the functions being traced."""
    with init_scope():
        return context.graph is None


def _switch(name: str, value: bool, summary: str) -> Callable[[], None]:
    def switch() -> None:
        setattr(_Mode, name, value)

    switch.__doc__ = summary
    return switch


_SAME_OPS = "Sets what `control_flow_v2_enabled` says. The ops are always `If` and `While`."
enable_control_flow_v2 = _switch("control_flow_v2", True, _SAME_OPS)
disable_control_flow_v2 = _switch("control_flow_v2", False, _SAME_OPS)
enable_resource_variables = _switch("resource_variables", True, "New variables are resources.")
disable_resource_variables = _switch("resource_variables", False, "New ones are references.")


def resource_variables_enabled() -> bool:
    """Whether a new variable of a graph is a resource, rather than a reference."""
    return _Mode.resource_variables


def control_flow_v2_enabled() -> bool:
    """Whether the program has left the control flow of TensorFlow 2 on."""
    return _Mode.control_flow_v2


_index, _iterate = TensorShape.__getitem__, TensorShape.__iter__


def _for_user() -> bool:
    """Our own code goes on seeing plain sizes."""
    return not sys._getframe(2).f_code.co_filename.startswith(PACKAGE_FOLDER)


def _index_dimensions(shape: TensorShape, key: Any) -> Any:
    found = _index(shape, key)
    return Dimension(found) if not isinstance(key, slice) and _for_user() else found


def _iterate_dimensions(shape: TensorShape) -> Iterator[Any]:
    return map(Dimension, _iterate(shape)) if _for_user() else _iterate(shape)


def disable_v2_tensorshape() -> None:
    """The items of a shape are `Dimension`s, with a `value`."""
    TensorShape.__getitem__, TensorShape.__iter__ = _index_dimensions, _iterate_dimensions  # type: ignore[method-assign]


def enable_v2_tensorshape() -> None:
    """The items of a shape are integers or `None`."""
    TensorShape.__getitem__, TensorShape.__iter__ = _index, _iterate  # type: ignore[method-assign]


def disable_v2_behavior() -> None:
    """Graphs, reference variables and `Dimension`s, as in TensorFlow 1."""
    disable_eager_execution()
    disable_resource_variables()
    disable_v2_tensorshape()
    disable_control_flow_v2()


def enable_v2_behavior() -> None:
    """Undoes `disable_v2_behavior`."""
    enable_eager_execution()
    enable_resource_variables()
    enable_v2_tensorshape()
    enable_control_flow_v2()


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A tensor whose value a session is fed."""
    if context.graph is None:
        raise RuntimeError("tf.placeholder() is not compatible with eager execution.")
    return raw.Placeholder(dtype=dtype, shape=as_shape(shape), name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Any:
    """A tensor that is `input` unless it is fed."""
    return raw.PlaceholderWithDefault(input, shape=as_shape(shape), name=name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A sparse tensor whose value a session is fed."""
    from thinflow.composite.sparse import SparseTensor

    known = as_shape(shape)

    def part(label: str) -> str | None:
        return name and f"{name}/{label}"

    if known.is_fully_defined():
        sizes = raw.Cast(known.as_list(), DstT=dtypes.int64)
        sizes = placeholder_with_default(sizes, [known.rank], part("shape"))
    else:
        sizes = placeholder(dtypes.int64, [known.rank], part("shape"))
    values = placeholder(dtype, [None], part("values"))
    made = SparseTensor(
        placeholder(dtypes.int64, [None, known.rank], part("indices")), values, sizes
    )
    made.set_shape(known)
    return made


class name_scope(scopes.name_scope):
    """Prefixes the names of new ops with `name`, or else with `default_name`."""

    def __init__(
        self, name: str | None, default_name: str | None = None, values: Any = None
    ) -> None:
        super().__init__((default_name or "") if name is None else name)


def colocate_with(op: Any, ignore_existing: bool = False) -> Any:
    """A scope whose ops are on the device of `op`."""
    return scopes.device(getattr(op, "device", None) or None)


def add_to_collection(name: Any, value: Any) -> None:
    """Appends to a collection of the default graph."""
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    """Appends to several collections of the default graph."""
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """A copy of a collection of the default graph."""
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """The list that holds a collection of the default graph."""
    return get_default_graph().get_collection_ref(key)
