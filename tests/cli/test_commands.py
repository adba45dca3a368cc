"""`search`, `select` and `demo`, from a file to the printed result."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from tables import make_informative_data

from svmselect import ExhaustiveSelector, PanelSelector, load_model, load_searches
from svmselect.cli import commands
from svmselect.selection.wide.strategies import STRATEGIES

UNVALIDATED = "--target label --permutations 0 --nested 0 --no-report"


@pytest.fixture(autouse=True)
def _shrink_forests(monkeypatch):
    monkeypatch.setattr("svmselect.selection.wide.rankings.FOREST_TREE_COUNT", 10)


def test_search_agrees_with_the_library_and_predicts_by_column_name(command, write_csv):
    X, y = make_informative_data(40, 6, informative_columns=(1, 4), shift=1.5)
    labels = np.array(["ill", "well"])
    result = command("search", write_csv(X, labels[y]), "--target label -o out --json --no-report")
    (summary,) = result.json["searches"]
    selector = ExhaustiveSelector().fit(X, y)
    assert "40 rows, 6 features, 2 classes: ill (20), well (20)" in result.err
    assert "63 subsets" in result.err
    assert summary["best_features"] == [f"m{column}" for column in selector.best_idx_]
    assert summary["best_error"] == pytest.approx(1 - selector.best_score_)
    assert summary["n_best"] == selector.landscape_.n_best
    assert summary["p_value"] == 0.005
    assert 0 < summary["nested_error"] < 0.35
    assert summary["nested_repeats"] > 1
    assert load_searches("out")[0].summary() == summary

    new_rows = make_informative_data(30, 6, seed=5)[0]
    pd.DataFrame(new_rows).add_prefix("M").iloc[:, ::-1].to_csv("new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(command("predict out new.csv").out))["prediction"]
    assert predicted.tolist() == labels[selector.predict(new_rows)].tolist()
    single_row = write_csv(new_rows[:1], [""], "one.csv")
    assert command("predict out", single_row).out.split() == ["prediction", predicted[0]]
    assert "lacks the column" in command("predict out", write_csv(new_rows[:, :1], y[:30], "few.csv")).err


def test_each_class_pair_has_a_search_and_a_vote(command, write_csv):
    X, y = make_informative_data(30, 3, shift=9, class_count=3)
    result = command("search", write_csv(X, y), UNVALIDATED, "--pairs --json -o out")
    assert [summary["classes"] for summary in result.json["searches"]] == [[0, 1], [0, 2], [1, 2]]
    assert command("predict out data.csv").out.split()[1:] == list(map(str, y))


def test_pair_p_values_are_adjusted_and_can_be_significant(command, write_csv):
    write_csv(*make_informative_data(72, 2, shift=9, class_count=6))
    summaries = command("search data.csv --pairs --nested 0 --no-report --json").json["searches"]
    assert len(summaries) == 15
    assert all(10 * summary["p_value"] < summary["p_value_adjusted"] <= 0.05 for summary in summaries)


def test_output_ends_with_the_conclusion(command, write_csv):
    signal = command("search", write_csv(*make_informative_data()), "--repeats 1 --no-report").out
    assert "Smallest of them:  m0" in signal
    assert "the smallest that" in signal
    assert signal.splitlines()[-1].startswith("This result is significant")
    noise = command(
        "search", write_csv(*make_informative_data(informative_columns=())), "--repeats 1 --no-report"
    ).out
    assert noise.splitlines()[-1].startswith("This result is not significant")


def test_long_search_is_validated_by_an_approximate_search(command, write_csv):
    write_csv(*make_informative_data(14, 22, informative_columns=(3, 7), shift=5))
    (summary,) = command("search data.csv --scale none --no-report --json -o out").json["searches"]
    assert summary["nested_search"] == "stand-in"
    assert summary["p_value"] <= 0.01
    assert summary["nested_error"] < 0.12


def test_best_subset_error_is_reported_for_any_predictor(command, write_csv):
    write_csv(*make_informative_data(40, 8, informative_columns=range(8), shift=0.8))
    search = "search data.csv --max-features 2 --permutations 0 --repeats 2 --no-report"
    average, best = (
        command(search, "--json --predictor", name).json["searches"][0] for name in ("average", "best")
    )
    assert best["model_features"] == best["best_features"] != average["model_features"]
    assert average["nested_error_of_best_subset"] == best["nested_error"]
    assert f"on {len(average['model_features'])} features" in command(search, "--predictor average").out


def test_regression_recovers_a_power_law(command, write_csv):
    X = np.exp(make_informative_data(260, 5, informative_columns=())[0])
    y = 3 * X[:, 1] ** 2 / X[:, 3] * np.exp(0.05 * np.random.default_rng(1).normal(size=260))
    write_csv(X[:60], y[:60])
    write_csv(X[60:], y[60:], "new.csv")
    line = "search data.csv --target label --log --log-target --test new.csv -o out --json"
    (summary,) = command(line).json["searches"]
    assert (summary["panel"]["features"], summary["positive"], summary["p_value"]) == (
        ["m1", "m3"],
        None,
        0.005,
    )
    assert summary["panel"]["weights"] == pytest.approx([2, -1], abs=0.06)
    predicted = pd.read_csv(io.StringIO(command("predict out new.csv").out))["prediction"]
    assert summary["test_error"] == pytest.approx(np.sqrt(np.mean(np.log(predicted / y[60:]) ** 2)))
    assert summary["nested_interval"][0] < summary["test_error"] < summary["nested_interval"][1]
    assert " * m1^" in command("report out").out


def test_default_regression_recovers_exact_laws(command, write_csv):
    generator = np.random.default_rng(2)
    kelvin = generator.uniform(250, 330, 12).round(1)
    write_csv(kelvin[:, None], 1.8 * kelvin - 459.67, names=["K"])
    assert "label = -459.67 + 1.8 * K" in command("search data.csv", UNVALIDATED).out
    gross = generator.normal(500, 80, 50)
    net = generator.normal(size=50)
    write_csv(np.column_stack([gross, gross - net]), net + 0.05 * generator.normal(size=50))
    (summary,) = command("search data.csv --target label --permutations 0 --no-report --json").json[
        "searches"
    ]
    assert summary["nested"]["r2"]["value"] > 0.99


@pytest.mark.parametrize(
    "options",
    ["", "--method none", "--method rf-rm", "--method fisher --compare", "--method fscore --shortlist 5"],
)
def test_select_reports_and_predicts(command, write_csv, options):
    X, y = make_informative_data(70, 12, informative_columns=(3, 8), shift=3)
    write_csv(X[:40], y[:40])
    write_csv(X[40:], y[40:], "test.csv")
    summary = command("select data.csv --test test.csv --nested 2 --repeats 1 --json -o out", options).json
    assert {"m3", "m8"} & set(summary["features"])
    assert max(summary["cv_error"], summary["test_error"]) < 0.25
    assert summary["p_value"] <= 0.01
    predicted = np.array(command("predict out test.csv").out.split()[1:], int)
    assert np.mean(predicted != y[40:]) == pytest.approx(summary["test_error"])
    assert pd.read_csv("out/ranking.csv")["chosen"].sum() == len(summary["features"])
    page = Path("out/report.html").read_bytes()
    assert "Nested CV" in command("report out").out
    assert Path("out/report.html").read_bytes() == page


@pytest.mark.parametrize("options", ["--method fscore", "--method fisher --shortlist 8"])
def test_select_on_noise_has_a_chance_level_error(command, write_csv, options):
    write_csv(*make_informative_data(80, 1500, informative_columns=()))
    summary = command("select data.csv --repeats 1 --permutations 19 --json --no-report", options).json
    assert summary["cv_error"] > 0.35
    assert summary["p_value"] > 0.05


def test_select_panel_equals_panel_selector_and_needs_only_its_features(command, write_csv):
    frame = pd.read_csv(write_csv(*make_informative_data(40, 30, informative_columns=(3, 8), shift=2)))
    panel = command("select data.csv --panel-size 3 --json -o out", UNVALIDATED).json["panel"]
    selector = PanelSelector(panel_size=3).fit(frame.drop(columns="label"), frame["label"])
    assert panel["features"] == load_model("out").features == selector.get_feature_names_out().tolist()
    assert panel["weights"] == pytest.approx(selector.coef_[0])
    assert np.mean(load_model("out").predict(frame[panel["features"][::-1]]) == frame["label"]) > 0.85


def test_select_serves_regression_and_survival(command, write_csv):
    generator = np.random.default_rng(3)
    X = generator.normal(size=(120, 200))
    write_csv(X, 2 * X[:, 7] - X[:, 90] + 0.3 * generator.normal(size=120))
    options = "--target label --repeats 1 --permutations 19 --json --no-report"
    regression = command("select data.csv", options).json
    assert (regression["features"], regression["p_value"]) == (["m7", "m90"], 0.05)
    assert regression["cv_error"] < 0.4
    times = generator.exponential(size=120) / np.exp(1.5 * X[:, 7])
    write_csv(X, np.minimum(times, 3), died=(times < 3).astype(int))
    survival = command("select data.csv --event died --panel-size 1", options).json
    assert (survival["features"], survival["p_value"]) == (["m7"], 0.05)
    assert survival["cv_error"] == pytest.approx(1 - survival["nested"]["concordance"]["value"])
    assert survival["ratios"][0]["low"] < np.exp(1.5) < survival["ratios"][0]["high"]


def test_category_counts_once_in_a_shortlist(command, write_csv):
    X, y = make_informative_data(48, 6, informative_columns=())
    write_csv(X, y, site=np.random.default_rng(0).choice(["north", "east", "south", "west"], 48))
    summary = command("select data.csv --groups none --shortlist 3 --panel-size 3 --json", UNVALIDATED).json
    assert len(summary["panel"]["features"]) == 3


def test_libsvm_model_stores_its_index_base(command):
    y = np.arange(30) % 2
    dump_svmlight_file(np.c_[np.ones(30), np.zeros(30), 1 + 5 * y + np.arange(30) * 7 % 30 / 99], y, "train")
    assert command("select train --method fscore --nested 0 --no-report -o out").status == 0
    Path("new").write_text("0 2:6.1\n0 2:1.1\n")
    assert command("predict out new").out.split() == ["prediction", "1", "0"]


def test_select_imputes_new_rows(command, write_csv):
    X, y = make_informative_data(40, 3, shift=8)
    X[[1, 2], [1, 2]] = np.nan
    assert command("select", write_csv(X, y), "--missing impute --nested 2 --no-report -o out").status == 0
    assert command("predict out data.csv").out.split()[1:] == list(map(str, y))


def test_command_accepts_every_strategy():
    """It lists the names itself, so that --help imports nothing heavy."""
    assert set(commands.STRATEGY_NAMES) == set(STRATEGIES)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wine", "is significant"),
        ("diabetes", "RMSE 5"),
        ("neurons", "8,388,607 subsets"),
        ("survival", "C-index 0.6"),
    ],
)
def test_demo(command, name, expected):
    result = command("demo", name, "--no-report")
    assert expected in result.out
    assert ("SIMULATED" in result.err) == (name in ("neurons", "survival"))
