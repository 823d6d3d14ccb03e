"""Ops that treat the last axis as a set, and ops that cross the features in rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.columns import StringArray, hashing, is_bulk, numbers, pieces
from thinflow.columns.numbering import Numbering
from thinflow.compiler.native import Ints, native
from thinflow.core import dtypes
from thinflow.core.dtypes import INDICES, INTEGERS, STRING, DType
from thinflow.core.registry import define_op, op
from thinflow.core.shapes import merge_dims
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShape, InferredShapes
from thinflow.formats import hashes
from thinflow.ops.common import rows
from thinflow.ops.sparse import coordinates
from thinflow.ops.sparse.coordinates import grouped, parts_shapes, sizes

DEFAULT_HASH_KEY = 0xDECAFCAFFE

# With no more sets and no more possible values than this, a set and a value fit in one integer.
_MOST_SPAN = 1 << 28
_MEMBERS = INTEGERS | STRING
_FEATURES = frozenset({dtypes.int64, dtypes.string})
_KEEPS = {
    "a-b": lambda a, b: a & ~b,
    "b-a": lambda a, b: b & ~a,
    "intersection": np.logical_and,
    "union": np.logical_or,
}


def _coded(values: StringArray, ordered: bool) -> tuple[Array, int, Callable[[Array], Array]]:
    """A number for each value, a bound on the numbers, and what gives their values back.

    If they are `ordered`, the numbers rise with the values. If not, the bound is near their count.
    """
    if not values.dtype.hasobject and values.size:
        least, dtype = values.min(), values.dtype
        span = int(values.max()) - int(least) + 1
        if span <= (_MOST_SPAN if ordered else 2 * values.size + 256):
            codes = values.astype(np.int64) - least.astype(np.int64)
            return codes, span, lambda chosen: chosen.astype(dtype) + least
    numbering = Numbering(values.dtype)
    numbers = numbering.add(values)
    distinct = numbering.keys()
    if not ordered:
        return numbers, len(numbering), distinct.take
    order = _order_of(np.asarray(distinct))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks[numbers], len(order), lambda chosen: distinct[order[chosen]]


def _order_of(distinct: Array) -> Array:
    if not distinct.dtype.hasobject:
        return np.argsort(distinct)
    # Their first bytes nearly sort strings, and Python's sort is fast on what is nearly sorted.
    rough = np.argsort(distinct.astype("S8").view(">u8").astype(np.uint64)).tolist()
    return np.array(sorted(rough, key=distinct.tolist().__getitem__), np.int64)


def _numbered(sets: Array, shape: Sequence[int]) -> tuple[Array, Callable[[Array], Array]]:
    """A number for the set that each value is in, and what gives the sets' indices back."""
    if math.prod(shape) > _MOST_SPAN:
        distinct, places = grouped(sets)
        return places, lambda chosen: distinct.take(chosen, 0)
    if len(shape) == 1:
        return sets[:, 0], lambda chosen: chosen[:, None]
    places = coordinates.flat_positions(sets, shape)
    return places, lambda chosen: np.transpose(np.unravel_index(chosen, shape))


def _distinct(keys: Array) -> Array:
    ordered = coordinates.sorted_keys(keys)
    return ordered.compress(coordinates.starts_of_runs(ordered))


def _members(parts: tuple[np.ndarray, ...], validate: bool) -> tuple[Any, Any, list[int]]:
    """The set that each value is in, the values, and the shape of the array of sets."""
    if len(parts) == 1:
        dense = parts[0]
        if dense.ndim >= 2:
            sets = np.indices(dense.shape[:-1]).reshape(dense.ndim - 1, math.prod(dense.shape[:-1]))
            return sets.repeat(dense.shape[-1], 1).T, dense.ravel(), list(dense.shape[:-1])
        raise ValueError(f"Sets need a rank of at least 2, not {dense.ndim}")
    if validate:
        coordinates.check_order(parts[0])
    indices, values, shape = parts
    if len(shape) < 2:
        raise ValueError(f"Sets need a rank of at least 2, not {len(shape)}")
    coordinates.check_bounds(indices, shape)
    return indices[:, :-1], values, shape[:-1].tolist()


