"""Load a file's bytes, within limits that bound the memory use."""

import bz2
import gzip
import io
import lzma
import re
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

lazy from bs4.dammit import UnicodeDammit

from svmselect.errors import InputError, format_suggestion
from svmselect.io.options import ParseOptions

MAX_BYTES = 512 * 2**20  # After decompression.
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000_000  # Also the highest sparse index.
MAX_CELLS = 100_000_000  # Of a dense table.
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def check_shape(row_count: int, column_count: int, *, is_dense: bool = True) -> None:
    check_count(row_count, MAX_ROWS, "rows")
    check_count(column_count, MAX_COLUMNS, "columns")
    check_count(row_count * column_count * is_dense, MAX_CELLS, "cells")


def check_count(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise InputError(f"The table has {count:,} {noun}; the limit is {limit:,}.")


def check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"The decompressed file exceeds the limit of {MAX_BYTES // 2**20} MB.")


def open_archive(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_byte_count(sum(member.file_size for member in archive.infolist()))
    return archive


@dataclass(frozen=True)
class Source:
    """A file's contents, with the column names that are expected in it."""

    name: str  # The path as the user gave it.
    data: bytes
    path: Path  # Without the suffix of any compression.
    options: ParseOptions
    target: str = ""
    groups: str = ""
    features: Sequence[str] = ()  # Known only in a file for a fitted model.

    @property
    def expected_names(self) -> list[str]:
        return [self.target, self.groups, *self.features]

    @cached_property
    def text(self) -> str:
        return decode_text(self.data)

    def find_sibling(self, suffix: str) -> Path | None:
        """Return the .labels or .param file that belongs to a .data file of the NIPS 2003 challenge."""
        if self.path.suffix.lower() != ".data":
            return None
        paths = [self.path.with_suffix(suffix)]
        if suffix == ".param":  # The training, validation and test files share it.
            name = re.sub(r"(?i)_(train|valid|test)$", "", self.path.stem) + suffix
            paths = [directory / name for directory in (self.path.parent, self.path.parent.parent)]
        return next(filter(Path.is_file, paths), None)


@contextmanager
def convert_read_errors(file_name: str) -> Iterator[None]:
    """Raise InputError for whatever a library raises on a corrupt file, including a Rust panic."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError, KeyboardInterrupt:
        raise
    except BaseException as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"Cannot read {file_name}: {' '.join(cause.split())[:200]}") from None


def _read_decompressed(path: Path) -> tuple[bytes, Path]:
    suffix = path.suffix.lower()
    if str(path) == "-":
        return sys.stdin.buffer.read(MAX_BYTES + 1), path
    check_byte_count(path.stat().st_size)
    if suffix in _OPENERS or not path.is_file():  # The size of a pipe is also unknown in advance.
        with _OPENERS.get(suffix, open)(path, "rb") as stream:
            return stream.read(MAX_BYTES + 1), path.with_suffix("") if suffix in _OPENERS else path
    if suffix != ".zip":
        return path.read_bytes(), path
    archive = open_archive(path.read_bytes())
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise InputError(f"The archive holds {len(names)} files. Unpack it, and name the one to read.")
    return archive.read(names[0]), path.with_name(Path(names[0]).name)


def load_source(path: Path, options: ParseOptions, **expected_names: Any) -> Source:
    if str(path) != "-" and not path.exists():
        hint = format_suggestion(path.name, (other.name for other in path.parent.glob("*")))
        raise InputError(f"There is no file {str(path)!r}. {hint if hint.startswith('Did') else ''}".strip())
    with convert_read_errors(str(path)):
        source = Source(str(path), *_read_decompressed(path), options, **expected_names)
    check_byte_count(len(source.data))
    return source


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 with a byte order mark, or Windows-1252, and normalise the line endings."""
    if not data:
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(
            "This is not a text file. If it is a workbook, or from Parquet, MATLAB, NumPy, SPSS or Stata, "
            "name its --format. From any other program, export the table as CSV."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
