"""Tensors: eager ones, which hold an immutable array, and symbolic ones, which a node produces."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from thinflow.core import dtypes, ownership
from thinflow.core.context import context
from thinflow.core.default_session import run_in_session
from thinflow.core.dtypes import DType
from thinflow.core.errors import OperatorNotAllowedInGraphError
from thinflow.core.shapes import UNKNOWN, TensorShape, as_shape
from thinflow.core.types import DTypeLike, ShapeLike
from thinflow.core.upward import upward

if TYPE_CHECKING:
    import weakref

    import numpy.typing as npt

    from thinflow.core.default_session import Feeds, Session
    from thinflow.core.graph import Operation
    from thinflow.core.variable import Variable


@dataclass(frozen=True)
class Handle:
    """What a resource or variant scalar holds: a variable's value, or a list's elements.

    A shape rule returns one in place of a shape. An optional or an iterator, which holds several
    tensors, has the others in `rest`.
    """

    shape: TensorShape
    dtype: DType
    rest: tuple[Handle, ...] = ()


class TensorMarker:
    """Marks what `tf.is_tensor` accepts. Keras derives its variables from it."""


class Operand(TensorMarker):
    """The base of tensors and variables. `thinflow.ops.functions.operators` sets its operators."""

    # Makes NumPy leave `array + tensor` to our reflected operator.
    __array_priority__ = 100

    if TYPE_CHECKING:
        _Binary = Callable[[Any, Any], Any]
        __add__: _Binary
        __radd__: _Binary
        __sub__: _Binary
        __rsub__: _Binary
        __mul__: _Binary
        __rmul__: _Binary
        __truediv__: _Binary
        __rtruediv__: _Binary
        __floordiv__: _Binary
        __rfloordiv__: _Binary
        __mod__: _Binary
        __pow__: _Binary
        __rpow__: _Binary
        __matmul__: _Binary
        __and__: _Binary
        __or__: _Binary
        __xor__: _Binary
        __lt__: _Binary
        __le__: _Binary
        __gt__: _Binary
        __ge__: _Binary
        __getitem__: _Binary
        __neg__: Callable[[Any], Any]
        __abs__: Callable[[Any], Any]
        __invert__: Callable[[Any], Any]

    def __hash__(self) -> int:
        raise TypeError(
            f"{type(self).__name__} is unhashable, since == compares its elements. "
            "Use its ref() as the key."
        )

    def ref(self) -> Reference:
        """A hashable stand-in that compares by identity."""
        return Reference(self)

    experimental_ref = ref


class Reference:
    """Wraps a tensor or a variable so that it can be a key."""

    __slots__ = ("_wrapped",)

    def __init__(self, wrapped: object) -> None:
        self._wrapped = wrapped

    def deref(self) -> Any:
        return self._wrapped

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._wrapped is other._wrapped

    def __hash__(self) -> int:
        return id(self._wrapped)

    def __repr__(self) -> str:
        return f"<Reference wrapping {self._wrapped!r}>"


class Tensor(Operand):
    """A typed n-dimensional value."""

    _USE_EQUALITY = True
    """Whether `==` compares elements. If not, it compares identities, and tensors can be keys."""
    # Keras recognises tensors by the name and module of a base class.
    __module__ = "tensorflow.python.framework.tensor"

    OVERLOADABLE_OPERATORS: ClassVar[set[str]]
    """The names of the operators' methods, for a library that borrows them."""
    dtype: DType
    _variable: weakref.ref[Variable] | None = None
    """For the handle of a variable, that variable."""

    @property
    def shape(self) -> TensorShape:
        raise NotImplementedError

    @property
    def handle_data(self) -> Handle | None:
        """For a resource or a variant, what is known of its content."""
        return None

    @property
    def known(self) -> np.ndarray | None:
        """The value as far as it is known; see `thinflow.core.static`."""
        return None

    @property
    def ndim(self) -> Any:
        return self.shape.rank

    @property
    def name(self) -> str:
        """The name in its graph. An eager tensor has none."""
        raise AttributeError("Only a tensor in a graph has a name.")

    def get_shape(self) -> TensorShape:
        """The static shape."""
        return self.shape

    def set_shape(self, shape: ShapeLike) -> None:
        """Adds to what is known of the shape."""
        if not self.shape.is_compatible_with(shape):
            raise ValueError(
                f"Tensor's shape {self.shape} is not compatible with supplied shape {shape}."
            )

    def __tf_tensor__(self, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        if dtype is not None and not self.dtype.is_compatible_with(dtype):
            raise ValueError(
                f"Tensor conversion requested dtype {dtypes.as_dtype(dtype).name} "
                f"for Tensor with dtype {self.dtype.name}: {self!r}"
            )
        return self

    def __bool__(self) -> bool:
        """Libraries borrow this for their own classes that convert to tensors."""
        raise TypeError(f"A {type(self).__name__} cannot be used as a Python `bool`.")

    __nonzero__ = __bool__

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: object) -> Tensor:
        return self


