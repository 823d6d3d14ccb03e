"""`Variable`: a named, trackable handle to a `Cell`, and the scopes that customise its creation."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from thinflow.core import signatures
from thinflow.core.context import (
    building,
    context,
    init_scope,
    per_thread,
    recording_with,
    runs_here,
)
from thinflow.core.convert import convert_to_tensor
from thinflow.core.default_session import run_in_session
from thinflow.core.dtypes import DType, as_dtype, resource
from thinflow.core.graph import GlobalGraph
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.lifting import lift
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.registry import raw
from thinflow.core.resources import Cell
from thinflow.core.shapes import UNKNOWN, TensorShape, as_shape
from thinflow.core.tensor import EagerTensor, Operand, Tensor
from thinflow.core.trackable import Trackable
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike
from thinflow.core.upward import upward

if TYPE_CHECKING:
    import numpy.typing as npt

    from thinflow.core.default_session import Session
    from thinflow.core.graph import Operation

_NUMBERS = itertools.count(1)


class VariableSynchronization(enum.Enum):
    """When the copies of a distributed variable are brought into step."""

    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


class VariableAggregation(enum.Enum):
    """How the updates of several replicas are combined."""

    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


class _Creators(threading.local):
    stack: tuple[Callable[..., Any], ...] = ()


_creators = _Creators()
per_thread.append(_creators)


@contextlib.contextmanager
def variable_creator_scope(variable_creator: Callable[..., Any]) -> Iterator[None]:
    """Makes `variable_creator(next_creator, **arguments)` create this thread's variables."""
    before = _creators.stack
    _creators.stack = (*before, variable_creator)
    try:
        yield
    finally:
        _creators.stack = before


def open_creators() -> tuple[Callable[..., Any], ...]:
    """The creators of the scopes that this thread is in, outermost first."""
    return _creators.stack


def variable_accessed(variable: Variable) -> None:
    """Tells the functions being traced that a variable is used."""
    graph = context.graph
    while graph is not None and graph.building_function:
        graph.note_variable(variable)
        graph = graph.parent


@functools.cache
def _reading(dtype: DType) -> tuple[OpDef, Attrs]:
    """What a recorder is told when a variable of this dtype is read."""
    return raw.ReadVariableOp, raw.ReadVariableOp.attrs_for([resource], {"dtype": dtype})


class _ThroughCreators(type):
    """Sends `Variable(...)`, but not a call of a subclass, through the creator scopes."""

    def __call__(cls, *arguments: object, **keywords: object) -> Any:
        if cls is not Variable or not _creators.stack:
            return super().__call__(*arguments, **keywords)
        bound = _parameters_of(cls).bind(*arguments, **keywords)
        bound.apply_defaults()
        create = super().__call__
        for creator in _creators.stack:
            create = functools.partial(creator, create)
        return create(**bound.arguments)

    @property
    def __signature__(cls) -> inspect.Signature:
        return _parameters_of(cls)


@functools.lru_cache(maxsize=8)
def _parameters_of(cls: type[Variable]) -> inspect.Signature:
    signature = signatures.signature(cls.__init__)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def _scatter(op_name: str, summary: str) -> Callable[..., Any]:
    def method(
        self: Variable,
        sparse_delta: IndexedSlices,
        use_locking: bool = False,
        name: str | None = None,
    ) -> Variable:
        _require_slices(sparse_delta)
        return self._update(op_name, sparse_delta.indices, sparse_delta.values, name=name)

    method.__doc__ = summary
    return method


def _scatter_nd(op_name: str, summary: str) -> Callable[..., Any]:
    def method(
        self: Variable, indices: TensorLike, updates: TensorLike, name: str | None = None
    ) -> Variable:
        return self._update(op_name, indices, updates, name=name)

    method.__doc__ = summary
    return method


def _require_slices(value: object) -> None:
    if not isinstance(value, IndexedSlices):
        raise TypeError(f"sparse_delta must be a tf.IndexedSlices, but it is {value!r}.")


