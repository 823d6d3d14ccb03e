"""The default graph, the switches between the two TensorFlows, placeholders and collections."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from thinflow.core import dtypes, scopes
from thinflow.core.context import context, init_scope
from thinflow.core.graph import PACKAGE_FOLDER, GlobalGraph, Graph
from thinflow.core.registry import raw
from thinflow.core.shapes import Dimension, TensorShape, as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike

if TYPE_CHECKING:
    from thinflow.composite.sparse import SparseTensor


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
    CONCATENATED_VARIABLES = "concatenated_variables"
    COND_CONTEXT = "cond_context"
    EVAL_STEP = "eval_step"
    LOCAL_INIT_OP = "local_init_op"
    LOCAL_RESOURCES = "local_resources"
    READY_FOR_LOCAL_INIT_OP = "ready_for_local_init_op"
    READY_OP = "ready_op"
    RESOURCES = "resources"
    SAVEABLE_OBJECTS = "saveable_objects"
    SUMMARY_OP = "summary_op"
    TRAINABLE_RESOURCE_VARIABLES = "trainable_resource_variables"
    WHILE_CONTEXT = "while_context"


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


def enable_eager_execution(
    config: Any = None, device_policy: int | None = None, execution_mode: int | None = None
) -> None:
    """Undoes `disable_eager_execution`, if no op has been added since."""
    if device_policy is not None or execution_mode:
        raise NotImplementedError(
            "enable_eager_execution takes neither device_policy nor execution_mode. Use "
            "tf.config.experimental.set_device_policy and set_synchronous_execution."
        )
    apply_config(config)
    if context.graph is GlobalGraph.current:
        if context.graph.nodes:
            raise ValueError("enable_eager_execution must be called at program startup.")
        context.set(None, context.recorders)


def apply_config(config: Any) -> None:
    """Applies a `ConfigProto`'s number of threads. The rest tunes TensorFlow's own executor."""
    if config is None:
        return
    from thinflow.api.config import threading
    from thinflow.formats import protos

    if not isinstance(config, protos.ConfigProto):
        raise TypeError(f"config must be a ConfigProto, not a {type(config).__name__}.")
    if config.intra_op_parallelism_threads > 0:
        # As in TensorFlow, the first pool serves the whole process.
        with contextlib.suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(config.intra_op_parallelism_threads)


def require_graph(what: str) -> None:
    """Raises if ops would run at once, for a feature that needs a session."""
    if context.graph is None:
        raise RuntimeError(f"{what} is not supported when eager execution is enabled.")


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


def disable_tensor_equality() -> None:
    """`==` compares tensors and variables by identity, and they can be keys."""
    Tensor._USE_EQUALITY = False


def enable_tensor_equality() -> None:
    """`==` compares the elements of tensors, except in the graphs of sessions."""
    Tensor._USE_EQUALITY = True


def disable_v2_behavior() -> None:
    """Graphs, reference variables and `Dimension`s, as in TensorFlow 1."""
    disable_eager_execution()
    disable_resource_variables()
    disable_v2_tensorshape()
    disable_tensor_equality()
    disable_control_flow_v2()


def enable_v2_behavior() -> None:
    """Undoes `disable_v2_behavior`."""
    enable_eager_execution()
    enable_resource_variables()
    enable_v2_tensorshape()
    enable_tensor_equality()
    enable_control_flow_v2()


def placeholder(dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """A tensor whose value a session is fed."""
    if context.graph is None:
        raise RuntimeError("tf.placeholder() is not compatible with eager execution.")
    return raw.Placeholder(dtype=dtype, shape=as_shape(shape), name=name)


def placeholder_with_default(
    input: TensorLike, shape: ShapeLike, name: str | None = None
) -> Tensor:
    """A tensor that is `input` unless it is fed."""
    return raw.PlaceholderWithDefault(input, shape=as_shape(shape), name=name)


def sparse_placeholder(
    dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None
) -> SparseTensor:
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


def colocate_with(op: object, ignore_existing: bool = False) -> scopes.device:
    """A scope whose ops are on the device of `op`."""
    return scopes.device(getattr(op, "device", None) or None)


def add_to_collection(name: Hashable, value: object) -> None:
    """Appends to a collection of the default graph."""
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: str | Iterable[Hashable], value: object) -> None:
    """Appends to several collections of the default graph."""
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Hashable, scope: str | None = None) -> list[Any]:
    """A copy of a collection of the default graph."""
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Hashable) -> list[Any]:
    """The list that holds a collection of the default graph."""
    return get_default_graph().get_collection_ref(key)
