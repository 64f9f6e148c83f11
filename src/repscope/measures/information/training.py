"""Training a critic on every fold at once, until its held-out score stops rising."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from repscope.measures.information.bounds import CANDIDATES, Bound
from repscope.measures.information.critics import Critic, Weights
from repscope.measures.information.folds import Folds, chosen_by_others

_BATCH = 128
_STEPS_PER_CHECK = 40
MOST_STEPS = 2000
# Training stops after this many checks that gain less than this many nats.
_PATIENCE, _PROGRESS = 4, 0.003

_RATE = 1e-2
_DECAY = 0.1
_AVERAGING = 0.05
# Adam moves a weight at about its gradient's signal-to-noise ratio. An input whose weights are
# pushed less than _PULL goes to zero, and one that has grown past _ESTABLISHED is left alone.
# Without this a critic memorises the irrelevant columns before it finds the relevant ones.
_PULL, _ESTABLISHED = 0.25, 0.2


@dataclass(frozen=True, eq=False)
class Trained:
    """The weights at the best check, and the bound's term for each of ``folds.rows``."""

    weights: Weights
    terms: np.ndarray
    converged: bool


def train(
    critic: Critic, weights: Weights, bound: Bound, folds: Folds, rng: np.random.Generator
) -> Trained:
    optimiser, batches = _AveragedAdam(weights), _batches(folds, rng, critic.device)
    history = [held_out_terms(critic, weights, bound, folds)]
    record, stale = np.concatenate(history[0]).mean(), 0
    while stale < _PATIENCE and optimiser.steps < MOST_STEPS:
        with torch.enable_grad():
            for _ in range(_STEPS_PER_CHECK):
                optimiser.ascend(bound.objective(*critic.embed(optimiser.weights, next(batches))))
        averaged = optimiser.averaged()
        terms = held_out_terms(critic, averaged, bound, folds)
        score = np.concatenate(terms).mean()
        if not math.isfinite(score):
            break
        history.append(terms)
        stale = 0 if score > record + _PROGRESS else stale + 1
        if score > record:
            record, weights = score, averaged
    stops = chosen_by_others(np.array([[terms.sum() for terms in check] for check in history]))
    chosen = np.concatenate([history[stop][fold] for fold, stop in enumerate(stops)])
    return Trained(weights, chosen, converged=stale > 0 or optimiser.steps < MOST_STEPS)


def held_out_terms(
    critic: Critic, weights: Weights, bound: Bound, folds: Folds
) -> list[np.ndarray]:
    """The bound's terms for each fold's held-out rows."""
    rows = pad_sequence([torch.from_numpy(held) for held in folds.held], batch_first=True)
    found = []
    for held, u, v in zip(folds.held, *critic.embed(weights, rows.to(critic.device)), strict=True):
        if len(held) < 2:  # a lone row has no negatives, and so shows nothing
            found.append(np.zeros(1))
            continue
        # Equal parts leave no last batch of one.
        parts = torch.arange(len(held)).tensor_split(math.ceil(len(held) / CANDIDATES))
        found.append(torch.cat([bound.terms(u[p], v[p]) for p in parts]).cpu().double().numpy())
    return found


def _batches(
    folds: Folds, rng: np.random.Generator, device: torch.device
) -> Iterator[torch.Tensor]:
    """Folds by rows, without end. No batch holds a row twice."""
    training = [rows for rows, _ in folds]
    fewest = min(map(len, training))
    size = min(_BATCH, fewest)
    while True:
        epoch = np.stack([rng.permutation(rows)[: fewest - fewest % size] for rows in training])
        yield from torch.from_numpy(epoch).to(device).split(size, 1)


class _AveragedAdam:
    """AdamW with a running mean of the weights, which is steadier to score than the last step.

    torch.optim imports the compiler on first use, which takes longer than training most critics.
    """

    _FIRST, _SECOND = 0.9, 0.99

    def __init__(self, weights: Weights) -> None:
        self.steps = 0
        self.weights = {name: value.clone().requires_grad_() for name, value in weights.items()}
        self._means = {name: value.clone() for name, value in weights.items()}
        self._moments = [(torch.zeros_like(v), torch.zeros_like(v)) for v in weights.values()]

    def ascend(self, objective: torch.Tensor) -> None:
        gradients = torch.autograd.grad(objective, list(self.weights.values()))
        self.steps += 1
        rate = _RATE * math.sqrt(1 - self._SECOND**self.steps) / (1 - self._FIRST**self.steps)
        for name, gradient, (first, second) in zip(
            self.weights, gradients, self._moments, strict=True
        ):
            value = self.weights[name].detach()
            first.lerp_(gradient, 1 - self._FIRST)
            second.lerp_(gradient.square(), 1 - self._SECOND)
            value.addcdiv_(first, second.sqrt().add_(1e-8), value=rate)
            _shrink(name, value)
            self._means[name].lerp_(value, _AVERAGING)

    def averaged(self) -> Weights:
        return {name: mean.clone() for name, mean in self._means.items()}


def _shrink(name: str, value: torch.Tensor) -> None:
    if name.endswith(".input"):
        sizes = value.square().mean(-1, keepdim=True).sqrt_().add_(1e-12)
        pull = _PULL * (1 - sizes / _ESTABLISHED).clamp_(min=0) / sizes + _DECAY
        value.mul_((1 - _RATE * pull).clamp_(min=0))
    elif name != "coupling":
        value.mul_(1 - _RATE * _DECAY)
