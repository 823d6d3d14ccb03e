"""The static methods that start a pipeline."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Self

from thinflow.core import dtypes, nest
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.registry import raw
from thinflow.core.type_spec import NoneTensorSpec, TensorSpec
from thinflow.datasets import elements, generators
from thinflow.datasets.base import DatasetBase, checked, int64, make
from thinflow.ops.random import seeds


def seed_inputs(seed: Any) -> list[Any]:
    """The inputs by which a random dataset op is seeded."""
    first, second = seeds.get_seed(seed)
    return [int64(first, 0), int64(second, 0), raw.DummySeedGenerator()]


def as_paths(paths: Any) -> Any:
    """A string tensor of paths, which may also be given as `pathlib` objects."""
    texts = nest.map_structure(lambda p: os.fspath(p) if isinstance(p, os.PathLike) else p, paths)
    tensor = convert_to_tensor(texts, dtype_hint=dtypes.string)
    if tensor.dtype is not dtypes.string:
        raise TypeError(f"File names must be strings, but they are {tensor.dtype.name}.")
    return raw.Reshape(tensor, [-1])


class Sources(DatasetBase):
    @classmethod
    def from_tensors(cls, tensors: Any, name: str | None = None) -> Self:
        """A dataset of one element."""
        element = elements.normalize(tensors)
        spec = elements.spec_of(element)
        return make("TensorDataset", spec, elements.to_tensors(spec, element), name=name)

    @classmethod
    def from_tensor_slices(cls, tensors: Any, name: str | None = None) -> Self:
        """A dataset of the slices of some tensors along their first axis."""
        element = elements.normalize(tensors)
        batched = elements.spec_of(element)
        spec = elements.unbatched_spec(batched)
        columns = elements.to_tensors(batched, element, batched=True)
        sizes = {column.shape[0] for column in columns} - {None}
        if not columns:
            raise ValueError("Invalid `tensors`: there has to be at least one tensor to slice.")
        if len(sizes) > 1:
            raise ValueError(
                f"Dimensions {' and '.join(map(str, sorted(sizes)))} are not compatible: all "
                "tensors must have the same size on their first axis."
            )
        return make("TensorSliceDataset", spec, columns, name=name)

    @classmethod
    def from_generator(
        cls,
        generator: Callable[..., Any],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Self:
        """A dataset of what `generator(*args)` yields. It is called anew for each pass."""
        if not callable(generator):
            raise TypeError("`generator` must be a Python callable, such as a generator function.")
        spec = generators.signature_from(output_types, output_shapes, output_signature)
        source = generators.Source(generator, spec, casts=output_signature is None)
        tensors = [convert_to_tensor(each) for each in (() if args is None else args)]
        return make("_PythonDataset", spec, source.make_handle(), tensors, name=name)

    @classmethod
    def range(cls, *args: Any, **kwargs: Any) -> Self:
        """Numbers as from Python's `range`, of dtype `output_type`, which is int64 by default."""
        dtype, name = kwargs.pop("output_type", dtypes.int64), kwargs.pop("name", None)
        if kwargs:
            raise TypeError(f"Dataset.range got unexpected arguments: {', '.join(kwargs)}.")
        if not 1 <= len(args) <= 3:
            raise ValueError(f"Dataset.range takes one to three numbers, but got {len(args)}.")
        bounds = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        return make("RangeDataset", TensorSpec((), dtype), *map(int64, bounds), name=name)

    @classmethod
    def counter(
        cls, start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: str | None = None
    ) -> Self:
        """`start`, `start + step` and so on, without end."""
        start, step = convert_to_tensor(start, dtype), convert_to_tensor(step, dtype)
        once: Any = cls.from_tensors(0)
        return once.repeat().scan(start, lambda count, _: (count + step, count), name=name)

    @classmethod
    def random(
        cls,
        seed: Any = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """Random integers below 2**32, without end."""
        return make(
            "RandomDatasetV2",
            TensorSpec((), dtypes.int64),
            *seed_inputs(seed),
            rerandomize_each_iteration=bool(rerandomize_each_iteration),
            name=name,
        )

    @classmethod
    def list_files(
        cls,
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: Any = None,
        name: str | None = None,
    ) -> Self:
        """The paths that match one or more patterns, shuffled unless `shuffle=False`."""
        patterns = as_paths(file_pattern)
        paths = raw.MatchingFiles(patterns)
        count = raw.Shape(paths, out_type=dtypes.int64)[0]
        problem = "No files matched pattern:"
        if context.graph is not None:
            raw.Assert(count > 0, [problem, patterns])
        elif not count:
            shown = ", ".join(map(os.fsdecode, patterns.numpy()))
            raise InvalidArgumentError.of(f"{problem} {shown}")
        dataset: Any = cls.from_tensor_slices(paths, name=name)
        return dataset if shuffle is False else dataset.shuffle(count, seed)

    @classmethod
    def zip(cls, *args: Any, datasets: Any = None, name: str | None = None) -> Self:
        """Elements that are a nest of one element from each of a nest of datasets."""
        if bool(args) == (datasets is not None):
            raise TypeError("Give the datasets either as arguments or as `datasets`.")
        datasets = datasets if not args else args[0] if len(args) == 1 else args
        datasets = elements.map_leaves(
            lambda each: each if each is None else checked(each, "Each input of zip"), datasets
        )
        spec = nest.map_structure(lambda d: d.element_spec if d else NoneTensorSpec(), datasets)
        inputs = list(filter(None, nest.flatten(datasets)))
        variants = [each._variant_tensor for each in inputs]
        return make("ZipDataset", spec, variants, sources=inputs, name=name)
