"""What libraries ask of a dataset and of its elements."""

from __future__ import annotations

import importlib
from typing import Any

from thinflow.core import dtypes, nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.tensor import Tensor
from thinflow.datasets import elements
from thinflow.datasets.base import class_named


def compute_batch_size(dataset: Any) -> Tensor:
    """The first size that all components share, or the size of the last `batch`; else -1."""
    sizes = {
        spec.shape[0] if spec.shape.rank else -1
        for spec in elements.flat_specs(dataset.element_spec)
    }
    if None not in sizes:
        return convert_to_tensor(sizes.pop() if len(sizes) == 1 else -1, dtypes.int64)
    while not hasattr(dataset, "_batch_size") and dataset._inputs():
        dataset = dataset._inputs()[0]
    return convert_to_tensor(getattr(dataset, "_batch_size", -1), dtypes.int64)


def flatten(structure: object) -> list[object]:
    """The components of an element, in which a list is one component."""
    kind = nest.kind_of(structure)
    if not kind or isinstance(structure, list):
        return [structure]
    return [leaf for item in nest.children(structure, kind) for leaf in flatten(item)]


def __getattr__(name: str) -> type:
    """The class of the datasets that one op makes, such as `_RangeDataset`."""
    if not name.endswith("Dataset"):
        raise AttributeError(name)
    importlib.import_module("thinflow.api.data")
    return class_named(name)
