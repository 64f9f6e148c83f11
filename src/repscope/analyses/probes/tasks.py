"""What ``probe`` and ``probe_components`` share: checked input, splits, and the run over layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from repscope.analyses.probes import metrics
from repscope.analyses.probes.family import Family
from repscope.analyses.probes.linear import LinearProbe
from repscope.analyses.probes.networks import HIDDEN, Attentive, Mlp
from repscope.analyses.probes.splits import Split, cross_validation, given_split
from repscope.analyses.probes.validation import Outcome, Validation, Variant
from repscope.core.devices import require, workers
from repscope.core.errors import InputError, check_choice, check_count
from repscope.core.progress import track
from repscope.data.loading import as_activations
from repscope.distributed.group import (
    divide,
)
from repscope.distributed.roll_call import shared
from repscope.engine.layer import CONSTANT, Layer, open_layers
from repscope.engine.precision import exact_products, is_narrow
from repscope.engine.source import ALL
from repscope.stats.groups import count_distinct, find_groups, left_out_note
from repscope.stats.labels import MANY_CLASSES, QUANTITIES, Target, read_targets

FAMILIES: dict[str, type[Family]] = {"linear": LinearProbe, "mlp": Mlp, "attention": Attentive}

# Larger layers run one at a time: their products keep all cores busy, and memory stays flat.
_LARGEST_SIDE_BY_SIDE = 2**27


@dataclass(frozen=True, eq=False)
class ProbeTask:
    """A target with its split and its shuffled twin."""

    target: Target
    split: Split
    control: Target


class ProbeJob:
    """The arguments are those of ``rs.probe``."""

    def __init__(
        self,
        acts: Any,
        target: Any,
        groups: Any,
        split: Any,
        *,
        kind: str,
        layers: str | Sequence[str] | None,
        task: str,
        folds: int | None,
        seed: int,
        device: str | torch.device,
        hidden: int = HIDDEN,
    ) -> None:
        check_choice("kind of probe", kind, FAMILIES)
        if folds is not None:
            check_count("folds", folds, least=3)
        check_count("seed", seed, least=0)
        check_count("hidden", hidden)
        if hidden != HIDDEN and FAMILIES[kind] is not Mlp:
            raise InputError("hidden is the width of the MLP probe. Pass kind='mlp' with it.")
        self.acts = acts = as_activations(acts)
        self.family, self.hidden, self.seed = FAMILIES[kind], int(hidden), int(seed)
        targets = read_targets(acts, target, task)
        parts = None if split is None else acts.column(split, "split")
        with exact_products():
            self.layers = open_layers(acts, device, names=layers)
            for layer in self.layers:
                way_out = "Use fewer rows, or pool the layer to fewer features."
                require(layer.device, _bytes(layer), f"Probing layer {layer.name!r}", way_out)
            units = find_groups(acts, self.layers, groups)

        # A probe that pools answers once for each sample, so a sample's first row stands for it.
        self.items = self._first_rows(targets, parts) if self.family.pools else np.arange(len(acts))
        self.units = units.take(self.items)
        self.probe_tasks = []
        for each in (whole.take(self.items) for whole in targets):
            rng = np.random.default_rng(seed)
            if parts is None:
                plan = cross_validation(self.units, each, folds, rng)
            else:
                plan = given_split(parts.iloc[self.items], self.units, each, folds, rng)
            control = replace(each, values=plan.shuffle(each.values, rng))
            self.probe_tasks.append(ProbeTask(each, plan, control))
        self._grouped = groups is not None or split is not None
        self._ranks: dict[str, int] = {}

    def run(self, probe_task: ProbeTask, variants: Sequence[Variant]) -> dict[str, list[Outcome]]:
        """The outcomes for each layer that is not constant."""
        live = [layer for layer in self.layers if not layer.constant]
        small = all(_bytes(layer) < _LARGEST_SIDE_BY_SIDE for layer in live)
        device, numbers = self.layers[0].device, sum(layer.n * layer.dim for layer in live)

        def validate(own: Sequence[Layer]) -> list[list[Outcome]]:
            with exact_products(), workers(device, len(own) if small else 1, 2e3 * numbers) as run:
                outcomes = run(partial(self._validate, probe_task, variants), own)
                return list(track(outcomes, f"Probing for {probe_task.target.name}", len(own)))

        def job() -> Any:
            asked = [(v.target.values, v.target.classes, v.components) for v in variants]
            how = (
                probe_task.split.folds,
                probe_task.split.rounds,
                self.family,
                self.hidden,
                self.seed,
            )
            return self.acts.checksums(), self.acts.samples, [x.name for x in live], asked, how

        # A probe reads each number hundreds of times.
        with shared("probe", job, device, 100 * numbers) as self._ranks:
            found = divide(validate, live)
        return dict(zip([layer.name for layer in live], found, strict=True))

    def row(self, probe_task: ProbeTask, outcome: Outcome | None) -> dict[str, Any]:
        """A row of the table, but for its control. No outcome stands for a constant layer."""
        tested = probe_task.split.tested
        target = probe_task.target.take(tested)
        row: dict[str, Any] = {"chance": metrics.chance(target)}
        if outcome is None:
            return row | {"note": f"undefined: the layer {CONSTANT}"}
        notes = [] if self.family is LinearProbe else [f"{self.family.title} probe"]
        row |= metrics.measure(outcome.scores[tested], target, self.units.of_row[tested], notes)
        if not all(probe.readout.converged for probe in outcome.probes):
            notes.append("the fit stopped before it converged, so the score may be low")
        strengths = sorted(probe.strength for probe in outcome.probes)
        return row | {"strength": strengths[len(strengths) // 2], "note": "; ".join(notes)}

    def record(self) -> dict[str, Any]:
        """The fields that every ``Result`` has, but for its table."""
        first = self.probe_tasks[0]
        meta = {
            **self.acts.describe(),
            "layers": [layer.name for layer in self.layers],
            "probe": self.family.title,
            "hidden_units": self.hidden if self.family is Mlp else None,
            "targets": {
                q.target.name: list(q.target.classes) or "numbers" for q in self.probe_tasks
            },
            "split": first.split.description,
            "centring": "each training set's own means and standard deviations",
            "tuning": "least squared error, of probabilities for classes, on rows outside the test",
            "interval": f"95%, over {self.units.noun}s",
            **self._ranks,
            "seed": self.seed,
        }
        advice = " If rows share a speaker or a source, name it with groups= (--groups)."
        notes = (
            *self.acts.notes,
            f"Probes' split: {first.split.description}.{advice * (not self._grouped)}",
            *left_out_note(first.split.folds >= 0),
            *(
                f"{q.target.name!r} was read as {len(q.target.classes):,} classes.{QUANTITIES}"
                for q in self.probe_tasks
                if q.target.may_be_quantities and len(q.target.classes) > MANY_CLASSES
            ),
        )
        return {"meta": meta, "notes": notes, "sources": self.acts.sources}

    def _validate(
        self, probe_task: ProbeTask, variants: Sequence[Variant], layer: Layer
    ) -> list[Outcome]:
        target = probe_task.target
        family = self.family(target.outputs, target.is_numeric, self.hidden, self.seed)
        owners = self.acts.samples if family.pools else None
        # Set again here, because some of these modes belong to a thread.
        with torch.inference_mode(False), exact_products():
            in_memory = replace(layer, matrix=layer.raw(ALL))
            return Validation(in_memory, owners, probe_task.split, family).run(variants)

    def _first_rows(self, targets: list[Target], parts: Any) -> np.ndarray:
        samples = self.acts.samples
        if samples is None:
            raise InputError(
                "kind='attention' pools the rows of each sample, and here each has one row. "
                "Capture with pool='none', or use kind='mlp'."
            )
        columns = {target.name: target.values for target in targets}
        for name, values in (columns if parts is None else columns | {"split": parts}).items():
            if count_distinct(np.asarray(values), samples).max() > 1:
                raise InputError(
                    f"{name!r} changes within a sample, and kind='attention' gives one answer "
                    "for each sample. Give all of a sample's rows one value, or use kind='mlp'."
                )
        return np.unique(samples, return_index=True)[1]


def _bytes(layer: Layer) -> int:
    """The layer, its scaled copy, and an eigendecomposition with its workspace."""
    size = 4 if is_narrow(layer.dtype) else 8
    return size * (3 * layer.n * layer.dim + 4 * min(layer.n, layer.dim) ** 2)
