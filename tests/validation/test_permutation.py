import numpy as np
import pytest
from dataset_builders import build_dataset, make_class_dataset, make_random_walks, make_replicates
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

from svmselect import ExhaustiveSelector, analysis
from svmselect.cross_validation import Splitter
from svmselect.dependence import detect_dependence
from svmselect.learners.cox import CoxLearner
from svmselect.learners.ridge import RidgeLearner
from svmselect.learners.svm.learner import SvmLearner
from svmselect.parallel import Runner
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide_selectors import ShortlistSelector
from svmselect.validation.permutation import apply_holm_correction, run_permutations


def run_test(data, selector=None, permutation_count=19, sample_size=256):
    learner = {"classification": SvmLearner, "regression": RidgeLearner, "survival": CoxLearner}[
        data.target.task
    ]
    problem = (selector or SearchSelector(learner=learner())).build_test_problem(detect_dependence(data)[0])
    return run_permutations(problem, permutation_count, sample_size, Runner())


def make_design_dataset(design, effect, seed):
    """Return a table in which `effect` is the strength of the first feature's signal."""
    generator = np.random.default_rng([1, seed])
    if design == "independent rows":
        return make_class_dataset(40, 3, effect, seed)
    if design == "replicates":
        X, samples = make_replicates(20, 4, 0.02, seed)
        X[:, 0] += effect * (samples % 2)
        return build_dataset(X, samples % 2)
    if design == "survival":
        X = generator.normal(size=(40, 3))
        fields = [generator.random(40) < 0.7, generator.exponential(np.exp(-effect * X[:, 0]))]
        return build_dataset(X, np.rec.fromarrays(fields, names="event,time"))
    walks = make_random_walks(100, 4, seed)
    response = walks[:, 0] + 3 * effect * walks[:, 1]
    return build_dataset(walks[:, 1:], response > np.median(response) if "classes" in design else response)


DESIGNS = ["independent rows", "replicates", "survival", "random walks", "random walks with classes"]


@pytest.mark.parametrize("design", DESIGNS)
def test_noise_is_rarely_significant(design):
    p_values = np.array([run_test(make_design_dataset(design, 0, seed)).p_value for seed in range(40)])
    assert (p_values <= 0.05).sum() <= 5  # The 98.6% quantile of an exact test's count.
    assert 0.4 < p_values.mean() < 0.65


@pytest.mark.parametrize("design", DESIGNS)
def test_strong_signal_is_significant(design):
    assert sum(run_test(make_design_dataset(design, 3, seed)).p_value <= 0.05 for seed in range(10)) >= 8


def test_signal_is_found_although_permutations_reach_zero_error():
    data = make_class_dataset(10, 14)
    data.X[:, :3] += 4 * data.target.values[:, None]
    test = run_test(data, permutation_count=59, sample_size=4096)
    assert test.n_sampled < 2**14 - 1
    assert (test.null_best == 1).mean() > 0.2
    assert test.p_value <= 0.05


@pytest.mark.parametrize("signal", ["marker", "correlated pair", "xor"])
def test_one_marker_or_pair_among_hundreds_is_found(signal):
    data = make_class_dataset(80, 300, shift=4 * (signal == "marker"))
    y = data.target.values
    if signal == "correlated pair":
        data.X[:, 200] += 5 * data.X[:, 7] + 4 * y
    if signal == "xor":
        data.X[:, 200] = abs(data.X[:, 200]) * np.sign(data.X[:, 7]) * (2 * y - 1)
    selector = SearchSelector(
        learner=SvmLearner(kernel="rbf" if signal == "xor" else "linear"), max_features=2
    )
    test = run_test(data, selector, permutation_count=39)
    assert test.p_value == test.min_p_value == 0.025


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("informative_count", "shift"), [(1, 4.0), (300, 0.5)])
def test_wide_table_shows_one_marker_or_a_diffuse_signal(to_matrix, informative_count, shift):
    data = make_class_dataset(40, 5000)
    data.X[:, -informative_count:] += shift * data.target.values[:, None]
    assert run_test(build_dataset(to_matrix(data.X), data.target.values), ShortlistSelector()).p_value == 0.05


def test_noise_in_a_wide_table_is_rarely_significant():
    p_values = [
        run_test(make_class_dataset(32, 2100, seed=seed), ShortlistSelector(), sample_size=16).p_value
        for seed in range(20)
    ]
    assert np.sum(np.array(p_values) <= 0.05) <= 3


def test_with_a_fixed_feature_only_what_the_others_add_is_significant():
    def is_significant(seed, shift):
        data = make_class_dataset(60, 4, shift=1.5, seed=seed)
        data.X[:, 1] += 2 * data.X[:, 0]  # It depends on the target only through the fixed feature.
        data.X[:, 2] += shift * data.target.values
        return run_test(data, SearchSelector(fixed_columns=(0,))).p_value <= 0.05

    assert sum(is_significant(seed, 0) for seed in range(30)) <= 4
    assert sum(is_significant(seed, 2.5) for seed in range(10)) >= 9


def test_listed_folds_give_the_same_test_as_their_splitter():
    data = make_class_dataset(20, 4)
    splits = list(StratifiedKFold(5).split(data.X, data.target.values))
    first, second = (
        run_test(data, SearchSelector(splitter=Splitter(cv))) for cv in (StratifiedKFold(5), splits)
    )
    np.testing.assert_array_equal(first.null, second.null)


@pytest.mark.parametrize(("cv", "expected_p_value"), [(KFold(3), 1 / 200), (TimeSeriesSplit(3), 1 / 12)])
def test_series_of_n_rows_has_no_p_value_below_one_in_n(cv, expected_p_value):
    X = np.random.default_rng(0).normal(size=(12, 2))
    test = analysis.permutation_test(ExhaustiveSelector(Ridge(1e-3), scoring="r2", cv=cv).fit(X, 3 * X[:, 1]))
    assert test.p_value == test.min_p_value == expected_p_value


def test_holm_correction_matches_a_worked_example():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
