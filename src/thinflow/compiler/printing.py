"""Programs and kernels as text, for people to read."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from thinflow.compiler.forms import Form, Var
from thinflow.compiler.fusion import find_live
from thinflow.compiler.ir import Builder, Scope, Value
from thinflow.compiler.kernels import Chain, Expr, Kernel, Load, Number, Placed, Written
from thinflow.compiler.primitives import Kind


def _names(values: Iterable[Value]) -> str:
    return ", ".join(f"%{value.index}" for value in values)


def _indented(head: str, lines: Iterable[str]) -> str:
    return head + ":\n" + textwrap.indent("\n".join(lines), "  ")


def program_text(builder: Builder, results: Sequence[Value]) -> str:
    """The primitives that `results` and the effects need, a line each, nested by scope."""
    by_scope: dict[Scope, list[Value]] = {}
    for value in find_live([*results, *builder.main.effects]).values:
        by_scope.setdefault(value.scope, []).append(value)

    def lines(scope: Scope) -> Iterator[str]:
        for value in by_scope.get(scope, ()):
            yield repr(value)
            if value.kind is Kind.CONTROL:
                heads = ("body",) if value.op == "loop" else ("then", "else")
                for head, inner in zip(heads, value.scopes, strict=True):
                    yield _indented(head, [*lines(inner), f"yield {_names(inner.results)}"])

    main = _indented("main", [*lines(builder.main), f"return {_names(results)}"])
    has_prologue = builder.prologue in by_scope
    return f"{_indented('prologue', lines(builder.prologue))}\n{main}" if has_prologue else main


def _loops(variables: Iterable[Var]) -> str:
    return ", ".join(f"{var.name} < {var.extent}" for var in variables)


def kernel_text(kernel: Kernel) -> str:
    """A kernel's loops, and then its expressions and stores."""
    if isinstance(kernel, Written):
        return f"{kernel.node.algorithm}({_names(kernel.buffers)}) x {kernel.node.launch.units}"
    if isinstance(kernel, Chain):
        return _indented(f"for {kernel.rows} rows", (kernel_text(p) for p, _ in kernel.parts))
    names = {expr: f"e{number}" for number, expr in enumerate(kernel.exprs)}

    def at(form: Form) -> str:
        terms = [(names.get(v.value, "?") if v.value else v.name, c) for v, c in form.terms.items()]
        return " + ".join([*(f"{c}*{name}" for name, c in terms), str(form.offset)])

    def text(expr: Expr) -> str:
        if isinstance(expr, Number):
            return str(expr.content)
        if isinstance(expr, Load):
            return f"%{expr.buffer.index}[{at(expr.form)}]"
        if expr.op == "total" and (product := kernel.product):
            return (
                f"sum({names[product.left]} * {names[product.right]} for {_loops(product.depth)})"
            )
        if expr.op == "total" and (reduction := kernel.reduction):
            return f"{reduction.kind}({names[reduction.term]} for {_loops(reduction.variables)})"
        position = [at(expr.form)] if isinstance(expr, Placed) else []
        return f"{expr.op}({', '.join([*(names.get(arg, '?') for arg in expr.args), *position])})"

    lines = [f"{names[expr]} = {text(expr)}" for expr in kernel.exprs]
    lines += [f"%{x.buffer.index}[{at(x.form)}] = {names.get(x.expr, '?')}" for x in kernel.stores]
    return _indented(f"for {_loops(kernel.variables)}" if kernel.variables else "once", lines)
