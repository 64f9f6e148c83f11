"""The Neural Information Squeezer's formula: n ln 2L + E ln|det J| − (m/2) ln 2πe − Σ ln σ."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from repscope.analyses.effective_information.bounds import REPLICATES, STUDENT
from repscope.analyses.effective_information.channel import SobolPoints
from repscope.analyses.effective_information.maps import Map
from repscope.analyses.effective_information.noise import Noise
from repscope.core.errors import InputError, UndefinedError, counted

_NUMBERS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Formula:
    """The formula's value, its Monte Carlo error, and how many Jacobians were averaged."""

    value: float
    margin: float
    rows: int
    singular: bool = False


def check_square(found: Map) -> None:
    if found.dim != found.outputs:
        raise InputError(
            f"The Jacobian formula needs as many outputs as inputs, and the map has "
            f"{counted(found.dim, 'input')} and {counted(found.outputs, 'output')}. Use "
            "method='sampling'."
        )


def formula(found: Map, noise: Noise, effort: float, seed: int) -> Formula:
    n, given_epsilon = found.dim, found.epsilon
    # In float32 a saturating unit's slope rounds to zero long before it is.
    found = found.in_double() or found
    points = SobolPoints(torch.Generator(found.device).manual_seed(seed), n, REPLICATES)
    cost = 2000 + n * (n * n + found.products / 5 + 100 * n)
    logs: list[Tensor] = []
    conditions: list[Tensor] = []
    rows, each = 0, max(1, min(64, int(1e9 / cost / REPLICATES)))
    while True:
        u = 2 * points.draw(each) - 1
        found(u)  # refuses NaN
        for side, values in zip((logs, conditions), _determinants(found, u), strict=True):
            side.append(values.view(REPLICATES, -1))
        rows += len(u)
        each = rows // REPLICATES
        condition = torch.cat(conditions, 1)
        # Weights that were stored in float32 are of low rank only as far as float32 goes.
        if (condition <= n * max(Map.epsilon, min(given_epsilon, 1e-8))).all():
            return Formula(0.0, 0.0, rows, singular=True)
        _check_regular((condition <= Map.epsilon).double().mean().item(), rows)
        means = torch.cat(logs, 1).mean(1)
        margin = STUDENT * float(means.std()) / math.sqrt(REPLICATES)
        if margin <= 0.005 / math.sqrt(effort) or 2 * rows * cost > 1e9 * effort:
            # The Jacobians are with respect to x / L, so they hold the n ln L.
            value = n * math.log(2) + float(means.mean()) - noise.entropy(n)
            return Formula(value, margin, rows)


def _check_regular(share: float, rows: int) -> None:
    if share:
        raise UndefinedError(
            f"The Jacobian is singular on {share:.1%} of {rows:,} inputs and not on the others, as "
            "where a ReLU is off or a unit saturates, so the formula is minus infinity. The true "
            "effective information is finite: use method='sampling'."
        )


def _determinants(found: Map, u: Tensor) -> tuple[Tensor, Tensor]:
    """ln|det J|, and J's least singular value over its greatest, whatever each axis's units."""
    logs, conditions = [], []
    for part in u.split(max(1, _NUMBERS_AT_ONCE // (found.dim * found.widest))):
        jacobians = _jacobians(found, part)
        if not jacobians.isfinite().all():
            raise UndefinedError(
                "The map's derivative is NaN or infinite at some inputs, so the Jacobian formula "
                "has no value. Use method='sampling'."
            )
        log = torch.zeros_like(part[:, 0])
        for axis in (1, 2):
            scales = jacobians.abs().amax(axis, keepdim=True).clamp_min(1e-300)
            jacobians, log = jacobians / scales, log + scales.log().sum((1, 2))
        values = torch.linalg.svdvals(jacobians)
        logs.append(log + values.log().sum(1))
        conditions.append(values[:, -1] / values[:, 0].clamp_min(1e-300))
    return torch.cat(logs), torch.cat(conditions)


def _jacobians(found: Map, u: Tensor) -> Tensor:
    try:
        # Rows are independent, so one pull-back gives an output's gradient at every input.
        out, pull, *_ = torch.func.vjp(found.rows, u)
        basis = torch.eye(found.dim).to(out)[:, None].expand(-1, *out.shape)
        jacobians = torch.func.vmap(pull, out_dims=1)(basis)[0]
        if jacobians.any():
            return jacobians
    except Exception:  # NumPy code, or an operation that torch.func does not cover
        pass
    return _differences(found, u)


def _differences(found: Map, u: Tensor) -> Tensor:
    """For code that hides its gradient. A difference at the level of rounding counts as none."""
    step = found.epsilon ** (1 / 3) / 4
    u = u.clamp(step - 1, 1 - step)
    offsets = step * torch.eye(found.dim).to(u)
    left, here, right = (
        found((u[:, None] + sign * offsets).flatten(0, 1)).unflatten(0, u.shape)
        for sign in (-1, 0, 1)
    )
    forward, backward = right - here, here - left
    # The smaller side is the one that does not cross a jump.
    jumps = (forward - backward).abs() > (forward + backward).abs() / 2
    smaller = torch.where(forward.abs() < backward.abs(), forward, backward)
    return torch.where(jumps, smaller, (forward + backward) / 2).mT / step
