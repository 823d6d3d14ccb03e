"""The uses of an op: an `Application`, as gradient rules see one, and a node of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from thinflow.core import static
from thinflow.core.default_session import Feeds, Session, run_in_session
from thinflow.core.old_members import OldNodeMembers
from thinflow.core.opdef import Attrs, GradientRule, OpDef
from thinflow.core.private_members import NodeMembers
from thinflow.core.shapes import SCALAR, TensorShape, as_shape
from thinflow.core.tensor import Handle, SymbolicTensor, Tensor
from thinflow.core.upward import upward

if TYPE_CHECKING:
    from thinflow.autodiff.tape import Recording
    from thinflow.core.graph import FuncGraph, Graph
    from thinflow.core.resources import Cell


class Application:
    """One use of an op, as a gradient rule sees it.

    Inputs, outputs and attributes are also found under their declared names: `node.features`.
    Those that clash with a member, as `inputs` does, are reached through that member.
    """

    wanted: Sequence[bool] | None = None
    """During a backward pass, whether the gradient of each input is needed."""

    def __init__(
        self, op_def: OpDef, inputs: Sequence[Any], attrs: Attrs, outputs: Sequence[Any]
    ) -> None:
        self.op_def = op_def
        self.inputs = inputs
        self.attrs = attrs
        self.outputs = outputs

    @property
    def custom_gradient(self) -> GradientRule | None:
        """The rule that this use has in place of its op's."""
        return self.attrs.custom_gradient

    @property
    def type(self) -> str:
        return self.op_def.name

    def needs_gradient(self, index: int) -> bool:
        """Whether the gradient of an input is wanted. A costly rule may skip the others."""
        return self.wanted is None or self.wanted[index]

    def get_attr(self, name: str) -> Any:
        """An attribute as TensorFlow gives it: lists as lists, text as bytes."""
        if name not in self.attrs:
            raise ValueError(f"{self.type} has no attribute named {name!r}.")

        def public(value: object) -> object:
            if isinstance(value, tuple):
                return [public(item) for item in value]
            return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value

        return public(self.attrs[name])

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and "op_def" in self.__dict__:
            op = self.op_def
            for arguments, flat in ((op.inputs, self.inputs), (op.outputs, self.outputs)):
                for index, argument in enumerate(arguments):
                    if argument.name == name:
                        return op.group(arguments, flat, self.attrs)[index]
            if name in self.attrs:
                return self.attrs[name]
        raise AttributeError(f"The node has no input, output or attribute named {name!r}.")


class Operation(Application, NodeMembers, OldNodeMembers):
    """A node of a graph."""

    inputs: list[SymbolicTensor]
    outputs: list[SymbolicTensor]
    recordings: tuple[Recording, ...] = ()
    """The tapes that hold it, which have to learn of the outputs that a gradient adds to it."""
    converted: tuple[Operation, ...] = ()
    """The nodes that converted its arguments, which are named after it."""

    def __init__(
        self, graph: Graph, name: str, op_def: OpDef, inputs: list[SymbolicTensor], attrs: Attrs
    ) -> None:
        outputs = [SymbolicTensor(self, *pair) for pair in enumerate(attrs.output_dtypes)]
        super().__init__(op_def, inputs, attrs, outputs)
        self.graph = graph
        self._name = name
        self.control_inputs: list[Operation] = []
        self.device = ""
        self.source: tuple[str, int] | None = None
        """The file and line of the user's code that made it."""
        self.inferred = False
        self.hidden: Cell | None = None
        """The `Cell` of an op with a `state` rule, made when the node first runs."""

    @property
    def name(self) -> str:
        # A name that has been seen may have been kept, so the node is not renamed after that.
        self.graph.conversions.discard(self)
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def functions(self) -> list[FuncGraph]:
        """The function graphs among its attributes."""
        found: list[FuncGraph] = []
        if self.op_def.has_functions:
            for value in self.attrs.values():
                values = value if isinstance(value, tuple) else (value,)
                found += [item for item in values if _is_function(item)]
        return found

    @property
    def has_effects(self) -> bool:
        """Whether it has to run even if nothing uses its results."""
        return self.op_def.effects or any(graph.control_outputs for graph in self.functions)

    @property
    def node_def(self) -> Any:
        return upward.serializer.node_to_proto(self)

    def get_attr(self, name: str) -> Any:
        """An attribute as TensorFlow gives it: tensors, shapes and functions as messages."""
        value = super().get_attr(name)
        first = value[0] if isinstance(value, list) and value else value
        if not (isinstance(first, TensorShape) or _is_function(first) or hasattr(first, "flat")):
            return value
        message = self.node_def.attr[name]
        held = getattr(message, message.WhichOneof("value"))
        return [*held.ListFields()[0][1]] if isinstance(value, list) else held

    def values(self) -> tuple[SymbolicTensor, ...]:
        """The outputs."""
        return tuple(self.outputs)

    def run(self, feed_dict: Feeds = None, session: Session | None = None) -> None:
        """Runs the node in a session, by default in the default one."""
        run_in_session(self, feed_dict, session)

    def describe(self) -> str:
        """Names the node, and the user's line if there is one, for an error message."""
        where = f", made at {self.source[0]}:{self.source[1]}" if self.source else ""
        return f"node {self.name!r} ({self.type}){where}"

    def infer(self) -> None:
        """Works out the outputs' shapes and known values. Bad shapes are a `ValueError`."""
        self.inferred = True
        if self.op_def.shape is None:
            return
        try:
            results = self.op_def.call_rule("shape", self.inputs, self.attrs)
        except ValueError as error:
            shapes = ", ".join(str(tensor.shape) for tensor in self.inputs)
            raise ValueError(
                f"{error}, for {self.describe()} with input shapes {shapes}."
            ) from None
        for output, result in zip(self.outputs, results, strict=True):
            if isinstance(result, Tensor):
                output._handle_data = output._handle_data or result.handle_data
                result = result.shape
            elif isinstance(result, Handle):
                output._handle_data = output._handle_data or result
                result = SCALAR
            output._shape = as_shape(result).merge_with(output._shape)
        for output, known in zip(self.outputs, static.known_outputs(self) or (), strict=False):
            output._known = known

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


def _is_function(attribute: object) -> bool:
    return getattr(type(attribute), "building_function", False)
