"""Read results directories of formats 1 and 2, and archive them when their command is run again."""

import re
import shutil
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svmselect.cross_validation import Shuffled, Splitter
from svmselect.io.options import ColumnFinder
from svmselect.io.schema import Schema
from svmselect.learners.base import Learner
from svmselect.learners.ridge import RidgeLearner
from svmselect.learners.svm.learner import SvmLearner
from svmselect.models.base import Model, OneVsOneModel, Predictions, predict_by_votes
from svmselect.models.calibration import CalibratedClassifier, find_specificity_threshold
from svmselect.models.kernel import KernelModel
from svmselect.preprocessing import ScalingRule
from svmselect.results.run import Run, decode_table
from svmselect.selection.base import BEST_SUBSET, SelectedModel, Selector, Shortlist, TuningResult
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.strategies import STRATEGIES
from svmselect.selection.wide_selectors import ShortlistSelector, StrategySelector
from svmselect.storage.codec import decode_value
from svmselect.storage.directory import ResultsDirectory, report_corruption
from svmselect.storage.journal import Arrays
from svmselect.validation.nested import HeldOutPredictions
from svmselect.validation.permutation import PermutationTest, apply_holm_correction
from svmselect.validation.plan import ValidationPlan

DESCRIPTION = "These results were stored by an earlier svmselect. Run their command again for today's."
_FORMAT_1_REPORT_FILE = re.compile(
    r"report\.html"
    r"|(histogram|sizes|features|weights(-\d+)?|components|ranking|counts|grid|gammas|methods)\.svg"
    r"|(histogram|best_subsets|sizes|features|pairs|clusters|minimal_subsets|usual_selectors|ranking|tuning"
    r"|members)\.csv"
)


def build_kernel_model(**fields: Any) -> KernelModel:
    """Format 1 names no kernel, and stores a linear one as a gamma of 0."""
    return KernelModel(kernel="rbf" if fields["gamma"] else "linear", **fields)


def _find_classes(model: Any) -> np.ndarray:
    return model.classes if hasattr(model, "classes") else _find_classes(model.inner)


def build_shifted_model(inner: Model, cutoff: float = 0.0) -> CalibratedClassifier:
    return CalibratedClassifier(inner=inner, classes=_find_classes(inner), cutoff=cutoff)


def build_selected_model(answer: SelectedModel, ranking: str, **fields: Any) -> SelectedModel:
    return replace(answer, ranking_name=ranking, **fields)


def build_shortlist(columns: np.ndarray, X: np.ndarray, landscape: Arrays, **_: Any) -> Shortlist:
    return Shortlist(columns, X, landscape)


def _select_arrays_by_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(f"{prefix}/"): arrays[name] for name in arrays if name.startswith(f"{prefix}/")}


def _build_learner(settings: dict[str, Any], schema: Schema) -> Learner:
    rule = ScalingRule.from_options(settings["scale"], "mean" if schema.imputed else None)
    if schema.regression:
        return RidgeLearner(settings["alpha"], rule)
    class_weight = None if settings["class_weight"] == "none" else "balanced"
    return SvmLearner(settings["C"], class_weight, rule, kernel=settings["kernel"], gamma=settings["gamma"])


def _build_selector(manifest: dict[str, Any], schema: Schema) -> Selector:
    settings = manifest["settings"]
    options = manifest.get("wishes", {})
    cv = settings.get("cv")
    # --fixed also took a feature's number, or its name in another case.
    names = [feature.name for feature in schema.features]
    fixed = [names[index] for index in map(ColumnFinder(names), settings.get("fixed", ()))]
    shared = {
        "scoring": settings.get("metric"),
        "splitter": Splitter(Shuffled(cv) if isinstance(cv, int) else cv, settings["seed"]),
        "fixed_columns": tuple(np.flatnonzero(np.isin(schema.feature_by_column, fixed)).tolist()),
        "specificity": options.get("specificity"),
    }
    sizes = {"max_features": settings.get("max_features"), "panel_size": options.get("panel_size")}
    if manifest["command"] == "search":
        return SearchSelector(
            learner=_build_learner(settings, schema),
            min_features=settings["min_features"],
            monte_carlo_budget=settings["monte_carlo"],
            predictor=options.get("predictor") or manifest.get("predictor", "average"),
            detects_outliers=False,
            **shared | sizes,
        )
    shared |= {"imputes": schema.imputed}
    shared["learner"] = SvmLearner(scaling_rule=ScalingRule("auto" if manifest["format"] > 1 else "standard"))
    strategy = STRATEGIES[settings["method"]]()
    if not settings.get("panel", settings["shortlist"]):
        return StrategySelector(strategy=strategy, **shared)
    is_ranked = manifest["format"] == 1 or settings["method"] not in ("auto", "none")
    return ShortlistSelector(
        shortlist_size=settings["shortlist"] or None,
        strategy=strategy if is_ranked else None,
        **shared | sizes,
    )


