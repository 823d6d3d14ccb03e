"""The op `Einsum`, of one or two operands, as diagonals, sums and one dot."""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections.abc import Callable, Sequence
from typing import Any

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import NUMBERS
from thinflow.core.graph import Application
from thinflow.core.registry import op, raw
from thinflow.core.shapes import TensorShape, broadcast_shapes, dims_compatible
from thinflow.core.tensor import Tensor
from thinflow.core.types import Gradients, InferredShape
from thinflow.ops.common import axes as free
from thinflow.ops.common.broadcasting import unbroadcast
from thinflow.ops.common.elementwise import conj
from thinflow.ops.functions.array import ones_like

_TERM = r"[^.,>-]*(?:\.\.\.)?[^.,>-]*"
Labels = list[str | int]
"""A letter for each named axis. Those of an ellipsis are numbered from the end: -2, -1."""


@functools.lru_cache(maxsize=256)
def _parse(equation: str, count: int) -> tuple[list[str], str]:
    if not re.fullmatch(f"{_TERM}(,{_TERM})?->{_TERM}", equation):
        raise ValueError(f"{equation!r} is not one or two terms, an arrow, and a term")
    left, result = equation.split("->")
    terms = left.split(",")
    if len(terms) != count:
        raise ValueError(f"The equation {equation!r} has {len(terms)} inputs, but got {count}")
    if stray := set(result) - set(left) - {"."}:
        raise ValueError(f"The output label {min(stray)!r} is not among the inputs of {equation!r}")
    return terms, result


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not dots):
        raise ValueError(f"The subscripts {term!r} do not suit an input of rank {rank}")
    return [*before, *range(-unnamed, 0), *after]


def _result_labels(term: str, inputs: Sequence[Labels]) -> Labels:
    unnamed = max(sum(type(label) is int for label in labels) for labels in inputs)
    if unnamed and "..." not in term:
        raise ValueError(f"The output {term!r} needs an ellipsis for {unnamed} broadcast axes")
    return _labels(term, len(term.replace("...", "")) + unnamed)


def _sizes(
    labels: Sequence[Labels], shapes: Sequence[Any], broadcast: Callable[..., Any]
) -> dict[Any, Any]:
    sizes: dict[Any, Any] = {}
    unnamed = []
    for names, shape in zip(labels, shapes, strict=True):
        pairs = list(zip(names, shape, strict=True))
        unnamed.append([size for label, size in pairs if type(label) is int])
        for label, size in pairs:
            if type(label) is str:
                if not dims_compatible(sizes.get(label), size):
                    raise ValueError(f"The label {label!r} has the sizes {sizes[label]} and {size}")
                if sizes.get(label) is None:
                    sizes[label] = size
    common = broadcast(*unnamed)
    return sizes | dict(enumerate(common, -len(common)))


def _on_diagonal(shape: Any, first: int, second: int) -> Any:
    return prim.eq(prim.iota(shape, first), prim.iota(shape, second))


def _simplified(x: Value, labels: Labels, needed: Labels) -> tuple[Any, Labels]:
    """Takes the diagonals of repeated labels, and sums over those that nothing else needs."""
    for axis, label in enumerate(labels):
        if labels.index(label) != axis:
            x = prim.select(_on_diagonal(x.shape, labels.index(label), axis), x, 0)
    kept = [label for label in dict.fromkeys(labels) if label in needed]
    summed = set(range(x.ndim)) - {labels.index(label) for label in kept}
    return prim.reduce("sum", x, sorted(summed)), kept


def _without_repeats(x: Value, labels: Labels, sizes: dict[Any, Any]) -> tuple[Any, Labels]:
    """Drops the axes of size 1 that broadcast, which leaves them to the other operand."""
    kept = [label for label, size in zip(labels, x.shape, strict=True) if size == sizes[label]]
    return prim.reshape(x, [sizes[label] for label in kept]), kept


def _contract(
    a: Value, left: Labels, b: Value, right: Labels, result: Labels
) -> tuple[Any, Labels]:
    if result and result[-1] in left and result[-1] not in right:
        # The last axis then comes from the right operand, and needs no transposing.
        (a, left), (b, right) = (b, right), (a, left)
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in result]
    summed = [label for label in shared if label not in result]
    labels = batch + [label for label in left + right if label not in shared]
    if not summed:
        return _arranged(a, left, labels) * _arranged(b, right, labels), labels
    pairs: Any = [(list(map(left.index, s)), list(map(right.index, s))) for s in (summed, batch)]
    return prim.dot(a, b, *pairs), labels


