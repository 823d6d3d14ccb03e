"""Ops that combine tensors across workers, or across the components of a parallel device."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.autodiff.values import dense, zeros_like
from thinflow.core import dtypes, nest
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import op, raw
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.distribution.cluster import world
from thinflow.distribution.groups import Alone, Group, component_group
from thinflow.ops.functions import array as arrays


class CommunicationImplementation(enum.Enum):
    """A hint, as in TensorFlow. A worker's GPUs use PJRT's collectives, and workers use MPI."""

    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclasses.dataclass(frozen=True)
class CommunicationOptions:
    """How large the messages of a collective may be, and how long it waits. 0 is no limit."""

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO

    def __post_init__(self) -> None:
        if self.bytes_per_pack < 0:
            raise ValueError(f"bytes_per_pack cannot be negative: {self.bytes_per_pack}.")
        CommunicationImplementation(self.implementation)  # It refuses any other value.

    def merge(self, options: CommunicationOptions | None) -> CommunicationOptions:
        """These options, but for what `options` sets."""
        given = vars(options) if options is not None else {}
        return dataclasses.replace(self, **{name: value for name, value in given.items() if value})


def _group() -> Group:
    return component_group() or world() or Alone()


def described(values: Sequence[np.ndarray]) -> str:
    return ", ".join(f"{each.dtype.str}{each.shape}" for each in values)


_LIST = "T: list(type), timeout: float = 0.0"


@op("_AllReduce", "values: T", "sums: T", f"{_LIST}, bytes_per_pack: int = 0")
class _AllReduce:
    effects = True

    def shape(values: Any) -> Any:
        return [each.shape for each in values]

    def kernel(values: Any, *, timeout: float, bytes_per_pack: int) -> Any:
        label = f"all-reduce of {described(values)}"
        return _group().sum(label, values, timeout, bytes_per_pack)

    def gradient(node: Any, upstream: Any) -> Any:
        pairs = zip(node.values, upstream, strict=True)
        full = [zeros_like(value) if each is None else dense(each) for value, each in pairs]
        sums = raw._AllReduce(full, timeout=node.timeout, bytes_per_pack=node.bytes_per_pack)
        pairs = zip(node.values, sums, strict=True)
        return [None if value.dtype.is_integer else each for value, each in pairs]


@op("_Broadcast", "values: T", "first: T", _LIST)
class _Broadcast:
    effects = True
    differentiable = False

    def shape(values: Any) -> Any:
        return [each.shape for each in values]

    def kernel(values: Any, *, timeout: float) -> Any:
        return _group().broadcast(f"broadcast of {described(values)}", values, timeout)


def gathered_shape(value: Any, *, axis: int) -> tuple[TensorShape, TensorShape]:
    if value.shape.rank is None:
        return UNKNOWN, SCALAR
    if not 0 <= axis < value.shape.rank:
        raise ValueError(f"Cannot gather along axis {axis} of a tensor of shape {value.shape}")
    return TensorShape([*value.shape[:axis], None, *value.shape[axis + 1 :]]), SCALAR


def gathered(
    group: Group, value: np.ndarray, axis: int, timeout: float
) -> tuple[np.ndarray, np.ndarray]:
    """The members' arrays joined along an axis, and where this member's starts."""
    others = (*value.shape[:axis], None, *value.shape[axis + 1 :])
    label = f"all-gather of {value.dtype.str}{others}"
    parts = [each[0] for each in group.exchange(label, [value], timeout)]
    offset = sum(part.shape[axis] for part in parts[: group.rank])
    return np.concatenate(parts, axis), np.array(offset, np.int32)


@op("_AllGather", "value: T", "joined: T, offset: int32", "axis: int, timeout: float = 0.0")
class _AllGather:
    effects = True
    shape = gathered_shape

    def kernel(value: Any, *, axis: int, timeout: float) -> Any:
        return gathered(_group(), value, axis, timeout)

    def gradient(node: Any, upstream: Any, _: Any) -> Any:
        (total,) = raw._AllReduce([dense(upstream)], timeout=node.timeout)
        return own_part(total, node.offset, node.value, node.axis)


def own_part(joined: Any, offset: Any, like: Any, axis: int) -> Any:
    """The part of a concatenation that starts at `offset` and has the shape of `like`."""
    start = raw.OneHot(axis, raw.Rank(like), offset, convert_to_tensor(0, dtypes.int32))
    return raw.Slice(joined, start, arrays.shape(like))


def _on_leaves(collective: Any, value: Any, **attrs: Any) -> Any:
    leaves = list(map(convert_to_tensor, nest.flatten(value)))
    return nest.pack_sequence_as(value, collective(leaves, **attrs) if leaves else [])


def all_reduce(value: Any, options: CommunicationOptions | None = None) -> Any:
    """The sums of a nest of tensors over the members, in as few messages as possible."""
    options = options or CommunicationOptions()
    timeout = options.timeout_seconds
    return _on_leaves(_AllReduce, value, timeout=timeout, bytes_per_pack=options.bytes_per_pack)


def broadcast(value: Any, options: CommunicationOptions | None = None) -> Any:
    """The first member's nest of tensors."""
    return _on_leaves(_Broadcast, value, timeout=options and options.timeout_seconds)


def all_gather(value: Any, axis: int = 0, options: CommunicationOptions | None = None) -> Any:
    """The members' tensors joined along an axis, on which their sizes may differ."""
    return raw._AllGather(value, axis=axis, timeout=options and options.timeout_seconds)[0]
