"""Reliance: its verdicts on heads whose use of a cue is known by construction.

python -m benchmarks.reliance [planted] [trained] [hard]
"""

from collections import Counter

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import repscope as rs
from benchmarks.harness import arguments

SEEDS = 50
# A head's weights on the target's direction and on the cue's.
HEADS = {"cue alone": (0, 1), "cue beside target": (1, 0.5), "ignores the cue": (1, 0)}


def world(rng, n, dim, agreement, axes):
    """Rows with the target along one axis and the cue along another, in unit noise."""
    target = rng.integers(2, size=n)
    cue = np.where(rng.random(n) < agreement, target, 1 - target)
    signal = np.outer(3 * target - 1.5, axes[0]) + np.outer(4 * cue - 2.0, axes[1])
    return (signal + rng.normal(size=(n, dim))).astype(np.float32), cue, target


def linear(weight, bias=0.0):
    head = nn.Linear(len(weight), 2)
    head.weight.data = torch.tensor(np.stack([0 * weight, weight]), dtype=torch.float32)
    head.bias.data = torch.tensor([0.0, bias])
    return head


def tally(title, make_head, agreement, device, n=1000, dim=32):
    rows = []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        axes = np.linalg.qr(rng.normal(size=(dim, 2))).Q.T
        x, cue, target = world(rng, n, dim, agreement, axes)
        found = rs.reliance(make_head(rng, axes), x, cue, target, batch_size=n, device=device)
        rows.append(found.table.iloc[0])
    means = {key: np.mean([row[key] for row in rows]) for key in ("decodable", "flipped")}
    print(
        f"{title}, {agreement:.0%} agreement, {n}×{dim}: decodable {means['decodable']:.2f}, "
        f"flipped {means['flipped']:.3f}, {dict(Counter(row['verdict'] for row in rows))}"
    )


def planted(device, **size):
    for agreement in (0.5, 0.85):
        for title, weights in HEADS.items():
            tally(title, lambda _, axes, w=weights: linear(w @ axes), agreement, device, **size)


def trained(device):
    """Logistic heads, trained on other rows where the cue was of no use or of much."""
    for taught in (0.5, 0.95):

        def train(rng, axes, taught=taught):
            x, _, target = world(rng, 2000, axes.shape[1], taught, axes)
            model = LogisticRegression().fit(x, target)
            return linear(model.coef_[0], float(model.intercept_[0]))

        for agreement in (0.5, 0.85):
            tally(f"trained at {taught:.0%}", train, agreement, device)


def hard(device):
    """Few rows; then nearly as many features as rows."""
    planted(device, n=200, dim=16)
    planted(device, n=400, dim=256)


CASES = {case.__name__: case for case in (planted, trained, hard)}

if __name__ == "__main__":
    parsed = arguments(__doc__, CASES)
    for name in parsed.cases:
        CASES[name](parsed.device)
