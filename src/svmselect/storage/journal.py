"""An append-only file of checksummed results, which stays readable if it is truncated at any byte."""

import io
import os
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

type Arrays = dict[str, np.ndarray]

_HEADER = struct.Struct("<IIQ")  # The tag, checksum and length of the .npz payload that follows.
SYNC_SECONDS = 1.0
TEMPORARY_SUFFIX = ".unfinished"


def pack_arrays(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(source: Path | BinaryIO) -> Arrays:
    with np.load(source, allow_pickle=False) as archive:
        return dict(archive)


def compute_tag(plan: object) -> int:
    """Return the tag that identifies the records of `plan`."""
    return zlib.crc32(repr(plan).encode())


def _encode_record(tag: int, arrays: Arrays) -> bytes:
    data = pack_arrays(arrays)
    return _HEADER.pack(tag, zlib.crc32(data), len(data)) + data


def write_atomically(path: Path, data: bytes, *, fsync: bool = True) -> None:
    temporary_path = path.with_name(path.name + TEMPORARY_SUFFIX)
    with temporary_path.open("wb") as file:
        file.write(data)
        if fsync:
            file.flush()
            os.fsync(file.fileno())
    temporary_path.replace(path)


class Record(NamedTuple):
    tag: int
    arrays: Arrays
    end: int  # The file offset after the record.


class Journal:
    """Replays its records in order. The first write discards the records that were not replayed."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._path = path
        self._file = path.open("rb" if read_only else "a+b", buffering=0)
        self._size = os.fstat(self._file.fileno()).st_size
        self._last_sync_time = time.monotonic()
        self.position = 0  # The file offset after the last replayed or written record.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def peek_record(self) -> Record | None:
        """Return the next record without advancing `position`, or None if it is missing or corrupt."""
        start = self.position + _HEADER.size
        if start > self._size:
            return None
        self._file.seek(self.position)
        tag, checksum, length = _HEADER.unpack(self._file.read(_HEADER.size))
        if not 0 < length <= self._size - start or zlib.crc32(data := self._file.read(length)) != checksum:
            return None
        return Record(tag, unpack_arrays(io.BytesIO(data)), start + length)

    def replay_records(self, tag: int) -> Iterator[Arrays]:
        """Yield the arrays of the next records, until one has another `tag`."""
        while (record := self.peek_record()) and record.tag == tag:
            self.position = record.end
            yield record.arrays

    def append(self, tag: int, arrays: Arrays) -> None:
        if self._size > self.position:
            self._file.truncate(self.position)
        record = memoryview(_encode_record(tag, arrays))
        self._size = self.position = self.position + len(record)
        while record:
            record = record[self._file.write(record) :]
        if time.monotonic() > self._last_sync_time + SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._last_sync_time = time.monotonic()

    def replace_records(self, position: int, tag: int, arrays: Arrays) -> None:
        """Atomically replace all records from `position` onwards with one record."""
        self._file.seek(0)
        data = self._file.read(position) + _encode_record(tag, arrays)
        self._file.close()
        write_atomically(self._path, data)
        self._file = self._path.open("a+b", buffering=0)
        self._size = self.position = len(data)
