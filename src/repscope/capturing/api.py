"""``rs.capture``."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from repscope.capturing.borrowing import borrowed
from repscope.capturing.job import Job, Options
from repscope.capturing.models import load_model
from repscope.capturing.recipe import recipe, reproduces
from repscope.core import memory
from repscope.core.errors import InputError
from repscope.core.version import __version__
from repscope.data.activations import Activations, StoredActivations
from repscope.data.block import Block
from repscope.data.inputs.opening import open_samples
from repscope.data.inputs.samples import Rejects
from repscope.data.store.manifest import Manifest
from repscope.data.store.writer import writing


def capture(
    model: Any,
    data: Any,
    layers: str | Sequence[str | int] | None = None,
    pool: str = "mean",
    batch_size: int = 32,
    device: str | torch.device = "auto",
    out: str | PathLike[str] | None = None,
    *,
    processor: Any = None,
    column: str | None = None,
    root: str | PathLike[str] | None = None,
    labels: Any = None,
    ids: Any = None,
    window: bool | float = False,
    sample_rate: int | None = None,
    feature_axis: int | Mapping[str, int] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    trust_remote_code: bool = False,
    seed: int = 0,
) -> Activations:
    """Run a model on data, and keep what its layers give for each sample.

    A sample's vector is what the model gives for that sample alone, whatever the batch size. The
    model runs in eval mode, and is handed back as it came.

    Args:
        model: An ``nn.Module``, a Hugging Face name or folder, or ``"file.py:factory"``.
        data: A folder, a table, a list, an array, a ``Dataset`` or a ``DataLoader``.
        layers: Module names and globs; ``"name:key"`` picks a part of an output. By default, a
            transformers model's hidden states, or any other module's blocks.
        pool: ``"mean"``, ``"max"``, ``"first"``, ``"last"``, ``"flatten"``, or ``"none"`` for a
            row for each token, frame or position.
        batch_size: The most samples that run together.
        device: Where the model runs. ``"auto"`` takes a GPU if there is one.
        out: A folder for a store, written as batches arrive. The same call resumes it.
        processor: A tokenizer, feature extractor or image processor, or a function from one
            sample to the model's input.
        column: The table's column that holds the text or the file names.
        root: The folder that a table's file names start from, if not the table's own.
        labels: Labels for data that has none of its own, with an entry for each sample.
        ids: Ids for the samples, in place of their file names or numbers.
        window: True to run a sample that is too long for the model in windows, or a number of
            tokens or seconds for shorter ones. By default such a sample is refused.
        sample_rate: The rate that a module of your own needs its waveforms at.
        feature_axis: Which axis of one sample's output holds the features, for all layers or by
            layer, where the forward pass does not show it.
        skip_bad: Leave out samples that are missing or unusable, and list them in
            ``meta["skipped"]``.
        overwrite: Replace a different store at ``out``.
        trust_remote_code: Run the code that comes with a Hugging Face model.
        seed: For models that are random even in eval mode.
    """
    options = Options(
        layers=layer_patterns(layers),
        pool=pool,
        batch_size=batch_size,
        window=window,
        sample_rate=sample_rate,
        feature_axis=feature_axis,
    )
    rejects = Rejects(skip_bad)
    samples = open_samples(data, rejects, column=column, root=root, labels=labels, ids=ids)
    loaded = load_model(model, processor, trust_remote_code=trust_remote_code)
    with borrowed(loaded.module, device, seed) as place:
        job = Job(loaded, samples, rejects, options, place)
        acts = _in_memory(job) if out is None else _on_disk(job, Path(out).expanduser(), overwrite)
    acts.sources += samples.files
    return acts


def layer_patterns(layers: str | Sequence[str | int] | None) -> list[str] | None:
    if layers is None:
        return None
    listed = (
        [layers] if isinstance(layers, str) or not isinstance(layers, Iterable) else list(layers)
    )
    if not all(isinstance(layer, str | Integral) for layer in listed):
        raise InputError("layers takes a list of names, as in model.named_modules(), or globs.")
    patterns = [str(layer) for layer in listed]
    if not patterns:
        raise InputError("layers is empty. Name some, or leave it out for the default ones.")
    return patterns


def _in_memory(job: Job) -> Activations:
    way_out = "Write it to disk with out= (repscope capture), choose fewer layers, or pool."
    memory.require(job.nbytes, "The result", way_out)
    blocks = []
    for block, _ in job.blocks():
        blocks.append(block)
        if job.samples.count is None and len(blocks) % 64 == 0:
            memory.require(256 * block.nbytes, "Going on with this stream", way_out)
    return Activations.from_block(Block.join(blocks), _describe(job))


def _on_disk(job: Job, folder: Path, overwrite: bool) -> Activations:
    fresh = Manifest(meta=_describe(job), recipe=recipe(job))
    with writing(folder, fresh, job.nbytes, overwrite, partial(reproduces, job)) as writer:
        manifest = writer.manifest
        if not manifest.complete:
            if earlier := manifest.meta.get("skipped"):
                job.rejects.reasons |= earlier
                job.rejects.settle()
            for block, done in job.blocks(manifest.samples_done):
                manifest.meta = _describe(job)
                writer.add(block, done)
            manifest.meta = _describe(job)
    return StoredActivations(folder)


def _describe(job: Job) -> dict[str, Any]:
    pool = job.options.pool
    dtype = job.runner.dtype
    notes = [*job.samples.notes, *job.pipeline.notes, *job.rejects.notes]
    unit = {"audio": "clip", "array": "sample"}.get(job.feed.kind, job.feed.kind)
    return {
        "model": job.model.name,
        "data": job.samples.name,
        "row_unit": job.adapter.position if pool == "none" else unit,
        "pooling": pool,
        **job.adapter.record,
        **({"model_dtype": str(dtype).removeprefix("torch.")} if dtype else {}),
        **({"window": job.options.window} if job.options.window else {}),
        "skipped": dict(job.rejects.reasons),
        "notes": notes,
        "version": __version__,
    }
