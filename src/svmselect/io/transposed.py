"""Read tables with the samples in columns: plain ones, MaxQuant's, GCT with CLS, and GEO series matrices."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from svmselect.errors import InputError, format_count, format_list
from svmselect.io.columns import is_feature_heading
from svmselect.io.delimited import parse_rows, split_lines
from svmselect.io.options import FORMATS, ParseOptions, normalize_name, normalize_names
from svmselect.io.raw_table import (
    RawTable,
    are_distinct,
    build_raw_table,
    count_numbers,
    format_cells,
    has_many_repeats,
    make_default_names,
    pad_row,
)
from svmselect.io.source import Source, check_shape

TRANSPOSED_NOTE = "Read the features from the rows, and the samples from the columns (--no-transpose)."
# MaxQuant puts a + in these columns for proteins that are not from the sample.
_FLAG_NAMES = ("reverse", "decoy", "potential contaminant", "contaminant", "only identified by site")
_GEO_TABLE_BEGIN = "!series_matrix_table_begin"
_GEO_TABLE_END = "!series_matrix_table_end"


def has_features_in_rows(raw_table: RawTable, expected_names: Sequence[str]) -> bool:
    """Return whether `expected_names` are in the first column, and not in the header."""
    expected = normalize_names(expected_names)
    names = raw_table.names
    first_column = raw_table.text.get(0)
    if normalize_name(names[0]) in expected:
        has_row_names = (
            first_column is not None and are_distinct(first_column) and not count_numbers(first_column)
        )
        return has_many_repeats(names) or (
            has_row_names and count_numbers(names[1:50]) == len(names[1:50]) > 0
        )
    is_in_first_column = first_column is not None and not expected.isdisjoint(
        map(normalize_name, first_column)
    )
    return is_in_first_column and expected.isdisjoint(map(normalize_name, names))


def match_sample_columns(raw_table: RawTable, pattern: str) -> dict[int, str]:
    """Map each column whose name matches `pattern` to the text that its wildcard matches."""
    prefix, _, suffix = pattern.partition("*")
    expression = re.compile(rf"{re.escape(prefix)}\s*(.+){re.escape(suffix)}", re.IGNORECASE)
    matches = map(expression.fullmatch, raw_table.names)
    if not (samples := {column: match[1] for column, match in enumerate(matches) if match}):
        raise InputError(
            f"No column matches '{prefix}*{suffix}'. The columns are {format_list(raw_table.names)}."
        )
    return samples


def _has_names_in_first_column(raw_table: RawTable) -> bool:
    cells = raw_table.get_cells(0)
    if count_numbers(cells[:200]) < len(cells[:200]) / 2:
        return True
    if not raw_table.has_header or len(raw_table.names) < 2:
        return False
    heading, first_sample = (re.sub(r"\d", "", name) for name in raw_table.names[:2])
    has_names = is_feature_heading(heading) or (all(map(str.isdecimal, cells)) and are_distinct(cells))
    return not raw_table.names[0] or (heading not in ("", first_sample) and has_names)


def _find_name_column(raw_table: RawTable, samples: dict[int, str]) -> int | None:
    """Return the first column outside `samples` that holds feature names, preferring text to numbers."""
    names = raw_table.names
    others = [column for column in range(len(names)) if column not in samples]
    filled = [column for column in others if (raw_table.get_cells(column)[:200] != "").mean() > 0.5]
    for column in filled:
        if column in raw_table.text or (names[column] and is_feature_heading(names[column])):
            return column
    return 0 if 0 in filled else None


def _find_sample_columns(raw_table: RawTable) -> dict[int, str]:
    """Return all columns but those with the names and descriptions of the features."""
    columns = range(int(_has_names_in_first_column(raw_table)), len(raw_table.names))
    descriptions = {column for column, cells in raw_table.text.items() if not count_numbers(cells[:80])}
    samples = [column for column in columns if column not in descriptions]
    return {column: raw_table.names[column] for column in (samples if len(samples) >= 2 else columns)}


def _drop_flagged_rows(raw_table: RawTable) -> RawTable:
    flags = {
        raw_table.names[column]: cells == "+"
        for column, cells in raw_table.text.items()
        if normalize_name(raw_table.names[column]) in _FLAG_NAMES
    }
    is_flagged = np.any(list(flags.values()), axis=0)
    if not is_flagged.any():
        return raw_table
    count_text = format_count(int(is_flagged.sum()), "feature")
    raw_table.notes.append(f"Left out {count_text} marked as {format_list(flags, 'or')}.")
    return raw_table.take_rows(~is_flagged)


def _transpose_cells(raw_table: RawTable, columns: list[int]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Return the numbers of `columns` as (samples, features), and the cells of the non-numeric features."""
    numbers = raw_table.numbers[:, columns].T
    has_decimal_comma = (raw_table.options.decimal or raw_table.decimal) == ","
    is_text = np.zeros(len(raw_table.lines), bool)
    for sample, column in enumerate(columns):
        if column in raw_table.text:
            cells = raw_table.text[column]
            swapped = (
                pd.Series(cells).str.translate(str.maketrans(",.", ".,")) if has_decimal_comma else cells
            )
            numbers[sample] = pd.to_numeric(swapped, errors="coerce")
            is_text |= np.isnan(numbers[sample]) & (cells != "")
    text_rows = raw_table.take_rows(is_text)
    cells = np.array([text_rows.get_cells(column) for column in columns], object)
    for sample, column in enumerate(columns):
        if has_decimal_comma and column not in raw_table.text:
            cells[sample] = [cell.replace(".", ",") for cell in cells[sample]]
    numbers[:, is_text] = np.nan
    return numbers, dict(zip(np.flatnonzero(is_text).tolist(), cells.T, strict=True))


