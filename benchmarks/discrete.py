"""Markov chains and joint effects: the search's quality, and bias and coverage on samples.

python -m benchmarks.discrete [search] [planted] [steps] [noise] [broja] [parts]
"""

import itertools
import time

import numpy as np

import repscope as rs
from benchmarks.harness import arguments
from repscope.analyses.markov.moves import Grouped
from repscope.analyses.markov.search import exhaustive, heuristic
from tests.analyses.markov.systems import boolean_network, planted, seven_and_one, walk


def clocked(function, *args, **options):
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


def search(rng):
    """The heuristic, on chains small enough to try every grouping."""
    found = emergent = 0
    for index in range(60):
        n = 9 + index % 2
        if index % 3:
            tpm = np.array(
                [rng.dirichlet(np.full(n, 10 ** rng.uniform(-1.5, 1))) for _ in range(n)]
            )
        else:
            tpm = 0.7 * planted(n, 3, rng)[0] + 0.3 * rng.dirichlet(np.full(n, 0.2), n)
        best = Grouped(tpm, exhaustive(tpm))
        emergent += best.count < n
        found += heuristic(tpm, rng)[0].value > best.value - 1e-9
    print(f"the heuristic found the optimum of {found} of 60 chains; {emergent} have emergence")


def planted_systems(rng):
    systems = {f"blocks {n}/{k}": planted(n, k, rng) for n, k in [(30, 4), (100, 8), (500, 20)]}
    systems["blocks 2048/16"] = planted(2048, 16, rng)
    systems |= {f"Boolean {4**pairs}": boolean_network(pairs) for pairs in (3, 4, 5)}
    for name, (tpm, labels) in systems.items():
        order = rng.permutation(len(tpm))
        found, seconds = clocked(rs.markov_ei, tpm[order][:, order], grouping="search")
        print(
            f"{name}: micro {found.micro.ei:.4f}, planted "
            f"{rs.markov_ei(tpm, grouping=labels).ei:.4f}, found {found.ei:.4f} with "
            f"{len(found.states)} states, ceiling {found.ceiling:.4f}, {seconds:.1f} s"
        )


def steps(rng):
    chains = {
        "noise, 8 states": np.full((8, 8), 1 / 8),
        "noise, 30 states": np.full((30, 30), 1 / 30),
        "seven and one": 0.95 * seven_and_one()[0] + 0.05 / 8,
        "uneven, 12 states": 0.98 * rng.dirichlet(np.geomspace(0.03, 1, 12), 12) + 0.02 / 12,
    }
    for (name, tpm), length in itertools.product(chains.items(), (100, 500, 3000)):
        truth, runs = rs.markov_ei(tpm).ei, [walk(tpm, length, rng) for _ in range(100)]
        found = [rs.markov_ei(run) for run in runs]
        plain = np.mean([rs.markov_ei(run, correction="none").ei for run in runs[:10]])
        print(
            f"{name}, {length:,} steps: truth {truth:.3f}, counted {plain:.3f}, reported "
            f"{np.mean([r.ei for r in found]):.3f}, bounds {sum(r.lower_bound for r in found)}%, "
            f"covered {sum(r.low <= truth <= r.high for r in found)}%, "
            f"width {np.mean([r.high - r.low for r in found]):.3f}"
        )


def noise(rng):
    """How often a search of observed steps reports emergence."""
    chains = {
        "noise, 8 states": np.full((8, 8), 1 / 8),
        "uneven noise, 8 states": np.tile(rng.dirichlet(np.ones(8)), (8, 1)),
        "a faint cycle, 6 states": 0.2 * np.roll(np.eye(6), 1, 1) + 0.8 / 6,
        "seven and one": 0.95 * seven_and_one()[0] + 0.05 / 8,
    }
    for (name, tpm), length in itertools.product(chains.items(), (150, 1000)):
        found = [rs.markov_ei(walk(tpm, length, rng), grouping="search") for _ in range(25)]
        print(
            f"{name} (true gain {rs.markov_ei(tpm, grouping='search').causal_emergence:.3f}), "
            f"{length:,} steps: {sum(r.macro is not r.micro for r in found)} of 25"
        )


def broja(rng):
    gaps = []
    for index in range(100):
        shape = rng.integers(2, 8, 3)
        p = 10 ** rng.uniform(-[1, 5, 30][index % 3], 0, shape)
        p[rng.random(shape) < rng.uniform(0, 0.9)] = 0
        p.flat[0] += 0.01
        gaps.append(rs.pid(p / p.sum()).gap)
    print(f"100 distributions with zeros and rare outcomes: largest gap {max(gaps):.1e} bits")
    for size in (2, 8, 16, 24):
        p = rng.random((size,) * 3) ** 4
        found, seconds = clocked(rs.pid, p / p.sum())
        print(f"{size}³: gap {found.gap:.1e} bits, {seconds:.2f} s")


def parts(rng):
    gates = {
        "noise 4×4×4": np.full((4, 4, 4), 1 / 64),
        "noisy AND": (0.9 * np.eye(2)[[[0, 0], [0, 1]]] + 0.05) / 4,
        "random 3×3×3": rng.dirichlet(np.ones(27)).reshape(3, 3, 3),
    }
    n = 250
    for name, p in gates.items():
        truth, tables, plain = rs.pid(p).table.bits.to_numpy(), [], []
        for _ in range(40):
            rows = np.unravel_index(rng.choice(p.size, n, p=p.ravel()), p.shape)
            tables.append(rs.pid(*rows).table[["bits", "low", "high"]].to_numpy())
            plain.append(rs.pid(*rows, probabilities=np.full(n, 1 / n)).table.bits)
        value, low, high = np.transpose(tables, (2, 0, 1))
        print(
            f"{name}, {n:,} rows: bias of the parts and total, counted "
            f"{(np.mean(plain, 0) - truth).round(3)}, reported {(value.mean(0) - truth).round(3)}, "
            f"covered {((low <= truth) & (truth <= high)).mean(0).round(2)}"
        )


CASES = {
    "search": search,
    "planted": planted_systems,
    "steps": steps,
    "noise": noise,
    "broja": broja,
    "parts": parts,
}

if __name__ == "__main__":
    for case in arguments(__doc__, CASES).cases:
        CASES[case](np.random.default_rng(0))
