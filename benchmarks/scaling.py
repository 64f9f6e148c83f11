"""Time and peak memory on large stores, and with none: python -m benchmarks.scaling"""

import tempfile

import numpy as np
import torch
from torch import nn

import repscope as rs
from benchmarks.harness import arguments, in_fresh_process
from repscope.engine.covariance.schedule import flops_per_row


def growth(folder, device):
    sizes = (50_000, 500_000)
    for n in sizes:
        layers = {f"layer_{index}": torch.randn(n, 256) + 1 for index in range(4)}
        rs.Activations(layers, ids=[f"sample-{i}" for i in range(n)]).save(f"{folder}/{n}")
    for function, count in (("geometry", 1), ("compare", 2)):
        calls = (f"{function}(*[{f'{folder}/{n}'!r}] * {count}, device={device!r})" for n in sizes)
        setup = f"from repscope import {function}"
        (t1, m1), (t2, m2) = (in_fresh_process(call, setup) for call in calls)
        print(
            f"{function:9} {t1:5.1f} s to {t2:5.1f} s ({t2 / t1:.1f}×); "
            f"peak {m1 / 1e6:.0f} MB to {m2 / 1e6:.0f} MB ({m2 / m1:.2f}×)"
        )


def network(seed):
    """Six layers of width 256, applied to each token."""
    torch.manual_seed(seed)
    return nn.Sequential(*(nn.Sequential(nn.Linear(d, 256), nn.Tanh()) for d in [8] + [256] * 5))


def texts(rows):
    """Sequences of 5 to 75 tokens, with this many in all."""
    rng = np.random.default_rng(0)
    cuts = rng.integers(5, 76, rows // 20).cumsum()
    tokens = torch.from_numpy(rng.normal(size=(rows, 8)).astype("float32"))
    return list(tokens.tensor_split(cuts[cuts < rows].tolist()))


def tokens(folder, device):
    """A million token rows, 6×6 layers of width 256: from stores, and then on the fly."""
    rows, options = 10**6, {"pool": "none", "device": device}
    for seed in (0, 1):
        rs.capture(network(seed), texts(rows), out=f"{folder}/{seed}", **options)
    setup = "import repscope as rs; from benchmarks.scaling import network, texts; rs.compare"
    stores = f"{folder + '/0'!r}, {folder + '/1'!r}"
    calls = {
        "stores": f"rs.compare({stores}, device={device!r})",
        "on the fly": f"rs.compare_on_the_fly(network(0), network(1), texts({rows}), **{options})",
    }
    pairs = [(i, j) for i in range(12) for j in range(12) if i == j or i < 6 <= j]
    values = {}
    for name, call in calls.items():
        seconds, peak = in_fresh_process(f"{call}.table.value.to_csv({folder + '/v'!r})", setup)
        values[name] = np.loadtxt(f"{folder}/v", delimiter=",", skiprows=1)[:, 1]
        rate = rows * flops_per_row([256] * 12, pairs) / seconds / 1e9
        print(
            f"{name:12} {seconds:5.1f} s, {rate:4.0f} GFLOP/s of products, peak {peak / 1e9:.2f} GB"
        )
    print(f"on the fly is within {np.abs(values['stores'] - values['on the fly']).max():.0e}")


CASES = {"growth": growth, "tokens": tokens}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[case](scratch, options.device)
