"""Decide which columns are features, and exclude those that leak the target. See docs/files.md."""

import re
import shlex
from collections.abc import Container
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from svmselect.errors import InputError, format_list
from svmselect.io.options import ColumnOptions
from svmselect.io.raw_table import RawTable, are_distinct, select_outer_columns, unify_case
from svmselect.io.schema import Feature
from svmselect.io.values import are_dates, is_mostly_numeric, parse_columns

MAX_LEVELS = 20
MIN_SUBJECTS = 6
SIGNIFICANCE = 0.01  # For all the columns of a table together.
IDENTIFIERS = "identifiers or free text"
DATES = "dates"
_SPLIT = "marks a split into training and test rows"
_SPLIT_LEVELS = frozenset(("train", "training", "test", "testing", "valid", "validation", "val", "holdout"))
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])")


@lru_cache(maxsize=256)
def _separate_words(name: str) -> str:
    """Convert camel case and punctuation to lower-case words with single spaces."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[a-z])(?=I[Dd]$)", " ", name[:100])
    return re.sub(r"(?:[^\w#]|_)+", " ", spaced).strip().casefold()


def _match_words(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(_separate_words(name)))


def _make_matcher(pattern: str) -> partial[bool]:
    return partial(_match_words, re.compile(pattern))


def _join_alternatives(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_SUBJECT = _join_alternatives("""
    subject subj patient participant proband donor individual person volunteer respondent speaker athlete
    animal mouse rat monkey macaque rabbit pig piglet cow calf sheep ewe goat dog horse chick specimen
    sujet sujeto paciente paziente teilnehmer maus souris
""")
# Without a suffix such as "id", these can be measurements: platinum, a blood test, a number of children.
_AMBIGUOUS_SUBJECT = _join_alternatives("""
    pat pt sub ind indiv user child infant baby mother student player family litter pair twin fish bird cat
    plant tree
""")
_ID_SUFFIX = _join_alternatives("id ids identifier no nr num number code name tag label key #")
_COVARIATE = _join_alternatives("""
    sex gender site centre center hospital clinic lab laboratory batch plate run lane chip scanner instrument
    platform operator rater cohort study country region element symbol species genus strain breed variety
    cultivar genotype tissue organ source race ethnicity type subtype class category group arm treatment drug
    condition diagnosis disease histology status stage grade score rating level scale dose concentration
    temperature temp pressure ph time timepoint day week month year season hour visit session trial replicate
    rep repeat view position colour color method age weight height mass length depth size count charge
    valence radius atomic education occupation target outcome
