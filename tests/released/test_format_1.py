"""The directories in format_1/ were written by the first release, as was expected.json."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from svmselect import ExhaustiveSelector, load_searches
from svmselect.search.exhaustive import Exhaustive

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
FINISHED_NAMES = [name for name in EXPECTED if name != "stopped"]
SCORE_KEYS = ("n_subsets", "best_error", "n_best", "best_features")


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path, dirs_exist_ok=True)


def run_predict(command, directory, name):
    return " ".join(command("predict", directory, EXPECTED[name]["command"].split()[1]).out.split()[1:])


@pytest.mark.parametrize("name", FINISHED_NAMES)
def test_predictions_are_unchanged_and_report_is_redrawn(command, name):
    assert command("report", name).status == 0
    assert "earlier svmselect" in Path(name, "report.html").read_text("utf-8")
    assert run_predict(command, name, name) == EXPECTED[name]["predictions"]


@pytest.mark.parametrize("name", ["search", "pairs", "rbf", "monte_carlo"])
def test_search_loads_with_its_stored_summary(tmp_path, name):
    for search, stored in zip(
        load_searches(tmp_path / name), EXPECTED[name]["summary"]["searches"], strict=True
    ):
        summary = search.summary()
        for key in stored.keys() - {"nested_interval"}:  # The interval is recomputed on loading.
            assert summary[key] == pytest.approx(stored[key]), key


@pytest.mark.parametrize("name", FINISHED_NAMES)
def test_rerun_archives_the_stored_results(command, name):
    arguments = f"{EXPECTED[name]['command']} --json --no-report -o {name}"
    stored = EXPECTED[name]["summary"]
    assert "other data or settings" in command(arguments, "--seed 1").err
    result = command(arguments)
    assert result.status == 0
    for actual, expected in zip(result.json.get("searches", []), stored.get("searches", []), strict=True):
        assert [actual[key] for key in SCORE_KEYS] == [expected[key] for key in SCORE_KEYS]
    assert command(arguments).json == result.json
    assert run_predict(command, f"{name}/format-1", name) == EXPECTED[name]["predictions"]


def test_checkpoint_is_reused(tmp_path, monkeypatch):
    table = pd.read_csv(tmp_path / "three.csv")
    monkeypatch.setattr(Exhaustive, "search", lambda *_: pytest.fail("The search ran again."))
    selector = ExhaustiveSelector(checkpoint=tmp_path / "checkpoint").fit(
        table.drop(columns="label"), table["label"]
    )
    assert selector.best_score_ == pytest.approx(19 / 27)
