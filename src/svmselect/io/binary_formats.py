"""Read the binary formats: Excel and OpenDocument, Parquet, SPSS, Stata, MATLAB and NumPy."""

import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import Any
lazy from xml.etree import ElementTree

import numpy as np
from scipy import sparse
lazy import pyarrow
lazy import pyreadstat
lazy from pyarrow import parquet
lazy from python_calamine import CalamineWorkbook
lazy from scipy.io import matlab

from svmselect.errors import InputError, format_list
from svmselect.io.header import HEAD_ROW_COUNT, find_header, trim_table
from svmselect.io.options import find_names, normalize_name, normalize_names
from svmselect.io.raw_table import (
    RawTable,
    build_raw_table,
    choose_name,
    format_cell,
    format_cells,
    make_default_names,
    pad_row,
)
from svmselect.io.source import MAX_CELLS, Source, check_byte_count, check_count, check_shape, open_archive
from svmselect.io.transposed import TRANSPOSED_NOTE

_MATRIX_NAMES = ("x", "data", "fea", "features")
_LABEL_NAMES = ("y", "labels", "label", "target", "class", "classes", "gnd")
# The display formats of dates and times, in Stata and in SPSS.
_DATE_FORMAT = re.compile(r"%-?(t[a-zC]|d)|[AEJS]?DATE|[DM]?TIME|MOYR|QYR|WKYR|YMDHMS")

type Grid = list[list[Any]]


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _iterate_worksheet_xml(archive: zipfile.ZipFile) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the XML of each worksheet, if `archive` is an .xlsx file."""
    if "xl/workbook.xml" not in archive.namelist():
        return
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {link.get("Id"): str(PurePosixPath("/xl", link.attrib["Target"]))[1:] for link in links}
    for worksheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link_id = next(value for name, value in worksheet.items() if name.endswith("}id"))
        yield worksheet.attrib["name"], archive.read(paths[link_id])


def _check_worksheet_size(xml: bytes) -> None:
    """Check the extent first, because Calamine allocates every cell up to the last used one."""
    row_count = max(map(int, re.findall(rb'row r="(\d+)"', xml)), default=0)
    if row_count * 16384 > MAX_CELLS:  # Excel has 16,384 columns.
        columns = map(_parse_column_letters, set(re.findall(rb'c r="([A-Z]+)', xml)))
        check_shape(row_count - 1, max(columns, default=0))


def _find_error_cells(xml: bytes) -> dict[tuple[int, int], str]:
    """Return cells such as #DIV/0! by (row, column). Calamine reads them as empty."""
    pattern = rb'<c r="([A-Z]+)(\d+)"[^>]* t="e"[^>]*>(?:<f[^>]*>[^<]*(?:</f>)?)?<v>([^<]*)'
    cells = re.findall(pattern, xml) if b't="e"' in xml else []
    return {(int(row) - 1, _parse_column_letters(letters) - 1): text.decode() for letters, row, text in cells}


def _choose_worksheet(grids: dict[str, Grid], expected_names: list[str]) -> str:
    """Return the worksheet with by far the most numbers, among those with an expected name if any has."""
    sizes = {}
    matching = []
    for name, grid in grids.items():
        head = [cell for row in grid[:HEAD_ROW_COUNT] for cell in row]
        sizes[name] = sum(isinstance(cell, (float, int)) for cell in head) * max(HEAD_ROW_COUNT, len(grid))
        if find_names([cell for cell in head if isinstance(cell, str)], expected_names):
            matching.append(name)
    largest = max(matching or grids, key=sizes.__getitem__)
    if len(candidates := [name for name in matching or grids if 3 * sizes[name] > sizes[largest]]) > 1:
        raise InputError(f"The sheets {format_list(candidates)} all hold tables. Choose one with --sheet.")
    return largest


def read_excel(source: Source) -> RawTable:
    error_cells = {}
    if zipfile.is_zipfile(io.BytesIO(source.data)):
        for name, xml in _iterate_worksheet_xml(open_archive(source.data)):
            _check_worksheet_size(xml)
            error_cells[name] = _find_error_cells(xml)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(source.data))
    requested = source.options.sheet
    names = [choose_name(requested, workbook.sheet_names, "sheet")] if requested else workbook.sheet_names
    is_ods = b"opendocument" in source.data[:100]  # Calamine cannot read its merged ranges.
    worksheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names}
    grids = {name: worksheet.to_python(skip_empty_area=False) for name, worksheet in worksheets.items()}
    name = _choose_worksheet(grids, source.expected_names)
    grid = grids[name]
    for (row, column), text in error_cells.get(name, {}).items():
        grid[row][column] = text
    check_shape(len(grid), max(map(len, grid), default=0))
    header = find_header([list(map(format_cell, row)) for row in grid[:HEAD_ROW_COUNT]], source)
    cells = np.array(grid, object)
    for (top, left), (bottom, right) in worksheets[name].merged_cell_ranges or ():
        # A range that spans columns from the first is a caption, not a value.
        if header.first_data_row <= top < len(cells) and left < cells.shape[1] and (left or not right):
            cells[top : bottom + 1, left : right + 1] = cells[top, left]
    body = cells[header.first_data_row :]
    body[body == ""] = np.nan
    column_names = pad_row(header.names, body.shape[1])
    raw_table = build_raw_table(column_names, list(body.T), header.first_data_row + 1, source.options)
    if len(names) > 1:
        raw_table.notes.append(f"Read the sheet {name!r} (--sheet).")
    return trim_table(raw_table, header, lambda row: not any(map(format_cell, body[row])))


