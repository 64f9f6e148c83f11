"""The Deep InfoMax objective, as a module for any training loop."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from torch.func import functional_call
from torch.nn.functional import adaptive_avg_pool1d, softplus

from repscope.core.devices import CPU
from repscope.core.errors import InputError, check_choice, check_count, check_number
from repscope.core.randomness import private_generators
from repscope.losses import donsker_varadhan, infonce, jensen_shannon
from repscope.train.deep_infomax.critics import CRITICS

ObjectiveName = Literal["infonce", "jsd", "dv"]
CriticName = Literal["dot", "concat"]
OBJECTIVES = {"infonce": infonce, "jsd": jensen_shannon, "dv": donsker_varadhan}
# At the encoder's own rate the discriminator wins outright, and its gradient drowns the others.
_DISCRIMINATOR_PACE = 0.1
# The square root has no gradient at 0.
_TINY_VARIANCE = 1e-4


class Terms(NamedTuple):
    """The loss, and its parts before weighting. A part whose weight is 0 is None.

    Attributes:
        loss: What one optimiser minimises, over the encoder's and the objective's parameters.
        global_term: The objective between the whole map and the code. Training raises it.
        local_term: Its mean between each position and the code. Training raises it.
        prior_term: The encoder's loss in the game, −ln D(code), plus a pull on the code's mean and
            spread.
        discriminator: The discriminator's loss in that game. It is 2 ln 2 at a draw.
    """

    loss: torch.Tensor
    global_term: torch.Tensor | None
    local_term: torch.Tensor | None
    prior_term: torch.Tensor | None
    discriminator: torch.Tensor | None


class DeepInfoMaxLoss(nn.Module):
    """α·I(map; code) + β·mean I(position; code), and a game of weight γ for a uniform code.

    It holds the critics and the discriminator, so give the optimiser its ``parameter_groups`` too.
    One backward pass serves all: each player gets the gradient of its own loss alone.

    Args:
        feature_dim: The width of the local features.
        code_dim: The width of the code.
        alpha: The weight of the global term, between the whole map and the code.
        beta: The weight of the local term, between each position of the map and the code.
        gamma: The weight of the adversarial game that makes the code uniform on [0, 1].
        objective: ``"infonce"``, ``"jsd"`` or ``"dv"``.
        critic: ``"dot"`` embeds both sides; ``"concat"`` joins them, and costs more.
        units: The critics' width.
        positions: The global term reads the map averaged down to this many positions.
        channels_last: Whether features come as (samples, positions, width), as a transformer's
            do, and not as (samples, width, positions...), as a convolution's do.
        seed: For the initial weights.

    Raises:
        InputError: If a weight is negative, ``alpha`` and ``beta`` are both 0, a size is too small,
            or the objective or critic is unknown.
    """

    def __init__(
        self,
        feature_dim: int,
        code_dim: int,
        *,
        alpha: float = 0.0,
        beta: float = 1.0,
        gamma: float = 0.1,
        objective: ObjectiveName = "infonce",
        critic: CriticName = "dot",
        units: int = 128,
        positions: int = 16,
        channels_last: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_objective(alpha, beta, gamma, objective, critic, units)
        check_count("feature_dim", feature_dim)
        check_count("code_dim", code_dim)
        check_count("positions", positions)
        check_count("seed", seed, least=0)
        self.alpha, self.beta, self.gamma = float(alpha), float(beta), float(gamma)
        self.feature_dim, self.code_dim = feature_dim, code_dim
        self.positions, self.channels_last = positions, channels_last
        self.bound = OBJECTIVES[objective]
        make = CRITICS[critic]
        with private_generators(CPU, seed):
            self.local_critic = make(feature_dim, code_dim, units) if beta else None
            self.global_critic = make(positions * feature_dim, code_dim, units) if alpha else None
            self.discriminator = _discriminator(code_dim) if gamma else None

    def forward(self, features: torch.Tensor, code: torch.Tensor) -> Terms:
        """The loss for one batch.

        Args:
            features: The local map: (samples, width, positions...), unless ``channels_last``.
            code: (samples, code_dim). It lies in [0, 1], unless γ is 0.

        Returns:
            ``loss``, to minimise, and its parts before weighting: ``global_term``, ``local_term``,
            ``prior_term`` and ``discriminator``. A part whose weight is 0 is None.

        Raises:
            InputError: If a shape is wrong, the batch has one sample, or the code is out of range.
        """
        features, code = self._arranged(features, code), _standardised(code)
        loss = code.new_zeros((), dtype=torch.promote_types(code.dtype, torch.float32))
        global_term = local_term = prior_term = discriminator = None
        if self.global_critic is not None:
            whole = adaptive_avg_pool1d(features.transpose(1, 2), self.positions).flatten(1)
            global_term = self.bound(self.global_critic(whole[:, None], code))
            loss = loss - self.alpha * global_term
        if self.local_critic is not None:
            local_term = self.bound(self.local_critic(features, code))
            loss = loss - self.beta * local_term
        if self.discriminator is not None:
            prior_term, discriminator = _play(self.discriminator, code)
            loss = loss + self.gamma * prior_term + discriminator
        return Terms(loss, global_term, local_term, prior_term, discriminator)

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Its parameters, for an optimiser.

        Args:
            learning_rate: The critics' rate. The discriminator gets a tenth of it.

        Returns:
            A dict of ``params`` and ``lr`` for each of them.
        """
        parts = (self.local_critic, self.global_critic, self.discriminator)
        return [
            {"params": list(part.parameters()), "lr": pace * learning_rate}
            for part, pace in zip(parts, (1, 1, _DISCRIMINATOR_PACE), strict=True)
            if part is not None
        ]

    def _arranged(self, features: torch.Tensor, code: torch.Tensor) -> torch.Tensor:
        """The features as (samples, positions, width), once both inputs are checked."""
        axis = -1 if self.channels_last else 1
        if features.ndim < 3 or features.shape[axis] != self.feature_dim:
            raise InputError(
                f"The features have shape {tuple(features.shape)}, and need positions, and a width "
                f"of {self.feature_dim} on axis {axis}. Check feature_dim and channels_last."
            )
        if code.shape != (needed := (len(features), self.code_dim)):
            raise InputError(
                f"The code has shape {tuple(code.shape)}, and needs {needed}: a row of code_dim "
                "for each sample."
            )
        if len(code) < 2:
            raise InputError(
                "A batch needs at least 2 samples, since the others are each one's negatives. "
                "Drop a last batch of one, or merge it into the one before."
            )
        if self.gamma and ((code < 0) | (code > 1)).any():
            raise InputError(
                "The prior is uniform on [0, 1], and the code lies outside that. Pass "
                "code.sigmoid(), or set gamma=0."
            )
        return features.movedim(axis, -1).flatten(1, -2)


