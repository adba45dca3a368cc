"""Parse text cells as numbers or dates, in the spellings that people use."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from scipy import sparse

from svmselect.errors import InputError
from svmselect.io.options import DEFAULT_NA, LIMIT_FRACTIONS, quote_list
from svmselect.io.raw_table import RawTable
from svmselect.io.source import check_shape

DECISIVE_CELL_COUNT = 200  # A margin for one decimal mark at which the detection stops.
_EXPONENT = r"([eE][-+]?\d+)?"
_POINT_NUMBER = re.compile(
    rf"[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}|[1-9]\d{{0,2}}(,\d{{3}})+(\.\d*)?|(?i:inf|infinity))"
)
_COMMA_NUMBER = re.compile(
    rf"[-+]?((\d+,?\d*|,\d+){_EXPONENT}|[1-9]\d{{0,2}}(\.\d{{3}})+(,\d*)?|(?i:inf|infinity))"
)
_ANY_NUMBER = re.compile(
    rf"{_POINT_NUMBER.pattern}|{_COMMA_NUMBER.pattern}"
    r"|[<>\u2264\u2265$\u20ac\u00a3]=? ?-?[\d.,]+|-?[\d.,]+ ?[%$\u20ac\u00a3]|-?[\d.,]+ [^\d\s]{1,6}"
)
_THOUSANDS_SEPARATOR = re.compile(r"[ '\u00a0\u202f\u2019](?<=\d.)(?=\d{3}\b)")
_LIMIT = re.compile(r"([<\u2264]|[>\u2265])=? ?([\d.,].*)")
_UNSTATED_LIMIT = re.compile(r"(?i)< ?(l?lo[dq]|m?dl)|b(dl|ld|lq|ql|loq)")
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?|\d{1,2}:\d\d.*|(19|20)\d\d[-/](0[1-9]|1[0-2])"
    r"|(\d{1,2}\.?[- ]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ](\d\d?,? )?\d{2,4}.*"
    r"|\d{1,2}\.?[- ][a-z]{3,9}\.?[- ]\d{2,4}.*|\d\d[a-z]{3}\d{4}",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b(.*)")


def _normalize_number(cell: str) -> str:
    return _THOUSANDS_SEPARATOR.sub("", cell).replace("\u2212", "-")


def _parse_number(cell: str, below_limit: str | None = None) -> tuple[float, float]:
    """Return the values of `cell` with a decimal point and with a decimal comma; NaN where invalid."""
    if below_limit and (limit := _LIMIT.fullmatch(cell)):
        fraction = LIMIT_FRACTIONS[below_limit] if limit[1] in "<\u2264" else 1
        point_value, comma_value = _parse_number(limit[2])
        return fraction * point_value, fraction * comma_value
    cell = _normalize_number(cell)
    return (
        float(cell.replace(",", "")) if _POINT_NUMBER.fullmatch(cell) else np.nan,
        float(cell.replace(".", "").replace(",", ".")) if _COMMA_NUMBER.fullmatch(cell) else np.nan,
    )


def _is_limit(cell: str) -> bool:
    return bool(_LIMIT.fullmatch(cell) or _UNSTATED_LIMIT.fullmatch(cell))


def detect_decimal(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the majority of the unambiguous cells."""
    margin = 0
    for cell in (_normalize_number(cell) for cell in cells if "," in cell or "." in cell):
        margin += bool(_POINT_NUMBER.fullmatch(cell)) - bool(_COMMA_NUMBER.fullmatch(cell))
        if abs(margin) == DECISIVE_CELL_COUNT:
            break
    return None if margin == 0 else "." if margin > 0 else ","


def is_mostly_numeric(cells: np.ndarray) -> bool:
    """Return whether half of the cells, or of the distinct cells, are numbers, with or without a unit."""
    counts = Counter(cells[cells != ""].tolist())
    sample = list(islice(counts, 200))
    numeric = [cell for cell in sample if _ANY_NUMBER.fullmatch(_normalize_number(cell))]
    is_majority = 2 * sum(counts[cell] for cell in numeric) > sum(counts[cell] for cell in sample)
    return bool(numeric) and (2 * len(numeric) >= len(sample) or is_majority)


