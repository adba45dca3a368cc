"""The part of a report that describes all the subsets of a search."""

from functools import partial

import pandas as pd

from svmselect.errors import format_count, format_number
from svmselect.exploration.features import REDUNDANT, TOGETHER
from svmselect.exploration.report_data import Exploration
from svmselect.exploration.subsets import best_by_size
from svmselect.exploration.weights import MIN_CLUSTERED_SUBSETS
from svmselect.landscape.base import Landscape
from svmselect.metrics.base import Metric
from svmselect.report import landscape_figures as figures
from svmselect.report.page import Section
from svmselect.report.style import MAX_PLOTTED_FEATURES, ROW_HEIGHT_INCHES
from svmselect.report.tables import convert_to_errors
from svmselect.report.wording import format_change, join_names, list_landscape_summary_rows
from svmselect.validation.nested import NestedValidation
from svmselect.validation.permutation import PermutationTest

MAX_TABLE_ROWS = 10
MAX_WEIGHT_DIAGRAMS = 3  # One for each pair of three classes.
_RELATIONS = {
    REDUNDANT: ("are redundant", "Swapping one for the other keeps a good subset good."),
    TOGETHER: ("help only together", "The pair helps far more than either alone."),
}


def _format_weight_range(low: float, high: float) -> str:
    return "" if pd.isna(low) else "\xa0to\xa0".join(dict.fromkeys([f"{low + 0:+.2g}", f"{high + 0:+.2g}"]))


def _append_estimate_note(caption: str, landscape: Landscape) -> str:
    return caption + " These are Monte Carlo estimates." * landscape.is_estimate


def _describe_positive_weight(exploration: Exploration) -> str:
    positive = exploration.positive
    return "raises the prediction" if positive is None else f"favours class {positive}"


def _add_inclusion(section: Section, exploration: Exploration, features: pd.DataFrame) -> None:
    landscape = exploration.landscape
    metric = landscape.problem.metric
    text = (
        f"Good subsets are those whose {metric.label} is {metric.format_score(exploration.good.threshold)} "
        f"or better: {'about ' * landscape.is_estimate}{format_number(exploration.good.count)} of "
        f"{format_number(landscape.histogram()['count'].sum())} (--within). "
    )
    if needed := join_names(features.loc[features["needed"], "feature"]):
        text += f"Needed: {needed}. A subset that lacks a needed feature is clearly worse."
    section.add_text(text)
    included_count = int((features["inclusion"] > 0.01).sum())
    row_count = min(len(features), MAX_PLOTTED_FEATURES, max(MAX_TABLE_ROWS, included_count))
    caption = (
        "A feature's inclusion is the total weight of the subsets that contain it, where good and small "
        "subsets weigh most. Redundant features divide that weight between them."
    )
    caption += f" These are the first {row_count} of {len(features):,}." * (row_count < len(features))
    plot = partial(figures.plot_features, features.head(row_count))
    height_inches = 1.0 + ROW_HEIGHT_INCHES * row_count
    section.add_figure("features", height_inches, plot, _append_estimate_note(caption, landscape))


def _add_effects(
    section: Section, exploration: Exploration, features: pd.DataFrame, nested: NestedValidation | None
) -> None:
    metric = exploration.landscape.problem.metric
    head = features.head(MAX_TABLE_ROWS)
    table = pd.DataFrame({"Feature": head["feature"]})
    table["Inclusion"] = head["inclusion"].map("{:.1%}".format)
    table["In good subsets"] = head["share"].map("{:.1%}".format)
    if "share_stderr" in head:
        table["Standard error"] = head["share_stderr"].map("{:.1%}".format, na_action="ignore")
    table["Effect"] = head["effect"].map(partial(format_change, metric))
    caption = (
        f"The effect is the mean {metric.label} of the subsets with the feature, minus that of those "
        f"without{', in points' * metric.is_percentage}."
    )
    if head["weight_min"].notna().any():
        table["Weight"] = list(map(_format_weight_range, head["weight_min"], head["weight_max"], strict=True))
        meaning = _describe_positive_weight(exploration)
        caption += f" Weights are those in good subsets, for scaled features; a positive one {meaning}."
    if nested:
        frequency = nested.frequency
        table["Selected in outer folds"] = [f"{frequency.get(name, 0):.0%}" for name in head["feature"]]
    saved = features.rename(columns={"effect": "effect_on_score"})
    if metric.has_linear_errors:
        saved = features.assign(effect=-features["effect"]).rename(columns={"effect": "effect_on_error"})
    caption = _append_estimate_note(caption, exploration.landscape)
    section.add_table(table, caption, section.save_table("features", saved))


