"""An interrupted search resumes to the same result."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tables
from filelock import FileLock
from helpers import wait_until
from landscapes import build_problem, fit_landscape, run_search

from svmselect import InputError, analysis, load_searches
from svmselect.parallel import Runner
from svmselect.search import exhaustive
from svmselect.storage.journal import Journal

SEARCH = "search data.csv --target label --json --no-report"


def read_files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("options", "fraction"), [("", 0.05), ("", 0.3), ("", 0.6), ("", 0.95), ("--monte-carlo 3000", 0.5)]
)
def test_full_disk_and_torn_write_cause_no_data_loss(command, write_csv, monkeypatch, options, fraction):
    write_csv(*tables.make_informative_data(14, 12, shift=1))
    monkeypatch.setattr(exhaustive, "UNIT_SECONDS", 2e-3)
    arguments = f"{SEARCH} --permutations 9 --nested 2 {options}"
    append = Journal.append
    records = []
    capacity = np.inf

    def append_within_capacity(journal, tag, result):
        if len(records) >= capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        records.append(append(journal, tag, result))

    monkeypatch.setattr(Journal, "append", append_within_capacity)
    expected = command(arguments, "-o expected").json["searches"]
    record_count = len(records)
    capacity = record_count + int(fraction * record_count)
    stopped = command(arguments, "-o out")
    assert stopped.status == 2
    assert "No space left" in stopped.err
    for journal in Path("out").glob("*.journal"):
        journal.write_bytes(journal.read_bytes()[:-7])
    capacity = np.inf
    assert command(arguments, "-o out").json["searches"] == expected
    assert len(records) <= 2 * record_count + 1
    pd.testing.assert_frame_equal(
        *(load_searches(name)[0].landscape.histogram() for name in ("expected", "out"))
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_signalled_process_can_be_reported_on_and_resumed(command, write_csv, signal_name):
    write_csv(*tables.make_informative_data(14, 20, shift=1))
    arguments = f"{SEARCH} --permutations 0 --nested 0"
    journal = Path("out/search-1-landscape.journal")
    process = subprocess.Popen(
        [sys.executable, "-m", "svmselect", *arguments.split(), "--jobs", "1", "-o", "out"],
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: process.poll() is not None or (journal.exists() and journal.stat().st_size > 50_000))
    process.send_signal(getattr(signal, signal_name))
    messages = process.communicate()[1]
    assert b"Traceback" not in messages
    assert b"Warning" not in messages
    assert "PARTIAL" in command("report out").out
    assert "PARTIAL" in Path("out/report.html").read_text(encoding="utf-8")
    assert command(arguments, "-o out").json["searches"] == command(arguments, "-o expected").json["searches"]
    assert np.array_equal(*(load_searches(name)[0].landscape.scores[:] for name in ("expected", "out")))


def test_resumed_search_keeps_its_unit_length(tmp_path, monkeypatch):
    problem = build_problem(*tables.make_informative_data(14, 12, shift=1))
    runner = Runner(1)
    with Journal(tmp_path / "journal") as runner.journal:
        expected = run_search(problem, runner=runner)
    monkeypatch.setattr(exhaustive, "UNIT_SECONDS", 1e-5)
    monkeypatch.delattr(exhaustive, "score_range")
    with Journal(tmp_path / "journal") as runner.journal:
        assert np.array_equal(run_search(problem, runner=runner).scores[:], expected.scores[:])


def test_directory_rejects_other_data_other_settings_and_a_second_process(command, write_csv):
    X, y = tables.make_informative_data()
    write_csv(X, y)
    arguments = f"{SEARCH} --permutations 0 -o out"
    command(arguments)
    expected = read_files("out")
    assert "other data or settings" in command(arguments, "-C 2").err
    with FileLock("out/.svmselect.lock"):
        assert "Another process" in command(arguments).err
    X[3, 3] += 1e-9
    write_csv(X, y)
    assert "other data or settings" in command(arguments).err
    assert read_files("out") == expected


def test_library_reuses_checkpoints(tmp_path, monkeypatch):
    X, y = tables.make_informative_data(shift=1)
    expected = fit_landscape(X, y, checkpoint=tmp_path)
    p_value = analysis.permutation_test(expected, 9, checkpoint=tmp_path).p_value
    monkeypatch.delattr(Runner, "map_journalled")
    restored = fit_landscape(X, y, checkpoint=tmp_path)
    pd.testing.assert_frame_equal(restored.top(31), expected.top(31))
    assert analysis.permutation_test(restored, 9, checkpoint=tmp_path).p_value == p_value
    assert json.loads((tmp_path / "svmselect.json").read_text())["format"] >= 2
    with pytest.raises(InputError, match="other data or settings"):
        fit_landscape(X, y, checkpoint=tmp_path, cv=3)


@pytest.mark.parametrize("column_count", [1, 3, 18])
def test_speed_trial_extrapolates_from_valid_ranks(monkeypatch, column_count):
    """Each subset advances a fake clock by one second."""
    problem = build_problem(*tables.make_informative_data(14, column_count))
    scored_ranks = []

    def record_range(_, first_rank, length):
        scored_ranks.extend(range(first_rank, first_rank + length))
        return np.zeros(length)

    monkeypatch.setattr(exhaustive, "score_range", record_range)
    monkeypatch.setattr(exhaustive, "time", SimpleNamespace(perf_counter=lambda: len(scored_ranks)))
    assert exhaustive.Exhaustive().measure_seconds(problem) == problem.space.n_subsets
    assert 0 <= min(scored_ranks) <= max(scored_ranks) < problem.space.n_subsets
