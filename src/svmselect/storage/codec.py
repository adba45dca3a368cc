"""Convert between typed results and named arrays, which run no code when they are loaded.

The stored names of classes and fields are part of the results format, so they never change. Code may rename
or move a class or a field, provided that its entry here follows. A new field needs a default, because older
files lack it.
"""

from collections import defaultdict
from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from svmselect.storage.journal import Arrays

# Stored kind: the class, or a function that builds it, as "module:name" within svmselect.
KINDS = {
    # Models
    "linear": "models.linear:LinearClassifier",
    "regression": "models.linear:RegressionModel",
    "proportional hazards": "models.linear:ProportionalHazardsModel",
    "pairs": "models.base:OneVsOneModel",
    "remapped": "models.base:RemappedModel",
    "filled": "models.base:ImputingModel",
    "classifier": "models.calibration:CalibratedClassifier",
    "calibration": "models.calibration:Calibration",
    "scaling": "preprocessing:Scaling",
    "responses": "models.base:Predictions",
    # Written only by formats 1 and 2
    "kernel": "results.legacy:build_kernel_model",
    "shifted": "results.legacy:build_shifted_model",
    "fit": "results.legacy:build_selected_model",
    "shortlist": "results.legacy:build_shortlist",
    # Kernel models
    "kernel svm": "models.kernel:KernelModel",
    "average": "models.kernel:AverageModel",
    "kernel sum": "models.kernel:KernelSum",
    "scaled kernels": "models.kernel:ScaledKernels",
    # Selection and validation
    "answer": "selection.base:SelectedModel",
    "tuning": "selection.base:TuningResult",
    "shortlisted columns": "selection.base:Shortlist",
    "held out": "validation.nested:HeldOutPredictions",
    "test rows": "results.result:TestPredictions",
    "baseline": "results.result:BaselineResult",
    # Permutation test
    "permutation test": "validation.permutation:PermutationTest",
    # Landscapes
    "scores": "landscape.scores:Scores",
    "complete": "landscape.exact:Complete",
    "histogram": "landscape.histogram:Histogram",
    "tallies": "landscape.space:ItemStatistics",
    "ties": "landscape.exact:Ties",
    "leaders": "landscape.exact:TopSubsets",
    "priorities": "landscape.weighting:Priorities",
    "summary": "landscape.exact:Summary",
    "scored": "landscape.estimated:ScoredSubsets",
    "cells": "landscape.estimated:VisitHistogram",
    "visits": "landscape.estimated:VisitSample",
    "progress": "landscape.estimated:SamplerState",
    "sampled": "landscape.estimated:MonteCarloResult",
}

# Stored kind, or a class name in a fingerprint: {field name in the code: stored field name}.
FIELDS: dict[str, dict[str, str]] = {
    # Models
    "linear": {"fill_values": "filler"},
    "filled": {"fill_values": "filler"},
    "regression": {"fill_values": "filler"},
    "scaling": {"fill_values": "filler"},
    "remapped": {"source_columns": "places"},
    "responses": {"values": "predictions"},
    "RidgeLearner": {"scaling_rule": "scaling", "rank_tolerance": "cutoff"},
    # Kernel models
    "kernel sum": {"terms": "parts"},
    "scaled kernels": {"column_factors": "stretches"},
    # Selection and validation
    "answer": {"columns": "chosen"},
    "tuning": {"cv_results": "tried"},
    "held out": {"predictions": "responses", "selected_columns": "chosen"},
    "test rows": {"predictions": "responses", "row_numbers": "rows"},
    # Permutation test
    # Monte Carlo
    "cells": {"chains": "ladders"},
    "visits": {"chains": "ladders"},
    "progress": {
        "beam_round": "n_scouted",
        "replica_groups": "walkers",
        "beam": "found",
        "histograms": "halves",
        "samples": "kept",
        "phase_histograms": "new_cells",
        "phase_samples": "new_visits",
    },
    "sampled": {"histograms": "halves", "sample": "kept", "beam": "found", "is_finished": "finished"},
    # Landscapes
    "histogram": {"best_scores": "best", "best_counts": "n_best"},
    "ties": {"statistics": "tallies"},
    "summary": {"statistics": "tallies", "top_subsets": "leaders"},
}

# Class name in the code: its name in fingerprints.
FINGERPRINT_CLASSES: dict[str, str] = {"SvmLearner": "Svm", "RidgeLearner": "RidgeSettings"}

_KIND_BY_CLASS_NAME = {f"svmselect.{class_name}": kind for kind, class_name in KINDS.items()}


def _split_value(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the stored kind of `value` and its named parts, or None for a scalar or an array."""
    if kind := _KIND_BY_CLASS_NAME.get(f"{type(value).__module__}:{type(value).__name__}"):
        stored_names = FIELDS.get(kind, {})
        names = [field.name for field in fields(value)]
        return kind, {stored_names.get(name, name): getattr(value, name) for name in names}
    if value is None:
        return "none", {}
    if isinstance(value, list):
        return "list", {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict):
        return "dict", value
    if isinstance(value, pd.DataFrame):
        return "table", {name: np.array(value[name].tolist()) for name in value}
    if sparse.issparse(value):
        return "csr", {name: getattr(value, name) for name in ("data", "indices", "indptr", "shape")}
    return None


def encode_value(value: Any) -> Arrays:
    """Flatten a dataclass in `KINDS`, with the lists, dicts, tables and arrays that it contains."""
    if isinstance(value, dict) and all(isinstance(part, np.ndarray) for part in value.values()):
        return {"kind": np.array("arrays")} | {f"named/{name}": part for name, part in value.items()}
    if (split := _split_value(value)) is None:
        array = np.asarray(value)
        return {"value": np.array(array.tolist()) if array.dtype == object else array}
    kind, parts = split
    arrays = {"kind": np.array(kind)}
    for name, part in parts.items():
        arrays |= {f"{name}/{path}": array for path, array in encode_value(part).items()}
    return arrays


def decode_value(arrays: Arrays) -> Any:
    """Invert `encode_value`. Only the classes in `KINDS` can be instantiated."""
    if "value" in arrays:
        return arrays["value"] if arrays["value"].ndim else arrays["value"].item()
    if arrays["kind"] == "arrays":
        return {name.removeprefix("named/"): part for name, part in arrays.items() if name != "kind"}
    arrays_by_part: dict[str, Arrays] = defaultdict(dict)
    for path, array in arrays.items():
        name, separator, remainder = path.partition("/")
        if separator:
            arrays_by_part[name][remainder] = array
    parts = {name: decode_value(part) for name, part in arrays_by_part.items()}
    match str(arrays["kind"]):
        case "none":
            return None
        case "list":
            return [parts[str(index)] for index in range(len(parts))]
        case "dict":
            return parts
        case "table":
            return pd.DataFrame(parts)
        case "csr":
            matrix = sparse.csr_array(
                (parts["data"], parts["indices"], parts["indptr"]), tuple(parts["shape"])
            )
            matrix.check_format()
            return matrix
        case kind:
            field_names = {stored: name for name, stored in FIELDS.get(kind, {}).items()}
            arguments = {field_names.get(stored, stored): part for stored, part in parts.items()}
            return resolve_name(f"svmselect.{KINDS[kind]}")(**arguments)
