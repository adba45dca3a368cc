"""Time queries against the search whose scores they read, and measure the explorer's size and latency."""

import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tables
from features import measure_command
from playwright.sync_api import sync_playwright

from svmselect import analysis, load_searches
from svmselect.report.explorer import write_explorer

SEARCH_OPTIONS = "--target identity --classes 1,2 --ignore view -C 5 --scale none --cv loo --jobs 1"
SEARCH_ONLY = "--permutations 0 --nested 0 --no-report"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
# Click each feature out and back in, and wait for the frame that follows.
TIME_CLICKS = """async () => {
  const times = [];
  for (const button of [...document.querySelectorAll(".exclude")].flatMap((button) => [button, button])) {
    const start = performance.now();
    button.click();
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    times.push(performance.now() - start);
  }
  return times;
}"""


def measure_call(function: Callable[[], Any]) -> tuple[float, float]:
    """Return the seconds of a warm call, and the peak megabytes that it allocates."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time, peak_bytes / 1e6


def print_row(label: str, seconds: float, megabytes: float, search_seconds: float) -> None:
    print(f"| {label} | {seconds:.2f} | {seconds / search_seconds:.1%} | {megabytes:.0f} |", flush=True)


def measure_queries(directory: Path, search_seconds: float) -> None:
    landscape = load_searches(directory)[0].landscape
    names = landscape.problem.names
    costs = dict(
        zip(names, np.random.default_rng(0).uniform(1, 10, len(names)).round(2).tolist(), strict=True)
    )
    calls = {
        "`top`, without a feature": partial(landscape.top, exclude=names[:1]),
        "`top`, at most 2 features": partial(landscape.top, max_features=2),
        "`top`, all constraints": partial(
            landscape.top, include=names[1:3], exclude=names[:1], max_features=8, costs=costs, budget=25
        ),
        "`best_by_cost`": partial(analysis.best_by_cost, landscape, costs),
    }
    for label, call in calls.items():
        call()  # Load the kernels.
        print_row(label, *measure_call(call), search_seconds)
    cost_path = directory.parent / "costs.csv"
    pd.Series(costs, name="cost").to_csv(cost_path, index_label="feature")
    options = "--with", names[1], "--without", names[0], "--costs", cost_path, "--budget", 25
    print_row(
        "`svmselect query`",
        *min(measure_command("query", directory, *options) for _ in range(3)),
        search_seconds,
    )
    print(f"\nThe stored scores take {landscape.scores.values.nbytes / 1e6:.1f} MB.")


def measure_explorer(directory: Path) -> None:
    path = directory / "explorer.html"
    start_time = time.perf_counter()
    write_explorer(load_searches(directory)[0], path)
    seconds = time.perf_counter() - start_time
    print(f"The explorer has {path.stat().st_size / 1e6:.1f} MB, and took {seconds:.2f} s.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        ).new_page()
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        print(page.text_content("#coverage"), f"It loaded in {page.evaluate('performance.now()'):.0f} ms.")
        times = page.evaluate(TIME_CLICKS)
    print(f"{len(times)} clicks: median {np.median(times):.0f} ms, maximum {max(times):.0f} ms.")


def main() -> None:
    faces = tables.build_parser(__doc__).parse_args().data.resolve() / "neural" / "faces_23.csv"
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "results")
        seconds, megabytes = measure_command(f"search {SEARCH_OPTIONS} {SEARCH_ONLY} -o {directory}", faces)
        print("| job | seconds | of the search | MB |\n| --- | --- | --- | --- |")
        print_row("`svmselect search`", seconds, megabytes, seconds)
        measure_queries(directory, seconds)
        measure_explorer(directory)


if __name__ == "__main__":
    main()
