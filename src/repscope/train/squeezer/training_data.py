"""The pairs as training sees them: whitened, on the device, and split for each member."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from repscope.core.errors import InputError, counted
from repscope.data.timeseries.pairs import Pairs
from repscope.data.timeseries.trajectories import discrete_states
from repscope.train.squeezer.coordinates import Coordinates, whiten
from repscope.train.squeezer.folds import PairFolds, assign_pair_folds

FEWEST_PAIRS = 50
MOST_COLUMNS = 256
_PAIRS_PER_DIRECTION = 5
_MOST_CHECKED = 2000


@dataclass(frozen=True)
class TrainingData:
    """What every stage of training shares.

    Attributes:
        x, x_next: Whitened, in float32, a row for each pair.
        tested: Whether a fold is kept from training and from validation alike.
    """

    coordinates: Coordinates
    folds: PairFolds
    x: Tensor
    x_next: Tensor
    tested: bool
    generator: torch.Generator

    def states(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Both sides of the (members, samples) ``rows``, as the network takes them."""
        rows = rows.to(self.x.device)
        return self.x[rows].mT, self.x_next[rows].mT

    def rows_for(self, repeats: Tensor) -> "MemberRows":
        """The rows of members that belong to these repeats of the experiment."""
        training = torch.stack([self.folds.training(r, self.tested) for r in repeats.tolist()])
        # Members of one repeat are checked on the same rows, so that their scores compare.
        checked = {r: self.folds.validation(r).nonzero()[:, 0] for r in repeats.tolist()}
        count = min(_MOST_CHECKED, *map(len, checked.values()))
        spaced = [
            checked[r][torch.arange(count) * len(checked[r]) // count] for r in repeats.tolist()
        ]
        return MemberRows(
            training.double(), torch.stack(spaced), torch.ones(len(repeats), count).double()
        )


@dataclass(frozen=True)
class MemberRows:
    """Each member's rows.

    Attributes:
        training: A weight for every pair, which is 0 for those held out.
        validation, importance: The pairs that choose when to stop, and their weights.
    """

    training: Tensor
    validation: Tensor
    importance: Tensor

    def __getitem__(self, members: Tensor) -> Self:
        return type(self)(
            self.training[members], self.validation[members], self.importance[members]
        )

    def weighted(self, weights: Tensor) -> Self:
        training = (self.training > 0) * weights
        return replace(self, training=training, importance=weights.gather(1, self.validation))

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.multinomial(self.training, count, replacement=True, generator=generator)


def prepare(pairs: Pairs, seed: int, device: torch.device, tested: bool) -> TrainingData:
    if (columns := pairs.x.shape[1]) > MOST_COLUMNS and len(pairs) >= FEWEST_PAIRS:
        raise InputError(
            f"The states have {columns:,} variables, and the most is {MOST_COLUMNS}. Keep their "
            "leading principal components."
        )
    _check_length(pairs, FEWEST_PAIRS)
    coordinates = whiten(pairs)
    _check_length(pairs, _PAIRS_PER_DIRECTION * coordinates.rank)
    rng = np.random.default_rng(seed)
    folds = assign_pair_folds(pairs.trajectory, discrete_states(pairs.x.numpy()), rng)
    used = folds.fold >= 0
    folds = replace(folds, fold=folds.fold[used], block=folds.block[used])
    x, x_next = (coordinates.transform(s[used]).float().to(device) for s in (pairs.x, pairs.x_next))
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    return TrainingData(coordinates, folds, x, x_next, tested, generator)


def _check_length(pairs: Pairs, fewest: int) -> None:
    if len(pairs) < fewest:
        raise InputError(
            f"The series is too short to hold out from: it has {counted(len(pairs), 'pair')} of "
            f"states, and needs at least {fewest:,}. Record more steps or more trajectories."
        )
