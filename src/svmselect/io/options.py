"""The options that specify how to read a table, and how names in them match its columns."""

import csv
import io
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from svmselect.errors import InputError, format_list, format_suggestion

DEFAULT_TARGET_NAMES = ("class", "label", "target", "y")


def normalize_name(name: str) -> str:
    """Return `name` without differences of letter case, whitespace or Unicode composition."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def normalize_names(names: Iterable[str]) -> set[str]:
    return set(map(normalize_name, names)) - {""}


def find_names(row: Sequence[str], names: Iterable[str]) -> list[int]:
    """Return the indices of the cells in `row` that equal any of `names` after normalisation."""
    expected = normalize_names(names)
    joined_row = normalize_name(" ".join(row))  # One substring search rules out most wide rows.
    if not any(name in joined_row for name in expected):
        return []
    return [index for index, cell in enumerate(row) if normalize_name(cell) in expected]


@dataclass(frozen=True)
class Format:
    reader: str  # "module.function" from a Source to a RawTable, imported on first use.
    suffixes: str = ""
    options: str = ""  # Which of sheet, transpose and samples apply.
    signature: str = ""  # A regular expression for the start of the text.


FORMATS = {
    "text": Format("delimited.read_delimited", "", "transpose samples"),
    "excel": Format("binary_formats.read_excel", ".xlsx .xlsm .xls .ods", "sheet transpose samples"),
    "libsvm": Format("text_formats.read_libsvm"),
    "nips": Format("text_formats.read_nips"),
    "arff": Format("text_formats.read_arff", ".arff", "", r"(?i)(\s*%.*)*+\s*@relation\b"),
    "mat": Format("binary_formats.read_mat", ".mat", "sheet transpose"),
    "npz": Format("binary_formats.read_npz", ".npz", "sheet transpose"),
    "parquet": Format("binary_formats.read_parquet", ".parquet .pq", "transpose samples"),
    "gct": Format("transposed.read_gct", "", "transpose", r'"?#1\.[23]"?\s*\n\d+[ \t]+\d'),
    "geo": Format("transposed.read_geo", "", "transpose", r'(?s)(?=\s*"?!(Series|Sample)_).*?!Sample_'),
    "spss": Format("binary_formats.read_spss", ".sav .zsav"),
    "stata": Format("binary_formats.read_stata", ".dta"),
}
MISSING_STRATEGIES = ("error", "drop-rows", "drop-columns", "impute")
TASKS = ("classification", "regression")
LIMIT_FRACTIONS = {"half": 0.5, "limit": 1.0}
DEFAULT_NA = ("NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "#N/A", "<NA>", "NULL", "null", "?", ".")


@dataclass(frozen=True)
class ParseOptions:
    """Where the table is in a file, and how its cells are written. None means that it is detected."""

    format: str | None = None
    sheet: str | None = None  # A worksheet, or a variable of a .mat or .npz file.
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # The number of the line with the column names; 0 for no header.
    skip: Sequence[int] = ()  # Line numbers.
    transpose: bool | None = None  # Whether the features are in rows.
    samples: str | None = None  # A pattern for the sample columns, such as "LFQ intensity *".
    na: Sequence[str] = DEFAULT_NA  # An empty cell is always missing.
    below_limit: str | None = None  # A key of LIMIT_FRACTIONS, for cells such as "<0.05".
    labels: str | Path | None = None
    is_secondary: bool = False  # A test or label file, to which --skip and --header do not apply.

    def __post_init__(self) -> None:
        if self.below_limit not in (None, *LIMIT_FRACTIONS):
            raise InputError(f"`below_limit` must be {format_list(LIMIT_FRACTIONS, 'or')}.")

    def format_skip_advice(self, *lines: int) -> str:
        """Return the phrase that advises how to exclude `lines`."""
        pronoun = "it" if len(lines) == 1 else "them"
        option = "" if self.is_secondary else f" with --skip {','.join(map(str, lines))}"
        return f"leave {pronoun} out{option}"


@dataclass(frozen=True)
class ColumnOptions:
    """The roles of the columns. Lists of names may hold raw option values; see `split_names`."""

    target: str | None = None
    groups: str | None = None  # A column, or "none" if the rows are independent.
    group_pattern: str | None = None
    features: Sequence[str] = ()
    keep: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    classes: Sequence[str] = ()
    missing: str = "error"
    fold_case: bool = False
    log: bool = False
    log_columns: Sequence[str] = ()
    ratios: bool = False
    task: str | None = None
    log_target: bool = False
    order_by: str | None = None
    baseline: str | None = None
    event: str | None = None
    positive: str | None = None  # The value of `event` that means an event; unused without `event`.

    def __post_init__(self) -> None:
        if not isinstance(self.target, str | None):
            raise InputError("`target` must be a string: a name, a column's number from 1, or 'last'.")
        if self.group_pattern and not self.group_column:
            raise InputError("--group-pattern needs --groups with a column's name.")
        if self.missing not in MISSING_STRATEGIES:
            raise InputError(f"`missing` must be {format_list(MISSING_STRATEGIES, 'or')}.")
        if self.task not in (None, *TASKS):
            raise InputError(f"`task` must be {format_list(TASKS, 'or')}.")
        if self.log and self.log_columns:
            raise InputError("--log is for every measurement, and --log-columns for some. Pass only one.")
        if self.event and (self.task or self.classes or self.log_target or not self.target):
            raise InputError(
                "--event needs --target with the column of times, and excludes --task, --classes and "
                "--log-target."
            )

    @property
    def independent(self) -> bool:
        return self.groups is not None and self.groups.casefold() == "none"

    @property
    def group_column(self) -> str | None:
        return None if self.independent else self.groups


def split_names(values: Sequence[str], names: Sequence[str]) -> list[str]:
    """Split raw option values at commas, except at those inside one of `names` or in double quotes."""
    names_by_key = {tuple(map(normalize_name, name.split(","))): name for name in names if "," in name}
    result = []
    for value in values:
        parts = [value] if value in names else next(csv.reader(io.StringIO(value), skipinitialspace=True), [])
        while parts:
            keys = tuple(map(normalize_name, parts))
            length = max((len(key) for key in names_by_key if keys[: len(key)] == key), default=1)
            result.append(names_by_key.get(keys[:length], parts[0].strip()))
            del parts[:length]
    return list(filter(None, result))


def quote_list(values: Sequence[str]) -> str:
    """Format `values` as the argument of a list option in a shell."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(values)
    return shlex.quote(line.getvalue())


