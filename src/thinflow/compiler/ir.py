"""The one node type, `Value`, and the `Builder` that folds, simplifies and shares nodes.

With no builder active every primitive is evaluated at once with NumPy, which is how a lowering
doubles as its op's reference kernel.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow.compiler import extents
from thinflow.compiler.evaluate import EVALUATORS, INEXACT, ON_EXTENTS
from thinflow.compiler.extents import Dim, Extent, Shape
from thinflow.core.dtypes import DType

# Enough for shapes, paddings and masks. Larger constants are computed once, by the prologue.
FOLD_LIMIT = 256


class NotLowerable(Exception):
    """This use of an op has no form in primitives, so its kernel runs as a host step."""


class NeedsValue(Exception):
    """A shape depends on data. The runtime computes `value` first and then tries again."""

    def __init__(self, value: Value) -> None:
        super().__init__("a shape depends on the values of a tensor")
        self.value = value


@dataclass(eq=False)
class Scope:
    """Where values are computed: the prologue, the call, or a branch or loop body inside it.

    A value lives in the deepest scope among its arguments, so whatever does not depend on a loop's
    variables is outside the loop, and whatever depends on weights alone is in the prologue.
    """

    depth: int
    parameters: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    effects: list[Value] = field(default_factory=list)
    """Checks, and the control flow that holds them: these run even if nothing uses them."""


class Value:
    """One primitive's result. Operators broadcast and take Python scalars; `==` is identity."""

    __slots__ = ("args", "array", "dtype", "index", "op", "origin", "params", "scope", "shape")
    __array_ufunc__ = None

    def __init__(
        self, op: str, args: tuple[Value, ...], params: tuple[Any, ...], shape: Shape, dtype: DType
    ) -> None:
        self.op = op
        self.args = args
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.array: Any = None
        """The content of a constant. Sizes that hold extents are in an object array."""
        self.index = 0
        """Its place in program order."""
        self.scope: Any = None
        self.origin: Any = None
        """The graph node that it was made for."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    @property
    def holds_extents(self) -> bool:
        return self.array is not None and self.array.dtype.hasobject and self.dtype.is_numeric

    def __bool__(self) -> bool:
        raise TypeError("A primitive's value has no truth. Use prim.select or prim.static.")

    def __repr__(self) -> str:
        arguments = [f"%{arg.index}" for arg in self.args] + [repr(p) for p in self.params]
        if self.array is not None and self.array.size <= 8:
            arguments = [str(self.array.tolist())]
        kind = f"{self.dtype.name}{list(self.shape)}"
        return f"%{self.index}: {kind} = {self.op}({', '.join(arguments)})"

    if TYPE_CHECKING:  # `prim.elementwise` sets these.
        _Binary = Callable[[Any, Any], "Value"]
        __add__: _Binary
        __radd__: _Binary
        __sub__: _Binary
        __rsub__: _Binary
        __mul__: _Binary
        __rmul__: _Binary
        __truediv__: _Binary
        __rtruediv__: _Binary
        __and__: _Binary
        __or__: _Binary
        __xor__: _Binary
        __lshift__: _Binary
        __rshift__: _Binary
        __lt__: _Binary
        __le__: _Binary
        __gt__: _Binary
        __ge__: _Binary
        __neg__: Callable[[Any], Value]
        __invert__: Callable[[Any], Value]


Rule = Callable[..., Value | None]
"""(the node about to be made, *its arguments, *its parameters) -> a replacement, or `None`."""


class Builder:
    """Collects one program. `rules` are the target's rewrites, by the primitive they start from."""

    def __init__(self, rules: Mapping[str, Sequence[Rule]]) -> None:
        self.rules = rules
        self.prologue = Scope(0)
        self.main = self.scope = Scope(1)
        self.guards: dict[str, None] = {}
        self.origin: Any = None
        self.count = 0
        self._shared: dict[Any, Value] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[Builder]:
        before = state.builder, extents.recording.guards
        state.builder, extents.recording.guards = self, self.guards
        try:
            yield self
        finally:
            state.builder, extents.recording.guards = before

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        before, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = before

    def place(self, value: Value, scope: Scope) -> Value:
        """Enters a new node into the program, as it is."""
        if scope is self.prologue and (value.holds_extents or not extents.is_static(value.shape)):
            scope = self.main
        self.count += 1
        value.index, value.scope, value.origin = self.count, scope, self.origin
        return value

    def parameter(self, shape: Sequence[Dim], dtype: DType, scope: Scope) -> Value:
        require_native(dtype)
        value = self.place(Value("parameter", (), (), tuple(shape), dtype), scope)
        value.scope.parameters.append(value)
        return value

    def constant(self, value: Value) -> Value:
        array = value.array
        if array.size > FOLD_LIMIT or value.dtype.numpy.hasobject:
            content: Any = id(array)
        else:
            content = tuple(array.flat) if array.dtype.hasobject else array.tobytes()
        key = (content, value.shape, value.dtype)
        known = self._shared.get(key)
        return self._share(key, value, self.prologue) if known is None else known

    def add(self, value: Value) -> Value:
        require_native(value.dtype)
        key = (value.op, value.args, value.params, value.shape, value.dtype)
        known = self._shared.get(key)
        if known is not None:
            return known
        scope = self.prologue
        for arg in value.args:
            require_native(arg.dtype)
            if arg.scope.depth > scope.depth:
                scope = arg.scope
        for rule in self.rules.get(value.op, ()):
            replacement = rule(value, *value.args, *value.params)
            if replacement is not None:
                self._shared[key] = replacement
                return replacement
        if scope is self.prologue and _mentions_extent(value.params):
            scope = self.main
        return self._share(key, value, scope)

    def _share(self, key: Any, value: Value, scope: Scope) -> Value:
        self._shared[key] = value
        return self.place(value, scope)


