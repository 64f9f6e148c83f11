"""Samples from torch's data sets and loaders, and from Hugging Face's."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from repscope.core.errors import InputError
from repscope.data.inputs.audio import Clip
from repscope.data.inputs.digest import feed
from repscope.data.inputs.images import Picture
from repscope.data.inputs.records import Unusable, as_sample
from repscope.data.inputs.samples import Sample, Samples


def indexed_samples(dataset: Any, column: str | None) -> Samples:
    def read(start: int) -> Iterator[Sample]:
        return (as_sample(dataset[index], index, column) for index in range(start, len(dataset)))

    return Samples(read, len(dataset))


def loader_samples(loader: DataLoader[Any], column: str | None) -> Samples:
    """A loader's samples in the order of their indices, which become their ids.

    Shuffling and ``drop_last`` are training's concerns. Without them, two passes line up.
    """
    if isinstance(loader.dataset, IterableDataset):
        unbatch = _unbatch if loader.batch_size else lambda item: [item]
        return stream_samples(lambda: (item for batch in loader for item in unbatch(batch)), column)
    if loader.batch_sampler is None:
        return indexed_samples(loader.dataset, column)
    indices = _indices(loader.batch_sampler)
    step = loader.batch_size or 32

    def read(start: int) -> Iterator[Sample]:
        # Batches keep their boundaries from any start, since a collate function may pad.
        first = start - start % step
        batches = [indices[i : i + step] for i in range(first, len(indices), step)]
        ordered = DataLoader(
            loader.dataset,
            batch_sampler=batches,
            collate_fn=loader.collate_fn,
            num_workers=loader.num_workers,
            worker_init_fn=loader.worker_init_fn,
            generator=torch.Generator().manual_seed(0),
        )
        for number, batch in enumerate(ordered):
            own, items = batches[number], _unbatch(batch)
            if len(items) != len(own):
                raise InputError(
                    f"The loader made a batch of {len(items)} from {len(own)} samples. Its "
                    "collate_fn must keep every sample, along the first axis."
                )
            skipped = start - first if number == 0 else 0
            yield from [as_sample(*pair, column) for pair in zip(items, own, strict=True)][skipped:]

    return Samples(read, len(indices))


def stream_samples(items: Callable[[], Iterable[Any]], column: str | None) -> Samples:
    """A stream may come in any order, so a sample with no id is named after its content."""

    def read_all() -> Iterator[Sample]:
        seen: Counter[str] = Counter()
        for item in items():
            sample = as_sample(item, -1, column)
            if sample.id == -1:
                digest = hashlib.sha256()
                feed(digest, sample.value)
                name = digest.hexdigest()[:16]
                seen[name] += 1
                sample = replace(sample, id=f"{name}-{seen[name]}")
            yield sample

    return Samples(lambda start: islice(read_all(), start, None), None)


def hub_samples(dataset: Any, column: str | None) -> Samples:
    """A ``datasets.Dataset``. Its audio and images are decoded here, as files on disk are."""
    kinds = {"Audio": Clip, "Image": Picture}
    encoded = {}
    for name, feature in (dataset.features or {}).items():
        if kind := kinds.get(type(feature).__name__):
            dataset = dataset.cast_column(name, replace(feature, decode=False))
            encoded[name] = kind

    def decoded(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for row in rows:
            for name, kind in encoded.items():
                stored = row[name]
                row[name] = (
                    kind(stored["bytes"] or Path(stored["path"]))
                    if stored
                    else Unusable("is empty")
                )
            yield row

    if not hasattr(dataset, "__len__"):
        return stream_samples(lambda: decoded(dataset), column)

    def read(start: int) -> Iterator[Sample]:
        rows = decoded(dataset.select(range(start, len(dataset))) if start < len(dataset) else ())
        return (as_sample(row, index, column) for index, row in enumerate(rows, start))

    return Samples(read, len(dataset), listed=not encoded)


def _indices(batch_sampler: Any) -> list[int]:
    """The indices that a loader draws from, found without advancing any generator."""
    sampler = getattr(batch_sampler, "sampler", None)
    generator = getattr(sampler, "generator", None) or torch.default_generator
    state = generator.get_state()
    drawn = {int(i) for i in (chain.from_iterable(batch_sampler) if sampler is None else sampler)}
    generator.set_state(state)
    return sorted(drawn)


def _unbatch(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        columns = [_unbatch(part) for part in batch.values()]
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=False)]
    if isinstance(batch, tuple | list) and not isinstance(batch[0], str | int | float):
        return list(zip(*map(_unbatch, batch), strict=False))
    return list(batch)
