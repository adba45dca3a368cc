"""Analyse a landscape: feature importance, clusters of good subsets, and statistical significance.

Each function takes a `Landscape`. `within` widens "good" from the subsets tied at the best score to
all whose score is at most that far below it.
"""

from svmselect.estimators.validation import nested_validation, permutation_test
from svmselect.exploration.baselines import usual_selectors
from svmselect.exploration.features import feature_table, pair_table
from svmselect.exploration.subsets import best_by_cost, best_by_size, minimal_subsets, substitute_table
from svmselect.exploration.weights import Clusters, clusters, weights
from svmselect.metrics.intervals import Estimate
from svmselect.models.linear import Equation
from svmselect.validation.assessment import Assessment
from svmselect.validation.nested import NestedValidation
from svmselect.validation.permutation import PermutationTest, no_feature_score

__all__ = [
    "Assessment",
    "Clusters",
    "Equation",
    "Estimate",
    "NestedValidation",
    "PermutationTest",
    "best_by_cost",
    "best_by_size",
    "clusters",
    "feature_table",
    "minimal_subsets",
    "nested_validation",
    "no_feature_score",
    "pair_table",
    "permutation_test",
    "substitute_table",
    "usual_selectors",
    "weights",
]
