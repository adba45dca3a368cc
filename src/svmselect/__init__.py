"""Feature selection with SVMs: cross-validate every subset, exactly."""

from svmselect.errors import InputError, SlowEstimatorWarning

# Imported on first use, so that --help returns immediately.
lazy from svmselect.estimators.cox import CoxRegression
lazy from svmselect.estimators.subsets import ExhaustiveSelector, MonteCarloSelector, PanelSelector
lazy from svmselect.estimators.wide import AutoSVC, FisherSVC, ForestSVC, FScoreSVC, RadiusMarginSVC, TunedSVC
lazy from svmselect.io.table import read_table
lazy from svmselect.report.writer import write_report
lazy from svmselect.results.store import load_searches
lazy from svmselect.results.stored_model import load_model
lazy from svmselect.selection.wide.rankings import f_score

__version__ = "0.3.0"

__all__ = [
    "AutoSVC",
    "CoxRegression",
    "ExhaustiveSelector",
    "FScoreSVC",
    "FisherSVC",
    "ForestSVC",
    "InputError",
    "MonteCarloSelector",
    "PanelSelector",
    "RadiusMarginSVC",
    "SlowEstimatorWarning",
    "TunedSVC",
    "f_score",
    "load_model",
    "load_searches",
    "read_table",
    "write_report",
]
