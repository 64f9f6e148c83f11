"""The demo: two small CNNs trained on scikit-learn's digits, measured and compared."""

from collections import OrderedDict

import torch
from sklearn.datasets import load_digits
from torch import nn

from repscope.capturing.api import capture
from repscope.core.progress import track
from repscope.measures.geometry.api import geometry
from repscope.measures.similarity.api import compare
from repscope.report.page import Report

_EPOCHS = 15
_BATCH = 64


def run_demo(seed: int = 0) -> Report:
    """Train one network to name the digit and one to tell odd from even, and report on both."""
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    train, test = order[:1000], order[1000:]

    captured, accuracies = [], []
    for offset, (name, target) in enumerate(
        {"digit-net": labels, "parity-net": labels % 2}.items()
    ):
        model = train_cnn(name, images[train], target[train], seed + offset)
        right = model(images[test]).argmax(1) == target[test]
        accuracies.append(f"{name} {right.float().mean():.0%}")
        acts = capture(
            model, images[test], pool="flatten", batch_size=256, labels={"digit": labels[test]}
        )
        acts.meta |= {"model": name, "data": "scikit-learn's digits, held out", "row_unit": "image"}
        captured.append(acts)
    captured[0].meta["notes"] = [f"Accuracy on the held-out images: {', '.join(accuracies)}."]
    return Report(
        [compare(captured[0], captured[1], intervals=True), *map(geometry, captured)],
        title="Two small CNNs: one names the digit, one tells odd from even",
    )


def train_cnn(name: str, images: torch.Tensor, target: torch.Tensor, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        model = _cnn(images.shape[1], int(target.max()) + 1)
        optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
        for _ in track(range(_EPOCHS), f"Training {name}"):
            for batch in torch.randperm(len(images)).split(_BATCH):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(images[batch]), target[batch]).backward()
                optimiser.step()
    return model.eval()


def _cnn(channels: int, classes: int) -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(
        OrderedDict(
            conv1=block(channels, 8, 1),
            conv2=block(8, 16, 2),
            conv3=block(16, 32, 2),
            dense=nn.Sequential(nn.Flatten(), nn.Linear(128, 32), nn.ReLU()),
            logits=nn.Linear(32, classes),
        )
    )
