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
# Channels, kernel, stride and padding: a narrow version of the paper's all-convolutional net.
BLOCKS = [
    (8, 3, 1, 1),
    (8, 3, 2, 1),
    (16, 3, 1, 1),
    (16, 3, 2, 1),
    (32, 3, 1, 0),
    (32, 3, 1, 0),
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


def accuracy(result, measure):
    best = result.best_matches(measure)
    return (
        (best.layer_b == best.index).mean()
        if result.matrix(measure).notna().all().all()
        else np.nan
    )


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

    scores = {}
    for a, b in itertools.permutations(captured, 2):
        whole = rs.compare(a[0], b[0], ["hsic", "cka", "cka_debiased", "cka_rbf"], threshold=0.4)
        pooled = rs.compare(a[1], b[1], list(PAPER), threshold=0.4)
        for view, result in (("whole", whole), ("pooled", pooled)):
            for measure in result.measures:
                scores.setdefault((measure, view), []).append(accuracy(result, measure))

    print(f"\n% of layers matched; chance is {100 / len(BLOCKS):.1f}")
    print(f"{'measure':18} {'whole maps':>10} {'pooled':>8} {'paper':>7}")
    for measure, paper in PAPER.items():
        whole, pooled = (
            100 * np.mean(scores.get((measure, view), np.nan)) for view in ("whole", "pooled")
        )
        print(
            f"{measure:18} {whole:10.1f} {pooled:8.1f} {paper or np.nan:7.1f}".replace("nan", "  -")
        )


if __name__ == "__main__":
    main()
