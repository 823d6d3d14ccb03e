"""Graphs of ops, and function graphs, which have inputs and outputs and capture outer tensors."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from thinflow.core import dtypes, nest, scopes
from thinflow.core.catalog import OPS
from thinflow.core.columns import without_columns
from thinflow.core.context import building, context
from thinflow.core.dtypes import DType
from thinflow.core.errors import InaccessibleTensorError
from thinflow.core.graph_collections import GraphCollections
from thinflow.core.locks import new_lock
from thinflow.core.node_names import NodeNames
from thinflow.core.nodes import Application, Operation
from thinflow.core.old_members import OldGraphMembers
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.private_members import GraphMembers
from thinflow.core.shapes import UNKNOWN, TensorShape
from thinflow.core.tensor import EagerTensor, Handle, SymbolicTensor, Tensor, TensorMarker
from thinflow.core.types import ShapeLike
from thinflow.core.upward import upward

if TYPE_CHECKING:
    from thinflow.core.variable import Variable
    from thinflow.persistence.copying import State

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INVALID_IN_NAMES = re.compile(r"[^A-Za-z0-9_./>-]")
# The ops that may come between the conversion of an argument and the op that takes it.
_CONVERTING = frozenset({"Const", "Pack", "Placeholder", "ReadVariableOp"})


class NamedGradient:
    """The rule that `tf.RegisterGradient` has under a name. It is looked up when it is used."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, node: Application, upstreams: list[Any]) -> Sequence[Any]:
        return upward.gradients.named_gradient(self.name, node, upstreams)


def _nodes_of(values: Iterable[object]) -> Iterator[Operation]:
    """The nodes that make some values. What has been computed already has none."""
    for value in nest.flatten(list(values), expand_composites=True):
        if not isinstance(value, Operation | TensorMarker | None):
            raise TypeError(f"A control input must be an Operation or a Tensor, not {value!r}.")
        node = value if isinstance(value, Operation) else getattr(value, "op", None)
        if node is not None:
            yield node


