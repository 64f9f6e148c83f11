"""The evaluations of the Deep InfoMax paper, for any encoder."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from repscope.analyses.information.mutual_information import mutual_information
from repscope.analyses.probes.probe import probe
from repscope.core.errors import InputError, UndefinedError, check_choice, check_count
from repscope.core.estimate import Estimate
from repscope.core.randomness import private_generators
from repscope.core.results import Result
from repscope.data.activations import Activations
from repscope.data.readers.opening import open_samples
from repscope.data.readers.samples import Rejects, Samples
from repscope.models.capture.capture import capture
from repscope.models.loading import load_model
from repscope.train.deep_infomax.dependency import neural_dependency
from repscope.train.deep_infomax.encoder import ImageEncoder

Row = dict[str, Any]

_CLASSIFIERS: dict[str, dict[str, Any]] = {
    "linear": {"kind": "linear"},
    "mlp": {"kind": "mlp", "hidden": 200},
}
MEASURES = (*_CLASSIFIERS, "mine", "ndm")
_COLUMNS = ["layer", "measure", "value", "low", "high", "chance", "note"]
_PAPER_LAYERS = ("conv", "fc", "y")
_MINE_ROWS = 5000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation(Result):
    """A row for each layer and measure: accuracies for the classifiers, nats for the others.

    Attributes:
        details: The whole result behind each measure: the probes, or the estimate.
    """

    details: Mapping[str, Result]

    def value(self, measure: str, layer: str | None = None) -> float:
        """One cell of the table. ``layer`` is the code's by default."""
        layer = layer or self.meta["code"]
        check_choice("evaluated measure", measure, set(self.table.measure))
        rows = self.table[self.table.measure == measure]
        check_choice(f"layer evaluated by {measure}", layer, list(rows.index))
        if math.isnan(rows.value[layer]):
            raise UndefinedError(f"{measure} is undefined for {layer!r}. {rows.note[layer]}")
        return float(rows.value[layer])


def evaluate_encoder(
    encoder: Any,
    data: Any,
    target: Any = None,
    split: Any = None,
    *,
    layers: str | Sequence[str] | None = None,
    measures: str | Sequence[str] | None = None,
    pool: str | None = None,
    groups: Any = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    **options: Any,
) -> Evaluation:
    """Judge a frozen encoder: classifiers on its layers, and MINE and NDM on its code.

    Args:
        encoder: A model, as ``rs.capture`` takes it.
        data: Data, as ``rs.capture`` takes it.
        target: The classes: a label's name or an array. By default the data's ``label``.
        split: As for ``rs.probe``. By default the data's ``split``, or else cross-validation.
        layers: The layers to classify from. The last is the code. By default ``conv``, ``fc`` and
            ``y`` for the paper's encoder, and the default layers of any other.
        measures: Any of ``"linear"``, ``"mlp"`` (200 units), ``"mine"`` and ``"ndm"``. By default
            all, less the classifiers if there are no classes.
        pool: By default the paper's encoder is flattened, and any other averaged over positions.
        groups: Rows that depend on each other, for the classifiers, as for ``rs.probe``.
        seed: For every fit.
        device: Where to run and to fit.
        **options: ``processor``, ``column``, ``root``, ``labels``, ``sample_rate`` and
            ``skip_bad``, as for ``rs.capture``.
    """
    chosen = [measures] if isinstance(measures, str) else measures
    for name in chosen or ():
        check_choice("measure", name, MEASURES)
    check_count("seed", seed, least=0)
    model = load_model(encoder, options.pop("processor", None))
    if isinstance(model.module, ImageEncoder):
        layers, pool = layers or _PAPER_LAYERS, pool or "flatten"
    samples = _fixed(data, seed, options)
    options |= {"processor": model.processor, "device": device, "seed": seed}
    run: Callable[..., Activations] = partial(capture, **options)
    acts = run(model.module, samples, layers=layers, pool=pool or "mean")
    if target is None and "label" in acts.labels:
        target = "label"
    if split is None and "split" in acts.labels and acts.labels["split"].nunique() > 1:
        split = "split"
    chosen = chosen or [name for name in MEASURES if target is not None or name not in _CLASSIFIERS]
    if target is None and _CLASSIFIERS.keys() & chosen:
        raise InputError(
            "The classifiers need classes. Name a label, or give an array, as target=."
        )

    rows: list[Row] = []
    details: dict[str, Result] = {}
    code, settings = acts.layers[-1], dict[str, Any](seed=seed, device=device)
    estimators = {
        "mine": partial(_mine, run, samples, acts),
        "ndm": partial(neural_dependency, acts[code]),
    }
    meta, notes = {**acts.describe(), "layers": acts.layers, "code": code, "seed": seed}, acts.notes
    for name in dict.fromkeys(chosen):
        if name in _CLASSIFIERS:
            probes = details[name] = probe(
                acts, target, groups, split, task="classification", **_CLASSIFIERS[name], **settings
            )
            cells = probes.table.reset_index().rename(columns={"accuracy": "value"})
            rows += cells.assign(measure=name).to_dict("records")
            meta["split"], notes = probes.meta["split"], probes.notes
            continue
        try:
            found = details[name] = estimators[name](**settings)
            cell = _bound(found)
        except (InputError, UndefinedError) as error:
            cell = {"note": f"undefined: {error}"}
        rows.append({"layer": code, "measure": name, **cell})
    return Evaluation(
        table=pd.DataFrame(rows, columns=_COLUMNS).set_index("layer"),
        meta=meta,
        notes=notes,
        sources=acts.sources,
        details=details,
    )


def _bound(found: Estimate) -> Row:
    note = " ".join(["A lower bound, in nats.", *found.notes])
    return {"value": found.value, "low": found.low, "high": math.inf, "chance": 0.0, "note": note}


def _fixed(data: Any, seed: int, options: dict[str, Any]) -> Samples:
    """The samples, read once, since input and code must come from the same augmentation."""
    reading = {name: options.pop(name) for name in ("column", "root", "labels") if name in options}
    with private_generators(torch.device("cpu"), seed):
        samples = open_samples(data, Rejects(options.get("skip_bad", False)), **reading)
        items = list(samples.read(0))
    return Samples.of(items, name=samples.name, files=samples.files, notes=samples.notes)


def _mine(
    run: Callable[..., Activations],
    samples: Samples,
    acts: Activations,
    *,
    seed: int,
    device: str | torch.device,
) -> Estimate:
    """A fresh Donsker–Varadhan critic between the flattened input and the frozen code."""
    rows = np.random.default_rng(seed).permutation(len(acts))[:_MINE_ROWS]
    by_id = {sample.id: sample for sample in samples.read(0)}
    chosen = Samples.of([by_id[acts.ids[row]] for row in rows])
    try:
        inputs = run(nn.Identity(), chosen, pool="flatten")
    except InputError as error:
        raise UndefinedError("MINE needs inputs that are arrays or files of one size.") from error
    code = acts[acts.layers[-1]][rows]
    return mutual_information(
        inputs[inputs.layers[0]], code, "dv", discrete=False, seed=seed, device=device
    )
