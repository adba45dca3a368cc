"""The figures of a search. They show scores in the metric's display units."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from svmselect.errors import format_count
from svmselect.exploration.subsets import best_by_cost, best_by_size
from svmselect.exploration.weights import Clusters
from svmselect.landscape.base import Landscape
from svmselect.landscape.constraints import Costs
from svmselect.metrics.base import Metric
from svmselect.report import style
from svmselect.report.style import BLACK, BLUE, GREY, MAX_PLOTTED_FEATURES, ORANGE
from svmselect.validation.permutation import PermutationTest

SELECTOR_ROW_INCHES = 0.14
MAX_BIN_COUNT = 40
MAX_PLOTTED_SUBSETS = 600  # So that each column of the weight diagram is at least a pixel wide.


def _compute_bin_edges(values: np.ndarray) -> np.ndarray:
    """Return edges whose spacing is a multiple of the values' own, so that discrete scores do not alias."""
    scale = abs(values).max() or 1.0
    levels = np.unique((values / scale).round(12)) * scale
    if len(levels) == 1:
        return levels[0] + np.array([-0.01, 0.01]) * scale
    span = np.ptp(levels)
    step = max(np.diff(levels).min(), span * 1e-6)
    bin_width = step * np.ceil((span / step + 1) / MAX_BIN_COUNT - 1e-6)
    return levels[0] - step / 2 + bin_width * np.arange(np.ceil((span + step) / bin_width - 1e-6) + 1)


def _slice_colour_map(name: str, start: float, stop: float) -> ListedColormap:
    return ListedColormap(colormaps[name](np.linspace(start, stop, 255)))


def _set_integer_axis(ax: Any, label: str) -> None:
    ax.set_xlabel(label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_selector_scores(ax: Any, selectors: pd.DataFrame, metric: Metric) -> None:
    """Draw the scores on inset axes above `ax`, as they have no count."""
    inches_above = ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, ax.transAxes)
    transform = blended_transform_factory(ax.transAxes, inches_above)
    bounds = (0, SELECTOR_ROW_INCHES / 2, 1, SELECTOR_ROW_INCHES * len(selectors))
    inset = ax.inset_axes(bounds, transform=transform, sharex=ax)
    inset.plot(metric.to_display(selectors["score"]), range(len(selectors)), "D", color=ORANGE, markersize=4)
    style.set_row_labels(inset, selectors["method"])
    inset.grid(axis="y", color="#e5e5e5", linewidth=0.6)
    inset.tick_params(bottom=False, labelbottom=False, left=False)
    inset.spines[:].set_visible(False)


def plot_histogram(
    landscape: Landscape,
    ax: Any = None,
    *,
    chance: PermutationTest | None = None,
    selectors: pd.DataFrame | None = None,
    no_feature_score: float | None = None,
    baseline: str = "No features",
) -> Any:
    """Plot the number of subsets with each score.

    Parameters
    ----------
    landscape : Landscape
    ax : Axes, optional
    chance : PermutationTest, optional
        Its null distribution is drawn behind the bars.
    selectors : DataFrame, optional
        From `analysis.usual_selectors`. Their scores are marked above the bars.
    no_feature_score : float, optional
        It is marked by a vertical line.
    baseline : str
        The label of that line.
    """
    ax = style.prepare_axes(ax)
    metric = landscape.problem.metric
    histogram = landscape.histogram()
    scores = metric.to_display(histogram["score"].to_numpy())
    counts = histogram["count"].to_numpy(float)
    null_scores = metric.to_display(chance.null_histogram["score"].to_numpy()) if chance else np.zeros(0)
    edges = _compute_bin_edges(np.r_[scores, null_scores])
    heights = np.histogram(scores, edges, weights=counts)[0]
    if chance:
        expected = np.histogram(null_scores, edges, weights=chance.null_histogram["share"])[0] * counts.sum()
        label = "Other features permuted" if chance.beyond_fixed else "Permuted data"
        ax.stairs(expected, edges, fill=True, facecolor="#dddddd", edgecolor=GREY, linewidth=1, label=label)
    label = "Observed data" + " (estimated)" * landscape.is_estimate
    ax.bar((edges[1:] + edges[:-1]) / 2, heights, np.diff(edges) * 0.7, color=BLUE, label=label, zorder=2)
    if no_feature_score is not None:
        ax.axvline(
            metric.to_display(no_feature_score), color=BLACK, linestyle=":", linewidth=1, label=baseline
        )
    title_pad_points = 6.0
    if selectors is not None:
        _draw_selector_scores(ax, selectors, metric)
        title_pad_points += 72 * SELECTOR_ROW_INCHES * (len(selectors) + 0.5)
    tie_count = "about " * landscape.is_estimate + format_count(landscape.n_best, "subset")
    title = f"Best: {metric.format_score(landscape.best_score)}, reached by {tie_count}"
    ax.set_title(title, loc="left", fontsize="medium", y=1, pad=title_pad_points)
    style.set_metric_axis(ax.xaxis, metric, f"Cross-validated {metric.label}")
    ax.set_ylabel("Subsets")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.yaxis.set_major_formatter("{x:,.0f}" if counts.sum() < 1e8 else "{x:.1e}")
    style.add_legend(ax)
    return ax


