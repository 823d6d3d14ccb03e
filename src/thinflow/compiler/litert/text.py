"""Writes the operators of one function, and works out at run time the sizes that are left open."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from thinflow.compiler.extents import Dim, Extent, is_static, same_shape, source
from thinflow.compiler.ir import Origin, Value
from thinflow.compiler.stablehlo.text import Ref, Writer
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

Option = bool | int | float | str
_FUSES_ACTIVATION = frozenset(
    {"add", "sub", "mul", "div", "concatenation", "fully_connected", "transpose_conv"}
    | {"conv_2d", "depthwise_conv_2d", "conv_3d", "max_pool_2d", "average_pool_2d"}
)
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floor_div"}


def _attribute(option: Option) -> str:
    if isinstance(option, bool):
        return str(option).lower()
    if isinstance(option, str):
        return f'"{option}"'
    return f"{option} : i32" if isinstance(option, int) else f"{option:.9e} : f32"


class LiteWriter(Writer):
    """An operator's location is its node's name and place in `origins`, for tracing complaints."""

    terminator = "tfl.yield"

    def __init__(self, origins: list[Origin]) -> None:
        super().__init__()
        self.origins = origins
        self.head: list[str] = []
        """The lines that come first, which every region can see: constants and sizes."""
        self._refs: dict[str, Ref] = {}
        self._constants: dict[str, str] = {}
        """The line that defines each."""
        self._symbols: dict[str, tuple[Ref, int]] = {}
        self._sizes: dict[str, Ref] = {}

    def fresh(self, shape: Sequence[Dim], dtype: DType) -> Ref:
        ref = super().fresh(shape, dtype)
        return self._refs.setdefault(ref.name, ref)

    def many(
        self,
        name: str,
        operands: Sequence[Ref],
        like: Sequence[Ref | Value],
        regions: Sequence[str] = (),
        **attributes: str,
    ) -> list[Ref]:
        name = "arith.constant" if name == "constant" else name
        results = super().many(name, operands, like, regions, **attributes)
        label = re.sub(r"[^\w./-]", "_", getattr(self.origins[-1], "name", "model"), flags=re.ASCII)
        self.lines[-1] += f' loc("{label}#{len(self.origins) - 1}")'
        return results

    def builtin(
        self,
        name: str,
        operands: Sequence[Ref],
        shape: Sequence[Dim] | None = None,
        dtype: DType | None = None,
        /,
        **options: Option,
    ) -> Ref:
        """An operator with one result, by default of the type of its first operand."""
        if name in _FUSES_ACTIVATION:
            options["fused_activation_function"] = "NONE"
        shape, dtype = operands[0].shape if shape is None else shape, dtype or operands[0].dtype
        attributes = {key: _attribute(option) for key, option in options.items()}
        return self.many(f"tfl.{name}", operands, [Ref("", tuple(shape), dtype)], (), **attributes)[
            0
        ]

    @contextlib.contextmanager
    def _at_the_head(self) -> Iterator[None]:
        outer, self.lines = self.lines, self.head
        try:
            yield
        finally:
            self.lines = outer

    def constant(self, content: np.ndarray, dtype: DType) -> Ref:
        with self._at_the_head():
            ref = super().constant(content, dtype)
        self._constants[ref.name] = self.head[-1]
        return ref

    def function(
        self, name: str, parameters: Sequence[Ref], lines: Sequence[str], results: Sequence[Ref]
    ) -> None:
        with self._apart() as end:
            self.many("func.return", results, [])
        arguments = ", ".join(f"{ref.name}: {ref.type}" for ref in parameters)
        first = f"func.func {name}({arguments}) -> ({', '.join(ref.type for ref in results)}) {{"
        self.functions.append("\n".join([first, *lines, *end, "}"]))

    def loop(self, first: Sequence[Ref], step: Callable[..., Sequence[Ref]]) -> list[Ref]:
        """Repeats `step` while the first value is true.

        The file needs the body as a function, so what it uses from outside is carried too.
        """
        self.origins.append(self.origins[-1])
        name = f"@loop_{len(self.origins)}"
        carried = [self.fresh(ref.shape, ref.dtype) for ref in first]
        with self._apart() as lines:
            following = step(*carried)
        text = "\n".join([*lines, *(ref.name for ref in following)])
        defined = re.findall(r"%\d+", " ".join(re.findall(r"^(?:%.*? = |\^bb0.*)", text, re.M)))
        inside = {*defined, *(ref.name for ref in carried)}
        outside = [each for each in dict.fromkeys(re.findall(r"%\d+", text)) if each not in inside]
        constants = [self._constants[each] for each in outside if each in self._constants]
        captured = [self._refs[each] for each in outside if each not in self._constants]
        carried += captured
        self.function(f"private {name}_test", carried, [], carried[:1])
        self.function(f"private {name}", carried, constants + lines, [*following, *captured])

        def call(callee: str, like: Sequence[Ref]) -> str:
            how = {"callee": callee, "no_inline": "unit"}
            return self.region(carried, lambda *x: self.many("func.call", x, like, (), **how))

        regions = [call(f"{name}_test", carried[:1]), call(name, carried)]
        results = self.many("tfl.while", [*first, *captured], carried, regions, is_stateless="true")
        return results[: len(first)]

    def parameter(self, shape: Sequence[Dim], dtype: DType) -> Ref:
        """An input of the function. Each size that it leaves open has to be a symbol."""
        ref = self.fresh(shape, dtype)
        for axis, size in enumerate(shape):
            if isinstance(size, Extent):
                self._symbols[source(size)] = ref, axis
        return ref

    def sizes(self, content: Sequence[Dim] | np.ndarray) -> Ref:
        """An int32 tensor of numbers that may be extents."""
        array = np.array(content, object)
        if is_static(array.flat):
            return self.constant(array.astype(np.int32), dtypes.int32)
        with self._at_the_head():
            items = [self._size(ast.parse(source(size), mode="eval").body) for size in array.flat]
            if not array.ndim:
                return items[0]
            return self.reshape(self.pack(items), array.shape)

    def _size(self, node: ast.expr) -> Ref:
        key = ast.unparse(node)
        if key in self._sizes:
            return self._sizes[key]
        if isinstance(node, ast.Name):
            tensor, axis = self._symbols[node.id]
            shape = self.builtin("shape", [tensor], [len(tensor.shape)], dtypes.int32)
            size = self.reshape(
                self.builtin("slice", [shape, self.sizes([axis]), self.sizes([1])], [1]), ()
            )
        elif isinstance(node, ast.BinOp):
            operands = [self._size(node.left), self._size(node.right)]
            size = self.builtin(_ARITHMETIC[type(node.op)], operands)
        elif isinstance(node, ast.Call):
            size = self.builtin("maximum", list(map(self._size, node.args)))
        else:
            size = self.constant(np.array(ast.literal_eval(node), np.int32), dtypes.int32)
        return self._sizes.setdefault(key, size)

    def pack(self, scalars: Sequence[Ref]) -> Ref:
        return self.builtin("pack", scalars, [len(scalars)], axis=0, values_count=len(scalars))

    def reshape(self, x: Ref, shape: Sequence[Dim]) -> Ref:
        if same_shape(x.shape, shape):
            return x
        unknown = sum(isinstance(size, Extent) for size in shape)
        target = [-1 if unknown == 1 and isinstance(size, Extent) else size for size in shape]
        return self.builtin("reshape", [x, self.sizes(target)], shape)

    def convert(self, x: Ref, dtype: DType) -> Ref:
        return x if x.dtype is dtype else self.builtin("cast", [x], x.shape, dtype)

    def full(self, shape: Sequence[Dim], number: float, dtype: DType) -> Ref:
        scalar = self.constant(np.array(number, dtype.numpy), dtype)
        return self.builtin("fill", [self.sizes(shape), scalar], shape, dtype) if shape else scalar
