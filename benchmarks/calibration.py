"""Do p-values and intervals mean what they say? python -m benchmarks.calibration

Each row is its group's effect plus its own, so rows in a group depend on each other.
"""

import numpy as np

import repscope as rs
from benchmarks.harness import arguments

TRIALS = 500
SPECTRUM = np.arange(1, 17) ** -0.5
DESIGNS = {
    "120 independent rows": lambda rng: np.arange(120),
    "30 groups of 5": lambda rng: np.repeat(np.arange(30), 5),
    "30 groups of 1 to 12": lambda rng: np.repeat(np.arange(30), rng.integers(1, 13, 30)),
}


def draw(rng, groups):
    shared = rng.normal(size=(groups[-1] + 1, len(SPECTRUM)))[groups]
    return (shared + rng.normal(size=shared.shape)) * SPECTRUM


def false_alarms(rng, groups):
    """Whether any cell of a 3×3 grid of unrelated models has p < 0.05, for each measure."""
    a, b = (
        [base + draw(rng, groups) for _ in range(3)]
        for base in (draw(rng, groups), draw(rng, groups))
    )
    result = rs.compare(a, b, permutations=100, groups=groups, seed=int(rng.integers(2**31)))
    return result.table.groupby("measure", sort=False).p_value.min().lt(0.05).to_numpy()


def covered(rng, groups):
    """With y = √t·x + √(1−t)·noise, and noise distributed as x is, the population's CKA is t."""
    truths, x = np.array([0, 0.1, 0.5, 0.9]), draw(rng, groups)
    ys = [t**0.5 * x + (1 - t) ** 0.5 * draw(rng, groups) for t in truths]
    table = rs.compare(x, ys, "cka_debiased", intervals=True, groups=groups).table
    return ((table.low <= truths) & (truths <= table.high)).to_numpy()


CASES = {
    "tests": (false_alarms, "grids with a false alarm, for cka_debiased and cka"),
    "intervals": (covered, "coverage at a true CKA of 0, 0.1, 0.5 and 0.9"),
}

if __name__ == "__main__":
    for case in arguments(__doc__, CASES).cases:
        trial, meaning = CASES[case]
        print(f"\n{meaning}; {TRIALS} trials")
        for name, design in DESIGNS.items():
            rng = np.random.default_rng(0)
            rates = np.mean([trial(rng, design(rng)) for _ in range(TRIALS)], 0)
            print(f"  {name:22}", *(f"{rate:6.1%}" for rate in rates), flush=True)
