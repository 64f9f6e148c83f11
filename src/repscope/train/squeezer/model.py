"""``rs.NeuralInformationSqueezer``."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from repscope.core.devices import pick_device
from repscope.core.errors import InputError, check_count, listing
from repscope.core.estimate import Estimate
from repscope.core.weight_files import ModelFile
from repscope.data.timeseries.pairs import as_pairs, as_states, column_names
from repscope.engine.precision import exact_products
from repscope.train.squeezer.directions import MicroPredictions
from repscope.train.squeezer.fitted import Fitted
from repscope.train.squeezer.fitting import STEPS, SqueezerSettings, finish, fit_macro, fit_micro
from repscope.train.squeezer.task import prepare


class _File(ModelFile):
    FORMAT = "repscope-squeezer"
    VERSION = 1
    HOLDS = "a Neural Information Squeezer"


class NeuralInformationSqueezer:
    """Learns a macro state of ``macro_dim`` coordinates, and its dynamics, from pairs of states.

    An invertible network encodes a state, and all but ``macro_dim`` coordinates are dropped. A
    residual network advances the rest, and the encoder, run backwards, predicts the next state.
    Methods give tensors for tensors, and NumPy arrays for anything else.

    Args:
        plus: Go on to train as NIS+ does: with inverse dynamics, and with rare states upweighted.
        inverse_weight: The weight of the inverse dynamics' loss in NIS+.
        steps: The most Adam steps in each stage. Training ends sooner when it stops helping.
    """

    def __init__(
        self,
        macro_dim: int,
        *,
        plus: bool = False,
        inverse_weight: float = 1.0,
        steps: int = STEPS,
        seed: int = 0,
        device: str | torch.device = "auto",
    ) -> None:
        check_count("macro_dim", macro_dim)
        self.macro_dim = int(macro_dim)
        self.settings = SqueezerSettings(plus, inverse_weight, steps, seed)
        self.device = pick_device(device)
        self._fitted: Fitted | None = None
        self._columns: list[str] | None = None

    def fit(self, x: Any, x_next: Any, *, groups: Any = None) -> Self:
        """Train afresh. A fifth of the pairs is held out, to choose when to stop and to give σ.

        Args:
            x, x_next: A row for each state, and the state one step later.
            groups: Each pair's trajectory. By default, a pair continues the one that ends where
                it starts.
        """
        with exact_products():
            pairs = as_pairs(x, x_next, groups)
            task = prepare(pairs, self.settings.seed, self.device, tested=False)
            if self.macro_dim > (rank := task.coordinates.rank):
                raise InputError(
                    f"macro_dim is {self.macro_dim}, and the states vary in only {rank} "
                    f"dimensions. Choose {rank} or fewer."
                )
            trained = fit_micro(task, 1, self.settings)
            if self.macro_dim < rank:
                trained = fit_macro(
                    task, MicroPredictions(trained.nets, task), [self.macro_dim], self.settings
                )
            fitted = Fitted.standardised(finish(trained, task, self.settings).nets, task, 0)
        self._fitted, self._columns = fitted, pairs.columns
        return self

    @property
    def sigma(self) -> Any:
        """The held-out RMSE of each macro coordinate's prediction, as a NumPy array."""
        return self._trained.sigma.numpy().copy()

    def encode(self, x: Any) -> Any:
        """Macro states, with zero mean and unit covariance over the training rows."""
        with exact_products():
            states = self._states(x)
            return _like(x, states, self._trained.encode(states))

    def step(self, z: Any) -> Any:
        """The macro states one step later."""
        with exact_products():
            states = self._macro_states(z)
            return _like(z, states, self._trained.step(states))

    def decode(self, z: Any, *, noise: bool = True, seed: int = 0) -> Any:
        """Micro states that encode to ``z``.

        What the encoder dropped is drawn from a Gaussian. Without ``noise`` it is set to its
        centre, which gives the denoised state.
        """
        with exact_products():
            states = self._macro_states(z)
            return _like(z, states, self._decoded(states, noise, seed))

    def predict(self, x: Any, *, steps: int = 1, noise: bool = False, seed: int = 0) -> Any:
        """The micro states ``steps`` steps later: encode once, advance, and decode."""
        check_count("steps", steps, least=0)
        with exact_products():
            states = self._states(x)
            z = self._trained.encode(states)
            for _ in range(steps):
                z = self._trained.step(z)
            return _like(x, states, self._decoded(z, noise, seed))

    def effective_information(self, **options: Any) -> Estimate:
        """EI of the macro dynamics. It takes the other options of ``rs.effective_information``."""
        return self._trained.effective_information(**options)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write one safetensors file. One that exists is replaced only with ``overwrite=True``."""
        layout, parts = self._trained.contents()
        record = {"settings": asdict(self.settings), "layout": layout, "columns": self._columns}
        return _File(record, parts).save(path, overwrite)

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: str | torch.device = "auto") -> Self:
        with exact_products():
            saved = _File.read(Path(path).expanduser())
            fitted = Fitted.restore(saved.record["layout"], saved.parts, pick_device(device))
        return cls.holding(
            fitted, SqueezerSettings(**saved.record["settings"]), saved.record["columns"]
        )

    @classmethod
    def holding(cls, fitted: Fitted, settings: SqueezerSettings, columns: list[str] | None) -> Self:
        """A squeezer around a network that was trained elsewhere, as a sweep's are."""
        model = cls(fitted.dim, **asdict(settings), device=fitted.padding.device)
        model._fitted, model._columns = fitted, columns
        return model

    def __repr__(self) -> str:
        state = (
            f"fitted to {len(self._fitted.micro.mean)} variables" if self._fitted else "not fitted"
        )
        return f"NeuralInformationSqueezer({self.macro_dim}, plus={self.settings.plus}; {state})"

    @property
    def _trained(self) -> Fitted:
        if self._fitted is None:
            raise InputError(
                "This squeezer is not trained. Call fit, or use NeuralInformationSqueezer.load."
            )
        return self._fitted

    def _states(self, x: Any) -> Tensor:
        names = column_names(x)
        if self._columns and names and sorted(names) != sorted(self._columns):
            raise InputError(
                f"x has the columns {listing(names)}, and the squeezer was fitted to "
                f"{listing(self._columns)}. Give it those."
            )
        return _of_width(as_states(x, "x", self._columns), len(self._trained.micro.mean), "x")

    def _macro_states(self, z: Any) -> Tensor:
        return _of_width(as_states(z, "z"), self._trained.dim, "z")

    def _decoded(self, z: Tensor, noise: bool, seed: int) -> Tensor:
        check_count("seed", seed, least=0)
        padding = torch.zeros(len(z), self._trained.micro.rank, dtype=torch.float32)
        if noise:
            padding.normal_(generator=torch.Generator().manual_seed(int(seed)))
        return self._trained.decode(z, padding)


def _of_width(states: Tensor, width: int, what: str) -> Tensor:
    if states.shape[1] != width:
        raise InputError(
            f"{what} has shape {tuple(states.shape)}, and this squeezer needs (rows, {width}). "
            "One state is one row."
        )
    return states


def _like(given: Any, states: Tensor, result: Tensor) -> Any:
    result = result.to(states.device, torch.promote_types(states.dtype, torch.float32))
    return result if isinstance(given, Tensor) else result.numpy()
