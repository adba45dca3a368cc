"""Build the feature matrix from a RawTable: missing values, logarithms and ratios."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from svmselect.errors import InputError, format_count, format_list
from svmselect.io.options import ColumnFinder, ColumnOptions, quote_list
from svmselect.io.raw_table import RawTable, make_default_names
from svmselect.io.schema import Feature, Schema
from svmselect.io.source import check_shape
from svmselect.io.values import parse_columns

MAX_RATIO_MEASUREMENTS = 200
MIN_SKEWNESS = 2


def build_raw_matrix(raw_table: RawTable, features: dict[int, Feature]) -> Any:
    """Return the untransformed values of `features`, with indicator columns for the categories."""
    numbers = raw_table.numbers
    if features.keys().isdisjoint(raw_table.text):
        return numbers if list(features) == list(range(len(raw_table.names))) else numbers[:, list(features)]
    check_shape(len(raw_table.lines), sum(len(feature.column_names) for feature in features.values()))
    numbers = numbers.toarray() if sparse.issparse(numbers) else numbers
    blocks = [
        feature.encode_levels(raw_table.text[column], raw_table.format_location)
        if feature.levels
        else numbers[:, [column]]
        for column, feature in features.items()
    ]
    return np.hstack(blocks)


def find_missing_values(raw_table: RawTable, features: dict[int, Feature]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the missing values of `features`. Raise InputError for infinity."""
    numbers = raw_table.numbers
    if sparse.issparse(numbers):
        entries = np.flatnonzero(~np.isfinite(numbers.data))
        rows = np.searchsorted(numbers.indptr, entries, side="right") - 1
        columns = numbers.indices[entries]
    else:
        is_missing = ~np.isfinite(numbers)
        for column, cells in raw_table.text.items():
            is_missing[:, column] = cells == "" if column in features else False
        incomplete_columns = np.flatnonzero(is_missing.any(axis=0))
        rows, indices = np.nonzero(is_missing[:, incomplete_columns])
        columns = incomplete_columns[indices]
    if len(rows):
        rows, columns = (indices[np.isin(columns, list(features))] for indices in (rows, columns))
    if len(rows) and (is_infinite := np.isinf(numbers[rows, columns])).any():
        location = raw_table.format_location(rows[is_infinite][0], raw_table.names[columns[is_infinite][0]])
        raise InputError(
            f"There is an infinite value in {location}. "
            "Correct it, or count it as missing with --na inf,-inf."
        )
    return rows, columns


def describe_missing_values(raw_table: RawTable, rows: np.ndarray, columns: np.ndarray) -> str:
    location = raw_table.format_location(rows[0], raw_table.names[columns[0]])
    zero_note = " A value of 0 counts as missing (--na)." if "0" in raw_table.options.na else ""
    return (
        f"{format_count(len(rows), 'value is', 'values are')} missing, in "
        f"{format_count(len(set(rows)), 'row')} and {format_count(len(set(columns)), 'column')}; "
        f"the first is in {location}.{zero_note}"
    )


def handle_missing_values(raw_table: RawTable, features: dict[int, Feature], strategy: str) -> RawTable:
    """Apply the --missing `strategy`. Dropped columns are removed from `features`."""
    rows, columns = find_missing_values(raw_table, features)
    if len(rows) == 0:
        return raw_table
    if strategy == "error":
        choices = ["drop-rows"] * (len(set(rows)) < len(raw_table.lines))
        choices += ["drop-columns"] * (len(set(columns)) < len(features))
        alternatives = f"{', '.join(choices)} or " if choices else ""
        raise InputError(
            f"{describe_missing_values(raw_table, rows, columns)} Choose --missing {alternatives}impute."
        )
    if strategy == "drop-rows":
        raw_table.notes.append(f"Dropped {format_count(len(set(rows)), 'row')} with missing values.")
        return raw_table.take_rows(np.setdiff1d(np.arange(len(raw_table.lines)), rows))
    if strategy == "drop-columns":
        dropped = [features.pop(column).name for column in np.unique(columns)]
        raw_table.notes.append(f"Dropped {format_list(dropped)}: missing values.")
    else:
        count_text = format_count(len(rows), "missing value")
        raw_table.notes.append(f"Each fold fills {count_text} with its training rows' means.")
    return raw_table


