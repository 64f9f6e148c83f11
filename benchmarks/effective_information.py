"""Accuracy, coverage and time of effective information.

python -m benchmarks.effective_information [CASE ...] [--match REGEX] [--seeds N] [--effort E]
"""

import argparse
import json
import re
import time
from pathlib import Path

import pandas as pd
import torch

import repscope as rs
from benchmarks.effective_cases import OTHERS, Case
from benchmarks.harness import arguments, timed

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference" / "ei.json"


def reference_cases(path=REFERENCE):
    """Each case by name, with its value by the Jacobian formula or None."""
    return {
        row["name"]: (
            Case(
                eval(f"lambda x: {row['expr']}", {"torch": torch}),
                *(row[key] for key in ("dim", "sigma", "L", "exact")),
            ),
            row["jacobian"],
        )
        for row in json.loads(path.read_text())
    }


def estimate(case, **options):
    return rs.effective_information(case.f, dim=case.dim, sigma=case.sigma, L=case.L, **options)


def reference(options):
    """The 28 maps with values by quadrature."""
    score({name: lambda case=case: case for name, (case, _) in reference_cases().items()}, options)


def others(options):
    """Tiny noise, many branches, jumps, rounding, and more dimensions."""
    score(OTHERS, options)


def jacobian(options):
    """The formula against its exact value, and whether sampling was seen to disagree."""
    for name, (case, exact) in reference_cases().items():
        if exact is not None and re.search(options.match, name):
            found = estimate(case, method="jacobian", device=options.device)
            off = f"error {found.value - exact:7.4f}, off the truth by {exact - case.exact:7.3f}"
            print(f"{name:30} {off} {' '.join(found.flags)}")


def score(cases, options):
    runs = []
    for name, make in cases.items():
        if re.search(options.match, name):
            case = make()
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                runs.append(measure(case, seed, options) | {"case": name})
            last = pd.DataFrame(runs[-options.seeds :])
            print(
                f"{name:34} exact {case.exact:7.3f}  worst error {last.error.max():6.3f}  width "
                f"{last.width.median():6.3f}  covered {last.covered.sum()}/{len(last)}  wide "
                f"{last.wide.sum()}  {last.seconds.max():5.2f} s ({last.cpu.max():.2f} of CPU)",
                flush=True,
            )
    if runs:
        table = pd.DataFrame(runs)
        print(f"covered {table.covered.sum()} of {len(table)}")
        groups = table.groupby(pd.cut(table.dim, [0, 2, 4, 8, 2048]), observed=True)
        print(groups[["error", "width", "seconds", "cpu"]].max().round(3))


def measure(case, seed, options):
    start = time.process_time()
    seconds, found = timed(
        lambda: estimate(case, seed=seed, effort=options.effort, device=options.device)
    )
    return {
        "dim": case.dim,
        "error": abs(found.value - case.exact),
        "width": found.high - found.low,
        "covered": found.low <= case.exact <= found.high,
        "wide": "wide" in found.flags,
        "seconds": seconds,
        "cpu": time.process_time() - start,
    }


def main():
    cases = {case.__name__: case for case in (reference, jacobian, others)}
    parser = argparse.ArgumentParser()
    parser.add_argument("--match", default="", help="only maps whose names match")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1)
    options = arguments(__doc__, cases, parser=parser)
    for name in options.cases:
        print(f"\n{name}: {cases[name].__doc__}")
        cases[name](options)


if __name__ == "__main__":
    main()
