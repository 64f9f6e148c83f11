"""Training a critic on every fold at once, until its held-out score stops rising."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.optim.adam import adam

from repscope.analyses.information.bounds import CANDIDATES, Bound
from repscope.analyses.information.critics import Critic, Weights
from repscope.analyses.information.folds import Folds, chosen_by_others, training_rows
from repscope.core.devices import sent

_BATCH = 128
_STEPS_PER_CHECK = 40
MOST_STEPS = 2000
# Training stops after this many checks that gain less than this many nats.
_PATIENCE, _PROGRESS = 4, 0.003

_RATE, _BETA1, _BETA2 = 1e-2, 0.9, 0.99
_adam = partial(adam, lr=_RATE, beta1=_BETA1, beta2=_BETA2, weight_decay=0, amsgrad=False)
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
        model = TrainedCritic(start.critic, weights)
        return [terms.sum() for terms in held_out_terms([model], bound, folds)]

    checks, scores, stale = [start.weights], [totals(start.weights)], 0
    ascent = _ascend(start, bound, _batches(folds, rng))
    for weights in islice(ascent, math.ceil(MOST_STEPS / _STEPS_PER_CHECK)):
        checks.append(weights)
        score = totals(weights)
        gain = (sum(score) - max(map(sum, scores))) / sum(map(len, folds))
        if not math.isfinite(gain):  # it has diverged, and an earlier check must serve
            break
        scores.append(score)
        stale = 0 if gain > _PROGRESS else stale + 1
        if stale == _PATIENCE:
            break
    stops = chosen_by_others(np.array(scores))
    weights = {
        name: torch.stack([checks[stop][name][fold] for fold, stop in enumerate(stops)])
        for name in start.weights
    }
    cut_off = not stale and (len(checks) - 1) * _STEPS_PER_CHECK >= MOST_STEPS
    return TrainedCritic(start.critic, weights, converged=not cut_off)


def held_out_terms(models: Sequence[TrainedCritic], bound: Bound, folds: Folds) -> list[np.ndarray]:
    """The bound's terms for each fold's held-out rows, under the models' mean score."""
    rows = pad_sequence([torch.from_numpy(held) for held in folds], batch_first=True)
    us, vs = (torch.cat(side, -1) for side in zip(*(m.embed(rows) for m in models), strict=True))
    found = []
    for held, u, v in zip(folds, us / len(models), vs, strict=True):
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
    training = training_rows(folds)
    fewest = min(map(len, training))
    size = min(_BATCH, fewest)
    while True:
        epoch = np.stack([rng.permutation(rows)[: fewest - fewest % size] for rows in training])
        yield from torch.from_numpy(epoch).split(size, 1)


def _ascend(
    start: TrainedCritic, bound: Bound, batches: Iterator[torch.Tensor]
) -> Iterator[Weights]:
    """At each check, a running mean of Adam's weights: it is steadier to score than the last step.

    ``torch.optim.Adam`` imports the compiler, which takes longer than training most critics. Its
    functional form does not.
    """
    weights = {name: value.clone().requires_grad_() for name, value in start.weights.items()}
    means = {name: value.clone() for name, value in start.weights.items()}
    learner, values = TrainedCritic(start.critic, weights), [w.detach() for w in weights.values()]
    first, second = ([torch.zeros_like(value) for value in values] for _ in range(2))
    steps = [value.new_zeros(()) for value in values]
    for step, rows in enumerate(batches, 1):
        with torch.enable_grad():
            objective = bound.objective(*learner.embed(rows))
        grads = [g.contiguous() for g in torch.autograd.grad(objective, list(weights.values()))]
        # Epsilon before the bias correction, as in the efficient form of Kingma and Ba.
        eps = 1e-8 / math.sqrt(1 - _BETA2**step)
        _adam(values, grads, first, second, [], steps, eps=eps, maximize=True, fused=True)
        for name, value in zip(weights, values, strict=True):
            _shrink(name, value)
            means[name].lerp_(value, _AVERAGING)
        if step % _STEPS_PER_CHECK == 0:
            yield {name: mean.clone() for name, mean in means.items()}


def _shrink(name: str, value: torch.Tensor) -> None:
    if name.endswith(".input"):
        sizes = value.square().mean(-1, keepdim=True).sqrt_().add_(1e-12)
        pull = _PULL * (1 - sizes / _ESTABLISHED).clamp_(min=0) / sizes + _DECAY
        value.mul_((1 - _RATE * pull).clamp_(min=0))
    elif name != "coupling":
        value.mul_(1 - _RATE * _DECAY)
