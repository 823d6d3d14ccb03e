"""A program of primitives as one StableHLO module. Failed checks come back as extra results."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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


class Status(NamedTuple):
    """What the checks so far have found."""

    number: Ref
    """That of the first check that failed, or 0."""
    bits: Ref
    """The 64 bits of the value that it reports."""
    fine: Ref
    """Whether `number` is 0."""


class Module:
    """Gives `results`, then the last value of each of `assigned`, and then any checks' status.

    The new value of a variable takes over its buffer. If a check fails, the variables have the
    values that were assigned before it, and the other results mean nothing.

    One that `takes_status` has three more parameters: the status so far, and the number to add to
    those of its checks. If that status is a failure, it assigns nothing.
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
        self.takes_status = self._needs_status(values)
        *given, self._base = (w.fresh((), dtypes.int64) for _ in range(3))
        heads += [f"{x.name}: {x.type}" for x in (*given, self._base) if self.takes_status]
        self._zero = w.full((), 0, dtypes.int64)
        self._passed = status = Status(self._zero, self._zero, w.full((), True, dtypes.bool))
        """Stands where no check can have failed, so that nothing there has to ask."""
        if self.takes_status:
            status = Status(given[0], given[1], w.compare("EQ", given[0], self._zero))
        status = self._print(builder.main, status)
        outputs = [self._refs[value] for value in (*results, *self.assigned)]
        outputs += status[:2] if self.checks else []
        w.many("func.return", outputs, [])
        head = (
            f"func.func @main({', '.join(heads)}) -> ({', '.join(ref.type for ref in outputs)}) {{"
        )
        self.text = "\n".join([head, *w.lines, "}", *w.functions])

    def _needs_status(self, values: Sequence[Value]) -> bool:
        return any(x.op in ("assign", "check", "loop") for x in values)

    def _may_fail(self, node: Value) -> bool:
        """Whether a branch or a loop can change the status."""
        return any(x.op == "check" for x in self._inside(node))

    def _inside(self, node: Value) -> Iterator[Value]:
        for value in (x for scope in node.scopes for x in self._by_scope[scope]):
            yield value
            if value.op in ("branch", "loop"):
                yield from self._inside(value)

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
                status = self._assign(status, value.scope, *value.args)
            elif value.op == "check":
                status = self._check(value, status, *arguments)
            elif value.op in ("branch", "loop"):
                homes, fails = _homes([value]), self._may_fail(value)
                control = self._branch if value.op == "branch" else self._loop
                results, status = control(value, arguments, homes, status)
                if fails:
                    results, status = results[:-3], Status(*results[-3:])
                self._results[value] = results
                refs.update(zip(homes, results[len(results) - len(homes) :], strict=True))
            else:
                refs[value] = PRINTERS[value.op](w, value, *arguments, *value.params)
        return status

    def _assign(self, status: Status, scope: Scope, home: Value, value: Value) -> Status:
        """After a failure it changes nothing, and an update of a part costs only that part.

        XLA fuses the choice into the update. A branch would have a GPU's host wait for `fine`.
        """
        w, refs, old, fine = self._w, self._refs, self._refs[home], status.fine
        new, source = refs[value], unrenamed(value.args[0]) if value.args else value
        if status is self._passed:
            pass
        elif value.op == "scatter" and refs[source] is old:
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
            # Later users take the chosen value. XLA would compute the other again for each of them
            # from the old one, which it would then have to copy before the update.
            if value.scope is scope and value.op not in ("const", "parameter", "read"):
                refs[value] = w.reshape(new, value.shape)
        refs[home] = w.reshape(new, old.shape)
        return status

    def _check(self, node: Value, status: Status, ok: Ref, reported: Ref | None = None) -> Status:
        w = self._w
        self.checks.append(node)
        fine = w.op("and", [status.fine, ok])
        is_first = w.op("xor", [status.fine, fine])
        own = w.op("add", [self._base, w.full((), len(self.checks), dtypes.int64)])
        number = w.op("select", [is_first, own, status.number])
        if reported is None:
            return Status(number, status.bits, fine)
        if reported.dtype.is_floating:
            reported = w.op(
                "bitcast_convert", [w.convert(reported, dtypes.float64)], (), dtypes.int64
            )
        bits = w.op("select", [is_first, w.convert(reported, dtypes.int64), status.bits])
        return Status(number, bits, fine)

    def _body(
        self, scope: Scope, like: Sequence[Value], variables: dict[Value, Ref], status: Status
    ) -> tuple[list[Ref], Status]:
        """The results of a scope and then the values that it leaves in variables; the status."""
        self._refs.update(variables)
        status = self._print(scope, status)
        pairs = zip(scope.results, like, strict=True)
        results = [self._w.reshape(self._refs[result], to.shape) for result, to in pairs]
        return [*results, *(self._refs[home] for home in variables)], status

    # The next two give their results, and the status with which they started. The results end with
    # the variables, and then with the last status if `_may_fail`.

    def _branch(
        self, node: Value, arguments: list[Ref], homes: list[Value], status: Status
    ) -> tuple[list[Ref], Status]:
        """After a failure it takes the side that assigns less, so the other need not ask."""
        w, (chosen,), fails = self._w, arguments, self._may_fail(node)
        like, variables = node.scopes[0].results, {home: self._refs[home] for home in homes}
        statuses = [status, status]
        if homes and status is not self._passed:
            first, second = (len(_homes(scope.effects)) for scope in node.scopes)
            if first >= second:
                statuses[0], chosen = self._passed, w.op("and", [chosen, status.fine])
            else:
                statuses[1], chosen = self._passed, w.op("or", [chosen, w.op("not", [status.fine])])

        def side(scope: Scope, status: Status) -> list[Ref]:
            results, status = self._body(scope, like, variables, status)
            return [*results, *status[: 3 * fails]]

        sides = zip(node.scopes, statuses, strict=True)
        regions = [w.region([], functools.partial(side, *each)) for each in sides]
        results: list[Ref | Value] = [*like, *variables.values(), *status[: 3 * fails]]
        if all(home.size <= FOLD_LIMIT for home in homes):
            return w.many("if", [chosen], results, regions), status
        # XLA turns an `if` of element-wise work into selects, for which it copies the variables.
        return w.many("case", [w.convert(chosen, dtypes.int32)], results, regions[::-1]), status

    def _loop(
        self, node: Value, arguments: list[Ref], homes: list[Value], status: Status
    ) -> tuple[list[Ref], Status]:
        """A failure ends it, unless its turns are counted.

        Only when the condition is a plain count does a GPU run a loop without asking the host.
        """
        w, (scope,), fails = self._w, node.scopes, self._may_fail(node)
        turns, count = scope.turns, len(arguments)
        lead = self._zero
        if turns is None:
            lead, status = self._goes_on(node, arguments[0], status)
        operands = [lead, *arguments, *(self._refs[home] for home in homes), *status[: 3 * fails]]

        def condition(lead: Ref, *_: Ref) -> list[Ref]:
            return [lead if turns is None else w.compare("LT", lead, w.full((), turns, lead.dtype))]

        def step(lead: Ref, *carried: Ref) -> list[Ref]:
            self._refs.update(zip(scope.parameters, carried, strict=False))
            variables = dict(zip(homes, carried[count:], strict=False))
            now = self._passed if turns is None else Status(*carried[-3:]) if fails else status
            results, now = self._body(scope, scope.parameters, variables, now)
            if turns is None:
                lead, now = self._goes_on(node, results[0], now)
            else:
                lead = w.op("add", [lead, w.full((), 1, lead.dtype)])
            return [lead, *results, *now[: 3 * fails]]

        regions = [w.region(operands, condition), w.region(operands, step)]
        return w.many("while", operands, operands, regions)[1:], status

    def _goes_on(self, node: Value, wanted: Ref, status: Status) -> tuple[Ref, Status]:
        """Whether a loop takes another turn."""
        return self._w.op("and", [wanted, status.fine]), status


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
