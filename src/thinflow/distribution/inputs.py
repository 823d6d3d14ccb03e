"""Datasets whose elements have a part for each replica."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

from thinflow.composite.ragged.spec import RaggedTensorSpec
from thinflow.composite.sparse import SparseTensor, SparseTensorSpec
from thinflow.core import dtypes, nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.errors import NotFoundError
from thinflow.core.registry import raw
from thinflow.core.tensor import EagerTensor, box
from thinflow.core.type_spec import NoneTensorSpec, TensorSpec
from thinflow.core.upward import upward
from thinflow.datasets.base import checked, wrap
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.iterators import Iterator
from thinflow.datasets.optional import Optional
from thinflow.datasets.options import AutoShardPolicy
from thinflow.datasets.readers.analysis import nodes_in
from thinflow.distribution.values import PerReplica
from thinflow.ops.data.datasets import INFINITE, Closure, Plan
from thinflow.ops.functions import array as arrays
from thinflow.tracing.branches import cond


@dataclasses.dataclass(frozen=True)
class InputContext:
    """Tells a function that makes a dataset which share of the input it reads."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """One replica's part of a batch."""
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(
                f"The global batch size {global_batch_size} is not divisible by the number of "
                f"replicas, {self.num_replicas_in_sync}."
            )
        return global_batch_size // self.num_replicas_in_sync


class InputReplicationMode(enum.Enum):
    """Whether each worker makes one dataset, or one for each of its replicas."""

    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


@dataclasses.dataclass(frozen=True)
class InputOptions:
    """How a dataset is distributed. Elements stay in main memory until a replica uses them."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1

    def __post_init__(self) -> None:
        if self.experimental_place_dataset_on_device:
            raise NotImplementedError("experimental_place_dataset_on_device is not supported.")


class DistributedIterator(Iterator):
    """The iterator of a `DistributedDataset`."""


class DistributedDataset(Dataset):
    """A dataset that a strategy has divided. With one replica, any dataset is used as it is."""

    def __init__(self, steps: Any) -> None:
        self._variant_tensor, self._element_spec = steps._variant_tensor, steps.element_spec
        self._options, self._input_datasets = steps._options, [steps]

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator._over(self)


def _mapped(dataset: Any, change: Any) -> Any:
    """`map` of a function that takes the element whole."""
    is_tuple = type(dataset.element_spec) is tuple
    return dataset.map(lambda *parts: change(parts if is_tuple else parts[0]))


def _together(batches: Sequence[Any]) -> Any:
    if len(batches) == 1:
        return batches[0]
    return nest.map_structure(lambda *x: None if x[0] is None else PerReplica(x), *batches)


def _share(leaf: Any, replica: Any, replicas: int) -> Any:
    """One replica's rows. When they do not divide evenly, the last replicas get fewer or none."""
    if leaf is None:
        return None
    if leaf.shape.rank == 0:
        raise ValueError("A dataset has to be batched to be distributed, but it gives scalars.")
    rows = leaf.shape[0] if leaf.shape[0] is not None else arrays.shape(leaf)[0]
    size = (rows + replicas - 1) // replicas
    if not isinstance(leaf, SparseTensor):
        return leaf[replica * size : (replica + 1) * size]
    first = raw.OneHot(0, raw.Size(leaf.dense_shape), *convert_to_tensor([1, 0], dtypes.int64))
    size = raw.Cast(size, DstT=dtypes.int64)
    extent = first * size + (1 - first) * leaf.dense_shape
    start = first * size * raw.Cast(replica, DstT=dtypes.int64)
    return SparseTensor(
        *raw.SparseSlice(leaf.indices, leaf.values, leaf.dense_shape, start, extent)
    )


def _empty(spec: Any) -> Any:
    """A batch of no examples."""
    if isinstance(spec, NoneTensorSpec):
        return None
    if isinstance(spec, TensorSpec):
        return arrays.zeros([size or 0 for size in spec.shape], spec.dtype)
    if isinstance(spec, SparseTensorSpec):
        indices = arrays.zeros([0, spec.shape.rank], dtypes.int64)
        return SparseTensor(indices, arrays.zeros([0], spec.dtype), [s or 0 for s in spec.shape])
    if isinstance(spec, RaggedTensorSpec):
        values, *splits = spec._component_specs
        return spec._from_components(
            [_empty(values), *(arrays.zeros([1], s.dtype) for s in splits)]
        )
    raise TypeError(f"A replica that is out of data cannot be given an empty {spec}.")


