"""Explicit SIMD vectors for Numba, and the compilation of kernels. This package is independent of SVMs."""
