"""The only way that a call goes up the layers: protocols, each of which one higher module meets.

`upward.runtime.run_function(...)` imports that module when it is first needed. mypy checks the
modules against the protocols, at the end of this file.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from thinflow.core.garbage import seldom_collected

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from thinflow.core.graph import Application, FuncGraph, Graph, Operation
    from thinflow.core.opdef import Attrs, OpDef
    from thinflow.core.resources import Cell
    from thinflow.core.shapes import TensorShape
    from thinflow.core.tensor import EagerTensor, Tensor
    from thinflow.core.types import Array, Gradient, Step
    from thinflow.datasets.readers.base import Reader, Tuning
    from thinflow.ops.data.datasets import Plan


class Families(Protocol):
    """The definitions of ops."""

    def load_families(self, name: str | None, /) -> None:
        """Imports the family of an op, or with `None` every family."""

    def run_lowering(self, op: OpDef, attrs: Attrs, arrays: Sequence[Array], /) -> list[Array]:
        """Evaluates an op's lowering with NumPy, as the kernel of an op that has no other."""

    def pack_strings(self, strings: Array, /) -> Array:
        """A column in place of an array of many `bytes` objects, if that is worth a copy."""


class Runtime(Protocol):
    """Compiled execution."""

    def run_function(self, graph: FuncGraph, arrays: Sequence[Array], /) -> list[Array]:
        """Runs a function on the values of its parameters and then of its captures."""

    def bind_captures(
        self, graph: FuncGraph, captured: list[Array], /
    ) -> Callable[[list[Array]], list[Array]]:
        """Gives the quickest way to call a function whose captures are always these."""

    def run_compiled(
        self, op: OpDef, attrs: Attrs, arrays: Sequence[Array], /
    ) -> list[Array] | None:
        """Runs one large eager op on compiled kernels, or gives `None` to leave it to NumPy."""


class Placement(Protocol):
    """The choice of devices, and the exchange of their memory."""

    def run_placed(self, op: OpDef, inputs: Sequence[Tensor], attrs: Attrs, /) -> list[Tensor]:
        """Chooses a device for an eager op, and issues it there."""

    def place_constant(self, tensor: EagerTensor, /) -> Tensor:
        """Gives the tensor on the device of the present scope."""

    def place_variable(self, cell: Cell, /) -> Tensor | None:
        """Gives a new variable's handle on that device, or `None` if the device makes its own."""

    def sender(self) -> Callable[[Sequence[object]], None] | None:
        """Gives what copies arrays ahead of time to the device of this scope, if that needs it."""

    def means_host(self, device: str, /) -> bool:
        """Says whether ops in the scope of this device simply run on the first CPU device."""

    def require_traceable(self, device: str, /) -> None:
        """Raises if a function cannot have a scope for this device."""

    def export_tensor(self, tensor: EagerTensor, **options: object) -> object:
        """Gives a DLPack capsule of the tensor."""

    def dlpack_device(self, tensor: EagerTensor, /) -> tuple[int, int]:
        """Gives the type and the number of the tensor's device, as DLPack has them."""


class Plugins(Protocol):
    """The plug-ins that installed packages declare."""

    def load_plugins(self, kind: str, /) -> None:
        """Registers those of one kind, once."""


class Libraries(Protocol):
    """Shared libraries that use TensorFlow's C interfaces."""

    def load_library(self, path: str, /) -> list[str]:
        """Registers what a library offers, and gives the names of its ops."""


class Differentiation(Protocol):
    """The gradients that take more than an op's own rule."""

    def function_gradient(
        self, node: Application, upstreams: Sequence[Gradient], /
    ) -> list[Gradient]:
        """Gives the gradients of the inputs of a call, a branch or a loop."""

    def gradient_through(
        self, function: FuncGraph, node: Application, upstreams: Sequence[Gradient], /
    ) -> list[Gradient]:
        """Gives the gradients of a node's inputs, by calling a function that computes the same."""

    def run_recorded(self, op: OpDef, inputs: Sequence[Tensor], attrs: Attrs, /) -> list[Tensor]:
        """Runs a call, a branch or a loop eagerly while something records."""

    def named_gradient(
        self, name: str, node: Application, upstreams: list[Gradient], /
    ) -> Sequence[Gradient]:
        """Applies the rule that is registered under a name."""


class Datasets(Protocol):
    """The execution of the plans that dataset ops make."""

    def open_dataset(self, plan: Plan, tuning: Tuning | None = None, /) -> Reader:
        """Starts a pass over a dataset."""

    def count_dataset(self, plan: Plan, /) -> int:
        """Gives the dataset's cardinality."""

    def fingerprint_dataset(self, plan: Plan, /) -> int:
        """Gives a hash of how the dataset was made."""


class Serializer(Protocol):
    """Graphs as TensorFlow's protocol buffers."""

    def shape_to_proto(self, shape: TensorShape, /) -> Message: ...

    def graph_to_proto(self, graph: Graph, add_shapes: bool, /) -> Message: ...

    def node_to_proto(self, node: Operation, /) -> Message: ...

    def function_to_proto(self, graph: FuncGraph, /) -> Message: ...

    def add_described_node(
        self, op_type: str, inputs: Sequence[Tensor], attrs: Mapping[str, Message], name: str, /
    ) -> Operation:
        """Adds a node to the present graph, with attributes that are `AttrValue`s."""

    def dataflow_steps(self, graph: Graph, /) -> list[Step]:
        """Gives the steps of a backward pass through a graph with TensorFlow 1's control flow."""

    def optimize_graph(
        self, graph: FuncGraph, optimizers: Sequence[object], place: Callable[[Operation], str], /
    ) -> FuncGraph:
        """Takes a function through optimizer plug-ins, which work on its `GraphDef`."""


_PROVIDERS = {
    "families": "thinflow.ops",
    "runtime": "thinflow.runtime.provider",
    "placement": "thinflow.runtime.devices.provider",
    "plugins": "thinflow.runtime.plugins.discovery",
    "libraries": "thinflow.capi.loading",
    "gradients": "thinflow.autodiff.functions",
    "datasets": "thinflow.datasets.provider",
    "serializer": "thinflow.persistence.provider",
}


class Upward:
    families: Families
    runtime: Runtime
    placement: Placement
    plugins: Plugins
    libraries: Libraries
    gradients: Differentiation
    datasets: Datasets
    serializer: Serializer

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name not in _PROVIDERS:
                raise AttributeError(name)
            with seldom_collected():
                return vars(self).setdefault(name, importlib.import_module(_PROVIDERS[name]))


upward = Upward()

if TYPE_CHECKING:
    import thinflow.autodiff.functions
    import thinflow.capi.loading
    import thinflow.datasets.provider
    import thinflow.ops
    import thinflow.persistence.provider
    import thinflow.runtime.devices.provider
    import thinflow.runtime.plugins.discovery
    import thinflow.runtime.provider

    upward.families = thinflow.ops
    upward.runtime = thinflow.runtime.provider
    upward.placement = thinflow.runtime.devices.provider
    upward.plugins = thinflow.runtime.plugins.discovery
    upward.libraries = thinflow.capi.loading
    upward.gradients = thinflow.autodiff.functions
    upward.datasets = thinflow.datasets.provider
    upward.serializer = thinflow.persistence.provider
