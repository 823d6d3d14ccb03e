"""Ops by which the replicas of a step that was traced once combine their values.

They lower to collectives where one program serves all replicas. Elsewhere each replica has a
thread, and they meet in their kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.autodiff.values import dense, zeros_like
from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.compiler.prim import collectives as primitives
from thinflow.core import dtypes, nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Application
from thinflow.core.opdef import Attrs
from thinflow.core.registry import op, raw
from thinflow.core.shapes import SCALAR
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, Gradients, InferredShape, InferredShapes
from thinflow.distribution import collectives
from thinflow.distribution.cluster import world
from thinflow.distribution.collectives import CommunicationOptions, described
from thinflow.distribution.groups import Alone, component_group
from thinflow.runtime.backends.base import Buffer


def _replicas() -> Any:
    return component_group() or Alone()


@op("_ReplicaId", outputs="number: int32")
class _ReplicaId:
    stateful = True
    differentiable = False

    def shape() -> InferredShape:
        return SCALAR

    def kernel() -> Array:
        return np.array(_replicas().rank, np.int32)

    def lower() -> Value:
        return prim.convert(primitives.replica_id(), dtypes.int32)


@op("_ReplicaSum", "values: T", "sums: T", "T: list(type)")
class _ReplicaSum:
    effects = True

    def shape(values: list[Tensor]) -> InferredShapes:
        return [each.shape for each in values]

    def kernel(values: list[Array]) -> Sequence[Array]:
        return _replicas().sum(f"all-reduce of {described(values)}", values)

    def lower(values: list[Value]) -> list[Value]:
        return list(map(primitives.all_reduce, values))

    def gradient(node: Application, upstream: list[Tensor | None]) -> Gradients:
        return _where_floating(node.values, raw._ReplicaSum(_filled(node.values, upstream)))


def _filled(values: Sequence[Tensor], upstream: Sequence[Tensor | None]) -> list[Tensor]:
    pairs = zip(values, upstream, strict=True)
    return [zeros_like(value) if each is None else dense(each) for value, each in pairs]


def _where_floating(values: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor | None]:
    return [None if x.dtype.is_integer else y for x, y in zip(values, gradients, strict=True)]


@op("_ReplicaGather", "value: T", "joined: T, offset: int32", "axis: int")
class _ReplicaGather:
    effects = True
    shape = collectives.gathered_shape

    def kernel(value: Array, *, axis: int) -> tuple[Array, Array]:
        return collectives.gathered(_replicas(), value, axis, 0)

    def lower(value: Value, *, axis: int) -> tuple[Value, Value]:
        stacked = primitives.all_gather(value)
        before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
        order = [*range(1, axis + 1), 0, *range(axis + 1, stacked.ndim)]
        shape = *before, stacked.shape[0] * size, *after
        offset = prim.convert(primitives.replica_id(), dtypes.int32) * size
        return prim.reshape(prim.transpose(stacked, order), shape), offset

    def gradient(node: Application, upstream: Tensor, _: object) -> Gradients:
        (total,) = raw._ReplicaSum([dense(upstream)])
        return collectives.own_part(total, node.offset, node.value, node.axis)


@op("_ReplicaFirst", "values: T", "first: T", "T: list(type)")
class _ReplicaFirst:
    effects = True
    differentiable = False
    shape = _ReplicaSum.shape

    def kernel(values: list[Array]) -> Sequence[Array]:
        return _replicas().broadcast(f"broadcast of {described(values)}", values)

    def lower(values: list[Value]) -> list[Value]:
        stacks = map(primitives.all_gather, values)
        return [prim.reshape(prim.slice_axis(x, 0, 0, 1), x.shape[1:]) for x in stacks]


def _between_workers(values: Sequence[Array], attrs: Any) -> Sequence[Array]:
    workers, kind, timeout = world() or Alone(), attrs["kind"], attrs["timeout"]
    if kind == "gather":
        return collectives.gathered(workers, values[0], attrs["axis"], timeout)[:1]
    label = f"{kind} of {described(values)}"
    if kind == "broadcast":
        return workers.broadcast(label, values, timeout)
    return workers.sum(label, values, timeout, attrs["bytes_per_pack"])


@op(
    "_AcrossWorkers",
    "values: T",
    "results: T",
    "T: list(type), kind: {'all-reduce', 'broadcast', 'gather'}, replicas: int, axis: int = 0, "
    "timeout: float = 0.0, bytes_per_pack: int = 0",
)
class _AcrossWorkers:
    """Its values are the same on this worker's replicas, so the first speaks for them all."""

    effects = True

    def shape(values: list[Tensor], *, kind: str, axis: int) -> InferredShapes:
        if kind == "gather":
            return [collectives.gathered_shape(values[0], axis=axis)[0]]
        return [each.shape for each in values]

    def kernel(values: list[Array], **attrs: Any) -> Sequence[Array]:
        replicas = _replicas()
        return replicas.broadcast(
            "result", () if replicas.rank else _between_workers(values, attrs)
        )

    def on_buffers(values: Sequence[Buffer], attrs: Attrs) -> Sequence[Array]:
        from thinflow.runtime.backends.pjrt.replicas import first_part

        return _AcrossWorkers.kernel(list(map(first_part, values)), **attrs)

    def gradient(node: Application, upstream: list[Tensor | None]) -> Gradients:
        if node.kind == "broadcast":
            raise LookupError("A broadcast between workers has no gradient.")
        sums = raw._ReplicaSum(_filled(node.results, upstream))
        totals = raw._AcrossWorkers(sums, **{**node.attrs, "kind": "all-reduce"})
        if node.kind == "gather":
            (value,), axis = node.values, node.axis
            own = raw.Shape(value)[axis : axis + 1]
            (sizes,) = raw._AcrossWorkers([own], kind="gather", replicas=node.replicas)
            offset = raw.Sum(sizes[: (world() or Alone()).rank], 0)
            totals = [collectives.own_part(totals[0], offset, value, axis)]
        # The collective among the replicas, which comes before this op, counts each of them again.
        shares = [each if each.dtype.is_integer else each / node.replicas for each in totals]
        return _where_floating(node.values, shares)


class AcrossReplicas:
    """The functions of `collectives`, for all replicas of all workers."""

    def __init__(self, replicas: int, workers: int) -> None:
        self._replicas, self._workers = replicas, workers

    def _further(
        self, kind: str, values: list[Tensor], options: CommunicationOptions, axis: int = 0
    ) -> list[Tensor]:
        if self._workers == 1:
            return values
        limits = {"timeout": options.timeout_seconds, "bytes_per_pack": options.bytes_per_pack}
        return raw._AcrossWorkers(values, kind=kind, replicas=self._replicas, axis=axis, **limits)

    def _on_leaves(self, local: Any, kind: str, value: Any, options: CommunicationOptions) -> Any:
        leaves = list(map(convert_to_tensor, nest.flatten(value)))
        return nest.pack_sequence_as(value, leaves and self._further(kind, local(leaves), options))

    def all_reduce(self, value: Any, options: CommunicationOptions) -> Any:
        return self._on_leaves(raw._ReplicaSum, "all-reduce", value, options)

    def broadcast(self, value: Any, options: CommunicationOptions) -> Any:
        return self._on_leaves(raw._ReplicaFirst, "broadcast", value, options)

    def all_gather(self, value: Tensor, axis: int, options: CommunicationOptions) -> Tensor:
        return self._further("gather", [raw._ReplicaGather(value, axis=axis)[0]], options, axis)[0]
