"""Gradients that users supply: for one function, or for a type of op."""

from __future__ import annotations

import functools
import inspect
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.autodiff import structures
from thinflow.autodiff.backward import Rule, is_differentiable, rule_of, set_rule, with_rule
from thinflow.autodiff.tape import BaseTape, Recording
from thinflow.autodiff.values import (
    DIFFERENTIABLE,
    dense,
    is_variable,
    zeros_like,
)
from thinflow.core import dtypes, nest, signatures
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context, recording_with
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dispatch import apply
from thinflow.core.graph import OPS, Application
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.opdef import Attrs, OpDef
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor, variable_of
from thinflow.core.types import Gradient
from thinflow.core.variable import is_variable as acts_as_variable

_NAMED: dict[str, Rule] = {}


class VariableWatcher:
    """A recorder that only notes which trainable variables are used."""

    def __init__(self) -> None:
        self.variables: dict[int, Any] = {}

    def record(self, op: OpDef, inputs: Any, attrs: Attrs, outputs: Any) -> None:
        for tensor in inputs:
            if tensor.dtype is dtypes.resource and outputs and is_differentiable(op, attrs):
                variable = variable_of(tensor)
                if variable is not None and variable.trainable:
                    self.variables[id(variable.handle)] = variable


class _Decorated:
    """`function` run through `run`. As a method it binds first, so `self` is no argument."""

    def __init__(self, run: Callable[..., Any], function: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._run, self._function = run, function

    @property
    def __signature__(self) -> inspect.Signature:
        return signatures.signature(self._function)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        return _Decorated(self._run, self._function.__get__(instance, owner))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._function, args, kwargs)


def custom_gradient(f: Any = None) -> Any:
    """Decorates a function that returns its result and the function that is its gradient.

    That takes an upstream for each result, and gives a gradient for each positional argument. If
    `f` uses variables it also takes `variables=`, and gives a second list with their gradients.
    """
    return custom_gradient if f is None else _Decorated(_run_with_gradient, f)


def _as_tensor(value: Any) -> Any:
    """The tensor that a result or an argument is differentiated by, if there is one."""
    if isinstance(value, CompositeTensor):
        return structures.source_tensor(value) if structures.has_values(value) else None
    return convert_to_tensor(value) if hasattr(type(value), "__tf_tensor__") else None


def _read_if_variable(value: Any) -> Any:
    return convert_to_tensor(value) if acts_as_variable(value) else value


def _run_with_gradient(function: Any, args: Any, kwargs: Any) -> Any:
    if context.graph is not None:  # In a graph, the function sees the values of variables.
        args = nest.map_structure(_read_if_variable, args)
    watcher = VariableWatcher()
    with recording_with((*context.recorders, watcher)):
        result, gradient_function = function(*args, **kwargs)
    arguments = nest.flatten(args)
    for argument in filter(is_variable, arguments):
        watcher.variables.pop(id(argument.handle), None)
    variables = list(watcher.variables.values())
    if variables and not _takes_variables(gradient_function):
        raise TypeError(
            "@tf.custom_gradient grad_fn must accept keyword argument 'variables', since the "
            f"function uses the variables {[variable.name for variable in variables]}."
        )
    results = [
        leaf if leaf is None or isinstance(leaf, CompositeTensor) else convert_to_tensor(leaf)
        for leaf in nest.flatten(result)
    ]
    outputs = [_as_tensor(leaf) for leaf in results]
    sources = [_as_tensor(leaf) for leaf in (*arguments, *variables)]
    inputs = [tensor for tensor in (*outputs, *sources) if tensor is not None]
    output_count = sum(tensor is not None for tensor in outputs)

    def rule(node: Any, upstreams: list[Any]) -> Sequence[Any]:
        remaining = iter(zip(upstreams, node.outputs, strict=True))
        given = [
            None if tensor is None else structures.shaped_like(leaf, _or_zeros(*next(remaining)))
            for leaf, tensor in zip(results, outputs, strict=True)
        ]
        gradients = _call_gradient(gradient_function, given, len(arguments), variables)
        return [None] * output_count + [
            None if gradient is None else structures.upstream_tensor(gradient, tensor)
            for gradient, tensor in zip(gradients, sources, strict=True)
            if tensor is not None
        ]

    op = OPS["IdentityN"]
    attrs = with_rule(op, inputs, {"T": [tensor.dtype for tensor in inputs]}, rule)
    marked = iter(apply(op, inputs, attrs))
    results = [
        leaf if tensor is None else structures.shaped_like(leaf, next(marked))
        for leaf, tensor in zip(results, outputs, strict=True)
    ]
    return nest.pack_sequence_as(result, results)


def _or_zeros(upstream: Any, output: Tensor) -> Any:
    if upstream is None and output.dtype in DIFFERENTIABLE:
        return zeros_like(output)
    return upstream


def _takes_variables(function: Any) -> bool:
    parameters = signatures.signature(function).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _call_gradient(function: Any, upstreams: Any, count: int, variables: list[Any]) -> list[Any]:
    """Calls the user's gradient, for a flat list: the arguments' and then the variables'."""
    upstreams = [dense(upstream) for upstream in upstreams]
    of_variables: Any = []
    if variables:
        gradients, of_variables = function(*upstreams, variables=variables)
        if len(of_variables) != len(variables):
            raise ValueError(
                "Must return gradient for each variable from @custom_gradient grad_fn: there are "
                f"{len(variables)} variables and {len(of_variables)} gradients."
            )
    else:
        gradients = function(*upstreams)
    gradients = [] if gradients is None and not count else nest.flatten(gradients)
    if len(gradients) != count:
        raise ValueError(
            f"custom_gradient function expected to return {count} gradients, one for each "
            f"positional argument, but returned {len(gradients)} instead."
        )
    return [*gradients, *of_variables]


