"""Accuracy, time and honesty of the estimators of mutual information.

python -m benchmarks.information [CASE ...] [--methods NAME ...] [--match REGEX] [--seeds N]
"""

import argparse
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd

import repscope as rs
from benchmarks.harness import arguments, timed
from benchmarks.information_cases import HARDEST, REPRESENTATIONS, VARIED
from repscope.analyses.information.settings import METHODS

TASKS = Path(__file__).resolve().parents[2] / "shared" / "reference" / "mi-tasks.npz"


def tasks(options):
    """The 40 tasks of Czyż et al. (2023). One passes within 10% or 0.05 nats."""
    with np.load(options.tasks) as data:
        names = [key.removesuffix("__mi") for key in data if key.endswith("__mi")]
        runs = pd.DataFrame(
            measure(name, method, options, *(data[f"{name}__{part}"] for part in ("x", "y", "mi")))
            for name in names
            if re.search(options.match, name)
            for method in options.methods or METHODS
        )
    runs["passed"] = passed(runs)
    runs["cell"] = runs.value.map("{:.3f}".format) + np.where(runs.passed, " ", "*")
    grid = runs.pivot_table("cell", ["case", "truth"], "method", aggfunc="first", sort=False)
    print(grid.to_string(), "\n* fails")
    print(runs.groupby("method", sort=False).agg({"passed": "sum", "seconds": "mean"}).round(2))
    print(honesty(runs))


def fresh(options):
    """New samples like the hardest of those tasks."""
    runs = simulate([(name, (case, 5000)) for name, case in HARDEST.items()], options)
    runs["passed"] = passed(runs)
    summary = {"truth": "mean", "value": ["min", "max"], "passed": "mean", "seconds": "mean"}
    print(runs.groupby(["case", "method"], sort=False).agg(summary).round(3).to_string())


def representations(options):
    """Data shaped like a network's layers."""
    runs = simulate(REPRESENTATIONS.items(), options)
    summary = {"truth": "mean", "value": ["min", "max"], "bound": "mean", "seconds": "mean"}
    print(runs.groupby(["case", "method"], sort=False).agg(summary).round(3).to_string())


def coverage(options):
    """How often the interval holds the truth, and how often a lower bound is above it."""
    cases = [(name, (case, n)) for name, case in VARIED.items() for n in options.rows]
    runs = simulate(cases, options)
    runs["covered"] = covered(runs)
    columns = ["truth", "value", "low", "high", "bound", "covered", "seconds"]
    print(runs.groupby(["case", "n", "method"], sort=False)[columns].mean().round(3).to_string())
    print(honesty(runs))


def simulate(cases, options):
    return pd.DataFrame(
        measure(name, method, options, *case(np.random.default_rng([seed, n, *name.encode()]), n))
        for name, (case, n) in cases
        if re.search(options.match, name)
        for seed in range(options.first_seed, options.first_seed + options.seeds)
        for method in options.methods or ["auto"]
    )


def measure(name, method, options, x, y, truth, groups=None):
    row = {"case": name, "n": len(x), "method": method, "truth": round(float(truth), 4)}
    try:
        seconds, found = timed(
            lambda: rs.mutual_information(x, y, method, groups=groups, device=options.device)
        )
    except rs.InputError:
        return row | {"value": math.nan, "bound": False}
    ends = {"low": found.low, "high": found.high, "bound": found.lower_bound}
    return row | {"value": found.value, **ends, "seconds": seconds}


def passed(runs):
    return (runs.value - runs.truth).abs() <= np.maximum(0.05, 0.1 * runs.truth)


def covered(runs):
    return (runs.low <= runs.truth + 1e-4) & (runs.truth - 1e-4 <= runs.high)


def honesty(runs):
    def summarise(rows):
        bounds, estimates = rows[rows.bound], rows[~rows.bound]
        return pd.Series(
            {
                "runs": len(rows),
                "covered": covered(rows).mean(),
                "estimates": len(estimates),
                "estimates covered": covered(estimates).mean(),
                "their median width": (estimates.high - estimates.low).median(),
                "median width of all": (rows.high - rows.low).median(),
                "bounds above the truth": (bounds.value > bounds.truth).mean(),
            }
        )

    by_method = {name: summarise(rows) for name, rows in runs.groupby("method", sort=False)}
    return pd.DataFrame(by_method).round(3).to_string()


CASES = {case.__name__: case for case in (tasks, fresh, representations, coverage)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="all for tasks, else auto")
    parser.add_argument("--match", default="", help="only the distributions that this finds")
    parser.add_argument("--seeds", type=int, default=1, help="samples of each distribution")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 3000], help="for coverage")
    parser.add_argument("--tasks", type=Path, default=TASKS)
    options = arguments(__doc__, CASES, parser=parser)
    for name in options.cases:
        print(f"\n{name}: {CASES[name].__doc__}")
        CASES[name](options)
