"""Join a table's samples to the labels in a separate file."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from svmselect.errors import InputError, format_count, format_list, format_suggestion
from svmselect.io.columns import is_identifier_name
from svmselect.io.options import DEFAULT_TARGET_NAMES, find_names, normalize_name, normalize_names
from svmselect.io.raw_table import NUMBER, RawTable, are_distinct, format_cell

# MaxQuant's quantities, in order of their suitability for comparing samples.
_PREFERRED_PATTERNS = ("lfq intensity *", "reporter intensity corrected *", "intensity *")
_INTEGER_AS_FLOAT = re.compile(r"\d{1,15}\.0+|\d(\.\d+)?[eE]\+\d\d?")


def _normalize_identifiers(identifiers: Iterable[str]) -> list[str]:
    """Remove what programs alter: letter case, punctuation, leading zeros and R's prefix X."""
    names = (format_cell(float(name)) if _INTEGER_AS_FLOAT.fullmatch(name) else name for name in identifiers)
    names = (re.sub(r"[\W_]+", ".", re.sub(r"^X(?=\d)", "", name).casefold()) for name in names)
    return [name.lstrip("0") or name[:1] for name in names]


def _is_row_index(cells: np.ndarray) -> bool:
    """Return whether `cells`, after any header, are the index that pandas or R writes."""
    body = list(cells[int(cells[0] not in ("0", "1")) :])
    return any(body == list(map(str, range(start, start + len(body)))) for start in (0, 1))


def _is_key_name(name: str, key_columns: list[np.ndarray]) -> bool:
    return normalize_name(name) in normalize_names(cells[0] for cells in key_columns) or is_identifier_name(
        name
    )


def _find_indices(identifiers: Sequence[str], keys: Collection[str]) -> np.ndarray:
    """Return the index of each identifier in `keys`, or -1. Normalise both unless that merges names."""
    if not set(identifiers) <= set(keys):
        normalized_identifiers = _normalize_identifiers(identifiers)
        normalized_keys = _normalize_identifiers(keys)
        if (len(set(normalized_identifiers)), len(set(normalized_keys))) == (
            len(set(identifiers)),
            len(set(keys)),
        ):
            identifiers = normalized_identifiers
            keys = normalized_keys
    index_by_key = {key: index for index, key in enumerate(keys)}
    return np.array([index_by_key.get(name, -1) if name else -1 for name in identifiers], int)


@dataclass(frozen=True)
class Join:
    """A column of the table that names the same samples as `keys`, a column of the label file."""

    column: int
    keys: np.ndarray
    indices: np.ndarray  # The index in `keys` of each row of the table, or -1.

    @property
    def match_count(self) -> int:
        return len(set(self.indices.tolist()) - {-1})


