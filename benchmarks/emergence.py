"""Which dimension ``rs.causal_emergence`` picks with its defaults, and how long a sweep takes.

Each seed draws other data, and takes the next of the sizes and trajectory lengths in ``DESIGNS``.
"""

import argparse
import time
from functools import partial

import numpy as np

import repscope as rs
from benchmarks import emergence_systems as systems
from benchmarks.harness import arguments, timed

# Pairs, and pairs in a trajectory.
DESIGNS = [(5000, 1), (2000, 1), (10_000, 100), (20_000, 1), (2000, 20)]
# The system, the right answer, and the number of seeds.
CASES = {
    "spring": (systems.spring, 2, 10),
    "spring-independent": (systems.spring_independent, 2, 10),
    "chain": (systems.chain, 1, 5),
    "sir": (systems.sir, 2, 5),
    "noise": (systems.noise, None, 5),
    "independent": (systems.independent, None, 5),
    "logistic": (systems.logistic, 1, 2),
    "henon": (systems.henon, 2, 2),
    "curve": (systems.curve, 1, 2),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, help="how many to run for each case")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--plus", action="store_true", help="train as NIS+ does")
    options = arguments(__doc__, CASES, parser=parser)
    sweep = partial(rs.causal_emergence, plus=options.plus, device=options.device)
    for name in options.cases:
        system, expected, count = CASES[name]
        seeds = range(options.first_seed, options.first_seed + (options.seeds or count))
        right = 0
        for seed in seeds:
            n, length = DESIGNS[seed % len(DESIGNS)]
            pairs = system(np.random.default_rng(seed), n, length)
            start = time.process_time()
            seconds, found = timed(partial(sweep, *pairs, seed=seed))
            right += found.best_dim == expected
            print(
                f"  seed {seed}, {n:,} pairs in runs of {length}: best_dim {found.best_dim}, "
                f"dEI {found.table.dei.round(2).tolist()}, "
                f"kept {found.table.kept.round(2).tolist()}, "
                f"{seconds:.0f} s ({time.process_time() - start:.0f} s of CPU)",
                flush=True,
            )
        print(f"{name}: {expected} in {right} of {len(seeds)} seeds", flush=True)


if __name__ == "__main__":
    main()
