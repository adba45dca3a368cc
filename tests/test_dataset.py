import numpy as np
import pytest

from svmselect import InputError
from svmselect.dataset import ClassTarget, SurvivalTarget


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        (0, 1),
        (False, True),
        ("control", "AD"),
        ("no cancer", "cancer"),
        ("non-AD", "AD"),
        ("Not_infected", "infected"),
        ("nonresponder", "Responder"),
        ("unaffected", "affected"),
        ("relapse-free", "relapse"),
        ("north", "south"),
    ],
)
def test_default_positive_class_is_never_a_control_or_a_negation(negative, positive):
    assert ClassTarget.from_labels(np.array([negative, positive] * 2)).positive_label == positive


def make_survival_array(events, times):
    return np.rec.fromarrays([np.array(events), np.array(times, float)], names="status,days")


@pytest.mark.parametrize(
    ("y", "horizon", "message"),
    [
        (np.arange(3.0), None, "structured array"),
        (make_survival_array([1, 2, 2], [1, 2, 3]), None, "event indicator"),
        (make_survival_array([True, True], [1, -1]), None, r"Row 1 .* time -1"),
        (make_survival_array([False, False], [1, 2]), None, "no events"),
        (make_survival_array([True, False], [1, 2]), 5, "end of follow-up, at 2"),
    ],
)
def test_invalid_survival_target_is_rejected(y, horizon, message):
    with pytest.raises(InputError, match=message):
        SurvivalTarget.from_array(y, horizon)


def test_survival_working_response_gives_the_log_rank_score():
    target = SurvivalTarget.from_array(make_survival_array([True, True, False, True], [1, 2, 2, 4]))
    in_group = np.array([1, 0, 1, 0])
    observed_minus_expected = (1 - 2 / 4) + (0 - 1 / 3) + (0 - 0 / 1)
    assert in_group @ target.compute_working_response()[:, 0] == pytest.approx(observed_minus_expected)
