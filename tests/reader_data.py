"""Small tables and assertions that the tests of the readers share."""

import json

import numpy as np
import pandas as pd

from svmselect.io.schema import Schema

SAMPLES = [f"s{number}" for number in range(1, 9)]
GENES = ["TP53", "MYC", "EGFR"]
X = np.random.default_rng(0).normal(8, 2, (8, 3)).round(2)
Y = ["tumor", "normal"] * 4


def make_rock_data(**extra_columns):
    values = np.random.default_rng(0).lognormal(size=(40, 4)).round(3) + 0.01
    frame = pd.DataFrame(values, columns=["Nb", "Zr", "Ti", "Y"])
    return frame.assign(**{"kind": np.resize(["arc", "rift"], 40), **extra_columns})


def round_trip_schema(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def assert_expected_table(table, rows=slice(None), names=GENES):
    assert list(table.names) == names
    np.testing.assert_array_equal(table.to_dense(), X[rows])
    assert table.y.tolist() == Y[rows]
