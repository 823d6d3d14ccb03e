"""Turns `NodeDef`s into nodes, and a function library into function graphs.

Nothing is inferred or checked that a call does not need. A function's body is imported when it is
first looked at, and a node that we cannot run becomes a stand-in that fails only if it is reached.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from thinflow.core import dtypes
from thinflow.core.context import building
from thinflow.core.dtypes import DType
from thinflow.core.errors import (
    InvalidArgumentError,
    OpError,
    ResourceExhaustedError,
    UnimplementedError,
)
from thinflow.core.garbage import seldom_collected
from thinflow.core.graph import OPS, Application, FuncGraph, Graph, NamedGradient, Operation
from thinflow.core.locks import cached_property, new_lock
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.registry import Op
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.signature import REQUIRED
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor
from thinflow.formats.tensors import dtype_from_enum
from thinflow.persistence.attributes import attribute_from_proto, holds_kind, shape_from_proto

# The one op whose output may feed an earlier node, closing a loop of TensorFlow 1.
_BACK_EDGE = "NextIteration"
# Up to this version of a `GraphDef`, a placeholder of any shape has the shape of a scalar.
_LAST_WITHOUT_UNKNOWN_SHAPES = 21
GRADIENT_ATTRIBUTE = "_gradient_op_type"

# Far above real use, and low enough that a small file cannot exhaust the stack or the memory.
MAX_CALL_DEPTH = 64
MAX_INLINED_NODES = 10_000_000
MAX_LIST_LENGTH = 100_000


class ImportedGradient(NamedGradient):
    """The gradient that a node names in a file: the file's own, or else one that is registered."""

    def __init__(self, name: str, library: Library) -> None:
        super().__init__(name)
        self._library = library

    @property
    def is_saved(self) -> bool:
        return self._library.gradient_rule is not None and self.name in self._library.gradients

    def __call__(self, node: Application, upstreams: list[Any]) -> Sequence[Any]:
        rule_for, function = self._library.gradient_rule, self._library.gradients.get(self.name)
        if rule_for is None or function is None:
            return super().__call__(node, upstreams)
        return rule_for(function)(node, upstreams)


class StandIn(Op):
    """The op of one imported node that we cannot run. It keeps the node, to be written again."""

    def __init__(self, node_def: Any, library: Library, problem: str | None) -> None:
        signature = "inputs: Tin", "outputs: Tout", "Tin: list(type), Tout: list(type)"
        super().__init__(node_def.op, *signature, {})
        self.node_def = node_def
        self.library = library
        self.problem = problem
        """Why an op that we have does not take this node; `None` if we lack the op."""
        self.output_keys: list[tuple[str, int]] = []
        """The name and index by which each output was asked for, since its signature is unknown."""
        rules = {"kernel": self._refuse} if problem else {}
        self.define({"stateful": True, **rules})

    def numbered_output(self, node: Operation, index: int) -> SymbolicTensor:
        """An output that is asked for by number. Running the node will say that we cannot."""
        if ("", index) not in self.output_keys:
            _add_output(node, ("", index), dtypes.float32)
        return node.outputs[self.output_keys.index(("", index))]

    def _refuse(self, *_: Any) -> None:
        raise UnimplementedError.of(
            f"thinflow cannot run node {self.node_def.name!r} ({self.name}): {self.problem}"
        )


