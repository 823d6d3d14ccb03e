"""`OpDef`: everything about one op, and how its rules are called."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np

from thinflow.core.columns import Column, accepting_columns, without_columns
from thinflow.core.context import context
from thinflow.core.dtypes import DType, string
from thinflow.core.errors import InvalidArgumentError, UnimplementedError
from thinflow.core.locks import cached_property
from thinflow.core.signature import REQUIRED, Argument, Attribute, parse_signature
from thinflow.core.tensor import box
from thinflow.core.upward import upward

if TYPE_CHECKING:
    from thinflow.core.graph import Application, FuncGraph, Operation
    from thinflow.core.resources import Cell
    from thinflow.core.tensor import SymbolicTensor

# NumPy keeps its error state in a context variable. Running a kernel in a copy of this context
# silences its warnings for a tenth of what `np.errstate` costs.
with np.errstate(all="ignore"):
    QUIET = contextvars.copy_context()

# Below about this many elements, NumPy is done before a compiled kernel pays for its compilation.
COMPILE_FROM = 1 << 18
# A lowering that NumPy evaluates makes a pass and a temporary array for each of its primitives.
_COMPILE_LOWERING_FROM = 1 << 14


GradientRule: TypeAlias = "Callable[[Application, list[Any]], Sequence[Any]]"
"""(node, an upstream or `None` for each output) -> a gradient or `None` for each input."""


class DirectCall(NamedTuple):
    """All that a small eager call needs, for one op with one choice of dtypes and attributes."""

    kernel: Callable[..., Any]
    dtype: DType
    """That of the one result."""
    limit: float
    """The size from which an input is not small."""
    op: OpDef
    attrs: Attrs


class Attrs(dict[str, Any]):
    """A complete, checked set of attributes, which never changes, and what belongs with it.

    Every copy of a node shares it, and so do eager calls that have equal attributes.
    """

    __slots__ = (
        "bound_rules",
        "callback",
        "compile_from",
        "custom_gradient",
        "direct",
        "executables",
        "output_dtypes",
        "state",
    )

    def __init__(self) -> None:
        self.output_dtypes: list[DType] = []
        self.compile_from = float("inf")
        """The size of an input from which an eager call is compiled."""
        self.custom_gradient: GradientRule | None = None
        """The rule that this use has in place of its op's. Set it only on a fresh `bind`."""
        self.callback: object = None
        """The Python function that a `token` attribute names, which this keeps alive."""
        self.state: Cell | None = None
        """The op's hidden variable when it runs eagerly, if it has one."""
        self.executables: dict[object, Any] = {}
        """What the runtime compiled for eager calls, by device."""
        self.bound_rules: dict[str, Callable[..., Any]] = {}
        """The op's rules with these attributes filled in, as far as they have been used."""
        self.direct: DirectCall | None = None
        """How a small eager call is made, if it needs no more than the kernel."""


