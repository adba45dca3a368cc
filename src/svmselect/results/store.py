"""Save a run's results in a directory, and load them from any released format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from svmselect import __version__
from svmselect.dataset import Dataset
from svmselect.errors import InputError
from svmselect.io.schema import Schema
from svmselect.landscape.base import Landscape
from svmselect.models.base import Model, OneVsOneModel
from svmselect.models.calibration import CalibratedClassifier, Calibration
from svmselect.parallel import JournalReplayer
from svmselect.results import legacy
from svmselect.results.result import SelectionResult
from svmselect.results.run import Run, decode_folds, decode_table
from svmselect.selection.base import Shortlist
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide_selectors import ShortlistSelector
from svmselect.storage.codec import decode_value, encode_value
from svmselect.storage.directory import FORMAT, ResultsDirectory, report_corruption
from svmselect.storage.journal import Arrays, Journal
from svmselect.validation.plan import ValidationPlan

STOPPED_REASON = "the run was stopped first; the same command resumes it"


def describe_run(run: Run, source: str) -> dict[str, Any]:
    """Return the manifest's entries that a report quotes."""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scikit-learn"))
    return {
        "command": "search" if run.is_search else "select",
        "source": source,
        "contents": run.table.summary(),
        "notes": run.table.notes,
        "software": f"svmselect {__version__} ({libraries})",
    }


@contextmanager
def open_run(
    run: Run, path: Path, source: str, print_status: Callable[[str], None], **entries: Any
) -> Iterator[ResultsDirectory]:
    """Lock the run's directory and record its inputs, so that it can be read even if the run is stopped."""
    with ResultsDirectory.acquire(
        path, run.fingerprint, lambda older: legacy.is_same_run(older, run)
    ) as directory:
        if directory.manifest["format"] < FORMAT:
            print_status(legacy.archive_results(directory, run))
        directory.save_arrays("table", run.to_arrays())
        directory.manifest.pop("summary", None)
        schema = run.table.schema.to_json()
        settings = run.to_settings() if run.selector.learner.is_compiled else None
        directory.update_manifest(**describe_run(run, source), schema=schema, settings=settings, **entries)
        yield directory


def combine_models(models: list[Any], labels: np.ndarray) -> Model:
    """Return the only model, or the one-vs-one classifier of each pair's."""
    if len(models) == 1:
        return models[0]
    classes, class_sizes = np.unique(labels, return_counts=True)
    columns = np.unique(np.concatenate([model.columns for model in models]))
    calibration = None
    if all(model.calibration for model in models):
        slopes = np.concatenate([model.calibration.slopes for model in models])
        offsets = np.concatenate([model.calibration.offsets for model in models])
        calibration = Calibration(slopes, offsets, class_sizes)
    voting = OneVsOneModel(classes=classes, columns=columns, members=models)
    return CalibratedClassifier(inner=voting, classes=classes, calibration=calibration)


def save_results(directory: ResultsDirectory, run: Run, results: list[SelectionResult]) -> None:
    """Store everything that `load_results` reads. The manifest's summary marks the run as finished."""
    summaries = [result.summary() for result in results]
    summary = {"searches": summaries} if run.is_search else summaries[0]
    if not run.selector.learner.is_compiled:  # Such a model could be stored only as a pickle.
        directory.update_manifest(summary=summary)
        return
    directory.save_arrays(
        "model", encode_value(combine_models([result.model for result in results], run.table.y))
    )
    for number, result in enumerate(results, 1):
        record = {
            "selected": replace(result.selected, model=None, landscape=None, landscape_arrays=None),  # type: ignore[arg-type]
            "held_out": result.held_out,
            "permutation": result.permutation,
            "p_value_adjusted": result.p_value_adjusted,
            "test_predictions": result.test_predictions,
            "baselines": [replace(baseline, model=None) for baseline in result.baselines],
        }
        directory.save_arrays(f"result-{number}", encode_value(record))
        if (scores := result.selected.landscape_arrays) and not directory.has_arrays(
            name := f"search-{number}-landscape"
        ):
            directory.save_arrays(name, scores)
    directory.update_manifest(plans=[asdict(result.plan) for result in results], summary=summary)


def load_run(directory: ResultsDirectory) -> tuple[Run, Arrays]:
    """Return the run's inputs, and the table's arrays, which include the folds."""
    if directory.manifest["format"] < FORMAT:
        return legacy.load_run(directory)
    arrays = directory.load_arrays("table")
    table = decode_table(Schema.from_json(directory.manifest["schema"]), arrays)
    return Run.from_settings(table, **directory.manifest["settings"]), arrays


