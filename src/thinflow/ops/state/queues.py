"""Queues of tensors between threads. An op that has to wait can be cancelled."""

from __future__ import annotations

import bisect
import collections
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import dtypes
from thinflow.core.cancellation import check_cancelled, when_cancelled
from thinflow.core.dtypes import DType
from thinflow.core.errors import CancelledError, OutOfRangeError, UnimplementedError
from thinflow.core.locks import new_condition
from thinflow.core.registry import define_op
from thinflow.core.resources import Resource
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array
from thinflow.ops.common import rows
from thinflow.ops.random import seeds

Element = Sequence[np.ndarray]


class Queue(Resource):
    """First in, first out. An element is one array for each component."""

    pads = False
    least_kept = 0

    def __init__(self, component_types: Any, shapes: Any, capacity: int) -> None:
        self.dtypes, self.shapes = list(component_types), list(shapes)
        if shapes and len(shapes) != len(self.dtypes):
            raise ValueError(f"A queue has {len(self.dtypes)} dtypes, but {len(shapes)} shapes")
        if not self.pads and not all(shape.is_fully_defined() for shape in shapes):
            raise ValueError("A queue's shapes must be fully known, unless it pads")
        self.capacity = sys.maxsize if capacity < 0 else capacity
        self.elements: collections.deque[Element] = collections.deque()
        self.closed = self._abandoned = False
        self._adding = 0
        self._changed = new_condition()

    def _add(self, elements: Sequence[Element]) -> None:
        self.elements += elements

    def _remove(self) -> Element:
        return self.elements.popleft()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _wait_until(self, ready: Callable[[], Any]) -> None:
        """Others hear of changes only here and at the end of an op, when the lock is let go."""
        if ready():
            return
        self._changed.notify_all()
        with when_cancelled(self._wake):
            check_cancelled()
            while not ready():
                self._changed.wait()
                check_cancelled()

    def put(self, elements: Sequence[Element]) -> None:
        """The elements are rows of one batch, so all have the shapes of the first."""
        check_cancelled()
        for element in elements[:1]:
            self._check(element)
        with self._changed:
            if self.closed:
                raise CancelledError.of("The queue is closed.")
            self._adding += 1
            try:
                done = 0
                while done < len(elements):
                    self._wait_until(lambda: len(self.elements) < self.capacity or self._abandoned)
                    if self._abandoned:
                        raise CancelledError.of("The queue was closed while an enqueue waited.")
                    fitting = elements[done : done + self.capacity - len(self.elements)]
                    self._add(fitting)
                    done += len(fitting)
            finally:
                self._adding -= 1
                self._changed.notify_all()

    def _check(self, element: Element) -> None:
        if [array.dtype for array in element] != [dtype.numpy for dtype in self.dtypes]:
            raise ValueError(f"The queue holds components of dtypes {self.dtypes}")
        for number, (array, shape) in enumerate(zip(element, self.shapes, strict=False)):
            if not shape.is_compatible_with(array.shape):
                raise ValueError(f"Component {number} must have shape {shape}, not {array.shape}")

    def take(self, count: int, fewer_at_end: bool = False) -> list[Element]:
        """Takes elements as they come, since `count` may be above the capacity."""
        check_cancelled()
        taken: list[Element] = []
        with self._changed:
            try:
                while len(taken) < count:
                    self._wait_until(
                        lambda: self._spare() > 0 or (self.closed and not self._adding)
                    )
                    if not self.elements:
                        if taken and fewer_at_end:
                            break
                        raise OutOfRangeError.of(
                            f"The queue is closed and has insufficient elements (requested "
                            f"{count}, current size {len(taken)})."
                        )
                    for _ in range(min(count - len(taken), self._spare())):
                        taken.append(self._remove())
            except BaseException:
                self.elements.extendleft(reversed(taken))
                raise
            finally:
                self._changed.notify_all()
        return taken

    def _spare(self) -> int:
        return len(self.elements) - (0 if self.closed else self.least_kept)

    def take_batch(self, count: int, fewer_at_end: bool) -> Element:
        if count < 0:
            raise ValueError(f"Cannot dequeue {count} elements")
        if not self.shapes:
            raise ValueError("Dequeuing several elements needs a queue that was given shapes")
        elements, batch = self.take(count, fewer_at_end), []
        for number, (dtype, shape) in enumerate(zip(self.dtypes, self.shapes, strict=True)):
            arrays = [element[number] for element in elements]
            if arrays and not self.pads and not dtype.numpy.hasobject:
                batch.append(np.array(arrays))
                continue
            sizes = map(
                max, zip((size or 0 for size in shape), *(a.shape for a in arrays), strict=True)
            )
            batch.append(rows.zeros((len(arrays), *sizes), dtype.numpy))
            for row, array in enumerate(arrays):
                batch[-1][(row, *map(slice, array.shape), ...)] = array  # type: ignore[index]
        return batch

    def close(self, cancel_pending_enqueues: bool) -> None:
        with self._changed:
            self.closed = True
            self._abandoned |= cancel_pending_enqueues
            self._changed.notify_all()


class PaddingQueue(Queue):
    pads = True


class PriorityQueue(Queue):
    """The first component is the priority, and the lowest comes out first."""

    def __init__(self, component_types: Any, shapes: Any, capacity: int) -> None:
        super().__init__([dtypes.int64, *component_types], shapes and [SCALAR, *shapes], capacity)

    def _check(self, element: Element) -> None:
        super()._check(element)
        if element[0].ndim:
            raise ValueError(f"A priority must be a scalar, but has shape {element[0].shape}")

    def _add(self, elements: Sequence[Element]) -> None:
        for element in elements:
            bisect.insort(self.elements, element, key=lambda each: int(each[0]))