def _define_set_operation(name: str, inputs: str, first_count: int) -> None:
    def shape(*tensors: Tensor) -> InferredShapes:
        operands = tensors[:first_count], tensors[first_count:]
        ranks = [parts[0].ndim if len(parts) == 1 else sizes(*parts)[1] for parts in operands]
        return parts_shapes(merge_dims(*ranks))

    def kernel(*arrays: Array, set_operation: str, validate_indices: bool) -> Sequence[Array]:
        if set_operation.lower() not in _KEEPS:
            raise ValueError(f"set_operation must be one of {list(_KEEPS)}, not {set_operation!r}")
        a_sets, a_values, a_shape = _members(arrays[:first_count], validate_indices)
        b_sets, b_values, b_shape = _members(arrays[first_count:], validate_indices)
        if a_shape != b_shape:
            raise ValueError(f"All but the last sizes must be equal: {a_shape} vs. {b_shape}")
        codes, span, values_of = _coded(np.concatenate([a_values, b_values]), ordered=True)
        places, sets_of = _numbered(np.concatenate([a_sets, b_sets]), a_shape)
        # After sorting, a key that is in both is there twice: first from a, and then from b.
        bits = span.bit_length()
        keys = (places << bits | codes) << 1
        keys[len(a_values) :] += 1
        tagged = _distinct(keys)
        keys, from_b = tagged >> 1, (tagged & 1).astype(np.bool_)
        is_first, in_b = coordinates.starts_of_runs(keys), from_b.copy()
        in_b[:-1] |= ~is_first[1:]
        kept = keys.compress(is_first & _KEEPS[set_operation.lower()](~from_b, in_b))  # type: ignore[operator]
        places = kept.astype(np.int64) >> bits
        (starts,) = coordinates.starts_of_runs(places).nonzero()
        lengths = np.diff(starts, append=len(places))
        indices = np.empty((len(places), len(a_shape) + 1), np.int64)
        indices[:, :-1], indices[:, -1] = sets_of(places), rows.ranges(0, lengths)
        values = values_of(kept & np.int64((1 << bits) - 1))
        return indices, values, np.array([*a_shape, lengths.max(initial=0)], np.int64)

    outputs = "result_indices: int64, result_values: T, result_shape: int64"
    attrs = "set_operation: string, validate_indices: bool = True"
    rules = {"shape": shape, "kernel": kernel, "differentiable": False, "takes_columns": True}
    define_op(name, inputs, outputs, attrs, {"T": _MEMBERS}, **rules)


_SET = "set{0}_indices: int64, set{0}_values: T, set{0}_shape: int64".format
_define_set_operation("DenseToDenseSetOperation", "set1: T, set2: T", 1)
_define_set_operation("DenseToSparseSetOperation", f"set1: T, {_SET(2)}", 1)
_define_set_operation("SparseToSparseSetOperation", f"{_SET(1)}, {_SET(2)}", 3)


@op("SetSize", _SET(""), "size: int32", "validate_indices: bool = True", T=_MEMBERS)
class SetSize:
    takes_columns = True
    differentiable = False

    def shape(indices: Tensor, values: Tensor, shape: Tensor) -> InferredShape:
        sizes(indices, values, shape)
        return coordinates.known_sizes(shape)[:-1]

    def kernel(*parts: Array, validate_indices: bool) -> Array:
        sets, values, shape = _members(parts, validate_indices)
        codes, span, _ = _coded(values, ordered=False)
        counts, places = np.zeros(shape, np.int32), coordinates.flat_positions(sets, shape)
        if validate_indices and is_bulk(codes):
            _count_distinct(places, codes, np.full(span, -1, np.int64), counts)
            return counts
        places = _distinct(places << span.bit_length() | codes) >> span.bit_length()
        (starts,) = coordinates.starts_of_runs(places).nonzero()
        counts.reshape(-1)[places[starts]] = np.diff(starts, append=len(places))
        return counts


