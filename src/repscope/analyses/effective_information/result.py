"""What ``rs.effective_information`` and ``rs.layer_effective_information`` return."""

from collections.abc import Mapping
from dataclasses import dataclass

from repscope.core.estimate import Estimate
from repscope.core.results import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EffectiveInformation(Estimate):
    """The effective information of one map.

    Attributes:
        value: The bracket's midpoint, or the Jacobian formula.
        low, high: By sampling, bounds on the true value, widened for Monte Carlo error at 99%. By
            the Jacobian, only the Monte Carlo error of the formula, which may be far from true.
        per_dimension: The value over the number of inputs, known as dEI.
        sampled: For the Jacobian formula, the bracket that it was checked against.
        flags: Any of ``wide``, ``constant``, ``singular``, ``disagrees`` and ``unconfirmed``.
    """

    quantity: str = "effective information"
    per_dimension: float
    sampled: "EffectiveInformation | None" = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LayerEffectiveInformation(Result):
    """A row for each layer. ``plot`` draws the ``"total"``, or the value ``"per_dimension"``.

    Attributes:
        intervene: Whose input was set at random: each ``"layer"``'s, or the ``"model"``'s.
        estimates: Each layer's estimate, where it has one.
    """

    intervene: str
    unit: str
    estimates: Mapping[str, EffectiveInformation]