class ColumnFinder:
    """Find a column by its name in any letter case, by its number from 1, or as 'first' or 'last'."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[normalize_name(name)].append(index)
        return indices

    def find_name(self, name: str | None) -> int | None:
        """Return the index of the column called `name`, or None."""
        if not name:
            return None
        if name in self._index_by_name:
            return self._index_by_name[name]
        if len(indices := self._indices_by_key.get(normalize_name(name), [])) > 1:
            candidates = format_list((self.names[index] for index in indices), "or")
            raise InputError(f"{name!r} could be {candidates}; spell it exactly.")
        return indices[0] if indices else None

    def __call__(self, name: str) -> int:
        if (index := self.find_name(name)) is not None:
            return index
        number = {"first": "1", "last": "-1"}.get(name, name)
        if re.fullmatch(r"-?[1-9]\d{0,8}", number) and abs(int(number)) <= len(self.names):
            return int(number) - 1 if int(number) > 0 else len(self.names) + int(number)
        suggestion = format_suggestion(name, filter(None, self.names[:50_000]))
        raise InputError(f"There is no column {name!r}. {suggestion}")

    def find_all(self, values: Sequence[str]) -> set[int]:
        """Return the columns that the raw values of a list option refer to."""
        return set(map(self, split_names(values, self.names))) if values else set()
