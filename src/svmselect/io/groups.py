"""Find the groups of rows that must stay in one fold, such as the rows of one subject. See docs/files.md."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy

from svmselect.dependence import group_copies
from svmselect.errors import InputError, format_count
from svmselect.io.columns import (
    MAX_LEVELS,
    MIN_SUBJECTS,
    SIGNIFICANCE,
    compute_purity_p_value,
    find_integer_columns,
    has_nested_levels,
    is_category,
    is_covariate_name,
    is_feature_heading,
    is_free_text,
    is_id_name,
    is_identifier_name,
    is_subject_name,
    is_subject_prefix,
)
from svmselect.io.options import ColumnOptions
from svmselect.io.raw_table import RawTable, map_cells, select_outer_columns, unify_case
from svmselect.io.values import are_dates

MIN_INTRACLASS_CORRELATION = 0.25
MAX_VISITS = 6  # Levels with more rows on average are usually categories.
MAX_TESTED_ROWS = 5000
MAX_TESTED_MEASUREMENTS = 40

# The parts of an identifier that can name a subject. Within a tuple, each includes the previous one.
_PART_PATTERNS = (
    [rf"^((?:\D*\d+(?!\d)){{{count}}}|.*)" for count in (1, 2, 3)],  # Up to the first numbers.
    [rf"^([^-_. /]*(?:[-_. /][^-_. /]*){{0,{count}}})" for count in range(4)],  # The first fields.
    [r"(?:^|[-_. /])([^-_. /]*)$"],  # The last field.
)
_RANGE = re.compile(r"[-+<>=\d.,%\s]*[.,<>+%][-+\d.,%\s]*|\d\d?-\d\d?")
_FORMULA = re.compile(r"(?:[A-Z][a-z]?[\d.()]*)+")

type Conclusion = Literal["no", "ambiguous", "yes"]


@dataclass(frozen=True)
class Candidate:
    """A column, or the part of it that `pattern` selects, that may identify subjects."""

    name: str
    cells: np.ndarray  # Text, or integers as floats.
    column: int | None  # None for an annotation.
    is_named: bool  # Whether `name` indicates that it identifies subjects.
    pattern: str | None = None

    @cached_property
    def codes(self) -> np.ndarray:
        return encode_groups(self.cells)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes)

    @cached_property
    def levels(self) -> np.ndarray:
        return pd.unique(self.cells[self.cells != ""])

    @cached_property
    def has_digits(self) -> bool:
        """Whether the levels are integers or codes such as M12, and not words."""
        if self.cells.dtype != object:
            return True
        return bool(np.mean([bool(re.search(r"\d", level)) for level in self.levels[:200]]) >= 0.8)

    @cached_property
    def prefix(self) -> str:
        """The most frequent letters before the last number of a level: "Pat" in "Pat 3"."""
        matches = (re.findall(r"([^\W\d_]+)[\W_]*\d", level[:100]) for level in self.levels[:200])
        prefix, level_count = Counter("".join(match[-1:]) for match in matches).most_common(1)[0]
        return prefix if level_count >= 0.4 * len(self.levels[:200]) else ""

    @cached_property
    def is_descriptive(self) -> bool:
        """Whether the levels are dates, comments, numeric ranges or chemical formulas."""
        levels = self.levels[:200]
        symbol_count = len(set(re.findall("[A-Z][a-z]", " ".join(levels))))
        is_formula = symbol_count >= 2 and all(map(_FORMULA.fullmatch, levels))
        return is_formula or are_dates(levels) or is_free_text(self.cells, levels)

    def describe_source(self) -> str:
        column = repr(self.name) if self.name else f"column {(self.column or 0) + 1}"
        example = self.cells[(self.sizes[self.codes] > 1).argmax()]
        return f"Part of {column}, such as {example!r}," if self.pattern else column[0].upper() + column[1:]


def encode_groups(cells: np.ndarray) -> np.ndarray:
    """Number the groups in the sorted order of their names. Each empty cell is a group of its own."""
    codes, distinct = pd.factorize(cells)
    codes = np.argsort(np.argsort(distinct.astype(str) if cells.dtype == object else distinct))[codes]
    if cells.dtype == object and (is_empty := cells == "").any():
        codes[is_empty] = codes.max() + 1 + np.arange(is_empty.sum())
        codes -= codes.min()
    return codes


def _compute_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).groupby(codes).mean().to_numpy()


def _compute_cluster_p_value(codes: np.ndarray, values: np.ndarray) -> float:
    """Test whether rows with equal codes have more similar `values` than rows with adjacent codes.

    The F-test uses the second differences of the codes' means, so that a smooth dependence on a
    measurement is no evidence. The result is 1 if the intraclass correlation is low.
    """
    codes = np.unique(codes, return_inverse=True)[1]
    sizes = np.bincount(codes)
    within_df = len(codes) - len(sizes)
    if within_df < 3 or len(sizes) < 4 or values.size == 0:
        return 1.0
    means = _compute_means(values, codes)
    within_variance = ((values - means[codes]) ** 2).mean(axis=1).sum() / within_df
    squares = (np.diff(means, 2, axis=0) ** 2).mean(axis=1)
    noise_factors = 1 / sizes[:-2] + 4 / sizes[1:-1] + 1 / sizes[2:]
    between_variance = np.average(squares - within_variance * noise_factors, weights=1 / noise_factors) / 6
    if between_variance <= MIN_INTRACLASS_CORRELATION * values.var(axis=0).mean():
        return 1.0
    multiplier = min(values.shape[1], 3)  # Measurements are rarely independent.
    f_statistic = (squares / noise_factors).mean() / max(within_variance, 1e-12)
    return float(scipy.special.fdtrc(multiplier * len(squares) / 2, multiplier * within_df, f_statistic))


@dataclass(frozen=True)
class SubjectTest:
    """The evidence against which candidates are tested."""

    raw_table: RawTable
    measurements: list[int]
    y: np.ndarray  # Class codes, or the numbers of a regression or the survival times.
    is_classification: bool
    significance: float = SIGNIFICANCE

    @cached_property
    def target_codes(self) -> np.ndarray:
        return pd.factorize(self.y)[0]

    def has_similar_rows(self, candidate: Candidate) -> bool:
        """Return whether each level's rows are similar in the measurements, beyond their class."""
        columns = [column for column in self.measurements if column != candidate.column]
        frame = pd.DataFrame(self.raw_table.numbers[:MAX_TESTED_ROWS, columns])
        rows = np.flatnonzero(~frame.duplicated()) if len(columns) >= 3 else np.arange(len(frame))
        ranks = frame.iloc[rows].rank(pct=True).to_numpy(na_value=0.5)
        codes = candidate.codes[rows]
        if self.is_classification and columns:
            classes = pd.factorize(self.y[rows])[0]
            # Grades that determine the class have a smooth trend until the class means are subtracted.
            if compute_purity_p_value(codes, classes) < 1 and _compute_cluster_p_value(codes, ranks) == 1:
                return False
            ranks = ranks - _compute_means(ranks, classes)[classes]
        return _compute_cluster_p_value(codes, ranks) < self.significance

    def has_constant_target(self, candidate: Candidate) -> bool:
        """Return whether each level keeps to one class, or to a narrow range of a continuous target."""
        if not self.is_classification and (candidate.has_digits or candidate.sizes.mean() <= MAX_VISITS):
            ranks = pd.DataFrame(self.y).rank().to_numpy()
            return _compute_cluster_p_value(candidate.codes, ranks) < self.significance
        if compute_purity_p_value(candidate.codes, self.target_codes) >= self.significance:
            return False
        return not self.is_classification or has_nested_levels(candidate.codes, self.y)

    def evaluate_integers(self, candidate: Candidate) -> Conclusion:
        """Evaluate integers under an uninformative name. The result is never "yes"."""
        sizes = candidate.sizes
        if len(sizes) < MIN_SUBJECTS or sizes.mean() < 2 or sizes.max() > 0.4 * sizes.sum():
            return "no"
        is_balanced = np.bincount(sizes)[2:].max() >= 0.8 * len(sizes)
        is_contiguous = np.count_nonzero(np.diff(candidate.codes)) == len(sizes) - 1
        is_numbering = candidate.cells.min() in (0, 1) and np.ptp(candidate.cells) == len(sizes) - 1
        is_ambiguous = self.has_constant_target(candidate)
        if is_ambiguous and self.is_classification and not is_balanced:
            # A measurement can separate the classes too, but they do not alternate along its values.
            change_count = np.count_nonzero(np.diff(self.y[np.argsort(candidate.codes)]))
            is_ambiguous = bool(change_count > max(self.y.max() + 2, len(sizes) / 4))
        if not is_ambiguous and (
            is_balanced or is_contiguous or (is_numbering and sizes.mean() <= MAX_VISITS)
        ):
            is_ambiguous = self.has_similar_rows(candidate)
        return "ambiguous" if is_ambiguous else "no"

    def evaluate_text(self, candidate: Candidate) -> Conclusion:
        """Evaluate text under an uninformative name. A category needs more evidence than an identifier."""
        sizes = candidate.sizes
        is_range = all(map(_RANGE.fullmatch, candidate.levels[:200]))
        if len(candidate.levels) < 4 or candidate.is_descriptive or is_range:
            return "no"
        is_constant = self.has_constant_target(candidate)
        is_identifier = candidate.pattern or not is_category(len(candidate.levels), len(candidate.cells))
        is_subject_like = is_constant or sizes.mean() <= MAX_VISITS or len(sizes) > MAX_LEVELS
        can_be_similar = is_subject_like and (candidate.has_digits or is_identifier)
        is_similar = can_be_similar and len(sizes) >= MIN_SUBJECTS and self.has_similar_rows(candidate)
        if len(sizes) >= MIN_SUBJECTS and (is_similar or (is_constant and is_identifier)):
            return "yes"
        # A category with few levels that determines the class is left to `check_label_leaks`.
        return "ambiguous" if is_constant and (is_identifier or len(sizes) >= MIN_SUBJECTS) else "no"

    def evaluate_candidate(self, candidate: Candidate) -> Conclusion:
        if candidate.cells.dtype != object:
            return "no" if is_covariate_name(candidate.name) else self.evaluate_integers(candidate)
        level_count = len(candidate.levels)
        if level_count < 3 or level_count == np.count_nonzero(candidate.cells):
            return "no"
        if candidate.is_named:  # An "animal" can also be a cat, a dog or a cow.
            return "yes" if candidate.has_digits or level_count >= MIN_SUBJECTS else "ambiguous"
        if is_covariate_name(candidate.name) or is_covariate_name(candidate.prefix):
            return "no"
        if is_subject_prefix(candidate.prefix) and candidate.prefix != "pT":  # pT2 is a tumour stage.
            return "yes"
        if candidate.sizes.max() > 0.4 * len(candidate.cells):
            return "no"
        if is_id_name(candidate.name) and not candidate.pattern and level_count >= MIN_SUBJECTS:
            return "yes"
        return self.evaluate_text(candidate)