class Variable(Operand, Trackable, metaclass=_ThroughCreators):
    """A tensor whose value can be changed. Every update is atomic, whatever `use_locking` says."""

    _distributed_container: weakref.ref[Variable]
    """Only one replica's copy of a distributed variable has it."""
    _cell: Cell | None = None
    """The storage, unless the handle is a node of a graph or is on a custom device."""
    _scope_of_constants = "Initializer/"
    """Where in a graph a first value is named, unless a function makes it."""
    _initializer: Any = None
    _initial_value: Any = None
    _graph_element: Any = None
    """The tensor that a session feeds or fetches for it, if it was made in a plain graph."""

    def __init__(
        self,
        initial_value: TensorLike | Callable[[], TensorLike] | None = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: object = None,
        name: str | None = None,
        variable_def: object = None,
        dtype: DTypeLike | None = None,
        import_scope: str | None = None,
        constraint: Callable[..., Any] | None = None,
        synchronization: object = VariableSynchronization.AUTO,
        aggregation: object = VariableAggregation.NONE,
        shape: ShapeLike = None,
        experimental_enable_variable_lifting: bool | None = True,
    ) -> None:
        if variable_def is not None or import_scope is not None:
            raise NotImplementedError("Variable does not support variable_def or import_scope.")
        if initial_value is None:
            raise ValueError("A Variable needs an initial_value.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"constraint must be None or a callable, but it is {constraint!r}.")
        self._synchronization = VariableSynchronization(synchronization or 0)
        self._aggregation = VariableAggregation(aggregation or 0)
        on_read = self._synchronization is VariableSynchronization.ON_READ
        self._trainable = not on_read if trainable is None else bool(trainable)
        self._constraint = constraint
        self._validate_shape = validate_shape
        name = name or "Variable"
        scope: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if context.graph is not None and context.graph.runs_on_demand:
            name = name if name.endswith("/") else f"{context.graph.unique_name(name)}/"
            # The first value waits for nothing that the variable's users wait for.
            inner = "Initializer/" if callable(initial_value) else self._scope_of_constants
            scope = building(context.graph, name + inner)
        with scope:
            if callable(initial_value):
                initial_value = initial_value()
            with recording_with(()):
                value = convert_to_tensor(initial_value, dtype, name="initial_value")
        local = experimental_enable_variable_lifting is False and context.graph is not None
        with contextlib.nullcontext() if local else init_scope():
            value = value if local else lift(value)
            self._dtype: DType = value.dtype
            self._shape = value.shape if validate_shape else UNKNOWN
            if shape is not None:
                self._shape = as_shape(shape)
                if not self._shape.is_compatible_with(value.shape):
                    raise ValueError(
                        f"A Variable's initial value has shape {value.shape}, which is not "
                        f"compatible with its `shape` argument {self._shape}."
                    )
            self._allocate(value, name, local)
        tracing = context.graph is not None and context.graph.building_function
        maker = context.graph if tracing else context.suspended
        created = getattr(maker, "on_variable_created", None)
        if created is not None and not local:
            created(self)

    def _allocate(self, value: Any, name: str, local: bool) -> None:
        graph = context.graph
        self._shared_name = context.name_scope + name
        if graph is None:
            self._cell = Cell(self._dtype, self._shape, self._shared_name)
            place = upward.placement.place_variable if context.placed else Cell.make_handle
            self._handle: Any = place(self._cell)
            if self._handle is not None:
                self._cell.array = np.asarray(value._value)
            else:
                self._cell = None
                self._handle = raw.VarHandleOp(dtype=self._dtype, shape=self._shape)
                raw.AssignVariableOp(self._handle, value)
        else:
            name = name[:-1] if name.endswith("/") else graph.unique_name(name)
            self._shared_name = name
            shared = "" if local else self._shared_name
            self._handle = raw.VarHandleOp(
                dtype=self._dtype, shape=self._shape, shared_name=shared, name=f"{name}/"
            )
            self._initial_value = value
            self._initializer = raw.AssignVariableOp(self._handle, value, name=f"{name}/Assign/")
            if not local:
                self._graph_element = raw.ReadVariableOp(
                    self._handle, dtype=self._dtype, name=f"{name}/Read/ReadVariableOp/"
                )
                for key in ("variables", "trainable_variables")[: 1 + self._trainable]:
                    graph.collections.setdefault(key, []).append(self)
        # A tape that meets the handle finds out from this whether to watch it.
        self._handle._variable = weakref.ref(self)
        self._name = f"{self._shared_name}:0"
        self._unique_id = f"{self._shared_name}_{next(_NUMBERS)}"

    @property
    def handle(self) -> Any:
        """The resource tensor by which ops reach it."""
        return self._handle

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def name(self) -> str:
        return self._name

    @property
    def trainable(self) -> bool:
        return self._trainable

    @property
    def synchronization(self) -> VariableSynchronization:
        return self._synchronization

    @property
    def aggregation(self) -> VariableAggregation:
        return self._aggregation

    @property
    def constraint(self) -> Callable[[Tensor], Tensor] | None:
        """The function that an optimizer applies to it after each update, or `None`."""
        return self._constraint

    @property
    def device(self) -> str:
        return self._handle.device

    @property
    def op(self) -> Any:
        """The node of its handle, if it was made in a graph."""
        return self._handle.op

    @property
    def graph(self) -> Any:
        """The graph that it was made in, if any."""
        return self._handle.graph

    @property
    def initializer(self) -> Any:
        """The node that gives it its first value, if it was made in a graph."""
        return self._initializer

    @property
    def initial_value(self) -> Tensor:
        """Its first value, which only a variable made in a graph keeps."""
        if context.graph is None:
            raise RuntimeError("initial_value is not supported when executing eagerly.")
        return self._initial_value

    @property
    def _in_graph_mode(self) -> bool:
        return not isinstance(self._handle, EagerTensor)

    def _as_graph_element(self) -> Any:
        return self._graph_element

    @property
    def _handle_name(self) -> str:
        """The name, which Keras 2 sets on the variables of the layers that it loads."""
        return self._name

    @_handle_name.setter
    def _handle_name(self, name: str) -> None:
        self._name = name

    @property
    def _graph_key(self) -> str:
        return (self.graph if self._in_graph_mode else GlobalGraph.current)._graph_key

    def _dense_var_to_tensor(
        self, dtype: DTypeLike | None = None, name: str | None = None, as_ref: bool = False
    ) -> Tensor:
        return self.__tf_tensor__(dtype, name)

    def eval(self, session: Session | None = None) -> Any:
        """The value in a session, by default in the default one."""
        if not self._in_graph_mode:
            raise RuntimeError("eval is not supported when executing eagerly. Use numpy().")
        return run_in_session(self._as_graph_element(), None, session)

    def load(self, value: TensorLike, session: Session | None = None) -> None:
        """Gives it a value in a session, and adds no node to the graph."""
        if not self._in_graph_mode:
            self.assign(value)
            return
        run_in_session(self._initializer, {self._initializer.inputs[1]: value}, session)

    def initialized_value(self) -> Tensor:
        """A tensor for the initial value of another variable."""
        return self._initial_value if self._in_graph_mode else self.read_value()

    def _should_act_as_resource_variable(self) -> None:
        """Marks the objects that tapes identify by their `handle`."""

    def get_shape(self) -> TensorShape:
        """The static shape."""
        return self._shape

    def set_shape(self, shape: ShapeLike) -> None:
        """Adds to what is known of the shape."""
        self._shape = self._shape.merge_with(shape)
        if self._cell is not None:
            self._cell.shape = self._shape

    def value(self) -> Any:
        """The present value, as a tensor that later updates leave alone."""
        if self._cell is not None:
            if context.plain:
                return EagerTensor(self._cell.read(), self._dtype)
            if runs_here() and type(self._handle) is EagerTensor:
                value = EagerTensor(self._cell.read(), self._dtype)
                op, attrs = _reading(self._dtype)
                for recorder in context.recorders:
                    recorder.record(op, (self._handle,), attrs, (value,))
                return value
        variable_accessed(self)
        return raw.ReadVariableOp(self._handle, dtype=self._dtype)

    def read_value(self) -> Tensor:
        """The present value, as a tensor that later updates leave alone."""
        return self.value()

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        if dtype is not None and as_dtype(dtype).base_dtype is not self._dtype:
            raise ValueError(
                f"Tensor conversion requested dtype {as_dtype(dtype).name} for the variable "
                f"{self._name!r} with dtype {self._dtype.name}. Convert it with tf.cast."
            )
        return self.value()

    def sparse_read(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """The rows at `indices`. Its gradient is an `IndexedSlices`."""
        variable_accessed(self)
        return raw.ResourceGather(self._handle, indices, dtype=self._dtype, name=name)

    def gather_nd(self, indices: TensorLike, name: str | None = None) -> Tensor:
        """The elements or slices at the index vectors in `indices`."""
        variable_accessed(self)
        return raw.ResourceGatherNd(self._handle, indices, dtype=self._dtype, name=name)

    def read_value_no_copy(self) -> Tensor:
        """The same as `read_value`, which copies nothing."""
        return self.value()

    def count_up_to(self, limit: int) -> Tensor:
        """Adds one and gives what it was. At `limit` it is an `OutOfRangeError`."""
        variable_accessed(self)
        return raw.ResourceCountUpTo(self._handle, limit=limit, T=self._dtype)

    def is_initialized(self, name: str | None = None) -> Tensor:
        """Whether it has a value."""
        return raw.VarIsInitializedOp(self._handle, name=name)

    def assign(
        self,
        value: TensorLike,
        use_locking: bool | None = None,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Replaces the value. Gives the variable, or without `read_value` the node if any."""
        value = convert_to_tensor(value, self._dtype)
        if not self._shape.is_compatible_with(value.shape):
            raise ValueError(
                f"Cannot assign value to variable {self._name!r}: Shape mismatch. The variable "
                f"shape {self._shape} and the assigned value shape {value.shape} are incompatible."
            )
        if context.plain and self._cell is not None and type(value) is EagerTensor:
            self._cell.write(np.asarray(value._value))
            return self._updated() if read_value else None
        return self._update("AssignVariableOp", value, name=name, read_value=read_value)

    def assign_add(
        self,
        delta: TensorLike,
        use_locking: bool | None = None,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Adds `delta`, which has the variable's shape."""
        return self._update("AssignAddVariableOp", delta, name=name, read_value=read_value)

    def assign_sub(
        self,
        delta: TensorLike,
        use_locking: bool | None = None,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Subtracts `delta`, which has the variable's shape."""
        return self._update("AssignSubVariableOp", delta, name=name, read_value=read_value)

    scatter_update = _scatter("ResourceScatterUpdate", "Replaces rows by an `IndexedSlices`.")
    scatter_add = _scatter("ResourceScatterAdd", "Adds an `IndexedSlices`.")
    scatter_sub = _scatter("ResourceScatterSub", "Subtracts an `IndexedSlices`.")
    scatter_mul = _scatter("ResourceScatterMul", "Multiplies rows by an `IndexedSlices`.")
    scatter_div = _scatter("ResourceScatterDiv", "Divides rows by an `IndexedSlices`.")
    scatter_min = _scatter("ResourceScatterMin", "Lowers rows to an `IndexedSlices`.")
    scatter_max = _scatter("ResourceScatterMax", "Raises rows to an `IndexedSlices`.")
    scatter_nd_update = _scatter_nd("ResourceScatterNdUpdate", "Replaces the slices at `indices`.")
    scatter_nd_add = _scatter_nd("ResourceScatterNdAdd", "Adds to the slices at `indices`.")
    scatter_nd_sub = _scatter_nd("ResourceScatterNdSub", "Subtracts from the slices at `indices`.")
    scatter_nd_min = _scatter_nd("ResourceScatterNdMin", "Lowers the slices at `indices`.")
    scatter_nd_max = _scatter_nd("ResourceScatterNdMax", "Raises the slices at `indices`.")

    def batch_scatter_update(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Variable:
        """Like `scatter_update` on the last axis of the indices; the others are batch axes."""
        _require_slices(sparse_delta)
        indices = convert_to_tensor(sparse_delta.indices)
        shape, rank = raw.Shape(indices, out_type=indices.dtype), len(indices.shape)
        grids = []
        for axis in range(rank - 1):
            sizes = [-1 if other == axis else 1 for other in range(rank)]
            grids.append(raw.BroadcastTo(raw.Reshape(raw.Range(0, shape[axis], 1), sizes), shape))
        places = raw.Pack([*grids, indices], axis=-1)
        return self._update("ResourceScatterNdUpdate", places, sparse_delta.values, name=name)

    def _update(
        self, op_name: str, *inputs: TensorLike, read_value: bool = True, **named: object
    ) -> Any:
        """Applies an op that takes the handle first and the new values last."""
        values = convert_to_tensor(inputs[-1], self._dtype)
        if context.graph is not None:
            variable_accessed(self)
        node = getattr(raw, op_name)(self._handle, *inputs[:-1], values, **named)
        return self._updated(node) if read_value else node

    def _updated(self, node: Operation | None = None) -> Variable:
        result = object.__new__(_UpdatedVariable)
        result.__dict__.update(self.__dict__, _source=self, _node=node)
        return result

    def _present(self) -> EagerTensor:
        if self._in_graph_mode or context.graph is not None:
            raise NotImplementedError(
                f"The variable {self._name!r} has a NumPy value only when executing eagerly."
            )
        if self._cell is None or context.executor is not None:
            with recording_with(()):
                return self.value()
        return EagerTensor(self._cell.read(), self._dtype)

    def numpy(self) -> Any:
        """A copy of the present value."""
        return self._present().numpy()

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self._present().__array__(dtype, copy)

    def __bool__(self) -> bool:
        return bool(self.value())

    def __int__(self) -> int:
        return int(self._present())

    def __float__(self) -> float:
        return float(self._present())

    def __complex__(self) -> complex:
        return complex(self._present())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value())

    def _refuse_in_place(self, other: object) -> NoReturn:
        raise RuntimeError(
            "Operators such as += would rebind the name and leave the variable unchanged. Use "
            "assign_add, assign_sub or assign to change it, or `v = v + x` for a new tensor."
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse_in_place

    def _arguments(self) -> dict[str, Any]:
        return {
            "trainable": self._trainable,
            "name": self._shared_name,
            "constraint": self._constraint,
            "synchronization": self._synchronization,
            "aggregation": self._aggregation,
            "shape": self._shape,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Variable, **self._arguments()), (self._present(),)

    def __copy__(self) -> Variable:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Variable:
        made = object.__new__(Variable if type(self) is _UpdatedVariable else type(self))
        Variable.__init__(made, self._present(), **self._arguments())
        memo[id(self)] = made
        for key, value in self.__dict__.items():
            if key not in made.__dict__ and not key.startswith(("_self_", "_source", "_node")):
                made.__dict__[key] = copy.deepcopy(value, memo)
        return made

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": self.value()}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> object:
        return self.assign(restored_tensors["VARIABLE_VALUE"], read_value=False)

    def __repr__(self) -> str:
        head = f"<tf.Variable {self.name!r} shape={self._shape} dtype={self._dtype.name}"
        if self._cell is None or context.graph is not None:
            return f"{head}>"
        if self._cell.array is None:
            return f"{head}, numpy=<unavailable>>"
        return f"{head}, numpy={self._present()._text(repr)}>"


class _UpdatedVariable(Variable):
    """What an update gives back: the same variable, not yet read, with the updating node."""

    _source: Variable
    _node: Any

    @property
    def name(self) -> str:
        return "UnreadVariable"

    @property
    def op(self) -> Any:
        return self._node

    def value(self) -> Any:
        value = self._source.value()
        if self._node is not None and context.graph and self._node.graph.runs_on_demand:
            context.graph.make_wait(value.op, [self._node])
        return value

    def _as_graph_element(self) -> Any:
        if "_read" not in vars(self):
            with self._node.graph.as_default():
                self._read = self.value()
        return self._read

    def _updated(self, node: Operation | None = None) -> Variable:
        return self._source._updated(node)


def is_variable(value: object) -> bool:
    """Whether it is a `Variable`, or a wrapper that acts as one, as Keras's variables do."""
    return hasattr(type(value), "_should_act_as_resource_variable")
