import numpy as np
import pytest
import tables
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from svmselect import ExhaustiveSelector

SCALERS = [
    "passthrough",
    StandardScaler(),
    StandardScaler(with_mean=False),
    StandardScaler(with_std=False),
    MinMaxScaler((1, 3)),
]


@pytest.mark.parametrize("gamma", ["scale", "auto"])
@pytest.mark.parametrize("scaler", SCALERS)
@pytest.mark.parametrize("class_count", [2, 3])
def test_gamma_agrees_with_scikit_learn(scaler, gamma, class_count):
    X, y = tables.make_informative_data(45, 3, (0, 1), 1.5, 0, class_count)
    X = np.c_[X * [1, 2, 0.5] + [3, 0, -1], np.arange(45) == 4]
    estimator = make_pipeline(scaler, SVC(gamma=gamma, tol=1e-8))
    selector = ExhaustiveSelector(estimator, cv=KFold(3), scoring="accuracy", predictor="best").fit(X, y)
    assert selector.landscape_.problem.learner.is_compiled
    for subset in ([0], [1, 2], [0, 1, 2, 3]):
        expected = np.mean(cross_val_predict(estimator, X[:, subset], y, cv=KFold(3)) == y)
        assert selector.landscape_.score(subset) == expected
    selected = selector.transform(X)
    expected = estimator.fit(selected, y).decision_function(selected)
    np.testing.assert_allclose(selector.decision_function(X), expected, atol=1e-4)
