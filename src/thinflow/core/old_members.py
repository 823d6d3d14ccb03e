"""The members of graphs and nodes that only programs for TensorFlow 1 use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from thinflow.core import scopes
from thinflow.core.upward import upward

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from thinflow.core.device_names import DeviceSpec
    from thinflow.core.dtypes import DType
    from thinflow.core.graph import Operation
    from thinflow.core.tensor import SymbolicTensor, Tensor

    ChooseDevice = Callable[[Operation], str | DeviceSpec | None]


class OldNodeMembers:
    _name: str
    source: tuple[str, int] | None

    @property
    def traceback(self) -> list[tuple[str, int, str, str]]:
        """The line of the user's code that made it, as the one frame of a stack."""
        return [(*self.source, "", "")] if self.source else []

    def colocation_groups(self) -> list[bytes]:
        """Its own group, since nodes are not placed in groups."""
        return [f"loc:@{self._name}".encode()]


class OldGraphMembers:
    nodes: list[Operation]
    as_default: Callable[[], contextlib.AbstractContextManager[Any]]
    _unfeedable: frozenset[int] = frozenset()
    _unfetchable: frozenset[int] = frozenset()

    @property
    def operations(self) -> list[Operation]:
        return list(self.nodes)

    def num_operations(self) -> int:
        """How many nodes it has."""
        return len(self.nodes)

    @property
    def graph_def_versions(self) -> Any:
        """The `VersionDef` of its `GraphDef`."""
        return upward.serializer.graph_to_proto(self, False).versions  # type: ignore[arg-type]

    def create_op(
        self,
        op_type: str,
        inputs: Sequence[Tensor],
        dtypes: Sequence[DType] | None = None,
        input_types: Sequence[DType] | None = None,
        name: str | None = None,
        attrs: Mapping[str, Message] | None = None,
    ) -> Operation:
        """Adds a node whose attributes are `AttrValue`s. Dtypes that are given have to be its."""
        with self.as_default():
            node = upward.serializer.add_described_node(
                op_type, inputs, attrs or {}, name or op_type
            )
        for stated, tensors in (input_types, node.inputs), (dtypes, node.outputs):
            found = [tensor.dtype for tensor in tensors]
            if stated is not None and list(stated) != found:
                raise TypeError(f"{node.name} has the dtypes {found}, not {list(stated)}.")
        return node

    def prevent_feeding(self, tensor: SymbolicTensor) -> None:
        """Makes it an error to feed a tensor."""
        self._unfeedable |= {id(tensor)}

    def is_feedable(self, tensor: SymbolicTensor) -> bool:
        """Whether a session may be given a tensor's value."""
        return id(tensor) not in self._unfeedable

    def prevent_fetching(self, op: Operation) -> None:
        """Makes it an error to fetch a node or its results."""
        self._unfetchable |= {id(op)}

    def is_fetchable(self, tensor_or_op: SymbolicTensor | Operation) -> bool:
        """Whether a session may be asked for a tensor or a node."""
        return id(getattr(tensor_or_op, "op", tensor_or_op)) not in self._unfetchable

    @contextlib.contextmanager
    def _labelling(self, label: Callable[[Operation], None]) -> Iterator[None]:
        """Calls `label` on each node that was made inside it."""
        start = len(self.nodes)
        with self.as_default():
            yield
        for node in self.nodes[start:]:
            label(node)

    @contextlib.contextmanager
    def device(
        self, device_name_or_function: str | DeviceSpec | ChooseDevice | None
    ) -> Iterator[None]:
        """A scope that names the device of new nodes. A function is asked for that of each."""
        choose: Any = device_name_or_function

        def label(node: Operation) -> None:
            chosen = choose(node) or ""
            node.device = chosen if isinstance(chosen, str) else chosen.to_string()

        with (
            self.as_default(),
            self._labelling(label) if callable(choose) else scopes.device(choose),
        ):
            yield

    def container(self, container_name: str) -> contextlib.AbstractContextManager[None]:
        """Puts new variables and queues in a container, apart from others of the same name."""

        def label(node: Operation) -> None:
            if node.attrs.get("container") == "":
                given = {**node.attrs, "container": container_name}
                node.attrs = node.op_def.bind([tensor.dtype for tensor in node.inputs], given)

        return self._labelling(label)

    def colocate_with(
        self, op: object, ignore_existing: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        """A scope whose nodes name the device of a node, tensor or variable."""
        return self.device(getattr(op, "device", None) or None)
