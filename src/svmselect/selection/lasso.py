"""The cross-validated lasso, as a baseline for each task."""

from dataclasses import dataclass
from functools import partial
from typing import Any, override

import numpy as np
from scipy.special import log_softmax

from svmselect.dataset import ClassTarget, ContinuousTarget, Dataset, SurvivalTarget, Task
from svmselect.learners.base import LinearScorer
from svmselect.learners.svm.learner import compute_class_weights
from svmselect.models.base import list_class_pairs
from svmselect.parallel import Runner
from svmselect.selection.base import SelectedModel, add_decision_rule
from svmselect.selection.subset_search import SearchSelector
from svmselect.solvers.lasso import Loss, iterate_lasso_path

type LossTerms = tuple[float, np.ndarray, np.ndarray]

PENALTY_COUNT = 24
MIN_PENALTY_FRACTION = 2e-3  # Of the smallest penalty that selects no feature.
MAX_STEPS_PAST_BEST = 4  # The path stops once the cross-validated loss has risen for so many penalties.
SECONDS_PER_CELL = 2e-6


def _compute_multinomial_loss(
    target: ClassTarget, class_weights: np.ndarray, predictors: np.ndarray
) -> LossTerms:
    """Of two classes, `predictors` has only the second one's logit."""
    logits = np.column_stack([np.zeros(len(predictors)), predictors]) if target.is_binary else predictors
    log_probabilities = log_softmax(logits, axis=1)
    probabilities = np.exp(log_probabilities[:, -predictors.shape[1] :])
    weights = class_weights[target.codes, None]
    loss = -weights[:, 0] @ log_probabilities[np.arange(len(target)), target.codes]
    gradient = weights * (probabilities - target.compute_working_response())
    return float(loss), gradient, weights * probabilities * (1 - probabilities)


def _compute_squared_loss(target: ContinuousTarget, predictors: np.ndarray) -> LossTerms:
    residuals = predictors - target.values[:, None]
    return float(np.square(residuals).sum() / 2), residuals, np.ones_like(residuals)


def _compute_cox_loss(target: SurvivalTarget, predictors: np.ndarray) -> LossTerms:
    """Breslow's partial likelihood, as in glmnet. The curvatures are an upper bound on the Hessian."""
    centred = predictors[:, 0] - predictors.max()
    hazard_ratios = np.exp(np.maximum(centred, -600))
    time_index = np.unique(target.times, return_inverse=True)[1]
    event_counts = np.bincount(time_index, target.events)
    at_risk = np.cumsum(np.bincount(time_index, hazard_ratios)[::-1])[::-1]
    expected = hazard_ratios * np.cumsum(event_counts / at_risk)[time_index]
    loss = event_counts @ np.log(at_risk) - centred[target.events].sum()
    return float(loss), (expected - target.events)[:, None], expected[:, None]


@dataclass(frozen=True, kw_only=True)
class LassoSelector(SearchSelector):
    """Selects the penalty with the lowest cross-validated deviance. Fixed features are not penalised.

    `learner` is the task's generalised linear model; it supplies the scaling and builds the model.
    """

    kind = "lasso"

    def _build_loss(self, target: Any, rows: np.ndarray) -> Loss:
        part = target.take_rows(rows)
        if target.task == Task.CLASSIFICATION:
            class_weights = compute_class_weights(getattr(self.learner, "class_weight", None), target)
            return partial(_compute_multinomial_loss, part, class_weights)
        return partial(_compute_cox_loss if target.task == Task.SURVIVAL else _compute_squared_loss, part)

    def _fit_weights(self, data: Dataset, design: np.ndarray) -> np.ndarray:
        """Return the weights (outputs, columns) of `design`, whose last column is the intercept's."""
        all_rows = np.arange(len(data))
        compute_loss = self._build_loss(data.target, all_rows)
        output_count = data.target.compute_working_response().shape[1]
        factors = 1.0 - np.isin(np.arange(design.shape[1]), [*self.fixed_columns, design.shape[1] - 1])
        null_weights = next(
            iterate_lasso_path(design, compute_loss, output_count, factors, np.array([1e300]))
        )
        max_penalty = abs(compute_loss(design @ null_weights.T)[1].T @ design * factors).max()
        penalties = max_penalty * np.geomspace(1, MIN_PENALTY_FRACTION, PENALTY_COUNT)
        trains = [train for train, _ in self.build_problem(data).folds] + [all_rows]
        training_losses = [self._build_loss(data.target, train) for train in trains]
        paths = [
            iterate_lasso_path(design[train], loss, output_count, factors, penalties * len(train) / len(data))
            for train, loss in zip(trains, training_losses, strict=True)
        ]
        candidates = []
        held_out_losses = []
        for fits in zip(*paths, strict=True):
            # The loss on all rows minus that on the training rows is valid for the partial likelihood too.
            held_out_losses.append(
                sum(
                    compute_loss(design @ weights.T)[0] - loss(design[train] @ weights.T)[0]
                    for weights, train, loss in zip(fits, trains, training_losses, strict=True)
                )
            )
            candidates.append(fits[-1])
            if len(candidates) - 1 - np.argmin(held_out_losses) >= MAX_STEPS_PAST_BEST:
                break
        return candidates[np.argmin(held_out_losses)]

    @override
    def estimate_seconds(self, data: Dataset) -> float:
        return 0.02 + SECONDS_PER_CELL * len(data) * len(data.names)

    @override
    def count_evaluations(self, data: Dataset) -> int:
        return 0

    @override
    def select_model(self, data: Dataset, runner: Runner, stage_name: str | None = None) -> SelectedModel:
        problem = self.build_problem(data)
        scorer = problem.scorer
        assert isinstance(scorer, LinearScorer)
        has_intercept = data.target.task != Task.SURVIVAL
        design = np.column_stack([scorer.scaling(problem.X), np.full(len(data), 1.0 * has_intercept)])
        weights = self._fit_weights(problem.data, design)
        columns = np.flatnonzero(weights[:, :-1].any(axis=0))
        if len(weights) > 1:
            weights = np.array(
                [weights[second] - weights[first] for first, second in list_class_pairs(len(weights))]
            )
        model = scorer.build_model(columns, weights[:, columns], weights[:, -1])
        return SelectedModel(add_decision_rule(model, data), columns)
