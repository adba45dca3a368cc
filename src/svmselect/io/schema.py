"""What a model stores about its training file, and how raw values become its matrix."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
lazy from sklearn.utils import check_array

from svmselect.errors import InputError, format_list
from svmselect.io.options import normalize_name
from svmselect.io.raw_table import format_cells, map_cells
from svmselect.io.source import check_shape

type LocationFormatter = Callable[[int, str], str]  # (row index, column name) -> text for a message


class Feature(NamedTuple):
    """A measurement, a category with these `levels`, or the `ratio` of two measurements."""

    name: str
    levels: tuple[str, ...] = ()
    logged: bool = False
    ratio: tuple[str, ...] = ()  # The names of the numerator and the denominator.

    @property
    def indicator_levels(self) -> tuple[str, ...]:
        """The levels that have an indicator column. Two levels need only one."""
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.indicator_levels] or [self.name]

    def encode_levels(self, cells: np.ndarray, format_location: LocationFormatter) -> np.ndarray:
        """Return the indicator columns for text `cells`, with NaN where a cell is empty."""
        codes, distinct = pd.factorize(cells)
        levels = match_spellings(distinct, self.levels)
        if (is_unknown := ~np.isin(levels, ["", *self.levels])).any():
            row = int(is_unknown[codes].argmax())
            location = format_location(row, self.name)
            raise InputError(f"{cells[row]!r} in {location} is none of {format_list(self.levels)}.")
        indicators = levels[:, None] == np.array(self.indicator_levels, object)
        return np.where(levels[:, None] == "", np.nan, indicators)[codes]


def _normalize_value(cell: str) -> float | str:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return normalize_name(cell).rstrip(".,;:") or cell


def match_spellings(cells: np.ndarray, known: Sequence[str]) -> np.ndarray:
    """Replace each cell with the `known` value that it equals, in any letter case or numeric notation."""
    exact = set(known)
    spellings = {_normalize_value(value): value for value in known}
    return map_cells(
        lambda cell: cell if cell in exact else spellings.get(_normalize_value(cell), cell), cells
    )


def check_positive(
    values: np.ndarray, name: str, format_location: LocationFormatter, remedy: str = ""
) -> None:
    if (is_invalid := values <= 0).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{values[row]:g} in {format_location(row, name)} has no logarithm. {remedy}".strip()
        )


def _format_array_location(row: int, name: str) -> str:
    return f"row {row + 1}, column {name!r}"


def _compute_ratio(
    feature: Feature, inputs: np.ndarray, format_location: LocationFormatter, remedy: str
) -> np.ndarray:
    numerator, denominator = inputs.T
    with np.errstate(all="ignore"):
        values = numerator / denominator
    if (is_invalid := (denominator == 0) | np.isinf(values)).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{denominator[row]:g} in {format_location(row, feature.ratio[1])} cannot be the denominator of "
            f"the ratio {feature.name}. {remedy}".strip()
        )
    return values


@dataclass(frozen=True)
class Schema:
    """The features in the order of the matrix's columns, ratios last, and the roles of the other columns."""

    features: tuple[Feature, ...]
    target: str | None = None
    imputed: bool = False
    unnamed_column_count: int | None = None  # The width of a file without a header.
    index_base: int | None = None  # The first index of a sparse file.
    regression: bool = False
    log_target: bool = False
    identifier: str | None = None  # The column that names the samples.
    group_column: str | None = None
    group_pattern: str | None = None
    classes: tuple[str, ...] = ()  # As the training file spells them; with `event`, that column's values.
    parse_options: dict[str, Any] = field(default_factory=dict, hash=False)  # Fields of ParseOptions.
    baseline: str | None = None
    event: str | None = None
    event_value: str | None = None

    @property
    def task(self) -> str:
        """One of "classification", "regression" and "survival"."""
        return "survival" if self.event else "regression" if self.regression else "classification"

    def to_json(self) -> dict[str, Any]:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        stored["n_unnamed"] = stored.pop("unnamed_column_count")
        stored["reading"] = stored.pop("parse_options")
        return stored | {
            "features": [feature.name for feature in self.features],
            "categories": {feature.name: feature.levels for feature in self.features if feature.levels},
            "logged": self.logged,
            "ratios": self.ratios,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        arguments = dict(stored)
        levels = arguments.pop("categories")
        logged = set(arguments.pop("logged", ()))
        ratios = arguments.pop("ratios", {})
        arguments["features"] = tuple(
            Feature(name, tuple(levels.get(name, ())), name in logged, tuple(ratios.get(name, ())))
            for name in stored["features"]
        )
        arguments["classes"] = tuple(stored.get("classes", ()))
        arguments["unnamed_column_count"] = arguments.pop("n_unnamed", None)
        arguments["parse_options"] = arguments.pop("reading", {})
        return cls(**arguments)

    @cached_property
    def _column_features(self) -> list[Feature]:
        return [feature for feature in self.features for _ in feature.indicator_levels or (None,)]

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return tuple(name for feature in self.features for name in feature.column_names)

    @cached_property
    def feature_by_column(self) -> list[str]:
        """The name of the feature of each matrix column."""
        return [feature.name for feature in self._column_features]

    @cached_property
    def is_logged(self) -> tuple[bool, ...]:
        """Whether each matrix column holds natural logarithms."""
        return tuple(feature.logged for feature in self._column_features)

    @cached_property
    def logged(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features if feature.logged)

    @cached_property
    def ratios(self) -> dict[str, tuple[str, ...]]:
        return {feature.name: feature.ratio for feature in self.features if feature.ratio}

    @property
    def raw_width(self) -> int:
        """The number of matrix columns before the ratios."""
        return len(self.feature_by_column) - len(self.ratios)

    @cached_property
    def first_columns(self) -> dict[str, int]:
        """The first matrix column of each feature."""
        return {name: column for column, name in reversed(list(enumerate(self.feature_by_column)))}

    def _resolve_columns(self, columns: Iterable[int] | None) -> list[int]:
        return list(range(len(self.feature_by_column))) if columns is None else sorted(set(map(int, columns)))

    def get_input_features(self, columns: Iterable[int] | None = None) -> list[Feature]:
        """Return the file's features from which the matrix `columns` (default: all) are computed."""
        features = (self._column_features[column] for column in self._resolve_columns(columns))
        names = {name for feature in features for name in feature.ratio or (feature.name,)}
        return [feature for feature in self.features if feature.name in names]

    def get_input_names(self, columns: Iterable[int] | None = None) -> list[str]:
        return [feature.name for feature in self.get_input_features(columns)]

    def transform(
        self, raw: Any, columns: Iterable[int] | None, format_location: LocationFormatter, remedy: str = ""
    ) -> Any:
        """Compute the matrix from `raw_width` columns of raw values. Only `columns` must be filled in."""
        if not self.logged and not self.ratios:
            return raw
        check_shape(raw.shape[0], len(self.feature_by_column))
        raw = raw.toarray() if sparse.issparse(raw) else raw
        matrix = np.zeros((len(raw), len(self.feature_by_column)), order="F")
        for column in self._resolve_columns(columns):
            feature = self._column_features[column]
            inputs = [self.first_columns[name] for name in feature.ratio] or [column]
            for index in inputs if feature.logged else ():
                check_positive(raw[:, index], self.feature_by_column[index], format_location, remedy)
            values = (
                _compute_ratio(feature, raw[:, inputs], format_location, remedy)
                if feature.ratio
                else raw[:, column]
            )
            matrix[:, column] = np.log(values) if feature.logged else values
        return matrix

    def encode_features(self, X: Any, columns: Iterable[int] | None = None) -> Any:
        """Compute the matrix from raw values.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            A DataFrame needs only the inputs of `columns`, by name; a category can be one column of levels,
            or its indicator columns. An array has all matrix columns but the ratios, before any logarithm.
        columns : iterable of int, optional
            The matrix columns that a model uses; by default, all.
        """
        columns = self._resolve_columns(columns)
        raw = self._read_frame(X, columns) if isinstance(X, pd.DataFrame) else X
        finite_policy = "allow-nan" if self.imputed else True
        raw = check_array(raw, accept_sparse="csr", dtype=float, ensure_all_finite=finite_policy)
        if raw.shape[1] != self.raw_width:
            raise InputError(
                f"X has {raw.shape[1]:,} columns, but the training table had {self.raw_width:,}."
            )
        return self.transform(
            sparse.csr_array(raw) if sparse.issparse(raw) else raw, columns, _format_array_location
        )

    def _read_frame(self, frame: pd.DataFrame, columns: list[int]) -> np.ndarray:
        frame = frame.rename(columns=lambda name: str(name).strip())
        repeated_names = set(frame.columns[frame.columns.duplicated()])
        needed_names = {self.column_names[column] for column in columns}
        raw = np.zeros((len(frame), self.raw_width))
        missing_names = []
        for feature in self.get_input_features(columns):
            start = self.first_columns[feature.name]
            if ambiguous := repeated_names.intersection([feature.name, *feature.column_names]):
                raise InputError(f"X has several columns named {format_list(ambiguous)}.")
            if feature.levels and feature.name in frame:
                cells = format_cells(frame[feature.name], self.parse_options.get("na", ()))
                indicators = feature.encode_levels(cells, _format_array_location)
                raw[:, start : start + indicators.shape[1]] = indicators
                continue
            for column, name in enumerate(feature.column_names, start):
                if name in frame:
                    raw[:, column] = self._read_series(frame[name], name)
                elif name in needed_names or not feature.levels:
                    missing_names.append(feature.name)
        if missing_names:
            raise InputError(f"X lacks the columns {format_list(dict.fromkeys(missing_names))}.")
        return raw

    def _read_series(self, cells: pd.Series, name: str) -> np.ndarray:
        na = self.parse_options.get("na", ())
        cells = cells.mask(cells.isin([*na, *map(_normalize_value, na)]))
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        if (is_invalid := ~np.isfinite(values) & (cells.notna().to_numpy() | (not self.imputed))).any():
            row = int(is_invalid.argmax())
            location = _format_array_location(row, name)
            if pd.isna(cells.iloc[row]):
                raise InputError(
                    f"A value is missing in {location}. "
                    "Only a model fitted with --missing impute can fill it."
                )
            raise InputError(f"{str(cells.iloc[row])!r} in {location} is not a number.")
        return values
