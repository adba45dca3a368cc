"""The figures of a fitted model, and of its predictions for rows that it never saw."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, MaxNLocator
from scipy import sparse

from svmselect.errors import InputError
from svmselect.metrics import METRICS
from svmselect.metrics.base import Metric
from svmselect.models.base import Predictions, compute_min_margins
from svmselect.preprocessing import to_dense
from svmselect.report import style
from svmselect.report.style import BLACK, BLUE, GREY, ORANGE, truncate_label
from svmselect.report.tables import DIFFERENCE_COLUMNS, PanelSummary
from svmselect.report.wording import format_estimate
from svmselect.results.result import SelectionResult
from svmselect.validation.assessment import Assessment

GRID_SIZE = 240  # The number of points on each axis at which a boundary is evaluated.
MIN_LABELLED_AREA_FRACTION = 0.01
MAX_ANNOTATED_CLASSES = 20


def set_log_ticks(axis: Any, log_values: np.ndarray) -> None:
    decade_count = np.ptp(log_values) / np.log(10)
    multiples = (1, 2, 5) if decade_count < 3 else (1,)
    axis.set_major_locator(
        MaxNLocator(6, steps=[1, 2, 5, 10]) if decade_count < 0.7 else LogLocator(subs=multiples)
    )
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _draw_strip_plot(ax: Any, values: np.ndarray, target: Any) -> None:
    """Draw a row of points for each class, with vertical jitter."""
    heights = target.codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
    for index in range(len(target.classes)):
        is_member = target.codes == index
        ax.scatter(values[is_member], heights[is_member], **style.get_scatter_style(index, len(values)))
    style.set_row_labels(ax, target.classes)


@dataclass(frozen=True)
class BoundaryPlot:
    """A classifier's decision boundary among its training rows. `axis` is 0 for x and 1 for y."""

    result: SelectionResult

    @cached_property
    def columns(self) -> np.ndarray:
        return np.sort(self.result.model.columns)

    @property
    def is_available(self) -> bool:
        return bool(self.result.target.class_labels) and len(self.columns) in (1, 2)

    @cached_property
    def points(self) -> np.ndarray:
        values = to_dense(self.result.data.X[:, self.columns])
        return np.where(np.isnan(values), np.nanmean(values, axis=0), values)

    def _is_logged(self, axis: int) -> bool:
        return self.result.table.schema.is_logged[self.columns[axis]]

    def _to_raw_units(self, values: np.ndarray, axis: int) -> np.ndarray:
        return np.exp(values) if self._is_logged(axis) else values

    def _build_grid(self, axis: int, point_count: int = GRID_SIZE) -> np.ndarray:
        values = self.points[:, axis]
        margin = 0.06 * np.ptp(values) or 0.5
        return np.linspace(values.min() - margin, values.max() + margin, point_count)

    def _predict_points(self, points: np.ndarray) -> Predictions:
        """The model reads rows of the whole table, which are sparse here, as the table may be wide."""
        entries = sparse.coo_array(points)
        shape = (len(points), len(self.result.data.names))
        X = sparse.csr_array((entries.data, (entries.row, self.columns[entries.col])), shape)
        return self.result.model.predict(X)

    def _draw_cutoffs(self, ax: Any) -> None:
        _draw_strip_plot(ax, self._to_raw_units(self.points[:, 0], 0), self.result.target)
        grid = self._build_grid(0, 20 * GRID_SIZE)
        labels = self._predict_points(grid[:, None]).values
        cutoffs = (grid[1:] + grid[:-1])[labels[1:] != labels[:-1]] / 2
        for cutoff in self._to_raw_units(cutoffs, 0):
            ax.axvline(cutoff, color=BLACK, linewidth=1)
            ax.text(cutoff, 1, f"{cutoff:.3g}", transform=ax.get_xaxis_transform(), ha="center", va="bottom")

    def _draw_regions(self, ax: Any) -> None:
        target = self.result.target
        class_count = len(target.classes)
        mesh = np.meshgrid(self._build_grid(0), self._build_grid(1))
        predictions = self._predict_points(np.column_stack([grid.ravel() for grid in mesh]))
        if predictions.pair_values is not None:
            margins = compute_min_margins(predictions.pair_values, class_count)
        else:
            margins = (predictions.values[:, None] == target.classes) - 0.5
        raw_mesh = [self._to_raw_units(grid, axis) for axis, grid in enumerate(mesh)]
        handles = []
        for index, label in enumerate(target.classes):
            margin = margins[:, index].reshape(GRID_SIZE, GRID_SIZE)
            options = style.get_scatter_style(index, len(target))
            is_inside = margin > 0
            if is_inside.any():
                ax.contourf(*raw_mesh, margin, [0, np.inf], colors=[options["color"]], alpha=0.09)
            if margin.min() < 0 < margin.max() and (index or class_count > 2):
                ax.contour(*raw_mesh, margin, [0], colors=BLACK, linewidths=0.9)
            if class_count > 2 and is_inside.mean() > MIN_LABELLED_AREA_FRACTION:
                centre = [self._to_raw_units(grid[is_inside].mean(), axis) for axis, grid in enumerate(mesh)]
                box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
                ax.text(*centre, truncate_label(label), ha="center", va="center", bbox=box, parse_math=False)
            members = self.points[target.codes == index]
            coordinates = [self._to_raw_units(values, axis) for axis, values in enumerate(members.T)]
            handles.append(ax.scatter(*coordinates, **options))
        style.add_legend(ax, handles, list(map(truncate_label, target.classes)))

    def draw_boundary(self, ax: Any = None) -> Any:
        if not self.is_available:
            raise InputError("A boundary needs a classifier of one or two columns. See `panel_size`.")
        ax = style.prepare_axes(ax)
        (self._draw_cutoffs if len(self.columns) == 1 else self._draw_regions)(ax)
        for axis in filter(self._is_logged, range(len(self.columns))):
            (ax.set_xscale, ax.set_yscale)[axis]("log")
            set_log_ticks((ax.xaxis, ax.yaxis)[axis], self._build_grid(axis))
        style.set_axis_labels(ax, *(self.result.data.names[column] for column in self.columns))
        return ax


