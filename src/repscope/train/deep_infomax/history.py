"""The loss curves of a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from repscope.core.results import Result

# The columns of the saved losses. Their order is part of the file format.
TERMS = ("global", "local", "prior", "discriminator")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LossCurves(Result):
    """A row for each epoch, with the mean of each term that has a weight.

    ``loss`` is the encoder's: γ·``prior`` − α·``global`` − β·``local``. ``discriminator`` is the
    loss of the prior's other player.

    Attributes:
        steps: The same columns, for each step.
    """

    steps: pd.DataFrame


def loss_curves(
    losses: np.ndarray, record: dict[str, Any], sources: tuple[Path, ...]
) -> LossCurves:
    design, run = record["design"], record["run"]
    weights = {"global": -design["alpha"], "local": -design["beta"], "prior": design["gamma"]}
    weights = {term: weight for term, weight in weights.items() if weight}
    index = pd.RangeIndex(1, len(losses) + 1, name="step")
    steps = pd.DataFrame(losses, index, list(TERMS), dtype=float)
    steps = steps[[*weights, "discriminator"] if "prior" in weights else [*weights]]
    steps.insert(0, "loss", sum(weight * steps[term] for term, weight in weights.items()))
    steps.insert(0, "epoch", (index - 1) // run["steps_per_epoch"] + 1)
    return LossCurves(
        table=steps.groupby("epoch").mean().assign(note=""),
        meta={**run, "steps": len(steps), **design, **record["schedule"]},
        notes=tuple(record["notes"]),
        sources=sources,
        steps=steps,
    )
