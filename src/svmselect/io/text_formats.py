"""Read the text formats of machine learning: LIBSVM, the NIPS 2003 challenge's, and Weka's ARFF."""

import io
import re
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import sparse
lazy from sklearn.datasets import load_svmlight_file

from svmselect.errors import InputError
from svmselect.io.delimited import read_delimited
from svmselect.io.options import DEFAULT_NA, ParseOptions
from svmselect.io.raw_table import NUMBER, RawTable, format_cell, format_cells, pad_row
from svmselect.io.source import MAX_COLUMNS, Source, check_shape, decode_text

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)[ \t]*(.*)", re.IGNORECASE | re.MULTILINE)
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%])*")
_COMMA_SEPARATED = re.compile(rf"(?:^|,)\s*({_QUOTED}(?=\s*(?:,|$))|[^,]*)")
_SPACE_SEPARATED = re.compile(rf"{_QUOTED}|[^\s,]+")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def _check_sparse_lines(lines: dict[int, str]) -> None:
    """Raise an InputError that names the first invalid line; scikit-learn's errors name none."""
    for number, line in lines.items():
        previous_index = -1
        for token in line.split():
            index, _, value = token.partition(":")
            if index == "qid":
                continue
            if not index.isdecimal() or not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
                raise InputError(f"Line {number} has {token[:40]!r} instead of index:value.")
            if len(index) > 12 or int(index) > MAX_COLUMNS:
                raise InputError(f"Line {number} has the index {index[:40]}; the limit is {MAX_COLUMNS:,}.")
            if int(index) <= previous_index:
                raise InputError(
                    f"Line {number} has the index {index} after {previous_index}; they must ascend."
                )
            previous_index = int(index)


def _parse_sparse_lines(lines: dict[int, str], options: ParseOptions, width: int = 0) -> RawTable:
    """Parse numbered lines of `index:value ...`. The columns are named by their indices."""
    check_shape(len(lines), width, is_dense=False)
    body = "0 " + "\n0 ".join(lines.values())  # scikit-learn accepts only numeric labels.
    try:
        matrix = load_svmlight_file(io.BytesIO(body.encode()), zero_based=True)[0]
    except ValueError, OverflowError:
        _check_sparse_lines(lines)
        raise
    if matrix.shape[1] > MAX_COLUMNS + 1 or not np.isfinite(matrix.data).all():
        _check_sparse_lines(lines)
    base = int(matrix.indices.all())
    width = max(width, matrix.shape[1] - base)
    numbers = sparse.csr_array((matrix.data, matrix.indices - base, matrix.indptr), shape=(len(lines), width))
    names = list(map(str, range(base, base + width)))
    return RawTable(names, numbers, np.array(list(lines)), options, is_matrix=True, index_base=base)


def read_libsvm(source: Source) -> RawTable:
    labels = []
    lines = {}
    for number, line in enumerate(source.text.split("\n"), 1):
        label, pairs = pad_row(line.partition("#")[0].split(None, 1), 2)
        if ":" in label:
            raise InputError(f"Line {number} does not begin with a label.")
        if "," in label:
            raise InputError(f"Line {number} has several labels, {label!r}. Give each line one label.")
        if label:
            labels.append(label)
            lines[number] = pairs
    if not lines:
        raise InputError("The file holds no table.")
    raw_table = _parse_sparse_lines(lines, source.options)
    raw_table.labels = format_cells(labels, source.options.na)
    query_ids = [line.split(None, 1)[0][4:] if line.startswith("qid:") else "" for line in lines.values()]
    if any(query_ids):
        raw_table.annotations["qid"] = format_cells(query_ids)
    return raw_table


def _are_index_lists(lines: list[str]) -> bool:
    rows = [line.split() for line in lines[:20] if line.strip()]
    is_ragged_integer = (
        all(token.isdecimal() for row in rows for token in row) and len(set(map(len, rows))) > 1
    )
    return is_ragged_integer and all(row == sorted(set(row), key=int) for row in rows)


def read_nips(source: Source) -> RawTable:
    parameter_file = source.find_sibling(".param")
    parameters = decode_text(parameter_file.read_bytes()) if parameter_file else ""
    declaration = re.search(r"Number of features:\s*(\d{1,12})", parameters)
    width = int(declaration[1]) if declaration else 0
    lines = source.text.removesuffix("\n").split("\n")
    is_binary = "sparse-binary" in parameters or (not parameters and _are_index_lists(lines))
    if is_binary or ":" in source.text[:10_000]:
        lines = [":1 ".join([*line.split(), ""]) for line in lines] if is_binary else lines
        raw_table = _parse_sparse_lines(dict(enumerate(lines, 1)), source.options, width)
        if raw_table.index_base == 0:
            raise InputError("The file has an index 0, but its format counts from 1.")
    else:
        raw_table = read_delimited(replace(source, options=ParseOptions(separator=" ", header=0)))
        names = list(map(str, range(1, len(raw_table.names) + 1)))
        raw_table = replace(raw_table, names=names, options=source.options, notes=[], is_matrix=True)
    if width and len(raw_table.names) != width:
        raise InputError(
            f"The file has {len(raw_table.names):,} features, but its .param file says {width:,}."
        )
    return raw_table


