"""What ``rs.causal_emergence`` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from repscope.core.results import Result
from repscope.train.squeezer.model import NeuralInformationSqueezer


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Emergence(Result):
    """A row for each dimension, the micro scale's among them. Information is in nats.

    Attributes:
        best_dim: The macro dimension that emerges, or None if none does.
        micro_dim: The number of dimensions in which the states vary.
        runs: A row for each dimension and repeat.
        models: For each dimension, the squeezer of the repeat with the middle dEI.
    """

    best_dim: int | None
    micro_dim: int
    runs: pd.DataFrame
    models: Mapping[int, NeuralInformationSqueezer]

    @property
    def emergent(self) -> bool:
        """Whether a smaller state loses no prediction and has more EI for each dimension."""
        return self.best_dim is not None
