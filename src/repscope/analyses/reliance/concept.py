"""Where a cue lies in a layer, fitted within the target's classes, and its eraser.

The model is x = (mean of the target's class) + (offset of the cue's value) + residual. Comparing
rows within a class keeps the target's own signal out of the offsets, however often cue and target
agree. Erasing is LEACE (Belrose et al. 2023) on the class-centred rows: it takes away the offsets'
span, along the directions that change the rows least in whitened distance.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch.nn.functional import one_hot

from repscope.core.devices import sent
from repscope.stats.scaling import principal_axes

_RANK_TOLERANCE = 1e-9
_LEAST_SHRINKAGE = 1e-4


@dataclass(frozen=True, eq=False)
class RowLabels:
    """Each row's value of the cue, class of the target and independent group, as indices."""

    cue: torch.Tensor
    target: torch.Tensor
    group: torch.Tensor
    cues: int
    targets: int

    def __getitem__(self, rows: torch.Tensor) -> "RowLabels":
        return replace(self, cue=self.cue[rows], target=self.target[rows], group=self.group[rows])

    def to(self, device: torch.device) -> "RowLabels":
        cue, target, group = (part.to(device) for part in (self.cue, self.target, self.group))
        return RowLabels(cue, target, group, self.cues, self.targets)

    def class_means(self, rows: torch.Tensor) -> torch.Tensor:
        """A class with no rows gets the mean of all."""
        sums = rows.new_zeros(self.targets, rows.shape[1]).index_add_(0, self.target, rows)
        sizes = self.target.bincount(minlength=self.targets)[:, None]
        return (sums / sizes).where(sizes > 0, rows.mean(0))

    @cached_property
    def contrasts(self) -> torch.Tensor:
        """Rows by cue values: the least-squares weight of each row in each offset."""
        codes = one_hot(self.cue, self.cues).double()
        centred = codes - self.class_means(codes)[self.target]
        inverse = torch.linalg.pinv(centred.T @ centred, rtol=_RANK_TOLERANCE, hermitian=True)
        return centred @ inverse

    @cached_property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom for the offsets' error: few if few groups bear it."""
        (count, index), of_rows = self.groups, self.contrasts.square().sum(1)
        weights = of_rows.new_zeros(count).index_add_(0, index, of_rows)
        return max(float(weights.sum() ** 2 / weights.square().sum()) - 1, 0.5)

    @cached_property
    def groups(self) -> tuple[int, torch.Tensor]:
        """How many groups there are among these rows, and each row's, counting from 0."""
        distinct, index = self.group.unique(return_inverse=True)
        return len(distinct), index

    @cached_property
    def targets_present(self) -> int:
        return len(self.target.unique())


class Concept:
    """Fitted on standardised float64 rows. Its methods are meant for other rows.

    Attributes:
        offsets: A row for each value of the cue. Only their differences have a meaning.
        centres: A row for each class of the target, with the cue's share in it taken out.
    """

    def __init__(self, rows: torch.Tensor, labels: RowLabels) -> None:
        self.labels, self.mean = labels, rows.mean(0)
        self.offsets = labels.contrasts.T @ rows
        without_cue = rows - self.offsets[labels.cue]
        self.centres = labels.class_means(without_cue)
        self.residuals = without_cue.sub_(self.centres[labels.target])

    @cached_property
    def basis(self) -> torch.Tensor:
        """Orthonormal rows that span the offsets."""
        return row_basis(self.offsets)

    def erasure(self, rows: torch.Tensor) -> torch.Tensor:
        """What to add to each row to erase the cue, as coordinates in ``basis``."""
        readers = self._readers
        return (self.mean - rows) @ readers.T @ torch.linalg.inv(self.basis @ readers.T)

    def decode(self, rows: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The likeliest value of the cue for rows of known class: linear discriminant analysis."""
        readers = self.offsets @ self.basis.T @ self._readers
        fit = (rows - self.centres[target]) @ readers.T - (readers * self.offsets).sum(1) / 2
        return fit.argmax(1)

    def errors(self, count: int, generator: torch.Generator) -> torch.Tensor:
        """Draws of how far ``offsets`` may be from the truth: a wild bootstrap over groups."""
        labels, rows = self.labels, len(self.residuals)
        groups, index = labels.groups
        signs = 2 * torch.randint(2, (count, groups), generator=generator) - 1
        # Residuals are smaller than the errors behind them, by the means that were fitted.
        fitted = labels.targets_present / rows
        inflation = ((1 + 1 / labels.freedom) / max(1 - fitted, 1 / rows)) ** 0.5
        weights = sent(signs, index.device).to(self.residuals)[:, None, index] * labels.contrasts.T
        return inflation * weights @ self.residuals

    @cached_property
    def _readers(self) -> torch.Tensor:
        """``basis`` times the inverse of the residuals' shrunk covariance, up to a factor.

        LEACE whitens by the covariance with the cue still in. That adds a term inside the offsets'
        span, which cancels in the projection, so only the part that needs shrinking is shrunk.
        """
        variances, axes = principal_axes(self.residuals)
        if not len(variances):
            return self.basis
        shrinkage = max(ledoit_wolf(self.residuals, variances), _LEAST_SHRINKAGE)
        floor = shrinkage * variances.sum() / self.residuals.shape[1]
        damping = 1 - floor / ((1 - shrinkage) * variances + floor)
        return self.basis - (self.basis @ axes * damping) @ axes.T


def ledoit_wolf(centred: torch.Tensor, variances: torch.Tensor) -> float:
    """The weight to give a multiple of the identity, from the covariance's eigenvalues.

    It equals scikit-learn's ``ledoit_wolf_shrinkage``, without a features-by-features matrix.
    """
    n, dim = centred.shape
    size = float(variances.square().sum())
    spread = size - float(variances.sum()) ** 2 / dim
    error = (float(centred.square().sum(1).square().mean()) - size) / n
    return 1.0 if error >= spread else error / spread


def row_basis(rows: torch.Tensor) -> torch.Tensor:
    """Orthonormal rows with the same span. The rows are in standard deviations."""
    _, values, directions = torch.linalg.svd(rows, full_matrices=False)
    return directions[values > _RANK_TOLERANCE * values.max().clamp(min=1)]
