"""A program of primitives as one StableHLO module. Failed checks come back as extra results."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import verification
from thinflow.compiler.ir import FOLD_LIMIT, Builder, Scope, Value
from thinflow.compiler.prim.checks import describe_failure
from thinflow.compiler.prim.variables import assigned_by
from thinflow.compiler.sites import unrenamed
from thinflow.compiler.stablehlo.primitives import PRINTERS
from thinflow.compiler.stablehlo.text import Ref, Writer
from thinflow.core import dtypes
from thinflow.core.errors import OpError

Status = list[Ref]
"""The number of the first check that failed, or 0, and the 64 bits of the value that it reports."""


class Module:
    """Gives `results`, then the last value of each of `assigned`, and then any checks' status.

    The new value of a variable takes over its buffer. If a check fails, the variables have the
    values that were assigned before it, and the other results mean nothing.

    One that `takes_status` has three more parameters: the status so far, and the number to add to
    those of its checks. If that status is a failure, it assigns nothing and runs no loop.
    """

    def __init__(self, builder: Builder, results: Sequence[Value]) -> None:
        self.checks: list[Value] = []
        self.assigned = _homes(builder.main.effects)
        self._w = w = Writer()
        self._refs: dict[Value, Ref] = {}
        """For the home of a variable, this is its value at the point that printing has reached."""
        self._results: dict[Value, list[Ref]] = {}
        """Those of each branch and loop."""
        self._by_scope: dict[Scope, list[Value]] = collections.defaultdict(list)
        self.parameters: list[Value] = []
        """What a call has to give: the parameters that are used, and the large constants."""
        verification.check_values(values := _reached([*results, *builder.main.effects]))
        for value in values:
            top = value.scope.depth <= 1
            if (top and value.op == "parameter") or (
                value.op == "const" and value.content.size > FOLD_LIMIT
            ):
                self.parameters.append(value)
                self._refs[value] = w.fresh(value.shape, value.dtype)
            elif value.op != "parameter":
                self._by_scope[builder.main if top else value.scope].append(value)
        aliases = {
            home: f" {{tf.aliasing_output = {number} : i32}}"
            for number, home in enumerate(self.assigned, len(results))
        }
        heads = [
            f"{self._refs[p].name}: {self._refs[p].type}{aliases.get(p, '')}"
            for p in self.parameters
        ]
        self.takes_status = bool(builder.main.effects) or any(x.op == "loop" for x in values)
        *given, self._base = (w.fresh((), dtypes.int64) for _ in range(3))
        heads += [f"{x.name}: {x.type}" for x in (*given, self._base) if self.takes_status]
        self._zero = w.full((), 0, dtypes.int64)
        status = self._print(builder.main, given if self.takes_status else [self._zero] * 2)
        outputs = [self._refs[value] for value in (*results, *self.assigned)]
        outputs += status if self.checks else []
        w.many("func.return", outputs, [])
        head = (
            f"func.func @main({', '.join(heads)}) -> ({', '.join(ref.type for ref in outputs)}) {{"
        )
        self.text = "\n".join([head, *w.lines, "}", *w.functions])

    def _print(self, scope: Scope, status: Status) -> Status:
        w, refs = self._w, self._refs
        for value in self._by_scope[scope]:
            arguments = [refs[arg] for arg in value.args if arg in refs]
            if value.op == "const":
                refs[value] = w.constant(value.content, value.dtype)
            elif value.op == "result":
                refs[value] = w.reshape(self._results[value.args[0]][value.number], value.shape)
            elif value.op == "read":
                refs[value] = arguments[0]
            elif value.op == "assign":
                self._assign(status, *value.args)
            elif value.op == "check":
                status = self._check(value, status, *arguments)
            elif value.op in ("branch", "loop"):
                homes = _homes([value])
                control = self._branch if value.op == "branch" else self._loop
                self._results[value] = results = control(value.scopes, arguments, homes, status)
                refs.update(zip(homes, results[-2 - len(homes) : -2], strict=True))
                status = results[-2:]
            else:
                refs[value] = PRINTERS[value.op](w, value, *arguments, *value.params)
        return status

    def _assign(self, status: Status, home: Value, value: Value) -> None:
        """After a failure it changes nothing, and an update of a part costs only that part."""
        w, refs, old = self._w, self._refs, self._refs[home]
        new, source = refs[value], unrenamed(value.args[0]) if value.args else value
        fine = w.compare("EQ", status[0], self._zero)
        if value.op == "scatter" and refs[source] is old:
            target, rows, updates = (refs[arg] for arg in value.args)
            rows = w.op("select", [fine, rows, w.full(rows.shape, -1, rows.dtype)])
            new = PRINTERS["scatter"](w, value, target, rows, updates, value.combiner)
        elif value.op == "dynamic_update" and refs[source] is old:
            target, update, *starts = (refs[arg] for arg in value.args)
            kept = PRINTERS["dynamic_slice"](w, value.args[1], target, *starts)
            update = w.op("select", [fine, update, kept])
            new = PRINTERS["dynamic_update"](w, value, target, update, *starts)
        else:
            new = w.op("select", [fine, w.reshape(new, old.shape), old])
        refs[home] = w.reshape(new, old.shape)

    def _check(self, node: Value, status: Status, ok: Ref, reported: Ref | None = None) -> Status:
        w = self._w
        self.checks.append(node)
        keep = w.op("or", [ok, w.compare("NE", status[0], self._zero)])
        own = w.op("add", [self._base, w.full((), len(self.checks), dtypes.int64)])
        number = w.op("select", [keep, status[0], own])
        if reported is None:
            return [number, status[1]]
        if reported.dtype.is_floating:
            reported = w.op(
                "bitcast_convert", [w.convert(reported, dtypes.float64)], (), dtypes.int64
            )
        return [number, w.op("select", [keep, status[1], w.convert(reported, dtypes.int64)])]

    def _body(
        self, scope: Scope, like: Sequence[Value], variables: dict[Value, Ref], status: Status
    ) -> list[Ref]:
        """The results of a scope, then the values that it leaves in variables, then the status."""
        self._refs.update(variables)
        status = self._print(scope, status)
        pairs = zip(scope.results, like, strict=True)
        results = [self._w.reshape(self._refs[result], to.shape) for result, to in pairs]
        return [*results, *(self._refs[home] for home in variables), *status]

    def _branch(
        self, scopes: Sequence[Scope], arguments: list[Ref], homes: list[Value], status: Status
    ) -> list[Ref]:
        like, variables = scopes[0].results, {home: self._refs[home] for home in homes}
        regions = [
            self._w.region([], functools.partial(self._body, scope, like, variables, status))
            for scope in scopes
        ]
        return self._w.many("if", arguments, [*like, *variables.values(), *status], regions)

    def _loop(
        self, scopes: Sequence[Scope], arguments: list[Ref], homes: list[Value], status: Status
    ) -> list[Ref]:
        w, (scope,) = self._w, scopes
        operands = [*arguments, *(self._refs[home] for home in homes), *status]

        def goes_on(*carried: Ref) -> list[Ref]:
            fine = w.compare("EQ", carried[-2], self._zero)
            return [w.op("and", [carried[0], fine])]

        def step(*carried: Ref) -> list[Ref]:
            self._refs.update(zip(scope.parameters, carried, strict=False))
            variables = dict(zip(homes, carried[len(arguments) : -2], strict=True))
            return self._body(scope, scope.parameters, variables, list(carried[-2:]))

        return w.many(
            "while", operands, operands, [w.region(operands, goes_on), w.region(operands, step)]
        )


def _homes(effects: Sequence[Value]) -> list[Value]:
    return list(dict.fromkeys(home for effect in effects for home in assigned_by(effect)))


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
