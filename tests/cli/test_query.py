import io
import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
import tables
from landscapes import score_by_brute_force

from svmselect import load_searches
from svmselect.cli.main import run_command
from svmselect.landscape import base

FAST = "--permutations 0 --nested 0 --no-report --jobs 1 -o out"
COSTS = {"m0": 5.0, "m1": 0.5, "m2": 2.0}


@pytest.fixture
def cost_file(write_file):
    return write_file(pd.DataFrame({"feature": COSTS.keys(), "cost": COSTS.values()}), "costs.csv")


def run_printed_command(output, capsys):
    """Run the validation command that `query` printed, and return the JSON of its search."""
    program, *arguments = shlex.split(output.err.splitlines()[-1])
    assert (program, run_command([*arguments, "--json", "-o", "validated"])) == ("svmselect", 0)
    return json.loads(capsys.readouterr().out)


def test_output_matches_brute_force(command, write_csv, cost_file):
    command(
        "search",
        write_csv(*tables.make_informative_data(30, 7, informative_columns=(0, 1, 2), shift=1)),
        FAST,
    )
    table = score_by_brute_force(load_searches("out")[0].landscape.problem)
    table["cost"] = table["features"].map(lambda names: sum(COSTS.get(name, 1) for name in names))
    table = table[table["features"].map(lambda names: "m1" in names and not {"m3", "m4"} & set(names))]
    table = table[(table["size"] <= 3) & (table["cost"] <= 4)]
    arguments = "query out --with m1 --without m3,M4 --max-features 3 --budget 4 --top 4 --costs costs.csv"
    output = command(arguments, "--json")
    assert output.json["exact"]
    assert "optimistic" in output.err
    actual = pd.DataFrame(output.json["subsets"])
    assert actual["score"].tolist() == table["score"].nlargest(4).tolist()
    assert len(actual.assign(features=actual["features"].map(tuple)).merge(table)) == 4
    by_cost = pd.DataFrame(command(arguments.replace("--budget 4", ""), "--json").json["by_cost"])
    expected = table.groupby("cost")["score"].max().cummax().drop_duplicates()
    assert by_cost[by_cost["cost"] <= 4].set_index("cost")["score"].to_dict() == expected.to_dict()
    csv_table = pd.read_csv(io.StringIO(command(arguments).out))
    assert csv_table["features"].tolist() == actual["features"].map("; ".join).tolist()


def test_printed_command_validates_the_constraints(command, write_csv, cost_file, capsys):
    X, y = tables.make_informative_data(30, 8, informative_columns=(0, 1, 2), shift=1)
    path = write_csv(X, y, "my data.csv", names=["m0", "m1", "m2", "a, b", "it's", "m5", "m6", "m7"])
    assert command("search", path, FAST, "--ignore m2 --fixed m7 --max-features 5").status == 0
    output = command(
        "query out --with",
        Path("a, b"),
        "--without it's --max-features 4 --budget 3.5 --costs costs.csv --json",
    )
    search = run_printed_command(output, capsys)["searches"][0]
    assert search["nested_error"] is not None
    assert search["best_features"] == output.json["subsets"][0]["features"]
    expected = pd.DataFrame(output.json["subsets"])
    assert load_searches("validated")[0].landscape.top(20)["score"].tolist() == expected["score"].tolist()
    assert search["panel"]["features"] in expected["features"].tolist()


def test_pairs_are_queried_together_or_by_classes(command, write_csv):
    command("search", write_csv(*tables.make_informative_data(30, 4, class_count=3)), FAST, "--pairs")
    subsets = command("query out --top 1 --json").json["subsets"]
    assert [list(map(int, subset["classes"])) for subset in subsets] == [[0, 1], [0, 2], [1, 2]]
    assert command("query out --top 1 --json --classes 2,0").json["subsets"] == subsets[1:2]
    assert "No search has the classes" in command("query out --classes 0,7").err


def test_monte_carlo_query_is_exact_only_after_rescoring(command, write_csv, monkeypatch):
    command("search", write_csv(*tables.make_informative_data(14, 14)), FAST, "--monte-carlo 2000")
    assert command("query out --without m0 --json").json["exact"]
    monkeypatch.setattr(base, "MAX_RESCORING_SECONDS", 1e-4)
    output = command("query out --without m0 --json")
    assert not output.json["exact"]
    assert "partial" in output.err


def test_shortlist_query_result_is_partial(command, write_csv, capsys):
    path = write_csv(*tables.make_informative_data(30, 40, informative_columns=(3, 9)))
    assert command("select", path, FAST, "--shortlist 5").status == 0
    output = command("query out --without m3 --max-features 1 --json")
    assert (output.json["subsets"][0]["features"], output.json["exact"]) == (["m9"], False)
    assert "shortlist" in output.err
    assert run_printed_command(output, capsys)["features"] == ["m9"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out --with m11", "'m11'"),
        ("out --with m1 --without m1", "both include and exclude 'm1'"),
        ("out --with m0,m1 --max-features 1", "at least 2 features"),
        ("out --with m0 --costs costs.csv --budget 4", "cheapest one costs 5"),
        ("out --costs unknown.csv", "no feature 'nothing'"),
        ("missing", "missing"),
    ],
)
def test_invalid_query_is_an_input_error(command, write_csv, cost_file, write_file, arguments, message):
    write_file("feature,cost\nnothing,1\n", "unknown.csv")
    command("search", write_csv(*tables.make_informative_data()), FAST)
    output = command("query", arguments)
    assert (output.status, output.out) == (2, "")
    assert message in output.err