def load_model(directory: ResultsDirectory) -> Model:
    model = decode_value(directory.load_arrays("model"))
    if Schema.from_json(directory.manifest["schema"]).regression:
        return model
    calibration = (
        decode_value(directory.load_arrays("calibration")) if directory.manifest["format"] > 1 else None
    )
    if isinstance(model, OneVsOneModel):
        members = [
            member if isinstance(member, CalibratedClassifier) else build_shifted_model(member)
            for member in model.members
        ]
        model = replace(model, members=[*members])
    classifier = model if isinstance(model, CalibratedClassifier) else build_shifted_model(model)
    return replace(classifier, calibration=calibration)


def _list_summaries(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    summary = manifest.get("summary", {})
    return summary.get("searches", [summary])


def load_run(directory: ResultsDirectory) -> tuple[Run, Arrays]:
    manifest = directory.manifest
    schema = Schema.from_json(manifest["schema"])
    if manifest["format"] == 1 and manifest["command"] == "select":
        arrays = directory.load_arrays(manifest["settings"]["method"])
        if "y" not in arrays:  # Only a shortlist kept the labels.
            arrays["y"] = _find_classes(decode_value(_select_arrays_by_prefix(arrays, "model")))
    else:
        arrays = directory.load_arrays("table")
    selector = _build_selector(manifest, schema)
    run = Run(decode_table(schema, arrays), selector, manifest["settings"].get("pairs", False))
    positives = [summary.get("positive") for summary in _list_summaries(manifest)]
    if manifest["format"] == 1 and selector.metric.uses_positive_class:
        positives = [
            first if first == 1 else second
            for first, second in (data.target.classes for data in run.datasets)
        ]
    elif not directory.is_finished:
        positives = [manifest.get("wishes", {}).get("positive")] * len(run.tables)
    return replace(run, positives=positives), arrays


def _find_stage(directory: ResultsDirectory, pattern: str) -> Arrays:
    """Load the stage that `pattern` matches. Some names end in a digest of the --cv option."""
    names = (path.stem for path in sorted(directory.path.glob("arrays/*.npz")))
    name = next((name for name in names if re.fullmatch(f"{pattern}(-cv-[0-9a-f]+)?", name)), None)
    if name is None:
        raise FileNotFoundError(pattern)
    return directory.load_arrays(name)


def _convert_plan(checks: dict[str, Any]) -> ValidationPlan:
    return ValidationPlan(
        fold_count=checks["n_folds"],
        evaluation_limit=checks.get("stand_in", 0),
        nested_skip_reason=checks["no_nested"],
        permutation_count=checks.get("n_permutations", 0),
        sample_size=checks.get("n_sampled", 0),
        thinning=checks.get("thinning", 1),
        permutation_skip_reason=checks.get("no_permutations", "an earlier svmselect had no such test here"),
    )


def _apply_fold_cutoffs(
    predictions: Predictions, held_out: HeldOutPredictions, target: Any, specificity: float
) -> Predictions:
    """Format 2 decided each fold's rows at the cut-off that the other folds' negative rows gave."""
    scores = target.get_scores(predictions)

    def find_threshold(is_used: np.ndarray | bool) -> float:
        return find_specificity_threshold(specificity, scores[is_used & ~target.is_positive], 1) + 1e-9

    thresholds = np.array(
        [find_threshold(held_out.folds != fold) for fold in range(held_out.folds.max() + 1)]
    )
    decided = predict_by_votes(target.sign * (scores - thresholds[held_out.folds])[:, None], target.classes)
    shifted = predict_by_votes(target.sign * (scores - find_threshold(True))[:, None], target.classes)
    return replace(shifted, values=decided.values)


def _load_format_2_record(
    directory: ResultsDirectory, run: Run, index: int, plan: ValidationPlan
) -> dict[str, Any]:
    manifest = directory.manifest
    options = manifest["wishes"]
    prefix = run.get_stage_prefix(index)
    name = options["predictor"] + (f"-of-{options['panel_size']}" if options["panel_size"] else "")
    if not run.is_search:
        name = manifest["settings"]["method"] + rf"-{name}-from-\d+" * manifest["settings"]["panel"]
    record = {
        "selected": decode_value(_find_stage(directory, prefix + name if run.is_search else f"fit-{name}"))
    }
    if plan.permutation_count:
        thinning = f"-thinned-{plan.thinning}" * (plan.thinning > 1)
        stage = f"{prefix}chance-{plan.permutation_count}-of-{plan.sample_size}{thinning}"
        record["permutation"] = decode_value(_find_stage(directory, stage))
    if plan.fold_count:
        extent = f"-from-{plan.evaluation_limit}" * bool(plan.evaluation_limit)
        record["held_out"] = decode_value(
            _find_stage(directory, f"{prefix}outer-{plan.fold_count}-{name}{extent}")
        )
    if manifest["test"]:
        file_name, digest, shared_count = manifest["test"]
        test = decode_value(_find_stage(directory, f"{prefix}{name}-test-{digest}"))
        record["test_predictions"] = replace(test, file_name=file_name, shared_row_count=shared_count)
    if specificity := options["specificity"]:
        held_out = record["held_out"]
        target = run.datasets[index].target.take_rows(held_out.rows)
        predictions, *others = (
            _apply_fold_cutoffs(stored_predictions, held_out, target, specificity)
            for stored_predictions in (held_out.predictions, *held_out.alternatives.values())
        )
        alternatives = dict(zip(held_out.alternatives, others, strict=True))
        record["held_out"] = replace(held_out, predictions=predictions, alternatives=alternatives)
        if test := record.get("test_predictions"):
            shift = held_out.predictions.decisions[0] - np.asarray(predictions.decisions)[0]
            decided = predict_by_votes(test.predictions.pair_values - shift, target.classes)
            record["test_predictions"] = replace(test, predictions=decided)
    return record


def _convert_permutation_test(arrays: Arrays) -> PermutationTest:
    """Format 1's statistic was the mean of the best scores; where that tied, the mean of all decided."""
    statistics = arrays["statistics"]
    difference, mean_difference = (statistics - statistics[0]).T
    is_as_good = np.where(abs(difference) < 1e-12, mean_difference > -1e-12, difference > 0)
    return PermutationTest(
        statistic=float(statistics[0, 0]),
        null=statistics[1:, 0],
        null_best=arrays["best"][1:],
        null_histogram=pd.DataFrame(
            {"score": arrays["levels"], "share": arrays["counts"] / arrays["counts"].sum()}
        ),
        n_sampled=int(arrays["sizes"][0]),
        p_value=float(is_as_good.mean()),
    )


def _load_format_1_search(
    directory: ResultsDirectory, run: Run, index: int, plan: ValidationPlan
) -> dict[str, Any]:
    data = run.datasets[index]
    prefix = run.get_stage_prefix(index)
    is_best = np.isin(data.feature_by_column, _list_summaries(directory.manifest)[index]["best_features"])
    record: dict[str, Any] = {"selected": SelectedModel(load_model(directory), np.flatnonzero(is_best))}
    if plan.permutation_count:
        arrays = directory.load_arrays(f"{prefix}permutations-{plan.permutation_count}-of-{plan.sample_size}")
        record["permutation"] = _convert_permutation_test(arrays)
    if plan.fold_count:
        arrays = directory.load_arrays(
            f"{prefix}nested-{plan.fold_count}-{directory.manifest.get('predictor', 'average')}"
        )
        own, best = (
            Predictions(data.target.classes[arrays[f"{model}predict"]], arrays[f"{model}decision_function"])
            for model in ("", "best_")
        )
        rows = np.arange(len(own.values))
        selected_columns = list(map(np.flatnonzero, arrays["chosen"]))
        record["held_out"] = HeldOutPredictions(
            rows, np.full(len(rows), -1), own, {BEST_SUBSET: best}, selected_columns
        )
    return record


def _load_format_1_selection(directory: ResultsDirectory) -> dict[str, Any]:
    """It keeps no held-out predictions, so its errors come from the stored summary."""
    arrays = directory.load_arrays(directory.manifest["settings"]["method"])
    cv_results, members = (
        pd.DataFrame(_select_arrays_by_prefix(arrays, name)) for name in ("tried", "members")
    )
    selected = SelectedModel(
        load_model(directory),
        arrays["chosen"],
        importances=arrays["importances"],
        ranking_name=members["ranking"][0],
    )
    if "shortlist" in arrays:
        shortlist = Shortlist(
            arrays["shortlist"], arrays["shortlist_X"], _select_arrays_by_prefix(arrays, "landscape")
        )
        selected = replace(selected, shortlist=shortlist)
    else:
        selected = replace(
            selected, tuning=TuningResult(cv_results, members, float(arrays["C"]), arrays["gamma"])
        )
    summary = directory.manifest["summary"]
    reason = (
        "this directory does not keep each row's prediction"
        if summary["cv_folds"]
        else "switched off by --nested 0"
    )
    return {
        "selected": selected,
        "plan": _convert_plan({"n_folds": 0, "no_nested": reason}),
        "stored_summary": summary,
    }


def load_records(directory: ResultsDirectory, run: Run) -> list[dict[str, Any]]:
    """Return the stored fields of each result of a finished run."""
    manifest = directory.manifest
    if manifest["format"] == 1 and not run.is_search:
        records = [_load_format_1_selection(directory)]
    else:
        load_record = _load_format_1_search if manifest["format"] == 1 else _load_format_2_record
        plans = map(_convert_plan, manifest["checks"] if run.is_search else [manifest["checks"]])
        records = [
            load_record(directory, run, index, plan) | {"plan": plan} for index, plan in enumerate(plans)
        ]
    p_values = apply_holm_correction(
        [record["permutation"].p_value if "permutation" in record else 1.0 for record in records]
    )
    for record, p_value in zip(records, p_values, strict=True):
        record["p_value_adjusted"] = p_value if "permutation" in record else None
        record["selected"] = replace(record["selected"], description=DESCRIPTION)
        if "compared" in manifest["summary"]:
            record.setdefault("stored_summary", {"compared": manifest["summary"]["compared"]})
    return records


def is_same_run(directory: ResultsDirectory, run: Run) -> bool:
    """Return whether the same command made this older directory. Its defaults may have changed since."""
    if directory.manifest.get("command") != ("search" if run.is_search else "select"):
        return False
    with report_corruption(directory.path):
        manifest = directory.manifest
        schema = Schema.from_json(manifest["schema"])
        old = _build_selector(manifest, schema)
        arrays = directory.load_arrays("table") if directory.has_arrays("table") else {}
    new_arrays = run.to_arrays()
    names = ("kind", "metric", "seed", "fixed_columns", "min_features", "max_features", "monte_carlo_budget")
    return (
        all(getattr(old, name, None) == getattr(run.selector, name, None) for name in names)
        and schema.column_names == run.table.names
        and all(
            np.array_equal(arrays[name], new_arrays[name], equal_nan=arrays[name].dtype.kind == "f")
            for name in arrays.keys() & new_arrays.keys() & {"X", "y"}
        )
    )


def _has_same_scores(directory: ResultsDirectory, run: Run) -> bool:
    """Format 1 had other fingerprints, so compare a finished search's inputs instead."""
    if directory.manifest["format"] > 1 or not (directory.is_finished and run.is_search):
        return directory.manifest.get("fingerprint") == run.fingerprint
    old_run, old_arrays = load_run(directory)
    folds = {name: array for name, array in run.to_arrays().items() if name.startswith(("folds-", "tests-"))}
    has_same_folds = all(np.array_equal(old_arrays.get(name, ()), array) for name, array in folds.items())
    return has_same_folds and old_run.fingerprint == run.fingerprint


def archive_results(directory: ResultsDirectory, run: Run) -> str:
    """Copy older results whole into a subdirectory, and keep only the scores that are still valid."""
    archive = directory.path / f"format-{directory.manifest['format']}"
    if not archive.exists():
        temporary_directory = archive.with_suffix(".unfinished")
        ignored = shutil.ignore_patterns("format-[0-9]*", ".*")
        shutil.copytree(directory.path, temporary_directory, ignore=ignored, dirs_exist_ok=True)
        temporary_directory.rename(archive)
    keeps_scores = _has_same_scores(directory, run)
    for path in [*directory.path.glob("arrays/*.npz"), *directory.path.glob("*.journal")]:
        if path.stem != "table" and not (keeps_scores and path.stem.endswith("-landscape")):
            path.unlink()
    directory.delete_report()
    for parent in (directory.path, *directory.path.glob("pair-*"), directory.path / "shortlist"):
        for path in parent.glob("*"):
            if _FORMAT_1_REPORT_FILE.fullmatch(path.name):
                path.unlink()
    directory.reset_manifest(run.fingerprint)
    restart = "" if keeps_scores else " They cannot be reused, so the work starts again."
    location = f"Its results are kept, unchanged, in {archive}."
    return f"{directory.path} is from an earlier svmselect. {location}{restart}"
