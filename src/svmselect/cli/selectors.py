"""Translate the options of `search` and `select` into a `Run`."""

from dataclasses import replace
from typing import Any

import numpy as np

from svmselect.cli.fitting import print_status
from svmselect.cross_validation import Shuffled, Splitter
from svmselect.dataset import Task, find_explicit_positive, find_implied_positive
from svmselect.errors import InputError, format_count, format_list, format_suggestion
from svmselect.io.costs import read_costs
from svmselect.io.options import ColumnFinder, split_names
from svmselect.io.schema import match_spellings
from svmselect.io.table import Table
from svmselect.learners.base import Learner
from svmselect.learners.registry import LEARNERS
from svmselect.metrics import METRICS
from svmselect.results.run import Run
from svmselect.selection.base import Selector
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.strategies import STRATEGIES
from svmselect.selection.wide_selectors import ShortlistSelector, StrategySelector

# A search of a long table that would take hours gets a default size limit, so that it takes minutes.
# The limits count rows times subsets, not seconds, so that the result is the same on every machine.
LONG_TABLE_ROWS = 5000
LONG_SEARCH_ROW_SUBSETS = 1e10
MAX_DEFAULT_ROW_SUBSETS = 3e8


def _format_flag(name: str) -> str:
    return "-C" if name == "C" else f"--{name.replace('_', '-')}"


def _find_learner_class(task: str, name: str | None) -> type[Learner]:
    suitable = [key for key, learner in LEARNERS.items() if learner.task == task]
    if name is not None and name not in LEARNERS:
        raise InputError(f"There is no --model {name!r}. {format_suggestion(name, LEARNERS)}")
    if name is not None and name not in suitable:
        raise InputError(
            f"--model {name} is for {LEARNERS[name].task}, but this task is {task} (see --task, --event)."
        )
    return LEARNERS[name or suitable[0]]


def _build_learner(table: Table, options: dict[str, Any], *, imputes: bool) -> Learner:
    task = table.schema.task
    learner_class = _find_learner_class(task, options.get("model"))
    context = f"--model {learner_class.name}, the learner for this {task} (see --model, --task)"
    known_names = {name for learner in LEARNERS.values() for name in learner.option_names}
    given = {name: options[name] for name in sorted(known_names) if options.get(name) is not None}
    for name in given.keys() - learner_class.option_names:
        raise InputError(f"{_format_flag(name)} is not an option of {context}.")
    if (metric := options.get("metric")) and metric not in learner_class.metric_names:
        hint = "" if metric in METRICS else " See --help for the names."
        raise InputError(f"--metric {metric} is not a metric of {context}.{hint}")
    if given.get("class_weight") == "none":
        given["class_weight"] = None
    return learner_class.from_options(options.get("scale"), "mean" if imputes else None, **given)


def _build_shared_fields(table: Table, options: dict[str, Any]) -> dict[str, Any]:
    names = [feature.name for feature in table.schema.features]
    requested = split_names(options.get("fixed") or (), names)
    if table.schema.baseline in requested:
        raise InputError(
            f"{table.schema.baseline!r} cannot be both --fixed and the --baseline, which is no feature. "
            "With --fixed alone, the gain over it is reported."
        )
    fixed = [names[index] for index in map(ColumnFinder(names), requested)]
    cv = options.get("cv")
    return {
        "scoring": options.get("metric"),
        "splitter": Splitter(Shuffled(cv) if isinstance(cv, int) else cv, options.get("seed") or 0),
        "fixed_columns": tuple(np.flatnonzero(np.isin(table.schema.feature_by_column, fixed)).tolist()),
        "specificity": options.get("specificity"),
    }


def _find_positive_label(table: Table, spelling: str | None, selector: Selector) -> Any:
    """Return the class that --positive names. Where the result depends on it and no label shows it, ask."""
    if table.schema.task != Task.CLASSIFICATION:
        return None if table.schema.event else spelling
    classes = np.unique(table.y)
    labels = list(map(str, classes))
    if spelling is not None:
        label = match_spellings(np.array([spelling], object), labels)[0]
        if label not in labels:
            raise InputError(f"There is no class {spelling!r}. The classes are {format_list(labels)}.")
        return classes.tolist()[labels.index(label)]
    metric = selector.metric
    if len(classes) == 2 and (metric.uses_positive_class or selector.specificity):
        find_positive = find_explicit_positive if metric.uses_positive_class else find_implied_positive
        if find_positive(classes) is None:
            subject = metric.title if metric.uses_positive_class else "A specificity"
            raise InputError(
                f"{subject} depends on which class is positive, and the labels do not show it. "
                f"Add --positive with {format_list(labels, 'or')}."
            )
    return None


