"""The quick way from an eager call to its trace, for calls like one that was seen before."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from thinflow.core import nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.context import context
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.trackable import TrackableFunction
from thinflow.core.type_spec import TypeSpec
from thinflow.core.variable import Variable
from thinflow.tracing import patterns
from thinflow.tracing.tracebacks import drop_our_frames

# A service that is fed every length must not grow for ever.
_MOST_SHORTCUTS = 1024
_NO_SHORTCUT, _PLACED = object(), object()


class Settings:
    run_eagerly = False
    """Whether `tf.function`s call their Python functions and trace nothing."""


def _walk(values: Iterable[Any], key: list[Any], arrays: list[Any]) -> None:
    """Adds to `key` all that could decide the trace, and to `arrays` the data."""
    for value in values:
        kind = type(value)
        if kind is EagerTensor:
            array = value._value
            arrays.append(array)
            key += (value.dtype.name, array.shape)
        elif kind is tuple or kind is list:
            key += (kind, len(value))
            _walk(value, key, arrays)
        elif kind is dict:
            names = nest.sorted_keys(value)
            key += (kind, tuple(names))
            _walk([value[name] for name in names], key, arrays)
        elif kind in patterns.LITERALS:
            key += (kind, repr(value) if kind is float else value)
        elif kind is np.ndarray and value.dtype.kind in "fiubc":
            arrays.append(value)
            key += (kind, value.dtype, value.shape)
        else:
            _walk_other(value, key, arrays)


def _walk_other(value: Any, key: list[Any], arrays: list[Any]) -> None:
    kind = type(value)
    key.append(kind)
    if isinstance(value, Variable) and type(value.handle) is EagerTensor:
        array = value.handle._value
        alias = next((index for index, other in enumerate(arrays) if other is array), -1)
        arrays.append(array)
        key += (value.dtype.name, value.shape._dims, value.trainable, alias)
    elif isinstance(value, CompositeTensor):
        key.append(spec := value._type_spec)
        _walk(patterns.components(spec, value), key, arrays)
    elif (
        isinstance(value, Tensor | TypeSpec | Variable)
        or hasattr(kind, "__tf_tracing_type__")
        or patterns.is_array_like(value)
    ):
        key.append(_NO_SHORTCUT)
    elif kind is not range and (structure := nest.kind_of(value)):
        key.append(_NO_SHORTCUT if structure is nest.Kind.CUSTOM else None)
        key.append(tuple(nest.labels(value, structure)))
        _walk(nest.children(value, structure), key, arrays)
    else:
        # The trace is dropped, and the shortcuts with it, before an id can be used again.
        key.append(value if patterns.compares_by_value(value) else id(value))


def _walk_tensors(values: Iterable[object], key: list[object], tensors: list[EagerTensor]) -> bool:
    """Like `_walk`, for tensors on any device. Gives whether there is nothing else."""
    for value in values:
        if isinstance(value, EagerTensor) and value.dtype.is_numpy_compatible:
            tensors.append(value)
            key += (value.dtype.name, value.shape._dims)
        elif type(value) is tuple or type(value) is list or type(value) is dict:
            names = nest.sorted_keys(value) if type(value) is dict else range(len(value))
            key += (type(value), tuple(names))
            if not _walk_tensors([value[name] for name in names], key, tensors):
                return False
        elif value is None:
            key.append(None)
        else:
            return False
    return True


def _run_placed(concrete: Any, tensors: list[Any]) -> Any:
    return concrete.pack(concrete.call_flat(tensors))


class TracedCallable(TrackableFunction):
    """What polymorphic and concrete functions share: a call, remembered by its arguments' key."""

    _shortcuts: dict[tuple[Any, ...], Callable[[list[Any]], Any]]
    _calls = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._calls += 1
        # The commonest call needs no lists to be built. Its key is what the general way would make.
        if len(args) == 1 and type(value := args[0]) is EagerTensor and not kwargs:
            array = value._value
            run = self._shortcuts.get((value.dtype.name, array.shape))
            if run is not None and context.plain and not Settings.run_eagerly:
                return run([array])
        key: list[Any] = []
        arrays: list[Any] = []
        if context.plain and not Settings.run_eagerly:
            for value in args:
                if type(value) is EagerTensor:
                    array = value._value
                    arrays.append(array)
                    key += (value.dtype.name, array.shape)
                else:
                    _walk((value,), key, arrays)
            if kwargs:
                key.append(tuple(kwargs))
                _walk(kwargs.values(), key, arrays)
            run = self._shortcuts.get(tuple(key))
            if run is not None:
                return run(arrays)
        else:
            key.append(_NO_SHORTCUT)
        try:
            if context.placed and not (kwargs or Settings.run_eagerly):
                return self._call_placed(args)
            return self._call_slowly(args, kwargs, key, arrays)
        except Exception as error:
            drop_our_frames(error)
            raise

    def _call_placed(self, args: Sequence[Any]) -> Any:
        """On another device, a call like an earlier one goes straight to its trace."""
        parts: list[object] = [_PLACED, context.device]
        tensors: list[EagerTensor] = []
        simple = (
            context.graph is None
            and context.replica is None
            and _walk_tensors(args, parts, tensors)
        )
        if not simple:
            return self._call_slowly(args, {}, [_NO_SHORTCUT], [])
        if (run := self._shortcuts.get(key := tuple(parts))) is None:
            concrete, selected = self._select(args, {})
            run = functools.partial(_run_placed, concrete)
            # A tensor that is given twice does not show which place goes to which parameter.
            distinct = len(set(map(id, tensors))) == len(tensors) == len(selected)
            if not (distinct and all(map(operator.is_, selected, tensors))):
                return self._call_slowly(args, {}, [_NO_SHORTCUT], [])
            self._remember(key, run)
        return run(tensors)

    def _remember(self, key: tuple[Any, ...], run: Callable[[list[Any]], Any]) -> None:
        if len(self._shortcuts) >= _MOST_SHORTCUTS:
            self._shortcuts.clear()
        self._shortcuts[key] = run

    def _select(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        """The concrete function for a call, and the tensors for its parameters."""
        raise NotImplementedError

    def _call_slowly(
        self, args: Sequence[Any], kwargs: dict[str, Any], key: list[Any], arrays: list[Any]
    ) -> Any:
        concrete, tensors = self._select(args, kwargs)
        if any(tensor is None for tensor in tensors):
            raise TypeError("A function is called with tensors, but an argument is a TypeSpec.")
        on_host = context.plain and all(type(t) is EagerTensor for t in concrete.captured_inputs)
        if on_host and all(part is not _NO_SHORTCUT for part in key):
            run = _shortcut(concrete.run, tensors, arrays, bool(kwargs))
            if run is not None:
                self._remember(tuple(key), run)
        return concrete.pack(concrete.call_flat(tensors))


def _shortcut(
    run: Callable[..., Any], tensors: list[Any], arrays: list[Any], by_name: bool
) -> Callable[[list[Any]], Any] | None:
    """Takes the arrays that `_walk` finds to `run`, if the parameters are just those arrays."""
    if any(type(tensor) is not EagerTensor for tensor in tensors):
        return None
    given = list(map(id, arrays))
    sources = [each._value if each._copied_from is None else each._copied_from for each in tensors]
    wanted = list(map(id, sources))
    # An array that is given twice does not show which name goes to which parameter.
    if sorted(given) != sorted(wanted) or (by_name and len(set(given)) < len(given)):
        return None
    copied = [index for index, tensor in enumerate(tensors) if sources[index] is not tensor._value]
    if given == wanted and not copied:
        return run
    reorder = None if given == wanted else operator.itemgetter(*map(given.index, wanted))

    def prepare(arrays: list[Any]) -> Any:
        if reorder is not None:
            arrays = list(reorder(arrays))
        for index in copied:
            arrays[index] = arrays[index].copy()
        return run(arrays)

    return prepare
