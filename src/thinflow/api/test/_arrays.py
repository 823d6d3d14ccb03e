"""The assertions of `TestCase` that compare arrays, tensors and nests of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from absl.testing import absltest

from thinflow.api.compat.v1._values import kind_of, parts_of
from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor, NativeComposite
from thinflow.core.context import context
from thinflow.core.default_session import get_default_session
from thinflow.core.tensor import TensorMarker
from thinflow.core.types import Array, DTypeLike, TensorLike

if TYPE_CHECKING:
    from thinflow.composite.ragged.tensor import RaggedTensor


def _evaluated(value: TensorLike) -> Any:
    if callable(value) and not isinstance(value, TensorMarker | CompositeTensor):
        return nest.map_structure(_evaluated, value())
    if isinstance(value, TensorMarker) and not isinstance(value, NativeComposite):
        return value.numpy()  # type: ignore[attr-defined]
    if isinstance(value, CompositeTensor):
        kind = kind_of(value)
        return kind(*map(_evaluated, parts_of(value, kind)))
    return value


class ArrayAssertions(absltest.TestCase):
    def evaluate(self, tensors: Any) -> Array:
        """The NumPy values of a nest of tensors, from a session if they are in a graph."""
        if context.graph is None:
            return nest.map_structure(_evaluated, tensors)
        session = get_default_session()
        with contextlib.nullcontext(session) if session else self.cached_session() as session:  # type: ignore[attr-defined]
            return session.run(tensors)

    def _array(self, value: TensorLike) -> np.ndarray:
        if any(isinstance(leaf, TensorMarker) for leaf in nest.flatten(value)):
            value = nest.map_structure(
                lambda leaf: self.evaluate(leaf) if isinstance(leaf, TensorMarker) else leaf, value
            )
        array = np.asarray(value)
        # NumPy cannot compare the narrow floats of ml_dtypes with a tolerance.
        return (
            array.astype(np.float32) if array.dtype.kind == "V" and not array.dtype.names else array
        )

    def _GetNdArray(self, a: TensorLike) -> np.ndarray:
        """The value as an array, under the name by which libraries' test cases ask for it."""
        try:
            return self._array(a)
        except ValueError:  # Rows of different lengths.
            return np.array(a, object)

    def _rows(self, ragged: RaggedTensor) -> list[Any]:
        value = self.evaluate(ragged)
        return value.to_list() if hasattr(value, "to_list") else value.tolist()

    def _pairs(self, a: Any, b: Any, path: str, msg: Any) -> Iterator[tuple[Any, Any, str]]:
        """The arrays at equal places of two nests, each pair of one shape."""
        a, b = (x._asdict() if nest.is_namedtuple(x) else x for x in (a, b))
        if isinstance(a, Mapping) or isinstance(b, Mapping):
            if not (isinstance(a, Mapping) and isinstance(b, Mapping)):
                raise ValueError(f"Can't compare dict to non-dict, a{path} vs b{path}. {msg or ''}")
            self.assertCountEqual(a, b, f"The keys of a{path} and b{path} differ. {msg or ''}")
            for key in a:
                yield from self._pairs(a[key], b[key], f"{path}[{key!r}]", msg)
            return
        arrays = None
        if not (_has_parts(a) or _has_parts(b)):
            with contextlib.suppress(ValueError):  # Rows of different lengths.
                arrays = self._array(a), self._array(b)
        if arrays is None:
            a, b = (self._rows(x) if hasattr(x, "row_splits") else x for x in (a, b))
            self.assertEqual(len(a), len(b), f"a{path} and b{path} differ in length. {msg or ''}")
            for index, pair in enumerate(zip(a, b, strict=True)):
                yield from self._pairs(*pair, f"{path}[{index}]", msg)
            return
        shapes = [array.shape for array in arrays]
        self.assertEqual(  # type: ignore[call-arg]
            *shapes, f"Shape mismatch at a{path}: {shapes[0]} and {shapes[1]}. {msg or ''}"
        )
        yield *arrays, f"Mismatched value: a{path} is different from b{path}. {msg or ''}"

    def assertAllClose(
        self,
        a: object,
        b: object,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        msg: Any = None,
    ) -> None:
        """Two nests have the same structure and shapes, and near values."""
        for x, y, where in self._pairs(a, b, "", msg):
            np.testing.assert_allclose(x, y, rtol, atol, err_msg=where)

    def assertAllCloseAccordingToType(
        self,
        a: TensorLike,
        b: TensorLike,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        """`assertAllClose`, with wider tolerances if either value has a narrow dtype."""
        wider = {
            dtypes.float32: (float_rtol, float_atol),
            dtypes.complex64: (float_rtol, float_atol),
            dtypes.float16: (half_rtol, half_atol),
            dtypes.bfloat16: (bfloat16_rtol, bfloat16_atol),
        }
        for leaf in nest.flatten([a, b]):
            if hasattr(leaf, "dtype"):
                relative, absolute = wider.get(dtypes.as_dtype(leaf.dtype), (0, 0))
                rtol, atol = max(rtol, relative), max(atol, absolute)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertAllEqual(self, a: TensorLike, b: TensorLike, msg: Any = None) -> None:
        """Two values have the same shape and elements. NaNs match, as do text and its bytes."""
        for *arrays, where in self._pairs(a, b, "", msg):
            x, y = (_as_bytes(each) if each.dtype.kind in "OSU" else each for each in arrays)
            np.testing.assert_array_equal(x, y, err_msg=where)

    def assertDictEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Two dicts have the same keys and equal values. Floats need only be near."""
        try:
            super().assertDictEqual(a, b, msg)
        except (AssertionError, ValueError, TypeError):
            self.assertCountEqual(a, b, msg)
            for key in a:
                is_float = self._array(a[key]).dtype.kind == "f"
                (self.assertAllClose if is_float else self.assertAllEqual)(a[key], b[key], msg=key)

    def assertNotAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        """The opposite of `assertAllClose`."""
        with self.assertRaises(AssertionError, msg=f"The two values are close. {msg or ''}"):
            self.assertAllClose(a, b, rtol, atol)

    def assertNotAllEqual(self, a: TensorLike, b: TensorLike, msg: Any = None) -> None:
        """The opposite of `assertAllEqual`."""
        with self.assertRaises(AssertionError, msg=f"The two values are equal. {msg or ''}"):
            self.assertAllEqual(a, b)

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        """Every element is above the target."""
        self.assertGreater(self._array(a).min(), self._array(comparison_target))

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        """No element is below the target."""
        self.assertGreaterEqual(self._array(a).min(), self._array(comparison_target))

    def assertAllLess(self, a: TensorLike, comparison_target: TensorLike) -> None:
        """Every element is below the target."""
        self.assertLess(self._array(a).max(), self._array(comparison_target))

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        """No element is above the target."""
        self.assertLessEqual(self._array(a).max(), self._array(comparison_target))

    def assertAllInRange(
        self,
        target: TensorLike,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        """Every element is between the bounds."""
        array = self._array(target)
        above = array > lower_bound if open_lower_bound else array >= lower_bound
        below = array < upper_bound if open_upper_bound else array <= upper_bound
        outside = array[~(above & below)]
        self.assertFalse(outside.size, f"{outside} are outside {lower_bound} to {upper_bound}.")

    def assertAllInSet(self, target: TensorLike, expected_set: Any) -> None:
        """Every element is one of `expected_set`."""
        others = np.setdiff1d(self._array(target), list(expected_set))
        self.assertFalse(others.size, f"{others} are not in the set {expected_set}.")

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        """Two numbers differ by at most `err`."""
        self.assertTrue(f1 == f2 or abs(f1 - f2) <= err, f"{f1} != {f2} +/- {err} {msg or ''}")

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        """No two elements at one place differ by more than `err`."""
        self.assertAllClose(farray1, farray2, 0, err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        """The norm of the difference is below `err`."""
        self.assertLess(np.linalg.norm(self._array(ndarray1) - self._array(ndarray2)), err, msg)

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        """Two arrays or tensors have one shape."""
        self.assertEqual(list(input_a.shape), list(input_b.shape), msg)

    def assertDTypeEqual(self, target: Any, expected_dtype: DTypeLike) -> None:
        """An array or a tensor has this dtype."""
        dtype = getattr(target, "dtype", None) or np.asarray(target).dtype
        self.assertEqual(dtypes.as_dtype(dtype), dtypes.as_dtype(expected_dtype))


def _as_bytes(array: np.ndarray) -> np.ndarray:
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    return np.array(items, object).reshape(array.shape)


def _has_parts(value: TensorLike) -> bool:
    """Whether it is ragged, or a sequence with items that are no rows of an array."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, Mapping) or hasattr(item, "row_splits") for item in items)
