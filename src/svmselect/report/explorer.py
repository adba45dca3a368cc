"""The explorer: one offline HTML page on which the user filters the subsets of a search."""

import gzip
from base64 import b64encode
from functools import cache, partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from svmselect.errors import InputError, format_count
from svmselect.exploration.report_data import Catalog, build_catalog
from svmselect.exploration.subsets import best_by_cost, substitute_table
from svmselect.landscape.base import Landscape
from svmselect.landscape.space import FeatureSubsets
from svmselect.learners.base import LinearScorer
from svmselect.models.base import list_class_pairs
from svmselect.models.linear import Equation
from svmselect.report.page import Section
from svmselect.report.wording import format_change
from svmselect.results.result import SelectionResult
lazy from svmselect.report.landscape_figures import plot_costs

HISTOGRAM_BIN_COUNT = 40
MAX_UNBINNED_LEVELS = 80
SHOWN_SUBSTITUTES = 3


def _compress_to_base64(data: bytes) -> str:
    return b64encode(gzip.compress(data, compresslevel=1, mtime=0)).decode()


@cache
def _load_plotly() -> str:
    """Read plotly.js from its Python package, which is slow to import."""
    return _compress_to_base64(
        Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))).read_bytes()
    )


def _encode_arrays(landscape: Landscape, catalog: Catalog, sign: int) -> dict[str, str]:
    """Number the features in column order, and list each subset's features, including the fixed ones."""
    space = landscape.space
    first_columns = np.sort([feature[0] for feature in (*space.fixed, *space.free)])
    batch = space.to_column_subsets(catalog.subsets)
    subsets = FeatureSubsets(batch.columns, batch.sizes).sort_items()
    columns = subsets.items[subsets.get_used_mask()]
    arrays = {
        "scores": catalog.scores.astype("<f8"),
        "member_starts": np.r_[0, space.get_sizes(catalog.subsets.counts).cumsum()].astype("<u4"),
        "members": np.searchsorted(first_columns, columns[np.isin(columns, first_columns)]).astype("<u4"),
        "weight_starts": np.r_[0, catalog.weight_counts.cumsum()].astype("<u4"),
        "weights": (sign * catalog.weights).astype("<f4"),
    }
    return {name: _compress_to_base64(array.tobytes()) for name, array in arrays.items()}


def _describe_features(landscape: Landscape) -> list[dict[str, Any]]:
    space = landscape.space
    features = sorted([*space.fixed, *space.free])
    column_costs = landscape.build_cost_limit(None, None).column_values
    return [
        {
            "name": label,
            "key": landscape.problem.data.feature_by_column[feature[0]],
            "columns": feature,
            "isFixed": feature in space.fixed,
            "cost": float(column_costs[list(feature)].sum()),
        }
        for feature, label in zip(features, landscape.get_labels(features), strict=True)
    ]


def _describe_columns(result: SelectionResult, landscape: Landscape) -> list[dict[str, Any]]:
    is_logged = dict(zip(result.data.names, result.table.schema.is_logged, strict=True))
    names = landscape.problem.names
    terms = Equation(names, np.zeros(len(names)), 0.0, tuple(is_logged[name] for name in names), {}).terms
    columns: list[dict[str, Any]] = [
        {"name": name, "term": term} for name, term in zip(names, terms, strict=True)
    ]
    if isinstance(scorer := landscape.problem.scorer, LinearScorer):
        scaling = scorer.scaling
        for column, factor, centre in zip(
            columns, scaling.factor.tolist(), scaling.centre.tolist(), strict=True
        ):
            column |= {"factor": factor, "centre": centre}
    return columns


def _bin_scores(landscape: Landscape) -> dict[str, list[float]]:
    """Return each bin's lower edge, centre and subset count, best first. Few levels get a bin each."""
    totals = landscape.totals()
    scores, counts = totals["score"].to_numpy(), totals["count"].to_numpy(float)
    if len(scores) <= MAX_UNBINNED_LEVELS and not landscape.is_binned:
        return {"edges": scores.tolist(), "centres": scores.tolist(), "counts": counts.tolist()}
    bin_counts, edges = np.histogram(scores, HISTOGRAM_BIN_COUNT, weights=counts)
    centres = (edges[1:] + edges[:-1]) / 2
    return {
        "edges": edges[-2::-1].tolist(),
        "centres": centres[::-1].tolist(),
        "counts": bin_counts[::-1].tolist(),
    }


def _describe_outputs(result: SelectionResult) -> tuple[list[str], str]:
    """Return the name of each linear output, and the meaning of a positive weight."""
    labels = result.target.class_labels
    if len(labels) > 2:
        names = [
            f"score({labels[second]} vs {labels[first]})" for first, second in list_class_pairs(len(labels))
        ]
        return names, "raises"
    return ["score"], f"favours class {result.target.positive_label}." if labels else "raises the score."


