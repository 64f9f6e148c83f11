"""The definitions as dense float64 NumPy, sharing no code with the package."""

import numpy as np
import torch
from scipy import optimize, spatial, stats


def double(x):
    x = x.double().numpy() if isinstance(x, torch.Tensor) else np.asarray(x, dtype=np.float64)
    return x.reshape(len(x), -1)


def centred(x):
    x = double(x) - double(x).mean(0)
    return x / np.abs(x).max()


def cosine(a, b):
    return (a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b)


def doubly(k):
    return k - k.mean(0) - k.mean(1)[:, None] + k.mean()


def u_statistic(k, m):
    n = len(k)
    k, m = k - np.diag(np.diag(k)), m - np.diag(np.diag(m))
    return (k * m).sum() + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)


def debiased(k, m):
    return u_statistic(k, m) / np.sqrt(u_statistic(k, k) * u_statistic(m, m))


def grouped_debiased(k, m, groups):
    """The cosine of what least squares on uᵢ + uⱼ leaves of the pairs between groups."""
    i, j = np.nonzero(np.triu(groups[:, None] != groups))
    design = np.eye(len(k))[i] + np.eye(len(k))[j]
    return cosine(*(v - design @ np.linalg.lstsq(design, v)[0] for v in (k[i, j], m[i, j])))


def gram(x):
    return centred(x) @ centred(x).T


def distances(x):
    return spatial.distance.squareform(spatial.distance.pdist(centred(x)))


def rbf(x, threshold=1.0):
    squares = distances(x) ** 2
    return np.exp(-squares / (2 * threshold**2 * np.median(squares)))


def basis(x, share=None):
    u, s, _ = np.linalg.svd(centred(x), full_matrices=False)
    if share:
        return u[:, : np.searchsorted(np.cumsum(s**2) / (s**2).sum(), share) + 1]
    return u[:, s > 1e-12 * s[0]]


def correlations(x, y, share=None):
    return np.linalg.svd(basis(x, share).T @ basis(y, share), compute_uv=False)


def pwcca(x, y):
    u, rho, _ = np.linalg.svd(basis(x).T @ basis(y), full_matrices=False)
    return np.average(rho, weights=np.abs((basis(x) @ u).T @ centred(x)).sum(1))


def normalised(x):
    return centred(x) / np.linalg.norm(centred(x))


def bures(x, y):
    # Rotating a layer into at most n columns changes no singular value of the product.
    a, b = (np.linalg.qr(normalised(z).T, mode="r").T for z in (x, y))
    return min(1, np.linalg.norm(a.T @ b, "nuc"))


def gulp(x, y, ridge=0.01):
    px, py = (
        z @ np.linalg.solve(z.T @ z + ridge * np.eye(z.shape[1]), z.T)
        for z in map(normalised, (x, y))
    )
    return ((px - py) ** 2).sum()


def nearest(z, k):
    far = spatial.distance.cdist(double(z), double(z), "cosine") + np.diag([np.inf] * len(z))
    return map(set, far.argsort(1)[:, :k])


def mutual_knn(x, y, k=10):
    return np.mean([len(a & b) / k for a, b in zip(nearest(x, k), nearest(y, k), strict=True)])


def jaccard(x, y, k=10):
    pairs = zip(nearest(x, k), nearest(y, k), strict=True)
    return np.mean([len(a & b) / len(a | b) for a, b in pairs])


def neuron_correlations(x, y):
    return np.corrcoef(centred(x).T, centred(y).T)[: double(x).shape[1], double(x).shape[1] :]


def neuron_matching(x, y):
    c = neuron_correlations(x, y)
    return c[optimize.linear_sum_assignment(-c)].mean()


def soft_matching(x, y):
    """Transport between uniform weights is an assignment between copies of the neurons."""
    c = neuron_correlations(x, y)
    common = np.lcm(*c.shape)
    c = c.repeat(common // c.shape[0], 0).repeat(common // c.shape[1], 1)
    return c[optimize.linear_sum_assignment(-c)].mean()


def rsa(x, y):
    return stats.spearmanr(*(spatial.distance.pdist(double(z), "correlation") for z in (x, y)))[0]


MEASURES = {
    "hsic": lambda x, y: (
        ((double(x) - double(x).mean(0)).T @ (double(y) - double(y).mean(0)) / (len(x) - 1)) ** 2
    ).sum(),
    "cka": lambda x, y: cosine(gram(x), gram(y)),
    "cka_debiased": lambda x, y: debiased(gram(x), gram(y)),
    "cka_rbf": lambda x, y, **o: cosine(doubly(rbf(x, **o)), doubly(rbf(y, **o))),
    "cka_rbf_debiased": lambda x, y: debiased(rbf(x), rbf(y)),
    "distance_correlation": lambda x, y: cosine(doubly(distances(x)), doubly(distances(y))) ** 0.5,
    "linear_regression": lambda x, y: ((basis(y).T @ normalised(x)) ** 2).sum(),
    "cca": lambda x, y: correlations(x, y).mean(),
    "cca_r2": lambda x, y: (correlations(x, y) ** 2).mean(),
    "svcca": lambda x, y, variance_kept=0.99: correlations(x, y, variance_kept).mean(),
    "svcca_r2": lambda x, y: (correlations(x, y, 0.99) ** 2).mean(),
    "pwcca": pwcca,
    "bures": bures,
    "procrustes": lambda x, y: np.sqrt(2 - 2 * bures(x, y)),
    "angular_shape": lambda x, y: np.arccos(bures(x, y)),
    "gulp": gulp,
    "rsa": rsa,
    "mutual_knn": mutual_knn,
    "jaccard": jaccard,
    "neuron_matching": neuron_matching,
    "soft_matching": soft_matching,
}


def related(rng, n=120, dx=12, dy=8, noise=1.0):
    """Two layers with a shared part and uneven spectra."""
    x = rng.normal(size=(n, dx)) * np.geomspace(2, 0.1, dx)
    return x, np.tanh(x @ rng.normal(size=(dx, dy))) + noise * rng.normal(
        size=(n, dy)
    ) * np.geomspace(1, 0.1, dy)
