"""The noise on a map's outputs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repscope.analyses.effective_information.maps import Map
from repscope.core.errors import InputError, counted

# Rounding of this share of sigma adds 5e-5 nats of entropy to an output.
_HARMLESS_ROUNDING = 0.01
_MOST_ROUNDING = 0.1


@dataclass(frozen=True)
class Noise:
    """Gaussian noise.

    Attributes:
        given: Standard deviations, of 0 or 1 axes, or a covariance.
        scales: Each output's standard deviation, or the one that they share.
        unmixing: For a covariance, the matrix that takes the correlations out.
    """

    given: Tensor
    scales: Tensor
    unmixing: Tensor | None = None

    @classmethod
    def read(cls, sigma: Any) -> "Noise":
        try:
            given = torch.from_numpy(np.array(_plain(sigma), dtype=np.float64))
        except (TypeError, ValueError):
            given = torch.empty(0)
        square = given.ndim < 2 or given.shape == (len(given), len(given))
        if not (given.numel() and square and given.isfinite().all()) or isinstance(sigma, bool):
            raise InputError(
                "sigma must be a finite standard deviation, one for each output, or a square "
                f"covariance matrix, not {sigma!r:.80}."
            )
        if (least := float((given.diag() if given.ndim == 2 else given).min())) <= 0:
            raise InputError(
                f"sigma must be above 0, and {'has' if given.ndim else 'is'} {least:g}. Without "
                "noise, effective information would be infinite: give the outputs' resolution."
            )
        if given.ndim < 2:
            return cls(given, given)
        scales = given.diag().sqrt()
        correlation = given / scales / scales[:, None]
        if (correlation - correlation.T).abs().max() > 1e-5:
            raise InputError("sigma is a matrix, so it must be a covariance, and is not symmetric.")
        factor, failed = torch.linalg.cholesky_ex((correlation + correlation.T) / 2)
        if failed or factor.diag().min() < 1e-7:
            raise InputError(
                "The covariance sigma is not positive definite: some direction has no noise, so "
                "effective information could be infinite. Add a little to its diagonal."
            )
        return cls(given, scales, torch.linalg.inv(factor).T)

    def check_fits(self, outputs: int) -> None:
        if self.given.ndim and len(self.given) != outputs and self.given.shape != (1,):
            raise InputError(
                f"sigma is for {counted(len(self.given), 'output')}, and the map has {outputs:,}. "
                "Give one number, or one for each output."
            )

    def whiten(self, out: Tensor) -> Tensor:
        """Rows, transformed so that their noise is standard normal."""
        out = out / self.scales.to(out.device)
        return out if self.unmixing is None else out @ self.unmixing.to(out.device)

    def entropy(self, outputs: int) -> float:
        """Both of its terms: (m/2) ln 2πe, and Σ ln σ."""
        logs = self.scales.log().expand(outputs).sum()
        if self.unmixing is not None:
            logs = logs - self.unmixing.diag().log().sum()
        return outputs / 2 * math.log(2 * math.pi * math.e) + float(logs)


def finer_than(noise: Noise, found: Map) -> Map:
    """The map at a precision whose rounding the noise drowns, or else rounding would set EI."""
    u = found.probe()
    narrow = found.epsilon > Map.epsilon
    in_doubt = narrow and _rounding(noise, found, u) > _HARMLESS_ROUNDING / 100
    if in_doubt and (wide := found.in_double()):
        # Cancellation inside the map can make its rounding far larger than its output shows.
        error = noise.whiten(found(u) - wide(u)).square().mean(0).sqrt().max()
        if error <= _HARMLESS_ROUNDING:
            return found
        found = wide
    if (rounding := _rounding(noise, found, u)) > _MOST_ROUNDING:
        way = ", or compute it in float64" if found.epsilon > Map.epsilon else ""
        raise InputError(
            f"sigma is too small for the map's precision, which rounds by about {rounding:.2g} "
            f"times sigma. Raise sigma, or take any large offset out of the map{way}."
        )
    return found


def _rounding(noise: Noise, found: Map, u: Tensor) -> float:
    errors = found(u).abs().amax(0) * found.epsilon / 2
    if noise.unmixing is None:
        return float(noise.whiten(errors).max())
    return float(noise.whiten(errors.diag()).norm(dim=0).max())


def _plain(sigma: Any) -> Any:
    if isinstance(sigma, Tensor):
        return sigma.detach().tolist()
    return [_plain(part) for part in sigma] if isinstance(sigma, list | tuple) else sigma
