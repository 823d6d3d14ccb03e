"""Element types, numbered as in TensorFlow's `DataType`. Each exists once: compare with `is`."""

from __future__ import annotations

import builtins
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.core.locks import cached_property

_REFERENCE_OFFSET = 100
_BY_KEY: dict[Any, DType] = {}


class DType:
    """The type of a tensor's elements. It equals its name and its NumPy type."""

    # Its hash is its number's, so that it finds an entry in a table of numbers. Dtypes also key the
    # dispatch caches, where a method written in Python would show, so each holds a built-in one.
    __slots__ = ("__dict__", "__hash__", "__weakref__")

    name: str
    as_datatype_enum: int
    kind: str
    """One of bool, int, uint, float, complex, quantized, string, resource and variant."""
    base_dtype: DType

    def __new__(cls, type_enum: object) -> DType:
        return as_dtype(type_enum)

    @cached_property
    def numpy(self) -> np.dtype:
        """The dtype of the arrays that hold it; `object` for strings, resources and variants."""
        storage = np.dtype(getattr(_narrow_types(), self.base_dtype.name))
        _BY_KEY[storage] = self.base_dtype
        return storage

    @property
    def as_numpy_dtype(self) -> type[np.generic]:
        return self.numpy.type

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def is_bool(self) -> builtins.bool:
        return self.kind == "bool"

    @property
    def is_integer(self) -> builtins.bool:
        return self.kind in ("int", "uint")

    @property
    def is_unsigned(self) -> builtins.bool:
        return self.kind == "uint"

    @property
    def is_floating(self) -> builtins.bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> builtins.bool:
        return self.kind == "complex"

    @property
    def is_quantized(self) -> builtins.bool:
        return self.kind == "quantized"

    @property
    def is_numeric(self) -> builtins.bool:
        return self.kind not in ("bool", "string", "resource", "variant")

    @property
    def is_numpy_compatible(self) -> builtins.bool:
        return self.kind not in ("resource", "variant")

    @property
    def real_dtype(self) -> DType:
        return as_dtype(np.finfo(self.numpy).dtype) if self.is_complex else self

    @property
    def min(self) -> Any:
        return self._range().min

    @property
    def max(self) -> Any:
        return self._range().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of image intensities, without negative ones."""
        return 0, 1 if self.is_floating else True if self.is_bool else self.max

    @property
    def _is_ref_dtype(self) -> builtins.bool:
        return self.base_dtype is not self

    @property
    def _as_ref(self) -> DType:
        return _BY_KEY[self.base_dtype.as_datatype_enum + _REFERENCE_OFFSET]

    @property
    def info(self) -> Any:
        """NumPy's `finfo` or `iinfo`."""
        library = np if self.numpy.isbuiltin == 1 else _narrow_types()
        return (library.finfo if self.is_floating else library.iinfo)(self.numpy)

    def _range(self) -> np.finfo | np.iinfo:
        if self.is_floating or self.is_integer or self.is_quantized:
            return self.info
        raise TypeError(f"{self.name} has no smallest or largest value.")

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return as_dtype(other).base_dtype is self.base_dtype

    def is_subtype_of(self, other: object) -> builtins.bool:
        return self == other

    def most_specific_common_supertype(self, types: Sequence[object]) -> DType | None:
        return self if all(self == other for other in types) else None

    def __eq__(self, other: object) -> builtins.bool:
        if type(other) is DType or other is None:
            return self is other
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


def _narrow_types() -> Any:
    """The types that NumPy lacks. Their library takes longer to import than all of thinflow."""
    return importlib.import_module("ml_dtypes")


