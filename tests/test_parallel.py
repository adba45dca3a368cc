import os
import signal
import socket
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tables
from distributed import Client, LocalCluster
from landscapes import build_problem, run_search
from sklearn.svm import SVC

from svmselect import ExhaustiveSelector, InputError, MonteCarloSelector, parallel
from svmselect.parallel import JournalReplayer, Runner
from svmselect.search import exhaustive
from svmselect.search.monte_carlo import MonteCarlo
from svmselect.storage.journal import Journal


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "options",
    ["--target label", "--target label --model logistic", "--target days --event label"],
)
def test_search_command_matches_local_result(client, command, write_csv, options):
    days = np.random.default_rng(0).permutation(20)
    arguments = (
        "search",
        write_csv(*tables.make_informative_data(20, 8, shift=1), days=days),
        options,
        "--json --no-report --permutations 19 --repeats 2",
    )
    remote = command(*arguments, "-o remote --scheduler", client.scheduler.address)
    assert remote.json["searches"] == command(*arguments, "-o local").json["searches"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_monte_carlo_matches_local_result(client):
    X, y = tables.make_informative_data(14, 30, shift=1)
    pd.testing.assert_frame_equal(
        *(
            MonteCarloSelector(n_evaluations=5000).fit(X, y, client=client_or_none).landscape_.histogram()
            for client_or_none in (client, None)
        )
    )


def test_result_is_unchanged_after_a_worker_is_killed(client, monkeypatch):
    X, y = tables.make_informative_data(14, 20, shift=1)
    expected = ExhaustiveSelector().fit(X, y).landscape_
    pids_to_kill = list(client.run(os.getpid).values())[:1]

    def kill_worker_once(*_, **__):
        if pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)

    monkeypatch.setattr(Runner, "advance_progress", kill_worker_once)
    actual = ExhaustiveSelector().fit(X, y, client=client).landscape_
    assert np.array_equal(actual.scores[:], expected.scores[:])
    assert not pids_to_kill
    client.wait_for_workers(2)


def test_worker_with_wrong_or_missing_package_raises_input_error(client):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("svmselect.parallel.__version__", "99")
        with pytest.raises(InputError, match=r"worker at tcp.* has svmselect .* needs svmselect 99"):
            ExhaustiveSelector().fit(*tables.make_informative_data(), client=client)
    client.run(lambda: sys.modules.update(hidden=sys.modules["svmselect"], svmselect=None))
    with pytest.raises(InputError, match="does not have svmselect"):
        ExhaustiveSelector().fit(*tables.make_informative_data(), client=client)
    client.run(lambda: sys.modules.update(svmselect=sys.modules["hidden"]))


def test_unreachable_scheduler_exits_with_input_error(command, write_csv, monkeypatch):
    monkeypatch.setattr("svmselect.parallel.CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        result = command(
            "search",
            write_csv(*tables.make_informative_data()),
            f"--target label --scheduler 127.0.0.1:{unlistening_socket.getsockname()[1]}",
        )
    assert (result.status, "Cannot reach a Dask scheduler" in result.err) == (2, True)


def test_worker_os_error_is_reported_as_a_worker_failure(client):
    def raise_disk_full(unit):
        raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match=r"A worker failed.*No space left"):
        list(Runner(client=client).map_units(raise_disk_full, range(2), threads=True))


def test_regression_matches_local_result(client, command, write_csv):
    X = tables.make_informative_data(30, 8, informative_columns=())[0]
    arguments = (
        "search",
        write_csv(X[:, 1:], X[:, 0] + X[:, 1]),
        "--target label --json --no-report --permutations 19",
    )
    remote = command(*arguments, "-o remote --scheduler", client.scheduler.address)
    assert remote.json["searches"] == command(*arguments, "-o local").json["searches"]


@pytest.fixture
def snapshot_log(monkeypatch):
    """Save every state, log the journal's sizes, and interrupt at the snapshot counts in `interrupts`."""
    monkeypatch.setattr(parallel, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(parallel, "MAX_WRITE_TIME_FRACTION", float("inf"))
    replace_records = Journal.replace_records
    log = SimpleNamespace(sizes=[], interrupts=())

    def replace_and_interrupt(journal, *arguments):
        replace_records(journal, *arguments)
        log.sizes.append(journal.position)
        if len(log.sizes) in log.interrupts:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "replace_records", replace_and_interrupt)
    return log


def run_with_journal(problem, kind, path):
    runner = Runner()
    with Journal(path) as runner.journal:
        return run_search(problem, kind, 2000, runner)


def test_summary_journal_stays_small_and_resumes(tmp_path, monkeypatch, snapshot_log):
    monkeypatch.setattr(exhaustive, "MAX_UNIT_LENGTH", 4000)
    snapshot_log.interrupts = (12,)
    problem = build_problem(*tables.make_informative_data(12, 400), cv=2, max_features=2)
    with pytest.raises(KeyboardInterrupt):
        run_with_journal(problem, "summary", tmp_path / "journal")
    resumed = run_with_journal(problem, "summary", tmp_path / "journal")
    assert len(snapshot_log.sizes) == 21
    assert (tmp_path / "journal").stat().st_size < 1.5 * snapshot_log.sizes[1]
    expected = run_search(problem, "summary")
    assert resumed.histogram().equals(expected.histogram())
    assert resumed.top(200).equals(expected.top(200))


def test_monte_carlo_loads_and_resumes_after_any_interrupt(tmp_path, monkeypatch, snapshot_log):
    monkeypatch.setattr("svmselect.search.monte_carlo.JOB_SECONDS", 0)
    snapshot_log.interrupts = (3, 12, 25, 40)
    problem = build_problem(*tables.make_informative_data(12, 30), cv=2)
    method = MonteCarlo(2000)
    for snapshot_count in snapshot_log.interrupts:
        with pytest.raises(KeyboardInterrupt):
            run_with_journal(problem, "monte_carlo", tmp_path / "journal")
        with Journal(tmp_path / "journal", read_only=True) as journal:
            arrays = method.search(problem, JournalReplayer(journal))
        assert method.load_landscape(problem, arrays).is_partial if snapshot_count > 7 else not arrays
    resumed = run_with_journal(problem, "monte_carlo", tmp_path / "journal")
    expected = run_search(problem, "monte_carlo", 2000)
    assert not resumed.is_partial
    assert resumed.histogram().equals(expected.histogram())
    assert resumed.top(200).equals(expected.top(200))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_monte_carlo_finds_a_suppressor_pair_among_many_features():
    X, y = tables.make_informative_data(60, 1500, informative_columns=())
    X[:, 700] *= 10
    X[:, 1200] = X[:, 700] + y + 0.1 * X[:, 1200]
    selector = MonteCarloSelector(SVC(kernel="linear"), max_features=3, n_evaluations=20_000, n_jobs=1)
    assert {700, 1200} <= set(selector.fit(X, y).best_idx_)
