import numpy as np
import pytest
import tables
from sklearn.model_selection import KFold

from svmselect import AutoSVC, FisherSVC, ForestSVC, FScoreSVC, InputError, RadiusMarginSVC, TunedSVC
from svmselect.parallel import Runner
from svmselect.selection.wide.strategies import STRATEGIES

ESTIMATOR_BY_METHOD = {
    "auto": AutoSVC,
    "none": TunedSVC,
    "fscore": FScoreSVC,
    "fscore-rf": ForestSVC,
    "rf-rm": RadiusMarginSVC,
    "fisher": FisherSVC,
}


@pytest.mark.parametrize("method", STRATEGIES)
@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_default_strategy_matches_its_estimator(monkeypatch, method, cv):
    monkeypatch.setattr("svmselect.selection.wide.rankings.FOREST_TREE_COUNT", 10)
    X, y = tables.make_informative_data(30, 12, shift=1.5)
    folds = None if cv is None else list(cv.split(X))
    result = STRATEGIES[method]().fit_model(X, y, None, 0, Runner(), folds)
    estimator = ESTIMATOR_BY_METHOD[method](cv=cv, n_jobs=1).fit(X, y)
    assert result.cv_results.equals(estimator.cv_results_)
    assert sorted(result.columns) == estimator.get_support(indices=True).tolist()
    assert np.array_equal(result.model.predict(X).decisions, estimator.model_.inner.predict(X).decisions)
    assert result.fold_count == (3 if cv else 10 if method in ("auto", "fisher") else 5)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("none", {"search": "random"}, "`search` must be"),
        ("fscore-rf", {"scale": "log"}, "`scale` must be"),
        ("fscore", {"n_features": 0}, "`n_features` must be a positive integer"),
        ("fscore", {"n_features": 2, "threshold": 0.1}, "`threshold` or `n_features`"),
        ("fisher", {"kernel": "poly"}, "`kernel` must be"),
        ("fisher", {"margin": "wide"}, "`margin` must be"),
    ],
)
def test_invalid_option_raises_input_error(method, options, message):
    with pytest.raises(InputError, match=message):
        STRATEGIES[method](**options).fit_model(*tables.make_informative_data(), None, 0, Runner())
