"""Drive the explorer in headless Chromium, and compare what it shows with `query`."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tables

from svmselect import analysis, load_searches
from svmselect.exploration import report_data
from svmselect.landscape.space import FeatureSubsets
from svmselect.report.explorer import write_explorer
from svmselect.search import exhaustive

FAST = "--target label --permutations 0 --nested 0 --jobs 1 -o out"
CHROMIUM_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS.split())


@pytest.fixture
def open_explorer(browser, command):
    """Search a file, and open its explorer. Any script error or network request fails the test."""
    page = browser.new_page()
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))

    def open_page(path, options=""):
        output = command("search", path, FAST, "--no-report", options)
        assert output.status == 0, output.err
        write_explorer(load_searches("out")[-1], "out/explorer.html")
        page.goto(Path("out/explorer.html").resolve().as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert problems == []


def list_shown_subsets(page):
    return page.locator("#subsets button").all_text_contents()


def run_shown_query(page, command, count=100):
    arguments = map(Path, shlex.split(page.text_content("#command"))[3:])  # A Path is not split at spaces.
    subsets = command("query out", *arguments, f"--top {count} --json").json["subsets"]
    return [", ".join(subset["features"]) for subset in subsets]


def download_file(page, button_id):
    with page.expect_download() as download:
        page.click(button_id)
    download.value.save_as(download.value.suggested_filename)
    return download.value.suggested_filename


def make_outcome_columns(task, X):
    signal = X[:, 0] - X[:, 1] + np.random.default_rng(1).normal(size=len(X))
    if task == "survival":
        return {"y": np.exp(-signal).round(3), "died": np.arange(len(X)) % 4 > 0}
    return {
        "y": signal if task == "regression" else np.digitize(signal, [-0.7, 0.7] if task == "three" else [0])
    }


def test_report_links_the_explorer_and_lists_substitutes(command, write_csv, write_file):
    write_file("m0,3\n", "costs.csv")
    command("search", write_csv(*tables.make_informative_data(shift=2)), FAST, "--costs costs.csv --budget 4")
    assert 'href="explorer.html"' in Path("out/report.html").read_text(encoding="utf-8")
    assert Path("out/explorer.html").stat().st_size < 8e6
    result = load_searches("out")[0]
    expected = analysis.substitute_table(result.landscape, result.features)
    pd.testing.assert_frame_equal(pd.read_csv("out/substitutes.csv"), expected, check_dtype=False)
    assert pd.read_csv("out/best_by_cost.csv")["cost"].max() <= 4


def test_filters_match_query(open_explorer, command, write_csv):
    X, y = tables.make_informative_data(30, 9, informative_columns=(0, 1, 2), shift=1)
    page = open_explorer(write_csv(X, y, site=np.array(list("abc"))[np.arange(30) % 3]), "--fixed m8")
    assert "all 512 subsets" in page.text_content("#coverage")
    assert list_shown_subsets(page) == run_shown_query(page, command)
    page.get_by_label("exclude m0").click()
    page.get_by_label("include site").click()
    page.fill("#max-size", "5")
    assert list_shown_subsets(page) == run_shown_query(page, command)
    page.check("#show-costs")
    page.get_by_label("cost of m1").fill("2.5")
    page.fill("#budget", "5.5")
    download_file(page, "#download-costs")
    expected = run_shown_query(page, command)
    assert list_shown_subsets(page) == expected
    downloaded = pd.read_csv(download_file(page, "#download"))
    assert downloaded["features"].str.replace(";", ",").tolist() == expected
    page.fill("#score-limit", "40")
    assert list_shown_subsets(page) == expected[: (downloaded["score"] >= 0.6 - 1e-9).sum()] != expected
    shown = list_shown_subsets(page)
    inclusion = page.locator("#features tr", has_text="m1").locator(".inclusion").text_content()
    assert float(inclusion[:-1]) == pytest.approx(100 * np.mean(["m1" in names for names in shown]), abs=0.5)
    assert page.evaluate("document.getElementById('histogram').data[1].y.reduce((a, b) => a + b)") == len(
        shown
    )
    page.fill("#max-size", "1")
    assert page.text_content("#selected") == "No subset matches."


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("two", "--positive 0"),
        ("two", "--model logistic"),
        ("three", ""),
        ("three", "--model logistic"),
        ("three", "--pairs"),
        ("regression", ""),
        ("survival", "--event died"),
    ],
)
def test_equation_and_substitutes_match_the_library(open_explorer, command, write_csv, task, options):
    X = np.random.default_rng(0).normal(size=(60, 5))
    outcomes = make_outcome_columns(task, X)
    page = open_explorer(write_csv(X * [1, 1e3, 1e-3, 1, 1] + [2000, 0, 0, 0, 5], **outcomes), options)
    assert list_shown_subsets(page) == run_shown_query(page, command)
    names = next(names for names in list_shown_subsets(page) if names.count(",") == 2)
    page.get_by_role("button", name=names, exact=True).click()
    page.locator("#output").evaluate(
        "select => { select.selectedIndex = select.length - 1; select.onchange(); }"
    )

    result = load_searches("out")[-1]
    landscape = result.landscape
    subset = FeatureSubsets.from_lists([landscape.space.get_items(landscape.find_columns(names.split(", ")))])
    model = landscape.problem.scorer.fit_model(landscape.space.to_column_subsets(subset), np.ones(1))
    terms = model.get_linear_terms()
    expected = result.target.sign * (
        result.data.X[:, terms.columns] @ terms.weights[-1] + terms.intercepts[-1]
    )
    expression = " ".join(page.text_content("#equation").partition("=")[2].split())
    actual = pd.DataFrame(result.data.X, columns=result.data.names).eval(expression)
    np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.std())

    substitutes = analysis.substitute_table(landscape, names.split(", "))
    scale = 100 if landscape.problem.metric.is_percentage else 1
    for row in page.locator("#substitutes tbody tr").all():
        feature, text = row.locator("td").all_text_contents()
        losses = substitutes[substitutes["feature"] == feature].set_index("substitute")["loss"]
        shown = {name: float(loss) for name, loss in re.findall(r"(m\d)\s\((.*?)\)", text)}
        assert shown == pytest.approx((scale * losses).to_dict(), rel=0.051, abs=0.051 * (scale > 1))


@pytest.mark.parametrize("kind", ["complete", "summary", "monte_carlo", "rbf"])
def test_page_states_what_it_lacks(open_explorer, command, write_csv, monkeypatch, kind):
    monkeypatch.setattr(report_data, "MAX_SUBSET_COUNT", 500)
    monkeypatch.setattr(exhaustive, "MAX_STORED_SCORES", 0 if kind == "summary" else 2**25)
    options = {"monte_carlo": "--monte-carlo 2000", "rbf": "--kernel rbf"}.get(kind, "")
    page = open_explorer(write_csv(*tables.make_informative_data(20, 13, shift=5)), options)
    assert re.search(r"holds [\d,]+ of 8,191 subsets", page.text_content("#coverage"))
    assert ("no linear equation" in page.text_content("#equation")) == (kind == "rbf")
    page.get_by_label("exclude m0").click()
    assert "run the query command" in page.text_content("#list-note")
    if kind in ("complete", "rbf"):
        assert list_shown_subsets(page)[:5] == run_shown_query(page, command, 5)


def test_keyboard_operates_the_page(open_explorer, write_csv):
    page = open_explorer(write_csv(*tables.make_informative_data()))
    focused = page.locator(":focus")
    for _ in range(8):  # Three limits, the toolbar's three controls, and the first feature's two buttons.
        page.keyboard.press("Tab")
    assert focused.get_attribute("aria-label") == "exclude m0"
    page.keyboard.press("Space")
    assert focused.get_attribute("aria-pressed") == "true"
    assert page.text_content("#match-count") == "15 of 31 match"
    for _ in range(11):  # The other features' buttons, the download, and two subsets.
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.text_content("#selected").startswith(f"{list_shown_subsets(page)[1]}:")


def test_feature_names_stay_text(open_explorer, command, write_csv):
    names = ["<b>bold</b>", "</script><i>", "=1+1", 'it\'s, "a"', "$x$ &amp; é"]
    page = open_explorer(write_csv(*tables.make_informative_data(), names=names))
    assert sorted(page.locator("#features .name").all_text_contents()) == sorted(names)
    assert sorted(page.locator("#weights .ytick text").all_text_contents()) == sorted(names)
    assert page.locator("main b, main i").count() == 0
    downloaded = pd.read_csv(download_file(page, "#download"))
    assert "'=1+1" in downloaded["features"].tolist()
    page.get_by_label(f"include {names[3]}").click()
    page.get_by_label(f"exclude {names[4]}").click()
    assert list_shown_subsets(page) == run_shown_query(page, command)
