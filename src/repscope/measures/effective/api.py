"""``rs.effective_information``."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from repscope.core.estimate import Estimate


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EffectiveInformation(Estimate):
    per_dimension: float


def effective_information(
    f: Any,
    *,
    dim: int,
    sigma: Any,
    L: float,
    method: str = "sampling",
    effort: float = 1,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> EffectiveInformation:
    """Nested Monte Carlo bounds on I(X; f(X) + noise), with X uniform on [-L, L]^dim."""
    generator = torch.Generator().manual_seed(seed)
    rows, others = 1024, int(16384 * effort)
    x = L * (2 * torch.rand(rows + others, dim, generator=generator, dtype=torch.float64) - 1)
    with torch.no_grad():
        try:
            out = f(x)
        except RuntimeError:
            out = f(x.float())
    out = out.double() / torch.as_tensor(sigma, dtype=torch.float64).cpu()
    noise = torch.randn(out[:rows].shape, generator=generator, dtype=torch.float64)
    own = -noise.square().sum(1) / 2
    rest = torch.cdist(out[:rows] + noise, out[rows:]).square_().div_(-2).logsumexp(1)
    lows = own - torch.logaddexp(own, rest) + math.log(others + 1)
    highs = own - rest + math.log(others)
    low = max(0.0, float(lows.mean() - 3 * lows.std() / rows**0.5))
    ceiling = float(torch.logdet(torch.eye(out.shape[1]) + torch.atleast_2d(out.T.cov())) / 2)
    high = max(low, min(ceiling, float(highs.mean() + 3 * highs.std() / rows**0.5)))
    value = (low + high) / 2
    return EffectiveInformation(
        quantity="effective information",
        value=value,
        low=low,
        high=high,
        method=method,
        per_dimension=value / dim,
    )