class Library:
    """The functions of a `GraphDef`, each as one graph."""

    def __init__(self, library: Any, op_list: Any = None) -> None:
        """`op_list` has the signatures that the ops had for the file's writer."""
        self.message = library
        self.lock = new_lock()
        self.importing = 0
        """How many functions wait, each for the one that it calls, to be imported."""
        self.op_list = op_list
        self._graphs: dict[str, ImportedGraph] = {}
        self.gradient_rule: Callable[[str], Any] | None = None
        """Gives the rule that calls the function of a name. Only a model's loader knows how."""

    @cached_property
    def gradients(self) -> dict[str, str]:
        """The name of the function for each custom gradient."""
        registered = self.message.registered_gradients
        return {each.registered_op_type: each.gradient_func for each in registered}

    @cached_property
    def definitions(self) -> dict[str, Any]:
        return {function.signature.name: function for function in self.message.function}

    @cached_property
    def written_ops(self) -> dict[str, Any]:
        return {op.name: op for op in self.op_list.op} if self.op_list is not None else {}

    def graph(self, name: str) -> ImportedGraph:
        """The function of this name."""
        with self.lock:
            if name not in self._graphs:
                if name not in self.definitions:
                    raise InvalidArgumentError.of(f"The file has no function named {name!r}.")
                self._graphs[name] = ImportedGraph(self.definitions[name], self)
            return self._graphs[name]

    def add(self, definition: Any) -> None:
        """Takes in a copy of a `FunctionDef`. Its name may be taken only by an equal one."""
        name = definition.signature.name
        with self.lock:
            if name not in self.definitions and name not in OPS:
                self.message.function.append(definition)
                self.definitions[name] = self.message.function[-1]
            elif self.definitions.get(name) != definition:
                raise InvalidArgumentError.of(f"Another function or op is named {name!r} already.")

    def remove(self, name: str) -> None:
        """Forgets a function. Nodes that call it keep it."""
        with self.lock:
            if self.definitions.pop(name, None) is None:
                raise InvalidArgumentError.of(f"There is no function named {name!r}.")
            self._graphs.pop(name, None)
            # A new message, since protobuf frees the memory of its parts only with the whole.
            self.message = type(self.message)(function=self.definitions.values())
            del self.definitions

    def is_written_default(self, op: str, name: str, value: Any) -> bool:
        """Whether an attribute, which a later TensorFlow may have added, just has its default."""
        declared = self.written_ops[op].attr if op in self.written_ops else ()
        return any(each.name == name and each.default_value == value for each in declared)


def library_of(meta_graph: Any) -> Library:
    """The functions of a `MetaGraphDef`."""
    return Library(meta_graph.graph_def.library, meta_graph.meta_info_def.stripped_op_list)


