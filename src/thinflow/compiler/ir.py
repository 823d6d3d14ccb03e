"""The one node type, `Value`, and the `Builder` that folds, simplifies and shares nodes.

With no builder active every primitive is evaluated at once with NumPy, which is how a lowering
doubles as its op's reference kernel.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

import numpy as np

from thinflow.compiler import extents
from thinflow.compiler.evaluate import EVALUATORS, INEXACT, ON_EXTENTS
from thinflow.compiler.extents import Dim, Extent, Shape
from thinflow.compiler.primitives import PRIMITIVES, Kind
from thinflow.core.dtypes import DType
from thinflow.core.errors import OpError

if TYPE_CHECKING:
    from thinflow.compiler.prim.algorithms import Algorithm, Launch
    from thinflow.compiler.replay import Recorder
    from thinflow.core.graph import Application

Origin: TypeAlias = "Application | None"
"""The graph node that something was made for. The compiler only passes it on."""
Scalar: TypeAlias = bool | int | float | complex | bytes | Extent | np.generic
Operand: TypeAlias = "Value | Scalar"
T = TypeVar("T")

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
    """Checks, assignments and the control flow that holds them, which always run, in order."""
    turns: int | None = None
    """For the body of a loop, how often it runs, if that is fixed."""


_NOWHERE = Scope(0)


class _Field(Generic[T]):
    """A parameter of those primitives whose rows in `PRIMITIVES` name it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, value: Value, owner: type | None = None) -> T:
        try:
            return value.params[PRIMITIVES[value.op].fields.index(self.name)]  # type: ignore[return-value]
        except ValueError:
            raise AttributeError(f"The primitive {value.op} has no field {self.name}.") from None


class Value:
    """One primitive's result. Operators broadcast and take Python scalars; `==` is identity."""

    __slots__ = ("args", "array", "dtype", "index", "op", "origin", "params", "scope", "shape")
    __array_ufunc__ = None

    perm = _Field[tuple[int, ...]]()
    axis = _Field[int]()
    axes = _Field[tuple[int, ...]]()
    starts = _Field[Shape]()
    before = _Field[Shape]()
    sizes = _Field[Shape]()
    strides = _Field[tuple[int, ...]]()
    dilations = _Field[tuple[int, ...]]()
    combiner = _Field[str]()
    """The primitive that joins two elements, or "set" for a scatter that replaces them."""
    batch = _Field[int]()
    """How many leading axes both operands of a product share."""
    summed = _Field[int]()
    """How many axes a product sums over: the left operand's last, and the right one's next."""
    accumulator = _Field[DType]()
    """The dtype in which a product is summed, before it is rounded to that of its operands."""
    chunk = _Field[int]()
    """How many elements are combined before the next result begins afresh."""
    number = _Field[int]()
    """Which result of its argument a `result` is, or which of its buffers an `output` is."""
    scopes = _Field[tuple[Scope, ...]]()
    algorithm: _Field[Algorithm] = _Field()
    launch: _Field[Launch] = _Field()
    message = _Field[str]()
    error: _Field[type[OpError]] = _Field()

    def __init__(
        self, op: str, args: Sequence[Value], shape: Sequence[Dim], dtype: DType, **fields: object
    ) -> None:
        self.op = op
        self.args = tuple(args)
        self.params = tuple([fields[name] for name in PRIMITIVES[op].fields]) if fields else ()
        """The fields in the table's order, as rules and evaluators take them."""
        self.shape: Shape = tuple(shape)
        self.dtype = dtype
        self.array: np.ndarray | None = None
        """The content of a constant. Sizes that hold extents are in an object array."""
        self.index = 0
        """Its place in program order."""
        self.scope = _NOWHERE
        self.origin: Origin = None

    @property
    def kind(self) -> Kind:
        return PRIMITIVES[self.op].kind

    @property
    def fields(self) -> dict[str, object]:
        return dict(zip(PRIMITIVES[self.op].fields, self.params, strict=True))

    @property
    def content(self) -> np.ndarray:
        """The array of what is known to be a constant."""
        assert self.array is not None, f"{self} is not a constant"
        return self.array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    @property
    def holds_extents(self) -> bool:
        return self.array is not None and self.array.dtype.hasobject and self.dtype.name in NATIVE

    def __bool__(self) -> bool:
        raise TypeError("A primitive's value has no truth. Use prim.select or prim.static.")

    def __repr__(self) -> str:
        arguments = [f"%{arg.index}" for arg in self.args]
        arguments += [f"{name}={each!r}" for name, each in self.fields.items() if name != "scopes"]
        if self.array is not None and self.array.size <= 8:
            arguments = [str(self.array.tolist())]
        kind = f"{self.dtype.name}{list(self.shape)}"
        return f"%{self.index}: {kind} = {self.op}({', '.join(arguments)})"

    if TYPE_CHECKING:  # `prim.elementwise` sets these.

        def __add__(self, other: Operand) -> Value: ...
        def __radd__(self, other: Operand) -> Value: ...
        def __sub__(self, other: Operand) -> Value: ...
        def __rsub__(self, other: Operand) -> Value: ...
        def __mul__(self, other: Operand) -> Value: ...
        def __rmul__(self, other: Operand) -> Value: ...
        def __truediv__(self, other: Operand) -> Value: ...
        def __rtruediv__(self, other: Operand) -> Value: ...
        def __and__(self, other: Operand) -> Value: ...
        def __rand__(self, other: Operand) -> Value: ...
        def __or__(self, other: Operand) -> Value: ...
        def __ror__(self, other: Operand) -> Value: ...
        def __xor__(self, other: Operand) -> Value: ...
        def __rxor__(self, other: Operand) -> Value: ...
        def __lshift__(self, other: Operand) -> Value: ...
        def __rlshift__(self, other: Operand) -> Value: ...
        def __rshift__(self, other: Operand) -> Value: ...
        def __rrshift__(self, other: Operand) -> Value: ...
        def __lt__(self, other: Operand) -> Value: ...
        def __le__(self, other: Operand) -> Value: ...
        def __gt__(self, other: Operand) -> Value: ...
        def __ge__(self, other: Operand) -> Value: ...
        def __neg__(self) -> Value: ...
        def __invert__(self) -> Value: ...