def in_steps(strategy: Any, batches: Any) -> Any:
    """Hands the local replicas a batch each, and empty ones while another still has data."""
    combiner, local = strategy.extended.combiner, len(strategy.extended.worker_devices)
    spec = batches.element_spec
    endless = type(batches._variant_tensor) is EagerTensor and batches.cardinality() == INFINITE
    if endless and local == 1:
        return DistributedDataset(batches)
    if not endless:
        spec = nest.map_structure(
            lambda s: s._unbatch()._batch(None) if getattr(s, "shape", ()) else s, spec
        )

    def has_data(held: Any) -> Any:
        count = raw.Cast(raw.OptionalHasValue(held[0]), DstT=dtypes.int32)
        return combiner.reduce("SUM", [[count]])[0] > 0

    def opened(held: Any) -> Any:
        optional = Optional(held, spec)
        if endless:
            return optional.get_value()
        return cond(
            optional.has_value(), optional.get_value, lambda: nest.map_structure(_empty, spec)
        )

    held = _mapped(batches, lambda batch: Optional.from_value(batch)._variant_tensor)
    padding = Dataset.from_tensors(raw.OptionalNone()).repeat()
    steps = held.concatenate(padding).batch(local, drop_remainder=True)
    steps = steps if endless else steps.take_while(has_data)
    return DistributedDataset(steps.map(lambda x: _together([opened(x[n]) for n in range(local)])))


_FILE_OPS = {"TFRecordDataset", "TextLineDataset", "FixedLengthRecordDatasetV2", "CSVDatasetV2"}


def _by_file(plan: Plan, workers: int, index: int, reads_files: bool = False) -> Plan | None:
    """The pipeline over one worker's files, if it reads files and there are enough of them."""
    given = dict(plan.arguments)
    functions = [each.graph for each in given.values() if isinstance(each, Closure)]
    reads_files |= any(node.type in _FILE_OPS for each in functions for node in nodes_in(each))
    if "input_dataset" in given:
        given["input_dataset"] = _by_file(plan.input_dataset, workers, index, reads_files)
        return given["input_dataset"] and Plan(plan.op, **given)
    if plan.op in _FILE_OPS and len(plan.filenames) >= workers:
        return Plan(plan.op, **{**given, "filenames": plan.filenames[index::workers]})
    # Sharding at the source comes before any shuffle, whose order differs between workers.
    if (reads_files or given.get("is_files")) and upward.datasets.count_dataset(plan) >= workers:
        described = {key: value for key, value in given.items() if "output_" in key}
        shard = {"num_shards": workers, "index": index, "require_non_empty": False}
        return Plan("ShardDataset", input_dataset=plan, **shard, **described)
    return None


def distribute(strategy: Any, dataset: Any) -> Any:
    """Splits each batch among the replicas of all workers."""
    extended, replicas = strategy.extended, strategy.num_replicas_in_sync
    workers, local = extended.combiner.workers, len(extended.worker_devices)
    policy = checked(dataset, "`dataset`").options().experimental_distribute.auto_shard_policy
    if policy is AutoShardPolicy.HINT:
        raise NotImplementedError("The auto_shard_policy HINT is not supported.")

    def share(batch: Any, replica: Any) -> Any:
        return nest.map_structure(lambda leaf: _share(leaf, replica, replicas), batch)

    own = dataset if policy is AutoShardPolicy.OFF and workers > 1 else None
    if workers > 1 and policy in (AutoShardPolicy.AUTO, AutoShardPolicy.FILE):
        plan = _by_file(
            dataset._variant_tensor._value[()], workers, extended.first_replica // local
        )
        if plan is not None:
            own = wrap(EagerTensor(box(plan), dtypes.variant), dataset.element_spec, [dataset])
        elif policy is AutoShardPolicy.FILE:
            raise NotFoundError.of(
                f"The auto_shard_policy FILE needs a dataset that reads at least {workers} files."
            )
    if own is None:
        mine = range(extended.first_replica, extended.first_replica + local)
        return DistributedDataset(
            _mapped(dataset, lambda x: _together([share(x, n) for n in mine]))
        )

    def pieces(*parts: Any) -> Any:
        batch = parts if type(dataset.element_spec) is tuple else parts[0]
        return Dataset.range(replicas, output_type=dtypes.int32).map(lambda n: share(batch, n))

    return in_steps(strategy, own.flat_map(pieces))


def from_function(strategy: Any, dataset_fn: Any, options: InputOptions) -> Any:
    extended, replicas = strategy.extended, strategy.num_replicas_in_sync
    local, first = len(extended.worker_devices), extended.first_replica

    def pipeline(count: int, index: int) -> Any:
        made = checked(dataset_fn(InputContext(count, index, replicas)), "What dataset_fn gives")
        buffer = options.experimental_per_replica_buffer_size
        return made.prefetch(buffer * local) if buffer > 1 else made

    if options.experimental_replication_mode is InputReplicationMode.PER_REPLICA and local > 1:
        each = [pipeline(replicas, first + n) for n in range(local)]
        return in_steps(strategy, Dataset.choose_from_datasets(each, Dataset.range(local).repeat()))
    batches = pipeline(extended.combiner.workers, first // local)
    return batches if replicas == 1 else in_steps(strategy, batches)
