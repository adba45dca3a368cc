import numpy as np
import pytest
import tables
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import LeaveOneOut, StratifiedKFold

from svmselect import AutoSVC, f_score
from svmselect.selection.wide import ensemble
from svmselect.selection.wide.training import fit_scaling
from svmselect.storage.codec import decode_value, encode_value


def compute_reference_values(member, Z, y, train, test):
    """Compute the decision values of `member` on the `test` rows, directly from its definition."""
    scores = f_score(Z[train], y[train])
    top_columns = np.argsort(-scores)[: member.n_features]
    Z = Z[:, top_columns] * scores[top_columns] ** (member.power / 2)
    distances = cdist(Z, Z[train], "sqeuclidean")
    relative = distances / distances[train].mean()
    kernel = Z @ Z[train].T if member.kernel == "linear" else np.exp(-member.gamma * relative)
    kernel /= np.diagonal(kernel[train]).mean() - kernel[train].mean()
    costs = len(train) / 2 / np.bincount(y[train])[y[train]]
    ones = np.ones((len(train), 1))
    system = np.block([[kernel[train] + np.diag(1 / (member.C * costs)), ones], [ones.T, 0]])
    solution = np.linalg.solve(system, np.r_[2 * y[train] - 1, 0])
    return kernel[test] @ solution[:-1] + solution[-1]


@pytest.mark.parametrize("non_negative", [False, True])
def test_errors_and_decision_values_match_reference_implementation(monkeypatch, non_negative):
    monkeypatch.setattr(ensemble, "CORE_WEIGHTINGS", [("F-score", 0.0), ("F-score", 2.0)])
    monkeypatch.setattr(ensemble, "INTERACTION_RANKINGS", ())
    X, y = tables.make_informative_data(70, 25, informative_columns=(0, 1, 2), shift=1)
    y[:8] = 0
    X = np.exp(X) if non_negative else X
    train_rows = np.arange(50)
    folds = list(StratifiedKFold(4).split(train_rows, y[train_rows]))
    model = AutoSVC(cv=folds).fit(X[train_rows], y[train_rows])
    order = np.concatenate([test for _, test in folds])
    expected = np.zeros(20)
    for member in model.cv_results_.itertuples():
        Z = fit_scaling(member.scaling, X[train_rows], np.arange(25))(X)
        held_out = np.concatenate([compute_reference_values(member, Z, y, *fold) for fold in folds])
        assert member.error == pytest.approx(1 - balanced_accuracy_score(y[order], held_out > 0))
        deviation = np.sqrt(np.cov(held_out, aweights=1 / np.bincount(y[train_rows])[y[order]], ddof=0))
        expected += (
            member.share / deviation * compute_reference_values(member, Z, y, train_rows, np.arange(50, 70))
        )
    assert len(model.members_) == (model.cv_results_["share"] > 0).sum() > 5
    assert np.ptp(model.decision_function(X[50:]) - expected) < 1e-8  # They differ by the threshold.


def test_selects_only_the_informative_feature():
    model = AutoSVC().fit(*tables.make_informative_data(60, 2000, informative_columns=(7,)))
    assert model.get_support(indices=True).tolist() == [7]


def test_median_error_on_noise_is_high():
    assert (
        AutoSVC()
        .fit(*tables.make_informative_data(60, 1000, informative_columns=()))
        .cv_results_["error"]
        .median()
        > 0.35
    )


def test_duplicate_rows_do_not_leak_across_folds():
    X, y = tables.make_informative_data(40, 200, informative_columns=())
    assert AutoSVC().fit(np.tile(X, (3, 1)), np.tile(y, 3)).cv_results_["error"].median() > 0.3


@pytest.mark.parametrize("balanced", [True, False])
def test_predicts_a_minority_class(balanced):
    X = np.random.default_rng(0).normal(size=(600, 200))
    y = np.arange(600) % 20 == 0
    X[y, :20] += 1.5
    model = AutoSVC(balanced=balanced).fit(X[:120], y[:120])
    assert balanced_accuracy_score(y[120:], model.predict(X[120:])) > 0.9


def test_unweighted_class_sizes_do_not_leak_the_held_out_label():
    y = np.arange(10) % 2
    X = np.ones((10, 2))
    decisions = set()
    for train, test in LeaveOneOut().split(X):
        model = AutoSVC(balanced=False, n_jobs=1).fit(X[train], y[train])
        assert not model.model_.inner.predict(X[test]).decisions.any()
        decisions.update(model.decision_function(X[test]))
    assert len(decisions) == 1


def test_screening_and_subsampling_retain_a_minority_class(monkeypatch):
    for name, row_count in {"MAX_UNSCREENED_ROWS": 60, "SCREENING_ROWS": 50, "MAX_TUNING_ROWS": 100}.items():
        monkeypatch.setattr(ensemble, name, row_count)
    monkeypatch.setattr(ensemble, "get_max_members", lambda _: 4)
    X, y = tables.make_informative_data(400, 30, informative_columns=(3, 4))
    is_minority = np.arange(400) % 100 == 0  # A uniform subsample could miss this class.
    y[is_minority] = 2
    X[is_minority, 10:20] += 5
    model = AutoSVC().fit(X[:200], y[:200])
    assert len(model.members_) <= 4
    assert balanced_accuracy_score(y[200:], model.predict(X[200:])) > 0.9


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_encoded_model_is_compact_and_round_trips(to_matrix):
    X, y = tables.make_informative_data(120, 300, informative_columns=range(100), shift=0.3, class_count=3)
    X = to_matrix(np.where(X > 0.5, X, 0))
    model = AutoSVC().fit(X, y)
    arrays = encode_value(model.model_)
    assert len(model.members_) > 20
    assert sum(array.nbytes for array in arrays.values()) < 2 * 8 * 120 * 300
    assert sparse.issparse(model.model_.inner.rows) == sparse.issparse(X)
    assert np.array_equal(decode_value(arrays).predict(X).decisions, model.decision_function(X))
