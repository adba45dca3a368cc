"""scikit-learn adapters for the wide strategies: classifiers that select from thousands of features."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, override

import numpy as np
from sklearn.base import ClassifierMixin

from svmselect.cross_validation import Splitter
from svmselect.dataset import Dataset, Task
from svmselect.estimators.base import BaseSelector
from svmselect.learners.svm.learner import SvmLearner
from svmselect.models.base import Matrix
from svmselect.parallel import count_workers
from svmselect.selection.wide.ensemble import EnsembleMember
from svmselect.selection.wide.rankings import argsort_descending
from svmselect.selection.wide.strategies import STRATEGIES, Resources, WideStrategy
from svmselect.selection.wide.svm_tuning import Setting
from svmselect.selection.wide_selectors import StrategySelector


@dataclass(kw_only=True, eq=False, repr=False)
class WideSVC(ClassifierMixin, BaseSelector):
    """Base class of the SVMs whose features and hyperparameters minimise a cross-validated balanced error.

    Parameters
    ----------
    balanced : bool, default=True
        Whether to weight the classes inversely to their sizes in the training rows.
    cv : int, splitter or iterable of splits, optional
        The tuning folds. By default they are seeded and stratified, and split neither a group nor the
        duplicates of a row.
    n_jobs : int, optional
        The number of threads. By default, one per core.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the rankings.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    importances_ : ndarray of shape (n_features_in_,)
        The selected ranking's values, computed on all rows.
    order_ : ndarray of shape (n_features_in_,)
        The feature indices, by descending importance.
    setting_ : namedtuple
        The selected ranking, scaling, feature count and kernel.
    members_ : list of namedtuple
        The settings of the model's SVMs, starting with `setting_`. Only `AutoSVC` has several.
    C_, gamma_ : float
        The SVM's hyperparameters, for the scaled features. `gamma_` is 0 for a linear kernel.
    cv_results_ : DataFrame
        Each evaluated setting, with its balanced `error`. The minimum is optimistically biased.
    n_fits_ : int
        The number of settings in `cv_results_` times the number of folds.
    """

    _method: ClassVar[str]  # The key in `STRATEGIES`.
    _member_class: ClassVar[type] = Setting
    balanced: bool = True
    cv: Any = None
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: bool = False

    def _build_strategy(self) -> WideStrategy:
        strategy_class = STRATEGIES[self._method]
        return strategy_class(**{field.name: getattr(self, field.name) for field in fields(strategy_class)})

    @override
    def _get_task(self) -> Task:
        return Task.CLASSIFICATION

    @override
    def _build_selector(self, data: Dataset, splitter: Splitter) -> StrategySelector:
        learner = SvmLearner.from_options(None, None)
        return StrategySelector(strategy=self._build_strategy(), learner=learner, splitter=splitter)

    def expected_work(self, X: Matrix, y: np.ndarray) -> Resources:
        """Estimate the cost of `fit` with the default parameters, from the shape of the data.

        Parameters
        ----------
        X : ndarray or sparse matrix of shape (n_samples, n_features)
        y : ndarray of shape (n_samples,)

        Returns
        -------
        namedtuple
            The `seconds` on one core, and the peak `bytes` with `n_jobs` threads.
        """
        return self._build_strategy().estimate_resources(X, y, count_workers(self.n_jobs))

    def fit(self, X: Any, y: Any, groups: Any = None, *, order: Any = None) -> Self:
        """Select the features and hyperparameters by cross-validation, then fit on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Group labels, such as subject IDs. The default folds split no group.
        order : array-like of shape (n_samples,), optional
            Times, or any key that sorts the rows as a series. The default folds are then contiguous.

        Returns
        -------
        self
        """
        selected = self._fit_selector(X, y, groups, order)._result.selected
        tuning = selected.tuning
        assert tuning is not None and selected.importances is not None
        self.members_ = [self._member_class(*member) for member in tuning.members.itertuples(index=False)]
        self.setting_ = self.members_[0]
        self.C_ = tuning.C
        self.gamma_ = tuning.gamma
        self.importances_ = selected.importances
        self.order_ = argsort_descending(selected.importances)
        self.cv_results_ = tuning.cv_results
        self.n_fits_ = len(tuning.cv_results) * tuning.fold_count
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return decision values of shape (n_samples,) for two classes, or (n_samples, n_classes)."""
        return np.asarray(self._compute_predictions(X).decisions)


