"""The unified API, in which the same calls run ops eagerly or trace them into a function."""

from __future__ import annotations

from typing import Any

from thinflow.capi import attributes, functions
from thinflow.capi.contexts import Context
from thinflow.capi.eager import EagerOp
from thinflow.capi.graphs import CGraph
from thinflow.capi.native_side import objects
from thinflow.capi.nodes import Description
from thinflow.capi.structures import add_placeholder
from thinflow.core.dtypes import DType
from thinflow.core.errors import FailedPreconditionError, InvalidArgumentError
from thinflow.core.tensor import EagerTensor, SymbolicTensor

_TRACERS = ("graphdef", "mlir")


def choose_tracer(name: str) -> None:
    """Both of TensorFlow's tracers give a `FunctionDef`, so one serves for either."""
    if name not in _TRACERS:
        raise InvalidArgumentError.of(f"There is no tracer {name!r}. There are {_TRACERS}.")


class Tracer:
    def __init__(self, name: str) -> None:
        self.name, self.graph = name, CGraph()
        self.parameters: list[SymbolicTensor] = []

    def add_function(self, function: functions.Function) -> None:
        function.add_to(self.graph.library)

    def close(self) -> None:
        self.parameters.clear()


def _require(thing: Any, kind: type, words: str) -> Any:
    if not isinstance(thing, kind):
        raise InvalidArgumentError.of(f"This call needs {words}.")
    return thing


def eager_context(context: Any) -> Context:
    return _require(context, Context, "an eager context, not one that traces")


def eager_tensor(tensor: Any) -> EagerTensor:
    return _require(tensor, EagerTensor, "an eager tensor, not a traced one")


def add_parameter(tracer: Any, dtype: DType, shape: Any) -> SymbolicTensor:
    _require(tracer, Tracer, "a context that traces")
    dims = None if shape.num_dims < 0 else [shape.dim_sizes[n] for n in range(shape.num_dims)]
    name = tracer.graph.unique_name(f"input_{len(tracer.parameters)}")
    tracer.parameters.append(add_placeholder(tracer.graph, name, dtype, dims))
    return tracer.parameters[-1]


class OutputList:
    """Holds handles that are the caller's to delete."""

    def __init__(self) -> None:
        self.tensors: list[int] = []

    def resize(self, count: int) -> None:
        self.tensors = (self.tensors + [0] * count)[:count]

    def push(self, handle: int) -> None:
        self.tensors.append(handle)

    def get(self, index: int) -> Any:
        return objects.object_at(self.tensors[index])


class AbstractOp(attributes.Assembly):
    def __init__(self, context: Context | Tracer) -> None:
        super().__init__()
        self._context, self._type, self._name = context, "", ""

    def set_type(self, name: str) -> None:
        if isinstance(self._context, Context):
            EagerOp(self._context, name)  # It refuses an unknown name.
        self._type = name

    def set_name(self, name: str) -> None:
        _require(self._context, Tracer, "a traced op, since no other has a name")
        self._name = name

    def execute(self, inputs: list[Any], results: OutputList) -> None:
        context = self._context
        if not self._type:
            raise FailedPreconditionError.of("TF_AbstractOpSetOpType has to be called first.")
        if isinstance(context, Context):
            op = EagerOp(context, self._type)
            op.attrs, op.inputs = self.attrs, list(map(eager_tensor, inputs))
            outputs = op.run(len(results.tensors))
        else:
            name = context.graph.unique_name(self._name or self._type, mark_as_used=False)
            node = Description(context.graph, self._type, name)
            node.attrs = self.attrs
            node.inputs = [_require(x, SymbolicTensor, "traced tensors") for x in inputs]
            outputs = node.finish().outputs
        results.tensors = list(map(objects.keep, outputs))


def finalize(tracer: Any, results: OutputList) -> functions.Function:
    _require(tracer, Tracer, "a context that traces")
    outputs = [
        _require(objects.object_at(x), SymbolicTensor, "traced tensors") for x in results.tensors
    ]
    return functions.from_graph_with_controls(
        tracer.graph, tracer.name, False, None, tracer.parameters, outputs
    )
