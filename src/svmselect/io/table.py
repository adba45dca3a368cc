"""Read a labelled table, or new rows for a model that was fitted on one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from svmselect.errors import InputError, format_count
from svmselect.io import columns as column_rules
from svmselect.io import groups as group_rules
from svmselect.io import matrix
from svmselect.io import target as target_rules
from svmselect.io.formats import open_raw_table
from svmselect.io.options import (
    DEFAULT_NA,
    ColumnFinder,
    ColumnOptions,
    ParseOptions,
    find_names,
    normalize_name,
)
from svmselect.io.raw_table import RawTable, map_cells
from svmselect.io.schema import Feature, Schema
from svmselect.io.source import check_shape, load_source
from svmselect.io.values import rank_rows, read_numbers
from svmselect.preprocessing import to_dense

_LIST_OPTIONS = {"features", "keep", "ignore", "categorical", "classes", "na", "log_columns", "skip"}


@dataclass(frozen=True)
class Table:
    """A matrix `X` (an array, or CSR for a sparse file), the target `y`, and `notes` on each detection."""

    X: Any
    y: np.ndarray  # For survival, a structured array with the fields "event" and "time".
    schema: Schema
    groups: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # Numbers among the file's data rows.
    identifiers: np.ndarray | None = None  # The samples' names, from the column `schema.identifier`.
    subjects: np.ndarray | None = None  # The groups' names, if the file has them.
    order: np.ndarray | None = None  # Each row's rank by --order-by.
    candidate_order: np.ndarray | None = None  # Without --order-by, its rank by an excluded date column.
    baseline: np.ndarray | None = None
    available_columns: np.ndarray | None = None  # The columns of X that `read_like` filled; None for all.

    def __post_init__(self) -> None:
        if len(self.rows) == 0:
            object.__setattr__(self, "rows", 1 + np.arange(self.X.shape[0]))

    @property
    def names(self) -> tuple[str, ...]:
        return self.schema.column_names

    @property
    def feature_groups(self) -> list[list[int]]:
        """The indicator columns of each category, for a selector's `feature_groups`."""
        starts = np.cumsum([0, *(len(feature.indicator_levels) or 1 for feature in self.schema.features)])
        return [
            list(range(starts[index], starts[index + 1])) for index in np.flatnonzero(np.diff(starts) > 1)
        ]

    def take_rows(self, rows: np.ndarray) -> Table:
        shared_fields = ("schema", "notes", "available_columns")
        arrays = {name: value for name, value in vars(self).items() if name not in shared_fields}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    def to_dense(self) -> np.ndarray:
        check_shape(*self.X.shape)
        return to_dense(self.X)

    def frame(self) -> pd.DataFrame:
        """Return `X` as a DataFrame, in which a column of logarithms is named ln(NAME)."""
        names = zip(self.names, self.schema.is_logged, strict=True)
        return pd.DataFrame(
            self.to_dense(), columns=[f"ln({name})" if logged else name for name, logged in names]
        )

    def summary(self) -> str:
        """Return one line with the numbers of rows, groups and features, and the target's distribution."""
        groups = "" if self.groups is None else f" in {format_count(len(np.unique(self.groups)), 'group')}"
        features = format_count(len(self.schema.features), "feature")
        shape = f"{format_count(len(self.y), 'row')}{groups}, {features}"
        if self.schema.task == "survival":
            return f"{shape}, {format_count(int(self.y['event'].sum()), 'event')}"
        if self.schema.task == "regression":
            target = self.schema.target or "target"
            target = f"log({target})" if self.schema.log_target else target
            return f"{shape}, {target} from {self.y.min():.4g} to {self.y.max():.4g}"
        classes, counts = np.unique_counts(self.y)
        sizes = ", ".join(f"{label} ({count:,})" for label, count in zip(classes[:12], counts, strict=False))
        ellipsis = ", ..." if len(classes) > 12 else ""
        return f"{shape}, {format_count(len(classes), 'class', 'classes')}: {sizes}{ellipsis}"


