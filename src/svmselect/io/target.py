"""Find the target, detect the task, and select the rows that are labelled samples."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd

from svmselect.errors import InputError, format_count, format_list, format_suggestion
from svmselect.io.columns import is_duration_name, is_event_name
from svmselect.io.options import (
    DEFAULT_TARGET_NAMES,
    ColumnFinder,
    ColumnOptions,
    find_names,
    quote_list,
    split_names,
)
from svmselect.io.raw_table import RawTable, count_numbers, unify_case
from svmselect.io.schema import Schema, check_positive, match_spellings
from svmselect.io.values import is_mostly_numeric, parse_cells, read_numbers

MAX_SUMMARY_ROWS = 8
SURVIVAL_DTYPE = np.dtype([("event", bool), ("time", float)])  # As in scikit-survival.
_INTEGER = re.compile(r"([-+]?(?:0|[1-9]\d{0,14}))(?:[.,]0*(?:[eE][-+]00)?)?")
_SCIENTIFIC = re.compile(r"-?\d\.\d+[eE][-+]\d\d")  # NumPy and MATLAB write every number like this.
_TOTAL = re.compile(
    r"(?i)(\w+ )?((sub-?)?totals?|sum|summe|mean|mittelwert|average|avg|median)\b\W*([^\W\d]+\W*)?"
)
_STATISTIC = re.compile(
    r"(?i)(s\.?d|std?\.? ?(dev|err)\w*|std|standard \w+|sem?|var\w*|cv|min\w*|max\w*|n|count|range)\W*"
)
_EVENT = re.compile(
    r"(?i)(1\W*)?(1|t|true|y|yes|event|dead|death|died|deceased|relapsed?|recurred|progressed)"
)
_CENSORED = re.compile(r"(?i)(0\W*)?(0|f|false|n|no|no event|alive|living|censored|disease ?free)")


def _find_total_rows(raw_table: RawTable) -> np.ndarray:
    """Return the mask of the last rows that equal the sum or the mean of the rows above in every column."""
    row_count = len(raw_table.lines)
    numbers = raw_table.numbers[
        :, [column for column in raw_table.outer_columns if column not in raw_table.text]
    ]
    for row in range(max(5, row_count - MAX_SUMMARY_ROWS), row_count):
        means = numbers[:row].mean(axis=0)
        tolerances = 0.02 * np.ptp(numbers[:row], axis=0) / 4  # 2% of the SD, to allow for rounding.
        is_used = (tolerances > 0) & np.isfinite(numbers[row])
        for expected in (means, row * means) if is_used.sum() >= 3 else ():
            if (abs(numbers[row] - expected) <= tolerances)[is_used].all():
                return np.arange(row_count) == row
    return np.zeros(row_count, bool)


def drop_summary_rows(raw_table: RawTable) -> RawTable:
    """Drop the rows of totals, means and other statistics that spreadsheets have below the samples."""
    if raw_table.is_matrix:
        return raw_table
    is_summary = _find_total_rows(raw_table)
    has_total = is_summary.copy()
    has_statistic = is_summary.copy()
    for column in set(raw_table.outer_columns).intersection(raw_table.text):
        cells = raw_table.text[column]
        if column == min(raw_table.text) and len(set(cells)) > len(cells) / 2:  # Subtotals among identifiers.
            is_summary |= np.array(list(map(_TOTAL.fullmatch, cells)), bool)
        for row in range(max(0, len(cells) - MAX_SUMMARY_ROWS), len(cells)):
            for mask, pattern in ((has_total, _TOTAL), (has_statistic, _STATISTIC)):
                # A repeated word is a level of a category.
                mask[row] |= bool(pattern.fullmatch(cells[row])) and (cells == cells[row]).sum() == 1
    # A word such as "SD" or "Max" counts only in a block at the end that also has a total or a mean.
    is_footer = np.logical_and.accumulate((has_total | has_statistic)[::-1])[::-1]
    is_summary |= is_footer & has_total[is_footer].any()
    if not is_summary.any() or is_summary.mean() > 0.5:
        return raw_table
    count_text = format_count(int(is_summary.sum()), "row")
    first = raw_table.format_row(int(is_summary.argmax()))
    raw_table.notes.append(f"Left out {count_text} of totals or other statistics; the first is {first}.")
    return raw_table.take_rows(~is_summary)


def _describe_missing_target(raw_table: RawTable, target: str | None) -> str:
    choices = [name for name, cells in raw_table.annotations.items() if 1 < len(set(cells)) < len(cells)]
    if target and choices:
        return f"The samples have no {target!r}. {format_suggestion(target, choices)}"
    if choices:
        return f"Name the labels with --target: {format_list(choices, 'or')}; or a file with --labels."
    has_columns = not raw_table.is_transposed and raw_table.index_base is None
    name = f" named {target!r}" if target else ""
    alternative = ", or their column with --target" if has_columns else ""
    return f"The file has no labels{name}. Name a file of them with --labels{alternative}."


def find_target(raw_table: RawTable, options: ColumnOptions) -> int | None:
    """Return the target's column, or None if `raw_table.labels` has been filled from elsewhere."""
    if len(raw_table.labels):
        return None
    if annotation := raw_table.find_annotation(options.target):
        raw_table.labels = raw_table.annotations.pop(annotation)
        return None
    if raw_table.is_matrix and (
        not options.target or raw_table.index_base is not None or raw_table.is_transposed
    ):
        raise InputError(_describe_missing_target(raw_table, options.target))
    if options.target:
        return ColumnFinder(raw_table.names)(options.target)
    candidates = find_names(raw_table.names, DEFAULT_TARGET_NAMES)
    if not raw_table.has_header:
        max_class_count = max(2, len(raw_table.lines) // 4)
        ends = (len(raw_table.names) - 1, 0)
        candidates = [column for column in ends if len(set(raw_table.get_cells(column))) <= max_class_count]
        candidates = [column for column in candidates if column in raw_table.text] or candidates
    elif len(candidates) > 1 and options.task != "regression":
        candidates = [column for column in candidates if not _is_continuous(raw_table.get_cells(column))]
    column = candidates[0] if len(candidates) == 1 else raw_table.default_target
    if column is None:
        choices = format_list(filter(None, raw_table.names))
        raise InputError(f"Name the column of labels with --target. The columns are {choices}.")
    raw_table.notes.append(f"The labels are in column {raw_table.names[column]!r} (--target).")
    return column


def normalize_labels(cells: np.ndarray) -> np.ndarray:
    """If all labels are integers, spell +1, 1 and 1.0 alike. Others, such as 1.1 and 1.10, are unchanged."""
    codes, labels = pd.factorize(cells)
    normalized = []
    for label in labels:
        integer = _INTEGER.fullmatch(repr(float(label)) if _SCIENTIFIC.fullmatch(label) else label)
        if label and not integer:
            return cells
        normalized.append(str(int(integer[1])) if integer else "")
    return np.array(normalized, object)[codes]


def _is_continuous(cells: np.ndarray) -> bool:
    """Return whether `cells` are numbers with too many values, or too few rows per value, to be classes."""
    if len(set(cells.tolist())) <= 5 or not is_mostly_numeric(cells):
        return False
    counts = Counter(filter(None, normalize_labels(cells)))
    is_fractional = any(re.search(r"[.,]\d*[1-9]", cell) and not cell.endswith("e+00") for cell in counts)
    min_count, max_class_count = (5, 20) if is_fractional else (10, 100)
    singleton_count = sum(count == 1 for count in counts.values())
    return len(counts) > min_count and (
        len(counts) > min(len(cells) / 4, max_class_count) or singleton_count > 1
    )


def _describe_target(name: str | None) -> str:
    return "The list of labels" if name is None else f"Column {name!r}"


def detect_task(cells: np.ndarray, name: str | None, options: ColumnOptions) -> str:
    """Return the task for the target `cells`, and raise InputError if `options` contradict it."""
    if options.event:
        return "survival"
    task = options.task or ("regression" if _is_continuous(cells) else "classification")
    if task == "regression" and not (options.task or options.target):
        option = "--task regression" if name is None else f"--target {shlex.quote(name)}"
        raise InputError(
            f"{_describe_target(name)} looks continuous: it has {len(set(cells) - {''}):,} different numbers "
            f"in {format_count(len(cells), 'row')}. To predict it by regression, pass {option}. "
            "Otherwise name a column of classes with --target."
        )
    if task == "regression" and options.classes:
        raise InputError(
            "--classes does not apply to a regression, and the target is continuous. "
            "Leave --classes out, or pass --task classification."
        )
    if options.log_target and task != "regression":
        raise InputError(
            "--log-target needs a regression, but the target is read as classes. "
            "If it is a quantity, add --task regression."
        )
    return task


def _is_one_edit_apart(first: str, second: str) -> bool:
    """Return whether one insertion, deletion, substitution or transposition makes the strings equal."""
    while first and second and first[0] == second[0]:
        first = first[1:]
        second = second[1:]
    while first and second and first[-1] == second[-1]:
        first = first[:-1]
        second = second[:-1]
    return max(len(first), len(second)) <= 1 or (len(first) == 2 and first == second[::-1])


def _check_misspelled_labels(raw_table: RawTable, name: str | None) -> None:
    """Raise InputError for labels that differ only in punctuation, or for a rare near-copy of a label."""
    counts = Counter(filter(None, raw_table.labels))
    for rare, common in permutations(counts, 2) if len(counts) <= 100 else ():
        if counts[rare] > counts[common] or re.findall(r"\d+", rare) != re.findall(r"\d+", common):
            continue
        rare_key, common_key = (re.sub(r"[\s.,;:_'\"`]|\b-\b", "", label) for label in (rare, common))
        is_rare = counts[rare] <= min(3, counts[common] / 4) and len(common) >= 3 and not common.isupper()
        if rare_key == common_key or (is_rare and _is_one_edit_apart(rare, common)):
            raise InputError(
                f"{_describe_target(name)} has both {common!r} and {rare!r}, which is first in "
                f"{raw_table.format_row(int((raw_table.labels == rare).argmax()))}. If that is a typing "
                f"error, correct it. If they are different classes, pass "
                f"--classes {quote_list(sorted(counts))}."
            )


def select_labelled_rows(
    raw_table: RawTable, name: str | None, task: str, options: ColumnOptions
) -> RawTable:
    """Normalise `raw_table.labels`, and return the rows that have a label among `options.classes`."""
    if task == "classification":
        raw_table.labels = unify_case(
            normalize_labels(raw_table.labels), _describe_target(name), options.fold_case
        )
    if options.classes:
        present = sorted(set(raw_table.labels) - {""})
        requested = match_spellings(np.array(split_names(options.classes, present), object), present)
        if absent := [label for label in requested if label not in present]:
            raise InputError(f"There is no class {absent[0]!r}. {format_suggestion(absent[0], present)}")
        return raw_table.take_rows(np.isin(raw_table.labels, requested))
    if task == "classification":
        _check_misspelled_labels(raw_table, name)
    if (raw_table.labels == "").all():
        raise InputError(f"{_describe_target(name)} is empty. Name another column with --target.")
    noun = "label" if task == "classification" else "value"
    return drop_incomplete_rows(raw_table, raw_table.labels, name, options.missing, noun)


def drop_incomplete_rows(
    raw_table: RawTable, cells: np.ndarray, name: str | None, missing: str, noun: str = "value"
) -> RawTable:
    """Drop the rows whose `cells` are empty, since these cannot be imputed; or raise InputError."""
    if not (is_missing := cells == "").any():
        return raw_table
    problem = f"{_describe_target(name)} has no {noun} in {format_count(int(is_missing.sum()), 'row')}"
    if missing != "error":
        raw_table.notes.append(f"{problem}, left out here.")
        return raw_table.take_rows(~is_missing)
    can_skip = is_missing.sum() <= 10 and not (raw_table.is_transposed or raw_table.options.is_secondary)
    alternative = (
        f", or {raw_table.options.format_skip_advice(*raw_table.lines[is_missing])}" if can_skip else ""
    )
    raise InputError(
        f"{problem}; the first is {raw_table.format_row(int(is_missing.argmax()))}. To drop such rows, pass "
        f"--missing drop-rows or --missing impute{alternative}. If a {noun} is spelled like a missing "
        "value, see --na."
    )


def _read_values(raw_table: RawTable, column: int | None, name: str, task: str, *, log: bool) -> np.ndarray:
    """Return classes as integers or strings, or else the numbers of a regression or the survival times."""
    if task == "classification":
        codes, labels = pd.factorize(raw_table.labels)
        are_integers = all(re.fullmatch(r"0|-?[1-9]\d{0,14}", label) for label in labels)
        return labels.astype(int if are_integers else str)[codes]
    remedy = f"The target of a {task} model must be numbers. Correct it"
    if column is None:  # A label file can have another decimal mark.
        values = parse_cells(replace(raw_table, decimal=None), raw_table.labels, name, remedy)
    else:
        values = read_numbers(replace(raw_table, annotations={}), name, remedy)
    if task == "survival" and (values < 0).any():
        row = int((values < 0).argmax())
        raise InputError(f"The time {values[row]:g} in {raw_table.format_location(row, name)} is negative.")
    if log:
        check_positive(values, name, raw_table.format_location, "Correct it, or leave out --log-target.")
    return np.log(values) if log else values


def choose_event_value(cells: np.ndarray, name: str, positive: str | None) -> str:
    """Return the value among `cells` that means an event: `positive`, or else the unambiguous one."""
    counts = Counter(cells.tolist())
    values = sorted(counts)
    choices = ", ".join(f"{value!r} ({format_count(counts[value], 'row')})" for value in values[:10])
    if positive is not None:
        if (value := match_spellings(np.array([str(positive)], object), values)[0]) not in values:
            raise InputError(f"Column {name!r} has no value {positive!r}. Its values are {choices}.")
        return value
    events = [value for value in values if not _CENSORED.fullmatch(value)]
    # In a column named "censored" or "alive", 1 or "yes" can mean the absence of the event.
    is_negated = re.search(r"(?i)cens|cnsr|alive|living|surviv(ed|or)|free", name)
    if len(events) != 1 or not _EVENT.fullmatch(events[0]) or is_negated:
        raise InputError(
            f"Column {name!r} has the values {choices}. Name the one that means an event with --positive; "
            "the others then count as censored."
        )
    return events[0]


def read_events(raw_table: RawTable, name: str) -> np.ndarray:
    return unify_case(normalize_labels(raw_table.get_named_cells(name)), name, fold_case=True)


def read_target(raw_table: RawTable, column: int | None, schema: Schema) -> np.ndarray:
    y = _read_values(raw_table, column, schema.target or "target", schema.task, log=schema.log_target)
    if schema.event:
        events = match_spellings(read_events(raw_table, schema.event), schema.classes)
        if (is_unknown := ~np.isin(events, schema.classes)).any():
            row = int(is_unknown.argmax())
            location = raw_table.format_location(row, schema.event)
            raise InputError(f"{events[row]!r} in {location} is none of {format_list(schema.classes)}.")
        return np.array(list(zip(events == schema.event_value, y, strict=True)), SURVIVAL_DTYPE)
    return y


def note_target(raw_table: RawTable, y: np.ndarray, schema: Schema, options: ColumnOptions) -> None:
    name = schema.target or "target"
    if schema.task == "survival":
        event_count = int(y["event"].sum())
        raw_table.notes.append(
            f"{schema.event_value!r} in {schema.event!r} is the event, in "
            f"{format_count(event_count, 'row')}; the other {len(y) - event_count:,} are "
            "censored (--positive)."
        )
    elif schema.task == "regression":
        if np.ptp(y) == 0:
            raise InputError(f"The target {name!r} is constant, so there is nothing to predict.")
        raw_table.notes.append(f"The target {name!r} is continuous, so this is a regression (--task).")
        if is_duration_name(name) and (event := next(filter(is_event_name, raw_table.names), None)):
            raw_table.notes.append(
                f"A regression ignores censoring. If {name!r} is the time to an event, pass "
                f"--event {shlex.quote(event)}."
            )
    elif not (options.task or options.classes) and count_numbers(schema.classes) == len(schema.classes) > 2:
        raw_table.notes.append(
            f"The {len(schema.classes)} numbers in {name!r} are read as classes. If they are a quantity, "
            "pass --task regression."
        )


def select_test_rows(
    raw_table: RawTable, schema: Schema, column: int | None, classes: Sequence[str], missing: str
) -> RawTable:
    """Fill `raw_table.labels`, and drop the rows that `classes` and `missing` dropped in training."""
    is_classification = schema.task == "classification"
    labels = raw_table.labels
    if column is not None:
        labels = raw_table.get_original_cells(column) if is_classification else raw_table.get_cells(column)
    elif len(labels) == 0:
        labels = raw_table.annotations.get(raw_table.find_annotation(schema.target), labels)
    if is_classification:
        labels = match_spellings(normalize_labels(labels), schema.classes)
    if schema.event and len(labels):
        has_event = raw_table.has_name(schema.event) and raw_table.get_named_cells(schema.event) != ""
        labels = np.where(has_event, labels, "")
    raw_table.labels = labels
    if not any(labels) or not (classes or missing != "error"):
        return raw_table
    requested = match_spellings(np.array(split_names(classes, schema.classes), object), schema.classes)
    is_kept = np.isin(labels, requested) if classes else labels != ""
    if not is_kept.all():
        raw_table.notes.append(
            f"Left out {format_count(int((~is_kept).sum()), 'row')} with another label or none."
        )
    return raw_table.take_rows(is_kept)
