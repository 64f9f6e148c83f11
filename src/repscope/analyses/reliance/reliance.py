"""``rs.reliance``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from repscope.analyses.reliance.classifier import Classifier
from repscope.analyses.reliance.decisions import Decider, check_classes
from repscope.analyses.reliance.design import ExperimentDesign, read_classes, read_cue
from repscope.analyses.reliance.effects import FALSE_ALARMS
from repscope.analyses.reliance.experiment import Experiment, Row
from repscope.analyses.reliance.result import COLUMNS, Reliance
from repscope.analyses.reliance.setups import Setup, arrange
from repscope.analyses.reliance.verdict import INCONCLUSIVE
from repscope.core.errors import check_count, counted
from repscope.core.globs import layer_patterns
from repscope.data.activations import Activations
from repscope.data.readers.samples import Rejects
from repscope.distributed.group import map_shared
from repscope.distributed.roll_call import shared
from repscope.engine.precision import exact_products
from repscope.models.capture.fingerprint import Fingerprint
from repscope.models.capture.job import Options
from repscope.models.loading import Model, is_spread, load_model
from repscope.models.runner import ModelError
from repscope.models.session import borrowed
from repscope.stats.groups import find_groups, left_out_note
from repscope.stats.labels import Target


def reliance(
    model: Any,
    data: Any,
    cue: Any,
    target: Any,
    layers: str | Sequence[str | int] | None = None,
    *,
    groups: Any = None,
    classes: Sequence[Any] | None = None,
    output: str | int | None = None,
    batch_size: int = 32,
    device: str | torch.device = "auto",
    processor: Any = None,
    column: str | None = None,
    root: str | PathLike[str] | None = None,
    labels: Any = None,
    window: bool | float = False,
    sample_rate: int | None = None,
    feature_axis: int | Mapping[str, int] | None = None,
    skip_bad: bool = False,
    trust_remote_code: bool = False,
    seed: int = 0,
) -> Reliance:
    """Change a cue inside a running classifier, layer by layer, and watch its own outputs.

    The cue is erased, and swapped for another of its values. Both are fitted on one half of the
    rows and judged on the other, beside random interventions of the same rank and size. The model
    runs once, and five more times for each layer, and is handed back as it came.

    Args:
        model: An ``nn.Module``, a Hugging Face name or folder, or ``"file.py:factory"``. It gives
            logits or probabilities for each sample.
        data: What ``rs.capture`` takes. Or stored activations, if the model is a head over them.
        cue: A label's name or an array: what the model may be using. Its values are classes.
        target: A label's name or an array: each sample's true class.
        layers: As for ``rs.capture``, or ``"input"``. With stored activations, their layers.
        groups: A label's name or an array, for rows that depend on each other, such as speaker.
        classes: The target's classes in the order of the model's outputs, if they are neither
            column numbers nor the names in a transformers model's ``id2label``.
        output: The key or index of the scores, if the model returns several tensors.
        seed: For the halves, the swaps and the random interventions.

    The other arguments are those of ``rs.capture``.
    """
    check_count("seed", seed, least=0)
    options = Options(
        batch_size=batch_size, window=window, sample_rate=sample_rate, feature_axis=feature_axis
    )
    patterns, rejects = layer_patterns(layers), Rejects(skip_bad)
    loaded = load_model(model, processor, trust_remote_code=trust_remote_code, head=True)
    roster, setups = arrange(
        loaded, data, patterns, rejects, column=column, root=root, labels=labels
    )
    notes = list(roster.notes)
    inquiry = _Inquiry(
        roster,
        read_cue(roster.column(cue, "cue"), notes),
        read_classes(roster.column(target, "target")),
        None if groups is None else roster.column(groups, "groups"),
        _output_names(loaded) if classes is None else list(classes),
        int(seed),
        notes,
    )
    if classes is not None:
        check_classes(list(classes), inquiry.target)

    failures = []
    for setup in setups:
        # Hidden states are told apart by their versions, which inference mode does not keep.
        with torch.inference_mode(False), borrowed(setup.model.module, device, seed) as place:
            try:
                key = None if output is None else str(output)
                own = replace(options, layers=setup.layers)
                classifier = Classifier(
                    setup.model, setup.samples, rejects, own, place, setup.ids, key
                )
            except ModelError as error:
                failures.append(error)
                if len(failures) == len(setups):
                    raise failures[0] from failures[0].__cause__
                note = "the head cannot run on this layer"
                inquiry.rows[str(setup.stored)] = {"verdict": INCONCLUSIVE, "note": note}
            else:
                inquiry.run(setup, classifier, own, place)
    if len(setups) > 1:
        notes.append(
            "The head ran on each stored layer in turn. Only the layer that it was trained on "
            "says anything about your model: name it with layers= (--layer)."
        )
    notes += rejects.notes
    return inquiry.result(loaded.name)


@dataclass
class _Inquiry:
    """The question asked of each setup, and what has been found so far."""

    roster: Activations
    cue: Target
    target: Target
    groups: pd.Series | None
    names: Sequence[Any] | None
    seed: int
    notes: list[str]
    rows: dict[str, Row] = field(default_factory=dict)
    regions: dict[str, str] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)

    def run(
        self, setup: Setup, classifier: Classifier, options: Options, device: torch.device
    ) -> None:
        baseline = classifier.observe()
        ran, ids = baseline.samples, self.roster.ids
        present = Activations({"outputs": baseline.outputs}, ids=[ids[row] for row in ran])
        with exact_products():
            units = find_groups(
                present,
                [layer for held in baseline.views.values() for layer in held.values()],
                None if self.groups is None else self.groups.iloc[ran],
            )
        rng = np.random.default_rng(self.seed)
        design = ExperimentDesign.draw(self.cue.take(ran), self.target.take(ran), units, rng)
        baseline = baseline.take(units.usable)
        decider = Decider.fit(baseline.outputs, design.target, self.names, self.notes)
        experiment = Experiment(classifier, baseline, design, decider, self.seed)

        def job() -> Any:
            if is_spread(setup.model.module):
                return None
            given = Fingerprint.of(setup.model.module, setup.samples, {}), options, self.names
            labels = design.cue.values, design.target.values, design.half, design.units
            return given, labels, classifier.layers, classifier.output, self.seed

        def tested(name: str) -> tuple[Row, str | None]:
            return experiment.row(name), experiment.regions.get(name)

        with shared("reliance", job, device) as ranks:
            found = map_shared(tested, classifier.layers)
        for name, (row, regions) in zip(classifier.layers, found, strict=True):
            self.rows[setup.stored or name] = row
            self.regions |= {setup.stored or name: regions} if regions else {}
        split = f"two halves of {counted(units.count, units.noun)}; {units.rule}"
        self.record = {
            "n": len(design.half),
            "split": split,
            **classifier.adapter.record,
            **ranks,
        }
        self.notes += [
            *classifier.notes,
            f"Reliance's split: {split}.",
            *left_out_note(units.usable),
        ]

    def result(self, model: str) -> Reliance:
        two_classes = len(self.target.classes) == 2
        table = pd.DataFrame(
            list(self.rows.values()),
            index=pd.Index(self.rows, name="layer"),
            columns=[name for name in COLUMNS if two_classes or "eer" not in name],
        )
        described = self.roster.describe()
        meta = {
            "model": model,
            "data": described.get("data") or self.roster.name,
            "row_unit": described["row_unit"],
            "pooling": self.regions,
            "layers": list(self.rows),
            "cue": self.cue.name,
            "target": self.target.name,
            **self.record,
            "centring": "within the target's classes, on standardised features",
            "shrinkage": "Ledoit-Wolf",
            "interval": "95%, given the fitted directions",
            "false_alarms": FALSE_ALARMS,
            "seed": self.seed,
        }
        notes = tuple(dict.fromkeys(self.notes))
        return Reliance(table=table, meta=meta, notes=notes, sources=self.roster.sources)


def _output_names(model: Model) -> list[str] | None:
    names = getattr(model.config, "id2label", None)
    return [names[index] for index in sorted(names)] if names else None
