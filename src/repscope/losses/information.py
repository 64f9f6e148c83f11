"""Objectives that grow with mutual information, on a matrix of a critic's scores.

``scores[..., i, j]`` is the critic's score for ``x[i]`` with ``y[j]``. True pairs lie on the
diagonal and every other entry is a negative, so no true pair is ever counted as one. Each matrix
along the leading axes, such as the positions of a feature map, is scored alone, and the results are
averaged. Half-precision scores are reduced in float32, which is then the type of the result.
"""

import math

import torch
from torch.nn.functional import softplus

from repscope.core.errors import InputError


def infonce(scores: torch.Tensor) -> torch.Tensor:
    """The InfoNCE bound in nats (van den Oord et al. 2018), as a scalar to **maximise**.

    Each row picks its own column out of K, so the bound cannot exceed ln K.

    Args:
        scores: Shape ``(..., K, K)``, with the true pairs on the diagonal.

    Returns:
        A scalar that gradients flow through: the mean over any leading axes.

    Raises:
        InputError: If the matrices are not square or have one row, or NaN or infinity in them
            spoils the result.

    Example:
        >>> import torch
        >>> import repscope as rs
        >>> round(float(rs.losses.infonce(20 * torch.eye(4))), 3)  # ln 4, its ceiling
        1.386
    """
    scores = _widened(scores)
    return _mean(_positives(scores.log_softmax(-1)), scores) + math.log(scores.shape[-1])


def donsker_varadhan(scores: torch.Tensor) -> torch.Tensor:
    """The Donsker-Varadhan bound of MINE in nats (Belghazi et al. 2018), to **maximise**.

    The mean score of true pairs, less the log of the mean exponential of the others. It has no
    ceiling, and on one batch it can exceed the information that it bounds.

    Args:
        scores: Shape ``(..., K, K)``, with the true pairs on the diagonal.

    Returns:
        A scalar that gradients flow through: the mean over any leading axes.

    Raises:
        InputError: If the matrices are not square or have one row, or NaN or infinity in them
            spoils the result.

    Example:
        >>> import torch
        >>> import repscope as rs
        >>> round(float(rs.losses.donsker_varadhan(20 * torch.eye(4))), 3)  # far above ln 4
        20.0
    """
    scores = _widened(scores)
    k = scores.shape[-1]
    log_mean = without_positives(scores).logsumexp((-2, -1)) - math.log(k * (k - 1))
    return _mean(_positives(scores) - log_mean[..., None], scores)


def jensen_shannon(scores: torch.Tensor) -> torch.Tensor:
    """The Jensen-Shannon objective of Deep InfoMax (Hjelm et al. 2019), to **maximise**.

    It is at most 0, and -2 ln 2 for a critic that cannot tell pairs apart. It trains steadily with
    few negatives, but it is not an estimate of mutual information.

    Args:
        scores: Shape ``(..., K, K)``, with the true pairs on the diagonal.

    Returns:
        A scalar that gradients flow through: the mean over any leading axes.

    Raises:
        InputError: If the matrices are not square or have one row, or NaN or infinity in them
            spoils the result.

    Example:
        >>> import torch
        >>> import repscope as rs
        >>> round(float(rs.losses.jensen_shannon(20 * torch.eye(4))), 3)  # negatives cost ln 2
        -0.693
    """
    scores = _widened(scores)
    k = scores.shape[-1]
    negatives = softplus(without_positives(scores)).sum(-1) / (k - 1)
    return _mean(-softplus(-_positives(scores)) - negatives, scores)


def _widened(scores: torch.Tensor) -> torch.Tensor:
    scores = torch.as_tensor(scores)
    shape = tuple(scores.shape)
    if scores.ndim < 2 or shape[-1] != shape[-2] or 0 in shape[:-2] or scores.is_complex():
        raise InputError(
            f"scores must be real, of shape (..., K, K), and has shape {shape}. Score every x "
            "against every y of the batch, with the true pairs on the diagonal."
        )
    if shape[-1] < 2:
        raise InputError(
            f"scores of shape {shape} holds no negative pair. Use at least 2 rows a batch: drop a "
            "last batch of one, or merge it into the one before."
        )
    return scores.to(torch.promote_types(scores.dtype, torch.float32))


def _positives(scores: torch.Tensor) -> torch.Tensor:
    return scores.diagonal(dim1=-2, dim2=-1)


def without_positives(scores: torch.Tensor) -> torch.Tensor:
    """The scores with minus infinity on the diagonal, which exp and softplus both send to 0."""
    diagonal = torch.eye(scores.shape[-1], dtype=torch.bool, device=scores.device)
    return scores.masked_fill(diagonal, -math.inf)


def _mean(terms: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """The mean of ``terms``. Checking it, not the scores, spares a pass over every matrix."""
    mean = terms.mean()
    if not mean.isfinite() and not scores.isfinite().all():
        where = tuple((~scores.isfinite()).nonzero()[0].tolist())
        raise InputError(
            f"scores holds NaN or infinity at {where}. Check the critic that made it; in float16, "
            "a score above 65,504 overflows."
        )
    return mean
