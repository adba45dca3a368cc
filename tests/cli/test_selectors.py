"""Options are translated into the model that they name, or rejected before any work."""

import numpy as np
import pytest
from tables import make_informative_data

from svmselect import load_searches

UNVALIDATED = "--permutations 0 --nested 0 --no-report --json"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dta.csv --target label", "Did you mean 'data.csv'"),
        ("data.csv --target lable", "Did you mean 'label'"),
        ("data.csv --ignore m7", "no column 'm7'"),
        ("data.csv --fixed zz", "no column 'zz'"),
        ("data.csv --classes 0", "only one class"),
        ("data.csv --classes 0,7", "no class '7'"),
        ("data.csv --cv 30", "24 rows cannot make 30 folds"),
        ("data.csv --cv x", "--cv"),
        ("data.csv -C nan", "finite"),
        ("data.csv --nested 99", "too few rows"),
        ("data.csv --min-features 9", "No subset fits"),
        ("data.csv --target m0 --pairs", "--pairs is for classes"),
        ("data.csv --target m0 --metric f1", "f1 is not a metric of --model ridge"),
        ("data.csv --target m0 --positive 1", "are for two classes"),
        ("data.csv --target m0 --kernel rbf", "--kernel is not an option of --model ridge"),
        ("data.csv --metric r2", "r2 is not a metric of --model svm"),
        ("data.csv --model cox", "--model cox is for survival"),
        ("data.csv --model logit", "Did you mean 'logistic'"),
        ("data.csv --gamma 2", "--gamma needs --kernel rbf"),
        ("data.csv --horizon 3", "is for survival"),
        ("data.csv --positive 7", "no class '7'"),
        ("data.csv --panel-size 4 --max-features 3", "no panel of 4"),
        ("data.csv --specificity 0.9 --nested 0", "nested cross-validation"),
        ("data.csv --compare --nested 0", "nested cross-validation"),
        ("data.csv --fixed m1 --baseline m1", "cannot be both --fixed and the --baseline"),
        ("data.csv --budget 0.5", "No subset fits the budget"),
        ("missing.csv", "row 5, column 'm2'"),
        ("infinite.csv", "row 5, column 'm2'"),
        ("rare.csv", "Class '2' has only one row"),
        ("wide.csv", "--max-features"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(
    command, write_csv, tmp_path, arguments, message
):
    X, y = make_informative_data()
    write_csv(X, y)
    write_csv(X, np.r_[2, y[1:]], "rare.csv")
    write_csv(*make_informative_data(24, 60), "wide.csv")
    for value, name in ((np.nan, "missing.csv"), (np.inf, "infinite.csv")):
        X[3, 2] = value
        write_csv(X, y, name)
    result = command("search", arguments, "-o out")
    assert (result.status, result.out) == (2, "")
    assert message in result.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_f1_requires_the_positive_class_unless_a_label_implies_it(command, write_csv):
    X, y = make_informative_data()
    write_csv(X, np.array(["control", "case"])[y])
    assert "--positive with 'case' or 'control'" in command("search data.csv --metric f1").err
    assert (
        command("search data.csv --metric f1 --positive CASE", UNVALIDATED).json["searches"][0]["positive"]
        == "case"
    )
    assert command("search", write_csv(X, y), "--metric f1", UNVALIDATED).json["searches"][0]["positive"] == 1


def test_positive_class_of_a_pair_is_not_its_control(command, write_csv):
    X, y = make_informative_data(36, class_count=3)
    write_csv(X, np.array(["case", "control", "other"])[y])
    summaries = command("search data.csv --pairs --metric f1", UNVALIDATED).json["searches"]
    assert [summary["positive"] for summary in summaries] == ["case", "other", "other"]


def test_outliers_compress_a_column_only_under_standard_scaling(command, write_csv):
    X, y = make_informative_data(300, 1, shift=3)
    X[1:240:40] = 900 + np.arange(6)[:, None]
    write_csv(X, y)
    default, standard, with_cost = (
        command("search data.csv", UNVALIDATED, options).json["searches"][0]["best_error"]
        for options in ("", "--scale standard", "-C 1")
    )
    assert default == with_cost < 0.1 < 0.3 < standard


@pytest.mark.parametrize(
    ("verb", "defaults"),
    [
        (
            "search",
            "--model svm --metric balanced_accuracy -C 1 --kernel linear "
            "--class-weight balanced --scale auto",
        ),
        ("select", "--model svm --metric balanced_accuracy --method auto --seed 0"),
    ],
)
def test_naming_the_defaults_changes_nothing(command, write_csv, verb, defaults):
    write_csv(*make_informative_data(30, 8, informative_columns=(0, 1), shift=1))
    implicit, explicit = (command(verb, "data.csv", UNVALIDATED, options) for options in ("", defaults))
    assert implicit.status == 0
    assert implicit.json == explicit.json


def test_select_reports_why_another_metric_gives_a_panel(command, write_csv):
    result = command("select", write_csv(*make_informative_data(30, 20)), "--metric roc_auc", UNVALIDATED)
    assert "this model is a panel instead" in result.err
    assert "m0" in result.json["panel"]["columns"]


def test_fixed_takes_a_name_with_a_comma(command, write_csv):
    write_csv(*make_informative_data(24, 3), names=["a", "1,25-OH-D", "b"])
    (summary,) = command("search data.csv --fixed 1,25-OH-D", UNVALIDATED).json["searches"]
    assert (summary["n_subsets"], summary["panel"]["features"][:2]) == (4, ["a", "1,25-OH-D"])


def test_budget_limits_the_panel_in_every_outer_fold(command, write_csv, write_file):
    write_csv(*make_informative_data(40, 4, informative_columns=(0, 1), shift=3))
    write_file("feature,cost\nm0,50\nm1,2\nm3,9\n", "costs.csv")
    line = "search data.csv --costs costs.csv --budget 3 --ignore m3 --permutations 0 --repeats 1"
    line += " --no-report --json -o out"
    (summary,) = command(line).json["searches"]
    assert "m1" in summary["panel"]["features"]
    assert {"m1"} <= set(load_searches("out")[0].nested.frequency.index) <= {"m1", "m2"}


def test_long_table_gets_a_default_size_limit(command, write_csv, monkeypatch):
    monkeypatch.setattr("svmselect.cli.selectors.LONG_TABLE_ROWS", 100)
    monkeypatch.setattr("svmselect.cli.selectors.LONG_SEARCH_ROW_SUBSETS", 0)
    monkeypatch.setattr("svmselect.cli.selectors.MAX_DEFAULT_ROW_SUBSETS", 100 * 25)
    result = command("search", write_csv(*make_informative_data(100, 6)), UNVALIDATED)
    assert "at most 2 features" in result.err
    assert result.json["searches"][0]["n_subsets"] == 21
    assert command("search data.csv --max-features 6", UNVALIDATED).json["searches"][0]["n_subsets"] == 63
