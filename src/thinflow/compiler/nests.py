"""Turns a group of fused values into a kernel, by following each index down to memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from thinflow.compiler.extents import Dim, Shape, exact_quotient, hint, same
from thinflow.compiler.forms import ZERO, Form, Index, NotLinear, Var, flatten, merge_loops
from thinflow.compiler.fusion import Group, unrenamed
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
from thinflow.compiler.primitives import ANCHORS, LEAVES, PIECEWISE, POINTWISE, RENAMES, VIEWS
from thinflow.compiler.simplify import uniform
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

_Expr = TypeVar("_Expr", bound=Expr)


class Unfusable(Exception):
    """The value has to be in memory before this kernel runs."""

    def __init__(self, value: Value) -> None:
        self.value = value


class _Split(Exception):
    pass


def buffer_of(value: Value) -> Value:
    """The value that names its memory: a loop's results stay where its variables were.

    Likewise, a kernel's outputs are the buffers that it was given.
    """
    if value.op == "result" and value.args[0].op == "loop":
        return value.args[0].scopes[0].parameters[value.number]
    if value.op == "output":
        return value.args[0].args[value.number]
    return value


class Nest:
    """Builds one kernel. `splits` says which loops are two, as earlier attempts found out."""

    def __init__(self, group: Group, stored: set[Value], splits: dict[str, Dim]) -> None:
        self.group = group
        self.stored = stored
        self.splits = splits
        self.kernel = Kernel(group.root.origin)
        self._exprs: dict[Hashable, Expr] = {}
        self._pulled: dict[tuple[Value, Hashable, bool], Expr] = {}
        self._data_indices: dict[Hashable, Var] = {}
        self._reducing = False

    def space(self, shape: Sequence[Dim], name: str = "i", into: list[Var] | None = None) -> Index:
        """New loops over a shape. Those of a reduction ("r") are never split, to keep its order."""
        variables = self.kernel.variables if into is None else into

        def axis(label: str, extent: Dim) -> Form:
            if same(extent, 1):
                return ZERO
            if label in self.splits:
                inner = self.splits[label]
                outer = axis(label + "h", extent // inner)
                return axis(label + "l", inner).plus(outer, inner)
            variables.append(Var(label, extent, splittable=name != "r"))
            return Form(0, {variables[-1]: 1})

        return Index(shape, [axis(f"{name}{number}", size) for number, size in enumerate(shape)])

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

    def store(self, buffer: Value, form: Form, expr: Expr) -> None:
        self.kernel.stores.append(Store(buffer, form, expr, self._reducing))

    def pull(self, value: Value, index: Index, in_memory: bool = False) -> Expr:
        """The element at `index`. With `in_memory` it is a load, through nothing but views."""
        key = (value, index.flat.key, in_memory)
        if key in self._pulled:
            return self._pulled[key]
        hosted = value in self.group.hosted
        if value.op == "const" and not in_memory and (number := uniform(value)) is not None:
            expr = self.number(number, value.dtype)
        elif value.op in LEAVES or (value in self.stored and not hosted):
            expr = self.load(value, index.flat)
        elif in_memory and value.op not in VIEWS:
            raise Unfusable(value)
        else:
            expr = self.compute(value, index, in_memory)
            if hosted:
                self.store(value, index.flat, expr)
        self._pulled[key] = expr
        return expr

    def compute(self, value: Value, index: Index, in_memory: bool = False) -> Expr:
        op, args = value.op, value.args
        if op in RENAMES or op == "copy":
            return self.pull(args[0], index, in_memory)
        self.kernel.origins[value.origin] = None
        if op in POINTWISE:
            return self.expr(op, value.dtype, *[self.pull(arg, index) for arg in args])
        if op == "iota":
            return self.position(index.flat, value.dtype)
        if op == "philox":
            return self._philox(value, index.flat)
        if op in ANCHORS and (self._reducing or self.kernel.reduction or self.kernel.product):
            raise Unfusable(value)
        try:
            at = index.within(value.shape)
        except NotLinear as failure:
            if failure.split is None:
                raise Unfusable(value) from None
            self.splits[failure.split[0].name] = failure.split[1]
            raise _Split from None
        if op == "reduce":
            return self._reduce(value, at)
        if op == "tiled_dot":
            return self._product(value, at)
        below = Index(args[0].shape, self._through_view(value, at))
        return self.pull(args[0], below, in_memory or op == "take")

    def _through_view(self, view: Value, at: Sequence[Form]) -> Sequence[Form]:
        """The coordinates in a view's operand."""
        op, source = view.op, view.args[0]
        if op == "transpose":
            return [at[view.perm.index(axis)] for axis in range(view.ndim)]
        if op == "broadcast":
            return [ZERO if same(n, 1) else form for n, form in zip(source.shape, at, strict=True)]
        if op == "slice":
            return [
                Form(a).plus(form, step)
                for a, step, form in zip(view.starts, view.strides, at, strict=True)
            ]
        if op == "dynamic_slice":
            return self.shifted(at, view.args[1:], source.shape, view.shape)
        if op == "unfold":
            rank = source.ndim - 2
            parts = zip(at[1:], view.strides, at[rank + 1 :], view.dilations, strict=False)
            return [at[0], *(ZERO.plus(p, s).plus(t, d) for p, s, t, d in parts), at[-1]]
        axis, indices = view.axis, view.args[1]
        stop = axis + indices.ndim
        chosen = self.pull(indices, Index(indices.shape, at[axis:stop]))
        return [*at[:axis], self.data_index(chosen, source.shape[axis]), *at[stop:]]

    def data_index(self, expr: Expr, extent: Dim) -> Form:
        """An index from data, clamped into `range(extent)`."""
        if same(extent, 1):
            return ZERO
        if isinstance(expr, Number) and (type(extent) is int or expr.content <= 0):
            return Form(max(min(int(expr.content), hint(extent) - 1), 0))
        if (expr, extent) not in self._data_indices:
            wide = dtypes.int64
            clamped = self.expr("max", wide, self.as_int64(expr), self.number(0, wide))
            clamped = self.expr("min", wide, clamped, self.position(Form(extent - 1)))
            self._data_indices[expr, extent] = Var("data", extent, value=clamped)
        return Form(0, {self._data_indices[expr, extent]: 1})

    def as_int64(self, expr: Expr) -> Expr:
        return expr if expr.dtype is dtypes.int64 else self.expr("convert", dtypes.int64, expr)

    def shifted(
        self, at: Sequence[Form], starts: Sequence[Value], whole: Shape, part: Shape
    ) -> list[Form]:
        return [
            form.plus(self.data_index(self.pull(start, Index((), ())), size - length + 1))
            for form, start, size, length in zip(at, starts, whole, part, strict=True)
        ]

    def _philox(self, value: Value, form: Form) -> Expr:
        """Four neighbouring elements share their work, so a vector must start at the first."""
        steps = {var: c for var, c in form.terms.items() if exact_quotient(c, 4) is None}
        innermost = self.kernel.variables[-1:]
        aligned = exact_quotient(form.offset, 4) is not None and not self._reducing
        in_order = steps == dict.fromkeys(innermost, 1) and innermost
        if not (aligned and in_order and self.group.takes_anchor):
            raise Unfusable(value)
        words = [self.load(arg, Form(word)) for arg in value.args for word in range(arg.size)]
        for arg in value.args:
            if arg.op not in LEAVES and arg not in self.stored:
                raise Unfusable(arg)
        return self._once(
            (*words, form.key), Placed("philox", value.dtype, tuple(words), form=form)
        )

    def _reduce(self, value: Value, at: Sequence[Form]) -> Expr:
        (operand,), kind, axes = value.args, value.combiner, value.axes
        variables: list[Var] = []
        inner = list(self.space([operand.shape[axis] for axis in axes], "r", variables).coordinates)
        outer = list(at)
        coordinates = [(inner if axis in axes else outer).pop(0) for axis in range(operand.ndim)]
        self._reducing = True
        term = self.pull(operand, Index(operand.shape, coordinates))
        self._reducing = False
        along_rows = all(same(size, 1) for size in operand.shape[axes[-1] + 1 :])
        self.kernel.reduction = Reduction(kind, variables, term, along_rows)
        return self.expr("total", value.dtype)

    def scan(self, value: Value) -> None:
        (operand,), kind, axis = value.args, value.combiner, value.axis
        variables: list[Var] = []
        at = list(
            self.space([1 if a == axis else n for a, n in enumerate(value.shape)]).coordinates
        )
        at[axis] = self.space([value.shape[axis]], "r", variables).coordinates[0]
        index = Index(value.shape, at)
        self._reducing = True
        self.kernel.reduction = Reduction(kind, variables, self.pull(operand, index), False)
        self.store(value, index.flat, self.expr("total", value.dtype))
        if all(same(size, 1) for size in value.shape[axis + 1 :]):
            self.kernel.serial = self.kernel.variables[-1:]

    def _product(self, value: Value, at: Sequence[Form]) -> Expr:
        (a, b), batch, summed = value.args, value.batch, value.summed
        batches, rows, columns = (
            [var for form in forms for var in sorted(form.terms, key=_by_stride(form))]
            for forms in (at[:batch], at[batch:-1], at[-1:])
        )
        if len(batches + rows + columns) != len(self.kernel.variables):
            raise Unfusable(value)
        depth: list[Var] = []
        within = self.space(a.shape[a.ndim - summed :], "k", depth).coordinates
        left = self.pull(a, Index(a.shape, [*at[:-1], *within]), in_memory=True)
        panel, column = self.space((b.shape[batch], b.shape[-1]), "r", []).coordinates
        right = self.pull(b, Index(b.shape, [*at[:batch], panel, *within, column]), in_memory=True)
        assert isinstance(left, Load) and isinstance(right, Load)
        if not all(same(right.form.coefficient(var), 1) for var in column.terms):
            raise Unfusable(b)
        product = Product(left, right, batches, rows, columns, depth, panel, hint(b.shape[-1]))
        self.kernel.product = product
        return self.expr("total", value.dtype)

    def finish(self) -> Kernel:
        kernel, product = self.kernel, self.kernel.product
        if product is not None:
            # A tile is stored as rows of adjacent columns.
            columns = merge_loops(product.columns, kernel.forms())
            strides = [store.form.coefficient(columns[-1].var) for store in kernel.stores]
            if len(columns) > 1 or not all(same(stride, 1) for stride in strides):
                raise Unfusable(self._anchor())
        if product or kernel.reduction:
            for (value, _, _), expr in self._pulled.items():
                if expr.op == "philox":
                    raise Unfusable(value)
        return kernel

    def _anchor(self) -> Value:
        pulled = (key[0] for key, expr in self._pulled.items() if expr.op == "total")
        return next(value for value in pulled if value.op in ANCHORS)