class ShuffleQueue(Queue):
    def __init__(self, *declared: Any, min_after_dequeue: int, seed: int, seed2: int) -> None:
        super().__init__(*declared)
        if not 0 <= min_after_dequeue < self.capacity:
            raise ValueError(
                f"min_after_dequeue is {min_after_dequeue}, but must be below capacity"
            )
        self.least_kept = min_after_dequeue
        self._words = seeds.generator_for(seed, seed2).each_word()

    def _remove(self) -> Element:
        elements, index = self.elements, next(self._words) % len(self.elements)
        elements[index], elements[-1] = elements[-1], elements[index]
        return elements.pop()


def _define_queue(name: str, kind: Any, more_attrs: str = "") -> None:
    def make(
        *,
        component_types: tuple[DType, ...],
        shapes: tuple[TensorShape, ...],
        capacity: int,
        **rest: object,
    ) -> Queue:
        own = {key: rest[key] for key in rest if key not in ("container", "shared_name")}
        return kind(component_types, shapes, capacity, **own)

    def kernel(shared: Any, **attrs: Any) -> object:
        return shared[()] if attrs["shared_name"] else make(**attrs)

    attrs = (
        "component_types: list(type) = [], shapes: list(shape) = [], capacity: int = -1, "
        f"{more_attrs}container: string = '', shared_name: string = ''"
    )
    rules = {"shape": lambda: SCALAR, "state": make, "kernel": kernel, "differentiable": False}
    define_op(name, "", "handle: resource", attrs, {}, **rules)


_define_queue("FIFOQueueV2", Queue)
_define_queue("PaddingFIFOQueueV2", PaddingQueue)
_define_queue("PriorityQueueV2", PriorityQueue)
_SHUFFLING = "min_after_dequeue: int = 0, seed: int = 0, seed2: int = 0, "
_define_queue("RandomShuffleQueueV2", ShuffleQueue, _SHUFFLING)


def _queue(handle: np.ndarray, component_types: Any = None, timeout_ms: int = -1) -> Queue:
    queue = handle[()]
    if not isinstance(queue, Queue):
        raise ValueError(f"The resource must be a queue, but it is a {type(queue).__name__}")
    if component_types is not None and list(component_types) != queue.dtypes:
        raise ValueError(f"The queue holds components of dtypes {queue.dtypes}")
    if timeout_ms != -1:
        raise UnimplementedError.of("A queue does not support timeout_ms. Cancel the op instead.")
    return queue


def _enqueue(handle: Array, components: list[Array], *, timeout_ms: int) -> None:
    _queue(handle, None, timeout_ms).put([components])


def _enqueue_many(handle: Array, components: list[Array], *, timeout_ms: int) -> None:
    if len({array.shape[:1] for array in components}) != 1 or not components[0].ndim:
        raise ValueError("All components of a batch must have the same size in dimension 0")
    # Iterating is faster than indexing, but gives a vector's elements as scalars.
    columns = [x if x.ndim > 1 else [x[row, ...] for row in range(len(x))] for x in components]
    _queue(handle, None, timeout_ms).put(list(zip(*columns, strict=True)))


def _dequeue(handle: Array, *, component_types: tuple[DType, ...], timeout_ms: int) -> Element:
    return _queue(handle, component_types, timeout_ms).take(1)[0]


def _dequeue_batch(fewer_at_end: bool) -> Callable[..., Element]:
    def kernel(
        handle: Array, n: Array, *, component_types: tuple[DType, ...], timeout_ms: int
    ) -> Element:
        return _queue(handle, component_types, timeout_ms).take_batch(int(n), fewer_at_end)

    return kernel


def _close(handle: Array, *, cancel_pending_enqueues: bool) -> None:
    _queue(handle).close(cancel_pending_enqueues)


def _unknown(*inputs: Tensor, component_types: tuple[DType, ...]) -> list[TensorShape]:
    return [UNKNOWN] * len(component_types)


def _define(
    name: str, inputs: str, outputs: str, attrs: str, kernel: Any, **members: object
) -> None:
    inputs = f"handle: resource{inputs}"
    define_op(name, inputs, outputs, attrs, {}, kernel=kernel, differentiable=False, **members)


_IN = ", components: Tcomponents", "", "Tcomponents: list(type), timeout_ms: int = -1"
_OUT = "components: component_types", "component_types: list(type), timeout_ms: int = -1"
_changer = functools.partial(_define, effects=True)
_reader = functools.partial(_define, stateful=True, shape=lambda handle: SCALAR)

_changer("QueueEnqueueV2", *_IN, _enqueue)
_changer("QueueEnqueueManyV2", *_IN, _enqueue_many)
_changer("QueueDequeueV2", "", *_OUT, _dequeue, shape=_unknown)
_changer("QueueDequeueManyV2", ", n: int32", *_OUT, _dequeue_batch(False), shape=_unknown)
_changer("QueueDequeueUpToV2", ", n: int32", *_OUT, _dequeue_batch(True), shape=_unknown)
_changer("QueueCloseV2", "", "", "cancel_pending_enqueues: bool = False", _close)
_reader("QueueSizeV2", "", "size: int32", "", lambda handle: len(_queue(handle).elements))
_reader("QueueIsClosedV2", "", "is_closed: bool", "", lambda handle: _queue(handle).closed)