def plot_scores(assessment: Assessment, ax: Any = None) -> Any:
    """Plot each row's score by its true class.

    Parameters
    ----------
    assessment : Assessment
        Of two classes. Of repeated cross-validation, the first repeat is plotted.
    ax : Axes, optional
    """
    if assessment.scores is None or not assessment.target.class_labels:
        raise InputError("Only a model of two classes has one score for each row.")
    ax = style.prepare_axes(ax)
    sample = assessment.samples_by_repeat[0]
    _draw_strip_plot(ax, sample.target.get_scores(sample.predictions), sample.target)
    ax.axvline(0, color=BLACK, linewidth=1)
    style.set_axis_labels(ax, f"Score (above 0 predicts {truncate_label(sample.target.positive_label)})")
    return ax


def plot_roc(assessment: Assessment, ax: Any = None, *, baseline: Assessment | None = None) -> Any:
    """Plot the ROC curve, and the model's cut-off with its 95% CIs.

    Parameters
    ----------
    assessment : Assessment
        Of two classes. The repeats of a cross-validation are pooled.
    ax : Axes, optional
    baseline : Assessment, optional
        That of the fixed features alone, for a second curve.
    """
    if assessment.auc is None:
        raise InputError("A ROC curve needs scores for rows of two classes.")
    ax = style.prepare_axes(ax)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    for prefix, curve_assessment, colour in (
        ("", assessment, BLUE),
        ("Fixed features alone:\n", baseline, GREY),
    ):
        if curve_assessment and curve_assessment.auc and (roc := curve_assessment.roc) is not None:
            label = f"{prefix}AUC {format_estimate(METRICS['roc_auc'], curve_assessment.auc)}"
            ax.plot(1 - roc["specificity"], roc["sensitivity"], color=colour, label=label, clip_on=False)
    if (sensitivity := assessment.sensitivity) and (specificity := assessment.specificity):
        ax.vlines(1 - specificity.value, *sensitivity.interval, color=ORANGE, linewidth=1, clip_on=False)
        ax.hlines(sensitivity.value, 1 - specificity.high, 1 - specificity.low, color=ORANGE, linewidth=1)
        label = "The model's cut-off"
        ax.plot(1 - specificity.value, sensitivity.value, "o", color=ORANGE, clip_on=False, label=label)
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    style.set_axis_labels(ax, "1 - specificity", f"Sensitivity for {assessment.target.positive_label}")
    style.set_percent_ticks(ax.xaxis, ax.yaxis)
    ax.legend(frameon=False, fontsize="small", loc="lower right")
    return ax


