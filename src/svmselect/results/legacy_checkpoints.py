"""Recognise a finished library checkpoint of format 1, whose fingerprint hashed exactly this text."""

import hashlib
from itertools import chain

import joblib
import numpy as np
lazy from sklearn.base import clone

from svmselect.landscape.base import SearchMethod
from svmselect.landscape.problem import SearchProblem
from svmselect.learners.base import Learner
from svmselect.learners.sklearn_adapter import SklearnLearner
from svmselect.learners.svm.learner import SvmLearner
from svmselect.storage.directory import ResultsDirectory


def _format_learner(learner: Learner) -> str:
    if not isinstance(learner, SvmLearner):
        return repr(isinstance(learner, SklearnLearner) and joblib.hash(clone(learner.estimator)))
    rule = learner.scaling_rule
    return (
        f"SvmSettings(C={learner.C!r}, class_weight={learner.class_weight!r}, scale={rule.method!r}, "
        f"span={rule.span!r}, decision_shape={learner.decision_shape!r}, impute={rule.impute!r}, "
        f"fill_value={rule.fill_value!r}, kernel={learner.kernel!r}, gamma={learner.gamma!r}, "
        f"origin={rule.origin!r})"
    )


def is_format_1_checkpoint(problem: SearchProblem, method: SearchMethod, directory: ResultsDirectory) -> bool:
    scoring = problem.metric.scoring
    space = (problem.space.fixed, sorted(problem.space.free), problem.space.min_size, problem.space.max_size)
    text = (
        f"({problem.y.tolist()!r}, {problem.names!r}, {_format_learner(problem.learner)}, "
        f"{scoring if isinstance(scoring, str) else joblib.hash(scoring)!r}, {space!r}, {problem.seed!r}, "
        f"({method!r},))"
    )
    digest = hashlib.sha256(text.encode())
    groups = np.zeros(0) if problem.groups is None else problem.groups
    for array in (problem.X, groups, *chain.from_iterable(problem.folds)):
        digest.update(np.ascontiguousarray(array, float).tobytes() + b"|")
    is_same = digest.hexdigest() == directory.manifest.get("fingerprint")
    return is_same and "positive" not in problem.describe_metric() and directory.has_arrays("search")
