"""Least-squares SVMs (Suykens and Vandewalle 1999), one per pair of classes.

With signs t and row costs c, the coefficients a and the bias b solve (K + diag(1 / (C c))) a + b = t and
sum(a) = 0, which takes one Cholesky factorisation per C.
"""

import ctypes
from collections.abc import Sequence

import numpy as np
from numba.extending import get_cython_function_address

from svmselect.errors import UnsolvedError
from svmselect.models.base import split_by_class_pair

# SciPy's wrapper of this LAPACK routine holds the GIL, and NumPy's solver takes three times as long.
_dposv = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 8)(
    get_cython_function_address("scipy.linalg.cython_lapack", "dposv")
)


def _solve_in_place(matrix: np.ndarray, rhs: np.ndarray) -> None:
    """Solve the positive definite `matrix` for each row of `rhs`. Both must be contiguous."""
    size = ctypes.byref(ctypes.c_int(len(matrix)))
    rhs_count = ctypes.byref(ctypes.c_int(len(rhs)))
    status = ctypes.c_int()
    _dposv(b"U", size, rhs_count, matrix.ctypes.data, size, rhs.ctypes.data, size, ctypes.byref(status))
    if status.value:
        raise UnsolvedError


def solve_least_squares_svms(
    kernel: np.ndarray, labels: np.ndarray, C_values: Sequence[float], *, balanced: bool
) -> np.ndarray:
    """Return an array of shape (C values, class pairs, rows + 1): the rows' coefficients, then the bias.

    Each bias puts zero midway between the two classes' mean fitted values, so that an uninformative model
    returns 0 for any class sizes.
    """
    class_sizes = np.bincount(labels)
    pairs = split_by_class_pair(labels, len(class_sizes))
    solutions = np.zeros((len(C_values), len(pairs), len(labels) + 1))
    for pair, (rows, signs) in enumerate(pairs):
        row_weights = 0.5 / class_sizes[labels[rows]]
        costs = row_weights * len(rows) if balanced else np.ones(len(rows))
        pair_kernel = kernel if len(rows) == len(labels) else kernel[rows][:, rows]
        matrix = np.empty(pair_kernel.shape)
        rhs_by_C = np.ones((len(C_values), 2, len(rows)))
        rhs_by_C[:, 0] = signs
        for C, rhs in zip(C_values, rhs_by_C, strict=True):
            matrix[:] = pair_kernel
            matrix.reshape(-1)[:: len(rows) + 1] += 1 / (C * costs)
            _solve_in_place(matrix, rhs)
        sums = rhs_by_C.sum(axis=2, keepdims=True)
        coefficients = rhs_by_C[:, 0] - rhs_by_C[:, 1] * (sums[:, 0] / sums[:, 1])
        solutions[:, pair, rows] = coefficients
        solutions[:, pair, -1] = -coefficients @ (pair_kernel @ row_weights)
    return solutions