@dataclass(kw_only=True, eq=False, repr=False)
class AutoSVC(WideSVC):
    """A weighted average of least-squares SVMs: the default for any wide table.

    The members differ in scaling, feature weights, kernel and C, and are weighted by cross-validated error.
    Members that model interactions are added if they outperform the others. The decision threshold
    minimises the balanced error.

    Parameters
    ----------
    balanced, cv, n_jobs, random_state, verbose
        See `WideSVC`, which also lists the attributes.

    Notes
    -----
    `members_[0]` has the fewest features of the members that tie for the lowest error. `get_support` and
    `transform` use its features, while `predict` uses those of all members.
    """

    _method = "auto"
    _member_class = EnsembleMember


@dataclass(kw_only=True, eq=False, repr=False)
class TunedSVC(WideSVC):
    """A Gaussian SVM on all features, with C and gamma from Chen and Lin's grid of 110 cells.

    Parameters
    ----------
    search : {"grid", "adaptive"}, default="grid"
        Whether to evaluate every cell, or at most a fifth of them.
    scale : str, default="minmax"
        One of "minmax", "standard", "winsorised", "common" (one factor for all features), "unit" (rows of
        unit norm), "root" (square roots, then "unit") and "weighted" (by importance). "auto" selects
        "minmax" or "common" by cross-validation.
    balanced, cv, n_jobs, random_state, verbose
        See `WideSVC`, which also lists the attributes. Here `balanced` defaults to False.
    """

    _method = "none"
    search: str = "grid"
    scale: str = "minmax"
    balanced: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class FScoreSVC(WideSVC):
    """A tuned Gaussian SVM on the features with the highest F-scores (Chen and Lin 2006).

    Parameters
    ----------
    threshold : float, optional
        Select the features with at least this F-score. It cannot be combined with `n_features`.
    n_features : int, optional
        The number of features to select. By default it is tuned together with C and gamma.
    search : {"adaptive", "grid"}, default="adaptive"
    scale : str, default="auto"
        See `TunedSVC` for both.
    balanced, cv, n_jobs, random_state, verbose
        See `WideSVC`, which also lists the other attributes.
    """

    _method = "fscore"
    search: str = "adaptive"
    scale: str = "auto"
    threshold: float | None = None
    n_features: int | None = None

    @property
    def threshold_(self) -> float:
        """The lowest F-score of a selected feature."""
        return float(self.importances_[self.get_support()].min())


@dataclass(kw_only=True, eq=False, repr=False)
class ForestSVC(WideSVC):
    """A tuned Gaussian SVM on features that a random forest ranks among the 1,024 highest F-scores.

    Parameters
    ----------
    n_features : int, optional
        The number of features to select. By default it is tuned together with C and gamma.
    search : {"adaptive", "grid"}, default="adaptive"
    scale : str, default="auto"
        See `TunedSVC` for both.
    balanced, cv, n_jobs, random_state, verbose
        See `WideSVC`, which also lists the attributes.
    """

    _method = "fscore-rf"
    search: str = "adaptive"
    scale: str = "auto"
    n_features: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class RadiusMarginSVC(ForestSVC):
    """A Gaussian SVM with one gamma per feature, which minimise the radius-margin bound.

    Up to 64 features are selected as in `ForestSVC`.

    Parameters
    ----------
    n_features, search, scale, balanced, cv, n_jobs, random_state, verbose
        See `ForestSVC`. Here `scale` defaults to "standard".

    Attributes
    ----------
    gamma_ : ndarray of shape (n_features_in_,)
        For standardised features, and 0 for those not selected. `WideSVC` lists the other attributes.
    """

    _method = "rf-rm"
    scale: str = "standard"


@dataclass(kw_only=True, eq=False, repr=False)
class FisherSVC(WideSVC):
    """An SVM on the features with the highest Fisher scores (Lal, Chapelle and Schölkopf 2006).

    Parameters
    ----------
    n_features : int, optional
        The number of features to select. By default it is tuned on 10 folds.
    kernel : {"auto", "linear", "rbf"}, default="auto"
        For "rbf", sigma is the mean distance to the nearest row of another class. "auto" evaluates both.
    margin : {"auto", "hard", "soft"}, default="auto"
        "soft" tunes C on 20 folds. "auto" is soft if the class sizes differ by a factor above 1.5.
    scale : str, default="auto"
        See `TunedSVC`. Here "auto" selects "standard" or "common".
    balanced, cv, n_jobs, random_state, verbose
        See `WideSVC`, which also lists the attributes.
    """

    _method = "fisher"
    n_features: int | None = None
    kernel: str = "auto"
    margin: str = "auto"
    scale: str = "auto"