""")

is_subject_name = _make_matcher(
    rf"{_SUBJECT}|(\w+ )*({_SUBJECT}|{_AMBIGUOUS_SUBJECT}) ?{_ID_SUFFIX}|(id|no|nr) (of )?{_SUBJECT}"
    r"|pid|usubjid|mrn|qid|ear ?tag"
)
is_subject_prefix = _make_matcher(rf"{_SUBJECT}|pat|pt|sub|ind|id")
is_id_name = _make_matcher(r"(.* )?id|(subject|patient|participant|sample|case) ?(id|#|no|nr|number)?")
is_serial_name = _make_matcher(
    r"(index|idx|row|rowid|obs|record|entry|serial|order|shot|run|scan|injection|tube|vial|barcode|accession"
    rf"|tag)( ?({_ID_SUFFIX}|order|index))?|no|nr|num|number|.*#|unnamed \d+"
)
has_id_suffix = _make_matcher(rf".+ {_ID_SUFFIX}")
is_date_name = _make_matcher(r"(.* )?(date|timestamp)( .*)?")
is_split_name = _make_matcher(
    r"((is|in) ?)?train(ing)?( (set|flag))?|(is|in) ?(test|valid\w*|holdout)( set)?|test set|train test"
    r"|holdout|split|(cv )?fold"
)
is_duration_name = _make_matcher(
    r"(.* )?(\w*time|days|weeks|months|years|duration|survival|follow ?up|os|pfs)( .*)?"
)
is_event_name = _make_matcher(r"(.* )?(event|f?u?stat(us)?|cens\w*|cnsr|dead|death|died)( .*)?")
is_covariate_name = _make_matcher(rf"(.*[\W\d])?{_COVARIATE}s?([\W\d].*)?")
# The heading of a column that lists the names of features.
is_feature_heading = _make_matcher(
    r"(\w+ )?(|id|ref|name|symbol|sample|gene|probe|protein|feature|variable|marker|metabolite|otu|taxon"
    r"|assay|analyte|parameter|compound)s?"
)


def is_identifier_name(name: str) -> bool:
    return is_id_name(name) or is_subject_name(name)


def is_free_text(cells: np.ndarray, levels: np.ndarray) -> bool:
    """Return whether `levels`, the distinct non-empty `cells`, are sentences or occasional comments."""
    is_long = sum(len(level.split()) >= 4 for level in levels[:50]) > len(levels[:50]) / 2
    return is_long and ((cells == "").mean() > 0.5 or any(level.endswith(".") for level in levels[:50]))


def is_category(level_count: int, row_count: int) -> bool:
    return level_count <= min(MAX_LEVELS, max(2, row_count / 2))


def compute_purity_p_value(codes: np.ndarray, labels: np.ndarray) -> float:
    """Bound the probability that shuffled `labels` are as constant within each of `codes` as these are.

    Both are integer codes from 0. The result is 1 if over a tenth of the repeated codes have mixed labels.
    """
    sizes = np.bincount(codes)
    label_by_code = np.zeros(len(sizes), int)
    label_by_code[codes] = labels
    is_mixed = np.bincount(codes, label_by_code[codes] != labels) > 0
    repeated_count = np.count_nonzero(sizes > 1)
    if repeated_count == 0 or is_mixed.sum() > repeated_count / 10:
        return 1.0
    log_fractions = np.log(np.unique_counts(labels).counts / len(labels))
    pure_sizes, counts = np.unique_counts(sizes[(sizes > 1) & ~is_mixed])
    log_p_value = counts @ np.logaddexp.reduce(pure_sizes[:, None] * log_fractions, axis=1)
    return float(np.exp(min(0, log_p_value + is_mixed.sum() * np.log(repeated_count))))


def find_integer_columns(raw_table: RawTable) -> list[int]:
    """Return the non-empty numeric columns that hold only integers in their first 200 rows."""
    head = raw_table.numbers[:200]
    is_integer = ~((head > np.floor(head)) | np.isinf(head)).any(axis=0) & ~np.isnan(head).all(axis=0)
    return np.flatnonzero(is_integer).tolist()


def _is_identifier(name: str, cells: np.ndarray) -> bool:
    """Return whether `name` indicates it, or the cells are distinct integers of which some have a letter."""
    if is_id_name(name):
        return True
    levels = pd.unique(cells[cells != ""])
    if is_subject_name(name):  # An "animal" can also be a cat or a dog.
        is_fractional = any(re.fullmatch(r"-?\d*[.,]\d+", level) for level in levels[:50])
        has_digits = all(re.search(r"\d", level) for level in levels[:50])
        return not is_fractional and len(levels) >= (3 if has_digits else 6)
    if len(levels) < max(10, len(cells)) or (is_covariate_name(name) and not has_id_suffix(name)):
        return False
    has_letter = any(re.search("[A-Za-z]", level) for level in levels)
    return has_letter and all(re.fullmatch(r"[A-Za-z]{0,3}-?\d+([-_/]?[A-Za-z])?", level) for level in levels)


def _is_split(name: str, cells: np.ndarray) -> bool:
    levels = {cell.casefold() for cell in set(cells)} - {""}
    is_flag = all(level.isdecimal() or level in ("t", "f", "true", "false", "yes", "no") for level in levels)
    return 2 <= len(levels) <= 10 and (levels <= _SPLIT_LEVELS or (is_flag and is_split_name(name)))


def _classify_text(name: str, cells: np.ndarray) -> str | None:
    """Return the reason to exclude a text column, or None if it is a category."""
    present = cells[cells != ""]
    levels = pd.unique(present)
    if are_dates(levels):
        return DATES
    if len(levels) < 2:
        return "only one value"
    if not is_category(len(levels), len(present)) or is_free_text(cells, levels):
        return IDENTIFIERS
    return _SPLIT if _is_split(name, levels) else None


def _is_counter(values: np.ndarray, significance: float) -> bool:
    """Return whether integers count in steps of 1, or are distinct in a range where measurements repeat."""
    steps = np.diff(values)
    if max(np.count_nonzero(steps == 1), np.count_nonzero(steps == -1)) >= 0.8 * len(steps):
        return len(pd.unique(values)) >= max(5, len(values) / 20)
    if not np.ptp(values) >= len(values) - 1 or not pd.Index(values).is_unique:  # The range can be NaN.
        return False
    log_p_value = np.log1p(-np.arange(len(values)) / (np.ptp(values) + 1)).sum()  # The birthday problem.
    return bool(log_p_value < np.log(significance))


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _classify_integers(raw_table: RawTable, column: int, significance: float) -> str | None:
    """Return the reason to exclude a column of integers, or None if it is a measurement."""
    name = raw_table.names[column]
    values = raw_table.get_values(column)
    is_compact_date = values[0] > 1e7 and all(map(_COMPACT_DATE.fullmatch, raw_table.get_cells(column)))
    if is_date_name(name) or (is_compact_date and len(values) >= 5):
        return DATES
    if is_split_name(name) and _is_split(name, raw_table.get_cells(column)):
        return _SPLIT
    if is_serial_name(name) and pd.Index(values).is_unique:
        is_narrow = np.ptp(values) <= max(3 * len(values), values.min())
        if is_narrow or _is_monotonic(values):
            return "row numbers or serial numbers"
    return "row numbers" if not is_covariate_name(name) and _is_counter(values, significance) else None


def _classify_numbers(raw_table: RawTable, columns: set[int]) -> dict[int, str]:
    """Return the reason to exclude each of the numeric `columns` that is not a measurement."""
    is_empty = np.isnan(raw_table.numbers[:1]).all(axis=0)
    is_empty[is_empty] = np.isnan(raw_table.numbers[:, is_empty]).all(axis=0)
    reasons = dict.fromkeys(columns.intersection(np.flatnonzero(is_empty).tolist()), "no values")
    integer_columns = sorted(columns.intersection(find_integer_columns(raw_table)))
    tested_columns = select_outer_columns(integer_columns)
    for column in tested_columns:
        if reason := _classify_integers(raw_table, column, SIGNIFICANCE / 10 / len(tested_columns)):
            reasons[column] = reason
    for column in columns.intersection([*integer_columns, *raw_table.outer_columns]) - reasons.keys():
        if is_identifier_name(name := raw_table.names[column]):
            cells = raw_table.get_cells(column)
            has_visit_suffix = all(re.fullmatch(r"\d+\.[1-9]", cell) for cell in cells)  # As in 12.1
            if has_visit_suffix or (raw_table.is_integer(column) and _is_identifier(name, cells)):
                reasons[column] = IDENTIFIERS
    return reasons


def classify_columns(raw_table: RawTable, columns: set[int], requested: set[int]) -> dict[int, str]:
    """Return the reason to exclude each of `columns` that is no feature, and parse those that are numbers.

    The `requested` columns are features whatever they hold.
    """
    tested = columns - requested
    reasons = {column: "no name" for column in tested if not raw_table.names[column]}
    reasons |= dict.fromkeys(tested.intersection(raw_table.identifier_columns), "sample names")
    reasons |= dict.fromkeys(tested & raw_table.date_columns, DATES)
    numeric_columns = []
    for column in sorted(columns.intersection(raw_table.text) - reasons.keys() - raw_table.nominal_columns):
        if column in tested and _is_identifier(raw_table.names[column], raw_table.text[column]):
            reasons[column] = IDENTIFIERS
        elif is_mostly_numeric(raw_table.text[column]):
            numeric_columns.append(column)
    parse_columns(raw_table, numeric_columns, "Correct it, name the column in --ignore or --categorical")
    if not raw_table.is_matrix:
        tested -= reasons.keys()
        reasons |= _classify_numbers(raw_table, tested - raw_table.text.keys())
        for column in tested.intersection(raw_table.text):
            if reason := _classify_text(raw_table.names[column], raw_table.text[column]):
                reasons[column] = reason
    return reasons


def _determines_label(cells: np.ndarray, labels: np.ndarray, significance: float) -> bool:
    """Return whether all rows with the same cell have the same label, beyond what chance explains."""
    codes = pd.factorize(cells, use_na_sentinel=False)[0]
    is_function = len(pd.unique(codes * (labels.max() + 1) + labels)) == codes.max() + 1
    return is_function and compute_purity_p_value(codes, labels) < significance


def _encodes_class(cells: np.ndarray, labels: np.ndarray, significance: float) -> bool:
    """Return whether `cells` are the classes in other words or small codes, or subtypes of some classes."""
    class_count = labels.max() + 1
    if len(set(cells[:50].tolist())) > max(class_count, MIN_SUBJECTS):  # This rules out most columns quickly.
        return False
    levels = pd.unique(cells)
    if cells.dtype != object:
        is_candidate = len(levels) == class_count and np.isin(levels, np.arange(-1, class_count + 1)).all()
    else:
        is_candidate = len(levels) <= max(class_count, MIN_SUBJECTS - 1) and not has_nested_levels(
            cells, labels
        )
    return bool(is_candidate) and _determines_label(cells, labels, significance)


def _encodes_survival(cells: np.ndarray, target: np.ndarray, significance: float) -> bool:
    """Return whether `cells` are the time in other units, or record the event, as a cause of death does."""
    is_event = target["event"]
    codes = pd.factorize(cells, use_na_sentinel=False)[0]
    censored_codes = np.unique(codes[~is_event])
    if len(censored_codes) == 1:  # Such as 0, "none" or an empty cell; a few causes may be unrecorded.
        is_recorded = codes != censored_codes[0]
        is_known = is_recorded | ~is_event
        if is_recorded.sum() >= 0.9 * is_event.sum() > 0:
            return _determines_label(is_recorded[is_known], is_event[is_known].astype(int), significance)
    if cells.dtype == object:
        return _determines_label(cells, is_event.astype(int), significance)
    is_known = np.isfinite(cells)
    values = cells[is_known]
    times = target["time"][is_known]
    if len(values) < 10 or len(set(values)) < 3 or np.ptp(times) == 0:
        return False
    # Rounding keeps the order of the times; a difference of a few days keeps their correlation.
    return _is_monotonic(values[np.lexsort((values, times))]) or abs(np.corrcoef(values, times)[0, 1]) > 0.995


def find_target_copies(raw_table: RawTable, columns: set[int], y: np.ndarray, task: str) -> dict[int, str]:
    """Return the reason to exclude each of `columns` that holds the target `y` in another form."""
    tested = [] if raw_table.is_matrix else sorted(columns.intersection(raw_table.outer_columns))
    significance = SIGNIFICANCE / max(1, len(tested))
    labels = pd.factorize(raw_table.labels)[0]
    copies = []
    for column in tested:
        cells = raw_table.text[column] if column in raw_table.text else raw_table.get_values(column)
        if is_subject_name(raw_table.names[column]) and len(set(cells.tolist())) > 2:
            continue
        if task == "survival":
            is_copy = _encodes_survival(cells, y, significance)
        elif task == "regression" and column not in raw_table.text:
            is_copy = np.isclose(cells[0], y[0]) and np.allclose(cells, y, rtol=1e-12, atol=0)
        elif column in raw_table.text and np.array_equal(cells, raw_table.labels):
            is_copy = True
        else:
            is_equal = y.dtype.kind == "i" and np.array_equal(cells, y)  # Codes of any size.
            cells = raw_table.labels if is_equal else cells
            is_copy = task == "classification" and _encodes_class(cells, labels, significance)
        if is_copy:
            copies.append(column)
    return dict.fromkeys(copies, "a copy of the target, or derived from it")


def _is_serial_number(name: str, values: np.ndarray) -> bool:
    """Return whether distinct integers could be assigned in sequence, with gaps, instead of measured."""
    if len(values) < 10 or not all(are_distinct(part.tolist()) for part in (values[:50], values)):
        return False
    if is_serial_name(name) or _is_counter(values, SIGNIFICANCE):
        return True
    is_offset = values.min() >= 1000 and np.ptp(values) <= values.min() / 2
    return not is_covariate_name(name) and (is_offset or (len(values) >= 30 and _is_monotonic(values)))


def check_label_leaks(
    raw_table: RawTable, columns: set[int], groups: np.ndarray | None, options: ColumnOptions
) -> None:
    """Raise InputError if one of `columns` determines the class, and may not be a measurement."""
    labels = pd.factorize(raw_table.labels)[0]
    if raw_table.is_matrix or labels.max() == 0:
        return
    # The rows of one group are a single observation.
    rows = (
        slice(None)
        if groups is None
        else np.unique(groups * (labels.max() + 1) + labels, return_index=True)[1]
    )
    categories = sorted(columns.intersection(raw_table.text))
    integer_columns = select_outer_columns(sorted(columns.intersection(find_integer_columns(raw_table))))
    for column in [*categories, *integer_columns]:
        name = raw_table.names[column]
        option = shlex.quote(name)
        if column in raw_table.text:
            cells = raw_table.text[column]
            is_leak = _determines_label(cells[rows], labels[rows], SIGNIFICANCE / len(categories))
            # --groups none declares that such levels are not subjects.
            is_declared = options.independent and len(set(cells)) >= MIN_SUBJECTS
            is_leak = is_leak and not (is_declared and has_nested_levels(cells, labels))
            problem = (
                f"has levels that each occur in only one class. If it names subjects, pass "
                f"--groups {option}. If it is derived from the class"
            )
        else:
            values = raw_table.get_values(column)
            is_leak = _is_serial_number(name, values)
            is_leak = is_leak and np.count_nonzero(np.diff(labels[np.argsort(values)])) == labels.max()
            problem = "has distinct integers that separate the classes. If it is a serial number"
        if is_leak:
            raise InputError(
                f"Column {name!r} {problem}, pass --ignore {option}, or every error will be too low. "
                f"If it is measured independently of the class, pass --keep {option}."
            )


def has_nested_levels(cells: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether every class has several levels, as it does if the levels are subjects."""
    return bool(pd.Series(cells).groupby(labels).nunique().min() >= 2)