def _split_options(options: dict[str, Any]) -> tuple[ParseOptions, ColumnOptions]:
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() & _LIST_OPTIONS:
        options[name] = list(map(int if name == "skip" else str, np.ravel(np.array(options[name], object))))
    parse_options = {
        field.name: options.pop(field.name) for field in fields(ParseOptions) if field.name in options
    }
    return ParseOptions(**parse_options), ColumnOptions(**options)


def _get_portable_options(options: ParseOptions) -> dict[str, Any]:
    """Return the options that specify how values are written, which also apply to other files."""
    names = ("separator", "decimal", "transpose", "samples", "below_limit")
    portable_options = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    return (
        portable_options if tuple(options.na) == DEFAULT_NA else portable_options | {"na": list(options.na)}
    )


def _build_table(raw_table: RawTable, X: Any, y: np.ndarray, schema: Schema, id_column: int | None) -> Table:
    """Return a Table with the identifiers from `id_column`, and the subjects that `schema` names."""
    table = Table(
        X, y, replace(schema, identifier=None), notes=tuple(raw_table.notes), rows=raw_table.row_numbers
    )
    if id_column is not None:
        name = "" if raw_table.is_transposed and id_column == 0 else raw_table.names[id_column]
        identifiers = raw_table.get_original_cells(id_column).astype(str)
        table = replace(table, schema=replace(schema, identifier=name or "sample"), identifiers=identifiers)
    if schema.group_column and raw_table.has_name(schema.group_column):
        cells = group_rules.extract_part(
            raw_table.get_named_cells(schema.group_column), schema.group_pattern or ".+"
        )
        table = replace(table, subjects=map_cells(normalize_name, cells))
    return table


def _resolve_column_options(
    raw_table: RawTable, options: ColumnOptions, target: int | None
) -> tuple[ColumnOptions, set[int]]:
    """Return `options` with the exact names of the columns that have a role, and the set of those columns."""
    columns = set() if target is None else {target}
    if target is None:  # The table can have its own copy of the labels of a label file.
        columns.update(find_names(raw_table.names, [options.target or ""]))
    exact_names: dict[str, Any] = {}
    for role in ("groups", "event", "baseline", "order_by"):
        name = options.group_column if role == "groups" else getattr(options, role)
        if name and (column := raw_table.find_column(name)) is not None:
            if column == target:
                raise InputError(f"--{role.replace('_', '-')} and the labels cannot be the same column.")
            columns.add(column)
            exact_names[role] = raw_table.names[column] or str(column + 1)
    return replace(options, **exact_names), columns


