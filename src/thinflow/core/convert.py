"""TensorFlow's rules for turning Python and NumPy values into tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.catalog import OPS
from thinflow.core.context import context
from thinflow.core.device_tensor import in_scope
from thinflow.core.dispatch import apply
from thinflow.core.dtypes import DType, as_dtype
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import DTypeLike
from thinflow.core.upward import upward

_CONVERTERS: list[tuple[int, Any, Callable[..., Any]]] = []
_PYTHON_SCALARS = frozenset({bool, int, float, complex, str, bytes})
# Naming bfloat16's NumPy type would import ml_dtypes, which takes longer than all the rest.
_PLAIN_DTYPES = {d.numpy: d for d in dtypes.REALS | dtypes.BOOL if d is not dtypes.bfloat16}
_STRINGS_WORTH_PACKING = 1 << 12
_INT32 = np.iinfo(np.int32)
# The kinds of dtype that a Python number of each NumPy kind may become.
_TARGETS = {
    "b": ("bool", "int", "uint", "float", "complex"),
    "i": ("int", "uint", "float", "complex", "quantized"),
    "u": ("int", "uint", "float", "complex", "quantized"),
    "f": ("float", "complex"),
    "c": ("complex",),
}


def register_tensor_conversion_function(
    base_type: type | tuple[type, ...], conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Makes `conversion_func(value, dtype=, name=, as_ref=)` convert instances of `base_type`."""
    _CONVERTERS.append((priority, base_type, conversion_func))
    _CONVERTERS.sort(key=lambda entry: entry[0])


def convert_to_tensor(
    value: object,
    dtype: DTypeLike | None = None,
    dtype_hint: DTypeLike | None = None,
    name: str | None = None,
) -> Any:
    """`value` as a tensor: of `dtype` if given, else of `dtype_hint` if that is possible."""
    if isinstance(value, Tensor):
        return value if dtype is None or dtype is value.dtype else value.__tf_tensor__(dtype)
    if dtype is not None:
        return _convert(value, as_dtype(dtype).base_dtype, name)
    if dtype_hint is not None and not hasattr(type(value), "__tf_tensor__"):
        with contextlib.suppress(TypeError, ValueError):
            return _convert(value, as_dtype(dtype_hint).base_dtype, name, lossless_kind=True)
    return _convert(value, None, name)


def _convert(
    value: object, dtype: DType | None, name: str | None, lossless_kind: bool = False
) -> Tensor:
    kind = type(value)
    if kind not in _PYTHON_SCALARS and kind is not np.ndarray:
        hook = getattr(kind, "__tf_tensor__", None)
        if hook is not None:
            graph = context.graph
            count = graph and len(graph.nodes)
            tensor = convert_to_tensor(hook(value, dtype, name), dtype)
            is_new = graph and len(graph.nodes) > count and graph.nodes[-1].type == "ReadVariableOp"
            return _awaiting_its_op(tensor, name) if is_new else tensor
        if _CONVERTERS and (result := convert_as_registered(value, dtype, name)) is not value:
            return convert_to_tensor(result, dtype)
        if isinstance(value, list | tuple) and (found := _first_tensor(value)) is not None:
            own = convert_to_tensor(found).dtype
            # As in TensorFlow, asking for another dtype than the first tensor's casts them all.
            return _pack(value, dtype or own, name, dtype not in (None, own) and not lossless_kind)
    tensor = make_eager(value, dtype, lossless_kind)
    if context.plain:
        return tensor
    return in_scope(tensor) if context.graph is None else context.graph.add_constant(tensor, name)


def convert_as_registered(value: object, dtype: DType | None, name: str | None) -> object:
    """What a registered conversion function makes of a value, or else the value itself."""
    for _, base_type, converter in _CONVERTERS:
        if isinstance(value, base_type):
            result = converter(value, dtype=dtype, name=name, as_ref=False)
            if result is not NotImplemented:
                return result
    return value


def _awaiting_its_op(tensor: Any, name: str | None) -> Tensor:
    """Leaves a new node without a name to be named by the op that takes it."""
    if context.graph is not None and not name:
        context.graph.conversions.add(tensor.op)
    return tensor


def _first_tensor(values: Sequence[object]) -> object:
    if _PYTHON_SCALARS.issuperset(map(type, values)):
        return None
    for item in values:
        if isinstance(item, list | tuple):
            if (found := _first_tensor(item)) is not None:
                return found
        elif hasattr(type(item), "__tf_tensor__"):
            return item
    return None


def _pack(values: Sequence[object], dtype: DType, name: str | None, casts: bool) -> Tensor:
    items = []
    for item in values:
        if isinstance(item, Tensor) and item.dtype is not dtype:
            rule: Any = "same_kind" if isinstance(item, EagerTensor) else "safe"
            if not casts and not np.can_cast(item.dtype.numpy, dtype.numpy, rule):
                raise TypeError(
                    f"Cannot convert a list containing a tensor of dtype {item.dtype.name} "
                    f"to {dtype.name}. Give its items one dtype with tf.cast."
                )
            item = apply(OPS["Cast"], [item], {"DstT": dtype})[0]
        items.append(convert_to_tensor(item, dtype))
    return _awaiting_its_op(apply(OPS["Pack"], items, {"N": len(items)}, name or "packed")[0], name)