def plot_confusion(assessment: Assessment, ax: Any = None) -> Any:
    """Plot the confusion matrix, shaded by each cell's fraction of its true class.

    Parameters
    ----------
    assessment : Assessment
        Of a classifier. Of repeated cross-validation, the counts are means over the repeats.
    ax : Axes, optional
    """
    ax = style.prepare_axes(ax)
    counts = assessment.confusion.to_numpy()
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    colour_bar = {"label": "Fraction of the true class", "format": style.format_percent_tick, "shrink": 0.8}
    style.draw_heat_map(ax, fractions, "Blues", colour_bar, vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts if len(counts) <= MAX_ANNOTATED_CLASSES else []):
        colour = "white" if fractions[row, column] > 0.55 else BLACK if count else "#bbbbbb"
        text = f"{count:,.1f}".removesuffix(".0")
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    labels = list(map(truncate_label, assessment.confusion.index))
    style.set_row_labels(ax, labels, margin=0.5)
    rotation = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len("".join(labels)) > 24 else {}
    ax.set_xticks(range(len(labels)), labels, parse_math=False, fontsize="small", **rotation)
    ax.set(xlabel="Predicted class", ylabel="True class")
    ax.spines[:].set_visible(False)
    return ax


def plot_predictions(assessment: Assessment, ax: Any = None, *, target: str = "value") -> Any:
    """Plot a regression's observed values against its predictions.

    Parameters
    ----------
    assessment : Assessment
        Of repeated cross-validation, the first repeat is plotted.
    ax : Axes, optional
    target : str
        The target's name, for the labels.
    """
    ax = style.prepare_axes(ax)
    sample = assessment.samples_by_repeat[0]
    points = np.array([sample.predictions.values, sample.target.values])
    ax.scatter(*points, **style.get_scatter_style(0, len(sample.target)))
    limits = [points.min(), points.max()]
    ax.plot(limits, limits, color=BLACK, linewidth=1)
    ax.set_aspect("equal")
    style.set_axis_labels(ax, f"Predicted {truncate_label(target)}", f"Observed {truncate_label(target)}")
    return ax


def plot_residuals(assessment: Assessment, ax: Any = None, *, target: str = "value") -> Any:
    """Plot a regression's residuals against its predictions.

    Parameters
    ----------
    assessment, ax, target
        As for `plot_predictions`.
    """
    ax = style.prepare_axes(ax)
    sample = assessment.samples_by_repeat[0]
    predicted = sample.predictions.values
    ax.scatter(predicted, sample.target.values - predicted, **style.get_scatter_style(0, len(predicted)))
    ax.axhline(0, color=BLACK, linewidth=1)
    style.set_axis_labels(ax, f"Predicted {truncate_label(target)}", "Observed minus predicted")
    return ax


def draw_panel_sizes(panels: list[PanelSummary], metric: Metric, ax: Any) -> None:
    ax = style.prepare_axes(ax)
    sizes = np.array([panel.size for panel in panels])
    estimates = np.transpose([astuple(panel.score) for panel in panels if panel.score])
    scores, lows, highs = metric.to_display(estimates)
    ax.vlines(sizes, lows, highs, color=BLUE, linewidth=1)
    ax.plot(sizes, scores, "o-", color=BLUE, markersize=4)
    if any(is_selected := [panel.is_selected for panel in panels]):
        ax.plot(sizes[is_selected], scores[is_selected], "o", color=ORANGE, markersize=8, label="Selected")
        style.add_legend(ax)
    ax.set(xlabel="Features in the panel", xticks=sizes)
    style.set_metric_axis(ax.yaxis, metric, f"Nested {metric.label}")


def draw_forest_plot(ax: Any, names: Any, estimates: np.ndarray, **options: Any) -> None:
    """Draw a row for each of `names`. `estimates` has the columns value, low and high."""
    values, lows, highs = estimates.astype(float).T
    ax.hlines(range(len(values)), lows, highs, color=BLUE)
    ax.plot(values, range(len(values)), "o", color=BLUE, markersize=5, **options)
    style.set_row_labels(ax, names)


def draw_baselines(table: pd.DataFrame, metric: Metric, ax: Any) -> None:
    """Draw each method's score and, if they are known, the paired differences beside them."""
    is_paired = bool(table["difference"].notna().any())
    axes = style.split_axes(ax, 1, 1 + is_paired)
    ax = axes[0]
    scores = metric.to_display(metric.perfect - table[["error", "low", "high", "test_error"]].to_numpy())
    draw_forest_plot(ax, table["name"], scores[:, :3], label="Nested CV")
    if table["test_error"].notna().any():
        ax.plot(scores[:, 3], range(len(table)), "D", color=ORANGE, markersize=4, label="Test file")
    style.set_metric_axis(ax.xaxis, metric, metric.title)
    style.add_legend(ax, loc="lower right", ncols=2)
    if is_paired:
        factor = (1 if metric.is_displayed_as_error else -1) * (100 if metric.is_percentage else 1)
        draw_forest_plot(axes[1], [""] * len(table), factor * table[DIFFERENCE_COLUMNS].to_numpy())
        axes[1].axvline(0, color=BLACK, linewidth=1)
        axes[1].set_xlabel("Model minus baseline" + ", in points" * metric.is_percentage)
