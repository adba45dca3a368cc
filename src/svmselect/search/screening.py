"""Screen candidate subsets by the R² of a least-squares fit to the target."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from svmselect.landscape.problem import SearchProblem
from svmselect.preprocessing import standardize_columns

RIDGE = 0.01  # Added to the diagonal of the correlations, so that collinear subsets can be solved.
MAX_Z_SCORE = 4.0  # Values are clipped, so that an outlier cannot dominate a fit.
NEIGHBOUR_COUNT = 3
MAX_BLOCK_CELLS = 1 << 22
MAX_PRODUCT_OPERATIONS = 1 << 32  # Beyond this, products are screened for the strongest items only.

type Candidates = tuple[np.ndarray, np.ndarray]  # Rows of items, and the R² of each.


def _normalize_columns(columns: np.ndarray) -> np.ndarray:
    """Scale to mean 0 and length 1, so that inner products are correlations."""
    return standardize_columns(columns) / np.sqrt(len(columns))


def _drop_duplicate_rows(items: np.ndarray) -> np.ndarray:
    keys = np.ascontiguousarray(items).view(f"V{items.shape[1] * items.itemsize}")
    return items[np.sort(np.unique(keys, return_index=True)[1])]


def _find_highest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest values above -inf, highest first."""
    indices = np.arange(len(values)) if len(values) <= count else np.argpartition(-values, count)[:count]
    indices = indices[values[indices] > -np.inf]
    return indices[np.argsort(-values[indices], kind="stable")]


