"""One model on one data set: from its untouched run to a row for each layer."""

from dataclasses import replace
from typing import Any

import numpy as np

from repscope.analyses.reliance import interventions
from repscope.analyses.reliance.classifier import Baseline, Classifier
from repscope.analyses.reliance.decisions import Decider
from repscope.analyses.reliance.design import ExperimentDesign
from repscope.analyses.reliance.effects import Effects
from repscope.analyses.reliance.interventions import ERASE, NOISE, RANDOM_ERASE, RANDOM_SWAP, SWAP
from repscope.analyses.reliance.verdict import (
    INCONCLUSIVE,
    NOT_ERASED,
    Evidence,
    judge,
    judge_unreadable,
    rows_advice,
)
from repscope.core import devices
from repscope.engine.layer import CONSTANT, Layer
from repscope.engine.precision import exact_products
from repscope.engine.source import ALL
from repscope.stats.intervals import share_interval

Row = dict[str, Any]


class Experiment:
    """The baseline and the design hold the same samples."""

    def __init__(
        self,
        classifier: Classifier,
        baseline: Baseline,
        design: ExperimentDesign,
        decider: Decider,
        seed: int,
    ) -> None:
        self._classifier, self._baseline, self._design = classifier, baseline, design
        self._decider, self._seed = decider, seed
        self._effects = Effects(design, decider, decider.logits(baseline.outputs), seed)

    def row(self, name: str) -> Row:
        """The table's columns. A layer that was changed also has how its positions were divided."""
        design, effects = self._design, self._effects
        row: Row = {"chance": design.chance(), **effects.baseline(), "verdict": INCONCLUSIVE}
        views = self._baseline.views[name]
        if obstacle := self._obstacle(name, list(views.values())):
            return row | {"note": obstacle}
        with exact_products():
            regions = interventions.choose_regions(views, design)
            layer = views[regions]
            way_out = "Use fewer rows, or a narrower layer."
            for device in {devices.CPU, layer.device}:
                devices.require(
                    device, 64 * layer.n * layer.dim, f"Intervening at {name!r}", way_out
                )
            plan = interventions.plan(layer, design, self._seed)
        row["regions"] = regions.name
        weights = design.cell_weights()
        row["decodable"] = float(np.average(plan.read_before, weights=weights))
        row["decodable_after"] = float(np.average(plan.read_after, weights=weights))

        outputs = self._classifier.intervene(name, regions, plan.shifts, self._baseline.samples)
        if not all(np.isfinite(values).all() for values in outputs.values()):
            return row | {"note": "the model gives NaN or infinity once this layer is changed"}
        logits = {kind: self._decider.logits(values) for kind, values in outputs.items()}
        row |= self._measure(logits)
        if share_interval(plan.read_before, design.groups, weights)[0] > row["chance"]:
            verdict, reason = judge(self._evidence(row, logits))
        else:
            verdict, reason = judge_unreadable(self._is_output(layer), effects.association)
        if reason == NOT_ERASED:
            reason += f"; {rows_advice(layer.n, layer.dim)}"
        uncontrolled = "no random control: the layer has no directions to spare"
        notes = [reason, "" if RANDOM_SWAP in logits else uncontrolled]
        return row | {"verdict": verdict, "note": "; ".join(filter(None, notes))}

    def _obstacle(self, name: str, views: list[Layer]) -> str | None:
        if all(layer.constant for layer in views):
            return f"the layer {CONSTANT}"
        if not self._classifier.can_change(name):
            return "this hidden state is a copy that the model does not read; name a module instead"
        if not np.ptp(self._effects.untouched, axis=0).any():
            return "the model gives the same output for every sample"
        return self._design.confounding()

    def _measure(self, logits: dict[str, np.ndarray]) -> Row:
        effects = self._effects
        row = effects.measure(logits[ERASE])
        row |= {f"swap_{name}": value for name, value in effects.measure(logits[SWAP]).items()}
        row["shift"] = effects.shift(logits[SWAP])
        row["shift_noise"] = effects.noise_bound(logits[NOISE])
        if RANDOM_SWAP in logits:
            row["flipped_random"] = float(effects.flips(logits[RANDOM_ERASE]).mean())
            row["swap_flipped_random"] = float(effects.flips(logits[RANDOM_SWAP]).mean())
            row["shift_random"] = effects.shift(logits[RANDOM_SWAP])
        return row

    def _evidence(self, row: Row, logits: dict[str, np.ndarray]) -> Evidence:
        return Evidence(
            lead=row["decodable"] - row["chance"],
            lead_after=row["decodable_after"] - row["chance"],
            swap=self._effects.beyond(logits[SWAP], logits.get(RANDOM_SWAP, logits[NOISE])),
            random=row.get("shift_random", 0.0),
            noise=row["shift_noise"],
            association=self._effects.association,
        )

    def _is_output(self, layer: Layer) -> bool:
        """Whether the layer is the outputs, or the logits that a last softmax turns into them."""
        outputs = self._baseline.outputs
        if layer.dim != outputs.shape[1]:
            return False
        values = layer.raw(ALL).cpu().double().numpy()
        decided = replace(self._decider, probabilities=False).logits(values)
        return np.allclose(values, outputs) or not self._effects.flips(decided).any()