def _unquote_cell(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
    return cell


def _strip_comment(line: str) -> str:
    return (_BEFORE_COMMENT.findall(line)[0] if "%" in line else line).strip()


def _split_cells(line: str, min_count: int) -> list[str]:
    """Split at commas, and at spaces only if that gives too few cells: some writers leave spaces unquoted."""
    has_quotes = "'" in line or '"' in line
    cells = _COMMA_SEPARATED.findall(line) if has_quotes else line.split(",")
    if len(cells) < min_count:
        cells = _SPACE_SEPARATED.findall(line)
    return list(map(_unquote_cell, cells)) if has_quotes else cells


def _parse_arff_row(line: str, defaults: list[str], number: int) -> list[str]:
    """Parse a dense row, or a sparse one whose omitted cells take `defaults`."""
    if line.endswith("}") and re.search(r"[,\s]\{[\d.\s]+\}$", line):
        raise InputError(f"Line {number} ends with a weight in braces. Rows cannot be weighted; remove it.")
    if line[0] != "{":
        if len(cells := _split_cells(line, len(defaults))) != len(defaults):
            raise InputError(
                f"Line {number} has {len(cells)} cells, but there are {len(defaults)} attributes."
            )
        return cells
    if "}" not in line:
        raise InputError(f"Line {number} lacks its closing brace.")
    cells = defaults.copy()
    for index, value in re.findall(rf"([^\s,]+)\s*({_QUOTED}|[^,]*)", line[1 : line.rindex("}")]):
        if not index.isdecimal() or int(index) >= len(cells):
            raise InputError(f"Line {number} has the index {index!r}, but there are {len(cells)} attributes.")
        cells[int(index)] = _unquote_cell(value.strip())
    return cells


def _read_nominal_column(raw_table: RawTable, column: int, cells: np.ndarray, levels: list[str]) -> None:
    """Store `cells` as text. A declared level such as NA is not missing, unless --na names it."""
    na = raw_table.options.na
    markers = set(na).difference(levels) if tuple(na) == DEFAULT_NA else na
    cells = raw_table.text[column] = format_cells(cells, ["?", *markers])
    if undeclared := [cell for cell in set(cells) - {"", *levels} if not NUMBER.fullmatch(cell)]:
        row = int(np.isin(cells, undeclared).argmax())
        location = raw_table.format_location(row, raw_table.names[column])
        raise InputError(f"{cells[row]!r} in {location} is not among its declared values.")


def read_arff(source: Source) -> RawTable:
    """Read ARFF. SciPy's reader rejects string attributes, sparse rows and non-ASCII text."""
    text = source.text
    if not (data_marker := re.search(r"^[ \t]*@data\b.*", text, re.IGNORECASE | re.MULTILINE)):
        raise InputError("The ARFF file has no @data line.")
    attributes = _ATTRIBUTE.findall(text[: data_marker.start()])
    names = [_unquote_cell(name) for name, _ in attributes]
    types = [_strip_comment(declaration) for _, declaration in attributes]
    if "relational" in map(str.lower, types):
        raise InputError("The ARFF file has a relational attribute. Save it with one row for each sample.")
    levels = {
        column: list(map(format_cell, _split_cells(declaration[1:].rpartition("}")[0], 2)))
        for column, declaration in enumerate(types)
        if declaration.startswith("{")
    }
    defaults = [(levels.get(column) or ["0"])[0] for column in range(len(names))]
    first_line = text.count("\n", 0, data_marker.end()) + 1
    body = enumerate(map(_strip_comment, text[data_marker.end() :].split("\n")), first_line)
    lines = {number: line for number, line in body if line and number not in source.options.skip}
    check_shape(len(lines), len(names))
    rows = (_parse_arff_row(line, defaults, number) for number, line in lines.items())
    grid = np.fromiter(chain.from_iterable(rows), object).reshape(len(lines), len(names))
    line_numbers = np.array(list(lines))
    raw_table = RawTable(names, np.full(grid.shape, np.nan, order="F"), line_numbers, source.options)
    for column, cells in enumerate(grid.T):
        if column in levels:
            _read_nominal_column(raw_table, column, cells, levels[column])
            continue
        try:
            raw_table.numbers[:, column] = cells.astype(float)
        except ValueError:
            raw_table.text[column] = format_cells(cells, ["?", *source.options.na])
    return replace(
        raw_table,
        nominal_columns=frozenset(levels),
        date_columns=frozenset(
            column for column, name in enumerate(types) if name.lower().startswith("date")
        ),
        default_target=len(names) - 1,
        read_original=lambda column, lines: format_cells(grid[np.searchsorted(line_numbers, lines), column]),
    )
