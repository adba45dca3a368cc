"""Check CoxRegression against R's values, and time the Cox search on one core against R's `coxph.fit`.

The timing needs Rscript with the package survival.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from logistic import build_problem, scale_training_folds, time_search

from svmselect import CoxRegression
from svmselect.landscape.problem import SearchProblem
from svmselect.learners.cox import CoxLearner

# From `coxph` of survival 3.8-12: the coefficients, and Harrell's C on the training rows.
PBC_REFERENCE = [0.0332234, 0.785853, 0.880056, -3.059926, 3.014012], 0.843861
GBSG2_REFERENCE = [-0.291430, 0.669224, 0.793241, 0.0507458, -0.00210935], 0.694474

R_PROGRAM = """
library(survival)
control <- coxph.control()
fits <- lapply(commandArgs(TRUE), function(path) {
  values <- unname(as.matrix(read.table(path)))
  list(x = values[, -(1:2), drop = FALSE], y = Surv(values[, 1], values[, 2]))
})
run_fits <- function() for (fit in fits) {
  coxph.fit(fit$x, fit$y, NULL, NULL, NULL, control, NULL, "efron", NULL, resid = FALSE)
}
time_fits <- function() {
  start <- Sys.time()
  run_fits()
  as.numeric(Sys.time() - start, units = "secs")
}
cat(min(replicate(4, time_fits())))
"""


def build_survival_array(frame: pd.DataFrame) -> np.ndarray:
    return frame[["event", "time"]].astype({"event": bool}).to_records(index=False)


def check_reference_values(pbc: pd.DataFrame, gbsg2: pd.DataFrame) -> None:
    pbc = pbc.assign(**{name: np.log(pbc[name]) for name in ("bili", "albumin", "protime")})
    gbsg2 = gbsg2.assign(time=np.ceil(gbsg2["time"] / 365))
    cases = [
        (pbc, ["age", "edema", "bili", "albumin", "protime"], PBC_REFERENCE),
        (gbsg2, ["horTh_yes", "tgrade_II", "tgrade_III", "pnodes", "progrec"], GBSG2_REFERENCE),
    ]
    for frame, columns, (coefficients, concordance) in cases:
        for ordered in frame, frame.sample(frac=1, random_state=0):
            X, y = ordered[columns], build_survival_array(ordered)
            model = CoxRegression(alpha=0).fit(X, y)
            np.testing.assert_allclose(model.coef_, coefficients, rtol=3e-6)
            np.testing.assert_allclose(model.score(X, y), concordance, rtol=1e-6)
    print("The coefficients and Harrell's C match R's, in two row orders.\n")


def time_coxph(problem: SearchProblem, column_lists: list[np.ndarray]) -> float:
    """Return the seconds per subset of the unpenalised fits alone, without residuals."""
    target = problem.data.target
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for train, scaled in scale_training_folds(problem):
            for columns in column_lists:
                paths.append(Path(directory) / str(len(paths)))
                values = np.column_stack([target.times[train], target.events[train], scaled[:, columns]])
                np.savetxt(paths[-1], values, "%.9g")
        program = Path(directory) / "time.R"
        program.write_text(R_PROGRAM)
        result = subprocess.run(["Rscript", program, *paths], capture_output=True, text=True, check=True)
    return float(result.stdout) / len(column_lists)


def build_problems(frame: pd.DataFrame, max_size: int | None) -> list[SearchProblem]:
    """Build the table's search for each metric."""
    X, y = frame.drop(columns=["time", "event"]).to_numpy(float), build_survival_array(frame)
    return [build_problem(CoxLearner, X, y, max_size, scoring) for scoring in CoxLearner.metric_names]


def print_ratios(frames: dict[str, pd.DataFrame]) -> None:
    print("| table | rows | columns | R, µs | likelihood, µs (nominal) | ratio | C, µs (nominal) | ratio |")
    print("|" + " --- |" * 8)
    for name, frame in frames.items():
        for max_size in 4, None:
            problems = build_problems(frame, max_size)
            timings = [time_search(problem) for problem in problems]
            column_lists = timings[0][1]
            peer_seconds = time_coxph(problems[0], column_lists)
            cells = [
                name,
                len(frame),
                f"{np.mean([*map(len, column_lists)]):.1f}",
                f"{1e6 * peer_seconds:,.0f}",
            ]
            for problem, (seconds, _) in zip(problems, timings, strict=True):
                cells.append(f"{1e6 * seconds:.1f} ({1e6 * problem.seconds_per_subset:.1f})")
                cells.append(f"{peer_seconds / seconds:.0f}")
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_row_scaling(frame: pd.DataFrame) -> None:
    """Time resamples of the table, with jittered times, so that ties do not become more frequent."""
    print("\n| rows | likelihood, ns per row | C, ns per row |\n| --- | --- | --- |")
    rng = np.random.default_rng(0)
    for row_count in 250, 1000, 4000, 16000:
        sample = frame.sample(row_count, replace=True, random_state=0)
        sample = sample.assign(time=sample["time"] + rng.random(row_count))
        timings = [time_search(problem)[0] for problem in build_problems(sample.iloc[:, :10], 4)]
        print(
            f"| {row_count:,} |", " | ".join(f"{1e9 * seconds / row_count:.0f}" for seconds in timings), "|"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory with survival/")
    directory = parser.parse_args().data / "survival"
    frames = {
        name: pd.get_dummies(pd.read_csv(directory / f"{name}.csv"), drop_first=True, dtype=float)
        for name in ("pbc", "whas500", "gbsg2")
    }
    frames["whas500"] = frames["whas500"].drop(columns="los")  # It is known only after the outcome.
    check_reference_values(frames["pbc"], frames["gbsg2"])
    print_ratios({"pbc, first 100": frames["pbc"].head(100), **frames})
    print_row_scaling(frames["whas500"])


if __name__ == "__main__":
    main()
