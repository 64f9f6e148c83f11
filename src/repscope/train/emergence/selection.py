"""How well each dimension predicts, whether that is enough to count, and which is best.

dEI is a mean, so it always rises when the worst coordinates are dropped. That is emergence only if
what they carried was noise. So a dimension must first show that it loses no prediction.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.linalg import eigvalsh
from torch import Tensor

from repscope.core.progress import track
from repscope.stats.intervals import margin_of_mean, t_quantile
from repscope.train.squeezer.fitted import FittedSqueezer
from repscope.train.squeezer.training_data import TrainingData

# A macro state may lose this share of what one of its own coordinates predicts...
_OF_A_COORDINATE = 0.2
# ...or, where a few coordinates predict very many variables, this share of the whole.
_OF_THE_WHOLE = 0.03
# A curve can explain most of a thin surface, and still miss its whole thickness. So along no
# direction may the squared error be this many times the best model's, both with a floor added.
_WORST_RATIO, _FLOOR = 1.5, 0.1
# A correlation within four standard errors of 0 may have been learnt by no model at all.
_UNSEEN = 4.0**2
_COLUMNS = ["dim", "repeat", "dei", "ei", "ei_low", "ei_high", "sigma", "prediction_error"]

NO_SKILL = "Predicts no better than the mean does."
LOSES = "Loses part of what can be predicted."
UNSURE = "Too few held-out pairs to show that it loses nothing."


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


def tolerance(explained: float, dim: int) -> float:
    return max(_OF_A_COORDINATE * min(1, explained / dim), _OF_THE_WHOLE * explained)


def judge(scales: list[DimensionScores], data: TrainingData) -> dict[int, tuple[float, str]]:
    """By dimension: its share of what the best model predicts, and any objection to it."""
    tested = [data.block[data.test(repeat)] for repeat in scales[0].runs["repeat"]]
    block = np.unique(np.concatenate(tested), return_inverse=True)[1]
    best = max(scales, key=lambda scale: scale.explained.mean())
    most, unseen = float(best.explained.mean()), _UNSEEN / int(data.training(0).sum())
    if most < unseen or not _is_positive(best.explained, block):
        return {scale.dim: (np.nan, NO_SKILL) for scale in scales}
    verdicts, floor = {}, _FLOOR * np.eye(len(best.errors))
    for scale in scales:
        lost, doubt = _mean_and_error(best.explained - scale.explained, block)
        allowed = tolerance(most - lost, scale.dim)
        worst_ratio = eigvalsh(scale.errors + floor, best.errors + floor)[-1]
        if lost > allowed or worst_ratio > _WORST_RATIO:
            objection = LOSES
        else:
            objection = UNSURE if lost + 2 * doubt + unseen > allowed else ""
        verdicts[scale.dim] = 1 - lost / most, objection
    return verdicts


def least_gain(scale: DimensionScores, over: DimensionScores) -> float:
    """The gain in dEI beyond the bounds on both: in every repeat, or less two standard errors."""
    gains = scale.runs.ei_low / scale.dim - over.runs.ei_high / over.dim
    return float(max(gains.min(), gains.mean() - 2 * _error(gains)))


def choose(admitted: list[DimensionScores], micro: DimensionScores) -> int | None:
    """Of those that beat the micro scale, the smallest whose dEI is not clearly below the top."""
    gaining = [scale for scale in admitted if least_gain(scale, micro) > 0]
    if not gaining:
        return None
    top = max(gaining, key=lambda scale: scale.runs.dei.mean())
    behind = {scale.dim: top.runs.dei - scale.runs.dei for scale in gaining}
    return min(dim for dim, gap in behind.items() if gap.mean() <= 2 * _error(gap))


def likely_dim(variances: np.ndarray) -> int:
    """How many directions hold nearly all that the micro model predicts along them."""
    held = np.cumsum(variances)
    return next(q for q, own in enumerate(held, 1) if held[-1] - own <= tolerance(own, q) / 2)


def _error(values: pd.Series) -> float:
    return float(values.sem()) if len(values) > 1 else 0.0


def _is_positive(values: np.ndarray, block: np.ndarray) -> bool:
    """By three standard errors: of the mean, or of the count of blocks that are positive.

    A rare state that explains much makes the mean's size unsure, though not its sign.
    """
    mean, error = _mean_and_error(values, block)
    signs = np.sign(np.bincount(block, values))
    return bool(mean > 3 * error or (mean > 0 and signs.sum() > 3 * np.sqrt(len(signs))))


def _mean_and_error(values: np.ndarray, block: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), margin_of_mean(values, block) / t_quantile(block.max() + 1)


def _moments(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def _root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
