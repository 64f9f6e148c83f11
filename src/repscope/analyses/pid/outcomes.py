"""A joint distribution of two sources and a target, held as the outcomes that occur."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr

from repscope.stats.counts import indicators, joint_codes


@dataclass(frozen=True, eq=False)
class Margin:
    """The joint values of some of the variables.

    Attributes:
        codes: The value in each outcome.
        shares: Its probability, with a row for each distribution.
    """

    codes: np.ndarray
    shares: np.ndarray

    @property
    def entropy(self) -> np.ndarray:
        return entr(self.shares).sum(1)

    def lookup(self, variable: np.ndarray) -> np.ndarray:
        """For each joint value, that of a variable which is part of it."""
        found = np.empty(self.shares.shape[1], int)
        found[self.codes] = variable
        return found


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Several distributions over the same outcomes, so that resamples are worked on at once.

    Attributes:
        a, b, target: Each variable's value in each distinct outcome, as codes from 0.
        shares: Distributions by outcomes. All are positive, and each row sums to 1.
    """

    a: np.ndarray
    b: np.ndarray
    target: np.ndarray
    shares: np.ndarray

    def margin(self, *variables: np.ndarray) -> Margin:
        codes = variables[0] if len(variables) == 1 else joint_codes(*variables)
        return Margin(codes, self.shares @ indicators(codes))

    @cached_property
    def with_target(self) -> tuple[Margin, Margin]:
        return self.margin(self.a, self.target), self.margin(self.b, self.target)

    def information(self, *sources: np.ndarray) -> np.ndarray:
        """What these sources together tell about the target, in nats."""
        apart = self.margin(*sources).entropy + self.margin(self.target).entropy
        return apart - self.margin(*sources, self.target).entropy