def extract_part(cells: np.ndarray, pattern: str) -> np.ndarray:
    """Return the last matched group of `pattern` in each cell, or "" if there is no match."""
    expression = re.compile(pattern, re.DOTALL)

    def extract_from_cell(cell: str) -> str:
        match = expression.search(cell)
        return (match[match.lastindex or 0] or "") if match else ""

    return map_cells(extract_from_cell, cells)


def _iterate_parts(candidate: Candidate) -> Iterator[Candidate]:
    """Yield the parts of an identifier that group the rows more coarsely than it does."""
    if candidate.cells.dtype != object or len(candidate.levels) < 4 or candidate.is_descriptive:
        return
    if not is_identifier_name(candidate.name) and not re.search(r"[^\d.,]", candidate.levels[0]):
        return
    sample = candidate.levels[:MAX_TESTED_ROWS]
    seen_parts = []
    for patterns in _PART_PATTERNS:
        for pattern in patterns:
            parts = extract_part(sample, pattern).tolist()
            if len(set(parts)) == len(sample):
                break
            if len(set(parts)) >= max(3, len(sample) / 500) and parts not in seen_parts:
                seen_parts.append(parts)
                yield replace(
                    candidate, cells=extract_part(candidate.cells, pattern), is_named=False, pattern=pattern
                )


