import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.linear_model import LinearRegression

from svmselect import ExhaustiveSelector
from svmselect.selection.panel import least_squares
from svmselect.selection.panel.posterior import SubsetPosterior


def compute_marginal_likelihood(X, y, penalty):
    """Integrate the coefficients, the intercept and the noise variance out, in the space of the rows."""
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = (y - y.mean()) / np.linalg.norm(y - y.mean())
    covariance = np.eye(len(y)) + X @ X.T / penalty
    return -(np.linalg.slogdet(covariance)[1] + (len(y) - 1) * np.log(y @ np.linalg.solve(covariance, y))) / 2


@pytest.mark.parametrize("seed", range(3))
def test_ridge_evidence_matches_the_row_space_formula(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(25, 4)) * [1, 10, 100, 1000]
    y = X[:, 0] + rng.normal(size=25)
    landscape = ExhaustiveSelector(LinearRegression(), scoring="r2", n_jobs=1).fit(X, y).landscape_
    posterior = SubsetPosterior(landscape)
    evidence = posterior.design.compute_ridge_evidence(posterior.column_subsets)[0][:, 0]
    log_priors = -least_squares.PENALTY_PRIOR_DECAY * np.arange(len(least_squares.PENALTIES))
    for items, actual in zip(posterior.feature_subsets.to_lists(), evidence, strict=True):
        part = X[:, landscape.space.get_columns(items)]
        likelihoods = [compute_marginal_likelihood(part, y, penalty) for penalty in least_squares.PENALTIES]
        assert actual == pytest.approx(logsumexp(likelihoods + log_priors), abs=1e-6)
