"""One run's inputs, and their stored form: the manifest's settings and the table's arrays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from scipy import sparse

from svmselect.cross_validation import Folds, Partition, Shuffled, Splitter
from svmselect.dataset import Dataset, Task, build_target
from svmselect.io.schema import Schema
from svmselect.io.table import Table
from svmselect.learners.base import Learner
from svmselect.learners.registry import LEARNERS
from svmselect.models.base import split_by_class_pair
from svmselect.preprocessing import ScalingRule
from svmselect.selection.base import Selector
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.strategies import STRATEGIES, get_strategy_name
from svmselect.selection.wide_selectors import ShortlistSelector, StrategySelector
from svmselect.storage.codec import decode_value, encode_value
from svmselect.storage.fingerprint import compute_fingerprint
from svmselect.storage.journal import Arrays

SELECTORS = {selector.kind: selector for selector in (SearchSelector, ShortlistSelector, StrategySelector)}


def _encode_learner(learner: Learner) -> dict[str, Any]:
    settings = asdict(learner) | {"name": learner.name}  # type: ignore[call-overload]
    if isinstance(settings.get("class_weight"), dict):  # JSON's keys are strings, and labels may not be.
        settings["class_weight"] = list(settings["class_weight"].items())
    return settings


def _decode_learner(name: str, scaling_rule: dict[str, Any], **settings: Any) -> Learner:
    if isinstance(settings.get("class_weight"), list):
        settings["class_weight"] = dict(settings["class_weight"])
    return LEARNERS[name](scaling_rule=ScalingRule(**scaling_rule), **settings)  # type: ignore[call-arg]


def _encode_selector(selector: Selector) -> dict[str, Any]:
    """A user's own splitter is not stored; the folds that it made are."""
    settings = {field.name: getattr(selector, field.name) for field in fields(selector)}
    cv = selector.splitter.cv
    settings["splitter"] = {"cv": cv if isinstance(cv, Shuffled | str) else None, "seed": selector.seed}
    settings["learner"] = _encode_learner(selector.learner)
    if strategy := settings.get("strategy"):
        settings["strategy"] = asdict(strategy) | {"name": get_strategy_name(strategy)}
    return settings | {"kind": selector.kind}


def _decode_selector(
    kind: str, splitter: dict[str, Any], learner: dict[str, Any], **settings: Any
) -> Selector:
    cv = Shuffled(splitter["cv"]) if isinstance(splitter["cv"], int) else splitter["cv"]
    if strategy := dict(settings.get("strategy") or {}):
        settings["strategy"] = STRATEGIES[strategy.pop("name")](**strategy)
    settings["fixed_columns"] = tuple(settings["fixed_columns"])
    return SELECTORS[kind](
        splitter=Splitter(cv, splitter["seed"]), learner=_decode_learner(**learner), **settings
    )


def _encode_folds(number: int, folds: Folds, row_count: int) -> Arrays:
    if isinstance(folds, Partition):
        return {f"folds-{number}": folds.fold_by_row}
    train_counts, test_counts = (
        np.array([np.bincount(fold[part], minlength=row_count) for fold in folds], np.uint8)
        for part in (0, 1)
    )
    return {f"trains-{number}": train_counts, f"tests-{number}": test_counts}


def decode_folds(arrays: Arrays, number: int) -> Folds | None:
    """Return the folds of the search `number`. Format 2 stores only held-out rows, as a partition."""

    def list_rows(counts: np.ndarray) -> list[np.ndarray]:
        return [np.repeat(np.arange(len(row)), row) for row in counts]

    partition = Partition(arrays[f"folds-{number}"]) if f"folds-{number}" in arrays else None
    if f"trains-{number}" not in arrays:
        return partition
    tests = partition.tests if partition else list_rows(arrays[f"tests-{number}"])
    return list(zip(list_rows(arrays[f"trains-{number}"]), tests, strict=True))


def decode_table(schema: Schema, arrays: Arrays) -> Table:
    """Formats 1 and 2 of `select` lack the measurements, which are then 0."""
    X = sparse.csr_array((len(arrays["y"]), len(schema.column_names)))
    if "X" in arrays:
        X = arrays["X"]
    elif "sparse/kind" in arrays:
        X = decode_value({name.removeprefix("sparse/"): part for name, part in arrays.items() if "/" in name})
    optional = {name: arrays[name] for name in ("groups", "rows", "identifiers", "order") if name in arrays}
    return Table(X, arrays["y"], schema, **optional)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Run:
    """A table and a selector, which runs on all rows or, with `pairs`, on each pair of classes."""

    table: Table
    selector: Selector
    pairs: bool = False
    positives: Sequence[Any] = ()  # The positive class of each of `tables`; None takes the default.
    prevalence: float | None = None
    horizon: float | None = None

    @classmethod
    def from_settings(cls, table: Table, selector: dict[str, Any], **settings: Any) -> Self:
        return cls(table, _decode_selector(**selector), **settings)

    def to_settings(self) -> dict[str, Any]:
        """Record the positive classes in force, so that a later default cannot change their meaning."""
        positives = [data.target.positive_label for data in self.datasets]
        settings = {
            "pairs": self.pairs,
            "positives": positives,
            "prevalence": self.prevalence,
            "horizon": self.horizon,
        }
        return {"selector": _encode_selector(self.selector), **settings}

    @property
    def is_search(self) -> bool:
        return isinstance(self.selector, SearchSelector)

    @cached_property
    def tables(self) -> list[Table]:
        if not self.pairs:
            return [self.table]
        classes, codes = np.unique(self.table.y, return_inverse=True)
        return [self.table.take_rows(rows) for rows, _ in split_by_class_pair(codes, len(classes))]

    @cached_property
    def datasets(self) -> list[Dataset]:
        datasets = []
        for table, positive in zip_longest(self.tables, self.positives):
            target = build_target(Task(table.schema.task), table.y, positive, self.prevalence, self.horizon)
            X = table.to_dense() if self.is_search else table.X
            features = tuple(table.schema.feature_by_column)
            datasets.append(Dataset(X, target, table.names, features, table.groups, table.order))
        return datasets

    def get_stage_prefix(self, index: int) -> str:
        return f"search-{index + 1}-" if self.is_search else ""

    @cached_property
    def fingerprint(self) -> str:
        # Logged and plain columns differ in their values, so the schema adds nothing.
        return compute_fingerprint(studies=list(map(self.selector.compute_fingerprint, self.datasets)))

    def to_arrays(self) -> Arrays:
        table = self.table
        identifiers = None if table.identifiers is None else table.identifiers.astype(str)
        optional = {"groups": table.groups, "identifiers": identifiers, "order": table.order}
        arrays = {"y": np.array(table.y.tolist()) if table.y.dtype == object else table.y, "rows": table.rows}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        if sparse.issparse(table.X) and not self.is_search:
            return arrays | {f"sparse/{name}": part for name, part in encode_value(table.X).items()}
        arrays["X"] = table.to_dense()
        if isinstance(self.selector, SearchSelector):
            for number, data in enumerate(self.datasets, 1):
                arrays |= _encode_folds(number, self.selector.build_problem(data).folds, len(data))
        return arrays
