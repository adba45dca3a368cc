"""The lasso path of any generalised linear model, by proximal Newton steps (Friedman et al. 2010).

Minimises `loss(intercept + X @ weights) + penalty * sum(penalty_factors * |weights|)`.
"""

from collections.abc import Callable, Iterator

import numpy as np

from svmselect.simd.jit import kernel

# Maps linear predictors (rows, outputs) to the loss, its gradient, and the diagonal of its Hessian.
type Loss = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]

MAX_NEWTON_STEPS = 25
MAX_SWEEPS = 200
MIN_CURVATURE = 1e-5
TOLERANCE = 1e-7  # Of the decrease in the objective, relative to the null model's loss.


@kernel
def descend_coordinates(
    columns: np.ndarray,
    curvatures: np.ndarray,
    gradient: np.ndarray,
    penalties: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
) -> None:
    """Minimise the penalised quadratic model in `weights`, and keep `gradient` up to date with them."""
    for _ in range(MAX_SWEEPS):
        largest_decrease = 0.0
        for column in range(len(columns)):
            slope = 0.0
            curvature = 0.0
            for row in range(len(gradient)):
                slope += columns[column, row] * gradient[row]
                curvature += columns[column, row] ** 2 * curvatures[row]
            unpenalised = curvature * weights[column] - slope
            shrunk = np.sign(unpenalised) * max(abs(unpenalised) - penalties[column], 0.0)
            step = shrunk / curvature - weights[column] if curvature > 0 else 0.0
            if step != 0:
                weights[column] += step
                largest_decrease = max(largest_decrease, curvature * step * step)
                for row in range(len(gradient)):
                    gradient[row] += step * curvatures[row] * columns[column, row]
        if largest_decrease < tolerance:
            break


def iterate_lasso_path(
    design: np.ndarray,
    compute_loss: Loss,
    output_count: int,
    penalty_factors: np.ndarray,
    penalties: np.ndarray,
) -> Iterator[np.ndarray]:
    """Yield the weights (outputs, columns) at each of the descending `penalties`.

    An intercept is a column of `design` whose penalty factor is 0.
    """
    columns = np.ascontiguousarray(design.T)
    weights = np.zeros((output_count, len(columns)))
    loss, gradient, curvatures = compute_loss(design @ weights.T)
    tolerance = TOLERANCE * abs(loss)
    for penalty in penalties:
        column_penalties = penalty * penalty_factors
        for _ in range(MAX_NEWTON_STEPS):
            objective = loss + (abs(weights) @ column_penalties).sum()
            for output in range(output_count):
                output_curvatures = np.maximum(curvatures[:, output], MIN_CURVATURE)
                output_gradient = gradient[:, output].copy()
                descend_coordinates(
                    columns, output_curvatures, output_gradient, column_penalties, weights[output], tolerance
                )
                loss, gradient, curvatures = compute_loss(design @ weights.T)
            if abs(objective - loss - (abs(weights) @ column_penalties).sum()) < tolerance:
                break
        yield weights.copy()
