"""Distributions whose mutual information is known. Each maps a generator and n to x, y and nats."""

import math
from functools import partial

import numpy as np
from scipy.special import digamma, entr, gammaln, log_softmax, ndtr


def normal(rng, n, dim=1, linked=1, rho=0.8):
    x, y = rng.normal(size=(2, n, dim))
    y[:, :linked] = rho * x[:, :linked] + math.sqrt(1 - rho**2) * y[:, :linked]
    return x, y, -linked / 2 * math.log(1 - rho**2)


def mapped(case, function):
    """The case with a one-to-one function applied to each side."""

    def draw(rng, n):
        x, y, truth = case(rng, n)
        return function(x), function(y), truth

    return draw


def rotated(case):
    def draw(rng, n):
        *sides, truth = case(rng, n)
        return *(s @ np.linalg.qr(rng.normal(size=(s.shape[1],) * 2)).Q for s in sides), truth

    return draw


def spiral(rng, n, dim, bounded=False):
    x, y, truth = normal(rng, n, dim, 2)
    x, y = (ndtr(x), ndtr(y)) if bounded else (x, y)
    for side, plane in ((x, [0, 1]), (y, [1, 2])):
        turned = side[:, plane] @ [1, 1j] * np.exp(1j * np.square(side).mean(1))
        side[:, plane] = np.column_stack([turned.real, turned.imag])
    return x, y, truth


def student(rng, n, dim, freedom, rho=0.0):
    """A shared scale adds to the Gaussian part (Arellano-Valle et al. 2013)."""
    x, y, truth = normal(rng, n, dim, 1, rho)
    scale = np.sqrt(rng.chisquare(freedom, (n, 1)) / freedom)

    def term(k):
        return gammaln(k / 2) - k / 2 * digamma(k / 2)

    truth += term(freedom) + term(freedom + 2 * dim) - 2 * term(freedom + dim)
    return x / scale, y / scale, truth


def additive(rng, n, width, dim=1):
    x = rng.random((n, dim))
    return x, x + rng.uniform(-width, width, x.shape), dim * (width - math.log(2 * width))


def folded(rng, n):
    """y depends on x only through |x|, so they are uncorrelated."""
    x, y, truth = additive(rng, n, 0.25)
    return x * rng.choice([-1, 1], x.shape), y, truth


def exponential(rng, n):
    """An exponential whose rate is itself exponential."""
    x = rng.exponential(size=n)
    return x, rng.exponential(1 / x), 1 - np.euler_gamma


def xor(rng, n, dim):
    """One column's sign flips a correlation, which leaves no pair of columns dependent."""
    x, y, truth = normal(rng, n, dim, 1, 0.9)
    y[:, 0] *= np.sign(x[:, 1])
    return x, y, truth


def clusters(rng, n, spread=3.0):
    """Ten clusters in 32 dimensions a side. At this spread they do not overlap."""
    labels = rng.integers(10, size=n)
    x, y = spread * rng.normal(size=(2, 10, 32))[:, labels] + rng.normal(size=(2, n, 32))
    return x, y, math.log(10)


def embedded(rng, n):
    """A link of 1 nat in 2 dimensions, spread over 256. The noise costs under 0.001 nats."""
    *sides, truth = normal(rng, n, 2, 2, math.sqrt(1 - math.exp(-1)))
    x, y = (s @ rng.normal(size=(2, 256)) + 0.1 * rng.normal(size=(n, 256)) for s in sides)
    return x, y, truth


def independent(rng, n, dim):
    return *rng.normal(size=(2, n, dim)), 0.0


def labelled(rng, n, dim, classes, spread):
    """Gaussian classes. The truth is the exact posterior's mean, over 100,000 further rows."""
    means = spread * rng.normal(size=(classes, dim))
    labels = rng.integers(classes, size=n + 100_000)
    x = means[labels] + rng.normal(size=(len(labels), dim))
    posterior = log_softmax(x[n:] @ means.T - np.square(means).sum(1) / 2, axis=1)
    return x[:n], labels[:n], math.log(classes) - entr(np.exp(posterior)).sum(1).mean()


def parity(rng, n, dim):
    x = rng.normal(size=(n, dim))
    flipped = rng.random(n) < 0.1
    return x, (x[:, 0] > 0) ^ (x[:, 1] > 0) ^ flipped, math.log(2) - entr([0.1, 0.9]).sum()


def table(rng, n, classes, concentration):
    joint = rng.dirichlet(np.full(classes**2, concentration)).reshape(classes, classes)
    x, y = np.divmod(rng.choice(classes**2, n, p=joint.ravel()), classes)
    return x, y, entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum()


def grouped(rng, n, dim, rho, size=5):
    """Each group is a noisy cloud about one draw. Its number is a fourth result."""
    x, y, _ = normal(rng, n // size, dim, 1, rho)
    groups = np.arange(n) % len(x)
    x, y = (side[groups] + 0.1 * rng.normal(size=(n, dim)) for side in (x, y))
    return x, y, -math.log(1 - (rho / 1.01) ** 2) / 2, groups


VARIED = {
    "independent 1": partial(independent, dim=1),
    "independent 8": partial(independent, dim=8),
    "weak normal": partial(normal, rho=0.2),
    "strong normal": partial(normal, rho=0.999),
    "normal 3": partial(normal, dim=3, linked=3, rho=0.6),
    "normal 20, all linked": partial(normal, dim=20, linked=20, rho=0.7),
    "lognormal 4": mapped(partial(normal, dim=4, linked=2), np.exp),
    "cubed, then rotated 2": rotated(mapped(partial(normal, dim=2, linked=1), lambda v: v**3)),
    "additive": partial(additive, width=0.1),
    "additive 3": partial(additive, width=0.4, dim=3),
    "folded": folded,
    "exponential": exponential,
    "student 1": partial(student, dim=1, freedom=2, rho=0.5),
    "student 4": partial(student, dim=4, freedom=3),
    "correlated student 3": partial(student, dim=3, freedom=2, rho=0.7),
    "spiral 4": partial(spiral, dim=4),
    "xor 2": partial(xor, dim=2),
    "rotated xor 6": rotated(partial(xor, dim=6)),
    "clusters": clusters,
    "2 classes in 1": partial(labelled, dim=1, classes=2, spread=1),
    "10 classes in 16": partial(labelled, dim=16, classes=10, spread=0.5),
    "5 classes in 200": partial(labelled, dim=200, classes=5, spread=0.15),
    "parity 5": partial(parity, dim=5),
    "table 4": partial(table, classes=4, concentration=1),
    "table 20": partial(table, classes=20, concentration=0.5),
    "table 100": partial(table, classes=100, concentration=0.1),
    "grouped normal": partial(grouped, dim=1, rho=0.7),
    "grouped independent 4": partial(grouped, dim=4, rho=0),
}

# Fresh draws like the standard tasks that come closest to failing.
HARDEST = {
    f"spiral {dim}{', bounded' * bounded}": partial(spiral, dim=dim, bounded=bounded)
    for bounded in (False, True)
    for dim in (3, 5, 25)
} | {f"student {dim}": partial(student, dim=dim, freedom=2) for dim in (2, 5)}

# Each with its number of rows.
REPRESENTATIONS = {
    "ten clusters": (clusters, 5000),
    "ten loose clusters": (partial(clusters, spread=1.2), 5000),
    "xor in 8": (partial(xor, dim=8), 5000),
    "xor in 32": (partial(xor, dim=32), 5000),
    "independent 768": (partial(independent, dim=768), 2000),
    "1 nat in 256": (embedded, 5000),
}
