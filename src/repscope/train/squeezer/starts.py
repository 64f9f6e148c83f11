"""Where training starts: the best linear squeezer, in closed form."""

import math

import torch
from torch import Tensor

from repscope.train.squeezer.coordinates import inverse_root
from repscope.train.squeezer.network import Squeezers, WeightShapes
from repscope.train.squeezer.training_data import MemberRows, TrainingData

# Keeps the dropped coordinates from being tied to a kept one that hardly predicts itself.
_RIDGE = 0.01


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


def solve_linear_parts(nets: Squeezers, data: TrainingData, split: MemberRows) -> None:
    """Set the affine part of the dynamics, in place, to what the rest leaves to be explained."""
    for member, q in enumerate(nets.dims.tolist()):
        rows, one = split.training[member].nonzero().T, nets[[member]]
        z, z_next = map(one.encode, data.states(rows))
        directions = {"dynamics": (z, z_next), "inverse": (z_next, z)}
        for net, (given, wanted) in list(directions.items())[: 1 + nets.layout.inverse]:
            left = wanted - one.nonlinear(net, given)
            matrix, offset = regress(given[0, :q], left[0, :q], split.training[member, rows[0]])
            nets.parts[f"{net}.linear"][member, :q, :q] = matrix - torch.eye(q).to(matrix)
            nets.parts[f"{net}.bias2"][member, :q, 0] = offset


def micro_start(data: TrainingData, split: MemberRows, inverse: bool) -> Squeezers:
    d = data.coordinates.rank
    same = torch.eye(d).to(data.x).repeat(len(split.training), 1, 1)
    return _start(data, split, WeightShapes(d, d, inverse), [d] * len(same), same)


def macro_start(
    data: TrainingData, split: MemberRows, dims: list[int], bases: list[Tensor], inverse: bool
) -> Squeezers:
    """Each member keeps the first rows of its orthogonal basis."""
    entries = []
    for q, basis, weights in zip(dims, bases, split.training, strict=True):
        x, x_next = (basis @ side[0].double() for side in data.states(weights.nonzero().T))
        matrix, _ = regress(x[:q], x_next, weights[weights > 0])
        # A shear, after which what z predicts of the dropped coordinates follows from z's future.
        own, rest = matrix[:q], matrix[q:]
        shear = rest @ own.T @ torch.linalg.inv(own @ own.T + _RIDGE * torch.eye(q).to(own))
        entries.append(torch.cat([basis[:q], basis[q:] - shear @ basis[:q]]))
    layout = WeightShapes(data.coordinates.rank, max(dims), inverse)
    return _start(data, split, layout, dims, torch.stack(entries))


def _start(
    data: TrainingData, split: MemberRows, layout: WeightShapes, dims: list[int], entry: Tensor
) -> Squeezers:
    weights = layout.initial(len(dims), data.generator).to(data.x.device)
    kept = torch.tensor(dims, device=weights.device)
    nets = Squeezers(layout, kept, entry.float(), torch.linalg.inv(entry).float(), weights)
    solve_linear_parts(nets, data, split)
    return nets
