"""Read delimited text with any separator, and write CSV in which users' text stays text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from svmselect.errors import InputError, format_count
from svmselect.io.header import HEAD_ROW_COUNT, find_header, trim_table
from svmselect.io.options import ParseOptions, find_names
from svmselect.io.raw_table import (
    RawTable,
    are_distinct,
    build_raw_table,
    count_numbers,
    format_cells,
    pad_row,
)
from svmselect.io.source import MAX_BYTES, Source, check_shape
from svmselect.io.values import detect_decimal

SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "|": "bar", " ": "space"}
MAX_HEAD_LENGTH = 30_000
_NUMERIC_CODE = re.compile(r"0\d+|\d+E\d")

_FORMULA = re.compile(r"[=+\-@\t\r].+", re.DOTALL)
_SIGNED_NUMBER = re.compile(r"[+-][\d.]+")
_SIGNED_WORD = re.compile(r"[+-][\w.]+")


def _iterate_lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """Return a `csv.reader` that accepts fields of any length."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _read_head(text: str) -> list[str]:
    """Return the first lines of `text`: only eight table rows if they are long."""
    lines: list[str] = []
    for line in islice(_iterate_lines(text), HEAD_ROW_COUNT):
        lines.append(line)
        if sum(map(len, lines)) > MAX_HEAD_LENGTH and sum(2 * len(other) > len(line) for other in lines) >= 8:
            break
    return lines


def _detect_separator(head: list[str]) -> str:
    """Return the separator that gives rows of equal length, with the most numeric cells."""
    sample = [line for line in head if line.strip(",;\t| \n")][-8:]

    def score_separator(separator: str) -> float:
        rows = list(split_lines(sample, separator))
        width, row_count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if width < 2:
            return 0
        cells = [cell.strip() for row in rows if len(row) == width for cell in row[:50] if cell.strip()]
        numeric_fraction = count_numbers(cells) / max(1, len(cells))
        return row_count * (numeric_fraction + 0.1) * (0.7 if separator == " " else 1)

    return max(SEPARATORS, key=score_separator)


def parse_rows(
    text: str, width: int, separator: str, options: ParseOptions, **arguments: Any
) -> pd.DataFrame:
    """Parse rows of at most `width` cells with no header. `arguments` go to `pandas.read_csv`."""
    return pd.read_csv(
        io.BytesIO(text.encode(errors="replace")),
        sep=r"\s+" if separator == " " else separator,
        decimal=options.decimal or ".",
        names=range(width),
        index_col=False,
        na_values=["", *options.na],
        keep_default_na=False,
        low_memory=False,
        **arguments,
    )


def read_delimited(source: Source) -> RawTable:
    text = source.text
    requested = source.options.separator
    separators_by_name = {"\\t": "\t"} | {name: separator for separator, name in SEPARATORS.items()}
    separator = separators_by_name.get(requested or "", requested)
    if declaration := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        separator = separator or declaration[1]
        text = text[declaration.end() - 1 :]
    lines = _read_head(text)
    separator = separator or _detect_separator(lines)
    if len(separator) != 1:
        raise InputError(f"The separator must be one character, or a word such as tab, not {separator!r}.")
    row_count = text.count("\n") - 1
    check_shape(row_count, max((line.count(separator) for line in lines if separator != " "), default=0))
    head = [list(map(str.strip, row)) for row in split_lines(lines, separator)]
    check_shape(row_count, max(map(len, head), default=0))
    raw_table = _read_rows(text, separator, head, source)
    raw_table.separator = separator
    if separator != "," and not requested:
        raw_table.notes.insert(
            0, f"Cells are separated by a {SEPARATORS.get(separator, separator)} (--separator)."
        )
    return raw_table


def _find_used_width(row: list[str]) -> int:
    return max((number for number, cell in enumerate(row, 1) if cell), default=0)


def _align_names(names: list[str], body: list[list[str]], typical_width: int) -> list[str]:
    if names[0].startswith("#") and names[0][1:2] in ("", " "):  # NumPy writes its header as a comment.
        names = names[1:] if len(names) == typical_width + 1 else [names[0][2:] or "#", *names[1:]]
    used_width = _find_used_width(names)
    is_one_short = len(names) == typical_width - 1 and all(any(row[used_width:]) for row in body)
    # R writes no name for its column of row names.
    return ["", *names] if is_one_short and are_distinct(row[0] for row in body) else names


def _check_ambiguous_points(body: list[list[str]], names: list[str]) -> None:
    """Raise InputError if a column mixes integers with cells such as 5.640, which may be integers too."""
    for name, cells in zip(names[:200], zip(*body, strict=False), strict=False):
        ambiguous = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell)]
        if ambiguous and any(map(str.isdecimal, cells)):
            raise InputError(
                f"In {ambiguous[0]!r}, in column {name!r}, the point could separate thousands. "
                "Name the decimal mark with --decimal point or --decimal comma."
            )


def _check_unmatched_quotes(raw_table: RawTable, separator: str, column_count: int) -> None:
    """Raise InputError if a quoted field contains a row of `column_count` fields."""
    for column, cells in raw_table.text.items():
        for row, cell in enumerate(cells):
            if cell.count(separator) >= column_count - 1 and count_numbers(cell.split(separator)):
                location = raw_table.format_location(row, raw_table.names[column])
                raise InputError(f"Unmatched quotation mark in {location}. Remove it.")


