"""StableHLO for a program that all replicas run together, with PJRT's own collectives."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinflow.compiler.ir import NotLowerable, Scope, Value
from thinflow.compiler.stablehlo.module import Module, Status
from thinflow.compiler.stablehlo.primitives import PRINTERS
from thinflow.compiler.stablehlo.rules import StableHloBuilder
from thinflow.compiler.stablehlo.text import Ref, Writer, listed
from thinflow.core import dtypes

_OPERATIONS = {"add": "add", "max": "maximum"}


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

    def place(self, value: Value, scope: Scope) -> Value:
        if value.op in ("all_reduce", "all_gather") and scope.depth > self.main.depth:
            raise NotLowerable("replicas that take different paths would wait for ever")
        return super().place(value, scope)


class ReplicatedModule(Module):
    """A check that fails on one replica fails on all, so that their variables stay equal.

    The replicas compare their statuses at the start, at the end, and before assigning anything.
    """

    def __init__(self, builder: ReplicatedBuilder, results: Sequence[Value]) -> None:
        self._replicas, self._main = builder.replicas, builder.main
        self._depth = 0
        self._agreed: Status = []
        super().__init__(builder, results)

    def _print(self, scope: Scope, status: Status) -> Status:
        if scope is self._main:
            return self._agree(super()._print(scope, self._agree(status)))
        self._depth += 1
        try:
            return super()._print(scope, status)
        finally:
            self._depth -= 1

    def _agree(self, status: Status) -> Status:
        """The status of a replica that has failed, if any has. No path may leave this out."""
        if self._depth or status == self._agreed or status[0] is self._zero:
            return status
        w, least = self._w, self._w.full((), np.iinfo(np.int64).min, dtypes.int64)
        number = _combined(w, status[0], "max", self._replicas)
        own = w.op("select", [w.compare("EQ", status[0], number), status[1], least])
        status[:] = number, _combined(w, own, "max", self._replicas)
        self._agreed = list(status)
        return status

    def _assign(self, status: Status, home: Value, value: Value) -> None:
        super()._assign(self._agree(status), home, value)

    def _branch(
        self, scopes: Sequence[Scope], arguments: list[Ref], homes: list[Value], status: Status
    ) -> list[Ref]:
        return super()._branch(scopes, arguments, homes, self._agree(status) if homes else status)

    def _loop(
        self, scopes: Sequence[Scope], arguments: list[Ref], homes: list[Value], status: Status
    ) -> list[Ref]:
        return super()._loop(scopes, arguments, homes, self._agree(status) if homes else status)
