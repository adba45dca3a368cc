"""The commands that fit a model: `search`, `select` and `demo`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from svmselect.cli import options as shared
from svmselect.cli.table_options import parse_options, search_table_options, table_options
lazy from svmselect.cli import demo_tables, fitting, selectors
lazy from svmselect.parallel import connect_to_cluster

STRATEGY_NAMES = ("auto", "none", "fscore", "fscore-rf", "rf-rm", "fisher")


@click.command(short_help="Cross-validate every subset of a table's features, and select a panel.")
@table_options
@search_table_options
@shared.model_options
@click.option("--pairs", is_flag=True, help="Search each pair of classes on its own.")
@click.option(
    "--min-features", type=click.IntRange(1), metavar="K", help="The minimum size of a subset. [default: 1]"
)
@click.option(
    "--costs",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A CSV of feature,cost. An unlisted feature costs 1.",
)
@click.option(
    "--budget",
    type=shared.PositiveNumber(allows_zero=True),
    metavar="COST",
    help="The maximum total cost of the panel.",
)
@click.option(
    "--monte-carlo",
    type=int,
    metavar="EVALUATIONS",
    help="Estimate the results from this many subsets, such as 1000000.",
)
@click.option(
    "--predictor",
    type=click.Choice(["panel", "best", "average"]),
    help="The model: the panel, the best-scoring subset, or an average of all subsets. [default: panel]",
)
@shared.learner_options
@shared.validation_options
@shared.within_option
@shared.output_options
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@parse_options
def search(file: Path, **options: Any) -> None:
    """Cross-validate every subset of the features in FILE (- for standard input), and select a panel.

    Writes the scores, the model and report.html to a directory. Run the same command again to resume.
    """
    table, source = fitting.read_training_table(file, options)
    with connect_to_cluster(options["scheduler"]) if options["scheduler"] else nullcontext() as client:
        fitting.run_selector(selectors.build_search_run(table, options), source, source, options, client)


@click.command(short_help="Select from thousands of features: the best classifier, or a small panel.")
@table_options
@shared.model_options
@click.option(
    "--shortlist",
    type=click.IntRange(1, 24),
    metavar="K",
    help="Select a panel from every subset of the K best features.",
)
@click.option(
    "--method",
    type=click.Choice(STRATEGY_NAMES),
    help="The strategy; for a panel, its ranking. [default: auto]",
)
@shared.validation_options
@shared.output_options
@parse_options
def select(file: Path, **options: Any) -> None:
    """Rank the features in FILE (- for standard input), choose how many to keep, and tune an SVM.

    With --panel-size, --max-features, --shortlist, --fixed, or another --metric or --model than the default,
    the model is instead a small panel, selected from every subset of a shortlist. So it is for a continuous
    target and for survival.

    Writes the ranking, the model and report.html to a directory. Run the same command again to resume.
    """
    table, source = fitting.read_training_table(file, options)
    fitting.run_selector(selectors.build_select_run(table, options), source, source, options)


@click.command(short_help="Search a built-in table; needs no file and no network.")
@click.argument("name", type=click.Choice(["wine", "neurons", "diabetes", "survival"]), default="wine")
@shared.output_options
def demo(name: str, **options: Any) -> None:
    """Search a built-in table.

    wine: 13 real chemical measurements of two cultivars. neurons: 23 simulated neurons on 14 trials,
    which makes 8,388,607 subsets. diabetes: a regression on 10 measurements of 442 patients.
    survival: a Cox model on 10 measurements of 240 simulated patients.
    """
    table, source, settings = demo_tables.DEMOS[name]()
    fitting.print_table_summary(source, table.summary(), ())
    fitting.run_selector(
        selectors.build_search_run(table, options | settings), source, f"demo-{name}", options
    )
