"""Time and peak memory on stores of ten times the rows: python -m benchmarks.scaling"""

import tempfile

import torch

import repscope as rs
from benchmarks.harness import in_fresh_process, machine

if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        sizes = (50_000, 500_000)
        for n in sizes:
            layers = {f"layer_{index}": torch.randn(n, 256) + 1 for index in range(4)}
            rs.Activations(layers, ids=[f"sample-{i}" for i in range(n)]).save(f"{folder}/{n}")
        for function, count in (("geometry", 1), ("compare", 2)):
            setup = f"from repscope import {function}"
            (t1, m1), (t2, m2) = (
                in_fresh_process(f"{function}(*[{f'{folder}/{n}'!r}] * {count})", setup)
                for n in sizes
            )
            print(
                f"{function:9} {t1:5.1f} s to {t2:5.1f} s ({t2 / t1:.1f}×); "
                f"peak {m1 / 1e6:.0f} MB to {m2 / 1e6:.0f} MB ({m2 / m1:.2f}×)"
            )
