"""`tf.queue`: queues of tensors between threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.core import dtypes as _dtypes
from thinflow.core.context import context, init_scope
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape, as_shape
from thinflow.core.tensor import SymbolicTensor
from thinflow.core.types import TensorLike
from thinflow.ops.random.seeds import get_seed

__all__ = ["FIFOQueue", "PaddingFIFOQueue", "PriorityQueue", "QueueBase", "RandomShuffleQueue"]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _shapes(shapes: Any, unknown_sizes: bool) -> list[TensorShape] | None:
    if shapes is None:
        return None
    single = isinstance(shapes, TensorShape) or all(isinstance(s, int | None) for s in shapes)
    found = [as_shape(shape) for shape in ([shapes] if single else shapes)]
    if not all(s.rank is not None if unknown_sizes else s.is_fully_defined() for s in found):
        need = "a known rank" if unknown_sizes else "all sizes known"
        raise ValueError(f"Each shape of this queue needs {need}, but they are {found}.")
    return found


class QueueBase:
    """A queue whose elements have one tensor for each component, in a list or under `names`."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Any) -> None:
        for what, given in (("shapes", shapes), ("names", names)):
            if given is not None and len(given) != len(dtypes):
                raise ValueError(f"A queue needs as many {what} as dtypes: {given}, {dtypes}.")
        self._dtypes, self._names, self._queue_ref = list(dtypes), names, queue_ref
        self._shapes = [UNKNOWN] * len(dtypes) if shapes is None else list(map(as_shape, shapes))

    def _create(
        self, op: Any, dtypes: Any, shapes: Any, names: Any, shared: Any, name: str, **attrs: object
    ) -> None:
        dtypes = [_dtypes.as_dtype(dtype) for dtype in _listed(dtypes)]
        shapes = _shapes(shapes, unknown_sizes=isinstance(self, PaddingFIFOQueue))
        first = int(isinstance(self, PriorityQueue))
        all_shapes = shapes and [SCALAR] * first + shapes
        names = None if names is None else _listed(names)
        QueueBase.__init__(self, [_dtypes.int64] * first + dtypes, all_shapes, names, None)
        with init_scope():
            # In a graph the node runs in every call, and only a name makes that the same queue.
            graph = context.graph
            shared = shared or (graph.unique_name(name, mark_as_used=False) if graph else "")
            attrs |= {"component_types": dtypes, "shapes": shapes or [], "shared_name": shared}
            self._queue_ref = op(name=name, **attrs)

    @staticmethod
    def from_list(index: TensorLike, queues: Sequence[QueueBase]) -> QueueBase:
        """The queue at `index`, which may be a tensor, among queues of one kind of element."""
        if not queues or not all(isinstance(queue, QueueBase) for queue in queues):
            raise TypeError("from_list needs a list of queues.")
        first = queues[0]
        if any(queue.dtypes != first.dtypes or queue.names != first.names for queue in queues):
            raise TypeError("The queues have to have the same dtypes and names.")
        alike = all(queue.shapes == first.shapes for queue in queues)
        chosen = raw.GatherV2(raw.Pack([queue.queue_ref for queue in queues]), index, 0)
        return QueueBase(first.dtypes, first.shapes if alike else None, first.names, chosen)

    @property
    def queue_ref(self) -> Any:
        """The resource tensor by which ops reach it."""
        return self._queue_ref

    @property
    def name(self) -> Any:
        """The name of its node, if it was made in a graph."""
        return self._queue_ref.op.name if isinstance(self._queue_ref, SymbolicTensor) else None

    @property
    def dtypes(self) -> list[Any]:
        return self._dtypes

    @property
    def shapes(self) -> list[TensorShape]:
        return self._shapes

    @property
    def names(self) -> Any:
        return self._names

    def _components(self, vals: Any, batch_axes: int) -> list[Any]:
        if isinstance(vals, dict) != bool(self._names):
            raise ValueError("A queue takes a dictionary if, and only if, it was given names.")
        if self._names and sorted(vals) != sorted(self._names):
            raise ValueError(f"The queue has the names {self._names}, but got {sorted(vals)}.")
        values = [vals[name] for name in self._names] if self._names else _listed(vals)
        if len(values) != len(self._dtypes):
            raise ValueError(
                f"The queue has {len(self._dtypes)} components, but got {len(values)}."
            )
        tensors = list(map(convert_to_tensor, values, self._dtypes))
        for tensor, shape in zip(tensors, self._shapes, strict=True):
            tensor.shape.with_rank_at_least(batch_axes)[batch_axes:].assert_is_compatible_with(
                shape
            )
        return tensors

    def _element(self, tensors: list[Any], batch: list[Any]) -> Any:
        for tensor, shape in zip(tensors, self._shapes, strict=True):
            if isinstance(tensor, SymbolicTensor):
                tensor.set_shape(TensorShape(batch).concatenate(shape))
        if self._names:
            return dict(zip(self._names, tensors, strict=True))
        return tensors[0] if len(tensors) == 1 else tensors

    def enqueue(self, vals: Any, name: str | None = None) -> Any:
        """Adds an element, and waits for room if the queue is full."""
        return raw.QueueEnqueueV2(self._queue_ref, self._components(vals, 0), name=name)

    def enqueue_many(self, vals: Any, name: str | None = None) -> Any:
        """Adds an element for each row of the components."""
        return raw.QueueEnqueueManyV2(self._queue_ref, self._components(vals, 1), name=name)

    def dequeue(self, name: str | None = None) -> Any:
        """Takes an element, and waits for one. A closed, empty queue is an `OutOfRangeError`."""
        tensors = raw.QueueDequeueV2(self._queue_ref, component_types=self._dtypes, name=name)
        return self._element(tensors, [])

    def dequeue_many(self, n: TensorLike, name: str | None = None) -> Any:
        """Takes `n` elements as a batch."""
        tensors = raw.QueueDequeueManyV2(
            self._queue_ref, n, component_types=self._dtypes, name=name
        )
        return self._element(tensors, [n if isinstance(n, int) else None])

    def dequeue_up_to(self, n: TensorLike, name: str | None = None) -> Any:
        """Takes `n` elements as a batch, or what is left of a closed queue."""
        tensors = raw.QueueDequeueUpToV2(
            self._queue_ref, n, component_types=self._dtypes, name=name
        )
        return self._element(tensors, [None])

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """Refuses new elements from now on, and on request also those that wait for room."""
        cancel = cancel_pending_enqueues
        return raw.QueueCloseV2(self._queue_ref, cancel_pending_enqueues=cancel, name=name)

    def is_closed(self, name: str | None = None) -> Any:
        """Whether it has been closed."""
        return raw.QueueIsClosedV2(self._queue_ref, name=name)

    def size(self, name: str | None = None) -> Any:
        """The number of elements in it."""
        return raw.QueueSizeV2(self._queue_ref, name=name)


