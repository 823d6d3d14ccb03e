"""Finds the facts about a node's outputs from those about its inputs.

Nearly every op says all that is needed in its `free_axes`. The rules that are registered here are
for ops that compute with the number of rows, or with positions among them.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar, cast

from thinflow.core.graph import Operation
from thinflow.core.tensor import Tensor
from thinflow.independence.facts import (
    ONE,
    SHARED,
    Fact,
    Finding,
    Mixed,
    OneRow,
    Rows,
    Size,
    is_shared,
)
from thinflow.ops.common import axes as free


class Use(NamedTuple):
    """A node, with shapes inferred anew for any number of rows, and what is known of its inputs."""

    node: Operation
    inputs: Sequence[Finding]

    @property
    def facts(self) -> list[Fact]:
        return [each.fact for each in self.inputs]

    def shared(self, *indices: int) -> bool:
        return all(is_shared(self.inputs[index].fact) for index in indices)

    def mixed(self) -> Mixed:
        """The verdict on an output of which nothing is proved. It names the first cause."""
        earlier = (fact for fact in self.facts if isinstance(fact, Mixed))
        return next(earlier, Mixed(f"{self.node.describe()} may mix them"))

    def rows(self, size: Size, output: int = 0) -> Rows:
        """An output that has the rows along its first axis."""
        return Rows(0, (size, *static_dims(self.node.outputs[output])[1:]))


Rule = Callable[[Use], "Fact | Sequence[Fact] | None"]
"""It gives the fact about each output, or declines with `None` or a `ValueError`."""
_Rule = TypeVar("_Rule", bound=Rule)
_RULES: dict[str, list[Rule]] = collections.defaultdict(list)


def rule(*ops: str) -> Callable[[_Rule], _Rule]:
    """Registers a rule for some ops. The name `rearranges` stands for all that have that flag."""

    def register(function: _Rule) -> _Rule:
        for name in ops:
            _RULES[name].append(function)
        return function

    return register


def facts_of(use: Use) -> Sequence[Fact]:
    op = use.node.op_def
    rules = [*_RULES.get(op.name, ()), *_RULES["rearranges"] * op.rearranges]
    for each in (*rules, without_rows, along_free_axes):
        try:
            found = each(use)
        except ValueError:
            continue
        if found is not None:
            return [found] * len(use.node.outputs) if isinstance(found, Fact) else found
    return [use.mixed()] * len(use.node.outputs)


def static_dims(tensor: Tensor) -> tuple[Size, ...]:
    free.rank_of(tensor)
    return tuple(Size.unknown() if size is None else Size(size) for size in tensor.shape)


def without_rows(use: Use) -> Fact | None:
    """Whatever is computed from one row, or from none, depends on no other."""
    others = [fact for fact in use.facts if not is_shared(fact)]
    if not others:
        return SHARED
    return others[0] if all(isinstance(fact, OneRow) for fact in others) else None


def free_axes_of(node: Operation) -> free.FreeAxes:
    """`ValueError` if the op declares none, or if too little is known about the node."""
    declared = free.leading() if node.op_def.elementwise else node.op_def.free_axes
    if declared is None:
        raise ValueError("The op has no free axes")
    return cast(free.FreeAxes, declared(node))


def along_free_axes(use: Use) -> Sequence[Fact] | None:
    axes = free_axes_of(use.node)
    carriers = [(index, fact) for index, fact in enumerate(use.facts) if not is_shared(fact)]
    layouts = set()
    for index, fact in carriers:
        labels = axes.inputs.get(index, ())
        if not isinstance(fact, Rows) or fact.axis >= len(labels):
            return None
        layouts.add((labels[fact.axis], fact.size, fact.outer))
    (label, size, outer), *others = layouts
    if others or label is None:
        return None
    sizes = _sizes_by_label(use, axes)
    # A shared input that is not broadcast along the rows would treat them by their position.
    if sizes[label] != [size] * len(carriers):
        return None
    results: list[Fact] = []
    for tensor, labels in zip(use.node.outputs, axes.outputs, strict=True):
        if list(labels).count(label) != 1 or tensor.shape.rank is None:
            results.append(use.mixed())
            continue
        dims = list(static_dims(tensor))
        for axis, each in enumerate(labels[: len(dims)]):
            if each == label or (dims[axis].names and len(set(sizes.get(each, ()))) == 1):
                dims[axis] = sizes[each][0]
        results.append(Rows(list(labels).index(label), tuple(dims), outer))
    return results


def _sizes_by_label(use: Use, axes: free.FreeAxes) -> dict[Hashable, list[Size]]:
    """The sizes that the inputs have along each free axis, less those that are broadcast."""
    sizes: dict[Hashable, list[Size]] = collections.defaultdict(list)
    for index, labels in axes.inputs.items():
        tensor, fact = use.inputs[index].tensor, use.inputs[index].fact
        dims = fact.dims if isinstance(fact, Rows) else static_dims(tensor)
        for label, size in zip(labels, dims, strict=False):
            if label is not None and size != ONE:
                sizes[label].append(size)
    return sizes
