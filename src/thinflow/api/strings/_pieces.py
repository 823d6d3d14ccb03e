"""Functions between strings and ragged rows of their words, bytes or characters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thinflow.composite.ragged.partitions import RowPartition, up_to
from thinflow.composite.ragged.selection import expand_dims
from thinflow.composite.ragged.tensor import (
    RaggedTensor,
    convert,
    deepened,
    flat_of,
    is_ragged,
    nested,
    partitions_of,
    splits_dtype,
)
from thinflow.core import dtypes
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import array as arrays


def _in_pieces(input: Any, cut: Callable[[Any], Any]) -> list[Any]:
    """Adds an axis of pieces. `cut(vector)` gives their rows and one or more vectors of values."""
    input = convert(input, dtypes.string)
    rank = input.shape.rank
    if rank is None:
        raise ValueError("The rank of the strings has to be known. Set it with tf.ensure_shape.")
    if rank == 0:
        return cut(input[None])[1:]
    input = deepened(input, rank - 1, splits_dtype(input))
    rows, *results = cut(flat_of(input))
    return [nested(values, [*partitions_of(input), rows]) for values in results]


def _rows_of_sparse(indices: Tensor, values: Tensor, strings: Tensor) -> list[Any]:
    count = arrays.shape(strings, dtypes.int64)[0]
    return [RowPartition.from_value_rowids(indices[:, 0], count, False), values]


def split(
    input: object, sep: str | None = None, maxsplit: int = -1, name: str | None = None
) -> Any:
    """The parts of each string between `sep`, or between runs of white space."""

    def cut(strings: TensorLike) -> list[RowPartition | Tensor]:
        parts = raw.StringSplitV2(strings, "" if sep is None else sep, maxsplit=maxsplit, name=name)
        return _rows_of_sparse(*parts[:2], strings)  # type: ignore[call-arg]

    return _in_pieces(input, cut)[0]


def bytes_split(input: TensorLike, name: str | None = None) -> Tensor:
    """The single bytes of each string."""

    def cut(strings: TensorLike) -> list[RowPartition | Tensor]:
        parts = raw.StringSplit(strings, "", skip_empty=False, name=name)
        return _rows_of_sparse(*parts[:2], strings)  # type: ignore[call-arg]

    return _in_pieces(input, cut)[0]


def _decode(
    op: Any, input: object, encoding: str, errors: str, *replacing: bool | int
) -> list[Any]:
    def cut(strings: TensorLike) -> list[RowPartition | Tensor]:
        splits, *results = op(
            strings,
            input_encoding=encoding,
            errors=errors,
            replacement_char=replacing[0],
            replace_control_characters=replacing[1],
        )
        return [RowPartition(splits), *results]

    return _in_pieces(input, cut)


def unicode_decode(
    input: RaggedTensor | Sequence[Sequence[str] | bytes | str] | str,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 65533,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Tensor:
    """The code points of each string."""
    replacing = replacement_char, replace_control_characters
    return _decode(raw.UnicodeDecode, input, input_encoding, errors, *replacing)[0]


def unicode_decode_with_offsets(
    input: TensorLike,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 65533,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> tuple[RaggedTensor | Tensor, RaggedTensor | Tensor]:
    """The code points of each string, and the byte at which each starts."""
    replacing = replacement_char, replace_control_characters
    return tuple(_decode(raw.UnicodeDecodeWithOffsets, input, input_encoding, errors, *replacing))


def _encode(points: Any, splits: Any, encoding: str, errors: str, replacement: int) -> Tensor:
    settings = {"output_encoding": encoding, "errors": errors, "replacement_char": replacement}
    return raw.UnicodeEncode(points, splits, **settings)


def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 65533,
    name: str | None = None,
) -> Any:
    """A string for each innermost row of code points."""
    input = convert(input, dtypes.int32)
    rank, settings = input.shape.rank, (output_encoding, errors, replacement_char)
    if not rank:
        raise ValueError("The code points need a rank that is known, and at least 1.")
    if not is_ragged(input) and rank != 2:
        shape = arrays.shape(input)
        table = arrays.reshape(input, [raw.Prod(shape[:-1], 0), shape[-1]])
        return arrays.reshape(unicode_encode(table, *settings), shape[:-1])
    if is_ragged(input) and input.shape.rank > 2:
        return input.with_values(unicode_encode(input.values, *settings))
    input = deepened(input, 1, splits_dtype(input))
    return _encode(input.values, input.row_splits, *settings)


def _characters(points: TensorLike, *settings: Any) -> Any:
    flat = flat_of(points)
    texts = _encode(flat, up_to(arrays.size(flat) + 1), *settings)
    return nested(texts, partitions_of(points))


def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 65533,
    name: str | None = None,
) -> Tensor:
    """The characters of each string, each as a string."""
    settings = input_encoding, errors, replacement_char
    return _characters(unicode_decode(input, *settings), *settings)


def unicode_split_with_offsets(
    input: TensorLike,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 65533,
    name: str | None = None,
) -> Any:
    """The characters of each string, and the byte at which each starts."""
    settings = input_encoding, errors, replacement_char
    points, offsets = unicode_decode_with_offsets(input, *settings)
    return _characters(points, *settings), offsets


def ngrams(
    data: Any,
    ngram_width: Any,
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Joins each run of `ngram_width` strings along the last axis. Padding extends its ends."""
    pads = pad_values if isinstance(pad_values, list | tuple) else [pad_values or ""] * 2
    if len(pads) != 2 or not all(isinstance(pad, str | bytes) for pad in pads):
        raise TypeError(f"pad_values must be a string, two strings or None, not {pad_values!r}.")
    if padding_width is not None and (padding_width < 1 or pad_values is None):
        raise ValueError("padding_width must be greater than 0, and needs pad_values.")
    widths = list(ngram_width) if isinstance(ngram_width, list | tuple) else [ngram_width]
    if min(widths, default=0) < 1:
        raise ValueError(f"All ngram_widths must be greater than 0. Got {ngram_width}.")
    data = convert(data, dtypes.string)
    rank = data.shape.rank
    if not rank:
        raise ValueError("The data needs a rank that is known, and at least 1.")
    rows = deepened(
        data if rank > 1 else expand_dims(data, 0), max(rank - 1, 1), splits_dtype(data)
    )
    *outer, last = partitions_of(rows)
    values, splits = raw.StringNGrams(
        rows.flat_values,
        last.row_splits(),
        separator=separator,
        ngram_widths=widths,
        left_pad=pads[0],
        right_pad=pads[1],
        pad_width=0 if pad_values is None else padding_width or -1,
        preserve_short_sequences=preserve_short_sequences,
        name=name,
    )
    if rank == 1:
        return values
    result = nested(values, [*outer, RowPartition(splits)])
    return result if is_ragged(data) else result.to_tensor()
