"""`ConcreteFunction`: one graph, with the structure of its arguments and results."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.dispatch import apply
from thinflow.core.graph import FuncGraph
from thinflow.core.opdef import Attrs
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, SymbolicTensor
from thinflow.core.trackable import CHECKPOINT
from thinflow.core.type_spec import TensorSpec, TypeSpec
from thinflow.core.upward import upward
from thinflow.core.variable import variable_accessed
from thinflow.tracing import patterns
from thinflow.tracing.building import is_stateful, spec_of
from thinflow.tracing.patterns import Mismatch
from thinflow.tracing.shortcuts import TracedCallable

Parameter = inspect.Parameter
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def argument_names(signature: inspect.Signature | None, count: int) -> list[str]:
    """Names for the first `count` positional arguments."""
    parameters = signature.parameters.values() if signature else ()
    names = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
    rest = next((p.name for p in parameters if p.kind is Parameter.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}_{index}" for index in range(count - len(names)))][:count]


def _packer(structure: Any, positions: Iterator[int]) -> Callable[[list[Any]], Any]:
    """A function that puts flat tensors into a nest of specs, much faster than `nest` would."""
    kind = nest.kind_of(structure, expand_composites=True)
    if not kind:
        if isinstance(structure, TensorSpec):
            return operator.itemgetter(next(positions))
        return lambda tensors: structure
    if type(structure) is dict:
        by_key = {key: _packer(structure[key], positions) for key in nest.sorted_keys(structure)}
        entries = [(key, by_key[key]) for key in structure]
        return lambda tensors: {key: part(tensors) for key, part in entries}
    parts = [_packer(item, positions) for item in nest.children(structure, kind)]
    return lambda tensors: nest.rebuild(structure, kind, [part(tensors) for part in parts])


def _runner(graph: FuncGraph, outputs: Any, pack: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    """The eager call on arrays. It does not refer to its function, which is thus freed at once."""
    captured = [tensor._value for tensor in graph.external_captures]  # type: ignore[attr-defined]
    call = upward.runtime.bind_captures(graph, captured)
    dtypes = [tensor.dtype for tensor in graph.outputs]
    single = dtypes[0] if isinstance(outputs, TensorSpec) else None

    def run(arrays: list[Any]) -> Any:
        if single is not None:
            return EagerTensor(call(arrays)[0], single)
        return pack(list(map(EagerTensor, call(arrays), dtypes)))

    return run


class ConcreteFunction(TracedCallable):
    """A traced or loaded graph that is called like the Python function that it came from.

    The graph's `parameters` are the tensors of `structured_input_signature`, in `nest`'s order.
    They can also be given flat, by position or by name.
    """

    replica: Any = None
    """The replica of a strategy that it was traced for, if that matters."""

    def __init__(
        self,
        graph: FuncGraph,
        structured_input_signature: Any = None,
        structured_outputs: Any = None,
        signature: inspect.Signature | None = None,
    ) -> None:
        self.graph = graph
        if structured_input_signature is None:
            specs = (TensorSpec(t.shape, t.dtype, t.op.name) for t in graph.parameters)
            structured_input_signature = tuple(specs), {}
        args, kwargs = structured_input_signature
        self.pattern = tuple(args), dict(kwargs)
        self.structured_outputs = structured_outputs
        self._output_specs = nest.map_structure(spec_of, structured_outputs)
        self._signature = signature
        self._num_positional_args = len(graph.parameters)
        self._arg_keywords = self._flat_names()
        self.pack = _packer(self._output_specs, itertools.count())
        """Puts flat results into their structure."""
        self.refresh_captures()

    def _flat_names(self) -> list[str]:
        args, kwargs = self.pattern
        names = []
        for key, item in [*((None, item) for item in args), *sorted(kwargs.items())]:
            for leaf in patterns.leaves(item):
                if isinstance(leaf, TypeSpec):
                    parts = nest.flatten(leaf, expand_composites=True)
                    names += [key if part is item else None for part in parts]
        pairs = itertools.zip_longest(names, self.graph.parameters)
        return [name or tensor.op.name for name, tensor in pairs if tensor is not None]

    def refresh_captures(self) -> None:
        """Has to be called if the graph's captures are changed after a call."""
        self._shortcuts = {}
        self._run: Callable[[list[Any]], Any] | None = None
        self._stateful: bool | None = None
        self._call_attrs: Attrs | None = None

    def runs_eagerly(self) -> bool:
        """Whether all that it captures has a value."""
        return all(isinstance(tensor, EagerTensor) for tensor in self.graph.external_captures)

    def is_in_scope(self) -> bool:
        """Whether all that it captures can be used in the graph that is being built."""
        visible = []
        graph = context.graph
        while graph is not None:
            visible.append(graph)
            graph = graph.parent
        captures = self.graph.external_captures
        return all(t.graph in visible for t in captures if isinstance(t, SymbolicTensor))

    @property
    def run(self) -> Callable[[list[Any]], Any]:
        """Takes a list of arrays, one for each parameter, and gives the structured results."""
        if self._run is None:
            self._run = _runner(self.graph, self._output_specs, self.pack)
        return self._run

    def call_flat(self, tensors: Sequence[Any]) -> list[Any]:
        """Calls it with a tensor for each parameter, and gives the graph's outputs."""
        graph = self.graph
        inputs = [*tensors, *graph.external_captures]
        dtypes = [tensor.dtype for tensor in graph.outputs]
        if context.plain and all(type(tensor) is EagerTensor for tensor in inputs):
            arrays = [tensor._value for tensor in inputs]  # type: ignore[union-attr]
            return list(map(EagerTensor, upward.runtime.run_function(graph, arrays), dtypes))
        if context.graph is not None:
            for variable in self.variables:
                variable_accessed(variable)
        if self._stateful is None:
            self._stateful = is_stateful(graph)
        call = raw.StatefulPartitionedCall if self._stateful else raw.PartitionedCall
        if context.graph is not None or not all(isinstance(x, EagerTensor) for x in inputs):
            return call(inputs, Tout=dtypes, f=graph)
        # On an accelerator every call comes this way, and binding costs time for each variable.
        types, attrs = tuple([tensor.dtype for tensor in inputs]), self._call_attrs
        if attrs is None or tuple(attrs["Tin"]) != types:
            given = {"Tin": types, "Tout": dtypes, "f": graph}
            attrs = self._call_attrs = call.attrs_for(types, given)
        return apply(call, inputs, attrs)

    def _select(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        try:
            return self, self.cast(args, kwargs)
        except Mismatch as error:
            try:
                return self, self._cast_flat(args, kwargs)
            except Mismatch:
                raise TypeError(
                    f"Binding inputs to {self.graph.name}() failed: {error}\n"
                    f"{self.pretty_printed_signature()}"
                ) from None

    def cast(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """The tensors of a call. An argument that was traced as a Python value may be left out."""
        wanted_args, wanted_kwargs = self.pattern
        names = argument_names(self._signature, len(wanted_args))
        if len(args) > len(names):
            raise Mismatch(f"It takes {len(names)} positional arguments but got {len(args)}.")
        given = dict(zip(names, args, strict=False))
        for name, value in kwargs.items():
            if name in given or (name not in names and name not in wanted_kwargs):
                problem = "two values for the" if name in given else "an unexpected"
                raise Mismatch(f"It got {problem} argument {name!r}.")
            given[name] = value
        parameters: Any = self._signature.parameters if self._signature else {}
        tensors: list[Any] = []
        for name, wanted in [*zip(names, wanted_args, strict=True), *sorted(wanted_kwargs.items())]:
            if name in given:
                patterns.cast(wanted, given[name], tensors, name)
            elif any(isinstance(leaf, TypeSpec) for leaf in patterns.leaves(wanted)):
                if name not in parameters or parameters[name].default is Parameter.empty:
                    raise Mismatch(f"It is missing a required argument: {name!r}.")
                patterns.cast(wanted, parameters[name].default, tensors, name)
        return tensors

    def _cast_flat(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        names = self._arg_keywords
        if len(args) > self._num_positional_args or set(names[len(args) :]) != set(kwargs):
            raise Mismatch
        tensors: list[Any] = []
        values = [*args, *(kwargs[name] for name in names[len(args) :])]
        for parameter, value, name in zip(self.graph.parameters, values, names, strict=True):
            patterns.cast(self._flat_spec(parameter), value, tensors, name)
        return tensors

    def _flat_spec(self, parameter: SymbolicTensor) -> Any:
        """What a flat call may give. TensorFlow checks no shape there, and Keras saves the size of
        its first batch. So that size is free, unless the graph may have taken it as a constant."""
        size = parameter.shape[0] if parameter.shape.rank else None
        if size is None or not context.plain or _mentions(self.graph, size):
            return spec_of(parameter)
        return TensorSpec([None] + parameter.shape[1:], parameter.dtype)

    @property
    def name(self) -> bytes:
        return self.graph.name.encode()

    @property
    def function_def(self) -> Any:
        """Its graph as a `FunctionDef`."""
        return upward.serializer.function_to_proto(self.graph)

    @property
    def structured_input_signature(self) -> Any:
        """The positional and the keyword arguments, with specs in the place of tensors."""
        return patterns.map_leaves(patterns.resolve, self.pattern)

    @property
    def inputs(self) -> list[SymbolicTensor]:
        """The graph's parameters and captures."""
        return self.graph.inputs

    @property
    def outputs(self) -> list[SymbolicTensor]:
        return self.graph.outputs

    @property
    def captured_inputs(self) -> list[Any]:
        return self.graph.external_captures

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda s: getattr(s, "shape", None), self._output_specs)

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(lambda s: getattr(s, "dtype", None), self._output_specs)

    @property
    def variables(self) -> tuple[Any, ...]:
        """The variables that it captures."""
        captured = set(map(id, self.graph.external_captures))
        return tuple(v for v in self.graph.variables if id(v.handle) in captured)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def function_type(self) -> inspect.Signature:
        """Its signature, annotated with the specs of its arguments and results."""
        args, kwargs = self.structured_input_signature
        named = zip(argument_names(self._signature, len(args)), args, strict=True)
        parameters = [Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, annotation=a) for n, a in named]
        for name, item in kwargs.items():
            name = "".join(letter if letter.isalnum() else "_" for letter in name)
            name = name if name.isidentifier() else f"arg_{name}"
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=item))
        return inspect.Signature(parameters, return_annotation=self._output_specs)

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """Its parameters, results and captures, as text."""
        signature = self.function_type
        parameters = signature.parameters.values()
        result = _type_text(signature.return_annotation)
        if not verbose:
            listed = ", ".join(f"{p.name}: {_type_text(p.annotation)}" for p in parameters)
            return f"({listed}) -> {result}"
        lines = [f"  {p.name} ({p.kind.name}): {_type_text(p.annotation)}" for p in parameters]
        captures = [f"  {id(tensor)}: {spec_of(tensor)}" for tensor in self.captured_inputs]
        sections = ["Input Parameters:", *lines, "Output Type:", f"  {result}", "Captures:"]
        return "\n".join([*sections, *(captures or ["  None"])])

    def add_to_graph(self, g: object = None, overwrite: bool = False) -> None:
        """Nothing is needed: a graph holds the functions that its nodes call, and no others."""

    def add_gradient_functions_to_graph(self, g: object = None) -> None:
        """Nothing is needed, for the same reason."""

    def _list_all_concrete_functions_for_serialization(self) -> list[Any]:
        return [self]

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: Any) -> ConcreteFunction:
        return self

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.pretty_printed_signature(False)} at 0x{id(self):X}>"

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"


def _type_text(pattern: Any) -> str:
    kind = nest.kind_of(pattern)
    if not kind:
        return (
            repr(pattern)
            if pattern is None or isinstance(pattern, TypeSpec)
            else (f"Literal[{pattern!r}]")
        )
    items = [_type_text(item) for item in nest.children(pattern, kind)]
    if kind is nest.Kind.SEQUENCE and not nest.is_namedtuple(pattern):
        return f"{'List' if isinstance(pattern, list) else 'Tuple'}[{', '.join(items)}]"
    pairs = zip(nest.labels(pattern, kind), items, strict=True)
    title = "Dict" if kind is nest.Kind.MAPPING else type(pattern).__name__
    return f"{title}[{', '.join(f'[{label!r}, {item}]' for label, item in pairs)}]"


def _mentions(graph: FuncGraph, size: int) -> bool:
    """Whether a small constant or sized attribute of a graph, or of one it calls, holds `size`."""
    for node in graph.nodes:
        value = node.outputs[0].known if node.type == "Const" else node.attrs.get("num")
        if value is not None and np.size(value) <= 8 and np.any(np.asarray(value, object) == size):
            return True
        if any(_mentions(function, size) for function in node.functions):
            return True
    return False
