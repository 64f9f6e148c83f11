"""Variational lower bounds: what a critic is trained on, and how its held-out rows are scored."""

import math
from abc import ABC, abstractmethod

import torch

from repscope.losses.information import without_positives

# The share of belief held back from a critic, which keeps one confident mistake from costing more
# than 7 nats. The mixture is itself a critic, so the bound still holds.
_DOUBT = 1e-3
# float32 overflows at e^88, and a sum of many terms sooner.
_HIGHEST_EXPONENT = 40.0
_MINE_RATE = 0.1


class Bound(ABC):
    """``u`` and ``v`` are a critic's embeddings of the two sides, true pairs in the same row."""

    name: str

    @abstractmethod
    def terms(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """For rows by features, a term for each row. Their mean is the bound."""

    def objective(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """What to maximise on a batch, folds by rows by features."""
        return self.terms(u, v).mean()


class InfoNCE(Bound):
    name = "infonce"

    def objective(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        # Not ``losses.infonce``, whose check for NaN would make each step wait for the GPU.
        return (u @ v.mT).log_softmax(-1).diagonal(dim1=-2, dim2=-1).mean() + math.log(u.shape[-2])

    def terms(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return _doubted((u @ v.T).log_softmax(1).diagonal() + math.log(len(u)))


class ClassifierBound(Bound):
    """H(Y) less the cross-entropy: InfoNCE with the classes themselves as the candidates."""

    name = "classifier"

    def objective(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return (u * v).sum(-1).mean()

    def terms(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return _doubted((u * v).sum(-1))


class DonskerVaradhan(Bound):
    """MINE. A batch's own mean of e^T would bias the gradient, so a running mean divides it."""

    name = "dv"
    _log_mean: torch.Tensor | None = None

    def objective(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        positives, log_means = _split(u @ v.mT)
        log_mean = _log_mean_exp(log_means)
        now = log_mean.detach()
        before = now if self._log_mean is None else self._log_mean
        self._log_mean = (before + math.log1p(-_MINE_RATE)).logaddexp(now + math.log(_MINE_RATE))
        return positives.mean() - (log_mean - self._log_mean).exp().mean()

    def terms(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        positives, log_means = _split(u @ v.T)
        log_mean = _log_mean_exp(log_means)
        # The last part has mean zero. It carries the denominator's noise into the interval.
        return positives - log_mean - torch.expm1(log_means - log_mean)


class NguyenWainwrightJordan(Bound):
    """E_J[T] − E_M[e^(T−1)], with T the critic's score plus 1."""

    name = "nwj"

    def terms(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        positives, log_means = _split(u @ v.mT)
        return positives - torch.expm1(log_means.clamp(max=_HIGHEST_EXPONENT))


def _split(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's true score, and the log of the mean exponential of its other scores."""
    others = without_positives(scores).logsumexp(-1) - math.log(scores.shape[-1] - 1)
    return scores.diagonal(dim1=-2, dim2=-1), others


def _log_mean_exp(values: torch.Tensor) -> torch.Tensor:
    return values.logsumexp(-1) - math.log(values.shape[-1])


def _doubted(log_ratios: torch.Tensor) -> torch.Tensor:
    floor = log_ratios.new_full((), math.log(_DOUBT))
    return torch.logaddexp(log_ratios + math.log1p(-_DOUBT), floor)