def plot_sizes(landscape: Landscape, ax: Any = None) -> Any:
    """Plot the distribution of scores at each subset size, with its best and its mean.

    Parameters
    ----------
    landscape : Landscape
    ax : Axes, optional
    """
    ax = style.prepare_axes(ax)
    metric = landscape.problem.metric
    histogram = landscape.histogram()
    scores = metric.to_display(histogram["score"].to_numpy())
    sizes = histogram["size"].to_numpy()
    edges = _compute_bin_edges(scores)
    size_edges = np.arange(sizes.min() - 0.5, sizes.max() + 1)
    fractions = histogram["count"] / histogram.groupby("size")["count"].transform("sum")
    grid = np.histogram2d(scores, sizes, (edges, size_edges), weights=fractions.to_numpy(float))[0]
    grid[grid == 0] = np.nan
    colour_bar = {"label": "Fraction of that size's subsets", "format": style.format_percent_tick}
    extent = (*size_edges[[0, -1]], *edges[[0, -1]])
    colour_map = _slice_colour_map("Blues", 0.12, 1)
    norm = LogNorm(1e-3, 1, clip=True)
    style.draw_heat_map(ax, grid, colour_map, colour_bar, norm=norm, origin="lower", extent=extent)
    # A Monte Carlo sample may lack some sizes, and the lines must break there.
    by_size = best_by_size(landscape).set_index("size").reindex(range(sizes.min(), sizes.max() + 1))
    label = "Best found" if landscape.is_estimate else "Best"
    best_scores = metric.to_display(by_size["best_score"])
    ax.plot(best_scores, "o-", color=ORANGE, markersize=4, clip_on=False, zorder=3, label=label)
    ax.plot(metric.to_display(by_size["mean_score"]), "--", color=BLACK, linewidth=1, label="Mean")
    _set_integer_axis(ax, "Features in the subset")
    style.set_metric_axis(ax.yaxis, metric, f"Cross-validated {metric.label}")
    style.add_legend(ax, loc="lower right", ncols=2)
    return ax


def plot_costs(landscape: Landscape, ax: Any = None, *, costs: Costs | None = None) -> Any:
    """Plot the best score within each total cost.

    Parameters
    ----------
    landscape : Landscape
    ax : Axes, optional
    costs : dict, optional
        As for `analysis.best_by_cost`.
    """
    ax = style.prepare_axes(ax)
    metric = landscape.problem.metric
    table = best_by_cost(landscape, costs)
    ax.step(table["cost"], metric.to_display(table["score"]), "o-", where="post", color=BLUE, markersize=4)
    ax.set_xlabel("Total cost" if table.attrs["exact"] else "Total cost (of the best subsets found)")
    style.set_metric_axis(ax.yaxis, metric, f"Cross-validated {metric.label}")
    return ax


