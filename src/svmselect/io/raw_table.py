"""A table as it is stored in a file, before any column has a role."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from svmselect.errors import InputError, format_suggestion
from svmselect.io.options import ColumnFinder, ParseOptions, normalize_name, normalize_names

OUTER_COLUMN_COUNT = 30
NUMBER = re.compile(r"[-+\u2212]?(\d([\d.,']|\s(?=\d{3}\b))*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass
class RawTable:
    """Column names, numbers and text, with one row for each sample. A missing text cell is ""."""

    names: list[str]
    numbers: Any  # Dense or CSR; NaN where a value is missing, and in the columns of `text`.
    lines: np.ndarray  # Each row's line number in the file; its column number if `is_transposed`.
    options: ParseOptions
    text: dict[int, np.ndarray] = field(default_factory=dict)  # The columns that are not plain numbers.
    notes: list[str] = field(default_factory=list)
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, object))  # Empty until they are known.
    annotations: dict[str, np.ndarray] = field(default_factory=dict)  # Text by row, outside the table.

    # What the format or a label file declares.
    has_header: bool = True
    is_matrix: bool = False  # Whether every column but `identifier_columns` is a feature.
    default_target: int | None = None
    nominal_columns: frozenset[int] = frozenset()
    date_columns: frozenset[int] = frozenset()
    identifier_columns: tuple[int, ...] = ()
    join_key: str | None = None  # The column that matched the rows to a label file.

    # How the file is written.
    is_transposed: bool = False
    data_lines: Any = None  # The lines that count as data rows, including those that are dropped.
    decimal: str | None = None
    separator: str | None = None
    index_base: int | None = None  # The first index of a sparse file.
    file_columns: Sequence[int] = ()  # Each column's index in the file, if empty columns were dropped.
    read_original: Callable[[int, np.ndarray], np.ndarray] | None = None  # (file column, lines) -> text

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's number among the file's data rows, from 1."""
        return 1 + np.searchsorted(self.data_lines, self.lines)

    @cached_property
    def outer_columns(self) -> list[int]:
        return select_outer_columns(range(len(self.names)))

    def get_values(self, column: int) -> np.ndarray:
        if isinstance(self.numbers, np.ndarray):
            return self.numbers[:, column]
        return self.numbers[:, [column]].toarray()[:, 0]

    def find_present_cells(self) -> np.ndarray:
        """Return the mask of the cells of a dense table that are not missing."""
        is_present = ~np.isnan(self.numbers)
        for column, cells in self.text.items():
            is_present[:, column] = cells != ""
        return is_present

    def is_integer(self, column: int) -> bool:
        values = self.get_values(column)
        return not (values > np.floor(values)).any()

    def get_cells(self, column: int) -> np.ndarray:
        return self.text[column] if column in self.text else format_cells(self.get_values(column))

    def get_original_cells(self, column: int) -> np.ndarray:
        """Return a column as text, with the digits that a float loses, as in 1.10 or a 19-digit integer."""
        if column in self.text or self.read_original is None:
            return self.get_cells(column)
        values = self.get_values(column)
        if self.is_integer(column) and not (abs(values) >= 2**53).any():
            return self.get_cells(column)
        original = self.read_original(self.file_columns[column] if self.file_columns else column, self.lines)
        return np.where(np.isnan(values), "", original)

    def get_levels(self, column: int) -> np.ndarray:
        """Return a column as text in its shortest spelling, unless that merges distinct values."""
        shortest = self.get_cells(column)
        original = self.get_original_cells(column)
        return original if len(set(original)) > len(set(shortest)) else shortest

    def find_annotation(self, name: str | None) -> str:
        """Return the key of `annotations` that `name` refers to, or ""."""
        if not name or name in self.annotations:
            return name or ""
        expected = normalize_names([name, re.sub(r"^!?Sample_", "", name)])
        return next((key for key in self.annotations if normalize_name(key) in expected), "")

    def has_name(self, name: str | None) -> bool:
        return bool(self.find_annotation(name)) or ColumnFinder(self.names).find_name(name) is not None

    def find_column(self, name: str) -> int | None:
        """Return the column that `name` refers to, or None if it refers to an annotation."""
        if self.find_annotation(name):
            return None
        if self.annotations and not self.has_name(name) and not name.isdecimal():
            choose_name(name, [*self.annotations, *self.names[:1000]], "column")
        return ColumnFinder(self.names)(name)

    def get_named_cells(self, name: str) -> np.ndarray:
        """Return the cells of the column or annotation `name`."""
        column = self.find_column(name)
        return self.annotations[self.find_annotation(name)] if column is None else self.get_levels(column)

    def take_rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            numbers=self.numbers[rows],
            lines=self.lines[rows],
            text={column: cells[rows] for column, cells in self.text.items()},
            labels=self.labels[rows] if len(self.labels) else self.labels,
            annotations={name: cells[rows] for name, cells in self.annotations.items()},
        )

    def format_row(self, row: int) -> str:
        return f"{'column' if self.is_transposed else 'row'} {self.lines[row]}"

    def format_location(self, row: int, name: str) -> str:
        return f"{self.format_row(row)}, {'row' if self.is_transposed else 'column'} {name!r}"


