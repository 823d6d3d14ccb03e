"""`tf.function`: a Python function with a trace for each kind of call."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import logging
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from thinflow.compiler import statistics
from thinflow.core import nest, signatures
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import building, context
from thinflow.core.garbage import seldom_collected
from thinflow.core.graph import PACKAGE_FOLDER
from thinflow.core.locks import new_lock
from thinflow.core.scopes import inside_function
from thinflow.core.tensor import variable_of
from thinflow.core.trackable import CHECKPOINT
from thinflow.core.type_spec import TensorSpec, TypeSpec
from thinflow.core.variable import Variable
from thinflow.tracing import patterns
from thinflow.tracing.autograph.conversion import check_features, converted
from thinflow.tracing.building import (
    TracedGraph,
    add_parameters,
    as_result,
    flat_tensors,
    set_outputs,
    spec_of,
    with_tensors,
)
from thinflow.tracing.concrete import ConcreteFunction, argument_names
from thinflow.tracing.patterns import ByIdentity, Mismatch, VariableSpec
from thinflow.tracing.shortcuts import Settings, TracedCallable
from thinflow.tracing.tracebacks import drop_our_frames

# A warning is due when this many of that many calls in a row have been traced.
_TRACES, _CALLS = 5, 10
_OF_HANDLE = ("_handle", "_cell", "_shape", "_graph_element", "_initializer", "_initial_value")
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every `tf.function` call its Python function directly, or stop doing so."""
    Settings.run_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """What `run_functions_eagerly` was last given."""
    return Settings.run_eagerly


def signature_of(function: Any) -> inspect.Signature:
    """The parameters that a call binds to. Only our own wrappers are known to pass them on."""
    if isinstance(function, TracedCallable):
        return getattr(function, "_signature", None) or _ANY_ARGUMENTS
    code = getattr(function, "__code__", None)
    ours = code is not None and code.co_filename.startswith(PACKAGE_FOLDER)
    try:
        return signatures.signature(function, follow_wrapped=ours)
    except ValueError:
        return _ANY_ARGUMENTS


@seldom_collected()
def trace(
    python_function: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
    autograph: bool = True,
    name: str | None = None,
    signature: inspect.Signature | None = None,
    tensors: Sequence[Any] = (),
    on_variable_created: Callable[[Any], None] | None = None,
) -> ConcreteFunction:
    """Traces a function once, for arguments that are nests of specs and Python values.

    `tensors` are those of the call that caused it, if any.
    """
    graph = TracedGraph(name or getattr(python_function, "__name__", "function"))
    graph.on_variable_created, graph.autograph = on_variable_created, autograph
    graph.arguments = tensors
    signature = signature or signature_of(python_function)
    examples = iter(tensors)
    variables: dict[Any, Any] = {}

    def stand_in(name: str, leaf: Any) -> Any:
        if not isinstance(leaf, TypeSpec):
            return patterns.resolve(leaf)
        if not isinstance(leaf, VariableSpec):
            return add_parameters(graph, leaf, name, examples)
        handle = next(examples, None)
        value = add_parameters(graph, leaf, name, iter([handle]))
        # Python code sees the name and other attributes of the variable that caused the trace.
        if handle is not None and (given := variable_of(handle)) is not None:
            vars(value).update(item for item in vars(given).items() if item[0] not in _OF_HANDLE)
        return value if leaf.alias_id is None else variables.setdefault(leaf.alias_id, value)

    names = argument_names(signature, len(args))
    named = [*zip(names, args, strict=True), *sorted((kwargs or {}).items())]
    with building(graph):
        values = {n: patterns.map_leaves(functools.partial(stand_in, n), p) for n, p in named}
        target = converted(python_function, requested=True) if autograph else python_function
        results = target(*[values[n] for n in names], **{n: values[n] for n in kwargs or ()})
        results = nest.map_structure(as_result, results)
        set_outputs(graph, flat_tensors(results))
        graph.structured_outputs = with_tensors(results, graph.outputs)
        specs = nest.map_structure(spec_of, results)
    graph.arguments, graph.on_variable_created = (), None
    labelled = {name: _with_names(name, pattern) for name, pattern in named}
    inputs = tuple(labelled[n] for n in names), {n: labelled[n] for n in kwargs or ()}
    graph.structured_input_signature = inputs
    concrete = ConcreteFunction(graph, inputs, specs, signature)
    concrete.structured_outputs = graph.structured_outputs
    if concrete.runs_eagerly():
        graph.parent = None
    return concrete


def _with_names(name: str, pattern: Any) -> Any:
    if type(pattern) is TensorSpec:
        return TensorSpec(pattern.shape, pattern.dtype, pattern.name or name)
    kind = nest.kind_of(pattern)
    if not kind or type(pattern) is range:
        return pattern
    items = zip(nest.labels(pattern, kind), nest.children(pattern, kind), strict=True)
    return nest.rebuild(pattern, kind, [_with_names(f"{name}_{key}", item) for key, item in items])


