"""StableHLO for a program that all replicas run together, with PJRT's own collectives."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.compiler.ir import Scope, Value
from thinflow.compiler.stablehlo.module import Module, Status
from thinflow.compiler.stablehlo.primitives import PRINTERS
from thinflow.compiler.stablehlo.rules import StableHloBuilder
from thinflow.compiler.stablehlo.text import Ref, Writer, listed
from thinflow.core import dtypes
from thinflow.core.errors import InvalidArgumentError

_OPERATIONS = {"add": "add", "max": "maximum"}
_COLLECTIVES = ("all_reduce", "all_gather")
_PARTED = "The replicas take different paths through a branch or a loop that holds a collective."


def _everyone(replicas: int) -> str:
    return f"dense<[{listed(range(replicas))}]> : tensor<1x{replicas}xi64>"


def _combined(w: Writer, x: Ref, combiner: str, replicas: int) -> Ref:
    scalars = [Ref("", (), x.dtype)] * 2
    region = w.region(scalars, lambda a, b: [w.op(_OPERATIONS[combiner], [a, b])])
    return w.op("all_reduce", [x], regions=[region], replica_groups=_everyone(replicas))


def _gathered(w: Writer, node: Value, x: Ref, replicas: int) -> Ref:
    row, groups = w.reshape(x, (1, *x.shape)), _everyone(replicas)
    return w.op("all_gather", [row], node.shape, all_gather_dim="0 : i64", replica_groups=groups)


PRINTERS.update(
    replica_id=lambda w, node, replicas: w.op("replica_id", [], (), dtypes.uint32),
    all_reduce=lambda w, node, x, combiner, replicas: _combined(w, x, combiner, replicas),
    all_gather=_gathered,
)


class ReplicatedBuilder(StableHloBuilder):
    """Collects a program for `replicas` devices."""

    def __init__(self, replicas: int) -> None:
        super().__init__()
        self.replicas = replicas


class ReplicatedModule(Module):
    """A check that fails on one replica fails on all, so that their variables stay equal.

    The replicas compare their statuses at the start, at the end, and before assigning anything.
    They vote on each branch or turn of a loop that holds a collective, where one that went its own
    way would wait for ever. A split vote is a failed check.
    """

    def __init__(self, builder: ReplicatedBuilder, results: Sequence[Value]) -> None:
        self._replicas = builder.replicas
        self._main, self._shared = builder.main, {builder.main}
        """The scopes that all replicas go through together."""
        self._together = True
        self._agreed: set[Status] = set()
        super().__init__(builder, results)

    def _needs_status(self, values: Sequence[Value]) -> bool:
        nested = any(x.op in _COLLECTIVES and x.scope.depth > self._main.depth for x in values)
        return nested or super()._needs_status(values)

    def _meets(self, node: Value) -> bool:
        return any(x.op in _COLLECTIVES for x in self._inside(node))

    def _may_fail(self, node: Value) -> bool:
        return self._meets(node) or super()._may_fail(node)

    def _print(self, scope: Scope, status: Status) -> Status:
        before, self._together = self._together, scope in self._shared
        status = self._agree(super()._print(scope, self._agree(status)))
        self._together = before
        return status

    def _agree(self, status: Status) -> Status:
        """The status of a replica that has failed, if any has. No path may leave this out."""
        if not self._together or status in self._agreed or status is self._passed:
            return status
        w, least = self._w, self._w.full((), np.iinfo(np.int64).min, dtypes.int64)
        number = _combined(w, status.number, "max", self._replicas)
        own = w.op("select", [w.compare("EQ", status.number, number), status.bits, least])
        bits = _combined(w, own, "max", self._replicas)
        self._agreed.add(status := Status(number, bits, w.compare("EQ", number, self._zero)))
        return status

    def _vote(self, node: Value, wish: Ref, status: Status) -> tuple[Ref, Status]:
        """Whether all replicas have the wish, and the status in which they have to."""
        w, status = self._w, self._agree(status)
        votes = _combined(w, w.convert(wish, dtypes.int32), "add", self._replicas)
        none, every = (
            w.compare("EQ", votes, w.full((), n, dtypes.int32)) for n in (0, self._replicas)
        )
        fields = {"message": _PARTED, "error": InvalidArgumentError}
        check = Value("check", node.args[:1], (), dtypes.bool, **fields)
        check.origin = node.origin
        self._agreed.add(status := self._check(check, status, w.op("or", [none, every])))
        return every, status

    def _assign(self, status: Status, scope: Scope, home: Value, value: Value) -> Status:
        return super()._assign(self._agree(status), scope, home, value)

    def _branch(
        self, node: Value, arguments: list[Ref], homes: list[Value], status: Status
    ) -> tuple[list[Ref], Status]:
        if self._meets(node):
            self._shared.update(node.scopes)
            chosen, status = self._vote(node, arguments[0], status)
            arguments = [chosen]
        return super()._branch(node, arguments, homes, self._agree(status) if homes else status)

    def _loop(
        self, node: Value, arguments: list[Ref], homes: list[Value], status: Status
    ) -> tuple[list[Ref], Status]:
        self._shared.update(node.scopes if self._meets(node) else ())
        return super()._loop(node, arguments, homes, self._agree(status) if homes else status)

    def _goes_on(self, node: Value, wanted: Ref, status: Status) -> tuple[Ref, Status]:
        if self._meets(node):
            wanted, status = self._vote(node, wanted, status)
        return super()._goes_on(node, wanted, status)
