"""Detect a file's format and orientation, and open it as a RawTable with any separate labels."""

import re
from collections import Counter
from dataclasses import replace
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np

from svmselect.errors import InputError, format_list
from svmselect.io import transposed
from svmselect.io.label_file import LabelFile
from svmselect.io.options import DEFAULT_NA, FORMATS, ParseOptions
from svmselect.io.raw_table import RawTable, are_distinct
from svmselect.io.source import Source, convert_read_errors, load_source
from svmselect.io.values import mask_missing_numbers

_FORMAT_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes.split()}
_CLS_SIGNATURE = r"\s*(\d+[ \t]+\d+[ \t]+1\s*\n\s*#|#numeric\s*\n)"


def _detect_text_format(source: Source) -> str:
    for name, entry in FORMATS.items():
        if entry.signature and re.match(entry.signature, source.text):
            return name
    if (source.find_sibling(".param") or source.find_sibling(".labels")) and "," not in source.text[:10_000]:
        return "nips"
    lines = islice(re.finditer(r"(?m)^[ \t]*([^#\s][^#\n]{0,200}).*", source.text), 30)
    rows = list(islice((row for line in lines if len(row := line[1].split()) > 1), 3))
    is_libsvm = all(
        re.fullmatch(r"[^,]+|-?\d+(,-?\d+)+", label) and re.fullmatch(r"(\d+|qid):[^:,;]*", pair)
        for label, pair, *_ in rows
    )
    return "libsvm" if rows and is_libsvm else "text"


def _detect_format(source: Source) -> str:
    suffix = source.path.suffix.lower()
    if suffix in (".rds", ".rda", ".rdata") and not source.options.format:
        raise InputError(f"R's {suffix} files cannot be read. In R, export the table with write.csv().")
    name = source.options.format or _FORMAT_BY_SUFFIX.get(suffix) or _detect_text_format(source)
    if name not in FORMATS:
        raise InputError(f"The format must be {format_list(FORMATS, 'or', len(FORMATS))}.")
    for option in ("sheet", "transpose", "samples"):
        if getattr(source.options, option) and option not in FORMATS[name].options:
            raise InputError(f"--{option} does not apply to {source.path.name}, whose format is {name}.")
    return name


def _parse_source(format_name: str, source: Source) -> RawTable:
    module, function = FORMATS[format_name].reader.split(".")
    raw_table: RawTable = getattr(import_module(f"svmselect.io.{module}"), function)(source)
    if len(raw_table.lines) == 0 or not raw_table.names:
        raise InputError("The table has no rows of data.")
    skip = () if raw_table.is_transposed else source.options.skip  # Transposed `lines` are column numbers.
    return raw_table.take_rows(~np.isin(raw_table.lines, skip)) if skip else raw_table


def _read_samples(format_name: str, source: Source, label_file: LabelFile | None) -> RawTable:
    """Parse `source`, and transpose it if its samples are in columns."""
    options = source.options
    if options.transpose is False or "samples" not in FORMATS[format_name].options:
        raw_table = _parse_source(format_name, source)  # The readers of matrices transpose their own.
        can_transpose = options.transpose is None and format_name in ("mat", "npz")
        if can_transpose and label_file and label_file.matches_column_count(raw_table):
            return _parse_source(format_name, replace(source, options=replace(options, transpose=True)))
        return raw_table
    without_names = replace(source, target="", groups="", features=())
    raw_table = _parse_source(format_name, without_names if options.transpose else source)
    samples = None
    pattern = options.samples
    if label_file and not pattern:
        samples, pattern = label_file.find_sample_columns(raw_table)
    if pattern:
        samples = transposed.match_sample_columns(raw_table, pattern)
    if label_file:
        is_transposed = label_file.matches_column_count(raw_table)
    else:
        is_transposed = transposed.has_features_in_rows(raw_table, source.expected_names)
    if not (samples or options.transpose or is_transposed):
        return raw_table
    raw_table = transposed.transpose_table(raw_table, samples)
    raw_table.options = replace(options, samples=pattern)
    # MaxQuant writes 0 for a protein that it could not quantify.
    if re.search(r"(?i)intensity|ibaq", pattern or "") and tuple(options.na) == DEFAULT_NA:
        raw_table.options = replace(raw_table.options, na=(*DEFAULT_NA, "0"))
        raw_table.notes.append("An intensity of 0 counts as missing; to keep it as a value, pass --na NaN.")
    return raw_table


def _read_text_columns(source: Source, notes: list[str]) -> list[list[str]]:
    """Return the columns of a small auxiliary file as text, including any header. Adds to `notes`."""
    with convert_read_errors(source.name):
        format_name = _detect_format(source)
        if format_name == "text" and re.match(_CLS_SIGNATURE, source.text):
            return transposed.read_cls(source.text, notes)
        if format_name == "geo":
            annotations = transposed.read_geo_annotations(source.text, source.options)
            return [[name, *cells] for name, cells in annotations.items()]
        raw_table = _parse_source(format_name, source)
        if raw_table.separator == " " and not are_distinct(raw_table.get_cells(0)):  # Labels with spaces.
            raw_table = _parse_source(
                "text", replace(source, options=replace(source.options, separator="tab"))
            )
    return [
        [name] * raw_table.has_header + list(raw_table.get_original_cells(column))
        for column, name in enumerate(raw_table.names)
    ]


def _open_label_file(path: Path, table_source: Source) -> LabelFile:
    # A number that marks missing measurements, such as 0, can be a valid class.
    na = [marker for marker in table_source.options.na if marker not in ("0", "1", "-1")]
    if table_source.options.na and not na:
        na = list(DEFAULT_NA)
    source = load_source(path, ParseOptions(header=0, na=na, is_secondary=True))
    notes: list[str] = []
    try:
        with convert_read_errors(source.name):
            return LabelFile(_read_text_columns(source, notes), path.name, table_source.target, notes)
    except InputError as error:
        raise InputError(f"In the label file {path.name}: {error}") from None


def _number_repeated_names(raw_table: RawTable) -> None:
    """Number every occurrence of a repeated name, so that the bare name never selects one of them."""
    names = raw_table.names
    original_names = set(names)
    if len(original_names) == len(names):
        return
    counts = {name: 0 for name, count in Counter(names).items() if name and count > 1}
    for column, name in enumerate(names):
        while name in counts and names[column] in original_names:
            counts[name] += 1
            names[column] = f"{name} ({counts[name]})"
    if counts:
        example = next(iter(counts))
        raw_table.notes.append(
            f"{format_list(counts, 'and', 4)} {'is' if len(counts) == 1 else 'are'} repeated, so each "
            f"occurrence is numbered, as in '{example} (1)' and '{example} (2)'."
        )


def open_raw_table(source: Source) -> RawTable:
    label_file = _open_label_file(Path(source.options.labels), source) if source.options.labels else None
    with convert_read_errors(source.name):
        raw_table = _read_samples(_detect_format(source), source, label_file)
    if raw_table.data_lines is None:
        raw_table.data_lines = raw_table.lines
    mask_missing_numbers(raw_table)
    _number_repeated_names(raw_table)
    if label_file is None and raw_table.is_matrix and (sibling := source.find_sibling(".labels")):
        label_file = _open_label_file(sibling, source)
    return (
        label_file.attach_labels(raw_table, requires_target=not source.features) if label_file else raw_table
    )
