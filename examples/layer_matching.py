"""Kornblith et al.'s sanity check: python -m examples.layer_matching

Networks that differ only in their seed should match layer for layer. For each layer of one
network, does a measure name the same layer of another as the most similar?
"""

import argparse
import itertools

import numpy as np
import torch
from torch import nn

import repscope as rs
from benchmarks import fashion

PAPER = {
    "cca": 1.4,
    "cca_r2": 10.6,
    "svcca": 9.9,
    "svcca_r2": 15.1,
    "pwcca": 11.1,
    "linear_regression": 45.4,
    "hsic": 22.2,
    "cka": 99.3,
    "cka_rbf": 99.1,
    "cka_debiased": None,
}
ON_WHOLE_MAPS = ["hsic", "cka", "cka_debiased", "cka_rbf"]
# Channels, kernel, stride and padding of an all-convolutional net.
BLOCKS = [
    (16, 3, 1, 1),
    (16, 3, 2, 1),
    (32, 3, 1, 1),
    (32, 3, 2, 1),
    (64, 3, 1, 0),
    (64, 3, 1, 0),
    (64, 1, 1, 0),
]


def train(seed, images, classes, epochs):
    torch.manual_seed(seed)
    blocks, before = [], 1
    for width, *shape in BLOCKS:
        blocks.append(
            nn.Sequential(
                nn.Conv2d(before, width, *shape, bias=False), nn.BatchNorm2d(width), nn.ReLU()
            )
        )
        before = width
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 10))
    model = nn.Sequential(*blocks, head).to(memory_format=torch.channels_last)
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(images)).split(64)]
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=len(batches))
    for batch in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), classes[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def layers_of(model, images):
    """Each block's whole map and, for the measures that need more rows than features, its mean."""
    names = [str(index) for index in range(len(BLOCKS))]
    return [rs.capture(model, images, names, pool, batch_size=250) for pool in ("flatten", "mean")]


def grids(captured):
    """For each measure and view, a layers-by-layers grid for each ordered pair of networks."""
    found = {}
    # The measures on whole maps are symmetric, so one grid serves both orders.
    for view, measures in enumerate((ON_WHOLE_MAPS, list(PAPER))):
        for i, j in itertools.permutations(range(len(captured)), 2):
            if i < j or view:
                result = rs.compare(captured[i][view], captured[j][view], measures, threshold=0.4)
                for measure in measures:
                    grid = result.matrix(measure).to_numpy()
                    found.setdefault((measure, view), []).extend([grid] if view else [grid, grid.T])
    return {key: np.stack(stack) for key, stack in found.items()}


def matched(stack):
    """For each layer, the percentage of pairs of networks in which it is its own best match."""
    return 100 * (stack.argmax(2) == np.arange(len(BLOCKS))).mean(0)


def explain(stack, captured, images):
    """Where CKA misses: are neighbouring layers further apart than two seeds are?"""
    own = np.diagonal(stack, axis1=1, axis2=2)
    other = np.where(np.eye(len(BLOCKS)), -1, stack.mean(0)).max(1)
    pixels = [rs.compare(acts[0], images, "cka").table.value for acts in captured]
    rows = {
        "% matched": matched(stack),
        "the same layer": own.mean(0),
        "  its sd over seeds": own.std(0),
        "the best other layer": other,
        "the raw pixels": np.mean(pixels, 0),
    }
    print("\ncka on whole maps, layer by layer")
    for name, values in rows.items():
        print(f"{name:21}", *(f"{value:6.3g}" for value in values.round(3)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--rows", type=int, default=1000)
    options = parser.parse_args()
    training, (images, classes) = fashion.load("train"), fashion.load("test", options.rows)

    captured = []
    for seed in range(options.seeds):
        model = train(seed, *training, options.epochs)
        print(
            f"seed {seed}: {(model(images).argmax(1) == classes).float().mean():.1%} right",
            flush=True,
        )
        captured.append(layers_of(model, images))

    found = grids(captured)
    print(f"\n% of layers matched; chance is {100 / len(BLOCKS):.1f}")
    print(f"{'measure':18} {'whole maps':>10} {'pooled':>10} {'paper':>10}")
    for measure, paper in PAPER.items():
        ours = [
            matched(found[measure, v]).mean() if (measure, v) in found else None for v in (0, 1)
        ]
        print(f"{measure:18}", *(f"{x:10.1f}" if x else f"{'-':>10}" for x in (*ours, paper)))
    explain(found["cka", 0], captured, images)


if __name__ == "__main__":
    main()
