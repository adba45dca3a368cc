"""The directories in format_2/ and expected.json were written by commit 0bd430c. Never regenerate them."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from svmselect import ExhaustiveSelector, load_searches
from svmselect.search.exhaustive import Exhaustive

FIXTURES = Path(__file__).parent / "format_2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
FINISHED = [name for name in EXPECTED if name != "stopped"]
SEARCHES = [name for name in FINISHED if not name.startswith("select")]
SCORE_KEYS = ("n_subsets", "best_error", "n_best", "best_features")


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)


def assert_predictions_unchanged(command, directory, name):
    result = command("predict", directory, EXPECTED[name]["command"].split()[1], "--scores")
    assert result.status == 0
    expected = pd.DataFrame(EXPECTED[name]["predictions"])
    if name == "unvalidated":  # Its probabilities are not stored, so each release computes its own.
        expected = expected.drop(columns="probability")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.out))[expected.columns], expected)


@pytest.mark.parametrize("name", FINISHED)
def test_directory_predicts_and_redraws(command, name):
    result = command("report", name)
    assert result.status == 0
    summary = EXPECTED[name]["summary"]
    first_feature = summary.get("searches", [summary])[0]["panel"]["features"][0]
    assert first_feature in Path(name, "report.html").read_text("utf-8")
    assert_predictions_unchanged(command, name, name)


@pytest.mark.parametrize("name", SEARCHES)
def test_search_loads_with_its_scores_panel_and_p_value(tmp_path, name):
    stored_summaries = EXPECTED[name]["summary"]["searches"]
    for search, stored in zip(load_searches(tmp_path / name), stored_summaries, strict=True):
        summary = search.summary()
        for key in (*SCORE_KEYS, "p_value", "p_value_adjusted", "nested_error", "test_error", "stability"):
            assert summary[key] == pytest.approx(stored[key]), key
        assert summary["positive"] == stored["positive"]
        for key, value in stored["panel"].items():
            assert summary["panel"][key] == pytest.approx(value), key


@pytest.mark.parametrize("name", [*SEARCHES, "stopped"])
def test_golden_scores_are_reproduced(command, name):
    options = {"ridge": "--alpha 1 --nested 0", "specificity": ""}.get(
        name, "--nested 0"
    )  # 1 was the default.
    result = command(EXPECTED[name]["command"], options, "--json --no-report")
    for search, stored in zip(result.json["searches"], EXPECTED[name]["summary"]["searches"], strict=True):
        assert [search[key] for key in SCORE_KEYS] == [pytest.approx(stored[key]) for key in SCORE_KEYS]


def test_stopped_search_reports_and_resumes(command):
    assert "PARTIAL: " in command("report stopped").out
    result = command(EXPECTED["stopped"]["command"], "--json --no-report -o stopped")
    stored = EXPECTED["stopped"]["summary"]["searches"][0]
    assert [result.json["searches"][0][key] for key in SCORE_KEYS] == [stored[key] for key in SCORE_KEYS]


def test_checkpoint_is_reused(tmp_path, monkeypatch):
    table = pd.read_csv(tmp_path / "three.csv")
    monkeypatch.setattr(Exhaustive, "search", lambda *_: pytest.fail("The search ran again."))
    selector = ExhaustiveSelector(checkpoint=tmp_path / "checkpoint")
    selector.fit(table.drop(columns="label"), table["label"])
    assert 1 - selector.best_score_ == pytest.approx(
        EXPECTED["classes"]["summary"]["searches"][0]["best_error"]
    )


def test_select_report_omits_measurements_that_were_not_stored(command):
    names = [name for name in FINISHED if EXPECTED[name]["command"].startswith("select")]
    assert names
    for name in names:
        assert command("report", name).status == 0
        assert not Path(name, "characteristics.csv").exists()
