"""Ops that measure, change, join, split and cut strings.

Each works on a few strings in Python, and on many with a loop of `thinflow.columns`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow.columns import StringArray, Strings, characters, is_bulk, is_bulk_text, pieces
from thinflow.columns.strings import patched
from thinflow.core import static
from thinflow.core.dtypes import INDICES
from thinflow.core.registry import Op, define_op, op
from thinflow.core.shapes import (
    SCALAR,
    UNKNOWN,
    TensorShape,
    broadcast_shapes,
    normalize_axis,
    unknown_shape,
)
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.ops.common import axes as free
from thinflow.ops.common import rows
from thinflow.ops.common.rows import each

if TYPE_CHECKING:
    from thinflow.compiler.extents import Dim

_UNIT = "unit: {'BYTE', 'UTF8_CHAR'} = 'BYTE'"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def per_string(
    name: str,
    attrs: str = "",
    inputs: str = "input: string",
    outputs: str = "output: string",
    **allowed: object,
) -> Callable[[Callable[..., Any]], Any]:
    """Defines, from its kernel, an op that gives one result for each element of its first input.

    The kernel may be given a column.
    """

    def shape(first: Tensor, *settings: Tensor) -> InferredShape:
        for setting in settings:
            setting.shape.assert_has_rank(0)
        return first.shape

    def define(kernel: Callable[..., Any]) -> Op:
        members = {"shape": shape, "kernel": kernel, "differentiable": False}
        alone = inputs.count(":") == 1
        members |= {"free_axes": free.leading(0), "takes_columns": True}
        members["kernel_checks_shapes"] = alone
        return define_op(name, inputs, outputs, attrs, allowed, elementwise=alone, **members)

    return define


@per_string("StringLength", _UNIT, outputs="output: int32")
def _length(input: Array, *, unit: str) -> Array:
    if is_bulk(input):
        if unit == "BYTE":
            return Strings.of(input).sizes().astype(np.int32)
        return characters.character_counts(input)
    if unit == "BYTE":
        return each(len, input, np.int32)
    return each(lambda text: len(text.translate(None, _CONTINUATION_BYTES)), input, np.int32)


@per_string("StringStrip")
def _strip(input: StringArray) -> StringArray:
    return pieces.strip(input) if is_bulk(input) else each(bytes.strip, input)


def _change_case(input: StringArray, method: str, encoding: str) -> StringArray:
    if encoding not in ("", "utf-8"):
        raise ValueError(f"The encoding must be '' (ASCII) or 'utf-8', not {encoding!r}")

    def of_unicode(text: bytes) -> bytes:
        return getattr(str, method)(text.decode(errors="replace")).encode()

    if not is_bulk(input):
        return each(of_unicode if encoding else getattr(bytes, method), input)
    result = characters.changed_case(input, method == "upper")
    if encoding and len(others := characters.beyond_ascii(input)):
        return patched(result, others, each(of_unicode, input.ravel()[others]))
    return result


@per_string("StringLower", "encoding: string = ''")
def _lower(input: Array, *, encoding: str) -> StringArray:
    return _change_case(input, "lower", encoding)


@per_string("StringUpper", "encoding: string = ''")
def _upper(input: Array, *, encoding: str) -> StringArray:
    return _change_case(input, "upper", encoding)


def attribute_bytes(text: str) -> bytes:
    """The bytes that a string attribute was made from."""
    return text.encode("utf-8", "surrogateescape")


@op("StringJoin", "inputs: N*string", "output: string", "separator: string = ''")
class StringJoin:
    takes_columns = True
    differentiable = False
    free_axes = free.leading()

    def shape(inputs: list[Tensor]) -> InferredShape:
        shapes = [tensor.shape for tensor in inputs if tensor.shape.rank != 0]
        return functools.reduce(lambda a, b: a.merge_with(b), shapes) if shapes else SCALAR

    def kernel(inputs: list[Array], *, separator: str) -> StringArray | bytes:
        if not inputs:
            return b""
        if is_bulk(max(inputs, key=operator.attrgetter("size"))):
            return pieces.join(inputs, attribute_bytes(separator))
        arrays = np.broadcast_arrays(*inputs)
        parts = zip(*(array.ravel().tolist() for array in arrays), strict=True)
        texts = map(attribute_bytes(separator).join, parts)
        return np.fromiter(texts, object, arrays[0].size).reshape(arrays[0].shape)


def _joined_rows(
    texts: StringArray, splits: Array, separator: str, separate_all: bool
) -> StringArray:
    """`pieces.join_rows`, for any number of strings."""
    between = attribute_bytes(separator)
    if is_bulk(texts):
        return pieces.join_rows(texts, splits, between, separate_all)
    table = rows.cut(texts.ravel().tolist(), splits)
    if not separate_all:
        table = [itertools.dropwhile(operator.not_, row) for row in table]
    return rows.objects(list(map(between.join, table)))


def _joined_shape(
    shape: Sequence[Dim] | TensorShape, axes: Any, keep_dims: bool
) -> tuple[list[int], list[Any]]:
    axes = [normalize_axis(axis, len(shape)) for axis in axes.flat]
    if len(set(axes)) < len(axes):
        raise ValueError(f"The axes to join repeat: {axes}")
    sizes = [1 if i in axes else n for i, n in enumerate(shape) if keep_dims or i not in axes]
    return axes, sizes


@op(
    "ReduceJoin",
    "inputs: string, reduction_indices: int32",
    "output: string",
    "keep_dims: bool = False, separator: string = ''",
)
class ReduceJoin:
    takes_columns = True
    differentiable = False
    free_axes = free.reducing

    def shape(inputs: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> InferredShape:
        axes = static.constant_value(reduction_indices)
        if axes is None or not inputs.shape:
            return unknown_shape(inputs.shape.rank if keep_dims else None)
        return _joined_shape(inputs.shape, axes, keep_dims)[1]

    def kernel(
        inputs: Array, reduction_indices: Array, *, keep_dims: bool, separator: str
    ) -> StringArray:
        axes, sizes = _joined_shape(inputs.shape, reduction_indices, keep_dims)
        # The axis that is named first is joined first, so it has to vary fastest.
        order = [axis for axis in range(inputs.ndim) if axis not in axes] + axes[::-1]
        width = math.prod(inputs.shape[axis] for axis in axes)
        splits = np.arange(math.prod(sizes) + 1) * width
        return _joined_rows(inputs.transpose(order), splits, separator, True).reshape(sizes)


@op(
    "UnsortedSegmentJoin",
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments",
    "output: string",
    "separator: string = '', Tnumsegments: type = int32",
    Tindices=INDICES,
    Tnumsegments=INDICES,
)
class UnsortedSegmentJoin:
    takes_columns = True
    differentiable = False

    def shape(inputs: Tensor, segment_ids: Tensor, num_segments: Tensor) -> InferredShape:
        num_segments.shape.assert_has_rank(0)
        if not inputs.shape or not segment_ids.shape:
            return UNKNOWN
        inputs.shape[: segment_ids.ndim].assert_is_compatible_with(segment_ids.shape)
        count = static.constant_value(num_segments)
        return [None if count is None else int(count), *inputs.shape[segment_ids.ndim :]]

    def kernel(
        inputs: StringArray, segment_ids: Array, num_segments: Array, *, separator: str
    ) -> StringArray:
        ids, inner = segment_ids.ravel(), inputs.shape[segment_ids.ndim :]
        if ids.size and not 0 <= ids.min() <= ids.max() < num_segments:
            raise ValueError(f"Segment ids must be in [0, {num_segments}), but are {ids}")
        width = math.prod(inner)
        ordered = inputs.reshape(ids.size, width)
        if (ids[1:] < ids[:-1]).any():
            ordered = ordered[np.argsort(ids, kind="stable")]
        splits = rows.splits_of(np.tile(np.bincount(ids, minlength=num_segments), width))
        # TensorFlow puts no separator after what is still empty.
        joined = _joined_rows(ordered.transpose(), splits, separator, False)
        return joined.reshape(width, num_segments).transpose().reshape(num_segments, *inner)


class _Split:
    takes_columns = True
    differentiable = False

    def shape(input: Tensor, separator: Tensor) -> InferredShapes:
        input.shape.assert_has_rank(1)
        separator.shape.assert_has_rank(0)
        return [None, 2], [None], [2]


Sparse = tuple[Array, StringArray, Array]


def _as_sparse(values: StringArray, lengths: Array) -> Sparse:
    indices, shape = rows.left_aligned(lengths)
    return indices, values, shape


def _gives_many_pieces(input: StringArray) -> bool:
    """Whether splitting is a job in bulk, which it is for a few long strings too."""
    return is_bulk_text(input, 1, 16)


_SPARSE_STRINGS = "indices: int64, values: string, shape: int64"


@op("StringSplit", "input: string, delimiter: string", _SPARSE_STRINGS, "skip_empty: bool = True")
class StringSplit(_Split):
    def kernel(input: StringArray, delimiter: Array, *, skip_empty: bool) -> Sparse:
        delimiters = delimiter.item()
        if _gives_many_pieces(input):
            return _as_sparse(*pieces.split_at_any(input, delimiters, skip_empty))
        texts: list[bytes] = input.tolist()
        if delimiters:
            first = delimiters[:1]
            unify = bytes.maketrans(delimiters, first * len(delimiters))
            table = [text.translate(unify).split(first) if text else [] for text in texts]
            table = [list(filter(None, row)) for row in table] if skip_empty else table
        else:
            table = [[text[i : i + 1] for i in range(len(text))] for text in texts]
        return _as_sparse(*rows.joined(table))


@op("StringSplitV2", "input: string, sep: string", _SPARSE_STRINGS, "maxsplit: int = -1")
class StringSplitV2(_Split):
    def kernel(input: StringArray, sep: Array, *, maxsplit: int) -> Sparse:
        if maxsplit == 0:  # Python would still strip white space.
            return _as_sparse(input, np.ones(len(input), np.int64))
        if _gives_many_pieces(input):
            return _as_sparse(*pieces.split(input, sep.item(), maxsplit))
        split = operator.methodcaller("split", sep.item() or None, maxsplit)
        table = list(map(split, input.tolist()))
        if maxsplit > 0 and not sep.item():
            # After the last split that is allowed, TensorFlow keeps the rest even if it is empty.
            table = [row + [b""] * (len(row) == maxsplit) for row in table]
        return _as_sparse(*rows.joined(table))


def _substring(text: Sequence[bytes] | bytes, start: int, length: int) -> Any:
    if not -len(text) <= start <= len(text):
        raise ValueError(f"pos {start} is out of range for a string of length {len(text)}")
    start += len(text) * (start < 0)
    return text[start:] if length < 0 else text[start : start + length]


def _substring_of_characters(text: bytes, start: int, length: int) -> bytes:
    characters = text if text.isascii() else re.findall(rb"(?s).[\x80-\xbf]*", text)
    part = _substring(characters, start, length)
    return part if isinstance(part, bytes) else b"".join(part)


@op("Substr", "input: string, pos: T, len: T", "output: string", _UNIT, T=INDICES)
class Substr:
    takes_columns = True
    differentiable = False
    free_axes = free.leading()

    def shape(input: Tensor, pos: Tensor, len: Tensor) -> InferredShape:
        return broadcast_shapes(input.shape, pos.shape.merge_with(len.shape))

    def kernel(input: Array, pos: Array, len: Array, *, unit: str) -> StringArray:
        if is_bulk(input) or is_bulk(pos):
            found = pieces.substrings(input, pos, len, unit != "BYTE")
            if found is not None:  # Otherwise Python meets the mistake again, and explains it.
                return found
        cut = _substring if unit == "BYTE" else _substring_of_characters
        return np.frompyfunc(cut, 3, 1)(np.asarray(input), pos, len)


@op(
    "StringNGrams",
    "data: string, data_splits: Tsplits",
    "ngrams: string, ngrams_splits: Tsplits",
    "separator: string, ngram_widths: list(int), left_pad: string, right_pad: string, "
    "pad_width: int, preserve_short_sequences: bool, Tsplits: type = int64",
    Tsplits=INDICES,
)
class StringNGrams:
    takes_columns = True
    differentiable = False

    def shape(data: Tensor, data_splits: Tensor) -> InferredShapes:
        data.shape.assert_has_rank(1)
        return [None], data_splits.shape.with_rank(1)

    def kernel(data: StringArray, data_splits: Array, **attrs: Any) -> Sequence[StringArray]:
        rows.checked_lengths(data_splits, len(data))
        widths, pad_width = attrs["ngram_widths"], attrs["pad_width"]
        if min(widths, default=1) < 1:
            raise ValueError(f"ngram_widths must be positive, but are {list(widths)}")
        marks = [attribute_bytes(attrs[name]) for name in ("separator", "left_pad", "right_pad")]
        preserve_short = attrs["preserve_short_sequences"]
        if is_bulk(data):
            made = pieces.ngrams(data, data_splits, widths, pad_width, preserve_short, marks)
            return made[0], rows.splits_of(made[1], data_splits.dtype)
        join, left, right = marks[0].join, marks[1:2], marks[2:]

        def grams_of(words: list[bytes]) -> list[bytes]:
            grams: list[bytes] = []
            for width in widths:
                count = width - 1 if pad_width < 0 else min(pad_width, width - 1)
                padded = left * count + words + right * count
                grams += map(join, zip(*(padded[i:] for i in range(width)), strict=False))
            if preserve_short and words and not grams:
                return [join(left * pad_width + words + right * pad_width)]
            return grams

        values, lengths = rows.joined(list(map(grams_of, rows.cut(data.tolist(), data_splits))))
        return values, rows.splits_of(lengths, data_splits.dtype)
