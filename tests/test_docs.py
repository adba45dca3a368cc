"""The manual's examples run, its links resolve, and its reference covers the public interface."""

import doctest
import importlib
import re
import shlex
from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import svmselect
from svmselect import analysis, plots
from svmselect.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")
TUTORIAL = ROOT / "docs/tutorial.md"
EXAMPLE_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE_BLOCK_PATTERN = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")


def list_examples(page):
    """Return the language and the code of each runnable block."""
    return EXAMPLE_PATTERN.findall(page.read_text("utf-8"))


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_link_valid(page, relative_path, anchor):
    path = page.parent / relative_path if relative_path else page
    return path.exists() and (not anchor or anchor in list_anchors(path))


def list_json_keys(value):
    """Return the keys of every object in a JSON value."""
    if isinstance(value, dict):
        return [*value, *list_json_keys(list(value.values()))]
    if isinstance(value, list):
        return [key for item in value for key in list_json_keys(item)]
    return []


def list_undocumented_names(names):
    return sorted({name for name in names if not re.search(rf'[`". ]{name}\b', REFERENCE)})


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield tmp_path
    plt.close("all")


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, capsys):
    namespace = {}
    for language, code in list_examples(page):
        if language == "python":
            exec(code, namespace)
        for line in re.findall(r"^svmselect (.*)", code, re.MULTILINE):
            assert main.run_command(shlex.split(line, comments=True)) == 0, line
    assert capsys.readouterr().out


@pytest.mark.usefixtures("example_directory")
def test_tutorial_library_example_passes_groups(monkeypatch):
    """Without `groups`, folds would split patients, and noise labels would be significant."""
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(12), 4)
    frame = pd.DataFrame(rng.normal(size=(12, 3))[patients] + rng.normal(size=(48, 3))).add_prefix("marker_")
    frame["patient"] = [f"P{patient}" for patient in patients]
    frame["diagnosis"] = np.where(patients % 2, "case", "control")
    frame.to_csv("tumours.csv", index=False)
    frame.to_csv("later.csv", index=False)
    monkeypatch.setattr(svmselect, "write_report", lambda *_: None)
    namespace = {}

    exec(next(code for _, code in list_examples(TUTORIAL) if "nested_validation" in code), namespace)

    groups = namespace["nested"].data.groups
    np.testing.assert_array_equal(groups[:, None] == groups, patients[:, None] == patients)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    links = LINK_PATTERN.findall(read_prose(page))
    assert [link for link in links if not is_link_valid(page, *link)] == []


@pytest.mark.parametrize("module_name", ["estimators.subsets", "selection.wide.rankings"])
def test_docstring_examples_pass(module_name):
    results = doctest.testmod(importlib.import_module(f"svmselect.{module_name}"))
    assert results.attempted > 0
    assert results.failed == 0


def test_reference_lists_exactly_the_command_options():
    commands = [command for name, command in main.svmselect.commands.items() if name != "query"]
    options = [
        option for command in commands for option in command.params if isinstance(option, click.Option)
    ]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert set(re.findall(r"(?<=[` ])(--[a-z][a-z-]*|-[a-zA-Z]\b)", REFERENCE)) == flags | {"--help"}


def test_reference_lists_every_public_name():
    functions = [name for name in analysis.__all__ if name.islower()]
    assert list_undocumented_names([*svmselect.__all__, *functions, *plots.__all__]) == []


@pytest.mark.parametrize("arguments", ["search --model logistic --compare", "select --panel-size 1"])
def test_reference_lists_every_json_key(arguments, command, write_csv):
    y = np.arange(40) % 2
    path = write_csv(np.random.default_rng(0).normal(size=(40, 3)) + y[:, None], y)
    output = command(arguments, path, "--target label --repeats 1 --permutations 19 --no-report --json")
    assert output.status == 0
    assert list_undocumented_names(list_json_keys(output.json)) == []
