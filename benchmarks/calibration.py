"""Measure false positive rates, power, interval coverage and probability calibration on simulated tables.

Every table goes through the detection of dependent rows and the pipeline of the commands.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import logit

from svmselect import pipeline
from svmselect.cross_validation import Splitter
from svmselect.dataset import Dataset, Task, build_target
from svmselect.dependence import detect_dependence
from svmselect.learners.registry import LEARNERS
from svmselect.metrics import METRICS
from svmselect.metrics.intervals import Estimate
from svmselect.models.calibration import fit_logistic
from svmselect.parallel import Runner
from svmselect.results.result import SelectionResult, TestPredictions
from svmselect.selection.subset_search import SearchSelector
from svmselect.validation.assessment import Assessment
from svmselect.validation.plan import plan_validation, run_permutation_test

NEW_ROW_COUNT = 20_000  # The rows on which a model's true performance is measured.
NEW_SURVIVAL_ROW_COUNT = 1500  # The C-index takes quadratic time.
PERMUTATION_COUNT = 19  # As exact at 5% as the default 199, slightly less powerful, and much faster.
WEAK = (0.8, 0.8)
STRONG = (2.0, 1.5)
ERROR_DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda generator, count: generator.normal(size=count),
    "lognormal": lambda generator, count: generator.lognormal(size=count),
    "t(2.5)": lambda generator, count: generator.standard_t(2.5, count),
}


@dataclass(frozen=True)
class Design:
    """Gaussian features. `effects` are the first features' class differences, slopes or log hazard ratios."""

    row_count: int
    effects: tuple[float, ...] = ()
    model: str = "svm"
    column_count: int = 5
    positive_fraction: float = 0.5
    errors: str = "normal"
    replicate_count: int = 1  # Rows for each sample. They are shuffled, and no groups are given.
    replicate_noise: float = 0.1
    autocorrelation: float = 0.0  # 1 gives random walks.
    drift: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)  # Fields of `SearchSelector`.

    def build_selector(self, seed: int = 0) -> SearchSelector:
        learner = LEARNERS[self.model].from_options(None, None)
        return SearchSelector(
            learner=learner, splitter=Splitter(seed=seed), has_alternatives=False, **self.options
        )

    def _filter_series(self, innovations: np.ndarray) -> np.ndarray:
        return lfilter([1], [1, -self.autocorrelation], innovations + self.drift, axis=0)

    def _draw_samples(
        self, generator: np.random.Generator, row_count: int, task: Task
    ) -> tuple[np.ndarray, np.ndarray]:
        X = self._filter_series(generator.normal(size=(row_count, self.column_count)))
        signal = X[:, : len(self.effects)] @ np.array(self.effects)
        response = signal + self._filter_series(ERROR_DISTRIBUTIONS[self.errors](generator, row_count))
        if task == Task.REGRESSION:
            return X, response
        if task == Task.SURVIVAL:
            event_times = generator.exponential(np.exp(-signal))
            censoring_times = generator.exponential(2, row_count)
            fields = [event_times <= censoring_times, np.minimum(event_times, censoring_times)]
            return X, np.rec.fromarrays(fields, names="event,time")
        if self.autocorrelation:
            return X, 1 * (response > np.median(response))
        y = generator.permutation(1 * (np.arange(row_count) < self.positive_fraction * row_count))
        X[:, : len(self.effects)] += np.outer(y, self.effects)
        return X, y

    def draw_dataset(self, generator: np.random.Generator, row_count: int | None = None) -> Dataset:
        task = self.build_selector().learner.task
        X, y = self._draw_samples(generator, (row_count or self.row_count) // self.replicate_count, task)
        if self.replicate_count > 1:
            rows = generator.permutation(np.arange(len(y)).repeat(self.replicate_count))
            X = X[rows] + self.replicate_noise * generator.normal(size=(len(rows), self.column_count))
            y = y[rows]
        return Dataset(X, build_target(task, y), tuple(f"x{column}" for column in range(self.column_count)))


NOISE_DESIGNS = {
    "independent rows": Design(40),
    "regression": Design(40, model="ridge"),
    "survival": Design(60, model="cox"),
    "a strong fixed feature": Design(50, (2.0,), options={"fixed_columns": (0,)}),
    "triplicates, noise 0.1 SD": Design(60, replicate_count=3),
    "triplicates, noise 0.5 SD, 40 features": Design(
        60, column_count=40, replicate_count=3, replicate_noise=0.5, options={"max_features": 1}
    ),
    "duplicates, regression": Design(60, model="ridge", replicate_count=2),
    "random walks, classes": Design(100, autocorrelation=1),
    "random walks, regression": Design(100, model="ridge", autocorrelation=1),
    "random walks with drift, 40 rows, regression": Design(40, model="ridge", autocorrelation=1, drift=0.3),
    "AR(0.7) series, classes": Design(100, autocorrelation=0.7),
}
SIGNAL_DESIGNS = {
    "one marker among 5,000": Design(60, (2.5,), column_count=5000, options={"max_features": 1}),
    "triplicates": Design(60, STRONG, replicate_count=3),
    "random walks, classes": Design(100, (4.0,), autocorrelation=1),
    "random walks, regression": Design(100, (4.0,), "ridge", autocorrelation=1),
}
INTERVAL_DESIGNS = {
    "24 rows, weak": Design(24, WEAK),
    "50 rows, noise": Design(50),
    "50 rows, strong": Design(50, STRONG),
    "200 rows, 20% positive": Design(200, WEAK, positive_fraction=0.2),
    "40 rows, 40 features": Design(40, STRONG, column_count=40, options={"max_features": 1}),
    "logistic, 100 rows": Design(100, WEAK, "logistic"),
    "survival, 100 rows": Design(100, (0.6, 0.6), "cox"),
    **{
        f"{errors} errors, 40 rows": Design(40, WEAK, "ridge", errors=errors)
        for errors in ERROR_DISTRIBUTIONS
    },
    "AR(0.7) series, regression": Design(120, WEAK, "ridge", autocorrelation=0.7),
    "AR(0.7) series, classes": Design(120, WEAK, autocorrelation=0.7),
}
PROBABILITY_DESIGNS = {
    "equal classes": Design(200, WEAK),
    "10% positive": Design(200, (1.2, 1.2), positive_fraction=0.1),
    "specificity 0.9": Design(200, STRONG, positive_fraction=0.3, options={"specificity": 0.9}),
}
# The baseline is given one of two equally good features, and the model the other.
PAIRED_DESIGNS = {
    "classes, 50 rows": Design(50, (1.2, 1.2), column_count=2),
    "regression, 100 rows": Design(100, WEAK, "ridge", column_count=2),
}


def compute_p_value(design: Design, generator: np.random.Generator) -> float:
    data, _ = detect_dependence(design.draw_dataset(generator))
    selector = design.build_selector()
    plan = plan_validation(selector, data, fold_count=0, permutation_count=PERMUTATION_COUNT)
    return run_permutation_test(selector, data, plan, Runner()).p_value


def run_nested_validation(
    selector: SearchSelector, data: Dataset, repeat_count: int | None
) -> SelectionResult:
    plan = plan_validation(selector, data, repeat_count=repeat_count, permutation_count=0)
    return pipeline.run_pipeline(data, selector, plan, Runner())


def assess_new_rows(result: SelectionResult, data: Dataset) -> Assessment:
    predictions = TestPredictions(
        data.target.values, result.model.predict(data.X), np.arange(len(data)), None, None
    )
    return predictions.assess(result.data, result.metric)


def simulate_assessments(
    design: Design, generator: np.random.Generator, repeat_count: int | None
) -> tuple[Assessment, Assessment, dict[str, float]]:
    """Return the nested assessment, that of an equally large test set, and each metric's true score."""
    data, _ = detect_dependence(design.draw_dataset(generator))
    result = run_nested_validation(design.build_selector(), data, repeat_count)
    test_set = assess_new_rows(result, design.draw_dataset(generator))
    new_row_count = NEW_SURVIVAL_ROW_COUNT if data.target.task == Task.SURVIVAL else NEW_ROW_COUNT
    population = assess_new_rows(result, design.draw_dataset(generator, new_row_count))
    estimates = {name: population.estimate_score(metric) for name, metric in METRICS.items()}
    true_scores = {name: estimate.value for name, estimate in estimates.items() if estimate}
    return result.nested.assessment, test_set, true_scores


def measure_calibration(design: Design, generator: np.random.Generator) -> tuple[float, float]:
    """Return the calibration slope on new rows, and the mean probability minus the event rate."""
    result = run_nested_validation(design.build_selector(), design.draw_dataset(generator), None)
    population = assess_new_rows(result, design.draw_dataset(generator, NEW_ROW_COUNT))
    probabilities = np.clip(population.probabilities, 1e-12, 1 - 1e-12)
    outcomes = 1.0 * population.target.is_positive
    slope = fit_logistic(np.c_[logit(probabilities), np.ones(len(outcomes))], outcomes)[0]
    return slope, probabilities.mean() - outcomes.mean()


def estimate_paired_gain(
    design: Design, generator: np.random.Generator, repeat_count: int | None
) -> Estimate:
    data = design.draw_dataset(generator)
    first, second = (
        run_nested_validation(design.build_selector(), data.take_columns(np.array([column])), repeat_count)
        for column in range(2)
    )
    return first.nested.assessment.estimate_gain(second.nested.assessment)


def measure_seed_deviation(design: Design, generator: np.random.Generator) -> float:
    """Return the standard deviation of the nested score over five seeds, on one table."""
    data = design.draw_dataset(generator)
    scores = [
        run_nested_validation(design.build_selector(seed), data, None).nested.score for seed in range(5)
    ]
    return float(np.std(scores, ddof=1))


def run_trials(
    trial: Callable[..., Any], designs: dict[str, Design], arguments: argparse.Namespace, *options: Any
) -> Iterator[tuple[str, list[Any]]]:
    """Yield each design's name, with the results of `trial` on independent tables."""
    for name, design in designs.items():
        if arguments.only in name:
            seeds = ([arguments.seed, table, *name.encode()] for table in range(arguments.tables))
            yield name, [trial(design, np.random.default_rng(seed), *options) for seed in seeds]


def summarise_intervals(assessments: list[Assessment], true_scores: list[float], metric_name: str) -> str:
    """Format the coverage and the median width."""
    estimates = [assessment.estimate_score(METRICS[metric_name]) for assessment in assessments]
    lows, highs = np.transpose([estimate.interval for estimate in estimates])
    coverage = np.mean((lows <= true_scores) & (true_scores <= highs))
    return f"{coverage:.1%} | {np.median(highs - lows):.3f}"


def print_interval_rows(name: str, results: list[tuple[Assessment, Assessment, dict[str, float]]]) -> None:
    nested, test_sets, true_scores = zip(*results, strict=True)
    for metric_name in true_scores[0]:
        scores = [table_scores[metric_name] for table_scores in true_scores]
        cells = [summarise_intervals(assessments, scores, metric_name) for assessments in (nested, test_sets)]
        print(f"| {name} | {metric_name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parts = ["noise", "power", "intervals", "paired", "seeds", "probabilities"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="the default is all")
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, help="of the nested cross-validation, in place of the default")
    parser.add_argument("--only", default="", help="run only the designs whose names contain this text")
    arguments = parser.parse_args()
    parts = arguments.parts or parts
    for part, designs in (("noise", NOISE_DESIGNS), ("power", SIGNAL_DESIGNS)):
        if part in parts:
            print(f"\n| {part} | p <= 0.05 |")
            for name, p_values in run_trials(compute_p_value, designs, arguments):
                print(f"| {name} | {np.mean(np.array(p_values) <= 0.05):.1%} |", flush=True)
    if "intervals" in parts:
        print("\n| design | metric | nested coverage | median width | test set coverage | median width |")
        for name, results in run_trials(simulate_assessments, INTERVAL_DESIGNS, arguments, arguments.repeats):
            print_interval_rows(name, results)
    if "paired" in parts:
        print("\n| equally good methods | the paired interval excludes 0 |")
        for name, gains in run_trials(estimate_paired_gain, PAIRED_DESIGNS, arguments, arguments.repeats):
            print(
                f"| {name} | {np.mean([gain.low > 0 or gain.high < 0 for gain in gains]):.1%} |", flush=True
            )
    if "seeds" in parts:
        print("\n| design | mean SD of the nested error over seeds | maximum |")
        for name, deviations in run_trials(measure_seed_deviation, {"24 rows": Design(24, WEAK)}, arguments):
            print(f"| {name} | {np.mean(deviations):.1%} | {np.max(deviations):.1%} |", flush=True)
    if "probabilities" in parts:
        print("\n| design | calibration slope: 10%, 50%, 90% quantiles | mean probability - event rate |")
        for name, results in run_trials(measure_calibration, PROBABILITY_DESIGNS, arguments):
            slopes, biases = np.quantile(results, [0.1, 0.5, 0.9], axis=0).T
            print(f"| {name} | {slopes.round(2)} | {biases.round(3)} |", flush=True)


if __name__ == "__main__":
    main()
