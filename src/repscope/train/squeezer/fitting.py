"""The course of training: the micro scale first, which then shows where the macro ones start."""

import math
from dataclasses import dataclass
from itertools import product
from numbers import Real

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from repscope.core import memory, progress
from repscope.core.errors import InputError, check_count
from repscope.train.squeezer import starts
from repscope.train.squeezer.coordinates import inverse_root
from repscope.train.squeezer.descent import ROUND, Descent
from repscope.train.squeezer.directions import MicroPredictions
from repscope.train.squeezer.network import Squeezers, WeightShapes
from repscope.train.squeezer.training_data import MemberRows, TrainingData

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
        weight = self.inverse_weight
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f"inverse_weight must be a number of at least 0, not {weight!r}.")


@dataclass(frozen=True)
class StageOutcome:
    """The outcome of a stage.

    Attributes:
        repeats: For each member, the repeat of the experiment that it belongs to.
        unfinished: Whether it was still improving when its steps ran out.
    """

    nets: Squeezers
    repeats: Tensor
    unfinished: Tensor


def fit_micro(data: TrainingData, repeats: int, settings: SqueezerSettings) -> StageOutcome:
    """Dynamics on the variables themselves, once for each repeat."""
    split = data.rows_for(members := torch.arange(repeats))
    descent = Descent(starts.micro_start(data, split, settings.plus), data, split)
    _run(descent, settings.steps, "Micro scale")
    return StageOutcome(descent.best, members, descent.running)


def fit_macro(
    data: TrainingData, predictions: MicroPredictions, dims: list[int], settings: SqueezerSettings
) -> StageOutcome:
    """A squeezer for each of ``dims`` and each repeat, from the best of several starts."""
    bases = predictions.bases(max(dims))
    trials = list(product(dims, range(bases.shape[1]), range(len(bases))))
    _check_memory(data, len(trials), max(dims))
    repeats = torch.tensor([repeat for _, repeat, _ in trials])
    split = data.rows_for(repeats)
    chosen = [bases[kind, repeat] for _, repeat, kind in trials]
    nets = starts.macro_start(data, split, [q for q, _, _ in trials], chosen, settings.plus)
    descent = Descent(nets, data, split)
    _run(descent, min(settings.steps, _TRIAL_ROUNDS * ROUND), "Trying starts")
    winners = descent.score.view(-1, len(bases)).argmin(1) + torch.arange(0, len(nets), len(bases))
    descent.stop(~torch.isin(torch.arange(len(nets)), winners))
    _run(descent, settings.steps, "Macro scales")
    return StageOutcome(descent.best[winners], repeats[winners], descent.running[winners])


def finish(trained: StageOutcome, data: TrainingData, settings: SqueezerSettings) -> StageOutcome:
    """For NIS+, train on with the inverse dynamics, and with rare macro states upweighted."""
    if not settings.plus:
        return trained
    nets = trained.nets.using(trained.nets.weights.clone())
    split = data.rows_for(trained.repeats)
    split = split.weighted(inverse_density(nets, data, split))
    starts.solve_linear_parts(nets, data, split)
    descent = Descent(nets, data, split, settings.inverse_weight)
    _run(descent, settings.steps, "NIS+")
    return StageOutcome(descent.best, trained.repeats, descent.running)


def inverse_density(nets: Squeezers, data: TrainingData, split: MemberRows) -> Tensor:
    """For each member, weights under which its macro states are about uniform."""
    weights = []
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


def _run(descent: Descent, steps: int, description: str) -> None:
    with progress.task(description, steps - descent.steps) as advance:
        while descent.steps < steps and descent.running.any():
            descent.run_round()
            advance(ROUND)