def _build_run(table: Table, selector: Selector, options: dict[str, Any]) -> Run:
    pairs = bool(options.get("pairs"))
    if pairs and table.schema.task != Task.CLASSIFICATION:
        raise InputError(f"--pairs is for classes, but this task is {table.schema.task} (see --task).")
    if pairs and options.get("prevalence"):
        raise InputError(
            "--prevalence is for one positive class, so it does not go with --pairs. Use --classes."
        )
    positive = _find_positive_label(table, options.get("positive"), selector)
    run = Run(table, selector, pairs, prevalence=options.get("prevalence"), horizon=options.get("horizon"))
    positives = [positive if not pairs or positive in part.y.tolist() else None for part in run.tables]
    run = replace(run, positives=positives)
    for data in run.datasets:
        selector.validate_data(data)
    return run


def _limit_long_search(run: Run, selector: SearchSelector) -> Run:
    """On many rows a few features fit almost as well as any, so a default search need not take hours."""
    data = run.datasets[0]
    is_unlimited = selector.max_features is None and selector.monte_carlo_budget is None
    if not is_unlimited or len(data) < LONG_TABLE_ROWS:
        return run
    space = selector.build_problem(data).space
    if space.log10_subsets > 18 or space.n_subsets * len(data) < LONG_SEARCH_ROW_SUBSETS:
        return run
    is_within_budget = np.cumsum(np.exp(space.log_counts)) * len(data) <= MAX_DEFAULT_ROW_SUBSETS
    size = max(space.min_size + int(is_within_budget.sum()) - 1, space.min_size, selector.panel_size or 0)
    print_status(
        f"Every subset of {format_count(len(data), 'row')} would take hours, so subsets have at most "
        f"{format_count(size, 'feature')}. --max-features sets another limit."
    )
    return replace(run, selector=replace(selector, max_features=size))


def _read_costs(table: Table, options: dict[str, Any]) -> dict[str, float]:
    """Drop the costs of ignored columns, so that one file serves every search of a table."""
    if not options.get("costs"):
        return {}
    if options.get("budget") is None:
        raise InputError(
            "--costs needs --budget. `svmselect query --costs` ranks a finished search's subsets."
        )
    costs = read_costs(options["costs"])
    ignored = split_names(options.get("ignore") or (), list(costs))
    is_narrowed = bool(options.get("features"))
    features = set(table.schema.feature_by_column)
    return {
        name: cost for name, cost in costs.items() if name in features or not (is_narrowed or name in ignored)
    }


def build_search_run(table: Table, options: dict[str, Any]) -> Run:
    learner = _build_learner(table, options, imputes=table.schema.imputed)
    if options.get("pairs"):  # One scaling for all pairs makes their scores comparable.
        learner = replace(learner, scaling_rule=learner.scaling_rule.resolve_method(table.to_dense()))  # type: ignore[type-var]
    selector = SearchSelector(
        learner=learner,
        min_features=options.get("min_features") or 1,
        max_features=options.get("max_features"),
        monte_carlo_budget=options.get("monte_carlo"),
        costs=_read_costs(table, options),
        budget=options.get("budget"),
        predictor=options.get("predictor") or "panel",
        panel_size=options.get("panel_size"),
        detects_outliers=not options.get("pairs"),
        **_build_shared_fields(table, options),
    )
    return _limit_long_search(_build_run(table, selector, options), selector)


def build_select_run(table: Table, options: dict[str, Any]) -> Run:
    learner = _build_learner(table, options, imputes=False)
    shared: dict[str, Any] = _build_shared_fields(table, options) | {
        "learner": learner,
        "imputes": table.schema.imputed,
    }
    method = options["method"] or "auto"
    is_default_model = learner.name == "svm" and options["metric"] in (None, learner.metric_names[0])
    if not any(options[name] for name in ("shortlist", "panel_size", "max_features", "fixed")):
        if is_default_model:
            shared["scoring"] = None  # So that naming the default leaves the fingerprint unchanged.
            selector = StrategySelector(strategy=STRATEGIES[method](), **shared)
            return _build_run(table, selector, options)
        print_status(
            "The strategies of --method tune an SVM by balanced error, so this model is a panel instead."
        )
    panel_selector = ShortlistSelector(
        panel_size=options["panel_size"],
        max_features=options["max_features"],
        shortlist_size=options["shortlist"],
        strategy=None
        if method in ("auto", "none")
        else STRATEGIES[method](),  # These two have no one ranking.
        **shared,
    )
    return _build_run(table, panel_selector, options)
