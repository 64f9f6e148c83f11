"""An estimate of mutual information for each pair of layers."""

from dataclasses import dataclass

from repscope.analyses.information.estimating import estimate
from repscope.analyses.information.settings import EstimatorSettings
from repscope.analyses.information.variables import Points
from repscope.analyses.similarity.statistics.base import Grid, Score, Statistic
from repscope.core.errors import InputError, UndefinedError
from repscope.distributed.group import map_shared


@dataclass(frozen=True)
class InformationPair:
    value: float
    interval: tuple[float, float]
    note: str


class Estimates(Statistic):
    estimates = True

    def evaluate(self, score: Score) -> Grid:
        job = self.job
        settings = EstimatorSettings(seed=job.settings.seed)
        groups = job.codes.numpy() if job.grouped else None
        # Each layer keeps its decompositions for all the pairs that it is in.
        sides = [Points(layer, (settings.seed, i)) for i, layer in enumerate(job.layers)]

        def pair(i: int, j: int) -> InformationPair | UndefinedError:
            try:
                found = estimate(sides[i], sides[j], groups, settings)
            except InputError as reason:
                return UndefinedError(*reason.args)
            note = " ".join(["At least this much."] * found.lower_bound + list(found.notes))
            return InformationPair(found.value, (found.low, found.high), note)

        keys = job.unordered_pairs
        found = map_shared(lambda key: pair(*key), keys, "Mutual information")
        pairs = dict(zip(keys, found, strict=True))
        return {(i, j): score(pairs[min(i, j), max(i, j)]) for i, j in job.pairs}
