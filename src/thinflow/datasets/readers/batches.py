"""Readers that put elements together into batches and windows, or take batches apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from thinflow.core.errors import DataLossError, InvalidArgumentError
from thinflow.core.tensor import box
from thinflow.core.types import Array
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.base import Reader, Stage, Tuning, attempt, count_of, reads
from thinflow.datasets.readers.blocks import Block, Column, Element
from thinflow.datasets.readers.buffers import Backlog, BulkStage, Feed, read_into
from thinflow.datasets.readers.sources import dataset_of
from thinflow.ops.common import rows
from thinflow.ops.data.datasets import UNKNOWN, Plan


@reads("BatchDatasetV2", "ParallelBatchDataset")
class Batch(BulkStage):
    def one(self) -> Element:
        found: list[Block] = []
        count = read_into(found, self.feed, self.plan.batch_size)
        if not count or (count < self.plan.batch_size and _drops_remainder(self.plan)):
            raise StopIteration
        return self.batch_of(blocks.merged(found))

    def batch_of(self, block: Block) -> Element:
        return blocks.stacked(block)

    def many(self, most: int) -> Block | None:
        """Several batches are one more axis, if their elements come stacked."""
        size = self.plan.batch_size
        block = (
            self.feed.block(most * size)
            if type(self) is Batch and most > 1 and self.calls > 1 and self.works_ahead
            else None
        )
        if block is None:
            return None
        is_loose = any(isinstance(column, list) for column in block)
        count = 0 if is_loose else blocks.length(block) // size
        self.waiting.put_back(blocks.part(block, slice(count * size, None)))
        if not count:
            return None
        return [each[: count * size].reshape(count, size, *each.shape[1:]) for each in block]  # type: ignore[union-attr]

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        full, rest = divmod(count, plan.batch_size)
        return count if count < 0 else full + (rest > 0 and not _drops_remainder(plan))


def _drops_remainder(plan: Plan) -> bool:
    return plan.arguments.get("drop_remainder", False)


def _covering_shape(parts: list[Array], wanted: list[int]) -> list[int]:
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
    def batch_of(self, block: Block) -> Element:
        return list(map(_padded, block, self.plan.padded_shapes, self.plan.padding_values))


def _padded(column: Column, wanted: Array, padding: Array) -> Array:
    if not isinstance(column, list):
        shape = _covering_shape([blocks.item(column, 0)], wanted.tolist())
        if list(column.shape[1:]) == shape:
            return column
    parts = blocks.loose(column)
    shape = _covering_shape(parts, wanted.tolist())
    if not shape:
        return blocks.stacked([parts])[0]
    batch = np.full([len(parts), *shape], padding, padding.dtype)
    if len(shape) == 1 and batch.nbytes <= len(parts) << 12:
        values, splits = blocks.end_to_end(parts)
        batch[np.arange(shape[0]) < np.diff(splits)[:, None]] = np.asarray(values)
        return batch
    for index, part in enumerate(parts):
        batch[(index, *map(slice, part.shape), ...)] = part  # type: ignore[index]
    return batch


@reads("DenseToSparseBatchDataset")
class SparseBatch(Batch):
    def batch_of(self, block: Block) -> Element:
        parts = blocks.loose(block[0])
        shape = _covering_shape(parts, self.plan.row_shape)
        indices = [np.argwhere(np.ones((1, *part.shape))) for part in parts]
        for number, each in enumerate(indices):
            each[:, 0] = number
        values = np.concatenate([part.ravel() for part in parts])
        return [rows.objects([np.concatenate(indices), values, np.array([len(parts), *shape])])]


@reads("UnbatchDataset")
class Unbatch(Stage):
    saved = ("input", "batch", "position", "length", "waiting")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.batch: Element = []
        self.position = self.length = 0
        self.waiting = Backlog()
        self.feed = Feed(self.input, self.waiting)

    def _find_a_row(self) -> None:
        while self.position == self.length:
            batch = next(self.feed)
            shapes = [column.shape for column in batch]
            if () in shapes or len({shape[0] for shape in shapes}) > 1:
                raise InvalidArgumentError.of(
                    f"To be unbatched, the components of an element must have one size on axis "
                    f"0, but their shapes are {shapes}."
                )
            self.batch, self.position, self.length = batch, 0, len(batch[0])

    def __next__(self) -> Element:
        self._find_a_row()
        self.position += 1
        return blocks.row(self.batch, self.position - 1)

    def block(self, most: int) -> Block | None:
        failure = attempt(self._find_a_row) if self.feed.gives_blocks else None
        if failure is not None and not isinstance(failure, StopIteration):
            self.waiting.items.appendleft(failure)
        start, self.position = self.position, min(self.position + most, self.length)
        return (
            blocks.part(self.batch, slice(start, self.position)) if start < self.position else None
        )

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
        found: list[Block] = []
        count = read_into(found, self.rows, wanted)
        # The sizes are those of a group of replicas, all of which get a batch once one has.
        if count < wanted and (dropping or (not count and not self.turn)):
            raise StopIteration
        self.turn = (self.turn + 1) % len(sizes)
        if found:
            return blocks.stacked(blocks.merged(found))
        shapes = [[0, *[size or 0 for size in shape[1:]]] for shape in self.plan.output_shapes]
        return [np.empty(s, t.numpy) for s, t in zip(shapes, self.plan.output_types, strict=True)]


@reads("WindowDataset")
class Window(BulkStage):
    """Each window is a view of one block, which holds as much of the input as has been read."""

    saved = ("input", "buffer", "to_drop", "waiting", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.buffer: Block = ()
        self.to_drop = self.row_bytes = 0
        self.span = (plan.size - 1) * plan.stride + 1

    @property
    def held(self) -> int:
        return blocks.length(self.buffer) if self.buffer else 0

    def _drop(self) -> None:
        dropped = min(self.to_drop, self.held)
        self.buffer = blocks.part(self.buffer, slice(dropped, None)) if dropped < self.held else ()
        self.to_drop -= dropped

    def _cut(self) -> Element:
        window = blocks.part(self.buffer, slice(0, self.span, self.plan.stride))
        if not self.row_bytes:
            self.row_bytes = blocks.bytes_in(window) // blocks.length(window) + 64
        self.to_drop = self.plan.shift
        self._drop()
        return [box(dataset_of([column])) for column in window]

    def one(self) -> Element:
        self._drop()
        while self.to_drop:
            next(self.feed)
            self.to_drop -= 1
        found = [self.buffer] if self.buffer else []
        try:
            read_into(found, self.feed, max(self.span - self.held, 0))
        finally:
            self.buffer = blocks.merged(found) if found else ()
        if not self.buffer or (self.plan.drop_remainder and self.held < self.span):
            raise StopIteration
        return self._cut()

    def weigh(self, made: Block | Element, count: int) -> None:
        self.element_bytes = self.row_bytes * self.plan.shift

    def many(self, most: int) -> Block | None:
        self._drop()
        missing = self.to_drop + (most - 1) * self.plan.shift + self.span - self.held
        if missing > 0 and (block := self.feed.take(missing)):
            self.buffer = blocks.merged([self.buffer, block]) if self.buffer else block
            self._drop()
        windows: list[Element] = []
        while len(windows) < most and self.held >= self.span:
            windows.append(self._cut())
        return blocks.of_elements(windows) if windows else None

    def save(self) -> Any:
        state = super().save()
        state[1] = blocks.elements_of(self.buffer)
        return state

    def load(self, state: Any) -> None:
        self.buffer = []
        super().load(state)
        self.buffer = blocks.of_elements(state[1])

    @staticmethod
    def count(plan: Plan) -> int:
        count = count_of(plan.input_dataset)
        needed = (plan.size - 1) * plan.stride if plan.drop_remainder else 0
        return count if count < 0 else len(range(0, count - needed, plan.shift))
