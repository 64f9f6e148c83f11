"""Critics: a linear solution, plus a small network that learns what it missed.

A critic holds one model for each fold, and all of them run as one batch. It embeds each side
alone, and a pair's score is the inner product. Nothing in it mixes rows, as batch norm would, so a
score cannot depend on whether the rest of the batch are true pairs.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch.nn.functional import one_hot, pad, silu

from repscope.analyses.information.folds import Folds
from repscope.analyses.information.linear import canonical, discriminant
from repscope.analyses.information.variables import NARROW, Frame, normal_scores
from repscope.core.devices import sent

Weights = dict[str, torch.Tensor]

_HIDDEN = 48
# Variates that the network may use beside the linear ones, and the correlation that they start at.
_FREE_VARIATES = 12
_FREE_CORRELATION = 0.5
# The strongest linear variates are inputs too: each is spread thinly over all columns.
_SEEN_VARIATES = 12
# Past this many standard deviations an input is an outlier, which the network need not follow.
_CLIP = 6.0


class Critic(ABC):
    """The fixed part of a critic. Its weights are passed in, so that a trainer can average them."""

    def __init__(self, folds: int, device: torch.device) -> None:
        self.folds, self.device = folds, device

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> Weights:
        """Weights at which the critic is its linear solution."""

    @abstractmethod
    def embed(self, weights: Weights, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Both sides of ``rows``, which is folds by rows, each as folds by rows by features."""

    def _placed(self, values: np.ndarray | torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(values).to(self.device, torch.float32)

    def _tower(self, side: str, inputs: int, outputs: int, rng: np.random.Generator) -> Weights:
        def drawn(rows: int, columns: int, scale: float) -> torch.Tensor:
            return self._placed(rng.normal(0, scale / math.sqrt(rows), (self.folds, rows, columns)))

        return {
            f"{side}.input": drawn(inputs, 2 * _HIDDEN, 0.5),
            f"{side}.input_bias": drawn(1, 2 * _HIDDEN, 0.5),
            f"{side}.hidden": drawn(_HIDDEN, _HIDDEN, 1),
            f"{side}.hidden_bias": drawn(1, _HIDDEN, 0.5),
            f"{side}.output": drawn(_HIDDEN, outputs, 0),
        }


class PairCritic(Critic):
    """The log density ratio of two Gaussians, whose variates the network bends and adds to."""

    def __init__(self, x: Frame, y: Frame, folds: Folds) -> None:
        super().__init__(len(folds), x.layer.device)
        x_axes, y_axes, correlations = canonical(x, y, folds)
        self._correlations = self._placed(correlations)
        self._sides = {}
        for side, frame, axes in (("x", x, x_axes), ("y", y, y_axes)):
            variates = frame.white(axes.shape[1]) @ axes
            self._sides[side] = self._placed(_inputs(frame)), self._placed(variates)

    def initial(self, rng: np.random.Generator) -> Weights:
        linear = self._correlations.shape[1]
        correlations = pad(self._correlations, (0, _FREE_VARIATES), value=_FREE_CORRELATION)
        weights = {"coupling": correlations.atanh()[:, None]}
        for side, (inputs, _) in self._sides.items():
            width = inputs.shape[1] + min(linear, _SEEN_VARIATES)
            weights |= self._tower(side, width, linear + _FREE_VARIATES + 1, rng)
            # With both sides at exactly zero, neither would get a gradient.
            free = weights[f"{side}.output"][..., linear:-1]
            free += self._placed(rng.normal(0, 0.01, free.shape))
        return weights

    def embed(self, weights: Weights, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # With ρ = tanh t, these are ρ/(1 − ρ²), ρ²/2(1 − ρ²) and −½ ln(1 − ρ²).
        sinh, cosh = weights["coupling"].sinh(), weights["coupling"].cosh()
        product, square = sinh * cosh, sinh.square() / 2
        constant = cosh[..., :-_FREE_VARIATES].log().sum(-1, keepdim=True)
        fold = torch.arange(self.folds, device=self.device)[:, None]
        parts = []
        for side, (inputs, variates) in self._sides.items():
            straight = variates[fold, rows]
            seen = torch.cat(
                [inputs[rows], straight[..., :_SEEN_VARIATES].clamp(-_CLIP, _CLIP)], -1
            )
            bend, own = _run(weights, side, seen).split([sinh.shape[-1], 1], -1)
            bent = bend + pad(straight, (0, _FREE_VARIATES))
            parts.append((bent, own - bent.square() @ square.mT))
        (u, u_alone), (v, v_alone) = parts
        ones = torch.ones_like(u_alone)
        return (
            torch.cat([u * product, u_alone + constant, ones], -1),
            torch.cat([v, ones, v_alone], -1),
        )


class ClassCritic(Critic):
    """ln p(c|x) − ln p(c) on one side, and the class as a one-hot vector on the other."""

    def __init__(self, x: Frame, codes: np.ndarray, folds: Folds) -> None:
        super().__init__(len(folds), x.layer.device)
        self._weights, self._offsets = map(self._placed, discriminant(x, codes, folds))
        self._inputs, self._codes = self._placed(_inputs(x)), sent(codes, self.device)
        self._components = self._placed(x.white(self._weights.shape[1]))
        self._unseen = self._offsets.isinf()
        shares = self._placed(np.bincount(codes) / len(codes))
        seen_share = shares.masked_fill(self._unseen, 0).sum(-1, keepdim=True)
        self._log_shares = (shares / seen_share).log()

    def initial(self, rng: np.random.Generator) -> Weights:
        return self._tower("x", self._inputs.shape[1], self._offsets.shape[-1], rng)

    def embed(self, weights: Weights, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        linear = self._components[rows] @ self._weights + self._offsets
        logits = linear + _run(weights, "x", self._inputs[rows])
        ratios = logits.log_softmax(-1) - self._log_shares
        classes = one_hot(self._codes[rows], ratios.shape[-1]).float()
        # A class that training never saw must be among the held-out rows. Betting on it would
        # pass for information, so it gets no opinion at all.
        return ratios.masked_fill(self._unseen, 0), classes


def _inputs(frame: Frame) -> np.ndarray:
    """What the network sees. A row's length is slow to learn from its coordinates, so is given."""
    if frame.layer.dim <= NARROW:
        coordinates = frame.columns
    else:
        coordinates = frame.leading * np.sqrt(frame.spread[:NARROW] / frame.spread[0])
    radius = normal_scores(np.square(frame.leading).sum(1))
    return np.column_stack([coordinates.clip(-_CLIP, _CLIP), radius])


def _run(weights: Weights, side: str, inputs: torch.Tensor) -> torch.Tensor:
    """Two gated layers. Gates make products of inputs easy, and interactions are made of those."""

    def affine(layer: str, values: torch.Tensor) -> torch.Tensor:
        return weights[f"{side}.{layer}_bias"].baddbmm(values, weights[f"{side}.{layer}"])

    gate, signal = affine("input", inputs).chunk(2, -1)
    hidden = silu(gate) * signal
    return hidden.addcmul(affine("hidden", hidden).tanh(), signal) @ weights[f"{side}.output"]
