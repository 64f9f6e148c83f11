"""Many penalised logistic regressions on the same rows, solved as one batch.

L-BFGS (Nocedal and Wright 2006, algorithm 7.4) runs in the rows' principal axes. There the Hessian
is close to a known diagonal, curvature × variance + penalty, which takes the place of the identity
as its first guess. A fit then needs tens of steps, not hundreds, and each step is two matrix
products for the whole batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_MEMORY = 5
_MOST_STEPS = 1000
_MOST_BACKTRACKS = 25
_ARMIJO = 1e-4
# Just enough penalty to keep the bias of a class with no training rows finite.
_BIAS_PENALTY = 1e-4
# Smaller probabilities change nothing, and would reach the products as slow subnormal numbers.
_LEAST_LOG_PROBABILITY = -40.0


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """Centred rows whose columns, after ``rotation``, are uncorrelated and have these variances.

    With many rows it is cheaper to rotate the weights at each step than the rows once.
    """

    rows: Tensor
    variances: Tensor
    rotation: Tensor | None = None

    def scores(self, weights: Tensor) -> Tensor:
        """From (problems, outputs, axes + 1), the bias last, to (problems, outputs, rows)."""
        slopes = weights[..., :-1].flatten(0, 1)
        slopes = slopes if self.rotation is None else slopes @ self.rotation.T
        return (slopes @ self.rows.T).unflatten(0, weights.shape[:2]).add_(weights[..., -1:])

    def adjoint(self, residuals: Tensor) -> Tensor:
        """The transpose of ``scores``, over the number of rows."""
        slopes = residuals @ self.rows
        slopes = slopes if self.rotation is None else slopes @ self.rotation
        return torch.cat([slopes, residuals.sum(-1, keepdim=True)], -1).div_(len(self.rows))


@dataclass
class _Running:
    """The problems that are still running. Each field has one entry for each."""

    index: Tensor
    labels: Tensor
    penalty: Tensor
    weights: Tensor
    scores: Tensor
    value: Tensor
    gradient: Tensor
    curvature: Tensor


# A step, the change in the gradient that it made, and one over their product.
_Pair = tuple[Tensor, Tensor, Tensor]


def solve(
    design: DesignMatrix, labels: Tensor, strengths: Tensor, outputs: int, tolerance: float
) -> tuple[Tensor, list[bool]]:
    """Minimise Σ cross-entropy + strength·‖w‖²/2, for each row of ``labels`` and its strength.

    Args:
        outputs: The number of classes, or 1 for the log-odds of two.
        tolerance: Stop once the next step promises less than this share of the objective.

    Returns:
        The weights, as ``DesignMatrix.scores`` takes them, and which problems converged.
    """
    count, n = labels.shape
    variances = torch.cat([design.variances, design.variances.new_ones(1)])
    penalty = (strengths / n)[:, None, None].repeat(1, 1, len(variances))
    penalty[..., -1] = _BIAS_PENALTY / n
    solution = variances.new_zeros(count, outputs, len(variances))
    scores, labels = variances.new_zeros(count, outputs, n), labels[:, None]
    value, probabilities = _cross_entropy(scores, labels)
    curvature, gradient = _derivatives(design, probabilities, labels)
    index = torch.arange(count, device=labels.device)
    batch = _Running(index, labels, penalty, solution.clone(), scores, value, gradient, curvature)

    history: list[_Pair] = []
    for _ in range(_MOST_STEPS):
        diagonal = (batch.curvature * variances + batch.penalty).reciprocal_()
        direction = _direction(batch.gradient, diagonal, history)
        decrement = -_dot(direction, batch.gradient)
        running = (decrement > 2 * tolerance * batch.value).flatten()
        if len(kept := running.nonzero()[:, 0]) < len(running):
            solution[batch.index] = batch.weights
            batch = _Running(*(field[kept] for field in vars(batch).values()))
            direction, decrement = direction[kept], decrement[kept]
            history = [(s[kept], y[kept], rho[kept]) for s, y, rho in history]
            if not len(batch.index):
                break
        history = [*history[1 - _MEMORY :], _advance(design, batch, direction, decrement)]
    solution[batch.index] = batch.weights
    return solution, (~torch.isin(index, batch.index)).tolist()


def _direction(gradient: Tensor, diagonal: Tensor, history: list[_Pair]) -> Tensor:
    direction, alphas = -gradient, []
    for step, change, rho in reversed(history):
        alphas.append(rho * _dot(step, direction))
        direction.addcmul_(change, alphas[-1], value=-1)
    direction *= diagonal
    if history:
        _, change, rho = history[-1]
        direction *= torch.where(rho > 0, 1 / (rho * _dot(change, diagonal * change)), 1)
    for (step, change, rho), alpha in zip(history, reversed(alphas), strict=True):
        direction.addcmul_(step, alpha - rho * _dot(change, direction))
    return direction


def _advance(design: DesignMatrix, batch: _Running, direction: Tensor, decrement: Tensor) -> _Pair:
    """Move each problem as far along its direction as lowers its objective."""
    along, length = design.scores(direction), torch.ones_like(decrement)
    # Near the minimum, a true gain can be smaller than the rounding of the objective.
    ceiling = batch.value * (1 + 8 * torch.finfo(along.dtype).eps)
    for _ in range(_MOST_BACKTRACKS):
        weights = torch.addcmul(batch.weights, direction, length)
        scores = torch.addcmul(batch.scores, along, length)
        loss, probabilities = _cross_entropy(scores, batch.labels)
        shrinkage = batch.penalty * weights
        value = loss + _dot(shrinkage, weights) / 2
        lower = value <= ceiling - _ARMIJO * length * decrement
        if lower.all():
            break
        length = length.where(lower, length / 3)
    batch.curvature, gradient = _derivatives(design, probabilities, batch.labels)
    gradient += shrinkage
    step, change = weights - batch.weights, gradient - batch.gradient
    batch.weights, batch.scores, batch.value, batch.gradient = weights, scores, value, gradient
    product = _dot(step, change)
    return step, change, torch.where(product > 1e-30, 1 / product, 0)


def _cross_entropy(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each problem's mean loss, and the probabilities."""
    if scores.shape[1] == 1:
        losses = torch.nn.functional.softplus(scores * (1 - 2 * labels))
        return losses.mean(2, keepdim=True), scores.clamp(min=_LEAST_LOG_PROBABILITY).sigmoid_()
    logs = scores.log_softmax(1)
    loss = -logs.gather(1, labels).mean(2, keepdim=True)
    return loss, logs.clamp_(min=_LEAST_LOG_PROBABILITY).exp_()


def _derivatives(
    design: DesignMatrix, probabilities: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss's mean curvature in the scores, and its gradient. Overwrites ``probabilities``."""
    _, outputs, n = probabilities.shape
    curvature = _dot(probabilities, 1 - probabilities) / (n * max(1, outputs - 1))
    if outputs == 1:
        return curvature, design.adjoint(probabilities.sub_(labels))
    minus_one = probabilities.new_full((), -1).expand(labels.shape)
    return curvature, design.adjoint(probabilities.scatter_add_(1, labels, minus_one))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)
