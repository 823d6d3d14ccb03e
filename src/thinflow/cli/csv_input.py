"""Reads a model's inputs from CSV as people save it. What is ambiguous is an error, not a guess."""

from __future__ import annotations

import csv
import functools
import io
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from thinflow.cli.reporting import InputError, listed, note, shape_text
from thinflow.cli.values import Arrays, Specs
from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.type_spec import TensorSpec
from thinflow.formats import filesystem

_DELIMITERS = "\t;,|"
_SAMPLE_SIZE = 1 << 16
_DECLARED = re.compile(r"sep=(.)[,;\t]*(?=[\r\n])")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.I | re.A)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MISSING = frozenset({"na", "n/a", "#n/a", "null", "none", "-", "?"})
# Full-width signs and digits, as East Asian keyboards type them, and the typographic minus.
_AS_ASCII = {**{code + 0xFEE0: code for code in b"+,-.0123456789"}, 0x2212: ord("-")}
_TOTALS = frozenset({"total", "totals", "grandtotal", "sum"})
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True)
class CsvOptions:
    """What the user said about a file. `None` leaves it to be worked out."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    columns: str | None = None
    encoding: str = "utf-8"


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def read_csv(path: str, specs: Specs, options: CsvOptions) -> Arrays:
    """The inputs in a file with a row for each example."""
    table = _Table(path, specs, options)
    return {name: table.array(name, columns) for name, columns in table.assign().items()}


def _key(name: str) -> str:
    """A name apart from its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _tidy(cell: str) -> str:
    return cell.strip().translate(_AS_ASCII)


def _is_value(cell: str) -> bool:
    """Whether a cell is data rather than a heading, though perhaps in a form that is refused."""
    word = _tidy(cell).casefold()
    numeric = _NUMBER.fullmatch(word) or (
        not any(map(str.isalpha, word)) and re.search(r"\d", word)
    )
    return bool(numeric) or word in _MISSING or word in _TRUTH


def _row_shape(spec: TensorSpec) -> list[int | None]:
    """The shape of one example."""
    return [None] if spec.shape.rank is None else spec.shape.as_list()[1:]


def _width(spec: TensorSpec) -> int | None:
    """The number of columns that an input takes, if that is fixed."""
    shape = _row_shape(spec)
    return None if None in shape else int(np.prod(shape))  # type: ignore[arg-type]