def check_objective(
    alpha: float, beta: float, gamma: float, objective: str, critic: str, units: int
) -> None:
    for name, weight in {"alpha": alpha, "beta": beta, "gamma": gamma}.items():
        check_number(name, weight, or_zero=True)
    if not alpha and not beta:
        raise InputError(
            "alpha and beta are both 0, so nothing ties the code to the input. Set beta=1 for the "
            "local objective, or alpha=1 for the global one."
        )
    check_choice("objective", objective, OBJECTIVES)
    check_choice("critic", critic, CRITICS)
    check_count("units", units, least=2)


def _discriminator(code_dim: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(code_dim, 1000), nn.ReLU(), nn.Linear(1000, 200), nn.ReLU(), nn.Linear(200, 1)
    )


def _standardised(code: torch.Tensor) -> torch.Tensor:
    """The prior at mean 0 and variance 1, which is what freshly drawn weights expect."""
    return (code - 0.5) * math.sqrt(12)


def _play(discriminator: nn.Module, code: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The encoder's loss and the discriminator's, each cut off from the other's parameters.

    If the discriminator could see the batch's mean, the encoder's best reply would be to move all
    codes at once. The two then chase each other until every code is stuck in one corner. So it
    judges centred batches, and the mean and spread, whose targets are known, are pulled directly.
    """
    draws = _standardised(torch.rand_like(code))
    variance, mean = torch.var_mean(code, 0)
    centred = code - mean
    both = torch.cat([draws - draws.mean(0), centred.detach()])
    on_draws, on_codes = discriminator(both).chunk(2)
    frozen = {name: value.detach() for name, value in discriminator.named_parameters()}
    # −ln D keeps a gradient when the discriminator is winning, where ln(1 − D) has none.
    fooling = softplus(-functional_call(discriminator, frozen, centred)).mean()
    moments = (mean.square() + ((variance + _TINY_VARIANCE).sqrt() - 1).square()).sum() / 2
    return fooling + moments, softplus(-on_draws).mean() + softplus(on_codes).mean()
