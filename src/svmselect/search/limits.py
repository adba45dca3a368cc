"""Refuse a search that would not finish, and suggest only options that would."""

from dataclasses import replace

from svmselect.errors import InputError, format_count, format_duration
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import SubsetSpace

MAX_SEARCH_SECONDS = 7 * 86400
SUGGESTED_SECONDS = 600
MAX_COUNT_DIGITS = 250  # Estimates hold the number of subsets as a float.
MAX_RANK_DIGITS = 18  # Ranks are 64-bit integers.
SUGGESTED_EVALUATIONS = 1_000_000
SUGGESTED_ITEM_LIMIT = 10  # For Monte Carlo.
SAMPLER_STEP_SECONDS = 5e-7  # Nominal, without the scoring.


def estimate_evaluation_seconds(problem: SearchProblem) -> float:
    """Return the nominal seconds of one Monte Carlo step."""
    return SAMPLER_STEP_SECONDS + problem.seconds_per_subset * problem.cold_start_factor


def _format_subset_count(space: SubsetSpace) -> str:
    digits = space.log10_subsets
    return (
        format_count(space.n_subsets, "subset")
        if digits < MAX_COUNT_DIGITS
        else f"over 1e{int(digits)} subsets"
    )


def _limit_size(problem: SearchProblem, max_size: int) -> SearchProblem:
    return problem.replace_space(replace(problem.space, max_size=max_size))


def _suggest_size_limit(problem: SearchProblem, worker_count: float, size_option: str) -> str | None:
    """Suggest the largest limit that takes minutes, but allow longer for up to two free features."""
    suggestion = None
    for size in range(problem.space.min_size, problem.space.max_size):
        limited = _limit_size(problem, size)
        if limited.space.log10_subsets > MAX_RANK_DIGITS:
            break
        seconds = limited.space.n_subsets * limited.seconds_per_subset / worker_count
        is_optional = suggestion and limited.space.max_count > 2
        if seconds > (SUGGESTED_SECONDS if is_optional else MAX_SEARCH_SECONDS):
            break
        workload = f"{_format_subset_count(limited.space)}, about {format_duration(seconds)}"
        suggestion = f"use {size_option}{size} ({workload})"
    return suggestion


def _suggest_sampling(problem: SearchProblem, worker_count: float, options: tuple[str, str]) -> str | None:
    space = problem.space
    size_option, sampling_option = options
    size = min(max(len(space.fixed) + SUGGESTED_ITEM_LIMIT, space.min_size), space.max_size)
    for sampled, suggestion in (
        (problem, f"sample the subsets with {sampling_option}"),
        (
            _limit_size(problem, size),
            f"sample the smaller subsets with {size_option}{size} and {sampling_option}",
        ),
    ):
        seconds = SUGGESTED_EVALUATIONS * estimate_evaluation_seconds(sampled) / worker_count
        if sampled.space.log10_subsets <= MAX_COUNT_DIGITS and seconds <= MAX_SEARCH_SECONDS:
            return suggestion
    return None


def _format_suggestions(problem: SearchProblem, worker_count: float, options: tuple[str, str]) -> str:
    suggestions = (
        _suggest_size_limit(problem, worker_count, options[0]),
        _suggest_sampling(problem, worker_count, options),
    )
    sentence = ", or ".join(filter(None, suggestions)) or "keep fewer features, or allow smaller subsets"
    return f"{sentence[0].upper()}{sentence[1:]}."


def check_exhaustive(problem: SearchProblem, worker_count: float, options: tuple[str, str]) -> None:
    """Raise InputError if scoring every subset would take over MAX_SEARCH_SECONDS."""
    space = problem.space
    if space.log10_subsets > MAX_COUNT_DIGITS:
        cause = f"it has {_format_subset_count(space)}"
    elif (seconds := space.n_subsets * problem.seconds_per_subset / worker_count) > MAX_SEARCH_SECONDS:
        cause = f"{_format_subset_count(space)} would take about {format_duration(seconds)}"
    else:
        return
    raise InputError(
        f"The search is too large: {cause}. {_format_suggestions(problem, worker_count, options)}"
    )


def check_countable(problem: SearchProblem, worker_count: float, options: tuple[str, str]) -> None:
    """Raise InputError if the number of subsets has over MAX_COUNT_DIGITS digits."""
    if problem.space.log10_subsets > MAX_COUNT_DIGITS:
        suggestions = _format_suggestions(problem, worker_count, options)
        raise InputError(f"There are {_format_subset_count(problem.space)}, too many to count. {suggestions}")
