"""Runs a function on this worker's replicas, which take turns and meet in `merge_call`."""

from __future__ import annotations

import contextvars
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.autodiff.custom import custom_gradient
from thinflow.autodiff.values import dense
from thinflow.core import nest
from thinflow.core.context import context, per_thread
from thinflow.core.convert import convert_to_tensor
from thinflow.core.indexed_slices import IndexedSlices
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.variable import variable_creator_scope
from thinflow.distribution.collectives import own_part
from thinflow.distribution.scopes import as_reduce_op, entered
from thinflow.distribution.values import regroup, select
from thinflow.ops.functions import array as arrays
from thinflow.tracing.autograph.conversion import converted_if_enabled


class ReplicaContext:
    """What a function that runs on a replica knows of the others."""

    def __init__(self, strategy: Any, replica_id_in_sync_group: int = 0) -> None:
        self.strategy = strategy
        self._id = replica_id_in_sync_group
        self.local_index = self._id - strategy.extended.first_replica
        self.combiner = strategy.extended.combiner
        self._thread: _Replica | None = None

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Any:
        """This replica's position among those of all workers, as a tensor."""
        return convert_to_tensor(self._id)

    @property
    def devices(self) -> tuple[str, ...]:
        return (context.device or self.strategy.extended.worker_devices[self.local_index],)

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Calls `merge_fn(strategy, ...)` once, with the arguments of all local replicas."""
        merge = converted_if_enabled(merge_fn)

        def merged(calls: Sequence[Any]) -> list[Any]:
            args, kwargs = regroup(calls)
            with entered(self.strategy):
                result = merge(self.strategy, *args, **kwargs)
            return [select(index, result) for index in range(len(calls))]

        return self._meet(merged, (tuple(args), kwargs or {}))

    def _meet(self, merge: Callable[[Sequence[Any]], list[Any]], offer: Any) -> Any:
        """`merge` takes what each local replica offers, and gives a result for each."""
        return merge([offer])[0] if self._thread is None else self._thread.meet(merge, offer)

    def first(self, value: Any) -> Any:
        """The value that the very first replica gives."""
        combiner = self.combiner
        return self._meet(lambda offers: [combiner.first(offers)] * len(offers), value)

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """Combines a nest of values across the replicas. It is differentiable.

        As in TensorFlow, tensors that all replicas take from outside count once.
        """
        leaves = nest.flatten(value)
        if self.combiner.workers == 1 and self._meet(_are_shared, leaves):
            as_reduce_op(reduce_op)
            return value
        return self.combined(reduce_op, value, options)

    def combined(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """`all_reduce` in which every replica counts."""
        combiner = self.combiner

        def merge(offers: Sequence[Any]) -> list[Any]:
            totals = combiner.reduce(reduce_op, list(zip(*offers, strict=True)), options)
            return [totals] * len(offers)

        def reduced(*leaves: Any) -> Any:
            return self._meet(merge, leaves), lambda *up: self._meet(merge, list(map(dense, up)))

        leaves = nest.flatten(value)
        sparse = any(isinstance(leaf, IndexedSlices) for leaf in leaves)
        if self._thread is None or sparse or not context.recorders:
            return nest.pack_sequence_as(value, self._meet(merge, leaves))
        # A replica's tape does not see what is done for all, on another thread.
        totals = custom_gradient(reduced)(*map(convert_to_tensor, leaves))
        return nest.pack_sequence_as(value, totals)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Joins a nest of values across the replicas. It is differentiable."""
        combiner = self.combiner

        def join(leaf: Any) -> Any:
            return self._meet(lambda all_: [combiner.gather(all_, axis, options)] * len(all_), leaf)

        def joined(leaf: Any) -> Any:
            def gradient(upstream: Any) -> Any:
                sizes = self.all_gather(arrays.shape(leaf)[axis : axis + 1], 0, options)
                total = self.combined("SUM", dense(upstream), options)
                return own_part(total, raw.Sum(sizes[: self._id], 0), leaf, axis)

            return join(leaf), gradient

        watched = self._thread is not None and context.recorders
        return nest.map_structure(custom_gradient(joined) if watched else join, value)


def _are_shared(offers: Sequence[list[object]]) -> list[bool]:
    """For each replica, whether there are several and all offer the very same tensors."""
    is_same = len(offers) > 1 and all(
        isinstance(leaf, Tensor) and leaf is parts[0]
        for parts in zip(*offers, strict=True)
        for leaf in parts
    )
    return [is_same] * len(offers)


class _Abandoned(BaseException):
    """Unwinds a replica that waits in a meeting, after another has failed."""


class _Replica(threading.Thread):
    """A coroutine: it runs only between `resume` and its next meeting, or its end."""

    def __init__(self, replica: ReplicaContext, work: Callable[[], Any]) -> None:
        super().__init__(daemon=True)
        replica._thread = self
        self._work, self._graph = work, context.graph
        self._state = [dict(vars(each)) for each in per_thread]
        self._variables = contextvars.copy_context()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        for local, state in zip(per_thread, self._state, strict=False):
            vars(local).update(state)
        try:
            self._wait()
            self._outbox.put((None, self._variables.run(self._work)))
        except BaseException as error:
            self._outbox.put(error)

    def _wait(self) -> Any:
        value = self._inbox.get()
        if value is _Abandoned:
            raise _Abandoned
        return value

    def meet(self, merge: Any, offer: Any) -> Any:
        if context.graph is not self._graph:
            raise RuntimeError(
                "Replicas cannot meet inside a nested tf.function, a branch or a loop, as "
                "merge_call, all_reduce and updates with an aggregation make them. Move it out."
            )
        self._outbox.put((merge, offer))
        return self._wait()

    def resume(self, value: Any) -> tuple[Any, Any]:
        """Gives the function and the offer of the next meeting, or `None` and the result."""
        self._inbox.put(value)
        outcome = self._outbox.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def abandon(self) -> None:
        self._inbox.put(_Abandoned)


def run_replicas(strategy: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """Calls a function on each local replica, with its part of the arguments."""
    extended = strategy.extended
    made: list[Any] = []
    count = len(extended.worker_devices)
    contexts = [ReplicaContext(strategy, extended.first_replica + n) for n in range(count)]

    def work(replica: ReplicaContext) -> Any:
        earlier = iter(made)

        def share(next_creator: Any, **arguments: Any) -> Any:
            """Each replica runs the line that makes a variable, and they mean the same one."""
            variable = next(earlier, None) if replica.local_index else None
            if variable is None:
                made.append(variable := next_creator(**arguments))
            return variable

        index = replica.local_index
        with entered(strategy, replica), extended.on_replica(index), variable_creator_scope(share):
            return function(*select(index, args), **select(index, kwargs))

    if count == 1:
        with entered(strategy, contexts[0]), extended.on_replica(0):
            return function(*select(0, args), **select(0, kwargs))
    replicas = [_Replica(each, functools.partial(work, each)) for each in contexts]
    answers: list[Any] = [None] * count
    try:
        while True:
            outcomes = [each.resume(answer) for each, answer in zip(replicas, answers, strict=True)]
            merges, offers = zip(*outcomes, strict=True)
            if not any(merges):
                return regroup(offers)
            if not all(merges):
                raise RuntimeError("Some replicas made a different number of merge calls.")
            answers = merges[0](offers)
    finally:
        for each in replicas:
            each.abandon()
