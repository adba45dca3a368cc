"""A results directory: a JSON manifest, arrays in .npz files, and journals of unfinished stages."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from svmselect import __version__
from svmselect.errors import InputError
from svmselect.storage.journal import TEMPORARY_SUFFIX, Arrays, pack_arrays, unpack_arrays, write_atomically

FORMAT = 3
MANIFEST_NAME = "svmselect.json"
LOCK_NAME = ".svmselect.lock"
REPORT_INDEX_NAME = ".drawn"  # Lists the pages, figures and tables that the last report wrote.
_ARCHIVE_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    """Convert the errors that corrupt stored data can cause to an InputError that names `path`."""
    try:
        yield
    except InputError:
        raise
    except (*_ARCHIVE_ERRORS, LookupError, TypeError, AttributeError) as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({type(error).__name__})"
        raise InputError(f"{path} is {cause}. Run the command that made it again.") from error


class ResultsDirectory:
    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.manifest = manifest

    @classmethod
    def from_path(cls, path: str | Path) -> Self:
        """Open an existing directory for reading."""
        path = Path(path)
        if not (path / MANIFEST_NAME).is_file():
            raise InputError(
                f"{path} holds no svmselect results." if path.exists() else f"There is no directory {path}."
            )
        try:
            manifest = json.loads((path / MANIFEST_NAME).read_bytes())
            is_newer = manifest["format"] > FORMAT
        except ValueError, LookupError, TypeError:
            raise InputError(
                f"{path / MANIFEST_NAME} is damaged, so the directory cannot be used. Delete it or choose "
                "another, and run the command that made it."
            ) from None
        if is_newer:
            raise InputError(
                f"{path} has format {manifest['format']}, from a newer svmselect. Upgrade to open it."
            )
        return cls(path, manifest)

    @classmethod
    @contextmanager
    def acquire(cls, path: Path, fingerprint: str, accepts_older: Callable[[Self], bool]) -> Iterator[Self]:
        """Create or reopen the directory for `fingerprint`, and lock out other processes.

        `accepts_older` decides on a directory of an older format, whose fingerprint differs.
        """
        is_new = not (path / MANIFEST_NAME).is_file()
        own_names = {LOCK_NAME, MANIFEST_NAME + TEMPORARY_SUFFIX}
        if (
            is_new
            and path.exists()
            and (not path.is_dir() or {entry.name for entry in path.iterdir()} - own_names)
        ):
            raise InputError(f"{path} holds something else, and was left as it is. Choose another directory.")
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / LOCK_NAME).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is working in {path}.") from None
        with lock:
            if not (path / MANIFEST_NAME).is_file():
                cls(path, {}).reset_manifest(fingerprint)
            directory = cls.from_path(path)
            is_same = directory.manifest.get("fingerprint") == fingerprint
            if not (is_same or (directory.manifest["format"] < FORMAT and accepts_older(directory))):
                raise InputError(
                    f"{path} holds results for other data or settings. Choose another directory."
                )
            yield directory

    @property
    def is_finished(self) -> bool:
        return "summary" in self.manifest

    def reset_manifest(self, fingerprint: str) -> None:
        self.manifest = {}
        self.update_manifest(format=FORMAT, version=__version__, fingerprint=fingerprint)

    def update_manifest(self, **entries: Any) -> None:
        self.manifest.update(entries)
        text = json.dumps(self.manifest, indent=1, default=lambda value: value.tolist())
        write_atomically(self.path / MANIFEST_NAME, text.encode())

    def get_arrays_path(self, name: str) -> Path:
        return self.path / "arrays" / f"{name}.npz"

    def get_journal_path(self, name: str) -> Path:
        return self.path / f"{name}.journal"

    def has_arrays(self, name: str) -> bool:
        """Return whether the arrays `name` are stored and intact."""
        try:
            with zipfile.ZipFile(self.get_arrays_path(name)) as archive:
                return archive.testzip() is None
        except _ARCHIVE_ERRORS:
            return False

    def load_arrays(self, name: str) -> Arrays:
        with report_corruption(self.get_arrays_path(name)):
            return unpack_arrays(self.get_arrays_path(name))

    def save_arrays(self, name: str, arrays: Arrays) -> None:
        self.get_arrays_path(name).parent.mkdir(exist_ok=True)
        write_atomically(self.get_arrays_path(name), pack_arrays(arrays))

    def delete_report(self) -> None:
        """Delete the last report's files, so that none describes an outdated model."""
        index_path = self.path / REPORT_INDEX_NAME
        for name in index_path.read_text("utf-8").splitlines() if index_path.exists() else []:
            path = (self.path / name).resolve()
            if path.is_relative_to(self.path.resolve()) and path.suffix in (".html", ".svg", ".csv"):
                path.unlink(missing_ok=True)

    @contextmanager
    def replace_report(self) -> Iterator[list[str]]:
        """Yield a list for the names of the files that are written, which replace the last report's."""
        self.delete_report()
        names: list[str] = []
        try:
            yield names
        finally:
            (self.path / REPORT_INDEX_NAME).write_text("\n".join(names), "utf-8")
