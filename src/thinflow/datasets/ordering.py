"""Transformations that choose and order elements, and leave each as it is."""

from __future__ import annotations

import os
from typing import Any, Self

from thinflow.core import dtypes, nest
from thinflow.core.registry import raw
from thinflow.datasets import elements
from thinflow.datasets.base import checked, int64, make
from thinflow.datasets.sources import Sources, seed_inputs
from thinflow.ops.data.datasets import AUTOTUNE


def common_element_spec(datasets: list[Any], purpose: str) -> Any:
    spec = datasets[0].element_spec
    for other in datasets[1:]:
        common = elements.common_spec(spec, other.element_spec)
        if common is None:
            raise TypeError(
                f"Incompatible dataset elements in {purpose}: {spec} vs. {other.element_spec}"
            )
        spec = common
    return spec


class Ordering(Sources):
    def cache(self, filename: Any = "", name: str | None = None) -> Self:
        """Keeps the elements of the first complete pass, in memory or in a file, for later ones."""
        filename = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
        return self._then("CacheDatasetV2", filename, raw.DummyMemoryCache(), name=name)

    def concatenate(self, dataset: Any, name: str | None = None) -> Self:
        """These elements, and then those of `dataset`."""
        both = [self, checked(dataset, "`dataset`")]
        spec = common_element_spec(both, "concatenate")
        variants = [each._variant_tensor for each in both]
        return make("ConcatenateDataset", spec, *variants, sources=both, name=name)

    def enumerate(self, start: Any = 0, name: str | None = None) -> Self:
        """Pairs of a number and an element."""
        return self.zip((self.range(start, 2**63 - 1), self), name=name)

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Self:
        """Drops the elements whose making fails."""
        return self._then("IgnoreErrorsDataset", log_warning=log_warning, name=name)

    def prefetch(self, buffer_size: Any, name: str | None = None) -> Self:
        """Prepares up to `buffer_size` elements while earlier ones are in use."""
        return self._then("PrefetchDataset", int64(buffer_size, AUTOTUNE), name=name)

    def repeat(self, count: Any = None, name: str | None = None) -> Self:
        """`count` passes over the elements, or with `None` or -1 passes without end."""
        return self._then("RepeatDataset", int64(count, -1), name=name)

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> Self:
        """Every `num_shards`-th element, from the one at `index`."""
        return self._then("ShardDataset", int64(num_shards), int64(index), name=name)

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Self:
        """Draws each element at random from a buffer of the next `buffer_size`."""
        return self._then(
            "ShuffleDatasetV3",
            int64(buffer_size),
            *seed_inputs(seed),
            reshuffle_each_iteration=reshuffle_each_iteration,
            name=name,
        )

    def skip(self, count: Any, name: str | None = None) -> Self:
        """All but the first `count` elements; none if it is -1."""
        return self._then("SkipDataset", int64(count), name=name)

    def take(self, count: Any, name: str | None = None) -> Self:
        """The first `count` elements; all if it is -1."""
        return self._then("TakeDataset", int64(count), name=name)

    def unique(self, name: str | None = None) -> Self:
        """Each value once. The elements are single tensors of int32, int64 or string."""
        dtype = getattr(self.element_spec, "dtype", None)
        if nest.is_nested(self.element_spec) or dtype not in (
            dtypes.int32,
            dtypes.int64,
            dtypes.string,
        ):
            raise TypeError(
                f"`unique` takes single int32, int64 or string tensors, not {self.element_spec}."
            )
        return self._then("UniqueDataset", name=name)