def _by_stride(form: Form) -> Callable[[Var], int]:
    return lambda var: -hint(form.terms[var])


def build(group: Group, stored: set[Value]) -> list[Kernel]:
    """The kernels of a group: one, but none if it is empty and several for a pad's border."""
    if group.root.op == "kernel":
        return [_written(group.root)]
    kernels = []
    for shape, write in _writers(group):
        splits: dict[str, Dim] = {}
        while all(size != 0 for size in shape):
            nest = Nest(group, stored, splits)
            try:
                write(nest, shape)
            except _Split:
                continue
            nest.kernel.origins[group.root.origin] = None
            kernels.append(nest.finish())
            break
    return kernels


def _written(node: Value) -> Kernel:
    buffers, count = [buffer_of(unrenamed(arg)) for arg in node.args], node.launch.inputs
    kernel = Written(node.origin, node=node, buffers=buffers, origins={node.origin: None})
    kernel.exprs = [Load("load", x.dtype, buffer=x, form=ZERO) for x in buffers[:count]]
    kernel.stores = [Store(x, ZERO, Expr("total", x.dtype)) for x in buffers[count:]]
    kernel.serial = [Var("body", 1)]  # It touches elements in any order, so no input is reused.
    return kernel


Writer = tuple[Sequence[Dim], Callable[[Nest, Sequence[Dim]], None]]