def user_line() -> tuple[str, int] | None:
    """The innermost line on the stack that is not thinflow's."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    return frame and (frame.f_code.co_filename, frame.f_lineno)


class Graph(NodeNames, GraphCollections, GraphMembers, OldGraphMembers):
    """Nodes in an order in which they can run. Ops with state take effect in that order."""

    building_function = False
    runs_on_demand = True
    """Whether a node with effects runs only when something that is fetched waits for it."""
    parent: Graph | None = None
    """The graph that a function was traced in, unless that was done eagerly."""
    on_variable_created: Callable[[Variable], None] | None = None
    """What is told of each variable that is made while the graph is traced."""
    pruned_state: State | None = None
    """The variables and tables that the functions pruned from this graph share."""
    sees_every_graph = False
    """Set by the body of a gradient, which works out for itself where a tensor comes from."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Operation] = []
        self.collections: dict[Hashable, list[Any]] = {}
        self.seed: int | None = None
        self._inferred_count = 0
        self._gradient_overrides: dict[str, str] = {}
        self._lock = new_lock()

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        """A scope in which ops are added to this graph."""
        return contextlib.nullcontext(self) if context.graph is self else building(self)

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """A scope that prefixes the names of new nodes. `None` leaves the outer scopes."""
        with self.as_default(), scopes.name_scope(name or "") as entered:
            yield entered

    def get_name_scope(self) -> str:
        """The name scopes that are open, joined by slashes."""
        return context.name_scope.rstrip("/") if context.graph is self else ""

    def control_dependencies(
        self, control_inputs: Iterable[object] | None
    ) -> contextlib.AbstractContextManager[None]:
        """A scope whose nodes wait for some others. `None` lifts the outer scopes' dependencies."""
        return self._waiting_for(None if control_inputs is None else [*_nodes_of(control_inputs)])

    @contextlib.contextmanager
    def _waiting_for(self, nodes: list[Operation] | None) -> Iterator[None]:
        with self.as_default():
            before = context.control_inputs
            context.control_inputs = () if nodes is None else (*dict.fromkeys([*before, *nodes]),)
            try:
                yield
            finally:
                context.control_inputs = before

    @contextlib.contextmanager
    def gradient_override_map(self, op_type_map: dict[str, str]) -> Iterator[None]:
        """A scope whose nodes of the given types get the gradients registered under other names."""
        if not all(isinstance(name, str) for pair in op_type_map.items() for name in pair):
            raise TypeError("op_type_map must be a dictionary mapping strings to strings.")
        before = self._gradient_overrides
        self._gradient_overrides = {**before, **op_type_map}
        try:
            yield
        finally:
            self._gradient_overrides = before

    def insert(self, op: OpDef, inputs: list[SymbolicTensor], attrs: Attrs, name: str) -> Operation:
        """Appends a node exactly as given, as an importer does. Shapes wait until asked for."""
        node = Operation(self, name, op, inputs, attrs)
        self.nodes.append(node)
        self._by_name[name] = node
        self._name_counts.setdefault(name.lower(), 1)
        return node

    def add_node(
        self, op: OpDef, inputs: Sequence[Tensor], attrs: Attrs, name: str | None = None
    ) -> Operation:
        """Appends a node under the present scopes, capturing its inputs and inferring shapes."""
        self._check_not_finalized()
        own = [self.capture(tensor) for tensor in inputs]
        if op.name in self._gradient_overrides:
            attrs = op.bind([tensor.dtype for tensor in own], attrs)
            attrs.custom_gradient = NamedGradient(self._gradient_overrides[op.name])
        name = _INVALID_IN_NAMES.sub("_", name) if name else op.name
        # A name that ends in a slash is a scope that the caller has already made unique.
        exact = name.endswith("/") and name[:-1] not in self._by_name
        node = self.insert(
            op, own, attrs, name[:-1] if exact else self.unique_name(name.rstrip("/"))
        )
        if context.control_inputs or op.has_functions:
            inner = [other for graph in node.functions for other in graph.control_captures]
            self.make_wait(node, [*context.control_inputs, *inner])
        node.device, node.source = context.device, user_line()
        try:
            node.infer()
        except BaseException:
            self.nodes.remove(node)
            del self._by_name[node.name]
            raise
        if self.conversions:
            self._name_arguments(node)
            if op.name not in _CONVERTING:
                self.conversions.clear()
        return node

    def make_wait(self, node: Operation, others: Iterable[Operation]) -> None:
        """Makes a node run after others. For those outside a function, its call waits."""
        for other in others:
            if other.graph is self and other not in node.control_inputs:
                node.control_inputs.append(other)
            elif isinstance(self, FuncGraph) and other.graph.runs_on_demand:
                self.control_captures[other] = None

    def infer_pending(self) -> None:
        """Infers, in order, the shapes of the nodes that `insert` left."""
        with self._lock:
            while self._inferred_count < len(self.nodes):
                node = self.nodes[self._inferred_count]
                self._inferred_count += 1
                if not node.inferred:
                    # An imported node with bad shapes is an error only if a call reaches it.
                    with contextlib.suppress(ValueError):
                        node.infer()

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        """This graph's own tensor for `tensor`."""
        if isinstance(tensor, SymbolicTensor):
            if tensor.graph is not self:
                raise ValueError(f"{tensor!r} belongs to another graph than the one being built.")
            return tensor
        assert isinstance(tensor, EagerTensor)
        return self.add_constant(tensor)

    def add_constant(self, tensor: EagerTensor, name: str | None = None) -> SymbolicTensor:
        """A constant. Without a name, it is named by the op that takes it next."""
        op = OPS["Const"]
        attrs = op.bind((), {"value": without_columns(tensor._value), "dtype": tensor.dtype})
        node = self.add_node(op, (), attrs, name)
        if not name:
            self.conversions.add(node)
        return node.outputs[0]

    def get_operations(self) -> list[Operation]:
        """The nodes, in the order in which they were added."""
        return list(self.nodes)

    def get_operation_by_name(self, name: str) -> Operation:
        """The node of this name."""
        if name not in self._by_name:
            raise KeyError(f"The name {name!r} refers to an Operation not in the graph.")
        return self._by_name[name]

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        """The tensor named as "node:index"."""
        node, _, index = name.rpartition(":")
        if not node or not index.isdigit():
            raise ValueError(f"{name!r} is not a tensor's name, which has the form 'node:index'.")
        found = self._by_name.get(node)
        tensor = None if found is None else found.op_def.numbered_output(found, int(index))
        if tensor is None:
            raise KeyError(f"The name {name!r} refers to a Tensor which does not exist.")
        return tensor

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Any:
        """The tensor or node of this graph that a name, a variable or itself stands for."""
        if isinstance(obj, str | bytes):
            name = obj if isinstance(obj, str) else obj.decode()
            is_tensor = ":" in name
            if not (allow_tensor if is_tensor else allow_operation):
                kinds = ("a Tensor", "an Operation")[:: 1 if is_tensor else -1]
                raise ValueError("The name {!r} refers to {}, not {}.".format(name, *kinds))
            return self.get_tensor_by_name(name) if is_tensor else self.get_operation_by_name(name)
        element = obj._as_graph_element() if hasattr(type(obj), "_as_graph_element") else obj
        if not (
            allow_operation
            if isinstance(element, Operation)
            else allow_tensor and isinstance(element, Tensor)
        ):
            raise TypeError(f"Can not convert a {type(obj).__name__} into a Tensor or Operation.")
        if getattr(element, "graph", None) is not self:
            raise ValueError(f"{element!r} is not an element of this graph.")
        return element

    @property
    def version(self) -> int:
        """A number that grows with each new node."""
        return len(self.nodes)

    def as_graph_def(self, from_version: None = None, add_shapes: bool = False) -> Any:
        """The graph and the functions that it calls, as a `GraphDef`."""
        if from_version is not None:
            raise NotImplementedError("as_graph_def does not support from_version.")
        return upward.serializer.graph_to_proto(self, add_shapes)


