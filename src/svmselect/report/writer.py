"""Write the tables, figures and page of a run's results."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from svmselect.pipeline import run_validation_stages
from svmselect.report import tables, wording
from svmselect.report.methods import format_methods
from svmselect.report.page import Section, write_page
from svmselect.results.result import SelectionResult
from svmselect.results.run import Run
from svmselect.results.store import open_run, save_results
from svmselect.selection.subset_search import SearchSelector
from svmselect.storage.directory import ResultsDirectory
from svmselect.validation.plan import plan_validation
lazy from svmselect.estimators.base import BaseSelector, open_runner
lazy from svmselect.estimators.validation import get_result

# Matplotlib and the analyses are slow to import, and --no-report needs neither.
lazy from svmselect.exploration.report_data import explore_landscape
lazy from svmselect.report.explorer import add_explorer
lazy from svmselect.report.landscape_section import add_landscape
lazy from svmselect.report.model_section import add_model
lazy from svmselect.report.tuning_section import add_tuning

# A figure takes a tenth of a second, so the more pairs of classes there are, the fewer each gets.
MAX_PAIRS_IN_FULL = 6
_TABULATED_FIGURES = (
    *(
        f"{prefix}_{name}"
        for prefix in ("nested", "test")
        for name in ("confusion", "scores", "calibration", "decision_curve")
    ),
    "panels",
    "ratios",
    "baselines",
)
_SECONDARY_FIGURES = (
    *_TABULATED_FIGURES,
    "nested_roc",
    "test_roc",
    "features",
    "sizes",
    "weights",
    "components",
)
_PARTIAL_NOTICE = "PARTIAL: the run was stopped, and this covers only what it had finished. "
_PAIRS_CAPTION = (
    "Each pair of classes was searched on its own. For all the figures of one pair, search it with --classes."
)


def _tabulate_pairs(results: list[SelectionResult], sections: list[Section]) -> pd.DataFrame:
    rows = []
    for result, section in zip(results, sections, strict=True):
        assert result.landscape is not None
        score = result.nested and result.nested.assessment.estimate
        row = {
            "Pair": section.title.replace(" vs ", "\xa0vs\xa0"),
            "Features": wording.join_names(result.features),
            f"Nested {result.metric.label}": score and wording.format_estimate(result.metric, score),
            "Adjusted p": result.p_value_adjusted and f"{result.p_value_adjusted:.3g}",
            "Best score (optimistic)": result.selector.metric.format_score(result.landscape.best_score),
            "Directory": section.subdirectory,
        }
        rows.append(row)
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _add_result(section: Section, result: SelectionResult, within: float | None) -> list[Section]:
    """Fill in a result's section, and return any further sections that it needs."""
    section.add_summary_rows(wording.list_summary_rows(result))
    add_model(section, result)
    landscape = result.landscape
    exploration = landscape and explore_landscape(landscape, within)
    if isinstance(result.selector, SearchSelector) and exploration:
        add_explorer(section, result)
        add_landscape(section, exploration, result.nested, result.permutation)
        return []
    add_tuning(section, result)
    if not exploration:
        return []
    shortlist = Section(
        "Every subset of the shortlist", section.output_directory, section.written_paths, "shortlist"
    )
    shortlist.add_text("These same rows chose the shortlist, so every score in this part is optimistic.")
    add_explorer(shortlist, result)
    add_landscape(shortlist, exploration, result.nested, None)
    return [shortlist]


def write_report_files(
    directory: ResultsDirectory,
    results: list[SelectionResult],
    within: float | None = None,
    *,
    with_page: bool = True,
) -> None:
    """Write the tables; and `with_page`, the figures and report.html."""
    file_classes = directory.manifest.get("schema", {}).get("classes", ())
    has_pairs = len(results) > 1 or 0 < len(results[0].target.class_labels) < len(file_classes)
    omitted = _SECONDARY_FIGURES if len(results) > MAX_PAIRS_IN_FULL else _TABULATED_FIGURES * has_pairs
    with directory.replace_report() as written:
        sections = [
            Section(
                wording.format_title(result), directory.path, written, f"pair-{number}" * has_pairs, omitted
            )
            for number, result in enumerate(results, 1)
        ]
        for section, result in zip(sections, results, strict=True):
            for name, table in tables.build_tables(result).items():
                section.save_table(name, table)
        if not with_page:
            return
        extra_sections = [
            _add_result(section, result, within) for section, result in zip(sections, results, strict=True)
        ]
        if has_pairs:
            overview = Section("Overview", directory.path, written)
            overview.add_table(_tabulate_pairs(results, sections), _PAIRS_CAPTION)
            sections.insert(0, overview)
        sections += [section for section_group in extra_sections for section in section_group]
        conclusion = _PARTIAL_NOTICE * (not directory.is_finished) + wording.format_conclusion(results)
        title = f"Features of {directory.manifest['source']}"
        write_page(title, conclusion, sections, directory.manifest, format_methods(results))


def write_report(
    selector: BaseSelector,
    output_directory: str | Path,
    *,
    n_folds: int | None = None,
    repeats: int | None = None,
    n_permutations: int | None = None,
    within: float | None = None,
    **options: Any,
) -> Path:
    """Validate a fitted selector, and write its report, tables and model.

    `load_model`, `svmselect predict` and `svmselect report` can read the directory, unless the estimator
    ran through scikit-learn: such a model could be stored only as a pickle.

    Parameters
    ----------
    selector : fitted selector
    output_directory : str or Path
        It must be new, empty, or from the same data and settings.
    n_folds, repeats, n_permutations : int, optional
        As --nested, --repeats and --permutations. 0 skips a stage.
    within : float, optional
        As --within.
    **options
        `n_jobs`, `verbose` and `client`, as for the selectors.

    Returns
    -------
    Path
        Of report.html.
    """
    result = get_result(selector)
    data = result.data
    plan = plan_validation(
        result.selector, data, fold_count=n_folds, repeat_count=repeats, permutation_count=n_permutations
    )
    if result.selector.specificity:  # The selector's own plan gave the cut-off that it delivers.
        fitted_plan = selector._result.plan
        plan = replace(
            plan,
            fold_count=fitted_plan.fold_count,
            repeat_count=fitted_plan.repeat_count,
            evaluation_limit=fitted_plan.evaluation_limit,
        )
    run = Run(result.table, result.selector, positives=[data.target.positive_label])
    path = Path(output_directory)
    options.setdefault("n_jobs", selector.n_jobs)
    with (
        open_runner(result.selector, data, **options) as runner,
        open_run(run, path, "the table", warnings.warn) as directory,
    ):
        results = [run_validation_stages(result, plan, runner)]
        save_results(directory, run, results)
        write_report_files(directory, results, within)
    return path / "report.html"
