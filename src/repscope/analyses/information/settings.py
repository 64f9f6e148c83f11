"""The options that every estimate of mutual information shares."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from repscope.core.errors import check_choice, check_count

MethodName = Literal["auto", "ksg", "gaussian", "copula", "dv", "nwj", "infonce"]
METHODS = get_args(MethodName)
# The methods that apply the Gaussian formula, each with the frame of ``Points`` that it uses.
FORMULAS = {"gaussian": "standard", "copula": "normal"}
FEWEST_ROWS = 20
SUBSAMPLE = 20_000


@dataclass(frozen=True)
class EstimatorSettings:
    """See ``mutual_information`` for what each means."""

    method: str = "auto"
    k: int = 5
    permutations: int = 0
    subsample: int = SUBSAMPLE
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_count("k", self.k)
        check_count("permutations", self.permutations, least=0)
        check_count("subsample", self.subsample, least=FEWEST_ROWS)
        check_count("seed", self.seed, least=0)

    def generator(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that asking for a test does not move the estimate."""
        return np.random.default_rng([self.seed, *purpose.encode()])
