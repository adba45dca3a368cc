"""`svmselect query`: list the best subsets of a stored search that meet some constraints."""

import json
import shlex
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

from svmselect.cli.options import PositiveNumber
from svmselect.cli.table_options import make_list_option
from svmselect.errors import InputError, format_list
lazy from svmselect.exploration.subsets import best_by_cost
lazy from svmselect.io.costs import read_costs
lazy from svmselect.io.delimited import format_csv
lazy from svmselect.io.options import ColumnFinder, quote_list, split_names
lazy from svmselect.results.result import SelectionResult
lazy from svmselect.results.store import load_results
lazy from svmselect.storage.directory import ResultsDirectory

PARTIAL_NOTICE = (
    "This answer is partial: not every score was stored, and the constrained subsets are too many to score "
    "again. A lower --max-features may make it exact."
)
SHORTLIST_NOTICE = "This answer is partial: it covers only the shortlist that `select` searched."


def _select_results(results: list[SelectionResult], classes: Sequence[str] | None) -> list[SelectionResult]:
    if classes is None:
        return results
    labels = [list(map(str, result.target.class_labels)) for result in results]
    requested = set(split_names(classes, list(chain(*labels))))
    if selected := [
        result
        for result, result_labels in zip(results, labels, strict=True)
        if set(result_labels) == requested
    ]:
        return selected
    searched = format_list(",".join(result_labels) for result_labels in labels if result_labels)
    raise InputError(
        f"No search has the classes {format_list(sorted(requested))}. Searched: {searched or 'none'}."
    )


def _find_features(values: Sequence[str] | None, names: list[str]) -> list[str]:
    return [names[index] for index in map(ColumnFinder(names), split_names(values or (), names))]


def _read_feature_costs(path: Path | None, names: list[str], arguments: list[str]) -> dict[str, float] | None:
    """Drop the costs of columns that the search's `arguments` left out, as `search` does."""
    if path is None:
        return None
    costs = read_costs(path)
    values = [argument.removeprefix("--ignore=") for argument in arguments]
    is_narrowed = any(argument.startswith("--features") for argument in arguments)
    omitted = set(costs if is_narrowed else split_names(values, list(costs))) - set(names)
    return {name: cost for name, cost in costs.items() if name not in omitted}


def _restrict_to_landscape(result: SelectionResult, constraints: dict[str, Any]) -> dict[str, Any]:
    """Drop the features that a shortlist omits from `constraints`."""
    if result.landscape is None:
        raise InputError("These results have no subsets. Run `search`, or `select` with --panel-size.")
    unsearched = set(result.data.feature_by_column) - set(result.landscape.problem.data.feature_by_column)
    if missing := sorted(unsearched.intersection(constraints["include"])):
        raise InputError(f"The shortlist lacks {format_list(missing)}. Run `select` with --fixed instead.")
    costs = constraints["costs"]
    return constraints | {
        "exclude": [name for name in constraints["exclude"] if name not in unsearched],
        "costs": costs and {name: cost for name, cost in costs.items() if name not in unsearched},
    }


