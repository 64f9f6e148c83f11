"""Nested validation of one layer: scale, tune and fit on training rows, and score the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import pad

from repscope.analyses.probes.family import Family, Inputs, Problem
from repscope.analyses.probes.fitted import FittedProbe
from repscope.analyses.probes.splits import Split
from repscope.core.devices import sent
from repscope.engine.layer import Layer
from repscope.stats.labels import Target
from repscope.stats.scaling import Scaler


@dataclass(frozen=True, eq=False)
class Variant:
    """Labels to learn. Variants share their rows, so they share scaling and decompositions."""

    target: Target
    components: int | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """A probe for each round, and the held-out scores. A row that was not tested has NaN."""

    probes: list[FittedProbe]
    scores: np.ndarray


class Validation:
    """``owners`` is each row's sample, for a family that pools. The split is then over samples."""

    def __init__(
        self, layer: Layer, owners: np.ndarray | None, split: Split, family: Family
    ) -> None:
        self._layer, self._owners, self._split, self._family = layer, owners, split, family

    def run(self, variants: Sequence[Variant]) -> list[Outcome]:
        split = self._split
        shape = (len(split.folds), self._family.outputs)
        outcomes = [Outcome([], np.full(shape, np.nan)) for _ in variants]
        for round_, strengths in zip(split.rounds, self._tune(variants), strict=True):
            wanted = list(zip(variants, strengths.tolist(), strict=True))
            probes = self._fit(split.rows(round_.train), wanted, rough=False)
            test = split.rows(round_.test)
            inputs = self._inputs(test, probes[0].scaler)
            for outcome, probe in zip(outcomes, probes, strict=True):
                outcome.probes.append(probe)
                outcome.scores[test] = probe.read(inputs).cpu().numpy()
        return outcomes

    def _tune(self, variants: Sequence[Variant]) -> np.ndarray:
        """The best strength for each round and variant."""
        split, strengths = self._split, self._family.strengths
        wanted = [(variant, strength) for variant in variants for strength in strengths]
        losses = np.zeros((len(split.rounds), len(wanted)))
        for train, judged in split.trials(self._family.thorough).items():
            probes = self._fit(split.rows(train), wanted, rough=True)
            for index, fold in judged:
                dev = split.rows(fold)
                inputs = self._inputs(dev, probes[0].scaler)
                truth = {v.target: sent(v.target.values[dev], inputs.rows.device) for v in variants}
                found = [_loss(p.read(inputs), truth[p.target], p.target) for p in probes]
                losses[index] += torch.stack(found).tolist()
        return np.array(strengths)[losses.reshape(len(losses), len(variants), -1).argmin(2)]

    def _fit(
        self, train: np.ndarray, wanted: list[tuple[Variant, float]], rough: bool
    ) -> list[FittedProbe]:
        # Principal components are those of the layer as it is, not of its standardised features.
        each_feature = wanted[0][0].components is None
        scaler = Scaler.fit(self._layer.subset(self._rows(train)), each_feature=each_feature)
        problems, scales = [], []
        for variant, strength in wanted:
            values, offset, spread = variant.target.values[train], 0.0, 1.0
            if variant.target.is_numeric:
                offset, spread = float(values.mean()), float(values.std()) or 1.0
                values = (values - offset) / spread
            labels = sent(values, self._layer.device)
            problems.append(Problem(labels, strength, variant.components))
            scales.append((offset, spread))
        readouts = self._family.fit(self._inputs(train, scaler), problems, rough=rough)
        return [
            FittedProbe(variant.target, scaler, readout, strength, self._family.pools, *scale)
            for (variant, strength), readout, scale in zip(wanted, readouts, scales, strict=True)
        ]

    def _rows(self, items: np.ndarray) -> torch.Tensor:
        rows = items if self._owners is None else np.flatnonzero(np.isin(self._owners, items))
        return torch.from_numpy(rows)

    def _inputs(self, items: np.ndarray, scaler: Scaler) -> Inputs:
        rows = self._rows(items)
        inputs = Inputs(scaler.read(self._layer.shuffled(rows)))
        if self._owners is None:
            return inputs
        owners = np.searchsorted(items, self._owners[rows.numpy()])
        return Inputs(inputs.rows, sent(owners, self._layer.device), len(items))


def _loss(scores: torch.Tensor, truth: torch.Tensor, target: Target) -> torch.Tensor:
    """The squared error: of the probabilities, for classes.

    Accuracy moves in steps too coarse to rank strengths, and cross-entropy lets a few confident
    mistakes on one held-out group outvote all the other rows.
    """
    if target.is_numeric:
        return (scores[:, 0] - truth).square().sum()
    errors = (scores if target.outputs > 1 else pad(scores, (1, 0))).softmax(1)
    errors.scatter_add_(1, truth[:, None], torch.full_like(errors[:, :1], -1))
    return errors.square_().sum()
