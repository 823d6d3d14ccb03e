"""Which names a piece of a function binds and reads, and which are live at each statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

PREFIX = "ag__"
"""Starts every name that the conversion adds."""

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NAMED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under `roots`, but not the bodies of the functions and classes among them."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            inner = set(map(id, _body(node)))
            pending += [child for child in ast.iter_child_nodes(node) if id(child) not in inner]
        elif isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        else:
            pending += ast.iter_child_nodes(node)


def _body(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef) -> list:
    return node.body if isinstance(node.body, list) else [node.body]


def bound_names(roots: Iterable[ast.AST]) -> set[str]:
    """The names that may be assigned or deleted."""
    names: set[str | None] = set()
    for node in own_nodes(roots):
        if isinstance(node, ast.Name):
            names.add(None if isinstance(node.ctx, ast.Load) else node.id)
        elif isinstance(node, (*_NAMED, ast.MatchAs, ast.MatchStar)):
            names.add(node.name)
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return {name for name in names if name}


def deleted_names(body: Sequence[ast.AST]) -> set[str]:
    return bound_names(node for node in own_nodes(body) if isinstance(node, ast.Delete))


def parameter_names(arguments: ast.arguments) -> list[str]:
    """The positional parameters come first."""
    every = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return [each.arg for each in (*every, arguments.vararg, arguments.kwarg) if each]


def declared(body: Sequence[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    return {name for node in own_nodes(body) if isinstance(node, kind) for name in node.names}


def read_names(node: ast.AST) -> set[str]:
    """The names of this scope that are read, also by the functions that are defined there."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    names: set[str] = set()
    inner = _body(node) if isinstance(node, FUNCTIONS) else []
    for child in ast.iter_child_nodes(node):
        if not any(child is statement for statement in inner):
            names |= read_names(child)
    if isinstance(node, FUNCTIONS):
        local = {*parameter_names(node.args), *bound_names(inner)} - declared(inner, ast.Nonlocal)
        names |= set().union(*map(read_names, inner)) - local
    elif isinstance(node, _COMPREHENSIONS):
        names -= bound_names(generator.target for generator in node.generators)
        names |= read_names(node.generators[0].iter)
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.add(node.target.id)
    return names


def captured_names(body: Sequence[ast.AST]) -> set[str]:
    """The names that inner functions and generators may read at any later time."""
    lazy = (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp)
    return set().union(*(read_names(node) for node in own_nodes(body) if isinstance(node, lazy)))


class Liveness:
    """The names whose values may yet be read, in a body that has no jumps but `raise`."""

    def __init__(self, body: Sequence[ast.stmt], at_exit: set[str]) -> None:
        self.after: dict[ast.AST, set[str]] = {}
        self.each_turn: dict[ast.AST, set[str]] = {}
        """For a loop, what is live where it decides whether to go on."""
        self.at_entry = self._block(body, at_exit)

    def _block(self, body: Sequence[ast.stmt], live: set[str]) -> set[str]:
        for statement in reversed(body):
            self.after[statement] = live
            live = self._statement(statement, live)
        return live

    def _statement(self, node: ast.stmt, live: set[str]) -> set[str]:
        if isinstance(node, ast.If):
            branches = self._block(node.body, live) | self._block(node.orelse, live)
            return self._through(node.test, branches)
        if isinstance(node, ast.While | ast.For):
            return self._loop(node, live)
        if isinstance(node, ast.With):
            live = self._block(node.body, live)
            for item in reversed(node.items):
                live = self._through(item, live)
            return live
        if isinstance(node, ast.Try | ast.TryStar):
            live = self._block(node.finalbody, live)
            handled = [self._block(handler.body, live) for handler in node.handlers]
            handled += [read_names(handler.type) for handler in node.handlers if handler.type]
            return self._block(node.body, self._block(node.orelse, live)).union(*handled)
        if isinstance(node, ast.Match):
            cases = [
                (self._block(case.body, live) | read_names(case.guard or ast.Pass()))
                - bound_names([case.pattern])
                | read_names(case.pattern)
                for case in node.cases
            ]
            return live.union(read_names(node.subject), *cases)
        if isinstance(node, ast.AnnAssign) and node.value is None:
            return live
        return self._through(node, live)

    def _through(self, node: ast.AST, live: set[str]) -> set[str]:
        return live - bound_names([node]) | read_names(node)

    def _loop(self, node: ast.While | ast.For, after: set[str]) -> set[str]:
        live = after | set(filter(None, [getattr(node, "stop", None)]))
        while True:
            inside = self._block(node.body, live)
            if isinstance(node, ast.While):
                grown = live | self._through(node.test, inside)
            else:
                grown = live | self._through(node.target, inside)
            if grown == live:
                break
            live = grown
        self.each_turn[node] = live
        return live | read_names(node.iter) if isinstance(node, ast.For) else live