def _find_binary_columns(raw_table: RawTable) -> np.ndarray:
    """Return the mask of the columns that hold only 0 and 1."""
    numbers = raw_table.numbers
    values = numbers.data if sparse.issparse(numbers) else numbers
    is_other = (values != 0) & (values != 1) & ~np.isnan(values)
    if sparse.issparse(numbers):
        return np.bincount(numbers.indices[is_other], minlength=len(raw_table.names)) == 0
    return ~is_other.any(axis=0)


def _build_ratios(measurements: list[Feature], existing_names: set[str]) -> list[Feature]:
    if not 2 <= len(measurements) <= MAX_RATIO_MEASUREMENTS:
        raise InputError(
            f"--ratios needs at least two and at most {MAX_RATIO_MEASUREMENTS} measurements, and the "
            f"table has {len(measurements):,}; see --features."
        )
    ratios = {}
    for numerator, denominator in combinations(measurements, 2):
        if (name := f"{numerator.name}/{denominator.name}") not in existing_names:
            is_logged = numerator.logged and denominator.logged
            ratios[name] = Feature(name, logged=is_logged, ratio=(numerator.name, denominator.name))
    return list(ratios.values())


def transform_features(
    raw_table: RawTable, features: dict[int, Feature], options: ColumnOptions
) -> list[Feature]:
    """Return `features` with the requested logarithms marked, followed by any ratios."""
    if not (options.log or options.log_columns or options.ratios):
        return list(features.values())
    numeric = {column for column, feature in features.items() if not feature.levels}
    logged = ColumnFinder(raw_table.names).find_all(options.log_columns)
    if invalid := logged - numeric:
        raise InputError(
            f"--log-columns names {raw_table.names[min(invalid)]!r}, which is not a numeric feature. "
            "For the target of a regression, use --log-target."
        )
    binary = numeric.intersection(np.flatnonzero(_find_binary_columns(raw_table)).tolist()) - logged
    if options.log:
        logged = numeric - binary
    if binary and (options.ratios or options.log):
        raw_table.notes.append(
            f"Kept {format_list(features[column].name for column in sorted(binary))} as 0 and 1."
        )
    if logged:
        logged_names = format_list(features[column].name for column in sorted(logged))
        raw_table.notes.append(f"Took the natural logarithm of {logged_names}.")
    features = {column: feature._replace(logged=column in logged) for column, feature in features.items()}
    ratios = []
    if options.ratios:
        measurements = [features[column] for column in sorted(numeric - binary)]
        ratios = _build_ratios(measurements, {feature.name for feature in features.values()})
        raw_table.notes.append(f"Added {format_count(len(ratios), 'ratio')} of two measurements.")
    return [*features.values(), *ratios]