def make_eager(value: Any, dtype: DType | None = None, lossless_kind: bool = False) -> EagerTensor:
    """An eager tensor with a copy of plain data, whether or not a graph is being built.

    A NumPy value is cast to any numeric `dtype`, unless `lossless_kind` forbids that where it would
    round floats to integers, or numbers to booleans.
    """
    kind = type(value)
    if kind is np.ndarray and dtype is None and (own := _PLAIN_DTYPES.get(value.dtype)):
        return EagerTensor(value.copy(), own)
    if kind is float and dtype in (None, dtypes.float32) and abs(value) < 1e38:
        return EagerTensor(np.array(value, np.float32), dtypes.float32)
    if value is None:
        raise ValueError("None cannot be converted to a tensor.")
    typed = hasattr(value, "__array__")
    first = value
    while type(first) in (list, tuple) and first:
        first = first[0]
    if isinstance(first, str | bytes):
        # Left to itself, NumPy would pad every string to the length of the longest.
        return _from_objects(np.array(value, object), dtype)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError("Can't convert non-rectangular Python sequence to Tensor.") from None
    if array.dtype.kind in "SUOT":
        # NumPy's fixed-width strings lose trailing NULs, so start again from the objects.
        return _from_objects(array if typed else np.array(value, object), dtype)
    if dtype is None:
        dtype = as_dtype(array.dtype) if typed else _default_dtype(value, array)
    elif array.size and (
        dtype.numpy.hasobject
        or (
            (lossless_kind or not typed)
            and dtype.kind not in _TARGETS.get(array.dtype.kind, "float")
            and not (typed and _keeps_its_values(array, dtype))
        )
    ):
        shown = repr(value) if array.size <= 10 else f"{array.dtype.name} values"
        raise TypeError(f"Cannot convert {shown} to a tensor of dtype {dtype.name}.")
    if array.dtype.kind == "c" and not dtype.is_complex:
        array = array.real
    with np.errstate(all="ignore"):
        return EagerTensor(array.astype(dtype.numpy, order="C"), dtype)


def _keeps_its_values(array: np.ndarray, dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        return array.dtype.kind in "iuf" and bool((array.astype(dtype.numpy) == array).all())


def _default_dtype(value: object, array: np.ndarray) -> DType:
    """Python numbers narrow to 32 bits, but NumPy's in a list keep their own type."""
    leaf = value
    while isinstance(leaf, list | tuple) and leaf:
        leaf = leaf[0]
    if isinstance(leaf, np.ndarray | np.generic):
        own = np.can_cast(array.dtype, leaf.dtype, "same_kind")
        # As in TensorFlow, a scalar integer of NumPy's counts as one of Python's.
        narrows = leaf.dtype == np.int64 or (isinstance(leaf, np.integer) and array.size)
        if own and not narrows:
            return as_dtype(leaf.dtype)
        if isinstance(leaf, np.ndarray):
            return as_dtype(array.dtype)
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            if (np.isinf(array.astype(np.float32)) != np.isinf(array)).any():
                raise ValueError("A value is out of range for float32. Give dtype=tf.float64.")
        return dtypes.float32
    if array.dtype.kind in "iu" and array.size:
        if array.max() >= 2**63:
            raise ValueError("Can't convert Python sequence with out-of-range integer to Tensor.")
        fits = _INT32.min <= array.min() and array.max() <= _INT32.max
        return dtypes.int32 if fits else dtypes.int64
    return as_dtype(array.dtype)


def _from_objects(array: np.ndarray, dtype: DType | None) -> EagerTensor:
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    others = [] if kinds <= {str, bytes} else [x for x in items if not isinstance(x, str | bytes)]
    if not others:
        if dtype not in (None, dtypes.string) and items:
            raise TypeError(f"Cannot convert the text {items[0]!r} to a tensor of dtype {dtype!r}.")
        if dtype not in (None, dtypes.string):
            return make_eager(np.zeros(array.shape), dtype)
        if kinds == {str}:
            items = list(map(str.encode, items))
        elif kinds != {bytes}:
            items = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
        encoded = np.fromiter(items, object, len(items))
        if encoded.size >= _STRINGS_WORTH_PACKING and context.graph is None:
            encoded = upward.families.pack_strings(encoded)
        return EagerTensor(encoded.reshape(array.shape), dtypes.string)
    if len(others) < len(items) and all(isinstance(item, int | float) for item in others):
        raise ValueError("Can't convert Python sequence with mixed types to Tensor.")
    if all(hasattr(item, "__index__") and hasattr(item, "is_compatible_with") for item in items):
        return make_eager(np.reshape([int(item) for item in items], array.shape).tolist(), dtype)
    if all(isinstance(item, int | float) for item in items) and dtype and dtype.is_floating:
        return make_eager(array.astype(np.float64), dtype)
    if all(isinstance(item, int) for item in items):
        raise ValueError("Can't convert Python sequence with out-of-range integer to Tensor.")
    raise ValueError(
        f"Attempt to convert a value ({others[0]!r}) with an unsupported type "
        f"({type(others[0])}) to a Tensor."
    )
