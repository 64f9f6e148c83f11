"""What ``pid`` returns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from repscope.core.results import Result

PARTS = ("redundancy", "unique_a", "unique_b", "synergy")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Decomposition(Result):
    """What two sources tell about a target, in bits: a row for each part, and their ``total``.

    Columns:
        bits: The information in that part.
        low, high: For a sample, its 95% interval.

    Attributes:
        redundancy: What either source tells alone.
        unique_a, unique_b: What only that source tells.
        synergy: What only both together tell.
        method: ``"broja"`` or ``"williams_beer"``.
        names: Those of the two sources and the target.
        intervals: For a sample, a 95% interval for each part and for the total.
        gap: For BROJA, the duality gap: no part is further than this from the exact optimum.
    """

    table: pd.DataFrame = field(init=False)
    redundancy: float
    unique_a: float
    unique_b: float
    synergy: float
    method: str
    names: tuple[str, ...]
    intervals: np.ndarray | None = None
    gap: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        bits = [*(getattr(self, part) for part in PARTS), self.mutual_information]
        table = pd.DataFrame({"bits": bits}, pd.Index([*PARTS, "total"], name="part"))
        if self.intervals is not None:
            table[["low", "high"]] = self.intervals
        object.__setattr__(self, "table", table.assign(note=""))

    @property
    def mutual_information(self) -> float:
        """What both sources together tell: the sum of the parts."""
        return self.redundancy + self.unique_a + self.unique_b + self.synergy
