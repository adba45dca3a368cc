"""Run numbered work units in threads, in processes or on a Dask cluster, with checkpoints and progress."""

import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from numbers import Integral
from typing import Any

import joblib
from joblib.parallel import get_active_backend
from tqdm import tqdm

from svmselect import __version__
from svmselect.errors import InputError
from svmselect.storage.codec import decode_value, encode_value
from svmselect.storage.directory import ResultsDirectory
from svmselect.storage.journal import Arrays, Journal, compute_tag

CONNECT_TIMEOUT_SECONDS = 5
TASK_SECONDS = 1.5  # Units are batched into tasks this long, to amortise the scheduler's overhead.
PENDING_TASKS_PER_THREAD = 3
MAX_ATTEMPTS = 5

PENDING_UNITS_PER_WORKER = 3
MIN_FORECAST_FRACTION = 0.05  # A search's first subsets are its widest, so they overstate the time left.
_BAR_FORMAT = "{desc}: {percentage:3.0f}% |{bar:24}| {elapsed} done"

SNAPSHOT_SECONDS = 2.0
MAX_WRITE_TIME_FRACTION = 0.02


class _ProgressBar(tqdm):
    # tqdm's default lock is a semaphore, whose tracker process warns of a leak after Ctrl-C.
    _lock = threading.RLock()


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Any]:
    """Yield a Dask client of the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install svmselect with its `cluster` extra.") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client


@lru_cache(maxsize=2)
def _load_job(job: bytes) -> Any:
    return pickle.loads(job)


def run_units(job: bytes, units: range) -> tuple[list[Any], float]:
    """Run on a worker. Return the results of `units`, and the mean seconds per unit."""
    start_time = time.perf_counter()
    return list(map(_load_job(job), units)), (time.perf_counter() - start_time) / len(units)


def _build_task(expected_version: str) -> Callable[..., Any]:
    """Return a closure, which Dask pickles by value, so that it also runs on a worker without svmselect."""

    def run_task(job: bytes = b"", units: range = range(0)) -> Any:
        try:
            import svmselect
        except ImportError:
            return "does not have svmselect"
        if svmselect.__version__ != expected_version:
            return f"has svmselect {svmselect.__version__}"
        from svmselect.parallel import run_units

        return run_units(job, units) if units else None

    return run_task


class Cluster:
    """A Dask client whose workers all have this version of svmselect.

    The client writes the journal, so workers need no shared disk.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self._task = _build_task(__version__)
        self._thread_count = 0
        self._thread_count_expiry = 0.0
        for address, response in client.run(self._task).items():
            self._check_response(response, f"The worker at {address}")
        if not client.nthreads():
            print("svmselect: the cluster has no workers yet; work starts when one joins.", file=sys.stderr)

    @staticmethod
    def _check_response(response: Any, worker_name: str) -> Any:
        if isinstance(response, str):
            raise InputError(f"{worker_name} {response}. Every worker needs svmselect {__version__}.")
        return response

    @property
    def thread_count(self) -> int:
        if time.monotonic() > self._thread_count_expiry:
            self._thread_count = sum(self.client.nthreads().values())
            self._thread_count_expiry = time.monotonic() + 2
        return max(1, self._thread_count)

    def map_units[Result](self, job: Callable[[int], Result], units: range) -> Iterator[Result]:
        """Yield the results of `units` in order, resubmitting a batch whose worker was killed."""
        import cloudpickle
        from distributed import CancelledError, KilledWorker

        # Dask can recompute a task's result after its worker exits, but not scattered data.
        job_future = self.client.submit(bytes, cloudpickle.dumps(job), pure=False)
        pending: deque[tuple[Any, range, int]] = deque()
        batch_size = 1

        def submit_batch(batch: range, attempt: int) -> tuple[Any, range, int]:
            future = self.client.submit(self._task, job_future, batch, pure=False, priority=-batch.start)
            return future, batch, attempt

        try:
            while units or pending:
                max_pending = PENDING_TASKS_PER_THREAD * self.thread_count
                while units and len(pending) < max_pending:
                    size = max(1, min(batch_size, len(units) // max_pending))
                    pending.append(submit_batch(units[:size], 1))
                    units = units[size:]
                future, batch, attempt = pending.popleft()
                try:
                    results, seconds = self._check_response(future.result(), "A worker")
                except KilledWorker:
                    if attempt == MAX_ATTEMPTS:
                        raise InputError(
                            f"{MAX_ATTEMPTS} workers exited during the same task. Check their memory limit."
                        ) from None
                    pending.appendleft(submit_batch(batch, attempt + 1))
                    continue
                except OSError as error:
                    if future.status != "error":
                        raise
                    raise InputError(f"A worker failed: {type(error).__name__}: {error}") from error
                batch_size = min(2 * batch_size + 1, int(TASK_SECONDS / max(seconds, 1e-4)))
                yield from results
        except (CancelledError, OSError) as error:
            raise InputError(
                f"The connection to the Dask scheduler was lost ({type(error).__name__})."
            ) from None


def count_workers(n_jobs: int | None) -> int:
    """Resolve `n_jobs` as joblib does, except that None means every core outside a joblib worker."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"The number of jobs must be a nonzero integer, not {n_jobs!r}.")
    if n_jobs is None:
        return 1 if get_active_backend()[0].nesting_level else int(joblib.cpu_count())
    return int(n_jobs if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs))


def _map_threaded[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> Iterator[Result]:
    """Yield the results in order, with a bounded number pending."""
    if thread_count == 1 or len(items) <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from pool.map(function, items, buffersize=PENDING_UNITS_PER_WORKER * thread_count)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Runner:
    """Yields results in unit order, so that no result depends on scheduling.

    Parameters
    ----------
    n_jobs : int or None
        The number of workers; see `count_workers`.
    verbose : bool
        Whether to show progress bars.
    client : distributed.Client, optional
        Run the units on this cluster.
    """

    computes = True

    def __init__(self, n_jobs: int | None = 1, *, verbose: bool = False, client: Any = None) -> None:
        self.cluster = None if client is None else Cluster(client)
        self.worker_count = self.cluster.thread_count if self.cluster else count_workers(n_jobs)
        self.verbose = verbose
        self.directory: ResultsDirectory | None = None  # Where stages are checkpointed.
        self.journal: Journal | None = None  # Of the innermost running stage.
        self._progress_bar: Any = None
        self._is_replaying = False

    def run_array_stage(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Load the stage `name` from `directory`, or compute and store it, journalling its units."""
        if self.directory is None:
            return compute()
        if self.directory.has_arrays(name):
            return self.directory.load_arrays(name)
        outer_journal = self.journal
        with Journal(self.directory.get_journal_path(name)) as self.journal:
            try:
                arrays = compute()
            finally:
                self.journal = outer_journal
        self.directory.save_arrays(name, arrays)
        self.directory.get_journal_path(name).unlink(missing_ok=True)
        return arrays

    def run_stage[Result](self, name: str, compute: Callable[[], Result]) -> Result:
        """Like `run_array_stage`, for any result that `storage.codec` can encode."""
        if self.directory is None:
            return compute()
        return decode_value(self.run_array_stage(name, lambda: encode_value(compute())))

    @contextmanager
    def show_progress(self, label: str, total: float) -> Iterator[None]:
        """Show a bar that `advance_progress` updates. A nested call keeps the outer bar."""
        if self._progress_bar is not None or not self.verbose or not total:
            yield
            return
        is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._progress_bar = _ProgressBar(
            desc=label,
            total=total,
            bar_format=_BAR_FORMAT,
            mininterval=0.2 if is_interactive else 5,
            miniters=0,
            smoothing=0.02,
            delay=0.5,
        )
        try:
            yield
        finally:
            self._progress_bar.close()
            self._progress_bar = None

    def advance_progress(self, amount: float, *, stored: bool = False) -> None:
        bar = self._progress_bar
        if bar is None:
            return
        amount = min(amount, bar.total - bar.n)
        if bar.n + amount >= MIN_FORECAST_FRACTION * bar.total:
            bar.bar_format = f"{_BAR_FORMAT}, {{remaining}} left"
        if stored or self._is_replaying:  # Replayed units must not affect the estimated rate.
            bar.initial = bar.last_print_n = bar.n = bar.n + amount
        else:
            bar.update(amount)

    def map_journalled(
        self, job: Callable[[int], Arrays], unit_count: int, plan: object = None, *, threads: bool = True
    ) -> Iterator[Arrays]:
        """Yield each unit's result, from the journal if it is recorded there.

        Parameters
        ----------
        job : callable
            Maps a unit's index to its result. It must be picklable and deterministic.
        unit_count : int
        plan : object
            Whatever else determines the units. Records of another plan are discarded.
        threads : bool
            Whether `job` releases the GIL. Otherwise it runs in processes.
        """
        journal = self.journal
        tag = compute_tag((unit_count, plan))
        replayed_count = 0
        for result in islice(journal.replay_records(tag), unit_count) if journal else ():
            replayed_count += 1
            self._is_replaying = True
            yield result
        self._is_replaying = False
        for result in self.map_units(job, range(replayed_count, unit_count), threads):
            if journal:
                journal.append(tag, result)
            yield result

    def map_units[Result](
        self, job: Callable[[int], Result], units: range, threads: bool
    ) -> Iterator[Result]:
        """Like `map_journalled`, without the journal."""
        if not self.computes:
            return iter(())
        if self.cluster and units:
            return self.cluster.map_units(job, units)
        if threads or self.worker_count == 1 or len(units) <= 1:
            return _map_threaded(job, units, self.worker_count)
        return joblib.Parallel(self.worker_count, return_as="generator")(map(joblib.delayed(job), units))

    def map_in_threads[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        label: str,
        max_threads: int | None = None,
    ) -> list[Result]:
        """Map `function` over `items` in shared memory, with no journal or cluster."""
        thread_count = max(1, min(self.worker_count, max_threads or self.worker_count))
        results = []
        with self.show_progress(label, len(items)):
            for result in _map_threaded(function, items, thread_count):
                results.append(result)
                self.advance_progress(1)
        return results


class JournalReplayer(Runner):
    """Yields only the units that `journal` has recorded."""

    computes = False

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self.journal = journal


class SnapshotStore[State]:
    """Stores only the latest state of a long search in the journal of `runner`, which bounds its size.

    It does nothing if there is no journal. A snapshot is only loaded for an equal `plan`.
    """

    def __init__(self, runner: Runner, plan: object) -> None:
        self._journal = runner.journal
        self._tag = compute_tag(plan)
        self._position = self._journal.position if self._journal else 0
        self._next_save_time = 0.0

    def load_latest(self) -> State | None:
        """Return the last state that an earlier run saved, or None."""
        arrays = self._journal and next(self._journal.replay_records(self._tag), None)
        return decode_value(arrays) if arrays else None

    def save_if_due(self, state: State) -> None:
        start_time = time.monotonic()
        if self._journal and start_time >= self._next_save_time:
            self._journal.replace_records(self._position, self._tag, encode_value(state))
            now = time.monotonic()
            self._next_save_time = now + max(SNAPSHOT_SECONDS, (now - start_time) / MAX_WRITE_TIME_FRACTION)