def read_parquet(source: Source) -> RawTable:
    file = parquet.ParquetFile(pyarrow.BufferReader(source.data))
    check_shape(file.metadata.num_rows, file.metadata.num_columns)
    check_byte_count(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)) // 2)
    table = file.read()
    names = ["" if name.startswith("__index_level_") else name.strip() for name in table.column_names]
    nested_names = []
    columns = []
    for name, cells in zip(names, table.columns, strict=True):
        if pyarrow.types.is_nested(cells.type):
            nested_names.append(name)
            columns.append(np.full(len(cells), np.nan))
        elif pyarrow.types.is_temporal(cells.type) or pyarrow.types.is_dictionary(cells.type):
            columns.append(cells.to_pandas().to_numpy(object))
        else:
            columns.append(cells.to_numpy(zero_copy_only=False))
    raw_table = build_raw_table(names, columns, 1, source.options)
    raw_table.read_original = lambda column, lines: format_cells(table.column(column).to_pylist())[lines - 1]
    if nested_names:
        raw_table.notes.append(f"Lists are not read, so {format_list(nested_names)} counts as empty.")
    return raw_table


def _read_with_readstat(function_name: str, source: Source) -> RawTable:
    """Read an SPSS or Stata file, with its declared missing values, dates and value labels."""
    read_file = getattr(pyreadstat, function_name)
    metadata = read_file(io.BytesIO(source.data), metadataonly=True)[1]
    check_shape(metadata.number_rows or 0, metadata.number_columns or 0)
    frame = read_file(io.BytesIO(source.data), output_format="pandas")[0]
    raw_table = build_raw_table(list(frame.columns), frame, 1, source.options)
    for column, name in enumerate(raw_table.names):
        if _DATE_FORMAT.match(metadata.original_variable_types.get(name) or ""):
            raw_table.date_columns |= {column}
        if not (value_labels := metadata.variable_value_labels.get(name)):
            continue
        codes = frame[name].mask(np.isin(format_cells(frame[name]), source.options.na))
        # SPSS declares numbers as a scale by default, so a target with few labels is still nominal.
        max_levels = 5 if find_names([name], [source.target] if source.target else _LABEL_NAMES) else 2
        is_scale = metadata.variable_measure.get(name) == "scale" and len(value_labels) > max_levels
        if not is_scale and codes.notna().any() and codes.dropna().isin(value_labels).all():
            raw_table.text[column] = format_cells(codes.map(value_labels))
            raw_table.numbers[:, column] = np.nan
            raw_table.nominal_columns |= {column}
    return raw_table


read_spss = partial(_read_with_readstat, "read_sav")
read_stata = partial(_read_with_readstat, "read_dta")


def _list_mat_shapes(file: io.BytesIO) -> list[tuple[tuple[int, ...], str]]:
    """Return the shape and the class of each variable, without decompressing it."""
    try:
        return [variable[1:] for variable in matlab.whosmat(file)]
    except TypeError:  # whosmat fails on MATLAB objects, so inspect the variables one at a time.
        parts = [part for _, part in matlab.varmats_from_mat(file)]
        return [shape for part in parts for shape in _list_mat_shapes(part)] if len(parts) > 1 else []


def read_mat(source: Source) -> RawTable:
    file = io.BytesIO(source.data)
    if matlab.matfile_version(file)[0] == 2:
        raise InputError("MATLAB's version 7.3 files cannot be read. Save the variables again with -v7.")
    for shape, class_name in _list_mat_shapes(file):
        check_count(max(shape, default=1) if class_name == "sparse" else math.prod(shape), MAX_CELLS, "cells")
    variables = matlab.loadmat(file, simplify_cells=True)
    requested = source.options.sheet
    structs = {name: variables.pop(name) for name in list(variables) if isinstance(variables[name], dict)}
    if requested in structs:
        return _read_arrays(structs[requested], source, None)
    needed = normalize_names([*_MATRIX_NAMES, *_LABEL_NAMES, requested or "", source.target, source.groups])
    needed -= normalize_names(variables)
    members: dict[str, Any] = {}
    for struct in structs.values():
        if repeated := [name for name in struct if name in members and normalize_name(name) in needed]:
            raise InputError(
                f"{repeated[0]!r} occurs twice. Choose a struct with --sheet: {format_list(structs, 'or')}."
            )
        members |= struct
    return _read_arrays(members | variables, source, requested)