def load_delivered_model(directory: ResultsDirectory) -> Model:
    if not directory.is_finished:
        raise InputError(
            f"{directory.path} holds no model yet. Run the command that made it again, to its end."
        )
    if directory.manifest.get("settings", {}) is None:
        raise InputError(f"{directory.path} holds only a report: a scikit-learn estimator cannot be stored.")
    if directory.manifest["format"] < FORMAT:
        return legacy.load_model(directory)
    return decode_value(directory.load_arrays("model"))


def _load_records(directory: ResultsDirectory, run: Run) -> list[dict[str, Any]]:
    """Return the stored fields of each of a finished run's results."""
    if directory.manifest["format"] < FORMAT:
        records = legacy.load_records(directory, run)
    else:
        records = [
            decode_value(directory.load_arrays(f"result-{number}")) | {"plan": ValidationPlan(**plan)}
            for number, plan in enumerate(directory.manifest["plans"], 1)
        ]
    model: Any = load_delivered_model(directory)
    models = model.inner.members if len(records) > 1 else [model]
    return [
        record | {"model": model, "selected": replace(record["selected"], model=model)}
        for record, model in zip(records, models, strict=True)
    ]


def _load_landscape(
    directory: ResultsDirectory,
    name: str,
    selector: SearchSelector,
    data: Dataset,
    arrays: Arrays,
    number: int,
) -> Landscape | None:
    """Load a search's scores; those of a stopped search come from its journal."""
    problem = replace(selector.build_problem(data), given_folds=decode_folds(arrays, number))
    scores: Arrays = {}
    if directory.is_finished or directory.has_arrays(name):
        scores = directory.load_arrays(name)
    elif directory.manifest["format"] > 1:
        with (
            suppress(FileNotFoundError),
            Journal(directory.get_journal_path(name), read_only=True) as journal,
        ):
            scores = selector.method.search(problem, JournalReplayer(journal))
    return selector.method.load_landscape(problem, scores) if scores else None


def _summarise_stopped_search(selector: SearchSelector, landscape: Landscape) -> dict[str, Any]:
    """A stopped run stores no model, so derive one from the scores that it has."""
    selected = selector.select_from(landscape)
    plan = ValidationPlan(nested_skip_reason=STOPPED_REASON, permutation_skip_reason=STOPPED_REASON)
    return {"selected": selected, "model": selected.model, "plan": plan}


def _restore_shortlist_values(data: Dataset, shortlist: Shortlist) -> Dataset:
    """Give `data` the only measurements that formats 1 and 2 of `select` store."""
    entries = sparse.coo_array(shortlist.X)
    X = sparse.csr_array((entries.data, (entries.row, shortlist.columns[entries.col])), data.X.shape)
    return replace(data, X=X)


def load_results(directory: ResultsDirectory) -> list[SelectionResult]:
    """Load a run's results, without running any stage. A stopped search gives the scores that it has."""
    if "command" not in directory.manifest:
        raise InputError(f"{directory.path} does not come from `svmselect search` or `svmselect select`.")
    results = []
    with report_corruption(directory.path):
        run, arrays = load_run(directory)
        selector = run.selector
        has_measurements = run.is_search or directory.manifest["format"] == FORMAT
        records: list[dict[str, Any]] = (
            _load_records(directory, run) if directory.is_finished else [{} for _ in run.datasets]
        )
        for index, (table, data, record) in enumerate(zip(run.tables, run.datasets, records, strict=True)):
            if isinstance(selector, SearchSelector):
                name = f"{run.get_stage_prefix(index)}landscape"
                if (landscape := _load_landscape(directory, name, selector, data, arrays, index + 1)) is None:
                    continue
                record = record or _summarise_stopped_search(selector, landscape)
                record["selected"] = replace(record["selected"], landscape=landscape)
            elif record and isinstance(selector, ShortlistSelector):
                shortlist = record["selected"].shortlist
                landscape = selector.load_landscape(data, shortlist)
                record["selected"] = replace(record["selected"], landscape=landscape)
                data = data if has_measurements else _restore_shortlist_values(data, shortlist)
            if record:
                record |= {"data": data, "has_measurements": has_measurements}
                results.append(SelectionResult(selector=selector, source_table=table, **record))
    if not results:
        raise InputError(f"The run in {directory.path} has no results yet. Run its command again to resume.")
    return results


def load_searches(path: str | Path) -> list[SelectionResult]:
    """Load the results of `svmselect search`.

    Parameters
    ----------
    path : str or Path
        The results directory, of any released format. A stopped search gives partial results.

    Returns
    -------
    list of SelectionResult
        One for each search, with its `landscape`, `permutation`, `nested`, `equation` and `test`.
    """
    directory = ResultsDirectory.from_path(path)
    if directory.manifest.get("command") != "search":
        raise InputError(f"{directory.path} does not come from `svmselect search`.")
    return load_results(directory)
