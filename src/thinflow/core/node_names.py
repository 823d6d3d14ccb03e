"""Names nodes as TensorFlow does, since programs fetch and feed tensors by their default names.

There, an op opens a name scope and then converts its arguments, which gives `add/y`. Here
arguments are converted first, so the op renames the nodes that conversion left for it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from thinflow.core.context import context

if TYPE_CHECKING:
    from thinflow.core.graph import Operation

_NUMBERED = re.compile(r"(.*)_(\d+)")


class NodeNames:
    """The part of a graph that hands out names."""

    def __init__(self) -> None:
        self._by_name: dict[str, Operation] = {}
        self._name_counts: dict[str, int] = {}
        self.conversions: set[Operation] = set()
        """The nodes that have just converted arguments, and wait for the op that takes them."""

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """`name` under the present name scope, numbered if it is taken."""
        scope = context.name_scope if context.graph is self else ""
        return self._numbered(scope + name, mark_as_used)

    def _numbered(self, name: str, mark_as_used: bool = True) -> str:
        # TensorFlow ignores case here.
        unique, count = name, self._name_counts.get(name.lower(), 0)
        while unique.lower() in self._name_counts:
            unique, count = f"{name}_{count}", count + 1
        if mark_as_used:
            self._name_counts[name.lower()] = count
            self._name_counts[unique.lower()] = 1
        return unique

    def rename(self, node: Operation, name: str, exactly: bool = False) -> None:
        """Gives a new node another name, and its converted arguments too.

        The name is numbered if it is taken. With `exactly`, the node that has it moves instead.
        """
        old = node.name
        if old == name:
            return
        self._release(old)
        if exactly and name in self._by_name:
            self._move(self._by_name[name], self._numbered(name))
        if exactly:
            self._name_counts.setdefault(name.lower(), 1)
        self._move(node, name if exactly else self._numbered(name))

    def _move(self, node: Operation, name: str) -> None:
        old, node.name = node.name, name
        if self._by_name.get(old) is node:
            del self._by_name[old]
        self._by_name[name] = node
        for argument in node.converted:
            self.rename(argument, name + argument.name[len(old) :])

    def _release(self, name: str) -> None:
        del self._by_name[name]
        self._name_counts.pop(name.lower(), None)
        if (numbered := _NUMBERED.fullmatch(name.lower())) and numbered[1] in self._name_counts:
            count = min(self._name_counts[numbered[1]], int(numbered[2]))
            self._name_counts[numbered[1]] = max(count, 1)

    def _name_arguments(self, node: Operation) -> None:
        """Names the conversions that a new node takes after it and its inputs."""
        for tensor, label in zip(node.inputs, _input_labels(node), strict=False):
            if (argument := tensor.op) in self.conversions:
                self.conversions.remove(argument)
                is_read = argument.type == "ReadVariableOp"
                self.rename(argument, f"{node.name}/{argument.type if is_read else label}")
                node.converted += (argument,)


def _input_labels(node: Operation) -> Iterator[str]:
    if node.type == "Pack":
        yield from map(str, range(len(node.inputs)))
        return
    op = node.op_def
    for argument, group in zip(
        op.inputs, op.group(op.inputs, node.inputs, node.attrs), strict=True
    ):
        if argument.is_list:
            yield from (f"{argument.name}_{index}" for index in range(len(group)))
        else:
            yield argument.name
