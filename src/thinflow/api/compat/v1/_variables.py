"""The variables of a graph: references, collections, initializers and assignments."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.api.compat.v1._graphs import (
    GraphKeys,
    get_collection,
    get_default_graph,
    resource_variables_enabled,
)
from thinflow.api.compat.v1._partitions import SaveSliceInfo, slice_of
from thinflow.core import dtypes, variable
from thinflow.core.context import context, init_scope
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Graph, Operation
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike
from thinflow.core.variable import VariableAggregation, VariableSynchronization
from thinflow.formats import protos
from thinflow.ops.state.references import RESOURCE_FORMS
from thinflow.persistence.copying import static_shape
from thinflow.tracing.scopes import control_dependencies, group

_REFERENCE_FORMS = {resource: reference for reference, resource in RESOURCE_FORMS.items()}

Target = variable.Variable | Tensor
"""A variable, or the tensor that is its reference."""


class RefVariable(variable.Variable):
    """A variable of TensorFlow 1. Its handle is the reference, and an update gives a tensor."""

    _scope_of_constants = ""

    def _allocate(self, value: Tensor, name: str, local: bool) -> None:
        self._handle = raw.VariableV2(shape=self._shape, dtype=self._dtype, name=name)
        name = self._shared_name = self._unique_id = self._handle.op.name
        self._name, self._initial_value = self._handle.name, value
        self._initializer = raw.Assign(
            self._handle, value, validate_shape=self._validate_shape, name=f"{name}/Assign/"
        ).op
        self._snapshot = raw.Identity(self._handle, name=f"{name}/read/")
        self._graph_element = self._handle
        keys = GraphKeys.GLOBAL_VARIABLES, GraphKeys.TRAINABLE_VARIABLES
        context.graph.add_to_collections(keys[: 1 + self._trainable], self)

    def _ref(self) -> Tensor:
        return self._handle

    def set_shape(self, shape: ShapeLike) -> None:
        """Adds to what is known of the shape."""
        super().set_shape(shape)
        self._snapshot.set_shape(shape)

    def value(self) -> Tensor:
        """The tensor that reads it."""
        return self._snapshot

    def read_value(self) -> Tensor:
        """A new read, under the present control dependencies."""
        return raw.Identity(self._handle, name="read")

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """The rows at `indices`."""
        return raw.GatherV2(self._snapshot, indices, 0, name=name)

    def gather_nd(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """The elements or slices at the index vectors in `indices`."""
        return raw.GatherNd(self._snapshot, indices, name=name)

    def is_initialized(self, name: str | None = None) -> Tensor:
        """Whether it has a value."""
        return raw.IsVariableInitialized(self._handle, name=name)

    def count_up_to(self, limit: int) -> Tensor:
        """Adds one and gives what it was. At `limit` it is an `OutOfRangeError`."""
        return raw.CountUpTo(self._handle, limit=limit)

    def _update(self, op_name: str, *inputs: Any, read_value: bool = True, **named: Any) -> Any:
        values = convert_to_tensor(inputs[-1], self._dtype)
        result = getattr(raw, _REFERENCE_FORMS[op_name])(
            self._handle, *inputs[:-1], values, **named
        )
        return result if read_value else result.op


class _MakesEitherKind(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, variable.Variable)

    def __getattr__(cls, name: str) -> object:
        if name[0] == "_":
            raise AttributeError(name)
        return getattr(variable.Variable, name)


class Variable(metaclass=_MakesEitherKind):
    """Makes a resource or a reference variable, and adds it to `collections`."""

    def __new__(
        cls,
        initial_value: TensorLike | Callable[[], TensorLike] | None = None,
        trainable: bool | None = None,
        collections: Sequence[str] | None = None,
        validate_shape: bool = True,
        caching_device: object = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: DTypeLike | None = None,
        expected_shape: ShapeLike = None,
        import_scope: str | None = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        use_resource: bool | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        shape: ShapeLike = None,
        experimental_enable_variable_lifting: bool | None = None,
    ) -> Any:
        if variable_def is not None:
            return cls.from_proto(variable_def, import_scope)
        if collections is not None and not isinstance(collections, list | tuple | set):
            raise ValueError(f"collections must be a list, tuple or set, not {collections!r}.")
        with init_scope():
            outermost = context.graph
        resource = resource_variables_enabled() if use_resource is None else use_resource
        create: Callable[..., variable.Variable] = variable.Variable
        if not resource and outermost is not None:
            # Only a call of `Variable` itself goes through the creator scopes.
            create = RefVariable
            for creator in variable._creators.stack:
                create = functools.partial(creator, create)
        made = create(
            initial_value=initial_value,
            trainable=trainable,
            validate_shape=validate_shape,
            caching_device=caching_device,
            name=name,
            dtype=dtype,
            constraint=constraint,
            synchronization=synchronization,
            aggregation=aggregation,
            shape=shape,
            experimental_enable_variable_lifting=experimental_enable_variable_lifting,
        )
        if expected_shape is not None:
            made.shape.assert_is_compatible_with(expected_shape)
        if context.graph is not None:
            _collect(made, outermost or context.graph, collections)
        return made

    SaveSliceInfo = SaveSliceInfo

    @staticmethod
    def from_proto(variable_def: Any, import_scope: str | None = None) -> variable.Variable:
        """The variable of the default graph whose nodes a `VariableDef` names."""
        prefix, graph = f"{import_scope}/" if import_scope else "", get_default_graph()
        return from_proto(variable_def, lambda name: graph.as_graph_element(prefix + name))


def _collect(made: Any, graph: Graph, collections: Sequence[str] | None) -> None:
    """Leaves a new variable in just these collections, and among the trainable ones if it is."""
    for key in (GraphKeys.GLOBAL_VARIABLES, GraphKeys.TRAINABLE_VARIABLES):
        if (items := graph.collections.get(key)) and items[-1] is made:
            items.pop()
    keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
    graph.add_to_collections(keys + [GraphKeys.TRAINABLE_VARIABLES] * made.trainable, made)


def to_proto(each: Any) -> Any:
    """The `VariableDef` of a variable of a graph."""
    is_resource = not isinstance(each, RefVariable)
    return protos.VariableDef(
        variable_name=each.handle.name,
        initializer_name=each.initializer and each.initializer.name,
        initial_value_name=getattr(each._initial_value, "name", None),
        snapshot_name=(each._graph_element if is_resource else each._snapshot).name,
        is_resource=is_resource,
        trainable=each.trainable,
        synchronization=each.synchronization.value,
        aggregation=each.aggregation.value,
        save_slice_info_def=(place := slice_of(each)) and vars(place),
    )


def from_proto(message: Any, element: Callable[[str], Any]) -> Any:
    """The variable whose nodes a `VariableDef` names. `element` finds those by their names."""
    made: Any = object.__new__(variable.Variable if message.is_resource else RefVariable)
    handle = made._handle = element(message.variable_name)
    snapshot = made._snapshot = element(message.snapshot_name) if message.snapshot_name else handle
    made._graph_element = snapshot if message.is_resource else handle
    made._dtype = handle.op.attrs["dtype"]
    made._shape = handle.op.attrs["shape"] if message.is_resource else static_shape(handle)
    made._name, made._shared_name, made._unique_id = handle.name, handle.op.name, handle.name
    if message.initializer_name:
        made._initializer = element(message.initializer_name)
    if message.initial_value_name:
        made._initial_value = element(message.initial_value_name)
    if message.HasField("save_slice_info_def"):
        place = message.save_slice_info_def
        extents = map(list, (place.full_shape, place.var_offset, place.var_shape))
        made._save_slice_info = SaveSliceInfo(place.full_name, *extents)
    made._trainable, made._constraint, made._validate_shape = message.trainable, None, True
    made._synchronization = VariableSynchronization(message.synchronization)
    made._aggregation = VariableAggregation(message.aggregation)
    handle._variable = weakref.ref(made)
    return made


def _describe(self: variable.Variable, export_scope: str | None = None) -> Any:
    """The `VariableDef` of a variable of a graph, unless it is outside `export_scope`."""
    if not self._in_graph_mode:
        raise RuntimeError("to_proto is not supported when executing eagerly.")
    message, prefix = to_proto(self), f"{export_scope}/" if export_scope else ""
    for field in ("variable_name", "initializer_name", "initial_value_name", "snapshot_name"):
        setattr(message, field, getattr(message, field).removeprefix(prefix))
    return message if self.name.startswith(prefix) else None


for _name, _member in {
    "to_proto": _describe,
    "from_proto": staticmethod(Variable.from_proto),
    "SaveSliceInfo": SaveSliceInfo,
}.items():
    setattr(variable.Variable, _name, _member)


def _lister(key: str) -> Callable[..., list[variable.Variable]]:
    def variables(scope: str | None = None) -> list[variable.Variable]:
        return get_collection(key, scope)

    variables.__doc__ = f"The collection {key!r} of the default graph."
    return variables


global_variables = _lister(GraphKeys.GLOBAL_VARIABLES)
local_variables = _lister(GraphKeys.LOCAL_VARIABLES)
model_variables = _lister(GraphKeys.MODEL_VARIABLES)
moving_average_variables = _lister(GraphKeys.MOVING_AVERAGE_VARIABLES)
trainable_variables = _lister(GraphKeys.TRAINABLE_VARIABLES)


def variables_initializer(var_list: Sequence[variable.Variable], name: str = "init") -> Operation:
    """The node that gives these variables their initial values."""
    return group(*(each.initializer for each in var_list or ()), name=name)


def global_variables_initializer() -> Operation:
    """The node that initializes the global variables that exist by now."""
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation:
    """The node that initializes the local variables that exist by now."""
    return variables_initializer(local_variables())


def tables_initializer(name: str = "init_all_tables") -> Operation:
    """The node that fills the lookup tables."""
    return group(*get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def is_variable_initialized(variable: variable.Variable) -> Any:
    """Whether the variable has a value."""
    return variable.is_initialized()


def report_uninitialized_variables(
    var_list: Sequence[variable.Variable] | None = None,
    name: str = "report_uninitialized_variables",
) -> Any:
    """The names of the variables that have no value."""
    variables = global_variables() + local_variables() if var_list is None else var_list
    names = convert_to_tensor([each.op.name for each in variables], dtypes.string)
    missing = convert_to_tensor([~each.is_initialized() for each in variables], dtypes.bool)
    return raw.GatherNd(names, raw.Where(missing), name=name)


def assert_variables_initialized(
    var_list: Sequence[variable.Variable] | None = None,
) -> Tensor | None:
    """A tensor whose computation fails if a variable has no value, or `None` without variables."""
    variables = global_variables() + local_variables() if var_list is None else var_list
    if not variables:
        return None
    # A rank is known without running anything, so each has to wait for a read.
    with control_dependencies([raw.PreventGradient(each.read_value()) for each in variables]):
        ranks = [raw.Rank(each) for each in variables]
    return ranks[0] if len(ranks) == 1 else raw.Pack(ranks)


def _reference(ref: Target) -> Any:
    """The reference that a variable or a tensor stands for, or `None` for a resource."""
    if isinstance(ref, RefVariable):
        return ref.handle
    return None if variable.is_variable(ref) else ref


def assign(
    ref: Target,
    value: TensorLike,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Any:
    """Replaces the value of a variable, and gives the new one."""
    if (reference := _reference(ref)) is None:
        return ref.assign(value, name=name)  # type: ignore[union-attr]
    return raw.Assign(reference, value, validate_shape=validate_shape, name=name)


def _combination(method: str, op: str) -> Callable[..., Tensor]:
    def update(
        ref: Target, value: TensorLike, use_locking: bool | None = None, name: str | None = None
    ) -> Tensor:
        """Adds to a variable or subtracts from it, and gives the new value."""
        if (reference := _reference(ref)) is None:
            return getattr(ref, method)(value, name=name)
        return getattr(raw, op)(reference, value, name=name)

    return update


def _scatter(op: str) -> Callable[..., Tensor]:
    def scatter(
        ref: Target,
        indices: TensorLike,
        updates: TensorLike,
        use_locking: bool | None = None,
        name: str | None = None,
    ) -> Any:
        """Combines parts of a variable with `updates`, and gives the new value."""
        if (reference := _reference(ref)) is None:
            return ref._update(f"Resource{op}", indices, updates, name=name)  # type: ignore[union-attr]
        return getattr(raw, op)(reference, indices, updates, name=name)

    return scatter


assign_add = _combination("assign_add", "AssignAdd")
assign_sub = _combination("assign_sub", "AssignSub")
scatter_update, scatter_add, scatter_sub, scatter_mul, scatter_div, scatter_min, scatter_max = (
    _scatter(f"Scatter{kind}") for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")
)
scatter_nd_update, scatter_nd_add, scatter_nd_sub = (
    _scatter(f"ScatterNd{kind}") for kind in ("Update", "Add", "Sub")
)


def batch_scatter_update(
    ref: Target,
    indices: TensorLike,
    updates: TensorLike,
    use_locking: bool = True,
    name: str | None = None,
) -> Tensor:
    """`scatter_update` along the last axis of `indices`, whose others are those of a batch."""
    slices = IndexedSlices(convert_to_tensor(updates, ref.dtype), convert_to_tensor(indices))
    return ref.batch_scatter_update(slices, name=name)  # type: ignore[union-attr, return-value]


def count_up_to(ref: Target, limit: int, name: str | None = None) -> Tensor:
    """Adds one to a variable and gives what it was. At `limit` it is an `OutOfRangeError`."""
    if (reference := _reference(ref)) is None:
        return raw.ResourceCountUpTo(ref.handle, limit=limit, T=ref.dtype, name=name)  # type: ignore[union-attr]
    return raw.CountUpTo(reference, limit=limit, name=name)
