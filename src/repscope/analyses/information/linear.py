"""Linear critics, solved exactly for each fold. They are where a network's training starts."""

import numpy as np
import torch

from repscope.analyses.information.folds import Folds, chosen_by_others, training_rows
from repscope.analyses.information.variables import Frame
from repscope.core.devices import sent

MOST_COMPONENTS = 512
# InfoNCE saturates long before this many correlated directions are used up.
_MOST_VARIATES = 64
_ROWS_PER_COMPONENT = 4
_HIGHEST_CORRELATION = 1 - 1e-5
_JITTER = 1e-8
# Added to the variance of every principal component, as a multiple of their mean variance.
_RIDGES = (1e-7, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_SHARPNESS = tuple(2 ** (-step / 2) for step in (*range(-1, 8), 9, 11, 14, 20))


def canonical(x: Frame, y: Frame, folds: Folds) -> tuple[torch.Tensor, ...]:
    """CCA on as many principal components as hold up best on held-out rows.

    Returns:
        The axes of x and of y, each folds by components by variates. Then the correlations, folds
        by variates, as seen on held-out rows: training rows overstate them.
    """
    n = sum(map(len, folds))
    most = min(MOST_COMPONENTS, max(1, n // _ROWS_PER_COMPONENT))
    a, b = x.white(most), y.white(most)
    held = [(a[rows], b[rows]) for rows in folds]
    counts = a.new_tensor([n - len(rows) for rows in folds])

    def on_training_rows(parts: list[torch.Tensor]) -> torch.Tensor:
        stacked = torch.stack(parts)
        return (stacked.sum(0) - stacked) / counts[:, None, None]

    # The factors are triangular, so their leading blocks whiten every smaller set of components.
    x_whitener = _whitener(on_training_rows([u.T @ u for u, _ in held]))
    y_whitener = _whitener(on_training_rows([v.T @ v for _, v in held]))
    cross = x_whitener.mT @ on_training_rows([u.T @ v for u, v in held]) @ y_whitener

    def fit(size: int) -> tuple[torch.Tensor, ...]:
        left, _, right = torch.linalg.svd(cross[:, :size, :size].float(), full_matrices=False)
        x_axes = x_whitener[:, :, :size] @ left[:, :, :_MOST_VARIATES].double()
        y_axes = y_whitener[:, :, :size] @ right.mT[:, :, :_MOST_VARIATES].double()
        variates = [(u @ p, v @ q) for (u, v), p, q in zip(held, x_axes, y_axes, strict=True)]
        uv = on_training_rows([(u * v).sum(0, keepdim=True) for u, v in variates])
        power = on_training_rows([(u * u + v * v).sum(0, keepdim=True) / 2 for u, v in variates])
        found = (uv / power.clamp(min=_JITTER))[:, 0].clamp(max=_HIGHEST_CORRELATION)
        real = (found > 2 / n**0.5).cumprod(1)
        count = int(real.sum(1).max())
        return x_axes[..., :count], y_axes[..., :count], (found * real)[:, :count]

    widest = max(a.shape[1], b.shape[1])
    sizes = [*(2**power for power in range(1, 9) if 2**power < widest), widest]
    return max(map(fit, sizes), key=lambda found: float(-torch.log1p(-found[2].square()).sum()))


def discriminant(x: Frame, codes: np.ndarray, folds: Folds) -> tuple[torch.Tensor, ...]:
    """LDA, with the ridge and the confidence that do best on the other folds' held-out rows.

    Returns:
        Weights, folds by components by classes, and offsets, folds by 1 by classes, such that
        ``components @ weights + offsets`` are the logits. The offsets include the training rows'
        class frequencies, so are minus infinity for a class that those rows lack.
    """
    components, device = x.white(MOST_COMPONENTS), x.layer.device
    size, count, labels = components.shape[1], int(codes.max()) + 1, sent(codes, device)
    penalty = sent(1 / (x.rank * x.spread[:size] ** 2), device).diag()
    fitted, totals = [], []
    for training, held in zip(training_rows(folds), folds, strict=True):
        rows, classes = components[training], labels[training]
        counts = classes.bincount(minlength=count)
        means = (
            rows.new_zeros(count, size).index_add_(0, classes, rows) / counts.clamp(min=1)[:, None]
        )
        residuals = rows - means[classes]
        pooled, log_prior = residuals.T @ residuals / len(rows), (counts / len(rows)).float().log()
        known = held[np.isin(codes[held], codes[training])]
        judged, truth = components[known], labels[known, None]
        options, scores = [], []
        for ridge in _RIDGES:
            weights = torch.cholesky_solve(means.T, torch.linalg.cholesky(pooled + ridge * penalty))
            offsets = -(means.T * weights).sum(0, keepdim=True) / 2
            options.append((weights, offsets, log_prior))
            logits = (judged @ weights + offsets).float()
            for sharpness in _SHARPNESS:
                log_posterior = torch.add(log_prior, logits, alpha=sharpness).log_softmax(1)
                scores.append(log_posterior.gather(1, truth).sum())
        fitted.append(options)
        totals.append(torch.stack(scores).tolist())
    chosen = []
    for options, choice in zip(fitted, chosen_by_others(np.array(totals).T), strict=True):
        weights, offsets, log_prior = options[choice // len(_SHARPNESS)]
        sharpness = _SHARPNESS[choice % len(_SHARPNESS)]
        chosen.append((sharpness * weights, sharpness * offsets + log_prior))
    return tuple(torch.stack(parts) for parts in zip(*chosen, strict=True))


def _whitener(covariance: torch.Tensor) -> torch.Tensor:
    identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
    factor = torch.linalg.cholesky(covariance + _JITTER * identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False).mT
