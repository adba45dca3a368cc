import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright
from scipy.special import expit
from tables import make_informative_data

UNSAFE_NAMES = ["<b>", "$x$", "=1+1", "神経", "<script>document.title='run'</script>", "$\\bad{"]
OPTIONS = "--target label --permutations 19 --repeats 2 -o out"
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def read_page_text():
    """Return the text of out/report.html, after checking that each linked file exists."""
    page = BeautifulSoup(Path("out/report.html").read_bytes(), "html.parser")
    links = [link["href"] for link in page.select("a") if not link["href"].startswith("#")]
    assert [link for link in links if not Path("out", link).exists()] == []
    text = page.get_text(" ")
    assert not re.search(r"\bnan\b", text)
    return text


@pytest.fixture
def report_with_unsafe_names(command, write_csv):
    X, y = make_informative_data(24, 6, informative_columns=(1, 4, 5), shift=1.5)
    path = write_csv(X, np.array(["<i>", "=$\\A1$"])[y], names=UNSAFE_NAMES)
    assert command("search", path, OPTIONS, "--model logistic --panel-size 6").status == 0
    return Path("out/report.html").absolute()


def test_names_stay_text_in_the_page_figures_and_tables(report_with_unsafe_names):
    assert all(name in read_page_text() for name in UNSAFE_NAMES)
    for file_name in ("features.svg", "ratios.svg"):
        nodes = ElementTree.parse(f"out/{file_name}").iterfind(".//{*}text")
        assert {"<b>", "$x$", "=1+1", "神経", "$\\bad{"} <= {"".join(node.itertext()) for node in nodes}
    assert "'=1+1" in pd.read_csv("out/features.csv")["feature"].tolist()
    for table in map(pd.read_csv, Path("out").glob("*.csv")):
        assert not any(str(cell).startswith("=") for cell in [*table.columns, *table.to_numpy().flat])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_loads_every_figure_and_runs_no_script(report_with_unsafe_names):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": 800, "height": 600})
        page.goto(report_with_unsafe_names.as_uri())
        image_widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(image_widths) >= 10
        assert min(image_widths) > 0
        assert page.locator("script, b, i").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 800


def test_report_command_rewrites_the_same_page_without_searching(
    report_with_unsafe_names, command, monkeypatch
):
    expected = report_with_unsafe_names.read_bytes()
    report_with_unsafe_names.unlink()
    monkeypatch.setattr("svmselect.search.exhaustive.Exhaustive.search", lambda *_: pytest.fail("searched"))
    assert command("report out").status == 0
    assert report_with_unsafe_names.read_bytes() == expected


def test_page_explains_an_error_worse_than_guessing(command, write_csv):
    output = command("search", write_csv(np.ones((14, 1)), np.arange(14) % 2), OPTIONS, "--json")
    assert output.json["searches"][0]["best_error"] == 1
    assert "With no features the balanced error is 100.0%, worse than guessing" in read_page_text()


@pytest.mark.parametrize(
    ("row_count", "column_count", "class_count", "options", "expected_text"),
    [
        (20, 1, 2, "", "a soft-margin SVM"),
        (20, 2000, 2, "--max-features 1", "and 1,951 more"),
        (36, 4, 3, "--model logistic --test data.csv", "Each class against the rest"),
        (36, 3, 3, "--pairs --compare", "Holm's method"),
        (20, 2, 2, "--fixed m0,m1", "always with m0, m1"),
        (40, 4, 2, "--metric roc_auc --test data.csv", "Platt scaling"),
        (40, 4, 2, "--model logistic --nested 0", "logistic regression (L2 penalty, C = 1)"),
        (14, 13, 2, "--within 1", "a random sample of 600 of the"),
        (40, 3, 40, "--compare", "in the first of 2 repeats"),
    ],
)
def test_any_search_has_a_page(
    command, write_csv, row_count, column_count, class_count, options, expected_text
):
    X, y = make_informative_data(row_count, column_count, class_count=class_count)
    is_regression = class_count == row_count
    assert command("search", write_csv(X, y + 0.5 if is_regression else y), OPTIONS, options).status == 0
    assert Path("out/report.html").stat().st_size < 5e6
    assert expected_text in read_page_text()


def test_printed_formula_gives_the_final_model_probabilities(command, write_csv):
    X, y = make_informative_data(60, 3, shift=1.5)
    options = "--model logistic --panel-size 2 --positive 0 --prevalence 0.1 --specificity 0.9"
    output = command("search", write_csv(X, y), OPTIONS, options, "--test data.csv")
    variables = {f"m{column}": X[:, column] for column in range(3)} | {"exp": np.exp}
    variables["score"] = eval(re.search(r"score = (.*)", output.out)[1], variables)
    probabilities = eval(re.search(r"of class 0 = (.*), at a prevalence of 10%", output.out)[1], variables)
    np.testing.assert_allclose(
        probabilities, pd.read_csv("out/test_predictions.csv")["probability"], atol=1e-3
    )
    curve = pd.read_csv("out/nested_decision_curve.csv").set_index("threshold")
    assert curve.loc[0.1, "treat all"] == pytest.approx(0)
    assert 0 < curve.loc[0.1, "this model"] < 0.1
    assert "Probabilities assume a prevalence of 0.1." in read_page_text()