def _mentions_extent(params: Any) -> bool:
    return any(
        _mentions_extent(item) if type(item) is tuple else isinstance(item, Extent)
        for item in params
    )


def require_native(dtype: DType) -> None:
    if dtype.name not in NATIVE:
        raise NotLowerable(f"compiled code has no dtype {dtype.name}")


NATIVE = frozenset(
    {"bool", "float16", "bfloat16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


class _State(threading.local):
    builder: Any = None


state = _State()


def wrap(array: np.ndarray, dtype: DType) -> Value:
    """A constant that holds `array` itself."""
    value = Value("const", (), (), array.shape, dtype)
    value.array = array
    builder = state.builder
    if builder is None:
        return value
    if value.holds_extents and extents.is_static(array.flat):
        value.array = array.astype(np.int64).astype(dtype.numpy)
    return builder.constant(value)


def make(
    op: str, args: Sequence[Value], params: tuple[Any, ...], shape: Sequence[Dim], dtype: DType
) -> Value:
    """Applies a primitive whose arguments have been checked."""
    value = Value(op, tuple(args), params, tuple(shape), dtype)
    builder = state.builder
    if builder is not None and not _foldable(value):
        return builder.add(value)
    result = EVALUATORS[op](value, *[arg.array for arg in args], *params)
    if isinstance(result, Extent | bytes):
        result = np.array(result, object)
    elif type(result) is not np.ndarray:
        result = np.array(result, dtype.numpy)
    if result.dtype != dtype.numpy and not (result.dtype.hasobject and dtype.is_integer):
        result = result.astype(dtype.numpy)
    return wrap(result, dtype)


def _foldable(value: Value) -> bool:
    """Only exact results are folded, so that folding never changes a bit."""
    symbolic = False
    for arg in value.args:
        if arg.array is None or arg.array.size > FOLD_LIMIT:
            return False
        symbolic = symbolic or arg.holds_extents
    if not extents.is_static(value.shape) or value.size > FOLD_LIMIT:
        return False
    if _mentions_extent(value.params) or value.op not in EVALUATORS:
        return False
    if symbolic:
        return value.op in ON_EXTENTS and not value.dtype.is_floating
    return not (value.op in INEXACT and value.dtype.is_floating)
