"""Ops that show tensors as text, and ops that check them."""

from __future__ import annotations

import logging
import sys
import time
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.extents import Extent
from thinflow.compiler.ir import Value
from thinflow.core import dtypes
from thinflow.core.dtypes import FLOATS, DType
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import SCALAR
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ArrayLike, Gradients, InferredShape

_ESCAPES = {ord(a): "\\" + b for a, b in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)}
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | _ESCAPES
_LOG_LEVELS = {"log(info)": "INFO", "log(warning)": "WARNING", "log(error)": "ERROR"}


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def element_text(item: Any, dtype: DType) -> str:
    """One element. A float gets the shorter of two precisions that reads back as itself."""
    if dtype is dtypes.string:
        return f'"{_decoded(item).translate(_ESCAPES)}"'
    if not dtype.is_numpy_compatible:
        return f"<{type(item).__name__}>"
    if dtype.is_complex:
        parts = (element_text(part, dtype.real_dtype) for part in (item.real, item.imag))
        return f"({','.join(parts)})"
    if not dtype.is_floating:
        return str(item if isinstance(item, Extent) else int(item))  # A call fills an extent in.
    kind, short, full = (np.float64, 15, 17) if dtype is dtypes.float64 else (np.float32, 6, 9)
    text = f"{float(item):.{short}g}"
    return text if kind(text) == kind(item) else f"{float(item):.{full}g}"


def tensor_text(array: np.ndarray, dtype: DType, summarize: int) -> str:
    """Nested brackets with `summarize` elements from each end of each axis, or all if negative."""
    ends = array.size if summarize < 0 else min(summarize, array.size)

    def text(part: Any, depth: int) -> str:
        if depth == array.ndim:
            return element_text(part, dtype)
        below = array.ndim - depth - 1
        gap = "\n" * below + " " * (depth + 1) if below else " "
        count = len(part)
        shown = (
            range(count) if count <= 2 * ends else [*range(ends), -1, *range(count - ends, count)]
        )
        items = ["..." if index < 0 else text(part[index], depth + 1) for index in shown]
        return f"[{gap * (not ends and count > 0)}{gap.join(items)}]"

    return text(array if array.ndim else array[()], 0)


def first_elements(array: np.ndarray, dtype: DType, summarize: int) -> str:
    """The start of a tensor on one line, for a message."""
    shown = array.flat[: array.size if summarize < 0 else summarize]
    items = [_decoded(i) if dtype is dtypes.string else element_text(i, dtype) for i in shown]
    return " ".join(items) + "..." * (len(items) < array.size)


@op(
    "StringFormat",
    "inputs: T",
    "output: string",
    "T: list(type), template: string = '%s', placeholder: string = '%s', summarize: int = 3",
)
class StringFormat:
    differentiable = False

    def shape(inputs: list[Tensor], *, template: str, placeholder: str) -> InferredShape:
        if template.count(placeholder) != len(inputs):
            raise ValueError(
                f"The template {template!r} has {template.count(placeholder)} placeholder(s) for "
                f"{len(inputs)} tensor(s)"
            )
        return SCALAR

    def kernel(
        inputs: list[Array],
        *,
        T: tuple[DType, ...],
        template: str,
        placeholder: str,
        summarize: int,
    ) -> ArrayLike:
        texts = [tensor_text(*pair, summarize) for pair in zip(inputs, T, strict=True)]
        pieces = zip(template.split(placeholder), [*texts, ""], strict=True)
        return "".join(a + b for a, b in pieces).encode(errors="surrogateescape")


def write_text(text: bytes, output_stream: str) -> None:
    """Writes to "stdout", "stderr", a level of the log, or the end of a "file://" path."""
    if output_stream in ("stdout", "stderr"):
        stream = getattr(sys, output_stream)
        stream.write(text.decode(errors="backslashreplace"))
        stream.flush()
    elif output_stream in _LOG_LEVELS:
        level = getattr(logging, _LOG_LEVELS[output_stream])
        logging.getLogger("tensorflow").log(level, text.decode(errors="replace").rstrip("\n"))
    elif output_stream.startswith("file://"):
        from thinflow.formats import filesystem

        with filesystem.open_for_writing(output_stream.removeprefix("file://"), True) as file:
            file.write(text)
    else:
        raise ValueError(
            f"Unknown output stream {output_stream!r}. It takes 'stdout', 'stderr', "
            f"{', '.join(map(repr, _LOG_LEVELS))} or a path that starts with 'file://'"
        )