def _arranged(x: Value, labels: Labels, wanted: Labels) -> Value:
    """`x` with its axes in the order wanted, and of size 1 where one is missing or repeated."""
    x = prim.transpose(x, [labels.index(each) for each in dict.fromkeys(wanted) if each in labels])
    sizes = iter(x.shape)
    present = [each in labels and wanted.index(each) == axis for axis, each in enumerate(wanted)]
    return prim.reshape(x, [next(sizes) if there else 1 for there in present])


def _einsum(equation: str, *inputs: Tensor) -> Tensor:
    return raw.Einsum(inputs, equation=equation)


def _gradient(
    term: str, x: Tensor, result: str, upstream: Tensor, others: list[tuple[str, Any]]
) -> Tensor:
    sources, tensors = [result, *(t for t, _ in others)], [upstream, *(conj(t) for _, t in others)]
    given = ",".join(sources)
    dots = "..." * ("..." in given)
    if dots and "..." not in term and upstream.shape:
        # With names, the axes that `x` lacks are summed by the product itself.
        unused = (letter for letter in string.ascii_letters if letter not in given + term)
        count = len(upstream.shape) - len(result.replace("...", ""))
        given, dots = given.replace("...", "".join(itertools.islice(unused, count))), ""
    letters = "".join(letter for letter in dict.fromkeys(term) if letter in given and letter != ".")
    complete = letters == term.replace("...", "")
    broadcasts = dots and any("..." in other for other, _ in others) or dots and "..." not in term
    if complete and not broadcasts:
        return _einsum(f"{given}->{term}", *tensors)
    own = "..." * ("..." in term) + letters
    found = _einsum(f"{given}->{dots}{letters}", *tensors)
    if broadcasts:
        like = x if own == term else _einsum(f"{term}->{own}", x)
        found = unbroadcast(found, like, core=len(letters))
    if complete:
        return found if own == term else _einsum(f"{own}->{term}", found)
    return _einsum(f"{own},{term}->{term}", found, ones_like(x))


@op("Einsum", "inputs: N*T", "output: T", "equation: string", T=NUMBERS)
class Einsum:
    kernel_checks_shapes = True

    def shape(inputs: list[Tensor], *, equation: str) -> InferredShape:
        terms, result = _parse(equation, len(inputs))
        if any("..." in term and not x.shape for term, x in zip(terms, inputs, strict=True)):
            return None
        shapes = [x.shape or [None] * len(term) for term, x in zip(terms, inputs, strict=True)]
        labels = list(map(_labels, terms, map(len, shapes)))
        sizes = _sizes(labels, shapes, lambda *each: broadcast_shapes(*map(TensorShape, each)))
        return [sizes[label] for label in _result_labels(result, labels)]

    def free_axes(node: Application) -> free.FreeAxes:
        terms, result = _parse(node.equation, len(node.inputs))
        labels = list(map(_labels, terms, map(free.rank_of, node.inputs)))
        return free.FreeAxes(dict(enumerate(labels)), [_result_labels(result, labels)])

    def lower(inputs: list[Value], *, equation: str) -> Value:
        terms, result = _parse(equation, len(inputs))
        labels = [_labels(term, x.ndim) for term, x in zip(terms, inputs, strict=True)]
        wanted = _result_labels(result, labels)
        sizes = _sizes(labels, [x.shape for x in inputs], prim.broadcast_shapes)
        x, have = _simplified(inputs[0], labels[0], wanted + sum(labels[1:], []))
        if len(inputs) == 2:
            second = _without_repeats(*_simplified(inputs[1], labels[1], wanted + have), sizes)
            x, have = _contract(*_without_repeats(x, have, sizes), *second, wanted)
        x = prim.broadcast(_arranged(x, have, wanted), [sizes[label] for label in wanted])
        for axis, label in enumerate(wanted):
            if wanted.index(label) != axis:
                x = prim.select(_on_diagonal(x.shape, wanted.index(label), axis), x, 0)
        return x

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        terms, result = _parse(node.equation, len(node.inputs))
        operands = list(zip(terms, node.inputs, strict=True))
        return [
            _gradient(term, x, result, upstream, operands[:index] + operands[index + 1 :])
            if node.needs_gradient(index)
            else None
            for index, (term, x) in enumerate(operands)
        ]