class LabelFile:
    """One column or row of labels, optionally with a header, identifiers and other columns."""

    def __init__(self, columns: Sequence[Sequence[str]], name: str, target: str, notes: list[str]) -> None:
        cells = np.array(columns, object)
        header_rows = [
            row for row in range(min(5, cells.shape[1] - 1)) if find_names(list(cells[:, row]), [target])
        ]
        if len(cells) > 1 and len(header_rows) == 1 and target not in cells[:, 5:]:
            cells = cells[:, header_rows[0] :]  # Drop any titles above the header.
        self.name = name
        self.target = target
        self.notes = notes
        self.columns = cells.T if cells.shape[1] == 1 else cells

    def _find_label_column(self, requires_target: bool) -> int:
        names = self.columns[:, 0].tolist()
        if matches := find_names(names, [self.target]):
            return matches[0]
        if self.target and requires_target and len(names) > 1:
            raise InputError(
                f"{self.name} has no column {self.target!r}. {format_suggestion(self.target, names)}"
            )
        repeating = [column for column, cells in enumerate(self.columns) if not are_distinct(cells)]
        candidates = [column for column in repeating if normalize_name(names[column]) in DEFAULT_TARGET_NAMES]
        candidates = candidates or [column for column in repeating if not is_identifier_name(names[column])]
        if len(candidates) > 1:
            raise InputError(f"{self.name} has the columns {format_list(names)}. Choose one with --target.")
        return candidates[0] if candidates else len(names) - 1

    def _find_key_columns(self, label_column: int | None = None) -> list[np.ndarray]:
        """Return the columns with enough distinct values to identify the samples."""
        columns = [cells for column, cells in enumerate(self.columns) if column != label_column]
        return [cells for cells in columns if len(set(cells)) > max(2, 0.75 * len(cells) - 1)]

    def _find_join(self, raw_table: RawTable, label_column: int | None = None) -> Join | None:
        key_columns = self._find_key_columns(label_column)
        joins = []
        for column in raw_table.outer_columns:
            name = raw_table.names[column]
            is_key = _is_key_name(name, key_columns)
            if not (is_key or column in raw_table.text or (column == 0 and not raw_table.is_matrix)):
                continue
            cells = (raw_table.get_original_cells if is_key else raw_table.get_cells)(column).tolist()
            if not is_key and column not in raw_table.text and not are_distinct(cells):
                continue
            for keys in key_columns:
                join = Join(column, keys, _find_indices(cells, keys))
                threshold = min(len(set(cells)), len(keys) - 1) / 2
                if _is_row_index(keys) and normalize_name(keys[0]) != normalize_name(name):
                    threshold = len(cells) - 1  # Any small integers match part of a row index.
                if join.match_count > max(1, threshold):
                    joins.append(join)
        return max(joins, key=lambda join: (not _is_row_index(join.keys), join.match_count), default=None)

    def _find_sample_pattern(self, raw_table: RawTable, keys: np.ndarray) -> str | None:
        """Return a pattern such as 'Intensity *' in which the column names contain most of `keys`."""
        expected = set(_normalize_identifiers(keys))
        samples_by_pattern = defaultdict(set)
        for name in raw_table.names:
            words = list(re.finditer(r"[^\W_]+", name))[-12:]
            for first, last in combinations_with_replacement(words, 2):
                if (sample := _normalize_identifiers([name[first.start() : last.end()]])[0]) in expected:
                    samples_by_pattern[f"{name[: first.start()]}*{name[last.end() :]}"].add(sample)
        max_count = max(map(len, samples_by_pattern.values()), default=0)
        if max_count <= max(2, (len(keys) - 1) / 2):
            return None
        patterns = [pattern for pattern, samples in samples_by_pattern.items() if len(samples) == max_count]
        preferred = [
            patterns[index] for name in _PREFERRED_PATTERNS for index in find_names(patterns, [name])
        ]
        if len(patterns) > 1 and not preferred:
            raise InputError(
                f"The samples in {self.name} match the columns {format_list(patterns)}. "
                f"Choose, as with --samples {shlex.quote(patterns[0])}."
            )
        chosen = (preferred or patterns)[0]
        patterns.remove(chosen)
        alternatives = f", and not {format_list(patterns, 'or', 4)}" if patterns else ""
        raw_table.notes.append(f"The samples are the columns {chosen!r}{alternatives} (--samples).")
        return chosen

    def find_sample_columns(self, raw_table: RawTable) -> tuple[dict[int, str] | None, str | None]:
        """Return the table's columns that this file names as samples, or else a pattern that finds them."""
        if not raw_table.has_header or len(self.columns) < 2:
            return None, None
        names = raw_table.names
        key_columns = [keys for keys in self._find_key_columns() if not _is_row_index(keys)]
        for keys in key_columns:
            is_sample = _find_indices(names, keys) >= 0
            if is_sample[1:].sum() > max(1, min(len(keys) - 1, len(names) - 1) / 2):
                is_sample[0] &= names[0] != keys[0]
                # Include the other numeric columns, so that they are reported as unlisted samples.
                is_sample[1:] |= ~np.isnan(raw_table.numbers[:, 1:]).all(axis=0)
                return {column: name for column, name in enumerate(names) if is_sample[column]}, None
        if self._find_join(raw_table) is not None:
            return None, None
        return None, next(
            filter(None, (self._find_sample_pattern(raw_table, keys) for keys in key_columns)), None
        )

    def matches_column_count(self, raw_table: RawTable) -> bool:
        """Return whether there is one label for each column of the table, and no key matches its rows."""
        label_count = self.columns.shape[1]
        numeric_count = len(raw_table.names) - len(raw_table.text)
        is_match = label_count - len(raw_table.lines) not in (0, 1) and abs(label_count - numeric_count) <= 1
        return is_match and (len(self.columns) < 2 or self._find_join(raw_table) is None)

    def _match_in_order(self, raw_table: RawTable, label_column: int) -> np.ndarray:
        key_columns = [keys for keys in self._find_key_columns(label_column) if not _is_row_index(keys)]
        for column in raw_table.outer_columns if key_columns else ():
            is_unique_text = column in raw_table.text and are_distinct(raw_table.text[column])
            if is_unique_text or _is_key_name(raw_table.names[column], key_columns):
                raise InputError(
                    f"The samples in {self.name}, such as {key_columns[0][-1]!r}, are not the table's, such "
                    f"as {raw_table.get_cells(column)[-1]!r}. Make the names agree, or list the labels "
                    "alone to take them in order."
                )
        labels = self.columns[label_column]
        row_count = len(raw_table.lines)
        has_header = (
            len(labels) == row_count + 1 and labels[0] not in labels[1:] and not NUMBER.fullmatch(labels[0])
        )
        if len(labels) - has_header != row_count:
            raise InputError(
                f"{self.name} has {len(labels):,} labels, but the table has {row_count:,} samples."
            )
        raw_table.notes.append(f"Took the labels from {self.name}, in order (--labels).")
        return has_header + np.arange(row_count)

    def _apply_join(self, raw_table: RawTable, join: Join, labels: np.ndarray) -> RawTable:
        is_listed = join.indices >= 0
        matched_keys = join.keys[join.indices[is_listed]]
        label_by_key: dict[str, str] = {}
        for key, label in zip(join.keys, labels, strict=True):
            if label_by_key.setdefault(key, label) != label and key in matched_keys:
                raise InputError(
                    f"{self.name} lists {key!r} twice, as {label_by_key[key]!r} and as {label!r}."
                )
        raw_table.notes.append(f"Matched the labels in {self.name} to the samples by name.")
        if len(unlisted := raw_table.get_cells(join.column)[~is_listed]):
            raw_table.notes.append(
                f"Left out {format_count(len(unlisted), 'sample')} that {self.name} does not list: "
                f"{format_list(unlisted, 'and', 4)}."
            )
        raw_table.identifier_columns = (join.column, *raw_table.identifier_columns)
        raw_table.join_key = raw_table.names[join.column]
        return raw_table.take_rows(is_listed)

    def attach_labels(self, raw_table: RawTable, *, requires_target: bool) -> RawTable:
        """Return the listed samples with their labels, matched by name if possible, or else in order."""
        label_column = self._find_label_column(requires_target)
        join = self._find_join(raw_table, label_column)
        if join is None:
            indices = self._match_in_order(raw_table, label_column)
        else:
            raw_table = self._apply_join(raw_table, join, self.columns[label_column])
            indices = join.indices[join.indices >= 0]
        raw_table.labels = self.columns[label_column][indices]
        raw_table.notes += self.notes
        for column, cells in enumerate(self.columns):
            name = f"column {column + 1} of {self.name}" if 0 in indices or not cells[0] else cells[0]
            if column != label_column and not (join and np.array_equal(cells, join.keys)):
                raw_table.annotations.setdefault(name, cells[indices])
        return raw_table
