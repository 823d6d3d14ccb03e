"""What converted code calls in the place of Python's built-in functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from thinflow.composite.tensor_array import TensorArray
from thinflow.core import dtypes
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.tensor import TensorMarker
from thinflow.tracing.autograph.iteration import is_dataset, is_iterator
from thinflow.tracing.autograph.state import is_ours
from thinflow.tracing.branches import cond

OVERLOADS: dict[int, Callable[..., Any]] = {}
"""By the identity of the built-in function."""


def _is_tensor(value: Any) -> bool:
    return isinstance(value, TensorMarker)


def _overloads(builtin: Any, *applies: Callable[[Any], bool]) -> Callable[[Any], Any]:
    """Uses the decorated function while tracing, if one of `applies` accepts an argument."""

    def register(staged: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if context.graph is not None and any(test(a) for a in args for test in applies):
                return staged(*args, **kwargs)
            return builtin(*args, **kwargs)

        OVERLOADS[id(builtin)] = call
        return staged

    return register


def without_ours(names: Any) -> Any:
    """The result of `locals()` or `dir()`, as it would be without the conversion."""
    if isinstance(names, dict):
        return {name: value for name, value in names.items() if not is_ours(name)}
    return [name for name in names if not is_ours(name)] if isinstance(names, list) else names


def _number(value: Any, dtype: Any) -> Any:
    tensor = convert_to_tensor(value)
    if tensor.dtype is dtypes.string:
        return raw.StringToNumber(tensor, out_type=dtype)
    return tensor if tensor.dtype is dtype else raw.Cast(tensor, DstT=dtype)


@_overloads(float, _is_tensor)
def _float(value: Any) -> Any:
    return _number(value, dtypes.float32)


@_overloads(int, _is_tensor)
def _int(value: Any, base: int = 10) -> Any:
    if base != 10:
        raise NotImplementedError(f"int() of a tensor supports only base 10, not {base}.")
    return _number(value, dtypes.int32)


@_overloads(len, _is_tensor, is_dataset, lambda value: isinstance(value, TensorArray))
def _len(value: Any) -> Any:
    if isinstance(value, TensorArray):
        return value.size()
    if is_dataset(value):
        count = value.cardinality()
        raw.Assert(count >= 0, ["len() needs a dataset of known and finite length."])
        return count
    if value.shape.rank == 0:
        raise ValueError("len requires a non-scalar tensor.")
    if value.shape[0] is not None:
        return value.shape[0]
    return value.nrows("int32") if hasattr(value, "nrows") else raw.Shape(value)[0]


@_overloads(range, _is_tensor)
def _range(*bounds: Any) -> Any:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dtype = next(bound.dtype for bound in bounds if _is_tensor(bound))
    start, stop, step = (_number(bound, dtype) for bound in (start, stop, step))
    # A range that runs the wrong way is empty in Python, but an error for the op.
    stop = raw.SelectV2(step > 0, raw.Maximum(start, stop), raw.Minimum(start, stop))
    return raw.Range(start, stop, step)


def _extreme(pairwise: str, reduction: str) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        if options:
            raise ValueError(f"min() and max() of tensors do not support {', '.join(options)}.")
        if len(values) > 1:
            return functools.reduce(getattr(raw, pairwise), values)
        return getattr(raw, reduction)(values[0], 0)

    return extreme


_overloads(max, _is_tensor)(_extreme("Maximum", "Max"))
_overloads(min, _is_tensor)(_extreme("Minimum", "Min"))


@_overloads(sorted, _is_tensor)
def _sorted(values: Any, key: Any = None, reverse: Any = False) -> Any:
    values = convert_to_tensor(values)
    keys = values if key is None else raw.Pack([key(value) for value in values])
    if keys.shape.rank not in (1, None):
        raise ValueError("sorted() supports only tensors of rank 1.")
    order = raw.TopKV2(keys if reverse else -keys, raw.Size(keys))[1]
    return raw.GatherV2(values, order, 0)


@_overloads(next, is_iterator)
def _next(iterator: Any, *default: Any) -> Any:
    if not default:
        return next(iterator)
    element = iterator.get_next_as_optional()
    return cond(element.has_value(), element.get_value, lambda: default[0])


@_overloads(enumerate, is_dataset)
def _enumerate(dataset: Any, start: Any = 0) -> Any:
    return dataset.enumerate(start)


@_overloads(zip, is_dataset)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    if strict or not all(map(is_dataset, iterables)):
        raise ValueError("zip() of a dataset takes only other datasets, and not strict=True.")
    return iterables[0].zip(iterables)


@_overloads(map, is_dataset)
def _map(function: Any, *datasets: Any) -> Any:
    return _zip(*datasets).map(function)


@_overloads(filter, is_dataset)
def _filter(function: Any, dataset: Any) -> Any:
    return dataset.filter(function)


@_overloads(any, is_dataset)
def _any(dataset: Any) -> Any:
    return dataset.filter(lambda element: element).take(1).reduce(False, lambda *_: True)


@_overloads(all, is_dataset)
def _all(dataset: Any) -> Any:
    return ~_any(dataset.map(lambda element: ~element))


@_overloads(abs, is_dataset)
def _abs(dataset: Any) -> Any:
    return dataset.map(lambda element: abs(element))
