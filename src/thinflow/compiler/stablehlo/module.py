"""A program of primitives as one StableHLO module. Failed checks come back as extra results."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from thinflow.compiler.ir import FOLD_LIMIT, Builder, Scope, Value
from thinflow.compiler.prim.checks import describe_failure
from thinflow.compiler.stablehlo.primitives import PRINTERS
from thinflow.compiler.stablehlo.text import Ref, Writer
from thinflow.core import dtypes
from thinflow.core.errors import OpError

Status = list[Ref]
"""The number of the first check that failed, or 0, and the 64 bits of the value that it reports."""


class Module:
    """`updates` pairs results with parameters whose buffers they take over.

    If a check fails, those results keep the parameters' values, and the others mean nothing.
    """

    def __init__(
        self, builder: Builder, results: Sequence[Value], updates: Mapping[int, Value]
    ) -> None:
        self.checks: list[Value] = []
        self._w = w = Writer()
        self._refs: dict[Value, Ref] = {}
        self._results: dict[Value, list[Ref]] = {}
        """Those of each branch and loop."""
        self._by_scope: dict[Scope, list[Value]] = collections.defaultdict(list)
        self.parameters: list[Value] = []
        """What a call has to give: the parameters that are used, and the large constants."""
        for value in _reached([*results, *updates.values(), *builder.main.effects]):
            top = value.scope.depth <= 1
            if (top and value.op == "parameter") or (
                value.op == "const" and value.size > FOLD_LIMIT
            ):
                self.parameters.append(value)
                self._refs[value] = w.fresh(value.shape, value.dtype)
            elif value.op != "parameter":
                self._by_scope[builder.main if top else value.scope].append(value)
        passed = [w.full((), 0, dtypes.int32), w.full((), 0, dtypes.int64)]
        status = self._print(builder.main, passed)
        outputs = [self._refs[result] for result in results]
        if self.checks:
            fine = w.compare("EQ", status[0], passed[0])
            for number, old in updates.items():
                outputs[number] = w.op("select", [fine, outputs[number], self._refs[old]])
            outputs += status
        w.many("func.return", outputs, [])
        aliases = {old: f" {{tf.aliasing_output = {n} : i32}}" for n, old in updates.items()}
        heads = [
            f"{self._refs[p].name}: {self._refs[p].type}{aliases.get(p, '')}"
            for p in self.parameters
        ]
        head = (
            f"func.func @main({', '.join(heads)}) -> ({', '.join(ref.type for ref in outputs)}) {{"
        )
        self.text = "\n".join([head, *w.lines, "}"])

    def _print(self, scope: Scope, status: Status) -> Status:
        w, refs = self._w, self._refs
        for value in self._by_scope[scope]:
            arguments = [refs[arg] for arg in value.args if arg in refs]
            if value.op == "const":
                refs[value] = w.constant(value.content, value.dtype)
            elif value.op == "result":
                refs[value] = w.reshape(self._results[value.args[0]][value.number], value.shape)
            elif value.op == "check":
                status = self._check(value, status, *arguments)
            elif value.op in ("branch", "loop"):
                control = self._branch if value.op == "branch" else self._loop
                self._results[value] = results = control(value.scopes, [*arguments, *status])
                status = results[-2:]
            else:
                refs[value] = PRINTERS[value.op](w, value, *arguments, *value.params)
        return status

    def _check(self, node: Value, status: Status, ok: Ref, reported: Ref | None = None) -> Status:
        w = self._w
        self.checks.append(node)
        keep = w.op("or", [ok, w.compare("NE", status[0], w.full((), 0, dtypes.int32))])
        number = w.op("select", [keep, status[0], w.full((), len(self.checks), dtypes.int32)])
        if reported is None:
            return [number, status[1]]
        if reported.dtype.is_floating:
            reported = w.op(
                "bitcast_convert", [w.convert(reported, dtypes.float64)], (), dtypes.int64
            )
        return [number, w.op("select", [keep, status[1], w.convert(reported, dtypes.int64)])]

    def _body(self, scope: Scope, like: Sequence[Value], status: Status) -> list[Ref]:
        status = self._print(scope, status)
        pairs = zip(scope.results, like, strict=True)
        return [*(self._w.reshape(self._refs[result], to.shape) for result, to in pairs), *status]

    def _branch(self, scopes: Sequence[Scope], operands: list[Ref]) -> list[Ref]:
        condition, *status = operands
        like = scopes[0].results
        regions = [
            self._w.region([], lambda s=scope: self._body(s, like, status)) for scope in scopes
        ]
        return self._w.many("if", [condition], [*like, *status], regions)

    def _loop(self, scopes: Sequence[Scope], operands: list[Ref]) -> list[Ref]:
        w, (scope,) = self._w, scopes

        def goes_on(*carried: Ref) -> list[Ref]:
            fine = w.compare("EQ", carried[-2], w.full((), 0, dtypes.int32))
            return [w.op("and", [carried[0], fine])]

        def step(*carried: Ref) -> list[Ref]:
            self._refs.update(zip(scope.parameters, carried, strict=False))
            return self._body(scope, scope.parameters, list(carried[-2:]))

        return w.many(
            "while", operands, operands, [w.region(operands, goes_on), w.region(operands, step)]
        )


def failure_of(check: Value, bits: np.ndarray) -> OpError:
    """The error of a check that failed, given the second result of the status."""
    message, error = check.message, check.error
    if len(check.args) == 1:
        return error.of(message)
    dtype = check.args[1].dtype
    value = bits.view(np.float64) if dtype.is_floating else bits
    return error.of(describe_failure(message, value.astype(dtype.numpy)))


def _reached(roots: Sequence[Value]) -> list[Value]:
    """What the roots depend on, in program order."""
    seen, pending = set(), list(roots)
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            pending += value.args
            if value.op in ("branch", "loop"):
                for scope in value.scopes:
                    pending += [*scope.results, *scope.effects]
    return sorted(seen, key=lambda value: value.index)