def plot_weights(clusters: Clusters, ax: Any = None, *, pair: str | None = None) -> Any:
    """Plot the weight diagram: each good subset's weights, relative to its largest.

    Parameters
    ----------
    clusters : Clusters
        From `analysis.clusters`.
    ax : Axes, optional
    pair : str, optional
        With more than two classes, the pair to plot, such as "a vs b". The default is the first.
    """
    ax = style.prepare_axes(ax)
    weights = clusters.weights
    if weights.columns.nlevels > 1:
        pair = pair or weights.columns[0][0]
        weights = weights[pair]
        ax.set_title(style.truncate_label(pair, 60), loc="left", fontsize="medium", parse_math=False)
    weights = weights.div(weights.abs().max(axis=1).clip(lower=1e-12), axis=0)
    features = np.argsort(-weights.abs().sum().to_numpy(), kind="stable")[:MAX_PLOTTED_FEATURES]
    labels = clusters.labels[:MAX_PLOTTED_SUBSETS]
    order = np.lexsort((clusters.components[:MAX_PLOTTED_SUBSETS, 0], labels))
    colour_map = _slice_colour_map("RdBu_r", 0.12, 0.88).with_extremes(bad="black")
    colour_bar = {"label": "Relative weight", "ticks": [-1, 0, 1]}
    extent = (0.5, len(order) + 0.5, len(features) - 0.5, -0.5)
    grid = weights.to_numpy()[order][:, features].T
    style.draw_heat_map(ax, grid, colour_map, colour_bar, vmin=-1, vmax=1, extent=extent)
    style.set_row_labels(ax, weights.columns[features], margin=0.5)
    _set_integer_axis(ax, "Good subsets, by cluster" if clusters.n_clusters else "Good subsets")
    if clusters.n_clusters:
        cluster_ids, sizes = np.unique(labels, return_counts=True)
        ax.vlines(sizes.cumsum()[:-1] + 0.5, *extent[2:], color=ORANGE, linewidth=1.5)
        ax.set_xticks(sizes.cumsum() + 0.5 - sizes / 2, list(map(str, cluster_ids)))
    return ax


def plot_components(clusters: Clusters, ax: Any = None) -> Any:
    """Plot the good subsets' weight vectors on their first two principal components.

    Parameters
    ----------
    clusters : Clusters
        From `analysis.clusters`.
    ax : Axes, optional
    """
    ax = style.prepare_axes(ax)
    for label in np.unique(clusters.labels):
        points = clusters.components[clusters.labels == label, :2]
        options = style.get_scatter_style(max(0, label - 1), len(clusters.labels))
        ax.scatter(*points.T, label=f"Cluster {label}", **options)
    ax.set_xlabel(f"First component ({clusters.explained[0]:.0%} of the variance)")
    ax.set_ylabel(f"Second component ({clusters.explained[1]:.0%})")
    if clusters.n_clusters:
        style.add_legend(ax, markerscale=1.5)
    return ax


def plot_features(table: pd.DataFrame, ax: Any = None) -> Any:
    """Plot each feature's inclusion, and the fractions of good and of all subsets that contain it.

    Parameters
    ----------
    table : DataFrame
        From `analysis.feature_table`. Its first 30 rows are plotted.
    ax : Axes, optional
    """
    ax = style.prepare_axes(ax)
    table = table.head(MAX_PLOTTED_FEATURES)
    rows = np.arange(len(table))
    ax.barh(rows, table["inclusion"], 0.7, color=BLUE, label="Inclusion")
    ax.plot(table["share"], rows, "D", color=ORANGE, markersize=4, clip_on=False, label="In good subsets")
    ax.plot(table["base_rate"], rows, "|", color=BLACK, markersize=7, clip_on=False, label="In all subsets")
    style.set_row_labels(ax, table["feature"])
    ax.set_xlim(0, 1)
    style.set_percent_ticks(ax.xaxis)
    style.add_legend(ax, loc="lower right", ncols=3)
    return ax
