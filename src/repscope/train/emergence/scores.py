"""What was measured at one dimension, over the repeats."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repscope.core.progress import track
from repscope.train.squeezer.fitted import FittedSqueezer
from repscope.train.squeezer.training_data import TrainingData

_COLUMNS = ["dim", "repeat", "dei", "ei", "ei_low", "ei_high", "sigma", "prediction_error"]


@dataclass(frozen=True)
class DimensionScores:
    """One dimension's models and their scores.

    Attributes:
        runs: A row for each repeat.
        explained: For each tested pair, by how much its squared error is below that of guessing.
        errors: The second moments of the errors.
    """

    dim: int
    models: list[FittedSqueezer]
    runs: pd.DataFrame
    explained: np.ndarray
    errors: np.ndarray


def score_dimensions(
    data: TrainingData, models: list[list[FittedSqueezer]], seed: int, effort: float
) -> Iterator[DimensionScores]:
    """Scores each dimension's model of each repeat on the fold that it never saw.

    Errors are scaled so that guessing the training mean has an error of 1 in every direction. So a
    direction that is predicted perfectly explains 1, however small it is in the data.
    """
    repeats, device = range(len(models[0])), data.x.device
    tests = [data.test(repeat) for repeat in repeats]
    means = [data.x_next[data.training(repeat)].mean(0) for repeat in repeats]
    guessing = torch.cat([data.x_next[t] - m for t, m in zip(tests, means, strict=True)]).double()
    variances, directions = torch.linalg.eigh(_moments(guessing))
    # Where the next state hardly varies, rounding must not count as a failure to predict it.
    whitening = directions * variances.clamp_min(1e-8).rsqrt()
    baseline = (guessing @ whitening).square().sum(1)
    for own in track(models, "Effective information"):
        runs, errors = [], []
        for repeat, model, test in zip(repeats, own, tests, strict=True):
            errors.append(model.errors(data.x[test], data.x_next[test]))
            found = model.effective_information(seed=seed + repeat, effort=effort, device=device)
            # Dynamics that predict nothing leave an EI of about 1e-17, from rounding.
            value, low, high = (round(nats, 6) for nats in (found.value, found.low, found.high))
            sigma, error = map(_root_mean_square, (model.sigma, errors[-1] @ model.micro.back))
            runs.append((model.dim, repeat, value / model.dim, value, low, high, sigma, error))
        scaled = torch.cat(errors) @ whitening
        explained = (baseline - scaled.square().sum(1)).cpu().numpy()
        table, moments = pd.DataFrame(runs, columns=_COLUMNS), _moments(scaled).cpu().numpy()
        yield DimensionScores(own[0].dim, own, table, explained, moments)


def _moments(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def _root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