class FIFOQueue(QueueBase):
    """Gives its elements in the order in which they came."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        self._create(raw.FIFOQueueV2, dtypes, shapes, names, shared_name, name, capacity=capacity)


class PaddingFIFOQueue(QueueBase):
    """A `FIFOQueue` whose shapes may have unknown sizes. A batch is padded with zeros."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "padding_fifo_queue",
    ) -> None:
        if shapes is None:
            raise ValueError("A PaddingFIFOQueue needs shapes.")
        op = raw.PaddingFIFOQueueV2
        self._create(op, dtypes, shapes, names, shared_name, name, capacity=capacity)


class PriorityQueue(QueueBase):
    """Each element has an int64 before its `types`, and that with the lowest comes out first."""

    def __init__(
        self,
        capacity: int,
        types: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "priority_queue",
    ) -> None:
        self._create(
            raw.PriorityQueueV2, types, shapes, names, shared_name, name, capacity=capacity
        )


class RandomShuffleQueue(QueueBase):
    """Gives its elements in random order, and keeps `min_after_dequeue` until it is closed."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str = "random_shuffle_queue",
    ) -> None:
        first, second = get_seed(seed)
        attrs = {"min_after_dequeue": min_after_dequeue, "seed": first, "seed2": second}
        op = raw.RandomShuffleQueueV2
        self._create(op, dtypes, shapes, names, shared_name, name, capacity=capacity, **attrs)
