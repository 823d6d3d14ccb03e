"""Results of either library as plain data, and their comparison."""

import dataclasses
import enum
import os
from collections.abc import Iterator, Mapping, MappingView

import ml_dtypes
import numpy as np

TOLERANCES = {
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}
# A Python float has usually come from a float32 tensor.
_PYTHON_FLOAT_TOLERANCE = TOLERANCES["float32"]


@dataclasses.dataclass
class Values:
    """A tensor, a variable or a NumPy value."""

    kind: str
    dtype: str
    array: np.ndarray


@dataclasses.dataclass
class Raised:
    """An exception, by the names of its class and that class's bases."""

    classes: list[str]
    message: str

    @classmethod
    def of(cls, error):
        return cls([base.__name__ for base in type(error).__mro__], str(error)[:2000])


def plain(value):
    """`value` with nothing of TensorFlow or thinflow in it."""
    classes = {base.__name__ for base in type(value).__mro__}
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        return Values("numpy", array.dtype.name, array)
    if isinstance(value, enum.Enum):
        return "enum", value.name
    if value is None or isinstance(value, bool | int | float | complex | str | bytes):
        return value
    if classes & {"RaggedTensor", "RaggedTensorValue"}:
        return {"ragged": plain(value.values), "row_splits": plain(value.row_splits)}
    if classes & {"SparseTensor", "SparseTensorValue", "IndexedSlices"}:
        kind = "slices" if "IndexedSlices" in classes else "sparse"
        parts = {kind: value.values, "indices": value.indices, "dense_shape": value.dense_shape}
        return plain(parts)
    if classes & {"Tensor", "Variable"}:
        kind = "variable" if "Variable" in classes else "tensor"
        if value.dtype.name in ("resource", "variant"):
            return kind, value.dtype.name, plain(value.shape)
        array = np.asarray(value.numpy(), object if value.dtype.name == "string" else None)
        # TensorFlow wraps quantized integers in a record of one field.
        return Values(
            kind, value.dtype.name, array.view(array.dtype[0]) if array.dtype.names else array
        )
    if "TensorShape" in classes:
        return "shape", None if value.rank is None else value.as_list()
    if "DType" in classes:
        return "dtype", value.name
    if "TensorSpec" in classes:
        return "TensorSpec", plain(value.shape), value.dtype.name, value.name
    if "TypeSpec" in classes:
        return type(value).__name__, plain(value._serialize())
    if "Message" in classes:
        return "message", str(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, list | range | Iterator | MappingView) or "DatasetV2" in classes:
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return set(value)
    if isinstance(value, type):
        return "class", value.__name__
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise NotComparableError(f"A result of type {type(value).__name__} cannot be compared.")


class NotComparableError(BaseException):
    """A mistake in a test. It is no `Exception`, so that it never counts as a shared outcome."""


def assert_same(actual, expected, tolerance=None, where="result"):
    """Compares two results of `plain`: structure, dtypes, shapes and values."""
    __tracebackhide__ = True
    assert type(actual) is type(expected), f"{where} is {actual!r}; TensorFlow's is {expected!r}"
    if isinstance(expected, Values):
        _assert_same_values(actual, expected, tolerance, where)
    elif isinstance(expected, dict):
        assert set(actual) == set(expected), f"{where} has {list(actual)}, not {list(expected)}"
        for key, item in expected.items():
            assert_same(actual[key], item, tolerance, f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{where} is {actual!r}; TensorFlow's is {expected!r}"
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{index}]")
    elif isinstance(expected, float | complex):
        allowed = _PYTHON_FLOAT_TOLERANCE if tolerance is None else tolerance
        _assert_close(np.asarray(actual), np.asarray(expected), allowed, where)
    else:
        assert actual == expected, f"{where} is {actual!r}; TensorFlow's is {expected!r}"


def _assert_same_values(actual, expected, tolerance, where):
    __tracebackhide__ = True
    ours, theirs = ((v.kind, v.dtype, v.array.shape) for v in (actual, expected))
    assert ours == theirs, f"{where} is {ours}; TensorFlow's is {theirs}"
    stored, wanted = actual.array.dtype, expected.array.dtype
    assert stored == wanted, f"{where} is said to be {actual.dtype} but holds {stored}"
    if wanted.hasobject:
        assert_same(actual.array.tolist(), expected.array.tolist(), tolerance, where)
    elif "float" in expected.dtype or "complex" in expected.dtype:
        allowed = TOLERANCES.get(expected.dtype, 0) if tolerance is None else tolerance
        _assert_close(actual.array, expected.array, allowed, where)
    elif tolerance is not None and tolerance >= 1 and wanted.kind in "iu":
        # Pixels may round the other way.
        difference = np.abs(actual.array.astype(np.int64) - expected.array.astype(np.int64))
        assert difference.max(initial=0) <= tolerance, f"{where} is off by {difference.max()}"
    else:
        np.testing.assert_array_equal(actual.array, expected.array, err_msg=where)


def _assert_close(actual, expected, tolerance, where):
    __tracebackhide__ = True
    smallest = float(ml_dtypes.finfo(expected.dtype).smallest_normal)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        # TensorFlow flushes subnormals and NumPy does not.
        actual, expected = (
            np.where(np.abs(array.astype(wide)) < smallest, 0, array.astype(wide))
            for array in (actual, expected)
        )
        # A sum that cancels keeps the rounding error of its terms, for which the typical size
        # of the results stands in.
        sizes = np.abs(expected[np.isfinite(expected)])
        typical = np.clip(np.median(sizes) if sizes.size else 0, 0.1, 100)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=where)


def assert_matches(compute, expected, tolerance=None):
    """`compute()` gives the plain result `expected`, or raises the same class of error."""
    __tracebackhide__ = True
    if not isinstance(expected, Raised):
        assert_same(compute(), expected, tolerance)
        return
    theirs = f"TensorFlow raises {expected.classes[0]}: {expected.message}"
    try:
        actual = compute()
    except Exception as error:
        if expected.classes[0] not in Raised.of(error).classes:
            raise AssertionError(f"Got {type(error).__name__}: {error}\n{theirs}") from error
    else:
        raise AssertionError(f"Got {actual!r}\n{theirs}")