def _find_verbatim_columns(names: list[str], body: list[list[str]], source: Source) -> list[int]:
    """Return the columns whose spelling matters: the labels, the groups, and codes such as 007 or 1E1."""
    columns = enumerate(islice(zip_longest(*body, fillvalue=""), 10))
    code_columns = [column for column, cells in columns if any(map(_NUMERIC_CODE.fullmatch, cells))]
    return code_columns + find_names(names, [source.target, source.groups])


def _read_rows(text: str, separator: str, head: list[list[str]], source: Source) -> RawTable:
    options = source.options
    header = find_header(head, source)
    start = header.first_data_row
    body = [row for line, row in enumerate(head[start:], start + 1) if any(row) and line not in options.skip]
    if not body:
        raise InputError("The table has no rows of data.")
    typical_width = Counter(map(len, body)).most_common(1)[0][0]
    names = _align_names(header.names, body, typical_width) if header.names else [""] * typical_width
    used_width = _find_used_width(names) or typical_width
    decimal = options.decimal or detect_decimal(cell for row in body for cell in row[:200])
    if decimal is None and separator == ";":
        _check_ambiguous_points(body, names)
    if decimal == separator:
        decimal = None  # Such cells are quoted, and are parsed later as text.

    def iterate_rows() -> Any:
        return split_lines(_iterate_lines(text), separator)

    def check_row_widths(min_width: int) -> None:
        for line, row in enumerate(islice(iterate_rows(), start, None), start + 1):
            is_ragged = len(row) < min_width or any(map(str.strip, row[len(names) :]))
            if is_ragged and line not in options.skip and any(map(str.strip, row)):
                raise InputError(
                    f"Row {line} has {format_count(len(row), 'cell')}, but the table has {len(names)} "
                    f"columns. Correct it, or {options.format_skip_advice(line)}."
                )

    def read_original(column: int, lines: np.ndarray) -> np.ndarray:
        return format_cells("".join(row[column : column + 1]) for row in iterate_rows())[lines - 1]

    header_reader = iterate_rows()
    list(islice(header_reader, start))  # A quoted name can span several lines.
    width = max(len(names), *map(len, head[start:]))
    parse_body = partial(
        parse_rows,
        text[sum(map(len, islice(_iterate_lines(text), header_reader.line_num))) :],
        width,
        separator,
        replace(options, decimal=decimal),
        converters=dict.fromkeys(_find_verbatim_columns(names, body, source), str),
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    try:
        frame = parse_body()
    except pd.errors.ParserError as error:
        check_row_widths(0)
        if "EOF inside string" in str(error):
            raise InputError("A quotation mark is never closed.") from None
        frame = parse_body(usecols=range(width))  # The extra cells are empty, or in skipped lines.
    raw_table = build_raw_table(pad_row(names, width), frame, start + 1, options)
    # pandas pads short rows silently, so check the widths if any row ends with a missing value.
    is_present = raw_table.find_present_cells()
    if is_present[~is_present[:, used_width - 1]].any() or is_present[:, len(names) :].any():
        check_row_widths(used_width if header.names else min(typical_width, max(map(_find_used_width, body))))
    has_multiline_cells = '"' in text and start + len(frame) < text.rstrip().count("\n") + 1
    if has_multiline_cells:
        _check_unmatched_quotes(raw_table, separator, used_width)
    raw_table.decimal = decimal
    raw_table.read_original = read_original
    get_rows = cache(lambda: list(map("".join, iterate_rows())) if has_multiline_cells else text.split("\n"))
    return trim_table(
        raw_table, header, lambda row: not get_rows()[start + row].strip(f'{separator}" \t\xa0')
    )


def format_csv(table: pd.DataFrame, *, keep_signed_words: bool = False) -> str:
    """Return CSV in which an apostrophe precedes any text that a spreadsheet would run as a formula.

    With `keep_signed_words`, labels such as +ve are unchanged, for output that programs read.
    """
    safe_pattern = _SIGNED_WORD if keep_signed_words else _SIGNED_NUMBER

    def escape_cell(cell: Any) -> Any:
        cell = "; ".join(map(str, cell)) if isinstance(cell, tuple) else cell
        is_formula = isinstance(cell, str) and _FORMULA.fullmatch(cell) and not safe_pattern.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    escaped = {name: table[name].map(escape_cell) for name in table.select_dtypes(exclude=["number", "bool"])}
    table = table.assign(**escaped).rename(columns=escape_cell)
    return table.to_csv(index=False, lineterminator="\n", float_format="%.10g")


def build_row_labels(rows: np.ndarray, identifiers: np.ndarray | None, name: str | None) -> pd.DataFrame:
    """Return each row's number in its file, and any `identifiers` in a column called `name`."""
    if identifiers is None:
        return pd.DataFrame({"row": rows})
    is_available = name and name not in ("row", "truth", "prediction", "score", "probability")
    return pd.DataFrame({"row": rows, name if is_available else "identifier": identifiers})
