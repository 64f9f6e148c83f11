"""The affine probe: logistic regression for classes, ridge regression for numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch

from repscope.analyses.probes.family import Family, Inputs, Problem, Readout
from repscope.analyses.probes.logistic import DesignMatrix, solve
from repscope.engine.source import spans
from repscope.stats.scaling import principal_axes

# The solver holds a dozen arrays of scores or weights. Each stays within this many numbers.
_BATCH_NUMBERS = 2**24
_TOLERANCE, _ROUGH_TOLERANCE = 1e-5, 1e-2


@dataclass(frozen=True, eq=False)
class Affine(Readout):
    """``weight`` is outputs by features."""

    weight: torch.Tensor
    bias: torch.Tensor
    converged: bool = True

    def __call__(self, inputs: Inputs) -> torch.Tensor:
        return torch.addmm(self.bias.to(inputs.rows), inputs.rows, self.weight.to(inputs.rows).T)


class LinearProbe(Family):
    """A strength is scikit-learn's ``1 / C`` for classes, and its ridge ``alpha`` for numbers."""

    title = "linear"
    thorough = True

    @property
    def strengths(self) -> tuple[float, ...]:
        if self.numeric:  # each costs next to nothing, so the grid is finer and wider
            return tuple(10 ** (power / 2) for power in range(14, -9, -1))
        return tuple(10.0**power for power in range(4, -3, -1))

    def fit(self, inputs: Inputs, problems: Sequence[Problem], *, rough: bool) -> list[Affine]:
        # A penalised fit lies in the span of its rows, so rotating to their axes loses nothing.
        variances, axes = principal_axes(inputs.rows)
        fitted: list[Affine] = []
        for components, alike in groupby(problems, lambda problem: problem.components):
            kept, basis = variances[:components], axes[:, :components]
            if len(inputs.rows) > 2 * len(basis) and 2 * len(kept) > len(basis):
                design = DesignMatrix(inputs.rows, kept, basis)
            else:
                design = DesignMatrix(inputs.rows @ basis, kept)
            # Components keep their own sizes, so strengths are relative to a typical one.
            scale = float(kept.median()) if components and len(kept) else 1.0
            for weights, converged in self._solve(design, list(alike), scale, rough):
                fitted.append(Affine(weights[:, :-1] @ basis.T, weights[:, -1].clone(), converged))
        return fitted

    def _solve(
        self, design: DesignMatrix, problems: list[Problem], scale: float, rough: bool
    ) -> Iterator[tuple[torch.Tensor, bool]]:
        for part in spans(len(problems), _BATCH_NUMBERS // (self.outputs * len(design.rows))):
            labels = torch.stack([problem.labels for problem in problems[part]])
            strengths = design.rows.new_tensor([scale * p.strength for p in problems[part]])
            if self.numeric:
                yield from ((weights, True) for weights in _ridge(design, labels, strengths))
            else:
                tolerance = _ROUGH_TOLERANCE if rough else _TOLERANCE
                weights, converged = solve(design, labels, strengths, self.outputs, tolerance)
                yield from zip(weights, converged.tolist(), strict=True)


def _ridge(design: DesignMatrix, labels: torch.Tensor, strengths: torch.Tensor) -> torch.Tensor:
    weights = design.adjoint(labels[:, None].to(design.rows))
    weights[..., :-1] /= design.variances + strengths[:, None, None] / len(design.rows)
    return weights
