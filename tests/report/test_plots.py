import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge
from tables import make_informative_data

from svmselect import ExhaustiveSelector, FScoreSVC, InputError, PanelSelector, analysis, plots


def create_axes():
    return Figure().subplots()


def count_points(ax):
    return sum(len(collection.get_offsets()) for collection in ax.collections)


def test_histogram_counts_every_subset():
    landscape = ExhaustiveSelector().fit(*make_informative_data()).landscape_
    ax = create_axes()
    assert plots.plot_histogram(landscape, ax, chance=analysis.permutation_test(landscape, 5)) is ax
    assert sum(bar.get_height() for bar in ax.containers[0]) == 31


def test_repeats_do_not_multiply_the_plotted_rows():
    X, y = make_informative_data(30, 3, shift=1.0)
    assessment = analysis.nested_validation(ExhaustiveSelector().fit(X, y), repeats=3).assessment
    assert count_points(plots.plot_scores(assessment, create_axes())) == 30
    counts = [float(text.get_text()) for text in plots.plot_confusion(assessment, create_axes()).texts]
    assert sum(counts) == pytest.approx(30, abs=0.2)
    regression = ExhaustiveSelector(Ridge()).fit(X, X[:, 0] + y)
    assessment = analysis.nested_validation(regression, repeats=3).assessment
    for plot in (plots.plot_predictions, plots.plot_residuals):
        assert count_points(plot(assessment, create_axes())) == 30
    for plot in (plots.plot_calibration, plots.plot_decision_curve, plots.plot_risk_groups, plots.plot_roc):
        with pytest.raises(InputError, match="need"):
            plot(assessment, create_axes())


@pytest.mark.parametrize(
    ("selector", "column_count"),
    [(ExhaustiveSelector(panel_size=2), 4), (PanelSelector(panel_size=2), 60), (FScoreSVC(n_features=2), 60)],
)
def test_any_selector_of_two_columns_has_a_boundary(selector, column_count):
    X, y = make_informative_data(30, column_count, informative_columns=(1, 3), shift=2.0)
    ax = plots.plot_boundary(selector.fit(X, y), create_axes())
    np.testing.assert_allclose(ax.collections[-1].get_offsets(), selector.transform(X)[y == 1])


def test_boundary_of_one_column_is_its_cutoff():
    X, y = make_informative_data(30, 3)
    selector = ExhaustiveSelector(panel_size=1).fit(X, y)
    cutoff = plots.plot_boundary(selector, create_axes()).lines[0].get_xdata()[0]
    assert selector.predict(np.array([[cutoff - 0.01, 0, 0], [cutoff + 0.01, 0, 0]])).tolist() == [0, 1]
    with pytest.raises(InputError, match="one or two columns"):
        plots.plot_boundary(ExhaustiveSelector(panel_size=3).fit(X, y), create_axes())
