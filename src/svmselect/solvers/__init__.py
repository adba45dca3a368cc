"""Numba kernels on plain arrays. This package is independent of files, pandas and scikit-learn."""
