"""What was measured at one dimension, over the repeats."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repscope.train.squeezer.fitted import Fitted
from repscope.train.squeezer.task import Task


@dataclass(frozen=True)
class DimensionScores:
    """One dimension's models and their scores.

    Attributes:
        runs: A row for each repeat.
        explained: For each tested pair, by how much its squared error is below that of guessing.
        errors: The second moments of the errors.
    """

    dim: int
    models: list[Fitted]
    runs: pd.DataFrame
    explained: np.ndarray
    errors: np.ndarray


class Examiner:
    """Scores each repeat's model on the fold that it never saw.

    Errors are in units in which guessing the training mean has an error of 1 in every direction, so
    a direction that is predicted perfectly explains 1, however small it is in the data.

    Attributes:
        block: For each tested pair, its run of neighbours.
    """

    def __init__(self, task: Task, repeats: int, seed: int, effort: float) -> None:
        self._task, self._seed, self._effort = task, seed, effort
        self._tests = [task.folds.test(repeat) for repeat in range(repeats)]
        self.block = torch.cat([task.folds.block[test] for test in self._tests]).numpy()
        means = [task.x_next[task.folds.training(r, tested=True)].mean(0) for r in range(repeats)]
        guessing = torch.cat([task.x_next[t] - m for t, m in zip(self._tests, means, strict=True)])
        variances, directions = torch.linalg.eigh(_moments(guessing.double()))
        # Where the next state hardly varies, rounding must not count as a failure to predict it.
        self._unit = directions * variances.clamp_min(1e-8).rsqrt()
        self._guessing = (guessing.double() @ self._unit).square().sum(1)

    def measure(self, models: list[Fitted]) -> DimensionScores:
        runs, errors = [], []
        for repeat, (model, test) in enumerate(zip(models, self._tests, strict=True)):
            errors.append(model.errors(self._task.x[test], self._task.x_next[test]))
            found = model.effective_information(seed=self._seed + repeat, effort=self._effort)
            # Dynamics that predict nothing leave an EI of about 1e-17, from rounding.
            value, low, high = (round(nats, 6) for nats in (found.value, found.low, found.high))
            runs.append(
                {
                    "dim": model.dim,
                    "repeat": repeat,
                    "dei": value / model.dim,
                    "ei": value,
                    "ei_low": low,
                    "ei_high": high,
                    "sigma": _root_mean_square(model.sigma),
                    "prediction_error": _root_mean_square(errors[-1] @ model.micro.back),
                }
            )
        scaled = torch.cat(errors) @ self._unit
        explained = (self._guessing - scaled.square().sum(1)).cpu().numpy()
        moments = _moments(scaled).cpu().numpy()
        return DimensionScores(models[0].dim, models, pd.DataFrame(runs), explained, moments)


def _moments(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def _root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
