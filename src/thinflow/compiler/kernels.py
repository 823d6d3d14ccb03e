"""A kernel before any target sees it: loops, expressions, and the stores that they end in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from thinflow.compiler.extents import Dim, same
from thinflow.compiler.forms import Form, Var
from thinflow.compiler.ir import Origin, Value
from thinflow.core.dtypes import DType


@dataclass(eq=False, slots=True)
class Expr:
    """One element's worth of work.

    `op` is an element-wise primitive, that of a subclass, or "total", which is the result of the
    kernel's reduction or product.
    """

    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()


@dataclass(eq=False, slots=True, kw_only=True)
class Number(Expr):
    content: np.ndarray


@dataclass(eq=False, slots=True, kw_only=True)
class Placed(Expr):
    """A "position" is the value of `form`, and a "philox" is the random word at that position."""

    form: Form


@dataclass(eq=False, slots=True, kw_only=True)
class Load(Placed):
    """A "load", or a "reload" of what the kernel itself may have stored."""

    buffer: Value


@dataclass(slots=True)
class Store:
    buffer: Value
    form: Form
    expr: Expr
    reduced: bool = False
    """Whether it happens inside the reduction's loops."""


@dataclass
class Reduction:
    kind: str
    variables: list[Var]
    term: Expr
    along_rows: bool
    """Whether it includes the operand's last axis, which decides the order of a sum."""
    remaining: Expr | None = None
    """For an axis that is cut into chunks, how much of it is left from this chunk's start."""
    of_products: bool = False
    """Whether its operand is itself a product of two, and no view of one that fusion may store."""


@dataclass
class Product:
    """The sum over `depth` of `left * right`, where `right` is in panels of `width` columns."""

    left: Load
    right: Load
    batch: list[Var]
    rows: list[Var]
    columns: list[Var]
    depth: list[Var]
    panel: Form
    width: int


@dataclass(eq=False)
class Kernel:
    origin: Origin
    variables: list[Var] = field(default_factory=list)
    exprs: list[Expr] = field(default_factory=list)
    """Each comes after those that it uses."""
    stores: list[Store] = field(default_factory=list)
    reduction: Reduction | None = None
    product: Product | None = None
    serial: list[Var] = field(default_factory=list)
    """Variables whose iterations may touch the same element, so must run in order."""
    origins: dict[Origin, None] = field(default_factory=dict)
    """Every graph node that has a part in it."""
    in_scalars: bool = False
    """Whether no loop outside the reduction is worth vectors, since each would gather."""
    length: Dim = 1
    """The one extent that may be 0 in some calls, which then skip the kernel."""

    def loads(self) -> Iterator[Load]:
        return (expr for expr in self.exprs if isinstance(expr, Load) and expr.op == "load")

    def forms(self) -> list[Form]:
        used = [expr.form for expr in self.exprs if isinstance(expr, Placed)]
        return used + [store.form for store in self.stores]

    def copied(self) -> Value | None:
        """The buffer of which this kernel makes a whole, unchanged copy, if that is all it does."""
        if len(self.exprs) != 1 or len(self.stores) != 1 or self.exprs[0].op != "load":
            return None
        (load,), (store,) = self.loads(), self.stores
        covered: Dim = 1
        for var in self.variables:
            covered *= var.extent
        whole = same(covered, load.buffer.size) and same(covered, store.buffer.size)
        return load.buffer if whole and load.form.key == store.form.key else None


@dataclass(eq=False)
class Chain(Kernel):
    """Kernels that run one after another on each row, while that row is in the first-level cache.

    Its own `exprs` and `stores` are only what crosses its edge.
    """

    parts: list[tuple[Kernel, Var]] = field(default_factory=list)
    """Each without its loops over the rows, and the variable that counts those."""
    rows: Dim = 1
    scratch: dict[Value, int] = field(default_factory=dict)
    """The buffers that never leave it, of which one row exists at a time, and that row's size."""

    def copied(self) -> Value | None:
        return None


@dataclass(eq=False, kw_only=True)
class Written(Kernel):
    """A `kernel` node. Its loads and stores only say which buffers its body may touch."""

    node: Value
    buffers: list[Value]
    """Where each argument of the node is."""

    def copied(self) -> Value | None:
        return None
