"""A results directory keeps one run whole, and damage to it gets a clear error."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tables import make_informative_data

from svmselect import load_searches

UNVALIDATED = "--permutations 0 --nested 0 --no-report"
PREDICT = [sys.executable, "-m", "svmselect", "predict", "out", "data.csv"]


def test_directory_with_other_contents_is_left_unchanged(command, write_csv):
    Path("out").mkdir()
    Path("out/thesis.tex").write_text("mine")
    assert command("search", write_csv(*make_informative_data()), UNVALIDATED, "-o out").status == 2
    assert [path.name for path in Path("out").iterdir()] == ["thesis.tex"]


def test_missing_or_corrupt_file_reports_an_error(command, write_csv):
    assert "no directory" in command("report nowhere").err
    command("search", write_csv(*make_informative_data()), UNVALIDATED, "-o out")
    for index, file in enumerate([Path("out/svmselect.json"), *Path("out/arrays").iterdir()]):
        copy = shutil.copytree("out", Path(f"copy{index}"))
        (copy / file.relative_to("out")).write_bytes(file.read_bytes()[:200])
        result = command("report", copy)
        assert (result.status, "damaged" in result.err) == (2, True)
        rerun = command("search data.csv", UNVALIDATED, "-o", copy)
        assert rerun.status == 0 if file.suffix == ".npz" else "Delete it" in rerun.err
    Path("out/svmselect.json").write_text(json.dumps({"format": 99}))
    assert "newer svmselect" in command("report out").err


@pytest.mark.parametrize("key", ["settings", "schema", "plans"])
def test_incomplete_manifest_error_suggests_a_fix(command, write_csv, key):
    command("search", write_csv(*make_informative_data()), UNVALIDATED, "-o out")
    manifest = json.loads(Path("out/svmselect.json").read_text())
    del manifest[key]
    Path("out/svmselect.json").write_text(json.dumps(manifest))
    for line in ("predict out data.csv --scores", "report out"):
        result = command(line)
        assert (result.status, "Run the command that made it again" in result.err) == (2, True)


def test_no_report_remains_with_a_newer_model(command, write_csv):
    command("search", write_csv(*make_informative_data()), "--permutations 0 --repeats 1 -o out")
    Path("out/my notes.csv").write_text("mine")
    command("search data.csv --predictor best -o out", UNVALIDATED)
    expected = {
        "svmselect.json",
        "my notes.csv",
        "equation.csv",
        "panels.csv",
        "histogram.csv",
        "best_subsets.csv",
    }
    assert {path.name for path in Path("out").glob("[!.]*.*")} == expected


@pytest.mark.parametrize(
    "options", ["--cv 5", "--positive 0", "--panel-size 4", "--specificity 0.8", "--repeats 3"]
)
def test_changed_option_reuses_no_stale_validation(command, write_csv, options):
    write_csv(*make_informative_data(34, 6, informative_columns=(0, 1), shift=0.6))
    line = "search data.csv --permutations 0 --repeats 2 --no-report"
    command(line, "-o out")
    command(line, options, "-o fresh")
    command(line, options, "-o out")
    assert Path("out/nested_predictions.csv").read_text() == Path("fresh/nested_predictions.csv").read_text()


@pytest.mark.parametrize(
    "options", ["--specificity 0.9 --test data.csv", "--model logistic --compare --prevalence 0.1"]
)
def test_loading_gives_the_same_summary_and_runs_no_stage(command, write_csv, monkeypatch, options):
    write_csv(*make_informative_data(40, 4, informative_columns=(0, 1), shift=1))
    (summary,) = command(
        "search data.csv --permutations 19 --repeats 2 --no-report --json -o out", options
    ).json["searches"]
    monkeypatch.delattr("svmselect.parallel.Runner.__init__")
    monkeypatch.delattr("svmselect.selection.subset_search.SearchSelector.select_from")
    assert load_searches("out")[0].summary() == summary


def test_predictions_are_utf_8_in_any_code_page(command, write_csv):
    X, y = make_informative_data()
    command("search", write_csv(X, np.array(["β-thal", "normal"])[y]), UNVALIDATED, "-o out")
    process = subprocess.run(PREDICT, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert process.stdout.decode().split()[1] == "β-thal"


def test_truncated_output_is_an_error(command, write_csv):
    command("search", write_csv(*make_informative_data(900)), UNVALIDATED, "-o out")
    with Path("predictions.csv").open("wb") as output:
        process = subprocess.run(
            PREDICT,
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
        )
    assert process.returncode == 2
    assert b"Cannot write" in process.stderr


def test_memory_error_suggests_a_fix(command, write_csv, monkeypatch):
    def exhaust_memory(*_):
        raise MemoryError

    monkeypatch.setattr("svmselect.pipeline.select_model", exhaust_memory)
    result = command("search", write_csv(*make_informative_data()), UNVALIDATED)
    assert (result.status, "not enough memory" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("first", "second"),
    [("--method none", "--method fscore"), ("--panel-size 2", "--panel-size 2 --model logistic")],
)
def test_another_strategy_or_learner_is_another_run(command, write_csv, first, second):
    write_csv(*make_informative_data())
    assert command("select data.csv -o out", UNVALIDATED, first).status == 0
    assert command("select data.csv -o out", UNVALIDATED, second).status == 2


def test_report_of_an_imputed_shortlist_is_reproduced(command, write_csv):
    X, y = make_informative_data(40, 3, informative_columns=(0,), shift=1)
    X[:, 1] = X[:, 1] > 0
    X[:3, :2] = np.nan
    write_csv(X, y)
    command(
        "select data.csv --model logistic --fixed m1 --missing impute --permutations 0 --repeats 1 -o out"
    )
    expected = {path: path.read_text() for path in Path("out").glob("*.csv")}
    assert command("report out").status == 0
    assert {path: path.read_text() for path in Path("out").glob("*.csv")} == expected
