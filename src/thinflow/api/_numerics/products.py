"""Contractions of tensors: `einsum`, `tensordot` and their relatives."""

from __future__ import annotations

import collections
import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from thinflow.api._numerics import elementary, reductions
from thinflow.core.convert import convert_to_tensor
from thinflow.core.registry import raw
from thinflow.core.shapes import normalize_axis
from thinflow.core.tensor import Tensor
from thinflow.core.types import TensorLike
from thinflow.ops.functions import arithmetic as basic
from thinflow.ops.functions import array

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


def _terms(equation: str, count: int) -> tuple[list[str], str]:
    """The subscripts of the inputs and of the result. An ellipsis is one dot."""
    equation = "".join(equation.split())
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", equation):
        raise ValueError(
            f"{equation!r} is no valid equation: it takes letters, commas, ... and ->."
        )
    left, arrow, result = equation.replace("...", ".").partition("->")
    terms = left.split(",")
    if len(terms) != count:
        raise ValueError(f"The equation {equation!r} has {len(terms)} inputs, but got {count}.")
    if not arrow:
        counts = collections.Counter(left)
        result = "." * ("." in left) + "".join(
            sorted(c for c in counts if counts[c] == 1 and c.isalpha())
        )
    if len(set(result)) < len(result):
        raise ValueError(f"A label of the output is repeated in {equation!r}.")
    return terms, result


def _apply(terms: list[str], result: str, tensors: list[Any], name: str | None = None) -> Tensor:
    equation = f"{','.join(terms)}->{result}".replace(".", "...")
    return raw.Einsum(tensors, equation=equation, name=name)


def _sizes(term: str, tensor: Any) -> dict[str, int]:
    """The sizes of the labels, for choosing an order. An unknown one counts as moderate."""
    before, _, after = term.partition(".")
    sizes = tensor.shape.as_list() if tensor.shape else []
    pairs = [*zip(before, sizes, strict=False), *zip(after[::-1], sizes[::-1], strict=False)]
    return {label: size for label, size in pairs if size is not None}


def einsum(equation: str, *inputs: Any, **kwargs: Any) -> Tensor:
    """Sums products over the axes that `equation`, such as `"ij,jk->ik"`, leaves out of the result.

    Of more than two inputs, the pair with the smallest result is always contracted first. The
    keywords are `name`, and `optimize`, which is a hint that changes no result.
    """
    if unknown := set(kwargs) - {"name", "optimize"}:
        raise TypeError(f"einsum takes the keywords name and optimize, not {sorted(unknown)}.")
    terms, result = _terms(equation, len(inputs))
    if len(inputs) <= 2:
        return _apply(terms, result, list(inputs), kwargs.get("name"))
    dtype = next((each.dtype for each in inputs if hasattr(type(each), "__tf_tensor__")), None)
    tensors = [convert_to_tensor(each, dtype_hint=dtype) for each in inputs]
    sizes = collections.ChainMap(*map(_sizes, terms, tensors))

    def kept(pair: tuple[int, int]) -> str:
        rest = "." + result + "".join(t for index, t in enumerate(terms) if index not in pair)
        return "".join(sorted(set(terms[pair[0]] + terms[pair[1]]) & set(rest)))

    while len(terms) > 2:
        pairs = itertools.combinations(range(len(terms)), 2)
        pair = min(pairs, key=lambda each: math.prod(sizes.get(label, 32) for label in kept(each)))
        term = kept(pair)
        chosen = [(terms.pop(index), tensors.pop(index)) for index in reversed(pair)]
        tensors.append(_apply([t for t, _ in chosen], term, [x for _, x in chosen]))
        terms.append(term)
    return _apply(terms, result, tensors, kwargs.get("name"))


def _contracted_axes(a: Tensor, axes: Sequence[Sequence[int]]) -> tuple[Any, Any]:
    if isinstance(axes, int | np.integer):
        if axes < 0 or (a.shape and axes > len(a.shape)):
            raise ValueError(f"`axes` must be from 0 to the rank of `a`, but it is {axes}.")
        return list(range(-axes, 0)), list(range(axes))
    if not isinstance(axes, list | tuple):
        axes = array.unstack(axes, 2)
    if len(axes) != 2:
        raise ValueError(f"`axes` must be an integer or a pair, but it is {axes}.")
    sides = [side if (known := array.static_ints(side)) is None else known for side in axes]
    return tuple([side] if isinstance(side, int) else side for side in sides)  # type: ignore[return-value]


def _as_table(x: Any, axes: TensorLike) -> tuple[Any, Any]:
    """`x` as a matrix with `axes` as its columns, and the sizes that went into its rows."""
    sizes, rank = array.shape(x), array.rank(x)
    summed = array.reshape(
        basic.cast(array.as_indices(axes), rank.dtype), [-1]
    ) % elementary.maximum(rank, 1)
    free, _ = raw.ListDiff(array.range(rank), summed)
    rows, columns = (raw.GatherV2(sizes, each, 0) for each in (free, summed))
    moved = array.transpose(x, array.concat([free, summed], 0))
    return array.reshape(
        moved, [reductions.reduce_prod(rows), reductions.reduce_prod(columns)]
    ), rows


def tensordot(a: TensorLike, b: TensorLike, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over paired axes: two lists, or the last `axes` of `a` and the first of `b`."""
    a = convert_to_tensor(a)
    b = convert_to_tensor(b, dtype_hint=a.dtype)
    left, right = _contracted_axes(a, axes)
    if not (a.shape and b.shape and isinstance(left, list) and isinstance(right, list)):
        (first, rows), (second, columns) = _as_table(a, left), _as_table(b, right)
        product = basic.matmul(first, second, transpose_b=True)
        return array.reshape(product, array.concat([rows, columns], 0), name)
    if len(left) != len(right):
        raise ValueError(f"The two lists of axes must have one length, but are {left} and {right}.")
    own, other = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for mine, theirs in zip(left, right, strict=True):
        other[normalize_axis(theirs, b.ndim)] = own[normalize_axis(mine, a.ndim)]
    result = "".join(label for label in [*own, *other] if (label in own) != (label in other))
    return _apply([own, "".join(other)], result, [a, b], name)


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Any:
    """The product of matrices and vectors. The other axes broadcast."""
    hints = {"a_is_sparse": a_is_sparse, "b_is_sparse": b_is_sparse}
    column = array.expand_dims(b, -1)
    return array.squeeze(
        basic.matmul(a, column, transpose_a, adjoint_a=adjoint_a, **hints),  # type: ignore[arg-type]
        -1,
        name,
    )


def cross(a: TensorLike, b: TensorLike, name: str | None = None) -> Any:
    """The cross product along the last axis, which has size 3."""
    return raw.Cross(a, b, name=name)
