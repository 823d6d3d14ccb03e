"""The `free_axes` rules of ops, by which `thinflow.independence` proves rows independent.

An axis is free if the op treats each position along it by itself, and all positions alike. Cutting
the inputs along such an axis cuts the outputs in the same places, and changes no value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from thinflow.core import static
from thinflow.core.graph import Application
from thinflow.core.tensor import Tensor

Labels = Sequence[Hashable]
"""A label for each axis, as in an Einstein sum. `None` marks an axis that is not free."""


class FreeAxes(NamedTuple):
    """Axes with one label are one free axis, along which an input of size 1 may be broadcast.

    An input that has no labels is used whole. Labels that are left off at the end are `None`.
    """

    inputs: Mapping[int, Labels]
    outputs: Sequence[Labels]


Rule = Callable[[Application], FreeAxes]
"""It raises `ValueError` if too little is known about the node."""


def rank_of(tensor: Tensor) -> int:
    if tensor.shape.rank is None:
        raise ValueError("The rank is unknown")
    return tensor.shape.rank


def known(tensor: Tensor) -> list[int]:
    """The integers in a constant."""
    value = static.constant_value(tensor)
    if value is None:
        raise ValueError("The value is unknown")
    return value.ravel().tolist()


def all_but(tensor: Tensor, used: Collection[int]) -> list[int | None]:
    """Labels that leave every axis free but some, which may count from the end."""
    rank = rank_of(tensor)
    return [None if axis in used or axis - rank in used else axis for axis in range(rank)]


def alike(node: Application, labels: Labels, inputs: Collection[int] = (0,)) -> FreeAxes:
    """The same labels for some inputs and for every output."""
    return FreeAxes(dict.fromkeys(inputs, labels), [labels] * len(node.outputs))


def first(*inputs: int) -> Rule:
    """The first axis of these inputs and of every output is a batch."""
    return lambda node: alike(node, [0], inputs)


def leading(*inputs: int, but: int = 0) -> Rule:
    """All axes of these inputs `but` the last few broadcast, and lead in every output.

    With no input named, it means all of them.
    """

    def rule(node: Application) -> FreeAxes:
        labels = {
            index: range(but - rank_of(node.inputs[index]), 0)
            for index in inputs or range(len(node.inputs))
        }
        return FreeAxes(labels, [max(labels.values(), key=len)] * len(node.outputs))

    return rule


def along(axis: int, data: slice = slice(1)) -> Rule:
    """The op works along the axes that input number `axis` names, and keeps its `data`'s rank."""

    def rule(node: Application) -> FreeAxes:
        inputs = range(len(node.inputs))[data]
        return alike(node, all_but(node.inputs[inputs[0]], known(node.inputs[axis])), inputs)

    return rule


def reducing(node: Application) -> FreeAxes:
    """The axes that the second input names are reduced."""
    labels = all_but(node.inputs[0], known(node.inputs[1]))
    kept = [label for label in labels if label is not None or node.attrs.get("keep_dims")]
    return FreeAxes({0: labels}, [kept])


def inserting(axis: Callable[[Application], int], data: slice = slice(1)) -> Rule:
    """The output has the axes of its `data`, and a new one."""

    def rule(node: Application) -> FreeAxes:
        inputs = range(len(node.inputs))[data]
        labels = all_but(node.inputs[inputs[0]], ())
        place = axis(node) % (len(labels) + 1)
        return FreeAxes(dict.fromkeys(inputs, labels), [[*labels[:place], None, *labels[place:]]])

    return rule


def removing(axes: Callable[[Application], Collection[int]]) -> Rule:
    """Every output has the axes of the first input, less some."""

    def rule(node: Application) -> FreeAxes:
        labels = all_but(node.inputs[0], axes(node))
        kept = [label for label in labels if label is not None]
        return FreeAxes({0: labels}, [kept] * len(node.outputs))

    return rule


def unchanged_where(argument: int, neutral: int) -> Rule:
    """An input has an entry or a row for each axis, which is `neutral` for those left alone."""

    def rule(node: Application) -> FreeAxes:
        entries = static.partial_value(node.inputs[argument])
        if entries is None:
            raise ValueError("The argument is unknown")
        rows = enumerate(entries.reshape(len(entries), -1).tolist())
        return alike(node, [axis if set(row) == {neutral} else None for axis, row in rows])

    return rule


def gathering(node: Application, params: int | None, axis: int, batch_dims: int = 0) -> FreeAxes:
    """The second input picks along an axis of the first, whose rank is `params` if it is known."""
    count = rank_of(node.inputs[1])
    batch_dims += count * (batch_dims < 0)
    picks = [*range(batch_dims), *(("index", each) for each in range(batch_dims, count))]
    if params is None:
        if axis or batch_dims:
            raise ValueError("The rank is unknown")
        return FreeAxes({1: picks}, [picks])
    axis %= params
    before, after = range(axis), range(axis + 1, params)
    output = [*before, *picks[batch_dims:], *after]
    return FreeAxes({0: [*before, None, *after], 1: picks}, [output])


def images(node: Application) -> FreeAxes:
    """A window slides over each of a batch of images, and not along the batch."""
    for name in ("ksize", "ksizes", "strides"):
        if node.attrs[name][0] != 1 if name in node.attrs else name in _input_names(node):
            raise ValueError("The window may span several images")
    if any(node.attrs.get("explicit_paddings", ())[:2]):
        raise ValueError("The batch is padded")
    return alike(node, [0])


def _input_names(node: Application) -> list[str]:
    return [argument.name for argument in node.op_def.inputs]
