"""`tf.print`, and tensors formatted into text."""

from __future__ import annotations

import logging
import pprint
import sys
from typing import Any

from thinflow.composite.sparse import SparseTensor
from thinflow.core import dtypes, nest
from thinflow.core.composite_tensor import CompositeTensor
from thinflow.core.convert import convert_to_tensor
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor, TensorMarker
from thinflow.core.types import TensorLike
from thinflow.ops.io.printing import element_text

__all__ = ["print", "timestamp"]

# A character for private use, which pprint leaves alone and no message is likely to hold.
_SLOT = "\ue000tensor\ue000"


def string_format(
    template: str,
    inputs: Any,
    placeholder: str = "{}",
    summarize: int = 3,
    name: str | None = None,
) -> Any:
    """`template` with a tensor, shortened to `summarize` items at each end, in each placeholder."""
    inputs = [inputs] if isinstance(inputs, TensorMarker | CompositeTensor) else list(inputs)
    pieces = template.split(placeholder)
    if len(pieces) - 1 != len(inputs):
        raise ValueError(
            f"The template expects {len(pieces) - 1} tensors, but the inputs has {len(inputs)}."
        )
    if not any(hasattr(value, "nested_row_splits") for value in inputs):
        return raw.StringFormat(
            inputs, template=template, placeholder=placeholder, summarize=summarize, name=name
        )
    parts = [pieces[0]]
    for value, piece in zip(inputs, pieces[1:], strict=True):
        ragged = hasattr(value, "nested_row_splits")
        text = (
            _ragged_text(value, summarize)
            if ragged
            else string_format("{}", [value], "{}", summarize)
        )
        parts += [text, piece]
    return raw.StringJoin(parts, name=name)


def _ragged_text(value: Any, summarize: int) -> Any:
    from thinflow.autodiff.callbacks import py_function

    def text(rows: Any) -> str:
        if isinstance(rows, list):
            if 0 <= 2 * summarize < len(rows):
                rows = [*rows[:summarize], ..., *rows[len(rows) - summarize :]]
            return f"[{', '.join('...' if row is ... else text(row) for row in rows)}]"
        if value.dtype is dtypes.string:
            return f"'{element_text(rows, value.dtype)[1:-1]}'"
        return element_text(rows, value.dtype)

    result = py_function(lambda ragged: text(ragged.to_list()), [value], dtypes.string)
    result.set_shape(())
    return result


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _stream_name(stream: object) -> str:
    if isinstance(stream, str) and stream.startswith("file://"):
        return stream
    if stream in (sys.stdout, sys.__stdout__):
        return "stdout"
    if stream in (sys.stderr, sys.__stderr__):
        return "stderr"
    level = getattr(stream, "__name__", "").replace("warning", "warn").replace("warn", "warning")
    if level in ("info", "warning", "error") or isinstance(stream, logging.Logger):
        return f"log({level or 'info'})"
    raise ValueError(
        f"Unsupported output stream {stream!r}. It takes sys.stdout, sys.stderr, a logging "
        "function, or a path that starts with 'file://'."
    )


def print(*inputs: Any, **kwargs: Any) -> Operation | None:
    """Prints tensors and Python values when the op runs, so on every call of a `tf.function`.

    It takes `output_stream` (standard error unless given), `summarize`, `sep`, `end` and `name`.
    """
    stream = _stream_name(kwargs.pop("output_stream", sys.stderr))
    summarize, name = kwargs.pop("summarize", 3), kwargs.pop("name", None)
    sep, end = kwargs.pop("sep", " "), kwargs.pop("end", "\n")
    if kwargs:
        raise ValueError(f"Unrecognized keyword arguments for tf.print: {kwargs}")
    only = inputs[0] if len(inputs) == 1 else None
    if isinstance(only, Tensor) and only.dtype is dtypes.string and only.shape.rank == 0:
        return raw.PrintV2(only, output_stream=stream, end=end, name=name)
    tensors: list[Any] = []

    def slot(leaf: TensorLike | None) -> Any:
        if isinstance(leaf, SparseTensor):
            parts = map(slot, (leaf.indices, leaf.values, leaf.dense_shape))
            return _Verbatim("'SparseTensor(indices={}, values={}, shape={})'".format(*parts))
        ragged = hasattr(leaf, "nested_row_splits")
        if not (ragged or isinstance(leaf, TensorMarker)):
            return leaf
        tensors.append(leaf if ragged else convert_to_tensor(leaf))
        return _Verbatim(f"{_SLOT}{len(tensors) - 1}{_SLOT}")

    texts = [
        value if isinstance(value, str) else _pretty(nest.map_structure(slot, value))
        for value in inputs
    ]
    # The numbers keep each tensor in its place, in whatever order a mapping is shown.
    pieces = sep.join(texts).split(_SLOT)
    ordered = [tensors[int(number)] for number in pieces[1::2]]
    text = string_format(
        _SLOT.join(pieces[::2]), ordered, _SLOT, -1 if summarize is None else summarize
    )
    return raw.PrintV2(text, output_stream=stream, end=end, name=name)


def _pretty(value: object) -> str:
    # A slot is longer than most of what fills it, so it must not decide where lines break.
    flat = pprint.pformat(value, width=sys.maxsize)
    return flat if len(flat.replace(_SLOT, "")) <= 80 else pprint.pformat(value)


def timestamp(name: str | None = None) -> Any:
    """The seconds since the epoch when the op runs, as a float64 scalar."""
    return raw.Timestamp(name=name)