def read_npz(source: Source) -> RawTable:
    open_archive(source.data)
    arrays = {}
    with np.load(io.BytesIO(source.data), allow_pickle=False) as archive:
        for name in archive.files:
            try:
                arrays[name] = archive[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                problem = f"{name!r} holds Python objects, which could run code when opened."
                raise InputError(f"{problem} Save it with astype(str).") from None
    return _read_arrays(arrays, source, source.options.sheet)


def _is_plain_array(value: Any) -> bool:
    """Return whether `value` is an array of numbers or text, and not an object or a nested cell array."""
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype.kind in "biufSU" or (value.dtype.kind == "O" and all(map(np.isscalar, value.flat)))


def _choose_matrix(names: list[str], requested: str | None) -> str:
    candidates = [name for name in names if normalize_name(name) == "x"]
    candidates = candidates or [name for name in names if normalize_name(name) in _MATRIX_NAMES] or names
    if not candidates:
        raise InputError("The file holds no matrix of numbers. If it holds a MATLAB table, export it as CSV.")
    if not requested and len(candidates) > 1:
        raise InputError(f"Choose a matrix with --sheet: {format_list(candidates, 'or')}.")
    return choose_name(requested or candidates[0], names, "matrix")


def _choose_label_vector(vectors: dict[str, np.ndarray], matrix: Any, target: str | None) -> str | None:
    candidates = [name for expected in _LABEL_NAMES for name in vectors if normalize_name(name) == expected]
    if not target:
        return max(candidates, key=lambda name: len(vectors[name]) in matrix.shape, default=None)
    if candidates or find_names(list(vectors), [target]) or sparse.issparse(matrix):
        return choose_name(target, list(vectors), "vector")
    return None  # The target may be a column of the matrix.


def _find_column_names(vectors: dict[str, np.ndarray], row_count: int, column_count: int) -> list[str] | None:
    candidates = [
        name
        for name, vector in vectors.items()
        if vector.dtype.kind in "OSU"
        and len(vector) == column_count
        and (column_count != row_count or "name" in name.lower())
        and not name.lower().startswith(_LABEL_NAMES[1:])
    ]
    best = max(candidates, key=lambda name: "name" in name.lower(), default=None)
    return None if best is None else format_cells(vectors[best]).tolist()


def _read_arrays(variables: Mapping[str, Any], source: Source, matrix_name: str | None) -> RawTable:
    """Build a table from a matrix among `variables`, with the vectors that have one value for each row."""
    options = source.options
    target = None if options.labels or source.features else source.target
    arrays = {name: np.squeeze(value) for name, value in variables.items() if _is_plain_array(value)}
    arrays |= {name: value for name, value in variables.items() if sparse.issparse(value)}
    if source.features:  # A file for a fitted model can have one row, which has been squeezed to a vector.
        names = [
            name for name in arrays if name.lower() in _MATRIX_NAMES and name not in source.expected_names
        ]
        arrays |= {name: arrays[name][None] for name in names if arrays[name].ndim == 1}
    matrix_names = [name for name, array in arrays.items() if array.ndim == 2 and array.dtype.kind in "biuf"]
    vectors = {name: array for name, array in arrays.items() if array.ndim == 1}
    lengths = {len(vector) for vector in vectors.values()}
    if not matrix_names and len(lengths) == 1:
        check_shape(max(lengths), len(vectors))
        return build_raw_table(list(vectors), list(vectors.values()), 1, options)
    matrix_name = _choose_matrix(matrix_names, matrix_name)
    matrix = arrays[matrix_name]
    notes = [f"Read the matrix {matrix_name!r} (--sheet)."]
    label_name = _choose_label_vector(vectors, matrix, target)
    is_transposed = label_name is not None and len(vectors[label_name]) == matrix.shape[1] != matrix.shape[0]
    if is_transposed if options.transpose is None else options.transpose:
        matrix = matrix.T
        notes.append(TRANSPOSED_NOTE)
    row_count, column_count = matrix.shape
    check_shape(row_count, column_count, is_dense=not sparse.issparse(matrix))
    if sparse.issparse(matrix):
        numbers = sparse.csr_array(matrix, dtype=float)
        numbers.check_format()
    else:
        numbers = matrix.astype(float)
    other_vectors = {name: vector for name, vector in vectors.items() if name != label_name}
    column_names = _find_column_names(other_vectors, row_count, column_count)
    raw_table = RawTable(
        column_names or make_default_names(column_count), numbers, 1 + np.arange(row_count), options
    )
    raw_table.notes = notes
    raw_table.is_matrix = True
    raw_table.has_header = column_names is not None
    for name, vector in vectors.items():
        if len(vector) == row_count:
            raw_table.annotations[name] = format_cells(vector, options.na)
    if label_name is not None:
        if (label_count := len(vectors[label_name])) != row_count:
            raise InputError(
                f"{label_name!r} has {label_count:,} labels, but {matrix_name!r} has {row_count:,} rows."
            )
        raw_table.labels = raw_table.annotations[label_name]
        notes += [] if target else [f"The labels are {label_name!r} (--target)."]
    return raw_table
