"""The Levenshtein distance between the sequences along the last axis of two sparse tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from thinflow.core.registry import op
from thinflow.core.shapes import merge_dims, unknown_shape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape
from thinflow.ops.sparse import coordinates

_SPARSE = "{0}_indices: int64, {0}_values: T, {0}_shape: int64".format


def _sequences(indices: Array, values: Array, shape: Array) -> dict[tuple[int, ...], Any]:
    coordinates.check_bounds(indices, shape)
    places: dict[tuple[int, ...], list[int]] = {}
    for place, key in enumerate(indices[:, :-1].tolist()):
        places.setdefault(tuple(key), []).append(place)
    return {key: values[chosen] for key, chosen in places.items()}


def _distance(first: Any, second: Array) -> int:
    row = steps = np.arange(len(second) + 1)
    for item in first:
        direct = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (second != item)))
        # Insertions cost one for each step along the row, so they are a running minimum.
        row = np.minimum.accumulate(direct - steps) + steps
    return int(row[-1])


@op(
    "EditDistance",
    f"{_SPARSE('hypothesis')}, {_SPARSE('truth')}",
    "output: float32",
    "normalize: bool = True",
)
class EditDistance:
    differentiable = False

    def shape(*parts: Tensor) -> InferredShape:
        rank = merge_dims(coordinates.sizes(*parts[:3])[1], coordinates.sizes(*parts[3:])[1])
        if rank is not None and rank < 2:
            raise ValueError(f"The sparse tensors need a rank of at least 2, not {rank}")
        first, second = map(coordinates.known_sizes, (parts[2], parts[5]))
        if first.is_fully_defined() and second.is_fully_defined():
            return list(map(max, first[:-1], second[:-1]))
        return unknown_shape(rank and rank - 1)

    def kernel(*parts: Array, normalize: bool) -> Array:
        hypotheses, truths = _sequences(*parts[:3]), _sequences(*parts[3:])
        distances = np.zeros(np.maximum(parts[2], parts[5])[:-1], np.float32)
        for key in hypotheses.keys() | truths.keys():
            truth = truths.get(key, parts[4][:0])
            edits = np.float32(_distance(hypotheses.get(key, ()), truth))
            distances[key] = edits / np.float32(len(truth) if normalize else 1)
        return distances
