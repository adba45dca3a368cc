"""Find a table's header and data rows among titles and blank lines."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from svmselect.errors import InputError
from svmselect.io.options import find_names
from svmselect.io.raw_table import (
    NUMBER,
    RawTable,
    count_numbers,
    has_many_repeats,
    make_default_names,
    pad_row,
)
from svmselect.io.source import Source

HEAD_ROW_COUNT = 80
# A data cell such as 1.5, <0.1 or #REF!
_VALUE = re.compile(rf"{NUMBER.pattern}|[<>\u2264\u2265]=? ?[\d.,]+|#[A-Z/0]+[!?]")

type Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    first_row: int  # The index of the table's first row.
    row_count: int  # 0, 1 or 2
    names: list[str]

    @property
    def first_data_row(self) -> int:
        return self.first_row + self.row_count


def _is_header(row: Row, rows_below: Sequence[Row], na: Sequence[str]) -> bool:
    """Return whether `row` has text above numbers, or a word that is not among its column's levels."""
    missing = {"", *na}
    columns = [
        [other[index] for other in rows_below if index < len(other) and other[index] not in missing]
        for index in range(len(row))
    ]
    textual = {index for index, cell in enumerate(row) if cell not in missing and not _VALUE.fullmatch(cell)}
    numeric = {index for index, cells in enumerate(columns) if count_numbers(cells) > len(cells) / 2}
    if count_numbers(row) and (not rows_below or any(row[i] in columns[i] for i in textual - numeric)):
        return False  # A single row of numbers, or one with a label that other rows share.
    if not numeric or textual & numeric:
        return True
    return any(row[i] not in columns[i] and len(set(columns[i])) <= len(columns[i]) / 3 for i in textual)


