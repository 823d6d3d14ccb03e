"""Transformations that group elements, or take groups apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from thinflow.composite.ragged import RaggedTensorSpec
from thinflow.composite.sparse import SparseTensorSpec
from thinflow.core import dtypes, nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.shapes import TensorShape, as_shape
from thinflow.core.static import constant_value, constant_value_as_shape
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import TensorSpec
from thinflow.datasets import elements
from thinflow.datasets.base import DatasetSpec, int64
from thinflow.datasets.mapping import Mapping, inner_spec, order_attribute
from thinflow.datasets.tracing import Encoded, trace
from thinflow.tracing.autograph.conversion import converted_if_enabled


def _static_size(size: Tensor, drop_remainder: Tensor) -> int | None:
    """The first size of every batch, if all have the same."""
    value = constant_value(size)
    known = value is not None and value.ndim == 0 and value > 0 and constant_value(drop_remainder)
    return int(value) if known else None  # type: ignore[arg-type]


def _flag(value: Any) -> Tensor:
    return convert_to_tensor(value, dtypes.bool)


def _padded_shape(wanted: Any, own: TensorShape) -> Tensor:
    if isinstance(wanted, Tensor):
        if wanted.shape.rank not in (1, None):
            raise ValueError(f"A padded shape must be a vector, but has shape {wanted.shape}.")
        tensor = wanted if wanted.dtype is dtypes.int64 else raw.Cast(wanted, DstT=dtypes.int64)
    else:
        sizes = [wanted] if isinstance(wanted, int) else wanted
        tensor = int64([-1 if size is None else size for size in sizes])
    shape = constant_value_as_shape(tensor)
    if own.rank is not None and shape.rank is not None:
        pairs = zip(own, shape, strict=False)
        if own.rank != shape.rank or any(None not in pair and pair[0] > pair[1] for pair in pairs):
            raise ValueError(f"The padded shape {shape} does not fit elements of shape {own}.")
    return tensor


def _padding(value: Any, dtype: Any) -> Tensor:
    if value is None:
        return convert_to_tensor("" if dtype is dtypes.string else np.zeros((), dtype.numpy), dtype)
    tensor = convert_to_tensor(value)
    if not tensor.shape.is_compatible_with(()):
        raise ValueError(f"A padding value must be a scalar, but has shape {tensor.shape}.")
    if tensor.dtype is not dtype:
        raise TypeError(f"The padding value is {tensor.dtype.name}, but pads {dtype.name} values.")
    return tensor


class Batching(Mapping):
    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """Stacks each `batch_size` elements along a new first axis."""
        size, dropping = int64(batch_size), _flag(drop_remainder)
        spec = elements.batched_spec(self.element_spec, _static_size(size, dropping))
        if num_parallel_calls is None:
            dataset = self._then("BatchDatasetV2", size, dropping, spec=spec, name=name)
        else:
            inputs = size, int64(num_parallel_calls), dropping
            order = order_attribute(deterministic)
            dataset = self._then(
                "ParallelBatchDataset", *inputs, spec=spec, deterministic=order, name=name
            )
        vars(dataset)["_batch_size"] = size  # Keras tells a batched dataset by it.
        return dataset

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> Self:
        """`batch`, after padding to `padded_shapes`, where `None` means the largest in a batch."""
        structure = self.element_spec
        specs = nest.flatten(structure)
        for spec in specs:
            if not isinstance(spec, TensorSpec):
                raise TypeError(f"`padded_batch` takes only dense tensors, but got {spec}.")
            if padded_shapes is None and spec.shape.rank is None:
                raise ValueError("Give `padded_shapes`, since a component's rank is unknown.")
        if padded_shapes is None:
            padded_shapes = nest.map_structure(lambda spec: spec.shape, structure)
        if not elements.is_structure(padding_values) and not isinstance(padding_values, list):
            padding_values = nest.map_structure(lambda _: padding_values, structure)
        wanted = elements.leaves_up_to(structure, padded_shapes)
        shapes = [_padded_shape(each, spec.shape) for each, spec in zip(wanted, specs, strict=True)]
        types = [spec.dtype for spec in specs]
        values = list(map(_padding, elements.leaves_up_to(structure, padding_values), types))
        padded = list(map(TensorSpec, map(constant_value_as_shape, shapes), types))
        size, dropping = int64(batch_size), _flag(drop_remainder)
        spec = nest.pack_sequence_as(structure, padded)
        spec = elements.batched_spec(spec, _static_size(size, dropping))
        dataset = self._then(
            "PaddedBatchDatasetV2", size, shapes, values, dropping, spec=spec, name=name
        )
        vars(dataset)["_batch_size"] = size
        return dataset

    def _recoded(self, spec: Any, encode: Callable[[Any], list[Tensor]]) -> Any:
        """The elements as the flat tensors that `encode` makes of them."""
        if all(type(each) is TensorSpec for each in nest.flatten(spec)):
            return self
        unpacked = type(spec) is tuple
        return self.map(lambda *parts: Encoded(spec, encode(parts if unpacked else parts[0])))

    def _sliceable(self) -> Self:
        spec = self.element_spec
        return self._recoded(spec, lambda element: elements.to_tensors(spec, element, batched=True))

    def ragged_batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        row_splits_dtype: Any = dtypes.int64,
        name: str | None = None,
    ) -> Self:
        """`batch`, with ragged tensors for the components whose first size varies."""

        def ragged(spec: Any) -> Any:
            if not isinstance(spec, TensorSpec) or not spec.shape.rank:
                return spec
            varying = [axis for axis, size in enumerate(spec.shape) if size is None]
            if not varying:
                return spec
            return RaggedTensorSpec(spec.shape, spec.dtype, varying[-1], row_splits_dtype)

        structure = nest.map_structure(ragged, self.element_spec)

        def as_ragged(spec: Any, value: Any) -> Any:
            if not (isinstance(value, Tensor) and getattr(spec, "ragged_rank", 0) > 0):
                return value
            return spec.value_type.from_tensor(
                value, ragged_rank=spec.ragged_rank, row_splits_dtype=row_splits_dtype
            )

        def encode(element: Any) -> list[Tensor]:
            return elements.to_tensors(structure, nest.map_structure(as_ragged, structure, element))

        return self._recoded(structure, encode).batch(batch_size, drop_remainder, name=name)

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: str | None = None) -> Self:
        """Batches dense tensors of different sizes into sparse ones with rows of `row_shape`."""
        if not isinstance(self.element_spec, TensorSpec):
            raise TypeError(f"`sparse_batch` takes single dense tensors, not {self.element_spec}.")
        shape = _padded_shape(row_shape, as_shape(None))
        spec = SparseTensorSpec([None] + constant_value_as_shape(shape), self.element_spec.dtype)
        return self._then(
            "DenseToSparseBatchDataset", int64(batch_size), shape, spec=spec, name=name
        )

    def unbatch(self, name: str | None = None) -> Self:
        """The slices of each element along its first axis."""
        spec = elements.unbatched_spec(self.element_spec)
        sizes = {part.shape[0] for part in elements.flat_specs(self.element_spec)} - {None}
        if len(sizes) > 1:
            raise ValueError(f"To be unbatched, all components need one first size, not {sizes}.")
        return self._sliceable()._then("UnbatchDataset", spec=spec, name=name)

    def rebatch(
        self, batch_size: Any, drop_remainder: Any = False, name: str | None = None
    ) -> Self:
        """`unbatch` and then `batch`. A list of sizes is used in turn."""
        sizes, dropping = int64(batch_size), _flag(drop_remainder)
        known = constant_value(sizes)
        size = int(known.flat[0]) if known is not None and len(set(known.flat)) == 1 else None
        present = {part.shape[0] for part in elements.flat_specs(self.element_spec)} - {None}
        divides = size and len(present) == 1 and present.pop() % size == 0
        size = size if divides or constant_value(dropping) else None
        spec = elements.batched_spec(elements.unbatched_spec(self.element_spec), size)
        source = self._sliceable()
        return source._then("RebatchDatasetV2", sizes, dropping, spec=spec, name=name)

    def window(
        self,
        size: Any,
        shift: Any = None,
        stride: Any = 1,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> Self:
        """Datasets of `size` elements, `stride` apart. Each starts `shift` after the one before."""
        inputs = int64(size), int64(shift, size), int64(stride), _flag(drop_remainder)
        spec = nest.map_structure(DatasetSpec, self.element_spec)
        return self._then("WindowDataset", *inputs, spec=spec, name=name)

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[..., Any],
        window_size: Any = None,
        window_size_func: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> Self:
        """Collects elements by key; `reduce_func(key, window)` makes a dataset of each window."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("Give exactly one of `window_size` and `window_size_func`.")
        size_func = window_size_func or (lambda key: window_size)
        key, purpose = TensorSpec((), dtypes.int64), "group_by_window"
        functions = {
            "key_func": trace(_giving_int64(key_func), self.element_spec, purpose),
            "reduce_func": trace(reduce_func, (key, DatasetSpec(self.element_spec)), purpose),
            "window_size_func": trace(_giving_int64(size_func), key, purpose),
        }
        for argument in ("key_func", "window_size_func"):
            if not functions[argument].gives_scalar(dtypes.int64):
                raise ValueError(f"`{argument}` must return one scalar int64 tensor.")
        return self._then(
            "GroupByWindowDataset",
            *(traced.captures for traced in functions.values()),
            spec=inner_spec(functions["reduce_func"], "reduce_func"),
            name=name,
            **{argument: traced.graph for argument, traced in functions.items()},
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> Self:
        """Batches elements of similar length together, so that they need little padding."""
        if len(bucket_batch_sizes) != len(bucket_boundaries) + 1:
            raise ValueError(
                f"{len(bucket_boundaries)} `bucket_boundaries` need {len(bucket_boundaries) + 1} "
                f"`bucket_batch_sizes`, but there are {len(bucket_batch_sizes)}."
            )
        boundaries, sizes = int64(list(bucket_boundaries)), int64(list(bucket_batch_sizes))
        structure = self.element_spec

        def bucket_of(*element: Any) -> Any:
            length = raw.Cast(
                converted_if_enabled(element_length_func)(*element), DstT=dtypes.int64
            )
            return raw.Sum(raw.Cast(boundaries <= length, DstT=dtypes.int64), 0)

        def batches(bucket: Any, window: Any) -> Any:
            if no_padding:
                return window.batch(sizes[bucket], drop_remainder)
            shapes = padded_shapes
            if pad_to_bucket_boundary:
                problem = "With pad_to_bucket_boundary, lengths must be below the last boundary."
                raw.Assert(bucket < len(bucket_boundaries), [problem])
                if shapes is None:
                    shapes = nest.map_structure(lambda spec: spec.shape, structure)
                longest = boundaries[bucket] - 1
                filled = [
                    int64([longest if size is None else size for size in as_shape(shape)])
                    for shape in elements.leaves_up_to(structure, shapes)
                ]
                shapes = nest.pack_sequence_as(structure, filled)
            return window.padded_batch(sizes[bucket], shapes, padding_values, drop_remainder)

        return self.group_by_window(bucket_of, batches, None, lambda key: sizes[key], name)


def _giving_int64(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *element: int64(converted_if_enabled(function)(*element))
