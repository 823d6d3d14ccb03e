"""Replaces `break`, `continue` and `return` by flags, which can be tensors.

Afterwards each loop has `stop`, the name of the flag that ends it or `None`, and no `else`. Each
`if` has `flag`, the name of the flag that says that the rest of its block is skipped.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from thinflow.tracing.autograph.analysis import FUNCTIONS, PREFIX, bound_names, own_nodes

RESULT = f"{PREFIX}result"
RETURNED = f"{PREFIX}returned"


class _Loop(NamedTuple):
    stop: str
    skip: str


def escaping(roots: Iterable[ast.AST]) -> set[type]:
    """The kinds of jump that may leave the statements."""
    found: set[type] = set()
    for node in roots:
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            found.add(type(node))
        elif isinstance(node, ast.While | ast.For):
            found |= escaping(node.body) & {ast.Return} | escaping(node.orelse)
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            found |= escaping(ast.iter_child_nodes(node))
    return found


def can_be_lowered(body: Sequence[ast.stmt]) -> bool:
    """A jump out of `finally` cancels exceptions and other jumps, which a flag cannot do."""
    return not any(escaping(getattr(node, "finalbody", ())) for node in own_nodes(body))


def _never_ends(body: Sequence[ast.stmt]) -> bool:
    """Whether the end of a block is certainly not reached."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _never_ends(last.body) and _never_ends(last.orelse)
    if isinstance(last, ast.While):
        endless = isinstance(last.test, ast.Constant) and bool(last.test.value)
        return endless and ast.Break not in escaping(last.body)
    return isinstance(last, ast.Return | ast.Break | ast.Continue | ast.Raise)


def _assign(names: Iterable[str], value: Any, where: ast.AST) -> ast.stmt:
    targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in dict.fromkeys(names)]
    value = value if isinstance(value, ast.expr) else ast.Constant(value)
    return ast.copy_location(ast.Assign(targets, value), where)


def _unless(flag: str, body: list[ast.stmt]) -> list[ast.stmt]:
    if not body:
        return []
    # Setting the flag again turns a tensor into a plain `True` in the branch that has jumped.
    guard: Any = ast.If(ast.Name(flag, ast.Load()), [_assign([flag], True, body[0])], body)
    guard.flag = flag
    return [ast.copy_location(guard, body[0])]


class _Lowering:
    def __init__(self) -> None:
        self.loops: list[_Loop] = []
        self.numbers = itertools.count(1)

    @property
    def flag(self) -> str:
        return self.loops[-1].skip if self.loops else RETURNED

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for index, node in enumerate(body):
            rest = list(body[index + 1 :])
            jumps = bool(escaping([node]))
            if jumps and isinstance(node, ast.If) and (rest or node.orelse):
                # If only one branch goes on, the rest belongs to it and needs no flag.
                if _never_ends(node.body):
                    node.orelse, rest = node.orelse + rest, []
                elif _never_ends(node.orelse):
                    node.body, rest = node.body + rest, []
            lowered += self.statement(node)
            if jumps:
                return lowered + _unless(self.flag, self.block(rest))
        return lowered

    def statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            flags = itertools.chain([RETURNED], *self.loops)
            return [_assign([RESULT], node.value, node), _assign(flags, True, node)]
        if isinstance(node, ast.Break):
            return [_assign(self.loops[-1], True, node)]
        if isinstance(node, ast.Continue):
            return [_assign([self.flag], True, node)]
        if isinstance(node, ast.While | ast.For):
            return self.loop(node)
        if isinstance(node, ast.Try | ast.TryStar):
            return [self.attempt(node)]
        if isinstance(node, ast.If):
            node.body, node.orelse = self.block(node.body), self.block(node.orelse)
            node.flag = self.flag  # type: ignore[attr-defined]
        elif isinstance(node, ast.With):
            node.body = self.block(node.body)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                case.body = self.block(case.body)
        return [node]

    def loop(self, node: Any) -> list[ast.stmt]:
        jumps, number = escaping(node.body), next(self.numbers)
        stop = f"{PREFIX}stop_{number}"
        skip = f"{PREFIX}skip_{number}" if ast.Continue in jumps else stop
        self.loops.append(_Loop(stop, skip))
        node.body = [_assign([skip], False, node)] * (skip != stop) + self.block(node.body)
        self.loops.pop()
        afterwards, node.orelse = self.block(node.orelse), []
        node.stop = stop if jumps - {ast.Continue} else None
        start = [_assign([stop], False, node)] if node.stop else []
        if isinstance(node, ast.While) and bound_names([node.test]):
            # The condition of a graph's loop cannot assign, so the body evaluates it.
            going = f"{PREFIX}going_{number}"
            start.append(_assign([going], node.test, node))
            again = [copy.deepcopy(start[-1])]
            node.body += _unless(stop, again) if node.stop else again  # type: ignore[attr-defined]
            node.test = ast.copy_location(ast.Name(going, ast.Load()), node.test)
        return [*start, node, *(_unless(stop, afterwards) if node.stop else afterwards)]

    def attempt(self, node: Any) -> ast.stmt:
        jumps = escaping(node.body)
        node.body, node.finalbody = self.block(node.body), self.block(node.finalbody)
        node.orelse = self.block(node.orelse)
        if jumps:
            node.orelse = _unless(self.flag, node.orelse)
        # An exception on the way out, as from a context manager, cancels the jump.
        pending = [*itertools.chain([RETURNED], *self.loops)] if ast.Return in jumps else []
        pending += self.loops[-1] if jumps - {ast.Return} else []
        for handler in node.handlers:
            cancel = [_assign(pending, False, handler)] if pending else []
            handler.body = cancel + self.block(handler.body)
        return node


def lower_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body with no jump but one `return` at its end."""
    last = body[-1]
    ends_plainly = isinstance(last, ast.Return)
    if ast.Return not in escaping(body[:-1] if ends_plainly else body):
        return _Lowering().block(body[:-1]) + [last] if ends_plainly else _Lowering().block(body)
    if not _never_ends(body):
        body = [*body, ast.copy_location(ast.Return(None), last)]
    end = ast.copy_location(ast.Return(ast.Name(RESULT, ast.Load())), last)
    start = _assign([RETURNED], False, body[0])
    return [start, *_Lowering().block(body), end]
