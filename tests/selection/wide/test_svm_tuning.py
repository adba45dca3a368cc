import numpy as np
import pytest
import tables
from scipy.optimize import approx_fprime

from svmselect.selection.wide.svm_tuning import RadiusMarginBound
from svmselect.solvers.dual.smo import EXACT_TOLERANCE


@pytest.mark.parametrize("class_count", [2, 3])
def test_radius_margin_gradient_matches_finite_differences(class_count):
    X, y = tables.make_informative_data(36, 4, shift=1.5, class_count=class_count)
    bound = RadiusMarginBound(X, y, np.arange(1.0, class_count + 1))
    log_parameters = np.array([0.7, -1, -2, 0, -1.5])
    numeric = approx_fprime(
        log_parameters, lambda point: bound.compute_bound(point, EXACT_TOLERANCE)[0], 1e-6
    )
    np.testing.assert_allclose(bound.compute_bound(log_parameters, EXACT_TOLERANCE)[1], numeric, atol=1e-5)
