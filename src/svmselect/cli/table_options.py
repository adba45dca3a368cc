"""The options that specify how to read a table. Each is a field of ParseOptions or ColumnOptions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click import Choice, option

from svmselect.io.options import FORMATS, LIMIT_FRACTIONS, MISSING_STRATEGIES, TASKS, split_names

type Decorator = Callable[[Any], Any]


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds the options of `decorators` in their order."""

    def add_options(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add_options


def make_list_option(flag: str, help_text: str, metavar: str = "A,B") -> Decorator:
    """Return an option for a list of names. `split_names` splits its values, given the column names."""
    return option(
        flag,
        multiple=True,
        callback=lambda _, __, values: list(values) or None,
        metavar=metavar,
        help=help_text,
    )


def _split_values(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> list[str] | None:
    return split_names(values, ()) if values else None


def _parse_lines(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> list[int] | None:
    return [click.INT(value, parameter, context) for value in split_names(values, ())] or None


_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}

parse_options = combine_options(
    option(
        "--format",
        type=Choice(list(FORMATS)),
        metavar="NAME",
        help=f"The file's format: {', '.join(FORMATS)}.",
    ),
    option("--sheet", metavar="NAME", help="A workbook's sheet, or the matrix in a .mat or .npz file."),
    option("--separator", metavar="CHAR", help="Between cells: a character, or tab or space."),
    option(
        "--decimal",
        type=Choice(list(_DECIMAL_MARKS)),
        metavar="point|comma",
        callback=lambda _, __, value: _DECIMAL_MARKS.get(value),
        help="The decimal mark.",
    ),
    option(
        "--header", type=click.IntRange(0), metavar="LINE", help="The line with the column names; 0 for none."
    ),
    option(
        "--skip",
        multiple=True,
        callback=_parse_lines,
        metavar="LINE,LINE",
        help="Lines to leave out, such as a row of units.",
    ),
    option("--transpose/--no-transpose", default=None, help="Whether the features are in rows."),
    option("--samples", metavar="PATTERN", help="The columns that are samples, such as 'LFQ intensity *'."),
    option(
        "--na",
        multiple=True,
        callback=_split_values,
        metavar="A,B",
        help="The spellings of a missing value, instead of NA, NaN, ? and the like.",
    ),
    option(
        "--below-limit",
        type=Choice(list(LIMIT_FRACTIONS)),
        help="Read a cell such as <0.05 as half the detection limit, or as the limit.",
    ),
)
table_options = combine_options(
    click.argument("file", type=click.Path(path_type=Path, allow_dash=True)),
    option("--target", metavar="COLUMN", help="The column to predict: a name, a number from 1, or last."),
    make_list_option("--features", "Use just these columns."),
    make_list_option("--keep", "Use these columns too, even if they look like identifiers or leaks."),
    make_list_option("--ignore", "Leave these columns out."),
    make_list_option("--categorical", "Treat these columns as categories."),
    make_list_option("--classes", "Use just the rows of these classes."),
    option(
        "--groups",
        metavar="COLUMN|none",
        help="Rows with the same value, such as a subject's, stay in one fold; none if the rows are "
        "independent. [default: the subjects and copied rows that the file shows]",
    ),
    option(
        "--group-pattern",
        metavar="REGEX",
        help="The part of that value that names the group, such as '(.*)_'.",
    ),
    option("--order-by", metavar="COLUMN", help="The rows are a series in this order of numbers or dates."),
    option("--baseline", metavar="COLUMN", help="An existing score to compare with; it is not a feature."),
    option("--event", metavar="COLUMN", help="Makes --target a time to an event; see --positive."),
    option(
        "--task", type=Choice(TASKS), help="[default: a regression if --target names a continuous column]"
    ),
    option(
        "--missing", type=Choice(MISSING_STRATEGIES), help="What to do about missing values. [default: error]"
    ),
    option(
        "--labels", type=click.Path(path_type=Path), metavar="FILE", help="Take the labels from this file."
    ),
    option(
        "--fold-case",
        is_flag=True,
        help="Merge labels or levels that differ only in case or final punctuation.",
    ),
    option("--log", is_flag=True, help="Use the natural logarithm of every measurement."),
    make_list_option("--log-columns", "Use the natural logarithms of just these columns."),
)
search_table_options = combine_options(
    option("--ratios", is_flag=True, help="Also offer the ratio of each pair of measurements."),
    option("--log-target", is_flag=True, help="In a regression, predict the target's natural logarithm."),
)
