"""Combines the values of all replicas: first this worker's own, then across the workers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.core.convert import convert_to_tensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.distribution import collectives
from thinflow.distribution.collectives import CommunicationOptions
from thinflow.distribution.scopes import ReduceOp, as_reduce_op
from thinflow.distribution.values import DistributedValues, Mirrored
from thinflow.ops.functions import array as arrays


@dataclasses.dataclass(frozen=True)
class Combiner:
    """Its methods take, for each value, the list of this worker's parts."""

    workers: int = 1
    options: CommunicationOptions = CommunicationOptions()
    add: Callable[[list[Any]], Any] | None = None
    across: Any = collectives
    """What has `all_reduce`, `all_gather` and `broadcast` for the `workers`."""

    def reduce(self, reduce_op: Any, values: Sequence[Sequence[Any]], options: Any = None) -> Any:
        mean, options = as_reduce_op(reduce_op) is ReduceOp.MEAN, self.options.merge(options)
        totals = list(map(self._local_sum, values))
        if self.workers > 1:
            dense = [each for each in totals if not isinstance(each, IndexedSlices)]
            sums = iter(self.across.all_reduce(dense, options))
            totals = [
                self._all_rows(each, options) if isinstance(each, IndexedSlices) else next(sums)
                for each in totals
            ]
        if mean:
            return [_divided(t, len(v) * self.workers) for t, v in zip(totals, values, strict=True)]
        return totals

    def _local_sum(self, parts: Sequence[Any]) -> Any:
        if all(isinstance(part, IndexedSlices) for part in parts):
            values = _joined([part.values for part in parts], 0)
            return IndexedSlices(
                values, _joined([p.indices for p in parts], 0), parts[0].dense_shape
            )
        tensors = list(map(convert_to_tensor, parts))
        return tensors[0] if len(tensors) == 1 else (self.add or raw.AddN)(tensors)

    def _all_rows(self, slices: IndexedSlices, options: Any) -> IndexedSlices:
        values = self.across.all_gather(slices.values, 0, options)
        return IndexedSlices(
            values, self.across.all_gather(slices.indices, 0, options), slices.dense_shape
        )

    def gather(self, parts: Sequence[Any], axis: int, options: Any = None) -> Any:
        if isinstance(parts[0], IndexedSlices):
            raise NotImplementedError("gather and all_gather do not support IndexedSlices.")
        joined = _joined(parts, axis)
        if self.workers == 1:
            return joined
        return self.across.all_gather(joined, axis, self.options.merge(options))

    def first(self, parts: Sequence[Any]) -> Any:
        """The value of the chief's first replica."""
        if self.workers == 1:
            return parts[0]
        if isinstance(slices := parts[0], IndexedSlices):
            values, rows = self.across.broadcast([slices.values, slices.indices], self.options)
            return IndexedSlices(values, rows, slices.dense_shape)
        return self.across.broadcast(convert_to_tensor(parts[0]), self.options)


def _joined(parts: Sequence[Any], axis: int) -> Any:
    return convert_to_tensor(parts[0]) if len(parts) == 1 else arrays.concat(list(parts), axis)


def _divided(total: Any, count: int) -> Any:
    if isinstance(total, IndexedSlices):
        return IndexedSlices(total.values / count, total.indices, total.dense_shape)
    return total if count == 1 else total / count


def parts_of(value: Any, replicas: int) -> Sequence[Any]:
    """The local parts of a value. One that is not distributed is the same on each replica."""
    return value.values if isinstance(value, DistributedValues) else [value] * replicas


class CrossDeviceOps:
    """How the replicas of one worker add up their values."""

    accumulation_fn: Any = None

    def reduce(
        self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any = None
    ) -> Any:
        """Combines the parts of a value, with a copy for each part of `destinations`."""
        return self.batch_reduce(reduce_op, [(per_replica_value, destinations)], options)[0]

    def batch_reduce(
        self, reduce_op: Any, value_destination_pairs: Any, options: Any = None
    ) -> Any:
        """`reduce` for several values."""
        pairs = list(value_destination_pairs)
        values = [parts_of(value, 1) for value, _ in pairs]
        totals = Combiner(add=self.accumulation_fn).reduce(reduce_op, values, options)
        return [self.broadcast(t, pair[1]) for t, pair in zip(totals, pairs, strict=True)]

    def broadcast(self, tensor: Any, destinations: Any) -> Any:
        """A tensor with a copy for each part of `destinations`."""
        count = len(parts_of(destinations, 1))
        return tensor if count == 1 else Mirrored([tensor] * count)


class _PackedAllReduce(CrossDeviceOps):
    def __init__(self, num_packs: int = 1) -> None:
        """`num_packs` tunes transfers between GPUs. One worker's replicas are added in one step."""
        if num_packs < 0:
            raise ValueError(f"num_packs cannot be negative, but is {num_packs}.")
        self.num_packs = num_packs


class NcclAllReduce(_PackedAllReduce):
    """A hint. PJRT chooses how the GPUs of one program exchange their values."""


class HierarchicalCopyAllReduce(_PackedAllReduce):
    """Gives the sums that copies along a tree of GPUs would."""


class ReductionToOneDevice(CrossDeviceOps):
    """Adds the parts in one place, with `accumulation_fn` if that is given."""

    def __init__(self, reduce_to_device: Any = None, accumulation_fn: Any = None) -> None:
        if reduce_to_device is not None and "CPU" not in str(reduce_to_device).upper():
            raise NotImplementedError("reduce_to_device can only be a CPU device.")
        self.reduce_to_device, self.accumulation_fn = reduce_to_device, accumulation_fn
