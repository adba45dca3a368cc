"""The commands that read a results directory: `predict` and `report`."""

from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

from svmselect.cli import options as shared
from svmselect.cli.table_options import parse_options
from svmselect.errors import format_count
from svmselect.io.options import ParseOptions
lazy from svmselect.cli.fitting import print_status, print_table_summary
lazy from svmselect.io.delimited import build_row_labels, format_csv
lazy from svmselect.io.table import read_like
lazy from svmselect.report.terminal import format_results
lazy from svmselect.report.writer import write_report_files
lazy from svmselect.results.store import load_results
lazy from svmselect.results.stored_model import load_model, tabulate_scores
lazy from svmselect.storage.directory import ResultsDirectory


@click.command(short_help="Predict new rows with a stored model.")
@click.argument("directory", type=click.Path(path_type=Path), metavar="DIR")
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True))
@click.option("--scores", is_flag=True, help="Add each row's number, identifier, score and probability.")
@parse_options
def predict(directory: Path, file: Path, scores: bool, **options: Any) -> None:
    """Predict the rows of FILE with the model in DIR, and print CSV with a line for each row.

    Columns are matched by name. FILE needs only those that the model uses, as raw values: the model
    takes its own logarithms and ratios.
    """
    stored = load_model(directory)
    parsing = shared.get_given_fields(options, ParseOptions)
    table = read_like(file, stored.schema, stored.model.columns.tolist(), with_target=False, **parsing)
    features = format_count(len(stored.features), "feature")
    contents = f"{format_count(table.X.shape[0], 'row')}, with the model's {features}"
    print_table_summary(file.name, contents, table.notes)
    output = pd.DataFrame({"prediction": stored.to_target_units(stored.model.predict(table.X))})
    if scores:
        score_columns, note = tabulate_scores(directory, stored.model, table.X)
        row_labels = build_row_labels(table.rows, table.identifiers, table.schema.identifier)
        output = pd.concat([row_labels, output, score_columns], axis=1)
        print_status(note)
    click.echo(format_csv(output, keep_signed_words=True), nl=False)


@click.command(short_help="Draw a directory's report again, without searching.")
@click.argument("directory", type=click.Path(path_type=Path), metavar="DIR")
@shared.within_option
def report(directory: Path, within: float | None) -> None:
    """Draw the report for the results in DIR. A run that was stopped gets a report marked as partial."""
    stored = ResultsDirectory.from_path(directory)
    results = load_results(stored)
    write_report_files(stored, results, within)
    print_status(f"Wrote {directory / 'report.html'}.")
    click.echo(format_results(results))
