"""Writes MLIR in its generic form: types, attributes, operations and their regions."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from thinflow.compiler.extents import Dim, Shape, is_static
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import DType

_ELEMENTS = {"bool": "i1", "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
_ELEMENTS |= {"complex64": "complex<f32>", "complex128": "complex<f64>"}


class Ref(NamedTuple):
    """A value of the text."""

    name: str
    shape: Shape
    dtype: DType

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.dtype)


class Function(NamedTuple):
    """The `main` of a module that something else wrote."""

    module: str
    results: tuple[tuple[Shape, DType], ...]

    def renamed(self, prefix: str) -> str:
        """The module's functions, made private and with a prefix to their names."""
        text = (
            self.module.partition("\n")[2].rpartition("}")[0].replace("func public", "func private")
        )
        own = set(re.findall(r"func private @([\w.]+)", text))
        return re.sub(r"@([\w.]+)", lambda at: f"@{prefix * (at[1] in own)}{at[1]}", text)


def tensor_type(shape: Sequence[Dim], dtype: DType) -> str:
    element = _ELEMENTS.get(dtype.name) or dtype.name.replace("int", "i")
    sizes = "".join(f"{size}x" if is_static([size]) else "?x" for size in shape)
    return f"tensor<{sizes}{element}>"


def listed(numbers: Iterable[object]) -> str:
    return f"[{', '.join(map(str, numbers))}]"


def array(numbers: Iterable[object]) -> str:
    text = ", ".join(map(str, numbers))
    return f"array<i64: {text}>" if text else "array<i64>"


def pairs(padding: Sequence[Sequence[Dim]]) -> str:
    return f"dense<{listed(map(listed, padding))}> : tensor<{len(padding)}x2xi64>"


class Writer:
    """Collects the lines of one function."""

    terminator = "return"

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.functions: list[str] = []
        """Those that the lines call."""
        self._prefixes: dict[Function, str] = {}
        self._calls: dict[tuple[Function, tuple[Value, ...]], list[Ref]] = {}
        self._numbers = itertools.count()

    def fresh(self, shape: Sequence[Dim], dtype: DType) -> Ref:
        return Ref(f"%{next(self._numbers)}", tuple(shape), dtype)

    def many(
        self,
        name: str,
        operands: Sequence[Ref],
        like: Sequence[Ref | Value],
        regions: Sequence[str] = (),
        **attributes: str,
    ) -> list[Ref]:
        """An operation with one result for each of `like`, which give the shapes and dtypes."""
        results = [self.fresh(each.shape, each.dtype) for each in like]
        line = f"{', '.join(ref.name for ref in results)} = " if results else ""
        line += f'"{name if "." in name else f"stablehlo.{name}"}"'
        line += f"({', '.join(ref.name for ref in operands)})"
        if regions:
            line += f" ({', '.join(regions)})"
        if attributes:
            line += f" {{{', '.join(f'{key} = {value}' for key, value in attributes.items())}}}"
        types = (", ".join(ref.type for ref in refs) for refs in (operands, results))
        self.lines.append(line + " : ({}) -> ({})".format(*types))
        return results

    def op(
        self,
        name: str,
        operands: Sequence[Ref],
        shape: Sequence[Dim] | None = None,
        dtype: DType | None = None,
        regions: Sequence[str] = (),
        **attributes: str,
    ) -> Ref:
        """An operation with one result, by default of the type of its last operand."""
        shape = operands[-1].shape if shape is None else tuple(shape)
        like = Ref("", shape, dtype or operands[-1].dtype)
        return self.many(name, operands, [like], regions, **attributes)[0]

    def call(
        self, function: Function, args: tuple[Value, ...], operands: Sequence[Ref]
    ) -> list[Ref]:
        """The results of a call, which is written once for all of them."""
        if function not in self._prefixes:
            self._prefixes[function] = f"f{len(self.functions)}_"
            self.functions.append(function.renamed(self._prefixes[function]))
        if (function, args) not in self._calls:
            like, name = [Ref("", *each) for each in function.results], self._prefixes[function]
            self._calls[function, args] = self.many(
                "func.call", operands, like, callee=f"@{name}main"
            )
        return self._calls[function, args]

    @contextlib.contextmanager
    def _apart(self) -> Iterator[list[str]]:
        outer, self.lines = self.lines, []
        try:
            yield self.lines
        finally:
            self.lines = outer

    def region(self, like: Sequence[Ref | Value], body: Callable[..., Sequence[Ref]]) -> str:
        """A block that returns what `body` makes of its arguments."""
        arguments = [self.fresh(each.shape, each.dtype) for each in like]
        with self._apart() as lines:
            if arguments:
                lines.append(f"^bb0({', '.join(f'{a.name}: {a.type}' for a in arguments)}):")
            self.many(self.terminator, body(*arguments), [])
        return "\n".join(["{", *lines, "}"])

    def constant(self, content: np.ndarray, dtype: DType) -> Ref:
        if not content.size:
            literal = ""
        elif dtype.is_bool:
            literal = str(content.tolist()).lower()
        else:
            whole, first = content.tobytes(), content.flat[0].tobytes()
            literal = f'"0x{(first if whole == first * content.size else whole).hex()}"'
        value = f"dense<{literal}> : {tensor_type(content.shape, dtype)}"
        return self.op("constant", [], content.shape, dtype, value=value)

    def full(self, shape: Sequence[Dim], number: float, dtype: DType) -> Ref:
        scalar = self.constant(np.array(number, dtype.numpy), dtype)
        if not shape:
            return scalar
        return self.op("broadcast_in_dim", [scalar], shape, broadcast_dimensions=array([]))

    def reshape(self, x: Ref, shape: Sequence[Dim]) -> Ref:
        return x if x.shape == tuple(shape) else self.op("reshape", [x], shape)

    def convert(self, x: Ref, dtype: DType) -> Ref:
        return x if x.dtype is dtype else self.op("convert", [x], dtype=dtype)

    def compare(self, direction: str, x: Ref, y: Ref) -> Ref:
        how = f"#stablehlo<comparison_direction {direction}>"
        return self.op("compare", [x, y], dtype=dtypes.bool, comparison_direction=how)
