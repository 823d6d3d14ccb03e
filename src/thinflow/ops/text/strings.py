"""Ops that join, split, cut, match and hash strings."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core import static
from thinflow.core.dtypes import INDICES, DType
from thinflow.core.registry import define_op, op
from thinflow.core.shapes import (
    SCALAR,
    UNKNOWN,
    broadcast_shapes,
    normalize_axis,
    unknown_shape,
)
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, ArrayLike, InferredShape, InferredShapes
from thinflow.formats import hashes
from thinflow.ops.common import axes as free
from thinflow.ops.common import rows
from thinflow.ops.common.rows import each

_UNIT = "unit: {'BYTE', 'UTF8_CHAR'} = 'BYTE'"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def per_string(
    name: str,
    attrs: str = "",
    inputs: str = "input: string",
    outputs: str = "output: string",
    **allowed: Any,
) -> Callable[[Callable[..., Any]], Any]:
    """Defines, from its kernel, an op that gives one result for each element of its first input."""

    def shape(first: Tensor, *settings: Tensor) -> InferredShape:
        for setting in settings:
            setting.shape.assert_has_rank(0)
        return first.shape

    def define(kernel: Callable[..., Any]) -> Any:
        members = {"shape": shape, "kernel": kernel, "differentiable": False}
        alone = inputs.count(":") == 1
        members["free_axes"] = free.leading(0)
        return define_op(name, inputs, outputs, attrs, allowed, elementwise=alone, **members)

    return define


@per_string("StringLength", _UNIT, outputs="output: int32")
def _length(input: Array, *, unit: str) -> Array:
    if unit == "BYTE":
        return each(len, input, np.int32)
    return each(lambda text: len(text.translate(None, _CONTINUATION_BYTES)), input, np.int32)


@per_string("StringStrip")
def _strip(input: Array) -> Array:
    return each(bytes.strip, input)


def _change_case(input: np.ndarray, method: str, encoding: str) -> np.ndarray:
    if not encoding:
        return each(getattr(bytes, method), input)
    if encoding != "utf-8":
        raise ValueError(f"The encoding must be '' (ASCII) or 'utf-8', not {encoding!r}")
    change = getattr(str, method)
    return each(lambda text: change(text.decode(errors="replace")).encode(), input)


@per_string("StringLower", "encoding: string = ''")
def _lower(input: Array, *, encoding: str) -> Array:
    return _change_case(input, "lower", encoding)


@per_string("StringUpper", "encoding: string = ''")
def _upper(input: Array, *, encoding: str) -> Array:
    return _change_case(input, "upper", encoding)


def attribute_bytes(text: str) -> bytes:
    """The bytes that a string attribute was made from."""
    return text.encode("utf-8", "surrogateescape")


@op("StringJoin", "inputs: N*string", "output: string", "separator: string = ''")
class StringJoin:
    differentiable = False
    free_axes = free.leading()

    def shape(inputs: list[Tensor]) -> InferredShape:
        shapes = [tensor.shape for tensor in inputs if tensor.shape.rank != 0]
        return functools.reduce(lambda a, b: a.merge_with(b), shapes) if shapes else SCALAR

    def kernel(inputs: list[Array], *, separator: str) -> ArrayLike:
        if not inputs:
            return b""
        arrays = np.broadcast_arrays(*inputs)
        pieces = zip(*(array.ravel().tolist() for array in arrays), strict=True)
        texts = map(attribute_bytes(separator).join, pieces)
        return np.fromiter(texts, object, arrays[0].size).reshape(arrays[0].shape)


def _joined_shape(shape: Any, axes: Any, keep_dims: bool) -> tuple[list[int], list[Any]]:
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
    differentiable = False
    free_axes = free.reducing

    def shape(inputs: Tensor, reduction_indices: Tensor, *, keep_dims: bool) -> InferredShape:
        axes = static.constant_value(reduction_indices)
        if axes is None or not inputs.shape:
            return unknown_shape(inputs.shape.rank if keep_dims else None)
        return _joined_shape(inputs.shape, axes, keep_dims)[1]

    def kernel(
        inputs: Array, reduction_indices: Array, *, keep_dims: bool, separator: str
    ) -> Array:
        axes, sizes = _joined_shape(inputs.shape, reduction_indices, keep_dims)
        # The axis that is named first is joined first, so it has to vary fastest.
        order = [axis for axis in range(inputs.ndim) if axis not in axes] + axes[::-1]
        width = math.prod(inputs.shape[axis] for axis in axes)
        table = inputs.transpose(order).reshape(math.prod(sizes), width).tolist()
        return rows.objects(list(map(attribute_bytes(separator).join, table))).reshape(sizes)


@op(
    "UnsortedSegmentJoin",
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments",
    "output: string",
    "separator: string = '', Tnumsegments: type = int32",
    Tindices=INDICES,
    Tnumsegments=INDICES,
)
class UnsortedSegmentJoin:
    differentiable = False

    def shape(inputs: Any, segment_ids: Any, num_segments: Any) -> InferredShape:
        num_segments.shape.assert_has_rank(0)
        if not inputs.shape or not segment_ids.shape:
            return UNKNOWN
        inputs.shape[: segment_ids.ndim].assert_is_compatible_with(segment_ids.shape)
        count = static.constant_value(num_segments)
        return [None if count is None else int(count), *inputs.shape[segment_ids.ndim :]]

    def kernel(inputs: Any, segment_ids: Any, num_segments: Any, *, separator: str) -> Array:
        ids, inner = segment_ids.ravel(), inputs.shape[segment_ids.ndim :]
        if ids.size and not 0 <= ids.min() <= ids.max() < num_segments:
            raise ValueError(f"Segment ids must be in [0, {num_segments}), but are {ids}")
        ordered = inputs.reshape(ids.size, math.prod(inner))[np.argsort(ids, kind="stable")]
        splits = rows.splits_of(np.bincount(ids, minlength=num_segments))
        join = attribute_bytes(separator).join
        texts = [join(column) for part in rows.cut(ordered, splits) for column in part.T.tolist()]
        return rows.objects(texts).reshape(num_segments, *inner)


class _Split:
    differentiable = False

    def shape(input: Tensor, separator: Tensor) -> InferredShapes:
        input.shape.assert_has_rank(1)
        separator.shape.assert_has_rank(0)
        return [None, 2], [None], [2]


def _as_sparse(pieces: list[list[bytes]]) -> tuple[np.ndarray, ...]:
    values, lengths = rows.joined(pieces)
    indices, shape = rows.left_aligned(lengths)
    return indices, values, shape


_SPARSE_STRINGS = "indices: int64, values: string, shape: int64"


@op("StringSplit", "input: string, delimiter: string", _SPARSE_STRINGS, "skip_empty: bool = True")
class StringSplit(_Split):
    def kernel(input: Array, delimiter: Array, *, skip_empty: bool) -> Sequence[Array]:
        texts, delimiters = input.tolist(), delimiter.item()
        if not delimiters:
            return _as_sparse([[text[i : i + 1] for i in range(len(text))] for text in texts])
        first = delimiters[:1]
        unify = bytes.maketrans(delimiters, first * len(delimiters))
        pieces: list[Any] = [text.translate(unify).split(first) if text else [] for text in texts]
        return _as_sparse([list(filter(None, row)) for row in pieces] if skip_empty else pieces)


@op("StringSplitV2", "input: string, sep: string", _SPARSE_STRINGS, "maxsplit: int = -1")
class StringSplitV2(_Split):
    def kernel(input: Array, sep: Array, *, maxsplit: int) -> Sequence[Array]:
        if maxsplit == 0:  # Python would still strip white space.
            return _as_sparse([[text] for text in input.tolist()])
        split = operator.methodcaller("split", sep.item() or None, maxsplit)
        pieces = list(map(split, input.tolist()))
        if maxsplit > 0 and not sep.item():
            # After the last split that is allowed, TensorFlow keeps the rest even if it is empty.
            pieces = [row + [b""] * (len(row) == maxsplit) for row in pieces]
        return _as_sparse(pieces)


def _substring(text: Any, start: int, length: int) -> Any:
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
    differentiable = False
    free_axes = free.leading()

    def shape(input: Tensor, pos: Tensor, len: Tensor) -> InferredShape:
        return broadcast_shapes(input.shape, pos.shape.merge_with(len.shape))

    def kernel(input: Array, pos: Array, len: Array, *, unit: str) -> Array:
        cut = _substring if unit == "BYTE" else _substring_of_characters
        return np.frompyfunc(cut, 3, 1)(input, pos, len)


@op(
    "StringNGrams",
    "data: string, data_splits: Tsplits",
    "ngrams: string, ngrams_splits: Tsplits",
    "separator: string, ngram_widths: list(int), left_pad: string, right_pad: string, "
    "pad_width: int, preserve_short_sequences: bool, Tsplits: type = int64",
    Tsplits=INDICES,
)
class StringNGrams:
    differentiable = False

    def shape(data: Tensor, data_splits: Tensor) -> InferredShapes:
        data.shape.assert_has_rank(1)
        return [None], data_splits.shape.with_rank(1)

    def kernel(data: Any, data_splits: Any, **attrs: Any) -> Sequence[Array]:
        rows.checked_lengths(data_splits, len(data))
        widths, pad_width = attrs["ngram_widths"], attrs["pad_width"]
        if min(widths, default=1) < 1:
            raise ValueError(f"ngram_widths must be positive, but are {list(widths)}")
        join = attribute_bytes(attrs["separator"]).join
        left, right = [attribute_bytes(attrs["left_pad"])], [attribute_bytes(attrs["right_pad"])]

        def grams_of(words: list[bytes]) -> list[bytes]:
            grams: list[bytes] = []
            for width in widths:
                count = width - 1 if pad_width < 0 else min(pad_width, width - 1)
                padded = left * count + words + right * count
                grams += map(join, zip(*(padded[i:] for i in range(width)), strict=False))
            if attrs["preserve_short_sequences"] and words and not grams:
                return [join(left * pad_width + words + right * pad_width)]
            return grams

        values, lengths = rows.joined(list(map(grams_of, rows.cut(data.tolist(), data_splits))))
        return values, rows.splits_of(lengths, data_splits.dtype)


@functools.lru_cache(maxsize=256)
def compiled_pattern(pattern: bytes) -> Any:
    """An RE2 pattern over UTF-8 bytes."""
    try:
        import re2
    except ImportError:
        raise ImportError(
            "Regular expressions need the library google-re2. Install it, or thinflow's extra "
            "'regex'."
        ) from None
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"Invalid pattern {rows.shown(pattern)}: {reason}") from None


def _matches(input: np.ndarray, pattern: bytes) -> np.ndarray:
    match = compiled_pattern(pattern).fullmatch
    return each(lambda text: match(text) is not None, input, np.bool_)


def _rewrite_parts(rewrite: bytes, groups: int) -> list[bytes | int]:
    """Literal text, and the numbers of the groups to put in."""
    parts: list[bytes | int] = []
    for piece in re.findall(rb"(?s)\\.?|[^\\]+", rewrite):
        if piece[:1] != b"\\" or piece == b"\\\\":
            parts.append(piece.removeprefix(b"\\"))
        elif piece[1:].isdigit() and int(piece[1:]) <= groups:
            parts.append(int(piece[1:]))
        else:
            raise ValueError(
                f"In the rewrite {rows.shown(rewrite)}, a backslash must come before another "
                f"one or before a group number from 0 to {groups}"
            )
    return parts


def _replaced(input: np.ndarray, pattern: bytes, rewrite: bytes, everywhere: bool) -> np.ndarray:
    compiled = compiled_pattern(pattern)
    parts = _rewrite_parts(rewrite, compiled.groups)

    def replace(text: bytes) -> bytes:
        pieces, done = [], -1
        for match in itertools.islice(compiled.finditer(text), None if everywhere else 1):
            start, end = match.span()
            # RE2 takes no empty match straight after another match, nor inside a character.
            if start == end and (start == done or b"\x80" <= text[start : start + 1] < b"\xc0"):
                continue
            pieces.append(text[max(done, 0) : start])
            pieces += [p if isinstance(p, bytes) else match.group(p) or b"" for p in parts]
            done = end
        return b"".join(pieces) + text[done:] if pieces else text

    return each(replace, input)


@per_string("RegexFullMatch", inputs="input: string, pattern: string", outputs="output: bool")
def _full_match(input: Array, pattern: Array) -> Array:
    return _matches(input, pattern.item())


@per_string("StaticRegexFullMatch", "pattern: string", outputs="output: bool")
def _static_full_match(input: Array, *, pattern: str) -> Array:
    return _matches(input, attribute_bytes(pattern))


@per_string(
    "RegexReplace", "replace_global: bool = True", "input: string, pattern: string, rewrite: string"
)
def _replace(input: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    return _replaced(input, pattern.item(), rewrite.item(), replace_global)


@per_string("StaticRegexReplace", "pattern: string, rewrite: string, replace_global: bool = True")
def _static_replace(input: Array, *, pattern: str, rewrite: str, replace_global: bool) -> Array:
    return _replaced(input, attribute_bytes(pattern), attribute_bytes(rewrite), replace_global)


def _buckets(hash_of: Callable[[bytes], int], input: np.ndarray, count: int) -> np.ndarray:
    if count < 1:
        raise ValueError(f"num_buckets must be at least 1, not {count}")
    return np.asarray(each(hash_of, input, np.uint64) % np.uint64(count)).view(np.int64)


@per_string("StringToHashBucket", "num_buckets: int", "string_tensor: string", "output: int64")
def _hash_bucket(string_tensor: Array, *, num_buckets: int) -> Array:
    return _buckets(hashes.hash64, string_tensor, num_buckets)


@per_string("StringToHashBucketFast", "num_buckets: int", outputs="output: int64")
def _hash_bucket_fast(input: Array, *, num_buckets: int) -> Array:
    return _buckets(hashes.fingerprint64, input, num_buckets)


@per_string("StringToHashBucketStrong", "num_buckets: int, key: list(int)", outputs="output: int64")
def _hash_bucket_strong(input: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    if len(key) != 2:
        raise ValueError(f"The key must be two integers, not {len(key)}")
    return _buckets(functools.partial(hashes.siphash, key), input, num_buckets)


@op("Fingerprint", "data: T, method: string", "fingerprint: uint8")
class Fingerprint:
    differentiable = False
    free_axes = free.first(0)

    def shape(data: Tensor, method: Tensor) -> InferredShape:
        method.shape.assert_has_rank(0)
        return [data.shape.with_rank_at_least(1)[0], 8]

    def kernel(data: Array, method: Array, *, T: DType) -> Array:
        if method.item() != b"farmhash64":
            raise ValueError(f"The method must be 'farmhash64', not {rows.shown(method.item())}")
        table = data.reshape(len(data), math.prod(data.shape[1:]))
        if T.kind == "string":
            table = each(hashes.fingerprint64, table, np.uint64)
            if table.shape[1] == 1:
                return table.view(np.uint8)
        words = [hashes.fingerprint64(row.tobytes()) for row in table]
        return np.array(words, np.uint64).view(np.uint8).reshape(len(data), 8)
