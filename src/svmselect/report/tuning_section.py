"""The part of a report that shows how a strategy for wide data ranked features and tuned its model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from svmselect.errors import format_count
from svmselect.report import style
from svmselect.report.page import Section
from svmselect.report.style import BLUE, GREY, MAX_PLOTTED_FEATURES, RED
from svmselect.results.result import SelectionResult
from svmselect.selection.base import TuningResult
from svmselect.selection.wide.rankings import SEPARATING_SCORE
from svmselect.selection.wide.training import SCALING_DESCRIPTIONS

MAX_TABULATED_MEMBERS = 10
_RANKING_LABELS = {
    "forest": "Forest importance",
    "products": "Evidence",
    "ridge": "Size of ridge weight",
    "Relief": "Weight from the Relief rank",
}
_OPTIMISM_NOTE = "The model was tuned on these rows, so the lowest errors are optimistic."


def _set_count_axis(ax: Any, label: str, max_count: int) -> None:
    if max_count > 20:
        ax.set_xscale("log")
    else:
        ax.set_xticks(range(1, max_count + 1))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("")
    ax.set_xlabel(label)


def plot_ranking(importances: np.ndarray, n_kept: int | None, ax: Any = None, *, name: str = "Score") -> Any:
    """Plot the features' scores in descending order.

    Parameters
    ----------
    importances : ndarray of shape (feature_count,)
        A fitted estimator's `importances_`.
    n_kept : int or None
        The number of selected features, at which the threshold is marked.
    ax : Axes, optional
    name : str
        The label of the y axis.
    """
    ax = style.prepare_axes(ax)
    scores = np.sort(importances[importances >= 0])[::-1]
    scores = np.minimum(scores, 2 * scores[scores < SEPARATING_SCORE].max(initial=0.5))
    ranks = np.unique(np.geomspace(1, len(scores), 500).round().astype(int))
    ax.plot(ranks, scores[ranks - 1], color=BLUE, marker="o" if len(scores) < 50 else "", markersize=3)
    if n_kept:
        threshold = scores[min(n_kept, len(scores)) - 1]
        ax.axhline(threshold, color=RED, linestyle="--", linewidth=1, label=f"Threshold {threshold:.3g}")
        ax.axvline(n_kept, color=GREY, linewidth=1, label=f"{n_kept:,} selected")
        style.add_legend(ax)
    _set_count_axis(ax, "Rank", len(scores))
    ax.set(ylabel=name, ylim=(0, None))
    return ax


def plot_counts(cv_results: pd.DataFrame, ax: Any = None) -> Any:
    """Plot the lowest tuning error at each feature count, for each ranking.

    Parameters
    ----------
    cv_results : DataFrame
        A fitted estimator's `cv_results_`.
    ax : Axes, optional
    """
    ax = style.prepare_axes(ax)
    for index, (ranking, rows) in enumerate(cv_results.groupby("ranking")):
        min_errors = rows.groupby("n_features")["error"].min()
        ax.plot(min_errors, markersize=4, label=ranking, **style.get_series_style(index))
    _set_count_axis(ax, "Features", cv_results["n_features"].max())
    ax.set(ylabel="Tuning error (balanced)", ylim=(0, None))
    style.set_percent_ticks(ax.yaxis)
    style.add_legend(ax)
    return ax


def plot_grid(cv_results: pd.DataFrame, setting: Any, ax: Any = None) -> Any:
    """Plot the tuning error by C and gamma, for the features of one setting.

    Parameters
    ----------
    cv_results, setting
        A fitted estimator's `cv_results_` and `setting_`.
    ax : Axes, optional
    """
    ax = style.prepare_axes(ax)
    keys = ["ranking", "scaling", "n_features"]
    is_same_features = (cv_results[keys] == [getattr(setting, key) for key in keys]).all(axis=1)
    grid = cv_results[is_same_features].pivot_table("error", "gamma", "C")
    colour_bar = {"label": "Tuning error (balanced)", "format": style.format_percent_tick}
    style.draw_heat_map(ax, grid.to_numpy(), "viridis_r", colour_bar, origin="lower")
    if setting.C in grid.columns:
        cell = grid.columns.get_loc(setting.C), grid.index.get_loc(setting.gamma)
        ax.plot(*cell, "*", color="white", markeredgecolor="black", markersize=13)
    ax.set_xticks(range(grid.shape[1]), [f"{np.log2(C):g}" for C in grid.columns])
    ax.set_yticks(range(len(grid)), [f"{np.log2(gamma):g}" if gamma else "linear" for gamma in grid.index])
    ax.set(xlabel="log2 C", ylabel="log2 gamma" if setting.kernel == "rbf" else "log2 relative gamma")
    return ax


def plot_gammas(gammas: np.ndarray, names: Sequence[str], ax: Any = None) -> Any:
    """Plot each feature's gamma, in descending order.

    Parameters
    ----------
    gammas : ndarray of shape (feature_count,)
        The `gamma_` of a fitted `RadiusMarginSVC`.
    names : sequence of str
    ax : Axes, optional
    """
    ax = style.prepare_axes(ax)
    order = np.argsort(-gammas)[: min(MAX_PLOTTED_FEATURES, np.count_nonzero(gammas))]
    ax.barh(range(len(order)), gammas[order], 0.7, color=BLUE)
    style.set_row_labels(ax, [names[column] for column in order])
    ax.set_xlabel("gamma, for the standardised feature")
    return ax


def _add_members(section: Section, members: pd.DataFrame) -> None:
    replacements = {"kernel": {"relative": "Gaussian"}, "gamma": {0: np.nan}, "scaling": SCALING_DESCRIPTIONS}
    headers = {"n_features": "Features", "gamma": "Relative gamma", "power": "Power of the weights"}
    table = members.head(MAX_TABULATED_MEMBERS).replace(replacements)
    table = table.rename(columns=lambda name: headers.get(name, name.capitalize()))
    caption = (
        f"The best {len(table)} of the {len(members)} models that are averaged. Each feature is weighted by "
        "its score to the given power, and gamma is relative to the mean squared distance between rows. "
        "The rankings called products and Relief detect interactions."
    )
    section.add_table(table, caption, section.save_table("members", members))


def _add_settings(section: Section, tuning: TuningResult, names: Sequence[str]) -> None:
    best = tuning.members.iloc[0]
    cv_results = tuning.cv_results
    if cv_results["n_features"].nunique() > 1:
        caption = f"The lowest error at each feature count. {_OPTIMISM_NOTE}"
        section.add_figure("counts", 2.8, partial(plot_counts, cv_results), caption, "tuning.csv")
    if np.ndim(tuning.gamma):
        height_inches = 0.9 + style.ROW_HEIGHT_INCHES * min(MAX_PLOTTED_FEATURES, best["n_features"])
        caption = "Each feature's gamma, from the radius-margin bound. One near zero has almost no effect."
        section.add_figure("gammas", height_inches, partial(plot_gammas, tuning.gamma, names), caption)
    if len(tuning.members) > 1:
        _add_members(section, tuning.members)
    elif len(cv_results.drop_duplicates(["C", "gamma"])) > 2:
        caption = (
            f"The error by C and gamma with {format_count(best['n_features'], 'feature')}. The star is the "
            f"selected cell, and blank cells were not evaluated. {_OPTIMISM_NOTE}"
        )
        section.add_figure("grid", 3.2, partial(plot_grid, cv_results, best), caption, "tuning.csv")


def add_tuning(section: Section, result: SelectionResult) -> None:
    selected = result.selected
    section.add_heading("Feature ranking" + " and tuning" * bool(selected.tuning))
    if selected.importances is not None and selected.ranking_name != "none":
        selected_count = len(selected.columns) if selected.tuning else None
        label = _RANKING_LABELS.get(selected.ranking_name, selected.ranking_name)
        plot = partial(plot_ranking, selected.importances, selected_count, name=label)
        caption = "The features' scores on all rows, in descending order."
        section.add_figure("ranking", 2.8, plot, caption, "ranking.csv")
    if selected.tuning:
        _add_settings(section, selected.tuning, result.data.names)
