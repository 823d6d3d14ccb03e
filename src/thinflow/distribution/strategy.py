"""Strategies that have one replica, and the scopes that say which is in use."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from thinflow.core import nest
from thinflow.core.context import context
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.tracing.autograph.conversion import converted_if_enabled
from thinflow.tracing.scopes import DeviceSpec

_HOST = DeviceSpec("localhost", 0, 0, "CPU", 0)


class ReduceOp(enum.Enum):
    """How the replicas' values are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def _reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class _Scopes(threading.local):
    strategy: Strategy | None = None
    in_replica = True


_scopes = _Scopes()


@contextlib.contextmanager
def _entered(strategy: Strategy, in_replica: bool) -> Iterator[Strategy]:
    before = _scopes.strategy, _scopes.in_replica
    if _scopes.strategy not in (None, strategy):
        raise RuntimeError(f"Mixing different strategies: {_scopes.strategy} is not {strategy}.")
    _scopes.strategy, _scopes.in_replica = None if strategy is _DEFAULT else strategy, in_replica
    try:
        yield strategy
    finally:
        _scopes.strategy, _scopes.in_replica = before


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


@dataclasses.dataclass(frozen=True)
class ValueContext:
    """Tells a function that makes a value which replica it is for."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


def _refuse_options(options: Any) -> None:
    if options is not None:
        raise NotImplementedError("Strategies do not support `options`.")


class StrategyExtended:
    """The part of a strategy that libraries such as Keras use."""

    worker_devices = parameter_devices = (_HOST.to_string(),)

    def _in_multi_worker_mode(self) -> bool:
        return False

    def colocate_vars_with(self, colocate_with_variable: Any) -> Any:
        """A scope whose new variables are on the device of another. All are on one."""
        return contextlib.nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        """Whether the strategy can update a variable. It can update any."""
        return True

    def update(
        self, var: Any, fn: Any, args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        """Calls `fn(var, ...)`. Without `group`, each result is a tuple with one per replica."""
        result = converted_if_enabled(fn)(var, *args, **(kwargs or {}))
        return result if group else nest.map_structure(lambda value: (value,), result)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        """Combines the replicas' values, of which there is one."""
        _reduce_op(reduce_op)
        _refuse_options(options)
        return value


class Strategy:
    """Runs a computation on its replicas. Here there is exactly one, which uses all the cores."""

    num_replicas_in_sync = 1
    cluster_resolver = None
    extended = StrategyExtended()

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Makes this the strategy in use."""
        return _entered(self, in_replica=self is _DEFAULT)

    def run(self, fn: Any, args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica."""
        _refuse_options(options)
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list or a tuple, but it is {type(args)}.")
        with _entered(self, in_replica=True):
            return converted_if_enabled(fn)(*args, **(kwargs or {}))

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        """Combines the replicas' values, and also along `axis` unless that is `None`."""
        op = raw.Sum if _reduce_op(reduce_op) is ReduceOp.SUM else raw.Mean
        return value if axis is None else op(value, axis)

    def gather(self, value: Any, axis: int) -> Any:
        """Joins the replicas' values along an axis."""
        return convert_to_tensor(value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """Each replica's part of a value."""
        return (value,)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """Splits each batch among the replicas. The only one gets it whole."""
        _refuse_options(options)
        return dataset

    def distribute_datasets_from_function(self, dataset_fn: Any, options: Any = None) -> Any:
        """The dataset that `dataset_fn(input_context)` makes."""
        _refuse_options(options)
        return dataset_fn(InputContext())

    def experimental_distribute_values_from_function(self, value_fn: Any) -> Any:
        """The value that `value_fn(value_context)` makes for each replica."""
        return value_fn(ValueContext())

    def __reduce__(self) -> Any:
        return (_default_strategy, ()) if self is _DEFAULT else (object.__new__, (type(self),))


def _check_device(device: Any) -> None:
    spec = _HOST.make_merged_spec(DeviceSpec.from_string(getattr(device, "name", device)))
    if spec != _HOST:
        raise ValueError(f"{device!r} is not available. The only device is {_HOST.to_string()}.")


class OneDeviceStrategy(Strategy):
    """One replica on the named device."""

    def __init__(self, device: Any) -> None:
        _check_device(device)


class MirroredStrategy(Strategy):
    """A replica on each device. There is one CPU device, so there is nothing to mirror."""

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        if cross_device_ops is not None or (devices is not None and len(devices) > 1):
            raise NotImplementedError(
                "MirroredStrategy supports one device, and no cross_device_ops. A single replica "
                "already uses all the cores."
            )
        for device in devices or ():
            _check_device(device)


class MultiWorkerMirroredStrategy(Strategy):
    """A replica on each worker. Only a cluster of one worker is supported."""

    def __init__(self, cluster_resolver: Any = None, communication_options: Any = None) -> None:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if cluster_resolver or communication_options or sum(map(len, cluster.values())) > 1:
            raise NotImplementedError(
                "MultiWorkerMirroredStrategy supports one worker: not a cluster_resolver, "
                "communication_options, or several tasks in TF_CONFIG."
            )


class TPUStrategy(Strategy):
    """Exists for `isinstance`. thinflow does not run on TPUs."""

    def __init__(
        self,
        tpu_cluster_resolver: Any = None,
        experimental_device_assignment: Any = None,
        experimental_spmd_xla_partitioning: bool = False,
    ) -> None:
        raise NotImplementedError("thinflow does not run on TPUs.")


class DistributedValues:
    """A value with a part on each of several replicas. One replica's values are plain ones."""


class DistributedDataset:
    """A dataset that is split among several replicas. One replica reads a plain dataset."""


class DistributedIterator:
    """The iterator of a `DistributedDataset`."""


@dataclasses.dataclass(frozen=True)
class ReplicaContext:
    """What a function that runs on a replica knows of the others."""

    strategy: Strategy
    num_replicas_in_sync = 1

    @property
    def replica_id_in_sync_group(self) -> Any:
        return convert_to_tensor(0)

    @property
    def devices(self) -> tuple[str, ...]:
        return (context.device or _HOST.to_string(),)

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """Combines a nest of values across the replicas."""
        return self.strategy.extended.reduce_to(reduce_op, value, None, options)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Joins a nest of values across the replicas."""
        _refuse_options(options)
        return nest.map_structure(convert_to_tensor, value)

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Calls `merge_fn(strategy, ...)` once for all replicas."""
        with _entered(self.strategy, in_replica=False):
            return converted_if_enabled(merge_fn)(self.strategy, *args, **(kwargs or {}))


_DEFAULT = Strategy()


def _default_strategy() -> Strategy:
    return _DEFAULT


def get_strategy() -> Strategy:
    """The strategy in use."""
    return _scopes.strategy or _DEFAULT


def has_strategy() -> bool:
    """Whether a strategy other than the default one is in use."""
    return _scopes.strategy is not None


def in_cross_replica_context() -> bool:
    """Whether this code runs once for all replicas."""
    return not _scopes.in_replica


def get_replica_context() -> ReplicaContext | None:
    """The replica that this code runs on, or `None` if it runs once for all."""
    return ReplicaContext(get_strategy()) if _scopes.in_replica else None