def _is_range_header(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether `row` is 0, 1, 2, ..., which pandas writes for unnamed columns."""
    cells = list(filter(None, row[:300]))
    is_range = len(cells) >= 3 and cells == list(map(str, range(len(cells))))
    return is_range and (
        len(cells) > 5 or not all(cell.isdecimal() for other in rows_below for cell in other)
    )


def _find_table_rows(head: Sequence[Row], cell_counts: list[int], na: Sequence[str]) -> list[int]:
    """Return the indices of the rows with enough non-empty cells to belong to the table."""
    typical = median([count for count in cell_counts if count][-15:])
    rows = [row for row, count in enumerate(cell_counts) if count > 0.6 * typical or count == typical - 1 > 1]
    # A preamble can be as wide as a narrow table, but a blank line follows it.
    while len(rows) > 4 and (end := next((i for i in rows[:-3] if not cell_counts[i + 1]), None)) is not None:
        later_rows = [row for row in rows if row > end]
        first, *others = (head[row] for row in later_rows)
        if cell_counts[end] >= typical or not _is_header(first, others, na):
            break
        rows = later_rows
    return rows


def _find_first_row(head: Sequence[Row], source: Source) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether it is a header."""
    options = source.options
    cell_counts = [sum(map(bool, row)) for row in head]
    if not any(cell_counts):
        raise InputError("The file holds no table.")
    if options.header:
        if options.header > len(head) or not cell_counts[options.header - 1]:
            raise InputError(f"Line {options.header} has no column names; see --header.")
        return options.header - 1, True
    first, *others = _find_table_rows(head, cell_counts, options.na)
    if options.header is None:
        rows_below = [head[index] for index in others]
        expected = [name for name in source.expected_names if not NUMBER.fullmatch(name)]
        matches = [
            i for i in (first, *others) if find_names(head[i], expected) and not has_many_repeats(head[i])
        ]
        # Below the first row, a name followed only by numbers is a row of a transposed table.
        matches = [i for i in matches if i == first or count_numbers(head[i][1:]) < cell_counts[i] - 1]
        if 1 <= len(matches) <= 2:
            return max(matches, key=cell_counts.__getitem__), True
        for upper in range(max(0, first - 2), first):  # Both rows of a two-row header can be half empty.
            is_candidate = upper == first - 2 or find_names(head[upper], expected)
            if is_candidate and _is_two_row_header(head[upper], head[upper + 1], rows_below):
                return upper, True
        row = head[first]
        has_numeric_names = not set(filter(NUMBER.fullmatch, source.features)).isdisjoint(row)
        if has_numeric_names or _is_range_header(row, rows_below) or _is_header(row, rows_below, options.na):
            return first, True
    # Without a header, only lines with no number can be titles.
    data_rows = (index for index in range(first) if count_numbers(head[index]) and cell_counts[index] > 1)
    return next(data_rows, first), False


def _fill_headings(upper: Row, lower: Row) -> list[str]:
    """Repeat each heading of `upper` in the empty cells to its right."""
    headings = pad_row(upper, len(lower))
    for column in range(1, len(lower)):
        if not headings[column] and lower[column - 1]:
            headings[column] = headings[column - 1]
    return headings


def _is_two_row_header(upper: Row, lower: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether headings in `upper` span several columns that `lower` names."""
    rows_below = [row for row in rows_below if any(row)][:10]
    if sum(map(bool, upper)) < 2 or not rows_below:
        return False
    headings = _fill_headings(upper, lower)
    spanned = [
        i for i in range(1, len(lower)) if lower[i] and lower[i - 1] and "" != headings[i] == headings[i - 1]
    ]
    if not any(count_numbers(row[i : i + 1]) for i in spanned for row in rows_below):
        return False
    if count_numbers(lower) == 0:
        return any(lower[i] != lower[i - 1] for i in spanned)  # A row of units or of NA is not a header.
    has_row_names = not lower[0] and all(row[0] for row in rows_below)
    return has_row_names and not any(upper[i] for i in spanned if i < len(upper))


def _join_header_rows(upper: Row, lower: Row) -> list[str]:
    """Return the names in `lower`, prefixed with their headings where they are not unique."""
    upper = pad_row(upper, len(lower))
    lower = pad_row(lower, len(upper))
    headings = _fill_headings(upper, lower)
    column_count_by_heading = Counter(heading for heading, name in zip(headings, lower, strict=True) if name)
    name_counts = Counter(lower)
    names = []
    for upper_cell, heading, name in zip(upper, headings, lower, strict=True):
        needs_prefix = name and (name_counts[name] > 1 or column_count_by_heading[heading] == 1)
        names.append(f"{heading} {name}".strip() if needs_prefix else name or upper_cell)
    return names


def find_header(head: Sequence[Row], source: Source) -> Header:
    """Locate the header in `head`, the first rows of a file."""
    head = [[] if line in source.options.skip else row for line, row in enumerate(head, 1)]
    sample = [[*row[:400], *row[400:][-100:]] for row in head]
    first, has_header = _find_first_row(sample, source)
    if not has_header:
        return Header(first, 0, [])
    if first + 2 < len(head) and _is_two_row_header(sample[first], sample[first + 1], sample[first + 2 :]):
        return Header(first, 2, _join_header_rows(head[first], head[first + 1]))
    if first and _is_two_row_header(sample[first - 1], sample[first], sample[first + 1 :]):
        names = [name for name in head[first] if name]
        columns = list(zip(head[first - 1], head[first], head[first + 1], strict=False))
        supplies_a_name = any(upper and not name and value for upper, name, value in columns[1:])
        if supplies_a_name or len(set(names)) < len(names):
            return Header(first - 1, 2, _join_header_rows(head[first - 1], head[first]))
    return Header(first, 1, list(head[first]))


def trim_table(raw_table: RawTable, header: Header, is_empty: Callable[[int], bool]) -> RawTable:
    """Drop empty and skipped rows and empty unnamed columns, and note where the header is.

    `is_empty(row)` distinguishes a row without any text from one with markers of missing values.
    """
    is_present = raw_table.find_present_cells()
    is_kept = np.asarray(is_present.any(axis=1))
    is_kept[~is_kept] = [not is_empty(row) for row in np.flatnonzero(~is_kept).tolist()]
    is_skipped = np.isin(raw_table.lines, raw_table.options.skip)
    raw_table.data_lines = raw_table.lines[~is_skipped]  # Rows below an empty row keep their numbers.
    is_kept &= ~is_skipped
    columns = np.flatnonzero(
        is_present[is_kept].any(axis=0) | np.array(list(map(bool, raw_table.names)), bool)
    )
    raw_table = raw_table if is_kept.all() else raw_table.take_rows(is_kept)
    if len(columns) < len(raw_table.names):
        raw_table.file_columns = columns.tolist()
        text = raw_table.text
        raw_table.text = {new: text[old] for new, old in enumerate(raw_table.file_columns) if old in text}
        raw_table.names = [raw_table.names[column] for column in columns]
        raw_table.numbers = raw_table.numbers[:, columns]
    raw_table.has_header = header.row_count > 0
    line = header.first_row + 1
    option = "" if raw_table.options.is_secondary else " (--header LINE)"
    if header.row_count == 2:
        raw_table.notes.append(f"The column names are on lines {line} and {line + 1}.")
    elif header.first_row:
        raw_table.notes.append(f"The table starts on line {line}{option}.")
    if not raw_table.has_header:
        raw_table.names = make_default_names(len(columns))
        raw_table.notes.append(f"Found no header, so the columns are V1 to V{len(columns)}{option}.")
    return raw_table
