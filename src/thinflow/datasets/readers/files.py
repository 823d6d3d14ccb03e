"""Readers of records, lines and CSV rows."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from thinflow.core.errors import DataLossError, InvalidArgumentError, OpError
from thinflow.core.graph import OPS
from thinflow.core.tensor import box
from thinflow.datasets.readers import blocks
from thinflow.datasets.readers.base import Tuning, attempt, reads, unwrap
from thinflow.datasets.readers.blocks import Block, Element
from thinflow.datasets.readers.buffers import Bulk
from thinflow.formats import filesystem
from thinflow.formats.records import open_decompressed, read_records
from thinflow.ops.common import rows
from thinflow.ops.data.csv_fields import csv_fields
from thinflow.ops.data.datasets import Plan

_RUN_BYTES = 1 << 17


class Files(Bulk):
    """Reads one file after another. An error in a file ends it, and the next one is read."""

    saved: ClassVar[tuple[str, ...]] = ("opened", "taken", "failure", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.opened = self.taken = 0
        self.failure: OpError | None = None
        self.items: Iterator[Any] = iter(())

    def read(self, path: str, compression: str) -> Iterator[Any]:
        raise NotImplementedError

    def _open(self, number: int) -> None:
        self.path = filesystem.as_text(self.plan.filenames[number])
        self.items = self.read(self.path, self.plan.compression_type.decode())

    def _take(self, most: int) -> list[Any]:
        """Up to `most` items of one file. There are none at the end, or with an error waiting."""
        items: list[Any] = []
        while self.failure is None:
            try:
                items.extend(itertools.islice(self.items, most))
            except OpError as error:
                self.failure = error
            except BaseException:  # It ends a generator, which must not pass for the file's end.
                self._open_again()
                raise
            if items or self.failure or self.opened == len(self.plan.filenames):
                break
            self._open(self.opened)
            self.opened, self.taken = self.opened + 1, 0
        self.taken += len(items)
        return items

    def _one(self) -> Any:
        items = self._take(1)
        if items:
            return items[0]
        failure, self.failure = self.failure, None
        unwrap(failure)
        raise StopIteration

    def one(self) -> Element:
        return [box(self._one())]

    def many(self, most: int) -> Block | None:
        items = self._take(most if self.calls else min(most, 4))  # Each may be huge.
        return [rows.objects(items)] if items else None

    def load(self, state: Any) -> None:
        super().load(state)
        if self.failure is None:
            self._open_again()

    def _open_again(self) -> None:
        if self.opened:
            self._open(self.opened - 1)
            self.items = itertools.islice(self.items, self.taken, None)


@reads("TFRecordDataset")
class Records(Files):
    def read(self, path: str, compression: str) -> Iterator[bytes]:
        return read_records(path, compression)


def _runs_of_lines(path: str, compression: str) -> Iterator[bytes]:
    """A UTF-8 file in pieces that end where a line does, and without a byte-order mark."""
    with open_decompressed(path, compression) as file, filesystem.translated_errors(path):
        first = file.readline()
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InvalidArgumentError.of(f"{path} is UTF-16 text. Save it as UTF-8.")
        if first := first.removeprefix(codecs.BOM_UTF8):
            yield first
        # Each whole line is passed on before the next read, which may wait or meet damage.
        while run := file.read1(_RUN_BYTES):  # type: ignore[attr-defined]
            end = run.rfind(b"\n") + 1
            if end:
                yield run[:end]
            if end < len(run):
                yield run[end:] + file.readline()


@reads("TextLineDataset")
class Lines(Files):
    def read(self, path: str, compression: str) -> Iterator[bytes]:
        runs = enumerate(_runs_of_lines(path, compression))
        return itertools.chain.from_iterable(itertools.starmap(_lines_in, runs))


def _lines_in(number: int, run: bytes) -> list[bytes]:
    """Carriage returns are dropped, unless they are all that a file has to end its lines."""
    if number == 0 and not run.endswith(b"\n"):
        return run.splitlines()
    return run.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")


@reads("FixedLengthRecordDatasetV2")
class FixedLengthRecords(Files):
    def read(self, path: str, compression: str) -> Iterator[bytes]:
        return _fixed_length_records(self.plan, path, compression)


def _fixed_length_records(plan: Plan, path: str, compression: str) -> Iterator[bytes]:
    size, header, footer = plan.record_bytes, plan.header_bytes, plan.footer_bytes
    uneven = (
        f"Without its header of {header} bytes and its footer of {footer}, {path} is not a whole "
        f"number of records of {size} bytes."
    )
    with open_decompressed(path, compression) as file, filesystem.translated_errors(path):
        if not compression and (filesystem.status(path).length - header - footer) % size:
            raise InvalidArgumentError.of(uneven)
        file.read(header)
        held = file.read(footer)
        while len(held := held + file.read(size)) == size + footer:
            yield held[:size]
            held = held[size:]
        if len(held) != footer:
            raise DataLossError.of(uneven)


def csv_records(
    path: str, compression: str, delimiter: bytes, quoting: bool
) -> Iterator[tuple[int, bytes]]:
    """Each row, with the number of its first line. A row may span lines."""
    return itertools.chain.from_iterable(_runs_of_records(path, compression, delimiter, quoting))


def _runs_of_records(
    path: str, compression: str, delimiter: bytes, quoting: bool
) -> Iterator[Iterable[tuple[int, bytes]]]:
    # Only a quote at the start of a field opens one, so a stray quote spoils no more than its row.
    mark = re.escape(delimiter)
    field = rb'(?:"(?:[^"]|"")*+"|[^"%s][^%s]*+|)' % (mark, mark)
    opens = re.compile(rb'(?:%s%s)*+"(?:[^"]|"")*+' % (field, mark)).fullmatch
    number, first, parts = 1, 0, list[bytes]()
    for run in _runs_of_lines(path, compression):
        if not parts and not (quoting and b'"' in run):
            yield enumerate(lines := run.splitlines(), number)
            number += len(lines)
            continue
        records = []
        for line in run.splitlines(True):
            first = first if parts else number
            if opens(b'"' + line) if parts else line.count(b'"') % 2 and opens(line):
                parts.append(line)
            else:
                records.append((first, b"".join([*parts, line]).rstrip(b"\r\n")))
                parts = []
            number += 1
        yield records
    if parts:
        raise InvalidArgumentError.of(f"{path}, line {first}: a quote is never closed.")


@reads("CSVDatasetV2")
class Csv(Files):
    saved = ("opened", "taken", "failure", "waiting", "ready")

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        super().__init__(plan, tuning)
        self.waiting: list[Any] = []
        """Rows, last first, that have been read and not yet decoded."""

    def read(self, path: str, compression: str) -> Iterator[tuple[int, bytes]]:
        plan = self.plan
        records = csv_records(path, compression, plan.field_delim, plan.use_quote_delim)
        # With a single column, a blank line is a row whose value is missing.
        if len(plan.output_types) + len(plan.exclude_cols) > 1 or any(plan.select_cols):
            records = (
                each for each in records if each[1].strip(b" ") or plan.field_delim in each[1]
            )
        return itertools.islice(records, int(plan.header), None)

    def _decoded(self, records: list[tuple[int, bytes]]) -> Block:
        plan, op = self.plan, OPS["DecodeCSV"]
        chosen = plan.select_cols
        if plan.exclude_cols:
            width = len(csv_fields(records[0][1], plan.field_delim, plan.use_quote_delim))
            chosen = [index for index in range(width) if index not in plan.exclude_cols]
        missing = plan.na_value or b"\0"
        texts = rows.objects([text or missing for _, text in records])
        return op.kernel(
            texts,
            plan.record_defaults,
            OUT_TYPE=plan.output_types,
            field_delim=plan.field_delim.decode("utf-8", "surrogateescape"),
            use_quote_delim=plan.use_quote_delim,
            na_value=missing.decode("utf-8", "surrogateescape"),
            select_cols=chosen,
        )

    def one(self) -> Element:
        record = self.waiting.pop() if self.waiting else self._one()
        try:
            return blocks.row(self._decoded([record]), 0)
        except ValueError as error:
            problem = str(error).replace(" in record 0", "")
            raise InvalidArgumentError.of(f"{self.path}, line {record[0]}: {problem}") from None

    def many(self, most: int) -> Block | None:
        records = self.waiting[: -most - 1 : -1] or self._take(most)
        del self.waiting[-most:]
        count = len(records)
        # Halving finds the rows before a bad one. That is left to `one`, which names its line.
        while count > 1 and isinstance(
            block := attempt(self._decoded, records[:count]), ValueError
        ):
            count //= 2
        count *= count > 1
        self.waiting += records[count:][::-1]
        return unwrap(block) if count else None