class _Table:
    """The rows of a file, with its header told apart from its data."""

    def __init__(self, path: str, specs: Specs, options: CsvOptions) -> None:
        self.path, self.specs, self.options = path, specs, options
        self.numeric = all(spec.dtype is not dtypes.string for spec in specs.values())
        text = self._text()
        declared = _DECLARED.match(text)
        text = text[declared.end() :] if declared else text
        self.delimiter = options.delimiter or (declared and declared[1]) or self._delimiter(text)
        every = self._parse(text)
        self.rows = [row for row in every if row.filled]
        self.header = self._take_header()
        if not self.rows:
            raise InputError(f"{path} has no rows of data.")
        self.width = self._checked_width()
        first, last = (self.header or self.rows[0]).line, self.rows[-1].line
        blank = [row.line for row in every if not row.filled and first < row.line < last]
        if blank and self.width == 1:
            raise self._error(
                blank[0], "it is blank, which may be a missing value. Fill or remove it"
            )
        if blank:
            note(f"{path}: skipped the blank lines {listed(blank)}.")
        if len(self.rows) > 1 and _key(self.rows[-1].cells[0]) in _TOTALS:
            note(f"{path}, line {last}: it looks like a row of totals, but is run as an example.")

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}.")

    def _text(self) -> str:
        content, encoding = filesystem.read_bytes(self.path), self.options.encoding
        advice = "Save it as UTF-8, or give its --encoding, such as utf-16 or cp1252"
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise InputError(f"--encoding {encoding} is not a known encoding.") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise self._error(line, f"it is not {encoding} text. {advice}") from None
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise self._error(line, f"it has a zero byte, so is not {encoding} text. {advice}")
        return text

    def _delimiter(self, text: str) -> str:
        """The one that splits most lines. Among equals a comma comes late, as numbers have them."""
        if not self.numeric and len(self.specs) == 1 and self.options.columns is None:
            first = text.lstrip().partition("\n")[0]
            keys = set(map(_key, self.specs))
            for mark in _DELIMITERS:
                if mark in first and keys & set(map(_key, first.split(mark))):
                    return mark
            if _width(*self.specs.values()) == 1:
                return "\t" if self.path.lower().endswith(".tsv") else ","
        lines = re.sub(r'"[^"]*"', "", text[:_SAMPLE_SIZE]).splitlines()
        marks = _DELIMITERS.replace(self.options.decimal or ".", "")
        counts = {mark: sum(mark in line for line in lines) for mark in marks}
        most = max(counts.values())
        # A title may hold a comma, which must not outweigh the semicolons of every other line.
        return next(mark for mark in marks if counts[mark] > most * 0.7 or not most)

    def _parse(self, text: str) -> list[_Row]:
        csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
        file = io.StringIO(text, newline="")
        # Spaces before a text are part of it, unless the header has them too.
        heading = next(
            (line for line in text[:_SAMPLE_SIZE].splitlines() if self.delimiter in line), ""
        )
        skips = self.numeric or (len(self.specs) > 1 and f"{self.delimiter} " in heading)
        reader = csv.reader(file, delimiter=self.delimiter, strict=True, skipinitialspace=skips)
        rows, line = [], 1
        try:
            for cells in reader:
                rows.append(_Row(line, cells))
                line = reader.line_num + 1
        except csv.Error as error:
            raise self._error(line, f"its quotes do not pair up ({error})") from None
        return rows

    def _take_header(self) -> _Row | None:
        """Removes the header, and any titles above it, from the rows."""
        if self.options.header is False or not self.rows:
            return None
        chosen = (self.options.columns or "").split(",")
        named = self.options.columns and not all(each.strip().isdecimal() for each in chosen)
        keys = set(map(_key, chosen if named else self.specs))
        widest = max(row.filled for row in self.rows[:100])
        titles = 0
        for row in self.rows:
            is_title = row.filled == 1 < widest and not any(map(_is_value, row.cells))
            if not is_title or not (self.numeric or len(keys) > 1):
                break
            titles += 1
        first = self.rows[titles]
        by_name = keys <= set(map(_key, first.cells))
        found = self.options.header or by_name or named or self._looks_like_header(first)
        if titles:
            note(f"{self.path}: skipped the title above line {first.line}.")
        if found and not (self.options.header or by_name):
            note(f"{self.path}: took line {first.line} as a header: {listed(first.cells, 5)}.")
        del self.rows[: titles + bool(found)]
        return first if found else None

    def _looks_like_header(self, row: _Row) -> bool:
        cells = [cell.strip() for cell in row.cells if cell.strip()]
        if len(self.specs) > 1:
            return True
        # pandas heads columns that have no names with their numbers.
        counting = len(cells) > 1 and cells == list(map(str, range(len(cells))))
        values = list(map(_is_value, cells))
        if self.numeric and not counting and (all(values) or not any(values)):
            return not any(values)
        if self.numeric and not counting and len(self.rows) > 1:
            below = [_is_value(cell) for cell in self.rows[1].cells if cell.strip()]
            if below == values:
                return False
        problem = f"{listed(cells, 5)} could be a header or data. Give --header or --no-header"
        raise self._error(row.line, problem)

    def _checked_width(self) -> int:
        """The number of columns, apart from empty ones at the end."""
        rows = [self.header, *self.rows] if self.header else self.rows
        ends = [len(row.cells) for row in rows]
        for index, row in enumerate(rows):
            while not row.cells[ends[index] - 1].strip():
                ends[index] -= 1
        width = max(ends)
        for row, end in zip(rows, ends, strict=True):
            if self.header and ends[0] < end <= len(self.header.cells):
                problem = f"column {end} has no name, though line {row.line} fills it"
                raise self._error(self.header.line, f"{problem}. A header has to be one full row")
            if len(row.cells) < width or (self.header and end > ends[0]):
                widest = rows[ends.index(width)]
                odd, usual = (widest, row) if row is rows[0] else (row, rows[0])
                raise self._error(
                    odd.line,
                    f"it has {len(odd.cells)} fields between {self.delimiter!r}, but line "
                    f"{usual.line} has {len(usual.cells)}",
                )
        return width

    def _column(self, name: str) -> int | None:
        """The column that the header gives this name."""
        cells = self.header.cells if self.header else []
        found = [index for index, cell in enumerate(cells) if cell.strip() == name.strip()]
        found = found or [index for index, cell in enumerate(cells) if _key(cell) == _key(name)]
        if self.header and len(found) > 1:
            raise self._error(self.header.line, f"several columns are named {name!r}")
        return found[0] if found else None

    def _chosen_column(self, name: str) -> int:
        found = self._column(name)
        if found is None and name.strip().isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        if found is None:
            has = listed(self.header.cells) if self.header else f"{self.width} and no header"
            raise InputError(f"{self.path} has no column {name!r}. It has {has}.")
        return found

    def assign(self) -> dict[str, list[int]]:
        """The columns of each input."""
        if self.options.columns is not None:
            if len(self.specs) > 1:
                raise InputError("--columns is for a model with one input, or for NAME=FILE.")
            chosen = list(map(self._chosen_column, self.options.columns.split(",")))
            return dict.fromkeys(self.specs, chosen)
        if len(self.specs) > 1:
            return {name: [self._chosen_column(name)] for name in self.specs}
        ((name, spec),) = self.specs.items()
        own = self._column(name) if _width(spec) == 1 else None
        return {name: self._columns_in_order(name) if own is None else [own]}

    def _columns_in_order(self, name: str) -> list[int]:
        """All of them, or all but those of text if exactly these are too many for an input."""
        every = list(range(self.width))
        if self.header is None:
            return every
        numbers = [c for c in every if any(_is_value(row.cells[c]) for row in self.rows)]
        used = numbers if self.numeric and len(numbers) == _width(self.specs[name]) else every
        if len(used) > 1 and _width(self.specs[name]) in (None, len(used)):
            names = listed(self.header.cells[column] for column in used)
            note(
                f"{self.path}: the model has no names for its columns, so {name!r} is "
                f"{names}, in that order. --columns chooses others."
            )
        return used

    def array(self, name: str, columns: list[int]) -> np.ndarray:
        """The value of an input, from these columns."""
        spec = self.specs[name]
        shape = _row_shape(spec)
        known = int(np.prod([size for size in shape if size is not None]))
        free = shape.count(None)
        if free > 1 or (len(columns) % known if free and known else len(columns) != known):
            has = f" ({listed(self.header.cells[: self.width])})" if self.header else ""
            raise InputError(
                f"{self.path} has {len(columns)} columns{has} between {self.delimiter!r}, but each "
                f"example for {name!r} has the shape {shape_text(shape)}. Choose columns with "
                "--columns, or give the --delimiter or the --decimal mark."
            )
        values: Any
        if spec.dtype is dtypes.string:
            values = [[row.cells[column].encode() for column in columns] for row in self.rows]
        else:
            decimal = self.options.decimal or self._decimal_mark(columns)
            values = [[self._number(r, c, spec.dtype, decimal) for c in columns] for r in self.rows]
        sizes = [-1 if size is None else size for size in shape]
        return np.array(values, spec.dtype.numpy).reshape(len(self.rows), *sizes)

    def _decimal_mark(self, columns: list[int]) -> str:
        """The mark that the numbers show. 1.234 and 1,234 show nothing: they may be thousands."""
        doubtful = None
        for row in self.rows:
            for cell in (_tidy(row.cells[column]) for column in columns):
                if cell.count(".") + cell.count(",") != 1:
                    continue
                if not _GROUPED.fullmatch(cell):
                    return "," if "," in cell else "."
                if "," in cell or self.delimiter == ";":
                    doubtful = doubtful or (row.line, cell)
        if doubtful:
            line, cell = doubtful
            raise self._error(
                line, f"{cell} may be a fraction or thousands. Give the --decimal mark"
            )
        return "."

    def _number(self, row: _Row, column: int, dtype: DType, decimal: str) -> Any:
        cell = _tidy(row.cells[column])
        text = cell if decimal == "." else cell.replace(".", "!").replace(decimal, ".")
        problem = f"{cell!r} is not a plain number with {decimal!r} as its decimal mark"
        if not cell:
            problem = "it is empty" + ". Write nan for a missing value" * dtype.is_floating
        elif dtype is dtypes.bool:
            if cell.casefold() in _TRUTH:
                return _TRUTH[cell.casefold()]
            problem = f"{cell!r} is not true, false, 1 or 0"
        elif _NUMBER.fullmatch(text):
            number = _fitting(text, dtype)
            if number is not None:
                return number
            problem = f"{dtype.name} cannot hold {cell}"
        raise InputError(f"{self.path}, line {row.line}, column {column + 1}: {problem}.")


def _fitting(text: str, dtype: DType) -> float | None:
    """The number, if the dtype can hold it."""
    number = float(text)
    if dtype.is_integer:
        if not number.is_integer():
            return None
        whole = int(Decimal(text))
        return whole if dtype.min <= whole <= dtype.max else None
    is_word = text[-1].isalpha()
    return number if is_word or abs(number) <= _largest(dtype) else None


@functools.cache
def _largest(dtype: DType) -> float:
    return float(dtype.real_dtype.max)