@op("PrintV2", "input: string", "", "output_stream: string = 'stderr', end: string = '\\n'")
class PrintV2:
    effects = True

    def shape(input: Tensor) -> None:
        input.shape.with_rank(0)

    def kernel(input: Array, *, output_stream: str, end: str) -> None:
        write_text(input[()] + end.encode(errors="surrogateescape"), output_stream)


@op(
    "Print",
    "input: T, data: U",
    "output: T",
    "U: list(type), message: string = '', first_n: int = -1, summarize: int = 3",
)
class Print:
    def shape(input: Tensor, data: list[Tensor]) -> InferredShape:
        return input

    def state() -> Any:
        return [0]

    def kernel(
        input: Array,
        data: list[Array],
        count: Array,
        *,
        U: tuple[DType, ...],
        message: str,
        first_n: int,
        summarize: int,
    ) -> Array:
        if count[()][0] != first_n:
            count[()][0] += 1
            texts = [f"[{first_elements(*pair, summarize)}]" for pair in zip(data, U, strict=True)]
            write_text(f"{message}{''.join(texts)}\n".encode(errors="surrogateescape"), "stderr")
        return input

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream, None


def assertion_message(texts: list[str]) -> str:
    return "assertion failed: " + " ".join(f"[{text}]" for text in texts)


@op("Assert", "condition: bool, data: T", "", "T: list(type), summarize: int = 3")
class Assert:
    effects = True

    def shape(condition: Tensor, data: list[Tensor]) -> None:
        if condition.shape.is_fully_defined() and condition.shape.num_elements() != 1:
            raise ValueError(f"The condition should be a scalar, but has shape {condition.shape}")

    def kernel(
        condition: Array, data: list[Array], *, T: tuple[DType, ...], summarize: int
    ) -> None:
        if not condition:
            texts = [first_elements(*pair, summarize) for pair in zip(data, T, strict=True)]
            raise InvalidArgumentError.of(assertion_message(texts))

    def lower(condition: Value, data: list[Value], *, summarize: int) -> None:
        # Native code reports one number, so the other computed data are only described.
        texts, reported = [], None
        for value in data:
            if value.array is not None:
                texts.append(
                    first_elements(value.array, value.dtype, summarize).replace("{}", "{ }")
                )
            elif reported is None and not value.ndim and value.dtype in dtypes.REALS:
                texts.append("{}")
                reported = value
            else:
                texts.append(f"a computed {value.dtype.name} tensor")
        prim.check(prim.reshape(condition, ()), assertion_message(texts), reported)


class _ChecksNumerics:
    effects = True
    elementwise = True

    def shape(tensor: Tensor) -> InferredShape:
        return tensor.shape

    def kernel(tensor: Array, *, message: str) -> Array:
        tests = (("Inf", np.isinf), ("NaN", np.isnan))
        found = " and ".join(name for name, test in tests if test(tensor).any())
        if found:
            raise InvalidArgumentError.of(f"{message} : Tensor had {found} values")
        return tensor

    def lower(tensor: Value, *, message: str) -> Value:
        prim.check(prim.eq(tensor, tensor), f"{message} : Tensor had NaN values")
        prim.check(prim.abs(tensor) < np.inf, f"{message} : Tensor had Inf values")
        return tensor

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        message = (
            f"Not a number (NaN) or infinity (Inf) values detected in gradient. {node.message}"
        )
        return raw.CheckNumerics(upstream, message=message)


@op("CheckNumerics", "tensor: T", "output: T", "message: string", T=FLOATS)
class CheckNumerics(_ChecksNumerics):
    pass


@op("CheckNumericsV2", "tensor: T", "output: T", "message: string", T=FLOATS)
class CheckNumericsV2(_ChecksNumerics):
    pass


@op("Timestamp", outputs="ts: float64")
class Timestamp:
    stateful = True
    differentiable = False

    def shape() -> InferredShape:
        return SCALAR

    def kernel() -> ArrayLike:
        return time.time()
