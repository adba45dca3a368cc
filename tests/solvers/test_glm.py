import numpy as np
import pytest
from glm_oracle import (
    build_subsets,
    compute_log_partial_likelihood,
    draw_column_lists,
    fit_cox,
    make_survival_data,
)
from guards import guard_buffers
from scipy.optimize import approx_fprime
from scipy.special import log_softmax, softmax
from sklearn.model_selection import KFold, StratifiedKFold

from svmselect.preprocessing import ScalingRule
from svmselect.solvers.glm import problems
from svmselect.solvers.glm.cox import build_cox_loss, encode_times
from svmselect.solvers.glm.logistic import build_logistic_loss
from svmselect.solvers.glm.problems import FIT, LIKELIHOOD, NewtonSolver

ALPHA = 0.7
COLUMN_LISTS = [[3, 0, 2], [1], [4, 1]]  # Column 4 is constant.


def make_scaled_data():
    X, y = make_survival_data(column_count=5)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    X[:, 4] = 5
    Z[:, 4] = 0
    return X, Z, y


def test_cox_fits_match_oracle():
    X, Z, y = make_scaled_data()
    solver = NewtonSolver(
        build_cox_loss(encode_times(y["days"], y["status"]), FIT), X, ALPHA, ScalingRule().fit
    )
    fits = solver.fit_subsets(build_subsets(COLUMN_LISTS), with_hessians=True)
    for index, columns in enumerate(COLUMN_LISTS):
        coefficients, hessian = fit_cox(Z[:, columns], y, ALPHA)
        likelihood = compute_log_partial_likelihood(Z[:, columns] @ coefficients, y)
        size = len(columns)
        np.testing.assert_allclose(fits.coefficients[index, 0, :size], coefficients, atol=1e-9)
        np.testing.assert_allclose(fits.hessians[index, :size, :size], hessian, atol=1e-7)
        assert np.linalg.det(fits.hessians[index]) == pytest.approx(np.linalg.det(hessian))
        assert fits.objectives[index] == pytest.approx(ALPHA / 2 * coefficients @ coefficients - likelihood)


@pytest.mark.parametrize("class_count", [2, 3])
def test_logistic_fits_are_stationary_and_have_the_hessian_of_the_objective(class_count):
    X, Z, y = make_scaled_data()
    labels = y["days"].argsort().argsort() * class_count // 60
    class_weights = np.arange(1.0, class_count + 1)
    solver = NewtonSolver(build_logistic_loss(labels, class_weights), X, ALPHA, ScalingRule().fit)
    fits = solver.fit_subsets(build_subsets(COLUMN_LISTS), with_hessians=True)

    def evaluate_objective(parameters, columns):
        design = np.column_stack([np.ones(60), Z[:, columns]])
        weights = np.pad(parameters.reshape(class_count - 1, -1), ((1, 0), (0, 0)))
        logits = design @ weights.T
        penalised = (weights - weights.mean(axis=0) * (class_count > 2)) * (np.arange(len(columns) + 1) > 0)
        loss = -class_weights[labels] @ log_softmax(logits, axis=1)[np.arange(60), labels]
        residuals = (softmax(logits, axis=1) - np.eye(class_count)[labels]).T * class_weights[labels]
        return loss + ALPHA / 2 * (penalised**2).sum(), (residuals @ design + ALPHA * penalised)[1:].ravel()

    for index, columns in enumerate(COLUMN_LISTS):
        is_used = np.tile(np.arange(4) <= len(columns), class_count - 1)
        parameters = fits.coefficients[index].ravel()[is_used]
        objective, gradient = evaluate_objective(parameters, columns)
        hessian = approx_fprime(
            parameters, lambda point, columns: evaluate_objective(point, columns)[1], 1e-7, columns
        )
        assert fits.objectives[index] == pytest.approx(objective, abs=1e-9)
        np.testing.assert_allclose(gradient, 0, atol=1e-8)
        np.testing.assert_allclose(fits.hessians[index][np.ix_(is_used, is_used)], hessian, atol=1e-4)


@pytest.mark.parametrize("row_count", [11, 32, 67])
def test_precisions_agree_and_kernels_stay_within_their_buffers(row_count):
    X, y = make_survival_data(row_count, 7)
    losses = [build_logistic_loss(np.arange(row_count) % count, np.ones(count)) for count in (2, 5)]
    losses.append(build_cox_loss(encode_times(y["days"], y["status"]), LIKELIHOOD))
    subsets = build_subsets(draw_column_lists(7, 40))
    for loss in losses:
        solver = NewtonSolver(loss, X, 1.0, ScalingRule().fit, [*KFold(3).split(X)])
        with guard_buffers(problems):
            totals = [solver.compute_totals(subsets, LIKELIHOOD, dtype) for dtype in (np.float32, np.float64)]
        np.testing.assert_allclose(*totals, 2e-5)


@pytest.mark.parametrize("alpha", [0.0, 1e-6, 1e-3])
@pytest.mark.parametrize("class_count", [2, 3])
def test_precisions_agree_where_some_folds_are_separable(class_count, alpha):
    rng = np.random.default_rng(0)
    subsets = build_subsets(draw_column_lists(6, 32))
    for row_count in [12, 20] * 8:
        X = np.round(rng.normal(size=(row_count, 6)), rng.integers(3))
        labels = (X[:, 0] + rng.normal(size=row_count)).argsort().argsort() * class_count // row_count
        loss = build_logistic_loss(labels, np.ones(class_count))
        solver = NewtonSolver(loss, X, alpha, ScalingRule().fit, [*StratifiedKFold(4).split(X, labels)])
        totals = [solver.compute_totals(subsets, LIKELIHOOD, dtype) for dtype in (np.float32, np.float64)]
        np.testing.assert_allclose(*totals, 1e-4, 1e-4)
