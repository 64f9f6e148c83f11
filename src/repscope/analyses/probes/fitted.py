"""A fitted probe, as users hold it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from repscope.analyses.probes.family import Inputs, Readout
from repscope.analyses.probes.linear import Affine
from repscope.core.errors import InputError, UndefinedError
from repscope.data.activations import Activations
from repscope.engine.layer import open_layers
from repscope.engine.precision import exact_products
from repscope.stats.labels import Target
from repscope.stats.scaling import Scaler


@dataclass(frozen=True, eq=False, repr=False)
class FittedProbe:
    """One fold's probe. It takes a layer's rows as they are, and scales them itself.

    Attributes:
        strength: The penalty that tuning chose.
        offset, spread: What turns a standardised prediction into the target's own units.
    """

    target: Target
    scaler: Scaler
    readout: Readout
    strength: float
    pools: bool
    offset: float = 0.0
    spread: float = 1.0

    @property
    def classes(self) -> tuple[Any, ...]:
        return self.target.classes

    @property
    def weight(self) -> np.ndarray:
        """Outputs by features, such that the scores are ``rows @ weight.T + bias``."""
        return (self._affine.weight * self.scaler.gain * self.spread).cpu().numpy()

    @property
    def bias(self) -> np.ndarray:
        at_mean = self._affine.bias.double().cpu().numpy() * self.spread + self.offset
        return at_mean - self.weight @ self.scaler.mean.cpu().numpy()

    def scores(self, rows: Any, ids: Any = None) -> np.ndarray:
        """Rows by outputs: a logit for each class, the second class's log-odds, or the number.

        An attentive probe needs each row's sample in ``ids``, and gives a row for each sample.
        """
        acts = Activations({"rows": rows}, ids=ids)
        (layer,) = open_layers(acts, self.scaler.mean.device)
        if layer.dim != len(self.scaler.mean):
            raise InputError(
                f"The probe was fitted on {len(self.scaler.mean)} features, and these rows have "
                f"{layer.dim}. Pass rows of the same layer, as rows by features."
            )
        if self.pools and ids is None:
            raise InputError("An attentive probe pools each sample's rows. Name them with ids=.")
        with exact_products():
            inputs = Inputs(self.scaler.read(layer))
            if self.pools:
                owners, samples = pd.factorize(pd.Series(acts.ids))
                inputs = Inputs(
                    inputs.rows, torch.tensor(owners, device=layer.device), len(samples)
                )
            return self.read(inputs).cpu().numpy()

    def predict(self, rows: Any, ids: Any = None) -> np.ndarray:
        """The class or number for each row."""
        return self.target.spell(self.target.decide(self.scores(rows, ids)))

    def read(self, inputs: Inputs) -> torch.Tensor:
        """``scores``, for rows that are scaled already."""
        return self.readout(inputs).double() * self.spread + self.offset

    def __repr__(self) -> str:
        return f"FittedProbe({self.target.name!r}, strength={self.strength:g})"

    @property
    def _affine(self) -> Affine:
        if not isinstance(self.readout, Affine):
            raise UndefinedError("A non-linear probe has no single weight and bias. Use scores().")
        return self.readout