def _writers(group: Group) -> Iterator[Writer]:
    root, part = group.root, group.part
    if root.op == "scan":
        yield root.shape, lambda nest, shape: nest.scan(root)
    elif root.op not in PIECEWISE:
        yield root.shape, lambda nest, shape: _write_whole(nest, root)
    elif root.op == "loop":
        if root.args[part].op != "undefined":
            yield _block(root.scopes[0].parameters[part], root.args[part])
    elif root.op == "concat":
        corner: list[Dim] = [0] * root.ndim
        corner[root.axis] = sum(arg.shape[root.axis] for arg in root.args[:part])
        yield _block(root, root.args[part], corner)
    elif part == 0:
        yield _block(root, root.args[0], root.before if root.op == "pad" else None)
    elif root.op == "pad":
        yield from _borders(root)
    elif root.op == "scatter":
        yield root.args[2].shape, lambda nest, shape: _write_scattered(nest, root)
    else:
        yield root.args[1].shape, lambda nest, shape: _write_update(nest, root)


def _write_whole(nest: Nest, root: Value) -> None:
    index = nest.space(root.shape)
    nest.store(root, index.flat, nest.compute(root, index))


def _block(
    buffer: Value,
    content: Value,
    corner: Sequence[Dim] | None = None,
    shape: Sequence[Dim] | None = None,
) -> Writer:
    """Writes `content` at `corner`, or with `shape` fills that block with a scalar."""

    def write(nest: Nest, sizes: Sequence[Dim]) -> None:
        index = nest.space(sizes)
        at = index.flat
        if corner is not None:
            moved = [Form(a).plus(form) for a, form in zip(corner, index.coordinates, strict=True)]
            at = flatten(buffer.shape, moved)
        nest.store(buffer, at, nest.pull(content, index if shape is None else Index((), ())))

    return content.shape if shape is None else shape, write