class OpDef:
    """One op. `thinflow.core.registry.op` makes it and documents the rules and flags."""

    shape: Any = None
    kernel: Any = None
    lower: Any = None
    gradient: Any = None
    known: Any = None
    expand: Callable[[Application], FuncGraph | None] | None = None
    state: Any = None
    on_buffers: Callable[..., Sequence[Any]] | None = None
    """A host step that takes its values where they are on an accelerator, and its attributes."""
    free_axes: Callable[..., object] | None = None
    differentiable = True
    stateful = False
    effects = False
    rearranges = False
    moves_strings = False
    takes_columns = False
    elementwise = False
    kernel_checks_shapes = False
    compile_from: float = COMPILE_FROM

    def __init__(
        self, name: str, inputs: str, outputs: str, attrs: str, allowed: Mapping[str, Any]
    ) -> None:
        self.name = name
        self.family = ""
        """The name of the module that defines it."""
        self._declaration = inputs, outputs, attrs, allowed

    def define(self, members: Mapping[str, Any]) -> None:
        for key, member in members.items():
            if not key.startswith("_"):
                if not hasattr(OpDef, key):
                    raise TypeError(f"Op {self.name} defines {key}, which is no rule or flag.")
                setattr(self, key, member.__func__ if isinstance(member, staticmethod) else member)
        self.stateful = self.stateful or self.effects or self.state is not None
        if self.lower is None or self.stateful:
            self.compile_from = members.get("compile_from", float("inf"))
        elif self.kernel is None:
            self.compile_from = members.get("compile_from", _COMPILE_LOWERING_FROM)

    # A signature is parsed at first use, since a program uses few of the ops.
    @cached_property
    def _signature(self) -> tuple[tuple[Argument, ...], tuple[Argument, ...], dict[str, Attribute]]:
        return parse_signature(*self._declaration)

    @cached_property
    def inputs(self) -> tuple[Argument, ...]:
        return self._signature[0]

    @cached_property
    def outputs(self) -> tuple[Argument, ...]:
        return self._signature[1]

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        return self._signature[2]

    @cached_property
    def has_functions(self) -> bool:
        return any("func" in attribute.kind for attribute in self.attributes.values())

    @property
    def attr(self) -> list[Attribute]:
        """The attributes, under the name that TensorFlow's `OpDef` message has for them."""
        return list(self.attributes.values())

    @cached_property
    def has_list_inputs(self) -> bool:
        return any(argument.is_list for argument in self.inputs)

    @cached_property
    def single_output(self) -> bool:
        return len(self.outputs) == 1 and not self.outputs[0].is_list

    @property
    def runnable(self) -> bool:
        return self.kernel is not None or self.lower is not None

    def numbered_output(self, node: Operation, index: int) -> SymbolicTensor | None:
        """The output of a node of this op that a name such as "node:1" means."""
        return node.outputs[index] if index < len(node.outputs) else None

    def bind(self, input_dtypes: Sequence[DType], given: Mapping[str, Any]) -> Attrs:
        """Checks and completes attributes. Only those that size list inputs cannot be left out."""
        attrs = Attrs()
        for name, value in given.items():
            attribute = self.attributes.get(name)
            if attribute is None:
                raise TypeError(f"{self.name} has no attribute {name!r}.")
            try:
                attrs[name] = attribute.normalize(value)
            except TypeError as error:
                raise TypeError(f"Attribute {name!r} of {self.name}: {error}") from None
        self._bind_input_types(input_dtypes, attrs)
        for name, attribute in self.attributes.items():
            if name not in attrs:
                if attribute.default is REQUIRED:
                    raise TypeError(f"{self.name} needs the attribute {name!r}.")
                attrs[name] = attribute.default
            if attribute.allowed is not None:
                self._check_allowed(attribute, attrs[name])
        attrs.output_dtypes = [dtype for output in self.outputs for dtype in output.dtypes(attrs)]
        # NumPy converts 16-bit floats one at a time, which makes it some thirty times slower.
        is_half = any(dtype.is_floating and dtype.size == 2 for dtype in input_dtypes)
        attrs.compile_from = self.compile_from / (16 if is_half else 1)
        return attrs

    def _bind_input_types(self, input_dtypes: Sequence[DType], attrs: Attrs) -> None:
        arguments = self.arguments_of(attrs)
        if len(arguments) != len(input_dtypes):
            raise ValueError(
                f"{self.name} takes {len(arguments)} tensors, not {len(input_dtypes)}."
            )
        first: dict[str, str] = {}
        for argument, dtype in zip(arguments, input_dtypes, strict=True):
            if argument.type_list_attr:
                continue
            dtype, wanted, other = dtype.base_dtype, argument.dtype, None
            if argument.type_attr:
                wanted = attrs.setdefault(argument.type_attr, dtype)
                other = first.get(argument.type_attr)
                first.setdefault(argument.type_attr, argument.name)
            if dtype is wanted or wanted is None:
                continue
            if other is None:
                needs = f"{argument.name} to be {wanted.name}, but it is {dtype.name}"
            elif other == argument.name:
                needs = f"all of {other} to have one dtype, but got {wanted.name} and {dtype.name}"
            else:
                needs = (
                    f"{other} and {argument.name} to have one dtype, but {other} is "
                    f"{wanted.name} and {argument.name} is {dtype.name}"
                )
            raise _mistake(
                TypeError,
                f"{self.name} needs {needs}. Convert it, for example with "
                f"tf.cast({argument.name}, tf.{wanted.name}).",
            )

    def _check_allowed(self, attribute: Attribute, value: Any) -> None:
        assert attribute.allowed is not None
        for item in value if attribute.kind.startswith("list(") else (value,):
            if item not in attribute.allowed:
                choices = ", ".join(sorted(getattr(c, "name", c) for c in attribute.allowed))
                raise _mistake(
                    TypeError if isinstance(item, DType) else ValueError,
                    f"{self.name} cannot take {attribute.name}={getattr(item, 'name', item)}. "
                    f"It takes {choices}.",
                )

    def arguments_of(self, attrs: Mapping[str, Any]) -> Sequence[Argument]:
        """For each input tensor, the argument that it belongs to."""
        if not self.has_list_inputs:
            return self.inputs
        return [argument for argument in self.inputs for _ in range(argument.count(attrs))]

    @staticmethod
    def group(
        arguments: Sequence[Argument], flat: Sequence[Any], attrs: Mapping[str, Any]
    ) -> list[Any]:
        """One item for each argument: a value, or a list for a list argument."""
        grouped, position = [], 0
        for argument in arguments:
            count = argument.count(attrs)
            grouped.append(
                list(flat[position : position + count]) if argument.is_list else flat[position]
            )
            position += count
        return grouped

    @staticmethod
    def flatten(arguments: Sequence[Argument], grouped: Any) -> list[Any]:
        """Undoes `group`. With just one argument, `grouped` is its item and not a sequence."""
        if len(arguments) == 1:
            return list(grouped) if arguments[0].is_list else [grouped]
        flat: list[Any] = []
        for argument, item in zip(arguments, grouped if arguments else (), strict=True):
            flat.extend(item) if argument.is_list else flat.append(item)
        return flat

    def bound_rule(self, rule: str, attrs: Attrs) -> Callable[..., Any]:
        """A rule with the attributes that it names as keyword-only parameters filled in."""
        bound = attrs.bound_rules.get(rule)
        if bound is None:
            bound = getattr(self, rule)
            code = getattr(getattr(bound, "__wrapped__", bound), "__code__", None)
            if code is not None:
                named = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
                takes_all = code.co_flags & 0x08
                chosen = {key: attrs[key] for key in attrs if takes_all or key in named}
                bound = functools.partial(bound, **chosen) if chosen else bound
            if rule == "kernel" and self._needs_columns_adapted(attrs):
                bound = accepting_columns(bound, self.rearranges or self.moves_strings)
            attrs.bound_rules[rule] = bound
        return bound

    def _needs_columns_adapted(self, attrs: Attrs) -> bool:
        if self.takes_columns or self.has_functions:
            return False
        return any(t.base_dtype is string for each in self.inputs for t in each.dtypes(attrs))

    def call_rule(self, rule: str, inputs: Sequence[Any], attrs: Attrs) -> list[Any]:
        """Calls `shape`, `known`, `kernel` or `lower` on flat inputs, for flat outputs.

        A hidden variable comes after the declared inputs.
        """
        if self.has_list_inputs:
            declared = len(self.arguments_of(attrs))
            inputs = [*self.group(self.inputs, inputs, attrs), *inputs[declared:]]
        results = self.bound_rule(rule, attrs)(*inputs)
        return [results] if self.single_output else self.flatten(self.outputs, results)

    def run_kernel(self, arrays: Sequence[np.ndarray], attrs: Attrs) -> list[np.ndarray]:
        """Computes the op with NumPy."""
        if self.kernel is None:
            if self.lower is None:
                raise UnimplementedError.of(f"thinflow does not have the op {self.name}.")
            return QUIET.copy().run(
                upward.families.run_lowering, self, attrs, without_columns(arrays)
            )
        if self.effects:  # It may call the user's Python, which keeps its own context.
            results = self.call_rule("kernel", arrays, attrs)
        else:
            results = QUIET.copy().run(self.call_rule, "kernel", arrays, attrs)
        return [
            result if type(result) is np.ndarray else as_array(result, dtype)
            for result, dtype in zip(results, attrs.output_dtypes, strict=True)
        ]

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def as_array(result: object, dtype: DType) -> np.ndarray:
    """The array of a kernel's result that is a scalar, a resource or a variant."""
    if result is None or dtype.numpy.hasobject:
        return cast(np.ndarray, result) if isinstance(result, Column) else box(result)
    return np.asarray(result, dtype.numpy)


def _mistake(when_tracing: type[Exception], message: str) -> Exception:
    return InvalidArgumentError.of(message) if context.graph is None else when_tracing(message)
