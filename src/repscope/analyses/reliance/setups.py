"""From the model and data that a user gave to what is run: the model itself, or a bare head."""

import inspect
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from repscope.core.errors import InputError, unknown
from repscope.core.globs import matching
from repscope.data.activations import Activations, as_table
from repscope.data.loading import as_activations, is_array_file, read_arrays
from repscope.data.readers.opening import open_samples
from repscope.data.readers.samples import Rejects, Samples
from repscope.data.store.manifest import is_store
from repscope.models.hook_points import named_modules
from repscope.models.loading import Model

INPUT = "input"


@dataclass(frozen=True)
class Setup:
    """A model with its samples.

    Attributes:
        ids: The samples' ids, in the order of the labels.
        layers: Patterns for the layers to change, or None for the default ones.
        stored: The name of the stored layer that the samples are, for a bare head.
    """

    model: Model
    samples: Samples
    ids: Sequence[Any]
    layers: Sequence[str] | None
    stored: str | None = None


def arrange(
    model: Model, data: Any, layers: Sequence[str] | None, rejects: Rejects, **opening: Any
) -> tuple[Activations, list[Setup]]:
    """The samples' ids and labels, and the setups to run. ``opening`` goes to ``open_samples``."""
    if _is_stored(model, data):
        return _over_stored(model, as_activations(data), layers, rejects, opening["labels"])
    samples = open_samples(data, rejects, **opening)
    listed = [(sample.id, sample.labels) for sample in samples.read(0)]
    if not listed:
        raise InputError("The data is empty. It needs at least one sample.")
    ids, labels = zip(*listed, strict=True)
    meta = {"data": samples.name, "notes": samples.notes}
    roster = Activations({"data": np.zeros(len(ids))}, pd.DataFrame(list(labels)), ids, meta=meta)
    roster.sources = samples.files
    modules = named_modules(model.module)
    # With one step in it, a model has nothing between its input and its output.
    bare = layers is None and sum(not list(part.children()) for part in modules.values()) == 1
    if bare or (layers == [INPUT] and INPUT not in modules and not model.is_transformers):
        return roster, [Setup(_with_input(model), samples, ids, [INPUT])]
    return roster, [Setup(model, samples, ids, layers)]


def _is_stored(model: Model, data: Any) -> bool:
    """Named matrices are layers, unless a name is one of the model's arguments."""
    if isinstance(data, str | PathLike):
        path = Path(data).expanduser()
        if not (is_array_file(path) and path.suffix.lower() in (".npz", ".safetensors")):
            return is_store(path)
        data = read_arrays(path)
    if isinstance(data, Mapping) and not model.is_transformers:
        axes = {getattr(part, "ndim", 0) for part in data.values()}
        arguments = inspect.signature(model.module.forward).parameters
        return axes in ({2}, {1, 2}) and arguments.keys().isdisjoint(data)
    return isinstance(data, Activations)


def _over_stored(
    head: Model, acts: Activations, layers: Sequence[str] | None, rejects: Rejects, labels: Any
) -> tuple[Activations, list[Setup]]:
    if head.is_transformers:
        raise InputError(
            f"{head.name} takes raw data, and this is stored activations. Pass the data that they "
            "came from, or only the model's head."
        )
    if labels is not None:
        matrices = {name: acts.matrix(name) for name in acts.layers}
        columns = {**acts.labels, **as_table(labels)}
        relabelled = Activations(matrices, columns, acts.ids, meta=acts.meta)
        relabelled.sources, acts = acts.sources, relabelled
    named = {pattern: matching(pattern, acts.layers) for pattern in layers or ["**"]}
    rows = range(len(acts))
    if len(acts.layers) == 1 and not any(named.values()) and layers != [INPUT]:
        return acts, [Setup(head, _rows(acts, acts.layers[0], rejects), rows, layers)]
    for pattern, matches in named.items():
        if not matches and (pattern != INPUT or len(acts.layers) > 1):
            raise unknown("stored layer", pattern, acts.layers)
    chosen = dict.fromkeys(name for matches in named.values() for name in matches) or acts.layers
    wrapped = _with_input(head)
    return acts, [
        Setup(wrapped, _rows(acts, name, rejects), rows, [INPUT], name) for name in chosen
    ]


def _rows(acts: Activations, layer: str, rejects: Rejects) -> Samples:
    """A stored layer as samples. It is read when it is run, so only one is in memory."""
    return Samples(lambda start: open_samples(acts[layer], rejects).read(start), len(acts))


def _with_input(model: Model) -> Model:
    """The model behind a step that does nothing, whose output is therefore its input."""
    steps = OrderedDict({INPUT: nn.Identity(), "model": model.module})
    return replace(model, module=nn.Sequential(steps))
