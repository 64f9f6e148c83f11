"""Where training starts: the directions to keep, and the best linear squeezer along them."""

import math

import torch
from torch import Tensor

from repscope.train.squeezer.network import Squeezers, WeightShapes
from repscope.train.squeezer.training_data import MemberRows, inverse_root

# Keeps the dropped coordinates from being tied to a kept one that hardly predicts itself.
_RIDGE = 0.01
_SAMPLES = 1024
# The search looks among this many directions, for this many coordinates.
_SEARCHED, _FOUND = 8, 3
_CANDIDATES, _WAVES, _REFINEMENTS = 96, 24, (0.4, 0.15)


def regress(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted least squares of y on x, both (variables, samples): a matrix and an offset.

    Canonical correlations that chance would give are dropped, since each would add to the
    effective information, and among many variables they add up to nats.
    """
    x, y, weights = x.double(), y.double(), (weights / weights.sum()).to(x.device)
    x_mean, y_mean = x @ weights, y @ weights
    x, y = x - x_mean[:, None], y - y_mean[:, None]
    x_root, y_root = (inverse_root((side * weights) @ side.T) for side in (x, y))
    cross = (y * weights) @ x.T @ x_root
    _, correlations, directions = torch.linalg.svd(y_root @ cross, full_matrices=False)
    # About the largest singular value of a matrix of independent sample correlations.
    chance = (math.sqrt(len(x)) + math.sqrt(len(y)) + 0.5) * float(weights.norm())
    real = directions[correlations > min(chance, 0.99)]
    matrix = cross @ real.T @ real @ x_root
    return matrix, y_mean - matrix @ x_mean


def solve_linear_parts(nets: Squeezers, split: MemberRows) -> Squeezers:
    """A copy, with the affine part of the dynamics set to what the rest leaves to be explained."""
    nets = nets.using(nets.weights.clone())
    for member, q in enumerate(nets.dims.tolist()):
        (x, x_next, weights), one = split.training_pairs(member), nets[[member]]
        z, z_next = one.encode(x), one.encode(x_next)
        directions = [("dynamics", z, z_next), ("inverse", z_next, z)]
        for net, given, wanted in directions[: 1 + nets.layout.inverse]:
            left = wanted - one.nonlinear(net, given)
            matrix, offset = regress(given[0, :q], left[0, :q], weights)
            nets.parts[f"{net}.linear"][member, :q, :q] = matrix - torch.eye(q).to(matrix)
            nets.parts[f"{net}.bias2"][member, :q, 0] = offset
    return nets


def linear_start(split: MemberRows, dims: list[int], bases: Tensor, inverse: bool) -> Squeezers:
    """Each member keeps the first ``dims`` rows of its orthogonal basis."""
    entry, layout = bases.clone(), WeightShapes(bases.shape[-1], max(dims), inverse)
    for member, (q, basis) in enumerate(zip(dims, bases, strict=True)):
        if q == layout.micro:
            continue
        x, x_next, weights = split.training_pairs(member)
        matrix, _ = regress((basis @ x[0].double())[:q], basis @ x_next[0].double(), weights)
        # A shear, after which what z predicts of the dropped coordinates follows from z's future.
        own, rest = matrix[:q], matrix[q:]
        shear = rest @ own.T @ torch.linalg.inv(own @ own.T + _RIDGE * torch.eye(q).to(own))
        entry[member, q:] -= shear @ basis[:q]
    weights = layout.initial(len(dims), split.data.generator).to(entry.device)
    kept = torch.tensor(dims, device=entry.device)
    nets = Squeezers(layout, kept, entry.float(), torch.linalg.inv(entry).float(), weights)
    return solve_linear_parts(nets, split)


class MicroPredictions:
    """The predictions of micro models, one for each repeat, on states that they were trained on.

    They show which directions a macro state should start from. Gradient descent rarely turns a poor
    choice into a good one, so three are tried.

    Attributes:
        variances: How much each model predicts along each direction, the most first.
    """

    def __init__(self, micro: Squeezers, split: MemberRows) -> None:
        self._micro, self._generator = micro, split.data.generator
        self._x, _ = split.data.states(split.draw(max(_SAMPLES, 16 * micro.layout.micro)))
        predicted = micro.predict(self._x).double()
        self._predicted = predicted - predicted.mean(2, keepdim=True)
        covariance = self._predicted @ self._predicted.mT / predicted.shape[2]
        self.variances, self._best_predicted = _by_size(covariance)

    def bases(self, most: int) -> Tensor:
        """(3, repeats, d, d) orthogonal matrices, of which up to ``most`` rows will be kept."""
        searched = [self._search(repeat, min(most, _FOUND)) for repeat in range(len(self._micro))]
        return torch.stack([self._best_predicted, self._most_used(), torch.stack(searched)])

    def _most_used(self) -> Tensor:
        """The eigenvectors of the mean of JᵀJ, which is that of a random output's gradient."""
        x = self._x
        probe = self._normal(*x.shape)
        whole = torch.func.vjp(self._micro.predict, x)[1](probe)[0].double()
        # The linear part's share is known exactly, so only what the rest adds is sampled.
        linear = self._micro.parts["dynamics.linear"].double() + torch.eye(x.shape[1]).to(whole)
        straight = linear.mT @ probe.double()
        added = (whole @ whole.mT - straight @ straight.mT) / x.shape[2]
        return _by_size(linear.mT @ linear + added)[1]

    def _search(self, repeat: int, count: int) -> Tensor:
        """Directions, one at a time, of which the predictions are most nearly a smooth function.

        Where states lie on a curved surface, the best predicted direction may fold it over.
        """
        basis = self._best_predicted[repeat]
        near = basis[:_SEARCHED]
        x = near.float() @ self._x[repeat, :, :_SAMPLES]
        target = self._predicted[repeat, :, :_SAMPLES].float()
        reach = self.variances[repeat, :_SEARCHED].float().clamp_min(1e-4).sqrt()
        found = x.new_zeros(0, len(x))
        for _ in range(count):
            waves = self._normal(_WAVES, len(found) + 1) * 2.5 / (len(found) + 1)
            best = torch.zeros_like(reach)
            for radius in (1, *_REFINEMENTS):
                tried = best + radius * reach * self._normal(_CANDIDATES, len(x))
                tried = torch.nn.functional.normalize(tried - tried @ found.T @ found, dim=1)
                rows = torch.cat([found.expand(_CANDIDATES, -1, -1), tried[:, None]], 1)
                best = tried[_explained(rows @ x, waves, target).argmax()]
            found = torch.cat([found, best[None]])
        return torch.linalg.qr(torch.cat([found.double() @ near, basis]).T).Q.T

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32).to(self._x.device)


def _explained(z: Tensor, waves: Tensor, target: Tensor) -> Tensor:
    """For each candidate's coordinates, what ridge regression on sine waves of them explains."""
    phases = torch.arange(len(waves)).to(z)[:, None]
    features = torch.cat([z.clamp(-4, 4), (waves @ z + phases).sin()], 1)
    features -= features.mean(2, keepdim=True)
    gram = features @ features.mT + torch.eye(features.shape[1]).to(z)
    cross = features @ target.T
    return (cross * torch.linalg.solve(gram, cross)).sum((1, 2))


def _by_size(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues from the largest down, and the eigenvectors as rows."""
    values, vectors = torch.linalg.eigh(matrices)
    return values.flip(-1), vectors.flip(-1).mT