def _most_specific(traces: Sequence[ConcreteFunction], strict: bool = True) -> Any:
    best = None
    for concrete in traces:
        if best is None or (
            patterns.covers(best.pattern, concrete.pattern, strict)
            and not patterns.covers(concrete.pattern, best.pattern, strict)
        ):
            best = concrete
    return best


def _refuse_variable(variable: Variable) -> None:
    """Raises, unless the variable was made under `init_scope`, which runs only while tracing."""
    if not inside_function():
        return
    raise ValueError(
        f"tf.function only supports singleton tf.Variables created on the first call, but "
        f"{variable.name!r} was made in a later trace. Make each variable once, or outside the "
        "function."
    )


def _forget(traces: list[ConcreteFunction], shortcuts: dict[Any, Any], _: Any) -> None:
    """Drops the traces for arguments that no longer exist."""
    shortcuts.clear()
    for concrete in list(traces):
        leaves = patterns.leaves(concrete.pattern)
        if any(isinstance(leaf, ByIdentity) and leaf.get() is None for leaf in leaves):
            with contextlib.suppress(ValueError):
                traces.remove(concrete)


class FunctionSpec(NamedTuple):
    fullargspec: inspect.FullArgSpec
    input_signature: tuple[Any, ...] | None

    @property
    def arg_names(self) -> list[str]:
        return self.fullargspec.args