class ScreeningDesign:
    """A problem's standardized columns, with its fixed features regressed out. It never reads the target."""

    def __init__(self, problem: SearchProblem) -> None:
        self.space = problem.space
        self.is_linear = problem.learner.is_linear
        self.cost_limit = problem.cost_limit
        scaled = np.clip(standardize_columns(problem.X, "auto"), -MAX_Z_SCORE, MAX_Z_SCORE)
        fixed_columns = scaled[:, list(self.space.get_columns([]))]
        self._fixed_basis = np.linalg.qr(np.c_[np.ones(len(scaled)), fixed_columns])[0]
        self._residuals = self._regress_out_fixed(scaled)
        self._first_columns = _normalize_columns(self._residuals[:, self.space.order])
        self._groups = [
            (item, list(columns)) for item, columns in enumerate(self.space.free) if len(columns) > 1
        ]

    def _regress_out_fixed(self, columns: np.ndarray) -> np.ndarray:
        return columns - self._fixed_basis @ (self._fixed_basis.T @ columns)

    def build_targets(self, response: np.ndarray) -> np.ndarray:
        return _normalize_columns(self._regress_out_fixed(response))

    def build_item_columns(self, targets: np.ndarray) -> np.ndarray:
        """Return one column for each item. A group is reduced to its first partial least squares score."""
        columns = self._first_columns.copy() if self._groups else self._first_columns
        for item, group_columns in self._groups:
            group = self._residuals[:, group_columns]
            direction = np.linalg.svd(group.T @ targets, full_matrices=False)[0][:, :1]
            columns[:, item] = _normalize_columns(group @ direction)[:, 0]
        return columns

    @cached_property
    def correlated_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item paired with its NEIGHBOUR_COUNT most correlated items, and their correlations.

        Two features that are uninformative alone improve a linear model only if they are correlated.
        """
        columns = self._first_columns.astype(np.float32)
        item_count = columns.shape[1]
        parts = []
        for block in np.array_split(np.arange(item_count), 1 + item_count**2 // MAX_BLOCK_CELLS):
            magnitudes = abs(columns[:, block].T @ columns)
            rows = np.arange(len(block))
            magnitudes[rows, block] = -1
            for _ in range(min(NEIGHBOUR_COUNT, item_count - 1)):
                nearest = magnitudes.argmax(axis=1)
                magnitudes[rows, nearest] = -1
                parts.append(np.c_[block, nearest])
        pairs = _drop_duplicate_rows(np.sort(np.concatenate(parts)))
        return pairs, np.einsum("ij,ij->j", *(self._first_columns[:, items] for items in pairs.T))

    def mark_over_budget(self, parents: np.ndarray, items: np.ndarray) -> np.ndarray | bool:
        """Mark where a row of `parents` plus one of `items` exceeds the budget. The two broadcast."""
        if self.cost_limit is None:
            return False
        costs = self.cost_limit.get_item_values(self.space)
        return costs[parents].sum(axis=-1) + costs[items] > self.cost_limit.get_item_bound(self.space)


class LeastSquaresScreen:
    """The fits of a design to a (rows, outputs) `response`."""

    def __init__(self, design: ScreeningDesign, response: np.ndarray) -> None:
        self.design = design
        self.targets = design.build_targets(response)
        self.columns = design.build_item_columns(self.targets)
        self.correlations = self.columns.T @ self.targets  # (items, outputs)
        self._single_r2 = np.square(self.correlations).sum(axis=1)

    def _compute_child_r2(self, parents: np.ndarray) -> np.ndarray:
        """Return the R² of each parent with each further item, as (parents, items)."""
        used_items, inverse = np.unique(parents, return_inverse=True)
        cross = (self.columns[:, used_items].T @ self.columns)[inverse.reshape(parents.shape)]
        gram = np.take_along_axis(cross, parents[:, None, :], axis=2) + RIDGE * np.eye(parents.shape[1])
        whitening = np.linalg.inv(np.linalg.cholesky(gram))
        cross = whitening @ cross
        fitted = whitening @ self.correlations[parents]
        covariances = self.correlations - cross.transpose(0, 2, 1) @ fitted
        variances = np.maximum(1 + RIDGE - np.einsum("pki,pki->pi", cross, cross), RIDGE)
        gains = np.einsum("pio,pio->pi", covariances, covariances) / variances
        return gains + np.square(fitted).sum(axis=(1, 2))[:, None]

    def _compute_product_r2(self, parents: np.ndarray) -> np.ndarray:
        """Approximate the R² of each single-item parent, each item and their product, as if independent."""
        first = self.columns[:, parents[:, 0]]
        covariances = sum(np.square((first * target[:, None]).T @ self.columns) for target in self.targets.T)
        squared_lengths = np.square(first).T @ np.square(self.columns)
        return self._single_r2[parents] + self._single_r2 + covariances / np.maximum(squared_lengths, 1e-12)

    def _screen_children(
        self, parents: np.ndarray, child_count: int, uses_products: bool = False
    ) -> Iterator[Candidates]:
        item_count, output_count = self.correlations.shape
        compute_r2 = self._compute_product_r2 if uses_products else self._compute_child_r2
        block_size = max(1, MAX_BLOCK_CELLS // (item_count * (parents.shape[1] + 1 + output_count)))
        for start in range(0, len(parents), block_size):
            block = parents[start : start + block_size]
            r2 = compute_r2(block)
            np.put_along_axis(r2, block, -np.inf, axis=1)
            r2[self.design.mark_over_budget(block[:, None], np.arange(item_count))] = -np.inf
            rows, items = np.divmod(_find_highest(r2.ravel(), child_count), item_count)
            yield np.c_[block[rows], items], r2[rows, items]

    def _screen_correlated_pairs(self) -> Candidates:
        pairs, correlations = self.design.correlated_pairs
        first, second = self.correlations[pairs.T]
        cross_terms = 2 * correlations * (first * second).sum(axis=1)
        r2 = ((1 + RIDGE) * self._single_r2[pairs].sum(axis=1) - cross_terms) / (
            (1 + RIDGE) ** 2 - correlations**2
        )
        return pairs, np.where(self.design.mark_over_budget(pairs[:, :1], pairs[:, 1]), -np.inf, r2)

    def find_best_children(self, parents: np.ndarray, child_count: int) -> np.ndarray:
        """Return the best `child_count` subsets that add an item to a row of `parents`, as ascending rows.

        Pairs need no parent if their items are highly correlated or, for a nonlinear learner, if their
        product predicts the target, as in XOR.
        """
        item_count = len(self._single_r2)
        size = parents.shape[1] + 1
        if size == 1:
            is_over_budget = self.design.mark_over_budget(parents, np.arange(item_count))
            return _find_highest(np.where(is_over_budget, -np.inf, self._single_r2), child_count)[:, None]
        candidates = list(
            self._screen_children(parents, child_count * min(size, 4))
        )  # Parents share children.
        if size == 2 and len(parents) < item_count:
            candidates.append(self._screen_correlated_pairs())
        if size == 2 and not self.design.is_linear:
            parent_count = max(1, MAX_PRODUCT_OPERATIONS // (self.columns.size * self.targets.shape[1]))
            strongest = _find_highest(self._single_r2, parent_count)[:, None]
            candidates += self._screen_children(strongest, 2 * child_count, uses_products=True)
        children, r2 = map(np.concatenate, zip(*candidates, strict=True))
        return _drop_duplicate_rows(np.sort(children[_find_highest(r2, len(r2))]))[:child_count]


def list_children(parents: np.ndarray, item_count: int) -> np.ndarray:
    """Return every subset that adds an item to a row of `parents`, in the parents' order."""
    children = np.sort(
        np.c_[np.repeat(parents, item_count, axis=0), np.tile(np.arange(item_count), len(parents))]
    )
    return _drop_duplicate_rows(children[(np.diff(children) > 0).all(axis=1)])
