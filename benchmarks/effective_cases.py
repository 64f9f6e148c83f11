"""Maps whose effective information is known, by a closed form or by quadrature."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.signal import fftconvolve
from scipy.special import entr

NOISE = 0.5 * math.log(2 * math.pi * math.e)


@dataclass(frozen=True)
class Case:
    f: Callable
    dim: int
    sigma: Any
    L: float
    exact: float


def quadrature(f, sigma, L, points=2**20):
    """EI of a map of one number: its values' histogram, blurred by the noise."""
    x = L * ((2 * torch.arange(points, dtype=torch.float64) + 1) / points - 1)
    per_sigma = 40
    bins = ((f(x) - f(x).min()) / sigma * per_sigma).numpy()
    below = bins.astype(int)
    size = below.max() + 2
    mass = np.bincount(below, 1 - bins + below, size) + np.bincount(below + 1, bins - below, size)
    kernel = np.exp(-0.5 * (np.arange(-9 * per_sigma, 9 * per_sigma + 1) / per_sigma) ** 2)
    blurred = fftconvolve(mass / points, kernel / kernel.sum()).clip(0)
    return float(entr(blurred).sum() - math.log(per_sigma) - NOISE)


def frame(rows, columns):
    """A matrix with orthonormal rows."""
    seeded = torch.Generator().manual_seed(rows + columns)
    return torch.linalg.qr(torch.randn(columns, rows, generator=seeded, dtype=torch.float64)).Q.T


def turned(f, dim, sigma, L, outputs=None, each=None):
    """``f`` on each coordinate, then a rotation, to which the noise is blind."""
    rotation = frame(dim, outputs or dim)
    each = quadrature(f, sigma, L) if each is None else each
    return Case(lambda x: f(x) @ rotation, dim, sigma, L, dim * each)


def fine(f, dim, sigma, entropy):
    """With next to no noise, the output's entropy is that of f(x), with x on [-1, 1]."""
    return turned(f, dim, sigma, 1, each=entropy - math.log(sigma) - NOISE)


def ill_conditioned():
    scales = torch.logspace(-3, 1, 6, dtype=torch.float64)
    exact = sum(quadrature(lambda x, s=s: s * x, 0.01, 1) for s in scales)
    rotation = frame(6, 6)
    return Case(lambda x: x * scales @ rotation, 6, 0.01, 1, exact)


def covariance():
    """Mixing the outputs and the noise alike changes nothing."""
    mixing = torch.tensor([[1, 0.9, 0], [0, 0.1, 5], [2, 0, 30]], dtype=torch.float64)
    exact = 3 * quadrature(torch.tanh, 0.05, 2)
    return Case(lambda x: x.tanh() @ mixing, 3, 0.05**2 * mixing.T @ mixing, 2, exact)


def float32_offset():
    """Its outputs are 6e-5 apart in float32, against noise of 2e-5."""
    layer = torch.nn.Linear(2, 2)
    layer.load_state_dict({"weight": torch.eye(2), "bias": torch.full((2,), 1000.0)})
    return Case(layer, 2, 2e-5, 1, 2 * (math.log(2 / 2e-5) - NOISE))


def scrambled():
    """A shear of the torus keeps the uniform law, though it has no useful linear part."""

    def f(x):
        return torch.stack([x[:, 0], (x[:, 1] + 3 * (4 * x[:, 0]).sin()) % 2], 1)

    return Case(f, 2, 0.002, 1, 2 * quadrature(lambda x: x, 0.002, 1))


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


OTHERS = {
    "identity, sigma 1e-10": lambda: fine(lambda x: x, 1, 1e-10, math.log(2)),
    "square, sigma 1e-8": lambda: fine(torch.square, 1, 1e-8, math.log(2) - 1),
    "40 branches, sigma 1e-7": lambda: fine(
        lambda x: (20 * math.pi * x).sin(), 1, 1e-7, math.log(math.pi / 2)
    ),
    "sawtooth of 1,000 teeth": lambda: turned(
        lambda x: 500 * x % 1, 1, 0.01, 1, each=quadrature(lambda x: x / 2, 0.01, 1)
    ),
    "exp on [-5, 5]": lambda: turned(torch.exp, 1, 0.01, 5),
    "rare spike": lambda: turned(lambda x: (x.abs() < 0.001).double(), 1, 0.01, 1),
    "offset of 1e9": lambda: turned(lambda x: x + 1e9, 1, 0.01, 1),
    "2d sine, 36 branches": lambda: turned(lambda x: (3 * x).sin(), 2, 0.02, 3),
    "2d sine, 36 branches, sigma 0.001": lambda: turned(lambda x: (3 * x).sin(), 2, 0.001, 3),
    "2d abs, sigma 1e-6": lambda: fine(torch.abs, 2, 1e-6, 0),
    "2d floor, 40,000 levels": lambda: turned(torch.floor, 2, 1e-6, 100, each=math.log(200)),
    "2d torus shear": scrambled,
    "2d float32 module, offset 1,000": float32_offset,
    "2d into 64 outputs": lambda: turned(torch.tanh, 2, 0.02, 2, outputs=64),
    # The product of two uniform numbers has density −ln|z| / 2, and entropy ln 2 + γ − 1.
    "product, sigma 1e-6": lambda: Case(
        lambda x: x.prod(1), 2, 1e-6, 1, math.log(2e6) + np.euler_gamma - 1 - NOISE
    ),
    "3d with a covariance": covariance,
    "3d sign": lambda: turned(torch.sign, 3, 1e-4, 1, each=math.log(2)),
    "4d NumPy sigmoid": lambda: Case(
        lambda x: _sigmoid(np.asarray(x)), 4, 0.01, 4, 4 * quadrature(torch.sigmoid, 0.01, 4)
    ),
    "4d square, 16 branches": lambda: turned(torch.square, 4, 0.01, 1),
    "4d sine, 1,296 branches": lambda: turned(lambda x: (3 * x).sin(), 4, 0.05, 3),
    "4d ReLU, sigma 0.002": lambda: turned(torch.relu, 4, 0.002, 1),
    "4d rounding to 11 levels": lambda: turned(lambda x: (5 * x).round(), 4, 0.1, 1),
    "6d, condition number 1e4": ill_conditioned,
    "6d clamp": lambda: turned(lambda x: x.clamp(-0.5, 0.5), 6, 0.03, 1),
    "8d into one, by its maximum": lambda: Case(
        # The maximum of eight uniform numbers is one of them to the power 1/8.
        lambda x: x.amax(1),
        8,
        0.01,
        1,
        quadrature(lambda x: 2 * (x / 2 + 0.5) ** 0.125, 0.01, 1),
    ),
    "8d square, 256 branches": lambda: turned(torch.square, 8, 0.02, 1),
    "8d ReLU": lambda: turned(torch.relu, 8, 0.05, 1),
    "8d leaky ReLU": lambda: turned(lambda x: x.maximum(x / 5), 8, 0.01, 1),
    "32d tanh": lambda: turned(torch.tanh, 32, 0.02, 1),
    "32d ReLU": lambda: turned(torch.relu, 32, 0.05, 1),
    "256d linear": lambda: turned(lambda x: x, 256, 0.05, 1),
}
