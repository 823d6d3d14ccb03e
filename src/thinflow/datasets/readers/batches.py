"""Readers that put elements together into batches and windows, or take batches apart."""

from __future__ import annotations

import collections
import itertools

import numpy as np

from thinflow.core.errors import DataLossError, InvalidArgumentError
from thinflow.core.tensor import box
from thinflow.datasets.readers.base import (
    Block,
    Element,
    Reader,
    Stage,
    Tuning,
    count_of,
    join,
    reads,
    row,
    stack,
)
from thinflow.datasets.readers.sources import listing
from thinflow.ops.common import rows
from thinflow.ops.data.datasets import UNKNOWN, Plan


def take_blocks(reader: Reader, wanted: int) -> tuple[list[Block], int]:
    """The next `wanted` elements, or all that are left, in blocks; and how many they are."""
    blocks: list[Block] = []
    singles: list[Element] = []
    left = wanted
    while left:
        block = reader.block(left)
        if block is not None:
            blocks += [stack(singles), block] if singles else [block]
            singles = []
            left -= len(block[0])
        elif (element := next(reader, None)) is not None:
            singles.append(element)
            left -= 1
        else:
            break
    return [*blocks, stack(singles)] if singles else blocks, wanted - left


@reads("BatchDatasetV2", "ParallelBatchDataset")
class Batch(Stage):
    def __next__(self) -> Element:
        blocks, count = take_blocks(self.input, self.plan.batch_size)
        self._check_enough(count)
        return join(blocks)

    def _check_enough(self, count: int) -> None:
        if not count or (count < self.plan.batch_size and _drops_remainder(self.plan)):
            raise StopIteration

    def _elements(self) -> list[Element]:
        elements = list(itertools.islice(self.input, self.plan.batch_size))
        self._check_enough(len(elements))
        return elements

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        full, rest = divmod(count, plan.batch_size)
        return count if count < 0 else full + (rest > 0 and not _drops_remainder(plan))


def _drops_remainder(plan: Plan) -> bool:
    return plan.arguments.get("drop_remainder", False)


def _covering_shape(parts: tuple[np.ndarray, ...], wanted: list[int]) -> list[int]:
    """`wanted`, with the largest of the parts' sizes in the place of each -1."""
    for part in parts:
        if part.ndim != len(wanted):
            raise InvalidArgumentError.of(
                f"Every element must have the rank of the shape {wanted} that it is padded to, "
                f"but one has shape {list(part.shape)}."
            )
    largest = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    if any(0 <= limit < size for limit, size in zip(wanted, largest, strict=True)):
        raise DataLossError.of(f"Cannot pad an element of shape {largest} to shape {wanted}.")
    return [size if limit < 0 else limit for limit, size in zip(wanted, largest, strict=True)]


@reads("PaddedBatchDatasetV2")
class PaddedBatch(Batch):
    def __next__(self) -> Element:
        columns = zip(*self._elements(), strict=True)
        return list(map(_padded, columns, self.plan.padded_shapes, self.plan.padding_values))


def _padded(parts: tuple[np.ndarray, ...], wanted: np.ndarray, padding: np.ndarray) -> np.ndarray:
    shape = _covering_shape(parts, wanted.tolist())
    batch = np.full([len(parts), *shape], padding, padding.dtype)
    for index, part in enumerate(parts):
        batch[(index, *map(slice, part.shape), ...)] = part  # type: ignore[index]
    return batch


@reads("DenseToSparseBatchDataset")
class SparseBatch(Batch):
    def __next__(self) -> Element:
        (parts,) = zip(*self._elements(), strict=True)
        shape = _covering_shape(parts, self.plan.row_shape)
        indices = [np.argwhere(np.ones((1, *part.shape))) for part in parts]
        for number, each in enumerate(indices):
            each[:, 0] = number
        values = np.concatenate([part.ravel() for part in parts])
        return [rows.objects([np.concatenate(indices), values, np.array([len(parts), *shape])])]


@reads("UnbatchDataset")
class Unbatch(Stage):
    saved = ("input", "batch", "position", "length")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.batch: Element = []
        self.position = self.length = 0

    def __next__(self) -> Element:
        while self.position == self.length:
            batch = next(self.input)
            shapes = [column.shape for column in batch]
            if () in shapes or len({shape[0] for shape in shapes}) > 1:
                raise InvalidArgumentError.of(
                    f"To be unbatched, the components of an element must have one size on axis "
                    f"0, but their shapes are {shapes}."
                )
            self.batch, self.position, self.length = batch, 0, len(batch[0])
        self.position += 1
        return row(self.batch, self.position - 1)

    def block(self, most: int) -> Block | None:
        start, self.position = self.position, min(self.position + most, self.length)
        if start == self.position:
            return None
        return [column[start : self.position] for column in self.batch]

    @staticmethod
    def count(plan: Plan) -> int:
        source = plan.input_dataset
        count = count_of(source)
        shapes = source.arguments.get("output_shapes", ())
        size = next((shape[0] for shape in shapes if shape.rank and shape[0]), None)
        return count if count < 0 else UNKNOWN if size is None else count * size


@reads("RebatchDatasetV2")
class Rebatch(Reader):
    saved = ("rows", "turn")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.rows, self.turn = Unbatch(plan, tuning), 0

    def __next__(self) -> Element:
        sizes, dropping = self.plan.batch_sizes, self.plan.drop_remainder
        wanted = sizes[self.turn]
        blocks, count = take_blocks(self.rows, wanted)
        # The sizes are those of a group of replicas, all of which get a batch once one has.
        if count < wanted and (dropping or (not count and not self.turn)):
            raise StopIteration
        self.turn = (self.turn + 1) % len(sizes)
        if blocks:
            return join(blocks)
        shapes = [[0, *[size or 0 for size in shape[1:]]] for shape in self.plan.output_shapes]
        return [np.empty(s, t.numpy) for s, t in zip(shapes, self.plan.output_types, strict=True)]


@reads("WindowDataset")
class Window(Stage):
    saved = ("input", "buffer", "to_drop")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.buffer: collections.deque[Element] = collections.deque()
        self.to_drop = 0

    def __next__(self) -> Element:
        plan, buffer = self.plan, self.buffer
        while self.to_drop:
            buffer.popleft() if buffer else next(self.input)
            self.to_drop -= 1
        span = (plan.size - 1) * plan.stride + 1
        buffer.extend(itertools.islice(self.input, span - len(buffer)))
        if not buffer or (plan.drop_remainder and len(buffer) < span):
            raise StopIteration
        self.to_drop = plan.shift
        columns = zip(*itertools.islice(buffer, 0, None, plan.stride), strict=True)
        return [box(listing([column], 1)) for column in columns]

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        needed = (plan.size - 1) * plan.stride if plan.drop_remainder else 0
        return count if count < 0 else len(range(0, count - needed, plan.shift))
