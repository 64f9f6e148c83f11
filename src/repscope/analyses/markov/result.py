"""What ``markov_ei`` returns."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from repscope.analyses.markov.scales import Scale
from repscope.core.errors import UndefinedError
from repscope.core.results import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MarkovEI(Result):
    """A chain's effective information, in bits. The table has a row for each scale.

    ``ei``, ``determinism``, ``degeneracy``, the coefficients, ``states`` and ``tpm`` describe the
    grouped chain where there is a grouping, and otherwise the chain as it was given.

    Attributes:
        table: Indexed by ``micro`` and ``macro``, with the columns ``states``, ``ei``,
            ``determinism``, ``degeneracy``, ``effectiveness``, ``determinism_coefficient``,
            ``degeneracy_coefficient`` and ``note``. A sample adds ``low``, ``high`` and
            ``lower_bound``, and a grouping adds ``causal_emergence``.
        micro: The chain as it was given.
        macro: The grouped chain, if a grouping was given or sought.
        grouping: The macro state of each of ``micro.states``.
        sampled: Whether the chain was counted from observed steps.
        emergence_interval: For a sample, a 95% interval for ``causal_emergence``.
        search: ``"exact"`` if no grouping does better, ``"heuristic"`` if one may, or None.
        ceiling: After a search of a known matrix, the EI that no grouping can exceed.
    """

    table: pd.DataFrame = field(init=False)
    micro: Scale
    macro: Scale | None = None
    grouping: list[Hashable] | None = None
    sampled: bool = False
    emergence_interval: tuple[float, float] | None = None
    search: str | None = None
    ceiling: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        scales = {"micro": self.micro} | ({"macro": self.macro} if self.macro else {})
        table = pd.DataFrame(map(self._row, scales.values()), pd.Index(scales, name="scale"))
        object.__setattr__(self, "table", table)

    def __float__(self) -> float:
        return self.ei

    @property
    def _scale(self) -> Scale:
        return self.macro or self.micro

    @property
    def ei(self) -> float:
        """What the next state tells about a state that was set uniformly at random."""
        return self._scale.ei

    @property
    def determinism(self) -> float:
        """log₂ of the number of states, less the rows' mean entropy."""
        return self._scale.determinism

    @property
    def degeneracy(self) -> float:
        """log₂ of the number of states, less the entropy of the mean row."""
        return self._scale.degeneracy

    @property
    def effectiveness(self) -> float:
        """``ei`` over log₂ of the number of states. Undefined for one state."""
        return self.ei / self._scale.size

    @property
    def determinism_coefficient(self) -> float:
        """``determinism`` over log₂ of the number of states. Undefined for one state."""
        return self.determinism / self._scale.size

    @property
    def degeneracy_coefficient(self) -> float:
        """``degeneracy`` over log₂ of the number of states. Undefined for one state."""
        return self.degeneracy / self._scale.size

    @property
    def low(self) -> float:
        """The lower end of a 95% interval for ``ei``. For a known matrix it equals ``ei``."""
        return self._scale.low

    @property
    def high(self) -> float:
        """The upper end of that interval."""
        return self._scale.high

    @property
    def lower_bound(self) -> bool:
        """Whether the steps were so few that ``ei`` and its parts mean only "at least"."""
        return self._scale.lower_bound

    @property
    def states(self) -> tuple[Hashable, ...]:
        """The states, in the order of ``tpm``."""
        return self._scale.states

    @property
    def tpm(self) -> pd.DataFrame:
        """The transition matrix, with a row for the state now and a column for the next."""
        return self._scale.tpm

    @property
    def groups(self) -> dict[Hashable, list[Hashable]]:
        """The micro states in each of ``states``."""
        groups: dict[Hashable, list[Hashable]] = {name: [] for name in self.states}
        for state, name in zip(self.micro.states, self.grouping or self.states, strict=True):
            groups[name].append(state)
        return groups

    @property
    def causal_emergence(self) -> float:
        """Macro less micro EI. It is negative where the grouping loses information."""
        if self.macro is None:
            raise UndefinedError(
                "Causal emergence compares two scales. Give a grouping, or grouping='search'."
            )
        if self.macro is self.micro:
            return 0.0
        if self.micro.lower_bound or self.macro.lower_bound:
            raise UndefinedError(
                "There are too few steps to know EI at both scales, so only emergence_interval is "
                "known. Observe more."
            )
        return self.macro.ei - self.micro.ei

    def _row(self, scale: Scale) -> dict[str, Any]:
        size, notes = math.nan, []
        try:
            size = scale.size
        except UndefinedError as error:
            notes.append(str(error))
        row: dict[str, Any] = {"states": len(scale.states), "ei": scale.ei}
        if self.sampled:
            row |= {"low": scale.low, "high": scale.high, "lower_bound": scale.lower_bound}
        row |= {
            "determinism": scale.determinism,
            "degeneracy": scale.degeneracy,
            "effectiveness": scale.ei / size,
            "determinism_coefficient": scale.determinism / size,
            "degeneracy_coefficient": scale.degeneracy / size,
        }
        if self.macro:
            try:
                row["causal_emergence"] = self.causal_emergence if scale is self.macro else 0.0
            except UndefinedError as error:
                row["causal_emergence"] = math.nan
                notes.append(str(error))
        return row | {"note": " ".join(notes)}
