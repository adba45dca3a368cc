"""The report's figures. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from svmselect.estimators.base import BaseSelector
from svmselect.report.clinical_section import plot_calibration, plot_decision_curve, plot_risk_groups
from svmselect.report.landscape_figures import (
    plot_components,
    plot_costs,
    plot_features,
    plot_histogram,
    plot_sizes,
    plot_weights,
)
from svmselect.report.model_figures import (
    BoundaryPlot,
    plot_confusion,
    plot_predictions,
    plot_residuals,
    plot_roc,
    plot_scores,
)
from svmselect.report.tuning_section import plot_counts, plot_gammas, plot_grid, plot_ranking

__all__ = [
    "plot_boundary",
    "plot_calibration",
    "plot_components",
    "plot_confusion",
    "plot_costs",
    "plot_counts",
    "plot_decision_curve",
    "plot_features",
    "plot_gammas",
    "plot_grid",
    "plot_histogram",
    "plot_predictions",
    "plot_ranking",
    "plot_residuals",
    "plot_risk_groups",
    "plot_roc",
    "plot_scores",
    "plot_sizes",
    "plot_weights",
]


def plot_boundary(selector: BaseSelector, ax: Any = None) -> Any:
    """Plot a classifier's training rows and its decision boundary.

    Parameters
    ----------
    selector : fitted selector
        Its model must read one or two columns, as with `panel_size=2`.
    ax : Axes, optional
    """
    check_is_fitted(selector, "model_")
    return BoundaryPlot(selector._result).draw_boundary(ax)