def note_excluded_columns(raw_table: RawTable, reasons: dict[int, str]) -> None:
    implicit = raw_table.identifier_columns if raw_table.is_transposed else ()  # The file's header.
    names_by_reason: dict[str, list[str]] = {}
    for column in sorted(reasons.keys() - implicit):
        names_by_reason.setdefault(reasons[column], []).append(
            raw_table.names[column] or f"column {column + 1}"
        )
    for reason, excluded in names_by_reason.items():
        raw_table.notes.append(f"Left out {format_list(excluded)}: {reason} (--keep or --features).")


def build_features(raw_table: RawTable, columns: set[int], options: ColumnOptions) -> dict[int, Feature]:
    """Return the feature of each of `columns`, with the levels of those that are categories."""
    features = {column: Feature(raw_table.names[column] or f"V{column + 1}") for column in sorted(columns)}
    categories = sorted(columns.intersection(raw_table.text))
    for column in categories:
        name = features[column].name
        raw_table.text[column] = unify_case(raw_table.text[column], f"Column {name!r}", options.fold_case)
        if not (levels := tuple(sorted(set(raw_table.text[column]) - {""}))):
            raise InputError(f"Column {name!r} has no values. Leave it out with --ignore.")
        features[column] = Feature(name, levels)
    if categories:
        category_names = format_list(features[column].name for column in categories)
        raw_table.notes.append(f"Categories, each one feature: {category_names} (--ignore).")
    return features


def find_identifier_column(raw_table: RawTable, used_columns: Container[int | None]) -> int | None:
    """Return the unused column that best names the samples."""
    priorities = {}
    for column in raw_table.outer_columns:
        if column in used_columns:
            continue
        cells = raw_table.get_cells(column)
        is_declared = column in raw_table.identifier_columns
        is_named = is_identifier_name(raw_table.names[column])
        is_unique = are_distinct(cells)
        is_text = column in raw_table.text and not (are_dates(cells) or is_mostly_numeric(cells))
        if is_declared or is_named or (is_unique and is_text):
            priorities[column] = (is_declared, is_unique, is_named)
    return max(priorities, key=priorities.__getitem__, default=None)
