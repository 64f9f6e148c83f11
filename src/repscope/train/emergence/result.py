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
        table: Indexed by ``dim``, with means over the repeats. ``ei`` is the effective information
            of the learnt dynamics, ``dei`` that over the dimension, between ``dei_low`` and
            ``dei_high``, and ``gain`` its lead over the micro scale's. ``prediction_error`` and
            ``sigma`` are the held-out RMSE of the next micro and macro state. ``kept`` is the
            share that it explains of what the best model does. ``admitted`` says whether it is
            shown to lose no prediction, and ``note`` why not.
        best_dim: The macro dimension that emerges, or None if none does.
        micro_dim: The number of dimensions in which the states vary.
        runs: A row for each ``dim`` and ``repeat``, with ``dei``, ``ei``, ``ei_low``, ``ei_high``,
            ``sigma`` and ``prediction_error``.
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
