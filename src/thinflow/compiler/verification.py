"""Checks what each pass has made, if `THINFLOW_VERIFY` is set. The tests always set it.

Sizes are taken at their hints, so no check records a guard.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import ParamSpec

from thinflow.compiler.extents import Extent, hint
from thinflow.compiler.forms import Form, Var
from thinflow.compiler.ir import NATIVE, Scope, Value
from thinflow.compiler.kernels import Expr, Kernel, Load, Placed, Store, Written
from thinflow.compiler.primitives import PRIMITIVES, Kind

_Arguments = ParamSpec("_Arguments")
_COMPARISONS = ("eq", "ne", "lt", "le")


class Invalid(AssertionError):
    """A pass has broken the program. That is never the user's mistake."""


def when_verifying(check: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    @functools.wraps(check)
    def perhaps(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> None:
        if os.environ.get("THINFLOW_VERIFY"):
            check(*arguments, **keywords)

    return perhaps


def _hinted(item: object) -> object:
    if type(item) is tuple:
        return tuple(map(_hinted, item))
    return item.hint if isinstance(item, Extent) else item


@when_verifying
def check_values(values: Sequence[Value]) -> None:
    """Holds a program's live values, which are in program order, to the table of primitives."""
    around = {
        scope: node.scope for node in values if node.kind is Kind.CONTROL for scope in node.scopes
    }
    for value in values:
        problem = _misplaced(value, around) or _misshapen(value) or _mistyped(value)
        if problem is not None:
            raise Invalid("\n  ".join([f"{value} {problem}.", *map(repr, value.args)]))


def _misplaced(value: Value, around: dict[Scope, Scope]) -> str | None:
    visible = [value.scope]
    while visible[-1] in around:
        visible.append(around[visible[-1]])
    for arg in value.args:
        if arg.index >= value.index:
            return "comes before its argument"
        if arg.scope.depth and arg.scope not in visible:
            return "uses a value that its scope cannot see"
    return None


def _misshapen(value: Value) -> str | None:
    shapes = [_hinted(x.shape) for x in (value, *value.args)]
    try:
        fits = PRIMITIVES[value.op].fits(*shapes, *map(_hinted, value.fields.values()))
    except (ValueError, TypeError, IndexError):  # A rank, or the number of arguments, is wrong.
        fits = False
    return None if fits and all(hint(n) >= 0 for n in value.shape) else "breaks its shape rule"


def _mistyped(value: Value) -> str | None:
    kinds = [arg.dtype for arg in value.args]
    if value.op == "select":
        fits = kinds[0].is_bool and kinds[1] is kinds[2] is value.dtype
    elif value.op in _COMPARISONS:
        fits = value.dtype.is_bool and kinds[0] is kinds[1]
    elif not PRIMITIVES[value.op].keeps_dtype:
        fits = value.op == "const" or value.dtype.name in NATIVE or value.dtype.is_complex
    else:
        alike = value.kind is Kind.POINTWISE or value.op in ("concat", "pad")
        fits = all(kind is value.dtype for kind in (kinds if alike else kinds[:1]))
    return None if fits else "has the wrong dtype"


@when_verifying
def check_kernels(kernels: Iterable[Kernel]) -> None:
    """Each expression follows those that it needs, and no access can leave its buffer."""
    from thinflow.compiler.printing import kernel_text

    for kernel in kernels:
        problem = None if isinstance(kernel, Written) else _unordered(kernel) or _outside(kernel)
        if problem is not None:
            raise Invalid(f"A kernel {problem}:\n{kernel_text(kernel)}")


def _unordered(kernel: Kernel) -> str | None:
    seen: set[Expr] = set()
    for expr in kernel.exprs:
        indices = expr.form.terms if isinstance(expr, Placed) else ()
        if not seen.issuperset([*expr.args, *(var.value for var in indices if var.value)]):
            return "uses an expression before it is computed"
        seen.add(expr)
    stored = (
        store.expr in seen and store.expr.dtype is store.buffer.dtype for store in kernel.stores
    )
    return None if all(stored) else "stores what it has not computed"


def _outside(kernel: Kernel) -> str | None:
    loops = {*kernel.variables, *(kernel.reduction.variables if kernel.reduction else ())}
    right = kernel.product and kernel.product.right
    loops.update(kernel.product.depth if kernel.product else ())
    if any(hint(var.extent) == 0 for var in loops):
        return None
    if kernel.reduction and kernel.reduction.remaining:  # Its last chunk is cut short.
        return None
    accesses: list[Load | Store] = [x for x in kernel.exprs if isinstance(x, Load)]
    for access in [*accesses, *kernel.stores]:
        free = [var for var in access.form.terms if var.value is None and var not in loops]
        if free and access is not right:  # The tile has the loops over a panel.
            return f"has no loop for {free[0].name}"
        lowest, highest = _span(access.form)
        if lowest < 0 or highest >= hint(access.buffer.size):
            return f"reaches from {lowest} to {highest} in {access.buffer}"
    return None


def _span(form: Form) -> tuple[int, int]:
    def last(var: Var) -> int:
        return hint(form.terms[var]) * (hint(var.extent) - 1)

    ends, start = [last(var) for var in form.terms], hint(form.offset)
    return start + sum(min(end, 0) for end in ends), start + sum(max(end, 0) for end in ends)
