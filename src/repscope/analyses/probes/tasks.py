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
from repscope.core.types import Device
from repscope.data.loading import as_activations
from repscope.distributed.group import divide
from repscope.distributed.roll_call import shared
from repscope.engine.layer import CONSTANT, Layer, open_layers
from repscope.engine.precision import exact_products, is_narrow
from repscope.engine.source import ALL
from repscope.stats.counts import count_distinct
from repscope.stats.groups import find_groups, left_out_note
from repscope.stats.labels import MANY_CLASSES, QUANTITIES, Target, read_targets

FAMILIES: dict[str, type[Family]] = {"linear": LinearProbe, "mlp": Mlp, "attention": Attentive}

# Larger layers run one at a time: their products keep all cores busy, and memory stays flat.
_LARGEST_SIDE_BY_SIDE = 2**27


@dataclass(frozen=True, eq=False)
class ProbeTask:
    """A target with its split, and the shuffled labels of its control."""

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
        layers: str | Sequence[str] | None,
        task: str,
        folds: int | None,
        seed: int,
        device: Device,
        kind: str = "linear",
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
            independent = find_groups(acts, self.layers, groups)

        # A probe that pools answers once for each sample, so a sample's first row stands for it.
        self.items = self._first_rows(targets, parts) if self.family.pools else np.arange(len(acts))
        self.groups = independent.take(self.items)
        self.tasks: dict[str, ProbeTask] = {}
        for each in (whole.take(self.items) for whole in targets):
            rng = np.random.default_rng(seed)
            if parts is None:
                plan = cross_validation(self.groups, each, folds, rng)
            else:
                plan = given_split(parts.iloc[self.items], self.groups, each, folds, rng)
            control = replace(each, values=plan.shuffle(each.values, rng))
            self.tasks[each.name] = ProbeTask(each, plan, control)
        self._grouped = groups is not None or split is not None
        self._ranks: dict[str, int] = {}

    def run(
        self, task: ProbeTask, components: Sequence[int | None] = (None,)
    ) -> dict[str, list[Outcome]]:
        """For each layer that varies and each count: the target's outcome, then the control's."""
        variants = [Variant(t, count) for count in components for t in (task.target, task.control)]
        live = [layer for layer in self.layers if not layer.constant]
        small = all(_bytes(layer) < _LARGEST_SIDE_BY_SIDE for layer in live)
        device, numbers = self.layers[0].device, sum(layer.n * layer.dim for layer in live)

        def validate(own: Sequence[Layer]) -> list[list[Outcome]]:
            with exact_products(), workers(device, len(own) if small else 1, 2e3 * numbers) as run:
                outcomes = run(partial(self._validate, task, variants), own)
                return list(track(outcomes, f"Probing for {task.target.name}", len(own)))

        def job() -> Any:
            asked = [(v.target.values, v.target.classes, v.components) for v in variants]
            how = task.split.folds, task.split.rounds, self.family, self.hidden, self.seed
            return self.acts.checksums(), self.acts.samples, [x.name for x in live], asked, how

        # A probe reads each number hundreds of times.
        with shared("probe", job, device, 100 * numbers) as self._ranks:
            found = divide(validate, live)
        return dict(zip([layer.name for layer in live], found, strict=True))

    def row(self, task: ProbeTask, layer: str, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        """A row of the table, from the target's and the control's outcome, if the layer varies."""
        tested = task.split.tested
        target = task.target.take(tested)
        row = {"layer": layer, "target": target.name, "chance": metrics.chance(target)}
        if not outcomes:
            return row | {"note": f"undefined: the layer {CONSTANT}"}
        real, control = outcomes
        notes = [] if self.family is LinearProbe else [f"{self.family.title} probe"]
        row |= metrics.measure(real.scores[tested], target, self.groups.of_row[tested], notes)
        row["control"] = metrics.score(control.scores[tested], task.control.take(tested))
        if not all(probe.readout.converged for probe in real.probes):
            notes.append("the fit stopped before it converged, so the score may be low")
        strengths = sorted(probe.strength for probe in real.probes)
        return row | {"strength": strengths[len(strengths) // 2], "note": "; ".join(notes)}

    def fields(self, rows: list[dict[str, Any]], *keys: str) -> dict[str, Any]:
        """The fields that every ``Result`` has. ``keys`` are further columns that name a row."""
        targets = [task.target for task in self.tasks.values()]
        first = next(iter(self.tasks.values()))
        meta = {
            **self.acts.describe(),
            "layers": [layer.name for layer in self.layers],
            "probe": self.family.title,
            "hidden_units": self.hidden if self.family is Mlp else None,
            "targets": {target.name: list(target.classes) or "numbers" for target in targets},
            "split": first.split.description,
            "centring": "each training set's own means and standard deviations",
            "tuning": "least squared error, of probabilities for classes, on rows outside the test",
            "interval": f"95%, over {self.groups.noun}s",
            **self._ranks,
            "seed": self.seed,
        }
        advice = " If rows share a speaker or a source, name it with groups= (--groups)."
        notes = (
            *self.acts.notes,
            f"Probes' split: {first.split.description}.{advice * (not self._grouped)}",
            *left_out_note(first.split.folds >= 0),
            *(
                f"{target.name!r} was read as {len(target.classes):,} classes.{QUANTITIES}"
                for target in targets
                if target.may_be_quantities and len(target.classes) > MANY_CLASSES
            ),
        )
        table = metrics.table(rows, targets, keys)
        return {"table": table, "meta": meta, "notes": notes, "sources": self.acts.sources}

    def _validate(self, task: ProbeTask, variants: list[Variant], layer: Layer) -> list[Outcome]:
        family = self.family(task.target.outputs, task.target.is_numeric, self.hidden, self.seed)
        owners = self.acts.samples if family.pools else None
        # Set again here, because some of these modes belong to a thread.
        with torch.inference_mode(False), exact_products():
            in_memory = replace(layer, matrix=layer.raw(ALL))
            return Validation(in_memory, owners, task.split, family).run(variants)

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
