"""The course of training: the micro scale first, which then shows where the macro ones start."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from repscope.core import memory
from repscope.core.errors import InputError, check_count, check_number
from repscope.train.squeezer.descent import ROUND, Descent
from repscope.train.squeezer.fitted import FittedSqueezer
from repscope.train.squeezer.network import Squeezers, WeightShapes
from repscope.train.squeezer.starts import MicroPredictions, linear_start, solve_linear_parts
from repscope.train.squeezer.training_data import MemberRows, TrainingData, inverse_root

STEPS = 2000
_TRIAL_ROUNDS = 2
_NEIGHBOURS, _LANDMARKS, _MOST_WEIGHT = 20, 2000, 10


@dataclass(frozen=True)
class SqueezerSettings:
    """The options that ``NeuralInformationSqueezer`` and ``causal_emergence`` share."""

    plus: bool
    inverse_weight: float
    steps: int
    seed: int

    def __post_init__(self) -> None:
        check_count("steps", self.steps, least=0)
        check_count("seed", self.seed, least=0)
        if not isinstance(self.plus, bool | np.bool_):
            raise InputError(f"plus must be True or False, not {self.plus!r}.")
        check_number("inverse_weight", self.inverse_weight, or_zero=True)


def fit_micro(data: TrainingData, repeats: int, settings: SqueezerSettings) -> Descent:
    """Dynamics on the variables themselves, once for each repeat."""
    split, d = MemberRows(data, torch.arange(repeats)), data.coordinates.rank
    same = torch.eye(d).to(data.x).repeat(repeats, 1, 1)
    descent = Descent(linear_start(split, [d] * repeats, same, settings.plus), split)
    descent.run(settings.steps, "Micro scale")
    return descent


def fit_macro(
    data: TrainingData, predictions: MicroPredictions, dims: list[int], settings: SqueezerSettings
) -> Descent:
    """A squeezer for each of ``dims`` and each repeat, from the best of several starts."""
    bases = predictions.bases(max(dims))
    trials = torch.tensor(list(product(dims, range(bases.shape[1]), range(len(bases)))))
    _check_memory(data, len(trials), max(dims))
    kept, repeats, kinds = trials.T
    split = MemberRows(data, repeats)
    nets = linear_start(split, kept.tolist(), bases[kinds, repeats], settings.plus)
    descent = Descent(nets, split)
    descent.run(min(settings.steps, _TRIAL_ROUNDS * ROUND), "Trying starts")
    winners = descent.score.view(-1, len(bases)).argmin(1) + torch.arange(0, len(nets), len(bases))
    descent.keep(winners)
    descent.run(settings.steps, "Macro scales")
    return descent


def finish(descent: Descent, settings: SqueezerSettings) -> tuple[list[FittedSqueezer], list[int]]:
    """Each member's model, and the dimensions of those that had not settled at the last step.

    NIS+ first trains on, with the inverse dynamics, and with rare macro states upweighted.
    """
    data, repeats = descent.split.data, descent.split.repeats
    if settings.plus:
        split = MemberRows(data, repeats, _inverse_density(descent.best, descent.split))
        descent = Descent(solve_linear_parts(descent.best, split), split, settings.inverse_weight)
        descent.run(settings.steps, "NIS+")
    nets = descent.best
    models = [FittedSqueezer.standardised(nets[[m]], data, int(r)) for m, r in enumerate(repeats)]
    return models, nets.dims[descent.running].tolist()


def _inverse_density(nets: Squeezers, split: MemberRows) -> Tensor:
    """For each member, weights under which its macro states are about uniform."""
    data, weights = split.data, []
    for member, q in enumerate(nets.dims.tolist()):
        z = nets[[member]].encode(data.x.T[None])[0, :q].T.double().cpu()
        rows = split.training[member].nonzero()[:, 0]
        z = z @ inverse_root(z[rows].T.cov().reshape(q, q))
        landmarks = rows[torch.randperm(len(rows), generator=data.generator)[:_LANDMARKS]]
        reach = KDTree(z[landmarks].numpy()).query(z.numpy(), [_NEIGHBOURS])[0][:, 0]
        # The volume that holds a fixed number of neighbours. Outliers must not take all the weight.
        volume = q * torch.from_numpy(reach).clamp_min(1e-3).log()
        limit = math.log(_MOST_WEIGHT)
        weights.append((volume - volume[rows].median()).clamp(-limit, limit).exp())
    return torch.stack(weights)


def _check_memory(data: TrainingData, members: int, most: int) -> None:
    rows, d = data.x.shape
    weights = sum(map(math.prod, WeightShapes(d, most, inverse=True).shapes.values()))
    each = 32 * rows + 64 * (weights + d * d) + 150_000 * (d + 16)
    memory.require(members * each, "This sweep", "Try fewer dims or repeats at a time.")
