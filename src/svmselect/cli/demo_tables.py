"""Tables for `svmselect demo`, which need no file and no network."""

from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes, load_wine

from svmselect.io.schema import Feature, Schema
from svmselect.io.table import Table

type Demo = tuple[Table, str, dict[str, Any]]  # The table, its description, and options of `search`.


def load_wine_demo() -> Demo:
    data = load_wine()
    is_kept = data.target < 2
    y = np.array(["cultivar 1", "cultivar 2"])[data.target[is_kept]]
    table = Table(data.data[is_kept], y, Schema(tuple(map(Feature, data.feature_names)), "cultivar"))
    return table, "the chemistry of Italian wines (Forina et al., as scikit-learn ships it)", {}


def simulate_neuron_demo() -> Demo:
    """Simulate 23 neurons' spike counts for two faces in 7 views. Only neurons 1 to 5 are informative."""
    generator = np.random.default_rng(0)
    face = np.repeat([-1, 1], 7)
    preference = np.r_[0.4, -0.4, 0.3, -0.3, 0.25, np.zeros(18)]
    view_tuning = np.tile(generator.normal(0, 0.15, (7, 23)), (2, 1))
    rates = generator.uniform(10, 30, 23) * np.exp(face[:, None] * preference + view_tuning)
    schema = Schema(tuple(Feature(f"neuron {number}") for number in range(1, 24)), "face")
    table = Table(generator.poisson(rates).astype(float), np.where(face < 0, "face A", "face B"), schema)
    description = "SIMULATED firing rates, in which only neurons 1 to 5 respond to the face"
    return table, description, {"C": 5.0, "scale": "none"}


def load_diabetes_demo() -> Demo:
    data = load_diabetes(scaled=False)
    names = (
        "age",
        "sex",
        "BMI",
        "pressure",
        "cholesterol",
        "LDL",
        "HDL",
        "TC_to_HDL",
        "ln_triglycerides",
        "glucose",
    )
    table = Table(data.data, data.target, Schema(tuple(map(Feature, names)), "progression", regression=True))
    return table, "the progression of diabetes in a year (Efron et al., as scikit-learn ships it)", {}


def simulate_survival_demo() -> Demo:
    """Simulate Weibull times under proportional hazards, with uniform censoring."""
    generator = np.random.default_rng(0)
    row_count = 240
    standardised = generator.normal(size=(row_count, 10))
    log_hazard_ratios = standardised[:, :4] @ [0.5, 0.7, -0.5, 0.4]
    event_times = 48 * (generator.exponential(size=row_count) / np.exp(log_hazard_ratios)) ** (1 / 1.3)
    follow_up = generator.uniform(24, 84, row_count)
    y = np.empty(row_count, [("event", bool), ("time", float)])
    y["event"] = event_times <= follow_up
    y["time"] = np.minimum(event_times, follow_up).round(1)
    X = np.column_stack([62 + 9 * standardised[:, 0], 10 + 2 * standardised[:, 1:]]).round(1)
    features = tuple(map(Feature, ["age", *(f"marker_{number}" for number in range(1, 10))]))
    table = Table(X, y, Schema(features, "months", event="died", event_value="1"))
    return (
        table,
        "SIMULATED survival, in which only age and markers 1 to 3 change the hazard",
        {"horizon": 36.0},
    )


DEMOS = {
    "wine": load_wine_demo,
    "neurons": simulate_neuron_demo,
    "diabetes": load_diabetes_demo,
    "survival": simulate_survival_demo,
}