class Function(TracedCallable):
    """A Python function that runs as compiled graphs. `tf.function` makes it."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        name: str | None = None,
        input_signature: Any = None,
        autograph: bool = True,
        jit_compile: bool | None = None,
        reduce_retracing: bool = False,
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"{python_function!r} is not a callable object.")
        if input_signature is not None:
            if not isinstance(input_signature, list | tuple):
                raise TypeError(
                    f"input_signature must be a tuple or a list, not {type(input_signature)}."
                )
            if not all(isinstance(s, TypeSpec | None) for s in nest.flatten(input_signature)):
                raise TypeError(
                    f"input_signature must be a nest of TensorSpecs, but it is {input_signature}."
                )
            input_signature = tuple(input_signature)
        functools.update_wrapper(self, python_function, updated=())
        self.__name__ = self._name = name or getattr(python_function, "__name__", "function")
        self._python_function = python_function
        self.__signature__ = self._signature = signature_of(python_function)
        self._input_signature = input_signature
        if input_signature is not None:
            self._check_input_signature()
        self._autograph = autograph
        self._jit_compile = jit_compile
        self._reduce_retracing = reduce_retracing
        self._start_afresh()

    def _check_input_signature(self) -> None:
        """A method that is still unbound is checked when it is traced."""
        owner = getattr(self._python_function, "__qualname__", "").rpartition(".")[0]
        if (
            owner.rpartition(".")[2] in ("", "<locals>")
            and "self" not in self._signature.parameters
        ):
            self._bound_signature()

    def _bound_signature(self) -> tuple[Any, Any]:
        try:
            return self._bind(self._input_signature, {})
        except TypeError as error:
            raise TypeError(f"The input_signature does not fit the function. {error}") from None

    def _start_afresh(self) -> None:
        self._traces: list[ConcreteFunction] = []
        self._shortcuts = {}
        self._lock = new_lock()
        self._tracing_count = 0
        self._traced_at: collections.deque[int] = collections.deque(maxlen=_TRACES)
        self._warned = False
        self._methods: dict[int, list[Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        cached = ("_traces", "_shortcuts", "_lock", "_methods")
        return {name: value for name, value in self.__dict__.items() if name not in cached}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_afresh()

    @property
    def python_function(self) -> Callable[..., Any]:
        """The function that was decorated."""
        return self._python_function

    @property
    def input_signature(self) -> Any:
        return self._input_signature

    @property
    def function_type(self) -> inspect.Signature:
        return self._signature

    @property
    def function_spec(self) -> FunctionSpec:
        """The parameters in the older form, which Keras 2 reads."""
        return FunctionSpec(inspect.getfullargspec(self), self._input_signature)

    @property
    def _concrete_variable_creation_fn(self) -> ConcreteFunction | None:
        """The first trace, whose graph Keras 2 shows in TensorBoard."""
        return self._traces[0] if self._traces else None

    @property
    def name(self) -> str:
        return self._name

    def experimental_get_tracing_count(self) -> int:
        """How many times the Python function has been traced."""
        return self._tracing_count

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, among which specs may stand for tensors."""
        try:
            if self._input_signature is not None and not args and not kwargs:
                return self._signature_trace()
            return self._select(args, kwargs)[0]
        except Exception as error:
            drop_our_frames(error)
            raise

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """The signature of each trace, as text."""
        texts = [c.pretty_printed_signature(verbose) for c in self._list_all_concrete_functions()]
        return ("\n\n" if verbose else "\n").join(texts)

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        if self._input_signature is not None:
            self.get_concrete_function()
        return list(self._traces)

    def _list_all_concrete_functions_for_serialization(self) -> list[ConcreteFunction]:
        def can_be_saved(concrete: ConcreteFunction) -> bool:
            leaves = patterns.leaves(concrete.pattern)
            stands_alone = concrete.runs_eagerly() and concrete.replica is None
            return stands_alone and not any(isinstance(x, ByIdentity) for x in leaves)

        return list(filter(can_be_saved, self._list_all_concrete_functions()))

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        if save_type == CHECKPOINT:
            return {}
        traces = self._list_all_concrete_functions_for_serialization()
        return {f"trace_{index}": concrete for index, concrete in enumerate(traces)}

    def _call_slowly(
        self, args: Sequence[Any], kwargs: dict[str, Any], key: list[Any], arrays: list[Any]
    ) -> Any:
        if Settings.run_eagerly:
            return self.python_function(*args, **kwargs)
        return super()._call_slowly(args, kwargs, key, arrays)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"Binding inputs to {self._name}() failed: {error}.") from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def _select(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        if self._input_signature is not None:
            concrete = self._signature_trace()
            try:
                return concrete, concrete.cast(args, kwargs)
            except Mismatch as error:
                raise TypeError(
                    f"Binding inputs to {self._name}() failed: {error} Its input_signature is "
                    f"{self._input_signature}."
                ) from None
        tensors: list[Any] = []
        pattern = patterns.describe(self._bind(args, kwargs), tensors)
        return self._trace_for(pattern, tensors), tensors

    def _signature_trace(self) -> ConcreteFunction:
        last = self._traces[-1] if self._traces else None
        if last is not None and last.replica == context.replica and last.is_in_scope():
            return last
        return self._trace_for(patterns.describe(self._bound_signature(), []), [])

    def _find(self, pattern: Any) -> Any:
        fitting = [c for c in list(self._traces) if patterns.covers(c.pattern, pattern)]
        usable = [c for c in fitting if c.replica == context.replica and c.is_in_scope()]
        return _most_specific(usable)

    def _trace_for(self, pattern: Any, tensors: list[Any]) -> ConcreteFunction:
        concrete = self._find(pattern)
        if concrete is not None:
            return concrete
        with self._lock:
            # Another thread may have traced it in the meantime.
            return self._find(pattern) or self._add_trace(pattern, tensors)

    def _add_trace(self, pattern: Any, tensors: list[Any]) -> ConcreteFunction:
        self._traces[:] = [c for c in self._traces if c.runs_eagerly() or c.is_in_scope()]
        self._warn_of_retracing(pattern)
        if self._reduce_retracing:
            for other in list(self._traces):
                with contextlib.suppress(Mismatch):
                    pattern = patterns.generalize(pattern, other.pattern)
        created: list[Variable] = []
        first = not self.__dict__.get("_has_been_traced")

        def note(variable: Variable) -> None:
            if not first:
                _refuse_variable(variable)
            created.append(variable)

        concrete = self._trace(pattern, tensors, note)
        self._has_been_traced = True
        if created:
            # Later calls will find the variables made, and so may take another path.
            concrete = self._trace(pattern, tensors, _refuse_variable)
        forget = functools.partial(_forget, self._traces, self._shortcuts)
        for leaf in patterns.leaves(pattern):
            if isinstance(leaf, ByIdentity) and isinstance(leaf.get, weakref.ref):
                leaf.get = weakref.ref(leaf.get(), forget)
        concrete.replica = context.replica
        self._traces.append(concrete)
        self._shortcuts.clear()
        return concrete

    def _trace(self, pattern: Any, tensors: list[Any], on_variable: Any) -> ConcreteFunction:
        self._tracing_count += 1
        statistics.count("traces")
        args, kwargs = pattern
        options = self._autograph, self._name, self._signature, tensors, on_variable
        return trace(self.python_function, args, kwargs, *options)

    def _warn_of_retracing(self, pattern: Any) -> None:
        if context.graph is not None or self._calls in (0, *self._traced_at):
            return
        self._traced_at.append(self._calls)
        calls = self._calls - self._traced_at[0] + 1
        if self._warned or not self._traces or len(self._traced_at) < _TRACES or calls > _CALLS:
            return
        self._warned = True
        old, new = (
            dict(zip(argument_names(self._signature, len(args)), args, strict=True)) | kwargs
            for args, kwargs in (self._traces[-1].pattern, pattern)
        )
        changes = [patterns.first_difference(old[n], new[n], n) for n in new if n in old]
        logging.getLogger("tensorflow").warning(
            "%d out of the last %d calls to %s triggered tf.function retracing, which is slow. "
            "This time %s.",
            _TRACES,
            calls,
            self._name,
            ", and ".join(filter(None, changes)) or "other arguments were given",
        )

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """As a method it has traces of its own for each instance."""
        if instance is None:
            return self
        entry = self._methods.get(id(instance))
        if entry is None:
            if isinstance(instance, CompositeTensor) or not type(instance).__weakrefoffset__:
                return types.MethodType(self, instance)
            entry = self._new_method(instance)
        method = entry[1]()
        if method is None:
            method = object.__new__(_Method)
            method.__dict__ = entry[0]
            method._instance = instance
            entry[1] = weakref.ref(method)
        return method

    def _new_method(self, instance: Any) -> list[Any]:
        options = self._input_signature, self._autograph, self._jit_compile, self._reduce_retracing
        bound = types.MethodType(self._python_function, instance)
        state = Function(bound, self._name, *options).__dict__
        del state["__wrapped__"]
        state["_python_function"] = self._python_function
        methods, key = self._methods, id(instance)
        watcher = weakref.ref(instance, lambda _: methods.pop(key, None))
        return methods.setdefault(key, [state, lambda: None, watcher])


class _Method(Function):
    """A function bound to an instance.

    The class keeps its `__dict__`, and so its traces, for as long as the instance lives. The
    instance is in a slot, so that only the holder of the method keeps it alive.
    """

    __slots__ = ("_instance",)
    _instance: Any

    @property
    def python_function(self) -> Callable[..., Any]:
        return types.MethodType(self._python_function, self._instance)

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.python_function

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._instance, self._name)


