"""Select the few columns of a wide table whose subsets are searched for a panel."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

import numpy as np
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import lars_path

from svmselect.dataset import Dataset
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import build_space
from svmselect.learners.ridge import RidgeLearner
from svmselect.metrics import METRICS
from svmselect.preprocessing import compute_column_moments, take_filled_columns
from svmselect.search.screening import LeastSquaresScreen, ScreeningDesign
from svmselect.selection.wide.rankings import compute_f_scores

MAX_CORRELATION = 0.8  # A column that is more correlated with an earlier one is taken only as a last resort.
# These limit the time: the search has 2 ** size subsets, and pair screening is quadratic in the columns.
MIN_SHORTLIST_SIZE = 10
EXTRA_FEATURE_COUNT = 4
MAX_SCREENED_COLUMNS = 5000
MAX_SCREENED_CELLS = 1 << 24


def compute_shortlist_size(panel_size: int) -> int:
    """Return the default number of features from which a panel of `panel_size` is selected."""
    return max(MIN_SHORTLIST_SIZE, panel_size + EXTRA_FEATURE_COUNT)


def rank_columns(data: Dataset) -> tuple[np.ndarray, str]:
    """Return each column's univariate association with the target, and the statistic's name."""
    if data.target.class_labels:
        return compute_f_scores(data.X, data.target.codes), "F-score"
    response = data.target.compute_working_response()[:, 0]
    scales = len(data) * compute_column_moments(data.X).deviations * response.std()
    return abs((response - response.mean()) @ data.X) / np.where(
        scales > 0, scales, np.inf
    ), "Absolute correlation"


def _interleave_rankings(rankings: Iterable[Iterable[int]]) -> list[int]:
    """Return the first item of each ranking, then the second of each, and so on, without duplicates."""
    return list(dict.fromkeys(item for item in chain(*zip_longest(*rankings)) if item is not None))


def _build_screen(data: Dataset, candidates: np.ndarray, fixed_columns: np.ndarray) -> LeastSquaresScreen:
    """Regress `fixed_columns` out of the columns `candidates` and the working response."""
    columns = np.r_[candidates, fixed_columns]
    names = tuple(map(str, columns))
    part = Dataset(
        take_filled_columns(data.X, columns, np.zeros(len(columns))).astype(float), data.target, names
    )
    space = build_space(
        names, max_features=len(fixed_columns) + 1, fixed=range(len(candidates), len(columns))
    )
    design = ScreeningDesign(SearchProblem(part, space, RidgeLearner(), METRICS["r2"]))
    return LeastSquaresScreen(design, data.target.compute_working_response())


def select_shortlist(data: Dataset, shortlist_size: int, fixed_columns: Sequence[int] = ()) -> np.ndarray:
    """Return `fixed_columns`, then the `shortlist_size` columns that add most to them, best first.

    The best pair is first, as its columns may be weak alone. Then the order of entry into the lasso, which
    favours complementary columns, alternates with the order of correlation with the working response.
    """
    fixed = np.unique(np.array(fixed_columns, int))
    ranked = np.argsort(-rank_columns(data)[0], kind="stable")
    candidate_count = max(shortlist_size, min(MAX_SCREENED_COLUMNS, MAX_SCREENED_CELLS // len(data)))
    candidates = ranked[~np.isin(ranked, fixed)][:candidate_count]
    if len(candidates) <= shortlist_size:
        return np.r_[fixed, candidates]
    screen = _build_screen(data, candidates, fixed)
    by_correlation = _interleave_rankings(np.argsort(-abs(screen.correlations.T), kind="stable").tolist())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # LARS warns of collinearity.
        paths = [
            lars_path(screen.columns, target, max_iter=shortlist_size, return_path=False)[1]
            for target in screen.targets.T
        ]
    pair = (
        screen.find_best_children(np.array([by_correlation[:1]]), 1).ravel().tolist()
        if shortlist_size > 1
        else []
    )
    ranking = _interleave_rankings([_interleave_rankings(paths), by_correlation])
    items = pair
    for item in ranking:
        if (
            len(items) < shortlist_size
            and (abs(screen.columns[:, item] @ screen.columns[:, items]) < MAX_CORRELATION).all()
        ):
            items.append(item)
    return np.r_[fixed, candidates[list(dict.fromkeys(items + ranking))[:shortlist_size]]]
