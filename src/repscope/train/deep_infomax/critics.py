"""The networks that tell a sample's own features from another's.

Each takes features (samples, positions, width) and codes (samples, width), and gives square
matrices of scores with the true pairs on the diagonal, as ``rs.losses`` takes them. None has batch
norm, through which a critic could tell the true pairs by the company they keep.
"""

import math

import torch
from torch import nn


class DotCritic(nn.Module):
    """Embeds both sides and takes dot products, so the whole batch serves as negatives."""

    def __init__(self, feature_dim: int, code_dim: int, width: int) -> None:
        super().__init__()
        self.features = _Embedding(feature_dim, width)
        # A linear map, so that what the code holds stays readable by a linear probe.
        self.codes = nn.Sequential(nn.Linear(code_dim, width), nn.LayerNorm(width))

    def forward(self, features: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        keys = self.codes(codes)
        return (self.features(features) @ (keys.T / math.sqrt(keys.shape[1]))).transpose(0, 1)


class ConcatCritic(nn.Module):
    """Joins the code to every position and applies 1×1 convolutions.

    Every pair costs a pass through the network, so a sample is scored only inside its own group.
    """

    GROUP = 8

    def __init__(self, feature_dim: int, code_dim: int, width: int) -> None:
        super().__init__()
        # A layer on the joined pair is a sum of one on each side, which all pairs can share.
        self.features = nn.Linear(feature_dim, width)
        self.codes = nn.Linear(code_dim, width, bias=False)
        self.rest = nn.Sequential(
            nn.ReLU(inplace=True), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)
        )

    def forward(self, features: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        count = len(codes)
        size = min(self.GROUP, count)
        # The last group is filled up from the first, so it never holds one sample twice.
        groups = torch.arange(count + -count % size, device=codes.device).view(-1, size) % count
        left = self.features(features)[groups].movedim(2, 0)
        right = self.codes(codes)[groups]
        return self.rest(left[:, :, :, None] + right[:, None])[..., 0]


class _Embedding(nn.Module):
    """One hidden layer beside a linear shortcut. The norm keeps Donsker–Varadhan's scores tame."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.shortcut = nn.Linear(inputs, width, bias=False)
        self.hidden = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.norm(self.shortcut(values) + self.hidden(values))


CRITICS = {"dot": DotCritic, "concat": ConcatCritic}