_WORTH_HANDING_OVER = 1 << 14


class EagerTensor(Tensor):
    """A tensor whose value is at hand. Nothing may write to `_value`, nor hand it to users."""

    # Its base has a `__dict__`, since libraries such as Keras set attributes of their own.
    __slots__ = ("_value", "dtype")

    _value: np.ndarray
    _copied_from: np.ndarray | None = None
    """The user's own array, if the tensor was made from it as the argument of a function."""

    def __init__(self, value: np.ndarray, dtype: DType) -> None:
        self._value = value
        self.dtype = dtype

    @property
    def shape(self) -> TensorShape:
        shape = TensorShape.__new__(TensorShape)
        shape._dims = self._value.shape
        return shape

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def handle_data(self) -> Handle | None:
        if self.dtype.is_numpy_compatible or self._value.ndim:
            return None
        return getattr(self._value[()], "handle_data", None)

    @property
    def known(self) -> np.ndarray | None:
        fixed = self.dtype.is_numpy_compatible and not ownership.is_shared(self._value)
        return np.asarray(self._value) if fixed else None

    @property
    def device(self) -> str:
        return "/job:localhost/replica:0/task:0/device:CPU:0"

    backing_device = device

    def _only_symbolic(self) -> NoReturn:
        raise AttributeError("Only a tensor in a graph has an op, a graph, a name and an index.")

    op = graph = name = value_index = property(_only_symbolic)

    def consumers(self) -> NoReturn:
        """Only a tensor in a graph has consumers."""
        raise NotImplementedError("Tensor.consumers is not supported on an eager tensor.")

    def eval(self, feed_dict: Feeds = None, session: Session | None = None) -> NoReturn:
        """Only a tensor in a graph is evaluated by a session."""
        raise NotImplementedError("eval is not supported on an eager tensor. Use numpy().")

    def _readable(self) -> np.ndarray:
        if not self.dtype.is_numpy_compatible:
            raise TypeError(f"A tensor of dtype {self.dtype.name} has no NumPy value.")
        return self._value

    def numpy(self) -> Any:
        """A copy of the value: an array, or a NumPy scalar or bytes if the rank is 0."""
        value = self._value if self.dtype.is_numpy_compatible else self._readable()
        # In `f(x).numpy()` nothing can see the tensor again, so its array is as good as a copy.
        if value.nbytes >= _WORTH_HANDING_OVER and type(self) is EagerTensor:
            del value
            if ownership.is_last_use(self):
                return self._value
            value = self._value
        return value.copy() if value.ndim else value[()]

    def _numpy(self) -> Any:
        """The value without a copy, which libraries promise not to change."""
        return self.__array__(copy=False)[()]

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is not False:
            return np.array(self._readable(), dtype)
        view = np.asarray(self._readable(), dtype, copy=False).view()
        view.flags.writeable = False
        return view

    def __dlpack__(self, **options: object) -> object:
        return upward.placement.export_tensor(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return upward.placement.dlpack_device(self)

    def _scalar(self) -> Any:
        if self._value.size != 1:
            raise TypeError(f"Only a tensor of one element is a Python scalar; got {self.shape}.")
        return self._readable().reshape(())[()]

    def __bool__(self) -> bool:
        return bool(self._value)

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        return self._value.__index__()

    def __len__(self) -> int:
        if not self._value.ndim:
            raise TypeError("Scalar tensor has no `len()`")
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        if not self._value.ndim:
            raise TypeError("Cannot iterate over a scalar tensor.")
        return (self[index] for index in range(len(self._value)))

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self._readable(), self.dtype)

    def __format__(self, spec: str) -> str:
        return format(self.numpy() if self.dtype.is_numpy_compatible else str(self), spec)

    def _text(self, show: Callable[[Any], str]) -> str:
        if not self.dtype.is_numpy_compatible:
            return f"<{type(self._value.flat[0]).__name__}>" if self._value.size else "[]"
        text = show(self._value) if self._value.ndim else str(self._value[()])
        return f"\n{text}" if "\n" in text else text

    def __str__(self) -> str:
        return f"tf.Tensor({self._text(str)}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        label = "numpy" if self.dtype.is_numpy_compatible else "value"
        head = f"shape={self.shape}, dtype={self.dtype.name}"
        return f"<tf.Tensor: {head}, {label}={self._text(repr)}>"


