"""Build datasets for tests of folds and validation."""

import numpy as np

from svmselect.dataset import Dataset, Task, build_target


def build_dataset(X, y, **fields):
    """Infer the task from the type of `y`. `fields` are those of `Dataset`, such as `groups`."""
    task = Task.SURVIVAL if y.dtype.names else Task.REGRESSION if y.dtype.kind == "f" else Task.CLASSIFICATION
    return Dataset(X, build_target(task, y), tuple(f"x{column}" for column in range(X.shape[1])), **fields)


def make_class_dataset(row_count, column_count, shift=0.0, seed=0, **fields):
    """Return alternating classes, which differ by `shift` in the first column."""
    y = np.arange(row_count) % 2
    X = np.random.default_rng(seed).normal(size=(row_count, column_count))
    X[:, 0] += shift * y
    return build_dataset(X, y, **fields)


def make_random_walks(row_count, column_count, seed, drift=0.0):
    return np.random.default_rng(seed).normal(drift, size=(row_count, column_count)).cumsum(axis=0)


def make_replicates(sample_count, column_count, noise, seed):
    """Return shuffled triplicates, with each row's sample index."""
    generator = np.random.default_rng(seed)
    samples = generator.permutation(np.arange(sample_count).repeat(3))
    X = generator.normal(size=(sample_count, column_count))[samples]
    return X + noise * generator.normal(size=X.shape), samples
