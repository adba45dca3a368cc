"""Read the costs of features."""

from pathlib import Path

import pandas as pd

from svmselect.errors import InputError
from svmselect.io.formats import open_raw_table
from svmselect.io.options import DEFAULT_NA, ParseOptions
from svmselect.io.raw_table import RawTable
from svmselect.io.source import load_source
from svmselect.io.target import drop_summary_rows
from svmselect.io.values import read_numbers


def _parse_costs(raw_table: RawTable) -> dict[str, float]:
    if all(map(raw_table.has_name, ("feature", "cost"))):
        raw_table = drop_summary_rows(raw_table)
    elif len(raw_table.names) != 2:
        raise InputError(f"Expected the 2 columns feature and cost, but found {len(raw_table.names)}.")
    elif raw_table.names[1] in ("", *DEFAULT_NA) or (raw_table.lines[0] > 1 and not raw_table.has_header):
        raise InputError("The first feature has no cost.")  # Its row was taken for a header or a title.
    else:
        raw_table.names = ["feature", "cost"]
    names = raw_table.get_named_cells("feature")
    costs = read_numbers(raw_table, "cost")
    problems = {
        "has no name": names == "",
        "is listed twice": pd.Index(names).duplicated(),
        "has a negative cost": costs < 0,
    }
    for problem, is_invalid in problems.items():
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise InputError(f"The feature {names[row]!r} in {raw_table.format_row(row)} {problem}.")
    return dict(zip(names, costs.tolist(), strict=True))


def read_costs(path: str | Path) -> dict[str, float]:
    """Read a table of `feature,cost`, with or without a header, and return the costs by feature name."""
    options = ParseOptions(transpose=False, na=(), is_secondary=True)  # A feature can be named NA.
    try:
        return _parse_costs(open_raw_table(load_source(Path(path), options, target="cost")))
    except InputError as error:
        raise InputError(f"In the cost file {Path(path).name}: {error}") from None