def _run_queries(
    result: SelectionResult, max_count: int, constraints: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    """Return the best `subsets`; and with costs but no budget, the best subsets `by_cost`."""
    constraints = _restrict_to_landscape(result, constraints)
    assert result.landscape is not None
    tables = {"subsets": result.landscape.top(max_count, **constraints)}
    if constraints.pop("budget") is None and constraints["costs"] is not None:
        tables["by_cost"] = best_by_cost(result.landscape, **constraints)
    return tables


def _print_tables(query_results: list[dict[str, pd.DataFrame]], is_exact: bool, as_json: bool) -> None:
    tables = {
        name: pd.concat([query_result[name] for query_result in query_results]) for name in query_results[0]
    }
    if as_json:
        records = {name: table.drop(columns="size").to_dict("records") for name, table in tables.items()}
        click.echo(json.dumps(records | {"exact": is_exact}, indent=1))
        return
    click.echo(format_csv(tables["subsets"]), nl=False)
    if "by_cost" in tables:  # Standard output stays one CSV table.
        click.echo(f"\nThe best score at each total cost:\n{format_csv(tables['by_cost'])}", err=True)


def _drop_options(arguments: list[str], flags: set[str]) -> list[str]:
    """Remove each of `flags` with its value."""
    return [
        argument
        for previous, argument in zip(["", *arguments], arguments, strict=False)
        if previous not in flags and argument.partition("=")[0] not in flags
    ]


def _format_validation_command(
    arguments: list[str], result: SelectionResult, constraints: dict[str, Any], costs_path: Path | None
) -> str:
    """Return the stored command `arguments` with the constraints added, for a new results directory."""
    assert result.landscape is not None
    max_features, budget = constraints["max_features"], constraints["budget"]
    cost_limit = result.landscape.problem.cost_limit
    if cost_limit and budget is not None and costs_path is None:
        budget = min(budget, cost_limit.bound)
    replaced = {
        "--max-features": max_features and min(max_features, result.landscape.space.max_size),
        "--costs": None if budget is None else costs_path,
        "--budget": None if budget is None else f"{budget:.15g}",
    }
    replaced = {flag: str(value) for flag, value in replaced.items() if value is not None}
    if arguments[:1] != ["search"] and (arguments[:1] != ["select"] or budget is not None):
        arguments = ["search", "FILE"]  # No command was stored, or it does not take these options.
    dropped = {"-o", "--output", *replaced} | ({"--nested"} if result.nested is None else set())
    command, *others = _drop_options(arguments, dropped)
    words = ["svmselect", command, *map(shlex.quote, others)]
    for flag, names in (("--fixed", constraints["include"]), ("--ignore", constraints["exclude"])):
        words += [flag, quote_list(names)] if names else []
    return " ".join([*words, *(f"{flag} {shlex.quote(value)}" for flag, value in replaced.items())])


@click.command(short_help="List the best subsets that meet your constraints.")
@click.argument("directory", type=click.Path(path_type=Path), metavar="DIR")
@make_list_option("--with", "Features that every subset must have.")
@make_list_option("--without", "Features that no subset may have.")
@click.option("--max-features", type=click.IntRange(1), metavar="K", help="The maximum size of a subset.")
@click.option(
    "--costs",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A CSV of feature,cost. An unlisted feature costs 1. [default: the search's costs]",
)
@click.option(
    "--budget", type=PositiveNumber(allows_zero=True), metavar="COST", help="The maximum total cost."
)
@click.option(
    "--top", type=click.IntRange(1), default=20, show_default=True, metavar="N", help="The number of subsets."
)
@make_list_option("--classes", "After --pairs, the pair to query. [default: every pair]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of CSV.")
def query(directory: Path, **options: Any) -> None:
    """List the best subsets of the search in DIR that meet the constraints, best first.

    Higher scores are better. --costs without --budget adds the best score at each total cost.
    Also prints the command that validates the constraints.
    """
    stored = ResultsDirectory.from_path(directory)
    all_results = load_results(stored)
    results = _select_results(all_results, options["classes"])
    arguments = stored.manifest.get("arguments") or []
    names = list(dict.fromkeys(results[0].data.feature_by_column))
    constraints = {
        "include": _find_features(options["with"], names),
        "exclude": _find_features(options["without"], names),
        "max_features": options["max_features"],
        "costs": _read_feature_costs(options["costs"], names, arguments),
        "budget": options["budget"],
    }
    query_results = [_run_queries(result, options["top"], constraints) for result in results]
    notices = [SHORTLIST_NOTICE] * (results[0].selected.shortlist is not None)
    for query_result, result in zip(query_results, results, strict=True):
        for table in query_result.values():
            notices += [PARTIAL_NOTICE] * (not table.attrs["exact"])
            if len(all_results) > 1:
                table.insert(0, "classes", [tuple(result.target.class_labels)] * len(table))
    _print_tables(query_results, not notices, options["as_json"])
    command = _format_validation_command(arguments, results[0], constraints, options["costs"])
    advice = (
        f"The score is {results[0].selector.metric.name}. A subset picked from this list has an "
        f"optimistic score. For a nested error that covers these constraints, run:\n  {command}"
    )
    click.echo("\n".join([*notices[:1], advice]), err=True)