def recompute_grad(f: Callable[..., Any]) -> Any:
    """Makes the gradient of `f` run it again, so that its intermediates need not be kept."""
    return _Decorated(_run_recomputed, f)


def _run_recomputed(function: Any, args: Any, kwargs: Any) -> Any:
    def forward(args: Any, kwargs: Any) -> Any:
        unrecorded = [each for each in context.recorders if not isinstance(each, Recording)]
        with recording_with(tuple(unrecorded)):
            return function(*args, **kwargs), backward

    def backward(*upstreams: Any, variables: Any = None) -> Any:
        leaves = nest.flatten((args, kwargs))
        positions = [index for index, leaf in enumerate(leaves) if _is_source(leaf)]
        with BaseTape() as tape:
            for index in positions:
                # One tensor may be given twice, and needs a gradient of its own each time.
                if isinstance(leaves[index], Tensor):
                    leaves[index] = raw.Identity(leaves[index])
            sources = [*(leaves[index] for index in positions), *(variables or ())]
            tape.watch(sources)
            again = nest.pack_sequence_as((args, kwargs), leaves)
            results = nest.flatten(function(*again[0], **again[1]))
        pairs = [pair for pair in zip(results, upstreams, strict=True) if pair[1] is not None]
        found = tape.gradient([p[0] for p in pairs], sources, [p[1] for p in pairs], "zero")
        of_leaves = dict(zip(positions, found, strict=False))
        gradients = [of_leaves.get(index) for index in range(len(leaves))]
        return (gradients, found[len(positions) :]) if variables else gradients

    return _run_with_gradient(forward, (args, kwargs), {})


def _is_source(leaf: Any) -> bool:
    usable = isinstance(leaf, Tensor) or is_variable(leaf) or structures.has_values(leaf)
    return usable and structures.source_tensor(leaf).dtype in DIFFERENTIABLE


def grad_pass_through(f: Callable[..., Any]) -> Any:
    """Makes `f` count as the identity when it is differentiated."""

    def passing(*args: Any, **kwargs: Any) -> Any:
        def gradient(*upstreams: Any, variables: Any = None) -> Any:
            return (upstreams, [None] * len(variables)) if variables else upstreams

        return f(*args, **kwargs), gradient

    return functools.update_wrapper(custom_gradient(passing), f, updated=())


class RegisterGradient:
    """Decorates `gradient(op, *upstreams)` as the gradient of a type of op that has none.

    Under any other name, it is for `Graph.gradient_override_map` to refer to.
    """

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"op_type must be a string, not {op_type!r}.")
        self._op_type = op_type

    def __call__(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """Registers `f` and returns it."""
        _register(self._op_type, as_rule(f, self._op_type))
        return f


def as_rule(f: Callable[..., Any], name: str) -> Rule:
    """The rule that calls `f(op, *upstreams)`."""

    def rule(node: Any, upstreams: list[Any]) -> Sequence[Any]:
        found = f(node, *map(dense, map(_or_zeros, upstreams, node.outputs)))
        gradients = list(found) if isinstance(found, list | tuple) else [found]
        if len(gradients) != len(node.inputs):
            raise ValueError(
                f"The gradient {name} gave {len(gradients)} results for the "
                f"{len(node.inputs)} inputs of {node.type}."
            )
        return [
            each if each is None or type(each) is IndexedSlices else convert_to_tensor(each)
            for each in gradients
        ]

    return rule


def no_gradient(op_type: str) -> None:
    """Declares that a type of op passes on no gradient, rather than it being an error to ask."""
    if not isinstance(op_type, str):
        raise TypeError(f"op_type must be a string, not {op_type!r}.")
    _register(op_type, lambda node, upstreams: ())


def _register(name: str, rule: Rule) -> None:
    op = OPS.get(name)
    if name in _NAMED or (op and (op.gradient or not op.differentiable)):
        raise KeyError(f"A gradient is already registered under the name {name!r}.")
    _NAMED[name] = rule
    if op is not None:
        set_rule(op, rule)


def is_registered(name: str) -> bool:
    """Whether a gradient goes by this name: one that was registered, or an op's own."""
    return name in _NAMED or (name in OPS and OPS[name].gradient is not None)


@functools.cache
def name_for(rule: Rule) -> str:
    """Registers a rule for good, under a name that no other process gives out."""
    name = f"CustomGradient-{uuid.uuid4().hex}"
    _NAMED[name] = rule
    return name


def named_gradient(name: str, node: Application, upstreams: list[Gradient]) -> Sequence[Any]:
    if name in _NAMED:
        return _NAMED[name](node, upstreams)
    if not is_registered(name):
        raise LookupError(
            f"No gradient is registered under the name {name!r}, which a {node.type} node asks "
            "for. If the node comes from a file, its custom gradient was not saved with it."
        )
    node_type, rule = rule_of(OPS[name])
    other = node_type(node.op_def, node.inputs, node.attrs, node.outputs)
    other.wanted = node.wanted
    return rule(other, upstreams)
