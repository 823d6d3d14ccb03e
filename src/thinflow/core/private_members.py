"""The private members of TensorFlow's graphs and nodes that Keras 2 and other libraries use."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from thinflow.core.context import context
from thinflow.core.upward import upward

if TYPE_CHECKING:
    from thinflow.core.graph import Operation


class NodeMembers:
    graph: Any
    _original_op = None
    """The node that this one replaces, which none does."""
    source: tuple[str, int] | None

    def _get_control_flow_context(self) -> None:
        """There is none, since a branch or a loop is a graph of its own."""

    @property
    def traceback(self) -> list[Any]:
        """The innermost line of the user's that made the node, as a stack of one frame."""
        from traceback import FrameSummary

        return [FrameSummary(*self.source, "", lookup_line=False)] if self.source else []

    def _control_flow_post_processing(self) -> None:
        """For the same reason, a new node needs nothing more."""

    @property
    def _control_outputs(self) -> list[Any]:
        """The nodes that wait for this one."""
        return [node for node in self.graph.nodes if self in node.control_inputs]


class GraphMembers:
    is_control_flow_graph = False
    """Whether it is a branch or a part of a loop."""
    unsaveable_because: str | None = None
    _control_flow_context = None

    def _get_control_flow_context(self) -> None:
        """There is none, since a branch or a loop is a graph of its own."""

    @property
    def _graph_key(self) -> str:
        return f"graph-key-{id(self)}/"

    @property
    def _variable_creator_stack(self) -> list[object]:
        from thinflow.core.variable import open_creators

        return list(open_creators())

    def _apply_device_functions(self, op: Operation) -> None:
        """Tells a stand-in for a node which device the open scopes name."""
        if context.device:
            op._set_device_from_string(context.device)

    def _create_op_from_tf_operation(self, c_op: Operation) -> Operation:
        """The node that `create_c_op` made."""
        return c_op

    @property
    def _functions(self) -> dict[str, SimpleNamespace]:
        """The `FunctionDef` of each function that it calls, as `definition`."""
        library = upward.serializer.graph_to_proto(self, True).library  # type: ignore[arg-type]
        return {each.signature.name: SimpleNamespace(definition=each) for each in library.function}

    def mark_as_unsaveable(self, error_message: str) -> None:
        """Makes it an error to put this graph into a SavedModel."""
        self.unsaveable_because = error_message
