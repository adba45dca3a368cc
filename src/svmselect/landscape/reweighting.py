"""Multiple-histogram reweighting (Ferrenberg and Swendsen 1989), and the tuning of the temperatures.

A replica at inverse temperature beta visits a subset with probability proportional to exp(beta * score).
A level is a distinct score, or the mean score of a bin.
"""

import numpy as np
from scipy import sparse
from scipy.special import softmax

TEMPERATURE_COUNT = 8
MAX_BETA_STEP = 1.5  # Between adjacent temperatures, in units of 1 / the standard deviation of the score.
SUBSTEP_COUNT = 20  # Per `MAX_BETA_STEP`.
TARGET_OCCUPANCY = 0.3  # The fraction of an extreme replica's visits that should reach its target score.
DISCRETE_LOWER_TAIL = 1e-4  # The fraction of subsets below the lowest target score.
# Continuous scores have long tails, and temperatures that covered more of them would not overlap.
CONTINUOUS_LOWER_TAIL = 0.1
MIN_CONTINUOUS_UPPER_TAIL = 1e-8
BEAM_COVERED_SUBSETS = 300  # The beam search is expected to find this many of the best subsets.
MAX_BINS = 512
ODDS_EXPONENT = 0.7  # Flattens the estimated odds, so that proposals still reach dissimilar subsets.


def bin_by_visits(levels: np.ndarray, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge ascending `levels` into at most `MAX_BINS` equal-frequency bins.

    Return each level's bin index, and each bin's mean score.
    """
    if len(levels) <= MAX_BINS:
        return np.arange(len(levels)), levels
    quantiles = ((visits.cumsum() - visits / 2) * (MAX_BINS / visits.sum())).astype(int)
    is_first = np.diff(quantiles, prepend=-1) > 0
    bins = np.cumsum(is_first) - 1
    minima = levels[is_first]  # Averaging the offsets from these keeps a single-level bin exact.
    offset_sums = np.bincount(bins, visits * (levels - minima[bins]))
    return bins, minima + offset_sums / np.maximum(np.bincount(bins, visits), 1)


def _compute_logsumexp(log_values: np.ndarray) -> np.ndarray:
    """Reduce the first axis. SciPy's `logsumexp` takes ten times as long on these small arrays."""
    maxima = log_values.max(axis=0)
    return maxima + np.log(np.exp(log_values - maxima).sum(axis=0))


def compute_log_visit_weights(levels: np.ndarray, visits: np.ndarray, betas: np.ndarray) -> np.ndarray:
    """Return, per level, the log of the fraction of all subsets that one visit represents.

    `visits` are summed over the temperatures, which must have equal visit counts.
    """
    bins, scores = bin_by_visits(levels, visits)
    frequencies = np.bincount(bins, visits) / visits.sum()
    is_visited = frequencies > 0
    frequencies = frequencies[is_visited]
    exponents = np.outer(betas, scores[is_visited] - levels[-1])
    log_normalisers = _compute_logsumexp(exponents.T + np.log(frequencies)[:, None])
    for _ in range(200):  # Damped Newton's method on the convex negative log-likelihood.
        log_densities = exponents - log_normalisers[:, None]
        posteriors = np.exp(log_densities - _compute_logsumexp(log_densities))  # (temperatures, bins)
        totals = posteriors @ frequencies
        hessian = np.diag(totals + 1e-9) - posteriors * frequencies @ posteriors.T
        step = np.linalg.solve(hessian, totals - 1 / len(betas))
        step_range = step.max() - step.min()
        log_normalisers += step / max(1, step_range)
        if step_range < 1e-8:
            break
    log_weights = -_compute_logsumexp(np.outer(betas, levels - levels[-1]) - log_normalisers[:, None])
    return log_weights - _compute_logsumexp(log_weights[visits > 0] + np.log(visits[visits > 0]))


def _build_beta_path(scores: np.ndarray, log_fractions: np.ndarray, target_score: float) -> list[float]:
    """Raise beta from 0 in steps of equal overlap, until `target_score` reaches `TARGET_OCCUPANCY`."""
    betas = [0.0]
    while len(betas) < (TEMPERATURE_COUNT - 1) * SUBSTEP_COUNT:
        log_densities = log_fractions + betas[-1] * (scores - target_score)
        probabilities = np.exp(log_densities - _compute_logsumexp(log_densities))
        deviation = np.sqrt(probabilities @ (scores - probabilities @ scores) ** 2)
        occupancy = probabilities[scores >= target_score].sum()
        if deviation <= 1e-9 * abs(target_score) or occupancy > TARGET_OCCUPANCY:
            break
        betas.append(betas[-1] + MAX_BETA_STEP / SUBSTEP_COUNT / deviation)
    return betas


def _choose_betas(
    levels: np.ndarray, log_fractions: np.ndarray, upper_tail: float, lower_tail: float
) -> np.ndarray:
    """Return betas that cover the histogram except for its two tails. Negative betas sample low scores."""
    fractions = np.exp(log_fractions)
    min_score = levels[np.argmax(np.cumsum(fractions) >= lower_tail)]
    max_score = levels[-1 - np.argmax(np.cumsum(fractions[::-1]) >= upper_tail)]
    negative_path = _build_beta_path(-levels, log_fractions, -min_score)
    path = np.r_[-np.array(negative_path[:0:-1]), _build_beta_path(levels, log_fractions, max_score)]
    return np.interp(np.linspace(0, len(path) - 1, TEMPERATURE_COUNT), range(len(path)), path)


def _estimate_item_odds(
    indicators: sparse.csr_array, scores: np.ndarray, log_weights: np.ndarray, betas: np.ndarray
) -> np.ndarray:
    """Estimate each item's odds of inclusion at each beta, relative to beta = 0, for use in proposals."""
    weights = softmax(log_weights + np.outer(np.r_[0, betas], scores - scores.max()), axis=1)
    rates = weights @ indicators
    base_rate = np.clip(rates[0].mean(), 1e-9, 1 - 1e-9)
    # Pseudocounts at the base rate keep the odds of rarely visited items near 1.
    inverse_sample_sizes = (weights[1:] ** 2).sum(axis=1, keepdims=True)
    shrinkage = np.minimum(0.9, 0.03 + 10 * inverse_sample_sizes / min(base_rate, 1 - base_rate))
    rates = (1 - shrinkage) * rates[1:] + shrinkage * base_rate
    return np.ascontiguousarray((rates / (1 - rates) * (1 - base_rate) / base_rate) ** ODDS_EXPONENT)


def tune_temperatures(
    indicators: sparse.csr_array, scores: np.ndarray, betas: np.ndarray, subset_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return new betas and item odds, from `indicators` (visits, items) and `scores` sampled at `betas`."""
    levels, level_indices, visits = np.unique(scores, return_inverse=True, return_counts=True)
    tails = 0.0, DISCRETE_LOWER_TAIL
    if len(levels) > MAX_BINS:
        tails = max(BEAM_COVERED_SUBSETS / subset_count, MIN_CONTINUOUS_UPPER_TAIL), CONTINUOUS_LOWER_TAIL
    bins, levels = bin_by_visits(levels, visits)
    level_indices = bins[level_indices]
    visits = np.bincount(level_indices)
    log_weights = compute_log_visit_weights(levels, visits, betas)
    betas = _choose_betas(levels, log_weights + np.log(visits), *tails)
    return betas, _estimate_item_odds(indicators, levels[level_indices], log_weights[level_indices], betas)
