"""SimSiam (Chen and He 2021) on 8×8 digits, with its stop-gradient and without.

Both runs lower the loss. The one without does so by giving every image the same code, and the
monitor says so. Run it with: python -m examples.stop_gradient [FOLDER for the two reports]
"""

import sys
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cosine_similarity

import repscope as rs


def block(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU())


def view(images):
    """A fifth of the pixels dropped, and noise added."""
    return images * (torch.rand_like(images) > 0.2) + 0.1 * torch.randn_like(images)


def train(stop_gradient, steps=400, seed=0):
    torch.manual_seed(seed)
    images = torch.tensor(load_digits().data / 16).float()
    encoder = nn.Sequential()
    encoder.add_module("backbone", block(64, 128))
    encoder.add_module("hidden", block(128, 128))
    encoder.add_module("code", nn.Sequential(nn.Linear(128, 32), nn.BatchNorm1d(32)))
    predictor = nn.Sequential(block(32, 16), nn.Linear(16, 32))
    parameters = [*encoder.parameters(), *predictor.parameters()]
    optimizer = torch.optim.SGD(parameters, lr=0.3, momentum=0.9, weight_decay=5e-4)

    with rs.Monitor(encoder, data=images, every=50) as monitor:
        for rows in torch.randint(len(images), (steps, 64)):
            codes = encoder(view(images[rows.repeat(2)]))
            other_views = codes.roll(len(rows), 0)
            targets = other_views.detach() if stop_gradient else other_views
            loss = -cosine_similarity(predictor(codes), targets).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return monitor, loss.item()


if __name__ == "__main__":
    for name, stop_gradient in {"with": True, "without": False}.items():
        monitor, loss = train(stop_gradient)
        print(f"\n{name.capitalize()} the stop-gradient, the loss ends at {loss:.3f}.")
        print(monitor.history)
        if sys.argv[1:]:
            monitor.save(Path(sys.argv[1]) / f"{name}-stop-gradient.html")