def as_dtype(type_value: object) -> DType:
    """The `DType` that a name, an enum number, a NumPy type or a Python type stands for."""
    if type(type_value) is DType:
        return type_value
    try:
        return _BY_KEY[type_value]
    except (KeyError, TypeError):
        pass
    described = getattr(type_value, "dtype", type_value)
    if isinstance(described, DType):
        return described
    if isinstance(type_value, type) and issubclass(type_value, np.generic):
        described = np.dtype(type_value)
    if isinstance(described, np.dtype):
        if described.kind in "SUOT":
            return string
        found = _BY_KEY.get(described.newbyteorder("=")) or _BY_KEY.get(described.name)
        if found is not None:
            return found
    raise TypeError(f"Cannot convert {type_value!r} to a TensorFlow DType.")


def _define(name: str, number: int, storage: Any, kind: str, *aliases: object) -> DType:
    base, reference = object.__new__(DType), object.__new__(DType)
    for made, suffix, offset in ((base, "", 0), (reference, "_ref", _REFERENCE_OFFSET)):
        made.name, made.as_datatype_enum = name + suffix, number + offset
        made.__hash__ = made.as_datatype_enum.__hash__  # type: ignore[method-assign]
        made.kind, made.base_dtype = kind, base
        _BY_KEY[made.name] = _BY_KEY[made.as_datatype_enum] = made
    if storage is not None:
        base.numpy = reference.numpy = np.dtype(storage)
        # A quantized type is stored as a plain integer, which must not come to mean it.
        for key in () if base.is_quantized else (base.numpy, base.numpy.type, *aliases):
            _BY_KEY.setdefault(key, base)
    return base


float32 = _define("float32", 1, np.float32, "float", "float", float)
float64 = double = _define("float64", 2, np.float64, "float", "double")
int32 = _define("int32", 3, np.int32, "int")
uint8 = _define("uint8", 4, np.uint8, "uint")
int16 = _define("int16", 5, np.int16, "int")
int8 = _define("int8", 6, np.int8, "int")
string = _define("string", 7, object, "string", object, str, bytes)
complex64 = _define("complex64", 8, np.complex64, "complex")
int64 = _define("int64", 9, np.int64, "int", int)
bool = _define("bool", 10, np.bool_, "bool", builtins.bool)
qint8 = _define("qint8", 11, np.int8, "quantized")
quint8 = _define("quint8", 12, np.uint8, "quantized")
qint32 = _define("qint32", 13, np.int32, "quantized")
bfloat16 = _define("bfloat16", 14, None, "float")
qint16 = _define("qint16", 15, np.int16, "quantized")
quint16 = _define("quint16", 16, np.uint16, "quantized")
uint16 = _define("uint16", 17, np.uint16, "uint")
complex128 = _define("complex128", 18, np.complex128, "complex", complex)
float16 = half = _define("float16", 19, np.float16, "float", "half")
resource = _define("resource", 20, object, "resource")
variant = _define("variant", 21, object, "variant")
uint32 = _define("uint32", 22, np.uint32, "uint")
uint64 = _define("uint64", 23, np.uint64, "uint")
float8_e5m2 = _define("float8_e5m2", 24, None, "float")
float8_e4m3fn = _define("float8_e4m3fn", 25, None, "float")
float8_e4m3fnuz = _define("float8_e4m3fnuz", 26, None, "float")
float8_e4m3b11fnuz = _define("float8_e4m3b11fnuz", 27, None, "float")
float8_e5m2fnuz = _define("float8_e5m2fnuz", 28, None, "float")
int4 = _define("int4", 29, None, "int")
uint4 = _define("uint4", 30, None, "uint")
int2 = _define("int2", 31, None, "int")
uint2 = _define("uint2", 32, None, "uint")

# The families that op signatures allow. Combine them with `|`.
BOOL = frozenset({bool})
STRING = frozenset({string})
FLOATS = frozenset({float16, bfloat16, float32, float64})
COMPLEX = frozenset({complex64, complex128})
SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INDICES = frozenset({int32, int64})
QUANTIZED = frozenset({qint8, quint8, qint16, quint16, qint32})
INTEGERS = SIGNED | UNSIGNED
REALS = FLOATS | INTEGERS
INEXACT = FLOATS | COMPLEX
NUMBERS = REALS | COMPLEX
