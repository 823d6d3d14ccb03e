"""Functions that change, measure, match, hash and join whole strings."""

from __future__ import annotations

from typing import Any

from thinflow.composite.ragged.selection import expand_dims
from thinflow.composite.ragged.tensor import convert, deepened, is_ragged, nested, partitions_of
from thinflow.core import dtypes
from thinflow.core.convert import convert_to_tensor
from thinflow.core.overloads import overloadable
from thinflow.core.registry import raw
from thinflow.core.roles import Role
from thinflow.core.tensor import Tensor, TensorMarker
from thinflow.core.types import DTypeLike, TensorLike


@overloadable(Role.UNARY)
def as_string(
    input: TensorLike,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Tensor:
    """Each element as text, in the notation of C's `printf`."""
    notation = {"precision": precision, "scientific": scientific, "shortest": shortest}
    return raw.AsString(input, **notation, width=width, fill=fill, name=name)


@overloadable(Role.UNARY)
def to_number(
    input: TensorLike, out_type: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """The number that each string spells."""
    return raw.StringToNumber(input, out_type=out_type, name=name)


@overloadable(Role.UNARY)
def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """The length of each string, in "BYTE" or "UTF8_CHAR" units."""
    return raw.StringLength(input, unit=unit, name=name)


@overloadable(Role.UNARY)
def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Lower case, for ASCII letters or with `encoding="utf-8"` for all."""
    return raw.StringLower(input, encoding=encoding, name=name)


@overloadable(Role.UNARY)
def upper(input: TensorLike, encoding: str = "", name: str | None = None) -> Any:
    """Upper case, for ASCII letters or with `encoding="utf-8"` for all."""
    return raw.StringUpper(input, encoding=encoding, name=name)


@overloadable(Role.UNARY)
def strip(input: TensorLike, name: str | None = None) -> Tensor:
    """Each string without white space at its ends."""
    return raw.StringStrip(input, name=name)


@overloadable(Role.UNARY)
def substr(
    input: TensorLike, pos: TensorLike, len: TensorLike, unit: str = "BYTE", name: str | None = None
) -> Tensor:
    """`len` units of each string from `pos` on, which counts from the end if it is negative."""
    return raw.Substr(input, pos, len, unit=unit, name=name)


@overloadable(Role.UNARY)
def regex_full_match(input: TensorLike, pattern: TensorLike, name: str | None = None) -> Tensor:
    """Whether each string as a whole matches an RE2 pattern."""
    if isinstance(pattern, str | bytes):
        return raw.StaticRegexFullMatch(input, pattern=pattern, name=name)
    return raw.RegexFullMatch(input, pattern, name=name)


@overloadable(Role.UNARY)
def regex_replace(
    input: TensorLike,
    pattern: TensorLike,
    rewrite: str,
    replace_global: bool = True,
    name: str | None = None,
) -> Tensor:
    r"""Replaces the matches of an RE2 pattern. In `rewrite`, `\1` to `\9` stand for its groups."""
    plain = isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes)
    op = raw.StaticRegexReplace if plain else raw.RegexReplace
    return op(input, pattern=pattern, rewrite=rewrite, replace_global=replace_global, name=name)


@overloadable(Role.UNARY)
def to_hash_bucket(input: TensorLike, num_buckets: int, name: str | None = None) -> Tensor:
    """The bucket of each string, by TensorFlow's first hash function."""
    return raw.StringToHashBucket(input, num_buckets=num_buckets, name=name)


@overloadable(Role.UNARY)
def to_hash_bucket_fast(input: TensorLike, num_buckets: int, name: str | None = None) -> Tensor:
    """The bucket of each string, by its FarmHash fingerprint."""
    return raw.StringToHashBucketFast(input, num_buckets=num_buckets, name=name)


@overloadable(Role.UNARY)
def to_hash_bucket_strong(
    input: TensorLike, num_buckets: int, key: TensorLike, name: str | None = None
) -> Tensor:
    """The bucket of each string, by SipHash under a key of two integers."""
    return raw.StringToHashBucketStrong(input, num_buckets=num_buckets, key=key, name=name)


def fingerprint(
    data: TensorLike, method: TensorLike = "farmhash64", name: str | None = None
) -> Tensor:
    """Eight bytes for each row of `data`, which never change between versions."""
    return raw.Fingerprint(data, method, name=name)


@overloadable(Role.UNARY)
def unicode_script(input: TensorLike, name: str | None = None) -> Tensor:
    """ICU's number for the script of each code point, or -1 for what is none."""
    return raw.UnicodeScript(input, name=name)


@overloadable(Role.UNARY)
def unicode_transcode(
    input: TensorLike,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 65533,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Tensor:
    """Each string in another encoding."""
    return raw.UnicodeTranscode(
        input,
        input_encoding=input_encoding,
        output_encoding=output_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
        name=name,
    )


@overloadable(Role.N_ARY)
def join(inputs: object, separator: str = "", name: str | None = None) -> Any:
    """Joins several tensors of strings, element by element. Scalars are broadcast."""
    return raw.StringJoin(inputs, separator=separator, name=name)


@overloadable(Role.REDUCE_JOIN)
def reduce_join(
    inputs: TensorLike,
    axis: TensorLike | None = None,
    keepdims: bool = False,
    separator: str = "",
    name: str | None = None,
) -> Tensor:
    """Joins the strings along some axes, or all of them."""
    inputs = convert_to_tensor(inputs, dtypes.string)
    if axis is None:
        axis = raw.Range(raw.Rank(inputs) - 1, -1, -1)
    return raw.ReduceJoin(inputs, axis, keep_dims=keepdims, separator=separator, name=name)


def unsorted_segment_join(
    inputs: TensorLike,
    segment_ids: TensorLike,
    num_segments: TensorLike,
    separator: str = "",
    name: str | None = None,
) -> Tensor:
    """Joins the strings that have one segment id."""
    return raw.UnsortedSegmentJoin(
        inputs, segment_ids, num_segments, separator=separator, name=name
    )


def format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Tensor:
    """`template` with a tensor for each placeholder, shown by `summarize` items at each end."""
    inputs = [inputs] if isinstance(inputs, TensorMarker) else list(inputs)
    if template.count(placeholder) != len(inputs):
        raise ValueError(
            f"The template expects {template.count(placeholder)} tensors, but the inputs only has "
            f"{len(inputs)}. Give one tensor for each {placeholder!r}."
        )
    if not any(map(is_ragged, inputs)):
        settings = {"template": template, "placeholder": placeholder, "summarize": summarize}
        return raw.StringFormat(inputs, **settings, name=name)
    first, *texts = template.split(placeholder)
    parts = [first]
    for value, text in zip(map(convert, inputs), texts, strict=True):
        shown = _rows_as_text if is_ragged(value) else _dense_as_text
        parts += [shown(value, summarize), text]
    return join(parts, name=name)


def _dense_as_text(value: Any, summarize: int) -> Any:
    return format("{}", [value], summarize=summarize)


def _rows_as_text(value: Any, summarize: int) -> Any:
    """A ragged tensor as Python shows nested lists."""
    flat = value.flat_values
    if flat.dtype is dtypes.string:
        flat = join(["'", regex_replace(flat, r"(['\\])", r"\\\1"), "'"])
    else:
        flat = as_string(flat)
    value = value.with_flat_values(flat)
    for axis in reversed(range(value.shape.rank)):
        rows = deepened(value if axis else expand_dims(value, 0), max(axis, 1), dtypes.int64)
        *outer, last = partitions_of(rows)
        texts, places = rows.flat_values, last.offsets_in_rows()
        lengths, ids = last.spread(last.row_lengths()), last.value_rowids()
        if summarize not in (-1, None):
            hidden = (places >= summarize) & (places < lengths - summarize)
            texts = raw.SelectV2(hidden, "...", texts)
            ids = raw.SelectV2(hidden & (places > summarize), last.nrows(), ids)
        joined = unsorted_segment_join(texts, ids, last.nrows() + 1, ", ")[:-1]
        value = nested(join(["[", joined, "]"]), outer)
    return value[0]
