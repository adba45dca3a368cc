"""Credible intervals for logistic and Cox coefficients that allow for the selection of features.

A coefficient's posterior is a mixture over subsets: a normal distribution (Laplace's approximation) from
each subset that has its column, and a point mass at 0 from each that does not.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, softmax
lazy from scipy.optimize import brentq

from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import FeatureSubsets
from svmselect.landscape.weighting import compute_size_prior, estimate_design_effect
from svmselect.learners.glm import GlmScorer
from svmselect.models.base import LinearTerms
from svmselect.selection.panel.posterior import SubsetPosterior

# Of a log ratio per SD, or between the two values of a binary column. It is weakly informative (Gelman and
# others 2008), so it bounds the interval under separation.
PRIOR_SD = 2.5
ROOT_TOLERANCE = 1e-9


def _build_prior_scorer(problem: SearchProblem) -> tuple[GlmScorer, np.ndarray]:
    """Return a scorer with the prior PRIOR_SD and no class weights, and the factor of each of its columns."""
    scaling = replace(problem.learner.scaling_rule, method="standard", span=1.0).fit(problem.X)
    X = np.asarray(scaling(problem.X))
    low, high = X.min(axis=0), X.max(axis=0)
    is_binary = ((low == X) | (high == X)).all(axis=0) & (high > low)
    units = np.where(is_binary, high - low, 1.0)
    learner = type(problem.learner).from_options("none", None)
    scorer = learner.build_scorer(replace(problem.data, X=X / units), problem.folds, problem.metric)
    assert isinstance(scorer, GlmScorer)
    scorer.alpha = PRIOR_SD**-2
    return scorer, scaling.factor / units


def _compute_quantile(weights: np.ndarray, means: np.ndarray, deviations: np.ndarray, level: float) -> float:
    """Return a quantile of a normal mixture. A component with a deviation of 0 is a point mass."""
    deviations = np.maximum(deviations, ROOT_TOLERANCE**2)
    bound = np.max(abs(means) + 3 * deviations)
    root = brentq(lambda value: weights @ ndtr((value - means) / deviations) - level, -bound, bound)
    return root if abs(root) > ROOT_TOLERANCE else 0.0


def estimate_intervals(posterior: SubsetPosterior, terms: LinearTerms) -> np.ndarray:
    """Return the (2, columns) 95% bounds for `terms`, widened if necessary to contain its coefficients.

    The indicator columns of a category are contrasted with its first.
    """
    problem = posterior.problem
    feature_subsets = posterior.feature_subsets
    log_multiplicities = posterior.log_multiplicities
    if problem.space.n_subsets > 1 and problem.space.min_count > 0:  # All the features may be noise.
        feature_subsets = FeatureSubsets.concatenate_parts([feature_subsets, FeatureSubsets.from_lists([[]])])
        log_multiplicities = np.append(log_multiplicities, 0)
    subsets = problem.space.to_column_subsets(feature_subsets)
    scorer, factors = _build_prior_scorer(problem)
    fits = scorer.fit_subsets(subsets, with_hessians=True)
    assert fits.hessians is not None
    design_effect = estimate_design_effect(problem)
    complexities = np.linalg.slogdet(fits.hessians)[1] / 2 + subsets.sizes * np.log(PRIOR_SD)
    log_priors = compute_size_prior(problem, feature_subsets.counts) + log_multiplicities
    weights = softmax(log_priors - fits.objectives / design_effect - complexities)
    start = int(scorer.loss.has_intercept)
    covariances = design_effect * np.linalg.inv(fits.hessians)[:, start:, start:]
    subset_columns = np.where(subsets.get_mask(), subsets.columns, -1)
    coefficient_by_column = dict(zip(terms.columns, terms.weights[0], strict=True))
    features = problem.data.feature_by_column
    bounds = np.empty((2, len(terms.columns)))
    for index, column in enumerate(terms.columns):
        contrasts = 1.0 * (subset_columns == column)
        coefficient = coefficient_by_column[column]
        if features.count(features[column]) > 1:
            first_column = features.index(features[column])
            contrasts -= (subset_columns == first_column) * factors[first_column] / (factors[column] or 1.0)
            coefficient -= coefficient_by_column[first_column]
        means = np.vecdot(contrasts, fits.coefficients[:, 0, start:])
        deviations = np.sqrt(np.vecdot(contrasts, np.matvec(covariances, contrasts)))
        low, high = (
            factors[column] * _compute_quantile(weights, means, deviations, level) for level in (0.025, 0.975)
        )
        bounds[:, index] = min(low, coefficient), max(high, coefficient)
    return bounds