def _has_sample_names(transposed: RawTable, had_header: bool) -> bool:
    """Return whether the file's first row, now the first column, holds the names of the samples."""
    cells = transposed.get_cells(0)
    if is_feature_heading(transposed.names[0]) and (had_header or are_distinct(cells)):
        return True
    if had_header:
        return not has_many_repeats(cells) and not any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells)
    numeric = [column for column in range(len(transposed.names))[:20] if column not in transposed.text]
    is_only_integer_column = list(filter(transposed.is_integer, numeric)) == [0]
    return is_only_integer_column and len(cells) > 5 and bool((np.diff(transposed.get_values(0)) > 0).all())


def transpose_table(raw_table: RawTable, samples: dict[int, str] | None = None) -> RawTable:
    """Return the table with a row for each sample. `samples` maps their columns to their names, if known."""
    raw_table = _drop_flagged_rows(raw_table)
    are_samples_known = samples is not None
    samples = samples or _find_sample_columns(raw_table)
    name_column = _find_name_column(raw_table, samples) if are_samples_known or 0 not in samples else None
    check_shape(len(samples), len(raw_table.lines))
    numbers, text = _transpose_cells(raw_table, list(samples))
    names = [""] * len(raw_table.lines) if name_column is None else raw_table.get_levels(name_column).tolist()
    if raw_table.has_header:
        names.insert(0, "" if name_column is None else raw_table.names[name_column])
        numbers = np.hstack([np.full((len(samples), 1), np.nan), numbers])
        text = {column + 1: cells for column, cells in text.items()}
        text[0] = format_cells(samples.values(), raw_table.options.na)
    lines = 1 + np.array(raw_table.file_columns or range(len(raw_table.names)))[list(samples)]
    notes = [note for note in raw_table.notes if not note.startswith("Found no header")] + [TRANSPOSED_NOTE]
    transposed = RawTable(names, numbers, lines, raw_table.options, text, notes, is_transposed=True)
    transposed.decimal = raw_table.decimal
    if name_column is None:
        transposed.names = make_default_names(len(names))
        transposed.has_header = False
    if (are_samples_known and raw_table.has_header) or _has_sample_names(transposed, raw_table.has_header):
        transposed.identifier_columns = (0,)
    return transposed


def _split_line(line: str) -> list[str]:
    return [cell.strip() for cell in next(split_lines([line], "\t"), [])]


def _read_matrix(
    text: str, header: list[str], start: int, first_sample: int, options: ParseOptions
) -> RawTable:
    """Read the lines from index `start`: a feature's name, and its values from column `first_sample`."""
    check_shape(len(header) - first_sample, text.count("\n") - start)
    skipped_rows = [*range(start), *(line - 1 for line in options.skip)]
    frame = parse_rows(text, len(header), "\t", options, skiprows=skipped_rows, converters={0: str})
    raw_table = build_raw_table(["sample", *header[1:]], frame, start + 1, options)
    raw_table.text[0] = format_cells(frame[0].to_numpy(object))  # A gene can be named NA.
    raw_table = transpose_table(raw_table, dict(list(enumerate(header))[first_sample:]))
    raw_table.is_matrix = True
    raw_table.notes.clear()  # The format fixes the orientation.
    return raw_table


def read_gct(source: Source) -> RawTable:
    """Read GCT 1.2, which has one description column, or 1.3, which declares its annotation counts."""
    text = source.text
    if not re.match(FORMATS["gct"].signature, text):
        raise InputError("A GCT file begins with #1.2 or #1.3, and then the numbers of its rows and columns.")
    counts = list(map(int, text.split("\n", 2)[1].split()))
    feature_count, sample_count, description_count, annotation_count = (
        counts if len(counts) == 4 else [*counts[:2], 1, 0]
    )
    start = 3 + annotation_count
    header, *annotation_rows = map(_split_line, text.split("\n", start)[2:start])
    while header and not header[-1]:
        header.pop()
    raw_table = _read_matrix(text.rstrip(), header, start, 1 + description_count, source.options)
    actual_feature_count = len(raw_table.names) - 1
    if len(raw_table.lines) != sample_count or (
        actual_feature_count != feature_count and not source.options.skip
    ):
        raise InputError(
            f"Line 2 declares {format_count(feature_count, 'row')} of "
            f"{format_count(sample_count, 'sample')}, but the file has {actual_feature_count:,} of "
            f"{len(raw_table.lines):,}. If the file is complete, correct that line."
        )
    for row in annotation_rows:
        cells = pad_row(row[1 + description_count :], sample_count)[:sample_count]
        raw_table.annotations[row[0]] = format_cells(cells, [*source.options.na, "-666"])  # CMap's NA.
    return raw_table


