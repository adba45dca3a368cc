"""Options that several commands share."""

import math
from dataclasses import fields
from pathlib import Path
from typing import Any, override

import click

from svmselect.cli.table_options import combine_options, make_list_option

# The command's short names for scikit-learn's.
METRIC_ALIASES = {
    "rmse": "neg_root_mean_squared_error",
    "log_loss": "neg_log_loss",
    "brier": "neg_brier_score",
    "partial_likelihood": "neg_partial_likelihood_loss",
}
FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)


class PositiveNumber(click.FloatRange):
    def __init__(self, *, allows_zero: bool = False) -> None:
        super().__init__(min=0, min_open=not allows_zero)

    @override
    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a finite number.", param, ctx)


def _validate_outer_folds(_: Any, __: Any, fold_count: int | None) -> int | None:
    if fold_count == 1:
        raise click.BadParameter("give at least 2 folds, or 0 for none.")
    return fold_count


def _parse_cv(_: Any, __: Any, value: str | None) -> str | int | None:
    if value is None or value.lower() == "loo":
        return value and "loo"
    if not value.isdecimal() or int(value) < 2:
        raise click.BadParameter("give loo, or a number of folds from 2 up.")
    return int(value)


def _parse_gamma(context: Any, parameter: Any, value: str | None) -> str | float | None:
    return value if value in (None, "scale", "auto") else PositiveNumber().convert(value, parameter, context)


model_options = combine_options(
    click.option(
        "--model",
        metavar="svm|logistic|ridge|cox",
        help="The learner. [default: svm for classes, ridge for a continuous target, cox with --event]",
    ),
    click.option(
        "--metric",
        callback=lambda _, __, name: METRIC_ALIASES.get(name, name),
        metavar="NAME",
        help="What ranks the subsets. svm: balanced_accuracy, accuracy, f1, matthews_corrcoef or roc_auc. "
        "logistic: log_loss, brier or any of those. ridge: rmse or r2. "
        "cox: partial_likelihood or concordance. [default: the first]",
    ),
    click.option(
        "--panel-size",
        type=click.IntRange(1),
        metavar="K",
        help="A panel of K features, counting any fixed ones.",
    ),
    click.option("--max-features", type=click.IntRange(1), metavar="K", help="The maximum size of a subset."),
    make_list_option(
        "--fixed", "Features that every subset has, such as age. Validation asks what the others add."
    ),
    click.option(
        "--positive",
        metavar="CLASS",
        help="The class that sensitivity, F1, scores and probabilities refer to; or the value of an --event.",
    ),
    click.option(
        "--specificity", type=FRACTION, metavar="FRACTION", help="Put the cut-off at this specificity."
    ),
    click.option(
        "--prevalence",
        type=FRACTION,
        metavar="FRACTION",
        help="Of the positive class where the model will be used. [default: the table's]",
    ),
    click.option(
        "--horizon",
        type=PositiveNumber(allows_zero=True),
        metavar="TIME",
        help="The time that risks refer to. [default: the median event time]",
    ),
)
learner_options = combine_options(
    click.option("--kernel", type=click.Choice(["linear", "rbf"]), help="Of the SVM. [default: linear]"),
    click.option(
        "--gamma",
        callback=_parse_gamma,
        metavar="scale|auto|NUMBER",
        help="Of the rbf kernel, as in scikit-learn. [default: scale]",
    ),
    click.option(
        "-C",
        "C",
        type=PositiveNumber(),
        metavar="COST",
        help="The inverse penalty of svm and logistic. [default: 1]",
    ),
    click.option(
        "--alpha",
        type=PositiveNumber(allows_zero=True),
        metavar="PENALTY",
        help="The penalty of ridge and cox. [default: 0, or least squares, for ridge; 1 for cox]",
    ),
    click.option(
        "--scale",
        type=click.Choice(["auto", "standard", "minmax", "none"]),
        help="Fitted inside each fold. auto standardises, but lets no far outliers compress a column. "
        "[default: auto for svm, otherwise standard]",
    ),
    click.option(
        "--class-weight",
        type=click.Choice(["balanced", "none"]),
        help="[default: balanced for svm, none for logistic]",
    ),
    click.option(
        "--cv",
        callback=_parse_cv,
        metavar="loo|K",
        help="[default: loo up to 30 rows, then 5 shuffled, stratified folds]",
    ),
)
validation_options = combine_options(
    click.option(
        "--nested",
        type=click.IntRange(0),
        callback=_validate_outer_folds,
        metavar="K",
        help="Outer folds of the nested cross-validation; 0 for none. [default: 5]",
    ),
    click.option(
        "--repeats",
        type=click.IntRange(1),
        metavar="R",
        help="Repeats of the nested cross-validation. [default: most where rows are few]",
    ),
    click.option(
        "--permutations",
        type=click.IntRange(0),
        metavar="N",
        help="Of the permutation test; 0 for none. [default: 199]",
    ),
    click.option("--compare", is_flag=True, help="Compare with simpler methods, on the same outer folds."),
    click.option(
        "--test",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Also evaluate the model on this labelled file.",
    ),
    click.option(
        "--test-labels",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="The test file's labels, if they are apart.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**32 - 1),
        metavar="N",
        help="Seeds the folds and all sampling. [default: 0]",
    ),
)
within_option = click.option(
    "--within",
    type=PositiveNumber(allows_zero=True),
    metavar="SCORE",
    help="In the report, subsets this close to the best score count as good, such as 0.02. "
    "[default: 0, or enough to admit 50]",
)
output_options = combine_options(
    click.option(
        "-o",
        "--output",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The results directory. [default: svmselect-NAME-DIGEST]",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the results as JSON."),
    click.option("--no-report", is_flag=True, help="Skip report.html and its figures."),
    click.option("--jobs", type=int, metavar="N", help="The number of threads. [default: all cores]"),
)


def get_given_fields(options: dict[str, Any], *classes: type) -> dict[str, Any]:
    """Return the options that were given, and are fields of the dataclasses `classes`."""
    names = [field.name for cls in classes for field in fields(cls)]
    return {name: options[name] for name in names if options.get(name) is not None}