Rule = Callable[..., Value | None]
"""(the node about to be made, *its arguments, *its parameters) -> a replacement, or `None`."""


class Builder:
    """Collects one program. `rules` are the target's rewrites, by the primitive they start from."""

    has_complex = False
    runs_kernels = True
    """Whether the target can run the body of a `kernel`."""
    runs_ahead = False
    """Whether the host goes on meanwhile, so that it has to wait to learn a condition."""
    has_host = True
    """Whether a branch or a loop can be left to the host, where that would be faster."""

    def __init__(self, rules: Mapping[str, Sequence[Rule]]) -> None:
        self.rules = rules
        self.prologue = Scope(0)
        self.main = self.scope = Scope(1)
        self.guards: dict[str, None] = {}
        self.origin: Origin = None
        self.count = 0
        self.originals: dict[Value, Value] = {}
        """For what a rule made of a dot or a reduction, the node whose elements it has."""
        self.depthwise: dict[Value, None] = {}
        """The `unfold` of each depthwise convolution."""
        self._shared: dict[Hashable, Value] = {}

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
        value = self.place(Value("parameter", (), shape, dtype), scope)
        value.scope.parameters.append(value)
        return value

    def constant(self, value: Value) -> Value:
        array = value.content
        if array.size > FOLD_LIMIT or value.dtype.numpy.hasobject:
            content: Hashable = id(array)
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
        scope = self.scope_for(value.args, value.params)
        count = self.count
        for rule in self.rules.get(value.op, ()):
            replacement = rule(value, *value.args, *value.params)
            if replacement is not None:
                made = replacement.args[0] if replacement.op == "reshape" else replacement
                if value.op in ("dot", "reduce") and made.index > count:
                    value.index, value.scope, value.origin = made.index, made.scope, made.origin
                    self.originals[made] = value
                self._shared[key] = replacement
                return replacement
        return self._share(key, value, scope)

    def scope_for(self, args: Sequence[Value], params: tuple[object, ...]) -> Scope:
        """The outermost scope in which a node with these arguments and fields can be computed."""
        scope = self.prologue
        for arg in args:
            require_native(arg.dtype)
            if arg.scope.depth > scope.depth:
                scope = arg.scope
        return self.main if scope is self.prologue and _mentions_extent(params) else scope

    def _share(self, key: Hashable, value: Value, scope: Scope) -> Value:
        self._shared[key] = value
        return self.place(value, scope)


def _mentions_extent(params: tuple[object, ...]) -> bool:
    return any(
        _mentions_extent(item) if type(item) is tuple else isinstance(item, Extent)
        for item in params
    )


def require_native(dtype: DType) -> None:
    if dtype.name not in NATIVE and not (
        dtype.is_complex and state.builder is not None and state.builder.has_complex
    ):
        raise NotLowerable(f"compiled code has no dtype {dtype.name}")


NATIVE = frozenset(
    {"bool", "float16", "bfloat16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
"""The dtypes that every target has."""


class _State(threading.local):
    builder: Builder | None = None
    recorder: Recorder | None = None


state = _State()


def active_builder() -> Builder:
    """The builder of the program being made, for a primitive that NumPy cannot evaluate."""
    assert state.builder is not None, "no program is being built"
    return state.builder


def wrap(array: np.ndarray, dtype: DType) -> Value:
    """A constant that holds `array` itself."""
    value = Value("const", (), array.shape, dtype)
    value.array = array
    builder = state.builder
    if builder is None:
        return value
    if value.holds_extents and extents.is_static(array.flat):
        value.array = array.astype(np.int64).astype(dtype.numpy)
    return builder.constant(value)


def make(
    op: str, args: Sequence[Value], shape: Sequence[Dim], dtype: DType, **fields: object
) -> Value:
    """Applies a primitive whose arguments have been checked."""
    value = Value(op, args, shape, dtype, **fields)
    builder = state.builder
    if builder is not None and not _foldable(value):
        return builder.add(value)
    if builder is None and state.recorder is not None:
        return state.recorder.evaluate(value)
    return wrap(evaluated(value, *[arg.content for arg in args]), dtype)


def evaluated(node: Value, *arrays: np.ndarray) -> np.ndarray:
    """What NumPy gives for a primitive whose arguments hold these arrays."""
    result, dtype = EVALUATORS[node.op](node, *arrays, *node.params), node.dtype
    if isinstance(result, Extent | bytes):
        result = np.array(result, object)
    elif type(result) is not np.ndarray:
        result = np.array(result, dtype.numpy)
    if result.dtype != dtype.numpy and not (
        result.dtype.hasobject and (dtype.is_integer or dtype.is_bool)
    ):
        result = result.astype(dtype.numpy)
    return result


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
