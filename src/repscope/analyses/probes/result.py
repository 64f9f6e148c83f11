"""The results of ``rs.probe`` and ``rs.probe_components``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from repscope.analyses.detection.eer import Det, det
from repscope.analyses.probes.fitted import FittedProbe
from repscope.analyses.probes.validation import Outcome, ProbeTask
from repscope.core.errors import InputError, UndefinedError, check_choice, listing
from repscope.core.results import Result
from repscope.engine.layer import CONSTANT


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Probes(Result):
    """What ``rs.probe`` found: a row for each layer, or for each layer and ``target``.

    ``plot`` draws ``"curves"``, or ``"det"`` (``layer=``, ``target=``) for two classes.

    Columns:
        accuracy, r2: Over all tested rows, for classes or for numbers.
        low, high: Its 95% interval, with each independent group as one observation.
        chance: What the best constant answer scores.
        control: What the same probe scores on shuffled labels.
        balanced_accuracy, auc: For classes: the mean recall, and the area under the ROC curve.
        eer: For two classes, the equal error rate.
        strength: The L2 penalty that tuning chose, as the median over folds.
        note: Why a cell is NaN, and whether the probe is non-linear.

    Attributes:
        ids: The id of each row, or of each sample for an attentive probe.
        probe_tasks, outcomes: The splits and the fits. Read them through the methods.
    """

    ids: Sequence[Any]
    probe_tasks: Mapping[str, ProbeTask]
    outcomes: Mapping[str, Mapping[str, Outcome]]

    def folds(self, target: str | None = None) -> np.ndarray:
        """How the rows were split.

        Args:
            target: The target's name. It is needed only when there are several.

        Returns:
            Each row's fold, or −1 if it was left out. With ``split=``, the test rows are fold 0.

        Raises:
            InputError: If the target is unknown, or one of several is not named.
        """
        return self.probe_task(target).split.folds.copy()

    def probes(self, layer: str, target: str | None = None) -> list[FittedProbe]:
        """The probes that were fitted on a layer.

        Args:
            layer: The layer's name.
            target: The target's name. It is needed only when there are several.

        Returns:
            One for each tested fold. Number ``i`` has not seen fold ``i``.

        Raises:
            InputError: If the layer or target is unknown, or one of several targets is not named.
            UndefinedError: If the layer is constant.
        """
        return list(self._outcome(layer, target).probes)

    def scores(self, layer: str, target: str | None = None) -> pd.DataFrame:
        """Each tested row's prediction, from the probe that did not see it.

        Args:
            layer: The layer's name.
            target: The target's name. It is needed only when there are several.

        Returns:
            A table indexed by ``row``, with ``id``, ``fold``, ``label``, ``predicted`` and scores.
            Two classes have one ``score``, the log-odds of the second in sorted order. More have
            a logit each, as ``score_<class>``. For numbers, ``score`` is the prediction.

        Raises:
            InputError: If the layer or target is unknown, or one of several targets is not named.
            UndefinedError: If the layer is constant.
        """
        probe_task, scores = self.probe_task(target), self._outcome(layer, target).scores
        rows, labels = probe_task.split.tested, probe_task.target
        names = [f"score_{name}" for name in labels.classes] if labels.outputs > 1 else ["score"]
        columns = {
            "id": [self.ids[row] for row in rows],
            "fold": probe_task.split.folds[rows],
            "label": labels.spell(labels.values[rows]),
            "predicted": labels.spell(labels.decide(scores[rows])),
        }
        index = pd.Index(rows, name="row")
        return pd.DataFrame(columns, index).join(pd.DataFrame(scores[rows], index, names))

    def det(self, layer: str, target: str | None = None) -> Det:
        """The errors of the held-out scores at each threshold, the second class being positive.

        Args:
            layer: The layer's name.
            target: The target's name. It is needed only when there are several.

        Returns:
            The curve, as ``rs.det`` gives it.

        Raises:
            InputError: If the layer or target is unknown, or one of several targets is not named.
            UndefinedError: If the layer is constant, or the tested rows are not of two classes.
        """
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
    """What ``rs.probe_components`` found: a row for each layer (and target) and count.

    ``components`` is the number of principal components kept, and the other columns are those of
    ``Probes``. ``plot`` draws the score against that number.
    """
