"""Validation through the command: held-out predictions, cut-offs, baselines and test files."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dataset_builders import make_replicates
from sklearn import metrics
from tables import make_informative_data

from svmselect import load_model

QUICK = "--permutations 0 --repeats 2 --no-report --json -o out"
LABELS = np.array(["control", "case"])


def predict_scores(command, file):
    return pd.read_csv(io.StringIO(command("predict out --scores", file).out))


def average_over_repeats(compute_score):
    rows = pd.read_csv("out/nested_predictions.csv")
    return np.mean([compute_score(repeat) for _, repeat in rows.groupby("repeat")], axis=0)


@pytest.fixture
def patients(write_csv):
    """Write 150 training rows and 3,000 new ones, of skewed measurements. A third are cases."""
    generator = np.random.default_rng(0)
    y = (np.arange(3150) % 3 == 0).astype(int)
    X = np.exp(generator.normal(size=(len(y), 4)) + np.outer(y, [1.5, -1, 0, 0])) * [1, 1000, 1, 1]
    names = [f"S{row}" for row in range(len(y))]
    write_csv(X[:150], LABELS[y[:150]], sample=names[:150])
    return pd.read_csv(write_csv(X[150:], LABELS[y[150:]], "new.csv", sample=names[150:]))


@pytest.mark.parametrize(
    "verb", ["search", "select --panel-size 2", "search --model logistic --metric balanced_accuracy"]
)
@pytest.mark.parametrize("options", ["--log", "--positive control", "--log --specificity 0.9"])
def test_json_equation_gives_the_scores_probabilities_and_test_error(command, patients, verb, options):
    output = command(verb, "data.csv --test new.csv", QUICK, options).json
    summary = output.get("searches", [output])[0]
    panel = summary["panel"]
    table = predict_scores(command, "new.csv")
    values = patients[panel["features"]].to_numpy()
    expected = panel["intercept"] + (np.log(values) if "--log" in options else values) @ panel["weights"]
    np.testing.assert_allclose(table["score"], expected, atol=1e-6)
    log_odds = panel["log_odds"]["slope"] * expected + panel["log_odds"]["offset"]
    np.testing.assert_allclose(table["probability"], np.exp(-np.logaddexp(0, -log_odds)), atol=1e-6)
    assert summary["positive"] == ("control" if "control" in options else "case")
    assert np.array_equal(table["prediction"] == summary["positive"], expected > 0)
    assert table["sample"].tolist() == patients["sample"].tolist()
    accuracy = metrics.balanced_accuracy_score(patients["label"], table["prediction"])
    assert summary["test_error"] == pytest.approx(1 - accuracy)
    assert np.array_equal(load_model("out").predict(patients[panel["features"]]), table["prediction"])


@pytest.mark.parametrize(
    "options", ["", "--nested 0", "--specificity 0.95", "--model logistic --class-weight balanced"]
)
def test_probabilities_are_calibrated_for_the_training_prevalence(command, patients, options):
    command("search data.csv --log", QUICK, options)
    assert "case 33%, control 67%" in command("predict out new.csv --scores").err
    probability = predict_scores(command, "new.csv")["probability"]
    is_case = patients["label"] == "case"
    for low, high in ((0, 0.2), (0.2, 0.5), (0.5, 0.8), (0.8, 1)):
        in_bin = probability.between(low, high)
        assert is_case[in_bin].mean() == pytest.approx(probability[in_bin].mean(), abs=0.12)


def test_prevalence_shifts_the_odds_and_no_decision(command, patients):
    command("search data.csv --log", QUICK)
    sample = predict_scores(command, "new.csv")
    command("search data.csv --log --prevalence 0.01", QUICK)
    screening = predict_scores(command, "new.csv")
    odds_ratios = screening["probability"] / (1 - screening["probability"]) * (1 / sample["probability"] - 1)
    np.testing.assert_allclose(odds_ratios, (0.01 / 0.99) / (1 / 2), rtol=1e-4)
    assert sample["prediction"].equals(screening["prediction"])


@pytest.mark.parametrize("positive", ["case", "control"])
def test_cutoff_gives_new_rows_its_specificity(command, patients, positive):
    line = f"search data.csv --log --test new.csv --specificity 0.95 --positive {positive}"
    (summary,) = command(line, QUICK).json["searches"]
    assert summary["test"]["specificity"]["value"] == pytest.approx(0.95, abs=0.05)
    assert summary["nested"]["specificity"]["value"] == pytest.approx(0.95, abs=0.04)


def test_cutoff_leaves_the_auc_unchanged(command, patients):
    default, shifted = (
        command("search data.csv", QUICK, option).json["searches"][0] for option in ("", "--specificity 0.9")
    )
    assert default["nested"]["auc"] == shifted["nested"]["auc"]


def test_files_hold_every_repeats_held_out_predictions(command, patients):
    (summary,) = command("search data.csv --metric roc_auc", QUICK).json["searches"]
    assert (
        pd.read_csv("out/nested_predictions.csv")["sample"].tolist() == [f"S{row}" for row in range(150)] * 2
    )
    auc = average_over_repeats(lambda rows: metrics.roc_auc_score(rows["truth"] == "case", rows["score"]))
    assert 1 - summary["nested_error"] == pytest.approx(auc)
    brier = average_over_repeats(
        lambda rows: metrics.brier_score_loss(rows["truth"] == "case", rows["probability"])
    )
    assert summary["nested"]["brier"]["value"] == pytest.approx(brier)
    confusion = average_over_repeats(lambda rows: metrics.confusion_matrix(rows["truth"], rows["prediction"]))
    np.testing.assert_allclose(pd.read_csv("out/nested_confusion.csv", index_col=0), confusion)


def test_nested_f1_is_for_the_positive_class(command, patients):
    (summary,) = command("search data.csv --metric f1 --positive case", QUICK).json["searches"]
    f1 = average_over_repeats(
        lambda rows: metrics.f1_score(rows["truth"], rows["prediction"], pos_label="case")
    )
    assert 1 - summary["nested_error"] == pytest.approx(f1)


def test_panel_size_has_the_error_that_was_listed_for_it(command, patients):
    command("search data.csv", QUICK)
    listed = pd.read_csv("out/panels.csv").set_index("size").loc[3]
    (summary,) = command("search data.csv --panel-size 3", QUICK).json["searches"]
    assert summary["panel"]["features"] == listed["features"].split("; ")
    assert summary["nested_error"] == pytest.approx(listed["nested balanced error"])


def test_gain_over_fixed_features(command, patients):
    (summary,) = command("search data.csv --log --fixed m2", QUICK).json["searches"]
    assert summary["gain_over_fixed"]["low"] > 0.05
    (summary,) = command("search data.csv --log --fixed m0,m1 --repeats 2 --json --no-report").json[
        "searches"
    ]
    assert summary["gain_over_fixed"]["low"] < 0 < summary["gain_over_fixed"]["high"]
    assert summary["p_value"] > 0.05
    assert command("search data.csv --fixed m1 --max-features 1 --repeats 1").status == 0


@pytest.mark.parametrize("model", ["svm", "logistic"])
def test_baselines_are_paired_with_the_panel(command, patients, model):
    (summary,) = command("search data.csv --log --compare --baseline m3 --model", model, QUICK).json[
        "searches"
    ]
    baselines = {baseline["name"]: baseline for baseline in summary["baselines"]}
    assert list(baselines) == ["best single feature", "lasso", "all features", "m3"]
    for baseline in baselines.values():
        assert baseline["difference"]["value"] == pytest.approx(summary["nested_error"] - baseline["error"])
    assert baselines["m3"]["difference"]["high"] < 0
    assert baselines["lasso"]["difference"]["low"] < 0 < baselines["lasso"]["difference"]["high"]
    assert baselines["best single feature"]["features"] == ["m0"]
    assert "m3" not in baselines["all features"]["features"]


def test_test_file_with_one_class_has_no_balanced_error(command, patients):
    patients.query("label == 'case'").to_csv("cases.csv", index=False)
    assert command("search data.csv --test cases.csv", QUICK).json["searches"][0]["test_error"] is None
    assert "no balanced error, as there are no rows of class control" in command("report out").out


def test_test_file_needs_only_the_panel(command, patients):
    line = "search data.csv --log --panel-size 2 --test"
    (complete,) = command(line, "new.csv", QUICK).json["searches"]
    patients[["m1", "m0", "label"]].to_csv("panel.csv", index=False)
    assert command(line, "panel.csv", QUICK).json["searches"][0]["test"] == complete["test"]
    patients[["m1", "label"]].to_csv("partial.csv", index=False)
    result = command(line, "partial.csv", QUICK)
    assert result.status == 2
    assert "lacks the column 'm0'" in result.err


def test_test_file_that_repeats_training_rows_is_reported(command, patients):
    pd.concat([pd.read_csv("data.csv")[:9], patients[:50]]).to_csv("mixed.csv", index=False)
    line = "search data.csv --permutations 0 --nested 0 --no-report --test"
    assert "NOT A FAIR TEST: 9 rows" in command(line, "mixed.csv").out
    result = command(line, "mixed.csv --json")
    assert (result.json["searches"][0]["test_shared_rows"], "NOT A FAIR TEST" in result.err) == (9, True)
    result = command(line, "new.csv")
    assert result.status == 0
    assert "Test file:" in result.out
    assert "FAIR" not in result.out + result.err


def test_test_file_of_the_training_subjects_is_rejected(command, write_csv):
    X, y = make_informative_data(48)
    mice = [f"M{row % 12}" for row in range(48)]
    write_csv(X[:24], y[:24], mouse=mice[:24])
    write_csv(X[24:], y[24:], "test.csv", mouse=mice[24:])
    assert "shares 12 subjects" in command("search data.csv --test test.csv -o out").err
    assert not Path("out").exists()
    write_csv(X[24:], y[24:], "test.csv", mouse=[f"{name}x" for name in mice[24:]])
    assert command("search data.csv --test test.csv", QUICK).status == 0


def test_nested_validation_reports_the_required_group_count(command, write_csv):
    write_csv(make_informative_data(16)[0], np.arange(16) // 8, rock=np.repeat(list("ABCD"), 4))
    assert "at least 3 groups of each class" in command("search data.csv --groups rock --nested 4").err


@pytest.mark.parametrize("verb", ["search --max-features 2", "select --panel-size 2"])
def test_replicates_with_noise_labels_are_not_a_discovery(command, write_csv, verb):
    summaries = []
    for seed in range(5):
        X, samples = make_replicates(16, 20, 0.05, seed)
        result = command(verb, write_csv(X, samples % 2), "--repeats 1 --permutations 39 --no-report --json")
        assert "in 16 groups" in result.err
        summaries.append(result.json.get("searches", [result.json])[0])
    assert np.mean([summary["nested_error"] for summary in summaries]) > 0.35
    assert sum(summary["p_value"] <= 0.05 for summary in summaries) <= 1


def test_weights_have_the_equations_sign(command, patients):
    command("search data.csv --log --permutations 0 --nested 0 -o out")
    assert pd.read_csv("out/equation.csv").set_index("term")["weight"]["ln(m0)"] > 0
    assert pd.read_csv("out/features.csv").set_index("feature")["sign"]["m0"] == "+"
