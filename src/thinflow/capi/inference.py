"""What the shape function of an op that is written in C works with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thinflow.core.errors import InvalidArgumentError
from thinflow.core.shapes import UNKNOWN, TensorShape


class Shape:
    def __init__(self, shape: TensorShape = UNKNOWN) -> None:
        self.shape = shape


class Dimension:
    value = -1

    def is_known(self) -> bool:
        return self.value >= 0


def checked_index(index: int, items: Sequence[Any], role: str) -> int:
    if not 0 <= index < len(items):
        raise InvalidArgumentError.of(f"The op has {len(items)} {role}s, so no number {index}.")
    return index


class Inference:
    def __init__(self, inputs: list[TensorShape], count: int, attrs: dict[str, Any]) -> None:
        self.inputs, self.outputs, self.attrs = inputs, [UNKNOWN] * count, attrs

    def get_input(self, index: int, result: Shape) -> None:
        result.shape = self.inputs[checked_index(index, self.inputs, "input")]

    def set_output(self, index: int, given: Shape) -> None:
        self.outputs[checked_index(index, self.outputs, "output")] = given.shape

    def forget_outputs(self) -> None:
        self.outputs = [UNKNOWN] * len(self.outputs)


def shape_of(context: Inference, *dims: int) -> Shape:
    return Shape(TensorShape(dims))


def rank(context: Inference, given: Shape) -> int:
    return -1 if given.shape.rank is None else given.shape.rank


def has_rank(context: Inference, given: Shape) -> bool:
    return given.shape.rank is not None


def require(method: str, context: Inference, given: Shape, wanted: int, result: Shape) -> None:
    result.shape = getattr(given.shape, method)(wanted)


def dimension(context: Inference, given: Shape, axis: int, result: Dimension) -> None:
    count = given.shape.rank or 0
    size = given.shape[axis] if -count <= axis < count else None
    result.value = -1 if size is None else size


def part(context: Inference, given: Shape, start: int, end: int, result: Shape) -> None:
    result.shape = UNKNOWN if given.shape.rank is None else given.shape[start:end]


def concatenate(context: Inference, first: Shape, second: Shape, result: Shape) -> None:
    result.shape = first.shape.concatenate(second.shape)