def _select_features(
    raw_table: RawTable, role_columns: set[int], y: np.ndarray, task: str, options: ColumnOptions
) -> tuple[set[int], dict[int, str], group_rules.Candidate | None]:
    """Return the feature columns, the reasons to exclude the others, and what identifies any subjects."""
    finder = ColumnFinder(raw_table.names)
    listed = finder.find_all(options.features)
    categorical = finder.find_all(options.categorical)
    ignored = finder.find_all(options.ignore)
    requested = listed | categorical | finder.find_all(options.keep)
    if conflicts := requested & role_columns:
        name = raw_table.names[min(conflicts)]
        raise InputError(f"{name!r} holds the labels or has another role, so it cannot be a feature.")
    columns = (requested if listed else set(range(len(raw_table.names)))) - role_columns - ignored
    for column in categorical & columns:
        raw_table.text[column] = raw_table.get_levels(column)
    raw_table.nominal_columns |= categorical
    copies = column_rules.find_target_copies(raw_table, columns - requested, y, task)
    reasons = column_rules.classify_columns(raw_table, columns - copies.keys(), requested) | copies
    columns -= reasons.keys()

    measurements = sorted(columns - raw_table.text.keys())
    measurements = measurements[:: 1 + len(measurements) // group_rules.MAX_TESTED_MEASUREMENTS]
    outcome = pd.factorize(y)[0] if task == "classification" else y["time"] if task == "survival" else y
    role_names = set(map(raw_table.find_annotation, (options.event, options.baseline, options.order_by)))
    annotations = {
        name: cells
        for name, cells in raw_table.annotations.items()
        if name not in role_names and not np.array_equal(cells, raw_table.labels)
    }
    test = group_rules.SubjectTest(
        replace(raw_table, annotations=annotations), measurements, outcome, task == "classification"
    )
    excluded = set(range(len(raw_table.names))) - columns
    dates = {column for column, reason in reasons.items() if reason == column_rules.DATES}
    skipped = role_columns | (requested - ignored) | copies.keys() | dates
    subjects = group_rules.find_subjects(
        test, excluded, skipped, ignored, raise_if_ambiguous=not options.groups
    )
    for candidate in subjects:
        if candidate.column in columns and candidate.column in raw_table.text:
            reasons[candidate.column] = column_rules.IDENTIFIERS
    columns -= reasons.keys()
    column_rules.note_excluded_columns(raw_table, reasons)
    return columns, reasons, subjects[0] if subjects and not options.groups else None


def _check_design(
    raw_table: RawTable, columns: set[int], groups: Any, task: str, options: ColumnOptions
) -> None:
    """Raise InputError if the table is in long format, or if a feature that was not requested leaks."""
    finder = ColumnFinder(raw_table.names)
    confirmed = finder.find_all([*options.keep, *options.features, *options.categorical, *options.ignore])
    if groups is not None:
        measurement_count = len(columns - raw_table.text.keys())
        group_rules.check_long_format(raw_table, set(raw_table.text) - confirmed, groups, measurement_count)
    if task == "classification":
        column_rules.check_label_leaks(raw_table, columns - confirmed, groups, options)


def _rank_by_dates(raw_table: RawTable, reasons: dict[int, str]) -> np.ndarray | None:
    """Return the ranks by the first excluded date column that is complete and unambiguous."""
    for column in sorted(column for column, reason in reasons.items() if reason == column_rules.DATES):
        with suppress(InputError):
            return rank_rows(raw_table, raw_table.names[column] or str(column + 1))
    return None


def read_table(path: str | Path, target: str | None = None, **options: Any) -> Table:
    """Read a labelled table from a file in any supported format.

    Parameters
    ----------
    path : str or Path
        The file; "-" is standard input.
    target : str, optional
        The name of the column to predict, its number from 1, or "last".
    **options
        The options of the command line, with lists for those that take several values: `features`, `keep`,
        `ignore`, `categorical`, `classes`, `groups`, `group_pattern`, `order_by`, `baseline`, `event`,
        `positive`, `missing`, `fold_case`, `log`, `log_columns`, `ratios`, `task`, `log_target`, `format`,
        `sheet`, `separator`, `decimal`, `header`, `skip`, `transpose`, `samples`, `na`, `below_limit` and
        `labels`. With `missing="impute"`, missing values stay NaN, to be imputed inside each fold.

    Returns
    -------
    Table
    """
    parse_options, column_options = _split_options({"target": target, **options})
    source = load_source(
        Path(path), parse_options, target=target or "", groups=column_options.group_column or ""
    )
    raw_table = target_rules.drop_summary_rows(open_raw_table(source))
    if "missing" not in options and raw_table.options.na != parse_options.na:
        column_options = replace(
            column_options, missing="impute"
        )  # The format marks missing values itself, as MaxQuant does.
    column = target_rules.find_target(raw_table, column_options)
    column_options, role_columns = _resolve_column_options(raw_table, column_options, column)
    if column is not None:
        target = raw_table.names[column]
        raw_table.labels = raw_table.get_cells(column)
    task = target_rules.detect_task(raw_table.labels, target, column_options)
    if column is not None and task == "classification":
        raw_table.labels = raw_table.get_original_cells(column)
    raw_table = target_rules.select_labelled_rows(raw_table, target, task, column_options)
    for name in filter(None, (column_options.event, column_options.baseline, column_options.order_by)):
        raw_table = target_rules.drop_incomplete_rows(
            raw_table, raw_table.get_named_cells(name), name, column_options.missing
        )
    if len(raw_table.lines) == 0:
        raise InputError(" ".join(["No row is left.", *raw_table.notes]))
    schema = Schema(
        (),
        target=target,
        imputed=column_options.missing == "impute",
        unnamed_column_count=None if raw_table.has_header else len(raw_table.names),
        index_base=raw_table.index_base,
        regression=task == "regression",
        log_target=column_options.log_target,
        group_column=column_options.group_column,
        group_pattern=column_options.group_pattern,
        parse_options=_get_portable_options(raw_table.options),
        baseline=column_options.baseline,
    )
    if column_options.event:
        events = target_rules.read_events(raw_table, column_options.event)
        event_value = target_rules.choose_event_value(events, column_options.event, column_options.positive)
        schema = replace(
            schema, event=column_options.event, event_value=event_value, classes=tuple(sorted(set(events)))
        )
    y = target_rules.read_target(raw_table, column, schema)

    columns, reasons, subjects = _select_features(raw_table, role_columns, y, task, column_options)
    group_names = None
    if subjects:
        group_names = subjects.cells
        schema = replace(schema, group_column=subjects.name, group_pattern=subjects.pattern)
        raw_table.notes.append(
            f"{subjects.describe_source()} names {format_count(len(subjects.sizes), 'subject')}, so each "
            "subject's rows stay in one fold (--groups none)."
        )
    elif column_options.group_column:
        group_names = group_rules.read_group_names(raw_table, column_options.group_column, column_options)
    groups = None if group_names is None else group_rules.encode_groups(group_names)
    _check_design(raw_table, columns, groups, task, column_options)

    features = column_rules.build_features(raw_table, columns, column_options)
    labelled_lines = raw_table.lines
    raw_table = matrix.handle_missing_values(raw_table, features, column_options.missing)
    if not features or len(raw_table.lines) == 0:
        raise InputError(" ".join([f"No {'row' if features else 'feature'} is left.", *raw_table.notes]))
    rows = np.searchsorted(labelled_lines, raw_table.lines)
    y = y[rows]
    if task == "classification":
        schema = replace(schema, classes=tuple(map(str, np.unique(y))))
    target_rules.note_target(raw_table, y, schema, column_options)
    raw_matrix = matrix.build_raw_matrix(raw_table, features)
    groups = None if group_names is None else group_rules.encode_groups(group_names[rows])
    if not column_options.independent:
        groups = group_rules.add_copy_groups(raw_table, raw_matrix, set(features), groups)
    schema = replace(schema, features=tuple(matrix.transform_features(raw_table, features, column_options)))
    if not schema.logged:
        matrix.suggest_logarithms(raw_table, features)
    remedy = "Correct it, or leave the column out with --ignore"
    remedy += "." if column_options.ratios else ", or name just the other columns in --log-columns."
    X = schema.transform(raw_matrix, None, raw_table.format_location, remedy)
    return replace(
        _build_table(
            raw_table, X, y, schema, column_rules.find_identifier_column(raw_table, {column, *features})
        ),
        groups=groups,
        order=rank_rows(raw_table, column_options.order_by) if column_options.order_by else None,
        candidate_order=None if column_options.order_by else _rank_by_dates(raw_table, reasons),
        baseline=read_numbers(raw_table, column_options.baseline) if column_options.baseline else None,
    )


def _open_like(
    path: Path, schema: Schema, features: list[Feature], options: dict[str, Any]
) -> tuple[RawTable, dict[int, Feature]]:
    """Open a file with the training file's parse options, or with detected ones if those fail."""
    expected_names = [feature.name for feature in features[:50]]
    source = load_source(path, ParseOptions(), target=schema.target or "", features=expected_names)

    def open_with_options(arguments: dict[str, Any]) -> tuple[RawTable, dict[int, Feature]]:
        raw_table = open_raw_table(replace(source, options=ParseOptions(**arguments)))
        if raw_table.options.is_secondary:
            raw_table = target_rules.drop_summary_rows(raw_table)
        matrix.align_unnamed_columns(raw_table, schema)
        return raw_table, matrix.match_features(raw_table, features, source.name)

    na = [*schema.parse_options.get("na", ()), *options.get("na", ())]
    if "na" not in schema.parse_options and "na" not in options:  # A level named NA stays a level.
        levels = {*schema.classes, *(level for feature in features for level in feature.levels)}
        na = [marker for marker in DEFAULT_NA if marker not in levels]
    options = {"below_limit": schema.parse_options.get("below_limit")} | options | {"na": na}
    if schema.parse_options.keys() - options.keys():
        with suppress(InputError):
            return open_with_options(schema.parse_options | options)
    return open_with_options(options)


def read_like(
    path: str | Path,
    schema: Schema,
    needed: Sequence[int] | None = None,
    *,
    classes: Sequence[str] = (),
    missing: str = "error",
    with_target: bool = True,
    **options: Any,
) -> Table:
    """Read raw rows into the columns of a training table.

    Parameters
    ----------
    path : str or Path
    schema : Schema
        The training table's schema.
    needed : sequence of int, optional
        The matrix columns that the file must supply; by default, all. `Table.available_columns` lists those
        that were read, and the others are zero. A test file also supplies any other valid features.
    classes, missing
        The training options, which drop the same kinds of rows from a test file.
    with_target : bool
        Whether this is a test file. Its `y` is empty unless every row has a target.
    **options
        Fields of `ParseOptions`.
    """
    options["is_secondary"] = with_target
    raw_table, features = _open_like(Path(path), schema, schema.get_input_features(needed), options)
    finder = ColumnFinder(raw_table.names)
    target = finder.find_name(schema.target)
    if with_target:
        raw_table = target_rules.select_test_rows(raw_table, schema, target, classes, missing)
    if missing == "drop-rows":
        raw_table = matrix.handle_missing_values(raw_table, features, missing)
    if len(raw_table.lines) == 0:
        raise InputError(" ".join([f"No row of {path} is left.", *raw_table.notes]))
    rows, columns = matrix.find_missing_values(raw_table, features)
    if len(rows) and not schema.imputed:
        problem = matrix.describe_missing_values(raw_table, rows, columns)
        raise InputError(f"{problem} Only a model fitted with --missing impute can fill them.")
    if (
        not with_target
        and (empty_count := raw_table.row_numbers[-1] - len(raw_table.lines))
        and not options.get("labels")
    ):
        raw_table.notes.append(
            f"Skipped {format_count(empty_count, 'empty row')}; the others keep their numbers."
        )
    if with_target and needed is not None:
        features = matrix.find_optional_features(raw_table, schema) | features
    raw_matrix, filled_columns = matrix.build_matrix_like(raw_table, schema, features)
    available = None if needed is None else np.union1d(filled_columns, np.array(needed, int))
    X = schema.transform(raw_matrix, available, raw_table.format_location)
    is_labelled = with_target and len(raw_table.labels) and all(raw_table.labels)
    y = target_rules.read_target(raw_table, target, schema) if is_labelled else np.zeros(0)
    id_column = None if raw_table.identifier_columns else finder.find_name(schema.identifier)
    if id_column is None:
        feature_columns = (
            column for column, name in enumerate(raw_table.names) if name in schema.first_columns
        )
        id_column = column_rules.find_identifier_column(raw_table, {target, *feature_columns, *features})
    table = replace(_build_table(raw_table, X, y, schema, id_column), available_columns=available)
    if with_target and schema.baseline and raw_table.has_name(schema.baseline):
        table = replace(table, baseline=read_numbers(raw_table, schema.baseline))
    groups = None if table.subjects is None else group_rules.encode_groups(table.subjects)
    return replace(table, groups=groups) if groups is not None and groups.max() + 1 < len(groups) else table