@native
def _count_distinct(places: Ints, codes: Ints, last_places: Ints, counts: Ints) -> None:
    """The values of one set come together."""
    for at, place in enumerate(places):
        counts[place] += last_places[codes[at]] != place
        last_places[codes[at]] = place


Column = tuple[StringArray, Array]
"""The values of a feature, and how many of them each row has."""


def _sparse_column(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> Column:
    if len(shape) != 2:
        raise ValueError(f"A feature to cross must have rank 2, not {len(shape)}")
    coordinates.check_bounds(indices[:, :1], shape[:1])
    order = coordinates.order_of(indices[:, :1])
    return values[order], np.bincount(indices[:, 0], minlength=shape[0])


def _dense_column(dense: np.ndarray) -> Column:
    if dense.ndim != 2:
        raise ValueError(f"A feature to cross must have rank 2, not {dense.ndim}")
    return dense.ravel(), np.full(len(dense), dense.shape[1])


def _columns(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> list[Column]:
    return [*map(_sparse_column, indices, values, shapes), *map(_dense_column, dense)]


def _crossed(columns: list[Column], encode: Callable[[Any], Any]) -> tuple[list[Any], np.ndarray]:
    """Each feature's encoded value in every combination, and the number of them in each row."""
    heights = {len(lengths) for _, lengths in columns}
    if len(heights) != 1:
        raise ValueError(f"The features must have one batch size, but have {sorted(heights)}")
    counts = np.prod([lengths for _, lengths in columns], axis=0)
    if (counts == 1).all():
        return [encode(values) for values, _ in columns], counts
    row, rest, picked = rows.row_ids(counts), rows.ranges(0, counts), []
    for values, lengths in reversed(columns):
        rest, place = np.divmod(rest, lengths[row])
        picked.append(encode(values)[rows.splits_of(lengths)[row] + place])
    return picked[::-1], counts


def _texts(columns: list[Column], separator: bytes) -> Column:
    def encode(values: StringArray) -> StringArray:
        if values.dtype.hasobject:
            return values
        return (
            numbers.printed_integers(np.asarray(values))
            if is_bulk(values)
            else rows.each(b"%d".__mod__, values)
        )

    picked, counts = _crossed(columns, encode)
    if is_bulk(picked[0]):
        return pieces.join(picked, separator), counts
    return rows.objects(list(map(separator.join, zip(*picked, strict=True)))), counts


def _words(
    values: StringArray, hash_of: Callable[[StringArray], Array] = hashing.fingerprints
) -> Array:
    return hash_of(values) if values.dtype.hasobject else values.astype(np.uint64)


def _buckets(words: list[Any], count: int) -> np.ndarray:
    if count < 0:
        raise ValueError(f"num_buckets cannot be negative, but is {count}")
    combined = functools.reduce(hashes.fingerprint_cat64, words)
    return (combined % np.uint64(count or 2**63 - 1)).view(np.int64)


def _cross(columns: list[Column], hashed: bool, num_buckets: int, hash_key: int) -> Column:
    if not hashed:
        return _texts(columns, b"_X_")
    words, counts = _crossed(columns, _words)
    return _buckets([np.uint64(hash_key & hashes.MASK), *words], num_buckets), counts


def _as_sparse(values: StringArray, counts: Array) -> tuple[StringArray, ...]:
    indices, shape = rows.left_aligned(counts)
    return indices, values, shape


class _SparseCross:
    takes_columns = True
    differentiable = False

    def shape(*inputs: Any) -> InferredShapes:
        return parts_shapes(2)


_INPUTS = "indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types"
_OUTPUTS = "output_indices: int64, output_values: {}, output_shape: int64".format
_TYPES = "sparse_types: list(type), dense_types: list(type)"
_HASHING = "hashed_output: bool, num_buckets: int, hash_key: int"
_ALLOWED = {"sparse_types": _FEATURES, "dense_types": _FEATURES}


@op(
    "SparseCross",
    _INPUTS,
    _OUTPUTS("out_type"),
    f"{_HASHING}, {_TYPES}, internal_type: type",
    **_ALLOWED,
)
class SparseCross(_SparseCross):
    def kernel(
        *inputs: list[Array], out_type: DType, num_buckets: int, hash_key: int
    ) -> Sequence[StringArray]:
        hashed = out_type is dtypes.int64
        return _as_sparse(*_cross(_columns(*inputs), hashed, num_buckets, hash_key))


@op("SparseCrossV2", f"{_INPUTS}, sep: string", _OUTPUTS("string"), _TYPES, **_ALLOWED)
class SparseCrossV2(_SparseCross):
    def kernel(*inputs: Any) -> Sequence[StringArray]:
        return _as_sparse(*_texts(_columns(*inputs[:4]), inputs[4].item()))


@op(
    "SparseCrossHashed",
    f"{_INPUTS}, num_buckets: int64, strong_hash: bool, salt: int64",
    _OUTPUTS("int64"),
    _TYPES,
    **_ALLOWED,
)
class SparseCrossHashed(_SparseCross):
    def kernel(*inputs: Any) -> Sequence[StringArray]:
        columns, (num_buckets, strong, salt) = _columns(*inputs[:4]), inputs[4:]
        # TensorFlow hashes only the low four bytes of an integer, and a dense one only if strong.
        for index, (values, lengths) in enumerate(columns):
            if not values.dtype.hasobject and (strong or index < len(inputs[0])):
                columns[index] = rows.as_bytes(values.astype(np.int32)[:, None]), lengths
        keyed = functools.partial(hashing.sip_hashes, tuple(salt.tolist()))
        hash_of = keyed if strong else hashing.fingerprints
        words, counts = _crossed(columns, lambda values: _words(values, hash_of))
        return _as_sparse(_buckets(words, int(num_buckets)), counts)


@op(
    "RaggedCross",
    "ragged_values: ragged_values_types, ragged_row_splits: ragged_splits_types, "
    "sparse_indices: Nsparse*int64, sparse_values: sparse_values_types, "
    "sparse_shape: Nsparse*int64, dense_inputs: dense_types",
    "output_values: out_values_type, output_row_splits: out_row_splits_type",
    f"input_order: string, {_HASHING}, ragged_values_types: list(type), "
    "ragged_splits_types: list(type), sparse_values_types: list(type), dense_types: list(type)",
    ragged_values_types=_FEATURES,
    sparse_values_types=_FEATURES,
    dense_types=_FEATURES,
    out_row_splits_type=INDICES,
)
class RaggedCross:
    takes_columns = True
    differentiable = False

    def shape(values: list[Tensor], *others: list[Tensor]) -> InferredShapes:
        for tensor in values:
            tensor.shape.assert_has_rank(1)
        return [None], [None]

    def kernel(
        values: Sequence[Array], splits: Sequence[Array], *others: Sequence[Array], **attrs: Any
    ) -> Sequence[StringArray]:
        sources = {
            "R": zip(values, map(rows.checked_lengths, splits, map(len, values)), strict=True),
            "S": map(_sparse_column, *others[:3]),
            "D": map(_dense_column, others[3]),
        }
        columns = [next(sources[kind]) for kind in attrs["input_order"]]
        hashed = attrs["out_values_type"] is dtypes.int64
        crossed, counts = _cross(columns, hashed, attrs["num_buckets"], attrs["hash_key"])
        return crossed, rows.splits_of(counts, attrs["out_row_splits_type"].numpy)