def _iterate_candidates(raw_table: RawTable, excluded: set[int], skipped: set[int]) -> Iterator[Candidate]:
    columns = set(raw_table.identifier_columns)
    if not raw_table.is_matrix:
        columns |= {*select_outer_columns(find_integer_columns(raw_table)), *excluded}
        columns |= set(select_outer_columns(sorted(raw_table.text)))
    for column in sorted(columns - skipped):
        name = raw_table.names[column]
        is_named = is_subject_name(name) or name == raw_table.join_key
        if column in raw_table.text or is_named or is_id_name(name):
            yield Candidate(
                name, unify_case(raw_table.get_levels(column), name, fold_case=True), column, is_named
            )
        elif raw_table.is_integer(column) and np.isfinite(values := raw_table.get_values(column)).all():
            yield Candidate(name, values, column, is_named)
    for name, cells in raw_table.annotations.items():
        is_numeric = all(map(str.isdecimal, cells)) and not is_identifier_name(name)
        cells = cells.astype(float) if is_numeric else unify_case(cells, name, fold_case=True)
        yield Candidate(name, cells, None, is_subject_name(name))


def _check_filled_down(candidate: Candidate) -> None:
    """Raise InputError if subjects are named only in their first rows, as after exporting merged cells."""
    is_empty = candidate.cells == ""
    is_sparse = is_empty.mean() >= 1 / 3 and not is_empty[0] and candidate.sizes.max() == 1
    if is_sparse and len(candidate.levels) >= 3:
        raise InputError(
            f"Column {candidate.name!r} is empty in {format_count(int(is_empty.sum()), 'row')}. If these "
            "belong to the subject above them, fill them in. If not, pass --groups none."
        )


