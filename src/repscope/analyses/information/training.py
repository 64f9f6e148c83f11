"""Training a critic on every fold at once, until its held-out score stops rising."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from repscope.analyses.information.bounds import CANDIDATES, Bound
from repscope.analyses.information.critics import Critic, Weights
from repscope.analyses.information.folds import Folds, chosen_by_others
from repscope.core.devices import sent

_BATCH = 128
_STEPS_PER_CHECK = 40
MOST_STEPS = 2000
# Training stops after this many checks that gain less than this many nats.
_PATIENCE, _PROGRESS = 4, 0.003

_RATE = 1e-2
_DECAY = 0.05
_AVERAGING = 0.05
# Adam moves a weight at about its gradient's signal-to-noise ratio. An input whose weights are
# pushed less than _PULL goes to zero, and one that has grown past _ESTABLISHED is left alone.
# Without this a critic memorises the irrelevant columns before it finds the relevant ones.
_PULL, _ESTABLISHED = 0.25, 0.2


@dataclass(frozen=True, eq=False)
class TrainedCritic:
    """A critic with its weights. ``converged`` is false if training was cut off."""

    critic: Critic
    weights: Weights
    converged: bool = True

    def embed(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.critic.embed(self.weights, sent(rows, self.critic.device))


def train(
    start: TrainedCritic, bound: Bound, folds: Folds, rng: np.random.Generator
) -> TrainedCritic:
    """Each fold keeps its weights from the check at which the other folds did best."""

    def totals(weights: Weights) -> list[float]:
        return [
            t.sum() for t in held_out_terms([TrainedCritic(start.critic, weights)], bound, folds)
        ]

    optimiser, batches = _AveragedAdam(start.weights), _batches(folds, rng)
    checks, scores, stale = [start.weights], [totals(start.weights)], 0
    learner = TrainedCritic(start.critic, optimiser.weights)
    while stale < _PATIENCE and optimiser.steps < MOST_STEPS:
        with torch.enable_grad():
            for _ in range(_STEPS_PER_CHECK):
                optimiser.ascend(bound.objective(*learner.embed(next(batches))))
        checks.append(optimiser.averaged())
        score = totals(checks[-1])
        gain = (sum(score) - max(map(sum, scores))) / len(folds.rows)
        if not math.isfinite(gain):  # it has diverged, and an earlier check must serve
            break
        scores.append(score)
        stale = 0 if gain > _PROGRESS else stale + 1
    stops = chosen_by_others(np.array(scores))
    weights = {
        name: torch.stack([checks[stop][name][fold] for fold, stop in enumerate(stops)])
        for name in start.weights
    }
    return TrainedCritic(start.critic, weights, converged=stale > 0 or optimiser.steps < MOST_STEPS)


def held_out_terms(models: Sequence[TrainedCritic], bound: Bound, folds: Folds) -> list[np.ndarray]:
    """The bound's terms for each fold's held-out rows, under the models' mean score."""
    rows = pad_sequence([torch.from_numpy(held) for held in folds.held], batch_first=True)
    us, vs = (torch.cat(side, -1) for side in zip(*(m.embed(rows) for m in models), strict=True))
    found = []
    for held, u, v in zip(folds.held, us / len(models), vs, strict=True):
        if len(held) < 2:  # a lone row has no negatives, and so shows nothing
            found.append(u.new_zeros(1))
            continue
        # Equal parts leave no last batch of one.
        places = torch.arange(len(held), device=u.device)
        parts = places.tensor_split(math.ceil(len(held) / CANDIDATES))
        found.append(torch.cat([bound.terms(u[p], v[p]) for p in parts]))
    terms = torch.cat(found).cpu().double()
    return [part.numpy() for part in terms.split([len(part) for part in found])]


def _batches(folds: Folds, rng: np.random.Generator) -> Iterator[torch.Tensor]:
    """Folds by rows, without end. No batch holds a row twice."""
    training = [rows for rows, _ in folds]
    fewest = min(map(len, training))
    size = min(_BATCH, fewest)
    while True:
        epoch = np.stack([rng.permutation(rows)[: fewest - fewest % size] for rows in training])
        yield from torch.from_numpy(epoch).split(size, 1)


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