def _format_coverage(result: SelectionResult, landscape: Landscape, catalog: Catalog) -> str:
    total_text = format_count(landscape.n_subsets, "subset")
    listed_count = len(catalog.scores)
    if listed_count == landscape.n_subsets:
        text = f"This page holds all {total_text}."
    elif listed_count == catalog.exact_count:
        text = f"This page holds {listed_count:,} of {total_text}: the best ones."
    elif catalog.exact_count:
        text = (
            f"This page holds {listed_count:,} of {total_text}, including the best {catalog.exact_count:,}."
        )
    else:
        text = (
            f"This page holds {listed_count:,} of {total_text}: the best that were found. "
            "Better ones may exist."
        )
    if cost_limit := landscape.problem.cost_limit:
        text += f" Subsets over the search's budget of {cost_limit.bound:g} do not count."
    return text + " They are subsets of the shortlist." * (result.selected.shortlist is not None)


def render_explorer(result: SelectionResult) -> bytes:
    """Return the page that `write_explorer` writes."""
    landscape = result.landscape
    if landscape is None:
        raise InputError("This result has no subsets to explore.")
    catalog = build_catalog(landscape)
    metric = landscape.problem.metric
    scale = 100 if metric.is_percentage else 1
    unit = "%" * metric.is_percentage
    offset = scale * metric.to_display(0.0)
    factor = scale * metric.to_display(1.0) - offset
    labels = list(map(str, result.target.class_labels))
    outputs, weight_meaning = _describe_outputs(result)
    is_linear = len(catalog.weights) > 0
    metadata = {
        "features": _describe_features(landscape),
        "columns": _describe_columns(result, landscape),
        "metric": {
            "label": metric.label,
            "title": metric.title,
            "unit": unit,
            "offset": offset,
            "factor": factor,
        },
        "histogram": _bin_scores(landscape),
        "outputs": outputs if is_linear else outputs[:1],
        "exactCount": catalog.exact_count,
        "holdsAll": bool(catalog.exact_count == landscape.totals()["count"].sum()),
        "noEquation": "This subset was not refitted." if is_linear else "This model has no linear equation.",
        "pair": labels if len(labels) < len(result.table.schema.classes) else [],
    }
    templates = Environment(
        loader=PackageLoader("svmselect.report"), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("explorer.html").render(
        title="Subset explorer" + f": {' vs '.join(labels)}" * (len(labels) == 2),
        coverage=_format_coverage(result, landscape, catalog),
        metric_title=metric.title,
        score_limit_label=f"{'Minimum' if factor > 0 else 'Maximum'} {metric.label}"
        + f" ({unit})" * bool(unit),
        weights_note=f"Weights of the scaled features. Blue {weight_meaning}"
        if is_linear
        else "Blue marks a subset's features.",
        metadata=metadata,
        compressed=_encode_arrays(landscape, catalog, result.target.sign) | {"plotly": _load_plotly()},
    )
    return page.encode()


def write_explorer(result: SelectionResult, path: str | Path) -> None:
    """Write the explorer of a result's subsets, as one HTML file that needs no network.

    Parameters
    ----------
    result : SelectionResult
        Such as an entry of `load_searches`.
    path : str or Path
    """
    Path(path).write_bytes(render_explorer(result))


def _add_substitutes(section: Section, landscape: Landscape, features: list[str]) -> None:
    table = substitute_table(landscape, features)
    if table.empty:
        return
    metric = landscape.problem.metric
    texts = table["substitute"] + " (" + (-table["loss"]).map(partial(format_change, metric)) + ")"
    best = texts.groupby(table["feature"], sort=False).agg(lambda group: ", ".join(group[:SHOWN_SUBSTITUTES]))
    caption = (
        f"The best replacements for each selected feature, with the change in the {metric.label}"
        f"{', in points' * metric.is_percentage}. As the best of many, they are optimistic."
    )
    file_name = section.save_table("substitutes", table)
    section.add_table(
        pd.DataFrame({"Feature": best.index, "Substitutes": best.to_numpy()}), caption, file_name
    )


def add_explorer(section: Section, result: SelectionResult) -> None:
    """Add the explorer's link, the selected features' substitutes and, with a budget, the cost frontier."""
    landscape = result.landscape
    assert landscape is not None
    section.add_heading("Alternatives")
    if "weights" not in section.omitted_figures:  # A run of many pairs would write megabytes for each.
        file_name = section.write_file("explorer.html", render_explorer(result))
        section.add_text("Filter the subsets by feature, size, cost and score:", file_name)
    _add_substitutes(section, landscape, result.features)
    if landscape.problem.cost_limit:
        section.save_table("best_by_cost", best_by_cost(landscape))
        caption = "The best score within each total cost, up to the budget. Each is optimistic."
        section.add_figure("best_by_cost", 2.8, partial(plot_costs, landscape), caption)
