"""Nested cross-validation and the permutation test."""