def _add_pairs(section: Section, pairs: pd.DataFrame, landscape: Landscape) -> None:
    metric = landscape.problem.metric
    file_name = section.save_table("pairs", pairs)
    units = f"{metric.label}{', in points,' * metric.is_percentage}"
    caption = f"The values are changes in the mean {units} from the subsets with neither."
    if (paired_count := len(landscape.statistics.pairs)) < len(landscape.space.free):
        caption += f" Only the {paired_count:,} strongest features were paired."
    caption += " Each pair is in just one subset, so its value is noisy." * (landscape.space.max_count == 2)
    for relation, (predicate, meaning) in _RELATIONS.items():
        if len(rows := pairs[pairs["relation"] == relation].head(MAX_TABLE_ROWS // 2)):
            gains = rows[["gain_first", "gain_second", "gain_both"]].map(partial(format_change, metric))
            table = rows[["first", "second"]].join(gains)
            table.columns = ["First", "Second", "With the first", "With the second", "With both"]
            section.add_text(f"These features {predicate}:")
            section.add_table(table, _append_estimate_note(f"{meaning} {caption}", landscape), file_name)


def _format_subsets(subsets: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    head = subsets.head(MAX_TABLE_ROWS)
    table = pd.DataFrame({"Features": head["features"].map(join_names), "Size": head["size"]})
    table[metric.title] = head["score"].map(metric.format_score)
    return table


def _add_subsets(section: Section, exploration: Exploration) -> None:
    problem = exploration.landscape.problem
    minimal = exploration.minimal
    scope = "" if minimal.attrs["exact"] else " among those that were stored"
    caption = (
        f"Good subsets that contain no smaller good subset{scope}: {minimal.attrs['count']:,} in all, the "
        "smallest first. They were selected by these scores, which are therefore optimistic."
    )
    file_name = section.save_table("minimal_subsets", convert_to_errors(minimal, problem))
    section.add_table(_format_subsets(minimal, problem.metric), caption, file_name)
    selectors = exploration.selectors
    table = _format_subsets(selectors, problem.metric)
    table.insert(0, "Method", selectors["method"])
    table["Subsets that score better"] = selectors["better"].map("{:.1%}".format)
    caption = (
        "The subsets that standard methods select from all rows; ARD is automatic relevance determination, "
        "a sparse Bayesian method. Their scores are optimistic too."
    )
    file_name = section.save_table("usual_selectors", convert_to_errors(selectors, problem))
    section.add_table(table, _append_estimate_note(caption, exploration.landscape), file_name)


def _add_histograms(section: Section, exploration: Exploration, test: PermutationTest | None) -> None:
    landscape = exploration.landscape
    problem = landscape.problem
    metric = problem.metric
    section.add_summary_rows(list_landscape_summary_rows(landscape))
    caption = f"The number of subsets with each {metric.label}. The marks above are the standard methods. "
    if test:
        permutations = format_count(len(test.null), "permutation")
        permutations += " of the other features" * test.beyond_fixed
        permutations += ", on a sample of the subsets" * bool(test.n_sampled < landscape.n_subsets)
        caption += f"Grey is the null distribution: the mean histogram of {permutations}. "
    baseline = "the fixed features alone" if landscape.space.fixed else "no features"
    caption += f"With {baseline} the {metric.label} is {metric.format_score(exploration.baseline)}"
    is_below_chance = exploration.baseline < metric.compute_null_score(problem.data.target) - 0.1
    if is_below_chance and metric.is_percentage and not landscape.space.fixed:
        caption += (
            ", worse than guessing: holding a row out leaves its class the smaller one, so a model without "
            "information predicts another"
        )
    plot = partial(
        figures.plot_histogram,
        landscape,
        chance=test,
        selectors=exploration.selectors,
        no_feature_score=exploration.baseline,
        baseline=baseline.removeprefix("the ").capitalize(),
    )
    section.add_figure("histogram", 3.8, plot, _append_estimate_note(caption + ".", landscape))
    file_name = section.save_table("sizes", convert_to_errors(best_by_size(landscape), problem))
    if len(landscape.space.counts_by_size) > 1:
        caption = "The same, for each size of subset. The best of each size is optimistic."
        plot = partial(figures.plot_sizes, landscape)
        section.add_figure("sizes", 3.0, plot, _append_estimate_note(caption, landscape), file_name)


def _describe_sample(subset_count: int, exploration: Exploration) -> str:
    if subset_count < (good_count := exploration.good.count):
        return f"a random sample of {subset_count:,} of the {format_number(good_count)} good subsets"
    return "every good subset"


def _add_weights(section: Section, exploration: Exploration) -> None:
    weights = exploration.clusters.weights
    pairs = list(weights.columns.unique(0)) if weights.columns.nlevels > 1 else [None]
    if len(pairs) > MAX_WEIGHT_DIAGRAMS:
        section.add_text("With this many classes, search --pairs plots a weight diagram for each pair.")
        return
    feature_count = weights.shape[1] // len(pairs)
    height_inches = max(1.6, 0.8 + ROW_HEIGHT_INCHES * min(feature_count, MAX_PLOTTED_FEATURES))
    sample = _describe_sample(min(len(weights), figures.MAX_PLOTTED_SUBSETS), exploration)
    for number, pair in enumerate(pairs, 1):
        caption = f"The weights{f' for {pair}' if pair else ''} of {sample}, refitted on all rows. "
        meaning = "favours the second class" if pair else _describe_positive_weight(exploration)
        caption += f"Red {meaning}, blue does the opposite, and black is absent."
        if not exploration.has_weights:
            caption = f"The features of {sample}: red is present, and black is absent."
        if feature_count > MAX_PLOTTED_FEATURES:
            caption += f" These {MAX_PLOTTED_FEATURES} of {feature_count:,} features weigh most."
        plot = partial(figures.plot_weights, exploration.clusters, pair=pair)
        section.add_figure(f"weights-{number}" if pair else "weights", height_inches, plot, caption)


def _add_clusters(section: Section, exploration: Exploration) -> None:
    clusters = exploration.clusters
    can_cluster = len(clusters.labels) >= MIN_CLUSTERED_SUBSETS
    if clusters.explained[0] > 0 and can_cluster:
        sample = _describe_sample(len(clusters.labels), exploration)
        caption = f"The weight vectors of {sample}, scaled to length 1, on their principal components."
        section.add_figure("components", 3.4, partial(figures.plot_components, clusters), caption)
    summary = clusters.table
    file_name = section.save_table("clusters", summary)
    if not can_cluster:
        section.add_text("There are too few good subsets to form clusters; --within admits more.")
    elif not clusters.n_clusters:
        section.add_text("The good subsets form no distinct clusters.")
    else:
        table = pd.DataFrame({"Cluster": summary["cluster"]})
        table["Fraction"] = summary["share"].map("{:.1%}".format)
        table["More weight on"] = summary["more"].map(join_names)
        table["Less weight on"] = summary["less"].map(join_names)
        table["A typical subset"] = summary["representative"].map(join_names)
        caption = f"The {clusters.n_clusters} clusters (silhouette {clusters.silhouette:.2f})"
        section.add_table(table, f"{caption}, each compared with the others.", file_name)


def add_landscape(
    section: Section, exploration: Exploration, nested: NestedValidation | None, test: PermutationTest | None
) -> None:
    section.add_heading("Feature importance")
    features = exploration.features.sort_values("inclusion", ascending=False, kind="stable")
    _add_inclusion(section, exploration, features)
    _add_effects(section, exploration, features, nested)
    if exploration.pairs is not None:
        _add_pairs(section, exploration.pairs, exploration.landscape)
    section.add_heading("Minimal subsets, and standard selection methods")
    _add_subsets(section, exploration)
    section.add_heading("The distribution of scores")
    _add_histograms(section, exploration, test)
    section.add_heading("Weights and clusters of the good subsets")
    _add_weights(section, exploration)
    _add_clusters(section, exploration)
