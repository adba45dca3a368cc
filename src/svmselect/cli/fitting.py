"""The steps of `search` and `select`: read the files, run the pipeline, and store and print the results."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from svmselect.cli.options import get_given_fields
from svmselect.errors import InputError, format_count, format_duration
from svmselect.io.options import ColumnOptions, ParseOptions
from svmselect.io.table import Table, read_like, read_table

# A file that cannot be read is reported before the slow imports.
lazy from svmselect import pipeline
lazy from svmselect.dataset import Dataset, Task, build_target
lazy from svmselect.dependence import detect_dependence
lazy from svmselect.parallel import Runner
lazy from svmselect.report.terminal import format_results
lazy from svmselect.report.writer import write_report_files
lazy from svmselect.results.result import SelectionResult
lazy from svmselect.results.run import Run
lazy from svmselect.results.store import open_run, save_results
lazy from svmselect.selection.baselines import build_baselines, build_score_baseline
lazy from svmselect.selection.subset_search import SearchSelector
lazy from svmselect.validation.plan import ValidationPlan, estimate_validation_seconds, plan_validation

# Measured overheads, for the announced time.
STARTUP_SECONDS = 1.7
REPORT_SECONDS = 1.3
REPORT_SECONDS_PER_PAIR = 0.4
SECONDS_PER_ROW = 2e-5
BASE_MEMORY_BYTES = 0.3e9
MIN_TIMED_SECONDS = 0.3  # A trial of a shorter search would time only its set-up.
LONG_RUN_SECONDS = 600
SIZE_OPTIONS = ("--max-features ", "--monte-carlo 1000000")


def print_status(message: str) -> None:
    click.echo(message, err=True)


def print_table_summary(source: str, contents: str, notes: Iterable[str]) -> None:
    print_status("\n  ".join([f"Read {source}: {contents}.", *notes]))


def _mark_dependent_rows(table: Table) -> Table:
    target = build_target(Task(table.schema.task), table.y)
    data = Dataset(table.X, target, table.names, groups=table.groups, order=table.order)
    data, notes = detect_dependence(data, table.candidate_order)
    return replace(table, groups=data.groups, order=data.order, notes=(*table.notes, *notes))


def read_training_table(file: Path, options: dict[str, Any]) -> tuple[Table, str]:
    """Return the table, with its dependent rows marked, and the name of its source."""
    if options["test_labels"] and not options["test"]:
        raise InputError("--test-labels needs --test.")
    table = read_table(file, **get_given_fields(options, ParseOptions, ColumnOptions))
    if (options["groups"] or "").casefold() != "none":
        table = _mark_dependent_rows(table)
    source = "standard input" if str(file) == "-" else file.name
    print_table_summary(source, table.summary(), table.notes)
    return table, source


def _read_test_table(table: Table, options: dict[str, Any], needed_columns: list[int]) -> Table:
    path = options["test"]
    parsing = {name: options[name] for name in ("format", "sheet", "na") if options[name] is not None}
    try:
        return read_like(
            path,
            table.schema,
            needed_columns,
            classes=options["classes"] or (),
            missing=options["missing"] or "error",
            labels=options["test_labels"],
            **parsing,
        )
    except InputError as error:
        raise InputError(f"In the test file, {path.name}: {error}") from None


def _evaluate_test_file(
    run: Run, results: list[SelectionResult], options: dict[str, Any]
) -> list[SelectionResult]:
    """The file needs only the model's columns, which are known only now."""
    needed_columns = np.unique(np.concatenate([result.model.columns for result in results])).tolist()
    test = _read_test_table(run.table, options, needed_columns)
    notes = list(test.notes)
    if shared_count := int(pipeline.check_test_table(run.table, test).sum()):
        notes.append(
            f"NOT A FAIR TEST: {format_count(shared_count, 'row is', 'rows are')} also in the training file."
        )
    unlabelled = "" if len(test.y) else ", not all labelled, so they give no error"
    print_table_summary(options["test"].name, format_count(test.X.shape[0], "row") + unlabelled, notes)
    return [pipeline.evaluate_test_set(result, run.table, test, options["test"].name) for result in results]


def _check_search_size(run: Run, worker_count: int) -> None:
    selector = run.selector
    if not isinstance(selector, SearchSelector):
        return
    try:
        selector.method.check_size(
            selector.build_problem(run.datasets[0]), worker_count / len(run.datasets), SIZE_OPTIONS
        )
    except InputError as error:
        advice = " Or use `svmselect select`, which selects the panel from a shortlist." * bool(
            selector.panel_size
        )
        raise InputError(f"{error}{advice}") from None


def _plan_stages(run: Run, options: dict[str, Any]) -> list[ValidationPlan]:
    plans = []
    for data in run.datasets:
        plan = plan_validation(
            run.selector,
            data,
            fold_count=options.get("nested"),
            repeat_count=options.get("repeats"),
            permutation_count=options.get("permutations"),
            comparison_count=len(run.datasets),
        )
        pipeline.check_specificity_is_attainable(run.selector, plan)
        if not plan.fold_count and (options.get("baseline") or (options.get("compare") and run.is_search)):
            raise InputError(
                f"A comparison needs nested cross-validation, which cannot run: {plan.nested_skip_reason}"
            )
        plans.append(plan)
    return plans