class SymbolicTensor(Tensor):
    """One output of a node in a graph."""

    def __init__(self, op: Operation, value_index: int, dtype: DType) -> None:
        self.op = op
        self.value_index = value_index
        self.dtype = dtype
        self._shape = UNKNOWN
        self._handle_data: Handle | None = None
        self._known: np.ndarray | None = None

    def _inferred(self) -> SymbolicTensor:
        if not self.op.inferred:
            self.op.graph.infer_pending()
        return self

    @property
    def shape(self) -> TensorShape:
        return self._inferred()._shape

    @property
    def handle_data(self) -> Handle | None:
        return self._inferred()._handle_data

    @handle_data.setter
    def handle_data(self, handle: Handle | None) -> None:
        self._handle_data = handle

    @property
    def known(self) -> np.ndarray | None:
        return self._inferred()._known

    @property
    def graph(self) -> Any:
        return self.op.graph

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    @property
    def device(self) -> str:
        return self.op.device

    def set_shape(self, shape: ShapeLike) -> None:
        """Adds to what is known of the shape. Nothing checks it when the graph runs."""
        self._shape = self._shape.merge_with(as_shape(shape))

    def consumers(self) -> list[Any]:
        """The nodes that take this tensor."""
        return [node for node in self.graph.nodes if any(t is self for t in node.inputs)]

    def eval(self, feed_dict: Feeds = None, session: Session | None = None) -> Any:
        """Its value in a session, by default in the default one."""
        return run_in_session(self, feed_dict, session)

    def _refuse(self, action: str) -> NoReturn:
        advice = (
            "It has no value while a function is traced. Use tf.cond or tf.while_loop, or keep "
            "AutoGraph on and the function's source available."
            if context.graph is not None
            else "It was made while tracing a function; return it from that function instead."
        )
        raise OperatorNotAllowedInGraphError(
            f"{action} a symbolic `tf.Tensor` is not allowed: {self.name}. {advice}"
        )

    def __bool__(self) -> bool:
        return self._refuse("Using as a Python `bool`")

    def __int__(self) -> int:
        # Programs call `int` where `tf.get_static_value` gives a value, and ours does more often.
        known = self.known
        if known is None or known.dtype == object:
            self._refuse("Using as a Python `int`")
        return int(known)

    def __iter__(self) -> Iterator[Any]:
        if self.shape.rank == 0:
            raise TypeError("Cannot iterate over a scalar tensor.")
        if self.shape[0] is None:
            self._refuse("Iterating over")
        return (self[index] for index in range(self.shape[0]))

    def __len__(self) -> int:
        raise TypeError(
            f"len is not well defined for a symbolic Tensor ({self.name}). Use its shape instead."
        )

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        raise NotImplementedError(
            f"Cannot convert a symbolic tf.Tensor ({self.name}) to a numpy array. It has no value "
            "while a function is traced, so use TensorFlow's functions on it rather than NumPy's."
        )

    def __str__(self) -> str:
        shape = f", shape={self.shape}" if self.shape else ""
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype.name})'

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}' shape={self.shape} dtype={self.dtype.name}>"


def variable_of(handle: Tensor) -> Variable | None:
    """The variable whose handle this is, if it is one and the variable still exists."""
    return None if handle._variable is None else handle._variable()


def box(content: object) -> np.ndarray:
    """The scalar array of a string, a resource or a variant. `array[()]` takes it out again."""
    array = np.empty((), object)
    array[()] = content
    return array
