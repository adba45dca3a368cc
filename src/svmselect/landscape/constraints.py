"""Restrict the subsets of a space by required features, excluded features, size and total cost."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from svmselect.errors import InputError, format_count, format_list
from svmselect.landscape.space import Feature, FeatureSubsets, SubsetSpace, get_column_indices

BUDGET_TOLERANCE = 1e-9  # Relative, so that 0.1 + 0.2 fits a budget of 0.3.

type Costs = Mapping[Any, float]  # By feature name or column index.


@dataclass(frozen=True, eq=False)
class Constraint:
    """An upper bound on the sum of `column_values` over a subset's columns. It applies to any space."""

    column_values: np.ndarray
    bound: float

    def get_item_values(self, space: SubsetSpace) -> np.ndarray:
        return space.reduce_by_item(self.column_values)

    def get_fixed_value(self, space: SubsetSpace) -> float:
        return float(self.column_values[list(space.get_columns([]))].sum())

    def get_item_bound(self, space: SubsetSpace) -> float:
        """Return the bound on the sum over a subset's items, which excludes the fixed features."""
        return self.bound + BUDGET_TOLERANCE * abs(self.bound) - self.get_fixed_value(space)

    def round_sums(self, sums: np.ndarray) -> np.ndarray:
        """Round to 12 digits of the largest possible sum, which hides the order of addition."""
        return sums.round(12 - math.ceil(math.log10(abs(self.column_values).sum() or 1)))

    def compute_sums(self, space: SubsetSpace, feature_subsets: FeatureSubsets) -> np.ndarray:
        indicators = feature_subsets.to_indicator_matrix(len(space.free))
        return self.round_sums(self.get_fixed_value(space) + indicators @ self.get_item_values(space))

    def is_satisfied(self, space: SubsetSpace, feature_subsets: FeatureSubsets) -> np.ndarray:
        return self.compute_sums(space, feature_subsets) <= self.bound + BUDGET_TOLERANCE * abs(self.bound)


def _is_non_negative(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0


def build_cost_constraint(
    feature_by_column: Sequence[str], costs: Costs | None, budget: float | None
) -> Constraint:
    """Limit a subset's total cost to `budget`, if there is one. A feature that `costs` omits costs 1."""
    if budget is not None and not _is_non_negative(budget):
        raise InputError(f"The budget must be a number, 0 or more, not {budget!r}.")
    cost_by_name = dict.fromkeys(feature_by_column, 1.0)
    for feature, cost in ({} if costs is None else costs).items():
        name = feature_by_column[get_column_indices([feature], feature_by_column)[0]]
        if not _is_non_negative(cost) or math.isinf(cost):
            raise InputError(f"The cost of {name!r} must be a finite number, 0 or more, not {cost!r}.")
        cost_by_name[name] = float(cost)
    # A category has its whole cost in its first indicator column.
    column_costs = np.array([cost_by_name.pop(name, 0.0) for name in feature_by_column])
    return Constraint(column_costs, math.inf if budget is None else float(budget))


def limit_size_to_budget(space: SubsetSpace, cost_limit: Constraint) -> SubsetSpace:
    """Drop the sizes that `cost_limit` excludes, and raise InputError if none remains."""
    min_costs = np.cumsum([0, *np.sort(cost_limit.get_item_values(space))])
    max_count = int(np.count_nonzero(min_costs <= cost_limit.get_item_bound(space))) - 1
    if max_count < space.min_count:
        min_cost = cost_limit.get_fixed_value(space) + min_costs[space.min_count]
        raise InputError(
            f"No subset fits the budget of {cost_limit.bound:g}: the cheapest one costs {min_cost:g}."
        )
    return replace(space, max_size=min(space.max_size, len(space.fixed) + max_count))


def restrict_space(
    space: SubsetSpace,
    feature_by_column: Sequence[str],
    included_columns: Iterable[int],
    excluded_columns: Iterable[int],
    max_features: int | None,
) -> SubsetSpace:
    """Return the part of `space` that meets the arguments, and raise InputError if it is empty."""

    def format_features(features: Iterable[Feature]) -> str:
        return format_list([feature_by_column[feature[0]] for feature in features])

    if max_features is not None and (not isinstance(max_features, Integral) or max_features < 1):
        raise InputError(
            f"The maximum number of features must be an integer from 1 up, not {max_features!r}."
        )
    included = space.find_features(included_columns)
    excluded = space.find_features(excluded_columns)
    if conflicts := [feature for feature in included if feature in excluded]:
        raise InputError(f"No subset can both include and exclude {format_features(conflicts)}.")
    if conflicts := [feature for feature in space.fixed if feature in excluded]:
        raise InputError(
            f"Cannot exclude {format_features(conflicts)}, which the search fixed in every subset."
        )
    fixed = tuple(dict.fromkeys([*space.fixed, *included]))
    free = tuple(feature for feature in space.free if feature not in included and feature not in excluded)
    min_size = max(space.min_size, len(fixed))
    max_size, cause = min(
        (space.max_size, f"the search covers at most {space.max_size}"),
        (len(fixed) + len(free), f"{len(fixed) + len(free)} remain after the exclusions"),
        (max_features or math.inf, f"the limit is {max_features}"),
    )
    if min_size > max_size:
        raise InputError(
            f"No subset fits: it needs at least {format_count(min_size, 'feature')}, but {cause}."
        )
    return SubsetSpace(fixed, free, min_size, int(max_size))


def build_constraints(space: SubsetSpace, subspace: SubsetSpace, column_count: int) -> list[Constraint]:
    """Return the constraints that select the subsets of `subspace` from those of `space`."""
    memberships = np.zeros(column_count)
    memberships[space.order] = 1  # Excluded features count +1, required ones -1, and the others 0.
    memberships[subspace.order] = 0
    memberships[[feature[0] for feature in subspace.fixed]] = -1
    sizes = np.zeros(column_count)
    sizes[[feature[0] for feature in (*space.fixed, *space.free)]] = 1
    constraints = []
    if len(subspace.free) < len(space.free):
        constraints.append(Constraint(memberships, -len(subspace.fixed)))
    if subspace.max_size < space.max_size:
        constraints.append(Constraint(sizes, subspace.max_size))
    return constraints
