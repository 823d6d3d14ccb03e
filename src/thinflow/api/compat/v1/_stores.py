"""The store in which `get_variable` makes variables and finds them again by their full names."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import thinflow.api as tf
from thinflow.api.compat.v1 import _partitions, initializers
from thinflow.api.compat.v1._graphs import GraphKeys, get_default_graph
from thinflow.api.compat.v1._partitions import PartitionedVariable, Partitioner, SaveSliceInfo
from thinflow.api.compat.v1._variables import Variable as make_variable
from thinflow.core import dtypes
from thinflow.core.context import context, init_scope
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.graph import GlobalGraph
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.tensor import Operand, Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike
from thinflow.core.variable import Variable, VariableAggregation, VariableSynchronization

# Not text, so that it is not taken for one of the user's collections.
_STORE_KEY = ("variable_store",)


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _ReuseMode.AUTO_REUSE
Reuse = bool | _ReuseMode | None
Initializer = Callable[..., "TensorLike"]
Regularizer = Callable[[Variable], Tensor | None]
Getter = Callable[..., Variable]


def shared_collection(key: tuple[str]) -> list[Any]:
    """A private collection, which traced functions share with the graph that they are in."""
    graph = context.graph
    while graph is not None and not graph.runs_on_demand:
        graph = graph.parent
    return (graph or GlobalGraph.current).collections.setdefault(key, [])


@dataclasses.dataclass(frozen=True)
class _Request:
    """The arguments of `get_variable`, under the names by which custom getters receive them."""

    name: str
    shape: ShapeLike = None
    dtype: DTypeLike = dtypes.float32
    initializer: Initializer | TensorLike | None = None
    regularizer: Regularizer | None = None
    reuse: Reuse = None
    trainable: bool | None = None
    collections: Sequence[str] | None = None
    caching_device: object = None
    partitioner: Partitioner | None = None
    validate_shape: bool = True
    use_resource: bool | None = None
    constraint: Callable[[Tensor], Tensor] | None = None
    synchronization: VariableSynchronization = VariableSynchronization.AUTO
    aggregation: VariableAggregation = VariableAggregation.NONE


class VariableStore:
    """Variables by name. Keras 2 puts stores of its own in its place, and reads these fields."""

    def __init__(self, keeps_eager_variables: bool = False) -> None:
        self._vars: dict[str, Variable] = {}
        self._partitioned_vars: dict[str, PartitionedVariable] = {}
        self._store_eager_variables = keeps_eager_variables

    def get_variable(
        self, name: str, custom_getter: Getter | None = None, **arguments: Any
    ) -> Variable:
        """Finds or makes the variable with this full name, through `custom_getter` if given."""
        request = vars(_Request(name, **arguments)).copy()
        request["dtype"] = as_dtype(request["dtype"]).base_dtype
        if request["trainable"] is None:
            request["trainable"] = request["synchronization"] != VariableSynchronization.ON_READ
        if context.graph is None and self._store_eager_variables:
            request["reuse"] = AUTO_REUSE
        if custom_getter is None:
            return self._get(**request)
        if not callable(custom_getter):
            raise ValueError(f"custom_getter must be callable, but it is {custom_getter!r}.")
        # Getters that are older than constraints list every other parameter.
        if not _takes(custom_getter, "constraint", or_any_keyword=True):
            del request["constraint"]
        return custom_getter(getter=self._get, **request)

    def _get(self, *positional: Any, **named: Any) -> Any:
        request = _Request(*positional, **named)
        name, shape = request.name, as_shape(request.shape)
        partitioned = request.partitioner is not None and shape.rank != 0
        found = self._partitioned_vars.get(name, self._vars.get(name))
        if found is not None:
            _check_sharing(request, found, partitioned)
            return found
        if request.reuse is True:
            raise ValueError(
                f"Variable {name} does not exist, or was not created with tf.get_variable(). "
                "Did you mean to set reuse=tf.AUTO_REUSE in its scope?"
            )
        with tf.name_scope(""):
            return self._make_parts(request) if partitioned else self._make(request)

    def _keeps(self) -> bool:
        return context.graph is not None or self._store_eager_variables

    def _make_parts(self, request: _Request) -> PartitionedVariable:
        assert request.partitioner is not None
        shape, dtype, whole = as_shape(request.shape), as_dtype(request.dtype), None
        if request.initializer is not None and not callable(request.initializer):
            whole = tf.convert_to_tensor(request.initializer)
            shape, dtype = shape.merge_with(whole.shape), whole.dtype
        if not shape.is_fully_defined():
            raise ValueError(f"The shape of {request.name} must be fully defined, not {shape}.")
        counts, parts = request.partitioner(shape=shape, dtype=dtype), []
        for number, place in enumerate(_partitions.cut(request.name, shape.as_list(), counts)):
            own: dict[str, Any] = {"name": f"{request.name}/part_{number}"}
            if whole is None:
                own["shape"] = place.var_shape
            else:
                own["shape"] = None
                own["initializer"] = tf.slice(whole, place.var_offset, place.var_shape)
            parts.append(self._make(dataclasses.replace(request, **own), place))
        made = PartitionedVariable(request.name, shape, dtype, parts, counts)
        if self._keeps():
            self._partitioned_vars[request.name] = made
        return made

    def _make(self, request: _Request, place: SaveSliceInfo | None = None) -> Variable:
        first, dtype = _first_value(request, place)
        made = make_variable(
            first,
            request.trainable,
            request.collections,
            request.validate_shape,
            request.caching_device,
            request.name,
            dtype=dtype,
            constraint=request.constraint,
            use_resource=request.use_resource,
            synchronization=request.synchronization,
            aggregation=request.aggregation,
        )
        if place is not None:
            made._save_slice_info = place
        if self._keeps():
            self._vars[request.name] = made
        if request.regularizer is not None:
            _regularize(made, request.name, request.regularizer)
        return made


def _takes(function: Callable[..., object], name: str, or_any_keyword: bool = False) -> bool:
    parameters = inspect.signature(function).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return name in parameters or (or_any_keyword and open_ended)


def _check_sharing(
    request: _Request, found: Variable | PartitionedVariable, partitioned: bool
) -> None:
    name, shape, dtype = request.name, as_shape(request.shape), as_dtype(request.dtype).base_dtype
    if request.reuse is False:
        raise ValueError(
            f"Variable {name} already exists, disallowed. Did you mean to set reuse=True or "
            "reuse=tf.AUTO_REUSE in its scope?"
        )
    if not shape.is_compatible_with(found.shape) or dtype is not found.dtype:
        raise ValueError(
            f"Trying to share variable {name}, which is {found.dtype.name} with shape "
            f"{found.shape}, as {dtype.name} with shape {shape}."
        )
    if partitioned:
        assert request.partitioner is not None
        counts = list(request.partitioner(shape=found.shape, dtype=dtype))
        if counts != getattr(found, "_partitions", None):
            raise ValueError(f"Trying to share variable {name} with other partitions, {counts}.")


def _first_value(
    request: _Request, place: SaveSliceInfo | None
) -> tuple[Initializer | TensorLike, DType | None]:
    """What a new variable starts as, and the dtype that this must have."""
    initializer: Any = request.initializer
    shape, dtype = (
        as_shape(request.shape),
        as_dtype(request.dtype),
    )
    if initializer is not None and not callable(initializer):
        if request.shape is not None:
            raise ValueError("If initializer is a constant, do not specify shape.")
        return initializer, None
    if initializer is None:
        initializer = initializers.glorot_uniform if dtype.is_floating else initializers.zeros
    initializer = initializer() if isinstance(initializer, type) else initializer
    if shape.is_fully_defined():
        more = {"partition_info": place} if _takes(initializer, "partition_info") else {}
        return functools.partial(initializer, shape.as_list(), dtype=dtype, **more), dtype
    try:
        inspect.signature(initializer).bind()
    except TypeError:
        raise ValueError(
            f"The shape of the new variable {request.name} must be fully defined, not {shape}."
        ) from None
    return initializer, None


class _PresentLoss(Operand):
    """A regularizer's loss outside graphs, which is computed anew whenever it is used."""

    def __init__(self, compute: Callable[[], Tensor], name: str) -> None:
        self._compute, self.name = compute, name

    @property
    def dtype(self) -> DType:
        return self._compute().dtype

    @property
    def shape(self) -> TensorShape:
        return self._compute().shape

    def numpy(self) -> Any:
        """The present value."""
        return self._compute().numpy()  # type: ignore[attr-defined]

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        return tf.convert_to_tensor(self._compute(), dtype)


def _regularize(variable: Variable, name: str, regularizer: Regularizer) -> None:
    # The variable may have been made in the body of a loop, which its loss must not belong to.
    wrapped = context.graph is not None and context.graph.runs_on_demand
    with contextlib.nullcontext() if wrapped else init_scope():
        with tf.name_scope(f"{name}/Regularizer/"):
            loss: Operand | None = regularizer(variable)
        if loss is not None:
            if context.graph is None:
                loss = _PresentLoss(functools.partial(regularizer, variable), name)  # type: ignore[arg-type]
            get_default_graph().add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)


def _get_default_variable_store() -> VariableStore:
    held = shared_collection(_STORE_KEY)
    if not held:
        held.append(VariableStore())
    return held[0]


@contextlib.contextmanager
def with_variable_store(store: VariableStore) -> Iterator[None]:
    """A scope in which `get_variable` uses this store."""
    held = shared_collection(_STORE_KEY)
    before, held[:] = held[:], [store]
    try:
        yield
    finally:
        held[:] = before