def mask_missing_numbers(raw_table: RawTable) -> None:
    """Replace the numbers that --na names, such as -999, with NaN."""
    values = map(_parse_number, set(raw_table.options.na).difference(DEFAULT_NA))
    markers = [comma_value if math.isnan(point_value) else point_value for point_value, comma_value in values]
    if not markers:
        return
    with np.errstate(over="ignore"):  # The file may have stored them in single precision.
        markers += np.array(markers, np.float32).tolist()
    if sparse.issparse(raw_table.numbers) and 0 in markers:
        check_shape(*raw_table.numbers.shape)
        raw_table.numbers = raw_table.numbers.toarray()
    numbers = raw_table.numbers.data if sparse.issparse(raw_table.numbers) else raw_table.numbers
    numbers[np.isin(numbers, markers)] = np.nan


def _describe_invalid_cells(raw_table: RawTable, locations: list[tuple[int, int]], remedy: str) -> str:
    row, column = min(locations)
    cell = raw_table.text[column][row]
    problem = f"{cell!r} in {raw_table.format_location(row, raw_table.names[column])} is not a number."
    if _is_limit(cell) and not raw_table.options.below_limit:
        return f"{problem} If it is a detection limit, pass --below-limit half to use half the limit."
    advice = f"{remedy}, or count it as missing with --na {quote_list([cell])}."
    skip_advice = raw_table.options.format_skip_advice(raw_table.lines[row])
    if raw_table.is_transposed:
        return f"{problem} {advice}"
    if sum(other_row == row for other_row, _ in locations) > 1:
        return f"{problem} If that row holds units or totals, {skip_advice}. If not: {advice}"
    return f"{problem} {advice} If the row is invalid, {skip_advice}."


def parse_columns(raw_table: RawTable, columns: list[int], remedy: str) -> None:
    """Move `columns` from `raw_table.text` to `raw_table.numbers`, or raise InputError with `remedy`."""
    factorized = {column: pd.factorize(raw_table.text[column]) for column in columns}
    options = raw_table.options
    sample = (cell for _, cells in factorized.values() for cell in cells[:200])
    decimal = options.decimal or raw_table.decimal or detect_decimal(sample)
    if decimal == "," and not options.decimal:
        raw_table.notes.append("Numbers have a decimal comma (--decimal).")
    if options.below_limit:
        fraction = "half of a lower" if options.below_limit == "half" else "a"
        if limit_cell_count := sum(_is_limit(cell) for column in columns for cell in raw_table.text[column]):
            raw_table.notes.append(
                f"Used {fraction} detection limit in {limit_cell_count:,} cells (--below-limit)."
            )
    invalid_locations = []
    for column, (codes, cells) in factorized.items():
        point_values, comma_values = np.array([_parse_number(cell, options.below_limit) for cell in cells]).T
        values, alternatives = (
            (comma_values, point_values) if decimal == "," else (point_values, comma_values)
        )
        # A thousands separator is accepted only if another cell of the column rules out the alternative.
        has_separator = np.array([("." if decimal == "," else ",") in cell for cell in cells], bool)
        is_ambiguous = has_separator & ((values < alternatives) | (values > alternatives))
        if (
            is_ambiguous.any()
            and not options.decimal
            and not (np.isnan(alternatives) > np.isnan(values)).any()
        ):
            row = int(is_ambiguous[codes].argmax())
            raise InputError(
                f"{cells[codes[row]]!r} in {raw_table.format_location(row, raw_table.names[column])} could "
                f"be {point_values[codes[row]]:g} or {comma_values[codes[row]]:g}. "
                "Name the decimal mark with --decimal point or --decimal comma."
            )
        if options.below_limit:  # For a cell such as "<LOD", the smallest value estimates the limit.
            is_unstated = np.array(list(map(_UNSTATED_LIMIT.fullmatch, cells)), bool)
            values[is_unstated] = LIMIT_FRACTIONS[options.below_limit] * np.fmin.reduce(values)
        if (is_invalid := (np.isnan(values) & (cells != ""))[codes]).any():
            invalid_locations.append((int(is_invalid.argmax()), column))
        raw_table.numbers[:, column] = values[codes]
    if invalid_locations:
        raise InputError(_describe_invalid_cells(raw_table, invalid_locations, remedy))
    for column in columns:
        del raw_table.text[column]
    mask_missing_numbers(raw_table)