def read_geo_annotations(text: str, options: ParseOptions) -> dict[str, np.ndarray]:
    """Return the !Sample_ rows of a series matrix by name, and each characteristic by its tag.

    GEO shifts a sample's characteristics up if one is missing, so a row can hold several tags.
    """
    rows = list(map(_split_line, re.findall(r'(?m)^"?!Sample_.*', text.partition(_GEO_TABLE_BEGIN)[0])))
    sample_count = max(map(len, rows), default=1) - 1
    field_counts = Counter(row[0] for row in rows)
    seen_counts: Counter[str] = Counter()
    tag_spellings: dict[str, str] = {}
    tagged: dict[str, list[str]] = {}
    untagged: dict[str, list[str]] = {}
    for field, *cells in rows:
        seen_counts[field] += 1
        name = field.removeprefix("!Sample_") + f" ({seen_counts[field]})" * (field_counts[field] > 1)
        pairs = [cell.partition(":") for cell in cells] if "characteristics" in field else []
        for sample, (tag, colon, value) in enumerate(pairs):
            if colon:
                tag = tag.strip() + " (ch2)" * field.endswith("ch2")
                tag = tag_spellings.setdefault(normalize_name(tag.replace("_", " ")), tag)
                values = tagged.setdefault(tag, [""] * sample_count)
                values[sample] = "; ".join(filter(None, [values[sample], value.strip()]))
        if field_counts[field] == 1 or not pairs or not all(colon or not tag for tag, colon, _ in pairs):
            untagged[name] = pad_row(cells, sample_count)
    return {name: format_cells(cells, options.na) for name, cells in (tagged | untagged | tagged).items()}


def read_geo(source: Source) -> RawTable:
    preamble, _, remainder = source.text.partition(_GEO_TABLE_BEGIN)
    table, end_marker, _ = remainder.partition(_GEO_TABLE_END)
    if not end_marker:
        raise InputError(f"The file lacks the line {_GEO_TABLE_END}, so it is incomplete. Download it again.")
    table = table.partition("\n")[2].rstrip('"\n\t ' if table.endswith('"') else "\n\t ")
    header, _, body = table.partition("\n")
    if not body:
        raise InputError(
            "This series matrix describes the samples but holds no values, as is usual for sequencing. "
            "Read the series' supplementary table of counts, and pass this file as its --labels."
        )
    start = preamble.count("\n") + 2
    raw_table = _read_matrix("\n" * start + body, _split_line(header.rstrip()), start, 1, source.options)
    for name, cells in read_geo_annotations(preamble, source.options).items():
        if len(cells) < len(raw_table.lines):
            raise InputError("The !Sample_ rows describe fewer samples than the table has.")
        raw_table.annotations[name] = cells[: len(raw_table.lines)]
    return raw_table


def read_cls(text: str, notes: list[str]) -> list[list[str]]:
    """Return one column of classes, or a named column for each numeric profile. Adds to `notes`."""
    if text.lstrip().startswith("#numeric"):
        profiles = [part.partition("\n") for part in text.split("#")[2:]]
        if len({len(values.split()) for _, _, values in profiles}) != 1:
            raise InputError("The numeric profiles must all have the same length.")
        return [[name.strip(), *values.split()] for name, _, values in profiles]
    counts, class_line, *label_lines = filter(str.strip, text.split("\n"))
    sample_count, class_count = map(int, counts.split()[:2])
    classes = class_line.strip().removeprefix("#").split()
    labels = " ".join(label_lines).split()
    codes = list(dict.fromkeys(labels))
    if len(labels) != sample_count:
        raise InputError(f"Line 1 declares {sample_count:,} samples, but there are {len(labels):,} labels.")
    if len(classes) != class_count or len(codes) > class_count:
        raise InputError(
            f"Line 1 declares {class_count} classes, but the file names {format_list(classes)} "
            f"and uses {format_list(codes)}."
        )
    if set(codes) <= set(classes):
        return [labels]
    # Codes from 0 index the class names, as in GenePattern. Others take them in order of appearance.
    indices = list(map(str, range(class_count)))
    class_by_code = dict(zip(indices if set(codes) <= set(indices) else codes, classes, strict=False))
    mapping = ", ".join(f"{code} is {name!r}" for code, name in class_by_code.items())
    notes.append(f"In the CLS file, {mapping}. For another mapping, replace the codes with class names.")
    return [[class_by_code[label] for label in labels]]
