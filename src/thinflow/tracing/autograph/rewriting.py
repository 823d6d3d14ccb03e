"""Rewrites a function's syntax tree so that its control flow and calls go through the runtime.

A block becomes an inner function that shares the variables that it assigns. So the runtime can
run it once, as Python would, or trace it and exchange those variables' values.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from thinflow.tracing.autograph import analysis, jumps
from thinflow.tracing.autograph.analysis import PREFIX, bound_names, own_nodes

RUNTIME = f"{PREFIX}runtime"
_LOOP_OPTIONS = ("parallel_iterations", "swap_memory", "maximum_iterations", "shape_invariants")
_INSPECT_LOCALS = frozenset({"locals", "vars", "dir", "eval", "exec"})


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _runtime(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(_load(RUNTIME), name, ast.Load()), list(arguments), [])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _lazy(expression: ast.expr, *parameters: str) -> ast.expr:
    return ast.copy_location(ast.Lambda(_parameters(*parameters), expression), expression)


def _tuple(items: Iterable[ast.expr]) -> ast.expr:
    return ast.Tuple(list(items), ast.Load())


def define(name: str, body: Sequence[ast.stmt], *parameters: str) -> Any:
    """The node of `def name(*parameters): body`."""
    node: Any = ast.parse(f"def {name}({', '.join(parameters)}): pass").body[0]
    node.body = list(body) or node.body
    for part in (node, *node.args.args, *([] if body else node.body)):
        del part.lineno, part.col_offset, part.end_lineno, part.end_col_offset
    return node


def _can_wait(expressions: Iterable[ast.expr]) -> bool:
    """Whether the expressions mean the same inside a lambda."""
    return not any(
        isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await)
        or _inspects_locals(node)
        for node in own_nodes(expressions)
    )


def _called_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _inspects_locals(node: Any) -> bool:
    name = _called_name(node)
    return name in _INSPECT_LOCALS and len(node.args) <= (name in ("eval", "exec"))


def _is_plain(test: ast.expr) -> bool:
    """Whether a condition is certainly not a tensor."""
    if isinstance(test, ast.Compare):
        return all(isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn) for op in test.ops)
    if isinstance(test, ast.BoolOp):
        return all(map(_is_plain, test.values))
    if isinstance(test, ast.UnaryOp):
        return _is_plain(test.operand)
    return isinstance(test, ast.Constant) or _called_name(test) in ("isinstance", "hasattr")


def _is_fixed_place(node: ast.expr, changing: set[str]) -> bool:
    """Whether `a.b[c]` is the same place throughout a block."""
    if isinstance(node, ast.Subscript):
        return _is_fixed_place(node.value, changing) and _is_fixed_place(node.slice, changing)
    if isinstance(node, ast.Attribute):
        return _is_fixed_place(node.value, changing)
    return isinstance(node, ast.Constant) or (
        isinstance(node, ast.Name) and node.id not in changing
    )


class _Function(ast.NodeTransformer):
    """Rewrites the body of one function."""

    def __init__(self, node: Any, class_name: str, in_method: bool) -> None:
        self.class_name, self.in_method = class_name.lstrip("_"), in_method
        self.maybe_unbound: set[str] = set()
        self.numbers = itertools.count(1)
        self.parameters = analysis.parameter_names(node.args)
        self.first = self.parameters[0] if node.args.posonlyargs or node.args.args else None

    def rewrite(self, node: Any) -> Any:
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
            return node
        docstring = node.body[:1] if ast.get_docstring(node, clean=False) is not None else []
        body = node.body[len(docstring) :] or [ast.copy_location(ast.Pass(), node)]
        self.globals = analysis.declared(body, ast.Global)
        nonlocals = analysis.declared(body, ast.Nonlocal)
        self.staged = jumps.can_be_lowered(body)
        if self.staged:
            body = jumps.lower_jumps(body)
        self.locals = {*self.parameters, *bound_names(body)} - self.globals - nonlocals
        self.inspected = any(map(_inspects_locals, own_nodes(body)))
        self.captured = self.locals if self.inspected else analysis.captured_names(body)
        self.liveness = analysis.Liveness(body, self.globals | nonlocals)
        unbound = (self.liveness.at_entry - {*self.parameters}) | analysis.deleted_names(body)
        self.maybe_unbound = {n for n in unbound & self.locals if not n.startswith(PREFIX)}
        head: list[ast.stmt] = [*self.declare(self.globals), *self.declare(nonlocals)]
        if self.locals:
            # Never run. It keeps them local, now that inner functions do the assigning.
            targets: list[ast.expr] = [ast.Name(n, ast.Store()) for n in sorted(self.locals)]
            head.append(ast.If(ast.Constant(0), [ast.Assign(targets, ast.Constant(None))], []))
        node.body = docstring + head + self.block(body)
        return node

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        results = map(self.visit, body)
        return [node for each in results for node in (each if isinstance(each, list) else [each])]

    def declare(self, names: set[str]) -> list[ast.stmt]:
        groups = ((ast.Global, names & self.globals), (ast.Nonlocal, names - self.globals))
        return [kind(sorted(group)) for kind, group in groups if group]

    def mangled(self, name: str) -> str:
        private = self.class_name and name.startswith("__") and not name.endswith("__")
        return f"_{self.class_name}{name}" if private else name

    def inner(self, role: str, body: list[ast.stmt], shared: set[str], *parameters: str) -> Any:
        shared = shared | self.locals if self.inspected else shared
        name = f"{PREFIX}{role}_{next(self.numbers)}"
        return define(name, self.declare(shared) + self.block(body), *parameters)

    def state(self, node: ast.stmt, parts: Sequence[ast.AST]) -> tuple[set[str], ast.expr]:
        """The names that a statement assigns, and the runtime's description of all it assigns."""
        names = bound_names(parts)
        places = {}
        for part in own_nodes(parts):
            stored = isinstance(getattr(part, "ctx", None), ast.Store)
            if not (stored and isinstance(part, ast.Attribute | ast.Subscript)):
                continue
            if _is_fixed_place(part, names):
                attribute = isinstance(part, ast.Attribute)
                key = ast.Constant(self.mangled(part.attr)) if attribute else part.slice  # type: ignore[union-attr]
                places[ast.unparse(part)] = _tuple([part.value, key, ast.Constant(attribute)])
        after = self.liveness.after[node]
        groups = (names, after, self.liveness.each_turn.get(node, after), self.captured)
        listed = [ast.Constant(tuple(sorted(map(self.mangled, names & g)))) for g in groups]  # type: ignore[arg-type]
        found = (_tuple([ast.Constant(text), _lazy(places[text])]) for text in sorted(places))
        return names, _tuple([*listed, _tuple(found)])

    def finish(self, header: ast.expr, inner: list[Any], call: ast.expr) -> Any:
        """Puts the new statements on the header's line, where a traceback should point."""
        statements = [*inner, ast.Expr(call)]
        return [ast.copy_location(statement, header) for statement in statements]

    def visit_If(self, node: Any) -> Any:
        if not self.staged or _is_plain(node.test):
            return self.generic_visit(node)
        names, state = self.state(node, node.body + node.orelse)
        then = self.inner("then", node.body, names)
        otherwise = self.inner("else", node.orelse, names)
        arguments = _load(then.name), _load(otherwise.name), state, ast.Constant(node.flag)
        chosen = _runtime("if_", self.visit(node.test), *arguments)
        return self.finish(node.test, [then, otherwise], ast.Call(chosen, [], []))

    def loop_options(self, node: ast.While | ast.For) -> ast.expr:
        """Takes `set_loop_options` out of the body. It is evaluated before the loop."""
        for statement in node.body:
            call: Any = getattr(statement, "value", None)
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("set_loop_options"):
                node.body.remove(statement)
                pairs = [*zip(_LOOP_OPTIONS, call.args, strict=False)]
                pairs += [(keyword.arg, keyword.value) for keyword in call.keywords]  # type: ignore[misc]
                keys: Any = [key and ast.Constant(key) for key, _ in pairs]
                return _lazy(ast.copy_location(ast.Dict(keys, [v for _, v in pairs]), call))
        return ast.Constant(None)

    def visit_While(self, node: Any) -> Any:
        if not self.staged:
            return self.generic_visit(node)
        options = self.loop_options(node)
        names, state = self.state(node, node.body)
        test = self.inner("test", [ast.Return(node.test)], set())
        body = self.inner("body", node.body, names)
        arguments = _load(test.name), _load(body.name), state, ast.Constant(node.stop), options
        return self.finish(node.test, [test, body], _runtime("while_", *arguments))

    def visit_For(self, node: Any) -> Any:
        if not self.staged:
            return self.generic_visit(node)
        options = self.loop_options(node)
        item = f"{PREFIX}item"
        statements = [ast.copy_location(ast.Assign([node.target], _load(item)), node.target)]
        names, state = self.state(node, statements + node.body)
        body = self.inner("body", statements + node.body, names, item)
        arguments = self.visit(node.iter), _load(body.name), state, ast.Constant(node.stop), options
        return self.finish(node.iter, [body], _runtime("for_", *arguments))

    def visit_Global(self, node: ast.AST) -> Any:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self.maybe_unbound or not isinstance(node.ctx, ast.Load):
            return node
        return ast.copy_location(_runtime("local", _lazy(node)), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name) or node.target.id not in self.maybe_unbound:
            return node
        read = self.visit(ast.copy_location(_load(node.target.id), node))
        return [ast.copy_location(ast.Expr(read), node), node]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        # A shared variable cannot be annotated, and a local one's annotation has no effect.
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_FunctionDef(self, node: Any) -> Any:
        return rewrite(node, self.class_name, self.in_method)

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> Any:
        return node  # A class's methods are converted when they are called.

    visit_AsyncFunctionDef = visit_MatchValue = visit_MatchClass = visit_ClassDef

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        name, bare = _called_name(node), not node.args and not node.keywords
        if name == "super" and bare and self.in_method and self.first:
            node.args = [_load("__class__"), _load(self.first)]
        elif name in ("locals", "vars", "dir") and bare:
            return ast.copy_location(_runtime("without_ours", node), node)
        else:
            node.func = ast.copy_location(_runtime("converted", node.func), node.func)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        convert = not _is_plain(node) and _can_wait(node.values[1:])
        self.generic_visit(node)
        if not convert:
            return node
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        call = _runtime(name, node.values[0], *map(_lazy, node.values[1:]))
        return ast.copy_location(call, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        convert = isinstance(node.op, ast.Not) and not _is_plain(node)
        self.generic_visit(node)
        return ast.copy_location(_runtime("not_", node.operand), node) if convert else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        convert = not _is_plain(node.test) and _can_wait([node.body, node.orelse])
        self.generic_visit(node)
        if not convert:
            return node
        chosen = _runtime("choose", node.test, _lazy(node.body), _lazy(node.orelse))
        return ast.copy_location(ast.Call(chosen, [], []), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        convert = len(node.ops) > 1 and not _is_plain(node) and _can_wait(node.comparators)
        self.generic_visit(node)
        if not convert:
            return node
        left, right = f"{PREFIX}left", f"{PREFIX}right"
        links = []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            test = ast.copy_location(ast.Compare(_load(left), [op], [_load(right)]), node)
            links.append(_tuple([_lazy(test, left, right), _lazy(operand)]))
        return ast.copy_location(_runtime("compare", node.left, *links), node)


def rewrite(node: Any, class_name: str = "", in_method: bool = False) -> Any:
    """Rewrites a `def` or a `lambda` in place. A generator is left as it is."""
    body = node.body if isinstance(node.body, list) else [node.body]
    if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in own_nodes(body)):
        return node
    return _Function(node, class_name, in_method).rewrite(node)