def test_ratios_have_units_and_references_and_separation_is_named(command, write_csv):
    generator = np.random.default_rng(0)
    ages = generator.normal(60, 12, 150)
    markers = generator.lognormal(size=150)
    grades = np.resize(["I", "II", "III"], 150)
    y = (generator.random(150) < expit((ages - 60) / 12 + np.log(markers))) & (grades != "III")
    path = write_csv(np.column_stack([ages, markers]), 1 * y, names=["age", "marker"], grade=grades)
    output = command("search", path, OPTIONS, "--model logistic --panel-size 3 --log-columns marker")
    weights = pd.read_csv("out/equation.csv").set_index("term")["weight"]
    ratios = pd.read_csv("out/ratios.csv").set_index("column")
    assert ratios["contrast"].tolist() == ["per unit", "per unit of ln", "against I", "against I"]
    assert ratios.loc["age", "per_sd"] == pytest.approx(np.exp(weights["age"] * ages.std()))
    assert re.search(rf"marker +per doubling +{2 ** weights['ln(marker)']:.2f}", output.out)
    assert "SEPARATION: grade=III has" in output.out
    assert "SEPARATION: grade=III has" in read_page_text()
    characteristics = pd.read_csv("out/characteristics.csv").set_index("Feature")[f"1 (n = {y.sum()})"]
    assert characteristics["marker"].startswith(f"{np.median(markers[y]):.4g} (")
    assert characteristics["grade=III"] == "0 (0%)"


def test_better_published_score_is_stated_in_the_conclusion(command, write_csv):
    X, y = make_informative_data(80, 3, shift=0.5)
    path = write_csv(X, y, published=y + np.random.default_rng(1).normal(0, 0.1, 80))
    output = command("search", path, OPTIONS, "--model logistic --compare --baseline published")
    conclusion = output.out.strip().splitlines()[-1]
    assert (
        "the model is worse than published; it is not clearly better than best single feature" in conclusion
    )
    assert conclusion in read_page_text()
    table = pd.read_csv("out/baselines.csv").set_index("name")
    differences = table.loc["this model", "error"] - table["error"]
    np.testing.assert_allclose(table["difference"][1:], differences[1:], atol=1e-8)
    assert "baseline: published" in pd.read_csv("out/nested_decision_curve.csv")


def test_survival_report_has_risk_groups_calibration_and_a_formula(command, write_csv):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(240, 3))
    event_times = generator.exponential(np.exp(-X[:, 0]))
    path = write_csv(X, np.minimum(event_times, 2), died=1 * (event_times < 2))
    output = command("search", path, OPTIONS, "--event died --horizon 1 --test data.csv")
    assert output.out.count("C-index 0.") == 2
    assert "Harrell's C" in read_page_text()
    curves = pd.read_csv("out/nested_risk_groups.csv").groupby("risk_group", sort=False)
    assert curves["at_risk"].max().to_dict() == {"Low": 80, "Middle": 80, "High": 80}
    assert curves["survival"].min().is_monotonic_decreasing
    bins = pd.read_csv("out/nested_calibration.csv")
    assert np.average(bins["observed"], weights=bins["rows"]) == pytest.approx(np.mean(event_times <= 1))
    assert bins["predicted"].mean() == pytest.approx(np.mean(event_times <= 1), abs=0.04)
    predictions = pd.read_csv("out/test_predictions.csv")
    variables = {"exp": np.exp, "score": predictions["score"]}
    risks = eval(re.search(r"risk by time 1 = (.*)", output.out)[1], variables)
    np.testing.assert_allclose(risks, predictions["probability"], atol=1e-4)
    assert pd.read_csv("out/proportional_hazards.csv")["p_value"].min() > 0.01
    assert len(pd.read_csv("out/schoenfeld_residuals.csv")) == np.sum(event_times < 2)


def test_ratio_in_very_small_units_is_shown_for_a_step_within_the_data(command, write_csv):
    X, y = make_informative_data(40, 1, shift=1.5)
    output = command("search", write_csv(1e-9 * X, y), OPTIONS, "--model logistic --no-report")
    weight = pd.read_csv("out/equation.csv")["weight"][1]
    assert re.search(rf"m0 +per 1e-09 +{np.exp(1e-9 * weight):.3g} \(", output.out)


def test_diverging_cox_fit_has_a_report_with_a_warning(command, write_csv):
    times = np.arange(1.0, 61)
    X = -np.sqrt(times)[:, None] + 1e-3 * np.sin(times)[:, None]
    path = write_csv(X, times, died=1 * (times % 4 > 0))
    assert command("search", path, OPTIONS, "--event died --alpha 0 --keep m0").status == 0
    assert "SEPARATION: m0" in read_page_text()
    assert "The fit diverges" in read_page_text()