class RestoredFunction(Function):
    """A function that has only the traces that it was saved with."""

    def __init__(
        self,
        concrete_functions: Sequence[ConcreteFunction],
        signature: inspect.Signature | None = None,
        input_signature: Any = None,
        name: str = "restored_function_body",
    ) -> None:
        self.__name__ = self._name = name
        self._signature = signature or _ANY_ARGUMENTS
        self.__signature__ = self._signature
        self._input_signature = None if input_signature is None else tuple(input_signature)
        self._autograph, self._jit_compile, self._reduce_retracing = False, None, False
        self._start_afresh()
        self._traces = self.concrete_functions = list(concrete_functions)

    @property
    def python_function(self) -> Callable[..., Any]:
        return functools.partial(TracedCallable.__call__, self)

    def _call_slowly(
        self, args: Sequence[Any], kwargs: dict[str, Any], key: list[Any], arrays: list[Any]
    ) -> Any:
        return TracedCallable._call_slowly(self, args, kwargs, key, arrays)

    def _signature_trace(self) -> ConcreteFunction:
        return self._select(self._input_signature, {})[0]

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        return list(self._traces)

    def _select(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        if not self._traces:
            raise ValueError(
                f"Found zero restored functions for {self._name}: it was saved without a trace. "
                "Give it an input_signature, or call it before saving."
            )
        arguments = self._bind(args, kwargs)
        tensors: list[Any] = []
        pattern = patterns.describe(arguments, tensors)
        fitting = [c for c in self._traces if patterns.covers(c.pattern, pattern, strict=False)]
        if fitting:
            return _most_specific(fitting, strict=False), tensors
        for concrete in self._traces:
            with contextlib.suppress(Mismatch):
                converted_tensors: list[Any] = []
                patterns.cast(concrete.pattern, arguments, converted_tensors, "")
                return concrete, converted_tensors
        options = "".join(f"\n  {c.pretty_printed_signature(False)}" for c in self._traces)
        raise (ValueError if self._input_signature is None else TypeError)(
            f"Could not find matching concrete function to call loaded from the SavedModel. Got "
            f"the positional arguments {pattern[0]} and the keyword arguments {pattern[1]}. It was "
            f"saved with these signatures:{options}"
        )

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> RestoredFunction:
        return self


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
) -> Any:
    """Makes a function run as a compiled graph, traced once for each kind of arguments.

    Every function is compiled, whatever `jit_compile` says. `experimental_attributes` are hints
    to TensorFlow's optimiser and placer, and change no result.
    """
    check_features(experimental_autograph_options, "experimental_autograph_options")
    refused = {
        "experimental_implements": experimental_implements,
        "experimental_follow_type_hints": experimental_follow_type_hints,
    }
    for argument, value in refused.items():
        if value:
            raise NotImplementedError(f"tf.function does not support {argument}.")
    decorate = functools.partial(
        Function,
        input_signature=input_signature,
        autograph=autograph,
        jit_compile=experimental_compile if jit_compile is None else jit_compile,
        reduce_retracing=bool(reduce_retracing or experimental_relax_shapes),
    )
    return decorate if func is None else decorate(func)
