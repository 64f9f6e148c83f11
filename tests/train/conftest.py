import pytest
import torch
from torch import nn


@pytest.fixture
def images(digits):
    return digits[0][:24].clone()


@pytest.fixture
def small():
    """Builds a user's own encoder, cheap to train, with its local features at layer "1"."""

    def build(*tail, seed=0):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            convolution = nn.Conv2d(1, 8, 4, 2, 1)
            return nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(128, 4), *tail)

    return build


@pytest.fixture
def same_weights():
    def compare(a, b):
        a, b = a.state_dict(), b.state_dict()
        return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)

    return compare
