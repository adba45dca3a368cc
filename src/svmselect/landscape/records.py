"""Build a landscape from a search's stored arrays, in either results format."""

import numpy as np

from svmselect.landscape.base import Landscape, SearchMethod
from svmselect.landscape.estimated import (
    EstimatedLandscape,
    MonteCarloResult,
    ScoredSubsets,
    VisitHistogram,
    VisitSample,
)
from svmselect.landscape.exact import Complete, CompleteLandscape, Summary, SummaryLandscape, Ties, TopSubsets
from svmselect.landscape.histogram import Histogram
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.scores import Scores
from svmselect.landscape.space import FeatureSubsets, ItemStatistics
from svmselect.storage.codec import decode_value
from svmselect.storage.journal import Arrays

FORMAT_1_TOP_COUNT = 100
_LANDSCAPE_TYPES = {
    Complete: CompleteLandscape,
    Summary: SummaryLandscape,
    MonteCarloResult: EstimatedLandscape,
}


def _decode_format_1_summary(problem: SearchProblem, arrays: Arrays) -> Summary:
    levels, counts = arrays["levels"], arrays["counts"]
    best_levels = len(levels) - 1 - np.argmax(counts[::-1] > 0, axis=0)
    best_counts = counts[best_levels, np.arange(len(best_levels))]
    best_scores = np.where(best_counts > 0, levels[best_levels], -np.inf)
    sums = counts * levels[:, None]
    all_statistics, tie_statistics = (
        ItemStatistics(*(arrays[f"{scope}_{part}"] for part in ("total", "singles", "pairs")))
        for scope in ("all", "best")
    )
    return Summary(
        arrays.get("order", problem.space.order),
        Histogram(
            problem.metric.perfect, 0, levels, counts, sums, best_scores, best_counts
        ).normalize_levels(),
        all_statistics,
        Ties(float(levels[-1]), tie_statistics, arrays["ties"], int(arrays["cutoff"])),
        TopSubsets(FORMAT_1_TOP_COUNT, arrays["leaders"], arrays["leader_scores"]),
        priorities=None,
    )


def _decode_format_1_subsets(arrays: Arrays, prefix: str) -> ScoredSubsets:
    items = arrays[f"{prefix}_items"]
    subsets = FeatureSubsets(items, arrays[f"{prefix}_counts"]).sort_items()  # Format 1 left rows unsorted.
    return ScoredSubsets(*subsets.pad_items(items.shape[1]), arrays[f"{prefix}_scores"])


def _decode_format_1_monte_carlo(arrays: Arrays) -> MonteCarloResult:
    histograms = []
    for half in np.unique(arrays["cell_half"]):
        chains, counts, scores, visits = (
            arrays[f"cell_{part}"][arrays["cell_half"] == half]
            for part in ("ladder", "count", "score", "visits")
        )
        histograms.append(VisitHistogram(chains, counts, scores, visits, is_binned=False))
    sample = VisitSample(_decode_format_1_subsets(arrays, "kept"), arrays["kept_ladder"])
    beam = _decode_format_1_subsets(arrays, "found")
    return MonteCarloResult(
        arrays["order"], arrays["betas"], histograms, sample, beam, bool(arrays["finished"])
    )


def _decode_result(problem: SearchProblem, arrays: Arrays) -> Complete | Summary | MonteCarloResult:
    if "kind" in arrays:  # Format 1 did not name the kind.
        return decode_value(arrays)
    if "codes" in arrays:
        return Complete(arrays["order"], Scores(arrays["codes"], arrays["levels"]))
    return (
        _decode_format_1_monte_carlo(arrays)
        if "betas" in arrays
        else _decode_format_1_summary(problem, arrays)
    )


def read_landscape(problem: SearchProblem, method: SearchMethod, arrays: Arrays) -> Landscape:
    result = _decode_result(problem, arrays)
    return _LANDSCAPE_TYPES[type(result)](problem, method, result)
