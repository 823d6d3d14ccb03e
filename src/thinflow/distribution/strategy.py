"""Strategies: where the replicas of a computation are, and how they are run and combined."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from thinflow.core import dtypes, nest
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.device_names import full_name
from thinflow.core.errors import FailedPreconditionError
from thinflow.core.graph import FuncGraph
from thinflow.core.registry import raw
from thinflow.core.variable import variable_creator_scope
from thinflow.distribution import inputs, variables
from thinflow.distribution.collectives import CommunicationOptions
from thinflow.distribution.combining import Combiner, parts_of
from thinflow.distribution.replicas import ReplicaContext, run_replicas
from thinflow.distribution.resolvers import TFConfigClusterResolver
from thinflow.distribution.scopes import ReduceOp, as_reduce_op, entered, local_index, scope
from thinflow.distribution.values import DistributedValues, Mirrored, PerReplica, regroup, select
from thinflow.distribution.worker import join
from thinflow.ops.functions import array as arrays
from thinflow.runtime.devices import inventory
from thinflow.runtime.devices.base import Policy
from thinflow.runtime.devices.placement import device_scope
from thinflow.tracing.autograph.conversion import converted_if_enabled
from thinflow.tracing.function import Function
from thinflow.tracing.shortcuts import Settings


@dataclasses.dataclass(frozen=True)
class ValueContext:
    """Tells a function that makes a value which replica it is for."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """Options of `Strategy.run`. Batch sizes may always vary; the others are for TPUs."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None

    def __post_init__(self) -> None:
        for name in ("experimental_bucketizing_dynamic_shape", "experimental_xla_options"):
            if getattr(self, name):
                raise NotImplementedError(f"{name} is for TPUs, and is not supported.")