class Importer:
    """Adds nodes to `graph`, in an order in which they can run."""

    def __init__(
        self, graph: Graph, library: Library, given: Mapping[str, SymbolicTensor] | None = None
    ) -> None:
        """`given` has tensors that take the place of inputs, under the names that nodes use."""
        self.graph = graph
        self.library = library
        self.given = given or {}
        self.given_nodes: dict[str, Operation] = {}
        """Likewise, nodes that take the place of control inputs."""
        self.rename: Callable[[str], str] = str
        self.nodes: dict[str, Operation] = {}
        """By their names in the file."""
        self.definitions: dict[str, Any] = {}

    def add_graph(self, graph_def: Any, prefix: str = "") -> None:
        """Imports the nodes of a `GraphDef`, as its version means them."""
        self.add(graph_def.node, prefix)
        if graph_def.versions.producer <= _LAST_WITHOUT_UNKNOWN_SHAPES:
            for name, node in self.nodes.items():
                if self.definitions[name].op == "Placeholder" and node.attrs["shape"].rank == 0:
                    node.attrs["shape"] = UNKNOWN

    def add(self, node_defs: Iterable[Any], prefix: str = "") -> None:
        """Imports the nodes, with `prefix` before their names."""
        definitions = self.definitions = {node_def.name: node_def for node_def in node_defs}
        back_edges: list[tuple[Operation, int, str]] = []
        for name, references in self._in_order(definitions):
            node_def = definitions[name]
            data = [each for each in references if each[:1] != "^"]
            inputs = []
            pending = []
            for index, reference in enumerate(data):
                if self._closes_loop(reference):
                    pending.append((index, reference))
                else:
                    inputs.append(self.tensor(reference, node_def, index))
            if pending and not inputs:
                raise InvalidArgumentError.of(f"Node {name!r} is in a loop that nothing enters.")
            for index, _ in pending:
                inputs.insert(index, inputs[0])
            op, attrs = self._bind(node_def, inputs)
            node = self.nodes[name] = self.graph.insert(
                op, inputs, attrs, prefix + self.rename(name)
            )
            node.device = node_def.device
            if op.name in self.graph._gradient_overrides:
                attrs.custom_gradient = NamedGradient(self.graph._gradient_overrides[op.name])
            elif GRADIENT_ATTRIBUTE in node_def.attr and not op.has_functions:
                # TensorFlow labels every call too, with a name that only stands for its function.
                label = node_def.attr[GRADIENT_ATTRIBUTE].s.decode(errors="replace")
                attrs.custom_gradient = ImportedGradient(label, self.library)
            if len(data) < len(references):
                awaited = (each[1:] for each in references if each[:1] == "^")
                node.control_inputs = [
                    self.given_nodes.get(each) or self.node(each)
                    for each in awaited
                    if each in definitions or each in self.given_nodes
                ]
            back_edges += [(node, index, reference) for index, reference in pending]
        for node, index, reference in back_edges:
            node.inputs[index] = self.tensor(reference)

    def _closes_loop(self, reference: str) -> bool:
        source = reference.partition(":")[0]
        return (
            source not in self.nodes and source in self.definitions and reference not in self.given
        )

    def _in_order(self, definitions: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
        """Each name with its inputs, after those of the nodes it needs, else in file order."""
        done: dict[str, bool] = {}
        for first in definitions:
            stack = [first]
            while stack:
                name = stack[-1]
                if done.get(name):
                    stack.pop()
                    continue
                references = definitions[name].input[:]
                waiting = [
                    source
                    for each in references
                    if not done.get(source := each.partition(":")[0].removeprefix("^"))
                    and source in definitions
                    and (definitions[source].op != _BACK_EDGE or each[0] == "^")
                ]
                if not waiting:
                    done[stack.pop()] = True
                    yield name, references
                elif name in done:
                    raise InvalidArgumentError.of(f"Node {name!r} depends on itself.")
                else:
                    done[name] = False
                    stack += reversed(waiting)

    def node(self, name: str) -> Operation:
        if name not in self.nodes:
            raise InvalidArgumentError.of(f"The graph refers to a node {name!r} that it lacks.")
        return self.nodes[name]

    def tensor(self, reference: str, consumer: Any = None, position: int = 0) -> SymbolicTensor:
        """The tensor named `node`, `node:index` or, in a function, `node:output:index`.

        `consumer`, a dtype or the `NodeDef` that takes it at `position`, tells the dtype of what
        an unknown op gives.
        """
        if reference in self.given:
            return self.given[reference]
        name, *rest = reference.split(":")
        node = self.node(name)
        op, outputs = node.op_def, node.outputs
        index = int(rest.pop()) if rest and rest[-1].isdecimal() else 0
        if isinstance(op, StandIn):
            key = (rest[0] if rest else ""), index
            if key not in op.output_keys:
                _add_output(node, key, _expected_dtype(consumer, position))
            return outputs[op.output_keys.index(key)]
        if rest and len(op.outputs) > 1:
            for argument in op.outputs:
                if argument.name == rest[0]:
                    break
                index += argument.count(node.attrs)
        if index >= len(outputs):
            raise InvalidArgumentError.of(f"{node.describe()} has no output {reference!r}.")
        return outputs[index]

    def _bind(self, node_def: Any, inputs: Sequence[Tensor]) -> tuple[OpDef, Attrs]:
        types = [tensor.dtype for tensor in inputs]
        op, problem = (
            OPS.get("Placeholder" if node_def.op == "PlaceholderV2" else node_def.op),
            None,
        )
        try:
            if op is not None:
                return op, op.bind(types, self.attributes(op, node_def))
            if node_def.op in self.library.definitions:
                # The oldest way to call a function is to use its name as an op.
                op, function = OPS["StatefulPartitionedCall"], self.library.graph(node_def.op)
                results = [tensor.dtype for tensor in function.outputs]
                return op, op.bind(types, {"Tin": types, "Tout": results, "f": function})
        except (OpError, TypeError, ValueError) as error:
            problem = str(error)
        op = StandIn(node_def, self.library, problem)
        return op, op.bind(types, {"Tin": types, "Tout": ()})

    def attributes(self, op: OpDef, node_def: Any) -> dict[str, Any]:
        """The values of the attributes that a `NodeDef` gives."""
        given = {}
        stored = node_def.attr
        for name in stored:
            if name in op.attributes:
                kind = op.attributes[name].kind
                if not holds_kind(stored[name], kind):
                    raise TypeError(f"The attribute {name!r} of {op.name} must be a {kind}.")
                given[name] = attribute_from_proto(stored[name], self._function)
            elif name[:1] != "_" and not self.library.is_written_default(
                op.name, name, stored[name]
            ):
                raise TypeError(f"{op.name} has no attribute {name!r}.")
        for argument in (*op.inputs, *op.outputs):
            if not 0 <= given.get(argument.number_attr or "", 0) <= MAX_LIST_LENGTH:
                raise ValueError(f"{argument.number_attr} is not from 0 to {MAX_LIST_LENGTH}.")
        return given

    def _function(self, reference: Any) -> FuncGraph:
        return self.library.graph(reference.name)

    def check_given(self) -> None:
        """Raises unless each given tensor has the dtype of the one that it replaces."""
        for reference, tensor in self.given.items():
            name, _, index = reference.partition(":")
            node = self.nodes.get(name)
            if node is None or isinstance(node.op_def, StandIn):
                continue
            if int(index or 0) >= len(node.outputs):
                raise ValueError(f"input_map names {reference!r}, which is not in graph_def.")
            expected = node.outputs[int(index or 0)].dtype.base_dtype
            if tensor.dtype.base_dtype is not expected:
                raise ValueError(
                    f"input_map gives a {tensor.dtype.name} tensor for {reference!r}, which is "
                    f"{expected.name}."
                )

    def apply_recorded_shapes(self) -> None:
        """Gives tensors the shapes that their writer knew, which inference may not find again."""
        for name, node in self.nodes.items():
            recorded = self.definitions[name].attr.get("_output_shapes")
            if recorded is not None and not isinstance(node.op_def, StandIn):
                for output, shape in zip(node.outputs, recorded.list.shape, strict=False):
                    with contextlib.suppress(ValueError):
                        output.set_shape(shape_from_proto(shape))


def _add_output(node: Operation, key: tuple[str, int], dtype: DType) -> None:
    assert isinstance(node.op_def, StandIn)
    node.op_def.output_keys.append(key)
    node.outputs.append(SymbolicTensor(node, len(node.outputs), dtype))
    node.attrs["Tout"] += (dtype,)
    node.attrs.output_dtypes.append(dtype)


def _expected_dtype(consumer: Any, position: int) -> DType:
    if isinstance(consumer, DType):
        return consumer
    op = OPS.get(consumer.op) if consumer is not None else None
    if op is not None:
        with contextlib.suppress(OpError, LookupError, TypeError, ValueError):
            attrs = {
                name: attribute_from_proto(consumer.attr[name], id)
                if name in consumer.attr
                else attribute.default
                for name, attribute in op.attributes.items()
                if name in consumer.attr or attribute.default is not REQUIRED
            }
            return [dtype for each in op.inputs for dtype in each.dtypes(attrs)][position]
    return dtypes.float32


class ImportedGraph(FuncGraph):
    """A function of a library. Its members come into being when one is first asked for."""

    def __init__(self, definition: Any, library: Library) -> None:
        self.name = definition.signature.name
        self.definition = definition
        self.library = library
        self.variables = []
        self.executables = {}
        self._bound: Sequence[Tensor] = ()
        self._state = "waiting"
        self._importer: Importer | None = None

    def __getattr__(self, name: str) -> Any:
        if name in _MEMBERS:
            with self.library.lock, seldom_collected():
                self._import()
            return vars(self)[name]
        raise AttributeError(f"A function graph has no attribute {name!r}.")

    def bind(self, tensors: Sequence[Tensor]) -> None:
        """Makes its last inputs the captures of these tensors."""
        if len(tensors) > len(self.definition.signature.input_arg):
            raise InvalidArgumentError.of(f"{self.name} captures more inputs than it has.")
        with self.library.lock:
            self._bound = tensors
            owners = (tensor._variable for tensor in tensors)
            self.variables = list({id(owner()): owner() for owner in owners if owner}.values())
            if self._state == "imported":
                self._divide_inputs(self)

    def _divide_inputs(self, body: FuncGraph) -> None:
        inputs = body.inputs
        count = len(inputs) - len(self._bound)
        body.parameters, body._captures = inputs[:count], {}
        for outer, inner in zip(self._bound, inputs[count:], strict=True):
            if outer.dtype is not inner.dtype:
                raise InvalidArgumentError.of(
                    f"{self.name} captures a {outer.dtype.name} tensor as {inner.dtype.name}."
                )
            inner._handle_data = outer.handle_data or inner._handle_data
            # A function may be given one tensor for two inputs.
            body._captures[id(inner if id(outer) in body._captures else outer)] = outer, inner

    def _import(self) -> None:
        if self._state == "importing":
            raise InvalidArgumentError.of(f"The function {self.name} calls itself.")
        if self._state == "waiting":
            self._check_limits(self.library.importing + 1, 0)
            self._state = "importing"
            self.library.importing += 1
            try:
                with building(None):
                    body = self._build()
                called: list[Any] = [each for node in body.nodes for each in node.functions]
                for function in called:
                    function._import()
            finally:
                self._state = "waiting"
                self.library.importing -= 1
            self._depth: int = 1 + max((each._depth for each in called), default=0)
            self._size: int = len(body.nodes) + sum(each._size for each in called)
            self._check_limits(self._depth, self._size)
            # Other threads see a member only once the whole graph is there.
            for node in body.nodes:
                node.graph = self
            vars(self).update({**vars(body), **vars(self), "_state": "imported"})

    def _check_limits(self, depth: int, size: int) -> None:
        if depth > MAX_CALL_DEPTH or size > MAX_INLINED_NODES:
            raise ResourceExhaustedError.of(
                f"The function {self.name} is past the limits for a file: calls nested "
                f"{MAX_CALL_DEPTH} deep, and {MAX_INLINED_NODES:,} nodes with calls written out."
            )

    def _build(self) -> FuncGraph:
        definition, body = self.definition, FuncGraph(self.name)
        arguments = definition.signature.input_arg
        inputs = body.parameters = [self._input(body, *each) for each in enumerate(arguments)]
        self._divide_inputs(body)
        given = {each.name: tensor for each, tensor in zip(arguments, inputs, strict=True)}
        importer = self._importer = Importer(body, self.library, given)
        importer.add(definition.node_def)
        for result in definition.signature.output_arg:
            dtype = dtype_from_enum(result.type)
            tensor = importer.tensor(definition.ret.get(result.name, ""), dtype)
            tensor._handle_data = tensor._handle_data or _handle(result)
            body.outputs.append(tensor)
        # TensorFlow also lists the reads of variables, which need not run for their own sake.
        # Of an op that we lack, it is only this waiting for it that shows it has an effect.
        awaited = {other for node in body.nodes for other in node.control_inputs}
        awaited.update(map(importer.node, definition.control_ret.values()))
        body.control_outputs = [
            node
            for node in body.nodes
            if node.has_effects or (isinstance(node.op_def, StandIn) and node in awaited)
        ]
        return body

    def _input(self, body: FuncGraph, index: int, argument: Any) -> SymbolicTensor:
        dtype = dtype_from_enum(argument.type).base_dtype
        shape = SCALAR if dtype is dtypes.resource else self._input_shape(index)
        op = OPS["Placeholder"]
        node = body.insert(op, [], op.bind((), {"dtype": dtype, "shape": shape}), argument.name)
        node.inferred = True
        tensor = node.outputs[0]
        tensor._shape, tensor._handle_data = shape, _handle(argument)
        return tensor

    def _input_shape(self, index: int) -> TensorShape:
        definition = self.definition
        listed = definition.attr.get("_input_shapes")
        if listed is not None and index < len(listed.list.shape):
            return shape_from_proto(listed.list.shape[index])
        own = definition.arg_attr.get(index)
        listed = None if own is None else own.attr.get("_output_shapes")
        return shape_from_proto(listed.list.shape[0]) if listed and listed.list.shape else UNKNOWN

    def infer_pending(self) -> None:
        with self._lock:
            importer, self._importer = self._importer, None
            if importer is not None:
                importer.apply_recorded_shapes()
            super().infer_pending()


_MEMBERS = frozenset(vars(FuncGraph()))


def _handle(argument: Any) -> Handle | None:
    described = [each for each in argument.handle_data if each.dtype]
    if not described:
        return None
    first, *rest = (Handle(shape_from_proto(e.shape), dtype_from_enum(e.dtype)) for e in described)
    return Handle(first.shape, first.dtype, tuple(rest)) if rest else first