def _compute_skewness(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(values)
        counts = is_finite.sum(axis=0)
        centred = np.where(is_finite, values - np.where(is_finite, values, 0).sum(axis=0) / counts, 0)
        squares = centred * centred
        return (squares * centred).sum(axis=0) * np.sqrt(counts) / squares.sum(axis=0) ** 1.5


def suggest_logarithms(raw_table: RawTable, features: dict[int, Feature]) -> None:
    """Add a note if a quarter of the measurements are positive, strongly skewed, and less so when logged."""
    numeric = np.array([column for column in features if column not in raw_table.text], int)
    if not isinstance(raw_table.numbers, np.ndarray) or len(raw_table.lines) < 12 or len(numeric) == 0:
        return
    columns = numeric[:: 1 + len(numeric) // 200]
    values = raw_table.numbers[:: 1 + len(raw_table.lines) // 1000, columns]
    skewness = _compute_skewness(values)
    is_skewed = skewness > min(MIN_SKEWNESS, np.sqrt(len(values)) / 4)  # Skewness cannot exceed sqrt(n).
    if is_skewed.mean() < 0.25:
        return
    is_positive = np.fmin.reduce(raw_table.numbers, axis=0) > 0
    with np.errstate(all="ignore"):
        is_skewed &= is_positive[columns] & (abs(_compute_skewness(np.log(values))) < 0.6 * skewness)
    if is_skewed.mean() < 0.25:
        return
    names = [features[column].name for column in columns[is_skewed]]
    if (is_positive | _find_binary_columns(raw_table))[numeric].all():
        option = "--log"
    else:
        option = f"--log-columns {quote_list(names)}" if len(names) <= 8 else "--log-columns"
    raw_table.notes.append(
        f"{format_list(names, 'and', 4)} {'is' if len(names) == 1 else 'are'} positive and strongly skewed; "
        f"{option} may fit better."
    )


def align_unnamed_columns(raw_table: RawTable, schema: Schema) -> None:
    """Name the columns of a sparse or headerless file as the training file's, by position."""
    if schema.index_base is not None and raw_table.index_base is not None:
        if (offset := raw_table.index_base - schema.index_base) < 0:
            raise InputError("This file has an index 0, but the training file counted from 1.")
        numbers = sparse.csr_array(raw_table.numbers)
        last_index = max(int(feature.name) for feature in schema.features if not feature.ratio)
        width = max(numbers.shape[1] + offset, last_index + 1 - schema.index_base)
        shape = (len(raw_table.lines), width)
        raw_table.numbers = sparse.csr_array((numbers.data, numbers.indices + offset, numbers.indptr), shape)
        raw_table.names = list(map(str, range(schema.index_base, schema.index_base + width)))
    elif not raw_table.has_header and schema.unnamed_column_count not in (None, len(raw_table.names)):
        width = schema.unnamed_column_count or 0
        names = [name for name in make_default_names(width) if name != schema.target]
        if len(raw_table.names) != len(names):
            raise InputError(
                f"This file has {len(raw_table.names):,} columns; the training file had {width:,}."
            )
        if raw_table.file_columns and [f"V{column + 1}" for column in raw_table.file_columns] != names:
            raise InputError(
                "This file has an empty column and no header, so the others cannot be identified. "
                f"Add a header with the names V1 to V{width}."
            )
        raw_table.names = names


def match_features(raw_table: RawTable, features: Sequence[Feature], file_name: str) -> dict[int, Feature]:
    """Return `features` by their columns in `raw_table`, which then holds them as numbers or levels."""
    columns = list(map(ColumnFinder(raw_table.names).find_name, (feature.name for feature in features)))
    if absent := [feature.name for feature, column in zip(features, columns, strict=True) if column is None]:
        raise InputError(
            f"{file_name} lacks the {'column' if len(absent) == 1 else 'columns'} {format_list(absent)}. "
            f"The model needs {format_count(len(features), 'column')}."
        )
    matched = {
        column: feature for column, feature in zip(columns, features, strict=True) if column is not None
    }
    numeric = [
        column for column, feature in matched.items() if column in raw_table.text and not feature.levels
    ]
    parse_columns(raw_table, numeric, "Correct it")
    for column, feature in matched.items():
        if feature.levels:
            raw_table.text[column] = raw_table.get_original_cells(column)
    return matched


def find_optional_features(raw_table: RawTable, schema: Schema) -> dict[int, Feature]:
    """Return the features that the file has in a valid form, by column."""
    column_by_name = {name: column for column, name in enumerate(raw_table.names)}
    is_dense = isinstance(raw_table.numbers, np.ndarray)
    features = {}
    for feature in schema.features:
        if feature.ratio or (column := column_by_name.get(feature.name)) is None:
            continue
        if feature.levels:
            cells = raw_table.text[column] = raw_table.get_original_cells(column)
            is_valid = set(cells) <= {"", *feature.levels}
        else:
            is_valid = column not in raw_table.text and not (
                is_dense and np.isinf(raw_table.numbers[:, column]).any()
            )
            is_valid = is_valid and not (feature.logged and (raw_table.get_values(column) <= 0).any())
        if is_valid:
            features[column] = feature
    return features


def build_matrix_like(
    raw_table: RawTable, schema: Schema, features: dict[int, Feature]
) -> tuple[Any, np.ndarray]:
    """Return the raw values in the training table's columns, with zeros elsewhere, and the filled columns."""
    features = dict(sorted(features.items(), key=lambda item: schema.first_columns[item[1].name]))
    names = {feature.name for feature in features.values()}
    columns = np.flatnonzero([name in names for name in schema.feature_by_column])
    values = build_raw_matrix(raw_table, features)
    if len(columns) == schema.raw_width:
        return values, columns
    entries = sparse.coo_array(values)
    shape = (values.shape[0], schema.raw_width)
    return sparse.csr_array((entries.data, (entries.row, columns[entries.col])), shape), columns