class StrategyExtended:
    """The part of a strategy that libraries such as Keras use."""

    _global_batch_size = True
    """A batch's size counts the examples of all the replicas."""

    def __init__(
        self, strategy: Strategy, devices: Sequence[str], combiner: Combiner, worker: int
    ) -> None:
        self._strategy, self._devices, self.combiner = strategy, tuple(devices), combiner
        self.first_replica = worker * max(1, len(devices))

    @property
    def worker_devices(self) -> tuple[str, ...]:
        """The devices of this worker's replicas."""
        return self._devices or (_existing(""),)

    parameter_devices = worker_devices

    @property
    def should_checkpoint(self) -> bool:
        """Whether this is the chief."""
        return self.first_replica == 0

    should_save_summary = should_checkpoint

    def _in_multi_worker_mode(self) -> bool:
        return self.combiner.workers > 1

    def on_replica(self, index: int) -> contextlib.AbstractContextManager[Any]:
        """The device scope of one of this worker's replicas."""
        return device_scope(self._devices[index]) if self._devices else contextlib.nullcontext()

    def colocate_vars_with(self, colocate_with_variable: Any) -> Any:
        """A scope whose new variables are on the devices of another."""
        return self._strategy._creating()

    def variable_created_in_scope(self, v: Any) -> bool:
        """Whether a variable has a copy on each of the strategy's replicas."""
        own = getattr(v, "_distribute_strategy", None) is self._strategy
        return own or self._strategy.num_replicas_in_sync == 1

    def value_container(self, value: Any) -> Any:
        """The distributed variable that a variable is a copy of, or else itself."""
        return getattr(value, "_distributed_container", lambda: value)()

    def update(
        self, var: Any, fn: Any, args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        """Calls `fn(var, ...)` for each copy. Without `group`, a result is a tuple of theirs."""
        function, results = converted_if_enabled(fn), []
        if not isinstance(var, DistributedValues):
            results.append(function(var, *select(0, args), **select(0, kwargs or {})))
        else:
            own = local_index()
            for index in range(len(var.values)) if own is None else [own]:
                with entered(self._strategy, updating=index), self.on_replica(index):
                    results.append(
                        function(var, *select(index, args), **select(index, kwargs or {}))
                    )
        if group:
            return regroup(results, Mirrored)
        return nest.map_structure(lambda *parts: parts, *results)

    def call_for_each_replica(self, fn: Any, args: Any = (), kwargs: Any = None) -> Any:
        """The older form of `Strategy.run`."""
        return self._strategy.run(fn, args, kwargs)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        """Combines the replicas' values, for use on the devices of `destinations`."""
        return self.batch_reduce_to(reduce_op, [(value, destinations)], options)[0]

    def batch_reduce_to(
        self, reduce_op: Any, value_destination_pairs: Any, options: Any = None
    ) -> list[Any]:
        """`reduce_to` for several values, in few messages."""
        self._strategy._require_all_replicas("reduce_to")
        pairs, local = list(value_destination_pairs), len(self.worker_devices)
        totals = self.combiner.reduce(reduce_op, [parts_of(v, local) for v, _ in pairs], options)
        return [
            Mirrored([total] * local) if local > 1 and isinstance(to, DistributedValues) else total
            for total, (_, to) in zip(totals, pairs, strict=True)
        ]


class Strategy:
    """Runs a computation on its replicas. The default has one, which uses all the cores."""

    cluster_resolver: Any = None
    _should_use_with_coordinator = False
    _collective_key_base = 0
    """Tests raise it to keep TensorFlow's collectives apart. Ours need no keys."""

    def __init__(
        self, devices: Sequence[str] = (), combiner: Combiner | None = None, worker: int = 0
    ) -> None:
        self.extended = StrategyExtended(self, devices, combiner or Combiner(), worker)
        self.num_replicas_in_sync = max(1, len(devices)) * self.extended.combiner.workers
        self._whole_runs: weakref.WeakKeyDictionary[Any, Function] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def _creating(self) -> Iterator[None]:
        """Makes variables distributed, unless this thread's are already."""
        with contextlib.ExitStack() as stack:
            if scope.strategy is not self and self is not _DEFAULT:
                stack.enter_context(entered(self))
                if self.num_replicas_in_sync > 1:
                    creator = functools.partial(variables.create, self)
                    stack.enter_context(variable_creator_scope(creator))
                elif self.extended._devices:
                    stack.enter_context(self.extended.on_replica(0))
            yield

    @contextlib.contextmanager
    def scope(self) -> Iterator[Strategy]:
        """Makes this the strategy in use, so that new variables have a copy on each replica."""
        if self is _DEFAULT and has_strategy():
            raise RuntimeError(f"Mixing different strategies: {scope.strategy} is not the default.")
        with self._creating():
            yield self

    def _require_all_replicas(self, method: str) -> None:
        if scope.replica is not None and self.num_replicas_in_sync > 1:
            raise RuntimeError(
                f"{method} acts for all replicas. In one, use tf.distribute.get_replica_context()."
            )

    def run(self, fn: Any, args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica, with its part of each distributed argument."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list or a tuple, but it is {type(args)}.")
        if not isinstance(options, RunOptions | None):
            raise TypeError(f"options must be a tf.distribute.RunOptions, but it is {options!r}.")
        self._require_all_replicas("run")
        if isinstance(fn, Function) and len(self.extended._devices) > 1:
            # Replicas can meet only in one graph, so the function is traced around them all.
            if context.graph is None and not Settings.run_eagerly:
                if fn not in self._whole_runs:
                    alive = weakref.ref(fn)
                    self._whole_runs[fn] = Function(lambda a, k: self.run(alive(), a, k))
                return self._whole_runs[fn](args, kwargs)
            fn = fn.python_function
        with self.scope():
            if self is _DEFAULT:
                return converted_if_enabled(fn)(*args, **(kwargs or {}))
            if self._may_trace_once():
                from thinflow.distribution import single_trace

                with contextlib.suppress(single_trace.NeedsEachReplica):
                    step = converted_if_enabled(fn)
                    return single_trace.run_traced_once(self, step, args, kwargs or {})
            return run_replicas(self, converted_if_enabled(fn), args, kwargs or {})

    def experimental_run(self, fn: Any, input_iterator: Any = None) -> Any:
        """The older form of `run`, whose argument is the next item of an iterator, if any."""
        return self.run(fn, () if input_iterator is None else (input_iterator.get_next(),))

    def _may_trace_once(self) -> bool:
        """A tape outside the step has to see each replica's ops, and so has a custom sum."""
        devices = self.extended._devices
        is_plain = not context.recorders and self.extended.combiner.add is None
        on_accelerators = len(devices) > 1 and not any("device:CPU" in name for name in devices)
        return on_accelerators and is_plain and isinstance(context.graph, FuncGraph)

    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        """Combines a nest of the replicas' values, and also along `axis` unless that is `None`."""
        self._require_all_replicas("reduce")
        combiner, local = self.extended.combiner, len(self.extended.worker_devices)
        values = [parts_of(leaf, local) for leaf in nest.flatten(value)]
        if axis is None:
            return nest.pack_sequence_as(value, combiner.reduce(reduce_op, values))
        # Keras takes the mean of its scalar metrics along axis 0.
        batches = [[convert_to_tensor(part) for part in parts] for parts in values]
        batches = [[x[None] if x.shape.rank == 0 else x for x in parts] for parts in batches]
        sums = [[raw.Sum(part, axis) for part in parts] for parts in batches]
        if as_reduce_op(reduce_op) is ReduceOp.SUM:
            return nest.pack_sequence_as(value, combiner.reduce("SUM", sums))
        sizes = [[arrays.shape(x, dtypes.int64)[axis] for x in parts] for parts in batches]
        totals = combiner.reduce("SUM", [*sums, *sizes])
        pairs = zip(totals[: len(sums)], totals[len(sums) :], strict=True)
        means = [total / raw.Cast(size, DstT=total.dtype) for total, size in pairs]
        return nest.pack_sequence_as(value, means)

    def gather(self, value: Any, axis: int) -> Any:
        """Joins a nest of the replicas' values along an axis, on which their sizes may differ."""
        self._require_all_replicas("gather")
        combiner, local = self.extended.combiner, len(self.extended.worker_devices)
        return nest.map_structure(lambda x: combiner.gather(parts_of(x, local), axis), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The part of a nest that each of this worker's replicas has."""
        spread = [leaf for leaf in nest.flatten(value) if isinstance(leaf, DistributedValues)]
        if not spread:
            return (value,)
        count = len(spread[0].values)
        return tuple(
            nest.map_structure(lambda leaf, n=n: parts_of(leaf, count)[n], value)
            for n in range(count)
        )

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """Splits each batch among the replicas."""
        options = options or inputs.InputOptions()
        if options.experimental_replication_mode is inputs.InputReplicationMode.PER_REPLICA:
            raise NotImplementedError("PER_REPLICA needs distribute_datasets_from_function.")
        if options.experimental_per_replica_buffer_size > 1:
            dataset = dataset.prefetch(options.experimental_per_replica_buffer_size)
        return dataset if self.num_replicas_in_sync == 1 else inputs.distribute(self, dataset)

    def distribute_datasets_from_function(self, dataset_fn: Any, options: Any = None) -> Any:
        """Hands out the batches of `dataset_fn(input_context)`, one to each replica."""
        return inputs.from_function(self, dataset_fn, options or inputs.InputOptions())

    def experimental_distribute_values_from_function(self, value_fn: Any) -> Any:
        """The value that `value_fn(value_context)` makes for each replica."""
        first, local = self.extended.first_replica, len(self.extended.worker_devices)
        made = [value_fn(ValueContext(first + n, self.num_replicas_in_sync)) for n in range(local)]
        return made[0] if local == 1 else nest.map_structure(lambda *x: PerReplica(x), *made)

    def __deepcopy__(self, memo: dict[int, Any]) -> Strategy:
        return self

    def __reduce__(self) -> Any:
        if self is _DEFAULT:
            return _default_strategy, ()
        return _unpickled, (type(self), self.extended._devices)


def _unpickled(kind: Any, devices: Sequence[str]) -> Strategy:
    """A strategy for the same devices, in a process that need not be a worker."""
    Strategy.__init__(strategy := object.__new__(kind), devices)
    return strategy


def _existing(device: Any) -> str:
    name = getattr(device, "name", device)
    found = inventory.find_device(name)
    if found is None and Policy.soft:  # Its replica's ops then go to the default device.
        return full_name(name)
    if found is None:
        raise ValueError(f"There is no device {device!r}. There are {inventory.available()}.")
    return found.name


def _accelerators() -> list[str]:
    return [device.name for device in inventory.logical_devices("GPU")]


class OneDeviceStrategy(Strategy):
    """One replica on the named device."""

    def __init__(self, device: Any) -> None:
        super().__init__([_existing(device)])


class MirroredStrategy(Strategy):
    """A replica on each device of this machine: by default on each GPU, or else on the CPU."""

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        names = list(map(_existing, devices or _accelerators()))
        if len(set(names)) < len(names):
            raise ValueError(f"A device can hold only one replica, but they are {names}.")
        super().__init__(names, Combiner(add=cross_device_ops and cross_device_ops.accumulation_fn))


class MultiWorkerMirroredStrategy(Strategy):
    """A replica on each worker, or on each of its GPUs. Workers are the processes of an MPI job."""

    def __init__(self, cluster_resolver: Any = None, communication_options: Any = None) -> None:
        job = join()
        self.cluster_resolver = cluster_resolver or TFConfigClusterResolver()
        cluster = self.cluster_resolver.cluster_spec()
        named = sum(cluster.num_tasks(name) for name in cluster.jobs if name in ("chief", "worker"))
        workers, rank = (job.size, job.rank) if job else (1, 0)
        if max(named, 1) != workers:
            raise FailedPreconditionError.of(
                f"The cluster names {named} workers, but this job has {workers}. Workers "
                f"talk through MPI, so start them together: thinflow run -n {named} program.py"
            )
        options = communication_options or CommunicationOptions()
        super().__init__(_accelerators(), Combiner(workers, options), rank)


class TPUStrategy(Strategy):
    """Exists for `isinstance`. thinflow does not run on TPUs."""

    def __init__(
        self,
        tpu_cluster_resolver: Any = None,
        experimental_device_assignment: Any = None,
        experimental_spmd_xla_partitioning: bool = False,
    ) -> None:
        raise NotImplementedError("thinflow does not run on TPUs.")


_DEFAULT = Strategy()


def _default_strategy() -> Strategy:
    return _DEFAULT


def get_strategy() -> Strategy:
    """The strategy in use."""
    return scope.strategy or _DEFAULT


class _LastingScope(threading.local):
    def __init__(self) -> None:
        self.stack = contextlib.ExitStack()


_lasting = _LastingScope()


def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enters a strategy's scope until the next call. `None` only leaves the earlier one."""
    _lasting.stack.close()
    if has_strategy():
        raise RuntimeError("experimental_set_strategy cannot be called inside a strategy's scope.")
    if strategy is not None:
        _lasting.stack.enter_context(strategy.scope())


def has_strategy() -> bool:
    """Whether a strategy other than the default one is in use."""
    return scope.strategy not in (None, _DEFAULT)


def in_cross_replica_context() -> bool:
    """Whether this code runs once for all replicas."""
    return scope.strategy is not None and scope.replica is None


def get_replica_context() -> ReplicaContext | None:
    """The replica that this code runs on, or `None` if it runs once for all."""
    return ReplicaContext(_DEFAULT) if scope.strategy is None else scope.replica
