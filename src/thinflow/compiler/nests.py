"""Turns a group of fused values into a kernel, with an expression for each of its sites."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

import numpy as np

from thinflow.compiler.extents import same
from thinflow.compiler.forms import ZERO, Form, Var, unsplit
from thinflow.compiler.ir import Value
from thinflow.compiler.kernels import (
    Expr,
    Kernel,
    Load,
    Number,
    Placed,
    Product,
    Reduction,
    Store,
    Written,
)
from thinflow.compiler.primitives import ALONG_ONE_AXIS, POINTWISE, RENAMES
from thinflow.compiler.simplify import uniform
from thinflow.compiler.sites import Group, Inner, Site, by_stride, unrenamed
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

_Expr = TypeVar("_Expr", bound=Expr)


def buffer_of(value: Value) -> Value:
    """The value that names its memory: a loop's results stay where its variables were.

    Likewise, a kernel's outputs are the buffers that it was given.
    """
    if value.op == "result" and value.args[0].op == "loop":
        return value.args[0].scopes[0].parameters[value.number]
    if value.op == "output":
        return value.args[0].args[value.number]
    return value


def build(group: Group) -> Kernel:
    return _written(group.root) if group.root.op == "kernel" else _Nest(group).finish()


def _written(node: Value) -> Kernel:
    buffers, count = [buffer_of(unrenamed(arg)) for arg in node.args], node.launch.inputs
    kernel = Written(node.origin, node=node, buffers=buffers, origins={node.origin: None})
    kernel.exprs = [Load("load", x.dtype, buffer=x, form=ZERO) for x in buffers[:count]]
    kernel.stores = [Store(x, ZERO, Expr("total", x.dtype)) for x in buffers[count:]]
    kernel.serial = [Var("body", 1)]  # It touches elements in any order, so no input is reused.
    return kernel


class _Nest:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.kernel = Kernel(group.root.origin, unsplit(group.variables), length=group.length)
        self._exprs: dict[Hashable, Expr] = {}
        self._at: dict[Site, Expr] = {}

    def _once(self, key: Hashable, expr: _Expr) -> _Expr:
        """The expression that was first made under this key."""
        known = self._exprs.setdefault((expr.op, expr.dtype, key), expr)
        if known is expr:
            self.kernel.exprs.append(expr)
        return known  # type: ignore[return-value]

    def expr(self, op: str, dtype: DType, *args: Expr) -> Expr:
        return self._once(args, Expr(op, dtype, args))

    def number(self, number: int | np.number, dtype: DType) -> Expr:
        content = np.asarray(number, dtype.numpy)
        return self._once(content.tobytes(), Number("number", dtype, content=content))

    def position(self, form: Form, dtype: DType = dtypes.int64) -> Expr:
        return self._once(form.key, Placed("position", dtype, form=form))

    def load(self, value: Value, form: Form, op: str = "load") -> Load:
        buffer = buffer_of(value)
        return self._once((buffer, form.key), Load(op, value.dtype, buffer=buffer, form=form))

    def as_int64(self, expr: Expr) -> Expr:
        return expr if expr.dtype is dtypes.int64 else self.expr("convert", dtypes.int64, expr)

    def element(self, top: Site) -> Expr:
        """Builds a site after those that it needs, in order, however long their chain is."""
        pending = [top]
        while pending:
            site = pending[-1]
            needed = [site.twin] if site.twin else site.operands or ()
            missing = next((each for each in needed if each not in self._at), None)
            if missing is not None:
                pending.append(missing)
                continue
            pending.pop()
            self._at[site] = expr = self._at[site.twin] if site.twin else self._build(site)
            if site.gives is not None and site.gives.value is None:
                wide, last = dtypes.int64, self.position(Form(site.gives.extent - 1))
                inside = self.expr("max", wide, self.as_int64(expr), self.number(0, wide))
                site.gives.value = self.expr("min", wide, inside, last)
        return self._at[top]

    def _build(self, site: Site) -> Expr:
        value, form = site.value, site.index.flat.current()
        if site.operands is None:
            number = uniform(value) if value.op == "const" and not site.loaded else None
            return self.load(value, form) if number is None else self.number(number, value.dtype)
        if value.op not in RENAMES and value.op != "copy":
            self.kernel.origins[value.origin] = None
        expr = self._compute(site, form, [self._at[operand] for operand in site.operands])
        if site.hosts:
            self.kernel.stores.append(Store(value, form, expr, site.reduced))
        return expr

    def _compute(self, site: Site, form: Form, args: list[Expr]) -> Expr:
        value = site.value
        if value.op in POINTWISE:
            return self.expr(value.op, value.dtype, *args)
        if value.op == "iota":
            return self.position(form, value.dtype)
        if value.op == "philox":
            return self._once((*args, form.key), Placed("philox", value.dtype, (*args,), form=form))
        if site.inner is None:
            return args[-1]
        if value.op == "reduce":
            along_rows = all(same(size, 1) for size in value.args[0].shape[value.axes[-1] + 1 :])
            self.kernel.reduction = _reduction(value, site.inner, args[0], along_rows)
        else:
            self.kernel.product = _product(value, site.inner, *args)
        return self.expr("total", value.dtype)

    def finish(self) -> Kernel:
        group, kernel, root = self.group, self.kernel, self.group.root
        *others, content = [self.element(top) for top in group.tops]
        position = group.position.current()
        if root.op == "scatter" and group.part:
            content = self._combined(others[0], position, content)
        elif root.op in ALONG_ONE_AXIS:
            content = self._along_one_axis(content)
        buffer = root if group.buffer is None else group.buffer
        kernel.stores.append(Store(buffer, position, content, reduced=root.op.startswith("scan")))
        kernel.origins[root.origin] = None
        return kernel

    def _along_one_axis(self, term: Expr) -> Expr:
        kernel, root, anchor = self.kernel, self.group.root, self.group.anchor
        assert anchor is not None and anchor.inner is not None
        is_last = all(same(size, 1) for size in root.shape[root.axis + 1 :])
        along_rows, left = is_last and root.op == "reduce_chunks", anchor.inner.remaining
        remaining = None if left is None else self.position(left)
        kernel.reduction = _reduction(root, anchor.inner, term, along_rows)
        kernel.reduction.remaining = remaining
        kernel.in_scalars = is_last
        return self.expr("total", root.dtype)

    def _combined(self, row: Expr, position: Form, new: Expr) -> Expr:
        """What a scatter stores: the old element if the row is out of range."""
        root, truth, row = self.group.root, dtypes.bool, self.as_int64(row)
        self.kernel.serial = list(self.group.tops[0].index.flat.current().terms)
        from_first = self.expr("le", truth, self.number(0, dtypes.int64), row)
        before_end = self.expr("lt", truth, row, self.position(Form(root.shape[0])))
        old = self.load(root, position, "reload")
        if root.combiner != "set":
            new = self.expr(root.combiner, root.dtype, old, new)
        valid = self.expr("and", truth, from_first, before_end)
        return self.expr("select", root.dtype, valid, new, old)


def _reduction(node: Value, inner: Inner, term: Expr, along_rows: bool) -> Reduction:
    of_products = unrenamed(node.args[0]).op == term.op == "mul"
    return Reduction(node.combiner, inner.variables, term, along_rows, of_products=of_products)


def _product(node: Value, inner: Inner, left: Expr, right: Expr) -> Product:
    assert isinstance(left, Load) and isinstance(right, Load)
    batches, rows, columns = (
        [var for form in forms for var in by_stride(form)]
        for forms in (inner.at[: node.batch], inner.at[node.batch : -1], inner.at[-1:])
    )
    width = int(node.args[1].shape[-1])
    return Product(
        left, right, batches, rows, columns, unsplit(inner.variables), inner.panel, width
    )
