"""How many rows reliance needs at a given width: python -m benchmarks.reliance_rows.

A linear head ignores a cue of two values, so the right verdict is "no reliance found". The layer's
variances fall as 1/k, in a random basis.
"""

import argparse

import torch

import repscope as rs

_SEEDS = 5


def trial(width: int, n: int, gap: float, seed: int, device: str) -> tuple[bool, float]:
    """Whether there is a verdict, and how decodable the cue is. ``gap`` is in deviations."""
    torch.manual_seed(seed)
    target, cue = torch.randint(2, (2, n))
    rows = torch.randn(n, width)
    rows[:, 0] += 4 * target - 2
    rows[:, 1] += gap * (cue - 0.5)
    scales = torch.arange(1, width + 1)[torch.randperm(width)] ** -0.5
    scales[:2] = 0.3
    basis = torch.linalg.qr(torch.randn(width, width)).Q
    head = torch.nn.Linear(width, 1, bias=False)
    head.weight.data = basis[:1].clone()
    found = rs.reliance(head, rows * scales @ basis, cue=cue, target=target, device=device)
    return found.table.verdict["input"] != "inconclusive", found.table.decodable["input"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    for width, gap, multiples in ((128, 2, (1, 4, 10)), (768, 2, (1, 4, 10)), (768, 4, (1,))):
        for n in (width * multiple for multiple in multiples):
            verdicts, read = zip(
                *(trial(width, n, gap, seed, device) for seed in range(_SEEDS)), strict=True
            )
            print(
                f"width {width}, {n} rows, decodable {sum(read) / _SEEDS:.2f}: "
                f"a verdict in {sum(verdicts)} of {_SEEDS}",
                flush=True,
            )
