"""The Neural Information Squeezer's formula: n ln 2L + E ln|det J| − (m/2) ln 2πe − Σ ln σ."""

import math

import torch
from torch import Tensor

from repscope.analyses.effective_information.bounds import REPLICATES, STUDENT
from repscope.analyses.effective_information.channel import SobolPoints, multiplications
from repscope.analyses.effective_information.maps import Map
from repscope.analyses.effective_information.noise import Noise
from repscope.analyses.effective_information.result import Bounds
from repscope.core.errors import InputError, UndefinedError, counted

_NUMBERS_AT_ONCE = 2**21
_SINGULAR = (
    "The Jacobian is singular everywhere, so the value is 0 by the formula's convention, not by "
    "measurement."
)


def formula(found: Map, noise: Noise, effort: float, seed: int) -> Bounds:
    """The formula's value, less and plus its Monte Carlo error."""
    if found.dim != found.outputs:
        raise InputError(
            f"The Jacobian formula needs as many outputs as inputs, and the map has "
            f"{counted(found.dim, 'input')} and {counted(found.outputs, 'output')}. Use "
            "method='sampling'."
        )
    n, given_epsilon = found.dim, found.epsilon
    # In float32 a saturating neuron's slope rounds to zero long before it is.
    found = found.in_double() or found
    points = SobolPoints(torch.Generator(found.device).manual_seed(seed), n, REPLICATES)
    # Each Jacobian is n evaluations of the map, so long rows and costly maps get fewer.
    most = 5e6 / (n * max(12, n, multiplications(found) / 1000))
    logs = conditions = torch.empty(REPLICATES, 0, dtype=torch.float64, device=found.device)
    while True:
        # As many again each time.
        u = 2 * points.draw(logs.shape[1] or max(1, min(64, int(most / REPLICATES / 2)))) - 1
        found(u)  # refuses NaN
        log, condition = (values.view(REPLICATES, -1) for values in _determinants(found, u))
        logs, conditions = torch.cat([logs, log], 1), torch.cat([conditions, condition], 1)
        rows = logs.numel()
        # Weights that were stored in float32 are of low rank only as far as float32 goes.
        if (conditions <= n * max(Map.epsilon, min(given_epsilon, 1e-8))).all():
            return Bounds(0.0, 0.0, {"n": rows}, {"singular": _SINGULAR})
        if share := (conditions <= Map.epsilon).double().mean().item():
            raise UndefinedError(
                f"The Jacobian is singular on {share:.1%} of {rows:,} inputs and not on the "
                "others, as where a ReLU is off or a neuron saturates, so the formula is minus "
                "infinity. The true effective information is finite: use method='sampling'."
            )
        means = logs.mean(1)
        margin = STUDENT * float(means.std()) / math.sqrt(REPLICATES)
        if margin <= 0.005 / math.sqrt(effort) or 2 * rows > most * effort:
            # The Jacobians are with respect to x / L, so they hold the n ln L.
            value = n * math.log(2) + float(means.mean()) - noise.entropy(n)
            return Bounds(value - margin, value + margin, {"n": rows})


def _determinants(found: Map, u: Tensor) -> tuple[Tensor, Tensor]:
    """ln|det J|, and J's least singular value over its greatest, whatever each axis's scale."""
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
