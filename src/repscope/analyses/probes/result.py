"""The results of ``rs.probe`` and ``rs.probe_components``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from repscope.analyses.detection.eer import Det, det
from repscope.analyses.probes.fitted import FittedProbe
from repscope.analyses.probes.tasks import ProbeTask
from repscope.analyses.probes.validation import Outcome
from repscope.core.errors import InputError, UndefinedError, check_choice, listing
from repscope.core.results import Result
from repscope.engine.layer import CONSTANT


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Probes(Result):
    """A row for each layer; with several targets, for each layer and ``target``.

    ``plot`` draws ``"curves"``, or ``"det"`` (``layer=``, ``target=``) for two classes. Each
    method needs ``target`` only when there are several.
    """

    ids: Sequence[Any]
    probe_tasks: Mapping[str, ProbeTask]
    outcomes: Mapping[str, Mapping[str, Outcome]]

    def folds(self, target: str | None = None) -> np.ndarray:
        """Each row's fold, or −1 if it was left out. With ``split=``, the test rows are fold 0."""
        return self.probe_task(target).split.folds.copy()

    def probes(self, layer: str, target: str | None = None) -> list[FittedProbe]:
        """The fitted probes. Number ``i`` has not seen fold ``i``."""
        return list(self._outcome(layer, target).probes)

    def scores(self, layer: str, target: str | None = None) -> pd.DataFrame:
        """Each tested row's id, fold, label, prediction and scores, from a probe blind to it.

        Two classes have one ``score``, the log-odds of the second in sorted order. More have a
        logit each, as ``score_<class>``.
        """
        probe_task, scores = self.probe_task(target), self._outcome(layer, target).scores
        rows, labels = probe_task.split.tested, probe_task.target
        names = [f"score_{name}" for name in labels.classes] if labels.outputs > 1 else ["score"]
        table = pd.DataFrame(
            {
                "id": [self.ids[row] for row in rows],
                "fold": probe_task.split.folds[rows],
                "label": labels.spell(labels.values[rows]),
                "predicted": labels.spell(labels.decide(scores[rows])),
            }
        )
        table = pd.concat([table, pd.DataFrame(scores[rows], columns=names)], axis=1)
        return table.set_axis(pd.Index(rows, name="row"))

    def det(self, layer: str, target: str | None = None) -> Det:
        """The errors of the held-out scores at each threshold, the second class being positive."""
        probe_task = self.probe_task(target)
        rows = probe_task.split.tested
        truth = probe_task.target.values[rows]
        if len(probe_task.target.classes) != 2 or not np.ptp(truth):
            raise UndefinedError("A DET curve needs a target of two classes, with both tested.")
        scores = self._outcome(layer, target).scores[rows, 0]
        return det(scores[truth == 1], scores[truth == 0])

    def probe_task(self, target: str | None = None) -> ProbeTask:
        if target is None and len(self.probe_tasks) > 1:
            raise InputError(f"There are several targets. Name one of {listing(self.probe_tasks)}.")
        target = next(iter(self.probe_tasks)) if target is None else target
        check_choice("target", target, self.probe_tasks)
        return self.probe_tasks[target]

    def _outcome(self, layer: str, target: str | None) -> Outcome:
        check_choice("layer", layer, self.meta["layers"])
        outcomes = self.outcomes[self.probe_task(target).target.name]
        if layer not in outcomes:
            raise UndefinedError(f"Layer {layer!r} {CONSTANT}. No probe was fitted on it.")
        return outcomes[layer]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ComponentProbes(Result):
    """A row for each layer and number of principal ``components`` kept."""