def _list_baselines(run: Run, index: int, options: dict[str, Any]) -> list[tuple[str, Any, Dataset]]:
    """Return the name, selector and dataset of each baseline for the dataset `index`."""
    data = run.datasets[index]
    selectors = build_baselines(run.selector, data) if options.get("compare") else {}
    baselines = [(name, selector, data) for name, selector in selectors.items()]
    if (scores := run.tables[index].baseline) is not None:
        name = str(run.table.schema.baseline)
        baselines.append((name, *build_score_baseline(run.selector, data, name, scores)))
    return baselines


def _announce_run(run: Run, plans: list[ValidationPlan], runner: Runner, options: dict[str, Any]) -> None:
    selector = run.selector
    directory = runner.directory
    assert directory is not None
    cpu_seconds = 0.0
    for index, (data, plan) in enumerate(zip(run.datasets, plans, strict=True)):
        is_stored = directory.has_arrays(f"{run.get_stage_prefix(index)}landscape")
        cpu_seconds += selector.estimate_seconds(data) * (not is_stored) + estimate_validation_seconds(
            selector, data, plan
        )
        for _, baseline, baseline_data in _list_baselines(run, index, options):
            cpu_seconds += baseline.estimate_seconds(baseline_data) * (
                1 + plan.fold_count * plan.repeat_count
            )
    data = run.datasets[0]
    remarks = f" Resuming the work in {directory.path}." * any(directory.path.glob("**/*landscape*.[nj]*"))
    if isinstance(selector, SearchSelector):
        problem = selector.build_problem(data)
        if problem.learner.scaling_rule.method == "auto":
            print_status("Columns with far outliers are scaled by their quartiles (--scale).")
        if (nominal := selector.estimate_seconds(data)) > MIN_TIMED_SECONDS:
            cpu_seconds *= selector.method.measure_seconds(problem) / nominal
        pairs = f"{len(plans)} pairs of classes x " * (len(plans) > 1)
        subsets = format_count(selector.count_evaluations(data), "subset")
        task = f"Scoring {pairs}{subsets} in {len(problem.folds)} folds"
        if (
            cpu_seconds > LONG_RUN_SECONDS
            and selector.max_features is None
            and selector.monte_carlo_budget is None
        ):
            remarks += (
                f" A limit such as --max-features {selector.panel_size or 3} is far quicker. Ctrl-C stops it."
            )
    else:
        task = "Fitting on all rows" + f", then in {plans[0].fold_count} outer folds" * bool(
            plans[0].fold_count
        )
        strategy = getattr(selector, "strategy", None)
        memory = (
            strategy.estimate_resources(data.X, data.target.values, runner.worker_count).bytes
            if strategy
            else 0
        )
        remarks += f" It needs about {(BASE_MEMORY_BYTES + memory) / 1e9:.1f} GB of memory."
    report = 0 if options["no_report"] else REPORT_SECONDS + REPORT_SECONDS_PER_PAIR * (len(plans) - 1)
    seconds = (
        STARTUP_SECONDS + SECONDS_PER_ROW * len(run.table.y) + cpu_seconds / runner.worker_count + report
    )
    cores = format_count(runner.worker_count, "core")
    print_status(f"{task}: about {format_duration(seconds)} in all, on {cores}.{remarks}")


def run_selector(run: Run, source: str, name: str, options: dict[str, Any], client: Any = None) -> None:
    """Refuse whatever cannot be done, then run every stage. `name` is for the default directory."""
    runner = Runner(options["jobs"], verbose=True, client=client)
    _check_search_size(run, runner.worker_count)
    plans = _plan_stages(run, options)
    if options.get("test"):  # Find what is wrong with the file before a long search.
        pipeline.check_test_table(run.table, _read_test_table(run.table, options, []))
    path = options["output"] or Path(
        f"svmselect-{name.partition('.')[0].replace(' ', '-')}-{run.fingerprint[:6]}"
    )
    with open_run(run, path, source, print_status, arguments=click.get_current_context().obj) as directory:
        runner.directory = directory
        _announce_run(run, plans, runner, options)
        results = []
        for index, (data, plan) in enumerate(zip(run.datasets, plans, strict=True)):
            prefix = run.get_stage_prefix(index)
            result = pipeline.run_pipeline(data, run.selector, plan, runner, prefix)
            for baseline in _list_baselines(run, index, options):
                result = pipeline.add_baseline(result, *baseline, runner, prefix)
            results.append(replace(result, source_table=run.tables[index]))
        results = pipeline.adjust_p_values(results)
        if options.get("test"):
            results = _evaluate_test_file(run, results, options)
        save_results(directory, run, results)
        write_report_files(directory, results, options.get("within"), with_page=not options["no_report"])
    print_status(
        f"Results are in {path}" + ("." if options["no_report"] else f"; open {path / 'report.html'}.")
    )
    summary = directory.manifest["summary"] | {"output": str(path)}
    click.echo(json.dumps(summary, indent=1) if options["as_json"] else format_results(results))