def parse_cells(raw_table: RawTable, cells: np.ndarray, name: str, remedy: str) -> np.ndarray:
    """Return `cells`, which hold one value for each row of `raw_table`, as finite numbers."""
    single = replace(raw_table, names=[name], numbers=np.zeros((len(cells), 1)), text={0: cells}, notes=[])
    parse_columns(single, [0], remedy)
    return check_finite(raw_table, single.numbers[:, 0], name)


def check_finite(raw_table: RawTable, values: np.ndarray, name: str) -> np.ndarray:
    if (is_invalid := ~np.isfinite(values)).any():
        location = raw_table.format_location(int(is_invalid.argmax()), name)
        raise InputError(f"There is a missing or infinite value in {location}.")
    return values


def are_dates(cells: np.ndarray) -> bool:
    sample = cells[cells != ""][:50]
    return sum(map(bool, map(_DATE.fullmatch, sample))) > len(sample) / 2


def _parse_dates(cells: np.ndarray, field_order: tuple[int, int, int]) -> pd.DatetimeIndex:
    """Parse dates. In one such as 01/02/03, `field_order` has the positions of month, day and year."""

    def reorder_fields(cell: str) -> str:
        if not (match := _NUMERIC_DATE.fullmatch(cell)):
            return cell
        month, day, year = (match[position] for position in field_order)
        return f"{month}/{day}/{year}{match[4]}" if int(month) <= 12 and int(day) <= 31 else ""

    return pd.to_datetime(list(map(reorder_fields, cells)), format="mixed", errors="coerce", utc=True)


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(values, kind="stable"))


def _rank_dates(raw_table: RawTable, cells: np.ndarray, name: str) -> np.ndarray:
    """Return each row's rank by date. Raise InputError if it depends on the order of the date's fields."""
    codes, distinct = pd.factorize(cells)
    field_orders = [(1, 2, 3)]
    if any(map(_NUMERIC_DATE.match, distinct)):
        field_orders += [(2, 1, 3), (2, 3, 1)]
    dates_by_field_order = [_parse_dates(distinct, field_order)[codes] for field_order in field_orders]
    rankings = [_compute_ranks(dates.asi8) for dates in dates_by_field_order if not dates.hasnans]
    if not rankings:
        row = int(min((dates.isna() for dates in dates_by_field_order), key=np.sum).argmax())
        raise InputError(
            f"{cells[row]!r} in {raw_table.format_location(row, name)} is not a number or a date."
        )
    if (is_ambiguous := np.ptp(rankings, axis=0) > 0).any():
        row = int(is_ambiguous.argmax())
        raise InputError(
            f"In {cells[row]!r}, in {raw_table.format_location(row, name)}, the order of day, month and "
            "year is ambiguous. Write the dates as YYYY-MM-DD."
        )
    return rankings[0]


def read_numbers(raw_table: RawTable, name: str, remedy: str = "Correct it") -> np.ndarray:
    """Return the column or annotation `name`, which must hold finite numbers."""
    column = raw_table.find_column(name)
    if column is None:  # A label file can have another decimal mark.
        return parse_cells(replace(raw_table, decimal=None), raw_table.get_named_cells(name), name, remedy)
    if column in raw_table.text:
        return parse_cells(raw_table, raw_table.text[column], name, remedy)
    return check_finite(raw_table, raw_table.get_values(column), name)


def rank_rows(raw_table: RawTable, name: str) -> np.ndarray:
    """Return each row's rank by the numbers or dates in `name`. Ties keep the file's order."""
    cells = raw_table.get_named_cells(name)
    if is_mostly_numeric(cells) and not are_dates(cells):
        return _compute_ranks(read_numbers(raw_table, name))
    return _rank_dates(raw_table, cells, name)
