"""Primitives for a program that runs on several replicas at once, each with its own data."""

from __future__ import annotations

from thinflow.compiler.ir import NotLowerable, Value, make, state
from thinflow.compiler.primitives import Kind, define
from thinflow.core import dtypes

define("replica_id", Kind.WHOLE, lambda result, replicas: not result, "replicas", keeps_dtype=False)
define("all_reduce", Kind.WHOLE, lambda result, x, *fields: result == x, "combiner replicas")
define("all_gather", Kind.WHOLE, lambda result, x, count: result == (count, *x), "replicas")


def _replicas() -> int:
    count = getattr(state.builder, "replicas", 1)
    if count == 1:
        raise NotLowerable("the other replicas run programs of their own")
    return count


def replica_id() -> Value:
    """The position of this replica, as a uint32 scalar."""
    return make("replica_id", [], (), dtypes.uint32, replicas=_replicas())


def all_reduce(x: Value, combiner: str = "add") -> Value:
    """The replicas' values combined by "add" or "max", the same on each."""
    return make("all_reduce", [x], x.shape, x.dtype, combiner=combiner, replicas=_replicas())


def all_gather(x: Value) -> Value:
    """The replicas' values, stacked along a new first axis."""
    count = _replicas()
    return make("all_gather", [x], (count, *x.shape), x.dtype, replicas=count)
