"""The errors and warnings that svmselect raises on purpose, and the formatting that their messages share."""

import difflib
from collections.abc import Iterable
from decimal import Decimal

MAX_SUGGESTED_NAMES = 20
_TIME_UNITS = (("year", 365 * 86400), ("day", 86400), ("hour", 3600), ("minute", 60))


class InputError(ValueError):
    """The data or the settings cannot give a result. The message names the cause."""


class UnsolvedError(InputError):
    """No solver's solution passed the optimality check."""

    def __str__(self) -> str:
        return (
            "An SVM cannot be solved exactly, because C times some column's variance is too large. "
            "Scale the columns, or lower C."
        )


class SlowEstimatorWarning(UserWarning):
    """A search runs through scikit-learn, not on the fast engine."""


def format_list(names: Iterable[object], conjunction: str = "and", max_count: int = 8) -> str:
    """Return a phrase of quoted names, such as "'a', 'b' and 3 more"."""
    quoted = [repr(str(name)) for name in names]
    if len(quoted) > max_count:
        quoted[max_count - 1 :] = [f"{len(quoted) - max_count + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that offers the `known_names` closest to the mistyped `name`."""
    names_by_key = {known.casefold(): known for known in known_names}
    if matches := difflib.get_close_matches(name.casefold(), names_by_key):
        return f"Did you mean {format_list(map(names_by_key.get, matches), 'or')}?"
    return f"The choices are {format_list(names_by_key.values(), max_count=MAX_SUGGESTED_NAMES)}."


def format_number(count: float) -> str:
    """Return text such as "8,388,607" or "1.2e18"."""
    if count < 10**15:
        return f"{count:,.0f}"
    return f"{Decimal(int(count)):.1e}".replace("+", "")  # A float could overflow.


def format_count(count: float, noun: str, plural: str = "") -> str:
    """Return text such as "1 row" or "8,388,607 subsets"."""
    return f"{format_number(count)} {noun if count == 1 else plural or noun + 's'}"


def format_duration(seconds: float) -> str:
    """Return an approximate duration, in the largest unit of which it has at least two."""
    for unit, unit_seconds in _TIME_UNITS:
        if seconds >= 2 * unit_seconds:
            return format_count((int(seconds) + unit_seconds // 2) // unit_seconds, unit)
    return format_count(max(1, round(seconds)), "second")