class GlobalGraph:
    """Holds the graph that is the default one outside any other's scope."""

    current = Graph()


class FuncGraph(Graph):
    """The body of a function.

    It is called with its `parameters` and then its captures. A call computes `outputs` and runs
    `control_outputs`, and nothing else.
    """

    building_function = True
    runs_on_demand = False

    def __init__(self, name: str = "function") -> None:
        super().__init__()
        self.name = name
        self.parent = context.graph
        self.seed = self.parent.seed if self.parent else None
        if self.parent is not None:
            self.collections = self.parent.collections
        self.parameters: list[SymbolicTensor] = []
        self.outputs: list[SymbolicTensor] = []
        self.control_outputs: list[Operation] = []
        self.control_captures: dict[Operation, None] = {}
        """The nodes of a session's graph that have to run before it is called."""
        self._captures: dict[int, tuple[Tensor, SymbolicTensor]] = {}
        self.variables: list[Any] = []
        """The variables that were used while it was traced."""
        self._variable_ids: set[int] = set()
        self.arguments: Sequence[Any] = ()
        """While it is traced for a call, what that call gives for `parameters`."""
        self.derivatives: dict[tuple[Hashable, ...], Any] = {}
        """The forward and backward functions that were made of it, by what they were made for."""
        self.executables: dict[Hashable, Callable[..., Sequence[object]]] = {}
        """What the runtime runs, by back end. Clear it after changing the graph."""

    @property
    def outer_graph(self) -> Graph:
        """The graph that it was traced in, or else the global one."""
        return self.parent or GlobalGraph.current

    @property
    def inputs(self) -> list[SymbolicTensor]:
        return self.parameters + self.internal_captures

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def output_types(self) -> list[DType]:
        return [tensor.dtype for tensor in self.outputs]

    @property
    def output_shapes(self) -> list[TensorShape]:
        return [tensor.shape for tensor in self.outputs]

    @property
    def captures(self) -> list[tuple[Tensor, SymbolicTensor]]:
        return list(self._captures.values())

    @property
    def external_captures(self) -> list[Tensor]:
        return [outer for outer, _ in self._captures.values()]

    @property
    def internal_captures(self) -> list[SymbolicTensor]:
        return [inner for _, inner in self._captures.values()]

    def add_node(
        self, op: OpDef, inputs: Sequence[Tensor], attrs: Attrs, name: str | None = None
    ) -> Operation:
        node = super().add_node(op, inputs, attrs, name)
        if node.has_effects:
            self.control_outputs.append(node)
        return node

    def note_variable(self, variable: Variable) -> None:
        """Adds to `variables`, once."""
        if id(variable.handle) not in self._variable_ids:
            self._variable_ids.add(id(variable.handle))
            self.variables.append(variable)

    def placeholder(
        self,
        dtype: DType,
        shape: ShapeLike = UNKNOWN,
        name: str = "arg",
        handle: Handle | None = None,
    ) -> SymbolicTensor:
        """A new placeholder. The caller adds it to `parameters`, if it is to be one."""
        op = OPS["Placeholder"]
        attrs = op.bind((), {"dtype": dtype, "shape": shape})
        with building(self):
            tensor = self.add_node(op, (), attrs, name).outputs[0]
        tensor._handle_data = handle
        return tensor

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        if isinstance(tensor, SymbolicTensor) and tensor.op.graph is self:
            return tensor
        if id(tensor) not in self._captures:
            if isinstance(tensor, SymbolicTensor) and not self._can_see(tensor.graph):
                nested = isinstance(tensor.graph, FuncGraph) and tensor.graph._can_see(self)
                error = out_of_scope(tensor)
                raise InaccessibleTensorError(*error.args) if nested else error
            name = "resource" if tensor.dtype is dtypes.resource else "captured"
            inner = self.placeholder(tensor.dtype, tensor.shape, name, tensor.handle_data)
            inner._known = tensor.known
            self._captures[id(tensor)] = tensor, inner
        return self._captures[id(tensor)][1]

    def _can_see(self, graph: Graph) -> bool:
        """Whether its tensors may be captured."""
        return any(graph is each or each.sees_every_graph for each in (self, *self._enclosing()))

    def _enclosing(self) -> Iterator[Graph]:
        graph = self.parent
        while graph is not None:
            yield graph
            graph = graph.parent

    def __repr__(self) -> str:
        return f"FuncGraph(name={self.name})"


def out_of_scope(tensor: SymbolicTensor) -> TypeError:
    return TypeError(
        f"{tensor!r} is out of scope and cannot be used here. It comes from "
        f"{tensor.op.describe()}, in a graph that is not the one being built. Return it from "
        "that function or branch, rather than keeping it in a Python variable."
    )
