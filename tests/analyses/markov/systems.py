"""Chains whose macro scale is known, and the plain formula for effective information."""

import bisect
import functools

import numpy as np
from scipy.stats import entropy


def plain_ei(tpm, labels=None):
    """The mean divergence of the rows from their mean, in bits."""
    tpm = np.asarray(tpm, float)
    if labels is not None:
        groups = [np.asarray(labels) == label for label in np.unique(labels)]
        tpm = np.array([[tpm[g][:, h].sum() / g.sum() for h in groups] for g in groups])
    return np.mean([entropy(row, tpm.mean(0), base=2) for row in tpm])


def seven_and_one():
    """Seven states mix uniformly, and the eighth stays."""
    tpm = np.zeros((8, 8))
    tpm[:7, :7], tpm[7, 7] = 1 / 7, 1
    return tpm, [0] * 7 + [1]


def boolean_network(pairs):
    """Pairs of noisy AND gates in a ring, each fed by the pair before. A pair is on if both are."""
    digits = np.array(list(np.ndindex(*[4] * pairs)))
    after = np.array([[0.49, 0.21, 0.21, 0.09], [0, 0, 0, 1]])
    on = (digits == 3).astype(int)
    tpm = np.array([functools.reduce(np.kron, after[np.roll(row, 1)]) for row in on])
    return tpm, (on @ 2 ** np.arange(pairs)).tolist()


def planted(n, blocks, rng):
    """Blocks of very unequal size, each leading to another with a little leak."""
    sizes = 1 + rng.multinomial(n - blocks, rng.dirichlet(np.full(blocks, 0.5)))
    labels = np.repeat(np.arange(blocks), sizes)
    tpm = (rng.permutation(blocks)[labels][:, None] == labels) * rng.gamma(4, size=(n, n))
    return 0.95 * tpm / tpm.sum(1, keepdims=True) + 0.05 / n, labels.tolist()


def walk(tpm, length, rng):
    edges, states = np.cumsum(tpm, 1)[:, :-1].tolist(), [int(rng.integers(len(tpm)))]
    for draw in rng.random(length - 1).tolist():
        states.append(bisect.bisect(edges[states[-1]], draw))
    return states
