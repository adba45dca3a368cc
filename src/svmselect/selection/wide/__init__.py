"""Strategies for wide data: feature rankings, SVM tuning and the AutoSVC ensemble."""