def _borders(root: Value) -> Iterator[Writer]:
    (inner, fill), before = root.args, root.before
    for axis, size in enumerate(root.shape):
        end = before[axis] + inner.shape[axis]
        for start, length in ((0, before[axis]), (end, size - end)):
            corner = [*before[:axis], start, *[0] * (root.ndim - axis - 1)]
            yield _block(root, fill, corner, (*inner.shape[:axis], length, *root.shape[axis + 1 :]))


def _write_update(nest: Nest, root: Value) -> None:
    update = root.args[1]
    index = nest.space(update.shape)
    at = nest.shifted(index.coordinates, root.args[2:], root.shape, update.shape)
    nest.store(root, flatten(root.shape, at), nest.pull(update, index))


def _write_scattered(nest: Nest, root: Value) -> None:
    (_, indices, updates), kind = root.args, root.combiner
    index = nest.space(updates.shape)
    first, *rest = index.coordinates
    nest.kernel.serial = list(first.terms)
    wide, truth = dtypes.int64, dtypes.bool
    row = nest.as_int64(nest.pull(indices, Index(indices.shape, [first])))
    count = nest.position(Form(root.shape[0]))
    bounds = nest.expr("le", truth, nest.number(0, wide), row), nest.expr("lt", truth, row, count)
    at = flatten(root.shape, [nest.data_index(row, root.shape[0]), *rest])
    old, new = nest.load(root, at, "reload"), nest.pull(updates, index)
    if kind != "set":
        new = nest.expr(kind, root.dtype, old, new)
    nest.store(
        root, at, nest.expr("select", root.dtype, nest.expr("and", truth, *bounds), new, old)
    )