def find_subjects(
    test: SubjectTest, excluded: set[int], skipped: set[int], ignored: set[int], *, raise_if_ambiguous: bool
) -> list[Candidate]:
    """Return the candidates that identify subjects, best first, or raise InputError if one is ambiguous.

    `excluded` columns are no features, `skipped` ones are not tested, and `ignored` ones raise no error.
    """
    candidates = list(_iterate_candidates(test.raw_table, excluded, skipped))
    test = replace(test, significance=SIGNIFICANCE / max(1, len(candidates)))
    results: dict[Conclusion, list[Candidate]] = {"no": [], "ambiguous": [], "yes": []}
    for whole in candidates:
        for candidate in (whole, *_iterate_parts(whole)):
            results[test.evaluate_candidate(candidate)].append(candidate)
    if results["yes"] or not raise_if_ambiguous:
        return sorted(
            results["yes"], key=lambda match: (not match.is_named, not match.has_digits, len(match.sizes))
        )
    for candidate in candidates:
        if is_identifier_name(candidate.name):
            _check_filled_down(candidate)
    if ambiguous := [candidate for candidate in results["ambiguous"] if candidate.column not in ignored]:
        candidate = max(ambiguous, key=lambda match: len(match.sizes))
        arguments = ["--groups", candidate.name or str((candidate.column or 0) + 1)]
        arguments += ["--group-pattern", candidate.pattern] if candidate.pattern else []
        raise InputError(
            f"{candidate.describe_source()} may name {len(candidate.sizes):,} subjects with several rows "
            f"each. If it does, pass {shlex.join(arguments)}, or every error will be too low. "
            "If it is a feature and the rows are independent, pass --groups none."
        )
    return []


def read_group_names(raw_table: RawTable, name: str, options: ColumnOptions) -> np.ndarray:
    """Return each row's group according to --groups `name` and --group-pattern."""
    cells = raw_table.get_named_cells(name)
    if (is_empty := cells == "").any():
        raise InputError(f"There is no group in {raw_table.format_location(int(is_empty.argmax()), name)}.")
    try:
        parts = extract_part(cells, options.group_pattern or ".+")
    except re.PatternError as error:
        raise InputError(f"--group-pattern is not a regular expression: {error}.") from None
    if (parts == "").any():
        row = int((parts == "").argmax())
        raise InputError(f"--group-pattern does not match {cells[row]!r} in {raw_table.format_row(row)}.")
    if len(set(parts := unify_case(parts, f"Column {name!r}", options.fold_case))) == len(parts):
        raise InputError(
            f"Every row has its own value in {name!r}, so it groups nothing. If part of the value "
            "names the group, give --group-pattern, such as '(.*)_' for all before the last underscore."
        )
    return parts


def check_long_format(
    raw_table: RawTable, columns: set[int], groups: np.ndarray, measurement_count: int
) -> None:
    """Raise InputError if there is a row for each group and each variable that one of `columns` names."""
    group_count = groups.max() + 1
    for column in select_outer_columns(sorted(columns.intersection(raw_table.text))):
        name = raw_table.names[column]
        codes, levels = pd.factorize(raw_table.text[column])
        is_crossed = (
            len(pd.unique(groups * len(levels) + codes)) == len(codes) >= 0.8 * group_count * len(levels)
        )
        lists_variables = is_feature_heading(name) or (measurement_count == 1 and not is_covariate_name(name))
        has_one_target = len(set(zip(groups, raw_table.labels, strict=True))) == group_count
        if is_crossed and lists_variables and has_one_target and len(levels) >= 3:
            raise InputError(
                f"The table is in long format: each of {group_count:,} samples has a row for each of the "
                f"{len(levels):,} values of {name!r}. Pivot it to one row for each sample and one column for "
                f"each value. If the rows are repeated measurements, pass --keep {shlex.quote(name)}."
            )


def add_copy_groups(raw_table: RawTable, matrix: Any, columns: set[int], groups: Any) -> np.ndarray | None:
    """Join the groups of rows that are copies. Measurements outside the feature `columns` count too."""
    if isinstance(matrix, np.ndarray) and not raw_table.is_matrix:
        unused = [column for column in raw_table.outer_columns if column not in columns]
        if measurements := [column for column in unused if not raw_table.is_integer(column)]:
            matrix = np.hstack([matrix, raw_table.numbers[:, measurements]])
    groups, copy_count = group_copies(matrix, groups)
    if copy_count:
        raw_table.notes.append(
            f"{format_count(copy_count, 'row is a copy of another', 'rows are copies of others')}; "
            "the copies of a row stay in one fold (--groups none)."
        )
    return groups