def select_outer_columns(columns: Sequence[int]) -> list[int]:
    """Return the first and last columns, where a wide table keeps its metadata."""
    return sorted({*columns[:OUTER_COLUMN_COUNT], *columns[-OUTER_COLUMN_COUNT:]})


def format_cell(cell: Any) -> str:
    """Convert a cell of any type to stripped text in Unicode's composed form."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip())
    if isinstance(cell, (float, np.floating)):
        return "" if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    if isinstance(cell, bytes):
        return format_cell(cell.decode(errors="replace"))
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    return cell.isoformat() if isinstance(cell, (date, time)) else str(cell).strip()


def format_cells(cells: Iterable[Any], na: Sequence[str] = ()) -> np.ndarray:
    can_factorize = isinstance(cells, np.ndarray) and cells.dtype in (np.float64, np.int64, object)
    codes, distinct = pd.factorize(cells if can_factorize else np.fromiter(cells, object))
    missing_markers = set(na)
    texts = ["" if text in missing_markers else text for text in map(format_cell, distinct.tolist())]
    return np.array([*texts, ""], object)[codes]  # The code of a missing cell is -1.


def map_cells(function: Callable[[str], str], cells: np.ndarray) -> np.ndarray:
    """Apply `function` to `cells`, with one call for each distinct cell."""
    codes, distinct = pd.factorize(cells)
    return np.array(list(map(function, distinct)), object)[codes]


def _fold_spelling(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold().rstrip(".,;:") or cell


def unify_case(cells: np.ndarray, description: str, fold_case: bool) -> np.ndarray:
    """Merge cells that differ only in case or final punctuation if `fold_case`, or else raise InputError."""
    distinct = set(cells.tolist())
    if len(set(map(_fold_spelling, distinct))) == len(distinct):
        return cells
    spellings: dict[str, str] = {}
    for cell, _ in Counter(cells.tolist()).most_common():
        if (preferred := spellings.setdefault(_fold_spelling(cell), cell)) != cell and not fold_case:
            raise InputError(
                f"{description} has both {preferred!r} and {cell!r}. If they are the same, "
                "pass --fold-case; if not, rename one."
            )
    return map_cells(lambda cell: spellings[_fold_spelling(cell)], cells) if fold_case else cells


def are_distinct(cells: Iterable[Any]) -> bool:
    listed = list(cells)
    return len(set(listed)) == len(listed)


def has_many_repeats(row: Iterable[str]) -> bool:
    """Return whether the cells of `row` repeat as labels do, and names do not."""
    cells = list(filter(None, row))
    return len(set(cells)) <= len(cells) / 2


def count_numbers(row: Iterable[str]) -> int:
    return sum(map(bool, map(NUMBER.fullmatch, row)))


def choose_name(requested: str, names: Sequence[str], noun: str) -> str:
    """Return the one of `names` that equals `requested`, exactly or else after normalisation."""
    for name in sorted(names, key=requested.__ne__):
        if normalize_name(name) == normalize_name(requested):
            return name
    raise InputError(f"There is no {noun} {requested!r}. {format_suggestion(requested, names)}")


def pad_row(row: Sequence[str], width: int) -> list[str]:
    return [*row, *[""] * (width - len(row))]


def make_default_names(column_count: int) -> list[str]:
    return [f"V{number}" for number in range(1, column_count + 1)]


def build_raw_table(names: list[str], data: Any, first_line: int, options: ParseOptions) -> RawTable:
    """Build a table from a DataFrame, or from a list of columns that hold numbers, text or both."""
    if isinstance(data, pd.DataFrame):  # Copy the numeric columns in one step; there can be thousands.
        is_numeric = np.array([dtype.kind in "iuf" for dtype in data.dtypes], bool)
        numbers = np.full(data.shape, np.nan, order="F")
        numbers[:, is_numeric] = data.loc[:, is_numeric].to_numpy(float)
        columns = {
            column: data.iloc[:, column].to_numpy(object) for column in np.flatnonzero(~is_numeric).tolist()
        }
    else:
        numbers = np.full((len(data[0]) if data else 0, len(names)), np.nan, order="F")
        columns = dict(enumerate(data))
    raw_table = RawTable(names, numbers, first_line + np.arange(len(numbers)), options)
    for column, cells in columns.items():
        if cells.dtype.kind in "iuf" or {float, int}.issuperset(map(type, cells)):
            numbers[:, column] = cells
        else:
            raw_table.text[column] = format_cells(cells, options.na)
    return raw_table
