"""Checksums of a capture's weights and data, by which a store or another rank knows it."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from repscope.core.progress import track
from repscope.data.readers.digest import feed
from repscope.data.readers.samples import Samples


@dataclass(frozen=True)
class Fingerprint:
    """``recipe`` goes in a store's manifest. ``count`` is the number of samples, a stream's too.

    ``order`` has a stream's ids as they came.
    """

    recipe: dict[str, Any]
    count: int
    order: list[str] = field(repr=False)

    @staticmethod
    def of(module: nn.Module, samples: Samples, options: dict[str, Any]) -> "Fingerprint":
        weights, data = hashlib.sha256(), hashlib.sha256()
        feed(weights, [*module.named_parameters(), *module.named_buffers()])
        ids = []
        for sample in track(samples.read(0), "Fingerprinting the data", samples.count):
            feed(data, (sample.id, sample.value, sample.labels))
            ids.append(str(sample.id))
        recipe = {"model": weights.hexdigest(), "data": data.hexdigest(), **options}
        return Fingerprint(recipe, len(ids), ids if samples.count is None else [])
